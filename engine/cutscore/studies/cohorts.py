"""Give one cell's design to a study's examinees, who behave as its `[truth]` says."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from threading import Condition

import numpy as np
from cachetools import LRUCache, cached

from cutscore.design.design import Design
from cutscore.design.study import Cell, Study
from cutscore.kernels.simulation import BLOCK, CohortResults
from cutscore.preparation.designs import prepared
from cutscore.scoring import score_patterns
from cutscore.simulation import Behaviour, TrueCurves, curves_of, simulate_cohort, standard_normal
from cutscore.studies.bank_use import scored_items
from cutscore.studies.calibration_error import FIRST_B, averaged_curves, posterior_of, vectors_of
from cutscore.studies.strata import strata_of
from cutscore_schemas.arrays import Flags, Floats, Ints
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.design.estimation import Prior
from cutscore_schemas.design.selection import typical_seconds
from cutscore_schemas.study.settings import Drift, Leak, Times, Truth

PILOT_SEED, PILOT_N = 0x4C45414B, 2000  # the examinees who show which items are most exposed
MOST_BLOCKS = 8  # in a cohort: enough to dwarf the cost of a call, few enough to stay in cache


@dataclass(frozen=True)
class SimulatedCohort:
    """A cohort's results beside the truth. For real answers, the full test gives the truth."""

    first: int  # the number of its first examinee
    true_theta: Floats
    true_category: Ints
    stratum: Ints
    behaviour: Behaviour
    results: CohortResults
    seen: Flags | None  # [examinee, item]; kept only if there are retakes


def cohorts(
    study: Study, cell: Cell, first: int, n: int, all_paths: bool = False
) -> Iterator[SimulatedCohort]:
    """Simulate `n` examinees, numbered from `first`, in cohorts small enough to stay in cache.

    The items given are kept for the study's first block, and throughout if `all_paths` are asked
    for, efficiency is measured or there are rules to check.
    """
    end, behaviour = first + n, behaviour_of(cell)
    all_paths |= "efficiency" in study.measures
    all_paths |= bool(cell.design.programme) and not study.is_trial
    takes_room = "posterior" in study.measures or study.has_retakes
    blocks = 1 if takes_room else MOST_BLOCKS
    while first < end:
        keep_paths = first == 0 or all_paths
        size = min(BLOCK if keep_paths else blocks * BLOCK, end - first)
        yield _simulate(study, cell.design, behaviour, first, size, keep_paths)
        first += size


def true_thetas(study: Study, first: int, n: int) -> Floats:
    """Return simulated examinees' true θ. Listed values cycle, so every block has the same mix."""
    examinees = study.examinees
    if examinees.thetas is not None:
        return examinees.thetas[np.arange(first, first + n) % len(examinees.thetas)]
    return examinees.mean + examinees.sd * standard_normal(study.seed, first, n)


def derived_seed(purpose: str, seed: int) -> int:
    """Return a seed whose draws are independent of those of `seed`, and of any other purpose."""
    return int.from_bytes(sha256(f"{purpose} {seed}".encode()).digest()[:7])


def retest(study: Study, design: Design, cohort: SimulatedCohort) -> CohortResults:
    """Test the same examinees again with another seed, to measure consistency."""
    seed = derived_seed("retest", study.seed)
    return simulate_cohort(
        prepared(design), seed, cohort.first, cohort.true_theta, behaviour=cohort.behaviour
    )


def _simulate(
    study: Study, design: Design, behaviour: Behaviour, first: int, n: int, keep_paths: bool
) -> SimulatedCohort:
    examinees = study.examinees
    if examinees.answers is None:
        answers, thetas = None, true_thetas(study, first, n)
        categories = np.zeros(n, np.int64)
        for cutscore in design.cutscores:
            categories += thetas >= cutscore
    else:
        answers = examinees.answers[first : first + n]
        full_test = score_patterns(design, answers)
        thetas, categories = full_test.theta, full_test.category.clip(0).astype(np.int64)
    stratum = strata_of(examinees).of(thetas)
    seen = np.zeros((n, len(design.item_ids)), bool) if study.has_retakes else None
    results = simulate_cohort(
        prepared(design),
        study.seed,
        first,
        thetas,
        behaviour=behaviour,
        strata=stratum,
        keep_paths=keep_paths,
        keep_likelihoods="posterior" in study.measures,
        answers=answers,
        impute=examinees.impute,
        seen=seen,
    )
    return SimulatedCohort(first, thetas, categories, stratum, behaviour, results, seen)


def behaviour_of(cell: Cell) -> Behaviour:
    """Return how a cell's examinees answer, and how long they take."""
    design, settings = cell.design, cell.truth.settings
    times, leak = settings.times or Times(), settings.leak
    programme = design.programme if settings.set_sd else None
    usual_seconds = settings.usual_seconds(design.bank)
    return Behaviour(
        curves=_true_curves(design.bank, cell.truth, design.estimation.population),
        leaked=_leaked(design, leak) if leak else None,
        known_to=leak.known_to if leak else 0.0,
        groups=programme.requirements.sets.of_item if programme else None,
        group_sd=settings.set_sd or 0.0,
        seconds=_seconds(design, usual_seconds) if usual_seconds else None,
        speed_sd=times.speed_sd,
        residual_sd=times.residual_sd,
        time_factor=times.time_factor,
    )


def is_timed(cell: Cell) -> bool:
    """Whether answers take time, as they do if anything is known of it."""
    return cell.truth.settings.usual_seconds(cell.design.bank) is not None


def _seconds(design: Design, usual: float) -> Floats:
    seconds = np.full(len(design.item_ids), np.nan)
    seconds[: len(design.bank)] = typical_seconds(design.bank)
    return np.where(np.isnan(seconds), usual, seconds)


def _true_curves(bank: Bank, truth: Truth, population: Prior) -> TrueCurves | None:
    settings, drift = truth.settings, truth.settings.drift
    if truth.parameters == "assumed exact" and not drift:
        return None
    if truth.bank and not drift:
        return curves_of(truth.bank)
    people = settings.calibration_n or truth.packed_errors
    return _averaged(truth.bank or bank, people, population, drift or Drift())


@cached(LRUCache(16), condition=Condition())
def _averaged(bank: Bank, people: int | bytes, population: Prior, drift: Drift) -> TrueCurves:
    """Average over calibration error and drift. `people` is a sample size or packed errors."""
    means = vectors_of(bank)
    covariances = np.zeros((*means.shape, means.shape[1]))
    if people:
        precision = people if isinstance(people, int) else Truth(packed_errors=people).errors
        means, covariances = posterior_of(bank, precision, population)
    means[:, FIRST_B:] += drift.mean
    covariances[:, FIRST_B:, FIRST_B:] += drift.sd**2
    return averaged_curves(bank, means, covariances)


@lru_cache(maxsize=64)
def _leaked(design: Design, leak: Leak) -> Flags:
    """Flag the leaked items: those named, or the most exposed in a pilot simulation."""
    leaked, population = np.zeros(len(design.bank), bool), design.estimation.population
    if isinstance(leak.items, int):
        thetas = population.mean + population.sd * standard_normal(PILOT_SEED, 0, PILOT_N)
        counts = simulate_cohort(prepared(design), PILOT_SEED, 0, thetas).exposure[0]
        counts = (counts * scored_items(design))[: len(leaked)]
        leaked[np.argsort(-counts, kind="stable")[: leak.items]] = True
    else:
        leaked[[design.bank.index[item] for item in leak.items]] = True
    return leaked
