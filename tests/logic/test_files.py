import random
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_ltl.errors import RuleError
from hf_ltl.logic.files import read_rules, write_rules
from hf_ltl.logic.rule import Rule
from hf_ltl.logic.syntax.formula import Activity, Constraint, Op
from hf_ltl.logs.spaces import normalize_spaces

RULES = [Rule.from_source("Response[Prüfen, Pay]"), Rule.from_source("Absence2[Pay]")]
CONTENT_BY_EXTENSION = {
    ".ltl": "# Orders\nResponse[Prüfen, Pay]  # always\n\n  Absence2[Pay]\n",
    ".decl": "activity Pay\nbind Pay: cost\ncost: 1,\n 2\nResponse[Prüfen, Pay] | | |\nAbsence2[Pay] | |\n",
    ".json": '{"constraints": [\n{"template": "Response", "parameters": [["Prüfen"], ["Pay"]], "support": 1},\n'
    '{"template": "AtMost1", "parameters": [["Pay"]]}]}',
}


@pytest.mark.parametrize("extension", CONTENT_BY_EXTENSION)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-8", "\r")])
def test_every_format_accepts_a_bom_and_any_newline(tmp_path, extension, encoding, newline):
    path = tmp_path / f"RULES{extension.upper()}"
    path.write_text(CONTENT_BY_EXTENSION[extension], encoding, newline=newline)
    assert read_rules(path) == RULES


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("r.ltl", b"", "r.ltl: the file is empty"),
        ("r.decl", b"\xef\xbb\xbf \n", "r.decl: the file is empty"),
        ("r.ltl", CONTENT_BY_EXTENSION[".ltl"].encode("cp1252"), "line 2: not UTF-8"),
        ("r.decl", CONTENT_BY_EXTENSION[".decl"].encode("utf-16"), "line 1: not UTF-8"),
        ("r.ltl", b"PK\x03\x04\x00\x00", "binary data"),
        ("r.ltl", b"F a\n\n  a & & b", "r.ltl, line 3: column 7"),
        ("r.txt", CONTENT_BY_EXTENSION[".decl"].encode(), "(?s)line 1.*ends in .decl"),
        ("r.txt", b"Init[a] | |", "(?s)line 1.*ends in .decl"),
        ("r.txt", b"Init[a] |A.cost > 1 |", "(?s)line 1.*ends in .decl"),
        ("r.txt", CONTENT_BY_EXTENSION[".json"].encode(), "(?s)line 1.*ends in .json"),
        ("r.decl", b"Init[a]\nG(a -> F b)", "line 2.*ends in .ltl"),
        ("r.json", CONTENT_BY_EXTENSION[".decl"].encode(), "line 1.*not valid JSON.*.decl"),
    ],
)
def test_an_unreadable_file_reports_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(RuleError, match=message):
        read_rules(tmp_path / name)


def test_a_missing_file_and_a_directory_are_rejected(tmp_path):
    with pytest.raises(RuleError, match=r"missing\.decl: .*No such file"):
        read_rules(tmp_path / "missing.decl")
    with pytest.raises(RuleError, match="cannot read"):
        read_rules(tmp_path)
    for path in (tmp_path, tmp_path / "missing" / "r.ltl"):
        with pytest.raises(RuleError, match="cannot write"):
            write_rules(RULES, path)


NAMES = st.text().map(normalize_spaces).filter(bool) | st.text('ab ,[]|#":/\n', min_size=1, max_size=5)


@given(NAMES, NAMES)
def test_any_name_round_trips_in_the_native_format(tmp_path_factory, a, b):
    path = tmp_path_factory.getbasetemp() / "names.ltl"
    rules = [Rule.from_source(Constraint("Response", (a, b))), Rule.from_source(Op.UNTIL(Activity(a), Activity(b)))]
    write_rules(rules, path)
    assert read_rules(path) == rules


