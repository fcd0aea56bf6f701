"""A blueprint's programme as the kernels read it, and one examinee's shadow test.

`Programme` explains units, parts and columns. Here, a row is *violated* while its total is out of
its bounds. To *flip* a column is to put it into the shadow test or take it out, and a column is
*ahead* if it is in the shadow test but has not been given.

In a large bank, units that are in the same rows with the same weights form a *kind*. No rule can
tell them apart, so a step looks only at the best few of each, and the first stands for them all in
a row's members. A unit's state is then set up when an examinee first *meets* it. In a *graded* row,
which is that of a sum or a mean, a kind's weights are only near to each other, as are its ranks.
A set that is picked from is a kind of its own, and so is each of its items.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from cutscore_schemas.arrays import Chances, Floats, Indexes, Ints, Scores

TOP_VALUE = 2**15  # of the bank's best item. Values and prices are whole numbers on this scale
HIGHEST_PRICE = 64 * TOP_VALUE
WHOLE = 10**6  # a share is a whole number of parts in this
TRAIL = 2**14  # the most flips that one step can keep
FAMILY_SIZE = 62  # the most rows in one, so that each can have a bit

# A column's status, from best to worst for the search. Exposure control leaves some unadmitted.
AVAILABLE, UNADMITTED, BARRED, GIVEN = range(4)

NO_INTS, NO_INDEXES = np.empty(0, np.int64), np.empty(0, np.int32)
NO_FLOATS, NO_TABLE = np.empty(0), np.empty((0, 0))
RANKED = np.dtype([("upper_bound", np.float64), ("item", np.int32)])
Ranking = NDArray[np.void]  # of RANKED, in falling order of upper bound

RecordT = TypeVar("RecordT")


def records(kind: type[RecordT], n: int, /, **fields: Any) -> Sequence[RecordT]:
    """Make an array that the kernels can read as so many objects of this kind."""
    array = np.zeros(n, np.dtype(list(kind.__annotations__.items()), align=True))
    for name, values in fields.items():
        array[name][: len(values)] = values
    return cast(Sequence[RecordT], array)


@dataclass
class CompiledItem:
    """The units that an item belongs to."""

    carrier: int  # the unit that gives it
    lead: int  # the unit that makes a turn of it
    first: int  # the first item of its set, or itself. Exposure control counts a set under this
    following: int  # the next item of its set


@dataclass
class Column:
    """A unit in one part of the test, which a shadow test either holds or does not."""

    first_entry: int
    opener: int  # the column of the set that it is picked from
    rank: int
    size: int  # how many items it gives; none if it opens a set
    first_item: int  # NONE if no test can use it
    fewest: int  # of the items of the set that it opens
    most: int


@dataclass
class CompiledRow:
    """A constraint: the weighted total of its columns must lie within its bounds."""

    first_member: int
    first_pick: int  # the members that are picked from sets come last
    low: float
    high: float
    heaviest: float  # its greatest weight; 0 if any is negative, since it then never fills up
    is_rule: bool  # it must hold for the test to stop
    is_share: bool
    steers_inside: bool  # of a share as it was written, and not as it is rounded
    is_own: bool  # of one unit, which may be given in only one part
    low_share: int
    high_share: int
    family: int  # of counting rows that share no member
    origin: int  # as in `Matrix.origins`
    is_by_kind: bool  # its members stand for their kinds
    grade: int  # its number among the graded, or NONE. Only a blueprint with kinds has any


@dataclass
class Link:
    """A column's weight in a row, seen from one of the two."""

    other: int
    weight: float


@dataclass
class Kind:
    """Units that the rules cannot tell apart."""

    first_unit: int
    start: int  # where it lies in each ranking
    end: int
    lowest_rank: int  # of its units, in the order of giving
    highest_rank: int


@dataclass
class Place:
    """Where a column stands in the shadow test."""

    is_held: bool
    is_swapped: bool  # within this step
    slot: int  # in the list of those ahead
    tabu_until: int  # the move until which the search may not flip it again
    is_depleted: bool  # it opens a set, some of whose picks are barred
    refreshed: int  # the last step in which it was, where there are kinds


@dataclass
class Total:
    """Where a row stands in the shadow test."""

    low: float
    high: float
    held: float  # over the whole shadow test
    given: float
    penalty: float  # the weight of its violation, which grows each time a search comes back to it
    slot: int  # in the list of violated rows


@dataclass
class SearchState:
    """The scalars of a shadow test."""

    taken: int  # the items given so far, pretest items apart
    offset: int  # from a unit to its column in the present part
    last_rank: int
    next_rank: int  # the highest that may come next
    ahead: int  # this and the next two count what is in the lists of the same names
    violated: int
    trail: int
    clock: int  # counts moves
    gain: int  # in value, from all flips
    replayed: int  # how much of the recorded swaps has been made
    examinee: int  # counts those that the shadow test has served
    stream: np.uint64  # of this one's random draws
    certain: int  # the least chance of admission that needs no draw
    step: int  # counts them, over all examinees
    value_row: float  # this and the rest say how units are valued in the present step
    price_row: float
    price_weight: float
    markup: float  # on the prices of exposure, as a share of the top value
    nudge: float


