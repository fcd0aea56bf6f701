"""Which column of a bank plays which role: id, model, a, b, b1…, c, u, d, and so on."""

import re
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from typing import Self

import numpy as np

from cutscore.files.table import TextTable, names_statistic
from cutscore_schemas.arrays import Floats
from cutscore_schemas.cells import is_fraction, is_missing, normalised, parse_number
from cutscore_schemas.design.bank_source import ATTRIBUTE_ROLES, BankSource
from cutscore_schemas.errors import Confirmation, Message, Setting

# Each role's names. Where a table has several, the earliest plays the role.
NAMES = {
    "id": "id identifier code item question questionid qid name label number no entry num",
    "model": "model",
    "a": "a a1 discrimination slope discrim disc dscrmn",
    "b": "b difficulty measure location threshold diff dffclt",
    "c": "c g guessing guess pseudoguessing lowerasymptote gussng",
    "u": "u upperasymptote upper inattention",
    "d": "d intercept",
    "cats": "cats",
    "D": "dconstant scalingconstant scalingfactor scalingd",
}
NO_PARAMETER = frozenset(["id", "model", "cats", "D", *ATTRIBUTE_ROLES])  # the roles that hold none
ATTRIBUTE_SUFFIX = " (attribute)"  # on a column that must not be taken for a parameter

_ROLES = {
    name: (role, rank) for role, names in NAMES.items() for rank, name in enumerate(names.split())
}
_NUMBERED = re.compile(r"(?:(a|ak|b|d|par|tau)|step|threshold|extrmt)(\d{1,3})")
_FILLER = {"item", "items", "irt", "par", "param", "parameter", "est", "estimate", "value"}
_ROW_NAMES = {"", "unnamed: 0", "...1", "x", "rownames", "row.names"}  # from R, pandas and readr

OwnNames = Mapping[str, str]  # a layout's patterns for plain names, and their roles; "" for none


def words_of(name: str) -> list[str]:
    """Split a column's name into lower-case words."""
    return re.findall(r"[^\W_]+", name.lower())


def plain_name(name: str) -> str:
    """Reduce names such as `Item ID`, `items.a1` and `b_param` to id, a1 and b."""
    words = words_of(name)
    kept = [word for word in words if word not in _FILLER]
    return "".join(words if all(word.isdigit() for word in kept) else kept)


def role_of(name: str) -> str:
    """Give the role that a column of this name can play, or "" for none."""
    return ranked_role(name)[0]


def ranked_role(name: str, own: OwnNames | None = None) -> tuple[str, int]:
    """Give a name's role, and its rank among that role's names. A layout's `own` have rank −1."""
    plain = plain_name(name)
    for pattern, role in (own or {}).items():
        if match := re.fullmatch(pattern, plain):
            return match.expand(role), -1
    plain = plain if plain in _ROLES else plain.removeprefix("item")
    if numbered := plain not in _ROLES and _NUMBERED.fullmatch(plain):
        return f"{numbered[1] or 'b'}{int(numbered[2])}", int(not numbered[1])
    return _ROLES.get(plain, ("", 0))


def is_row_names(first_name: str) -> bool:
    """Tell whether a first column of this name is the index that R or pandas wrote."""
    return first_name.lower() in _ROW_NAMES


def is_normal_metric(D: float) -> bool:
    """Tell 1.702, or the 1.7 to which it is rounded."""
    return abs(D - 1.7) <= 0.0025


def weigh_header(cells: list[str], chosen: Mapping[str, str], own: OwnNames) -> int:
    """Count the roles in a row, if some parameter is among them."""
    if cells[0].isdigit() or any(map(is_fraction, cells)):  # data, with an id such as B1
        return 0
    roles = {role_of(cell) for cell in set(cells) if not re.search(r"\d[.,;]", cell)} - {""}
    own_roles = {role for role, rank in (ranked_role(cell, own) for cell in set(cells)) if rank < 0}
    roles |= own_roles if len(own_roles) > 1 else set()  # one alone may be Cronbach's alpha
    lowered = {cell.lower() for cell in cells}
    roles |= {role for role, name in chosen.items() if normalised(name).lower() in lowered}
    return len(roles) if roles - NO_PARAMETER else 0


