"""Compile a design to a plan, part by part, under an algorithm revision.

A revision is a way of compiling designs. The kernels know no revisions: they read switches in the
plan. When the same design, seed and answers must lead to other items or decisions, add a switch
whose default is the old behaviour, and a revision here that sets it. Never change or remove one:
sessions are audited, explained, rescored and continued by the revision that started them.
"""

from collections import Counter
from collections.abc import Callable
from threading import Condition

import numpy as np
from cachetools import cached

from cutscore.blueprints.pool import NO_AREA
from cutscore.blueprints.programme import NO_UNIT
from cutscore.compiler import lattice as lattices
from cutscore.compiler import ranking, tables
from cutscore.compiler.admission import in_255ths
from cutscore.compiler.blueprint import compile_blueprint, with_search
from cutscore.compiler.pricing import compile_pricing, with_tiers
from cutscore.design.design import Design
from cutscore.irt import models
from cutscore.kernels import valuation
from cutscore.kernels.blueprints.data import (
    NO_FLOATS,
    NO_TABLE,
    RANKED,
    CompiledBlueprint,
    Ranking,
    records,
)
from cutscore.kernels.data import (
    AIMS,
    BY_RULE,
    NONE,
    PRECISION,
    RESERVE,
    ROUTINGS,
    CompiledContent,
    CompiledModule,
    CompiledStages,
    Estimator,
    Lattice,
    Normals,
    Plan,
    Selector,
    Slot,
    Stopper,
    Tables,
    new_workspace,
)
from cutscore.kernels.estimation import ESTIMATORS
from cutscore.kernels.jit import address_of
from cutscore.kernels.routing import select_by_stages
from cutscore.kernels.stopping import STOPPING_RULES
from cutscore_schemas.arrays import Floats
from cutscore_schemas.caching import SharingCache
from cutscore_schemas.design.constraints import Eligibility, Randomesque, SympsonHetter
from cutscore_schemas.errors import NewerReleaseError

CACHE_BYTES = 2**30


class UnknownRevisionError(NewerReleaseError):
    """A session that was started by a revision which this release does not have."""


def latest_revision() -> int:
    """Return the revision that starts sessions and runs simulations."""
    return max(REVISIONS)


def require_revision(revision: int) -> None:
    """Refuse a revision that this release cannot decide by."""
    if revision not in REVISIONS:
        known = ", ".join(map(str, REVISIONS))
        raise UnknownRevisionError(f"it records revision {revision}; this release has {known}")


def plan_for(design: Design, longest: int = 0, *, revision: int | None = None) -> Plan:
    """Return a design's plan, under the latest revision unless another is named.

    `longest` allows for patterns with more answers than the design would give.
    """
    revision = latest_revision() if revision is None else revision
    require_revision(revision)
    return _compiled(REVISIONS[revision], design, max(longest, design.stopping.longest))


