import math
from dataclasses import replace
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hf_ltl import Rules, load_log, save_log
from hf_ltl.errors import LogError, RuleError
from hf_ltl.logs import EventLog, LogOptions, read_log
from tests.logs.test_excel import create_workbook
from tests.logs.test_xes import create_attribute, create_event, create_xes

LARGE_AMOUNT = Rules("Absence[a] if A.value > 1000")


def create_table(cells, name="value"):
    """Return CSV text with a case for each cell."""
    return f"case;activity;{name}\n" + "".join(f"{index};a;{cell}\n" for index, cell in enumerate(cells))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["$1400.00", "$ 5", "US$7.5", "12 USD"], [1400.0, 5.0, 7.5, 12.0]),
        (["1.400,50 €", "EUR 3", "4EUR", "€12,-"], [1400.5, 3.0, 4.0, 12.0]),
        (["CHF 1'400.50", "Fr. 1\u2019000.–"], [1400.5, 1000.0]),
        (["1 400,5 kr", "2\xa0000 SEK", "3\u202f000", "4\u2009000"], [1400.5, 2000.0, 3000.0, 4000.0]),
        (["₹12,34,567.50", "Rs.1,00,000"], [1234567.5, 100000.0]),
        (["-$5", "$-5", "($5)", "$(5)", "$5-", "−$5", "–5", "+$5"], [-5] * 7 + [5]),
        (["$1,400", "$25,000"], [1400, 25000]),
        (["1,400,000", "2,500"], [1400000, 2500]),
        (["1.400.000", "2.500"], [1400000, 2500]),
        (["0,400", "2,500"], [0.4, 2.5]),
        (["950.5", "1400,50"], [950.5, 1400.5]),
        (["950", "1400", "waived", "25"], [950, 1400, None, 25]),
        (["950", "ca. 500", "1400"], [950, None, 1400]),
        (["950", "TBD", "?", "tbd"], [950, None, None, None]),
        (["$950", "$1O0", "$14"], [950, None, 14]),
        (["inf", "-inf", "1e3"], [math.inf, -math.inf, 1000.0]),
    ],
)
def test_amounts_are_read_as_numbers(read_content, cells, expected):
    values = read_content(create_table(cells)).attributes["value"].to_pylist()
    assert values == expected
    assert list(map(type, values)) == list(map(type, expected))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(
    st.lists(st.integers(-(10**12), 10**12), min_size=1, max_size=5),
    st.sampled_from([",.", ".,", " ,", " .", "\xa0,", "'.", "_.", "_,"]),
    st.sampled_from(["{}", "${}", "{} €", "PLN {}", "{}\xa0KES"]),
    st.sampled_from(["-{}", "({})", "{}-"]),
)
def test_formatted_amounts_read_back_exactly(read_content, cents, marks, currency_format, negative_format):
    translation = str.maketrans(",.", marks)
    cells = []
    for amount in cents:
        cell = currency_format.format(f"{abs(amount) / 100:,.2f}".translate(translation).replace("_", ""))
        cells.append(negative_format.format(cell) if amount < 0 else cell)
    assert read_content(create_table(cells)).attributes["value"].to_pylist() == [amount / 100 for amount in cents]


@pytest.mark.parametrize(
    "cells",
    [
        ["A12", "A13"],
        ["1.2.3", "1.2.4"],
        ["100", "200", "300", "A12"],
        ["100", "200", "300", "007"],
        ["1.2", "1.3", "1.2.3"],
        ["1", "2", "3", "X"],
        ["0", "0", "0", "low", "high"],
        ["INV 1001", "INV 1002"],
        ["TOP10", "TOP20"],
        ["EUR-12", "EUR-13"],
        ["12%", "13%"],
        ["1234567890123456", "12"],
    ],
)
def test_codes_stay_text_and_cannot_be_ordered(read_content, cells):
    result = read_content(create_table(cells))
    assert result.attributes["value"].to_pylist() == cells
    assert Rules(f'Existence[a] if A.value = "{cells[-1]}"').holds(result)[-1]
    with pytest.raises(RuleError, match="'value' holds text"):
        LARGE_AMOUNT.holds(result)


@pytest.mark.parametrize("name", ["Store ID", "storeId", "reason_code"])
def test_an_identifier_column_keeps_its_words(read_content, name):
    cells = ["100", "200", "online"]
    assert read_content(create_table(cells, name)).attributes[name].to_pylist() == cells


def test_cells_that_are_no_number_are_counted_in_a_warning(read_content, caplog):
    read_content(create_table(["950", "TBD", "1400", "TBD", "", "waived", "3"]))
    assert "values of 'value' that are no number, such as 'TBD': 3" in caplog.text


