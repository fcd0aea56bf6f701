"""Read a design and its bank, and make them agree on how names are spelt and what cells say."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache, reduce
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any, Self

from cutscore.blueprints.cell_checks import SETS, Asked, asked_by, for_rules
from cutscore.blueprints.conditions import Comparison, find_column, renamed
from cutscore.blueprints.pool import make_pool
from cutscore.blueprints.requirements import named_rules, read_requirements, unmatched_sets
from cutscore.design.design import Design, design_from
from cutscore.files.banks.reader import load_bank, read_bank
from cutscore.files.disk import locate
from cutscore.files.settings.constraints import read_constraints, read_sets
from cutscore.files.settings.reader import read_settings, settings_path
from cutscore_schemas.cells import STORED_NONE, is_missing, normalised, with_decimal_mark
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.design.bank_source import BankSource
from cutscore_schemas.design.blueprint import Blueprint, BlueprintRule, Sets, Stages
from cutscore_schemas.design.constraints import Content
from cutscore_schemas.design.selection import SECONDS
from cutscore_schemas.design.settings import DesignFile, parse_written
from cutscore_schemas.errors import CutscoreError, Message, Setting, gathered, refuse
from cutscore_schemas.study.settings import dotted, with_setting
from cutscore_schemas.validation import Section, validate

_LISTS = ("content", "pretest", "exposure")  # name items, areas and columns
_CONDITIONS = ("blueprint", "sets", "stages")  # hold such names inside longer texts too
_RULE_FILES = ("blueprint.file", "sets.attributes")  # each of which may be a data frame
FILE_KEYS = ("bank.file", "bank.attributes", "bank.sfile", *_RULE_FILES)
_LIKE_NO_SET = ("0", "false", "no", "standalone", "discrete")

Cells = Mapping[str, Sequence[str]]  # of each column of a table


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

    def asked(self) -> Asked:
        """List what the blueprint and the sets ask of the columns."""
        asked = [(name, asked_by(rule)) for name, rule in named_rules(self.blueprint)]
        grouped = [Comparison(self.sets.attribute, SETS)] if self.sets else []
        return [*asked, ("sets.attribute", grouped)]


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
    return [path, *(path.parent / name for name in files_named(read_settings(path)))]


def parse_design(settings: Mapping[str, Any], source: str, folder: Path | None) -> Design:
    """Make a design of settings, named `source` in errors. With no `folder` they name no file."""
    named, settings = settings, with_files_read(settings, source, folder)
    if not isinstance(bank := settings.get("bank"), Bank):
        _, bank = read_bank_of(settings, source, folder)
    settings, bank = reconciled(settings, bank, source, named)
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


def files_named(settings: Mapping[str, Any], section: str = "") -> list[str]:
    """List the files that a design names, or one `section` of it."""
    flat = dotted(settings, 1)
    named = (flat.get(key) for key in FILE_KEYS if key.startswith(section))
    return [str(name) for name in named if isinstance(name, str | PathLike)]


def with_files_read(
    settings: Mapping[str, Any], source: str, folder: Path | None
) -> dict[str, Any]:
    """Return a design's settings, with the rules and the table of sets in place of their files."""
    read, flat, faults = dict(settings), dotted(settings, 1), list[Message]()
    frames = {key: flat[key] for key in _RULE_FILES if hasattr(flat.get(key), "columns")}
    given = Rules.of(reduce(lambda own, key: with_setting(own, key, "frame"), frames, read), source)

    def table(key: str, name: str, instead: str) -> Any:
        return frames[key] if key in frames else locate(folder, key, name, instead)

    if (sets := given.sets) and isinstance(sets.attributes, str):
        with gathered(faults):
            found = table("sets.attributes", sets.attributes, "each column's cells")
            read = with_setting(read, "sets.attributes", read_sets(found, sets.attribute))
    if (blueprint := given.blueprint) and blueprint.file:
        with gathered(faults):
            more = read_constraints(table("blueprint.file", blueprint.file, "the rules"), faults)
            rules = [rule.model_dump(exclude_none=True) for rule in (*blueprint.rules, *more)]
            read["blueprint"] = {"rules": rules}
            faults += _faults_with_bank(read, source, folder) if faults else []
    refuse([(f"{source}: ", fault) for fault in faults])
    return read


def _faults_with_bank(
    settings: Mapping[str, Any], source: str, folder: Path | None
) -> list[Message]:
    """Put the sound rules of a faulty file to the bank, so that one message has all its faults."""
    faults = list[Message]()
    with suppress(ValueError):  # a fault elsewhere in the design has its own turn
        if not isinstance(bank := settings.get("bank"), Bank):
            bank = load_bank(validate(BankSource, bank, source), folder)
        settings, bank = reconciled(settings, bank, source, settings)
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
    used = [each.column for _, own in Rules.of(settings, source).asked() for each in own]
    try:
        return written, read_bank(written, folder, used).bank
    except CutscoreError as error:
        raise CutscoreError(f"{source}: ", error.message) from None


