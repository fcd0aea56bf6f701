"""Read a constraints file in the layout of the R package TestDesign, and a table of sets."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from cutscore.blueprints.conditions import parse_condition
from cutscore.files.table import TextTable, read_table
from cutscore_schemas.cells import is_missing, parse_number, unclear_thousands
from cutscore_schemas.design.blueprint import MAX_RULES, BlueprintRule
from cutscore_schemas.errors import CutscoreError, Message, gathered, refuse
from cutscore_schemas.validation import suggest, validate

NEEDED = ("type", "what", "condition")
KNOWN = (*NEEDED, "lb", "ub", "onoff", "constraintid", "constraint", "count", "stcount")
KINDS = {
    **dict.fromkeys(("number", "count"), "count"),
    **dict.fromkeys(("average", "mean"), "mean"),
    **dict.fromkeys(("enemy", "mutuallyexclusive", "xor"), "enemies"),
    **dict.fromkeys(("allornone", "iif"), "all_or_none"),
    **dict.fromkeys(("exclude", "not", "notinclude"), "exclude"),
    **{kind: kind for kind in ("sum", "include", "order")},
}
SET_WORDS = ("stimulus", "passage", "set", "testlet")
ON_WORDS = {"", "on", "true", "yes", "y", "1", "active", "enabled"}
OFF_WORDS = {"off", "false", "no", "n", "0", "inactive", "disabled"}

_COLUMN = r"[^\W\d][\w. ]*?|`[^`]+`"
_SUMMED = re.compile(rf"({_COLUMN})(?: ?,(.+)| ?\[(.+)\])?", re.DOTALL)


def read_constraints(given: Path | Any, faults: list[Message]) -> list[BlueprintRule]:
    """Return the rules of a file or a frame that can be read, and add to `faults` for the rest."""
    needed = "the columns TYPE, WHAT and CONDITION, which TestDesign's layout has beside LB and UB"
    table = read_table(given, lambda cells: set(NEEDED) <= set(map(_plain, cells)), needed)
    names, rules, place = list(map(_plain, table.names)), [], table.source
    if len(table.rows) > MAX_RULES:
        raise CutscoreError(f"{place}: more than the limit of {MAX_RULES:,} rules")
    faults += [f"{place}: {fault}" for fault in _faults_of_columns(table, names)]
    for number, cells in table.rows:
        row = {name: cell for name, cell in zip(names, cells, strict=True) if not is_missing(cell)}
        if row.get("onoff", "").lower() != "off" and row.keys() & NEEDED:
            own = list[Message]()
            with gathered(own):
                name = row.get("constraintid") or row.get("constraint") or f"row {number}"
                rule = {"name": name, "dialect": "TestDesign", **_rule(row)}
                rules.append(validate(BlueprintRule, rule, name))
            faults += [(f"{place}, row {number}: ", fault) for fault in own]
    if not (rules or faults):
        faults.append(f"{place}: has no rule that is switched on")
    return rules


def read_sets(given: Path | Any, key: str) -> dict[str, list[str]]:
    """Read the columns of a table with a row for each set, which the column `key` or id names."""
    keys = {_plain(key), "id"}
    table = read_table(given, lambda cells: len(keys & set(map(_plain, cells))), f"a column {key}")
    columns = {name.lower(): table.column(at) for at, name in enumerate(table.names) if name}
    if len(columns) < sum(map(bool, table.names)):
        raise CutscoreError(f"{table.source}: two columns have the same name")
    for name in ("lb", "ub"):
        for row, text in zip(table.numbers, columns.get(name, ()), strict=False):
            if parse_number(text) is None and not is_missing(text):
                raise CutscoreError(f"{table.place(row, name.upper())}: {text!r:.40} is no number")
    return columns


def _faults_of_columns(table: TextTable, names: list[str]) -> Iterator[str]:
    yield from (f"two columns are named {name.upper()}" for name in KNOWN if names.count(name) > 1)
    for at in (at for at, name in enumerate(names) if name not in KNOWN):
        words = set(map(str.lower, table.column(at)))
        if "off" in words or (words & OFF_WORDS and words <= ON_WORDS | OFF_WORDS):
            yield (
                f"the column {table.names[at] or at + 1} switches rules off, but only ONOFF is "
                "read. Name it ONOFF, with OFF for each rule to drop; or remove it"
            )


def _rule(row: Mapping[str, str]) -> dict[str, Any]:
    """Turn the cells that have a value into a rule's keys, or refuse all that are at fault."""
    named, what, text = (row.get(name, "") for name in NEEDED)
    kind, faults = KINDS.get(_plain(named)), list[Message]()
    rule: dict[str, Any] = {"of": "sets"} if _plain(what) in SET_WORDS else {}
    if kind is None:
        faults.append(f"TYPE: unknown {named!r:.40}; {suggest(named, KINDS)}")
    if _plain(what) not in ("item", *SET_WORDS):
        faults.append(f"WHAT: expected Item or Stimulus, got {what!r:.40}")
    if row.get("onoff", "on").lower() != "on":
        faults.append(f"ONOFF: expected ON, OFF or a blank, got {row['onoff']!r:.40}")
    with gathered(faults):
        rule |= _subject(kind, text) if kind else {}
    with gathered(faults):
        if kind in ("count", "sum", "mean"):
            key = "range" if kind != "count" else "size" if "size" in rule else "count"
            rule[key] = _bounds(row.get("lb", ""), row.get("ub", ""), are_whole=kind == "count")
    refuse(faults)
    return rule


def _subject(kind: str, text: str) -> dict[str, Any]:
    """Read a CONDITION as the keys that say what a rule of this kind is about."""
    if kind == "count":
        if text.lower() in ("", "test", "per test"):
            return {}
        if _plain(text) in (f"per{word}" for word in SET_WORDS):
            return {"of": None, "size": None}
        is_column = re.fullmatch(_COLUMN, text)
        return {"each": text.strip("`")} if is_column else {"where": _checked(text)}
    if not text:
        raise CutscoreError("CONDITION is blank")
    if kind not in ("sum", "mean"):
        return {kind: text.strip("`") if kind == "order" else _checked(text)}
    if not (parts := _SUMMED.fullmatch(text)):
        raise CutscoreError(f"CONDITION: expected COLUMN or COLUMN[condition], got {text!r:.60}")
    condition = parts[2] or parts[3]
    return {kind: parts[1].strip("`"), "where": condition and _checked(condition)}


def _bounds(*cells: str, are_whole: bool) -> tuple[float, float]:
    if unclear := unclear_thousands(cells):
        mark = "comma" if "," in unclear else "point"
        raise CutscoreError(
            f"LB and UB: a {mark} before three digits is ambiguous; leave it out if it groups "
            "thousands, or else add a 0"
        )
    low, high = map(parse_number, cells)
    if low is None or high is None:
        raise CutscoreError(f"LB and UB must be numbers, got {cells[0]!r:.20} and {cells[1]!r:.20}")
    if are_whole and (low % 1 or high % 1):
        raise CutscoreError("LB and UB must be whole numbers")
    return (int(low), int(high)) if are_whole else (low, high)


def _checked(condition: str) -> str:
    try:
        parse_condition(condition := condition.strip())
    except CutscoreError as error:
        raise CutscoreError(f"CONDITION: {error}") from None
    return condition


def _plain(text: str) -> str:
    return re.sub(r"[\W_]", "", text.lower())
