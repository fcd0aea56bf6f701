"""Sessions in which nothing is wrong: to predict the annual figures, and to learn what is rare."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from cutscore.compiler.admission import admission_now, decode_chances
from cutscore.kernels.data import ABANDONED, NONE
from cutscore.kernels.simulation import CohortResults
from cutscore.monitoring.blocks import SessionBlock, block_bounds
from cutscore.monitoring.drift import Observed
from cutscore.monitoring.exam import NO_ANSWER, NO_RESPONSE, Exam
from cutscore.monitoring.session_checks import TimeModel
from cutscore.simulation import AS_THE_BANK_SAYS, Behaviour, simulate_cohort
from cutscore_schemas.arrays import Floats

# Half as many tests are simulated as were sat, within these. Under a blueprint, one can cost half
# as much as an audit.
FEWEST_SIMULATED, FEWEST_WITH_BLUEPRINT, MOST_SIMULATED = 2000, 500, 10_000
REDRAWN_SESSIONS = 8000  # of which 20 lie past the limit of preknowledge
SEED = 1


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
