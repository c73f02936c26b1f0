"""A workbook of plain tables, each with typed cells, a frozen header, filters and fitted column widths.

The XML is written here: a worklist of 10,000 cases takes 0.7 CPU seconds, against 4.8 with XlsxWriter and over 5 with
openpyxl.
"""

import io
import re
from collections.abc import Mapping, Sequence
from datetime import date, datetime
from functools import cache
from typing import NamedTuple
from xml.sax.saxutils import escape
from zipfile import ZIP_DEFLATED, ZipFile

from hf_ltl.errors import InputError
from hf_ltl.reports.extra_columns import CellValue
from hf_ltl.reports.formatting import format_time
from hf_ltl.reports.time_formatting import to_local_epoch_seconds

# Indices into `cellXfs` in `_STYLES`.
GENERAL, PERCENT_FORMAT, DECIMAL_FORMAT, _DATE, _TIME, _TEXT, _HEADER = range(7)

# Excel's limits
_MAX_ROWS = 1_048_576
_MAX_TEXT_LENGTH = 32_767  # in UTF-16 code units
_MAX_WIDTH = 60
_UNIX_EPOCH_SERIAL = 25_569
_MIN_YEAR = 1900  # Excel has no earlier dates
_SERIAL_OF_MARCH_1900 = 61
# A character that XML forbids, or an underscore that would start an escape sequence.
_ESCAPED_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")

_SCHEMAS = "http://schemas.openxmlformats.org"
_MAIN = f'xmlns="{_SCHEMAS}/spreadsheetml/2006/main"'
_RELATIONS = f"{_SCHEMAS}/officeDocument/2006/relationships"
_TYPES = "application/vnd.openxmlformats-"
_NUMBER_STYLES = [(0, "right"), (9, "right"), (4, "right"), (164, "left"), (165, "left")]
_NUMBER_STYLE_XML = """<xf numFmtId="{}" fontId="0" fillId="0" xfId="0" applyNumberFormat="1" applyAlignment="1">
<alignment horizontal="{}" indent="1"/></xf>"""
# A quote prefix keeps text from becoming a formula or a number even when somebody edits the cell.
_STYLES = f"""<styleSheet {_MAIN}>
<numFmts count="2"><numFmt numFmtId="164" formatCode="yyyy\\-mm\\-dd"/>
<numFmt numFmtId="165" formatCode="yyyy\\-mm\\-dd\\ hh:mm"/></numFmts>
<fonts count="2"><font><sz val="11"/><name val="Calibri"/><family val="2"/></font>
<font><b/><sz val="11"/><color rgb="FFFFFFFF"/><name val="Calibri"/><family val="2"/></font></fonts>
<fills count="3"><fill><patternFill patternType="none"/></fill><fill><patternFill patternType="gray125"/></fill>
<fill><patternFill patternType="solid"><fgColor rgb="FF24405F"/></patternFill></fill></fills>
<borders count="1"><border/></borders>
<cellStyleXfs count="1"><xf numFmtId="0" fontId="0" fillId="0" borderId="0"/></cellStyleXfs>
<cellXfs count="7">
{"".join(_NUMBER_STYLE_XML.format(number, side) for number, side in _NUMBER_STYLES)}
<xf numFmtId="0" fontId="0" fillId="0" xfId="0" quotePrefix="1" applyAlignment="1">
<alignment horizontal="left" indent="1"/></xf>
<xf numFmtId="0" fontId="1" fillId="2" xfId="0" quotePrefix="1" applyFont="1" applyFill="1" applyAlignment="1">
<alignment horizontal="left" vertical="center" wrapText="1" indent="1"/></xf></cellXfs>
<cellStyles count="1"><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles>
<dxfs count="2">
<dxf><font><color rgb="FFA3211A"/></font><fill><patternFill><bgColor rgb="FFFDE7E4"/></patternFill></fill></dxf>
<dxf><font><color rgb="FF7A4B00"/></font><fill><patternFill><bgColor rgb="FFFFF1D0"/></patternFill></fill></dxf>
</dxfs></styleSheet>"""