@given(st.lists(st.tuples(NAMES, NAMES), max_size=3))
def test_decl_round_trips_or_is_rejected(tmp_path_factory, pairs):
    path = tmp_path_factory.getbasetemp() / "names.decl"
    rules = [
        Rule.from_source(rule) for a, b in pairs for rule in (Constraint("Precedence", (a, b)), Constraint("End", (b,)))
    ]
    try:
        write_rules(rules, path)
    except RuleError as error:
        assert "line break" in str(error) or "ambiguous" in str(error)
    else:
        assert read_rules(path) == rules


@pytest.mark.parametrize("name", ["r.ltl", "r.decl"])
def test_no_rules_can_be_saved_and_loaded(tmp_path, name):
    write_rules([], tmp_path / name)
    assert read_rules(tmp_path / name) == []


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("r.decl", "G(a -> F b)", r"rule 3, G\(a -> F b\), does not fit"),
        ("r.decl", r'Init["a\nb"]', "rule 3.*line break"),
        ("r.json", "Init[a]", "read, but not written"),
    ],
)
def test_a_rejected_save_leaves_the_file_unchanged(tmp_path, name, text, message):
    (tmp_path / name).write_text("before")
    with pytest.raises(RuleError, match=message):
        write_rules([*RULES, Rule.from_source(text)], tmp_path / name)
    assert (tmp_path / name).read_text() == "before"


def test_a_full_disk_leaves_the_file_unchanged(tmp_path, monkeypatch):
    def write_partially(path, content):
        path.write_text(content[:5].decode())
        raise OSError(28, "No space left on device")

    path = tmp_path / "r.ltl"
    path.write_text("before")
    monkeypatch.setattr(Path, "write_bytes", write_partially)
    with pytest.raises(RuleError, match="No space left"):
        write_rules(RULES, path)
    assert path.read_text() == "before"
    assert list(tmp_path.iterdir()) == [path]


def test_saving_keeps_a_link_and_permissions(tmp_path):
    target = tmp_path / "r.ltl"
    target.touch(0o600)
    link = tmp_path / "link.ltl"
    link.symlink_to(target)
    write_rules(RULES, link)
    assert read_rules(target) == RULES
    assert target.stat().st_mode & 0o777 == 0o600


MUTATION_TOKENS = [*'[]{},|:#/" \n\\0é', "", "activity ", "bind ", "Init[", "null", "[]", "\\ud800", "Precedence"]


@pytest.mark.parametrize("extension", CONTENT_BY_EXTENSION)
def test_a_mutated_file_round_trips_or_is_rejected_with_its_path(tmp_path, extension):
    rng = random.Random(0)
    path = tmp_path / f"r{extension}"
    accepted_count = 0
    for _ in range(500):
        characters = list(CONTENT_BY_EXTENSION[extension])
        for _ in range(rng.randint(1, 3)):
            offset = rng.randint(0, len(characters))
            characters[offset : offset + rng.randint(0, 4)] = [rng.choice(MUTATION_TOKENS)]
        path.write_text("".join(characters), "utf-8")
        try:
            rules = read_rules(path)
        except RuleError as error:
            assert str(error).startswith(str(path))
        else:
            accepted_count += 1
            write_rules(rules, tmp_path / "copy.ltl")
            assert read_rules(tmp_path / "copy.ltl") == rules
    assert accepted_count > 10


@pytest.mark.parametrize(
    ("name", "rule_count"),
    [
        ("rules/sepsis.decl", 39),
        ("rules/bpic2020_travel.decl", 56),
        ("rules/bpic2020_permit_all.decl", 3873),
        ("formats/bpic13_closed.decl", 7),
        ("formats/declare4py_data_time_conditions.decl", 14),
        ("formats/nesy4ppm_wrapped_line.decl", 2),
        ("formats/minerful_current.json", 43),
    ],
)
def test_real_files_load_and_export(data, tmp_path, name, rule_count):
    rules = read_rules(data / name)
    assert len(rules) == rule_count
    write_rules(rules, tmp_path / "copy.decl")
    assert read_rules(tmp_path / "copy.decl") == rules


def test_a_real_file_in_the_alloy_dialect_is_rejected(data):
    with pytest.raises(RuleError, match="Alloy"):
        read_rules(data / "formats" / "alloy_dialect_business_trip.decl")
