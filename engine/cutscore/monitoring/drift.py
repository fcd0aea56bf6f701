"""Find the items that are not answered as their curves say, and from when to when.

Each answer gives a likelihood ratio for each way in which its item may have changed: a shift in
difficulty, a share of people who know it, or a wrong key. θ is integrated out, so the ratio has a
mean of 1 however items are chosen and tests stopped. An item's evidence is the highest sum of log
ratios over any stretch of time: a generalised CUSUM. Every item is screened by periods, and those
that stand out are then gone through answer by answer.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import inf, log, nan
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cutscore.monitoring.blocks import SessionBlock
from cutscore.monitoring.exam import NO_ANSWER, NO_RESPONSE, Exam, Singles
from cutscore_schemas.arrays import Flags, Floats, Ints

FALSE_ALARM = 0.025  # the most chance that a run names any sound item
# One likelihood ratio passes e^h with a chance of at most e^−h. All the ways and stretches that
# are tried for an item overlap, and in simulations act as 2 to 4 separate ones would.
TRIES = 5
FEWEST_ANSWERS = 30
LEAST_LOGITS = 0.3  # a smaller change is within the usual error of a calibration
CLEAR_LEAD = 2.0  # in log likelihood, for one explanation to be named without the other
LEAD_BESIDE_A_LEAK = 8.0  # likewise, where the date alone would be a coincidence
CLEARLY_SOUND = 5.0  # likewise, for the answers before or after a change to be left out of it

SHIFTS = (0.125, 0.25, 0.375, 0.5, 0.75, 1.0, 1.5, 2.5)  # of difficulty, each way
LEAKS = np.array([0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.6, 0.8, 0.98], np.float32)  # who know it
WRONG_KEYS = np.array([1, 1 / 3], np.float32)  # the share of wrong answers that the key accepts
CHUNK_ANSWERS = 2048  # so that their curves stay in the cache
COUNT, SCORE, EXPECTED, SLOPE, RATIOS = range(5)  # an answer's terms; it has a ratio for each way

LEAKED, EASIER, EITHER = "leaked", "easier", "easier or leaked"
HARDER, MISKEYED, MENDED = "harder", "miskeyed", "key mended"

Observed = Iterable[tuple[SessionBlock, Floats]]  # each block, with its sessions' posteriors


class ItemChange(NamedTuple):
    """The change that best explains an item's answers."""

    item: int
    flag: str
    evidence: float  # the log likelihood ratio
    since_ms: float  # of the first answer that it touched
    until_ms: float  # of the first answer after it was undone; infinite if it has not been
    is_dated: bool  # if not, it may be older than the sessions
    shift: float  # in difficulty, on θ
    known_to: float  # the share of people, if it is a leak
    logits: float  # the shift times the item's slope
    key: str | None = None  # the likely right response, if another was taken for it

    @property
    def may_have_leaked(self) -> bool:
        return self.flag in (LEAKED, EITHER)

    @property
    def is_drift(self) -> bool:
        """Whether its difficulty changed for everyone alike, which is nobody's fault."""
        return self.flag in (EASIER, HARDER)

    @property
    def has_ended(self) -> bool:
        return self.until_ms < inf

    @property
    def has_drifted(self) -> bool:
        """Whether the item is sound, but needs a new difficulty."""
        return self.is_drift and not self.has_ended

    @property
    def is_unusable(self) -> bool:
        """Whether the item must not be scored as it stands. Nothing undoes a leak."""
        return self.may_have_leaked or (self.flag == MISKEYED and not self.has_ended)


