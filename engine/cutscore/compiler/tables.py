"""A bank's curves, or a user's criterion, tabulated over a lattice.

The kernels see nothing else of the models, and never run a user's code.
"""

from collections.abc import Callable, Hashable
from functools import cache, wraps
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cutscore.compiler.lattice import cover, divide, interpolations, nodes, spacing_for_curves
from cutscore.design.tabulation import numbers_from
from cutscore.irt import models
from cutscore.irt.criteria import CRITERIA
from cutscore.irt.items import Items
from cutscore.kernels.data import CELL_RULE, REACH, Lattice, aligned
from cutscore_schemas.arrays import Floats
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.design.selection import (
    MARGIN,
    MAX_CELLS,
    MAX_TABLE_VALUES,
    MAX_VALUE,
    CriterionTable,
    name_of,
    typical_seconds,
)

Builder = TypeVar("Builder", bound=Callable[..., Any])

# How closely a table must follow a user's function.
REFINEMENTS = (1, 2, 4, 8)  # of the lattice that serves the bank's own curves
TOLERANCE = 1e-4  # of a value that is read between nodes, relative to its size
NEGLIGIBLE = 1e-3  # of the best value at a θ; smaller ones are held to its tolerance
ROUNDING = 1e-12  # of the greatest value; a difference of sums can fall this far below 0


def shared(build: Builder) -> Builder:
    """Build a table once for as long as some plan holds it."""
    held: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()

    @wraps(build)
    def table(*key: Hashable) -> Any:
        if (found := held.get(key)) is None:
            found = held[key] = build(*key)
        return found

    return cast(Builder, table)


def on_cache_lines(table: Floats) -> Floats:
    """Copy a table to memory that starts on a cache line, where SIMD reads it fastest."""
    moved = aligned(*table.shape)
    moved[...] = table
    return moved


@shared
def log_probability(bank: Bank, lattice: Lattice) -> Floats:
    return on_cache_lines(models.curves(bank, nodes(lattice)).log_p)


@shared
def probability(bank: Bank, lattice: Lattice) -> Floats:
    return on_cache_lines(np.exp(log_probability(bank, lattice)))


@shared
def criterion(bank: Bank, lattice: Lattice, method: str | CriterionTable, delta: float) -> Floats:
    """Tabulate a named criterion, or a user's own, as [item, node]."""
    if isinstance(method, CriterionTable):
        return on_cache_lines(_custom_at_thetas(method, nodes(lattice)))
    return on_cache_lines(CRITERIA[method](bank, nodes(lattice), delta))


def information(bank: Bank, lattice: Lattice) -> Floats:
    return criterion(bank, lattice, "fisher", 0.0)


@shared
def cumulative_information(bank: Bank, lattice: Lattice) -> Floats:
    """Tabulate ∫ I from the first node, so that any interval costs two look-ups."""
    values = models.information(bank, nodes(lattice, beyond=REACH))
    cells = sliding_window_view(values, len(CELL_RULE), axis=1) @ np.array(CELL_RULE)
    return np.pad(lattice.spacing * cells.cumsum(axis=1), [(0, 0), (1, 0)])


@shared
def warm_j(bank: Bank, lattice: Lattice, method: str) -> Floats:
    """Tabulate the J of an estimator that solves ℓ′ + J/(2I) = 0."""
    if method == "mue":  # ℓ′ + K/(6I) has a median of 0 (Kenne Pagui, Salvan and Sartori)
        return models.third_moment(bank, nodes(lattice)) / 3
    return models.warm_j(bank, nodes(lattice))


def per_minute(bank: Bank) -> Floats:
    """Return 1 / each item's minutes. An item with no time is never chosen by its value."""
    return np.nan_to_num(60 / typical_seconds(bank))


def log_likelihood_ratios(bank: Bank, cutscores: Floats, delta: float) -> Floats:
    """Return each score's term of ℓ(θ₂) − ℓ(θ₁), exactly, as [row, cutscore]."""
    ratios: Floats = models.curves(bank, cutscores + delta).log_p
    ratios -= models.curves(bank, cutscores - delta).log_p
    return ratios


def on_target_probability(bank: Bank) -> Floats:
    """Return P at the θ where each item is most informative (Weissman, Eq. 10)."""
    return np.asarray(bank.c + (1 - bank.c) / (1 + 2 / (1 + np.sqrt(1 + 8 * bank.c))))


