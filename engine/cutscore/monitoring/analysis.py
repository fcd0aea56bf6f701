"""Run every check on an exam's sessions."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from cutscore.monitoring import drift, session_checks
from cutscore.monitoring.blocks import DiskList, SessionBlock
from cutscore.monitoring.drift import Stretches
from cutscore.monitoring.estimates import estimate
from cutscore.monitoring.exam import Exam, log_likelihoods, posteriors
from cutscore.monitoring.fairness import Fairness, assess_fairness
from cutscore.monitoring.figures import AnnualFigures
from cutscore.monitoring.groups import Groups
from cutscore.monitoring.simulated import redrawn, simulated, usual_pace
from cutscore_schemas.arrays import Floats

FEWEST_SESSIONS = 200  # for any flag


class Analysis:
    """All that is found in `count` sessions. `blocks` holds them in order, and is read many times.

    `compromised` names items that are known to have leaked. `admissions` is as `simulated` has it.
    """

    def __init__(
        self,
        exam: Exam,
        blocks: Iterable[SessionBlock],
        count: int,
        groups: Groups | None = None,
        compromised: Sequence[str] = (),
        admissions: Mapping[str, str | None] = {},
    ) -> None:
        self.exam, self.blocks, self.count = exam, blocks, count
        self.is_enough, known = count >= FEWEST_SESSIONS, [exam.index[i] for i in compromised]

        def first_marked(left_out: Iterable[int] = ()) -> Iterator[tuple[SessionBlock, Floats]]:
            unamended = map(SessionBlock.as_first_marked, blocks)
            return self._posteriors(unamended, Stretches(exam, always=left_out))

        self.screen = drift.Screen(exam, first_marked(), count, exam.is_scored, is_counted=True)
        tested = int(self.screen.is_tested.sum()) + len(exam.pretest)
        self.item_limit = limit = drift.evidence_limit(tested) if self.is_enough else np.inf
        suspects = self.screen.suspects(limit)
        changes = self.screen.changes(suspects, first_marked(suspects), limit)

        # From here on, answers to changed items say nothing of θ.
        self._changed = Stretches(exam, changes, known)
        self.posteriors = DiskList(self._posteriors(blocks, self._changed))
        self.changes = drift.with_shared_leaks(exam, changes, self.posteriors, known)
        self.estimates = estimate(exam, self.posteriors, self.changes, count, limit)

        leaks = [change for change in self.changes if change.flag == drift.LEAKED]
        self._compromised = Stretches(exam, leaks, known)
        self.times = session_checks.fit_times(exam, blocks)
        self.statistics = DiskList(map(self._statistics, blocks))

        self.observed, self.predicted, fits = AnnualFigures(exam), AnnualFigures(exam), []
        population = np.zeros((len(exam.versions), len(exam.nodes)))
        for block, posterior in self.posteriors:
            np.add.at(population, block.version, posterior)
            self.observed.add(block, posterior)
        for block in simulated(exam, population, usual_pace(exam, blocks, self.times), admissions):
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
            whole, everyone = exam.with_pretest(bank) if bank else exam, population.sum(axis=0)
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
        return session_checks.preknowledge(self.exam, self._compromised.rows(block), secure), secure
