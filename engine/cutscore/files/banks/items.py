"""Read each row of a bank as an item, check it, and assemble the items into a bank."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from math import nan
from typing import NamedTuple

import numpy as np

from cutscore.files.banks.columns import Columns
from cutscore.files.table import Coded
from cutscore_schemas.cells import is_error, is_missing, parse_number
from cutscore_schemas.design.bank import Bank, Model
from cutscore_schemas.design.bank_source import Recipe
from cutscore_schemas.errors import CutscoreError, Message, Setting, some_of
from cutscore_schemas.validation import MAX_THETA, suggest

MAX_CATEGORIES = 20
MAX_SLOPE = 50  # of D·a; the θ lattice grows with the steepest item

# Models that are given as a location and steps, and what each is once the two are joined.
RATING_SCALES = {"MGRM": "GRM", "RSM": "PCM"}
# Other programs' names for the models, and ours.
MODEL_NAMES = {
    **{f"{n}PL{suffix}": f"{n}PL" for suffix in ("", "M") for n in "1234"},
    **dict.fromkeys(["GRM", "GR", "GRADED"], "GRM"),
    **dict.fromkeys(["GPCM", "GPC"], "GPCM"),
    **dict.fromkeys(["PCM", "PC"], "PCM"),
    **dict.fromkeys(["", "LOGISTIC", "DRM"], ""),
    "RASCH": "1PL",
    "RASCHBIRNBAUM": "2PL",  # these two from Moodle's CAT quiz
    "MIXEDRASCHBIRNBAUM": "3PL",
    **{name: name for name in RATING_SCALES},
}
POLYTOMOUS: dict[str, Model] = {"GRM": "GRM", "GPCM": "GPCM", "PCM": "GPCM"}

Row = Sequence[str]

MAX_ID_LENGTH = 200
MAX_ROWS_FOR_ONE_FAULT = 3  # more would bury the other faults

# Advice that several errors give.
ANY_MODEL = Setting("model", "GRM"), ", ", Setting("model", "GPCM"), " or ", Setting("model", "PCM")
PLAIN_TABLE = Setting("layout", "table")
_CHOOSE = (
    ("choose rows with ", Setting("where", "…")),
    (", or another column with ", Setting("columns.id", "…")),
)
_BAD_ID = f"an id is 1 to {MAX_ID_LENGTH} visible characters, and no spreadsheet's error"
_SKIP = ("; to leave out rows with no parameters, set ", Setting("skip_uncalibrated", True))
_IF_PADDING = ("; if 0 stands for no step, set ", Setting("padding", 0))
_OTHER_SCALE = (
    "so they are on another scale than θ, such as that of reported scores. Give them in logits or, "
    "for an IFILE, give Winsteps' UMEAN and USCALE"
)


class CellError(Exception):
    """A fault in one cell. Whoever reads the table adds the file and the row."""

    def __init__(self, column: str, cause: str, *advice: Message) -> None:
        self.column, self.cause, self.advice = column, cause, advice


class Parameter(NamedTuple):
    """A parameter, with the name of the column that it came from. None where blank."""

    column: str
    value: float | None = None

    def otherwise(self, default: float) -> float:
        """Give the value, or `default` where it is blank."""
        return default if self.value is None else self.value


class Item(NamedTuple):
    """An item's parameters in our terms, not yet checked."""

    model: str  # a value of MODEL_NAMES
    a: Parameter
    b: list[Parameter]  # at least one
    c: Parameter = Parameter("c")
    u: Parameter = Parameter("u")


@lru_cache
def known_model(name: str) -> str | None:
    """Give our name for a model, or None if it is unknown."""
    return MODEL_NAMES.get(name.upper().replace("-", "").replace(" ", ""))


