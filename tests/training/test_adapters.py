"""A model with peft adapters predicts the same before and after each method of saving it."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from hf_ltl import InputError, LTLTrainer, LTLTrainingArguments, SuffixPipeline, activity_tokenizer
from hf_ltl.logs.simulate import CLAIM_RULES, simulate_export
from tests.models.tiny import MODEL_KINDS, create_tiny_model, flatten_weights

peft = pytest.importorskip("peft")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

LOG = simulate_export(30, noise=0.1)
TOKENIZER = activity_tokenizer(LOG.traces)
TARGET_MODULES = {"lstm": ["embed_tokens", "lm_head"], "gpt": ["qkv_proj", "down_proj"]}


def create_trainer(model, output_directory, **settings):
    defaults = {"max_steps": 3, "warmup_steps": 0, "logic_warmup_steps": 0, "save_strategy": "no", "disable_tqdm": True}
    args = LTLTrainingArguments(str(output_directory), use_cpu=True, **defaults | settings)
    return LTLTrainer(model, args, train_dataset=LOG, eval_dataset=LOG, processing_class=TOKENIZER, rules=CLAIM_RULES)


def add_lora(model, kind, **options):
    torch.manual_seed(0)
    options = {"target_modules": TARGET_MODULES[kind], "task_type": "CAUSAL_LM"} | options
    return peft.get_peft_model(model, peft.LoraConfig(r=2, **options))


def predict(source):
    is_model = isinstance(source, torch.nn.Module)
    pipeline = SuffixPipeline(source, TOKENIZER) if is_model else SuffixPipeline.from_pretrained(source)
    predictions = pipeline(LOG.select(np.arange(3), np.arange(1, 4)), num_samples=16)
    assert all(prediction["risk"] and prediction["remaining_seconds"] for prediction in predictions)
    return predictions


@pytest.fixture(scope="module")
def base_directories(tmp_path_factory):
    directories = {kind: tmp_path_factory.mktemp(kind) for kind in MODEL_KINDS}
    for kind, directory in directories.items():
        trainer = create_trainer(create_tiny_model(kind, TOKENIZER), directory)
        trainer.train()
        trainer.save_model()
    return directories


@pytest.mark.parametrize("is_trained", [False, True], ids=["new", "trained"])
@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_every_save_method_keeps_the_predictions(kind, is_trained, base_directories, tmp_path):
    base_model = SuffixPipeline.from_pretrained(base_directories[kind]).model if is_trained else None
    model = add_lora(base_model or create_tiny_model(kind, TOKENIZER), kind)
    trainer = create_trainer(model, tmp_path / "trainer", save_strategy="steps", save_steps=3)
    untrained = predict(model)
    trainer.train()
    expected = predict(model)
    assert expected != untrained

    trainer.save_model()
    SuffixPipeline(model, TOKENIZER).save_pretrained(tmp_path / "pipeline")
    model.save_pretrained(tmp_path / "model")
    assert predict(model) == expected
    merged_model = model.merge_and_unload()
    assert predict(merged_model) == expected
    merged_model.save_pretrained(tmp_path / "merged")
    for name in ("model", "merged"):
        TOKENIZER.save_pretrained(tmp_path / name)
    for name in ("trainer", "trainer/checkpoint-3", "pipeline", "model", "merged"):
        assert predict(tmp_path / name) == expected, name


@pytest.mark.parametrize(
    ("kind", "sizes", "options"),
    [
        ("gpt", {}, {"use_dora": True}),
        ("gpt", {}, {"modules_to_save": ["lm_head"], "task_type": None}),
        ("gpt", {"tie_word_embeddings": True}, {"target_modules": ["lm_head"]}),
        ("gpt", {"tie_word_embeddings": True}, {"target_modules": ["embed_tokens"]}),
        ("lstm", {}, {"modules_to_save": ["layers.0"]}),
    ],
    ids=str,
)
def test_the_saved_model_has_the_logits_of_the_unmerged_one(kind, sizes, options, tmp_path):
    model = add_lora(create_tiny_model(kind, TOKENIZER, **sizes), kind, **options)
    trainer = create_trainer(model, tmp_path, learning_rate=0.1)
    trainer.train()
    trainer.save_model()
    inputs = TOKENIZER(LOG.traces[:1], is_split_into_words=True, return_tensors="pt")
    expected = model.eval()(**inputs).logits
    torch.testing.assert_close(SuffixPipeline.from_pretrained(tmp_path).model(**inputs).logits, expected)


def test_adapters_that_transformers_injects_are_saved_too(tmp_path):
    model = create_tiny_model("gpt", TOKENIZER)
    model.add_adapter(peft.LoraConfig(r=2, target_modules=["qkv_proj"]))
    trainer = create_trainer(model, tmp_path)
    trainer.train()
    trainer.save_model()
    assert predict(tmp_path) == predict(model)


@pytest.mark.parametrize("is_loaded_by_transformers", [False, True])
def test_training_starts_from_the_base_model_s_forecaster(is_loaded_by_transformers, base_directories, tmp_path):
    pipeline = SuffixPipeline.from_pretrained(base_directories["gpt"])
    model = pipeline.model
    expected = flatten_weights(pipeline.ltl_model.forecaster)
    if is_loaded_by_transformers:
        model = AutoModelForCausalLM.from_pretrained(base_directories["gpt"])
    model = add_lora(model, "gpt", target_modules="all-linear")
    forecaster = create_trainer(model, tmp_path).model.forecaster
    assert torch.equal(flatten_weights(forecaster), expected)
    assert all(parameter.requires_grad for parameter in forecaster.parameters())


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_resuming_gives_the_weights_of_an_uninterrupted_run(kind, tmp_path):
    expected = add_lora(create_tiny_model(kind, TOKENIZER), kind)
    create_trainer(expected, tmp_path, save_strategy="steps", save_steps=2).train()
    checkpoint = str(tmp_path / "checkpoint-2")
    resumed = add_lora(create_tiny_model(kind, TOKENIZER, seed=1), kind)
    create_trainer(resumed, tmp_path).train(checkpoint)
    assert torch.equal(flatten_weights(resumed), flatten_weights(expected))
    with pytest.raises(InputError, match="adapters differ"):
        create_trainer(create_tiny_model(kind, TOKENIZER), tmp_path).train(checkpoint)


def test_the_best_checkpoint_is_loaded_at_the_end(tmp_path):
    model = add_lora(create_tiny_model("gpt", TOKENIZER), "gpt")
    intervals = {"eval_strategy": "steps", "eval_steps": 1, "save_strategy": "steps", "save_steps": 1}
    trainer = create_trainer(model, tmp_path, load_best_model_at_end=True, greater_is_better=True, **intervals)
    trainer.train()
    assert trainer.state.best_global_step == 1
    assert predict(model) == predict(tmp_path / "checkpoint-1")


def test_an_adapter_that_cannot_be_merged_is_refused_before_training(tmp_path):
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    with pytest.raises(InputError, match="PromptTuningConfig cannot be merged"):
        create_trainer(peft.get_peft_model(create_tiny_model("gpt", TOKENIZER), config), tmp_path)
