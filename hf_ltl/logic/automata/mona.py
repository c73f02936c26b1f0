"""Conversion from and to ltlf2dfa's formula objects, and translation to a DFA with the MONA program."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
from ltlf2dfa import ltlf
from ltlf2dfa.base import MonaProgram

from hf_ltl.errors import LimitError, RuleError
from hf_ltl.logic.automata.dfa import DFA, WorkBudget
from hf_ltl.logic.automata.letters import OTHER
from hf_ltl.logic.syntax.declare import get_template_formula
from hf_ltl.logic.syntax.formula import Activity, Compound, Constraint, Formula, Op, get_activities
from hf_ltl.logic.syntax.limits import check_tree

TIMEOUT_SECONDS = 60

_CLASS_BY_OP: dict[Op, Any] = {
    Op.TRUE: ltlf.LTLfTrue,
    Op.FALSE: ltlf.LTLfFalse,
    Op.LAST: ltlf.LTLfLast,
    Op.NOT: ltlf.LTLfNot,
    Op.AND: ltlf.LTLfAnd,
    Op.OR: ltlf.LTLfOr,
    Op.IMPLIES: ltlf.LTLfImplies,
    Op.IFF: ltlf.LTLfEquivalence,
    Op.NEXT: ltlf.LTLfNext,
    Op.WEAK_NEXT: ltlf.LTLfWeakNext,
    Op.EVENTUALLY: ltlf.LTLfEventually,
    Op.ALWAYS: ltlf.LTLfAlways,
    Op.UNTIL: ltlf.LTLfUntil,
    Op.RELEASE: ltlf.LTLfRelease,
}
_OP_BY_CLASS = {cls: op for op, cls in _CLASS_BY_OP.items()}


def from_ltlf2dfa(formula: Any) -> Formula:
    """Convert an ltlf2dfa formula. A chain of binary operators keeps the meaning that it has in ltlf2dfa.

    Args:
        formula: An LTLf formula object of ltlf2dfa.

    Returns:
        The equivalent syntax tree.

    Raises:
        RuleError: If `formula` or one of its operands is not an LTLf formula of ltlf2dfa.
        LimitError: If `formula` exceeds the limit on length or nesting depth.
    """
    check_tree(formula, _get_operands)
    return _convert_formula(formula)


def _get_operands(formula: Any) -> Sequence[Any]:
    return [formula.f] if isinstance(formula, ltlf.LTLfUnaryOperator) else getattr(formula, "formulas", ())


def _convert_formula(formula: Any) -> Formula:
    if type(formula) is ltlf.LTLfAtomic:
        return Activity(str(formula.s).strip('"'))
    if isinstance(formula, ltlf.LTLfEnd):
        return Op.FALSE()  # `end` holds only after the last event, where no formula is evaluated.
    op = _OP_BY_CLASS.get(type(formula))
    if op is None:
        raise RuleError(f"a rule is text or an LTLf formula of ltlf2dfa, not {type(formula).__name__}")
    operands = [_convert_formula(operand) for operand in _get_operands(formula)]
    if len(operands) <= 2 or op in (Op.AND, Op.OR):
        return op(*operands)
    if op is Op.IFF:  # Either all operands hold, or none does.
        return Op.OR(Op.AND(*operands), Op.AND(*map(Op.NOT, operands)))
    if op is Op.IMPLIES:
        return reduce(op, operands)
    return reduce(lambda right, left: op(left, right), reversed(operands))


def to_ltlf2dfa(formula: Formula, atoms: dict[str, str]) -> Any:
    """Convert a syntax tree to an ltlf2dfa formula.

    Args:
        formula: A formula over activities.
        atoms: For each activity, an atom name that ltlf2dfa accepts.

    Returns:
        The equivalent LTLf formula object of ltlf2dfa.

    Raises:
        TypeError: If `formula` has a node that is not an activity, a constraint or an operator.
    """
    match formula:
        case Activity(name):
            return ltlf.LTLfAtomic(atoms[name])
        case Constraint():
            return to_ltlf2dfa(get_template_formula(formula), atoms)
        case Compound(Op.WEAK_UNTIL, (left, right)):
            return to_ltlf2dfa(Op.RELEASE(right, Op.OR(left, right)), atoms)
        case Compound(Op.STRONG_RELEASE, (left, right)):
            return to_ltlf2dfa(Op.UNTIL(right, Op.AND(left, right)), atoms)
        case Compound(op, operands):
            converted = [to_ltlf2dfa(operand, atoms) for operand in operands]
            return _CLASS_BY_OP[op](converted) if len(converted) > 1 else _CLASS_BY_OP[op](*converted)
    raise TypeError(f"not a formula over activities: {formula!r}")


def translate_with_mona(formula: Formula) -> DFA:
    """Translate a formula with ltlf2dfa's encoding and the MONA program, as a cross-check of `translate`.

    Args:
        formula: A formula over activities.

    Returns:
        The minimal DFA. Its letters are the formula's activities, followed by `OTHER`.

    Raises:
        RuleError: If MONA is not on `PATH`, or fails.
        LimitError: If `formula` is nested too deeply for ltlf2dfa, or MONA runs longer than `TIMEOUT_SECONDS`.
    """
    activities = get_activities(formula)
    atoms = {activity: f"a{index}" for index, activity in enumerate(activities)}
    try:
        program = MonaProgram(to_ltlf2dfa(formula, atoms)).mona_program()
    except RecursionError:
        raise LimitError("the rule is nested too deeply for ltlf2dfa; use the default engine") from None
    output = _run_mona(program)

    variables = _parse_field(output, "free variables")
    edges = re.findall(r"State (\d+): ([01X]*) -> state (\d+)", output)
    table = np.zeros((1 + max(int(source) for source, _, _ in edges), len(activities) + 1), np.int32)
    for column, atom in enumerate([*atoms.values(), ""]):
        assignment = ["1" if variable == atom.upper() else "0" for variable in variables]
        for source, guard, target in edges:
            if all(guard_bit in (bit, "X") for guard_bit, bit in zip(guard, assignment, strict=True)):
                table[int(source), column] = int(target)
    accepting = np.isin(np.arange(len(table)), np.array(_parse_field(output, "Accepting states"), int))
    # MONA's start state reads a dummy letter. Prepend a rejecting start state with the transitions of its successor.
    table = np.concatenate([table[table[0, :1]], table]) + 1
    return DFA((*activities, OTHER), table, np.insert(accepting, 0, False)).minimize(WorkBudget())


def _parse_field(output: str, label: str) -> list[str]:
    return output.partition(f"{label}:")[2].partition("\n")[0].split()


def _run_mona(program: str) -> str:
    """Return MONA's output. ltlf2dfa's runner is not used: it writes to a fixed path, so processes would race."""
    executable = shutil.which("mona")
    if executable is None:
        raise RuleError('engine="mona" needs the MONA program on PATH (Debian: apt install mona); the default does not')
    with tempfile.TemporaryDirectory() as temporary_directory:
        path = Path(temporary_directory, "rule.mona")
        path.write_text(program, "utf-8")
        command = [executable, "-q", "-u", "-w", "-n", str(path)]
        try:
            process = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS, check=False)
        except subprocess.TimeoutExpired:
            raise LimitError(f"MONA did not finish within {TIMEOUT_SECONDS} s") from None
    if process.returncode:
        raise RuleError(f"MONA failed: {(process.stdout + process.stderr).strip()[-300:]}")
    return process.stdout
