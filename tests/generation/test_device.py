"""The sampling loop stays on the model's device, synchronizes once per step, and compiles."""

import pytest
import torch

from hf_ltl import InputError
from hf_ltl.decoding import feature_sampler, step_model, tree
from hf_ltl.generation import constraints, loop
from hf_ltl.models.lstm_state import LSTMCpuDecodeState, LSTMDecodeState
from hf_ltl.tensors import select_device
from tests.generation.fake_cuda import run_on_fake_cuda
from tests.generation.models import LOOP_CALLERS, ORDER_RULES, SAMPLING_CALLS, TOKENIZER, predict
from tests.models.tiny import create_tiny_model, run_command


@pytest.mark.parametrize("name", SAMPLING_CALLS)
def test_every_sampler_runs_on_fake_cuda_tensors_with_one_synchronization_per_step(model, name, monkeypatch):
    counts = {"syncs": 0, "steps": 0}
    loop_counts = []
    copy_to_host = loop.copy_to_host

    def count_sync():
        counts["syncs"] += 1

    def count_step(tensors):
        counts["steps"] += 1
        return copy_to_host(tensors)

    def run_counted_loop(batch, root_rows):
        counts.update(syncs=0, steps=0)
        loop.run_sampling_loop(batch, root_rows)
        if batch.device.type == "cuda":
            loop_counts.append(dict(counts))

    monkeypatch.setattr(loop, "copy_to_host", count_step)
    for module in LOOP_CALLERS:
        monkeypatch.setattr(f"{module}.run_sampling_loop", run_counted_loop)

    expected, actual = run_on_fake_cuda(SAMPLING_CALLS[name], model, count_sync)

    assert actual == expected
    assert max(count["steps"] for count in loop_counts) > 2
    assert all(count["syncs"] == count["steps"] for count in loop_counts)


def test_the_fake_device_detects_a_tensor_that_stays_on_the_host(model, monkeypatch):
    monkeypatch.setattr(feature_sampler, "to_device", lambda array, _: torch.from_numpy(array))
    with pytest.raises(RuntimeError, match=r"(?i)device"):
        run_on_fake_cuda(predict, model, lambda: None)


def test_a_prediction_encodes_its_prefixes_once(model, monkeypatch):
    encoded_batches = []
    prefill = step_model.prefill
    monkeypatch.setattr(step_model, "prefill", lambda *args: encoded_batches.append(args[1]) or prefill(*args))
    predict(model, ORDER_RULES)
    assert len(encoded_batches) == 1


@pytest.mark.parametrize("model", ["lstm"], indirect=True)
def test_the_step_compiles_to_whole_graphs(model, monkeypatch):
    monkeypatch.setattr(LSTMCpuDecodeState, "supports", lambda _: False)
    calls = [SAMPLING_CALLS[name] for name in ("consensus", "table", "greedy", "beam")]
    expected = [call(model) for call in calls]
    graph_count = 0

    def count_graph(graph, _):
        nonlocal graph_count
        graph_count += 1
        return graph

    step_functions = [
        *((tree, name) for name in ("select_systematic", "select_greedy", "select_all", "extend_keys")),
        (constraints, "look_up_logit_bias"),
        (feature_sampler.EventFeatureSampler, "sample_features"),
        (LSTMDecodeState, "decode_one_token"),
    ]
    for owner, name in step_functions:
        compiled = torch.compile(getattr(owner, name), fullgraph=True, dynamic=True, backend=count_graph)
        monkeypatch.setattr(owner, name, compiled)
    assert [call(model) for call in calls] == expected
    assert graph_count >= len(step_functions)


def test_the_lstm_s_forward_pass_compiles_to_one_graph_for_every_length():
    model = create_tiny_model("lstm", TOKENIZER, num_hidden_layers=2)
    compiled_model = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    for index, length in enumerate([5, 9]):
        input_ids = torch.randint(len(TOKENIZER), (3, length))
        attention_mask = torch.ones_like(input_ids)
        attention_mask[0, :2] = attention_mask[1, -3:] = 0
        with torch.compiler.set_stance("fail_on_recompile" if index else "default"):
            outputs = [module(input_ids, attention_mask) for module in (compiled_model, model)]
        torch.testing.assert_close(*(output.logits for output in outputs))
        torch.testing.assert_close(*(output.cache.state for output in outputs))
        gradients = [torch.autograd.grad(output.logits.square().sum(), list(model.parameters())) for output in outputs]
        torch.testing.assert_close(*gradients)


@pytest.fixture
def two_gpus(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 2)


@pytest.mark.parametrize(
    ("device", "environment", "expected"),
    [
        (None, {}, "cuda:0"),
        (None, {"LOCAL_RANK": "1"}, "cuda:1"),
        ("cuda", {"LOCAL_RANK": "3"}, "cuda:1"),
        ("cuda:0", {"LOCAL_RANK": "1"}, "cuda:0"),
        (1, {}, "cuda:1"),
        (torch.device("cuda:1"), {}, "cuda:1"),
        (None, {"ACCELERATE_USE_CPU": "true"}, "cpu"),
        ("cpu", {}, "cpu"),
        (-1, {}, "cpu"),
    ],
    ids=str,
)
def test_each_rank_uses_its_own_accelerator_by_default(two_gpus, monkeypatch, device, environment, expected):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert select_device(device) == torch.device(expected)


@pytest.mark.parametrize("device", ["cuda:2", "gpu", "mps", "", 5])
def test_a_device_that_is_absent_is_refused(two_gpus, device):
    with pytest.raises(InputError, match=r"device must be a device of this machine \(cpu, cuda:0, cuda:1\)"):
        select_device(device)


@pytest.mark.parametrize("command", ["predict", "evaluate", "simulate"])
def test_the_commands_take_a_device(command, tmp_path):
    arguments = ["--cases", 1, "--output", tmp_path / "log.csv"] if command == "simulate" else ["log.csv"]
    status, output = run_command(command, "tests/fixtures/format-2/lstm", *arguments, "--device", "gpu")
    assert status == 2 and "--device must be a device of this machine" in output
