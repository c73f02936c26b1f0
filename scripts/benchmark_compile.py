"""Time the compilation of a rule file to its minimal DFA, compared with ltlf2dfa's `to_dfa`, which needs MONA.

HF_LTL_DATA=... python scripts/benchmark_compile.py
"""

import statistics
from pathlib import Path

from benchmarking import get_data_path, print_header, print_row, time_call

from hf_ltl import Rules
from hf_ltl.logic.automata import translate
from hf_ltl.logic.automata.mona import to_ltlf2dfa
from hf_ltl.logic.syntax.formula import Op

COMPARED_RULE_FILES = ["sepsis", "bpic2020_travel"]
LARGE_RULE_FILE = "bpic2012_all"


def compile_rule_file(path: Path) -> int:
    """Read, parse and compile `path` with an empty translation cache, and return the number of states."""
    translate.translate_canonical_formula.cache_clear()
    rules = Rules.load(path)
    # The large file names every activity of its log, so it needs no letter for other activities.
    activities = rules.activities if path.stem == LARGE_RULE_FILE else None
    return rules.compile(activities).num_states


def time_ltlf2dfa(path: Path) -> float:
    """Return the seconds that `to_dfa` takes. Its letters are sets of atoms, so mutual exclusion rules are added."""
    rules = Rules.load(path)
    atoms = {name: f"a{index}" for index, name in enumerate(rules.activities)}
    exclusion_rules = [
        f'G("{first}" -> !"{second}")'
        for index, first in enumerate(rules.activities)
        for second in rules.activities[:index]
    ]
    formula = Op.AND(*(rule.formula for rule in Rules([*rules, *exclusion_rules]).members))
    dot_source, seconds = time_call(to_ltlf2dfa(formula, atoms).to_dfa)
    assert "digraph" in dot_source, dot_source
    return seconds


def main() -> None:
    print_header("Rule file", "Rules", "States", "hf-ltl", "ltlf2dfa and MONA", "Speed-up")
    for name in (*COMPARED_RULE_FILES, LARGE_RULE_FILE):
        path = get_data_path(f"rules/{name}.decl")
        state_counts, durations = zip(*(time_call(compile_rule_file, path) for _ in range(5)), strict=True)
        seconds = statistics.median(durations)
        baseline_cells = ["", ""]
        if name in COMPARED_RULE_FILES:
            baseline_seconds = time_ltlf2dfa(path)
            baseline_cells = [f"{baseline_seconds:.2f} s", f"{baseline_seconds / seconds:,.0f}×"]
        print_row(
            f"`{name}.decl`", f"{len(Rules.load(path)):,}", state_counts[0], f"{seconds * 1e3:.0f} ms", *baseline_cells
        )


if __name__ == "__main__":
    main()
