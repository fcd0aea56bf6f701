"""Which column of a bank plays which role: id, model, a, b, b1…, c, u, d, and so on."""

import re
from collections.abc import Collection, Iterator, Mapping
from copy import copy
from types import MappingProxyType
from typing import Self

import numpy as np

from cutscore.files.table import TextTable
from cutscore_schemas.cells import is_fraction, normalised, parse_number
from cutscore_schemas.design.bank_source import ATTRIBUTE_ROLES, BankSource
from cutscore_schemas.errors import Message, Setting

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
}
SCALING_NAMES = frozenset(["dconstant", "scalingconstant", "scalingfactor", "scalingd"])  # for D
NO_PARAMETER = frozenset(["id", "model", "cats", *ATTRIBUTE_ROLES])  # the roles that hold none

_ROLES = {
    name: (role, rank) for role, names in NAMES.items() for rank, name in enumerate(names.split())
}
_NUMBERED = re.compile(r"(a|ak|b|d|par|step|threshold|tau)(\d{1,3})")
_FILLER = {"item", "items", "irt", "par", "param", "parameter", "est", "estimate", "value"}
_ROW_NAMES = {"", "unnamed: 0", "...1", "x", "rownames", "row.names"}  # from R, pandas and readr

OwnNames = Mapping[str, str]  # a layout's patterns for plain names, and their roles; "" for none
NO_NAMES: OwnNames = MappingProxyType({})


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
    return found[0] if (found := ranked_role(name)) else ""


def ranked_role(name: str) -> tuple[str, int] | None:
    """Give the role that a column of this name can play, and its rank among that role's names."""
    plain = plain_name(name)
    plain = plain if plain in _ROLES else plain.removeprefix("item")
    if plain in _ROLES:
        return _ROLES[plain]
    if numbered := _NUMBERED.fullmatch(plain):
        stem = "b" if numbered[1] in ("step", "threshold") else numbered[1]
        return f"{stem}{int(numbered[2])}", int(stem != numbered[1])
    return None


def own_role(name: str, own: OwnNames) -> str | None:
    """Give the role that a layout has for a name: "" for no role, and None if it is not its own."""
    plain = plain_name(name)
    matches = ((re.fullmatch(pattern, plain), role) for pattern, role in own.items())
    return next((match.expand(role) for match, role in matches if match), None)


def weigh_header(cells: list[str], chosen: Mapping[str, str], own: OwnNames) -> int:
    """Count the roles in a row, if some parameter is among them."""
    if cells[0].isdigit() or any(map(is_fraction, cells)):  # data, with an id such as B1
        return 0
    roles = set(map(role_of, set(cells))) - {""}
    own_roles = {role for cell in set(cells) if (role := own_role(cell, own))}
    roles |= own_roles if len(own_roles) > 1 else set()  # one alone may be Cronbach's alpha
    lowered = {cell.lower() for cell in cells}
    roles |= {role for role, name in chosen.items() if normalised(name).lower() in lowered}
    return len(roles) if roles - NO_PARAMETER else 0


class Columns:
    """A table, and the column that plays each role.

    The user's word comes first, where "" leaves a role to none. Next come a layout's `own` names,
    and then the usual ones. The columns in `kept` play no role.
    """

    def __init__(
        self, table: TextTable, source: BankSource, kept: Collection[int], own: OwnNames = NO_NAMES
    ) -> None:
        self.table, self.source, self.kept = table, source, kept
        chosen = {r: name for r, name in source.columns.items() if r not in ATTRIBUTE_ROLES}
        self.roles = {role: table.find(name) for role, name in chosen.items() if name}
        free = set(range(len(table.names))) - {*self.roles.values(), *kept}
        self._claims = {at: claim for at in sorted(free) if (claim := _claim(table, at, own))}
        for at, (role, _) in sorted(self._claims.items(), key=lambda pair: pair[1]):
            if role not in chosen:
                self.roles.setdefault(role, at)
        if is_row_names(table.names[0]) and "id" not in chosen and 0 in free:
            self.roles.setdefault("id", 0)
        self.names = set(map(plain_name, table.names))
        self.players = {plain_name(self.name(role)) for role in self.roles}  # of those names
        self.has_difficulty = "b" in self.roles or "b1" in self.roles
        self.has_series = any(role[-1].isdigit() for role in self.roles)  # such as b1, b2, …

    def rivals(self) -> Iterator[Message]:
        """Ask about two columns with an equal claim to one role, or one column chosen for two."""
        players: dict[int, str] = {}
        for role, at in self.roles.items():
            if players.setdefault(at, role) != role:
                yield f"{self.name(role)!r} cannot be both {players[at]} and {role}"
        for at, (role, rank) in self._claims.items():
            if at in players or role in self.source.columns:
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

    def numbers(self, role: str) -> list[float | None]:
        """Give those cells as numbers."""
        return list(map(parse_number, self.cells(role)))

    def is_intercept(self, role: str) -> bool:
        """Tell whether a role's column holds −a·b, to two decimals, for several items."""
        agreeing = set()
        for cells in zip(*map(self.cells, ("a", "b", role)), strict=False):
            a, b, value = map(parse_number, cells)
            if a is not None and b is not None and value is not None:
                if abs(value + a * b) > 0.006 * (1 + abs(a) + abs(b)):
                    return False
                agreeing.add(round(value, 1))
        return len(agreeing - {0}) > 1


def is_row_names(first_name: str) -> bool:
    """Tell whether a first column of this name is the index that R or pandas wrote."""
    return first_name.lower() in _ROW_NAMES


def _claim(table: TextTable, at: int, own: OwnNames) -> tuple[str, int] | None:
    """Give the role that a column can play, and its rank among the columns that can."""
    if (role := own_role(name := table.names[at], own)) is not None:
        return (role, -1) if role else None
    if plain_name(name) == "question" and any(t.count(" ") > 1 for t in table.columns[at].texts):
        return "id", len(_ROLES)  # these are the questions' texts, so any other id comes first
    return ranked_role(name)
