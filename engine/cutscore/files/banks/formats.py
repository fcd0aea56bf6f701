"""Get a bank's table out of a file, including the formats that are not quite tables.

Those are flexMIRT's, which has no header, and BILOG-MG's and PARSCALE's, of fixed width.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from cutscore.files.banks.columns import role_of, weigh_header
from cutscore.files.banks.layouts import PARAMETER_NAMES
from cutscore.files.banks.winsteps import is_ifile, read_ifile
from cutscore.files.sheets import (
    WORKBOOK_SUFFIXES,
    Line,
    Sheet,
    read_head,
    read_lines,
    with_row_names,
)
from cutscore.files.table import TextTable, find_small_sheet, refuse_large_file, refuse_sparse
from cutscore_schemas.cells import cell_text
from cutscore_schemas.design.bank_source import BankSource
from cutscore_schemas.errors import CutscoreError, refuse

FLEXMIRT_COLUMNS = ["type", "label", "group", "factors", "model", "cats"]

_NOT_TEXT = re.compile("[\0\ud800-\udfff]")  # JSON can spell these, but no file holds them

FIELD_WIDTH = 10
PARSCALE_FIRST_PARTIAL_CREDIT = 5  # its model codes below this are graded

_FIELD = r"(?:[ \d-]{4}\.\d{5}|\*{10})"  # Fortran's F10.5, which overflows into asterisks
_BILOG_COUNTS = re.compile(r"[ \d]{3}\d([ \d]{3}\d)")  # of subtests, and of items
_BILOG_ITEM = re.compile(rf"(.{{8}})(.{{8}})({_FIELD}{{10}}).*")
_PARSCALE_TEST = re.compile(r".{8}[ \d]{4}\d([ \d]{4}\d)    (\d)(?:[ \d]{4}\d){2}")
_PARSCALE_ITEM = re.compile(rf"(.{{8}})([ \d]{{4}}\d)(.{{4}})({_FIELD}{{6}})")
_PARSCALE_CATEGORIES = re.compile(rf"{_FIELD}+")

_FIXED_WIDTH = "The file has fields of fixed width."
QUESTIONS = (
    "these are questions, with no parameters. A bank comes from calibrating their answers: give "
    "those to `cutscore calibrate`"
)

# A table, its layout where the form of the file tells it, and notes on the file.
BankTable = tuple[TextTable, str | None, list[str]]


def read_bank_table(path: Path, source: BankSource, sfile: Path | None) -> BankTable:
    """Read a file of any known form as a table."""

    def weigh(cells: list[str]) -> int:
        return (
            1 if _is_flexmirt(cells) else 2 * weigh_header(cells, source.columns, PARAMETER_NAMES)
        )

    is_text = path.is_file() and path.suffix.lower() not in WORKBOOK_SUFFIXES
    head = read_head(path) if is_text else []
    if re.search(
        r"(?m)^\s*(<\?xml[^>]*>\s*)?<(quiz|assessmentItem|questestinterop)\b", "".join(head)
    ):
        raise CutscoreError(f"{path}: ", QUESTIONS)
    if _has(head, _BILOG_COUNTS) and _has(head, _BILOG_ITEM):
        return _read_bilog(path), "bilog", [_FIXED_WIDTH]
    if _has(head, _PARSCALE_TEST) and _has(head, re.compile(r"\s*GROUP.*")):
        return _read_parscale(path), "parscale", [_FIXED_WIDTH]
    sheet = find_small_sheet(path, weigh, source.sheet, source.title_rows or 0)
    if sheet is None or not sheet.weight or sheet.separator == " ":
        _refuse_printed_output(path, "".join(head).upper())
    if sheet is None:
        raise CutscoreError(f"{path}: found no header row such as id,a,b,c; add one")
    notes = [f"The file is {sheet.description}."]
    if _is_flexmirt(sheet.first[1]):
        return _flexmirt(sheet), "flexmirt", notes
    if source.layout == "winsteps" or is_ifile(sheet):
        return read_ifile(sheet, source, sfile, notes), "winsteps", notes
    has_ids = "id" in map(role_of, sheet.first[1])
    return TextTable.under(with_row_names(sheet, has_ids)), None, notes


def table_of_items(items: Sequence[Mapping[str, Any]]) -> TextTable:
    """Make a table of `bank.items`. A list under `b` is thresholds; another is joined by `;`."""
    source, flat = "bank.items", [dict(_flatten(item)) for item in items]
    refuse(
        [
            f"{source}, row {number}, column {name!s:.40}: expected a number or text"
            for number, record in enumerate(flat, 1)
            for name, value in record.items()
            if not _is_cell(value)
        ]
    )
    names = list(dict.fromkeys(name for record in flat for name in record))
    refuse_sparse(source, len(names), flat)
    rows = ([cell_text(record.get(name)) for name in names] for record in flat)
    return TextTable.checked(source, list(map(cell_text, names)), enumerate(rows, 1))


def _flatten(record: Mapping[str, Any]) -> Iterable[tuple[str, Any]]:
    for name, given in record.items():
        value = given.tolist() if hasattr(given, "tolist") else given
        if not isinstance(value, list | tuple) or not all(map(_is_cell, value)):
            yield name, value
        elif name.lower() == "b":
            yield from ((f"b{k}", threshold) for k, threshold in enumerate(value, 1))
        else:
            yield name, ";".join(map(cell_text, value))


def _is_cell(value: object) -> bool:
    if isinstance(value, str):
        return not _NOT_TEXT.search(value)
    return not isinstance(value, dict | list | tuple | set | bytes)


def _refuse_printed_output(path: Path, head: str) -> None:
    if "FLEXMIRT(R)" in head:
        raise CutscoreError(f"{path}: this is flexMIRT's printed output; give its -prm.txt file")
    if path.suffix.lower() == ".par" or "BILOG" in head or "PARSCALE" in head:
        raise CutscoreError(
            f"{path}: not a parameter file as BILOG-MG or PARSCALE saves one; give the .PAR file "
            "unedited, or export a table such as id,a,b,c"
        )


def _is_flexmirt(cells: list[str]) -> bool:
    return (
        cells[0] == "1"
        and all(re.fullmatch(r"[1-9]\d?", code) for code in cells[2:6])
        and any("." in cell or "," in cell for cell in cells[6:])
    )


def _flexmirt(sheet: Sheet) -> TextTable:
    # A damaged first item must not pass for a title.
    above = [line for line in sheet.above if sum(map(bool, line[1])) > len(FLEXMIRT_COLUMNS)]
    lines = [line for line in (*above, *sheet.lines()) if line[1][0] != "0"]  # 0 starts a group
    refuse(
        [
            f"{sheet.path}, row {number}: not an item as flexMIRT writes one"
            for number, cells in lines
            if not _is_flexmirt(cells)
        ]
    )
    if (factors := max(int(cells[3]) for _, cells in lines)) > 1:
        raise CutscoreError(f"{sheet.path}: has {factors} dimensions; only one is supported")
    if len({cells[2] for _, cells in lines}) > 1:
        raise CutscoreError(f"{sheet.path}: holds several groups; keep the rows of one")
    count = max(len(cells) for _, cells in lines) - len(FLEXMIRT_COLUMNS)
    names = ["label", "model", "cats", *(f"par{k + 1}" for k in range(count))]
    rows = ((number, [cells[1], *cells[4:]]) for number, cells in lines)
    return TextTable.checked(str(sheet.path), names, rows)


def _read_bilog(path: Path) -> TextTable:
    """Read each item's name and subtest, then five pairs of an estimate and its standard error."""
    counts, lines = _from_first_item(path, _BILOG_COUNTS, _BILOG_ITEM)
    rows: list[Line] = []
    for number, line in lines:
        if not (item := _BILOG_ITEM.fullmatch(line)):
            raise CutscoreError(f"{path}, row {number}: not an item as BILOG-MG writes one")
        _, _, a, se_a, b, se_b, _, _, c, _ = _fields(item[3])
        rows.append((number, [cell_text(item[1]), cell_text(item[2]), a, b, c, se_a, se_b]))
    _refuse_missing_items(path, rows, counts[1])
    return TextTable.checked(
        str(path), ["item", "subtest", "slope", "threshold", "asymptote", "se_a", "se_b"], rows
    )


