"""Each field of `TrainingArguments` trains at a value other than its default, or is refused by name."""

import math
import os
from dataclasses import fields
from unittest import mock

import pytest
import torch
import transformers
from accelerate import ParallelismConfig
from accelerate.state import AcceleratorState
from transformers import TrainingArguments
from transformers.trainer_pt_utils import AcceleratorConfig

from hf_ltl import InputError, LTLTrainer, LTLTrainingArguments, SuffixPipeline, activity_tokenizer
from hf_ltl.logs.simulate import CLAIM_RULES, simulate_export
from tests.models.tiny import MODEL_KINDS, create_tiny_model, flatten_weights, run_command, write_log
from tests.training.updates import compute_update, create_trainer

LOG = simulate_export(30, noise=0.1)
TOKENIZER = activity_tokenizer(LOG.traces)
BASE_SETTINGS = {"max_steps": 2, "logic_warmup_steps": 0, "prefix_share": 1, "num_rollouts": 2, "horizon": 4}
EVERY_STEP = {"eval_strategy": "steps", "eval_steps": 1, "save_strategy": "steps", "save_steps": 1}

# Each entry is one run. Fields share a run if one needs the other, or if they only pass a value on.
TRAINING_RUNS = [
    {"output_dir": "other", "seed": 1, "data_seed": 2, "use_cpu": True, "local_rank": 0},
    {"per_device_train_batch_size": 5, "gradient_accumulation_steps": 2, "per_device_eval_batch_size": 5},
    {"num_train_epochs": 1, "max_steps": -1},
    {"max_steps": 1},
    {"learning_rate": 0.1, "weight_decay": 0.2, "max_grad_norm": 0.5, "warmup_steps": 1},
    {"lr_scheduler_type": "polynomial", "lr_scheduler_kwargs": {"power": 2}},
    {"lr_scheduler_type": "reduce_lr_on_plateau", **EVERY_STEP},
    {"adam_beta1": 0.8, "adam_beta2": 0.9, "adam_epsilon": 1e-6},
    {"optim": "sgd", "optim_args": "momentum=0.5"},
    {"optim": "adafactor"},
    {"average_tokens_across_devices": False, "label_smoothing_factor": 0.1},
    {"bf16": True},
    {"fp16": True},
    {"bf16_full_eval": True},
    {"fp16_full_eval": True},
    {"tf32": False},
    {"torch_compile": True, "torch_compile_backend": "eager", "torch_compile_mode": "default"},
    {"use_cache": True},
    {"neftune_noise_alpha": 5.0},
    {"torch_empty_cache_steps": 1, "auto_find_batch_size": True},
    {"logging_strategy": "epoch", "logging_first_step": True, "log_on_each_node": False},
    {"logging_steps": 1, "logging_nan_inf_filter": True, "disable_tqdm": True},
    {"include_num_input_tokens_seen": "non_padding"},
    {"log_level": "error", "log_level_replica": "error", "run_name": "run", "project": "project"},
    {"eval_delay": 2, "eval_on_start": True, "prediction_loss_only": True, **EVERY_STEP},
    {"eval_do_concat_batches": False, "eval_accumulation_steps": 1, "include_for_metrics": ["inputs", "loss"]},
    {"eval_use_gather_object": True, "batch_eval_metrics": True},
    {"save_only_model": True, "save_on_each_node": True, "save_total_limit": 1, **EVERY_STEP},
    {"load_best_model_at_end": True, "metric_for_best_model": "cross_entropy", "greater_is_better": False} | EVERY_STEP,
    {"enable_jit_checkpoint": True, "save_strategy": "epoch"},
    {"hub_token": "hf_unused", "hub_private_repo": True, "hub_model_id": "a/b", "hub_revision": "trial"},
    {"hub_always_push": True},
    {"ignore_data_skip": True, "restore_callback_states_from_checkpoint": False, "resume_from_checkpoint": "unused"},
    {"full_determinism": True},
    {"accelerator_config": {"split_batches": True, "even_batches": False, "use_seedable_sampler": False}},
    {"accelerator_config": {"non_blocking": True, "gradient_accumulation_kwargs": {"sync_each_batch": True}}},
    {"dataloader_drop_last": True, "per_device_train_batch_size": 5},
    {"dataloader_pin_memory": True},
    {
        "dataloader_num_workers": 1,
        "dataloader_persistent_workers": True,
        "dataloader_prefetch_factor": 1,
        "dataloader_multiprocessing_context": "fork",
        "dataloader_in_order": False,
    },
    {"remove_unused_columns": False, "label_names": ["labels"]},
    {"train_sampling_strategy": "group_by_length", "length_column_name": "size"},
    {"ddp_find_unused_parameters": True, "ddp_bucket_cap_mb": 1, "ddp_broadcast_buffers": False, "ddp_timeout": 60},
    {"do_train": True, "do_eval": True, "do_predict": True},
]
# The LSTM refuses these.
CHECKPOINTING_RUNS = [
    {"activation_checkpointing": True, "activation_checkpointing_kwargs": {"use_reentrant": True}},
    {"gradient_checkpointing": True, "gradient_checkpointing_kwargs": {"every_n_layers": 2}},
]
# The name that the message must have, and the settings.
REFUSED_RUNS = [
    ("fsdp", {"fsdp": True, "fsdp_config": {"version": 2}}),
    ("deepspeed", {"deepspeed": "config.json"}),
    ("parallelism_config", {"parallelism_config": ParallelismConfig()}),
    ("debug", {"debug": "underflow_overflow"}),
    ("hub_strategy", {"hub_strategy": "checkpoint"}),
    ("label_names", {"label_names": ["targets"]}),
    ("dispatch_batches", {"accelerator_config": {"dispatch_batches": True}}),
    ("use_configured_state", {"accelerator_config": {"use_configured_state": True}}),
    ("dataloader_drop_last", {"dataloader_drop_last": True}),
    ("dataloader_drop_last", {"dataloader_drop_last": True, "max_steps": -1}),
    ("dataloader_drop_last", {"dataloader_drop_last": True, "train_sampling_strategy": "batch_rebalance"}),
    ("dataloader_persistent_workers", {"dataloader_persistent_workers": True}),
    ("dataloader_multiprocessing_context", {"dataloader_multiprocessing_context": "spawn"}),
    ("dataloader_prefetch_factor", {"dataloader_prefetch_factor": 1}),
    ("num_train_epochs", {"num_train_epochs": math.inf}),
    ("metric_for_best_model", {"metric_for_best_model": "f1", "load_best_model_at_end": True, **EVERY_STEP}),
]
REQUIREMENTS = {
    "optim_target_modules": "galore-torch or apollo-torch",
    "use_liger_kernel": "liger-kernel and a GPU",
    "liger_kernel_config": "liger-kernel and a GPU",
    "report_to": "a tracking package",
    "trackio_space_id": "trackio",
    "trackio_bucket_id": "trackio",
    "trackio_static_space_id": "trackio",
    "skip_memory_metrics": "psutil",
    "push_to_hub": "a Hub: tests/storage/test_hub.py has a fake one",
    "ddp_backend": "several processes",
    "ddp_static_graph": "several processes",
}


