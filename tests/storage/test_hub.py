"""The real Hub client against a fake server.

The client reads its endpoint as it is imported. So all that uses it runs in other processes, which start with the
fake's address and with empty caches.
"""

import json
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest
import safetensors.torch
import torch
from huggingface_hub import ModelCard
from transformers import pipeline

from hf_ltl import (
    InputError,
    LTLTrainer,
    LTLTrainingArguments,
    Rules,
    SuffixPipeline,
    activity_tokenizer,
    load_log,
    split_log,
)
from hf_ltl.logs.simulate import CLAIM_RULES, simulate_claims
from tests.models.tiny import MODEL_KINDS, create_tiny_model, run_command, write_log
from tests.storage.fake_hub import TOKEN, USER, FakeHub

CASE = "plantedpatient"
PREFIXES = [[], ["Register claim"], ["Register claim", "Check policy", "Reject"]]
FILES = {"README.md", "hf_ltl.json", "model.safetensors", "config.json", "generation_config.json"}
FILES |= {"tokenizer.json", "tokenizer_config.json", "forecast.safetensors"}
FILES_BY_KIND = {"gpt": FILES, "lstm": FILES | {"modeling_lstm.py"}}
PUBLISHED = {"trainer-lstm": "lstm", "trainer-gpt": "gpt", "train": "lstm", "push": "gpt"}

WITHOUT_THE_PACKAGE = """
import json, sys
sys.modules["hf_ltl"] = None
from transformers import AutoModelForCausalLM, AutoTokenizer

results = {}
for repo, trust in json.loads(sys.argv[1]).items():
    tokenizer = AutoTokenizer.from_pretrained(repo, trust_remote_code=False)
    model = AutoModelForCausalLM.from_pretrained(repo, trust_remote_code=trust)
    inputs = tokenizer(json.loads(sys.argv[2]), is_split_into_words=True, padding=True, return_tensors="pt")
    results[repo] = [model(**inputs).logits[:, -1].tolist(), model.generate(**inputs).tolist()]
print(json.dumps(results))
"""


@pytest.fixture(scope="module")
def hub():
    with FakeHub() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def build_environment(hub, home, **extra):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "HUGGING"))}
    overrides = {"HF_ENDPOINT": hub.url, "HF_HOME": str(home), "HF_HUB_DISABLE_XET": "1", "no_proxy": "127.0.0.1"}
    return inherited | overrides | extra


