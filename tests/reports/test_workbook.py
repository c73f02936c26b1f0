import io
import shutil
import subprocess
from datetime import date, datetime

import openpyxl
import pytest
from openpyxl.utils import get_column_letter
from openpyxl.utils.escape import unescape

from hf_ltl.errors import InputError
from hf_ltl.reports import tables, xlsx
from tests.reports.sample_worklists import (
    SPECIAL_STRINGS,
    WHAT_IF,
    make_annotated_worklist,
    make_claims_worklist,
    make_edge_case_worklists,
    make_worklist_from_names,
    read_csv_rows,
)


@pytest.fixture
def export_workbook(tmp_path):
    def save_and_load(worklist):
        worklist.save(tmp_path / "list.xlsx")
        return openpyxl.load_workbook(tmp_path / "list.xlsx")

    return save_and_load


def get_cells_by_header(sheet, row):
    return dict(zip((cell.value for cell in sheet[1]), sheet[row], strict=True))


def test_cells_have_types_and_the_columns_of_the_csv(export_workbook):
    worklist = make_claims_worklist(show=["Amount"])
    risky = get_cells_by_header(export_workbook(worklist)["Worklist"], 2)
    assert [*risky, "As of"] == list(read_csv_rows(worklist)[0])
    assert [(risky[name].value, risky[name].number_format) for name in ("Amount", "Overall risk", "Due")] == [
        (1000.5, "General"),
        (0.8, "0%"),
        (datetime(2024, 4, 2, 17, 30), r"yyyy\-mm\-dd\ hh:mm"),
    ]
    assert risky["Days silent"].value == 0.125 and risky["Overdue"].value is None


def test_each_sheet_has_a_frozen_header_filters_and_sufficient_widths(export_workbook):
    workbook = export_workbook(make_claims_worklist(WHAT_IF))
    assert workbook.sheetnames == ["Worklist", "Rules", "What if", "Summary"]
    for sheet in workbook:
        assert sheet.freeze_panes == "B2" and sheet.auto_filter.ref == sheet.dimensions
        for cell in sheet[2]:
            assert sheet.column_dimensions[cell.column_letter].width > len(str(cell.value))
    assert next(workbook["Summary"].iter_rows(2, values_only=True)) == (datetime(2024, 4, 2, 9), 5, 4, 1, 1, 1)


def test_the_second_sheet_has_a_row_per_case_and_rule(export_workbook):
    header, *rows = export_workbook(make_claims_worklist())["Rules"].values
    assert header == ("Case", "Rule", "State", "Chance of breaking it", "Owed", "Due") and len(rows) == 4 * 3
    assert rows[:3] + rows[6:9] == [
        ("risky", "In time", "High risk", 0.75, "Approve or Reject", datetime(2024, 4, 2, 17, 30)),
        ("risky", "Four eyes", "At risk", 0.25, None, None),
        ("risky", "Pay once", "No risk seen", 0, None, None),
        ("late", "In time", "Overdue", 1, "Approve or Reject", datetime(2024, 4, 1, 10)),
        ("late", "Four eyes", "Lost", 1, None, None),
        ("late", "Pay once", "Low risk", 0.05, None, None),
    ]


def test_the_workload_the_risk_factors_and_the_rule_texts(export_workbook):
    workbook = export_workbook(make_annotated_worklist())
    assert list(workbook["Workload"].values) == [
        ("Within 2 d", "Rule or activity", "Expected", "At least (10%)", "At most (90%)"),
        ("Completions", None, 2.5, 1, 4),
        ("Violations", "In time", 0.8, 0, 2),
        ("Events", "Approve", 12.2, 9, 16),
    ]
    assert list(workbook["Risk factors"].values)[1] == ("Amount", 0.105, 1)
    assert get_cells_by_header(workbook["Rules"], 2)["Rule text"].value.startswith("Response[Register")


def test_an_unknown_risk_is_not_written_as_zero(export_workbook):
    assert list(export_workbook(make_edge_case_worklists()["no risk"])["Rules"].values)[2][2:4] == ("Not lost", None)


def test_above_the_pair_limit_rules_without_risk_are_omitted(export_workbook, monkeypatch):
    monkeypatch.setattr(tables, "_MAX_UNFILTERED_PAIRS", 11)
    states = [row[2] for row in export_workbook(make_claims_worklist())["Rules"].values][1:]
    assert len(states) == 7 and "No risk seen" not in states


def test_what_if_has_its_caveat_once(export_workbook):
    workbook = export_workbook(make_claims_worklist(WHAT_IF))
    assert list(workbook["What if"].values)[2] == ("risky", "Reject", 0.2, 0.9, 2, 0.25, 0, 1)
    assert str([list(sheet.values) for sheet in workbook]).count("no proof of cause") == 1


def test_names_are_written_as_strings(export_workbook):
    workbook = export_workbook(make_worklist_from_names(SPECIAL_STRINGS))
    assert {cell.data_type for sheet in workbook for row in sheet for cell in row} == {"s", "n"}
    assert workbook["Worklist"]["B1"].value == "=1+1"
    for cell, name in zip(workbook["Worklist"]["A"][1:], SPECIAL_STRINGS, strict=True):
        assert cell.quotePrefix and name in (cell.value, unescape(cell.value))


def test_text_is_truncated_to_the_cell_limit(export_workbook):
    assert export_workbook(make_worklist_from_names(["😀" * 20_000]))["Worklist"]["A2"].value == "😀" * 16_383 + "…"


def test_exceeding_the_row_limit_raises_an_error(export_workbook, monkeypatch):
    monkeypatch.setattr(xlsx, "_MAX_ROWS", 12)
    with pytest.raises(InputError, match="'Rules' would have 13 rows"):
        export_workbook(make_claims_worklist())


def test_columns_are_named_as_spreadsheets_name_them():
    assert list(map(xlsx._get_column_letter, range(800))) == list(map(get_column_letter, range(1, 801)))


@pytest.mark.parametrize("edge_case", make_edge_case_worklists())
def test_edge_cases_produce_a_valid_workbook(export_workbook, edge_case):
    worklist = make_edge_case_worklists()[edge_case]
    assert export_workbook(worklist)["Worklist"].max_row == len(worklist.cases) + 1


@pytest.mark.skipif(not shutil.which("soffice"), reason="no LibreOffice")
def test_libreoffice_shows_the_names_as_they_are(tmp_path):
    names = [name for name in SPECIAL_STRINGS if name.isprintable()]
    make_worklist_from_names(names).save(tmp_path / "list.xlsx")
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    command = ["soffice", profile, "--headless", "--convert-to", "csv:Text - txt - csv (StarCalc):9,,76", "list.xlsx"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert [line.split("\t")[0] for line in (tmp_path / "list.csv").read_text("utf-8").splitlines()[1:]] == names


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (date(1, 1, 1), "0001-01-01"),
        (date(1899, 12, 30), "1899-12-30"),
        (datetime(1899, 12, 31, 23, 59), "1899-12-31 23:59"),
        (date(1900, 1, 1), datetime(1900, 1, 1)),
        (datetime(1900, 2, 28, 18), datetime(1900, 2, 28, 18)),
        (date(1900, 3, 1), datetime(1900, 3, 1)),
        (date(9999, 12, 31), datetime(9999, 12, 31)),
    ],
)
def test_an_early_date_is_correct_or_text(value, expected):
    content = xlsx.build_workbook({"Dates": [xlsx.Column("Born", [value])]})
    assert openpyxl.load_workbook(io.BytesIO(content))["Dates"]["A2"].value == expected
