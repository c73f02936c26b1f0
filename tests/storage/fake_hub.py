"""As much of the Hub's HTTP interface as pushing and loading a model needs, on loopback."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

USER = "someone"
TOKEN = "hf_plantedTokenForTheFakeHub"

_REPO_PATH = re.compile(r"(?:/api/models|/datasets)?/([^/]+/[^/]+)(?:/(\w+)/([^/]+)(?:/(.+))?)?")


@dataclass
class Repo:
    private: bool
    commits: dict = field(default_factory=dict)  # the files, by commit hash
    branches: dict = field(default_factory=dict)

    def commit(self, branch, files):
        self.branches[branch] = sha = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        self.commits[sha] = files
        return sha

    def get_files(self, branch="main"):
        return self.commits[self.branches[branch]]


class FakeHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos = {}
        self.outage = None  # a pattern of "METHOD path", and the status for it; with None, the connection is closed
        self.before_commit = []  # each commit request first pops and calls one, as a concurrent writer
        self.received = []  # every address, header and body but the credentials, and every file once decoded

    def create(self, name, private):
        if name not in self.repos:
            self.repos[name] = Repo(private)
            self.repos[name].commit("main", {})


class _Handler(BaseHTTPRequestHandler):
    def handle_request(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = [header for header in self.headers.items() if header[0].lower() != "authorization"]
        self.server.received += [self.path.encode(), repr(headers).encode(), body]
        path = unquote(urlsplit(self.path).path)
        if self.server.outage and re.search(self.server.outage[0], f"{self.command} {path}"):
            status = self.server.outage[1]
            content = {"error": "Outage"}
            extra_headers = {}
        else:
            status, content, extra_headers = self.dispatch(path, body)
        if status is None:
            return
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **extra_headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = handle_request

    def log_message(self, *_):
        pass

    def dispatch(self, path, body):
        hub = self.server
        is_owner = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        if self.command == "POST" and not is_owner:
            return 401, {"error": "Who are you?"}, {}
        if path == "/api/validate-yaml":
            return 200, {}, {}
        if path == "/api/repos/create":
            request = json.loads(body)
            name = f"{request.get('organization') or USER}/{request['name']}"
            status = 409 if name in hub.repos else 200
            hub.create(name, private=request.get("visibility") == "private" or bool(request.get("private")))
            return status, {"url": f"{hub.url}/{name}"}, {}

        match = _REPO_PATH.fullmatch(path)
        name, action, revision, file = match.groups() if match else [None] * 4
        repo = hub.repos.get(name)
        if repo is None or (repo.private and not is_owner):
            return 404, {}, {"X-Error-Code": "RepoNotFound"}
        if action == "commit" and hub.before_commit:
            hub.before_commit.pop()()
        if action == "branch":
            repo.branches.setdefault(revision, repo.branches["main"])
            return 200, {}, {}
        sha = repo.branches.get(revision or "main", revision)
        if sha not in repo.commits:
            return 404, {}, {"X-Error-Code": "RevisionNotFound"}
        files = repo.commits[sha]
        match action:
            case None | "revision":
                siblings = [{"rfilename": path} for path in files]
                return 200, {"id": name, "private": repo.private, "sha": sha, "siblings": siblings}, {}
            case "tree" if file is None:
                return 200, [{"type": "file", "path": path, "size": len(files[path]), "oid": "0"} for path in files], {}
            case "resolve" if file in files:
                return 200, files[file], {"X-Repo-Commit": sha, "ETag": hashlib.sha1(files[file]).hexdigest()}
            case "preupload":
                upload_mode = {"uploadMode": "regular", "shouldIgnore": False}
                return (
                    200,
                    {"files": [{"path": entry["path"], **upload_mode} for entry in json.loads(body)["files"]]},
                    {},
                )
            case "commit":
                if json.loads(body.splitlines()[0])["value"].get("parentCommit", sha) != sha:
                    return 412, {"error": "A commit has happened since. Please refresh and try again."}, {}
                sha = repo.commit(revision, self.apply_changes(files, body))
                return 200, {"commitUrl": f"{hub.url}/{name}/commit/{sha}", "commitOid": sha}, {}
        return 404, {}, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": sha}

    def apply_changes(self, files, body):
        files = dict(files)
        for change in map(json.loads, body.splitlines()):
            if change["key"] == "file":
                files[change["value"]["path"]] = content = base64.b64decode(change["value"]["content"])
                self.server.received.append(content)
            elif change["key"] == "deletedFile":
                del files[change["value"]["path"]]
        return files
