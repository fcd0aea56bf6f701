"""The columns of a bank that are no parameter: kept as text, or read as standard errors."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cutscore.files.banks.columns import (
    NAMES,
    SCALING_NAMES,
    assign_roles,
    is_row_names,
    plain_name,
    ranked_role,
    refuse_rivals,
    role_of,
    words_of,
)
from cutscore.files.table import TextTable, read_table
from cutscore_schemas.arrays import Floats
from cutscore_schemas.cells import is_fraction, is_missing, parse_number, split_list
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.errors import CutscoreError, refuse

ATTRIBUTE_SUFFIX = " (attribute)"  # on a column that must not be taken for a parameter

# Words in the name of a column that is no parameter, whatever it holds.
_UNCERTAINTY = frozenset(["se", "sd", "err", "error", "stderr", "modlse", "ci", "var"])
# S.E., S.D., or an s for seconds.
_INITIALS = re.compile(r"(?i)(?<![^\W_])s[\W_]+[ed](?![^\W_])|[(\[_]s[)\]]?$")
_STATISTICS = (
    "pvalue pval pbis ptbis ptbiserial biserial rpb rpbis rit rir correlation infit outfit fit "
    "msq mnsq zstd rmsea rmsd chisq df exposure seconds minutes time count rt latency duration"
)
_GROUPINGS = "content area domain topic subject standard objective group enemies precludes key stem"
_KNOWN_WORDS = frozenset(f"{_STATISTICS} {_GROUPINGS}".split())
_TOP_SCORE = re.compile(
    r"(max|maximum|top)(score|point|mark)s?|(score|points)max|pointspossible|"
    r"responsescore\d+"  # of each of Concerto's options
)
_CHANCE = re.compile(r"1 ?/ ?([2-9]|10)")  # of guessing among so many options

Attributes = dict[str, tuple[str, ...]]

SLOPE, DIFFICULTY = range(2)

_ERROR_WORDS = frozenset(["se", "stderr", "err", "error", "sd", "modlse", "realse"])
_FILLER = _ERROR_WORDS | {"of", "std", "standard", "model", "real"}
_PLACES = {"a": SLOPE, "b": DIFFICULTY, "b1": DIFFICULTY}

Columns = Mapping[str, Sequence[str]]


def is_known_attribute(name: str) -> bool:
    """Tell whether a column's name shows it to be a statistic or a grouping."""
    words = words_of(name)
    if (
        name.lower().endswith(ATTRIBUTE_SUFFIX)
        or _UNCERTAINTY.intersection(words)
        or _INITIALS.search(name)
    ):
        return True
    names_parameter = any(role_of(word) in ("a", "b", "c", "u") for word in words)
    return not names_parameter and not _KNOWN_WORDS.isdisjoint([*words, "".join(words)])


def names_top_score(name: str) -> bool:
    """Tell whether a column's name says that it holds a score that each item can reach."""
    return bool(_TOP_SCORE.fullmatch(plain_name(name)))


def could_be_parameter(name: str, cells: Sequence[str]) -> bool:
    """Tell whether a column holds decimals, 25% or 1/4, under a name that does not say what."""
    if is_known_attribute(name) or not re.search(r"\d[.,%eE]|[.,]\d|1 ?/", " ".join(cells)):
        return False
    texts = [text for text in set(cells) if not is_missing(text)]
    numbers = [text for text in texts if parse_number(text.rstrip("% ")) is not None]
    chances = list(filter(_CHANCE.fullmatch, texts))
    has_decimals = any(is_fraction(text) or text.endswith("%") for text in numbers)
    return (has_decimals or bool(chances)) and len(numbers + chances) >= len(texts) / 2


def attributes_of(table: TextTable, used: Collection[int]) -> Attributes:
    """Keep each column that is not `used`, under its lower-cased name."""
    attributes: Attributes = {}
    names = [name.lower() for name in table.names]
    for at, written in enumerate(table.names):
        if at in used or (at == 0 and is_row_names(table.names[0])):
            continue
        name, values = written.lower().removesuffix(ATTRIBUTE_SUFFIX), table.column(at)
        if not name:
            _refuse_unnamed(table, at)
            continue
        if _is_reserved(name):
            name += ATTRIBUTE_SUFFIX  # else the clean form would read it as a parameter
        if at and plain_name(name) == "se" and names.count(name) > 1:  # one after each parameter
            name = f"{name} of {names[at - 1]}"
        if name in attributes:
            raise CutscoreError(f"{table.source}: two columns are named {written!r}")
        if name == "enemies":  # elsewhere NA may be a name, as of Number and Algebra
            values = ["" if is_missing(value) else value for value in values]
        attributes[name] = tuple(values)
    precluded = tuple("" if is_missing(ids) else ids for ids in attributes.get("precludes", ()))
    if any(precluded):  # RSCAT's name for enemies
        attributes.setdefault("enemies", precluded)
    return attributes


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
        path = table.source
        unused = {role: "" for role in NAMES if role != "id"}
        roles = assign_roles(table, unused, {})
        refuse_rivals(table, roles, unused, {}, ())
        if "id" not in roles:
            raise CutscoreError(f"{path}: no column holds the items' ids; add one named id")
        self._id_column = at = roles["id"]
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
        refuse([f"{source}: no row for the item {i!r}" for i in ids if i not in self._rows])
        more = self.columns(ids)
        for name, values in more.items():
            if attributes.get(name, values) != values:
                raise CutscoreError(f"{source}: column {name} differs from the bank's own")
        return attributes | more


def _refuse_unnamed(table: TextTable, at: int) -> None:
    for number, cells in table.rows:
        if cells[at]:
            raise CutscoreError(
                f"{table.source}, row {number}: {cells[at]!r:.40} is in a column with no name"
            )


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


def standard_errors(bank: Bank, columns: Columns, *, all_are_errors: bool = False) -> Floats:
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
