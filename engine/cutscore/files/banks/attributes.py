"""The columns of a bank that are no parameter: kept as text, or read as standard errors."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cutscore.files.banks.columns import (
    ATTRIBUTE_SUFFIX,
    is_row_names,
    plain_name,
    ranked_role,
    role_of,
    words_of,
)
from cutscore.files.table import TextTable, read_table
from cutscore_schemas.arrays import Floats
from cutscore_schemas.cells import is_missing, normalised, parse_number, split_list
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.design.bank_source import ATTRIBUTE_ROLES, BankSource
from cutscore_schemas.errors import CutscoreError, Message, some_of
from cutscore_schemas.validation import suggest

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
_ENEMY = re.compile(r"[^;,| ][^;,|]*(?<! )")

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


def decimals_of(name: str, cells: Sequence[str]) -> list[float]:
    """Give a column's numbers if, by its name and its small decimals, it could be a parameter."""
    texts = [] if is_known_attribute(name) else [t for t in set(cells) - {"0"} if not is_missing(t)]
    if all(map(_CHANCE.fullmatch, texts)):
        return [1 / int(text.partition("/")[2]) for text in texts]
    numbers = ((parse_number(text.rstrip("% ")), 100 if "%" in text else 1) for text in texts)
    small = [number / unit for number, unit in numbers if number is not None and abs(number) <= 100]
    return small if len(small) > len(texts) / 2 and any(n % 1 for n in small) else []


def attributes_of(table: TextTable, passed: Collection[int], remedy: Message = "") -> Attributes:
    """Keep each column that is not `passed` over, under its lower-cased name."""
    attributes, names = Attributes(), [name.lower() for name in table.names]
    for at, written in enumerate(table.names):
        name, values = names[at].removesuffix(ATTRIBUTE_SUFFIX), table.column(at)
        if at in passed or (at == 0 and is_row_names(written)) or not (name or any(values)):
            continue
        if not name:
            number, cell = next((n, c) for n, c in zip(table.numbers, values, strict=True) if c)
            cause = f"{table.place(number)}: {cell!r:.40} is in a column with no name; name it"
            raise CutscoreError(cause, remedy)
        role, rank = ranked_role(name)
        is_weak = rank and role in ("id", "a", "b", "c", "u")  # and so would yield to our own
        if role not in ("", "D") and (not is_weak or plain_name(name) in ("g", "a1")):
            name += ATTRIBUTE_SUFFIX  # else the clean form would read it as a parameter
        if at and plain_name(name) == "se" and names.count(name) > 1:  # one after each parameter
            name = f"{name} of {names[at - 1]}"
        if name in attributes:
            raise CutscoreError(f"{table.source}: two columns are named {written!r}")
        attributes[name] = tuple(values)
    return attributes


def with_roles(read: Attributes, ids: list[str], source: BankSource, place: str) -> Attributes:
    """Copy the columns that cutscore acts on, such as the enemies, to the names that it reads."""
    read = dict(read)
    if not all(map(is_missing, read.get("precludes", ()))):  # RSCAT's name for enemies
        read.setdefault("enemies", read["precludes"])
    for role in sorted(source.columns.keys() & ATTRIBUTE_ROLES):
        if not (name := normalised(source.columns[role]).lower()):
            read.pop(role, None)
        elif name not in read:
            raise CutscoreError(f"{place}: no column {name!r}; {suggest(name, list(read))}")
        else:
            read[role] = read[name]
    if "enemies" in read:  # in any letter case. Elsewhere NA may be a name: Number and Algebra
        spelt = {item.lower(): item for item in ids} | dict(zip(ids, ids, strict=True))
        read["enemies"] = tuple(
            _ENEMY.sub(lambda name: spelt.get(name[0]) or spelt.get(name[0].lower(), name[0]), cell)
            for cell in ("" if is_missing(cell) else cell for cell in read["enemies"])
        )
    return read


def by_item(attributes: Attributes, ids: list[str]) -> Attributes:
    """Give each item one value of each attribute. Those of its rows are joined if they differ."""
    merged = dict(attributes)
    for name, cells in attributes.items() if len(set(ids)) < len(ids) else ():
        found: dict[str, dict[str, str]] = {item: {} for item in ids}
        for item, value in zip(ids, cells, strict=True):
            found[item].setdefault(value.casefold(), value)
        merged[name] = tuple(";".join(filter(None, own.values())) for own in found.values())
    return merged


def without_enemies(attributes: Attributes, left_out: Collection[str]) -> Attributes:
    """Drop from `enemies` the items that were left out, which a design would refuse as unknown."""

    def kept(cell: str) -> str:
        parts = (part for part in split_list(cell) if part not in left_out)
        names = ([name for name in part.split() if name not in left_out] for part in parts)
        return ";".join(filter(None, map(" ".join, names)))

    if not left_out or "enemies" not in attributes:
        return attributes
    return attributes | {"enemies": tuple(map(kept, attributes["enemies"]))}


class AttributeFile:
    """A second table of attributes, matched by id. It may list items that are not in the bank."""

    def __init__(self, source: Path | Any, name: str = "attributes") -> None:
        self._table = table = read_table(source, _weigh_header, "a column id", name)
        ranks = [rank if role == "id" else np.inf for role, rank in map(ranked_role, table.names)]
        self._id_column = at = int(np.argmin(ranks))  # or else the first, with R's row names
        if ranks.count(ranks[at]) > 1 if ranks[at] < np.inf else not is_row_names(table.names[0]):
            raise CutscoreError(f"{table.source}: no column holds the items' ids; name one id")
        self._rows = {row[1][at]: row for row in reversed(table.rows)}
        for number, item in zip(table.numbers, table.column(at), strict=True):
            if self._rows[item][0] != number:
                raise CutscoreError(f"{table.place(number, table.names[at])}: repeats {item!r}")

    def columns(self, ids: Sequence[str]) -> Attributes:
        """Give the attributes of these items, blank for one that has no row."""
        table, rows = self._table, [self._rows.get(item, (0, [])) for item in ids]
        return attributes_of(TextTable.of(table.source, table.names, rows), {self._id_column})

    def added_to(self, attributes: Attributes, ids: Sequence[str]) -> Attributes:
        """Add the file's columns to the bank's own. Every item must have a row."""
        source, more = self._table.source, self.columns(ids)
        if lacking := [repr(item) for item in ids if item not in self._rows]:
            raise CutscoreError(f"{source}: no row for the item {some_of(lacking)}")
        if unlike := [name for name in more if attributes.get(name, more[name]) != more[name]]:
            raise CutscoreError(f"{source}: column {some_of(unlike)} differs from the bank's own")
        return attributes | more


def _weigh_header(cells: list[str]) -> int:
    # A title split at its spaces can have many cells, but seldom has one that is just "id".
    weight = ("id" in map(role_of, cells)) + ("id" in map(plain_name, cells))
    return 1 + weight if len(cells) > 1 and (weight or not cells[0]) else 0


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
