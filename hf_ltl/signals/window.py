"""Evaluation of a windowed temporal operator at every step, in linear work for any window width.

All costs are [time, batch], last step first.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

from hf_ltl.logic.syntax.formula import Op, StepWindow
from hf_ltl.signals.scan import compute_unbounded_costs, scan_maps
from hf_ltl.signals.steps import (
    PRE_WINDOW_OPS,
    Algebra,
    MapFamily,
    StepMap,
    build_step_map,
    compute_pre_window_cost,
    get_terminal_cost,
)


def compute_windowed_costs(algebra: Algebra, op: Op, operands: list[Tensor], window: StepWindow) -> Tensor:
    """Evaluate `F[a,b]`, `G[a,b]`, `U[a,b]` or `R[a,b]` at every step.

    Args:
        algebra: The max and min to use.
        op: `F`, `G`, `U` or `R`.
        operands: Each operand's costs, [time, batch], last step first.
        window: The offsets a and b from the current step, both inclusive.

    Returns:
        The operator's costs, [time, batch], last step first.
    """
    unshifted_costs = _compute_truncated_costs(algebra, op, operands, window.last - window.first + 1)
    costs = shift_costs(unshifted_costs, window.first, get_terminal_cost(algebra, op))
    if op not in PRE_WINDOW_OPS or window.first == 0:
        return costs
    left_costs = _compute_truncated_costs(algebra, PRE_WINDOW_OPS[op], operands[:1], window.first)
    return compute_pre_window_cost(algebra, op, [left_costs], costs)


def shift_costs(costs: Tensor, offset: int, fill_value: Tensor) -> Tensor:
    """Return at each step the cost `offset` steps later, or `fill_value` if that is past the end of the trace."""
    return torch.cat([fill_value.expand_as(costs[:offset]), costs[: max(len(costs) - offset, 0)]])


def _compute_truncated_costs(algebra: Algebra, op: Op, operands: list[Tensor], width: int) -> Tensor:
    """Return the cost of `op` at each step, on the trace truncated to `width` steps from that step.

    The trace is split into blocks of `width` steps. A window is then a suffix of one block and a prefix of the next,
    so one scan of the blocks in each direction gives both parts of every window (van Herk, 1992).
    """
    num_steps = len(operands[0])
    terminal_cost = get_terminal_cost(algebra, op)
    if width >= num_steps:
        return compute_unbounded_costs(algebra, op, operands)
    padding = (0, 0, 0, -num_steps % width)
    blocks = [pad(operand, padding).unflatten(0, (-1, width)).transpose(0, 1) for operand in operands]
    family, step_maps = build_step_map(algebra, op, blocks)
    maps = torch.broadcast_tensors(*step_maps)  # [width, block, batch] per parameter
    reversed_maps = tuple(parameter[:, :-1].flip(0) for parameter in maps)
    suffix_maps: StepMap
    prefix_maps: StepMap
    if len(operands) == 1:  # For F and G, a map's only parameter is a cost, and composition is commutative.
        suffix_maps = (compute_unbounded_costs(algebra, op, list(maps)),)
        prefix_maps = (compute_unbounded_costs(algebra, op, list(reversed_maps)),)
    else:
        suffix_maps = _compose_cumulatively(family.compose, maps)
        prefix_maps = _compose_cumulatively(lambda inner, outer: family.compose(outer, inner), reversed_maps)
    next_block_costs = shift_costs(family.apply(prefix_maps, terminal_cost), 1, terminal_cost).flip(0)
    next_block_costs = torch.cat([terminal_cost.expand_as(next_block_costs[:, :1]), next_block_costs], dim=1)
    return family.apply(suffix_maps, next_block_costs).transpose(0, 1).flatten(0, 1)[:num_steps]


def _compose_cumulatively(compose: Callable[[StepMap, StepMap], StepMap], maps: StepMap) -> StepMap:
    """Return the inclusive scan of `maps` under `compose`, along dimension 0."""

    def apply(step_map: StepMap, stacked_map: Tensor) -> Tensor:
        return torch.stack(compose(step_map, stacked_map.unbind(1)), dim=1)

    remaining_maps = tuple(parameter[1:] for parameter in maps)
    first_map = torch.stack([parameter[0] for parameter in maps])
    return scan_maps(MapFamily(apply, compose), remaining_maps, first_map).unbind(1)
