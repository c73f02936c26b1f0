import math
import subprocess
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from hf_ltl.errors import InputError, RuleError
from hf_ltl.logic.syntax.normal_form import Literal, to_negation_normal_form
from hf_ltl.logic.syntax.parser import parse
from hf_ltl.signals import SignalLoss
from hf_ltl.signals.traces import _get_widest_float_dtype
from tests.signals.reference import SCANNED_OPS, evaluate_formula, formulas

LENGTHS = [1, 2, 3, 4, 5, 6, 7, 7] * 2
FORMULAS_WITH_ALL_OPERATORS = [
    "G(y <= 0.8) & F(x >= 0.6) | x != y",
    "F(x > 1 & F(y == 0))",
    "G(x < 1 -> X(y > 1) | WX(y < 0))",
    "(x <= 1 U y >= 1) <-> (y <= 0 W x >= 2)",
    "(x <= 1 R y >= 0) M F(dist((x, y), (1, 1)) <= 0.5)",
    "F(abs(x * y) >= 1) U !(X F(abs(x * y) >= 1))",
    "F(x >= 1) U (y >= 1 & F(x >= 1))",
    "(x >= 1) U (x >= 1)",
    "G[1,3](x <= 1 U[1,2] y >= 1) | F[0,1](x <= 0 R[2,4] G[0,1] y >= 0)",
]
seeds = st.integers(0, 2**16)


def sample_signals(seed=0, batch_size=16, num_steps=7, dtype=torch.float64):
    generator = torch.Generator().manual_seed(seed)
    values = torch.rand(2, batch_size, num_steps, dtype=dtype, generator=generator) * 4 - 1
    return {name: signal.requires_grad_() for name, signal in zip("xy", values, strict=True)}


def make_single_trace(**signals):
    return {name: torch.tensor([values], dtype=torch.float64) for name, values in signals.items()}


def compute_gradients(values, signals):
    return torch.autograd.grad(values.sum(), list(signals.values()), materialize_grads=True)


@pytest.mark.parametrize(
    ("formula", "expected_loss"),
    [
        ("x <= 0", 1),
        ("G(x <= 2)", 3),
        ("F(x >= 7)", 2),
        ("G(x <= 9) & F(y >= 4)", 0),
        ("x <= 0.5 U y >= 4", 0.5),
        ("X(x == 1)", 2),
        ("-x + 2 * y - 3 / x >= abs(y - 2)", 6),
        ("X(dist((x, y), (0, 0)) <= 1)", 4),
        ("dist((x, 0, 1), (y, 2, 3)) <= 1", 2),
        ("G(2 <= 1.5)", 0.5),
        ("F[0,1](x >= 7)", 4),
        ("G[1,999999999999](x >= 4)", 1),
        ("x <= 0.5 U[2,2] y >= 2", 2.5),
        ("X(x >= 9 R[1,5] y >= 4)", 2),
    ],
)
def test_hard_loss_is_the_size_of_the_violation(formula, expected_loss):
    signals = make_single_trace(x=[1, 3, 5], y=[0, 4, 2])
    assert SignalLoss(formula, gamma=0)(signals).item() == pytest.approx(expected_loss)


def test_smooth_loss_follows_its_definition():
    def smooth_max(a, b):
        return 0.5 * math.log(math.exp(a / 0.5) + math.exp(b / 0.5))

    def smooth_min(a, b):
        return -smooth_max(-a, -b)

    signals = make_single_trace(x=[1, 3], y=[2, 0.5])
    expected_until = smooth_min(smooth_max(2, 0), smooth_max(smooth_max(1, 0), smooth_max(0.5, 0)))
    expected_always = smooth_max(smooth_max(-1, 0), smooth_max(1, 0))
    expected_eventually = smooth_min(smooth_max(-1, 0), smooth_max(1, 0))
    assert SignalLoss("x <= 0 U y <= 0", 0.5)(signals).item() == pytest.approx(expected_until)
    assert SignalLoss("G(x <= 2)", 0.5)(signals).item() == pytest.approx(expected_always)
    assert SignalLoss("F(x <= 2)", 0.5)(signals).item() == pytest.approx(expected_eventually)


@settings(max_examples=300)
@given(formulas, seeds)
def test_verdict_matches_the_quantifier_definitions_even_at_ties(formula, seed):
    signals = {name: signal.round() for name, signal in sample_signals(seed).items()}
    traces = [{name: signals[name][row, :length].tolist() for name in "xy"} for row, length in enumerate(LENGTHS)]
    tree = parse(formula)
    expected = [evaluate_formula(tree, trace)[0] for trace in traces]
    assert SignalLoss(formula).holds(signals, LENGTHS).tolist() == expected


