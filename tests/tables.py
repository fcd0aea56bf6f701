"""One table, saved in each of the ways that people save tables."""

import csv
import io
import re

from openpyxl import Workbook


def _text(rows, cell=str, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(map(cell, row) for row in rows)
    return text.getvalue()


def _decimal_comma(cell):
    return cell.replace(".", ",") if re.fullmatch(r"-?\d+\.\d+", cell) else cell


def _spaced(rows, gap):
    return [row for filled in rows for row in (gap, filled)] + [gap]


STYLES = {
    "plain": _text,
    "windows": lambda rows: "\ufeff" + _text(rows, lineterminator="\r\n"),
    "old mac": lambda rows: _text(rows, lineterminator="\r"),
    "tabs": lambda rows: _text(rows, delimiter="\t"),
    "spaces": lambda rows: _text(rows, delimiter=" ", quoting=csv.QUOTE_ALL),
    "semicolons": lambda rows: _text(rows, _decimal_comma, delimiter=";"),
    "quoted decimal commas": lambda rows: _text(rows, _decimal_comma),
    "stray spaces": lambda rows: _text(rows, lambda cell: f" {cell}\xa0 "),
    "space before quotes": lambda rows: _text(rows, quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "upper-case header": lambda rows: _text([[name.upper() for name in rows[0]], *rows[1:]]),
    "empty lines": lambda rows: _text(_spaced(rows, [])),
    "empty rows": lambda rows: _text(_spaced(rows, [""] * len(rows[0]))),
    "title": lambda rows: _text([["Item response data"], [], *rows]),
    "trailing separator": lambda rows: _text([*row, ""] for row in rows),
    "workbook": None,
}


def save(folder, rows, style="plain"):
    if style == "workbook":
        return save_workbook(folder, Notes=[["Calibrated in May"]], Items=[[], *rows])
    (folder / "table.csv").write_bytes(STYLES[style](rows).encode())
    return folder / "table.csv"


def save_workbook(folder, **sheets):
    """Numbers are stored as numbers, as a spreadsheet would."""
    book = Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append([float(c) if re.fullmatch(r"-?\d(\.\d+)?", c) else c for c in row])
    book.save(folder / "table.xlsx")
    return folder / "table.xlsx"


def rows_of(text):
    return list(csv.reader(text.split()))
