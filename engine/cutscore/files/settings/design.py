"""Read a design and its bank, and make them agree on how names are spelt and what cells say."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

from cutscore.blueprints.conditions import Comparison, find_column, for_rules, parse_condition
from cutscore.design.design import Design, design_from
from cutscore.files.banks.reader import load_bank
from cutscore.files.settings.constraints import Rules, files_named, with_files_read
from cutscore.files.settings.reader import read_settings, settings_path
from cutscore_schemas.cells import is_missing, normalised, with_decimal_mark
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.design.bank_source import BankSource
from cutscore_schemas.design.blueprint import Stages
from cutscore_schemas.design.settings import DesignFile, parse_written
from cutscore_schemas.errors import CutscoreError

_LISTS = ("content", "pretest", "exposure")  # name items, areas and columns
_CONDITIONS = ("blueprint", "sets", "stages")  # hold such names inside longer texts too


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
    return design_from(tables, bank, source, written=_respelt(tables, str))  # a copy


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
    content, sets, asked = rules.content, rules.sets, list(_comparisons(rules))
    areas = Comparison(content.attribute, "%in%", tuple(map(str.casefold, content.targets)))
    try:
        # The areas keep their names, if a rule reads their column too.
        used = for_rules(bank.attributes, [*asked, [areas]])
        if sets and isinstance(table := sets.attributes, Mapping):
            table = {name: with_decimal_mark(cells, bank.decimal) for name, cells in table.items()}
            table = {**table, **for_rules(table, asked)}
            settings["sets"] = sets.model_dump(exclude_none=True) | {"attributes": table}
    except CutscoreError as error:
        raise CutscoreError(f"{source}: ", error.message) from None
    attributes = dict(bank.attributes)
    for comparison in chain(*asked):
        with suppress(CutscoreError):  # it may be a column of the sets
            name = find_column(comparison.column, list(used))
            attributes[name] = used[name]
    if rules.stages and (name := (rules.stages.attribute or "").lower()) in attributes:
        attributes[name] = _modules_or_blanks(attributes[name], rules.stages)
    return settings, bank if attributes == bank.attributes else replace(bank, attributes=attributes)


def _comparisons(rules: Rules) -> Iterator[list[Comparison]]:
    """List what each rule asks of the columns, with a comparison for whatever else reads one."""
    if rules.sets:
        yield [Comparison(rules.sets.attribute, "==")]
    for rule in rules.blueprint.rules if rules.blueprint else ():
        asked = []
        if column := rule.each or rule.order:  # which take any text, as `!=` does
            asked.append(Comparison(column, "!="))
        if column := rule.sum or rule.mean or rule.order:
            asked.append(Comparison(column, ">", (0.0,)))
        with suppress(CutscoreError):  # which the design will report under the rule's name
            asked += parse_condition(rule.condition).comparisons if rule.condition else ()
        yield asked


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
