"""Compares `SignalLoss` with the proved functions. These are extracted to OCaml, and compute their own normal form."""

import re

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from hf_ltl.logic.syntax.formula import WINDOWED_OPERATORS, Comparison
from hf_ltl.logic.syntax.parser import parse
from hf_ltl.signals import SignalLoss, steps
from tests.proofs.coq import compile_proof, run_command
from tests.proofs.printer import RELATION_CONSTRUCTORS, format_list
from tests.signals.reference import formulas

SIGNAL_NAMES = [f"{name}{bound}" for name in "xy" for bound in "012"]  # the atom `x <= 1` becomes `x1 <= 0`
NUM_STEPS = 9
TOLERANCES = {torch.float64: 1e-12, torch.float32: 1e-4}  # a gradient's rounding error grows as 1 / γ

PROGRAM_TEMPLATE = """\
open Proved
let f = normal_form true {formula}
let () = {traces} |> List.iter (fun trace ->
  let n = List.length (List.hd trace) and gaps i t = List.nth (List.nth trace i) t in
  Printf.printf "%h %h " (hard_loss n gaps f) (smooth_loss {gamma} n gaps f);
  trace |> List.iteri (fun i _ ->
    for t = 0 to {num_steps} - 1 do Printf.printf "%h " (if t < n then derivative {gamma} n gaps f i t else 0.) done))
"""


@pytest.fixture(scope="module")
def build_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("extracted")
    compile_proof(directory, steps, "Extract.v")
    (directory / "proved.mli").unlink()  # This interface hides that the type of reals is float.
    run_command(directory, "ocamlc", "-c", "proved.ml")
    return directory


def format_as_ocaml(formula):
    if isinstance(formula, Comparison):
        return f"(ATOM ({RELATION_CONSTRUCTORS[formula.op]}, {SIGNAL_NAMES.index(formula.left.name)}))"
    parts = list(map(format_as_ocaml, formula.operands))
    window = formula.window
    if formula.op in WINDOWED_OPERATORS:
        parts.insert(0, f"Some ({window.first}, {window.last})" if window else "None")
    elif len(parts) > 2:  # a chain of & or |
        parts = [format_as_ocaml(formula.op(*formula.operands[:-1])), parts[-1]]
    return f"({formula.op.name} ({', '.join(parts)}))" if parts else formula.op.name


def assert_matches_proved_functions(build_directory, formula, seed, gamma, lengths):
    formula = re.sub(r"([xy]) (\S+) (\d)", r"\1\3 \2 0", formula)
    generator = torch.Generator().manual_seed(seed)
    differences = torch.rand(4, len(SIGNAL_NAMES), NUM_STEPS, dtype=torch.float64, generator=generator) * 2 - 1
    traces = [
        format_list(map(format_list, trace[:, :length].tolist()))
        for trace, length in zip(differences, lengths or [NUM_STEPS] * 4, strict=True)
    ]
    program = PROGRAM_TEMPLATE.format(
        formula=format_as_ocaml(parse(formula)), traces=format_list(traces), gamma=gamma, num_steps=NUM_STEPS
    )
    (build_directory / "case.ml").write_text(program, "utf-8")
    output = run_command(build_directory, "ocaml", "proved.cmo", "case.ml")
    expected = differences.new_tensor(list(map(float.fromhex, output.split())))

    for dtype, tolerance in TOLERANCES.items():
        inputs = differences.to(dtype, copy=True).requires_grad_()
        signals = dict(zip(SIGNAL_NAMES, inputs.unbind(1), strict=True))
        hard_loss = SignalLoss(formula, 0)(signals, lengths)
        smooth_loss = SignalLoss(formula, gamma)(signals, lengths)
        if smooth_loss.requires_grad:
            gradient = torch.autograd.grad(smooth_loss.sum(), inputs)[0]
        else:
            gradient = torch.zeros_like(inputs)
        actual = torch.column_stack([hard_loss, smooth_loss, gradient.flatten(1)]).double()
        torch.testing.assert_close(actual, expected.view_as(actual), rtol=0, atol=tolerance)


@settings(max_examples=200)
@given(
    formulas, st.integers(0, 2**16), st.sampled_from([0.005, 0.1, 1.0]), st.sampled_from([None, [1, 2, 5, NUM_STEPS]])
)
@example("G(x <= 0 & y > 1 & F(x == 2 | y != 0 | x >= 1))", 0, 0.1, None)
def test_values_and_gradients_are_the_proved_ones(build_directory, formula, seed, gamma, lengths):
    assert_matches_proved_functions(build_directory, formula, seed, gamma, lengths)


@pytest.mark.parametrize("outer", ["", "F", "G"])
@pytest.mark.parametrize(
    "operator",
    ["X", "WX", "y < 0 W", "y < 0 M"]
    + [
        operator + window
        for operator in ("F", "G", "y < 0 U", "y < 0 R")
        for window in ("", "[0,0]", "[0,2]", "[1,4]", "[3,8]", "[2,20]")
    ],
)
def test_every_operator_is_the_proved_one_at_every_step(build_directory, outer, operator):
    """Few random formulas have a nested window in which every step affects the result."""
    assert_matches_proved_functions(
        build_directory, f"{outer}({operator} x >= 0)", 0, 0.3, [1, 4, NUM_STEPS - 1, NUM_STEPS]
    )