class CompiledBlueprint(NamedTuple):
    """A blueprint's programme. The defaults are for a design with no blueprint and no sets."""

    search_address: int = 0  # of `select_by_blueprint`
    shortest: int = 0  # in scored items
    longest: int = 0
    longest_turn: int = 1
    pretest_turn: int = 1  # the usual size of one
    pretest_span: int = 0  # how many scored items they are spread over
    items: Sequence[CompiledItem] = records(CompiledItem, 0)
    columns: Sequence[Column] = records(Column, 0)  # with one more, to end the last one's entries
    entries: Sequence[Link] = records(Link, 0)
    rows: Sequence[CompiledRow] = records(CompiledRow, 0)  # likewise; the narrowest come first
    members: Sequence[Link] = records(Link, 0)
    shared_rows: Indexes = NO_INDEXES  # all but those that are a unit's own
    own_rows: Indexes = NO_INDEXES  # [unit], or NONE
    openers: Indexes = NO_INDEXES  # the sets that are picked from
    ranks: Indexes = NO_INDEXES  # [unit], as in `columns`; empty unless there is an order
    lookahead: Ints = NO_INTS  # the rules that need looking ahead for, family by family
    family_rows: Scores = np.empty((0, 0), np.int8)  # [family, unit]: its row there, or FAMILY_SIZE
    values: Floats = NO_TABLE  # [node or cutscore, item]; empty unless the criterion is tabulated
    tops: Floats = NO_FLOATS  # [node or cutscore]: the criterion that TOP_VALUE stands for there
    prices: Floats = NO_TABLE  # [evenly spaced θ, unit]
    shadow_tests: Ints = np.empty((0, 0), np.int64)  # [test, any]: its columns, and then NONE

    kinds: Sequence[Kind] = records(Kind, 0)  # this and the rest are empty if there are none
    leading_kinds: int = 0  # how many can lead a turn; those of picks come after them
    kind_of: Indexes = NO_INDEXES  # [unit]
    rankings: Ranking = np.empty((0, 0), RANKED)  # [row of `values`, rank]; the last is by number
    unit_values: Floats = NO_TABLE  # `values` transposed, so that a unit's stay in the CPU's cache
    unit_prices: Floats = NO_TABLE  # likewise
    least_prices: Floats = NO_TABLE  # [row of `prices`, leading kind and then opener's picks]
    pick_bounds: Floats = np.empty((0, 0, 0))  # [row of `values`, opener] → see `_bound_openers`
    weights: Floats = NO_TABLE  # [grade, unit]
    spans: Floats = np.empty((0, 0, 0))  # [grade, kind] → the least weight and the greatest
    graded_lookahead: Ints = NO_INTS  # the graded rules, which are then not in `lookahead`


class ShadowTest(NamedTuple):
    """A whole test that meets the blueprint and holds all that has been given."""

    search: SearchState
    admission: Chances  # [item]; this and the next are the workspace's
    item_costs: Floats
    costs: Floats  # [unit]: that of its first item, if it leads a turn
    met_by: Ints  # [unit]: the last examinee who met it
    status: Scores  # [column]
    kind_status: Scores  # [column that is first of its kind]; without kinds, `status` itself
    least_prices: Indexes  # one row of the blueprint's
    ceilings: Floats  # [member of a row]: the most that adding one of its kind could score
    places: Sequence[Place]
    totals: Sequence[Total]
    ahead: Indexes
    violated: Indexes
    trail: Indexes  # the columns flipped in this step, in order
    swaps: Indexes  # those that the step leaves flipped
    raw_values: Floats  # [unit]: its criterion, where that is not tabulated
    values: Indexes  # [column]
    prices: Indexes  # [unit]
    net_values: Indexes  # [column]: value less price
    shortfalls: Indexes  # [unit]: how far it is from admission, if it is unadmitted
    keys: Ints  # [unit]: the order in which to try them; with kinds, only the rules' favour


def new_shadow_test(blueprint: CompiledBlueprint, admission: Chances, costs: Floats) -> ShadowTest:
    """Allocate a shadow test, which `catch_up` empties for each examinee."""
    columns, rows = (max(len(part) - 1, 0) for part in (blueprint.columns, blueprint.rows))
    units, trail = blueprint.prices.shape[1], TRAIL + 2 * columns if columns else 0
    status, has_kinds = np.empty(columns, np.int8), len(blueprint.kinds) > 0
    return ShadowTest(
        search=records(SearchState, 1)[0],
        admission=admission,
        item_costs=costs,
        costs=np.zeros(units),
        met_by=np.zeros(units, np.int64),
        status=status,
        kind_status=np.empty_like(status) if has_kinds else status,
        least_prices=np.zeros(blueprint.least_prices.shape[1], np.int32),
        ceilings=np.empty(2 * blueprint.leading_kinds),
        places=records(Place, columns),
        totals=records(Total, rows),
        ahead=np.empty(columns, np.int32),
        violated=np.empty(rows, np.int32),
        trail=np.empty(trail, np.int32),
        swaps=np.empty(columns, np.int32),
        raw_values=np.empty(units),
        values=np.zeros(columns, np.int32),
        prices=np.zeros(units, np.int32),
        net_values=np.zeros(columns, np.int32),
        shortfalls=np.zeros(units, np.int32),
        keys=np.empty(units, np.int64),
    )
