from itertools import product

import pytest
import torch

from hf_ltl.logic.syntax.formula import WINDOWED_OPERATORS, Op, StepWindow
from hf_ltl.signals.extrema import create_tensor_algebra, get_finite_infinity
from hf_ltl.signals.scan import compute_unbounded_costs
from hf_ltl.signals.steps import compute_pre_window_cost, compute_step_cost, get_terminal_cost
from hf_ltl.signals.window import compute_windowed_costs
from tests.signals.reference import SCANNED_OPS


def run_recursion(algebra, op, operands):
    costs = [get_terminal_cost(algebra, op).expand_as(operands[0][0])]
    for step_operands in zip(*operands, strict=True):
        costs.append(compute_step_cost(algebra, op, step_operands, costs[-1]))
    return torch.stack(costs[1:])


def run_windowed_recursion(algebra, op, operands, window):
    rows = torch.arange(len(operands[0]))[:, None]
    costs = get_terminal_cost(algebra, op).expand_as(operands[0])
    for offset in reversed(range(window.last + 1)):
        shifted_operands = [operand.roll(offset, 0) for operand in operands]
        compute_cost = compute_pre_window_cost if offset < window.first else compute_step_cost
        costs = compute_cost(algebra, op, shifted_operands, costs).where(rows >= offset, costs)
    return costs


def sample_operands(op, num_steps, batch_size, dtype=torch.float64):
    torch.manual_seed(num_steps)
    arity = 1 if op in (Op.EVENTUALLY, Op.ALWAYS) else 2
    return [3 * torch.randn(num_steps, batch_size, dtype=dtype) for _ in range(arity)]


def sample_extreme_operands(op):
    operands = sample_operands(op, 300, 64, torch.float32)
    infinity = get_finite_infinity(torch.float32)
    extremes = torch.tensor([1e10, 3e9, infinity, -infinity])
    return [
        operand.where(torch.rand_like(operand) < 0.6, extremes[torch.randint(4, operand.shape)]) for operand in operands
    ]


def assert_gradients_close(actual, expected, operands, upstream_gradient):
    actual_gradients = torch.autograd.grad(actual, operands, upstream_gradient)
    expected_gradients = torch.autograd.grad(expected, operands, upstream_gradient)
    torch.testing.assert_close(actual_gradients, expected_gradients)


@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize("op", SCANNED_OPS)
def test_scan_matches_the_recursion_in_value_and_gradient(op, smooth):
    for num_steps in [*range(1, 12), 64, 77]:
        operands = [operand.requires_grad_() for operand in sample_operands(op, num_steps, 4)]
        algebra = create_tensor_algebra(operands[0], smooth)
        upstream_gradient = torch.randn_like(operands[0])
        actual = compute_unbounded_costs(algebra, op, operands)
        expected = run_recursion(algebra, op, operands)
        torch.testing.assert_close(actual, expected)
        assert_gradients_close(actual, expected, operands, upstream_gradient)


@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize("op", SCANNED_OPS)
def test_small_costs_stay_exact_in_float32_beside_large_and_infinite_ones(op, smooth):
    operands = sample_extreme_operands(op)
    algebra = create_tensor_algebra(operands[0], smooth)
    actual = compute_unbounded_costs(algebra, op, operands)
    expected = run_recursion(algebra, op, [operand.double() for operand in operands])
    torch.testing.assert_close(actual.double(), expected, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize("op", WINDOWED_OPERATORS)
def test_a_sliding_window_matches_the_recursion_in_value_and_gradient(op, smooth):
    for num_steps, first, width in product([1, 2, 6, 13], [0, 1, 4], [1, 2, 3, 6, 12]):
        operands = [operand.requires_grad_() for operand in sample_operands(op, num_steps, 4)]
        algebra = create_tensor_algebra(operands[0], smooth)
        upstream_gradient = torch.randn_like(operands[0])
        window = StepWindow(first, first + width - 1)
        actual = compute_windowed_costs(algebra, op, operands, window)
        expected = run_windowed_recursion(algebra, op, operands, window)
        torch.testing.assert_close(actual, expected)
        if first < num_steps:
            assert_gradients_close(actual, expected, operands, upstream_gradient)


@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize("op", WINDOWED_OPERATORS)
def test_a_sliding_window_keeps_small_costs_and_their_gradients_exact_in_float32(op, smooth):
    operands = [operand.requires_grad_() for operand in sample_extreme_operands(op)]
    window = StepWindow(2, 12)
    algebra = create_tensor_algebra(operands[0], smooth)
    actual = compute_windowed_costs(algebra, op, operands, window)
    expected = run_windowed_recursion(algebra, op, [operand.double() for operand in operands], window)
    torch.testing.assert_close(actual.double(), expected, rtol=1e-5, atol=1e-4)
    is_small = expected.abs() < 1e3
    actual_gradients = torch.autograd.grad(actual[is_small].sum(), operands)
    expected_gradients = torch.autograd.grad(expected[is_small].sum(), operands)
    torch.testing.assert_close(actual_gradients, expected_gradients, rtol=1e-4, atol=1e-4)