class Stretches:
    """The stretch of time in which each item's answers are picked out: none, unless it is given."""

    def __init__(self, exam: Exam, changes: Sequence[ItemChange] = (), always: Iterable[int] = ()):
        self._exam = exam
        self.since_ms, self.until_ms = np.full((2, len(exam.ids)), inf)
        for change in changes:
            self.since_ms[change.item] = change.since_ms
            self.until_ms[change.item] = change.until_ms
        for item in always:
            self.since_ms[item], self.until_ms[item] = -inf, inf

    def answers(self, block: SessionBlock) -> Flags:
        """Flag the scored answers that lie within them."""
        items, at = self._exam.item[block.rows], block.moments_ms
        is_within = (self.since_ms[items] <= at) & (at < self.until_ms[items])
        return np.asarray(is_within & self._exam.is_scored[block.rows])

    def without(self, block: SessionBlock) -> NDArray[np.int32]:
        """Return the block's rows, but for those answers."""
        return np.where(self.answers(block), NO_ANSWER, block.rows)


def evidence_limit(tested: int) -> float:
    """Return the evidence that any of `tested` sound items passes with at most `FALSE_ALARM`."""
    return log(TRIES * max(tested, 1) / FALSE_ALARM)


def stretch_evidence(ratios: NDArray[np.floating]) -> Floats:
    """Return the evidence of the best stretch that ends at each step, along the second axis."""
    totals = np.cumsum(ratios, axis=1, dtype=float)
    evidence: Floats = totals - np.minimum.accumulate(totals, axis=1).clip(max=0)
    evidence[:, :-1] -= CLEARLY_SOUND
    return evidence