@pytest.fixture(autouse=True)
def restore_global_state(tmp_path, monkeypatch):
    """Several arguments change the process's environment, its logging or its torch settings."""
    monkeypatch.chdir(tmp_path)
    verbosity = transformers.logging.get_verbosity()
    cudnn_flags = torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark
    AcceleratorState._reset_state(reset_partial_state=True)
    with mock.patch.dict(os.environ):
        yield
    AcceleratorState._reset_state(reset_partial_state=True)
    transformers.logging.set_verbosity(verbosity)
    torch.use_deterministic_algorithms(False)
    torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = cudnn_flags


def create_configured_trainer(kind, settings):
    args = LTLTrainingArguments(**{"output_dir": "model", "save_strategy": "no"} | BASE_SETTINGS | settings)
    model = create_tiny_model(kind, TOKENIZER)
    return LTLTrainer(model, args, train_dataset=LOG, eval_dataset=LOG, processing_class=TOKENIZER, rules=CLAIM_RULES)


def assert_trains(trainer):
    initial_weights = flatten_weights(trainer.model)
    trainer.train()
    trained_weights = flatten_weights(trainer.model)
    assert not torch.equal(trained_weights, initial_weights)
    metrics = trainer.evaluate()
    assert math.isfinite(metrics["eval_loss"]) and metrics["eval_cross_entropy"] > 0
    trainer.save_model()
    loaded_pipeline = SuffixPipeline.from_pretrained(trainer.args.output_dir, device="cpu")
    assert {parameter.dtype for parameter in loaded_pipeline.ltl_model.parameters()} == {torch.float32}
    assert torch.equal(flatten_weights(loaded_pipeline.ltl_model), trained_weights)
    assert SuffixPipeline(trainer.model, TOKENIZER, num_samples=2)(["Register claim"])["compliant"]