def _read_parscale(path: Path) -> TextTable:
    """Read each block: a line for each item, then its category parameters and their errors."""
    test, lines = _from_first_item(path, _PARSCALE_TEST, _PARSCALE_ITEM)
    refuse(
        [
            f"{path}, row {number}: not a line of PARSCALE's first test and group; keep only those"
            for number, line in lines
            if not (_PARSCALE_ITEM.fullmatch(line) or _PARSCALE_CATEGORIES.fullmatch(line))
        ][:1]
    )
    runs = [list(run) for _, run in groupby(lines, lambda line: _has([line[1]], _PARSCALE_ITEM))]
    rows: list[Line] = []
    for items, after in zip(runs[::2], [*runs[1::2], []], strict=False):
        categories = _fields("".join(line for _, line in after))
        for number, line in items:
            place = f"{path}, row {number}"
            rows.append((number, _parscale_item(place, line, categories, int(test[2]))))
    _refuse_missing_items(path, rows, test[1])
    names = ["item", "block", "model", "slope", "location", "guessing", "se_a", "se_b"]
    names += [f"tau{k + 1}" for k in range(max(len(cells) for _, cells in rows) - len(names))]
    return TextTable.checked(str(path), names, rows)


def _parscale_item(place: str, line: str, categories: list[str], code: int) -> list[str]:
    block, count, name, fields = _PARSCALE_ITEM.findall(line)[0]
    steps = categories[: len(categories) // 2]
    if len(categories) != 2 * int(count.split()[-1]) or len(steps) < 2:
        raise CutscoreError(
            f"{place}: its block lacks the parameters of {count.strip()} categories"
        )
    model = "GRM" if code < PARSCALE_FIRST_PARTIAL_CREDIT else "GPCM"
    filler = steps.pop(-1 if model == "GRM" else 0)
    if len(steps) == 1 and not steps[0].strip("-0."):
        model, steps = "", []
    if filler.strip("-0.") or (steps and code % 2 == 0):
        raise CutscoreError(
            f"{place}: model code {code} is read only with a location for each item; "
            "export a table such as id,model,a,b1,b2"
        )
    a, se_a, location, se_location, c, _ = _fields(fields)
    return [cell_text(name), cell_text(block), model, a, location, c, se_a, se_location, *steps]


def _from_first_item(
    path: Path, heading: re.Pattern[str], item: re.Pattern[str]
) -> tuple[re.Match[str], list[tuple[int, str]]]:
    """Give the heading's match, and the numbered lines that hold anything from the first item."""
    refuse_large_file(path)
    lines = [(n, line.rstrip()) for n, line in enumerate(read_lines(path), 1) if line.strip()]
    first = next((at for at, (_, line) in enumerate(lines) if item.fullmatch(line)), 0)
    for _, line in lines[:first]:
        if match := heading.fullmatch(line):
            return match, lines[first:]
    raise CutscoreError(f"{path}: found no items under its heading")


def _refuse_missing_items(path: Path, rows: list[Line], count: str) -> None:
    if len(rows) < (stated := int(count.split()[-1])):
        raise CutscoreError(f"{path}: its heading says {stated} items, but it has {len(rows)}")


def _has(lines: Iterable[str], pattern: re.Pattern[str]) -> bool:
    return any(pattern.fullmatch(line.rstrip()) for line in lines)


def _fields(text: str) -> list[str]:
    return [text[at : at + FIELD_WIDTH].strip() for at in range(0, len(text), FIELD_WIDTH)]