@pytest.mark.parametrize(("cell", "grouping_option", "fraction_option"), [("1,400", ".", ","), ("1.400 €", ",", ".")])
def test_an_ambiguous_decimal_mark_is_refused_only_where_a_rule_needs_it(
    read_content, cell, grouping_option, fraction_option
):
    text = create_table(["950", cell])
    assert Rules("Existence[a]").holds(read_content(text)) == [True, True]
    for rules in (LARGE_AMOUNT, Rules("Absence[a] if A.value = 1400")):
        with pytest.raises(RuleError, match=rf"'value' holds values such as '{cell}'.*decimal='\.' or decimal=','"):
            rules.holds(read_content(text))
    assert LARGE_AMOUNT.holds(read_content(text, decimal=grouping_option)) == [True, False]
    assert read_content(text, decimal=fraction_option).attributes["value"].to_pylist() == [950, 1.4]


def test_a_column_that_shows_its_decimal_mark_overrides_the_option(read_content):
    assert read_content(create_table(["1.400", "12.5"]), decimal=",").attributes["value"].to_pylist() == [1.4, 12.5]
    with pytest.raises(LogError, match=r"^decimal must be"):
        LogOptions(decimal=";")


@pytest.mark.parametrize("cells", [["$2000", "€2000"], ["2000 USD", "2000 CAD"], ["£2000", "2000 EUR"]])
def test_several_currencies_are_not_compared(read_content, cells):
    result = read_content(create_table(cells))
    assert result.attributes["value"].to_pylist() == cells
    with pytest.raises(RuleError, match="'value' holds amounts in several currencies"):
        LARGE_AMOUNT.holds(result)


def test_every_format_reads_amounts_in_text(read_content):
    cells = ["$950.00", "$1,400.50", "TBD"]
    frame = pd.DataFrame({"case": 1, "activity": "a", "value": cells})
    contents = [
        frame.to_parquet(),
        create_workbook(Log=[list(frame), *frame.to_numpy().tolist()]),
        create_xes(*(create_event("a", create_attribute("value", cell)) for cell in cells)),
    ]
    for result in (read_log(frame), read_log(frame.astype("category")), *map(read_content, contents)):
        assert result.attributes["value"].to_pylist() == [950, 1400.5, None]


@pytest.mark.parametrize("decimal", [None, ",", "."])
def test_typed_numbers_have_no_decimal_mark(read_content, decimal):
    rows = [[1, "a", 1.125, 1.125], [1, "a", 2.375, "1.400,50"], [1, "a", 3, "2.000"]]
    frame = pd.DataFrame(rows, columns=["case", "activity", "typed", "mixed"], dtype=object)
    from_workbook = read_content(create_workbook(Log=[list(frame), *rows]), decimal=decimal)
    frame.loc[0, "typed"] = Decimal("1.125")
    for result in (from_workbook, read_log(frame, LogOptions(decimal=decimal))):
        assert result.attributes["typed"].to_pylist() == [1.125, 2.375, 3]
        assert result.attributes["mixed"].to_pylist() == [1.125, 1400.5, 2000]
    document = read_content(create_xes(create_event("a", create_attribute("typed", "1.125", "float"))), decimal=decimal)
    assert document.attributes["typed"].to_pylist() == [1.125]


def test_typed_numbers_do_not_settle_the_decimal_mark_of_text(read_content):
    from_workbook = read_content(create_workbook(Log=[["case", "activity", "rate", "value"], [1, "a", 0.5, "1.400"]]))
    from_document = read_content(
        create_xes(create_event("a", create_attribute("rate", "0.5", "float"), create_attribute("value", "1.400")))
    )
    for result in (from_workbook, from_document):
        with pytest.raises(RuleError, match=r"decimal='\.' or decimal=','"):
            LARGE_AMOUNT.holds(result)


def test_a_saved_number_with_three_decimals_is_not_ambiguous(tmp_path):
    save_log(load_log(pd.DataFrame({"case": [1], "activity": "a", "value": 1.125})), tmp_path / "log.csv")
    assert load_log(tmp_path / "log.csv")[0]["attributes"] == {"value": [1.125]}


def test_a_rule_orders_amounts_in_a_log_that_was_built_by_hand(caplog):
    cases = EventLog.from_traces(list("123"), [["a"]] * 3)
    cases = replace(cases, attributes={"value": pa.array(["$950", "$1,400.50", "on request"])})
    assert LARGE_AMOUNT.holds(cases) == [True, False, True]
    assert "no number, such as 'on request'" in caplog.text


def test_a_rule_may_spell_an_amount_as_the_log_does(read_content):
    assert Rules('Absence[a] if A.value = "$10"').holds(read_content(create_table(["$10", "$20"]))) == [False, True]