def _arrays(plan: Plan) -> list[tuple[object, int]]:
    """List a plan's arrays, each size capped, so that even the largest plans are kept in use."""
    arrays = [field for part in plan for field in part if isinstance(field, np.ndarray)]
    return [(array, min(array.nbytes, CACHE_BYTES // 16)) for array in arrays]


@cached(SharingCache(CACHE_BYTES, _arrays), condition=Condition())  # plans share a bank's tables
def _compiled(compiler: Callable[[Design, int], Plan], design: Design, longest: int) -> Plan:
    return compiler(design, longest)


def compile_plan(design: Design, longest: int) -> Plan:
    """Compile a design for tests of up to `longest` items."""
    lattice = lattices.lattice_for(design, longest)
    selector, blueprint = _selector(design, lattice), CompiledBlueprint()
    if design.assembled:
        selector, values = _with_values(design, selector)
        blueprint = compile_blueprint(design.assembled, values)
    plan = Plan(
        lattice,
        _tables(design, lattice),
        _estimator(design, lattice),
        selector,
        compile_pricing(design, selector.rankings, longest),
        _content(design),
        blueprint,
        CompiledStages(),
        _stopper(design, lattice, longest),
    )
    if design.panels:
        return _with_stages(plan, design)
    return with_search(plan) if design.assembled else with_tiers(plan)


REVISIONS: dict[int, Callable[[Design, int], Plan]] = {1: compile_plan}


def _tables(design: Design, lattice: Lattice) -> Tables:
    bank, method, is_alt = design.bank, design.estimation.method, design.estimation.is_alt
    log_ratio = NO_TABLE
    if design.stopping.basis == "sprt":
        cutscores, delta = np.array(design.cutscores), design.stopping.indifference
        log_ratio = tables.log_likelihood_ratios(bank, cutscores, delta)
    multiplies = lattices.needs_posterior(design) or is_alt
    return Tables(
        first_row=models.first_rows(bank),
        log_probability=tables.log_probability(bank, lattice),
        probability=tables.probability(bank, lattice) if multiplies else NO_TABLE,
        information=NO_TABLE if method == "eap" else tables.information(bank, lattice),
        warm_j=tables.warm_j(bank, lattice, method) if design.estimation.is_weighted else NO_TABLE,
        log_ratio=log_ratio,
        on_target=tables.on_target_probability(bank) if is_alt else NO_FLOATS,
    )


def _estimator(design: Design, lattice: Lattice) -> Estimator:
    estimation, at, thetas = design.estimation, design.selection.at, lattices.nodes(lattice)
    rule, log_prior = design.stopping, estimation.prior.log_density(thetas)
    aims_by_estimate = at is not None and (at != "cutscore" or len(design.cutscores) > 1)
    aims_by_estimate |= (
        design.assembled is not None and design.selection.method == "weighted-fisher"
    )
    reads_posterior = lattices.needs_posterior(design) or design.selection.weights == "posterior"
    moments = lattices.quadrature(lattice) * thetas ** np.arange(3)[:, None]
    return Estimator(
        method=ESTIMATORS["wle" if estimation.is_weighted else estimation.method],
        every_step=rule.needs_estimate or bool(rule.other_endings) or aims_by_estimate,
        sums_every_step=rule.basis != "sprt" or reads_posterior,
        searches_information=estimation.is_weighted or estimation.method == "gss",
        start=estimation.first_theta,
        critical_z=estimation.critical_z or 0.0,
        prior_precision=estimation.prior.sd**-2,
        log_prior=tables.on_cache_lines(log_prior),
        prior=np.exp(log_prior),
        moments=tables.on_cache_lines(moments),
    )


def _selector(design: Design, lattice: Lattice) -> Selector:
    exposure, cells = design.exposure, lattice.last - lattice.first
    method, criterion, rankings = _criterion(design, lattice)
    normals = Normals()
    if method == valuation.WEIGHTED:
        normals = ranking.normals_for(design.bank_to_select_by, lattice, bool(design.selection.per))
    admission = np.zeros(len(design.bank) * isinstance(exposure, Eligibility), np.uint8)
    if isinstance(exposure, SympsonHetter) and exposure.admission:
        admission = in_255ths([exposure.admission.get(item, 1) for item in design.bank.ids])
    return Selector(
        method=method,
        aim=AIMS.index(design.selection.at),
        delta=design.selection.delta or 0.0,
        criterion=criterion,
        per_minute=tables.per_minute(design.bank) if design.selection.per else NO_FLOATS,
        rankings=rankings,
        lists_per_cell=1.0 if method == valuation.INTERVAL else (len(rankings) - 1) / cells,
        normals=normals,
        randomesque=exposure.size if isinstance(exposure, Randomesque) else 1,
        max_rate=exposure.held_rate if isinstance(exposure, Eligibility) else 0.0,
        reserve=RESERVE if design.prices else 0,
        admission=admission,
    )


def _with_values(design: Design, selector: Selector) -> tuple[Selector, Floats]:
    """Tabulate every item's value where that can be done, since a blueprint reads them all."""
    if selector.method == valuation.TABULATED:
        per_minute = selector.per_minute[:, None] if design.selection.per else 1.0
        return selector, selector.criterion * per_minute
    if selector.method != valuation.EXACT:
        return selector, NO_TABLE
    values = np.zeros((len(design.bank), len(selector.rankings)))
    for number, ranked in enumerate(selector.rankings):
        values[ranked["item"], number] = ranked["upper_bound"]
    return selector._replace(criterion=values), values


def _criterion(design: Design, lattice: Lattice) -> tuple[int, Floats, Ranking]:
    """Return how items are valued, the table that this reads, and the rankings to scan."""
    bank, pool, rule = design.bank_to_select_by, design.pool, design.selection
    delta, by_posterior, timed = rule.delta or 0.0, rule.weights == "posterior", bool(rule.per)
    if rule.method == "random":
        return valuation.RANDOM, NO_TABLE, ranking.in_bank_order(bank, pool)
    if rule.method == "weighted-fisher":
        information = tables.information(bank, lattice)
        return valuation.WEIGHTED, information, ranking.by_normal(bank, pool, lattice, timed)
    if rule.method == "interval-fisher":
        ranked = ranking.by_interval(bank, pool, lattice, timed)
        return valuation.INTERVAL, tables.cumulative_information(bank, lattice), ranked
    method = rule.table or rule.method
    if rule.at == "cutscore":
        ranked = ranking.at_cutscores(bank, pool, design.cutscores, method, delta, timed)
        return valuation.POSTERIOR_MI if by_posterior else valuation.EXACT, NO_TABLE, ranked
    criterion = tables.criterion(bank, lattice, method, delta)
    ranked = ranking.by_cell(bank, pool, lattice, method, delta, timed)
    return valuation.POSTERIOR_MI if by_posterior else valuation.TABULATED, criterion, ranked


def _content(design: Design) -> CompiledContent:
    pool = design.pool
    areas = np.maximum(pool.areas, 0)  # an item that is never given can still be scored
    areas[pool.pretest] = NONE
    enemy_counts = np.zeros(len(pool.ids) + 1, np.int64)
    for item, enemies in pool.enemies.items():
        enemy_counts[item + 1] = len(enemies)
    area_sizes = np.bincount(pool.adaptive_areas + 1, minlength=len(pool.shares) + 1)
    return CompiledContent(
        areas=areas,
        # With no share an area is never behind, so none fills in for one that has run out.
        shares=np.array(pool.shares) - (np.inf if design.content.if_short == "stop" else 0),
        schedule=np.array(pool.schedule(design.stopping.longest), np.int64),
        first_rank=area_sizes.cumsum() - area_sizes[0],
        opening=pool.opening,
        pretest=ranking.listed(pool.pretest),
        pretest_count=design.pretest_count,
        first_enemy=enemy_counts.cumsum(),
        enemies=np.array(
            [e for item in sorted(pool.enemies) for e in pool.enemies[item]], np.int64
        ),
    )


def _information_on_offer(design: Design, lattice: Lattice) -> tuple[Floats, Ranking]:
    """Tabulate and rank what `min_information` reads. Items that a blueprint forbids have none."""
    if not design.stopping.min_information:
        return NO_TABLE, np.empty((0, 0), RANKED)
    bank, information = design.bank, tables.information(design.bank, lattice)
    if programme := design.programme:
        barred = [row.units for row in programme.rows if row.high == 0 and (row.weights > 0).all()]
        is_offered = programme.requirements.offered & ~np.isin(
            programme.carriers, np.concatenate([[NO_UNIT], *barred])
        )
        information = information * is_offered[: len(bank), None]
    return information, ranking.by_cell(bank, design.pool, lattice, "fisher", 0.0, False)


def _stopper(design: Design, lattice: Lattice, longest: int) -> Stopper:
    rule, estimation, regions = design.stopping, design.estimation, NO_TABLE
    if rule.needs_posterior:  # the weights also exchange the estimator's prior for the rule's
        thetas, population = lattices.nodes(lattice), design.rule_prior or estimation.population
        exchange = population.log_density(thetas) - estimation.prior.log_density(thetas)
        regions = np.array([lattices.quadrature(lattice, c) for c in (None, *design.cutscores)])
        regions *= np.exp(np.clip(exchange, -200, 200))
    shortest, most = rule.shortest, rule.longest
    if design.assembled:
        shortest, most = (length + design.pretest_count for length in design.assembled.lengths)
    information, by_information = _information_on_offer(design, lattice)
    return Stopper(
        method=STOPPING_RULES[rule.basis],
        min_items=shortest,
        max_items=most,
        fewest_to_force=rule.fewest_to_force,
        answers_at_limit=design.time.min_answers or NONE,
        category_if_too_few=0 if design.time.too_few == "fail" and design.cutscores else NONE,
        by_estimate_at_limit=design.time.at_limit == "estimate",
        delta=rule.indifference,
        target_se=rule.se or 0.0,
        reason_at_target=BY_RULE if rule.target_se else PRECISION,
        min_information=rule.min_information or 0.0,
        information=information,
        by_information=by_information,
        cutscores=np.array(design.cutscores, dtype=float),
        bounds=np.array([rule.bounds(answers) for answers in range(longest + 1)]),
        regions=regions,
    )


def _with_stages(plan: Plan, design: Design) -> Plan:
    """Add the panels to a plan. Routing is compiled only once some design has stages."""
    assert design.stages and design.panels
    panels, is_by_item = design.panels, design.stages.turn == "item"
    sizes = np.array([len(module.items) for module in panels.modules])
    panel_of = np.array([module.panel for module in panels.modules])
    items = np.concatenate([module.items for module in panels.modules])
    module_of = np.repeat(np.arange(len(sizes)), sizes)
    slot_of = np.full((panels.count, len(design.pool.ids)), NONE, np.int32)
    slot_of[panel_of[module_of], items] = np.arange(len(items))
    top_scores = np.where(design.pool.areas == NO_AREA, 0, design.pool.top_scores)
    modules = records(
        CompiledModule,
        len(sizes),
        first_slot=sizes.cumsum() - sizes,
        end_slot=sizes.cumsum(),
        top_score=np.bincount(module_of, top_scores[items]),
        **_module_links(design),
    )
    stages = CompiledStages(
        routing_address=address_of(select_by_stages, plan, new_workspace(plan)),
        routing=ROUTINGS.index(design.stages.routing),
        is_by_item=is_by_item,
        longest_turn=1 if is_by_item else int(sizes.max()),
        first_module=np.searchsorted(panel_of, np.arange(panels.count + 1)),
        modules=modules,
        slots=records(Slot, len(items), item=items, module=module_of),
        slot_of=slot_of,
    )
    # Half of the shortest route earns a category, however long other routes are.
    fewest = min(plan.stopper.fewest_to_force, (panels.lengths[0] - design.pretest_count + 1) // 2)
    return plan._replace(stages=stages, stopper=plan.stopper._replace(fewest_to_force=fewest))


def _module_links(design: Design) -> dict[str, tuple[float, ...]]:
    """Find where each module stands in its stage, and what may follow it."""
    assert design.stages and design.panels
    modules, thresholds = design.panels.modules, design.stages.thresholds
    places = [(module.panel, module.stage) for module in modules]
    choices, firsts, rows = Counter(places), dict[tuple[int, int], int](), []
    for number, (module, place) in enumerate(zip(modules, places, strict=True)):
        first = firsts.setdefault(place, number)
        first_next, rank = first + choices[place], number - first
        threshold = thresholds[module.stage - 1][rank - 1] if thresholds and rank else np.inf
        bits = sum(1 << later - first_next for later in module.following)
        rows.append((choices[place], threshold, first_next, bits))
    names = "choices", "threshold", "first_next", "next"
    return dict(zip(names, zip(*rows, strict=True), strict=True))
