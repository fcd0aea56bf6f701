"""Answers as a string for each examinee, with a character for each item: `P001  110.1`."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from cutscore.files import blocks
from cutscore.files.answers.reading import Reading
from cutscore.files.sheets import SEPARATORS, WORKBOOK_SUFFIXES, read_head, read_lines, split_head
from cutscore.files.table import Coded, TextTable
from cutscore_schemas.cells import cell_text
from cutscore_schemas.errors import CutscoreError

MOST_LINES = 0.8  # of those in the head, from the first string on, must hold one

_PADDING = f'{SEPARATORS}"\n\xa0'
_CODES = re.compile(r"[\d.*?_ -]")
_STRING = re.compile(r"(?=.*[\d.*?-])[\w.*?-]+")
# An id and a space; or one cell and a separator; or a star, after a letter that shows it is an id.
_LABEL = re.compile(r'([^\t]*[^,;|\s])\s++"?|([^,;|\t]*)[,;|\t] *"?|(\d*+[^\W\d]\w*)\*| *"?')

Cut = Callable[[str], tuple[str, str] | None]  # gives a line's id and its string, if it has one


def open_strings(
    path: Path, reading: Reading, starts_table: Callable[[list[str]], bool]
) -> blocks.Blocks | None:
    """Open a text file as a wide table, if its lines end in strings as long as the bank."""
    is_text = path.is_file() and path.suffix.lower() not in WORKBOOK_SUFFIXES
    if (size := len(reading.tops)) < 2 or not is_text or reading.settings.sheet is not None:
        return None
    head = read_head(path)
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
        split = (line for separator in SEPARATORS for line in split_head(head, separator))
        if any(starts_table(cells) for n, cells in split if n <= start or len(cells) > 2):
            return None  # a table of cells, whose last column happens to be that wide
        reading.notes.append("A string for each examinee, matched to the items by position.")
        reading.description = f"text, from row {start}"
        return blocks.Blocks(str(path), _read(path, cut, start, list(reading.tops)))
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


def _read(path: Path, cut: Cut, start: int, items: list[str]) -> Iterator[TextTable]:
    size, numbered = len(items), islice(enumerate(read_lines(path), 1), start - 1, None)
    lines = ((number, cut(line)) for number, line in numbered if line.strip(_PADDING))
    while block := list(islice(lines, blocks.BLOCK_CELLS // size + 1)):
        is_named = bool(block[0][1] and block[0][1][0])  # then a lone field may be an id
        for number in (n for n, row in block if row is None or (is_named and not row[0])):
            raise CutscoreError(
                f"{path}, row {number}: does not end like the others, in a string of {size} "
                "characters, one for each item of the bank. Write a dot for no answer"
            )
        numbers, rows = zip(*block, strict=True)
        ids, strings = zip(*rows, strict=True)
        points = np.array(strings, dtype=f"U{size}").view(np.int32).reshape(-1, size)
        is_used = np.bincount(points.ravel()) > 0
        texts = [chr(point).strip() for point in np.flatnonzero(is_used)]
        codes = (np.cumsum(is_used, dtype=np.int32) - 1)[points.T]
        columns = [Coded.of(ids), *(Coded(own, texts).compact() for own in codes)]
        yield TextTable(str(path), ["examinee", *items], np.array(numbers), columns)
