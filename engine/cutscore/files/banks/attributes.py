"""The columns of a bank that are no parameter: kept as text, or read as standard errors."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cutscore.files.banks.columns import (
    NAMES,
    SCALING_NAMES,
    Columns,
    is_row_names,
    plain_name,
    ranked_role,
    role_of,
    words_of,
)
from cutscore.files.table import TextTable, read_table
from cutscore_schemas.arrays import Floats
from cutscore_schemas.cells import (
    is_missing,
    normalised,
    parse_number,
    split_list,
    with_decimal_mark,
)
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.design.bank_source import ATTRIBUTE_ROLES, BankSource
from cutscore_schemas.errors import CutscoreError, Message, refuse, some_of
from cutscore_schemas.validation import suggest

ATTRIBUTE_SUFFIX = " (attribute)"  # on a column that must not be taken for a parameter

# The name of a column that is no parameter, whatever it holds: an error, seconds, or an option.
_NO_PARAMETER = re.compile(
    r"(?<![^\W_])(se|sd|err|error|stderr|modlse|ci|var|s[\W_]+[ed])(?![^\W_])|[(\[_]s[)\]]?$"
    r"|^(option|choice|distractor|answer)|\(attribute\)$"
)
# The words of such a name, unless it names a parameter too.
_STATISTICS = (
    "pvalue pval pbis ptbis ptbiserial biserial rpb rpbis rit rir correlation infit outfit fit "
    "msq mnsq zstd rmsea rmsd chisq df exposure seconds minutes time count rt latency "
    "duration words length"
)
_GROUPINGS = "content area domain topic subject standard objective group enemies precludes key stem"
_KNOWN_WORDS = frozenset(f"{_STATISTICS} {_GROUPINGS}".split())
_TOP_SCORE = re.compile(
    r"(max|maximum|top)(score|point|mark)s?|(score|points)max|pointspossible|"
    r"responsescore\d+"  # of each of Concerto's options
)
_CHANCE = re.compile(r"1 ?/ ?([2-9]|10)")  # of guessing among so many options

_ONLY_IDS = BankSource(items=(), columns={role: "" for role in NAMES if role != "id"})

Attributes = dict[str, tuple[str, ...]]

SLOPE, DIFFICULTY = range(2)

_ERROR_WORDS = frozenset(["se", "stderr", "err", "error", "sd", "modlse", "realse"])
_FILLER = _ERROR_WORDS | {"of", "std", "standard", "model", "real"}
_PLACES = {"a": SLOPE, "b": DIFFICULTY, "b1": DIFFICULTY}


def is_known_attribute(name: str) -> bool:
    """Tell whether a column's name shows it to be a statistic or a grouping."""
    words = words_of(name)
    names_parameter = any(role_of(word) in ("a", "b", "c", "u") for word in words)
    has_known_word = not _KNOWN_WORDS.isdisjoint([*words, "".join(words)])
    return bool(_NO_PARAMETER.search(name.lower())) or (has_known_word and not names_parameter)


def names_top_score(name: str) -> bool:
    """Tell whether a column's name says that it holds a score that each item can reach."""
    return bool(_TOP_SCORE.fullmatch(plain_name(name)))


def could_be_parameter(name: str, cells: Sequence[str]) -> bool:
    """Tell whether a column holds decimals, under a name that does not say what they are."""
    return not is_known_attribute(name) and is_decimal_column(cells)


def is_decimal_column(cells: Sequence[str]) -> bool:
    """Tell whether a column mostly holds small numbers that are not all whole, or else 1/4."""
    texts = [text for text in set(cells) if text != "0" and not is_missing(text)]
    numbers = {text: n for text in texts if (n := parse_number(text.rstrip("% "))) is not None}
    if not any(n % 1 or text.endswith("%") for text, n in numbers.items()):
        return bool(texts) and all(map(_CHANCE.fullmatch, texts))
    return sum(abs(number) <= 100 for number in numbers.values()) > len(texts) / 2


