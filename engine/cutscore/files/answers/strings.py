"""Answers as a string for each examinee, with a character for each item: `P001  110.1`."""

import csv
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from cutscore.files import blocks
from cutscore.files.answers.reading import Reading
from cutscore.files.blocks import Blocks, Opened
from cutscore.files.sheets import SEPARATORS, read_head, read_lines
from cutscore.files.table import Coded, TextTable
from cutscore_schemas.cells import cell_text, normalised
from cutscore_schemas.errors import CutscoreError

MOST_LINES = 0.8  # of those in the head, from the first string on, must hold one

_CODES = re.compile(r"[\d.*?_ -]")
_DECIMAL = re.compile(r"\d\.0+")
_STARRED_ID = re.compile(r"\d*[^\W\d]\w*\*")  # a letter shows that it is no answers
_STRING = re.compile(r"[\w.*? -]*[\d.*?-][\w.*? -]*")

Cut = Callable[[str], list[str]]  # gives a line's fields, with the string last


def open_strings(
    path: Path, reading: Reading, starts_table: Callable[[list[str]], bool]
) -> Opened | None:
    """Open a text file as a wide table, if it holds strings that are as long as the bank."""
    if (size := len(reading.tops)) < 2:
        return None
    lines = {n: line for n, line in enumerate(read_head(path), 1) if not _is_empty(line)}
    for cut in _cuts(list(lines.values()), size):
        rows = {n: cut(line) for n, line in lines.items()}
        if (start := _first_string(rows, size)) is None:
            continue
        split = ((n, _cells(sep, line)) for n, line in lines.items() for sep in SEPARATORS)
        if any(starts_table(cells) for n, cells in split if n <= start or len(cells) > 2):
            return None  # a table of cells, whose last column happens to be that wide
        width = len(rows[start])
        header = next((row for n, row in reversed(rows.items()) if n < start), [])
        is_headed = len(header) == width and (width > 2 or all(header))
        names = header[:-1] if is_headed else ["examinee", *[""] * width][: width - 1]
        reading.notes.append("A string for each examinee, matched to the items by position.")
        head = TextTable.of(str(path), [*names, *reading.tops], [])
        head = replace(head, description=f"text, from row {start}")
        return head, _read(head, path, cut, start, size)
    return None


def _first_string(rows: dict[int, list[str]], size: int) -> int | None:
    """Return the number of the line from which most lines end in a string of answers, if any."""
    strings = {n: row[-1] for n, row in rows.items() if _is_string(row[-1], size)}
    if (start := min(strings, default=None)) is None:
        return None
    lines = sum(n >= start and not row[-1].isspace() for n, row in rows.items())
    codes = len(_CODES.findall("".join(strings.values())))
    decimals = sum(bool(_DECIMAL.fullmatch(string)) for string in strings.values())  # as 1.0 is
    is_answers = codes > size * len(strings) / 2 and decimals <= len(strings) / 2
    return start if is_answers and len(strings) >= MOST_LINES * lines else None


def _cuts(lines: list[str], size: int) -> Iterator[Cut]:
    """Yield each way in which a line may hold its string."""
    for separator in SEPARATORS.strip():
        if any(separator in line for line in lines):
            yield partial(_cells, separator)
    if all(len(line.split()) == 1 for line in lines[-2:]):
        yield lambda line: [normalised(line)]
    if all(_STARRED_ID.match(line) for line in lines[-2:]):
        yield lambda line: list(map(cell_text, ["", *line.split("*", 1)][-2:]))
    yield from _at_fixed_width(lines, size)
    yield lambda line: [cell_text(field.strip('" ')) for field in ["", *line.rsplit(None, 1)][-2:]]


def _at_fixed_width(lines: list[str], size: int) -> Iterator[Cut]:
    """Yield a cut for strings in which a space is no answer, if only one place fits them."""
    rows = [line.rstrip() for line in lines]
    end = max((len(row) for row in rows if row[-1].isdigit()), default=0)
    if (start := end - size) < 0:
        return
    rows = [row.ljust(end) for row in rows if len(row) <= end and row[start - 1 : start] in " "]
    strings = [row[start:] for row in rows if _is_string(row[start:], size)]
    is_used = [any(map(str.strip, place)) for place in zip(*strings, strict=True)]
    if any(" " in string for string in strings) and all(is_used):

        def cut(line: str) -> list[str]:
            label, string = line[:start], line[start:].rstrip().ljust(size)
            return [cell_text(label), line if label[-1:].strip() else string][start == 0 :]

        yield cut


def _cells(separator: str, line: str) -> list[str]:
    try:
        row = next(csv.reader([line.strip("\n ")], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return [""]  # one enormous cell
    cells = list(map(cell_text, row))
    while len(cells) > 1 and not cells[-1]:
        cells.pop()
    return cells


def _is_empty(line: str) -> bool:
    return not line.strip().strip(SEPARATORS + '"')


def _is_string(field: str, size: int) -> bool:
    return len(field) == size and bool(_STRING.fullmatch(field))


def _read(head: TextTable, path: Path, cut: Cut, start: int, size: int) -> Blocks:
    width = len(head.names) - size + 1  # the fields of a line, with the string as one
    numbered = islice(enumerate(read_lines(path), 1), start - 1, None)
    lines = ((number, cut(line)) for number, line in numbered if not _is_empty(line))
    while block := list(islice(lines, blocks.BLOCK_CELLS // size + 1)):
        for number, row in block:
            if len(row) != width or len(row[-1]) != size:
                raise CutscoreError(
                    f"{path}, row {number}: does not end like the others, in a string of {size} "
                    "characters, one for each item of the bank. Write a dot for no answer"
                )
        numbers, rows = zip(*block, strict=True)
        *fields, strings = zip(*rows, strict=True)
        points = np.array(strings, dtype=f"U{size}").view(np.int32).reshape(-1, size)
        is_used = np.bincount(points.ravel()) > 0
        texts = [chr(point).strip() for point in np.flatnonzero(is_used)]
        codes = (np.cumsum(is_used, dtype=np.int32) - 1)[points.T]
        columns = [*map(Coded.of, fields), *(Coded(own, texts).compact() for own in codes)]
        yield replace(head, numbers=np.array(numbers), columns=columns)
