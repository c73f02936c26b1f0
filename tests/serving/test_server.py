"""`hf-ltl serve` as a process on loopback."""

import json
import signal
import socket
import subprocess
import sys
import time
from http.client import HTTPConnection

import pytest

from tests.cli.runner import run_refused


def test_it_follows_the_file_and_finishes_a_request_after_sigterm(model_directory, log_path):
    command = [sys.executable, "-m", "hf_ltl", "serve", model_directory, "--log", log_path, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(line for line in process.stderr if line.startswith("Listening")).split()[-1]
            assert url.startswith("http://127.0.0.1:")
            connection = HTTPConnection(url.removeprefix("http://"), timeout=60)

            def get_status(path):
                connection.request("GET", path)
                response = connection.getresponse()
                response.read()
                return response.status

            assert (get_status("/"), get_status("/cases/renamed")) == (200, 404)
            log_path.write_bytes(log_path.read_bytes().replace(b"claim-12", b"renamed"))
            deadline = time.monotonic() + 60
            while get_status("/cases/renamed") != 200:
                assert time.monotonic() < deadline
                time.sleep(0.1)

            event = {"case": "a", "activity": "Register claim", "timestamp": "2024-06-01", "org:resource": "ann"}
            body = json.dumps({"events": [event]}).encode()
            headers = {"Content-Type": "application/json", "Content-Length": len(body), "Expect": "100-continue"}
            connection.request("POST", "/predict", headers=headers)
            assert connection.sock.recv(100).startswith(b"HTTP/1.1 100")  # The server has begun this request.
            process.send_signal(signal.SIGTERM)
            time.sleep(0.5)
            connection.send(body)
            assert json.load(connection.getresponse())["predictions"][0]["case_id"] == "a"
            assert process.wait(30) == 0 and "Traceback" not in process.stderr.read()
        finally:
            process.kill()


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "example.invalid", ""])
def test_another_address_than_loopback_requires_a_token(model_directory, monkeypatch, host):
    monkeypatch.delenv("HF_LTL_TOKEN", raising=False)
    assert "HF_LTL_TOKEN" in run_refused("serve", model_directory, "--host", host)


def test_a_port_in_use_and_a_missing_log_are_refused(model_directory, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as other_server:
        assert "in use" in run_refused("serve", model_directory, "--port", other_server.getsockname()[1])
    assert "missing.csv" in run_refused("serve", model_directory, "--port", 0, "--log", tmp_path / "missing.csv")
