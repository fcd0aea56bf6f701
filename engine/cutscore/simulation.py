"""Run simulated examinees through the compiled step, and say how they behave."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from math import ceil

import numpy as np
from numpy.typing import NDArray

from cutscore.compiler import lattice as lattices
from cutscore.compiler.plan import latest_revision, plan_for
from cutscore.compiler.tables import on_cache_lines
from cutscore.design.design import Design
from cutscore.irt import models
from cutscore.kernels.blueprints.data import NO_TABLE
from cutscore.kernels.data import NONE, Lattice, Plan, new_workspace
from cutscore.kernels.deadline import UNLIMITED
from cutscore.kernels.simulation import (
    AnswerTables,
    Cohort,
    CohortResults,
    Memo,
    Pace,
    draw_abilities,
    simulate,
)
from cutscore.kernels.valuation import EXACT, RANDOM
from cutscore.scoring import checked_answers
from cutscore.state import Clock
from cutscore_schemas.arrays import Chances, Flags, Floats, Ints, Scores
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.errors import CutscoreError

MEMO_ENTRIES = 2**18  # 1 MiB, for the first 18 items of a right/wrong test
NO_MEMO = Memo(np.empty(0, np.int32), 1)


@dataclass(frozen=True, eq=False)
class TrueCurves:
    """The chance of each score, for a bank's items in their order. Its tables are cached."""

    bank: Bank  # whose steepest item says how finely to tabulate them
    probabilities: Callable[[Floats], Floats]  # θ → [row, θ]


@dataclass(frozen=True, eq=False)
class Behaviour:
    """How examinees depart from the design's bank. By default they do not, and take no time."""

    curves: TrueCurves | None = None
    leaked: Flags | None = None  # [item]
    known_to: float = 0.0  # the share of examinees who get every leaked item right
    groups: Ints | None = None  # [item] → a number from 0, or −1 for an item that stands alone
    group_sd: float = 0.0  # of an examinee's shift in θ on one group
    seconds: Floats | None = None  # [item of the pool]: its median time at the median speed
    speed_sd: float = 0.0  # of log time, between examinees
    residual_sd: float = 0.0  # of log time, for one examinee and item
    time_factor: float = 1.0  # extra time, as a session is given at its start


AS_THE_BANK_SAYS = Behaviour()


@lru_cache(maxsize=16)
def curves_of(bank: Bank) -> TrueCurves:
    """Return the curves of a bank that is taken as exact."""
    return TrueCurves(bank, lambda thetas: np.exp(models.curves(bank, thetas).log_p))


def standard_normal(seed: int, first: int, n: int) -> Floats:
    """Draw a number for each of n examinees, from only the seed and the examinee's number."""
    out = np.empty(n)
    draw_abilities(seed, first, out)
    return out


def simulate_cohort(
    design: Design,
    seed: int,
    first: int,
    thetas: Floats,
    *,
    behaviour: Behaviour = AS_THE_BANK_SAYS,
    strata: Ints | None = None,
    keep_paths: bool = False,
    keep_statistics: bool = False,
    keep_likelihoods: bool = False,
    keep_admission: bool = False,
    answers: Scores | None = None,
    impute: bool = False,
    admission: Chances | None = None,
    seen: Flags | None = None,
    shadow_test: Ints | None = None,
    prices: Floats | None = None,
) -> CohortResults:
    """Test the examinees numbered from `first`, whose true abilities are `thetas`.

    Exposure is counted apart for each of the `strata`. Real `answers` replace drawn ones; where one
    is missing (−1) the item is ineligible or, with `impute`, answered from the examinee's θ.

    `seen` is [examinee, item of the pool]. It bars items, and gains those that are issued.
    `shadow_test` is a solver's repair, for tests to start from.

    `admission` replaces the design's own chances. If it has rows, examinees take them in turn.
    `prices` are for preparation to try, in place of a priced design's own, which must all be 0.
    """
    assert design.is_prepared
    n, plan = len(thetas), plan_for(design)
    chances = np.array(np.empty((0, 0)) if admission is None else admission, np.uint8, ndmin=2)
    if admission is not None:  # for which the workspace needs room, even if the design has no cap
        plan = plan._replace(selector=plan.selector._replace(admission=chances[0]))
    if prices is not None:
        plan = plan._replace(pricing=plan.pricing._replace(prices=prices))
    thetas = np.array(thetas, np.float64)
    strata = np.zeros(n, np.int64) if strata is None else np.array(strata, np.int64)
    if not np.isfinite(thetas).all():
        raise CutscoreError("every true θ must be a finite number")
    if len(strata) != n or strata.min(initial=0) < 0 or (answers is not None and len(answers) != n):
        raise CutscoreError("give one stratum, and one row of answers, for each examinee")
    answers = np.empty((0, 0), np.int8) if answers is None else checked_answers(design, answers)
    truth = _answer_tables(design, behaviour, thetas, plan.lattice if keep_likelihoods else None)
    pace = _pace_of(design, behaviour)
    assert seen is None or seen.shape == (n, len(design.item_ids))
    seen = np.empty((0, 0), np.bool_) if seen is None else seen
    is_pool_whole = admission is None and not seen.any() and (impute or not (answers == NONE).any())
    may_recall = is_pool_whole and not keep_statistics
    memo = memo_for(design, latest_revision()) if may_recall else NO_MEMO
    cohort = Cohort(seed, first, thetas, strata, answers, impute, seen, chances, truth, pace, memo)
    workspace = new_workspace(plan)
    if shadow_test is not None:  # as a log has it: each column is flipped at position 0
        swaps = np.column_stack([0 * shadow_test, shadow_test]).astype(np.int32)
        workspace = workspace._replace(recorded=np.frombuffer(swaps.tobytes(), np.int32))
    paths = (n if keep_paths else 0, design.stopping.longest)
    out = CohortResults(
        length=np.empty(n, np.int64),
        category=np.empty(n, np.int64),
        reason=np.empty(n, np.int64),
        theta=np.empty(n),
        se=np.empty(n),
        time_ms=np.empty(n, np.int64),
        held_open=np.zeros(n, np.int64),
        exposure=np.zeros((strata.max(initial=0) + 1, len(design.item_ids)), np.int64),
        items=np.full(paths, NONE, np.int32),
        scores=np.full(paths, NONE, np.int8),
        answered_ms=np.zeros((paths[0] if len(pace.log_ms) else 0, paths[1]), np.int64),
        statistics=np.full((n * keep_statistics, paths[1] + 1), np.nan, np.float32),
        log_likelihood=np.empty((n, len(workspace.log_likelihood) * keep_likelihoods)),
        admission=np.empty((n, len(workspace.admission) * keep_admission), np.uint8),
        given=np.zeros(len(design.item_ids), np.int64),
    )
    simulate(plan, workspace, cohort, out)
    return out


