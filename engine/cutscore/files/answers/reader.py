"""Read real answers: find their table or their strings, and tell its shape."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from cutscore.files import sheets
from cutscore.files.answers.long import is_long, read_long
from cutscore.files.answers.moodle import as_scores, is_moodle, question_of
from cutscore.files.answers.reading import NO_SCORE, Reading, Scorer, code_of, column_headed
from cutscore.files.answers.wide import item_column, read_wide, turned
from cutscore.files.blocks import BLOCK_CELLS, Blocks, parquet_blocks, sheet_blocks
from cutscore.files.table import Coded, TextTable, frame_table, its_columns
from cutscore_schemas.cells import cell_text
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.study.responses import AnswerSettings, Responses

PARQUET_SUFFIXES = {".parquet", ".pq"}

# How well a row would start the table. A header of item ids weighs more for each id.
SCORES, SCORES_FOR_BANK, HEADER, LONG_HEADER = 1, 2, 3, 10**9
MOST_LINES = 0.8  # of those in the head, from the first string on, must hold one

_PADDING = f'{sheets.SEPARATORS}"\n\xa0'
_CODES = re.compile(r"[\d.*?_ -]")
_STRING = re.compile(r"(?=.*[\d.*?-])[\w.*?-]+")
# An id and a space; or one cell and a separator; or a star, after a letter that shows it is an id.
_LABEL = re.compile(r'([^\t]*[^,;|\s])\s++"?|([^,;|\t]*)[,;|\t] *"?|(\d*+[^\W\d]\w*)\*| *"?')

Cut = Callable[[str], tuple[str, str] | None]  # gives a line's id and its string, if it has one


def read_responses(
    source: Any, bank: Bank, settings: AnswerSettings | None = None, name: str = "answers"
) -> Responses:
    """Read answers to a bank's items from a file, or from a table in memory called `name`."""
    tops = dict(zip(bank.ids, bank.top_scores.tolist(), strict=True))
    reading = Reading(tops, Scorer(settings or AnswerSettings(), max(tops.values())))
    return read_answers(open_answers(source, name, reading), reading)


def read_answers(blocks: Blocks, reading: Reading) -> Responses:
    """Read the first shape that fits. Strings, and scores with no header, are opened as wide."""
    head = blocks.head = replace(blocks.head, names=_as_numbered(blocks.head.names, reading))
    if is_long(reading.headings(head), reading):
        return read_long(blocks, reading)
    if (ids_at := item_column(head, reading)) is not None:
        return read_wide(Blocks(head.source, [turned(blocks.whole(), ids_at, reading)]), reading, 0)
    if is_moodle(head.names, reading):
        table, id_column = as_scores(blocks.whole(), reading)
        return read_wide(Blocks(head.source, [table]), reading, id_column)
    if reading.tops and not any(map(reading.item, head.names)):
        raise _no_answers(head.source, reading, head.names, len(head.numbers))
    return read_wide(blocks, reading)


def _as_numbered(names: list[str], reading: Reading) -> list[str]:
    """Take R's V1, V2, … for the items 1, 2, …, if those are all the columns and all the items."""
    numbers = [name.removeprefix("V") for name in names]
    is_matrix = "V1" in names and {*numbers} - {""} == reading.tops.keys()
    return numbers if is_matrix and "".join(numbers).isdigit() else names


def _no_answers(source: str, reading: Reading, names: list[str], rows: int = 0) -> CutscoreError:
    """Refuse a table that has none of the shapes, or too few or many columns to go by position."""
    if not (size := len(reading.tops)):
        return CutscoreError(f"{source}: found no table of answers under a header row of item ids")
    advice = (
        f"To match by position, leave only rows of {size} scores, or an id, a space and a string "
        f"of {size} digits on each line"
    )
    if rows == size > len(names):
        advice = f"But its {rows} rows match them. Transpose it, or add their ids, headed item"
    return CutscoreError(
        f"{source}: no column is named after an item, such as {next(iter(reading.tops))}, nor are "
        f"there the columns examinee, item and score{its_columns(names)}. "
        + f"It has {len(names)} columns for {reading.listing}'s {size} items. " * bool(names)
        + advice
    )