def _faults_of(item: Item, D: float) -> Iterator[CellError]:
    """Check the slope, the thresholds and the asymptotes, each against the item's model too."""
    model, (column, a), b, lower, upper = item
    if a is None and model not in ("1PL", "PCM"):
        yield CellError(column, "the discrimination is blank")
    elif a is not None and a <= 0:
        yield CellError(column, f"the discrimination must be above 0, got {a:g}")
    elif (slope := D * (a or 1)) > MAX_SLOPE:
        yield CellError(column, f"D·a is {slope:g}; above {MAX_SLOPE} it is on another scale")
    below = None
    for column, value in b:
        if value is None:
            yield CellError(column, "the difficulty is blank")
        # A nearly flat item can have any b, since only a·b is well estimated. 99 stands for none.
        elif abs(value) >= 99 and (abs(value * (a or 1)) > 50 or abs(value) > 1e6):
            yield CellError(column, f"a difficulty of {value:g} is on another scale than θ")
        elif model == "GRM" and below is not None and value <= below:
            cause = f"graded thresholds must rise; {value:g} follows {below:g}"
            yield CellError(column, cause, *() if value else _IF_PADDING)
        below = value
    if len(b) >= MAX_CATEGORIES:
        yield CellError(column, f"more than the limit of {MAX_CATEGORIES} categories")
    if len(b) > 1 and not model:
        yield CellError(column, "several thresholds need a model column, or ", ANY_MODEL)
    elif len(b) > 1 and model not in POLYTOMOUS:
        yield CellError(column, f"a {model} item has one difficulty, not {len(b)}")
    c, u = lower.otherwise(0), upper.otherwise(1)
    if not 0 <= c < 1:
        yield CellError(lower.column, f"the lower asymptote must be from 0 to below 1, got {c:g}")
    elif not c < u <= 1:
        cause = f"the upper asymptote must be above c ({c:g}) and at most 1, got {u:g}"
        yield CellError(upper.column, cause)
    for (column, value), side, is_used, models in (
        (lower, "lower", c > 0, ("3PL", "4PL")),
        (upper, "upper", u < 1, ("4PL",)),
    ):
        if model and is_used and model not in models:
            yield CellError(column, f"a {model} item has no {side} asymptote, got {value:g}")
        elif value is None and model == models[0]:
            yield CellError(column, f"a {model} item needs its {side} asymptote")


class RowReader:
    """Reads the cells of a table's rows by their roles.

    `model`, `steps` and `padding` are those settings, or what the layout says in their place.
    """

    def __init__(
        self, columns: Columns, model: str | None, steps: str | None, padding: float | str | None
    ) -> None:
        self.columns, self.table, self.roles = columns, columns.table, columns.roles
        self.polytomous_model, self.steps, self.padding = model or "", steps, padding
        self.faults: list[CellError] = []  # of the row being read
        # For each stem, such as b, its roles from 1 (or from 2, if that is declined). A role that
        # has no column is listed if the next has one, so that the gap is reported.
        found: dict[str, set[int]] = {}
        for stem, k in re.findall(r"([a-z]+)(\d+)", " ".join(self.roles)):
            found.setdefault(stem, {1}).update((int(k) - 1, int(k)))
        chosen = columns.source.columns
        self.numbered = {
            stem: [f"{stem}{k}" for k in sorted(numbers) if k > (chosen.get(f"{stem}1") == "")]
            for stem, numbers in found.items()
        }

    def number(self, row: Row, role: str, absent: float | None = None) -> Parameter:
        """Read a parameter. `absent` stands in if the table has no such column."""
        if (at := self.roles.get(role)) is None:
            return Parameter(role, absent)
        name, text = self.table.names[at], row[at]
        if (value := parse_number(text)) is None and not is_missing(text):
            hint = "; write it as a decimal" if re.search(r"\d ?[%/]", text) else ""
            self.faults.append(CellError(name, f"expected a number, got {text!r:.40}{hint}"))
            value = nan  # so that the row's other faults are found too
        return Parameter(name, value)

    def unpadded(self, steps: list[Parameter], least: int = 1) -> list[Parameter]:
        """Take the padding off the end of some steps, but leave the `least` that there must be."""
        while len(steps) > least and steps[-1].value in (None, self.padding):
            steps = steps[:-1]
        return steps

    def series(self, row: Row, stem: str) -> list[Parameter]:
        """Read such as b1, b2, …, up to the last that is filled."""
        cells = [self.number(row, role) for role in self.numbered.get(stem, ())]
        while cells and cells[-1].value is None:
            cells.pop()
        return cells

    def model(self, row: Row, thresholds: int = 1) -> str:
        """Give the row's model, or the one that its number of thresholds implies."""
        at = self.roles.get("model")
        if at is None or is_missing(row[at]):
            return self.polytomous_model if thresholds > 1 else ""
        if (model := known_model(row[at])) is None:
            advice = suggest(row[at], ["1PL", "2PL", "3PL", "4PL", *POLYTOMOUS])
            raise CellError(self.table.names[at], f"unknown model {row[at]!r:.40}; {advice}")
        return model

    def items(
        self, ids: list[str], read: "Conversion", D: float
    ) -> tuple[dict[int, Item], list[Message]]:
        """Give the item of each row that can be read, and word the faults of all the rows."""
        table, faults, id_column = self.table, self.faults, self.columns.name("id") or "1"
        items, firsts, found = dict[int, Item](), dict[str, int](), list[_Found]()
        # Unlike `table.rows`, this keeps no row, which spares the garbage collector.
        for at, row in enumerate(zip(*map(Coded.cells, table.columns), strict=True)):
            try:
                items[at] = item = read(self, row)
                column, stated = self.number(row, "cats")
                if stated not in (None, count := len(item.b) + 1):
                    raise CellError(column, f"says {stated:g} categories, but there are {count}")
                faults += _faults_of(item, D)
                if items[first := firsts.setdefault(ids[at], at)] != item:
                    cause = f"the id repeats that of row {table.numbers[first]}, with other "
                    faults.append(CellError(id_column, f"{cause}parameters; ", _CHOOSE))
            except CellError as error:
                faults.append(error)
            if faults and self.columns.is_uncalibrated(row):
                faults[:] = [CellError(faults[0].column, faults[0].cause, _SKIP)]
            if (
                not 0 < len(name := ids[at]) <= MAX_ID_LENGTH
                or not name.isprintable()
                or is_error(name)
            ):
                faults.append(CellError(id_column, _BAD_ID))
            by_column = {fault.column: fault for fault in reversed(faults)}  # a cell's first only
            found += [(table.numbers[at], name, f) for f in faults if by_column[f.column] is f]
            faults.clear()
        b = [item.b[0].otherwise(0) for item in items.values()]
        if sum(abs(difficulty) > MAX_THETA for difficulty in b) > len(b) / 2:
            cause = f"{table.source}: the difficulties run from {min(b):g} to {max(b):g}, "
            return items, [cause + _OTHER_SCALE]
        return items, _worded(table.source, found)


