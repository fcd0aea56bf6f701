"""Read a design and its bank, and make them agree on how names are spelt and what cells say."""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any, Self

from cutscore.blueprints.cell_checks import SETS, asked_by, for_rules
from cutscore.blueprints.conditions import Comparison, find_column, renamed
from cutscore.blueprints.pool import make_pool
from cutscore.blueprints.requirements import named_rules, read_requirements
from cutscore.design.design import Design, design_from
from cutscore.files.banks.reader import load_bank
from cutscore.files.disk import locate
from cutscore.files.settings.constraints import read_constraints, read_sets
from cutscore.files.settings.reader import read_settings, settings_path
from cutscore_schemas.cells import is_missing, normalised, with_decimal_mark
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.design.bank_source import BankSource
from cutscore_schemas.design.blueprint import Blueprint, BlueprintRule, Sets, Stages
from cutscore_schemas.design.constraints import Content
from cutscore_schemas.design.selection import SECONDS
from cutscore_schemas.design.settings import DesignFile, parse_written
from cutscore_schemas.errors import CutscoreError, Message, gathered, refuse
from cutscore_schemas.validation import Section, validate

_LISTS = ("content", "pretest", "exposure")  # name items, areas and columns
_CONDITIONS = ("blueprint", "sets", "stages")  # hold such names inside longer texts too
_FILES = {"blueprint": "file", "sets": "attributes"}  # each of which may be a data frame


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


def load_design(design: str | PathLike[str] | Mapping[str, Any]) -> Design:
    """Load a design from a TOML or JSON file, or from a dict with the same keys.

    In a dict, `bank` may also be a bank from `cutscore.load_bank`.
    """
    if isinstance(design, Mapping):
        return parse_design(design, "design", Path())
    path = settings_path(design)
    return parse_design({"name": path.stem, **read_settings(path)}, str(path), path.parent)


def design_files(path: Path) -> list[Path]:
    """List a design's file, and those that it names."""
    settings = read_settings(path)
    read = with_files_read(settings, str(path), path.parent)
    bank = parse_written(DesignFile, read, str(path)).bank
    return [path, *(path.parent / name for name in (*bank.files.values(), *files_named(settings)))]


def parse_design(settings: Mapping[str, Any], source: str, folder: Path | None) -> Design:
    """Make a design of settings, named `source` in errors. With no `folder` they name no file."""
    settings = with_files_read(settings, source, folder)
    if not isinstance(bank := settings.get("bank"), Bank):
        _, bank = read_bank_of(settings, source, folder)
    settings, bank = reconciled(settings, bank, source)
    tables = {key: value for key, value in settings.items() if key != "bank"}
    return noted(design_from(tables, bank, source, written=_respelt(tables, str)))  # a copy


def noted(design: Design) -> Design:
    """Warn of each rule of a design that may not mean what its author did."""
    _warn_once(design.name, design.doubts)
    return design


@lru_cache(maxsize=1)  # and not for every cell of a study
def _warn_once(name: str, notes: tuple[str, ...]) -> None:
    for note in notes:
        logging.getLogger("cutscore").warning("%s: %s", name, note)


def files_named(settings: Mapping[str, Any]) -> list[str]:
    """List the files that a design's `[blueprint]` and `[sets]` name."""
    return [str(given) for given in _files(settings).values() if isinstance(given, str | PathLike)]


def with_files_read(
    settings: Mapping[str, Any], source: str, folder: Path | None
) -> dict[str, Any]:
    """Return a design's settings, with the rules and the table of sets in place of their files."""
    read, files, faults = dict(settings), _files(settings), list[Message]()
    frames = {key: given for key, given in files.items() if hasattr(given, "columns")}
    given = Rules.of(read | {key: {**read[key], _FILES[key]: "frame"} for key in frames}, source)

    def table(key: str, name: str, instead: str) -> Any:
        return (
            frames[key] if key in frames else locate(folder, f"{key}.{_FILES[key]}", name, instead)
        )

    if (sets := given.sets) and isinstance(sets.attributes, str):
        with gathered(faults):
            cells = read_sets(table("sets", sets.attributes, "each column's cells"), sets.attribute)
            read["sets"] = sets.model_dump(exclude_none=True) | {"attributes": cells}
    if (blueprint := given.blueprint) and blueprint.file:
        with gathered(faults):
            more = read_constraints(table("blueprint", blueprint.file, "the rules"), faults)
            rules = [rule.model_dump(exclude_none=True) for rule in (*blueprint.rules, *more)]
            read["blueprint"] = {"rules": rules}
            faults += _faults_with_bank(read, source, folder) if faults else []
    refuse([(f"{source}: ", fault) for fault in faults])
    return read


def _files(settings: Mapping[str, Any]) -> dict[str, Any]:
    tables = {key: settings.get(key) for key in _FILES}
    return {key: own.get(_FILES[key]) for key, own in tables.items() if isinstance(own, Mapping)}


def _faults_with_bank(
    settings: Mapping[str, Any], source: str, folder: Path | None
) -> list[Message]:
    """Put the sound rules of a faulty file to the bank, so that one message has all its faults."""
    faults = list[Message]()
    with suppress(ValueError):  # a fault elsewhere in the design has its own turn
        if not isinstance(bank := settings.get("bank"), Bank):
            bank = load_bank(validate(BankSource, bank, source), folder)
        settings, bank = reconciled(settings, bank, source)
        rules = Rules.of(settings, source)
        with gathered(faults):
            read_requirements(bank, make_pool(bank, Content(), None), rules.blueprint, rules.sets)
    return faults


