"""Compile a design to the tables and numbers that the kernels read."""

from threading import Condition

import numpy as np
from cachetools import LRUCache, cached

from cutscore import lattice as lattices
from cutscore import models, ranking, tables
from cutscore.kernels import selection
from cutscore.kernels.data import AIMS, REACH, Estimator, Lattice, Plan, Selector, Stopper, Tables
from cutscore.kernels.estimation import ESTIMATORS
from cutscore.kernels.stopping import STOPPING_RULES
from cutscore.tables import UNUSED
from cutscore_schemas.design import Design

CACHE_BYTES = 2**30


def _size(plan: Plan) -> int:
    """Capped, so that even the largest plan is kept while it is in use."""
    arrays = (field for part in plan for field in part if isinstance(field, np.ndarray))
    return min(sum(array.nbytes for array in arrays), CACHE_BYTES // 4)


@cached(LRUCache(CACHE_BYTES, _size), condition=Condition())
def plan_for(design: Design, longest: int = 0) -> Plan:
    """`longest` makes room for patterns with more answers than the design would give."""
    longest = max(longest, design.stopping.longest)
    lattice = _lattice(design, longest)
    return Plan(
        lattice,
        _tables(design, lattice),
        _estimator(design, lattice),
        _selector(design, lattice),
        _stopper(design, longest),
    )


def _needs_posterior(design: Design) -> bool:
    return design.estimation.method == "eap" or design.selection.method == "weighted-fisher"


def _lattice(design: Design, longest: int) -> Lattice:
    bank, estimation = design.bank, design.estimation
    spacing = lattices.spacing_for_curves(bank)
    if _needs_posterior(design):
        finer = lattices.spacing_for_posterior(bank, estimation.range, estimation.prior, longest)
        spacing = min(spacing, finer)
    margin = 2 * REACH if estimation.method == "wle" else REACH  # it integrates, then interpolates
    return lattices.cover(bank, *estimation.range, spacing, margin)


def _tables(design: Design, lattice: Lattice) -> Tables:
    bank, method, is_alt = design.bank, design.estimation.method, design.estimation.is_alt
    log_ratio = UNUSED
    if design.stopping.method == "sprt":
        cutscores, delta = np.array(design.cutscores), design.stopping.indifference
        log_ratio = tables.log_likelihood_ratios(bank, cutscores, delta)
    multiplies = _needs_posterior(design) or is_alt
    return Tables(
        first_row=models.first_rows(bank),
        log_probability=tables.log_probability(bank, lattice),
        probability=tables.probability(bank, lattice) if multiplies else UNUSED,
        information=UNUSED if method == "eap" else tables.information(bank, lattice),
        warm_j=tables.warm_j(bank, lattice) if method == "wle" else UNUSED,
        log_ratio=log_ratio,
        on_target=tables.on_target_probability(bank) if is_alt else np.empty(0),
    )


def _estimator(design: Design, lattice: Lattice) -> Estimator:
    estimation, at, thetas = design.estimation, design.selection.at, lattices.nodes(lattice)
    log_prior = -0.5 * ((thetas - estimation.prior.mean) / estimation.prior.sd) ** 2
    aims_by_estimate = at is not None and (at != "cutscore" or len(design.cutscores) > 1)
    return Estimator(
        method=ESTIMATORS[estimation.method],
        every_step=design.stopping.needs_estimate or aims_by_estimate,
        start=estimation.first_theta,
        critical_z=estimation.critical_z or 0.0,
        prior_precision=estimation.prior.sd**-2,
        log_prior=log_prior,
        prior=np.exp(log_prior),
        moments=lattices.quadrature(lattice) * thetas ** np.arange(3)[:, None],
    )


def _selector(design: Design, lattice: Lattice) -> Selector:
    bank, rule, criterion = design.bank, design.selection, UNUSED
    delta = rule.delta or 0.0
    if rule.method == "random":
        method, ranked = selection.RANDOM, ranking.unranked(bank)
    elif rule.weights == "posterior":
        method, ranked = selection.POSTERIOR_MI, ranking.unranked(bank)
    elif rule.method == "weighted-fisher":
        method, ranked = selection.WEIGHTED, ranking.by_peak(bank, lattice)
        criterion = tables.information(bank, lattice)
    elif rule.method == "interval-fisher":
        method, ranked = selection.INTERVAL, ranking.by_cell(bank, lattice, "fisher", 0.0)
        criterion = tables.cumulative_information(bank, lattice)
    elif rule.at == "cutscore":
        method = selection.EXACT
        ranked = ranking.at_cutscores(bank, design.cutscores, rule.method, delta)
    else:
        method = selection.TABULATED
        criterion = tables.criterion(bank, lattice, rule.method, delta)
        ranked = ranking.by_cell(bank, lattice, rule.method, delta)
    growth = 2 * lattices.steepness(bank)
    return Selector(method, AIMS.index(rule.at), delta, growth, criterion, ranked)


def _stopper(design: Design, longest: int) -> Stopper:
    rule = design.stopping
    return Stopper(
        method=STOPPING_RULES[rule.method],
        min_items=rule.shortest,
        max_items=rule.longest,
        delta=rule.indifference,
        target_se=rule.target_se,
        cutscores=np.array(design.cutscores, dtype=float),
        bounds=np.array([rule.bounds(answers) for answers in range(longest + 1)]),
    )
