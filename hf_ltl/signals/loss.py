"""An LTLf formula over real-valued signals, as a differentiable loss and as a verdict."""

import math
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor, nn

from hf_ltl.errors import InputError, RuleError
from hf_ltl.logic.syntax.formula import Activity, Comparison, Constraint, Op, iter_leaves
from hf_ltl.logic.syntax.normal_form import Gate, Literal, to_negation_normal_form
from hf_ltl.logic.syntax.parser import parse
from hf_ltl.signals.extrema import compute_max_over_time, create_tensor_algebra, get_finite_infinity
from hf_ltl.signals.scan import compute_unbounded_costs
from hf_ltl.signals.steps import NEGATED_RELATIONS, Algebra, compute_atom_cost, compute_step_cost, get_terminal_cost
from hf_ltl.signals.traces import Lengths, TraceBatch, iter_signal_names
from hf_ltl.signals.window import compute_windowed_costs, shift_costs

UNSATISFIABLE_COST = 1.0
"""The loss of a trace whose length alone violates the formula, as a length of 1 violates `X(x <= 1)`."""

_RELATIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "<=": torch.le,
    "<": torch.lt,
    ">=": torch.ge,
    ">": torch.gt,
    "==": torch.eq,
    "!=": lambda left, right: (left < right) | (left > right),  # false for NaN, like the other relations
}


class SignalLoss(nn.Module):
    """Measures how far traces are from satisfying an LTLf formula over real-valued signals.

    Args:
        formula: A formula whose atoms are comparisons, such as `G(y <= 0.8) & F(x >= 0.6)`.
        gamma: The temperature of the smooth max and min, in the signals' units. At 0 they are hard and, except at
            ties, the loss is 0 exactly when the formula holds. Above 0 the sign of the loss does not give the
            verdict: use `holds`.

    Raises:
        RuleError: If `formula` is not a string, does not parse, or contains an activity or a Declare template.
        InputError: If `gamma` is negative or not finite.
    """

    def __init__(self, formula: str, gamma: float = 0.005) -> None:
        super().__init__()
        if not isinstance(formula, str):
            raise RuleError(f"formula must be one string, not {type(formula).__name__}; join several with &")
        if not 0 <= gamma < math.inf:
            raise InputError(f"gamma must be a finite number, 0 or more, not {gamma!r}")
        tree = parse(formula)
        self.formula = formula
        self.gamma = gamma
        self.signal_names = tuple(dict.fromkeys(name for leaf in iter_leaves(tree) for name in _get_signal_names(leaf)))
        """The signals that the formula reads, in order of first occurrence."""
        self._nodes = [
            node if isinstance(node, Gate) else _to_comparison(node) for node in to_negation_normal_form(tree)
        ]
        self._nested_indices = _find_nested_indices(self._nodes)

    def forward(self, signals: Mapping[str, Tensor], lengths: Lengths = None) -> Tensor:
        """Compute the loss of each trace.

        Args:
            signals: A [batch, time] tensor for each signal name in the formula.
            lengths: Each trace's number of steps before its padding, [batch]. None means that there is no padding.

        Returns:
            The losses, [batch]. They are float64 for float64, int32 or int64 signals, and otherwise float32.

        Raises:
            InputError: If a signal is missing, if the signals are not real tensors of one shape and device, or if
                `lengths` is not one integer from 1 to `time` per trace.
        """
        traces = TraceBatch(signals, self.signal_names, lengths)
        scale = self.gamma or 1.0
        # Differences are clamped to this (3e29 in float32), so that no finite violation is read as ∞.
        max_finite_cost = get_finite_infinity(traces.zeros.dtype) / 4

        def evaluate_atom(algebra: Algebra, atom: Comparison) -> Tensor:
            difference = traces.broadcast(traces.evaluate_term(atom.left) - traces.evaluate_term(atom.right)) / scale
            return compute_atom_cost(algebra, atom.op, difference.clamp(-max_finite_cost, max_finite_cost))

        costs = self._evaluate_formula(traces, evaluate_atom, smooth=self.gamma > 0)
        losses = (costs * scale).masked_fill(costs > 2 * max_finite_cost, UNSATISFIABLE_COST)
        return losses.masked_fill(costs < -2 * max_finite_cost, 0)

    @torch.no_grad()
    def holds(self, signals: Mapping[str, Tensor], lengths: Lengths = None) -> Tensor:
        """Return whether each trace satisfies the formula. The verdict is exact at ties, and ignores `gamma`.

        Args:
            signals: A [batch, time] tensor for each signal name in the formula.
            lengths: Each trace's number of steps before its padding, [batch]. None means that there is no padding.

        Returns:
            A Boolean tensor, [batch].

        Raises:
            InputError: If `signals` or `lengths` is invalid, as in `forward`.
        """
        traces = TraceBatch(signals, self.signal_names, lengths)

        def evaluate_atom(algebra: Algebra, atom: Comparison) -> Tensor:
            is_satisfied = _RELATIONS[atom.op](traces.evaluate_term(atom.left), traces.evaluate_term(atom.right))
            return traces.broadcast(~is_satisfied)

        return self._evaluate_formula(traces, evaluate_atom, smooth=False) <= 0

    def extra_repr(self) -> str:
        return f"{self.formula!r}, gamma={self.gamma}"

    def _evaluate_formula(
        self, traces: TraceBatch, evaluate_atom: Callable[[Algebra, Comparison], Tensor], smooth: bool
    ) -> Tensor:
        """Return the formula's cost at the first step of each trace, [batch]."""
        algebra = create_tensor_algebra(traces.zeros, smooth)
        node_costs: list[Tensor] = []  # [time, batch] per subformula, or [1, batch] if only the first step is needed
        for node_index, node in enumerate(self._nodes):
            if isinstance(node, Comparison):
                node_costs.append(evaluate_atom(algebra, node))
                continue
            op = node.op
            window = node.window
            operands = [node_costs[operand_index] for operand_index in node.operands]
            is_outermost = node_index not in self._nested_indices
            terminal_cost = get_terminal_cost(algebra, op)
            if window and is_outermost:  # The window does not slide, so masking the steps outside it is enough.
                operands = [
                    *(traces.fill_outside_range(left, 0, window.last, terminal_cost) for left in operands[:-1]),
                    traces.fill_outside_range(operands[-1], window.first, window.last, terminal_cost),
                ]

            if op in (Op.TRUE, Op.FALSE):
                costs = traces.broadcast(compute_step_cost(algebra, op, operands))
            elif op in (Op.AND, Op.OR):
                if is_outermost:
                    operands = [traces.select_first_step(operand) for operand in operands]
                costs = compute_step_cost(algebra, op, operands)
            elif op in (Op.NEXT, Op.WEAK_NEXT):
                costs = compute_step_cost(algebra, op, operands, shift_costs(operands[0], 1, terminal_cost))
            elif window and not is_outermost:
                costs = compute_windowed_costs(algebra, op, operands, window)
            elif op in (Op.ALWAYS, Op.EVENTUALLY) and is_outermost:  # One reduction is much faster than a scan.
                masked_costs = traces.fill_padding(operands[0], terminal_cost)
                if op is Op.ALWAYS:
                    costs = compute_max_over_time(masked_costs, smooth)
                else:
                    costs = -compute_max_over_time(-masked_costs, smooth)
            else:
                costs = compute_unbounded_costs(algebra, op, operands)
            node_costs.append(costs)
        return traces.select_first_step(node_costs[-1])[0]