def read_bank_of(
    settings: Mapping[str, Any], source: str, folder: Path | None
) -> tuple[BankSource, Bank]:
    """Check a design's settings, and give its `[bank]` table and the bank that it describes."""
    if "design" in settings and "bank" not in settings:
        raise CutscoreError(f"{source}: this is a study; give the design that it names")
    written = parse_written(DesignFile, settings, source).bank
    try:
        return written, load_bank(written, folder)
    except CutscoreError as error:
        raise CutscoreError(f"{source}: ", error.message) from None


def reconciled(settings: Mapping[str, Any], bank: Bank, source: str) -> tuple[dict[str, Any], Bank]:
    """Spell the settings as the bank does, and put the cells that rules read in stored form."""
    settings = _spelt_as_in_bank(settings, bank)
    rules = Rules.of(settings, source)
    if rules.blueprint and bank.id_column:
        own = [_with_plain_id(rule, bank) for rule in rules.blueprint.rules]
        settings["blueprint"] = rules.blueprint.model_dump(exclude_none=True) | {"rules": own}
        rules = Rules.of(settings, source)
    content, sets = rules.content, rules.sets
    asked = [(name, asked_by(rule)) for name, rule in named_rules(rules.blueprint)]
    asked += [("sets.attribute", [Comparison(sets.attribute, SETS)])] if sets else []
    columns = [comparison.column for _, own in asked for comparison in own]
    sought = set(map(str.casefold, columns))
    areas = Comparison(content.attribute, "%in%", tuple(map(str.casefold, content.targets)))
    try:
        # The areas keep their names, if a rule reads their column too.
        used = for_rules(
            {**bank.attributes, "id": bank.ids},
            [*asked, ("content.targets", [areas]), ("", [Comparison(SECONDS, "sum")])],
        )
        used.pop("id", None)
        if sets and isinstance(table := sets.attributes, Mapping):
            table = {name: with_decimal_mark(cells, bank.decimal) for name, cells in table.items()}
            table = {**table, **for_rules(table, asked)}
            table |= _row_numbers(
                "stindex", sought, table, max(map(len, table.values()), default=0)
            )
            settings["sets"] = sets.model_dump(exclude_none=True) | {"attributes": table}
    except CutscoreError as error:
        raise CutscoreError(f"{source}: ", error.message) from None
    attributes = {**bank.attributes, **_row_numbers("index", sought, bank.attributes, len(bank))}
    for column in columns:
        with suppress(CutscoreError):  # it may be a column of the sets
            name = find_column(column, list(used))
            attributes[name] = used[name]
    if sets and (name := sets.attribute.lower()) in attributes:  # P1 and p1 are one, as in a rule
        firsts = dict[str, str]()
        attributes[name] = tuple(firsts.setdefault(c.casefold(), c) for c in attributes[name])
    if rules.stages and (name := (rules.stages.attribute or "").lower()) in attributes:
        attributes[name] = _modules_or_blanks(attributes[name], rules.stages)
    return settings, bank if attributes == bank.attributes else replace(bank, attributes=attributes)


def _with_plain_id(rule: BlueprintRule, bank: Bank) -> dict[str, Any]:
    """Write `id` where a rule names the column that the bank's ids were read from."""

    def is_id(name: str) -> bool:
        with suppress(CutscoreError):
            return find_column(name, [bank.id_column, *bank.attributes]) == bank.id_column
        return False

    keys = rule.model_dump(exclude_none=True)
    if rule.condition and not (rule.of or rule.size):
        keys["where" if rule.where else rule.kind] = renamed(rule.condition, is_id, "id")
    return keys | ({"order": "id"} if rule.order and not rule.of and is_id(rule.order) else {})


def _row_numbers(
    name: str, sought: set[str], table: Mapping[str, Any], rows: int
) -> dict[str, tuple[str, ...]]:
    """Number a table's rows from 1, as TestDesign does, if a rule reads a column that it lacks."""
    is_needed = name in sought and name not in map(str.casefold, table)
    return {name: tuple(str(row + 1) for row in range(rows))} if is_needed else {}


def _modules_or_blanks(cells: tuple[str, ...], stages: Stages) -> tuple[str, ...]:
    """Blank each cell that has no value, unless a panel has a module of that name."""
    modules = {name for panel in stages.panels or () for stage in panel for name in stage}
    return tuple("" if is_missing(cell) and cell not in modules else cell for cell in cells)


def _spelt_as_in_bank(settings: Mapping[str, Any], bank: Bank) -> dict[str, Any]:
    """Respell the names that only look like the bank's.

    Any other name is kept, as of a pretest item outside the bank, and so is the design's digest.
    """

    @cache
    def known() -> set[str]:
        texts = chain(bank.ids, bank.attributes, *bank.attributes.values())
        return set(map(str.casefold, texts))

    def in_bank(name: str) -> str:
        plain = normalised(name)
        is_other = plain != name and name.casefold() not in known() and plain.casefold() in known()
        return plain if is_other else name

    spellers = dict.fromkeys(_LISTS, in_bank) | dict.fromkeys(_CONDITIONS, normalised)
    return {
        key: _respelt(value, spellers[key]) if key in spellers else value
        for key, value in settings.items()
    }


def _respelt(value: Any, spell: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return spell(value)
    if isinstance(value, list | tuple):
        return [_respelt(part, spell) for part in value]
    if not isinstance(value, Mapping):
        return value
    table = {_respelt(key, spell): _respelt(part, spell) for key, part in value.items()}
    return table if len(table) == len(value) else value  # to merge two keys would lose one
