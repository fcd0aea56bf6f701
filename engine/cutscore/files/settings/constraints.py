"""Read the files that `[blueprint]` and `[sets]` name, so that a design needs none later."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from cutscore.blueprints.conditions import parse_condition
from cutscore.files.disk import locate
from cutscore.files.table import read_table
from cutscore_schemas.cells import is_missing, parse_number
from cutscore_schemas.design.blueprint import MAX_RULES, Blueprint, BlueprintRule, Sets, Stages
from cutscore_schemas.design.constraints import Content
from cutscore_schemas.errors import CutscoreError, refuse
from cutscore_schemas.validation import Section, suggest, validate

NEEDED = ("type", "what", "condition")
KINDS = {
    **dict.fromkeys(("number", "count"), "count"),
    **dict.fromkeys(("average", "mean"), "mean"),
    **dict.fromkeys(("enemy", "mutuallyexclusive"), "enemies"),
    **dict.fromkeys(("allornone", "iif"), "all_or_none"),
    **dict.fromkeys(("exclude", "not", "notinclude"), "exclude"),
    **{kind: kind for kind in ("sum", "include", "order")},
}
SET_WORDS = ("stimulus", "passage", "set", "testlet")

_COLUMN = r"[^\W\d][\w. ]*?|`[^`]+`"
_SUMMED = re.compile(rf"({_COLUMN})(?: ?,(.+)| ?\[(.+)\])?", re.DOTALL)


class Rules(Section):
    """The tables of a design that read the columns of its bank."""

    content: Content = Content()
    blueprint: Blueprint | None = None
    sets: Sets | None = None
    stages: Stages | None = None

    @classmethod
    def of(cls, settings: Mapping[str, Any], source: str) -> Self:
        """Check these tables apart from the rest of a design."""
        return validate(cls, {k: v for k, v in settings.items() if k in cls.model_fields}, source)


def files_named(settings: Mapping[str, Any]) -> list[str]:
    """List the files that a design's `[blueprint]` and `[sets]` name."""
    given = Rules.of(_with_frames_read(settings), "design")
    names = given.blueprint and given.blueprint.file, given.sets and given.sets.attributes
    return [name for name in names if isinstance(name, str)]


def with_files_read(
    settings: Mapping[str, Any], source: str, folder: Path | None
) -> dict[str, Any]:
    """Return a design's settings, with the rules and the table of sets in place of their files."""
    given = Rules.of(read := _with_frames_read(settings), source)
    blueprint, sets = given.blueprint, given.sets
    try:
        if blueprint and blueprint.file:
            rules = read_constraints(locate(folder, "blueprint.file", blueprint.file, "the rules"))
            own = [rule.model_dump(exclude_none=True) for rule in blueprint.rules]
            read["blueprint"] = {"rules": own + rules}
        if sets and isinstance(sets.attributes, str):
            path = locate(folder, "sets.attributes", sets.attributes, "each column's cells")
            table = _read_sets(path, sets.attribute)
            read["sets"] = sets.model_dump(exclude_none=True) | {"attributes": table}
    except CutscoreError as error:
        raise CutscoreError(f"{source}: {error}") from None
    return read


