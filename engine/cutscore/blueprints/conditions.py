"""Conditions on the columns of a table, such as `area == "law" & dok >= 2`.

The language is the part of R that blueprints use. It is parsed, and never run as code. As in R, a
comparison with a missing value is neither true nor false, so `!(dok == 1)` skips it too.
"""

import operator
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from cutscore_schemas.arrays import Flags, Floats, Ints
from cutscore_schemas.cells import (
    STORED_NONE,
    STORED_NUMBER,
    in_stored_form,
    is_error,
    parse_number,
    split_list,
    stored_number,
    unclear_thousands,
)
from cutscore_schemas.design.blueprint import MAX_CONDITION_LENGTH
from cutscore_schemas.errors import CutscoreError, Message, Setting, refuse, some_of
from cutscore_schemas.validation import suggest

MAX_COMPARISONS = 200
MAX_DEPTH = 30

FALSE, UNKNOWN, TRUE = 0.0, 0.5, 1.0  # so that `&` is the least, `|` the greatest and `!` 1 − x

_TOKEN = re.compile(
    rf"""(?P<number>{STORED_NUMBER})
    |(?P<text>"[^"]*"|'[^']*'|“[^“”]*”|(?:TRUE|FALSE|true|false)(?![\w.]))
    |(?P<name>`[^`]+`|[^\W\d][\w.]*)
    |(?P<symbol>%(?i:in)%|[=!<>]=|&&?|\|\|?|\S)""",
    re.VERBOSE,
)
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_NONE = [text.casefold() for text in STORED_NONE]
_LOGICAL = {"true": "1", "false": "0"}  # as in R
_OPPOSITE = {"==": "!=", "!=": "=="}
_MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_PARTS = re.compile(r" ?(?:[/&+'\"\n]| and ) ?")  # between values, beside the usual separators

Value = str | float


class Comparison(NamedTuple):
    column: str
    operator: str  # a key of _MIRRORED, "%in%", "is.na", or ":" for a run of whole numbers
    values: tuple[Value, ...] = ()

    @property
    def can_take_any_text(self) -> bool:
        """Whether a text that it does not name can meet it, where a missing value would not."""
        is_by_text = any(isinstance(value, str) for value in self.values)
        return self.operator == "!=" or (self.operator in _ORDERS and is_by_text)


class Combination(NamedTuple):
    operator: str  # "!", "&" or "|"
    parts: tuple["Comparison | Combination", ...]


@dataclass(frozen=True)
class Condition:
    """A parsed condition, which can be put to any table."""

    text: str
    tree: Comparison | Combination
    comparisons: tuple[Comparison, ...]  # with `!(x == 1)` listed as `x != 1`
    spellings: Mapping[Value, str]  # each value as it was typed

    def matches(self, columns: Mapping[str, Sequence[str]]) -> Flags:
        """Tell which rows meet the condition. `columns` holds each column's cells, in stored form.

        Names and texts ignore letter case. A cell that is blank or `NA` is missing.
        """
        table = columns if isinstance(columns, Columns) else Columns(columns)

        def truth(node: Comparison | Combination) -> Floats:
            if isinstance(node, Comparison):
                return table.coded(node.column).truth(node)
            parts = np.array([truth(part) for part in node.parts])
            combined = parts.max(axis=0) if node.operator == "|" else parts.min(axis=0)
            return np.asarray(TRUE - combined if node.operator == "!" else combined)

        return np.asarray(truth(self.tree) == TRUE)

    def unmatched(self, table: "Columns") -> Iterator[str]:
        """Name the values that it seeks and no cell holds, or that some cell holds among others."""
        for column, symbol, values in self.comparisons:
            sought = values if symbol in ("==", "!=", "%in%") else ()
            if absent := [self.spellings[v] for v in sought if v not in table.coded(column).values]:
                yield f"no {column} is {some_of(absent, 50)}"
            words = {value for value in sought if isinstance(value, str) and value[:1].isalpha()}
            if words and column.casefold() != "id":
                others = (text for text in table.coded(column).texts if text not in words)
                if mixed := [repr(text) for text in others if words & {*_PARTS.split(text)}]:
                    yield f"{column} must match as a whole, so it misses {some_of(mixed, 5):.300}"

    def unlike_r(self, table: "Columns") -> Iterator[str]:
        """Say where TestDesign, which runs it as R, would find other matches."""
        for column, symbol, values in self.comparisons:
            name, coded = column.casefold(), table.coded(column)
            if name in ("id", "stid") and symbol in _ORDERS and isinstance(values[0], float):
                yield f"{column} is compared as a number, where TestDesign compares it as text"
            if name == "index" and (np.diff(table.numbers(column), prepend=0) != 1).any():
                yield f"{column} is the bank's own column, where TestDesign counts items from 1"
            for value in values:
                typed = self.spellings[value]
                if others := coded.spellings.get(value, set()) - {typed[1:-1]}:
                    yield f"{typed} matches {min(others)!r}, where TestDesign minds letter case"


