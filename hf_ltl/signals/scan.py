"""A parallel scan that evaluates a temporal operator at every step, in linear work and logarithmic depth."""

from typing import Any

import torch
from torch import Tensor

from hf_ltl.logic.syntax.formula import Op
from hf_ltl.signals.steps import Algebra, MapFamily, StepMap, build_step_map, compute_step_cost, get_terminal_cost

_AFFINE_MAPS = MapFamily(  # (slope, offset) represents x ↦ slope · x + offset
    apply=lambda affine_map, x: torch.addcmul(affine_map[1], affine_map[0], x),
    compose=lambda outer, inner: (outer[0] * inner[0], torch.addcmul(outer[1], outer[0], inner[1])),
)


def compute_unbounded_costs(algebra: Algebra, op: Op, operands: list[Tensor]) -> Tensor:
    """Evaluate a temporal operator without a window at every step.

    Args:
        algebra: The max and min to use.
        op: `F`, `G`, `U`, `W`, `R` or `M`.
        operands: Each operand's costs, [time, batch], last step first.

    Returns:
        The operator's costs, [time, batch], last step first.
    """
    return _TemporalScan.apply(algebra, op, *operands)[1:]


def scan_maps(family: MapFamily, maps: StepMap, initial_value: Tensor) -> Tensor:
    """Apply a sequence of maps in order, and return every intermediate value.

    Composing the maps in pairs gives a problem of half the size, whose result is the values at even indices.

    Args:
        family: How to apply and compose the maps.
        maps: One tensor per parameter, each [num_maps, batch].
        initial_value: The input of the first map, [batch].

    Returns:
        `initial_value` and the output of each map, [num_maps + 1, batch].
    """
    num_maps = maps[0].shape[0]
    values = initial_value.new_empty(num_maps + 1, *initial_value.shape)
    even_maps = tuple(parameter[::2] for parameter in maps)
    if num_maps <= 1:
        even_values = initial_value[None]
    else:
        outer_maps = tuple(parameter[1::2] for parameter in maps)
        inner_maps = tuple(parameter[:-1:2] for parameter in maps)
        even_values = scan_maps(family, family.compose(outer_maps, inner_maps), initial_value)
    values[::2] = even_values
    values[1::2] = family.apply(even_maps, even_values[: (num_maps + 1) // 2])
    return values


class _TemporalScan(torch.autograd.Function):
    """The scan, with the gradient of the equivalent step-by-step recursion.

    One step's partial derivatives are weights that sum to 1, however large the costs, and the chain rule through time
    is a second, linear scan. So no intermediate tensor of the forward scan is saved. This also avoids `logcumsumexp`,
    whose backward pass loses the magnitude of the incoming gradient to rounding when cost / γ is large.
    """

    @staticmethod
    def forward(ctx: Any, algebra: Algebra, op: Op, *operands: Tensor) -> Tensor:
        family, step_maps = build_step_map(algebra, op, operands)
        terminal_costs = get_terminal_cost(algebra, op).expand_as(operands[0][0])
        costs = scan_maps(family, torch.broadcast_tensors(*step_maps), terminal_costs)
        ctx.algebra = algebra
        ctx.op = op
        ctx.save_for_backward(costs, *operands)
        return costs

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        costs, *operands = ctx.saved_tensors
        is_higher_order = torch.is_grad_enabled()
        with torch.enable_grad():
            # New views make these derivatives partial ones, even if one operand depends on another.
            inputs = [tensor[:].requires_grad_() for tensor in (costs[:-1], *operands)]
            total_cost = compute_step_cost(ctx.algebra, ctx.op, inputs[1:], inputs[0]).sum()
        next_cost_weights, *operand_weights = torch.autograd.grad(total_cost, inputs, create_graph=is_higher_order)
        adjoint_maps = (next_cost_weights.flip(0), gradient[:-1].flip(0))
        adjoint = scan_maps(_AFFINE_MAPS, adjoint_maps, gradient[-1])[:-1].flip(0)
        return None, None, *(adjoint * weights for weights in operand_weights)
