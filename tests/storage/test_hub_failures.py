"""Outages, concurrent edits and offline mode, and the ways to push that transformers offers. See `test_hub`."""

import shutil
import threading
from contextlib import chdir
from pathlib import Path
from unittest import mock

import pytest
from huggingface_hub import ModelCard, constants, snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer

from hf_ltl import InputError, Rules, SuffixPipeline
from hf_ltl.workflows.push import push
from tests.storage.fake_hub import TOKEN, USER, FakeHub
from tests.storage.test_hub import PREFIXES, build_environment, load_and_predict, spawn_client

FIXTURES = Path(__file__).parents[1] / "fixtures"
MODEL = FIXTURES / "format-2/gpt"
EDIT = b"Ask the audit team."
STATUSES = [429, 503, None]


def disable_retry_delays():
    mock.patch("huggingface_hub.utils._http.time").start()


@pytest.fixture(scope="module")
def hub():
    with FakeHub() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def client_process(hub, tmp_path_factory):
    for call in spawn_client(build_environment(hub, tmp_path_factory.mktemp("home"), HF_TOKEN=TOKEN)):
        call(disable_retry_delays)
        yield call


def call_with_cache(cache_directory, function, *args, is_offline=False, **options):
    with mock.patch.multiple(constants, HF_HUB_CACHE=str(cache_directory), HF_HUB_OFFLINE=is_offline):
        return function(*args, **options)


@pytest.fixture
def client(hub, client_process, tmp_path):
    """Calls a function in the client's process, with a cache that is empty when the test begins."""
    yield lambda *args, **options: client_process(call_with_cache, tmp_path / "cache", *args, **options)
    hub.outage = None
    hub.before_commit.clear()


@pytest.fixture
def repo_id(hub):
    """A name that no repository has yet."""
    return f"{USER}/model-{len(hub.repos)}"


def create_repo(hub, repo_id, model_directory=MODEL):
    hub.create(repo_id, private=True)
    repo = hub.repos[repo_id]
    repo.commit("main", {path.name: path.read_bytes() for path in model_directory.iterdir() if path.is_file()})
    return repo


def edit_card(repo):
    card = repo.get_files()["README.md"].replace(b"## Usage", EDIT + b"\n\n## Usage")
    repo.commit("main", repo.get_files() | {"README.md": card})


def push_model(source, repo_id, **options):
    SuffixPipeline.from_pretrained(source).model.push_to_hub(repo_id, **options)


def load_rules(repo_id, **options):
    return list(Rules.from_pretrained(repo_id, **options))


def predict_with_stock_model(repo_id, **options):
    model = AutoModelForCausalLM.from_pretrained(repo_id, **options)
    pipeline = SuffixPipeline(model, AutoTokenizer.from_pretrained(repo_id, **options), device="cpu")
    return list(pipeline.rules), pipeline(PREFIXES)


@pytest.mark.parametrize("status", STATUSES)
@pytest.mark.parametrize("function", [push, push_model])
def test_a_push_during_an_outage_fails_and_keeps_the_edits(hub, client, repo_id, function, status):
    repo = create_repo(hub, repo_id)
    client(push, MODEL, repo_id)  # the cache now has a card without the edit
    edit_card(repo)
    before = repo.get_files()
    hub.outage = ("resolve/.*README.md", status)
    with pytest.raises(InputError, match=r"cannot download README\.md"):
        client(function, MODEL, repo_id)
    assert repo.get_files() == before
    hub.outage = None
    client(function, MODEL, repo_id)
    assert EDIT in repo.get_files()["README.md"]


@pytest.mark.parametrize("request_pattern", ["GET /api/models", "resolve/.*safetensors", "POST .*/commit/"])
def test_any_failed_request_stops_a_push_over_a_card_of_format_1(hub, client, repo_id, request_pattern):
    repo = create_repo(hub, repo_id, FIXTURES / "format-1/gpt")
    before = repo.get_files()
    hub.outage = (request_pattern, 503)
    with pytest.raises(InputError, match=r"cannot push.*503"):
        client(push, MODEL, repo_id)
    assert repo.get_files() == before


@pytest.mark.parametrize("function", [push, push_model])
def test_an_edit_during_a_push_is_kept(hub, client, repo_id, function):
    repo = create_repo(hub, repo_id)
    hub.before_commit.append(lambda: edit_card(repo))
    client(function, FIXTURES / "format-2/lstm", repo_id)
    assert EDIT in repo.get_files()["README.md"] and "modeling_lstm.py" in repo.get_files()


def test_a_branch_that_keeps_moving_is_not_overwritten(hub, client, repo_id):
    repo = create_repo(hub, repo_id)
    hub.before_commit += [lambda: edit_card(repo)] * 3
    with pytest.raises(InputError, match="changed during each of 3 attempts"):
        client(push, MODEL, repo_id)
    assert repo.get_files()["README.md"].count(EDIT) == 3


@pytest.mark.parametrize("through_transformers", [False, True])
@pytest.mark.parametrize("status", STATUSES)
@pytest.mark.parametrize(
    "file_name",
    ["hf_ltl.json", "forecast.safetensors", "model.safetensors", "generation_config.json", "tokenizer_config.json"],
)
def test_an_outage_is_never_taken_for_a_missing_file(hub, client, repo_id, file_name, status, through_transformers):
    create_repo(hub, repo_id)
    hub.outage = (f"resolve/.*/{file_name}$", status)
    with pytest.raises(InputError, match=f"^cannot download {file_name} of {repo_id} from the Hub"):
        client(load_and_predict, repo_id, through_transformers)


