import json
import re
import shutil
from itertools import product
from pathlib import Path

import pandas as pd
import pytest
import safetensors.torch
import torch
from huggingface_hub import ModelCard
from transformers import AutoModelForCausalLM, pipeline

from hf_ltl import InputError, LTLModel, Rules, SuffixPipeline, activity_tokenizer
from hf_ltl.manifest import FORMAT_VERSION, list_model_files
from tests.models.tiny import MODEL_KINDS, flatten_weights

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(scope="module")
def format_directories(tmp_path_factory):
    """By format version, the directory with a model of each kind. The current one is format 2, saved again."""
    current_directory = tmp_path_factory.mktemp("current-format")
    for kind in MODEL_KINDS:
        stored = SuffixPipeline.from_pretrained(FIXTURES / "format-2" / kind, device="cpu")
        stored.save_pretrained(current_directory / kind)
    shutil.copy(FIXTURES / "format-2/expected.json", current_directory)
    directories = {version: FIXTURES / f"format-{version}" for version in range(1, FORMAT_VERSION)}
    return directories | {FORMAT_VERSION: current_directory}


@pytest.fixture(params=MODEL_KINDS)
def model_directory(request, tmp_path, format_directories):
    return shutil.copytree(format_directories[FORMAT_VERSION] / request.param, tmp_path / "model")


@pytest.fixture(params=list(product(range(1, FORMAT_VERSION + 1), MODEL_KINDS)), ids="format-{0[0]}-{0[1]}".format)
def any_format_directory(request, tmp_path, format_directories):
    version, kind = request.param
    return shutil.copytree(format_directories[version] / kind, tmp_path / "model")


@pytest.fixture(params=MODEL_KINDS)
def format_1_directory(request, tmp_path):
    """Format 1 has no checksums, so corruption must be detected by other checks."""
    return shutil.copytree(FIXTURES / "format-1" / request.param, tmp_path / "model")


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_every_format_still_opens_and_predicts_as_it_did(version, kind, format_directories):
    expected = json.loads((format_directories[version] / "expected.json").read_text())[kind]
    model_directory = format_directories[version] / kind
    assert json.loads((model_directory / "hf_ltl.json").read_text())["format_version"] == version
    predict = SuffixPipeline.from_pretrained(model_directory, device="cpu")
    inputs = predict.tokenizer([expected["prefix"]], is_split_into_words=True, return_tensors="pt")
    assert predict.model(**inputs).logits[0, -1].tolist() == pytest.approx(expected["logits"], abs=1e-4)
    assert predict(expected["prefix"], decoding="greedy")["suffix"] == expected["suffix"]
    assert list(predict.rules) == list(Rules.from_pretrained(model_directory)) == list(Rules(expected["rules"]))


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_a_stored_forecast_predicts_as_it_did(kind):
    expected = json.loads((FIXTURES / "format-2/expected.json").read_text())[kind]
    predict = SuffixPipeline.from_pretrained(FIXTURES / "format-2" / kind, device="cpu")
    [prediction] = predict(pd.DataFrame(expected["events"]), num_samples=2000)
    assert prediction["risk"] == pytest.approx(expected["forecast"]["risk"], abs=0.02)
    # The median of the barely trained LSTM varies by 5% from one seed to the next.
    assert prediction["remaining_seconds"] == pytest.approx(expected["forecast"]["remaining_seconds"], rel=0.2)


def test_a_format_1_model_trained_with_a_logic_loss_gives_only_lost_rules(format_1_directory):
    prediction = SuffixPipeline.from_pretrained(format_1_directory)(["Register claim", "Approve"])
    assert (prediction["risk"], prediction["overall_risk"]) == (dict.fromkeys(prediction["lost_rules"], 1), None)
    assert prediction["lost_rules"] and "Train it again" in prediction["warnings"][-1]


def test_an_lm_that_was_saved_without_this_package_says_that_its_forecast_is_gone(tmp_path, caplog):
    source = FIXTURES / "format-2/gpt"
    stock = AutoModelForCausalLM.from_pretrained(source)
    for part in (stock, LTLModel.from_pretrained(source).tokenizer):
        part.save_pretrained(tmp_path)
    with pytest.raises(InputError, match="reads no times"):
        SuffixPipeline.from_pretrained(tmp_path)
    assert "lacks this model's forecast.safetensors" in caplog.text


def test_what_is_written_today_has_the_files_and_keys_of_its_version(model_directory, tmp_path):
    copy = tmp_path / "copy"
    SuffixPipeline.from_pretrained(model_directory).save_pretrained(copy)
    assert {path.name for path in copy.iterdir()} == {path.name for path in list_model_files(model_directory)}
    assert json.loads((copy / "hf_ltl.json").read_text()) == json.loads((model_directory / "hf_ltl.json").read_text())
    assert torch.equal(
        flatten_weights(LTLModel.from_pretrained(copy)), flatten_weights(LTLModel.from_pretrained(model_directory))
    )