def spawn_client(environment):
    """Yields a function that calls another in one new process."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        with mock.patch.dict(os.environ, environment, clear=True):
            pool.submit(int).result()
        yield lambda function, *args, **options: pool.submit(function, *args, **options).result()


@pytest.fixture(scope="module")
def owner(hub, tmp_path_factory):
    """Logged in."""
    yield from spawn_client(build_environment(hub, tmp_path_factory.mktemp("home"), HF_TOKEN=TOKEN))


@pytest.fixture(scope="module")
def visitor(hub, tmp_path_factory):
    """Not logged in."""
    yield from spawn_client(build_environment(hub, tmp_path_factory.mktemp("home")))


def train_and_push(kind, log, model_directory, card=frozendict(), **settings):
    log = split_log(load_log(log))["train"]
    tokenizer = activity_tokenizer(log)
    settings |= {"max_steps": 2, "save_strategy": "steps", "save_steps": 1, "hub_token": TOKEN, "disable_tqdm": True}
    args = LTLTrainingArguments(str(model_directory), **settings)
    trainer = LTLTrainer(
        create_tiny_model(kind, tokenizer), args, train_dataset=log, processing_class=tokenizer, rules=CLAIM_RULES
    )
    trainer.train()
    (model_directory / "predictions.csv").write_text(f"{CASE}-1,Pay")
    trainer.push_to_hub(**card)


def load_traces(source):
    return load_log(source)["activities"][:]


def test_a_log_loads_from_a_file_in_a_dataset_repository(hub, visitor):
    hub.create(f"{USER}/orders", private=False)
    hub.repos[f"{USER}/orders"].commit("main", {"log.csv": b"case,activity\n1,Order\n1,Pay\n"})
    assert visitor(load_traces, f"hf://datasets/{USER}/orders/log.csv") == [["Order", "Pay"]]
    with pytest.raises(InputError, match="cannot load it from the Hub"):
        visitor(load_traces, f"hf://datasets/{USER}/orders/other.csv")


def load_and_predict(source, through_transformers=False, **options):
    if through_transformers:
        predict = pipeline("suffix-prediction", model=source, device="cpu", **options)
    else:
        predict = SuffixPipeline.from_pretrained(source, device="cpu", **options)
    return list(predict.rules), predict(PREFIXES)


@pytest.fixture(scope="module")
def work_directory(owner, tmp_path_factory):
    """A directory with the models that have been pushed, each named as its repository is."""
    directory = tmp_path_factory.mktemp("planteddirectory")
    log = write_log(directory / "plantedlog.csv", simulate_claims(40).traces, CASE)
    events = pd.read_csv(log)
    hours = pd.to_timedelta(events.index, unit="h")
    people = [f"plantedperson {row % 3}" for row in events.index]
    events.assign(time=pd.Timestamp("2024-01-01") + hours, resource=people).to_csv(log, index=False)
    rules = directory / "plantedrules.ltl"
    Rules(CLAIM_RULES).save(rules)
    owner(train_and_push, "lstm", log, directory / "trainer-lstm")
    owner(train_and_push, "gpt", log, directory / "trainer-gpt", push_to_hub=True)

    train = ["train", log, "--rules", rules, "--max-steps", 2, "--hub-token", TOKEN, "--run-name", directory]
    pushed = ["--output-dir", directory / "train", "--push-to-hub", "--report", directory / "train/report.html"]
    for arguments in (
        [*train, "--model", directory / "trainer-lstm", *pushed],
        [*train, "--model", f"{USER}/trainer-gpt", "--output-dir", directory / "push"],
        ["predict", directory / "push", log, "--output", directory / "push/predictions.json"],
        ["push", directory / "push", f"{USER}/push"],
    ):
        status, result = owner(run_command, *arguments)
        assert status == 0, result
    return directory


@pytest.mark.parametrize(("name", "kind"), PUBLISHED.items())
def test_a_push_is_one_private_commit_of_the_model_alone(hub, work_directory, name, kind):
    repo = hub.repos[f"{USER}/{name}"]
    assert repo.private
    assert [set(files) for files in repo.commits.values()] == [set(), FILES_BY_KIND[kind]]
    assert f'from_pretrained("{USER}/{name}")' in repo.get_files()["README.md"].decode()


def test_no_token_case_or_path_is_uploaded(hub, work_directory):
    received = b"\n".join(hub.received)
    assert b"Register claim" in received and b"resource" in received
    assert (work_directory / "train/model.safetensors").read_bytes() in received
    for secret in (
        TOKEN,
        CASE,
        "planted",
        work_directory.parent,
        Path(__file__).parents[2] / "hf_ltl",
        sys.prefix + os.sep,
    ):
        assert str(secret).encode() not in received


@pytest.mark.parametrize("name", PUBLISHED)
def test_every_uploaded_file_is_text_or_tensors_and_so_no_pickle(hub, work_directory, name):
    for path, content in hub.repos[f"{USER}/{name}"].get_files().items():
        if path.endswith(".safetensors"):
            assert safetensors.torch.load(content)
        else:
            assert content.decode().replace("\n", "").isprintable()


@pytest.mark.parametrize("name", PUBLISHED)
def test_another_process_predicts_the_same_from_the_hub(work_directory, visitor, name):
    expected = load_and_predict(work_directory / name)
    assert expected[0] == list(Rules(CLAIM_RULES))
    assert visitor(load_and_predict, f"{USER}/{name}", token=TOKEN) == expected


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_pipeline_function_brings_the_rules_too(work_directory, owner, name):
    assert owner(load_and_predict, f"{USER}/{name}", through_transformers=True) == load_and_predict(
        work_directory / name
    )


def test_stock_transformers_opens_the_models(hub, work_directory, tmp_path):
    trusted = {f"{USER}/trainer-{kind}": kind == "lstm" for kind in MODEL_KINDS}
    completed_process = subprocess.run(
        [sys.executable, "-c", WITHOUT_THE_PACKAGE, json.dumps(trusted), json.dumps(PREFIXES)],
        env=build_environment(hub, tmp_path, HF_TOKEN=TOKEN),
        capture_output=True,
        text=True,
    )
    assert completed_process.returncode == 0, completed_process.stderr
    for kind, (logits, generated) in zip(MODEL_KINDS, json.loads(completed_process.stdout).values(), strict=True):
        local_pipeline = SuffixPipeline.from_pretrained(work_directory / f"trainer-{kind}", device="cpu")
        inputs = local_pipeline.tokenizer(PREFIXES, is_split_into_words=True, padding=True, return_tensors="pt")
        torch.testing.assert_close(torch.tensor(logits), local_pipeline.model(**inputs).logits[:, -1])
        assert generated == local_pipeline.model.generate(**inputs).tolist()


def test_a_model_goes_public_only_when_asked(hub, work_directory, owner, visitor):
    assert f"{hub.url}/{USER}/open" in owner(run_command, "push", work_directory / "push", "open", "--public")[1]
    assert visitor(load_and_predict, f"{USER}/open", through_transformers=True) == load_and_predict(
        work_directory / "push"
    )

    status, message = owner(run_command, "push", work_directory / "train", "open")
    assert (status, len(hub.repos[f"{USER}/open"].commits)) == (2, 2)
    assert "is public" in message


def test_a_push_that_cannot_work_is_refused_before_training(hub, work_directory, owner, visitor, tmp_path):
    hub.create(f"{USER}/taken", private=False)
    arguments = [
        "train",
        work_directory / "plantedlog.csv",
        "--output-dir",
        tmp_path,
        "--push-to-hub",
        "--hub-model-id",
        "taken",
    ]
    for user, remedy in ((owner, "--public"), (visitor, "hf auth login")):
        status, message = user(run_command, *arguments)
        assert status == 2
        assert remedy in message
    assert not list(tmp_path.iterdir())


def test_a_second_push_removes_the_first_model_and_nothing_else(hub, work_directory, owner):
    owner(run_command, "push", work_directory / "train", "reused")
    repo = hub.repos[f"{USER}/reused"]
    repo.commit("main", repo.get_files() | {"LICENSE": b"Ours"})
    owner(run_command, "push", work_directory / "push", "reused")
    assert set(repo.get_files()) == FILES_BY_KIND["gpt"] | {"LICENSE"}


def test_a_branch_holds_its_own_model(work_directory, owner):
    owner(run_command, "push", work_directory / "train", "branched")
    owner(run_command, "push", work_directory / "push", "branched", "--revision", "trial")
    assert owner(load_and_predict, f"{USER}/branched") == load_and_predict(work_directory / "train")
    assert owner(load_and_predict, f"{USER}/branched", revision="trial") == load_and_predict(work_directory / "push")


@pytest.mark.parametrize(("name", "options"), [("train", {}), ("none", {"token": TOKEN}), ("a b", {"token": TOKEN})])
def test_a_repository_that_cannot_be_read_gives_one_message(work_directory, visitor, name, options):
    with pytest.raises(InputError, match="is neither a directory nor an hf-ltl model on the Hub"):
        visitor(load_and_predict, f"{USER}/{name}", cache_dir=work_directory / "empty-cache", **options)


def test_a_directory_that_is_no_complete_model_creates_no_repository(hub, work_directory, owner, tmp_path):
    causes = {work_directory: "it has no hf_ltl.json", work_directory / "absent": "there is no model directory"}
    for file in ("model.safetensors", "tokenizer.json"):
        model_directory = shutil.copytree(work_directory / "push", tmp_path / file)
        (model_directory / file).write_bytes((model_directory / file).read_bytes()[:-20])
        causes[model_directory] = f"{file} is damaged"
    for model_directory, cause in causes.items():
        status, message = owner(run_command, "push", model_directory, "never")
        assert status == 2
        assert cause in message
    assert f"{USER}/never" not in hub.repos


def push_pipeline(source, repo, rules, **options):
    SuffixPipeline.from_pretrained(source, rules=rules, token=TOKEN, **options).push_to_hub(repo, token=TOKEN)


def test_a_pipeline_is_pushed_privately_with_its_rules(hub, work_directory, owner):
    owner(push_pipeline, f"{USER}/train", "pipeline", ["End[Pay]"], cache_dir=work_directory / "cache")
    repo = hub.repos[f"{USER}/pipeline"]
    assert repo.private
    assert not [path for path, content in repo.get_files().items() if b"planted" in content]
    assert owner(load_and_predict, f"{USER}/pipeline", through_transformers=True)[0] == ["End[Pay]"]


def test_the_pipeline_function_takes_the_rules_of_its_revision_with_its_token(work_directory, owner, visitor):
    owner(push_pipeline, work_directory / "train", "revised", ["End[Pay]"])
    owner(run_command, "push", work_directory / "push", "revised", "--revision", "trial")
    options = {"through_transformers": True, "token": TOKEN, "revision": "trial"}
    assert visitor(load_and_predict, f"{USER}/revised", **options) == load_and_predict(work_directory / "push")


def push_as_transformers_does(model_directory, repo):
    predict = SuffixPipeline.from_pretrained(model_directory)
    for part in (predict.model, predict.tokenizer):
        part.push_to_hub(repo, private=True)


def test_the_rules_travel_with_transformers_own_push(work_directory, owner):
    owner(push_as_transformers_does, work_directory / "push", "stock")
    assert owner(load_and_predict, f"{USER}/stock") == load_and_predict(work_directory / "push")


def test_edits_to_the_card_on_the_hub_outlast_pushes(hub, work_directory, owner):
    owner(run_command, "push", work_directory / "train", "edited")
    repo = hub.repos[f"{USER}/edited"]
    card = repo.get_files()["README.md"].replace(b"## Usage", b"Ask the audit team.\n\n## Usage")
    repo.commit("main", repo.get_files() | {"README.md": card})
    for _ in range(2):
        owner(run_command, "push", work_directory / "push", "edited")
    card = repo.get_files()["README.md"]
    assert [card.count(text) for text in (b"audit team", b"# GPT suffix", b"# LSTM suffix")] == [1, 1, 0]


def test_a_trainer_s_tags_and_licence_reach_the_card(hub, work_directory, owner, tmp_path):
    card = {"tags": ["claims"], "license": "mit"}
    owner(train_and_push, "lstm", work_directory / "plantedlog.csv", tmp_path / "tagged", card)
    data = ModelCard(hub.repos[f"{USER}/tagged"].get_files()["README.md"].decode()).data
    assert {"claims", "hf-ltl"} <= set(data.tags) and data.license == "mit"
    with pytest.raises(InputError, match="but no tasks"):
        owner(train_and_push, "lstm", work_directory / "plantedlog.csv", tmp_path / "refused", {"tasks": "x"})


def test_hashes_of_cases_without_times_are_not_uploaded(hub, owner, tmp_path):
    log = write_log(tmp_path / "log.csv", simulate_claims(20).traces)
    owner(train_and_push, "lstm", log, tmp_path / "untimed")
    [case_hashes] = json.loads((tmp_path / "untimed/hf_ltl.json").read_text())["seen_cases"].values()
    assert "hf_ltl.json" in hub.repos[f"{USER}/untimed"].get_files() and case_hashes.encode() not in b"".join(
        hub.received
    )
