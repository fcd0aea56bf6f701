"""A user's table as text, whether a text file, a workbook, a Parquet file or Python held it.

Each column holds each of its distinct texts once. A million answers have a handful of them, so only
those need be understood in Python.
"""

import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress, islice
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from cutscore.files.sheets import MAX_ROWS_ABOVE, WORKBOOK_SUFFIXES, Line, Sheet, Weigh, find_sheet
from cutscore_schemas.arrays import Flags, Floats, Indexes, Ints
from cutscore_schemas.cells import cell_text, names_rows, normalised, parse_number
from cutscore_schemas.errors import CutscoreError, refuse, some_of
from cutscore_schemas.validation import suggest

# Of a table that is held whole.
MAX_TABLE_BYTES = 128 * 2**20
MAX_TABLE_ROWS = 1_000_000
MAX_TABLE_COLUMNS = 300
MAX_SPARSE_CELLS = 10**6  # cells that short rows leave out cost memory, but no bytes
_TOO_LONG = f"more than the limit of {MAX_TABLE_ROWS:,} rows"

MAX_SUMMARIES = 20

# How spreadsheets label a row of each statistic.
_DEVIATION = r"sd|std|std?\.? ?dev\.?|standard deviation"
_STATISTICS: dict[str, Callable[..., Any]] = {
    "(sub-?)?totals?|totale|totaal|sum|summe|(#|n|number) correct|gesamt(summe)?|razem|toplam"
    "|итого|всего|合計|合计|总计|합계": np.nansum,
    "m|mean|average|avg|(%|percent|proportion) correct|p[- ]?values?|difficulty|mittelwert"
    "|(gesamt)?durchschnitt|moyenne( globale)?|promedio( general)?|среднее|平均|평균": np.nanmean,
    "median": np.nanmedian,
    "max|maximum": np.nanmax,
    "min|minimum": np.nanmin,
    _DEVIATION: partial(np.nanstd, ddof=1),
    f"{_DEVIATION}|stdevp": np.nanstd,
    "variance": partial(np.nanvar, ddof=1),
    "count|n": lambda values: np.isfinite(values).sum(),
}
_UNNAMED: list[Callable[..., Any]] = [np.nansum, np.nanmean]
_LABEL = (
    r"(?i)((overall|group|class|grand|item|column) )?(%s)( (score|point|mark|correct)s?)?"
    r"( ?\(.{0,20}\))?:?"
)


class Coded(NamedTuple):
    """A column whose row i holds `texts[codes[i]]`."""

    codes: Indexes
    texts: list[str]

    @classmethod
    def of(cls, cells: Sequence[str]) -> Self:
        codes = {text: code for code, text in enumerate(dict.fromkeys(cells))}
        return cls(np.fromiter(map(codes.__getitem__, cells), np.int32, len(cells)), list(codes))

    def cells(self) -> list[str]:
        return [self.texts[code] for code in self.codes.tolist()]

    def cell(self, row: int) -> str:
        return self.texts[int(self.codes[row])]

    def counts_rows(self) -> bool:
        """Tell whether the column only numbers the rows, from 0 or from 1."""
        return any(self.cells() == [str(n + k) for n in range(len(self.codes))] for k in (0, 1))

    def only(self, rows: Flags | Ints) -> "Coded":
        return Coded(self.codes[rows], self.texts)

    def test(self, holds: Callable[[str], object]) -> Flags:
        """Flag the rows whose text passes a test."""
        return np.array(list(map(holds, self.texts)), dtype=bool)[self.codes]

    def numbers(self) -> Floats:
        """Give each row's number, or NaN."""
        return np.array(list(map(parse_number, self.texts)), float)[self.codes]

    def compact(self) -> "Coded":
        """Drop the texts that no row has."""
        is_used = np.bincount(self.codes, minlength=len(self.texts)) > 0
        if is_used.all():
            return self
        codes = (is_used.cumsum() - 1).astype(self.codes.dtype).take(self.codes)
        return Coded(codes, list(compress(self.texts, is_used)))