class UserCriterion:
    """A user's function of (items, θ), which `table` works out into what a design stores.

    The cells of a study share its tables.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.table = cache(self._table)

    def __repr__(self) -> str:
        return name_of(self.function)

    def _table(
        self, bank: Bank, ends: tuple[float, float], cutscores: tuple[float, ...], has_nodes: bool
    ) -> CriterionTable:
        _check_size(len(bank), len(cutscores))
        parts = [self._values(bank, np.array(cutscores))] if cutscores else []
        parts += [self._curves(bank, ends, len(cutscores))] if has_nodes else []
        return CriterionTable.of(bank, ends, cutscores, np.hstack(parts))

    def _curves(self, bank: Bank, ends: tuple[float, float], other_columns: int) -> Floats:
        """Tabulate on the coarsest lattice that gives the function's own values between nodes."""
        usual = cover(bank, *ends, spacing_for_curves(bank))
        cells = usual.last - usual.first
        _check_size(len(bank), other_columns + cells + 2 * MARGIN + 1)
        if cells > MAX_CELLS:
            raise ValueError(
                f"needs over {MAX_CELLS:,} values of θ for each item; narrow estimation.range, "
                'leave out the steepest items, or use at = "cutscore"'
            )
        for parts in REFINEMENTS:
            lattice = divide(*ends, parts * cells, MARGIN)
            width = parts * cells + 2 * MARGIN + 1
            if parts * cells > MAX_CELLS or len(bank) * (other_columns + width) > MAX_TABLE_VALUES:
                break
            thetas = nodes(lattice)[:width]
            between = thetas[lattice.first : lattice.last] + lattice.spacing / 2
            curves, exact = self._values(bank, thetas), self._values(bank, between)
            size = np.maximum(exact, NEGLIGIBLE * exact.max(axis=0))
            excess = np.abs(_read(curves, lattice, between) - exact) - TOLERANCE * size
            if excess.max() <= ROUNDING * exact.max():
                return curves
            item, place = np.unravel_index(excess.argmax(), excess.shape)
        raise ValueError(
            f"has a jump, a kink or too sharp a bend for item {bank.ids[item]} near θ = "
            f"{between[place]:.2f}, so a table cannot stand in for it. Smooth it, as with "
            'np.exp(-x**2) for a window or np.hypot(x, 0.1) for abs(x), or use at = "cutscore"'
        )

    def _values(self, bank: Bank, thetas: Floats) -> Floats:
        [values], n = numbers_from(self.function, Items(bank), thetas.copy()), len(bank)
        if values.shape not in ((n, len(thetas)), (n, 1)):
            raise ValueError(
                f"returned the shape {values.shape} for {n} items at {len(thetas)} values of θ; "
                f"give a row for each item and a column for each θ, which is {(n, len(thetas))}"
            )
        is_finite = np.abs(values) <= MAX_VALUE
        is_negative = values < -ROUNDING * values.max(where=is_finite, initial=0)
        for item, place in np.argwhere(~is_finite | is_negative)[:1]:
            raise ValueError(
                f"returned {values[item, place]:g} for item {bank.ids[item]} at θ = "
                f"{thetas[place]:g}; every value must be a number from 0 to {MAX_VALUE:g}"
            )
        return np.broadcast_to(values.clip(0), (n, len(thetas)))


def custom_at_cutscores(table: CriterionTable) -> Floats:
    """Return a user's criterion at each cutscore, as [item, cutscore]."""
    return table.by_item[:, : len(table.cutscores)]


def _custom_at_thetas(table: CriterionTable, thetas: Floats) -> Floats:
    """Read a user's criterion at any θ in its range, as [item, θ]."""
    curves = table.by_item[:, len(table.cutscores) :]
    return _read(curves, divide(*table.range, table.cells, MARGIN), thetas)


def _read(curves: Floats, lattice: Lattice, thetas: Floats) -> Floats:
    blocks = interpolations(lattice, thetas)
    return np.hstack([curves @ block[: curves.shape[1]] for block in blocks])


def _check_size(items: int, thetas: int) -> None:
    if items * thetas > MAX_TABLE_VALUES:
        raise ValueError(
            f"needs a table of {items:,} items at {thetas:,} values of θ, over the limit of "
            f"{MAX_TABLE_VALUES:,} values; narrow estimation.range, use fewer or less steep items, "
            'or use at = "cutscore"'
        )
