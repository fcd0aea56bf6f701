"""Conditions on the columns of a table, such as `area == "law" & dok >= 2`.

The language is the part of R that blueprints use. It is parsed, and never run as code. As in R, a
missing value meets neither a comparison nor its opposite, so `!(dok == 1)` skips it too.
"""

import operator
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cutscore_schemas.arrays import Flags, Ints
from cutscore_schemas.cells import STORED_NONE, STORED_NUMBER, stored_number
from cutscore_schemas.design.blueprint import MAX_CONDITION_LENGTH
from cutscore_schemas.errors import CutscoreError, some_of
from cutscore_schemas.validation import suggest

MAX_COMPARISONS = 200
MAX_DEPTH = 30

ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
LOGICAL = {"true": "1", "false": "0"}  # as in R
NONE = [text.casefold() for text in STORED_NONE]
_MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_TOKEN = re.compile(
    rf"""(?P<value>{STORED_NUMBER}|"[^"]*"|'[^']*'|“[^“”]*”|(?:TRUE|FALSE|true|false)(?![\w.]))
    |(?P<name>`[^`]+`|[^\W\d][\w.]*)
    |(?P<operator>[=!]=|[<>]=?)
    |%(?i:in)%|&&?|\|\|?|\S|(?P<end>\Z)""",
    re.VERBOSE,
)

Value = str | float


class Comparison(NamedTuple):
    column: str
    operator: str  # "==", one of ORDERS, "%in%", "is.na", or ":" for a run of whole numbers
    values: tuple[Value, ...] = ()
    typed: tuple[str, ...] = ()  # the values as they were written
    is_negated: bool = False


class Junction(NamedTuple):
    needs_all: bool  # of its parts; or else any one
    parts: Sequence["Comparison | Junction"]


class Condition(NamedTuple):
    """A parsed condition, which can be put to any table."""

    tree: Junction
    comparisons: Sequence[Comparison]

    def matches(self, columns: Mapping[str, Sequence[str]]) -> Flags:
        """Tell which rows meet the condition. `columns` holds each column's cells, in stored form.

        Names and texts ignore letter case. A cell that is blank or `NA` is missing.
        """
        table = columns if isinstance(columns, Columns) else Columns(columns)

        def is_met(node: Comparison | Junction) -> Flags:
            if isinstance(node, Comparison):
                return table.column(node.column).meets(node)
            return np.asarray((np.all if node.needs_all else np.any)([*map(is_met, node.parts)], 0))

        return is_met(self.tree)

    def unmatched(self, table: "Columns") -> Iterator[str]:
        """Name the values that it seeks and no cell holds."""
        for name, symbol, values, typed, _ in self.comparisons:
            held = table.column(name).values
            absent = [text for value, text in zip(values, typed, strict=True) if value not in held]
            if absent and symbol in ("==", "%in%"):
                yield f"no {name} is {some_of(absent, 50)}"


def parse_condition(text: str) -> Condition:
    """Parse a condition, or raise an error that says what was expected and where."""
    if len(text) > MAX_CONDITION_LENGTH:
        raise CutscoreError(f"a condition has at most {MAX_CONDITION_LENGTH:,} characters")
    parser = _Parser(text)
    tree = parser.joined("|", is_negated=False, depth=0)
    parser.take("end", "&, | or the end")
    return Condition(tree, parser.comparisons)


def renamed(text: str, is_meant: Callable[[str], bool], column: str) -> str:
    """Rewrite a condition, with `column` for each name that `is_meant`."""
    return _TOKEN.sub(lambda t: column if t["name"] and is_meant(t[0].strip("`")) else t[0], text)


def find_column(name: str, names: Sequence[str]) -> str:
    """Find the column that `name` means, in any letter case, and with `.` or `_` for a space."""
    for spell in (str.casefold, lambda text: re.sub(r"[\W_]+", ".", text.casefold())):
        found = [known for known in names if spell(known) == spell(name)]
        if len(found) > 1:
            raise CutscoreError(f"{name!r:.60} could be the column {found[0]!r} or {found[1]!r}")
        if found:
            return found[0]
    raise CutscoreError(f"no column {name!r:.60}; {suggest(name, names)}")


