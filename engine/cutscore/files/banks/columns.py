"""Which column of a bank plays which role: id, model, a, b, b1…, c, u, d, and so on."""

import re
from collections.abc import Collection, Iterator, Mapping

from cutscore.files.table import TextTable
from cutscore_schemas.cells import is_fraction, normalised
from cutscore_schemas.design.bank_source import ATTRIBUTE_ROLES
from cutscore_schemas.errors import CutscoreError, Message, Setting
from cutscore_schemas.validation import suggest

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

Roles = dict[str, int]  # each role's column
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


def assign_roles(
    table: TextTable, chosen: Mapping[str, str], own: OwnNames, kept: Collection[int] = ()
) -> Roles:
    """Give each role its column.

    `chosen` is the user's word, where "" leaves a role to none. Next come the layout's `own`
    names, and then the usual ones. The columns in `kept` play no role.
    """
    named = {role: name for role, name in chosen.items() if name and role not in ATTRIBUTE_ROLES}
    roles = {role: find_named(table, name) for role, name in named.items()}
    taken = {*roles.values(), *kept}
    found = ((_claim(table, at, own), at) for at in range(len(table.names)) if at not in taken)
    for (role, _), at in sorted((claim, at) for claim, at in found if claim):
        if role not in chosen:
            roles.setdefault(role, at)
    if is_row_names(table.names[0]) and "id" not in chosen and 0 not in taken:
        roles.setdefault("id", 0)
    return roles


def rivals(
    table: TextTable, roles: Roles, chosen: Mapping[str, str], own: OwnNames, kept: Collection[int]
) -> Iterator[Message]:
    """Ask about two columns with an equal claim to one role, or one column chosen for two."""
    players: dict[int, str] = {}
    for role, at in roles.items():
        if players.setdefault(at, role) != role:
            yield f"{table.names[at]!r} cannot be both {players[at]} and {role}"
    for at, name in enumerate(table.names):
        if at in players or at in kept or not (claim := _claim(table, at, own)):
            continue
        role, is_short = claim[0], plain_name(name) in ("g", "a1")
        if role not in chosen and (is_short or _claim(table, roles[role], own) == claim):
            rival = table.names[roles[role]]
            question = f"the columns {rival!r} and {name!r} could both be {role}; choose, as with "
            yield question, Setting(f"columns.{role}", rival)


def is_row_names(first_name: str) -> bool:
    """Tell whether a first column of this name is the index that R or pandas wrote."""
    return first_name.lower() in _ROW_NAMES


def find_named(table: TextTable, name: str) -> int:
    """Find the column that a setting names, in any letter case."""
    name, lowered = normalised(name), [known.lower() for known in table.names]
    if name.lower() not in lowered:
        raise CutscoreError(f"{table.source}: no column {name!r}; {suggest(name, table.names)}")
    return table.names.index(name) if name in table.names else lowered.index(name.lower())


def _claim(table: TextTable, at: int, own: OwnNames) -> tuple[str, int] | None:
    """Give the role that a column can play, and its rank among the columns that can."""
    if (role := own_role(name := table.names[at], own)) is not None:
        return (role, -1) if role else None
    if plain_name(name) == "question" and any(t.count(" ") > 1 for t in table.columns[at].texts):
        return "id", len(_ROLES)  # these are the questions' texts, so any other id comes first
    return ranked_role(name)
