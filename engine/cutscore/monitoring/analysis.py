"""Run every check on an exam's sessions."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from cutscore.kernels.data import ABANDONED
from cutscore.monitoring import drift, session_checks
from cutscore.monitoring.blocks import DiskList, SessionBlock, count_periods
from cutscore.monitoring.drift import Stretches
from cutscore.monitoring.estimates import estimate
from cutscore.monitoring.exam import NO_ANSWER, Exam, log_likelihoods, posteriors
from cutscore.monitoring.fairness import Fairness, assess_fairness
from cutscore.monitoring.figures import AnnualFigures
from cutscore.monitoring.groups import Groups
from cutscore.monitoring.simulated import redrawn, simulated
from cutscore_schemas.arrays import Floats

FEWEST_SESSIONS = 200  # for any flag
ABILITY_BAND = 0.5  # of θ, in a changed item's profile


class Analysis:
    """All that is found in `count` sessions. `blocks` holds them in order, and is read many times.

    `compromised` names items that are known to be, for the check of preknowledge.
    """

    def __init__(
        self,
        exam: Exam,
        blocks: Iterable[SessionBlock],
        count: int,
        groups: Groups | None = None,
        compromised: Sequence[str] = (),
    ) -> None:
        self.exam, self.blocks, self.count = exam, blocks, count
        self.is_enough, periods = count >= FEWEST_SESSIONS, count_periods(count)

        def first_marked(left_out: Stretches) -> Iterator[tuple[SessionBlock, Floats]]:
            return self._posteriors(map(SessionBlock.as_first_marked, blocks), left_out)

        self.screen = drift.Screen(
            exam, first_marked(Stretches(exam)), periods, exam.is_scored, True
        )
        tested = int(self.screen.is_tested.sum()) + len(exam.pretest_rows)
        self.item_limit = limit = drift.evidence_limit(tested) if self.is_enough else np.inf
        suspects = self.screen.suspects(limit)
        from_others = first_marked(Stretches(exam, always=suspects))
        self.changes = self.screen.changes(suspects, from_others, limit)

        # From here on, answers to changed items say nothing of θ.
        known = [exam.index[item] for item in compromised]
        leaks = [change for change in self.changes if change.may_have_leaked]
        self._changed = Stretches(exam, self.changes, known)
        self._compromised = Stretches(exam, leaks, known)
        self.posteriors = DiskList(self._posteriors(blocks, self._changed))
        self.estimates = estimate(exam, self.posteriors, self.changes, periods, limit)

        self.times = session_checks.fit_times(exam, blocks)
        self.statistics = DiskList(self._statistics(block) for block in blocks)

        self.observed, self.predicted = AnnualFigures(exam), AnnualFigures(exam)
        # For each changed item, by band of θ: the count, scores and expected scores since then.
        self.profiles = {change.item: dict[float, Floats]() for change in self.changes}
        population = np.zeros((len(exam.versions), len(exam.nodes)))
        for block, posterior in self.posteriors:
            np.add.at(population, block.version, posterior)
            self.observed.add(block, posterior)
            self._profile(block.as_first_marked(), posterior)
        fits = []
        for block in simulated(exam, population, self.times, self._clock_seconds()):
            log_likelihood = log_likelihoods(exam, block.rows)
            self.predicted.add(block, posteriors(exam, log_likelihood))
            fits.append(session_checks.person_fit(exam, block.rows, log_likelihood))
        self.session_limits = np.full(len(session_checks.CHECKS), np.nan)
        if self.is_enough:
            usual = redrawn(exam, self.posteriors, count) if leaks or known else ()
            gains = np.concatenate([[np.nan], *(self._preknowledge(block)[0] for block in usual)])
            self.session_limits = session_checks.session_limits(
                gains, np.concatenate(fits), self.times is not None
            )

        self.fairness = Fairness()
        if groups:
            bank, changes = self.estimates.pretest, [*self.changes, *self.estimates.changes]
            whole = exam.with_pretest(bank) if bank else exam
            everyone = population.sum(axis=0)
            self.fairness = assess_fairness(
                whole, groups, blocks, everyone, changes, self.is_enough
            )

    def _posteriors(
        self, blocks: Iterable[SessionBlock], left_out: Stretches
    ) -> Iterator[tuple[SessionBlock, Floats]]:
        for block in blocks:
            yield block, posteriors(self.exam, log_likelihoods(self.exam, left_out.without(block)))

    def _statistics(self, block: SessionBlock) -> Floats:
        """Return [session, check]."""
        gain, secure = self._preknowledge(block)
        fit = session_checks.person_fit(self.exam, self._changed.without(block), secure)
        return np.column_stack([gain, *session_checks.timing(self.exam, block, self.times), fit])

    def _preknowledge(self, block: SessionBlock) -> tuple[Floats, Floats]:
        """Return each session's statistic, and ℓ of its answers to sound items."""
        secure = log_likelihoods(self.exam, self._changed.without(block))
        is_compromised = self._compromised.answers(block)
        return session_checks.preknowledge(self.exam, block.rows, is_compromised, secure), secure

    def _clock_seconds(self) -> float:
        """Return the mean time on the examinee's clock for an item of intensity 0.

        Answers' times may be the platform's own, which leave out what passes between items. Time
        limits and the annual figures go by the clock, so simulated examinees must too.
        """
        if (times := self.times) is None:
            return 0.0
        seconds = usual = 0.0
        for block in self.blocks:
            own = ~block.has_extra_time & (block.reason != ABANDONED)
            rows = block.rows[own]
            seconds += 60 * block.minutes[own].sum()
            usual += times.relative_times[self.exam.item[rows[rows != NO_ANSWER]]].sum()
        return seconds / usual if usual else 0.0

    def _profile(self, block: SessionBlock, posterior: Floats) -> None:
        """Add a block's answers to changed items to `profiles`."""
        exam = self.exam
        people, places = np.nonzero(self._changed.answers(block))
        answers = block.rows[people, places]
        for item, profile in self.profiles.items():
            own = exam.item[answers] == item
            rows, weights = answers[own], posterior[people[own]]
            expected = (weights * exam.score_moments[0][rows]).sum(axis=1)
            top = exam.top[rows]
            bands = np.round(weights @ exam.nodes / ABILITY_BAND) * ABILITY_BAND
            terms = np.column_stack([np.ones(len(top)), exam.score[rows] / top, expected / top])
            for band in np.unique(bands).tolist():
                profile[band] = profile.get(band, 0) + terms[bands == band].sum(axis=0)