class Columns(dict[str, Sequence[str]]):
    """A table of text that many conditions are put to. Each column is read only once."""

    def __init__(self, columns: Mapping[str, Sequence[str]], blank_is_text: bool = False) -> None:
        super().__init__(columns)
        self._read: dict[str, Column] = {}
        self._blank_is_text = blank_is_text

    @cached_property
    def as_in_testdesign(self) -> "Columns":
        """The table in which a blank among texts is the empty text, in any column but STID."""
        return Columns(self, blank_is_text=True)

    def column(self, name: str) -> "Column":
        if (name := find_column(name, list(self))) not in self._read:
            self._read[name] = Column(self[name], self._blank_is_text and name != "stid")
        return self._read[name]


class Column:
    """A column as its sorted distinct texts, so that each is looked at only once."""

    def __init__(self, cells: Sequence[str], blank_is_text: bool) -> None:
        self.cells, self.spellings = cells, dict[Value, set[str]]()
        for cell in set(cells):
            self.spellings.setdefault(cell.casefold(), set()).add(cell)
        self._texts = texts = sorted(map(str, self.spellings))
        places = {text: place for place, text in enumerate(texts)}
        self._codes = np.array([places[cell.casefold()] for cell in cells], dtype=np.int64)
        self._numbers = np.array([stored_number(LOGICAL.get(text, text)) for text in texts])
        self.numbers = self._numbers[self._codes]  # [row]; NaN if it holds none
        self.values = {*texts, *self._numbers.tolist()}
        has_texts = (np.isnan(self._numbers) & ~self._among(NONE)).any()
        self._none = [text for text in NONE if text or not (blank_is_text and has_texts)]

    @property
    def ranks(self) -> Ints:
        """Rank the cells, as numbers if all are. Equal ones share a rank; a missing one is −1."""
        is_given = ~self._among(self._none)
        is_numeric = not np.isnan(self._numbers[is_given]).any()
        keys = self._numbers if is_numeric else np.arange(len(is_given))
        return np.where(is_given, np.unique(keys, return_inverse=True)[1], -1)[self._codes]

    def meets(self, comparison: Comparison) -> Flags:
        name, symbol, values, _, is_negated = comparison
        # Asking for "NA" by name shows that it is a value here, such as Number and Algebra.
        is_given = ~self._among([text for text in self._none if not text or text not in values])
        is_text, texts, numbers = np.isnan(self._numbers) & is_given, self._texts, self._numbers
        needs_numbers = symbol in (*ORDERS, ":") or np.isnan(numbers).all()
        if needs_numbers and is_text.any() and set(map(type, values)) == {float}:
            text = texts[is_text.argmax()]
            raise CutscoreError(f"{name} is compared with a number, but holds {text!r:.40}")
        if symbol == ":":
            is_met = np.floor(numbers.clip(min(values), max(values))) == numbers
        elif symbol not in ORDERS:
            is_met = self._among(values) & is_given if values else ~is_given
        elif isinstance(bound := values[0], str):
            rank = (bisect_left(texts, bound) + bisect_right(texts, bound) - 1) / 2
            is_met = ORDERS[symbol](np.arange(len(texts)), rank)
        else:
            is_met = ORDERS[symbol](numbers, bound)
        is_known = is_given | (symbol not in ("==", *ORDERS))  # R's %in% is never NA
        return np.asarray((is_met != is_negated) & is_known)[self._codes]

    def _among(self, values: Sequence[Value]) -> Flags:
        found = np.isin(self._numbers, [value for value in values if isinstance(value, float)])
        for text in (value for value in values if isinstance(value, str)):
            found[bisect_left(self._texts, text) : bisect_right(self._texts, text)] = True
        return found