@given(formulas, seeds)
def test_hard_loss_is_zero_exactly_when_the_formula_holds(formula, seed):
    loss = SignalLoss(formula, gamma=0)
    signals = sample_signals(seed)
    values = loss(signals, LENGTHS)
    assert (values >= 0).all()
    assert torch.equal(values == 0, loss.holds(signals, LENGTHS))


def count_terms(formula, num_steps):
    """Return the number of terms in the bound of the theorem `smoothing_error`."""
    atom_counts = []
    nesting_depths = []
    for node in to_negation_normal_form(parse(formula)):
        if isinstance(node, Literal):
            atom_counts.append(1)
            nesting_depths.append(0)
            continue
        atom_counts.append(sum(atom_counts[index] for index in node.operands))
        operand_depth = max((nesting_depths[index] for index in node.operands), default=0)
        nesting_depths.append(operand_depth + 1 if node.op in SCANNED_OPS else operand_depth)
    return max(4 * atom_counts[-1] * num_steps ** nesting_depths[-1], 1)


@given(formulas, seeds, st.sampled_from([1, 1e-2, 1e-4, 1e-8]), st.sampled_from([1, 2, 7, 200]))
def test_smooth_loss_is_within_the_proved_bound_of_the_hard_one(formula, seed, gamma, num_steps):
    signals = sample_signals(seed, num_steps=num_steps)
    error = (SignalLoss(formula, gamma)(signals) - SignalLoss(formula, 0)(signals)).abs().max()
    assert error <= gamma * math.log(count_terms(formula, num_steps)) + 1e-12


@given(formulas, seeds, st.sampled_from([0, 0.3]))
@settings(max_examples=60)
def test_padding_changes_neither_value_nor_gradient(formula, seed, gamma):
    loss = SignalLoss(f"({formula}) & x <= 2", gamma)
    signals = sample_signals(seed, batch_size=3)
    lengths = [1, 4, 7]
    is_padding = torch.arange(7) >= torch.tensor(lengths)[:, None]
    batched_losses = loss({name: signal.masked_fill(is_padding, math.nan) for name, signal in signals.items()}, lengths)
    unbatched_losses = torch.cat(
        [loss({name: signals[name][[row], :length] for name in "xy"}) for row, length in enumerate(lengths)]
    )
    torch.testing.assert_close(batched_losses, unbatched_losses)
    torch.testing.assert_close(compute_gradients(batched_losses, signals), compute_gradients(unbatched_losses, signals))


@pytest.mark.parametrize("formula", FORMULAS_WITH_ALL_OPERATORS)
def test_first_and_second_derivatives(formula):
    loss = SignalLoss(formula, gamma=0.3)

    def compute_loss(x, y):
        return loss({"x": x, "y": y}, [5, 3])

    inputs = tuple(sample_signals(batch_size=2, num_steps=5).values())
    assert torch.autograd.gradcheck(compute_loss, inputs)
    assert torch.autograd.gradgradcheck(compute_loss, inputs, fast_mode=True)


@settings(max_examples=200)
@given(
    formulas | st.sampled_from(FORMULAS_WITH_ALL_OPERATORS),
    seeds,
    st.sampled_from([1e-4, 1e-2, 1]),
    st.sampled_from([0, 1, 1e3, 1e6]),
    st.sampled_from([torch.float32, torch.float64]),
)
def test_value_and_gradient_are_finite(formula, seed, gamma, scale, dtype):
    signals = sample_signals(seed, num_steps=50, dtype=dtype)
    scaled = {name: (signal - 1) / 2 * scale for name, signal in signals.items()}
    values = SignalLoss(f"({formula}) & x <= 2", gamma)(scaled, [*LENGTHS[2:], 49, 50])
    assert values.dtype == dtype
    assert all(tensor.isfinite().all() for tensor in (values, *compute_gradients(values, signals)))


@pytest.mark.parametrize(
    "formula",
    ["F(x >= 0)", "G F(x >= 0)", "y <= 1 U x >= 0", "x >= 0 M y <= 1", "G F[0,6](x >= 0)", "G(y <= 1 U[0,6] x >= 0)"],
)
@pytest.mark.parametrize("gamma", [0, 1e-4, 1])
@pytest.mark.parametrize("violation", [50, 1e6, 1e20])
def test_any_violation_gets_a_unit_gradient_toward_the_target(formula, gamma, violation):
    x = torch.full((4, 30), -float(violation), requires_grad=True)  # every step ties, which is the hardest case
    SignalLoss(formula, gamma)({"x": x, "y": torch.zeros_like(x)}).mean().backward()
    assert (x.grad <= 0).all()
    assert x.grad.sum().item() == pytest.approx(-1, abs=1e-3)


