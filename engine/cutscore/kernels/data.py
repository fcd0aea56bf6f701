"""What the kernels read, a `Plan`, and what they write, a `Workspace`."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple, cast, get_args

import numpy as np

from cutscore.kernels.blueprints.data import (
    NO_FLOATS,
    NO_INTS,
    NO_TABLE,
    CompiledBlueprint,
    Ranking,
    ShadowTest,
    new_shadow_test,
    records,
)
from cutscore_schemas.arrays import Chances, Floats, Indexes, Ints, Scores
from cutscore_schemas.session.events import Constraint, Reason, Role

CACHE_LINE = 8  # floats in a cache line
REACH = 3  # interpolation reads this many nodes on each side
# Integrates one cell from the eight nodes around it, exactly for polynomials of degree 7.
CELL_RULE = tuple(w / 120960 for w in (-191, 1879, -9531, 68323, 68323, -9531, 1879, -191))

NONE = -1  # no item, category, score or reason
REASONS: tuple[Reason, ...] = get_args(Reason)
BY_RULE, MAX_ITEMS, POOL_EXHAUSTED, TIME_LIMIT, ABANDONED, PRECISION, MIN_INFORMATION = range(7)
OTHER_ENDINGS = {"se": PRECISION, "min_information": MIN_INFORMATION}  # by the key that asks for it
AIMS = (None, "cutscore", "estimate", "midway")
UNAIMED, AT_CUTSCORE, AT_ESTIMATE, MIDWAY = range(len(AIMS))
ROLES: tuple[Role, ...] = ("adaptive", "opening", "pretest")
ADAPTIVE, OPENING, PRETEST = range(len(ROLES))
CONSTRAINTS: dict[int, Constraint] = {
    1 << bit: name for bit, name in enumerate(get_args(Constraint))
}
OPENING_GAVE_WAY, PRETEST_GAVE_WAY, CONTENT_GAVE_WAY, EXPOSURE_GAVE_WAY = 1, 2, 4, 8
STOPPING_GAVE_WAY, WITHDRAWAL_GAVE_WAY, MODULE_GAVE_WAY = 16, 32, 64
ROUTINGS = ("information", "theta", "number-correct")
BY_INFORMATION, BY_THETA, BY_NUMBER_CORRECT = range(len(ROUTINGS))
ALWAYS = 255  # a chance of admission is a whole number of parts in this
RESERVE = 8  # under prices, so many of the highest parts count an admitted item's spare exposures
# An item's status for one examinee. A withheld one is known to have failed its draw of admission.
FREE, OUT_OF_POOL, WITHHELD = range(3)


class Lattice(NamedTuple):
    """The evenly spaced values of θ, called nodes, at which curves are tabulated."""

    low: float
    high: float
    spacing: float
    density: float  # 1 / spacing
    first: int  # the node at `low`
    last: int  # the node at `high`


class Tables(NamedTuple):
    """What an answer adds to each running sum. A table that the design does not need is empty."""

    first_row: Ints  # [item]; its score k is in row first_row + k
    log_probability: Floats  # [row, node]
    probability: Floats  # [row, node]
    information: Floats  # [item, node]
    warm_j: Floats  # [item, node]
    log_ratio: Floats  # [row, cutscore]
    on_target: Floats  # [item]


class Estimator(NamedTuple):
    """How θ is estimated, and the prior."""

    method: int
    every_step: bool  # some rule reads the estimate
    sums_every_step: bool  # some rule reads the likelihood
    searches_information: bool  # it reads I at more than the θ that it returns
    start: float
    critical_z: float
    prior_precision: float
    log_prior: Floats  # [node]
    prior: Floats  # [node]
    moments: Floats  # [power, node]: quadrature weight · θ^power


class Normals(NamedTuple):
    """Normal distributions, each with a ranking of the items, for `weighted-fisher`.

    Selection scans the ranking of the one that is nearest to the posterior.
    """

    below: Floats = np.empty((0, 0, 0))  # [SD, mean, node]: the share at or below that node
    sd_step: float = 0.0
    allowance: float = 0.0  # a list's bounds hold for any posterior within this distance, in nodes
    steepest: float = 0.0  # the most that an item's criterion changes from one node to the next


class Selector(NamedTuple):
    """How items are valued and chosen, and how their exposure is controlled."""

    method: int
    aim: int
    delta: float
    criterion: Floats  # [item, node]
    per_minute: Floats  # [item]: 1 / its minutes, which scales its value; empty unless asked for
    rankings: Ranking  # [list, rank]; each list goes area by area
    lists_per_cell: float  # where there are lists for evenly spaced θ
    normals: Normals
    randomesque: int  # how many of the best items to draw from
    max_rate: float  # under item eligibility, else 0
    reserve: int  # RESERVE under priced exposure, else 0
    admission: Chances  # [item]; empty unless exposure is capped


class Pricing(NamedTuple):
    """What priced exposure charges for each item. The defaults are for a design with no prices."""

    rankings: Ranking  # [tier, list, rank]: the selector's, less the prices at the tier's markup
    unpriced_aim: int  # the selector's aim in a session that pays no prices
    prices: Floats = NO_FLOATS  # [item]; a set's are all on its first item
    markups: Floats = NO_FLOATS  # [level]: what every price is multiplied by
    by_length: Floats = NO_FLOATS  # [answers] → the level for someone exactly at a cutscore
    per_z_squared: Floats = NO_FLOATS  # [answers] → the levels that are added for each unit of z²
    scarce: float = 0.0  # the surcharge on an item that has no exposure in reserve
    score_terms: Floats = NO_TABLE  # [row] → ℓ′ and I at each cutscore, in pairs
    ranked_markups: Floats = np.zeros(1)  # [tier]
    tiers: Ints = NO_INTS  # [level] → the last tier whose markup is no higher


class CompiledContent(NamedTuple):
    """Content areas, opening items, pretest items and enemies."""

    areas: Ints  # [item]; NONE for one that is not scored
    shares: Floats  # [area]
    schedule: Ints  # [answers] → the area that is due
    first_rank: Ints  # [area]: where it starts in each list
    opening: Ints
    pretest: Ranking
    pretest_count: int
    first_enemy: Ints  # [item]: where its enemies start
    enemies: Ints


@dataclass
class CompiledModule:
    """A fixed block of items in a panel, and the modules that may follow it."""

    first_slot: int
    end_slot: int
    top_score: int
    choices: int  # how many modules its stage has
    threshold: float  # the least θ, or number correct, that leads to it
    first_next: int  # the first module of the next stage
    next: int  # a bit for each module, from that one, that may follow


@dataclass
class Slot:
    """An item's place in a module."""

    item: int
    module: int


