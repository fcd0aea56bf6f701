"""Find the best unit by walking the ranking of each kind, and so without valuing the whole bank.

A walk ends where no later unit can win, so the choices are those that valuing every unit gives.
"""

from cutscore.kernels.blueprints.data import BARRED, CompiledBlueprint, ShadowTest
from cutscore.kernels.blueprints.priorities import NO_KEY, UNIT_BITS, graded_favour, key_of
from cutscore.kernels.blueprints.shadow import distance, entries_of, span_of
from cutscore.kernels.jit import kernel, large_kernel


@large_kernel
def highest_key_below(blueprint: CompiledBlueprint, shadow: ShadowTest, ceiling: int) -> int:
    """Return the highest key that is below `ceiling`."""
    offset, ranked = shadow.search.offset, blueprint.rankings[int(shadow.search.value_row)]
    highest = NO_KEY
    for number, kind in enumerate(blueprint.kinds[: blueprint.leading_kinds]):
        price, favour = shadow.least_prices[number], shadow.keys[kind.first_unit]
        if favour == NO_KEY or shadow.kind_status[kind.first_unit + offset] == BARRED:
            continue
        for row in blueprint.graded_lookahead:
            lightest, heaviest = span_of(blueprint, row, kind.first_unit, 0.0)
            favour += graded_favour(blueprint, shadow, row, lightest, heaviest)
        size = max(blueprint.columns[kind.first_unit].size, 1)
        for place in range(kind.start, kind.end):
            most = int((ranked[place]["upper_bound"] - price) / size)
            if (most << UNIT_BITS) + favour < highest:
                break
            key = key_of(blueprint, shadow, ranked[place]["item"])
            if highest < key < ceiling:
                highest = key
    return highest


@kernel
def least_added_violation(blueprint: CompiledBlueprint, shadow: ShadowTest, column: int) -> float:
    """Return the least that adding any of a column's kind can add to the total violation."""
    added = 0.0
    for k in entries_of(blueprint, column):
        entry = blueprint.entries[k]
        if not blueprint.rows[entry.other].is_own:
            total = shadow.totals[entry.other]
            lightest, heaviest = span_of(blueprint, entry.other, column, entry.weight)
            after = distance(total.held, total.low - heaviest, total.high - lightest)
            added += total.penalty * (after - distance(total.held, total.low, total.high))
    return added
