"""Plans, which are activity names with a separator between them, and their grammar."""

import json
from collections.abc import Sequence

import numpy as np

from hf_ltl.errors import InputError, LimitError, RuleError
from hf_ltl.logic.automata.dfa import DFA

MAX_GRAMMAR_STATES = 2000


def check_plan_names(names: Sequence[str], separator: str) -> None:
    """Raise `InputError` unless every text of `names` that are joined by `separator` has one reading."""
    if not separator:
        raise InputError(f"separator must be a non-empty string, not {separator!r}")
    for name in names:
        if not isinstance(name, str) or not name or name != name.strip():
            raise InputError(f"{name!r} cannot be an activity: a name is text, not empty, with no space at either end")
        if (name + separator).index(separator) < len(name):
            raise InputError(
                f"the name {name!r} contains or overlaps the separator {separator!r}, "
                "so a plan would be ambiguous. Choose another separator"
            )


def format_grammar(dfa: DFA, names: Sequence[str], history: Sequence[str], separator: str) -> str:
    """Write the plans that `dfa` accepts after `history` as a right-linear Lark grammar.

    A name and its separator are one terminal, so a greedy lexer needs no lookahead if one name is a prefix of another.

    Args:
        dfa: The rules over `names` and the activities of `history`.
        names: The activities that a plan may contain.
        history: The activities before the plan.
        separator: The text between two names.

    Raises:
        RuleError: If no plan satisfies the rules.
        LimitError: If the grammar has more than `MAX_GRAMMAR_STATES` states.
    """
    start = 0
    for column in dfa.get_columns(history):
        start = int(dfa.table[start, column])
    table = dfa.table[:, dfa.get_columns(names)]
    can_continue = np.zeros(len(table), bool)  # Whether a plan of at least one name is accepted.
    while (is_new := (dfa.accepting | can_continue)[table].any(axis=1) & ~can_continue).any():
        can_continue |= is_new
    may_be_empty = dfa.accepting[start]
    if not can_continue[start]:
        if may_be_empty:
            return 'start: ""\n'
        raise RuleError("no plan of these activities can satisfy the rules" + (" after the history" if history else ""))

    lines = ["start: state_0" + ("?" if may_be_empty else "")]
    states = [start]
    numbers = {start: 0}
    for state in states:
        alternatives = []
        for name, target in zip(names, table[state].tolist(), strict=True):
            if dfa.accepting[target]:
                alternatives.append(json.dumps(name, ensure_ascii=False))
            if can_continue[target]:
                if target not in numbers:
                    numbers[target] = len(states)
                    states.append(target)
                alternatives.append(f"{json.dumps(name + separator, ensure_ascii=False)} state_{numbers[target]}")
        if len(states) > MAX_GRAMMAR_STATES:
            raise LimitError(
                f"the grammar needs more than {MAX_GRAMMAR_STATES:,} states, which is the limit. "
                "Use fewer rules, or LTLLogitsProcessor.for_text, which builds its states on demand"
            )
        lines.append(f"state_{numbers[state]}: {' | '.join(alternatives)}")
    return "\n".join(lines) + "\n"