def _find_nested_indices(nodes: Sequence[Comparison | Gate]) -> set[int]:
    """Return the indices of the subformulas under a temporal operator, whose costs are needed at every step."""
    nested_indices: set[int] = set()
    for node_index, node in reversed(list(enumerate(nodes))):
        if isinstance(node, Gate) and (node_index in nested_indices or node.op not in (Op.AND, Op.OR)):
            nested_indices.update(node.operands)
    return nested_indices


def _get_signal_names(leaf: Activity | Constraint | Comparison) -> list[str]:
    """Return the signal names in a comparison. Raise `RuleError` for any other leaf."""
    if isinstance(leaf, Comparison):
        return [*iter_signal_names(leaf.left), *iter_signal_names(leaf.right)]
    if isinstance(leaf, Activity):
        raise RuleError(
            f"in formula, {leaf.name!r} stands alone, as an activity does; a signal needs a comparison, as in "
            "x >= 0.5. For rules over activities, use hf_ltl.Rules"
        )
    raise RuleError(
        f"in formula, {leaf.template} is a Declare template, which applies to activities; write the rule with "
        "comparisons, as in G(x >= 1 -> F(y >= 1)). For rules over activities, use hf_ltl.Rules"
    )


def _to_comparison(literal: Literal) -> Comparison:
    """Return the literal's comparison, with any negation applied to its relation."""
    atom = literal.atom
    assert isinstance(atom, Comparison)
    return atom if literal.is_positive else Comparison(NEGATED_RELATIONS[atom.op], atom.left, atom.right)
