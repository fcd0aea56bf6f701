"""Next year's bank, and the design that goes with it."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cutscore.blueprints.conditions import find_column, parse_condition
from cutscore.calibration.analysis import SCALING_COLUMN
from cutscore.calibration.extension import extended
from cutscore.design.design import Design, design_from
from cutscore.design.study import Cell
from cutscore.files.banks.attributes import AttributeFile, without_enemies
from cutscore.files.banks.writer import write_bank
from cutscore.files.settings.design_writer import save_design
from cutscore.monitoring.analysis import Analysis
from cutscore.studies.standard import standards
from cutscore_schemas.cells import STORED_NONE
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.design.bank_source import BankSource
from cutscore_schemas.errors import CutscoreError

BANK_FILE, DESIGN_FILE = "next_bank.csv", "next_design.toml"
ACTION = "monitor_action"  # the column that says what was done: one of these, and then any reason
KEPT, ESTIMATED, ADDED, ON_TRIAL, REMOVED = "kept", "re-estimated", "added", "on trial", "removed"
GIVE_ATTRIBUTES = ", which --attributes can give"
HEADING = """The design that was monitored, with its next bank.
Put new items in pretest.items, and publish this file."""


class NextVersion(NamedTuple):
    actions: Mapping[str, str]  # for each item of the design in use
    bank: Bank | None = None
    design: Design | None = None
    obstacle: str = ""  # why there is no design

    def write(self, folder: Path) -> None:
        """Write the files that there are, and leave none from an earlier run."""
        for name in (BANK_FILE, DESIGN_FILE):
            (folder / name).unlink(missing_ok=True)
        if self.bank:
            write_bank(folder / BANK_FILE, self.bank, [SCALING_COLUMN])
        if self.design:
            source = BankSource(file=str(folder.absolute() / BANK_FILE), D=self.design.bank.D)
            cell = Cell(self.design, self.design.written or {}, source=source)
            save_design(cell, folder / DESIGN_FILE, HEADING)


def next_version(
    design: Design,
    analysis: Analysis,
    withdrawn: Collection[str] = (),
    compromised: Collection[str] = (),
    attributes: AttributeFile | None = None,
) -> NextVersion:
    """Bring the design in use up to date. `attributes` fills blanks in its pretest items' rows.

    Every item that has not changed keeps its very parameters, and those hold the scale.
    """
    old, estimates, ids = design.bank, analysis.estimates, analysis.exam.ids
    pretest = design.pretest.items if design.pretest else ()
    actions = dict.fromkeys(design.item_ids, KEPT)
    for change in analysis.changes:
        if ids[change.item] in pretest and np.isnan(change.known_to):
            continue  # it has since been put on trial again, which mends all but a leak
        if change.is_unusable:
            actions[ids[change.item]] = f"{REMOVED}: {change.flag}"
        elif change.has_drifted and (note := estimates.notes.get(ids[change.item])):
            actions[ids[change.item]] = f"{REMOVED}: {change.flag}, and since then {note}"
        elif change.has_drifted:
            actions[ids[change.item]] = f"{ESTIMATED}: {change.flag}"
    actions |= {i: f"{REMOVED}: withdrawn" for i in withdrawn if REMOVED not in actions.get(i, "")}
    actions |= dict.fromkeys(compromised, f"{REMOVED}: compromised")
    actions = {item: actions[item] for item in design.item_ids}
    removed = {item for item, action in actions.items() if action.startswith(REMOVED)}
    if removed.issuperset(old.ids):
        return NextVersion(actions, obstacle="none of the bank's items is left")

    bank, listed = old, [item for item in pretest if item not in removed]
    for new, wanted in ((estimates.drifted, old.index), (estimates.pretest, set(listed))):
        if new and (own := [item for item in new.ids if item in wanted]):
            bank = extended(bank, replace(new, a=new.a * new.D / old.D, D=old.D).only(own), (), ())
    bank = bank.only([item for item in actions if item in bank.index and item not in removed])
    columns = without_enemies(dict(bank.attributes), removed)
    for name, cells in attributes.columns(bank.ids).items() if attributes else ():
        pairs = zip(bank.ids, columns.get(name, [""] * len(bank)), cells, strict=True)
        columns[name] = tuple(was or (cell if item in pretest else "") for item, was, cell in pairs)
    bank = replace(bank, attributes=columns)

    waiting = _still_on_trial(design, analysis, bank, listed)
    actions |= {
        item: f"{ON_TRIAL}: {waiting[item]}" if item in waiting else ADDED for item in listed
    }
    columns[SCALING_COLUMN] = (f"{bank.D:.10g}",) * len(bank)
    bank = replace(bank, attributes=columns | {ACTION: tuple(actions[item] for item in bank.ids)})
    try:
        settings = _settings(design, bank, removed, [item for item in listed if item in waiting])
        return NextVersion(actions, bank, _unnamed(design, design.revised(bank, **settings)))
    except CutscoreError as error:
        obstacle = str(error).removeprefix(f"{design.name}: ")
        if lost := sorted(removed.intersection(_listed_in_stages(design))):
            obstacle = f"[stages] needs items of like difficulty in place of {', '.join(lost)}"
        return NextVersion(actions, bank, obstacle=obstacle)


def _listed_in_stages(design: Design) -> list[str]:
    stages = design.stages
    lists = (stages.form, *(stages.modules or {}).values()) if stages else ()
    return [item for items in lists if isinstance(items, tuple) for item in items]


def _unnamed(old: Design, new: Design) -> Design:
    """Leave the estimator unnamed if that means the same, since to name it asks for its standard.

    A short test is then centred on its new items when it is published. That would move the
    standard of one that did not pass half, so there it stays named.
    """
    settings = new.settings()
    settings["selection"].pop("offsets", None)
    unaimed = new.revised(**settings)
    for key in ("method", "prior"):
        settings["estimation"].pop(key, None)
    unnamed = design_from(settings, new.bank, new.name, written=settings)
    if unnamed != unaimed:
        return new
    if old.selection.offsets:
        return unnamed if unnamed.may_centre else new
    if unnamed.may_centre and (old.programme or not all(s.held for s in standards(old))):
        return new  # a blueprint would take too long to simulate
    return unnamed


def _still_on_trial(
    design: Design, analysis: Analysis, bank: Bank, listed: list[str]
) -> dict[str, str]:
    """Say of each listed pretest item that cannot yet be scored why that is."""
    estimates, ids = analysis.estimates, analysis.exam.ids
    calibrated = estimates.pretest.index if estimates.pretest else {}
    why = {i: estimates.notes.get(i, "it has no answers") for i in listed if i not in calibrated}
    for change in estimates.changes:
        if change.is_unusable:
            why.setdefault(ids[change.item], f"it is flagged as {change.flag}")
    if design.stages and not isinstance(design.stages.form, int):
        return dict.fromkeys(listed, "its module has it in a pretest item's place") | why
    for name in _needed_columns(design):
        for item in listed:
            if item not in why and not bank.attributes[name][bank.index[item]]:
                why[item] = f"it has no {name}{GIVE_ATTRIBUTES}"

    units: dict[object, list[str]] = {}  # sets, and items that stand alone
    sets = design.sets and bank.attributes[find_column(design.sets.attribute, [*bank.attributes])]
    for item in listed:
        name = sets[bank.index[item]] if sets and item in bank.index else ""
        units.setdefault((item,) if name in STORED_NONE else name, []).append(item)
    ready = [unit for unit in units.values() if why.keys().isdisjoint(unit)]
    is_ready = {item for unit in ready for item in unit}
    why = {i: why.get(i, "the rest of its set is not ready") for i in listed if i not in is_ready}
    # Fewer pretest items in a test would change how many are scored, and so the decisions.
    while ready and len(why) < design.pretest_count:
        why |= dict.fromkeys(
            ready.pop(), "it is ready, but fills a place until new items are listed"
        )
    return why


def _needed_columns(design: Design) -> Iterator[str]:
    """Yield the columns that selection reads, and in which no scored item is blank."""
    named = [design.content.attribute] if design.content.targets else []
    for rule in design.blueprint.rules if design.blueprint else ():
        named += filter(None, (rule.each, rule.sum, rule.mean, rule.order))
        comparisons = parse_condition(rule.condition).comparisons if rule.condition else ()
        named += (comparison.column for comparison in comparisons)
    pretest, read = set(design.pool.pretest.tolist()), set(map(str.casefold, named))
    for name, cells in design.bank.attributes.items():
        if name.casefold() in read and all(c or at in pretest for at, c in enumerate(cells)):
            yield name


def _settings(design: Design, bank: Bank, removed: set[str], on_trial: list[str]) -> dict[str, Any]:
    """Return the settings without the items that have left, and what was prepared for the old."""
    settings = design.settings()
    settings["content"]["opening"] = [i for i in design.content.opening if i not in removed]
    for key in ("admission", "prices", "calibrated_for"):
        settings.get("exposure", {}).pop(key, None)
    if pretest := settings.get("pretest"):
        pretest["items"] = on_trial
        if isinstance(tops := pretest.get("top_score"), dict):
            pretest["top_score"] = {item: tops[item] for item in on_trial if item in tops}
    stopping = settings["stopping"]
    if design.stopping.shortest < design.stopping.longest == design.available:  # the whole bank
        left = len(bank.index.keys() - on_trial) + design.pretest_count
        stopping["max_items"] = min(left, design.available)
    return settings