class CompiledStages(NamedTuple):
    """The panels of a multistage test. The defaults are for a design that has none."""

    routing_address: int = 0  # of `select_by_stages`
    routing: int = 0
    is_by_item: bool = False  # a turn is one item, and not a whole module
    longest_turn: int = 1
    first_module: Ints = NO_INTS  # [panel], with one more to end the last
    modules: Sequence[CompiledModule] = records(CompiledModule, 0)
    slots: Sequence[Slot] = records(Slot, 0)
    slot_of: Indexes = np.empty((0, 0), np.int32)  # [panel, item], or NONE


class Stopper(NamedTuple):
    """When a test ends, and what category each kind of ending earns."""

    method: int
    min_items: int
    max_items: int
    fewest_to_force: int  # items, for a category when a restricted pool runs out
    answers_at_limit: int  # the fewest for a category when time runs out; NONE if none earns one
    category_if_too_few: int  # what fewer answers than that earn
    by_estimate_at_limit: bool  # enough are classified by θ, not by the stopping statistic
    delta: float
    target_se: float  # 0 if there is none
    reason_at_target: int  # BY_RULE where that is the rule itself
    min_information: float  # 0 if there is none; the next two are then empty
    information: Floats  # [item, node]
    by_information: Ranking  # [list, rank], for evenly spaced θ; each list goes area by area
    cutscores: Floats
    bounds: Floats  # [answers] → lower, middle, upper
    regions: Floats  # [region, node]: quadrature over the range, then above each cutscore


class Plan(NamedTuple):
    """A design, compiled to numbers."""

    lattice: Lattice
    tables: Tables
    estimator: Estimator
    selector: Selector
    pricing: Pricing
    content: CompiledContent
    blueprint: CompiledBlueprint
    stages: CompiledStages
    stopper: Stopper