class Screen:
    """The terms of the answers in some of an exam's rows, summed by period and item.

    `is_counted` says that the posteriors rest on those answers too.
    """

    def __init__(
        self, exam: Exam, observed: Observed, periods: int, rows: Flags, is_counted: bool
    ) -> None:
        self.exam, self._rows = exam, rows
        steps = {min(max(round(s / exam.spacing), 1), exam.reach) for s in SHIFTS}
        self._steps = sorted({0, *steps, *(-step for step in steps)})
        self._shifts = exam.spacing * np.array(self._steps)
        self._kinds = np.cumsum([len(self._steps), len(LEAKS)])  # where leaks and keys begin
        terms = RATIOS + self._kinds[-1] + len(WRONG_KEYS)
        self._sums = np.zeros((terms, periods, len(exam.ids)), np.float32)
        self.answers, self.scores, self.expected = self._sums[:SLOPE]  # [period, item]
        for block, posterior in observed:
            is_weighed = rows[block.rows]
            cells = (block.period[:, None] * len(exam.ids) + exam.item[block.rows])[is_weighed]
            weighed = self._terms(block, posterior, is_weighed, is_counted)
            for sums, values in zip(self._sums, weighed, strict=True):
                np.add.at(sums.ravel(), cells, values)
        self.is_tested: Flags = np.asarray(self.answers.sum(axis=0) >= FEWEST_ANSWERS)
        self.evidence = np.full(len(exam.ids), nan)
        ratios = self._sums[RATIOS:, :, self.is_tested]
        self.evidence[self.is_tested] = stretch_evidence(ratios).max(axis=(0, 1))

    def _terms(
        self, block: SessionBlock, posterior: Floats, is_weighed: Flags, is_counted: bool
    ) -> Singles:
        """Return [term, answer]."""
        singles = np.maximum(posterior, 1e-20).astype(np.float32)  # denormal numbers are slow
        sessions, rows = np.nonzero(is_weighed)[0], block.rows[is_weighed]
        terms = np.empty((len(self._sums), len(rows)), np.float32)
        for first in range(0, len(rows), CHUNK_ANSWERS):
            some = slice(first, first + CHUNK_ANSWERS)
            self._weigh(rows[some], singles[sessions[some]], is_counted, terms[:, some])
        return terms

    def _weigh(
        self, rows: NDArray[np.int32], weights: Singles, is_counted: bool, out: Singles
    ) -> None:
        exam, nodes = self.exam, weights.shape[1]
        wide, score, top = exam.wide_p[rows], exam.score[rows], exam.top[rows]

        def curve(table: Singles, step: int = 0) -> Singles:
            return table[:, exam.reach - step :][:, :nodes]

        def mean(values: Singles) -> Singles:
            return np.asarray(np.einsum("an,an->a", weights, values))

        out[COUNT], out[SCORE], out[SLOPE] = 1, score / top, exam.slope[rows]
        out[EXPECTED] = mean(exam.score_moments[0][rows]) / top
        if is_counted:
            weights /= curve(wide)
        certain = weights.sum(axis=1)
        shifted, leaked, miskeyed = np.split(out[RATIOS:], self._kinds)
        for way, step in enumerate(self._steps):
            shifted[way] = mean(curve(wide, step))
        banked = shifted[self._steps.index(0)].copy()
        leaked[:] = np.outer(1 - LEAKS, banked) + np.outer(LEAKS, certain * (score == top))
        mirrored = mean(curve(exam.wide_p[rows + top - 2 * score]))
        miskeyed[:] = np.outer(WRONG_KEYS, mirrored)
        miskeyed += np.outer(1 - WRONG_KEYS, certain * (score == 0))
        out[RATIOS:] = np.log(out[RATIOS:] / banked)

    def overall_shifts(self) -> Floats:
        """Return each item's shift in difficulty over the whole span; NaN if it is not tested."""
        sums = self._sums[RATIOS : RATIOS + len(self._steps)].sum(axis=1)
        return np.where(self.is_tested, [_peak(self._shifts, item) for item in sums.T], nan)

    def suspects(self, limit: float) -> list[int]:
        """Return the items whose change is both beyond chance and large enough to matter."""
        items, periods = np.flatnonzero(self.evidence > limit), np.arange(len(self.answers))
        found = (self._change(item, periods, self._sums[:, :, item]) for item in items.tolist())
        return [change.item for change in found if _matters(change, limit)]

    def changes(self, suspects: list[int], observed: Observed, limit: float) -> list[ItemChange]:
        """Go through the suspects' answers in order of time, and return the changes that hold.

        The posteriors must not rest on those answers: one changed item biases θ, and so can make
        a sound item look changed.
        """
        exam, parts, found, answers = self.exam, defaultdict(list), [], {}
        is_suspect = self._rows & np.isin(exam.item, suspects)
        for block, posterior in observed if suspects else ():
            is_weighed = is_suspect[block.rows]
            terms = self._terms(block, posterior, is_weighed, False)
            columns = block.moments_ms[is_weighed], block.responses[is_weighed], terms
            items = exam.item[block.rows[is_weighed]]
            for item in np.unique(items).tolist():
                parts[item].append([column[..., items == item] for column in columns])
        for item, own in parts.items():
            moments_ms, responses, terms = map(np.hstack, zip(*own, strict=True))
            order = np.argsort(moments_ms, kind="stable")
            moments_ms, responses, terms = moments_ms[order], responses[order], terms[:, order]
            if _matters(change := self._change(item, moments_ms, terms), limit):
                found.append(_with_key(exam, change, moments_ms, responses, terms))
                answers[item] = moments_ms, terms
        leaks_ms = [c.since_ms for c in found if c.flag == LEAKED and c.is_dated]
        found = [self._beside_leaks(c, leaks_ms, *answers[c.item]) for c in found]
        return sorted(found, key=lambda change: -change.evidence)

    def _beside_leaks(
        self, change: ItemChange, leaks_ms: list[float], moments_ms: Floats, terms: Singles
    ) -> ItemChange:
        """Doubt an item that became easier just as another leaked, since items leak together.

        To be taken for drift, it must fit that far better than a leak from the same moment.
        """
        for since_ms in leaks_ms if change.flag == EASIER and change.is_dated else ():
            ratios = terms[RATIOS:, moments_ms >= since_ms].sum(axis=1, dtype=float)
            leaked = np.split(ratios, self._kinds)[1]
            if leaked.max() > change.evidence - LEAD_BESIDE_A_LEAK:
                return change._replace(flag=EITHER, known_to=_peak(LEAKS, leaked))
        return change

    def _change(self, item: int, moments: Floats | Ints, terms: Singles) -> ItemChange:
        """Find the best stretch and way, from the terms of each answer or of each period."""
        evidence = stretch_evidence(terms[RATIOS:])
        way, last = divmod(int(evidence.argmax()), len(moments))
        before = np.cumsum([0, *terms[RATIOS + way, :last]], dtype=float)
        first = int(before.argmin()) if before.min() < -CLEARLY_SOUND else 0
        ratios = terms[RATIOS:, first : last + 1].sum(axis=1, dtype=float)
        shifted, leaked, miskeyed = np.split(ratios, self._kinds)
        shift, lead = _peak(self._shifts, shifted), leaked.max() - shifted.max()
        if miskeyed.max() == ratios.max():
            flag = MISKEYED
        elif shift > 0:
            flag = HARDER
        else:
            flag = EITHER if abs(lead) < CLEAR_LEAD else LEAKED if lead > 0 else EASIER
        known_to = _peak(LEAKS, leaked) if flag in (LEAKED, EITHER) else nan
        logits = shift * float(terms[SLOPE].sum() / terms[COUNT].sum())
        since, until = np.append(moments, inf)[[first, last + 1]].tolist()
        return ItemChange(
            item, flag, float(evidence.max()), since, until, first > 0, shift, known_to, logits
        )


