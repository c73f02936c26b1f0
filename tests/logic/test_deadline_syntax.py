"""The syntax of calendars and of the clauses on, paused by, by and for."""

import random
import re

import pytest

from hf_ltl import Rules
from hf_ltl.errors import LimitError, RuleError
from hf_ltl.logic.syntax.descriptions import describe_formula
from hf_ltl.logic.syntax.durations import Pause
from hf_ltl.logic.syntax.printer import unparse

SUPPORT = (
    "calendar support: Mon-Fri 09:00-12:30 13:30-17:00; Sat 09:00-12:00; zone Europe/Rome; holidays IT; "
    "closed 2024-12-24 2024-12-31"
)
EXAMPLES = [
    '"Resolve": Response[Open, Resolve] within 16h on support paused by Wait for A.Severity = High',
    "Response[Open, Resolve] within 2d paused by {Wait, Ask supplier} until Reply",
    "Response[Approve, Pay] within 5bd",
    "Response[Request, Answer] within 1mo",
    'Response[Order, Deliver] by A."Promised date"',
    "Not Response[Sign, Pay] within 2bd on support",
    "Existence[Pay] if A.x > 1 within 48h..10bd on support",
    "G(a -> F b) for (A.x = 1 or A.y in (p, q)) and A.z != 2",
]


def test_rules_are_saved_with_their_calendars(tmp_path):
    rules = Rules([*EXAMPLES, SUPPORT, "calendar unused: Sun 00:00-24:00"])
    assert len(rules) == len(EXAMPLES)
    assert list(rules) == [SUPPORT, "calendar unused: Sun 00:00-24:00", *EXAMPLES]
    rules.save(tmp_path / "rules.ltl")
    assert Rules.load(tmp_path / "rules.ltl") == Rules(list(rules)) == rules
    assert list(Rules(rules.members[:1])) == [SUPPORT, EXAMPLES[0]]
    assert Rules([SUPPORT.replace("17:00", "18:00"), *EXAMPLES]) != rules


@pytest.mark.parametrize("text", EXAMPLES)
def test_a_comment_does_not_change_a_rule(text):
    rules = Rules([f"{SUPPORT} # as agreed", f"{text} # as agreed"])
    assert Rules(list(rules)) == rules == Rules([SUPPORT, text])


@pytest.mark.parametrize(
    "text",
    [
        "Calendar  x : mon – fri 9:00 – 17:00, 22:00-6:00 ;",
        "calendar x: Monday, Tuesday, Wed-Fri 22:00-06:00; Mo Tu We Th Fr 09:00-17:00",
    ],
)
def test_hours_as_people_type_them(text):
    assert Rules(text).calendars == Rules("calendar x: Mon-Fri 09:00-17:00 22:00-06:00").calendars


@pytest.mark.parametrize(
    ("clause", "expected"),
    [
        ("Wait for customer until Put on hold for A.x = 1", Pause(("Wait for customer",), ("Put on hold",))),
        ("Approved by manager on support", Pause(("Approved by manager",))),
        ('"until" until {a, "b, c"}', Pause(("until",), ("a", "b, c"))),
        ("Wait (supplier)", Pause(("Wait (supplier)",))),
    ],
)
def test_a_pause_can_name_an_activity_with_keywords_in_it(clause, expected):
    [rule] = Rules([SUPPORT, f"Response[a, b] within 1h paused by {clause}"]).members
    assert rule.window.pause == expected
    assert set(expected.activities) < set(rule.activities)


