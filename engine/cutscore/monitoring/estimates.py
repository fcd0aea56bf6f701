"""Calibrate pretest items, and give drifted ones a new difficulty, on the scale of the rest.

Each person's θ is known from the items that have not changed, under the population of their own
block. So an abler year moves no estimate.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from math import inf, nan
from typing import NamedTuple

import numpy as np

from cutscore.calibration import items as fitting
from cutscore.calibration.em import Calibrator
from cutscore.calibration.items import ItemEstimate, ItemModel
from cutscore.calibration.people import People
from cutscore.monitoring import drift
from cutscore.monitoring.drift import ItemChange, Observed, Stretches
from cutscore.monitoring.exam import DiskList, Exam
from cutscore.studies.versions import scored_ids
from cutscore_schemas.cells import parse_number
from cutscore_schemas.design.bank import Bank, Model

SEARCHES = 2  # for a change: against the fit to all answers, then the fit to those since
UNFIT = drift.EITHER, drift.MISKEYED  # the flags that keep a pretest item from being scored
# An item that is sent back to pretest gathers evidence from year to year, until the lead of a leak
# over drift passes one of Wald's bounds. To clear it takes more, since a leak does more harm.
CLEARING_LEAD, REMOVING_LEAD = -3.0, 2.0
IN_DOUBT, LIKELY_LEAKED = "its answers do not yet rule out a leak", "it has likely leaked"


class Doubt(NamedTuple):
    """What a bank holds, in columns of these names, of an item that is sent back to pretest."""

    doubted_shift: float  # by how much its difficulty was moved
    doubted_lead: float  # of a leak over drift, in log likelihood, so far


class Estimates(NamedTuple):
    """Each bank has standard errors and fit as attributes, and is None if it would be empty."""

    pretest: Bank | None = None
    drifted: Bank | None = None
    notes: Mapping[str, str] = {}  # why each of the other such items has no estimate
    changes: Sequence[ItemChange] = ()  # of pretest items, which are calibrated on what followed
    doubts: Mapping[str, Doubt] = {}  # of each scored item that moved, and each that was sent back


class _Fit(NamedTuple):
    found: dict[int, ItemEstimate]  # by the exam's number for the item
    notes: dict[int, str]  # why an item has no estimate, or a doubtful one

    def sound(self) -> dict[int, ItemEstimate]:
        return {item: found for item, found in self.found.items() if item not in self.notes}


def estimate(
    exam: Exam, observed: Observed, changes: Sequence[ItemChange], count: int, limit: float
) -> Estimates:
    """Estimate each item that has answers enough. The posteriors must not rest on the `changes`."""
    bank, scored = exam.latest.bank, {exam.index[item] for item in scored_ids(exam.latest)}
    moved = {c.item: c for c in changes if c.is_lasting and not c.is_fault and c.item in scored}
    models = {n: _usual_model(bank, exam.ids[n], top) for n, top in exam.pretest.items()}
    # A fixed slope cannot show a wrong key, so such items are first tried with a free one.
    free = {item: model._replace(slope=None) for item, model in models.items() if item not in moved}
    fit, found = _fit_since_changes(exam, observed, free, count, limit)
    doubts = _tried_again(exam, observed, count)
    held = [*moved, *(item for item in doubts if item in fit.sound())]
    final = {item: models[item] for item in fit.sound()}
    final |= {item: _held_model(bank, exam.ids[item]) for item in held}
    if final != {item: free.get(item) for item in final}:
        since = [*(change for change in changes if change.item in held), *found]
        last = _fit(exam, _since(exam, observed, since), final, list(moved))
        fit = _Fit(last.found, fit.notes | last.notes)
    for item, (_, lead) in doubts.items():
        if lead > CLEARING_LEAD:
            fit.notes[item] = LIKELY_LEAKED if lead > REMOVING_LEAD else IN_DOUBT
    sound, notes = fit.sound(), {exam.ids[item]: note for item, note in sorted(fit.notes.items())}
    for item, change in moved.items():
        was = np.nanmean(bank.b[bank.index[exam.ids[item]]])
        doubts[item] = Doubt(sound[item].b.mean() - was if item in sound else 0, change.lead)
    parts = ({item: sound[item] for item in sound if item in own} for own in (free, moved))
    new, drifted = (_as_bank(exam, part) for part in parts)
    return Estimates(new, drifted, notes, found, {exam.ids[n]: d for n, d in doubts.items()})


def _tried_again(exam: Exam, observed: Observed, count: int) -> dict[int, Doubt]:
    """Add the new evidence on each item that was sent back, against its curve before the doubt.

    People of every ability now get it, and only a leak lifts the weakest of them.
    """
    bank, scored = exam.latest.bank, set(scored_ids(exam.latest))
    cells = zip(bank.ids, *(bank.attributes.get(name, ()) for name in Doubt._fields), strict=False)
    doubts = {
        item: Doubt(parse_number(shift) or 0, parse_number(lead) or 0)
        for item, shift, lead in cells
        if shift and item not in scored
    }
    if not doubts:
        return {}
    old = bank.only(list(doubts))
    filled = exam.with_pretest(replace(old, b=old.b - [[shift] for shift, _ in doubts.values()]))
    # What was answered under earlier banks is in this one's leads already.
    is_new = np.array([design.bank == bank for design in exam.versions])
    new = ((b._replace(rows=b.rows * is_new[b.version, None]), own) for b, own in observed)
    screen = drift.Screen(filled, new, count, filled.is_scored & exam.is_pretest)
    return {
        exam.index[item]: Doubt(shift, lead + screen.explain(exam.index[item]).lead)
        for item, (shift, lead) in doubts.items()
    }


def _fit_since_changes(
    exam: Exam, observed: Observed, models: Mapping[int, ItemModel], count: int, limit: float
) -> tuple[_Fit, list[ItemChange]]:
    """Fit pretest items, look for changes against those curves, and fit again to what followed."""
    changes: dict[int, ItemChange] = {}
    whole = fit = _fit(exam, observed, models)
    usual_slope = float(exam.latest.bank.D * np.median(exam.latest.bank.a))
    for _ in range(SEARCHES):
        # A key that was wrong for long leaves no rising curve, so such an item is given one.
        flat = {n: models[n]._replace(slope=usual_slope) for n in fit.found if n in fit.notes}
        curves = fit.sound() | _fit(exam, _since(exam, observed, changes.values()), flat).sound()
        if not (bank := _as_bank(exam, curves)):
            break
        filled = exam.with_pretest(bank)
        screen = drift.Screen(filled, observed, count, filled.is_scored & exam.is_pretest)
        if not (found := screen.changes(screen.suspects(limit), observed, limit)):
            break
        changes |= {change.item: _latest_step(change) for change in found}
        fit = _fit(exam, _since(exam, observed, changes.values()), models)
    for item in changes.keys() & whole.notes.keys() & fit.notes.keys():  # no part of it works
        fit.notes[item] = whole.notes[item]
        if (whole.notes[item], changes[item].flag) != (fitting.CHECK_KEY, drift.MISKEYED):
            del changes[item]
    return fit, [c for c in changes.values() if c.is_dated or c.flag == drift.MISKEYED]


def _latest_step(change: ItemChange) -> ItemChange:
    """Restate a pretest item's change as what last happened to it, since it has no true curve."""
    change = change._replace(shift=nan, known_to=nan)
    if not change.has_ended:
        is_easier = change.flag in (drift.EASIER, drift.LEAKED)
        return change._replace(flag=drift.EITHER) if is_easier else change
    undone = {drift.MISKEYED: drift.MENDED, drift.HARDER: drift.EITHER}
    flag = undone.get(change.flag, drift.HARDER)
    return change._replace(flag=flag, since_ms=change.until_ms, until_ms=inf, is_dated=True)


