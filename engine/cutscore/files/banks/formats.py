"""Get a bank's table out of a file, including the formats that are not quite tables.

Those are flexMIRT's, which has no header, and BILOG-MG's and PARSCALE's, of fixed width.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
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
from cutscore_schemas.errors import Confirmation, CutscoreError, refuse

FLEXMIRT_CODES = 6  # before the parameters: type, label, group, factors, model and categories
PARSCALE_FIRST_PARTIAL_CREDIT = 5  # its model codes below this are graded

_NOT_TEXT = re.compile("[\0\ud800-\udfff]")  # JSON can spell these, but no file holds them
_FIELD = r"(?:[ \d-]{4}\.\d{5}|\*{10})"  # Fortran's F10.5, which overflows into asterisks
_BILOG_COUNTS = re.compile(r"[ \d]{3}\d([ \d]{3}\d)")  # of subtests, and of items
_BILOG_ITEM = re.compile(rf"(.{{8}})(.{{8}})({_FIELD}{{10}}).*")
_PARSCALE_TEST = re.compile(r".{8}[ \d]{4}\d([ \d]{4}\d)    (\d)(?:[ \d]{4}\d){2}")
_PARSCALE_ITEM = re.compile(rf"(.{{8}})([ \d]{{4}}\d)(.{{4}})({_FIELD}{{6}})")

QUESTIONS = (
    "these are questions, with no parameters. A bank comes from calibrating their answers: give "
    "those to `cutscore calibrate`"
)
# What the name and the top of a file that holds no table may show it to be.
_NO_TABLES = {
    "<(quiz|assessmentItem|questestinterop)[ >]": QUESTIONS,
    r"flexMIRT\(R\)": "this is flexMIRT's printed output; give its -prm.txt file",
    r"^\.par\b|BILOG|PARSCALE": "not a parameter file as BILOG-MG or PARSCALE saves one; give the "
    ".PAR file unedited, or export a table such as id,a,b,c",
}


def read_bank_table(
    path: Path, source: BankSource, sfile: Path | None
) -> tuple[TextTable, str | None, list[str]]:
    """Give a file's table, its layout where the form of the file tells it, and notes on it."""

    def weigh(row: list[str]) -> int:
        return 1 if _is_flexmirt(row) else 2 * weigh_header(row, source.columns, PARAMETER_NAMES)

    is_text = path.is_file() and path.suffix.lower() not in WORKBOOK_SUFFIXES
    head = [line.rstrip() for line in read_head(path)] if is_text else []
    for layout, heading, item, read in (
        ("bilog", _BILOG_COUNTS, _BILOG_ITEM, _bilog),
        ("parscale", _PARSCALE_TEST, _PARSCALE_ITEM, _parscale),
    ):
        if any(map(item.fullmatch, head)) and any(found := list(map(heading.fullmatch, head))):
            refuse_large_file(path)
            lines = [line for line in enumerate(map(str.rstrip, read_lines(path)), 1) if line[1]]
            first = next(at for at, (_, text) in enumerate(lines) if item.fullmatch(text))
            table = read(path, lines[first:], counts := next(filter(None, found)))
            if (size := len(table.numbers)) < (stated := int(counts[1].split()[-1])):
                raise CutscoreError(f"{path}: its heading says {stated} items, but it has {size}")
            return table, layout, ["The file has fields of fixed width."]
    sheet = find_small_sheet(path, weigh, source.sheet, source.title_rows or 0)
    for sign, cause in _NO_TABLES.items():
        is_table = sheet and sheet.weight and sheet.separator != " "
        if not is_table and re.search(f"(?i){sign}", " ".join([path.suffix, *head])):
            raise CutscoreError(f"{path}: {cause}")
    if sheet is None:
        raise CutscoreError(f"{path}: found no header row such as id,a,b,c; add one")
    notes: list[str] = [Confirmation(f"The file is {sheet.description}.")]
    if _is_flexmirt(sheet.first[1]):
        return _flexmirt(sheet), "flexmirt", notes
    if source.layout == "winsteps" or is_ifile(sheet):
        return read_ifile(sheet, source, sfile, notes), "winsteps", notes
    return TextTable.under(with_row_names(sheet, "id" in map(role_of, sheet.first[1]))), None, notes


def table_of_items(items: Sequence[Mapping[str, Any]]) -> TextTable:
    """Make a table of `bank.items`. A list under `b` is thresholds; another is joined by `;`."""
    flat = [dict(_cells_of(item, number)) for number, item in enumerate(items, 1)]
    names = list(dict.fromkeys(name for record in flat for name in record))
    refuse_sparse("bank.items", len(names), flat)
    rows = ([record.get(name, "") for name in names] for record in flat)
    return TextTable.checked("bank.items", list(map(cell_text, names)), enumerate(rows, 1))