def test_keywords_are_still_activities_values_and_labels(tmp_path):
    lines = [
        "Response[on, by] if A.for = on within 1h",
        "Precedence[for, calendar] where T.by = for",
        "calendar -> F for",
        "on U by & F paused",
        'F "x for A.y = 1" # for A.z = 1',
        "F a | Response[waiting for A.I., b]",
        "calendar check: F calendar",
        "calendar invite: Response[a, b] within 1d",
        "calendar: G(for -> X on)",
    ]
    (tmp_path / "rules.ltl").write_text("\n".join(lines))
    rules = Rules.load(tmp_path / "rules.ltl")
    assert (len(rules), rules.calendars, rules.scopes) == (len(lines), {}, {})
    assert rules.names[-3:] == ["calendar check", "calendar invite", "calendar"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("calendar x: Mon 09:00-17:00; zone Europe/Roma", "nearest IANA names are 'Europe/Rome'"),
        ("calendar x: Mon 09:00-17:00; zone rome", "nearest IANA names are 'Europe/Rome'$"),
        ("calendar x: Mon 09:00-17:00; zone ../etc", "unknown time zone"),
        ("calendar x: Mon 09:00-17:00; holidays Italy", r"nearest are 'IT \(Italy\)'"),
        ("calendar x: Mon 09:00-17:00; holidays DE-XY", "choose from DE, .*DE-BY"),
        ("calendar x: Mon 09:00-17:00; holidays 2024-12-24", "closed 2024-12-24"),
        ("calendar x: Mon 09:00-17:00; closed 24/12/2024", "dates such as 2024-12-24"),
        ("calendar x: Mon-Fri 09:00-13:00 12:00-17:00", "Mon 09:00-13:00 and Mon 12:00-17:00 overlap"),
        ("calendar x: Sun 22:00-06:00; Mon 05:00-09:00", "Sun 22:00-06:00 and Mon 05:00-09:00 overlap"),
        ("calendar x: Mon 09:00-09:00", "empty. A whole day is 00:00-24:00"),
        ("calendar x: Mon-Fri", "hours such as Mon-Fri 09:00-12:30"),
        ("calendar x: Mon-Fri 9-17", "hours such as Mon-Fri 09:00-12:30"),
        ("calendar x: Mon-Fri 09:00-25:00", "hours such as"),
        ("calendar x: Mon-Fri 09:00-17:00 zone UTC", "semicolon"),
        ("calendar x: Lun-Ven 09:00-17:00", "a weekday .*not 'Lun'"),
        ("calendar x: zone UTC; holidays IT", "never opens"),
        ("calendar support: Mon 09:00-17:00", "two calendars are called 'support'"),
        ("Response[a, b] within 1h on suport", "nearest are 'support'"),
        ("Response[a, b] within 5 business days", "Write 5bd"),
        ("Response[a, b] within 40 business hours", "Write 40h on NAME"),
        ("Response[a, b] within 1y", "12mo"),
        ("Response[a, b] within 1.5bd", "whole number"),
        ("Response[a, b] within 0bd", "at least 1bd"),
        ("Response[a, b] within 2d on support", "16h on support.*2bd on support"),
        ("Response[a, b] within 1mo on support", "1mo takes no calendar"),
        ("Response[a, b] within 2bd paused by w", "2bd takes no pause"),
        ("Response[a, b] within 5bd..2d", "ends before it starts"),
        ("Response[a, b] within 2d paused by v, w", "go in braces"),
        ("Response[a, b] within 2d paused w", "paused by Wait"),
        ("Response[a, b] on support", "needs a window"),
        ("Response[a, b] within 1h by A.x", "replaces `within`"),
        ("Response[a, b] by deadline", 'by A."Promised date"'),
        ("Precedence[a, b] by A.x", "Response templates"),
        ("Response[a, b] for same x", "reads only A"),
        ("Response[a, b] for Severity = High", "a condition such as A."),
        ("F a for Severity = High", "for A.Severity = High"),
        ("F a for A.x = 1 within 1h", "no clause but `for`"),
    ],
)
def test_an_error_has_the_line_and_the_right_spelling(text, message, tmp_path):
    (tmp_path / "rules.ltl").write_text(f"{SUPPORT}\n\n{text}\n")
    with pytest.raises(RuleError, match=re.compile(f"line 3: .*{message}", re.MULTILINE)):
        Rules.load(tmp_path / "rules.ltl")


@pytest.mark.parametrize(
    "text",
    [
        "Response[a, b] within 1300mo",
        "Response[a, b] within 30000bd",
        "Response[a, b] within 300000h on support",
        "calendar x: Mon 09:00-17:00; closed 1900-01-01..2100-01-01",
        "calendar x: Mon " + " ".join(f"{hour}:00-{hour}:30" for hour in range(9)),
    ],
)
def test_limits(text):
    with pytest.raises(LimitError, match="which is the limit"):
        Rules([SUPPORT, text])


@pytest.mark.parametrize(
    ("index", "names"), [(0, "`on`.*`paused by`.*`for`"), (2, "`bd`"), (3, "`mo`"), (4, "`by`"), (7, "`for`")]
)
def test_a_decl_file_refuses_each_clause_by_name(index, names, tmp_path):
    with pytest.raises(RuleError, match=names):
        Rules([SUPPORT, EXAMPLES[index]]).save(tmp_path / "rules.decl")
    assert not list(tmp_path.iterdir())


def test_the_clauses_are_described():
    descriptions = [describe_formula(rule.formula) for rule in Rules([SUPPORT, *EXAMPLES]).members]
    assert descriptions[0].endswith(
        "16 hours on the calendar 'support', with the clock stopped from 'Wait' until any other event"
    )
    assert descriptions[2].endswith("within 5 business days")
    assert descriptions[4].endswith("no later than its 'Promised date'")


@pytest.mark.parametrize("seed", range(4))
def test_a_mutated_line_is_refused_or_survives_printing(seed):
    rng = random.Random(seed)
    token_lists = [re.findall(r"\w+|\W", text) for text in (SUPPORT, SUPPORT, *EXAMPLES)]
    vocabulary = [*(token for tokens in token_lists for token in tokens), *"#\\\n\t'é٣²\0", "9" * 30, "24", "0"]
    accepted_count = 0
    for _ in range(1500):
        tokens = list(rng.choice(token_lists))
        for _ in range(rng.randint(1, 3)):
            index = rng.randrange(len(tokens))
            tokens[index : index + rng.randint(0, 2)] = rng.choices(vocabulary, k=rng.randint(0, 2))
        text = "".join(tokens)
        try:
            rules = Rules([text] if text.startswith("calendar") else [SUPPORT, text])
        except RuleError:
            continue
        accepted_count += 1
        assert all(len(line.splitlines()) == 1 for line in rules), text
        assert Rules(list(rules)) == rules, text
        for rule in rules.members:
            assert Rules([SUPPORT, unparse(rule.formula)]).members[0].formula == rule.formula, text
    assert accepted_count > 100
