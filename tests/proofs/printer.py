"""Prints the loss's step definitions and the normal form as Coq, by executing them on symbolic terms."""

from dataclasses import dataclass

from hf_ltl.logic.syntax.formula import WINDOWED_OPERATORS, Activity, Op
from hf_ltl.logic.syntax.normal_form import DUAL_OPERATORS, Literal, to_negation_normal_form
from tests.signals.reference import SCANNED_OPS

RELATION_CONSTRUCTORS = {"<=": "LE", "<": "LT", ">=": "GE", ">": "GT", "==": "EQ", "!=": "NE"}
OPERAND_NAMES = (
    dict.fromkeys(Op, "pq")
    | dict.fromkeys([Op.NOT, Op.NEXT, Op.WEAK_NEXT, Op.EVENTUALLY, Op.ALWAYS], "p")
    | dict.fromkeys([Op.TRUE, Op.FALSE, Op.LAST], "")
)

STEPS_TEMPLATE = """\
(** Printed from hf_ltl/signals/steps.py and hf_ltl/logic/syntax/normal_form.py by printer.py. *)

Require Export Logic.

Module Op. Inductive op := {ops}. End Op.

Record algebra (T : Type) := {{
  max_ : T -> T -> T; min_ : T -> T -> T; true_ : T; false_ : T; zero_ : T; neg_ : T -> T; add_ : T -> T -> T }}.
Arguments max_ {{T}}. Arguments min_ {{T}}. Arguments true_ {{T}}. Arguments false_ {{T}}.
Arguments zero_ {{T}}. Arguments neg_ {{T}}. Arguments add_ {{T}}.

Section Steps.
Context {{T : Type}} (A : algebra T).

Definition atom_cost r (difference : T) := match r with {atom_cost} end.

Definition step_cost o (operands : list T) (next_cost : T) := match o, operands with {step_cost}
| _, _ => zero_ A end.

Definition pre_window_cost o (operands : list T) (next_cost : T) := match o, operands with {pre_window_cost}
| _, _ => zero_ A end.

Definition terminal_cost o := match o with {terminal_cost} end.

Definition step_map o (operands : list T) := match o, operands with {step_map}
| _, _ => [] end.

Definition apply o (parameters : list T) (next_cost : T) := match o, parameters with {apply}
| _, _ => zero_ A end.

Definition compose o (outer inner : list T) := match o, outer, inner with {compose}
| _, _, _ => [] end.

End Steps.

Definition negated r := match r with {negated} end.

Fixpoint normal_form (positive : bool) f := match f, positive with
| ATOM r i, true => ATOM r i
| ATOM r i, false => ATOM (negated r) i {normal_form} end.
"""


@dataclass(frozen=True)
class Term:
    """A symbolic cost in any algebra `A`. It has no truth value or order, because a branch on it cannot be printed."""

    text: str

    def __str__(self):
        return self.text

    def __bool__(self):
        raise TypeError(f"a step must not branch on the value of a cost, but did on {self.text}")

    def __neg__(self):
        return make_operation("neg_")(self)

    def __add__(self, other):
        return make_operation("add_")(self, other)

    def __sub__(self, other):
        return self + -other


def make_operation(field_name):
    """Return a function that applies the algebra's field `field_name` to terms."""
    return lambda *terms: Term(f"({field_name} A {' '.join(term.text for term in terms)})")


def format_list(items):
    return f"[{'; '.join(map(str, items))}]"


def format_match_cases(cases):
    return "".join(f"\n| {pattern} => {result}" for pattern, result in cases)


def format_formula(op, window, operands):
    window_arguments = [window or "None"] if op in WINDOWED_OPERATORS else []
    return f"({' '.join([op.name, *window_arguments, *operands])})"


def derive_normal_form_case(op, positive):
    """Return the pattern and result of one case of `to_negation_normal_form`, by running it on placeholder operands."""
    window = "w" if op in WINDOWED_OPERATORS else None
    formula = op(*map(Activity, OPERAND_NAMES[op]), window=window)
    node_texts = []
    for node in to_negation_normal_form(formula if positive else Op.NOT(formula)):
        if isinstance(node, Literal):
            node_texts.append(f"(normal_form {str(node.is_positive).lower()} {node.atom.name})")
        else:
            node_texts.append(format_formula(node.op, node.window, [node_texts[index] for index in node.operands]))
    return f"{format_formula(op, window, OPERAND_NAMES[op])}, {str(positive).lower()}", node_texts[-1]


def make_operands(op):
    return [Term(name) for name in OPERAND_NAMES[op]]


def format_operator_cases(ops, compute_result):
    """Return a match case for each of `ops`, whose result is `compute_result(op, operands)`."""
    return format_match_cases(
        (f"Op.{op.name}, {format_list(make_operands(op))}", compute_result(op, make_operands(op))) for op in ops
    )


def generate_steps_source(steps):
    """Return the text of Steps.v for the module `steps`, which is `hf_ltl.signals.steps` or a mutant of it."""
    constants = [make_operation(name)() for name in ("true_", "false_", "zero_")]
    algebra = steps.Algebra(make_operation("max_"), make_operation("min_"), *constants)
    next_cost = Term("next_cost")

    apply_cases = []
    compose_cases = []
    for op in SCANNED_OPS:
        family, step_map = steps.build_step_map(algebra, op, make_operands(op))
        outer = tuple(Term(f"outer{index}") for index in range(len(step_map)))
        inner = tuple(Term(f"inner{index}") for index in range(len(step_map)))
        pattern = f"Op.{op.name}, {format_list(outer)}"
        apply_cases.append((pattern, family.apply(outer, next_cost)))
        compose_cases.append((f"{pattern}, {format_list(inner)}", format_list(family.compose(outer, inner))))
    return STEPS_TEMPLATE.format(
        ops=" | ".join(op.name for op in DUAL_OPERATORS),
        atom_cost=format_match_cases(
            (constructor, steps.compute_atom_cost(algebra, relation, Term("difference")))
            for relation, constructor in RELATION_CONSTRUCTORS.items()
        ),
        step_cost=format_operator_cases(
            DUAL_OPERATORS, lambda op, operands: steps.compute_step_cost(algebra, op, operands, next_cost)
        ),
        pre_window_cost=format_operator_cases(
            WINDOWED_OPERATORS, lambda op, operands: steps.compute_pre_window_cost(algebra, op, operands, next_cost)
        ),
        terminal_cost=format_match_cases(
            (f"Op.{op.name}", steps.get_terminal_cost(algebra, op)) for op in DUAL_OPERATORS
        ),
        step_map=format_operator_cases(
            SCANNED_OPS, lambda op, operands: format_list(steps.build_step_map(algebra, op, operands)[1])
        ),
        apply=format_match_cases(apply_cases),
        compose=format_match_cases(compose_cases),
        negated=format_match_cases(
            (constructor, RELATION_CONSTRUCTORS[steps.NEGATED_RELATIONS[relation]])
            for relation, constructor in RELATION_CONSTRUCTORS.items()
        ),
        normal_form=format_match_cases(
            derive_normal_form_case(op, positive) for op in Op for positive in (True, False)
        ),
    )