def parse_condition(text: str) -> Condition:
    """Parse a condition, or raise an error that says what was expected and where."""
    if len(text) > MAX_CONDITION_LENGTH:
        raise CutscoreError(f"a condition has at most {MAX_CONDITION_LENGTH:,} characters")
    parser = _Parser(text)
    tree = parser.either(depth=0)
    parser.expect("", "&, | or the end")
    return Condition(text, tree, tuple(parser.comparisons), parser.spellings)


def renamed(text: str, is_meant: Callable[[str], bool], column: str) -> str:
    """Rewrite a condition, with `column` for each name that `is_meant`."""
    return _TOKEN.sub(lambda t: column if t["name"] and is_meant(t[0].strip("`")) else t[0], text)


def for_rules(
    columns: Mapping[str, Sequence[str]], rules: Iterable[Iterable[Comparison]]
) -> dict[str, tuple[str, ...]]:
    """Give each column that some rule's comparisons read, with its cells in stored form.

    A word such as `None` may be a category or the lack of one. Asked for by name, as in
    `calculator == "None"`, it is a value, and otherwise none. A cell that a rule could misread
    is refused.
    """
    by_column: dict[str, dict[int, list[Comparison]]] = {}
    for number, comparisons in enumerate(rules):
        for comparison in comparisons:
            with suppress(CutscoreError):  # which is raised when the rule is put to the table
                name = find_column(comparison.column, list(columns))
                by_column.setdefault(name, {}).setdefault(number, []).append(comparison)
    stored, faults = {}, list[Message]()
    for name, own in by_column.items():
        stored[name] = tuple(columns[name])
        if name.casefold() == "id":  # an id is only a name
            continue
        asked = [comparison for rule in own.values() for comparison in rule]
        values = {value for comparison in asked for value in comparison.values}
        as_number = any(isinstance(value, float) for value in values)
        texts = [text for text in sorted(set(stored[name])) if text.casefold() not in values]
        respelt = {text: in_stored_form(text, as_number) for text in texts}
        doubts = [*_unclear_cells(respelt, asked, as_number), *_lists(stored[name], own.values())]
        faults += [(f"the column {name} holds ", doubt) for doubt in doubts]
        stored[name] = tuple(respelt.get(text, text) for text in stored[name])
    refuse(faults)
    return stored