def reconciled(
    settings: Mapping[str, Any], bank: Bank, source: str, named: Mapping[str, Any]
) -> tuple[dict[str, Any], Bank]:
    """Spell the settings as the bank does, and put the cells that rules read in stored form.

    `named` is the settings before their files were read, so that a fault can name its file.
    """
    settings = _spelt_as_in_bank(settings, bank)
    rules = Rules.of(settings, source)
    if rules.blueprint and bank.id_column:
        own = [_with_plain_id(rule, bank) for rule in rules.blueprint.rules]
        settings["blueprint"] = rules.blueprint.model_dump(exclude_none=True) | {"rules": own}
        rules = Rules.of(settings, source)
    content, sets, stages, asked = rules.content, rules.sets, rules.stages, rules.asked()
    # The areas keep their names, if a rule reads their column too.
    areas = Comparison(content.attribute, "%in%", tuple(map(str.casefold, content.targets)))
    others = [("content.targets", [areas]), ("", [Comparison(SECONDS, "sum")])]
    place = f"{source}: {' or '.join(files_named(named, 'bank')) or 'bank'}: "
    attributes = _as_stored(bank.attributes, bank.ids, "index", asked, others, place, bank)
    if sets and (key := _column(attributes, sets.attribute)):
        attributes[key], ids, table = _named_alike(attributes[key], sets, source)
        table = {name: with_decimal_mark(cells, bank.decimal) for name, cells in table.items()}
        place = f"{source}: {''.join(files_named(named, 'sets')) or 'sets.attributes'}: "
        table = _as_stored(table, ids, "stindex", asked, [], place, bank)
        lacking = unmatched_sets(ids, (n for n in attributes[key] if ids and n not in STORED_NONE))
        clashes = _clashes(rules, attributes[key], attributes, ids, table)
        refuse([place + fault for fault in (*lacking, *clashes)])
        settings = with_setting(settings, "sets.attributes", table) if sets.attributes else settings
    if stages and (name := (stages.attribute or "").lower()) in attributes:
        modules = {module for panel in stages.panels or () for stage in panel for module in stage}
        cells = attributes[name]  # a panel may have a module named None
        attributes[name] = tuple("" if is_missing(c) and c not in modules else c for c in cells)
    return settings, bank if attributes == bank.attributes else replace(bank, attributes=attributes)


def _as_stored(
    table: Cells,
    ids: Sequence[str],
    index: str,
    asked: Asked,
    others: Asked,
    place: str,
    bank: Bank,
) -> dict[str, tuple[str, ...]]:
    """Respell the columns that are `asked` for. As in TestDesign, `index` numbers the rows.

    The columns that only `others` read are checked, but stay as they were written.
    """
    faults, stored = list[Message](), {name: tuple(cells) for name, cells in table.items()}
    with gathered(faults):
        numbers = {index: tuple(str(row + 1) for row in range(len(ids)))}
        used = {} if index in map(str.casefold, table) else numbers
        used |= for_rules({"id": ids, **table}, [*asked, *others], bank.has_decimal_commas)
    refuse([(place, fault) for fault in faults])
    for column in (each.column for _, own in asked for each in own):
        if (name := _column(used, column)) not in ("", "id"):
            stored[name] = used[name]
    return stored


def _column(table: Iterable[str], name: str) -> str:
    """Find the column that a rule means, or give "". The design reports one that is nowhere."""
    with suppress(CutscoreError):
        return find_column(name, list(table))
    return ""


def _named_alike(
    cells: Sequence[str], sets: Sets, source: str
) -> tuple[tuple[str, ...], Sequence[str], Cells]:
    """Give each set one spelling. Return each item's set, each row's in the table, and that."""
    spelt = {_set_key(sets.standalone or ""): ""}
    names = tuple(spelt.setdefault(_set_key(cell), cell) for cell in cells)
    ids: Sequence[str] = ()
    table = dict(sets.attributes) if isinstance(sets.attributes, Mapping) else {}
    if own := _column(table, sets.attribute) or _column(table, "id"):
        ids = table[own] = tuple(spelt.get(_set_key(name)) or name for name in table[own])
    for name in map(spelt.get, _LIKE_NO_SET if sets.standalone is None else ()):
        if name and name not in ids:
            asked = f"{source}: are the items whose {sets.attribute} is {name!r} in no set? If so, "
            otherwise = "; if they form one, ", Setting("sets.standalone", "")
            raise CutscoreError(asked, "set ", Setting("sets.standalone", name), otherwise)
    return names, ids, table


def _clashes(
    rules: Rules, names: Sequence[str], attributes: Cells, ids: Sequence[str], table: Cells
) -> Iterator[str]:
    """Name each value that a rule of sets reads, where the bank gives those sets another.

    In TestDesign such a rule reads only the sets' table, so there the two may differ.
    """
    own = (rule for _, rule in named_rules(rules.blueprint) if rule.of and not rule.dialect)
    for column in sorted({each.column.lower() for rule in own for each in asked_by(rule)}):
        given = dict(zip(ids, table.get(column, ()), strict=False))
        pairs = [p for p in zip(names, attributes.get(column, ()), strict=False) if p[0] in given]
        is_about_sets = len(pairs) > len(set(pairs)) == len(dict(pairs))  # and not about each item
        for name, cell in dict(pairs).items() if is_about_sets else ():
            if cell and _set_key(cell) != _set_key(given[name]):
                yield f"{name} has the {column} {given[name]!r}, but {cell!r} in the bank; keep one"


def is_like_no_set(name: str) -> bool:
    """Tell whether a design file must say if this names a set, as it must for 0."""
    return _set_key(name) in _LIKE_NO_SET


def _set_key(name: str) -> str:
    """Give P1 and p1 one spelling, and 1 and 1.0. The passages 1.1 and 1.10 stay two."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", name.casefold())


def _with_plain_id(rule: BlueprintRule, bank: Bank) -> dict[str, Any]:
    """Write `id` where a rule names the column that the bank's ids were read from."""

    def is_id(name: str) -> bool:
        return _column([bank.id_column, *bank.attributes], name) == bank.id_column

    keys = rule.model_dump(exclude_none=True)
    if rule.condition and not (rule.of or rule.size):
        keys["where" if rule.where else rule.kind] = renamed(rule.condition, is_id, "id")
    return keys | ({"order": "id"} if rule.order and not rule.of and is_id(rule.order) else {})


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