def open_answers(source: Any, name: str, reading: Reading, needs_header: bool = False) -> Blocks:
    """Open a file's table of answers, or a table in memory that is called `name`."""
    if not isinstance(source, str | PathLike):
        is_matrix = isinstance(source, np.ndarray) and source.shape[1:] == (len(reading.tops),)
        if is_matrix and reading.has_bank:
            source = dict(zip(reading.tops, source.T, strict=True))  # as a file with no header
        return Blocks(name, [frame_table(name, source)])
    if (path := Path(source)).suffix.lower() in PARQUET_SUFFIXES:
        reading.description = "a Parquet table"
        return Blocks(str(path), parquet_blocks(path))
    if strings := _open_strings(path, reading):
        return strings
    if not (sheet := sheets.find_sheet(path, partial(_weigh, reading), reading.settings.sheet)):
        raise _no_answers(str(path), reading, [])
    # A row above the scores that is more than a title shows that position is no guide.
    above = sorted(sheet.above, key=lambda line: (sheets.count_numbers(line[1]) > 0, -line[0]))
    headers = (line for line in above if _may_head(list(filter(None, line[1])), sheet))
    if header := next(headers, None) if 0 < sheet.weight < HEADER else sheet.first:
        has_ids = column_headed("examinee", header[1]) is not None
        sheet = sheets.with_row_names(replace(sheet, first=header), has_ids)
    reading.description, (start, names) = sheet.description, sheet.first
    names = names if header else _by_position(sheet, reading, needs_header)
    return Blocks(str(path), sheet_blocks(sheet, start + bool(header), names))


def _may_head(cells: list[str], sheet: sheets.Sheet) -> bool:
    return len(cells) > len(sheet.first[1]) / 2 or all(map(str.isdigit, cells))


def _weigh(reading: Reading, cells: list[str]) -> int:
    """Say how well a row would start the table: as its header, or as its first scores."""
    if is_long(cells, reading):
        return LONG_HEADER
    filled = list(filter(None, _as_numbered(cells, reading)))
    scores = sum(reading.scorer.score(cell) != NO_SCORE or code_of(cell) == 0 for cell in filled)
    if reading.tops:
        items = {question_of(cell, reading) or reading.item(cell) for cell in filled} - {None}
        # Where ids are numbers, a row of scores holds some of them; but a header repeats none.
        if items and (scores < len(filled) or len(items) == len(filled)):
            is_data = 2 * max(scores, sheets.count_numbers(cells)) >= len(filled) - 1
            return SCORES if is_data and len(items) == 1 < len(cells) else HEADER + len(items)
    elif len(set(filled)) == len(filled) > 2:  # with no list of items, that alone shows a header
        return HEADER + len(filled) + (not cells[0])
    if len(filled) > 2 and column_headed("item", cells[:1]) is not None:
        return HEADER + 1  # of items in rows
    if scores > len(filled) / 2 and len(cells) >= min(2, len(reading.tops) or 2):
        return SCORES_FOR_BANK if len(cells) == len(reading.tops) else SCORES
    return 0


def _by_position(sheet: sheets.Sheet, reading: Reading, needs_header: bool) -> list[str]:
    """Give the items of the columns of a table that has no header."""
    first = sheet.first[1]
    ids = list(reading.tops) or [str(at + 1) for at in range(len(first)) if not needs_header]
    if len(first) < len(ids) or any(first[len(ids) :]):
        rows = sum(1 for _ in islice(sheet.lines(), len(ids) + 1))
        raise _no_answers(str(sheet.path), reading, [""] * len(first), rows)
    reading.notes.append("No header: columns are matched to the items by position.")
    return ids


