"""Find where a table starts in a text file or a workbook, and what separates its cells.

The caller says what its header looks like with a `Weigh` function, which tells it from titles.
The table's shape rules out a wrong separator, and finds a header whose names are all unknown.
"""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

from cutscore.files.workbook import read_workbook
from cutscore_schemas.cells import cell_text, is_fraction, parse_number
from cutscore_schemas.errors import CutscoreError, Setting

SEPARATORS = ",;\t| "
WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
MAX_ROWS_ABOVE = 50
MAX_HEAD_CHARACTERS = 8 * 2**20

Line = tuple[int, list[str]]  # a row's number as an editor shows it, and its cells
Weigh = Callable[[list[str]], int]  # how well a row would start the table; 0 for not at all

CELLS_SAMPLED = 50  # of each row; the rest of a wide table tells nothing more


@dataclass(frozen=True)
class Sheet:
    """Where a table starts in a text file or a workbook, and how its cells are separated."""

    path: Path
    grid: Sequence[Line]  # all of a workbook's rows, or the first of a text file
    separator: str = ""  # none in a workbook
    tab: str = ""  # none in a text file
    first: Line = (0, [])  # the row that starts the table, once it is found
    above: Sequence[Line] = ()
    weight: int = 0

    @property
    def description(self) -> str:
        """The kind of file and where its table starts, for a note to the user."""
        if not self.separator:
            return f"sheet {self.tab!r} of a workbook, from row {self.first[0]}"
        words = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
        return f"text separated by {words[self.separator]}, from row {self.first[0]}"

    def lines(self, start: int | None = None) -> Iterator[Line]:
        """Read the rows that hold anything, from `start` or else from the top of the table."""
        start = start or self.first[0]
        if self.separator:
            return _split_file(self.path, self.separator, start)
        return (line for line in self.grid if line[0] >= start)


def find_sheet(
    path: Path, weigh: Weigh, tab: str | None = None, title_rows: int | None = None
) -> Sheet | None:
    """Find the table whose first row weighs most, or else one of weight 0 that has a header.

    That lets a message list the file's columns. `title_rows`, where the user has that setting, are
    no data whatever they look like.
    """
    readings = _readings(path, tab)
    sheets = [sheet for reading in readings if (sheet := _by_weight(reading, weigh))]
    if len(sheets) > 1 and sheets[0].tab:
        names = ", ".join(repr(sheet.tab) for sheet in sheets)
        raise CutscoreError(
            f"{path}: the sheets {names} could each be meant; set ", Setting("sheet", "…")
        )
    shaped = _by_shape(readings)
    # Any text splits at its spaces, and a title may split into a header's words.
    is_spaced = shaped is None or shaped.separator == " "
    sheets = [sheet for sheet in sheets if sheet.separator != " " or is_spaced]
    if (sheet := max(sheets, key=_credibility, default=None)) and sheet.above:
        _refuse_data_above(sheet, title_rows)
    return sheet or shaped


def with_row_names(sheet: Sheet, has_ids: bool) -> Sheet:
    """Head the row names of R's write.table, which make each row longer than the header.

    A separator in an id does so too. So beside a column of ids, R's must be numbers. So does a
    decimal comma. So between commas, R's must be words or else count the rows.
    """
    number, names = sheet.first
    rows = [row for _, row in islice(sheet.lines(number + 1), MAX_ROWS_ABOVE)]
    firsts = [row[0] for row in rows if len(row) == len(names) + 1 and row[-1]]
    out_of_turn = [name for n, name in enumerate(firsts, 1) if name != str(n)]
    has_row_names = (
        len({name for name in firsts if name != "0" and not is_fraction(name)}) == len(rows) > 0
        and (sheet.separator != "," or (names[1:] and rows[1:] and not count_numbers(out_of_turn)))
        and (not has_ids or all(row[0].isdigit() and not count_numbers(row[1:2]) for row in rows))
    )
    return replace(sheet, first=(number, ["", *names])) if has_row_names else sheet


def _readings(path: Path, tab: str | None) -> list[Sheet]:
    """Give each sheet of a workbook, or a text file as each separator would split it."""
    if path.exists() and not path.is_file():  # a pipe would lose its top to the search
        raise CutscoreError(f"{path}: not an ordinary file; save the table to one")
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return [Sheet(path, grid, tab=name) for name, grid in read_workbook(path, tab).items()]
    if tab is not None:
        raise CutscoreError(f"{path}: not a workbook, so it has no sheet {tab!r}")
    head = read_head(path)
    return [Sheet(path, split_head(head, separator), separator) for separator in SEPARATORS]


