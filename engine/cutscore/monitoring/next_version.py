"""Next year's bank, and the design that goes with it."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cutscore.blueprints.conditions import find_column, parse_condition
from cutscore.blueprints.pool import make_pool
from cutscore.calibration.analysis import SCALING_COLUMN
from cutscore.calibration.items import extended
from cutscore.design.design import Design, design_from
from cutscore.design.study import Cell
from cutscore.files.banks.attributes import AttributeFile, without_enemies
from cutscore.files.banks.writer import write_bank
from cutscore.files.settings.design import is_like_no_set, reconciled
from cutscore.files.settings.design_writer import save_design
from cutscore.monitoring.analysis import Analysis
from cutscore.monitoring.drift import EITHER, LEAKED
from cutscore.monitoring.estimates import LIKELY_LEAKED, UNFIT, Doubt
from cutscore.studies.standard import standards
from cutscore_schemas.cells import STORED_NONE, parse_number
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.design.bank_source import BankSource
from cutscore_schemas.design.constraints import Content, Pretest

BANK_FILE, DESIGN_FILE = "next_bank.csv", "next_design.toml"
ACTION = "monitor_action"  # the column that says what was done: one of these, and then any reason
KEPT, ESTIMATED, ADDED, ON_TRIAL, REMOVED = "kept", "re-estimated", "added", "on trial", "removed"
SENT_BACK = "back to pretest"
WIDEST_SE = 0.5  # of a new item's difficulty; past this, its 95% margin is over 1 on θ
LEAST_MOVE = 0.05  # on θ; a new estimate that is nearer than this is not worth a new version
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
    old, estimates = design.bank, analysis.estimates
    pretest = design.pretest.items if design.pretest else ()
    actions = dict.fromkeys(design.item_ids, KEPT) | dict(_on_changes(analysis, old, pretest))
    actions |= {i: f"{REMOVED}: withdrawn" for i in withdrawn if REMOVED not in actions.get(i, "")}
    actions |= dict.fromkeys(compromised, f"{REMOVED}: compromised")
    actions = {item: actions[item] for item in design.item_ids}
    removed = {item for item, action in actions.items() if action.startswith(REMOVED)}
    doubted = [item for item, action in actions.items() if action.startswith(SENT_BACK)]
    if removed.issuperset(old.ids):
        return NextVersion(actions, obstacle="none of the bank's items is left")

    # An item in doubt gets its new difficulty too, in case a design of the user's own scores it.
    bank, listed = old, [item for item in pretest if item not in removed]
    changed = {item for item in old.ids if actions[item] != KEPT or item in pretest}
    for new, wanted in ((estimates.drifted, changed), (estimates.pretest, set(listed))):
        if new and (own := [item for item in new.ids if item in wanted]):
            bank = extended(bank, replace(new, a=new.a * new.D / old.D, D=old.D).only(own), (), ())
    bank = bank.only([item for item in actions if item in bank.index and item not in removed])
    columns = without_enemies(dict(bank.attributes), removed)
    for name, cells in attributes.columns(bank.ids).items() if attributes else ():
        pairs = zip(bank.ids, columns.get(name, [""] * len(bank)), cells, strict=True)
        columns[name] = tuple(was or (cell if item in pretest else "") for item, was, cell in pairs)

    waiting = _still_on_trial(design, analysis, replace(bank, attributes=columns), listed, doubted)
    actions |= {i: f"{ON_TRIAL}: {waiting[i]}" if i in waiting else ADDED for i in listed}
    cleared = estimates.pretest.index if estimates.pretest else {}
    unsettled = {*doubted, *(item for item in listed if item not in cleared)}
    for at, name in enumerate(Doubt._fields):
        own_cells = dict(zip(bank.ids, columns.pop(name, ()), strict=False))
        own_cells |= {item: f"{doubt[at]:.4f}" for item, doubt in estimates.doubts.items()}
        if any(cells := tuple(own_cells.get(i, "") * (i in unsettled) for i in bank.ids)):
            columns[name] = cells
    columns[SCALING_COLUMN] = (f"{bank.D:.10g}",) * len(bank)
    bank = replace(bank, attributes=columns | {ACTION: tuple(actions[item] for item in bank.ids)})
    try:
        settings = _settings(design, bank, [item for item in listed if item in waiting] + doubted)
        settings, bank = reconciled(settings, bank, design.name, {})  # as it will be on loading
        return NextVersion(actions, bank, _unnamed(design, design.revised(bank, **settings)))
    except ValueError as error:
        obstacle, stages = str(error).removeprefix(f"{design.name}: "), design.stages
        lists = (stages.form, *(stages.modules or {}).values()) if stages else ()
        placed = (item for items in lists if isinstance(items, tuple) for item in items)
        if lost := sorted(removed.union(doubted).intersection(placed)):
            obstacle = f"[stages] needs items of like difficulty in place of {', '.join(lost)}"
        return NextVersion(actions, bank, obstacle=obstacle)


def _on_changes(
    analysis: Analysis, bank: Bank, pretest: Collection[str]
) -> Iterator[tuple[str, str]]:
    """Yield what to do with each item that cannot be scored as it stands.

    One that may have leaked is neither trusted nor lost: it goes back to pretest, where it costs
    nobody anything, and next year's answers decide.
    """
    notes, drifted = analysis.estimates.notes, analysis.estimates.drifted
    for change in analysis.changes:
        item, flag = analysis.exam.ids[change.item], change.flag
        if not change.is_lasting or (item in pretest and flag != LEAKED):
            continue  # to put it on trial again mends all but a leak
        if change.is_fault:
            yield item, f"{REMOVED}: {flag}"
        elif flag == EITHER:
            yield item, f"{SENT_BACK}: {flag}, so it is unscored until its answers tell which"
        elif item in notes:
            yield item, f"{SENT_BACK}: {flag}, and since then {notes[item]}"
        elif not (drifted and _agree(drifted, bank, item)):
            yield item, f"{ESTIMATED}: {flag}"
    yield from ((i, f"{REMOVED}: {notes[i]}") for i in pretest if notes.get(i) == LIKELY_LEAKED)


def _agree(new: Bank, old: Bank, item: str) -> bool:
    """Tell whether a bank has an item's new difficulty already, as when it was just published."""
    found = [np.nanmean(bank.b[bank.index[item]]) for bank in (new, old) if item in bank.index]
    return len(found) == 2 and bool(np.ptp(found) < LEAST_MOVE)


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
    design: Design, analysis: Analysis, bank: Bank, listed: list[str], doubted: list[str]
) -> dict[str, str]:
    """Say of each listed pretest item that cannot yet be scored why that is."""
    estimates, ids = analysis.estimates, analysis.exam.ids
    calibrated = estimates.pretest.index if estimates.pretest else {}
    why = {i: estimates.notes.get(i, "it has no answers") for i in listed if i not in calibrated}
    for change in estimates.changes:
        if change.flag in UNFIT:
            why.setdefault(ids[change.item], f"it is flagged as {change.flag}")
    for name, errors in bank.attributes.items():
        for item, se in zip(bank.ids, errors, strict=True) if name.startswith("se_b") else ():
            if item in calibrated and (parse_number(se) or 0) > WIDEST_SE:
                why.setdefault(item, f"the standard error of its difficulty is over {WIDEST_SE}")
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
    # New items keep the places for the next ones. A place that was made for a doubt goes with it.
    ready = [unit for unit in ready if estimates.doubts.keys().isdisjoint(unit)]
    while ready and len(why) + len(doubted) < design.pretest_count:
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