def _open_strings(path: Path, reading: Reading) -> Blocks | None:
    """Open a text file as a wide table, if its lines end in strings such as `P001  110.1`."""
    is_text = path.is_file() and path.suffix.lower() not in sheets.WORKBOOK_SUFFIXES
    if (size := len(reading.tops)) < 2 or not is_text or reading.settings.sheet is not None:
        return None
    head = sheets.read_head(path)
    lines = {n: line for n, line in enumerate(head, 1) if line.strip(_PADDING)}
    ends = [len(row) for row in map(str.rstrip, lines.values()) if row[-1:].isdigit()]
    is_spaced = not any(re.search(r"[,;|\t]\S", line) for line in [*lines.values()][-2:])
    for end in (max(ends, default=0), None) if is_spaced else (None,):
        cut = partial(_cut, size, end)
        strings = {n: found[1] for n, line in lines.items() if (found := cut(line))}
        if not _are_answers([*strings.values()], is_aligned=end is not None):
            continue
        start = min(n for n, string in strings.items() if string.strip())
        if sum(n >= start for n in strings) < MOST_LINES * sum(n >= start for n in lines):
            continue
        split = (line for mark in sheets.SEPARATORS for line in sheets.split_head(head, mark))
        if any(_weigh(reading, row) > SCORES for n, row in split if n <= start or len(row) > 2):
            return None  # a table of cells, whose last column happens to be that wide
        reading.notes.append("A string for each examinee, matched to the items by position.")
        reading.description = f"text, from row {start}"
        return Blocks(str(path), _string_blocks(path, cut, start, list(reading.tops)))
    return None


def _cut(size: int, end: int | None, line: str) -> tuple[str, str] | None:
    """Cut a line's last `size` characters off. In lines aligned to `end`, a space is no answer."""
    line = line.rstrip(_PADDING) if end is None else line.rstrip().ljust(end)
    label, string = _LABEL.fullmatch(line[:-size]), line[-size:]
    is_placed = end is None or (len(line) == end and line[-size - 1 : -size] in " ")
    is_string = len(string) == size and _STRING.fullmatch(string.replace(" ", "." if end else " "))
    if label and is_placed and is_string:
        return cell_text("".join(label.groups("")).strip('" ')), string
    return None


def _are_answers(strings: list[str], is_aligned: bool) -> bool:
    """Tell strings of answers from words, from scores such as 1.0, and from shorter strings."""
    text, decimals = "".join(strings), sum(bool(re.fullmatch(r"\d\.0+", s)) for s in strings)
    is_used = (any(map(str.strip, place)) for place in zip(*strings, strict=True))
    fits = not is_aligned or (" " in text and all(is_used))
    return fits and len(_CODES.findall(text)) > len(text) / 2 and decimals <= len(strings) / 2


def _string_blocks(path: Path, cut: Cut, start: int, items: list[str]) -> Iterator[TextTable]:
    size, numbered = len(items), islice(enumerate(sheets.read_lines(path), 1), start - 1, None)
    lines = ((number, cut(line)) for number, line in numbered if line.strip(_PADDING))
    while block := list(islice(lines, BLOCK_CELLS // size + 1)):
        is_named = bool(block[0][1] and block[0][1][0])  # then a lone field may be an id
        for number in (n for n, row in block if row is None or (is_named and not row[0])):
            raise CutscoreError(
                f"{path}, row {number}: does not end like the others, in a string of {size} "
                "characters, one for each item of the bank. Write a dot for no answer"
            )
        numbers, rows = zip(*block, strict=True)
        ids, strings = zip(*rows, strict=True)
        points = np.array(strings, dtype=f"U{size}").view(np.int32).reshape(-1, size)
        texts = [chr(point).strip() for point in range(points.max() + 1)]
        columns = [Coded.of(ids), *(Coded(own, texts).compact() for own in points.T)]
        yield TextTable(str(path), ["examinee", *items], np.array(numbers), columns)