class _Parser:
    """Recursive descent. `|` binds loosest, then `&`, then `!`, then a comparison.

    Each `!` is carried down to the comparisons, by De Morgan's laws.
    """

    def __init__(self, text: str) -> None:
        self._tokens = _TOKEN.finditer(text)
        self._next = next(self._tokens)
        self.comparisons: list[Comparison] = []

    def joined(self, symbol: str, is_negated: bool, depth: int) -> Junction:
        parts = list[Junction]()
        while not parts or self._accept(symbol) or self._accept(symbol * 2):
            at = is_negated, depth
            parts.append(self.joined("&", *at) if symbol == "|" else self._term(*at))
        return Junction((symbol == "&") != is_negated, parts)

    def take(self, kind: str, wanted: str) -> str:
        """Return the next token, which must be this group of `_TOKEN`, or this text."""
        token = self._next
        if kind != (token.lastgroup or token[0]):
            found = f"{token[0]!r:.40} at character {token.start() + 1}" if token[0] else "the end"
            raise CutscoreError(f"expected {wanted}, but found {found}")
        self._next = next(self._tokens, token)
        return token[0]

    def _accept(self, text: str) -> bool:
        if is_next := self._next[0].lower() == text:
            self._next = next(self._tokens)
        return is_next

    def _term(self, is_negated: bool, depth: int) -> Junction:
        if depth > MAX_DEPTH:
            raise CutscoreError(f"a condition nests at most {MAX_DEPTH} deep")
        if self._accept("!"):
            return self._term(not is_negated, depth + 1)
        if self._accept("("):
            inner = self.joined("|", is_negated, depth + 1)
            self.take(")", "&, | or )")
            return inner
        parts = [_comparison(*read, is_negated) for read in self._comparisons()]
        self.comparisons += parts
        if len(self.comparisons) > MAX_COMPARISONS:
            raise CutscoreError(f"a condition has at most {MAX_COMPARISONS} comparisons; use %in%")
        return Junction(is_negated, parts)

    def _comparisons(self) -> list[tuple[str, str, list[str]]]:
        """Read a column, an operator and its values. A list such as `c(1:3, 7)` gives several."""
        if self._accept("is.na"):
            self.take("(", "(")
            column = self._name()
            self.take(")", ")")
            return [(column, "is.na", [])]
        if self._next.lastgroup == "value":
            value, symbol = self._value(), self._operator()
            return [(self._name(), _MIRRORED[symbol], [value])]
        column, members = self._name(), list[list[str]]()
        if not self._accept("%in%"):
            return [(column, self._operator(), [self._value()])]
        if is_list := self._accept("c"):
            self.take("(", 'a list such as c("x", "y")')
        while not members or (is_list and self._accept(",")):
            members.append([self._value(), *([self._value()] if self._accept(":") else [])])
        if is_list:
            self.take(")", "a comma or )")
        values = [member[0] for member in members if len(member) == 1]
        runs = [(column, ":", member) for member in members if len(member) > 1]
        return [(column, "%in%", values), *runs] if values else runs

    def _name(self) -> str:
        return self.take("name", "a column's name").strip("`")

    def _operator(self) -> str:
        return self.take(
            "operator", "==, !=, <, <=, >, >= or %in% (a name with spaces goes in `…`)"
        )

    def _value(self) -> str:
        return self.take("value", "a number, or text in quotes")


def _comparison(column: str, symbol: str, typed: list[str], is_negated: bool) -> Comparison:
    values = tuple(
        text[1:-1].strip().casefold()
        if text[0] in "\"'“"
        else float(LOGICAL.get(text.lower(), text))
        for text in typed
    )
    if symbol == ":" and not all(isinstance(end, float) and end.is_integer() for end in values):
        raise CutscoreError("a run such as 1:3 is of whole numbers")
    if symbol == "!=":
        symbol, is_negated = "==", not is_negated
    return Comparison(column, symbol, values, tuple(typed), is_negated)
