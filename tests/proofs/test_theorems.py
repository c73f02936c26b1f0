import inspect
import re
from pathlib import Path
from types import ModuleType

import pytest

from hf_ltl.signals import steps
from tests.proofs.coq import CommandError, compile_proof

AXIOMS_OF_THE_REALS = {"sig_forall_dec", "sig_not_dec", "functional_extensionality_dep", "classic"}


@pytest.fixture(scope="module")
def build_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("proofs")


def test_the_theorems_hold_by_the_axioms_of_the_reals_alone(build_directory, capsys):
    output = compile_proof(build_directory, steps, "Theorems.v")
    with capsys.disabled():
        print(f"\n{output}")
    heading, *axioms = re.findall(r"^\S+", output, re.MULTILINE)  # An admitted lemma would be listed too.
    assert heading == "Axioms:"
    assert {name.rpartition(".")[2] for name in axioms} <= AXIOMS_OF_THE_REALS


def test_every_theorem_has_its_axioms_printed_and_no_file_assumes_anything():
    sources = {path.name: path.read_text("utf-8") for path in Path(__file__).parent.glob("*.v")}
    statements, checked_theorems = sources["Theorems.v"].split("Definition theorems")
    assert set(re.findall(r"Theorem (\w+)", statements)) <= set(re.findall(r"\w+", checked_theorems))
    assert [name for name, text in sources.items() if re.search(r"\b(Admitted|Axiom|Parameter)", text)] == []


@pytest.mark.parametrize(
    ("original", "mutation", "proof_file"),
    [
        ("algebra.max(-difference,", "algebra.max(difference,", "Soundness.v"),
        ('"==": "!="', '"==": "=="', "Negation.v"),
        ("algebra.max(operand, next_cost)", "algebra.min(operand, next_cost)", "Soundness.v"),
        ("right, algebra.max(left,", "left, algebra.max(right,", "Soundness.v"),
        ("Op.WEAK_UNTIL, Op.RELEASE}", "Op.UNTIL, Op.RELEASE}", "Soundness.v"),
        ("{Op.WEAK_NEXT, ", "{", "Soundness.v"),
        ("operands[:1], next_cost)", "operands[1:], next_cost)", "Soundness.v"),
        ("(right, left, algebra.zero)", "(left, right, algebra.zero)", "Scan.v"),
        ("inner_upper - added_shift", "inner_upper", "Scan.v"),
        ("shift + excess + excess", "shift + excess", "Scan.v"),
    ],
)
def test_a_mutation_of_the_steps_breaks_a_proof(original, mutation, proof_file, build_directory):
    source = inspect.getsource(steps)
    assert source.count(original) == 1
    mutant = ModuleType("mutant")
    exec(source.replace(original, mutation), vars(mutant))
    with pytest.raises(CommandError, match=proof_file):
        compile_proof(build_directory, mutant, proof_file)