def attributes_of(table: TextTable, used: Collection[int], remedy: Message = "") -> Attributes:
    """Keep each column that is not `used`, under its lower-cased name."""
    attributes: Attributes = {}
    names = [name.lower() for name in table.names]
    for at, written in enumerate(table.names):
        if at in used or (at == 0 and is_row_names(table.names[0])):
            continue
        name, values = written.lower().removesuffix(ATTRIBUTE_SUFFIX), table.column(at)
        if not name:
            if filled := [(n, cell) for n, cell in zip(table.numbers, values, strict=True) if cell]:
                cause = "row {}: {!r:.40} is in a column with no name; name it".format(*filled[0])
                raise CutscoreError(f"{table.source}, {cause}", remedy)
            continue
        if _is_reserved(name):
            name += ATTRIBUTE_SUFFIX  # else the clean form would read it as a parameter
        if at and plain_name(name) == "se" and names.count(name) > 1:  # one after each parameter
            name = f"{name} of {names[at - 1]}"
        if name in attributes:
            raise CutscoreError(f"{table.source}: two columns are named {written!r}")
        attributes[name] = tuple(values)
    return attributes


def with_roles(attributes: Attributes, source: BankSource, place: str) -> Attributes:
    """Copy the columns that cutscore acts on, such as the enemies, to the names that it reads."""
    attributes = dict(attributes)
    if not all(map(is_missing, attributes.get("precludes", ()))):  # RSCAT's name for enemies
        attributes.setdefault("enemies", attributes["precludes"])
    for role in sorted(source.columns.keys() & ATTRIBUTE_ROLES):
        if not (name := normalised(source.columns[role]).lower()):
            attributes.pop(role, None)
        elif name not in attributes:
            raise CutscoreError(f"{place}: no column {name!r}; {suggest(name, list(attributes))}")
        else:
            attributes[role] = attributes[name]
    if "enemies" in attributes:  # elsewhere NA may be a name, as of Number and Algebra
        attributes["enemies"] = tuple("" if is_missing(c) else c for c in attributes["enemies"])
    return attributes


def finished(
    attributes: Attributes, ids: list[str], left_out: Collection[str], decimal: str | None
) -> Attributes:
    """Give each item one value of each attribute. Those of its rows are joined if they differ."""
    merged, has_repeats = {}, len(set(ids)) < len(ids)
    for name, cells in attributes.items():
        merged[name] = with_decimal_mark(cells, None if name == "enemies" else decimal)
        if has_repeats:
            found: dict[str, dict[str, str]] = {item: {} for item in ids}
            for item, value in zip(ids, merged[name], strict=True):
                found[item].setdefault(value.casefold(), value)
            merged[name] = tuple(";".join(filter(None, own.values())) for own in found.values())
    return without_enemies(merged, left_out)


def without_enemies(attributes: Attributes, left_out: Collection[str]) -> Attributes:
    """Drop from `enemies` the items that were left out, which a design would refuse as unknown."""

    def kept(cell: str) -> str:
        parts = (part for part in split_list(cell) if part not in left_out)
        names = ([name for name in part.split() if name not in left_out] for part in parts)
        return ";".join(filter(None, map(" ".join, names)))

    if not left_out or "enemies" not in attributes:
        return attributes
    return attributes | {"enemies": tuple(map(kept, attributes["enemies"]))}


def heading_of(name: str, values: Sequence[str]) -> str:
    """Give the heading under which an attribute reads back as itself, with no question."""
    is_parameter = role_of(name) not in ("", "id") or could_be_parameter(name, values)
    is_checked = plain_name(name) in SCALING_NAMES or names_top_score(name)
    return name + ATTRIBUTE_SUFFIX if is_parameter or is_checked else name


class AttributeFile:
    """A second table of attributes, matched by id. It may list items that are not in the bank."""

    def __init__(self, source: Path | Any, name: str = "attributes") -> None:
        self._table = table = read_table(source, _weigh_header, "a column id", name)
        path, seen = table.source, Columns(table, _ONLY_IDS, ())
        refuse([(f"{path}: ", rival) for rival in seen.rivals()])
        if "id" not in seen.roles:
            raise CutscoreError(f"{path}: no column holds the items' ids; add one named id")
        self._id_column = at = seen.roles["id"]
        self._rows = {row[1][at]: row for row in reversed(table.rows)}
        refuse(
            [
                f"{path}, row {number}, column {table.names[at]}: repeats {cells[at]!r}"
                for number, cells in table.rows
                if self._rows[cells[at]][0] != number
            ]
        )

    def columns(self, ids: Sequence[str]) -> Attributes:
        """Give the attributes of these items, blank for one that has no row."""
        blank = 0, [""] * len(self._table.names)
        rows = [self._rows.get(item, blank) for item in ids]
        return attributes_of(
            TextTable.of(self._table.source, self._table.names, rows), {self._id_column}
        )

    def added_to(self, attributes: Attributes, ids: Sequence[str]) -> Attributes:
        """Add the file's columns to the bank's own. Every item must have a row."""
        source = self._table.source
        if lacking := [repr(item) for item in ids if item not in self._rows]:
            raise CutscoreError(f"{source}: no row for the item {some_of(lacking)}")
        more = self.columns(ids)
        for name, values in more.items():
            if attributes.get(name, values) != values:
                raise CutscoreError(f"{source}: column {name} differs from the bank's own")
        return attributes | more