def _answer_tables(
    design: Design, behaviour: Behaviour, thetas: Floats, likelihood_lattice: Lattice | None
) -> AnswerTables:
    """Tabulate what it takes to draw answers at `thetas` and, given a lattice, to weigh them."""
    curves, leaked, groups = behaviour.curves, behaviour.leaked, behaviour.groups
    departs = any(part is not None for part in (curves, leaked, groups))
    curves, log_probability = curves or curves_of(design.bank), NO_TABLE
    if departs and likelihood_lattice:
        log_probability = _log_probability(curves, likelihood_lattice)
    reach = 6.0 * max(1, ceil(np.abs(thetas).max(initial=0) / 6))  # true θ may leave the range
    if groups is not None:  # a shifted θ is held within the table, whose ends must then not vary
        reach = max(reach, 12.0)
    return AnswerTables(
        *_at_least(curves, reach),
        log_probability,
        np.array(() if leaked is None else leaked, np.bool_),
        float(behaviour.known_to),
        np.array(() if groups is None else groups, np.int64),
        float(behaviour.group_sd),
    )


def _pace_of(design: Design, behaviour: Behaviour) -> Pace:
    """Put examinees' times beside the design's limits."""
    limit_ms, abandon_ms, _ = design.limits_ms
    clock = Clock(time_factor=float(behaviour.time_factor))
    return Pace(
        np.empty(0) if behaviour.seconds is None else np.log(1000 * behaviour.seconds),
        float(behaviour.speed_sd),
        float(behaviour.residual_sd),
        UNLIMITED if limit_ms is None else clock.allowed_ms(limit_ms),
        UNLIMITED if abandon_ms is None else abandon_ms,
        clock.time_factor,
    )


@lru_cache(maxsize=8)
def _at_least(curves: TrueCurves, reach: float) -> tuple[Lattice, NDArray[np.float32]]:
    """Tabulate P(X ≥ k) for k from 1, which gives an item one row fewer than its scores."""
    bank = curves.bank
    lattice = lattices.cover(bank, -reach, reach, 1.5 * lattices.spacing_for_curves(bank))
    p, scores = curves.probabilities(lattices.nodes(lattice)), models.row_scores(bank)
    for score in range(scores.max(), 1, -1):
        rows = np.flatnonzero(scores == score)
        p[rows - 1] += p[rows]
    return lattice, p[scores > 0].astype(np.float32)


@lru_cache(maxsize=8)
def _log_probability(curves: TrueCurves, lattice: Lattice) -> Floats:
    return on_cache_lines(np.log(curves.probabilities(lattices.nodes(lattice)).clip(1e-300)))


@lru_cache(maxsize=8)
def memo_for(design: Design, revision: int) -> Memo:
    """Return the memo for examinees who may be given any item of the pool."""
    plan = plan_for(design, revision=revision)
    if not _follows_from_scores(plan):
        return NO_MEMO
    has_one_order = plan.selector.method == EXACT and len(plan.selector.rankings) == 1
    if has_one_order and not plan.estimator.sums_every_step:  # selecting is the dearer half
        return Memo(np.full(plan.stopper.max_items, NONE, np.int32), 1)
    return Memo(np.full(MEMO_ENTRIES, NONE, np.int32), int(np.diff(plan.tables.first_row).max()))


def _follows_from_scores(plan: Plan) -> bool:
    """Whether a step makes no draw, and keeps no state that a later one needs."""
    selector = plan.selector
    draws_items = selector.method == RANDOM or selector.randomesque > 1
    draws_pool = len(selector.admission) or plan.content.pretest_count
    has_own_selection = plan.blueprint.search_address or plan.stages.routing_address
    return not (draws_items or draws_pool or has_own_selection)