@dataclass(frozen=True, eq=False)
class TextTable:
    """Named columns of text: a whole table, or some of the rows of a long one."""

    source: str  # names the table in messages
    names: list[str]
    numbers: Ints  # of the rows, as an editor shows them
    columns: list[Coded]
    row_format: str = ", row {}"
    is_turned: bool = False  # its rows are the file's columns

    @classmethod
    def of(cls, source: str, names: list[str], lines: Sequence[Line]) -> Self:
        """Make a table with a column for each name. Rows are padded or cut to fit."""
        width = len(names)
        rows = [row if len(row) >= width else row + [""] * (width - len(row)) for _, row in lines]
        columns = islice(zip(*rows, strict=False), width) if rows else [()] * width
        numbers = np.array([number for number, _ in lines], dtype=np.int64)
        return cls(source, names, numbers, list(map(Coded.of, columns)))

    @classmethod
    def checked(cls, source: str, names: list[str], lines: Iterable[Line]) -> Self:
        """Make a table within the limits, without any column that has no name and no value."""
        if (width := len(names)) > MAX_TABLE_COLUMNS:
            raise CutscoreError(f"{source}: more than the limit of {MAX_TABLE_COLUMNS} columns")
        rows = list(islice(lines, MAX_TABLE_ROWS + 1))
        if len(rows) > MAX_TABLE_ROWS:
            raise CutscoreError(f"{source}: {_TOO_LONG}")
        refuse([wrong_width(source, row, width) for row in rows if any(row[1][width:])])
        refuse_sparse(source, width, [cells for _, cells in rows])
        table = cls.of(source, names, rows)
        kept = [at for at, name in enumerate(names) if name or any(table.columns[at].texts)]
        return table.select(kept)

    @classmethod
    def under(cls, sheet: Sheet) -> Self:
        """Make the table under a sheet's header, as `checked` does."""
        _, whole = next(lines := sheet.lines())  # the search saw one line of a wrapped heading
        names = whole if any("\n" in name for name in whole) else sheet.first[1]
        return cls.checked(str(sheet.path), names, lines)

    @cached_property
    def rows(self) -> list[Line]:
        """Each row's number and cells."""
        cells = zip(*(column.cells() for column in self.columns), strict=True)
        return list(zip(self.numbers.tolist(), map(list, cells), strict=False))

    def row(self, at: int) -> list[str]:
        """Give one row's cells."""
        return [texts[codes[at]] for codes, texts in self.columns]

    def column(self, at: int) -> list[str]:
        """Give one column's cells."""
        return self.columns[at].cells()

    def find(self, name: str) -> int:
        """Find the column that a setting names, in any letter case."""
        name, lowered = normalised(name), [known.lower() for known in self.names]
        if name.lower() not in lowered:
            hint = suggest(name, self.names)
            raise CutscoreError(f"{self.source}: no column {name!r:.80}; {hint}")
        return self.names.index(name) if name in self.names else lowered.index(name.lower())

    def only(self, rows: Flags | Ints) -> Self:
        """Give a table of just these rows."""
        columns = [column.only(rows) for column in self.columns]
        return replace(self, numbers=self.numbers[rows], columns=columns)

    def select(self, kept: Sequence[int]) -> Self:
        """Give a table of just these columns."""
        columns = [self.columns[at] for at in kept]
        return replace(self, names=[self.names[at] for at in kept], columns=columns)

    def compact(self) -> Self:
        """Drop each column's texts that no row has."""
        return replace(self, columns=[column.compact() for column in self.columns])

    @property
    def field(self) -> str:
        """What a column is in the user's file."""
        return "row" if self.is_turned else "column"

    def place(self, number: int, name: str | None = None) -> str:
        """Name a row in a message or, given a column's `name`, a cell."""
        row = self.source + (", column {}" if self.is_turned else self.row_format).format(number)
        return row if name is None else f"{row}, {self.field} {name}"


def read_table(source: Path | Any, weigh: Weigh, needed: str, name: str = "the table") -> TextTable:
    """Read the table whose header `weigh` knows best. Messages call a data frame `name`."""
    if not isinstance(source, Path):
        if weigh(names := (table := frame_table(name, source)).names):
            return table
    elif (sheet := find_small_sheet(source, weigh)) and sheet.weight:
        return TextTable.under(sheet)
    else:
        name, names = str(source), sheet.first[1] if sheet else []
    raise CutscoreError(f"{name}: found no header row with {needed}{its_columns(names)}")


def its_columns(names: list[str]) -> str:
    """End a message with the columns that a table does have."""
    return f"; its columns are {some_of(list(filter(None, names)))}" if any(names) else ""


def frame_table(source: str, frame: Any) -> TextTable:
    """Read a data frame, a dict of columns, a dict for each row, or an array, as a file would be.

    An array's columns are numbered from 1. An index comes first, unless it only counts the rows.
    """
    if isinstance(frame, np.ndarray) and frame.ndim == 2:
        frame = dict(enumerate(frame.T, 1))
    elif isinstance(frame, list | tuple) and all(isinstance(row, Mapping) for row in frame):
        keys = dict.fromkeys(key for row in frame for key in row)
        refuse_sparse(source, len(keys), frame, 1000)  # as of adaptive tests from a large bank
        frame = {key: [row.get(key) for row in frame] for key in keys}
    headings = getattr(frame, "column_names", None) or getattr(frame, "columns", ())
    named = [(key, frame[key]) for key in (frame if isinstance(frame, Mapping) else headings)]
    index: Any = getattr(frame, "index", None)
    if names_rows(index):
        named[:0] = [(key, index.get_level_values(at)) for at, key in enumerate(index.names)]
    arrays = [np.asarray(cells, object if isinstance(cells, list) else None) for _, cells in named]
    if len({array.shape for array in arrays}) != 1 or arrays[0].ndim != 1:
        expected = "a file's name, or a table whose columns have names of their own and one length"
        raise CutscoreError(f"{source}: expected {expected}")
    names, columns = [cell_text(key) for key, _ in named], list(map(_array_column, arrays))
    return TextTable(source, names, np.arange(len(arrays[0])), columns, row_format="[{}]")