def _with_frames_read(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Read each data frame that stands for one of those files."""
    read, blueprint, sets = dict(settings), settings.get("blueprint"), settings.get("sets")
    if isinstance(blueprint, Mapping) and hasattr(frame := blueprint.get("file"), "columns"):
        rules = [*blueprint.get("rules", ()), *read_constraints(frame)]
        read["blueprint"] = {**blueprint, "file": None, "rules": rules}
    if isinstance(sets, Mapping) and hasattr(frame := sets.get("attributes"), "columns"):
        read["sets"] = {**sets, "attributes": _read_sets(frame, str(sets.get("attribute")))}
    return read


def read_constraints(given: Path | Any) -> list[dict[str, Any]]:
    """Read a constraints file in TestDesign's layout, as the rules of a `[blueprint]`."""
    table = read_table(given, lambda cells: set(NEEDED) <= set(map(_plain, cells)))
    path = table.source
    names, rules, faults = list(map(_plain, table.names)), [], []
    for name in (*NEEDED, "lb", "ub", "onoff"):
        if names.count(name) > 1:
            raise CutscoreError(f"{path}: two columns are named {name.upper()}")
    if len(table.rows) > MAX_RULES:
        raise CutscoreError(f"{path}: more than the limit of {MAX_RULES:,} rules")
    for number, cells in table.rows:
        row = {
            name: "" if is_missing(cell) else cell for name, cell in zip(names, cells, strict=True)
        }
        try:
            if _is_on(row.get("onoff", "")) and any(row[name] for name in NEEDED):
                name = row.get("constraintid") or row.get("constraint") or f"row {number}"
                rules.append(validate(BlueprintRule, {"name": name, **_rule(row)}, name))
        except CutscoreError as error:
            faults.append(f"{path}, row {number}: {error}")
    refuse(faults)
    if not rules:
        raise CutscoreError(f"{path}: has no rule that is switched on")
    return [rule.model_dump(exclude_none=True) for rule in rules]


def _is_on(cell: str) -> bool:
    if cell.lower() not in ("", "on", "off"):
        raise CutscoreError(f"ONOFF: expected ON, OFF or a blank, got {cell!r:.40}")
    return cell.lower() != "off"


def _rule(row: Mapping[str, str]) -> dict[str, Any]:
    kind, what, text = KINDS.get(_plain(row["type"])), _plain(row["what"]), row["condition"]
    if kind is None:
        raise CutscoreError(f"TYPE: unknown {row['type']!r:.40}; {suggest(row['type'], KINDS)}")
    if what not in ("item", *SET_WORDS):
        raise CutscoreError(f"WHAT: expected Item or Stimulus, got {row['what']!r:.40}")
    rule: dict[str, Any] = {} if what == "item" else {"of": "sets"}
    if kind == "count":
        bounds = _bounds(row)
        if not all(bound.is_integer() for bound in bounds):
            raise CutscoreError("LB and UB must be whole numbers")
        counts = tuple(map(int, bounds))
        if _plain(text) in (f"per{word}" for word in SET_WORDS):
            return {"size": counts}
        if re.fullmatch(_COLUMN, text):
            return rule | {"each": text.strip("`"), "count": counts}
        return rule | {"where": _checked(text), "count": counts}
    if not text:
        raise CutscoreError("CONDITION is blank")
    if kind not in ("sum", "mean"):
        return rule | {kind: text.strip("`") if kind == "order" else _checked(text)}
    if not (parts := _SUMMED.fullmatch(text)):
        raise CutscoreError(f"CONDITION: expected COLUMN or COLUMN[condition], got {text!r:.60}")
    where = _checked(parts[2] or parts[3] or "")
    return rule | {kind: parts[1].strip("`"), "where": where, "range": _bounds(row)}


def _bounds(row: Mapping[str, str]) -> tuple[float, float]:
    cells = row.get("lb", ""), row.get("ub", "")
    if any(re.fullmatch(r"[1-9][0-9]{0,2},[0-9]{3}", cell) for cell in cells):
        raise CutscoreError("LB and UB: a comma before three digits is ambiguous; leave it out")
    low, high = map(parse_number, cells)
    if low is None or high is None:
        raise CutscoreError(f"LB and UB must be numbers, got {cells[0]!r:.20} and {cells[1]!r:.20}")
    return low, high


def _checked(condition: str) -> str | None:
    try:
        return parse_condition(condition.strip()).text if condition else None
    except CutscoreError as error:
        raise CutscoreError(f"CONDITION: {error}") from None


def _read_sets(given: Path | Any, key: str) -> dict[str, list[str]]:
    table = read_table(given, lambda cells: len({_plain(key), "id"} & set(map(_plain, cells))))
    columns = {name.lower(): table.column(at) for at, name in enumerate(table.names) if name}
    if len(columns) < sum(map(bool, table.names)):
        raise CutscoreError(f"{table.source}: two columns have the same name")
    return columns


def _plain(text: str) -> str:
    return re.sub(r"[\W_]", "", text.lower())