def test_distance_has_a_finite_gradient_where_the_points_coincide():
    signals = {name: torch.ones(1, 3, requires_grad=True) for name in "xy"}
    values = SignalLoss("G(dist((x, y), (1, 1)) >= 0.1)")(signals)
    assert all(tensor.isfinite().all() for tensor in compute_gradients(values, signals))


@pytest.mark.parametrize("gamma", [0, 0.1])
def test_only_a_trace_too_short_for_the_formula_has_the_fixed_cost(gamma):
    signals = {"x": torch.full((2, 2), 50.0)}
    assert SignalLoss("X(x <= 0)", gamma)(signals, [1, 2]).tolist() == pytest.approx([1, 50])
    assert SignalLoss("WX(x <= 0)", gamma)(signals, [1, 2]).tolist() == pytest.approx([0, 50])
    assert SignalLoss("X(x <= 0) | x <= -1", gamma)(signals, [1, 1]).tolist() == pytest.approx([51, 51])


@pytest.mark.parametrize("gamma", [0, 0.1])
@pytest.mark.parametrize("outer", ["", "F[0,0]"])
def test_an_empty_window_fails_f_and_u_and_satisfies_g_and_r(outer, gamma):
    signals = make_single_trace(x=[5, 5, 5])
    for operator, expected_verdict in [("F", False), ("x > 0 U", False), ("G", True), ("x < 0 R", True)]:
        relation = "<" if expected_verdict else ">"
        loss = SignalLoss(f"{outer}({operator}[3,4] x {relation} 0)", gamma)
        assert loss.holds(signals).item() == expected_verdict
        assert loss(signals).item() == (0 if expected_verdict else 1)


@pytest.mark.parametrize("outer", ["", "F[0,0]"])
@pytest.mark.parametrize("operator", ["F", "G", "x >= 1 U", "x >= 1 R"])
def test_steps_after_a_window_change_neither_value_nor_gradient(outer, operator):
    loss = SignalLoss(f"{outer}({operator}[1,3] y >= 1)", 0.3)
    signals = sample_signals(num_steps=12)
    full_losses = loss(signals)
    truncated_losses = loss({name: signal[:, :4] for name, signal in signals.items()})
    torch.testing.assert_close(full_losses, truncated_losses)
    torch.testing.assert_close(compute_gradients(full_losses, signals), compute_gradients(truncated_losses, signals))


@pytest.mark.parametrize("formula", ["G(x <= 1)", "!F(x > 1)", "G(x != 5)", "x <= 1 U (x <= 1 & last)"])
def test_nan_propagates_to_the_loss_and_satisfies_nothing(formula):
    loss = SignalLoss(formula)
    signals = make_single_trace(x=[0, math.nan, 0])
    assert loss(signals).isnan().item()
    assert not loss.holds(signals).item()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.uint8, torch.int64])
def test_other_dtypes_are_promoted(dtype):
    assert SignalLoss("F(x <= 0)", 1e-4)({"x": torch.tensor([[200, 100]], dtype=dtype)}).item() == pytest.approx(100)


def test_a_constant_is_compared_in_the_precision_of_the_signal():
    assert SignalLoss("x == 0.8 & y == 0.8").holds({"x": torch.tensor([[0.8]]), **make_single_trace(y=[0.8])}).item()
    assert SignalLoss("x > 1700000000").holds({"x": torch.tensor([[1_700_000_001]])}).item()


class OperationCounter(TorchDispatchMode):
    """Counts the tensor operations, and the elements that they produce."""

    num_calls = 0
    num_elements = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        self.num_calls += 1
        self.num_elements += result.numel() if isinstance(result, torch.Tensor) else 0
        return result


def count_operations(depth, num_steps, window=""):
    formula = "x >= 0"
    for level in range(depth):
        formula = f"F{window}(y >= {level} U{window} ({formula}))"
    signals = sample_signals(batch_size=1, num_steps=num_steps)
    with OperationCounter() as counter:
        compute_gradients(SignalLoss(formula)(signals), signals)
    return counter


def test_work_is_linear_and_there_is_no_loop_over_time():
    baseline = count_operations(3, 500)
    longer = count_operations(3, 5000)
    deeper = count_operations(12, 500)
    assert longer.num_elements < 10.5 * baseline.num_elements
    assert longer.num_calls < 1.6 * baseline.num_calls
    assert deeper.num_elements < 5 * baseline.num_elements


