"""Reference semantics of LTLf and Declare that use no automaton, and generators of random formulas."""

from itertools import product

from hf_ltl.logic.syntax import declare
from hf_ltl.logic.syntax.formula import Activity, Constraint, Op

UNARY_OPS = [Op.NOT, Op.NEXT, Op.WEAK_NEXT, Op.EVENTUALLY, Op.ALWAYS]
BINARY_OPS = [Op.AND, Op.OR, Op.IMPLIES, Op.IFF, Op.UNTIL, Op.WEAK_UNTIL, Op.RELEASE, Op.STRONG_RELEASE]


def evaluate_formula(formula, trace, event_index=0):
    """Return whether `formula` holds at index `event_index` of `trace`, by the recursive definition of LTLf."""
    if isinstance(formula, Activity):
        return trace[event_index] == formula.name
    if isinstance(formula, Constraint):
        return evaluate_constraint(formula, list(trace[event_index:]))
    suffix_indices = range(event_index, len(trace))

    def evaluate_operand(operand_index, index):
        return evaluate_formula(formula.operands[operand_index], trace, index)

    def evaluate_until():
        return any(
            evaluate_operand(1, j) and all(evaluate_operand(0, k) for k in range(event_index, j))
            for j in suffix_indices
        )

    def evaluate_release():
        return all(
            evaluate_operand(1, j) or any(evaluate_operand(0, k) for k in range(event_index, j)) for j in suffix_indices
        )

    return {
        Op.TRUE: lambda: True,
        Op.FALSE: lambda: False,
        Op.LAST: lambda: event_index == len(trace) - 1,
        Op.NOT: lambda: not evaluate_operand(0, event_index),
        Op.AND: lambda: all(evaluate_formula(operand, trace, event_index) for operand in formula.operands),
        Op.OR: lambda: any(evaluate_formula(operand, trace, event_index) for operand in formula.operands),
        Op.IMPLIES: lambda: not evaluate_operand(0, event_index) or evaluate_operand(1, event_index),
        Op.IFF: lambda: evaluate_operand(0, event_index) == evaluate_operand(1, event_index),
        Op.NEXT: lambda: event_index + 1 < len(trace) and evaluate_operand(0, event_index + 1),
        Op.WEAK_NEXT: lambda: event_index + 1 == len(trace) or evaluate_operand(0, event_index + 1),
        Op.EVENTUALLY: lambda: any(evaluate_operand(0, j) for j in suffix_indices),
        Op.ALWAYS: lambda: all(evaluate_operand(0, j) for j in suffix_indices),
        Op.UNTIL: evaluate_until,
        Op.WEAK_UNTIL: lambda: evaluate_until() or all(evaluate_operand(0, j) for j in suffix_indices),
        Op.RELEASE: evaluate_release,
        Op.STRONG_RELEASE: lambda: evaluate_release() and any(evaluate_operand(0, j) for j in suffix_indices),
    }[formula.op]()


def evaluate_constraint(constraint, trace):
    """Evaluate a Declare constraint by its informal definition. Its two activities must be distinct."""
    a = constraint.activities[0]
    b = constraint.activities[-1]
    a_indices = [index for index, activity in enumerate(trace) if activity == a]
    b_indices = [index for index, activity in enumerate(trace) if activity == b]
    verdicts = {
        "Existence": len(a_indices) >= constraint.count,
        "Absence": len(a_indices) < constraint.count,
        "Exactly": len(a_indices) == constraint.count,
        "Init": trace[0] == a,
        "End": trace[-1] == a,
        "Choice": bool(a_indices or b_indices),
        "Exclusive Choice": bool(a_indices) != bool(b_indices),
        "Responded Existence": not a_indices or bool(b_indices),
        "Co-Existence": bool(a_indices) == bool(b_indices),
        "Response": all(b in trace[i:] for i in a_indices),
        "Alternate Response": all(b in trace[i:j] for i, j in zip(a_indices, [*a_indices[1:], None], strict=False)),
        "Chain Response": all(i + 1 in b_indices for i in a_indices),
        "Precedence": all(a in trace[:j] for j in b_indices),
        "Alternate Precedence": all(a in trace[i:j] for i, j in zip([0, *b_indices], b_indices, strict=False)),
        "Chain Precedence": all(j - 1 in a_indices for j in b_indices),
        "Not Responded Existence": not (a_indices and b_indices),
        "Not Co-Existence": not (a_indices and b_indices),
    }
    for variant in ("", "Alternate ", "Chain "):
        verdicts[f"{variant}Succession"] = verdicts[f"{variant}Response"] and verdicts[f"{variant}Precedence"]
    for relation in ("Response", "Precedence", "Succession"):
        verdicts[f"Not {relation}"] = not any(i < j for i in a_indices for j in b_indices)
        verdicts[f"Not Chain {relation}"] = not any(i + 1 in b_indices for i in a_indices)
    return verdicts[constraint.template]


def sample_constraint(rng, activities):
    template = rng.choice(declare.TEMPLATES)
    count = rng.randint(1, 3) if template in declare.COUNTING_TEMPLATES else 1
    return Constraint(
        template, tuple(rng.sample(list(activities), 2 if template in declare.BINARY_TEMPLATES else 1)), count
    )


def sample_formula(rng, activities, depth=4):
    if depth == 0 or rng.random() < 0.1:
        uniform_sample = rng.random()
        if uniform_sample < 0.1:
            return rng.choice([Op.TRUE, Op.FALSE, Op.LAST])()
        return sample_constraint(rng, activities) if uniform_sample < 0.2 else Activity(rng.choice(activities))
    op = rng.choice(UNARY_OPS + BINARY_OPS)
    return op(*(sample_formula(rng, activities, depth - 1) for _ in range(1 if op in UNARY_OPS else 2)))


def sample_formulas(rng, activities, max_count=4):
    """Sample 1 to `max_count` Declare constraints and LTLf formulas. Their conjunction may be unsatisfiable."""
    return [
        sample_constraint(rng, activities) if rng.random() < 0.7 else sample_formula(rng, activities, 2)
        for _ in range(rng.randint(1, max_count))
    ]


def list_words(activities, max_length, min_length=1):
    """List every sequence over `activities` with a length from `min_length` to `max_length`."""
    return [word for length in range(min_length, max_length + 1) for word in product(activities, repeat=length)]


def select_satisfiable_rules_and_suffixes(formulas, prefix, activities, max_events):
    """By brute force, return the rules that enforcement must keep enabled and the suffixes that satisfy them."""
    enabled_formulas = []
    suffixes = [suffix for suffix in list_words(activities, max_events, 0) if len(prefix) + len(suffix)]
    for formula in formulas:
        satisfying_suffixes = [suffix for suffix in suffixes if evaluate_formula(formula, (*prefix, *suffix))]
        if satisfying_suffixes:
            enabled_formulas.append(formula)
            suffixes = satisfying_suffixes
    return enabled_formulas, suffixes