def _unclear_cells(
    respelt: Mapping[str, str], asked: list[Comparison], as_number: bool
) -> Iterator[Message]:
    """Word a doubt about the first cell of each kind. `respelt` has each one's stored form."""
    if as_number and (number := unclear_thousands(respelt)):
        mark, other = ",." if "," in number else ".,"
        as_thousands, as_decimals = (Setting("bank.decimal", one) for one in (other, mark))
        whole = number.replace(mark, "")
        yield f"{number!r}. If that is {whole}, set ", as_thousands, "; if not, ", as_decimals
    if error := next(filter(is_error, respelt), None):
        yield f"a spreadsheet's error, {error}; mend its formula"
    words = [text for text, cell in respelt.items() if not cell and text.casefold() not in _NONE]
    if words and any(comparison.can_take_any_text for comparison in asked):
        yield (
            f"{words[0]!r}, and a rule depends on whether that is a value. If it is, name it in "
            "a condition or rename it; if it is not, leave those cells blank"
        )


def _lists(cells: Sequence[str], rules: Iterable[list[Comparison]]) -> Iterator[str]:
    """Word a doubt about each cell, such as `law; tax` or `tax.`, that a rule seeks a part of."""
    distinct, lists = {cell.casefold() for cell in set(cells)}, {}
    for cell in sorted(distinct):
        parts = split_list(normalize("NFKC", cell).rstrip("."))
        if parts not in ([], [cell]) and parse_number(cell) is None:
            lists[cell] = parts
    for rule in rules:
        named = {value for asked in rule if asked.operator not in _ORDERS for value in asked.values}
        # A comparison with no value stands for a rule that groups the rows by their cells.
        groups = any(asked.operator in _OPPOSITE and not asked.values for asked in rule)
        for cell in [cell for cell in lists if cell not in named]:
            is_sought = any({part, parse_number(part)} & named for part in lists[cell])
            are_groups = [part in distinct for part in lists[cell]]
            if is_sought or (groups and (all if "," in cell else any)(are_groups)):
                del lists[cell]
                yield (
                    f"{cell!r:.80}, which would count as a value of its own. Keep one plain value "
                    "in each cell, or name that whole cell in the rule's condition: with %in% to "
                    "take it, or with != to leave it"
                )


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
        self._coded: dict[str, _CodedColumn] = {}
        self._blank_is_text = blank_is_text

    @cached_property
    def as_in_testdesign(self) -> "Columns":
        """The table in which a blank among texts is the empty text, in any column but STID."""
        return Columns(self, blank_is_text=True)

    def cells(self, name: str) -> Sequence[str]:
        return self[find_column(name, list(self))]

    def coded(self, name: str) -> "_CodedColumn":
        if (name := find_column(name, list(self))) not in self._coded:
            self._coded[name] = _CodedColumn(self[name], self._blank_is_text and name != "stid")
        return self._coded[name]

    def numbers(self, name: str) -> Floats:
        """Give each cell's number, or NaN if it holds none."""
        coded = self.coded(name)
        return coded.numbers[coded.codes]

    def ranks(self, name: str) -> Ints:
        """Rank the cells, as numbers if all are. Equal ones share a rank; a missing one is −1."""
        coded = self.coded(name)
        is_given = ~np.isin(coded.texts, coded.none)
        is_numeric = not np.isnan(coded.numbers[is_given]).any()
        keys = coded.numbers if is_numeric else np.arange(len(is_given))
        return np.where(is_given, np.unique(keys, return_inverse=True)[1], -1)[coded.codes]

    def odd_ranks(self, name: str, is_order: bool) -> Iterator[str]:
        """Say where `ranks` may surprise: 1.1 is 1.10, or one text has 10 come before 9."""
        coded = self.coded(name)
        given = {
            t: n for t, n in zip(coded.texts, coded.numbers, strict=True) if t not in coded.none
        }
        texts, firsts = [text for text, n in given.items() if np.isnan(n)], dict[float, str]()
        if is_order and 0 < len(texts) < len(given):
            yield f"{name} holds {texts[0]!r:.40}, so its numbers are ordered as texts, 10 before 9"
        for text, number in () if texts or is_order else given.items():
            if (first := firsts.setdefault(number, text)) != text:
                yield f"{first} and {text} are one number, and so count as one {name}"