def test_a_windows_work_is_linear_in_the_length_for_any_width():
    baseline = count_operations(2, 1000, "[20,39]")
    assert count_operations(2, 10_000, "[20,39]").num_elements < 10.5 * baseline.num_elements
    for window in ["[20,219]", "[200,699]", "[20,999]", "[20,999999]"]:
        assert (
            count_operations(2, 1000, window).num_elements < 2 * baseline.num_elements
        )  # the last block is padded to the width


@pytest.mark.parametrize(
    ("signals", "lengths", "message"),
    [
        ({"x": torch.ones(2, 3), "Y": torch.ones(2, 3)}, None, "needs the signal 'y'.* 'Y'"),
        ({"x": torch.ones(2, 3), "y": torch.ones(1, 3)}, None, r"'x' is \[2, 3\] on cpu and 'y' is \[1, 3\]"),
        ({"x": torch.ones(2, 3), "y": torch.ones(2, 3, device="meta")}, None, "on meta"),
        (dict.fromkeys("xy", torch.ones(3)), None, r"must be \[batch, time\]"),
        (dict.fromkeys("xy", torch.ones(2, 0)), None, "at least one step"),
        ({"x": [[1.0]], "y": [[1.0]]}, None, "must be a tensor"),
        (torch.ones(2, 3), None, "must be a dict"),
        (dict.fromkeys("xy", torch.ones(2, 3)), [3, 0], "trace 1 has length 0"),
        (dict.fromkeys("xy", torch.ones(2, 3)), [4, 3], "trace 0 has length 4"),
        (dict.fromkeys("xy", torch.ones(2, 3)), [3], "one integer per trace"),
        (dict.fromkeys("xy", torch.ones(2, 3)), [2.5, 3], "one integer per trace"),
    ],
)
def test_invalid_signals_are_rejected(signals, lengths, message):
    loss = SignalLoss("G(x <= y)")
    for method in (loss, loss.holds):
        with pytest.raises(InputError, match=message):
            method(signals, lengths)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("G(x <= 1) & F done", "'done' stands alone"),
        ("Response[a, b]", "is a Declare template"),
        ("G(x <=", "ends too early"),
        (["G(x <= 1)"], "one string"),
    ],
)
def test_invalid_formulas_are_rejected(formula, message):
    with pytest.raises(RuleError, match=message):
        SignalLoss(formula)


@pytest.mark.parametrize("gamma", [-1, math.nan, math.inf])
def test_invalid_gamma_is_rejected(gamma):
    with pytest.raises(InputError, match="gamma"):
        SignalLoss("x <= 1", gamma)


def test_the_loss_does_not_import_transformers():
    code = "import sys; from hf_ltl.signals import SignalLoss; sys.exit('transformers' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("formula", [*FORMULAS_WITH_ALL_OPERATORS, "dist((x, 0), (y, 1)) <= 2 & 1 <= 2 & true"])
def test_everything_stays_on_the_signals_device(formula):
    signals = {name: torch.empty(2, 5, device="meta", requires_grad=True) for name in "xy"}
    loss = SignalLoss(formula)
    values = loss(signals, [5, 2])
    assert all(tensor.is_meta for tensor in (values, loss.holds(signals), *compute_gradients(values, signals)))


@pytest.mark.cuda
@pytest.mark.parametrize("lengths", [None, LENGTHS])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("gamma", [0, 0.1])
def test_cuda_matches_the_cpu(gamma, dtype, lengths):
    signals = sample_signals(dtype=dtype)
    cuda_signals = {name: signal.cuda() for name, signal in signals.items()}
    for formula in FORMULAS_WITH_ALL_OPERATORS:
        loss = SignalLoss(formula, gamma)
        expected = loss(signals, lengths)
        values = loss(cuda_signals, lengths)
        assert values.is_cuda
        assert torch.equal(loss.holds(cuda_signals, lengths).cpu(), loss.holds(signals, lengths))
        torch.testing.assert_close(values.cpu(), expected)
        torch.testing.assert_close(
            [tensor.cpu() for tensor in compute_gradients(values, cuda_signals)],
            compute_gradients(expected, signals),
            atol=1e-4,
            rtol=1e-4,
        )


def test_a_device_without_float64_uses_float32():
    with FakeTensorMode():
        dtypes = {device: _get_widest_float_dtype(torch.zeros(1, device=device)) for device in ("cpu", "mps")}
    assert dtypes == {"cpu": torch.float64, "mps": torch.float32}
