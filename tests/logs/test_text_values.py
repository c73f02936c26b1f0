"""Placeholders, Unicode spaces and Booleans mean the same in every format, and in rules."""

import pandas as pd
import pytest

from hf_ltl import Rules
from hf_ltl.logs import read_log
from tests.logs.test_excel import create_workbook
from tests.logs.test_xes import create_attribute, create_event, create_xes

SPACES = ["\xa0", "\u2009", "\u202f", "\u3000", " \u200b"]


@pytest.mark.parametrize("name", ["org:resource", "handler"])
@pytest.mark.parametrize("placeholder", ["?", "???", "-", "\u2014", "N/A", "n.a.", "NULL", "Unknown", "(none)", "\xa0"])
def test_a_placeholder_is_missing_in_every_format(read_content, name, placeholder):
    cells = [placeholder, placeholder, "Ann"]
    frame = pd.DataFrame({"case": 1, "activity": list("abc"), name: cells})
    contents = [
        frame.to_csv(index=False),
        frame.to_parquet(),
        create_workbook(Log=[list(frame), *frame.to_numpy().tolist()]),
        create_xes(
            *(create_event(activity, create_attribute(name, cell)) for activity, cell in zip("abc", cells, strict=True))
        ),
    ]
    for result in (read_log(frame), *map(read_content, contents)):
        assert result.attributes[name].to_pylist() == [None, None, "Ann"]
        assert Rules(f"Not Response[a, b] where same {name}").holds(result) == [True]


@pytest.mark.parametrize("cells", [["+", "-"], ["None", "Gold"], ["NA", "EU"]])
def test_a_category_that_resembles_a_placeholder_is_kept(read_content, cells):
    result = read_content(f"case,activity,x\n1,a,{cells[0]}\n2,a,{cells[1]}\n3,a,\n")
    assert result.attributes["x"].to_pylist() == [*cells, None]
    assert Rules(f'Existence[a] if A.x = "{cells[1]}"').holds(result) == [False, True, False]


def test_a_rule_that_names_a_placeholder_keeps_its_verdicts(read_content):
    rules = Rules(["Existence[a] if A.org:group is ?", "Existence[a] if A.org:group is not ?"])
    assert rules.verdicts(read_content("case,activity,org:group\n1,a,?\n2,a,B\n")).tolist() == [
        [True, False],
        [False, True],
    ]


@pytest.mark.parametrize("space", SPACES)
@pytest.mark.parametrize("is_in_rule", [False, True])
def test_unicode_spaces_match_plain_ones(read_content, tmp_path, space, is_in_rule):
    log_space = " " if is_in_rule else space
    rule_space = space if is_in_rule else " "
    table = "case,activity,Sales_channel\n1,Pay_now,Call_centre\n".replace("_", log_space)
    document = create_xes(
        create_event(f"Pay{log_space}now", create_attribute(f"Sales{log_space}channel", f"Call{log_space}centre"))
    )
    texts = ['F_"Pay_now"', "Init[Pay_now]", 'Existence[Pay_now]_if_A."Sales_channel"_=_"Call_centre"']
    declare_text = "activity_Pay_now\nExistence[Pay_now]_|A.Sales_channel_is_Call_centre_|\n"
    (tmp_path / "rules.decl").write_text(declare_text.replace("_", rule_space), "utf-8")
    for rules in (Rules(text.replace("_", rule_space) for text in texts), Rules.load(tmp_path / "rules.decl")):
        assert rules.holds(read_content(table)) == [True]
        assert rules.holds(read_content(document)) == [True]


def test_a_saved_rule_file_with_an_escaped_space_still_matches(read_content, tmp_path):
    (tmp_path / "rules.ltl").write_text('Init["Pay\\u00a0now"]\nExistence["C:\\\\u00a0"]\n')
    result = read_content("case,activity\n1,Pay\xa0now\n1,C:\\u00a0\n")
    assert Rules.load(tmp_path / "rules.ltl").holds(result) == [True]


def test_an_end_activity_may_have_a_no_break_space(read_content):
    assert read_content("case,activity\n1,Pay now\n2,Order\n", end_activities="Pay\xa0now").case_ids == ["1"]


def test_xes_booleans_may_be_digits(read_content):
    result = read_content(
        create_xes(
            *(create_event("a", create_attribute("ok", cell, "boolean")) for cell in ("1", "0", "true", "False"))
        )
    )
    assert result.attributes["ok"].to_pylist() == [True, False, True, False]
    assert Rules(["Exactly2[a] if A.ok is true", "Exactly2[a] if A.ok = 0"]).holds(result) == [True]


def test_a_rule_compares_a_table_s_digits_with_booleans(read_content):
    assert Rules("Absence[a] if A.ok is true").holds(read_content("case,activity,ok\n1,a,1\n2,a,0\n")) == [False, True]