@pytest.mark.parametrize("load", [SuffixPipeline.from_pretrained, Rules.from_pretrained])
def test_a_newer_format_is_refused(model_directory, load):
    edit_json(model_directory / "hf_ltl.json", format_version=FORMAT_VERSION + 1, novelty=True)
    with pytest.raises(InputError, match=f"has format_version {FORMAT_VERSION + 1}.* Upgrade hf-ltl"):
        load(model_directory)


CORRUPTIONS = {
    "missing": Path.unlink,
    "empty": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-20]),
    "an empty object": lambda path: path.write_text("{}"),
    "a list": lambda path: path.write_text("[]"),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize(
    "file", ["hf_ltl.json", "config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
)
def test_a_damaged_file_gives_a_message_that_names_the_directory(model_directory, file, corruption):
    CORRUPTIONS[corruption](model_directory / file)
    with pytest.raises(InputError) as error_info:
        SuffixPipeline.from_pretrained(model_directory)
    assert str(model_directory) in str(error_info.value)


@pytest.mark.parametrize(
    "change",
    [
        {"format_version": "one"},
        {"rules": "Init[a]"},
        {"rules": [1]},
        {"longest_trace": "long"},
        {"training": None},
        {"rule": []},
        {"decoding": {"num_samples": "many"}},
        {"decoding": {"samples": 3}},
        {"log_options": {"activity": 3}},
        {"log_options": {"colour": None}},
        {"training": {"history": [3]}},
        {"results": {"prefixes": 3, "similarity": "high"}},
        {"test_size": 7},
        {"longest_trace": -1},
    ],
    ids=str,
)
def test_a_badly_edited_manifest_is_refused(any_format_directory, change):
    edit_json(any_format_directory / "hf_ltl.json", **change)
    with pytest.raises(InputError, match=r"hf_ltl\.json is damaged"):
        SuffixPipeline.from_pretrained(any_format_directory)


def test_missing_weights_are_not_initialized_randomly(format_1_directory):
    tensors = safetensors.torch.load((format_1_directory / "model.safetensors").read_bytes())
    del tensors["lm_head.weight"]
    safetensors.torch.save_file(tensors, format_1_directory / "model.safetensors")
    with pytest.raises(InputError, match=r"no weights for lm_head\.weight"):
        LTLModel.from_pretrained(format_1_directory)


def test_a_tokenizer_with_more_activities_than_the_model_is_refused(format_1_directory):
    activity_tokenizer([f"step {number}" for number in range(40)]).save_pretrained(format_1_directory)
    with pytest.raises(InputError, match="tokenizer belongs to another model"):
        LTLModel.from_pretrained(format_1_directory)


def test_pickled_weights_are_not_loaded(format_1_directory):
    torch.save(
        safetensors.torch.load_file(format_1_directory / "model.safetensors"), format_1_directory / "pytorch_model.bin"
    )
    (format_1_directory / "model.safetensors").unlink()
    with pytest.raises(InputError, match="not a complete model directory"):
        LTLModel.from_pretrained(format_1_directory)


def test_code_in_the_directory_is_not_run(model_directory):
    (model_directory / "modeling_lstm.py").write_text("raise SystemExit")
    assert SuffixPipeline.from_pretrained(model_directory)([[]])[0]["compliant"]


def test_a_flipped_bit_is_noticed(model_directory):
    weights = bytearray((model_directory / "model.safetensors").read_bytes())
    weights[-4] ^= 1
    (model_directory / "model.safetensors").write_bytes(weights)
    for load in (SuffixPipeline.from_pretrained, lambda path: pipeline("suffix-prediction", model=str(path))):
        with pytest.raises(InputError, match=r"model\.safetensors is damaged"):
            load(model_directory)


def test_a_changed_config_or_vocabulary_is_noticed_but_not_a_change_of_layout(model_directory):
    for file in ("config.json", "tokenizer.json", "hf_ltl.json"):
        (model_directory / file).write_bytes(
            json.dumps(json.loads((model_directory / file).read_text()), indent=1).replace("\n", "\r\n").encode()
        )
    LTLModel.from_pretrained(model_directory)
    (model_directory / "tokenizer.json").write_text(
        (model_directory / "tokenizer.json").read_text().replace('"Pay"', '"Play"')
    )
    with pytest.raises(InputError, match=r"tokenizer\.json is damaged"):
        LTLModel.from_pretrained(model_directory)
    edit_json(model_directory / "config.json", layer_norm_epsilon=0.5)
    with pytest.raises(InputError, match=r"config\.json is damaged"):
        LTLModel.from_pretrained(model_directory)


def test_a_config_with_fewer_layers_than_the_weights_is_refused(format_1_directory):
    tensors = safetensors.torch.load((format_1_directory / "model.safetensors").read_bytes())
    second = {name.replace(".0.", ".1."): tensor.clone() for name, tensor in tensors.items() if ".0." in name}
    safetensors.torch.save_file(tensors | second, format_1_directory / "model.safetensors")
    with pytest.raises(InputError, match="defines no parameter for the weights"):
        LTLModel.from_pretrained(format_1_directory)


def test_weights_that_are_not_finite_are_refused(format_1_directory):
    predict = SuffixPipeline.from_pretrained(format_1_directory)
    predict.model.lm_head.weight.data[5, 0] = torch.nan
    for use in (lambda: predict(["Register claim"]), lambda: predict.save_pretrained(format_1_directory)):
        with pytest.raises(InputError, match="not finite"):
            use()
    safetensors.torch.save_model(predict.model, format_1_directory / "model.safetensors")
    with pytest.raises(InputError, match="not finite"):
        LTLModel.from_pretrained(format_1_directory)


@pytest.mark.parametrize("load", [SuffixPipeline.from_pretrained, Rules.from_pretrained])
def test_a_manifest_without_its_rules_is_refused(any_format_directory, load):
    content = json.loads((any_format_directory / "hf_ltl.json").read_text())
    del content["rules"]
    (any_format_directory / "hf_ltl.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match=r"damaged.*To change a model's rules"):
        load(any_format_directory)


def test_rules_are_changed_by_saving_and_not_by_editing(model_directory):
    SuffixPipeline.from_pretrained(model_directory, rules=["End[Pay]"]).save_pretrained(model_directory)
    assert list(Rules.from_pretrained(model_directory)) == ["End[Pay]"]
    edit_json(model_directory / "hf_ltl.json", rules=[])
    with pytest.raises(InputError, match="changed after the model was saved"):
        LTLModel.from_pretrained(model_directory)


@pytest.mark.parametrize("change", ["rules", "weights", None])
def test_metrics_stay_only_while_they_are_true(model_directory, change):
    predict = SuffixPipeline.from_pretrained(model_directory)
    if change == "rules":
        predict.rules = ["End[Pay]"]
        assert predict(["Register claim"])["suffix"][-1] == "Pay"
    elif change == "weights":
        predict.model.lm_head.weight.data += 1
    predict.save_pretrained(model_directory)
    card = (model_directory / "README.md").read_text("utf-8")
    kept = [
        bool(json.loads((model_directory / "hf_ltl.json").read_text())["results"]),
        "model-index" in card,
        "5-gram" in card,
    ]
    assert kept == [change is None] * 3
    assert ("obeying every rule" in card) == (change != "rules")


def test_what_a_pipeline_cannot_take_on_is_refused(model_directory):
    predict = SuffixPipeline.from_pretrained(model_directory)
    with pytest.raises(InputError, match="'Pya'"):
        predict.rules = ["End[Pya]"]
    with pytest.raises(InputError, match="Make a new SuffixPipeline"):
        predict.model = LTLModel.from_pretrained(model_directory)
    assert predict.rules == Rules.from_pretrained(model_directory)


def test_the_rules_travel_with_a_model_that_transformers_saves(any_format_directory, tmp_path):
    predict = SuffixPipeline.from_pretrained(any_format_directory)
    first = tmp_path / "first"
    second = tmp_path / "second"
    predict.model.save_pretrained(first)
    predict.tokenizer.save_pretrained(first)
    assert SuffixPipeline.from_pretrained(first)(["Register claim"]) == predict(["Register claim"])
    AutoModelForCausalLM.from_pretrained(first).save_pretrained(second)
    assert Rules.from_pretrained(second) == predict.rules


def test_edits_to_the_card_stay_and_the_rest_follows_the_model(any_format_directory):
    card = (
        (any_format_directory / "README.md")
        .read_text("utf-8")
        .replace("inference: false", "inference: false\nlicense: mit")
    )
    card = card.replace("## Usage\n", "Trained on our claims of 2026.\n\n## Usage\n").replace(
        "It has learnt", "It knows"
    )
    card = re.sub(r"## Activities\n\n.*\n", "", card) + "\n## Contact\n\nAsk the audit team.\n"
    (any_format_directory / "README.md").write_text(card, "utf-8", newline="\r\n")
    for rule in ("End[Pay]", "Init[Pay]"):
        SuffixPipeline.from_pretrained(any_format_directory, rules=[rule]).save_pretrained(any_format_directory)
    saved = ModelCard.load(any_format_directory / "README.md")
    assert saved.data.license == "mit"
    for text in ("our claims of 2026.\n\n## Usage", "It knows", "## Contact\n\nAsk the audit team.", "`Init[Pay]`"):
        assert saved.text.count(text) == 1
    for text in ("It has learnt", "## Activities", "End[Pay]", "Absence2[Pay]", "5-gram"):
        assert text not in saved.text


def test_an_unedited_card_of_any_format_leaves_nothing_behind(any_format_directory, tmp_path):
    predict = SuffixPipeline.from_pretrained(any_format_directory, rules=["End[Pay]"])
    for model_directory in (any_format_directory, tmp_path / "new"):
        predict.save_pretrained(model_directory)
    assert (any_format_directory / "README.md").read_text() == (tmp_path / "new/README.md").read_text()


def test_a_path_that_is_no_model_directory_is_refused(tmp_path):
    with pytest.raises(InputError, match="there is no model directory"):
        LTLModel.from_pretrained(tmp_path / "absent")
    with pytest.raises(InputError, match=r"it has no hf_ltl\.json"):
        LTLModel.from_pretrained(tmp_path)
