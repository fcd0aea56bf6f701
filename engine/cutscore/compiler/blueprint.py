"""Lay out a design's programme, prepared shadow tests and prices for the kernels."""

from functools import lru_cache
from typing import Any

import numpy as np

from cutscore.blueprints.programme import LENGTH, STRUCTURE, Assembled, Matrix, Programme, Row
from cutscore.compiler.kinds import with_kinds
from cutscore.kernels.blueprints.data import (
    FAMILY_SIZE,
    HIGHEST_PRICE,
    NO_INDEXES,
    TOP_VALUE,
    Column,
    CompiledBlueprint,
    CompiledItem,
    CompiledRow,
    Link,
    records,
)
from cutscore.kernels.blueprints.turns import select_by_blueprint
from cutscore.kernels.data import NONE, Plan, new_workspace
from cutscore.kernels.jit import address_of
from cutscore_schemas.arrays import Floats, Ints, Scores

MOST_FAMILIES = 64


def compile_blueprint(assembled: Assembled, values: Floats) -> CompiledBlueprint:
    """Compile a prepared blueprint. `values` is the criterion, as [item, node or cutscore]."""
    values = np.nan_to_num(values).clip(0)
    tops = np.maximum(values.max(axis=0, initial=0), 1e-300)
    scaled = np.ascontiguousarray((values / tops * TOP_VALUE).T)
    blueprint = _laid_out(assembled)._replace(values=scaled, tops=tops)
    return with_kinds(blueprint, assembled) if scaled.size else blueprint


def with_search(plan: Plan) -> Plan:
    """Point a plan at the search, which is compiled only once some design has a blueprint."""
    address = address_of(select_by_blueprint, plan, new_workspace(plan))
    return plan._replace(blueprint=plan.blueprint._replace(search_address=address))


@lru_cache(maxsize=16)  # the cells of a study share it
def _laid_out(assembled: Assembled) -> CompiledBlueprint:
    programme, matrix = assembled.programme, assembled.matrix
    shortest, longest = assembled.lengths
    sizes = np.bincount(matrix.rows, minlength=len(matrix.low))
    order = np.argsort(sizes, kind="stable")
    numbers = np.argsort(order)[matrix.rows]  # of each entry's row, once the narrowest come first
    is_pick = matrix.openers[matrix.columns] != NONE
    by_row, by_column = np.lexsort((is_pick, numbers)), np.lexsort((numbers, matrix.columns))
    fields, lookahead, family_rows = _rows(programme, matrix)
    fields["steers_inside"] = fields["is_share"] & (assembled.inside is not None)
    turns, pretest = (
        np.bincount(programme.leads),
        np.bincount(programme.leads[programme.pool.pretest]),
    )
    is_ordered, longest_turn = programme.requirements.order is not None, int(turns.max())
    widest = max(map(len, assembled.shadow_tests))
    own_rows, is_own = np.full(programme.units, NONE, np.int32), fields["is_own"][matrix.rows]
    own_rows[matrix.columns[is_own] % programme.units] = numbers[is_own]
    return CompiledBlueprint(
        shortest=shortest,
        longest=longest,
        longest_turn=longest_turn,
        pretest_turn=round(pretest[pretest > 0].mean()) if pretest.any() else 1,
        # With one part, a set can carry a test past its shortest length.
        pretest_span=max(shortest - (longest_turn - 1) * (is_ordered and shortest < longest), 1),
        items=_items(programme),
        columns=_columns(programme, matrix),
        entries=records(
            Link, len(numbers), other=numbers[by_column], weight=matrix.weights[by_column]
        ),
        rows=records(
            CompiledRow,
            len(order) + 1,
            first_member=np.append(0, sizes[order].cumsum()),
            first_pick=sizes[order].cumsum() - np.bincount(numbers[is_pick], None, len(order)),
            origin=matrix.origins[order],
            grade=np.full(len(order), NONE),
            **{name: field[order] for name, field in fields.items()},
        ),
        members=records(
            Link, len(numbers), other=matrix.columns[by_row], weight=matrix.weights[by_row]
        ),
        shared_rows=np.flatnonzero(~fields["is_own"][order]).astype(np.int32),
        own_rows=own_rows,
        openers=np.unique(programme.openers[programme.openers != NONE]).astype(np.int32),
        ranks=programme.ranks.astype(np.int32) if is_ordered else NO_INDEXES,
        lookahead=np.argsort(order)[lookahead],
        family_rows=family_rows,
        prices=_prices(programme, assembled.prices),
        shadow_tests=np.array(
            [np.pad(w, (0, widest - len(w)), constant_values=NONE) for w in assembled.shadow_tests]
        ),
    )