@dataclass(slots=True)
class StepState:
    """The scalars of a workspace. The kernels hold them in a numpy record with these fields."""

    nudge: float  # added to what the stopping rule compares; audit uses it to find near-ties
    stream: np.uint64  # of this examinee's random draws
    certain: int  # the least chance of admission that needs no draw
    pays_prices: bool
    is_restricted: bool  # items were excluded, withdrawn or, in real answers, left unanswered
    length: int  # items answered
    answers: int  # those that are scored
    summed: int  # those that the running sums hold
    sums_information: bool  # over the whole lattice; otherwise only around each estimate
    total_score: int
    on_target_sum: float
    on_target_variance: float
    theta: float
    se: float
    at_bound: bool
    lower: float
    upper: float
    lowest: int  # the categories that the evidence leaves open
    highest: int
    reason: int  # why the test ends here; NONE if it goes on
    category: int
    forced: int  # the category if this were the greatest length
    at_limit: int  # the category if time ran out here
    turn_size: int  # how many items come next
    role: int  # this and the next four say why those items were chosen
    gave_way: int  # a sum of CONSTRAINTS
    criterion: float
    aim: float
    alt_z: float
    markup: float  # on the price of what was chosen last; 0 if none is paid
    swaps: int  # how many columns of the shadow test they change
    is_stuck: bool  # the shadow test holds a barred item, which the search could not replace
    caught_up: int  # how many answered items the shadow test knows of; NONE before it has begun
    is_recorded: bool  # the shadow test follows a log's swaps, and not those that steps find
    panel: int  # NONE until one is drawn
    module: int  # that the next items are from
    listed: int  # how much of the shortlist is filled


STEP_STATE = np.dtype(list(StepState.__annotations__.items()), align=True)


class Workspace(NamedTuple):
    """One examinee's working state. Curves are running sums over the lattice."""

    state: StepState
    path: Ints  # [position]: the items that have been answered
    items: Ints  # [answer]
    rows: Ints  # [answer]
    log_likelihood: Floats
    posterior: Floats  # up to a constant
    information: Floats
    warm_j: Floats
    expected_score: Floats
    scratch: Floats
    log_ratio: Floats  # [cutscore]
    score_sums: Floats  # of `Pricing.score_terms`
    statistics: Floats  # [cutscore]
    points: Floats  # [point] → grid position, weight: where posterior mutual information looks
    status: Scores  # [item]
    admission: Chances  # [item]; empty unless exposure is capped
    costs: Floats  # [item]: its price with its surcharge; ∞ once it is known to be ineligible
    given: Floats  # [area]
    skipped: Indexes  # [tier, list, area], flat: all that are ranked before this are ineligible
    turn: Ints  # the items that come next
    shortlist: Indexes
    shortlist_values: Floats
    recorded: Indexes  # pairs: a position, and a column of the shadow test that was flipped for it
    shadow: ShadowTest


def aligned(*shape: int) -> Floats:
    """Allocate an array that starts on a cache line. A SIMD load across two costs double."""
    buffer = np.empty(prod(shape) + CACHE_LINE)
    start = -buffer.ctypes.data // buffer.itemsize % CACHE_LINE
    return buffer[start : start + prod(shape)].reshape(shape)


def new_workspace(plan: Plan, shortlist: int = 1) -> Workspace:
    """Allocate a workspace, which keeps the best `shortlist` candidates of each choice."""
    nodes, cutscores = len(plan.estimator.log_prior), len(plan.stopper.cutscores)
    areas, shortlist = len(plan.content.shares), max(shortlist, plan.selector.randomesque)
    admission = plan.selector.admission.copy()  # which may be written afresh for each examinee
    costs = np.zeros(len(plan.pricing.prices))
    return Workspace(
        state=cast(StepState, np.zeros(1, STEP_STATE)[0]),
        path=np.empty(len(plan.stopper.bounds), np.int64),
        items=np.empty(len(plan.stopper.bounds), np.int64),
        rows=np.empty(len(plan.stopper.bounds), np.int64),
        log_likelihood=aligned(nodes),
        posterior=aligned(plan.tables.probability.shape[1]),
        information=aligned(plan.tables.information.shape[1]),
        warm_j=aligned(plan.tables.warm_j.shape[1]),
        expected_score=aligned(nodes if len(plan.tables.on_target) else 0),
        scratch=aligned(nodes),
        log_ratio=np.empty(plan.tables.log_ratio.shape[1]),
        score_sums=np.empty(plan.pricing.score_terms.shape[1]),
        statistics=np.empty(cutscores),
        points=np.empty((2 * cutscores if plan.selector.aim == AT_CUTSCORE else 2, 2)),
        status=np.empty(len(plan.content.areas), np.int8),
        admission=admission,
        costs=costs,
        given=np.empty(areas),
        skipped=np.empty(prod(plan.pricing.rankings.shape[:2]) * areas, np.int32),
        turn=np.empty(max(plan.blueprint.longest_turn, plan.stages.longest_turn), np.int64),
        shortlist=np.empty(shortlist, np.int32),
        shortlist_values=np.empty(shortlist),
        recorded=np.frombuffer(b"", np.int32),
        shadow=new_shadow_test(plan.blueprint, admission, costs),
    )


def step_state_of(work: Workspace) -> StepState:
    """Copy the scalars out, for Python to read."""
    return StepState(*cast(np.void, work.state).item())
