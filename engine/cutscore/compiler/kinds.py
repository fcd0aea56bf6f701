"""Sort the units of a large blueprint into kinds, so that a step need not value them all."""

from typing import Any, cast

import numpy as np

from cutscore.blueprints.programme import STRUCTURE, Assembled, Programme
from cutscore.compiler.ranking import listed
from cutscore.kernels.blueprints.data import CompiledBlueprint, Kind, Ranking, records
from cutscore.kernels.data import NONE
from cutscore_schemas.arrays import Floats, Indexes, Ints

FEWEST_FOR_KINDS, UNITS_PER_KIND = 1000, 6  # with fewer units, it is quicker to value them all
UNITS_PER_BAND = 40  # about so many are left in a kind, where sums, means or an order divide it


def with_kinds(blueprint: CompiledBlueprint, assembled: Assembled) -> CompiledBlueprint:
    """Add kinds to a blueprint if its units fall into few enough, and list only them as members."""
    programme, units = assembled.programme, assembled.programme.units
    if units < FEWEST_FOR_KINDS:
        return blueprint
    weights, grades = _graded_weights(programme)
    kind_of = _kinds(programme, weights, grades)
    sizes = np.bincount(kind_of)
    leading = len(sizes) - np.count_nonzero(programme.openers != NONE)
    if units < FEWEST_FOR_KINDS + UNITS_PER_KIND * (leading - len(blueprint.openers)):
        return blueprint
    by_kind, starts = kind_of.argsort(kind="stable"), sizes.cumsum() - sizes

    def span(table: Any) -> Any:
        """Return [..., kind, 2]: the least and the greatest of a table that is [..., unit]."""
        ends = (end.reduceat(table[..., by_kind], starts, -1) for end in (np.minimum, np.maximum))
        return np.ascontiguousarray(np.stack(list(ends), axis=-1))

    rows, members = np.array(blueprint.rows), np.asarray(blueprint.members)
    rows["is_by_kind"] = rows["origin"] != STRUCTURE
    rows["grade"] = np.where(rows["is_by_kind"], grades[rows["origin"].clip(0)], NONE)
    is_kept = np.isin(members["other"] % units, by_kind[starts])
    is_kept |= ~rows["is_by_kind"][:-1].repeat(np.diff(rows["first_member"]))
    for bound in ("first_member", "first_pick"):
        rows[bound] = np.append(0, is_kept.cumsum())[rows[bound]]
    is_graded, ranks = rows["grade"][blueprint.lookahead] != NONE, span(programme.ranks)
    values, following = blueprint.values, np.vstack([blueprint.values[1:], blueprint.values[-1]])
    most = np.maximum(values, following).astype(np.int64) + 3  # for rounding and the nudge
    pick_bounds, pick_prices = _of_picks(blueprint, programme, most)
    return blueprint._replace(
        rows=cast(Any, rows),
        members=cast(Any, members[is_kept]),
        kinds=records(
            Kind,
            len(sizes),
            first_unit=by_kind[starts],
            start=starts,
            end=starts + sizes,
            lowest_rank=ranks[:, 0],
            highest_rank=ranks[:, 1],
        ),
        leading_kinds=int(leading),
        kind_of=kind_of.astype(np.int32),
        rankings=_rankings(most, blueprint.openers, programme, kind_of),
        unit_values=blueprint.values.T.copy(),
        unit_prices=blueprint.prices.T.copy(),
        least_prices=np.hstack([span(blueprint.prices)[:, :leading, 0], pick_prices]).copy(),
        pick_bounds=pick_bounds,
        weights=weights,
        spans=span(weights),
        lookahead=blueprint.lookahead[~is_graded],
        graded_lookahead=blueprint.lookahead[is_graded],
    )


def _graded_weights(programme: Programme) -> tuple[Floats, Ints]:
    """Return [grade, unit] for the rows of sums and means, and each row's grade or NONE."""
    ranges, rows = programme.requirements.ranges, programme.rows
    graded = [
        n for n, row in enumerate(rows) if row.source >= 0 and ranges[row.source].values is not None
    ]
    weights, grades = np.zeros((len(graded), programme.units)), np.full(len(rows), NONE)
    for grade, number in enumerate(graded):
        weights[grade, rows[number].units], grades[number] = rows[number].weights, grade
    return weights, grades


def _kinds(programme: Programme, weights: Floats, grades: Ints) -> Ints:
    """Number each unit's kind. Those of the items that are picked from sets come last."""
    kind_of, count = np.zeros(programme.units, np.int64), 1

    def split(units: Ints, by: Any) -> None:
        nonlocal count
        pairs, new = np.unique(kind_of[units] + 1j * by, return_inverse=True)
        kind_of[units], count = count + new, count + len(pairs)

    scales: dict[int | None, Any] = {}  # the two rows of a mean have their units in one order
    for row, grade in zip(programme.rows, grades, strict=True):
        split(row.units, row.weights if grade == NONE else 0)
        if grade != NONE:
            scales[row.source] = weights[grade]
    if programme.requirements.order:
        split(np.flatnonzero(programme.ranks != NONE), 0)
        scales[None] = programme.ranks
    for scale in scales.values():  # each kind is cut into bands, as finely as its size allows
        sizes, levels = np.bincount(kind_of)[kind_of], np.unique(scale, return_inverse=True)[1]
        bands = (sizes / UNITS_PER_BAND).clip(1) ** (1 / len(scales))
        split(np.arange(len(scale)), np.floor(levels * np.rint(bands) / (levels.max() + 1)))
    picks = np.flatnonzero(programme.openers != NONE)
    for alone in (np.unique(programme.openers[picks]), picks):
        split(alone, alone)
    return np.unique(kind_of, return_inverse=True)[1]


def _rankings(most: Ints, openers: Indexes, programme: Programme, kind_of: Ints) -> Ranking:
    """Rank each kind's units by their `most` between two rows of values, and lastly by number."""
    bounds = np.zeros((len(kind_of), len(most) + 1), np.int64)
    given = np.flatnonzero(programme.carriers[: most.shape[1]] != NONE)
    np.add.at(bounds[:, :-1], programme.carriers[given], most.T[given])
    bounds[openers, :-1] = 2**30  # each step works out a bound of its own for these
    order = np.argsort((kind_of << 32) - bounds.T, kind="stable")
    return listed(order, np.take_along_axis(bounds.T.astype(float), order, axis=1))


def _of_picks(blueprint: CompiledBlueprint, programme: Programme, most: Ints) -> tuple[Floats, ...]:
    """Return a blueprint's `pick_bounds`, and the least price of each opener's picks."""
    bounds = np.empty((len(most), len(blueprint.openers), 2))
    prices = np.empty((len(blueprint.prices), len(blueprint.openers)))
    for k, opener in enumerate(blueprint.openers):
        picks = np.flatnonzero(programme.openers == opener)
        fewest = programme.requirements.sizes[opener - len(programme.leads), 0]
        falling = -np.sort(-most[:, picks])
        bounds[:, k, 0], bounds[:, k, 1] = falling[:, :fewest].sum(axis=1), falling[:, fewest]
        prices[:, k] = blueprint.prices[:, picks].min(axis=1)
    return bounds, prices