def test_every_field_is_listed():
    runs = [*TRAINING_RUNS, *CHECKPOINTING_RUNS, *(settings for _, settings in REFUSED_RUNS)]
    defaults = {field.name: field.default for field in fields(LTLTrainingArguments)}
    changed_names = {name for settings in runs for name, value in settings.items() if value != defaults[name]}
    assert changed_names | set(REQUIREMENTS) == {field.name for field in fields(TrainingArguments)}
    accelerator_names = {name for settings in runs for name in settings.get("accelerator_config", ())}
    assert accelerator_names == {field.name for field in fields(AcceleratorConfig)}


@pytest.mark.parametrize("kind", MODEL_KINDS)
@pytest.mark.parametrize("settings", TRAINING_RUNS, ids="+".join)
def test_a_supported_value_trains_evaluates_and_saves(settings, kind):
    assert_trains(create_configured_trainer(kind, settings))


@pytest.mark.parametrize(("name", "settings"), REFUSED_RUNS, ids=[name for name, _ in REFUSED_RUNS])
def test_an_unsupported_value_is_refused_by_name(name, settings):
    with pytest.raises(InputError, match=name):
        create_configured_trainer("gpt", settings).train()


@pytest.mark.filterwarnings("ignore:`gradient_checkpointing:FutureWarning")
@pytest.mark.parametrize("settings", CHECKPOINTING_RUNS, ids="+".join)
def test_activation_checkpointing_trains_a_gpt_and_is_refused_for_the_lstm(settings):
    assert_trains(create_configured_trainer("gpt", settings))
    with pytest.raises(InputError, match=f"LSTMForCausalLM does not support .*{next(iter(settings))}"):
        create_configured_trainer("lstm", settings)


@pytest.mark.parametrize("use_reentrant", [False, True])
@pytest.mark.parametrize("loss", ["gumbel", "soft gumbel", "local", "none"])
def test_activation_checkpointing_leaves_the_gradients_unchanged(loss, use_reentrant):
    expected = compute_update(create_trainer("model", "gpt", loss, "mixed", dropout=0.2))
    settings = {"activation_checkpointing": True, "activation_checkpointing_kwargs": {"use_reentrant": use_reentrant}}
    trainer = create_trainer("model", "gpt", loss, "mixed", dropout=0.2, **settings)
    torch.testing.assert_close(compute_update(trainer), expected, atol=1e-7, rtol=1e-5)
    assert trainer.model.language_model.is_activation_checkpointing


def test_dataloader_drop_last_drops_no_evaluation_case():
    expected = create_configured_trainer("lstm", {}).evaluate()["eval_cross_entropy"]
    trainer = create_configured_trainer("lstm", {"dataloader_drop_last": True})
    assert trainer.evaluate()["eval_cross_entropy"] == expected
    assert len(trainer.predict(LOG).predictions) == len(LOG)


def test_a_lower_cross_entropy_is_better():
    assert LTLTrainingArguments("model", metric_for_best_model="eval_cross_entropy").greater_is_better is False


def test_an_empty_evaluation_dataset_is_refused():
    with pytest.raises(InputError, match="empty"):
        create_configured_trainer("lstm", {}).evaluate([])


def test_persistent_workers_evaluate_the_dataset_that_is_given():
    other_log = LOG.select([0])
    expected = create_configured_trainer("lstm", {}).evaluate(other_log)["eval_cross_entropy"]
    workers = {"dataloader_num_workers": 1, "dataloader_multiprocessing_context": "fork"}
    trainer = create_configured_trainer("lstm", workers | {"dataloader_persistent_workers": True})
    assert trainer.evaluate()["eval_cross_entropy"] != expected
    assert trainer.evaluate(other_log)["eval_cross_entropy"] == expected


def test_the_command_refuses_a_run_without_a_batch_and_saves_nothing(tmp_path):
    log = write_log("log.csv", LOG.traces)
    status, output = run_command("train", log, "--output-dir", "model", "--dataloader-drop-last")
    assert status == 2 and "--dataloader-drop-last leaves no batch" in output
    assert not (tmp_path / "model").exists()