class _CodedColumn:
    """A column as its sorted distinct texts, so that each is looked at only once."""

    def __init__(self, cells: Sequence[str], blank_is_text: bool) -> None:
        self.spellings: dict[Value, set[str]] = {}
        for cell in set(cells):
            self.spellings.setdefault(cell.casefold(), set()).add(cell)
        self.texts = sorted(map(str, self.spellings))
        ranks = {cell: n for n, text in enumerate(self.texts) for cell in self.spellings[text]}
        self.codes = np.array([ranks[cell] for cell in cells], dtype=np.int64)
        self.numbers = np.array([stored_number(_LOGICAL.get(text, text)) for text in self.texts])
        self.values = {*self.texts, *self.numbers.tolist()}
        has_texts = (np.isnan(self.numbers) & ~self._among(_NONE)).any()
        self.none = [text for text in _NONE if text or not (blank_is_text and has_texts)]

    def truth(self, comparison: Comparison) -> Floats:
        _, symbol, values = comparison
        # Asking for "NA" by name shows that it is a value here, such as Number and Algebra.
        is_missing = self._among([text for text in self.none if not text or text not in values])
        if values and all(isinstance(value, float) for value in values):
            self._require_numbers(comparison, is_missing)
        if symbol == "is.na":
            truths = np.where(is_missing, TRUE, FALSE)
        elif symbol == "%in%":
            truths = np.where(self._among(values) & ~is_missing, TRUE, FALSE)
        elif symbol == ":":
            low, high = sorted(map(float, values))
            truths = np.where(np.floor(self.numbers.clip(low, high)) == self.numbers, TRUE, FALSE)
        elif symbol in _ORDERS:
            truths = np.where(is_missing, UNKNOWN, self._ordered(comparison))
        else:
            truths = np.where(is_missing, UNKNOWN, self._among(values) == (symbol == "=="))
        return truths[self.codes]

    def _among(self, values: Sequence[Value]) -> Flags:
        found = np.isin(self.numbers, [value for value in values if isinstance(value, float)])
        for text in (value for value in values if isinstance(value, str)):
            found[bisect_left(self.texts, text) : bisect_right(self.texts, text)] = True
        return found

    def _require_numbers(self, comparison: Comparison, is_missing: Flags) -> None:
        """Refuse to order a text by a number, or to seek a number in a column of only texts."""
        is_text = np.isnan(self.numbers) & ~is_missing
        is_ordered = comparison.operator in (*_ORDERS, ":")
        if is_text.any() and (is_ordered or np.isnan(self.numbers).all()):
            raise CutscoreError(
                f"{comparison.column} is compared with a number, but holds "
                f"{self.texts[is_text.argmax()]!r:.40}"
            )

    def _ordered(self, comparison: Comparison) -> Flags:
        _, symbol, (value,) = comparison
        if isinstance(value, str):
            rank = (bisect_left(self.texts, value) + bisect_right(self.texts, value) - 1) / 2
            return np.asarray(_ORDERS[symbol](np.arange(len(self.texts)), rank))
        return np.asarray(_ORDERS[symbol](self.numbers, value))


class _Token(NamedTuple):
    kind: str  # a group of _TOKEN, or "" at the end
    text: str
    start: int


