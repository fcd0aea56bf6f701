"""Run every check on an exam's sessions.

Sessions in which nothing is wrong are simulated beside them: to predict the annual figures, and to
learn what is rare.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from cutscore.compiler.admission import admission_now, decode_chances
from cutscore.kernels.data import ABANDONED, NONE
from cutscore.kernels.simulation import CohortResults
from cutscore.monitoring import drift, session_checks
from cutscore.monitoring.drift import Observed, Stretches
from cutscore.monitoring.estimates import estimate
from cutscore.monitoring.exam import (
    NO_ANSWER,
    NO_RESPONSE,
    DiskList,
    Exam,
    SessionBlock,
    block_bounds,
    log_likelihoods,
    posteriors,
)
from cutscore.monitoring.fairness import Fairness, Groups, assess_fairness
from cutscore.monitoring.figures import AnnualFigures
from cutscore.monitoring.session_checks import TimeModel
from cutscore.simulation import AS_THE_BANK_SAYS, Behaviour, simulate_cohort
from cutscore_schemas.arrays import Floats

FEWEST_SESSIONS = 200  # for any flag
# Half as many tests are simulated as were sat, within these. Under a blueprint, one can cost half
# as much as an audit.
FEWEST_SIMULATED, FEWEST_WITH_BLUEPRINT, MOST_SIMULATED = 2000, 500, 10_000
REDRAWN_SESSIONS = 8000  # of which 20 lie past the limit of preknowledge
SEED = 1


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


def simulated(
    exam: Exam, population: Floats, pace: Behaviour, admissions: Mapping[str, str | None]
) -> Iterator[SessionBlock]:
    """Give the design to people like those who came, of whom `population` has [version, node].

    `admissions` has the chances that each version's last session began with. Embedded sessions
    all begin with those of a first session, since nothing counts their exposure.
    """
    random = np.random.default_rng(SEED)
    has_blueprint = any(design.assembled for design in exam.versions)
    fewest = FEWEST_WITH_BLUEPRINT if has_blueprint else FEWEST_SIMULATED
    size = int(np.clip(round(population.sum() / 2), fewest, MOST_SIMULATED))
    # Evenly spaced quantiles, so that each version and ability has its true share.
    cumulative = np.cumsum(population) / population.sum()
    cells = np.searchsorted(cumulative[:-1], (np.arange(size) + 0.5) / size)
    versions, nodes = np.divmod(cells, population.shape[1])
    thetas = exam.nodes[nodes] + exam.spacing * random.uniform(-0.5, 0.5, size)
    for version in np.unique(versions).tolist():
        design, own = exam.versions[version], random.permutation(thetas[versions == version])
        items, last = [exam.index[item] for item in design.item_ids], admissions.get(design.digest)
        uncounted = decode_chances(design, last) if last and last == admission_now(design) else None
        timed = pace if pace.seconds is None else replace(pace, seconds=pace.seconds[items])
        paths = simulate_cohort(
            design, SEED + version, 0, own, behaviour=timed, keep_paths=True, admission=uncounted
        )
        yield from blocks_of(exam, version, paths)


def usual_pace(exam: Exam, blocks: Iterable[SessionBlock], times: TimeModel | None) -> Behaviour:
    """Return how long examinees take over each of the exam's items, on their own clocks.

    Answers' times may be the platform's, which leave out what passes between items. Time limits
    and the annual figures go by the clock, so simulated examinees must too.
    """
    if times is None:
        return AS_THE_BANK_SAYS
    usual = np.exp(np.nan_to_num(times.intensity, nan=float(np.nanmean(times.intensity))))
    seconds = expected = 0.0
    for block in blocks:
        rows = block.rows[own := ~block.has_extra_time & (block.reason != ABANDONED)]
        seconds += 60 * block.minutes[own].sum()
        expected += usual[exam.item[rows[rows != NO_ANSWER]]].sum()
    if not (seconds and expected):
        return AS_THE_BANK_SAYS
    medians = usual * seconds / expected / np.exp((times.speed_sd**2 + times.residual_sd**2) / 2)
    return Behaviour(seconds=medians, speed_sd=times.speed_sd, residual_sd=times.residual_sd)


def blocks_of(exam: Exam, version: int, paths: CohortResults) -> Iterator[SessionBlock]:
    """Yield a cohort that was tested under one version as blocks, which have no dates or times."""
    for first, last in block_bounds(len(paths.theta)):
        some, size = slice(first, last), last - first
        rows = exam.first_rows[version][paths.items[some]] + paths.scores[some]
        rows = np.where(paths.scores[some] != NONE, rows, NO_ANSWER).astype(np.int32)
        has_estimate = np.where(exam.is_scored[rows].any(axis=1), 1, np.nan)
        yield SessionBlock(
            rows,
            np.full(rows.shape, np.nan, np.float32),
            np.zeros(rows.shape),
            np.full_like(rows, NO_RESPONSE),
            np.full(size, version),
            paths.category[some],
            paths.reason[some],
            paths.theta[some] * has_estimate,
            paths.se[some] * has_estimate,
            paths.time_ms[some] / 60_000,
            np.zeros(size, np.bool_),
        )


def redrawn(exam: Exam, observed: Observed, count: int) -> Iterator[SessionBlock]:
    """Yield copies of the sessions, with θ drawn from each posterior and the scores from the bank.

    That takes no selecting, and has just the mix of items, sound and compromised, that was given.
    """
    random = np.random.default_rng(SEED)
    for block, posterior in observed:
        size = max(round(REDRAWN_SESSIONS * len(posterior) / count), 1)
        for first, last in block_bounds(size):
            own = np.arange(first, last) * len(posterior) // size
            draws = random.random((len(own), 1))
            nodes = (posterior[own, :-1].cumsum(axis=1) < draws).sum(axis=1, keepdims=True)
            rows = (block.rows - exam.score[block.rows])[own]
            top, left = exam.top[rows] * exam.is_scored[rows], random.random(rows.shape)
            for score in range(top.max()):  # a draw that this score does not use up moves on
                left -= np.exp(exam.log_p[rows, nodes])
                rows += (left > 0) & (score < top)
            yield block._replace(rows=rows.astype(np.int32), moments_ms=block.moments_ms[own])
