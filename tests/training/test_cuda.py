"""Device-independent behaviour. Each test runs on the CPU, and on a GPU where there is one."""

from copy import deepcopy
from functools import partial

import pytest
import torch
from accelerate.state import AcceleratorState

from hf_ltl import LTLLogitsProcessor, Rules, SuffixPipeline
from hf_ltl.generation import loop
from tests.generation import models
from tests.models.tiny import MODEL_KINDS, create_tiny_model
from tests.training.updates import RULES, TOKENIZER, compute_update, create_trainer

LOSSES = ["gumbel", "soft gumbel", "local"]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    yield request.param
    AcceleratorState._reset_state(reset_partial_state=True)  # accelerate keeps the device and precision per process


@pytest.mark.parametrize("kind", MODEL_KINDS)
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("bf16", [False, True], ids=["fp32", "bf16"])
def test_training_follows_the_cpu_in_full_precision(device, kind, loss, bf16, tmp_path):
    expected = compute_update(create_trainer(tmp_path, kind, loss, "mixed"))
    trainer = create_trainer(tmp_path, kind, loss, "mixed", use_cpu=device == "cpu", bf16=bf16, logging_steps=1)
    observed_outputs = set()
    trainer.model.language_model.lm_head.register_forward_hook(
        lambda _, __, output: observed_outputs.add((output.device.type, output.dtype))
    )

    actual = compute_update(trainer)

    assert (device, torch.bfloat16 if bf16 else torch.float32) in observed_outputs
    assert trainer.state.log_history[0]["logic_loss"] > 0
    assert (actual - expected).norm() < (0.2 if bf16 else 0.02) * expected.norm()  # rounding can flip a sample
    trainer.save_model()
    pipeline = SuffixPipeline.from_pretrained(tmp_path, device=device)
    assert (pipeline.model.device.type, pipeline.model.dtype) == (device, torch.float32)
    assert pipeline(["a"])["compliant"]


@pytest.mark.parametrize("kind", MODEL_KINDS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["fp32", "bf16"])
@pytest.mark.parametrize(
    "generate_options", [{}, {"do_sample": True, "num_return_sequences": 20}, {"num_beams": 3}], ids=str
)
def test_the_processor_enforces_the_rules(device, kind, dtype, generate_options):
    model = create_tiny_model(kind, TOKENIZER).to(device, dtype)
    rules = Rules(RULES)
    inputs = TOKENIZER([["a"], ["c", "a", "c"]], is_split_into_words=True, padding=True, return_tensors="pt")
    processor = LTLLogitsProcessor(rules, TOKENIZER, max_length=9)

    output = model.generate(**inputs.to(device), max_length=9, logits_processor=[processor], **generate_options)

    assert output.device.type == device
    assert (output == TOKENIZER.eos_token_id).any(1).all()
    assert all(rules.holds([TOKENIZER.convert_ids_to_tokens(row, skip_special_tokens=True) for row in output.tolist()]))


@pytest.mark.parametrize("kind", MODEL_KINDS)
@pytest.mark.parametrize("bf16", [False, True], ids=["fp32", "bf16"])
def test_the_time_and_attribute_heads_train_as_on_the_cpu(device, kind, bf16, tmp_path):
    settings = {"optim": "sgd", "learning_rate": 0.1, "warmup_steps": 0}
    expected = compute_update(models.create_trainer(kind, tmp_path, **settings))
    trainer = models.create_trainer(kind, tmp_path, use_cpu=device == "cpu", bf16=bf16, **settings)

    actual = compute_update(trainer)

    forecaster = trainer.model.forecaster
    assert forecaster.device.type == device
    assert all(head.weight.any() for head in (forecaster.duration_head, *forecaster.value_heads))
    assert (actual - expected).norm() < (0.2 if bf16 else 0.02) * expected.norm()


@pytest.mark.cuda
@pytest.mark.parametrize("kind", MODEL_KINDS)
@pytest.mark.parametrize("name", models.SAMPLING_CALLS)
def test_sampling_on_a_gpu_synchronizes_only_to_copy_each_step_s_output(kind, name, monkeypatch, tmp_path):
    copy_to_host = loop.copy_to_host

    def run_with_sync_mode(mode, function, *args):
        previous_mode = torch.cuda.get_sync_debug_mode()
        torch.cuda.set_sync_debug_mode(mode)
        try:
            return function(*args)
        finally:
            torch.cuda.set_sync_debug_mode(previous_mode)

    model = models.train_model(kind, tmp_path).cuda()
    monkeypatch.setattr(loop, "copy_to_host", partial(run_with_sync_mode, "default", copy_to_host))
    for module in models.LOOP_CALLERS:
        monkeypatch.setattr(f"{module}.run_sampling_loop", partial(run_with_sync_mode, "error", loop.run_sampling_loop))
    assert models.SAMPLING_CALLS[name](model)


@pytest.mark.cuda
@pytest.mark.parametrize("kind", MODEL_KINDS)
@pytest.mark.parametrize("decoding", ["consensus", "greedy", "sample", "beam"])
def test_a_gpu_predicts_the_suffixes_times_and_attributes_of_the_cpu(kind, decoding, tmp_path):
    model = models.train_model(kind, tmp_path)
    expected_predictions = models.predict(model, decoding=decoding)
    for actual, expected in zip(
        models.predict(deepcopy(model).cuda(), decoding=decoding), expected_predictions, strict=True
    ):
        assert (actual["suffix"], actual["suffix_attributes"]) == (expected["suffix"], expected["suffix_attributes"])
        assert actual["risk"] == pytest.approx(expected["risk"], abs=1e-3)
        assert actual["remaining_seconds"] == pytest.approx(expected["remaining_seconds"], rel=0.01)