class Column(NamedTuple):
    header: str
    values: Sequence[CellValue]
    number_format: int = GENERAL
    highlight_prefixes: Sequence[str] = ()  # a cell that begins with the first is red, and with the second amber


def build_workbook(sheets: Mapping[str, Sequence[Column]]) -> bytes:
    """Serialize the columns of each sheet as an .xlsx file. Raise `InputError` above Excel's row limit."""
    strings: dict[str, int] = {}
    parts = {
        f"sheet{n}.xml": ("worksheet", _serialize_sheet(name, columns, strings))
        for n, (name, columns) in enumerate(sheets.items(), 1)
    }
    parts["styles.xml"] = "styles", _STYLES
    parts["sharedStrings.xml"] = "sharedStrings", f"<sst {_MAIN}>{''.join(map(_serialize_string, strings))}</sst>"
    links = _serialize_relationships({name: kind for name, (kind, _) in parts.items()})
    parts["workbook.xml"] = "sheet.main", _serialize_workbook(sheets)
    types = "".join(
        f'<Override PartName="/xl/{name}" ContentType="{_TYPES}officedocument.spreadsheetml.{kind}+xml"/>'
        for name, (kind, _) in parts.items()
    )
    files = {
        "[Content_Types].xml": f'<Types xmlns="{_SCHEMAS}/package/2006/content-types">'
        f'<Default Extension="rels" ContentType="{_TYPES}package.relationships+xml"/>'
        f'<Default Extension="xml" ContentType="application/xml"/>{types}</Types>',
        "_rels/.rels": _serialize_relationships({"xl/workbook.xml": "officeDocument"}),
        "xl/_rels/workbook.xml.rels": links,
        **{f"xl/{name}": xml for name, (_, xml) in parts.items()},
    }
    buffer = io.BytesIO()
    with ZipFile(buffer, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        for name, xml in files.items():
            archive.writestr(name, f'<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n{xml}')
    return buffer.getvalue()


def _serialize_workbook(sheets: Mapping[str, Sequence[Column]]) -> str:
    names = "".join(f'<sheet name="{name}" sheetId="{n}" r:id="rId{n}"/>' for n, name in enumerate(sheets, 1))
    filters = "".join(
        f'<definedName name="_xlnm._FilterDatabase" localSheetId="{index}" hidden="1">'
        f"'{name}'!$A$1:${_get_column_letter(len(columns) - 1)}${len(columns[0].values) + 1}</definedName>"
        for index, (name, columns) in enumerate(sheets.items())
    )
    return (
        f'<workbook {_MAIN} xmlns:r="{_RELATIONS}"><bookViews><workbookView/></bookViews>'
        f"<sheets>{names}</sheets><definedNames>{filters}</definedNames></workbook>"
    )


def _serialize_relationships(targets: Mapping[str, str]) -> str:
    links = "".join(
        f'<Relationship Id="rId{n}" Type="{_RELATIONS}/{kind}" Target="{target}"/>'
        for n, (target, kind) in enumerate(targets.items(), 1)
    )
    return f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">{links}</Relationships>'


def _serialize_sheet(name: str, columns: Sequence[Column], strings: dict[str, int]) -> str:
    row_count = len(columns[0].values) + 1
    if row_count > _MAX_ROWS:
        raise InputError(
            f"the sheet {name!r} would have {row_count:,} rows, and Excel's limit is {_MAX_ROWS:,}. Write .csv"
        )
    numbers = list(map(str, range(1, row_count + 1)))
    area = f"A1:{_get_column_letter(len(columns) - 1)}{row_count}"
    starts = ['<row r="1" ht="34" customHeight="1">', *(f'<row r="{row}">' for row in numbers[1:])]
    xml_fragments = [starts]
    for index, column in enumerate(columns):
        xml_fragments += [
            [f'<c r="{_get_column_letter(index)}'] * row_count,
            numbers,
            _serialize_cells(column, strings),
        ]
    rows = "</row>".join(map("".join, zip(*xml_fragments, strict=True)))
    widths = "".join(
        f'<col min="{n}" max="{n}" width="{_compute_column_width(column)}" customWidth="1"/>'
        for n, column in enumerate(columns, 1)
    )
    highlights = "".join(
        f'<conditionalFormatting sqref="{cell}2:{cell}{row_count}"><cfRule type="expression" dxfId="{index}" '
        f'priority="{index + 1}">'
        f'<formula>LEFT({cell}2,{len(prefix)})="{prefix}"</formula></cfRule></conditionalFormatting>'
        for cell, column in zip(map(_get_column_letter, range(len(columns))), columns, strict=True)
        for index, prefix in enumerate(column.highlight_prefixes if row_count > 1 else ())
    )
    return (
        f'<worksheet {_MAIN}><sheetPr><pageSetUpPr fitToPage="1"/></sheetPr><dimension ref="{area}"/>'
        '<sheetViews><sheetView workbookViewId="0">'
        '<pane xSplit="1" ySplit="1" topLeftCell="B2" activePane="bottomRight" state="frozen"/></sheetView>'
        f"</sheetViews><cols>{widths}</cols><sheetData>{rows}</row></sheetData>"
        f'<autoFilter ref="{area}"/>{highlights}'
        f'<pageSetup orientation="landscape" fitToWidth="{1 + len(columns) // 12}" fitToHeight="0"/></worksheet>'
    )


def _serialize_cells(column: Column, strings: dict[str, int]) -> list[str]:
    """Return the XML that follows each cell's reference, header first. It is cached for equal values."""

    def serialize_text(value: str, style: int) -> str:
        return f'" s="{style}" t="s"><v>{strings.setdefault(value, len(strings))}</v></c>'

    @cache
    def serialize_cell(value: CellValue) -> str:
        if value is None or value == "":
            return '"/>'
        if isinstance(value, str):
            return serialize_text(value, _TEXT)
        if isinstance(value, date) and value.year < _MIN_YEAR:
            return serialize_text(format_time(value), _TEXT)
        if isinstance(value, date):
            style = _TIME if isinstance(value, datetime) else _DATE
            return f'" s="{style}"><v>{_compute_date_serial(value)}</v></c>'
        return f'" s="{column.number_format}"><v>{value}</v></c>'

    return [serialize_text(column.header, _HEADER), *map(serialize_cell, column.values)]


def _compute_date_serial(value: date) -> float:
    """Return Excel's day number for a date from 1900 on. Excel counts a 29 February 1900, which did not exist."""
    serial = _UNIX_EPOCH_SERIAL + to_local_epoch_seconds(value) / 86_400
    return serial - 1 if serial < _SERIAL_OF_MARCH_1900 else serial


def _serialize_string(text: str) -> str:
    units = text.encode("utf-16-le")
    if len(units) > 2 * _MAX_TEXT_LENGTH:
        text = units[: 2 * _MAX_TEXT_LENGTH - 2].decode("utf-16-le", "ignore") + "…"
    text = _ESCAPED_CHARACTER.sub(lambda match: f"_x{ord(match[0]):04X}_", escape(text))
    return f'<si><t xml:space="preserve">{text}</t></si>'


def _compute_column_width(column: Column) -> int:
    """Return the width in characters. The header wraps to two lines, next to the filter button."""
    header = max(len(column.header) // 2 + 3, *map(len, column.header.split() or [""])) + 2
    return min(max([header, *map(len, map(str, set(column.values)))]) + 3, _MAX_WIDTH)


def _get_column_letter(index: int) -> str:
    if index < 0:
        return ""
    return _get_column_letter(index // 26 - 1) + chr(ord("A") + index % 26)
