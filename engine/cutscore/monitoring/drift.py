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

from cutscore.monitoring.exam import NO_ANSWER, NO_RESPONSE, Exam, SessionBlock, Singles
from cutscore_schemas.arrays import Flags, Floats, Ints

FALSE_ALARM = 0.025  # the most chance that a run names any sound item
# One likelihood ratio passes e^h with a chance of at most e^−h. All the ways and stretches that
# are tried for an item overlap, and in simulations act as 2 to 4 separate ones would.
TRIES = 5
FEWEST_ANSWERS = 30
LEAST_LOGITS = 0.3  # a smaller change is within the usual error of a calibration
# Leads in log likelihood, which a wrong explanation seldom gains, whatever the number of answers.
CLEAR_LEAD = 5.0  # for a leak or drift to be named without the other
SHARED_LEAD = 7.0  # for two items to be known to the same people; more, since pairs are many
CLEARLY_SOUND = 5.0  # for the answers before or after a change to be left out of it
KEY_LEAD = 2.0  # for an option to be named as likely right
MOST_PERIODS, PERIOD_SESSIONS = 40, 50

SHIFTS = (0.125, 0.25, 0.375, 0.5, 0.75, 1.0, 1.5, 2.5)  # of difficulty, each way
LEAKS = np.array([0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.6, 0.8, 0.98], np.float32)  # who know it
WRONG_KEYS = np.array([1, 1 / 3], np.float32)  # the share of wrong answers that the key accepts
CHUNK_ANSWERS = 2048  # so that their curves stay in the cache
COUNT, SCORE, EXPECTED, RATIOS = range(4)  # an answer's terms; it has a ratio for each way

LEAKED, EASIER, EITHER = "leaked", "easier", "easier or leaked"
HARDER, MISKEYED, MENDED = "harder", "miskeyed", "key mended"

Observed = Iterable[tuple[SessionBlock, Floats]]  # each block, with its sessions' posteriors


class ItemChange(NamedTuple):
    """The change that best explains an item's answers."""

    item: int
    flag: str
    shift: float  # in difficulty, on θ
    known_to: float  # the share of people, if it may be a leak
    lead: float  # of a leak over a shift, in log likelihood
    evidence: float = nan  # the log likelihood ratio
    since_ms: float = -inf  # of the first answer that it touched
    until_ms: float = inf  # of the first answer after it was undone
    is_dated: bool = False  # if not, it may be older than the sessions
    key: str | None = None  # the likely right response, if another was taken for it

    @property
    def is_fault(self) -> bool:
        """Whether it spoils results. Drift is nobody's fault, and a doubt is no finding."""
        return self.flag in (LEAKED, MISKEYED)

    @property
    def has_ended(self) -> bool:
        return self.until_ms < inf

    @property
    def is_lasting(self) -> bool:
        """Whether the item must not be scored as it stands. Nothing undoes a leak."""
        return self.flag == LEAKED or not self.has_ended

    @property
    def before(self) -> "ItemChange":
        """The same item, in the time up to the change."""
        return self._replace(since_ms=-inf, until_ms=self.since_ms)


class Answers(NamedTuple):
    """One item's answers, in order of time. Scores are shares of the top score."""

    moments_ms: Floats
    thetas: Floats  # from the other items
    responses: Floats  # as the `Exam` numbers them
    scores: Floats
    expected: Floats

    def since(self, change: ItemChange) -> "Answers":
        is_within = (change.since_ms <= self.moments_ms) & (self.moments_ms < change.until_ms)
        return Answers(*np.array(self)[:, is_within])