def _cells_of(record: Mapping[str, Any], number: int) -> Iterator[tuple[str, str]]:
    for name, given in record.items():
        value = given.tolist() if hasattr(given, "tolist") else given
        parts = value if isinstance(value, list | tuple) else [value]
        is_nested = any(isinstance(part, dict | list | tuple | set | bytes) for part in parts)
        if is_nested or _NOT_TEXT.search(text := ";".join(map(cell_text, parts))):
            place = f"bank.items, row {number}, column {name!s:.40}"
            raise CutscoreError(f"{place}: expected a number or text")
        if name.lower() == "b" and parts is value:
            yield from ((f"b{k}", cell_text(threshold)) for k, threshold in enumerate(value, 1))
        else:
            yield name, text


def _is_flexmirt(cells: list[str]) -> bool:
    has_codes = cells[0] == "1" and all(re.fullmatch(r"[1-9]\d?", code) for code in cells[2:6])
    return has_codes and any("." in cell or "," in cell for cell in cells[FLEXMIRT_CODES:])


def _flexmirt(sheet: Sheet) -> TextTable:
    # A damaged first item must not pass for a title.
    above = [line for line in sheet.above if sum(map(bool, line[1])) > FLEXMIRT_CODES]
    lines = [line for line in (*above, *sheet.lines()) if line[1][0] != "0"]  # 0 starts a group
    damaged = (number for number, cells in lines if not _is_flexmirt(cells))
    refuse([f"{sheet.path}, row {n}: not an item as flexMIRT writes one" for n in damaged])
    if (factors := max(int(cells[3]) for _, cells in lines)) > 1:
        raise CutscoreError(f"{sheet.path}: has {factors} dimensions; only one is supported")
    if len({cells[2] for _, cells in lines}) > 1:
        raise CutscoreError(f"{sheet.path}: holds several groups; keep the rows of one")
    rows = [(number, [cells[1], *cells[4:]]) for number, cells in lines]
    return _table(sheet.path, "label model cats", "par", rows)


def _bilog(path: Path, lines: list[tuple[int, str]], _: re.Match[str]) -> TextTable:
    """Read each item's name and subtest, then five pairs of an estimate and its standard error."""
    rows: list[Line] = []
    for number, line in lines:
        if not (item := _BILOG_ITEM.fullmatch(line)):
            raise CutscoreError(f"{path}, row {number}: not an item as BILOG-MG writes one")
        a, se_a, b, se_b, _dispersion, _se, c = _fields(item[3])[2:9]
        rows.append((number, [cell_text(item[1]), cell_text(item[2]), a, b, c, se_a, se_b]))
    return _table(path, "item subtest slope threshold asymptote se_a se_b", "", rows)


def _parscale(path: Path, lines: list[tuple[int, str]], test: re.Match[str]) -> TextTable:
    """Read each block: a line for each item, then its category parameters and their errors."""
    rows, code, categories = list[Line](), int(test[2]), list[str]()
    after: dict[int, list[str]] = {}  # each item's row → the fields that end its block
    for number, line in lines:
        if item := _PARSCALE_ITEM.fullmatch(line):
            categories = [] if categories else categories  # a new block begins
            rows.append((number, list(item.groups())))
            after[number] = categories
        elif re.fullmatch(f"{_FIELD}+", line):
            categories += _fields(line)
        else:
            cause = "not a line of PARSCALE's first test and group; keep only those"
            raise CutscoreError(f"{path}, row {number}: {cause}")
    for number, cells in rows:
        block, count, name, fields = cells
        place, steps = f"{path}, row {number}", after[number][: len(after[number]) // 2]
        if len(after[number]) != 2 * (stated := int(count.split()[-1])) or stated < 2:
            raise CutscoreError(f"{place}: its block lacks the parameters of {stated} categories")
        model = "GRM" if code < PARSCALE_FIRST_PARTIAL_CREDIT else "GPCM"
        filler = steps.pop(-1 if model == "GRM" else 0)
        if len(steps) == 1 and not steps[0].strip("-0."):
            model, steps = "", []
        if filler.strip("-0.") or (steps and code % 2 == 0):
            cause = f"model code {code} is read only with a location for each item"
            raise CutscoreError(f"{place}: {cause}; export a table such as id,model,a,b1,b2")
        a, se_a, location, se_b, c, _ = _fields(fields)
        cells[:] = cell_text(name), cell_text(block), model, a, location, c, se_a, se_b, *steps
    return _table(path, "item block model slope location guessing se_a se_b", "tau", rows)


def _table(path: Path, heading: str, stem: str, rows: list[Line]) -> TextTable:
    """Make a table whose columns after those of `heading` are numbered, as tau1, tau2, … are."""
    names, width = heading.split(), max(len(cells) for _, cells in rows)
    names += [f"{stem}{k + 1}" for k in range(width - len(names))]
    return TextTable.checked(str(path), names, rows)


def _fields(text: str) -> list[str]:
    return [field.strip() for field in re.findall(_FIELD, text)]