def _weigh_header(cells: list[str]) -> int:
    roles = set(map(role_of, cells))
    if "id" not in roles and cells[0]:
        return 0
    # A title split at its spaces can have many cells, but seldom has one that is just "id".
    return 1 + ("id" in roles) + ("id" in map(plain_name, cells)) if len(cells) > 1 else 0


def _is_reserved(name: str) -> bool:
    role, rank = ranked_role(name) or ("", 0)
    if role in ("id", "model", "a", "b", "c", "u"):
        return rank == 0 or plain_name(name) in ("g", "a1")
    return bool(role)


def standard_errors(
    bank: Bank, columns: Mapping[str, Sequence[str]], *, all_are_errors: bool = False
) -> Floats:
    """Give [item, (ln a, first b)], with NaN where no column says.

    With `all_are_errors`, a column that is named as a parameter holds that parameter's error.
    """
    errors, numbered = np.full((len(bank), 2), np.nan), {}
    for heading, cells in columns.items():
        role = _role(name := heading.removesuffix(ATTRIBUTE_SUFFIX), all_are_errors)
        if role == "" and np.ptp(bank.a) == 0:  # a Rasch bank has only one parameter to be of
            role = "b"
        is_wanted = role in _PLACES or (role or "").startswith("par")
        if all_are_errors and is_wanted and any((parse_number(cell) or 0) < 0 for cell in cells):
            raise CutscoreError(
                f"truth.standard_errors: column {name} has values below 0, so it holds no standard "
                "errors; name the file of errors, not the bank"
            )
        if role in _PLACES:
            given = _positive(cells)  # a mixed bank has b for some items, and b1 for the others
            np.copyto(errors[:, _PLACES[role]], given, where=np.isfinite(given))
        elif role and role.startswith("par"):
            numbered[role] = _positive(cells)
    if "par1" in numbered:  # TestDesign's layout, in which a slope comes first if there is one
        has_slope = np.isfinite(list(numbered.values())).sum(axis=0) > bank.top_scores
        first, second = numbered["par1"], numbered.get("par2", np.nan)
        errors[:, SLOPE] = np.where(has_slope, first, np.nan)
        errors[:, DIFFICULTY] = np.where(has_slope, second, first)
    errors[:, SLOPE] /= bank.a
    # With several thresholds, a difficulty's error may be that of their location. The slope's is
    # the better guide, unless all items share one slope.
    if np.ptp(bank.a) > 0:
        errors[(bank.top_scores > 1) & np.isfinite(errors[:, SLOPE]), DIFFICULTY] = np.nan
    return errors


def names_error(name: str) -> bool:
    """Tell whether a column's name says that it holds a parameter's standard errors."""
    return bool(_role(name, False))


def _role(name: str, is_error: bool) -> str | None:
    """Name the parameter whose error a column holds: "" if it does not say, None if it is none."""
    words = words_of(name.replace("s.e", "se"))
    if name in ("sea", "seb", "ase", "bse"):
        words = ["se", name.replace("se", "", 1)]
    if not is_error and _ERROR_WORDS.isdisjoint(words):
        return None
    rest = [word for word in words if word not in _FILLER]
    if not rest:
        return None if _ERROR_WORDS.isdisjoint(words) or "sd" in words else ""
    return role_of(" ".join(rest)) or role_of(rest[0]) or None


def _positive(cells: Sequence[str]) -> Floats:
    numbers = np.array([parse_number(cell) for cell in cells], float)
    return np.where((numbers > 0) & np.isfinite(numbers), numbers, np.nan)