@pytest.mark.parametrize("status", STATUSES)
def test_a_total_outage_is_an_error_unless_the_model_is_cached(hub, client, repo_id, status):
    create_repo(hub, repo_id)
    hub.outage = ("", status)
    for function in (load_and_predict, load_rules):
        with pytest.raises(InputError, match="from the Hub"):
            client(function, repo_id)
    hub.outage = None
    expected = client(load_and_predict, repo_id)
    hub.outage = ("", status)
    assert client(load_and_predict, repo_id) == expected


def test_an_outage_does_not_drop_a_forecaster_that_no_manifest_lists(hub, client, repo_id):
    repo = create_repo(hub, repo_id)
    repo.commit(
        "main", {name: repo.get_files()[name] for name in repo.get_files().keys() - {"hf_ltl.json", "README.md"}}
    )
    hub.outage = ("forecast", 503)
    for function in (load_and_predict, predict_with_stock_model):
        with pytest.raises(InputError, match=r"^cannot download forecast\.safetensors"):
            client(function, repo_id)


@pytest.mark.parametrize("offline", [{"is_offline": True}, {"local_files_only": True}], ids=str)
@pytest.mark.parametrize("fill_cache", [load_and_predict, snapshot_download])
@pytest.mark.parametrize("absent_names", [set(), {"hf_ltl.json", "README.md"}], ids=["complete", "no manifest"])
def test_a_cached_model_opens_offline(hub, client, repo_id, absent_names, fill_cache, offline):
    repo = create_repo(hub, repo_id)
    repo.commit("main", {name: repo.get_files()[name] for name in repo.get_files().keys() - absent_names})
    with pytest.raises(InputError, match="not in the local cache"):
        client(load_and_predict, repo_id, **offline)
    client(fill_cache, repo_id)
    request_count = len(hub.received)
    expected = load_and_predict(MODEL)
    assert client(load_and_predict, repo_id, **offline) == expected
    assert client(load_rules, repo_id, **offline) == expected[0]
    assert len(hub.received) == request_count
    assert client(load_and_predict, repo_id, through_transformers=True, is_offline=True) == expected


def test_a_stock_model_from_the_hub_gets_its_own_forecaster_or_is_refused(hub, client, repo_id):
    create_repo(hub, repo_id)
    assert client(predict_with_stock_model, repo_id) == load_and_predict(MODEL)
    client(push, FIXTURES / "format-2/lstm", repo_id, revision="trial")
    with pytest.raises(InputError, match="belongs to another model"):
        client(predict_with_stock_model, repo_id, revision="trial")


def test_a_local_directory_with_the_repository_s_name_does_not_hide_its_card(hub, client, repo_id, tmp_path):
    edit_card(create_repo(hub, repo_id))
    shutil.copytree(MODEL, tmp_path / repo_id)
    client(push_from_directory, tmp_path, repo_id)
    assert EDIT in hub.repos[repo_id].get_files()["README.md"]


def push_from_directory(working_directory, repo_id):
    with chdir(working_directory):
        push(repo_id, repo_id)


def push_by_method(method, repo_id, save_directory, **options):
    pipeline = SuffixPipeline.from_pretrained(MODEL)
    owner_name, method_name = method.split(".")
    owner = pipeline if owner_name == "pipeline" else pipeline.model
    if method_name == "push_to_hub":
        owner.push_to_hub(repo_id, **options)
    else:
        owner.save_pretrained(save_directory, push_to_hub=True, repo_id=repo_id, **options)
    if owner_name == "model":
        pipeline.tokenizer.push_to_hub(repo_id, revision=options["revision"])


@pytest.mark.parametrize(
    "method", ["pipeline.push_to_hub", "pipeline.save_pretrained", "model.push_to_hub", "model.save_pretrained"]
)
def test_each_method_pushes_the_whole_model_and_obeys_its_keywords(hub, client, repo_id, method, tmp_path):
    with pytest.raises(InputError, match="does not support tag"):
        client(push_by_method, method, repo_id, tmp_path / "saved", tag="claims")
    assert repo_id not in hub.repos
    options = {"tags": ["claims"], "private": True, "revision": "trial", "commit_message": method}
    client(push_by_method, method, repo_id, tmp_path / "saved", **options)
    repo = hub.repos[repo_id]
    assert repo.private and f'"summary": "{method}"'.encode() in b"".join(hub.received)
    assert any("claims" in ModelCard(files["README.md"].decode()).data.tags for files in repo.commits.values() if files)
    assert client(load_and_predict, repo_id, revision="trial") == load_and_predict(MODEL)


def train_adapters_and_push(repo_id, output_directory):
    from tests.training import test_adapters

    model = test_adapters.add_lora(test_adapters.create_tiny_model("gpt", test_adapters.TOKENIZER), "gpt")
    trainer = test_adapters.create_trainer(model, output_directory, hub_model_id=f"{repo_id}-trainer")
    trainer.train()
    trainer.push_to_hub()
    model.push_to_hub(repo_id)
    test_adapters.TOKENIZER.push_to_hub(repo_id)
    return [test_adapters.predict(source) for source in (model, repo_id, f"{repo_id}-trainer")]


def test_a_model_with_adapters_predicts_the_same_from_the_hub(client, repo_id, tmp_path):
    pytest.importorskip("peft")
    expected, *pushed = client(train_adapters_and_push, repo_id, tmp_path / "model")
    assert pushed == [expected, expected]