class Stretches:
    """The stretch of time in which each item's answers are picked out: none, unless it is given."""

    def __init__(self, exam: Exam, changes: Iterable[ItemChange] = (), always: Iterable[int] = ()):
        self._exam = exam
        self.since_ms, self.until_ms = np.full((2, len(exam.ids)), inf)
        for change in changes:
            self.since_ms[change.item] = change.since_ms
            self.until_ms[change.item] = change.until_ms
        for item in always:
            self.since_ms[item], self.until_ms[item] = -inf, inf

    def answers(self, block: SessionBlock) -> Flags:
        """Flag the scored answers that lie within them."""
        return np.asarray((self.without(block) != block.rows) & self._exam.is_scored[block.rows])

    def rows(self, block: SessionBlock) -> NDArray[np.int32]:
        """Return the rows of just those answers, in as few columns as will hold them."""
        is_picked = self.answers(block)
        most = max(is_picked.sum(axis=1).max(), 1)
        return np.sort(np.where(is_picked, block.rows, NO_ANSWER), axis=1)[:, -most:]

    def without(self, block: SessionBlock) -> NDArray[np.int32]:
        """Return the block's rows, but for the answers that lie within them."""
        items, at = self._exam.item[block.rows], block.moments_ms
        is_within = (self.since_ms[items] <= at) & (at < self.until_ms[items])
        return np.where(is_within, NO_ANSWER, block.rows)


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

    There are `count` sessions. `is_counted` says that the posteriors rest on those answers too.
    """

    def __init__(
        self, exam: Exam, observed: Observed, count: int, rows: Flags, is_counted: bool = False
    ) -> None:
        self.exam, self._rows = exam, rows
        steps = {min(max(round(s / exam.spacing), 1), exam.reach) for s in SHIFTS}
        self._steps = sorted({0, *steps, *(-step for step in steps)})
        self._kinds = np.cumsum([len(self._steps), len(LEAKS)])  # where leaks and keys begin
        terms = RATIOS + self._kinds[-1] + len(WRONG_KEYS)
        periods, done = min(max(count // PERIOD_SESSIONS, 1), MOST_PERIODS), 0
        self._sums = np.zeros((terms, periods, len(exam.ids)), np.float32)
        for block, posterior in observed:
            period = np.arange(done, done := done + len(posterior)) * periods // count
            cells = (period[:, None] * len(exam.ids) + exam.item[block.rows])[rows[block.rows]]
            weighed = self._terms(block, posterior, rows, is_counted)
            for sums, values in zip(self._sums, weighed, strict=True):
                np.add.at(sums.ravel(), cells, values)
        self.totals = self._sums.sum(axis=1, dtype=float)  # [term, item]
        self.is_tested: Flags = self.totals[COUNT] >= FEWEST_ANSWERS
        self.evidence = np.full(len(exam.ids), nan)
        ratios = self._sums[RATIOS:, :, self.is_tested]
        self.evidence[self.is_tested] = stretch_evidence(ratios).max(axis=(0, 1))
        self.answers: dict[int, Answers] = {}  # of the items that `changes` has gone through

    def _terms(
        self, block: SessionBlock, posterior: Floats, wanted: Flags, is_counted: bool = False
    ) -> Singles:
        """Return [term, answer], for the answers in the `wanted` rows."""
        singles = np.maximum(posterior, 1e-20).astype(np.float32)  # denormal numbers are slow
        sessions, places = np.nonzero(wanted[block.rows])
        rows = block.rows[sessions, places]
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

        out[COUNT], out[SCORE] = 1, score / top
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

    def explain(self, item: int, totals: Floats | None = None) -> ItemChange:
        """Find the way that best explains some answers to an item, or else all of them."""
        ratios = (self.totals[:, item] if totals is None else totals)[RATIOS:]
        shifted, leaked, miskeyed = np.split(ratios, self._kinds)
        shift, of_shift = _peak(self.exam.spacing * np.array(self._steps), shifted)
        known_to, of_leak = _peak(LEAKS, leaked)
        lead = of_leak - of_shift
        if miskeyed.max() == ratios.max():
            return ItemChange(item, MISKEYED, shift, nan, lead)
        if shift > 0:
            return ItemChange(item, HARDER, shift, nan, lead)
        flag = EITHER if abs(lead) < CLEAR_LEAD else LEAKED if lead > 0 else EASIER
        return ItemChange(item, flag, shift, known_to, lead)

    def suspects(self, limit: float) -> list[int]:
        """Return the items whose change is both beyond chance and large enough to matter."""
        items, periods = np.flatnonzero(self.evidence > limit), np.arange(self._sums.shape[1])
        return [n for n in items.tolist() if self._change(n, periods, self._sums[:, :, n], limit)]

    def changes(self, suspects: list[int], observed: Observed, limit: float) -> list[ItemChange]:
        """Go through the suspects' answers in order of time, and return the changes that hold.

        The posteriors must not rest on those answers: one changed item biases θ, and so can make
        a sound item look changed.
        """
        exam, parts, found = self.exam, defaultdict(list), []
        is_suspect = self._rows & np.isin(exam.item, suspects)
        for block, posterior in observed if suspects else ():
            at = np.nonzero(is_suspect[block.rows])
            given = block.moments_ms[at], (posterior @ exam.nodes)[at[0]], block.responses[at]
            table = np.vstack([*given, self._terms(block, posterior, is_suspect)])
            items = exam.item[block.rows[at]]
            for item in np.unique(items).tolist():
                parts[item].append(table[:, items == item])
        for item, own in parts.items():
            table = np.hstack(own)
            facts, terms = np.split(table[:, table[0].argsort(kind="stable")], [3])
            if change := self._change(item, facts[0], terms, limit):
                self.answers[item] = Answers(*np.vstack([facts, terms[[SCORE, EXPECTED]]]))
                found.append(_with_key(exam, change, self.answers[item]))
        return sorted(found, key=lambda change: -change.evidence)

    def _change(
        self, item: int, moments: Floats | Ints, terms: NDArray[np.floating], limit: float
    ) -> ItemChange | None:
        """Find the best stretch, from the terms of each answer or period; None if it is slight."""
        evidence = stretch_evidence(terms[RATIOS:])
        way, last = divmod(int(evidence.argmax()), len(moments))
        before = np.cumsum([0, *terms[RATIOS + way, :last]], dtype=float)
        first = int(before.argmin()) if before.min() < -CLEARLY_SOUND else 0
        since, until = np.append(moments, inf)[[first, last + 1]].tolist()
        change = self.explain(item, terms[:, first : last + 1].sum(axis=1, dtype=float))._replace(
            evidence=float(evidence.max()), since_ms=since, until_ms=until, is_dated=first > 0
        )
        logits = abs(change.shift) * self.exam.slope[item]
        is_large = change.flag == MISKEYED or logits >= LEAST_LOGITS
        return change if is_large and change.evidence > limit else None


def with_shared_leaks(
    exam: Exam, changes: list[ItemChange], observed: Observed, known: Sequence[int]
) -> list[ItemChange]:
    """Take for leaks the easier items that are `known` to be, or that the same people get right.

    Where items are aimed at each candidate, a leak and drift raise an item's scores alike. But
    only a leak ties the answers to two items together. Each pair is weighed as known to one group
    of people, against each item having changed by itself in the way that fits it best.
    """
    eased = [change for change in changes if change.known_to > 0]
    stretches, is_top = Stretches(exam, eased), exam.score == exam.top
    place, share = np.zeros(len(exam.top), np.int64), np.zeros(len(exam.top))  # by row
    banked, apart = np.exp([exam.log_p, exam.log_p])
    for at, change in enumerate(eased, 1):
        for row in np.flatnonzero((exam.item == change.item) & exam.is_scored):
            place[row], share[row] = at, change.known_to
            leaked = share[row] * is_top[row] + (1 - share[row]) * banked[row]
            shifted = np.interp(exam.nodes - change.shift, exam.wide_nodes, exam.wide_p[row])
            apart[row] = leaked if change.lead > 0 else shifted
    leads = np.zeros((len(eased) + 1,) * 2)
    for block, posterior in observed if len(eased) > 1 else ():
        rows = stretches.rows(block)
        one, other = rows[:, :, None], rows[:, None]
        unaided, each = (p[rows] * posterior[:, None] @ p[rows].mT for p in (banked, apart))
        knowing = (share[one] + share[other]) / 2
        shared = knowing * (is_top[one] & is_top[other]) + (1 - knowing) * unaided
        np.add.at(leads, (place[one], place[other]), np.log(shared / each))
    np.fill_diagonal(leads, 0)
    pairs = zip(eased, leads[1:, 1:], strict=True)
    leaks = {c.item for c, own in pairs if c.item in known or own.max() > SHARED_LEAD}
    return [c._replace(flag=LEAKED) if c.item in leaks else c for c in changes]


def _with_key(exam: Exam, change: ItemChange, answers: Answers) -> ItemChange:
    """Name the right option if it was marked wrong, and date the change by the marking itself.

    That option is the one whose choosers best fit the curve, with the others sharing the rest.
    """
    moments_ms, _, responses, is_right, p = np.array(answers)[:, answers.responses != NO_RESPONSE]
    options, chosen = np.unique(responses.astype(int), return_inverse=True)
    if len(options) < 2 or exam.top[exam.item == change.item].max() > 1:
        return change
    fits = np.bincount(chosen, np.log((p + 1e-6) / (1 - p + 1e-6) * (len(options) - 1)))
    second, best = np.argsort(fits)[-2:]
    denied, credited = (moments_ms[(chosen == best) & (is_right == mark)] for mark in (0, 1))
    # A distractor of an item that has merely become harder can fit well, but is never credited.
    is_plausible = len(credited) or change.flag == MISKEYED
    if fits[best] - fits[second] < KEY_LEAD or not (len(denied) and is_plausible):
        return change
    is_mixed = ((denied[0] < credited) & (credited < denied[-1])).any()
    if len(set(chosen[is_right == 1])) > 2 or (is_mixed and len(options) == 2):
        return change  # any letter can be right, as when options are shuffled, so none is the key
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


def _peak(places: NDArray[np.floating], heights: Floats) -> tuple[float, float]:
    """Return the top of the parabola through the highest point and its neighbours."""
    at = int(heights.argmax())
    if at in (0, len(heights) - 1):
        return float(places[at]), float(heights[at])
    a, b, c = np.polyfit(places[at - 1 : at + 2].astype(float), heights[at - 1 : at + 2], 2)
    return float(-b / (2 * a)), float(c - b**2 / (4 * a))