def _since(exam: Exam, observed: Observed, changes: Iterable[ItemChange]) -> Observed:
    """Leave out the answers that came before each change."""
    earlier = Stretches(exam, (change.before for change in changes))
    return ((block._replace(rows=earlier.without(block)), own) for block, own in observed)


def _fit(
    exam: Exam, observed: Observed, models: Mapping[int, ItemModel], scored: Sequence[int] = ()
) -> _Fit:
    """Fit items to their pretest answers, or for those that are `scored`, to the others."""
    if not (items := list(models)):
        return _Fit({}, {})
    place, tops = np.zeros((2, len(exam.ids)), np.int64)
    place[items], tops[items] = range(len(items)), [model.top for model in models.values()]
    is_used = (exam.top > 0) & (exam.top == tops[exam.item])
    is_used &= exam.is_pretest != np.isin(exam.item, scored)
    owners = np.repeat(range(len(items)), tops[items] + 1)  # of the calibrator's rows
    own_rows = owners.searchsorted(place[exam.item]) + exam.score

    def batches() -> Iterator[People]:
        for block, posterior in observed:
            if len(answers := own_rows[block.rows[is_given := is_used[block.rows]]]):
                rows = np.flatnonzero(np.isin(owners, owners[answers]))
                given = np.zeros((len(rows), len(posterior)), bool)
                given[rows.searchsorted(answers), np.nonzero(is_given)[0]] = True
                yield People.of(rows, given, np.log(posterior.T).astype(np.float32, "C"))

    calibrator = Calibrator(tops[items].tolist(), DiskList(batches()), exam.nodes)
    counts = (calibrator.totals[calibrator.rows(at)] for at in range(len(items)))
    notes = dict(zip(items, map(fitting.why_too_few, counts), strict=True))
    chosen = {at: models[item] for at, item in enumerate(items) if not notes[item]}
    found = {items[at]: own for at, own in (calibrator.fit(chosen) if chosen else {}).items()}
    notes |= {item: fitting.why_doubtful(own) for item, own in found.items()}
    return _Fit(found, {item: note for item, note in notes.items() if note})


def _as_bank(exam: Exam, found: Mapping[int, ItemEstimate]) -> Bank | None:
    named = {exam.ids[item]: own for item, own in found.items()}
    return fitting.bank_of(named, exam.latest.bank.D) if named else None


def _usual_model(bank: Bank, item: str, top: int) -> ItemModel:
    """Choose for a pretest item the model that the bank uses for its kind."""
    slope = float(bank.D * bank.a[0]) if np.ptp(bank.a) < 1e-5 else None
    if top == 1:
        c = bank.c[np.array(bank.models) == "logistic"]
        has_guessing = 2 * np.count_nonzero(c) > len(c)
        return ItemModel("logistic", 1, slope, float(np.median(c[c > 0])) if has_guessing else 0.0)
    own = [bank.models[bank.index[item]]] if item in bank.index else []
    usual: list[Model] = [model for model, _ in Counter(bank.models).most_common()]
    return ItemModel(next((m for m in own + usual if m != "logistic"), "GPCM"), top, slope)


def _held_model(bank: Bank, item: str) -> ItemModel:
    """Free only an item's thresholds. Those who are given it are too alike to show the rest."""
    at = bank.index[item]
    slope, c, u = (float(column[at]) for column in (bank.D * bank.a, bank.c, bank.u))
    return ItemModel(bank.models[at], int(bank.top_scores[at]), slope, c, holds_guessing=True, u=u)