def _settings(design: Design, bank: Bank, on_trial: list[str]) -> dict[str, Any]:
    """Return the settings without the items that have left, and what was prepared for the old."""
    settings, scored = design.settings(), bank.index.keys() - on_trial
    settings["content"]["opening"] = [item for item in design.content.opening if item in scored]
    if design.sets and design.sets.standalone is None:  # as in a design stored before it was asked
        names = bank.attributes[find_column(design.sets.attribute, [*bank.attributes])]
        if any(map(is_like_no_set, names)):
            settings["sets"]["standalone"] = ""
    for key in ("admission", "prices", "rate", "calibrated_for"):
        settings.get("exposure", {}).pop(key, None)
    stated = design.pretest.top_scores.items() if design.pretest else ()
    tops = {i: top for i, top in stated if top > 1 and i in on_trial and i not in bank.index}
    count = min(design.pretest_count or 1, len(on_trial))
    pretest = Pretest(items=tuple(on_trial), count=count, top_score=tops or None) if count else None
    # A test gains or loses a place with its pretest items, so that as many are scored as before.
    rule, gained = design.stopping, count - design.pretest_count
    longest = rule.longest + gained
    if rule.longest == design.available:  # the whole bank
        longest = min(len(scored) + count, longest)
    if design.content.if_short and rule.shortest < rule.longest:  # or the whole of an area
        balanced = make_pool(bank, Content(**settings["content"]), pretest).most_in_balance(longest)
        longest = min(max(balanced + count, rule.shortest + gained), longest)
    if gained or longest < rule.longest:
        shortest = min(rule.shortest + gained, longest)
        settings["stopping"] |= {"min_items": shortest, "max_items": longest}
        if design.stages and isinstance(design.stages.form, int):
            settings["stages"]["form"] += longest - rule.longest
    return settings | {"pretest": pretest and pretest.model_dump()}