Conversion = Callable[[RowReader, Row], Item]
_Found = tuple[int, str, CellError]  # with its row's number and id


def _worded(source: str, found: list[_Found]) -> list[Message]:
    """Give one line to a fault that many rows have, and put first those that a setting settles."""
    kinds: dict[Message, list[_Found]] = {}
    for number, name, fault in found:
        kind = fault.advice or (fault.column, re.sub(r"['\"].*|-?\d[\d.]*", "", fault.cause))
        kinds.setdefault(kind, []).append((number, name, fault))
    lines = []
    for rows in kinds.values():
        is_common = len(rows) > (1 if rows[0][2].advice else MAX_ROWS_FOR_ONE_FAULT)
        more = f"; also rows {some_of([str(row[0]) for row in rows[1:]])}" if is_common else ""
        for number, name, fault in rows[:1] if is_common else rows:
            line = f"{source}, row {number}, column {fault.column}: {fault.cause}", fault.advice
            lines.append(((not fault.advice, number), (line, f" (item {name!r:.60}{more})")))
    return [line for _, line in sorted(lines, key=lambda line: line[0])]


def assemble_bank(by_id: dict[str, Item], D: float) -> Bank:
    """Make a bank, with no attributes, of items that have no fault."""
    items = by_id.values()
    width = max(len(item.b) for item in items)
    b = [[cell.value for cell in item.b] + [np.nan] * (width - len(item.b)) for item in items]
    rows = [(item.a.otherwise(1), item.c.otherwise(0), item.u.otherwise(1)) for item in items]
    a, c, u = np.array(rows, float).T.copy()
    models = tuple(POLYTOMOUS.get(item.model, "logistic") for item in items)
    return Bank(tuple(by_id), models, a, np.array(b, float), c, u, D)


def draw_bank(recipe: Recipe, D: float) -> Bank:
    """Draw 3PL items with normal slopes and difficulties."""
    # RandomState's stream is frozen, so a recipe gives the same bank under every numpy.
    random = np.random.RandomState([recipe.seed >> 32, recipe.seed & 0xFFFFFFFF])
    n = recipe.n
    a = np.maximum(random.normal(recipe.a.mean, recipe.a.sd, n), 0.1).round(4)
    b = random.normal(recipe.b.mean, recipe.b.sd, (n, 1)).round(4)
    if not (D * a.max() <= MAX_SLOPE and np.abs(b).max() < 100):
        raise CutscoreError(
            f"bank.recipe: D·a above {MAX_SLOPE} or b in the hundreds is on another scale than θ"
        )
    ids = tuple(f"I{number:0{len(str(n))}}" for number in range(1, n + 1))
    models: tuple[Model, ...] = ("logistic",)
    return Bank(ids, models * n, a, b, np.full(n, recipe.c), np.ones(n), D)
