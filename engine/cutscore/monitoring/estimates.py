"""Calibrate pretest items, and give drifted ones a new difficulty, on the scale of the rest.

Each person's θ is known from the items that have not changed, under the population of their own
block. So an abler year moves no estimate.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import inf, nan
from typing import NamedTuple

import numpy as np

from cutscore.calibration.em import Calibrator
from cutscore.calibration.items import (
    CHECK_KEY,
    ItemEstimate,
    ItemModel,
    bank_of,
    why_doubtful,
    why_too_few,
)
from cutscore.calibration.people import People
from cutscore.monitoring import drift
from cutscore.monitoring.blocks import DiskList
from cutscore.monitoring.drift import ItemChange, Observed
from cutscore.monitoring.exam import Exam
from cutscore_schemas.design.bank import Bank, Model

SEARCHES = 2  # for a change: against the fit to all answers, then the fit to those since


class Estimates(NamedTuple):
    """Each bank has standard errors and fit as attributes, and is None if it would be empty."""

    pretest: Bank | None = None
    drifted: Bank | None = None
    notes: Mapping[str, str] = {}  # why each of the other such items has no estimate
    changes: Sequence[ItemChange] = ()  # of pretest items, which are calibrated on what followed


class _Fit(NamedTuple):
    found: dict[int, ItemEstimate]  # by the exam's number for the item
    notes: dict[int, str]  # why an item has no estimate, or a doubtful one

    def sound(self) -> dict[int, ItemEstimate]:
        return {item: found for item, found in self.found.items() if item not in self.notes}


def estimate(
    exam: Exam, observed: Observed, changes: Sequence[ItemChange], periods: int, limit: float
) -> Estimates:
    """Estimate each item that has answers enough. The posteriors must not rest on the `changes`."""
    bank = exam.latest.bank
    scored = {
        exam.index[item] for item in np.delete(exam.latest.item_ids, exam.latest.pool.pretest)
    }
    drifted = {c.item: c for c in changes if c.has_drifted and c.item in scored}
    # An item whose top score has changed is calibrated as it now stands.
    tops = {exam.index[item]: top for item, top in exam.pretest_rows}
    models = {
        n: _usual_model(bank, exam.ids[n], top) for n, top in tops.items() if n not in drifted
    }
    # A fixed slope cannot show a wrong key, so such items are first tried with a free one.
    free = {item: model._replace(slope=None) for item, model in models.items()}
    fit, found = _fit_since_changes(exam, observed, free, periods, limit)
    final = {item: models[item] for item in fit.sound()}
    final |= {item: _held_model(bank, exam.ids[item]) for item in drifted}
    if final != {item: free.get(item) for item in final}:
        last = _fit(exam, observed, final, found | drifted, list(drifted))
        fit = _Fit(last.found, fit.notes | last.notes)

    def as_bank(items: Mapping[int, object]) -> Bank | None:
        own = {exam.ids[item]: found for item, found in fit.sound().items() if item in items}
        return bank_of(own, bank.D) if own else None

    notes = {exam.ids[item]: note for item, note in sorted(fit.notes.items())}
    return Estimates(as_bank(models), as_bank(drifted), notes, list(found.values()))


def _fit_since_changes(
    exam: Exam, observed: Observed, models: Mapping[int, ItemModel], periods: int, limit: float
) -> tuple[_Fit, dict[int, ItemChange]]:
    """Fit pretest items, look for changes against those curves, and fit again to what followed."""
    changes: dict[int, ItemChange] = {}
    whole = fit = _fit(exam, observed, models, changes)
    usual_slope = float(exam.latest.bank.D * np.median(exam.latest.bank.a))
    for _ in range(SEARCHES):
        # A key that was wrong for long leaves no rising curve, so such an item is given one.
        flat = {n: models[n]._replace(slope=usual_slope) for n in fit.found if n in fit.notes}
        curves = fit.sound() | _fit(exam, observed, flat, changes).sound()
        if not curves:
            break
        named = {exam.ids[item]: found for item, found in curves.items()}
        filled = exam.with_pretest(bank_of(named, exam.latest.bank.D))
        screen = drift.Screen(filled, observed, periods, filled.is_scored & exam.is_pretest, False)
        if not (found := screen.changes(screen.suspects(limit), observed, limit)):
            break
        changes |= {change.item: _latest_step(change) for change in found}
        fit = _fit(exam, observed, models, changes)
    for item in changes.keys() & whole.notes.keys() & fit.notes.keys():  # no part of it works
        fit.notes[item] = whole.notes[item]
        if (whole.notes[item], changes[item].flag) != (CHECK_KEY, drift.MISKEYED):
            del changes[item]
    return fit, {n: c for n, c in changes.items() if c.is_dated or c.flag == drift.MISKEYED}


def _latest_step(change: ItemChange) -> ItemChange:
    """Restate a pretest item's change as what last happened to it, since it has no true curve."""
    change = change._replace(shift=nan, known_to=nan)
    if not change.has_ended:
        is_easier = change.flag in (drift.EASIER, drift.LEAKED)
        return change._replace(flag=drift.EITHER) if is_easier else change
    undone = {drift.MISKEYED: drift.MENDED, drift.HARDER: drift.EITHER}
    flag = undone.get(change.flag, drift.HARDER)
    return change._replace(flag=flag, since_ms=change.until_ms, until_ms=inf, is_dated=True)


def _fit(
    exam: Exam,
    observed: Observed,
    models: Mapping[int, ItemModel],
    changes: Mapping[int, ItemChange],
    scored: Sequence[int] = (),
) -> _Fit:
    """Fit items to their answers since any change: the pretest answers, but for those `scored`."""
    if not (items := list(models)):
        return _Fit({}, {})
    place, tops = np.zeros((2, len(exam.ids)), np.int64)
    place[items], tops[items] = range(len(items)), [model.top for model in models.values()]
    since_ms = np.full(len(exam.ids), -inf)
    since_ms[list(changes)] = [change.since_ms for change in changes.values()]
    is_used = (exam.top > 0) & (exam.top == tops[exam.item])
    is_used &= exam.is_pretest != np.isin(exam.item, scored)
    owners = np.repeat(range(len(items)), tops[items] + 1)  # of the calibrator's rows
    own_rows = owners.searchsorted(place[exam.item]) + exam.score
    counts, batches = np.zeros(len(owners), np.int64), DiskList[People]()
    for block, posterior in observed:
        is_given = is_used[block.rows] & (block.moments_ms >= since_ms[exam.item[block.rows]])
        if len(answers := own_rows[block.rows[is_given]]):
            counts += np.bincount(answers, minlength=len(counts))
            rows = np.flatnonzero(np.isin(owners, owners[answers]))
            given = np.zeros((len(rows), len(posterior)), bool)
            given[rows.searchsorted(answers), np.nonzero(is_given)[0]] = True
            batches.append(People.of(rows, given, np.log(posterior.T).astype(np.float32, "C")))
    calibrator = Calibrator(tops[items].tolist(), batches, exam.nodes)
    notes = {item: why_too_few(counts[calibrator.rows(at)]) for at, item in enumerate(items)}
    chosen = {at: models[item] for at, item in enumerate(items) if not notes[item]}
    found = {items[at]: own for at, own in (calibrator.fit(chosen) if chosen else {}).items()}
    notes |= {item: why_doubtful(own) for item, own in found.items()}
    return _Fit(found, {item: note for item, note in notes.items() if note})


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