class _Parser:
    """Recursive descent. `|` binds loosest, then `&`, then `!`, then a comparison."""

    def __init__(self, text: str) -> None:
        self._tokens = self._split(text)
        self._next = next(self._tokens)
        self.comparisons: list[Comparison] = []
        self.spellings: dict[Value, str] = {}

    def either(self, depth: int) -> Comparison | Combination:
        return self._joined("|", lambda: self._joined("&", lambda: self._term(depth)))

    def expect(self, symbol: str, wanted: str) -> None:
        if not self._accept(symbol):
            raise self._fault(wanted)

    def _joined(
        self, symbol: str, part: Callable[[], Comparison | Combination]
    ) -> Comparison | Combination:
        parts = [part()]
        while self._accept(symbol) or self._accept(symbol * 2):
            parts.append(part())
        return Combination(symbol, tuple(parts)) if len(parts) > 1 else parts[0]

    def _term(self, depth: int) -> Comparison | Combination:
        if depth > MAX_DEPTH:
            raise CutscoreError(f"a condition nests at most {MAX_DEPTH} deep")
        if self._accept("!"):
            first, negated = len(self.comparisons), self._term(depth + 1)
            self.comparisons[first:] = [
                each._replace(operator=_OPPOSITE.get(each.operator, each.operator))
                for each in self.comparisons[first:]
            ]
            return Combination("!", (negated,))
        if self._accept("("):
            inner = self.either(depth + 1)
            self.expect(")", "&, | or )")
            return inner
        parts = self._comparisons()
        self.comparisons += parts
        if len(self.comparisons) > MAX_COMPARISONS:
            raise CutscoreError(f"a condition has at most {MAX_COMPARISONS} comparisons; use %in%")
        return Combination("|", tuple(parts)) if len(parts) > 1 else parts[0]

    def _comparisons(self) -> list[Comparison]:
        """Read one comparison. A list with runs in it, such as `c(1:3, 7)`, gives several."""
        if self._accept("is.na"):
            self.expect("(", "(")
            column = self._name()
            self.expect(")", ")")
            return [Comparison(column, "is.na")]
        if self._next.kind in ("number", "text"):
            value, symbol = self._value(), self._operator()
            return [Comparison(self._name(), _MIRRORED[symbol], (value,))]
        column = self._name()
        if not self._accept("%in%"):
            return [Comparison(column, self._operator(), (self._value(),))]
        if is_list := self._accept("c"):
            self.expect("(", 'a list such as c("x", "y")')
        members = [self._value_or_run()]
        while is_list and self._accept(","):
            members.append(self._value_or_run())
        if is_list:
            self.expect(")", "a comma or )")
        values = tuple(member[0] for member in members if len(member) == 1)
        runs = [Comparison(column, ":", member) for member in members if len(member) > 1]
        return [Comparison(column, "%in%", values), *runs] if values else runs

    def _value_or_run(self) -> tuple[Value, ...]:
        first = self._value()
        if not self._accept(":"):
            return (first,)
        run = first, self._value()
        if not all(isinstance(end, float) and end.is_integer() for end in run):
            raise CutscoreError("a run such as 1:3 is of whole numbers")
        return run

    def _name(self) -> str:
        if self._next.kind != "name":
            raise self._fault("a column's name")
        return self._take().strip("`")

    def _operator(self) -> str:
        if self._next.text not in _MIRRORED:
            raise self._fault("==, !=, <, <=, >, >= or %in% (a name with spaces goes in `…`)")
        return self._take()

    def _value(self) -> Value:
        if self._next.kind not in ("number", "text"):
            raise self._fault("a number, or text in quotes")
        is_number, text = self._next.kind == "number", self._take()
        is_quoted = not (is_number or text.isalpha())
        plain = text.lower()
        value = text[1:-1].strip().casefold() if is_quoted else float(_LOGICAL.get(plain, plain))
        self.spellings.setdefault(value, text)
        return value

    def _accept(self, text: str) -> bool:
        if is_next := self._next.text.lower() == text:
            self._take()
        return is_next

    def _take(self) -> str:
        taken, self._next = self._next, next(self._tokens, self._next)
        return taken.text

    def _fault(self, wanted: str) -> CutscoreError:
        _, text, start = self._next
        found = f"{text!r:.40} at character {start + 1}" if text else "the end"
        return CutscoreError(f"expected {wanted}, but found {found}")

    @staticmethod
    def _split(text: str) -> Iterator[_Token]:
        for match in _TOKEN.finditer(text):
            yield _Token(match.lastgroup or "", match[0], match.start())
        yield _Token("", "", len(text))