def _by_weight(sheet: Sheet, weigh: Weigh) -> Sheet | None:
    for at, line in enumerate(sheet.grid[: MAX_ROWS_ABOVE + 1]):
        if (weight := weigh(line[1])) > sheet.weight:
            sheet = replace(sheet, first=line, above=sheet.grid[:at], weight=weight)
        elif sheet.weight and any(parse_number(cell) is not None for cell in line[1]):
            break  # the data has begun, and a later header must not hide it
    return sheet if sheet.weight else None


def _by_shape(readings: list[Sheet]) -> Sheet | None:
    """Find the row of text that heads the most numbers in rows as wide. Spaces lose a tie."""
    best, found = (0, False, 0, 0), None
    for sheet in readings:
        lines = sheet.grid[: MAX_ROWS_ABOVE + 1]
        numbers = [count_numbers(cells) for _, cells in lines]
        for at, (_, header) in enumerate(lines):
            # R gives its rows' names no heading.
            widths = len(header), len(header) + (sheet.separator in (" ", "\t"))
            below = [k for k in range(at + 1, len(lines)) if len(lines[k][1]) in widths]
            if below and not numbers[at] and (names := sum(map(bool, header))) > 1:
                fit = sum(numbers[k] for k in below), sheet.separator != " ", names, len(below)
                if fit > best:
                    best, found = fit, replace(sheet, first=lines[at], above=lines[:at])
    return found


def _refuse_data_above(sheet: Sheet, title_rows: int | None) -> None:
    """Refuse a row of data above the header, as when a table was sorted together with it."""
    shapes = {_shape(cells) for _, cells in islice(sheet.lines(), 1, MAX_ROWS_ABOVE)}
    for number, cells in sheet.above:
        if number > (title_rows or 0) and any(_shape(cells)) and _shape(cells) in shapes:
            setting = ", or set ", Setting("title_rows", sheet.first[0] - 1)
            raise CutscoreError(
                f"{sheet.path}, row {number}: looks like data, but is above the table, which "
                f"starts at row {sheet.first[0]}; move it or remove it",
                "" if title_rows is None else setting,
            )


def _shape(cells: list[str]) -> tuple[bool, ...]:
    return tuple(parse_number(cell) is not None for cell in cells if cell)


def _credibility(sheet: Sheet) -> tuple[bool, int]:
    return sheet.separator != " " and len(sheet.first[1]) > 1, sheet.weight


def read_head(path: Path) -> list[str]:
    """Read the first lines of a text file."""
    return list(islice(read_lines(path), MAX_ROWS_ABOVE + 1))


def read_lines(path: Path) -> Iterator[str]:
    """Read a text file line by line, or refuse one that is not UTF-8."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            while line := file.readline(MAX_HEAD_CHARACTERS):
                if "\0" in line or len(line) == MAX_HEAD_CHARACTERS:
                    raise UnicodeError
                yield line
    except OSError as error:
        raise CutscoreError(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise CutscoreError(f"{path}: not UTF-8 text; save it as CSV UTF-8 or as .xlsx") from None


def _split(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    if separator == " ":
        lines = (" ".join(line.split()) + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def split_head(head: list[str], separator: str) -> list[Line]:
    """Split a file's first lines into cells."""
    lines = []
    with suppress(csv.Error):  # one enormous cell: this is not the separator
        # Line by line, so that a stray quote in a title cannot swallow the header.
        for number, line in enumerate(head, 1):
            if any(cells := list(map(cell_text, next(_split([line], separator))))):
                lines.append((number, cells))
    return lines


def _split_file(path: Path, separator: str, start: int) -> Iterator[Line]:
    end = "\0"  # comes back as a row of its own unless a quote was left open
    rows = _split(chain(islice(read_lines(path), start - 1, None), [end]), separator)
    number = start - 1
    try:
        for number, row in enumerate(rows, start):
            if row == [end]:
                return
            if "\n" in "".join(row).strip() and end not in row[-1] and _holds_rows(row, separator):
                cause = 'a stray " joins this row to those below; remove it'
                raise CutscoreError(f"{path}, row {number}: {cause}")
            if any(cells := list(map(cell_text, row))):
                yield number, cells
    except csv.Error:
        number += 1
    raise CutscoreError(f"{path}, row {number}: a quote is never closed, or a cell is too long")


def _holds_rows(row: list[str], separator: str) -> bool:
    """Tell whether each line of a row is a whole row. In prose, a space follows a comma."""
    lines = filter(None, separator.join(row).split("\n"))
    widths = {1 + line.count(separator) - line.count(f"{separator} ") for line in lines}
    return widths == {len(row)}


def count_numbers(cells: list[str]) -> int:
    """Count the numbers among a row's first cells."""
    return sum(parse_number(cell) is not None for cell in cells[:CELLS_SAMPLED])
