import unicodedata

from hypothesis import given
from hypothesis import strategies as st

from tests.reports.sample_worklists import SPECIAL_STRINGS, WHAT_IF, make_claims_worklist, make_worklist_from_names


def test_each_case_has_a_row_followed_by_detail_lines():
    assert make_claims_worklist(WHAT_IF).format_lines(100, 3) == [
        "Case   Status   Risk in 2 d  Overall risk  Last activity  Silent  Likely next  Ends in",
        "risky  Running  70%          80%           Assess         3 h     Approve      24 h (60 min-5 d)",
        "    owed:     Approve or Reject, due 2024-04-02 17:30, 75% risk, In time",
        "    end well: Approve > Pay",
        "    what if:  Approve (70% likely): 10% risk (rank 1), 3 d left",
        "    what if:  Reject (20% likely): 90% risk (rank 2), 6 h left",
        "calm   Running  10%          10%           Register       24 h    Approve      24 h (60 min-5 d)",
        "    at risk:  10% risk, Pay once",
        "    end well: Approve > Pay",
        "late   Overdue  5%           5%            Assess         3 d     Approve      24 h (60 min-5 d)",
        "    overdue:  Approve or Reject, since 2024-04-01 10:00, In time",
        "    lost:     Four eyes",
        "    end well: Approve > Pay",
        "... and 1 more, which --output writes.",
        '"What if" is how similar cases went, and no proof of cause.',
    ]


def test_names_are_truncated_before_numbers():
    line = make_claims_worklist(show=["org:resource"]).format_lines(100)[1]
    assert len(line) <= 100 and "Cy" in line and line.endswith("24 h (60 min-5 d)")


def test_the_case_id_is_truncated_last():
    assert (
        make_worklist_from_names(["Application_652823628"])
        .format_lines(80)[1]
        .startswith("Application_652823628  Applic")
    )


def test_control_characters_are_escaped():
    lines = make_worklist_from_names(SPECIAL_STRINGS).format_lines(300)
    assert all(line.isprintable() for line in lines)
    assert r"\x1b[2Jwiped\x07\rover\nand\u202eback" in "".join(lines)


@given(st.lists(st.text("ab 審😀\x1b\n", min_size=1, max_size=90), min_size=1, max_size=3), st.integers(20, 160))
def test_no_line_of_the_table_is_wider_than_the_terminal(names, width):
    for line in make_worklist_from_names(names).format_lines(width)[:-2]:
        assert sum(1 + (unicodedata.east_asian_width(character) == "W") for character in line) <= width