def _array_column(array: Any) -> Coded:
    if array.dtype.kind == "O":  # its values may be of kinds that cannot be sorted
        return Coded.of(list(map(cell_text, array.tolist())))
    values = np.unique(array)
    return Coded(values.searchsorted(array).astype(np.int32), list(map(cell_text, values.tolist())))


def refuse_sparse(source: str, width: int, rows: Sequence[Sized], most: int = 20) -> None:
    """Refuse a large table that has over `most` cells for each that its rows give."""
    if width * len(rows) > max(MAX_SPARSE_CELLS, most * sum(map(len, rows))):
        raise CutscoreError(f"{source}: too many of its rows lack columns that others have")


def find_small_sheet(
    path: Path, weigh: Weigh, tab: str | None = None, title_rows: int | None = None
) -> Sheet | None:
    """Find the table in a file that is small enough to hold whole."""
    refuse_large_file(path)
    return find_sheet(path, weigh, tab, title_rows)


def refuse_large_file(path: Path) -> None:
    """Refuse a file that is too large to hold whole."""
    if path.is_file() and path.stat().st_size > MAX_TABLE_BYTES:
        raise CutscoreError(f"{path}: larger than the limit of {MAX_TABLE_BYTES >> 20} MiB")
    if path.is_file() and path.suffix.lower() not in WORKBOOK_SUFFIXES:
        filled = re.finditer(rb"\w[^\r\n]*", path.read_bytes())  # far quicker than reading rows
        if any(islice(filled, MAX_TABLE_ROWS + MAX_ROWS_ABOVE, None)):
            raise CutscoreError(f"{path}: {_TOO_LONG}")


def wrong_width(source: str, line: Line, width: int) -> str:
    """Word the fault of a row that is not as wide as its table."""
    number, cells = line
    hint = "; a cell that holds the separator, as with a decimal comma, needs quotes"
    fault = f"{source}, row {number}: the table has {width} columns, but this row {len(cells)}"
    return fault + hint if len(cells) > width else fault


def names_statistic(label: str) -> bool:
    """Tell whether a row's label, such as Mean, could be that of a summary. Sum3 could not."""
    return bool(re.fullmatch(_LABEL % "|".join(_STATISTICS), label))


def summary_rows(
    labels: Mapping[int, str], columns: Sequence[Coded], without: Sequence[int] = ()
) -> list[int]:
    """Find, among some labelled rows, the totals and means of all the others but `without`.

    Only their cells tell, so a person or an item may be named Sum. A blank label stands for a
    total or a mean, as in a language that is not known.
    """
    rows = sorted(labels)[-MAX_SUMMARIES:]
    for size in range(len(rows), 0, -1):  # summaries stand together, most often at the end
        for run in (rows[end - size : end] for end in range(len(rows), size - 1, -1)):
            if all(_summarises(labels[row], row, [*run, *without], columns) for row in run):
                return run
    return []


def _summarises(label: str, row: int, run: list[int], columns: Sequence[Coded]) -> bool:
    """Tell whether each number in a row is, to the digits shown, that of the rows outside `run`."""
    named = [own for pattern, own in _STATISTICS.items() if re.fullmatch(_LABEL % pattern, label)]
    fitting, is_shown = named if label else _UNNAMED, False
    for column in columns:
        text, percent, _ = column.cell(row).partition("%")
        shown = parse_number(text := text.strip())
        if fitting and shown is not None and len(run) < len(column.codes):
            others, unit = np.delete(column.numbers(), run), 100 if percent else 1
            digits, is_shown = len(re.split("[.,]|$", text)[1]), True
            # A whole number is taken as exact: 1 would pass for any mean of over a half.
            rounding = (0.5 * 10.0**-digits if digits or percent else 0.005) + 1e-9
            with warnings.catch_warnings(action="ignore"):  # about a column with no numbers
                fitting = [f for f in fitting if abs(f(others) * unit - shown) <= rounding]
    return is_shown and bool(fitting)