def _matters(change: ItemChange, limit: float) -> bool:
    is_large = change.flag == MISKEYED or abs(change.logits) >= LEAST_LOGITS
    return is_large and change.evidence > limit


def _with_key(
    exam: Exam, change: ItemChange, moments_ms: Floats, responses: Ints, terms: Singles
) -> ItemChange:
    """Name the right option if it was marked wrong, and date the change by the marking itself.

    That option is the one whose choosers best fit the curve, with the others sharing the rest.
    """
    has_response = responses != NO_RESPONSE
    options, chosen = np.unique(responses[has_response], return_inverse=True)
    if len(options) < 2 or exam.top[exam.item == change.item].max() > 1:
        return change
    moments_ms, (is_right, p) = moments_ms[has_response], terms[[SCORE, EXPECTED]][:, has_response]
    fits = np.bincount(chosen, np.log((p + 1e-6) / (1 - p + 1e-6) * (len(options) - 1)))
    second, best = np.argsort(fits)[-2:]
    denied, credited = (moments_ms[(chosen == best) & (is_right == mark)] for mark in (0, 1))
    # A distractor of an item that has merely become harder can fit well, but is never credited.
    is_plausible = len(credited) or change.flag == MISKEYED
    if fits[best] - fits[second] < CLEAR_LEAD or not (len(denied) and is_plausible):
        return change
    sound_ms = credited[credited < denied[0]].max(initial=-inf)
    mismarked = moments_ms[(is_right != (chosen == best)) & (moments_ms > sound_ms)]
    return change._replace(
        flag=MISKEYED,
        since_ms=float(mismarked[0]) if sound_ms > -inf else float(moments_ms[0]),
        until_ms=float(credited[credited > denied[-1]].min(initial=inf)),
        is_dated=bool(sound_ms > -inf),
        known_to=nan,
        key=list(exam.responses)[options[best]],
    )


def _peak(places: NDArray[np.floating], heights: NDArray[np.floating]) -> float:
    """Return the top of the parabola through the highest point and its neighbours."""
    at = int(heights.argmax())
    if at in (0, len(heights) - 1):
        return float(places[at])
    (x0, x1, x2), (y0, y1, y2) = places[at - 1 : at + 2], heights[at - 1 : at + 2]
    rise, fall = (y1 - y0) / (x1 - x0), (y2 - y1) / (x2 - x1)
    return float((x0 + x1) / 2 + (x2 - x0) / 2 * rise / (rise - fall))
