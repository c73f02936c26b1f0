"""Each feature of `Trainer` either works in `LTLTrainer`, or raises an error that names it."""

import inspect

import pytest
import torch
from accelerate.state import AcceleratorState
from torch.overrides import TorchFunctionMode
from transformers import AutoConfig, AutoModelForCausalLM, Trainer

from hf_ltl import InputError, LTLTrainer, LTLTrainingArguments, Rules, SuffixPipeline
from hf_ltl.signals import SignalTrainer
from tests.models.tiny import MODEL_KINDS, create_tiny_model
from tests.training.updates import BATCHES, RULES, TOKENIZER, compute_update, create_trainer

TRACES = [list(trace) for trace in BATCHES["mixed"]]


def create_trainer_for_model(model, output_directory, **options):
    args = LTLTrainingArguments(
        str(output_directory), max_steps=2, logic_warmup_steps=0, prefix_share=1, save_strategy="no"
    )
    return LTLTrainer(model, args, train_dataset=TRACES, processing_class=TOKENIZER, rules=RULES, **options)


@pytest.mark.parametrize("name", ["compute_loss_func", "data_collator"])
def test_an_option_that_would_be_ignored_is_refused(name, tmp_path):
    with pytest.raises(InputError, match=f"takes no {name}"):
        create_trainer_for_model(create_tiny_model("lstm", TOKENIZER), tmp_path, **{name: print})


def test_a_trainer_s_rules_cannot_be_replaced(tmp_path):
    with pytest.raises(AttributeError):
        create_trainer_for_model(create_tiny_model("lstm", TOKENIZER), tmp_path).rules = Rules()


@pytest.mark.parametrize(
    "settings",
    [
        {"train_sampling_strategy": "group_by_length"},
        {"train_sampling_strategy": "batch_rebalance"},
        {"dataloader_num_workers": 2, "max_steps": 1},
    ],
    ids=str,
)
def test_other_data_loader_settings_make_the_same_update(settings, tmp_path):
    expected = compute_update(
        create_trainer(tmp_path, "lstm", "gumbel", "mixed", max_steps=settings.get("max_steps", 2))
    )
    trainer = create_trainer(tmp_path, "lstm", "gumbel", "mixed", **settings)
    torch.testing.assert_close(compute_update(trainer), expected)
    assert trainer.evaluate()["eval_cross_entropy"] > 0


def create_stock_model(kind):
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "intermediate_size": 16, "num_attention_heads": 2}
    tokens = {f"{role}_token_id": getattr(TOKENIZER, f"{role}_token_id") for role in ("pad", "bos", "eos")}
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, vocab_size=len(TOKENIZER), **sizes, **tokens))


def test_a_model_without_cached_decoding_is_refused_by_name(tmp_path):
    for construct in (
        lambda model: create_trainer_for_model(model, tmp_path),
        lambda model: SuffixPipeline(model, TOKENIZER),
    ):
        with pytest.raises(InputError, match="RwkvForCausalLM cannot roll out or predict"):
            construct(create_stock_model("rwkv"))


@pytest.mark.parametrize("kind", ["llama", "gpt_neox", "mamba"])
def test_other_causal_models_train_and_predict(kind, tmp_path):
    model = create_stock_model(kind)
    create_trainer_for_model(model, tmp_path).train()
    assert SuffixPipeline(model, TOKENIZER)(["a"])["compliant"]


@pytest.mark.parametrize("name", ["FSDP", "DeepSpeed"])
def test_sharding_that_an_accelerate_config_chooses_is_refused(name, monkeypatch, tmp_path):
    monkeypatch.setenv(f"ACCELERATE_USE_{name.upper()}", "true")
    with pytest.raises(InputError, match=f"config chooses {name}"):
        LTLTrainingArguments(str(tmp_path))


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_a_model_that_was_trained_in_bf16_predicts_without_reloading(kind, tmp_path):
    try:
        trainer = create_trainer(tmp_path, kind, "gumbel", "mixed", bf16=True)
        trainer.train()
        predictions = SuffixPipeline(trainer.model, TOKENIZER)([["a", "b"], ["c", "a"]])
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)
    assert [prediction["compliant"] for prediction in predictions] == [True, True]


class Float64TransferCounter(TorchFunctionMode):
    """Counts the float64 tensors that are moved to a device. Apple's MPS does not support them."""

    def __init__(self):
        super().__init__()
        self.count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.Tensor.to and args[0].dtype == torch.float64:
            self.count += any(isinstance(argument, torch.Tensor | torch.device | str) for argument in args[1:])
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("loss", ["gumbel", "soft gumbel", "local"])
def test_no_float64_is_sent_to_the_device(loss, tmp_path):
    trainer = create_trainer(tmp_path, "gpt", loss, "mixed")
    with Float64TransferCounter() as transfers:
        trainer.train()
        SuffixPipeline(trainer.model, TOKENIZER)(["a"])
    assert transfers.count == 0


PRIVATE_HOOKS = {
    "_determine_best_metric": "self metrics trial",
    "_load_best_model": "self",
    "_load_from_checkpoint": "self resume_from_checkpoint model",
    "_run_epoch": "self model epoch train_dataloader steps_in_epoch num_update_steps_per_epoch trial "
    "ignore_keys_for_eval start_time resume_from_checkpoint epochs_trained steps_trained_in_current_epoch",
    "_save_checkpoint": "self model trial",
    "_get_output_dir": "self trial",
    "_save": "self output_dir state_dict",
    "_push_from_checkpoint": "self checkpoint_folder",
    "_set_signature_columns_if_needed": "self",
}


def test_the_private_methods_that_are_overridden_have_the_expected_signatures():
    classes = [cls for cls in (*LTLTrainer.__mro__, SignalTrainer) if "hf_ltl" in cls.__module__]
    defined_names = {name for cls in classes for name in vars(cls)}
    private_names = {
        name for name in defined_names & set(vars(Trainer)) if name.startswith("_") and not name.endswith("__")
    }
    assert {
        name: " ".join(inspect.signature(getattr(Trainer, name)).parameters) for name in private_names
    } == PRIVATE_HOOKS