class Columns:
    """A table, and the column that plays each role.

    The user's word comes first, where "" leaves a role to none. Next come a layout's `own` names,
    and then the usual ones. Those that the user keeps play no role, and the rest are `unknown`.
    """

    def __init__(self, table: TextTable, source: BankSource, own: OwnNames | None = None) -> None:
        self.table, self.source = table, source
        chosen = {r: name for r, name in source.columns.items() if r not in ATTRIBUTE_ROLES}
        self.roles = {role: table.find(name) for role, name in chosen.items() if name}
        lowered = set(map(str.lower, table.names))  # `keep` may also name a row, such as Sum
        names = (n for n in source.keep or () if n.lower() in lowered or not names_statistic(n))
        kept = set(map(table.find, filter(None, names)))
        free = sorted(set(range(len(table.names))) - {*self.roles.values(), *kept})
        self._claims = {at: _claim(table, at, own) for at in free}
        for at, (role, _) in sorted(self._claims.items(), key=lambda pair: pair[1]):
            if role and role not in chosen:
                self.roles.setdefault(role, at)
        if is_row_names(table.names[0]) and "id" not in chosen and 0 in free:
            self.roles.setdefault("id", 0)
        spare = (at for at in free if at not in self.roles.values() and self._claims[at][1] >= 0)
        named = {"", *map(str.lower, source.columns.values())}
        self.unknown = {name: at for at in spare if (name := table.names[at]).lower() not in named}
        self.names = set(map(plain_name, table.names))
        self.players = {plain_name(self.name(role)) for role in self.roles.keys() - {"D"}}
        self.parameters = self.roles.keys() - NO_PARAMETER
        self.has_difficulty = "b" in self.roles or "b1" in self.roles

    def rivals(self) -> Iterator[Message]:
        """Ask about two columns with an equal claim to one role, or one column chosen for two."""
        players: dict[int, str] = {}
        for role, at in self.roles.items():
            if players.setdefault(at, role) != role:
                yield f"{self.name(role)!r} cannot be both {players[at]} and {role}"
        for at, (role, rank) in self._claims.items():
            if at in players or role in ("", "D", *self.source.columns):
                continue
            name, rival = self.table.names[at], self.name(role)
            if self._claims[self.roles[role]][1] == rank or plain_name(name) in ("g", "a1"):
                question = f"the columns {rival!r} and {name!r} could both be {role}; choose with "
                yield question, Setting(f"columns.{role}", rival)

    def only(self, rows: list[int]) -> Self:
        """Give the same columns with just these rows."""
        some = copy(self)
        some.table = self.table.only(np.array(rows, np.int64))
        return some

    def name(self, role: str) -> str:
        """Give the name of a role's column, or "" if it has none."""
        return self.table.names[self.roles[role]] if role in self.roles else ""

    def cells(self, role: str) -> list[str]:
        """Give the cells of a role's column, if it has one."""
        return self.table.column(self.roles[role]) if role in self.roles else []

    def numbers(self, role: str) -> Floats:
        """Give each row's number for a role, or NaN."""
        cells = self.cells(role) or [""] * len(self.table.numbers)
        return np.array(list(map(parse_number, cells)), float)

    @np.errstate(all="ignore")
    def is_intercept(self, role: str) -> bool:
        """Tell whether a role's column holds −a·b, to two decimals, for several items."""
        a, b, value = map(self.numbers, ("a", "b", role))
        gaps = np.abs(value + a * b) / (1 + np.abs(a) + np.abs(b))
        return not (gaps > 0.006).any() and len({*value[gaps >= 0].round(1)} - {0}) > 1

    def is_uncalibrated(self, row: Sequence[str]) -> bool:
        """Tell whether a row has no slope and no difficulty. An asymptote may be a default."""
        return all(is_missing(row[self.roles[role]]) for role in self.parameters - {"c", "u"})

    def describe(self) -> Iterator[str]:
        """Say which column plays which role."""
        played = (
            name if name.lower().replace(".", "") == role else f"{name or 'row names'} as {role}"
            for role in sorted(self.roles, key=self.roles.__getitem__)
            for name in [self.name(role)]
        )
        yield Confirmation(f"Columns: {', '.join(played)}.")
        if "id" not in self.roles:
            yield "No id column: items are numbered from 1."
        if not self.roles.keys() & {"a", "par1"}:
            yield "No column a: every slope is 1."

    def keeping(self, *names: str) -> Setting:
        """Give the setting that keeps these columns too as attributes."""
        return Setting("keep", (*(self.source.keep or ()), *names))


def _claim(table: TextTable, at: int, own: OwnNames | None) -> tuple[str, int]:
    """Give the role that a column can play, and its rank among the columns that can."""
    name, texts = plain_name(table.names[at]), table.columns[at].texts
    if name == "question" and any(text.count(" ") > 1 for text in texts):
        return "id", len(_ROLES)  # these are the questions' texts, so any other id comes first
    if re.search("^d$|scal|metric|constant", name) and not name.endswith("attribute"):
        values = set(map(parse_number, texts)) - {None, 1}
        if values and all(is_normal_metric(value or 0) for value in values):
            return "D", len(_ROLES)
    return ranked_role(table.names[at], own)