def _items(programme: Programme) -> Any:
    leads = programme.leads
    order, following = programme.by_turn, np.full(len(leads), NONE)
    is_joined = leads[order[1:]] == leads[order[:-1]]
    following[order[:-1][is_joined]] = order[1:][is_joined]
    return records(
        CompiledItem,
        len(leads),
        carrier=programme.carriers,
        lead=leads,
        first=programme.first_items[leads],
        following=following,
    )


def _columns(programme: Programme, matrix: Matrix) -> Any:
    n, parts = len(matrix.usable), len(matrix.usable) // programme.units
    fewest, most = np.pad(programme.requirements.sizes, [(len(programme.leads), 0), (0, 0)]).T
    return records(
        Column,
        n + 1,
        first_entry=np.append(0, np.bincount(matrix.columns, minlength=n).cumsum()),
        opener=matrix.openers,
        rank=np.tile(programme.ranks, parts),
        size=np.tile(programme.sizes, parts),
        first_item=np.where(matrix.usable, np.tile(programme.first_items, parts), NONE),
        fewest=np.tile(fewest, parts),
        most=np.tile(most, parts),
    )


def _rows(programme: Programme, matrix: Matrix) -> tuple[dict[str, Any], Ints, Scores]:
    """Return the fields of the matrix's rows, those to look ahead for, and their families."""
    n, origins = len(matrix.low), [programme.rows[origin] for origin in matrix.origins.clip(0)]
    heaviest, lightest = np.zeros(n), np.zeros(n)
    np.maximum.at(heaviest, matrix.rows, matrix.weights)
    np.minimum.at(lightest, matrix.rows, matrix.weights)
    is_rule = (matrix.origins != STRUCTURE) & (matrix.parts == matrix.parts.max())
    # Of the rows that are no requirement's, those on the sizes of sets keep within one part.
    firsts, lasts = (np.searchsorted(matrix.rows, np.arange(n), side) for side in ("left", "right"))
    spans = matrix.columns[lasts - 1] - matrix.columns[firsts.clip(max=len(matrix.rows) - 1)]
    is_share = is_rule & [row.is_share for row in origins]
    looks_ahead = is_rule & (is_share | (matrix.low > 0) | (lightest < 0))
    lookahead = np.flatnonzero(looks_ahead & [row.source != LENGTH for row in origins])
    family, family_rows = _families(programme, {k: origins[k] for k in lookahead.tolist()}, n)
    fields = {
        "low": matrix.low,
        "high": matrix.high,
        "heaviest": np.where(lightest < 0, 0, heaviest),
        "is_rule": is_rule,
        "is_share": is_share,
        "is_own": (matrix.origins == STRUCTURE) & (spans == programme.units),
        "low_share": np.array([row.low if row.is_share else 0 for row in origins]),
        "high_share": np.array([row.high if row.is_share else 0 for row in origins]),
        "family": family,
    }
    return fields, lookahead[np.argsort(family[lookahead], kind="stable")], family_rows


def _families(programme: Programme, lookahead: dict[int, Row], rows: int) -> tuple[Ints, Scores]:
    """Sort the rules with a least count into families, in each of which no two share an item."""
    family, sizes = np.full(rows, NONE), np.zeros(MOST_FAMILIES, int)
    family_rows = np.full((MOST_FAMILIES, programme.units), FAMILY_SIZE, np.int8)
    for number, row in lookahead.items():
        if row.low > 0 and programme.counts_items(row):
            units = row.units[programme.sizes[row.units] == row.weights]  # a set, only if all in it
            has_room = (family_rows[:, units] == FAMILY_SIZE).all(axis=1) & (sizes < FAMILY_SIZE)
            if has_room.any():
                family[number] = k = has_room.argmax()
                family_rows[k, units] = sizes[k]
                sizes[k] += 1
    return family, family_rows[sizes > 0]


def _prices(programme: Programme, of_rows: Ints) -> Floats:
    """Return [θ, unit]: the sum of the prices of the rows that a unit is in, by its weights."""
    prices = np.zeros((len(of_rows), programme.units))
    for row, price in zip(programme.rows, of_rows.T, strict=False):
        prices[:, row.units] += price[:, None] * row.weights
    return prices.clip(-HIGHEST_PRICE, HIGHEST_PRICE)
