"""A blueprint as a 0-1 programme, which the solver, the kernels and audit all read.

A *unit* is an item, or a set. A set that is given whole is one unit, which stands for its items.
Of any other set, the set's own unit opens it, and its items are units too.

A test that may stop early is planned in two *parts*: the shortest test, and the rest. A *column*
is a unit in a part, and a *shadow test* is the columns of one whole test that meets every row.
Logs and prepared designs name columns by number, so their numbering may never change.
"""

from base64 import b64decode, b64encode
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import ceil, floor, inf, log2
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cutscore.blueprints.pool import Pool
from cutscore.blueprints.requirements import (
    NO_SET,
    UNORDERED,
    Requirement,
    Requirements,
    read_requirements,
)
from cutscore.kernels.blueprints.data import WHOLE
from cutscore_schemas.arrays import Flags, Floats, Ints
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.design.blueprint import Assembly, Blueprint, Sets

NO_UNIT = -1
LENGTH, ENEMIES, STRUCTURE = -1, -2, -3  # where a row comes from, if not from a requirement
MOST_DIGITS = 12  # of a value that is summed, so that a float holds any test's total exactly


class Row(NamedTuple):
    """low ≤ Σ weight ≤ high, over the chosen units. Every total is exact in floating point."""

    source: int  # the index of its requirement
    units: Ints
    weights: Floats
    low: float
    high: float
    is_share: bool = False  # the bounds are parts in WHOLE of the length

    def bounds(self, length: int, inside: Collection[int] = ()) -> tuple[float, float]:
        """Round a share outwards; or at the lengths `inside`, inwards if that leaves any count."""
        if not self.is_share:
            return self.low, self.high
        low, high = -(-int(self.low) * length // WHOLE), int(self.high) * length // WHOLE
        if length in inside and low <= high:
            return low, high
        return int(self.low) * length // WHOLE, -(-int(self.high) * length // WHOLE)


class Matrix(NamedTuple):
    """The rows for tests of given lengths, over columns. Entries go row by row."""

    origins: Ints  # [row]: its index in `Programme.rows`, or STRUCTURE
    parts: Ints  # [row]: it holds at the end of this part
    low: Floats
    high: Floats
    rows: Ints  # [entry]
    columns: Ints
    weights: Floats
    openers: Ints  # [column]: the column of the set that must be open, or NO_UNIT
    usable: Flags  # [column]

    def is_met_by(self, test: ArrayLike) -> bool:
        """Whether these columns are a whole test that meets every row."""
        columns, chosen = np.asarray(test, np.int64), np.zeros(len(self.usable) + 1, bool)
        if not ((columns >= 0) & (columns < len(self.usable))).all():
            return False
        chosen[columns], chosen[NO_UNIT] = True, True
        totals = np.bincount(self.rows, self.weights * chosen[self.columns], len(self.low))
        return bool(
            chosen.sum() == len(columns) + 1
            and (self.usable[columns] & chosen[self.openers[columns]]).all()
            and ((self.low <= totals) & (totals <= self.high)).all()
        )


@dataclass(frozen=True, eq=False)
class Programme:
    """A blueprint's requirements as rows over units, for tests of any length."""

    pool: Pool
    requirements: Requirements

    @property
    def units(self) -> int:
        """Count the units. Items come first, numbered as in the pool, and then sets."""
        return len(self.pool.ids) + len(self.requirements.sizes)

    @property
    def largest_set(self) -> int:
        """The most items that a set can insist on; 1 if there are no sets."""
        return int(self._fewest[self._can_open].max())

    @cached_property
    def leads(self) -> Ints:
        """[item]: the unit that makes a turn of it, which is its set if it has one."""
        of_item = self.requirements.sets.of_item
        return np.where(of_item == NO_SET, np.arange(len(of_item)), len(of_item) + of_item)

    @cached_property
    def set_names(self) -> list[str | None]:
        """[item]: the name of its set, if it has one."""
        sets = self.requirements.sets
        return [None if number == NO_SET else sets.names[number] for number in sets.of_item]

    @cached_property
    def by_turn(self) -> Ints:
        """All the items, with those of each set side by side in the order that they are listed."""
        return np.lexsort((self.requirements.places, self.leads))

    @cached_property
    def first_items(self) -> Ints:
        """[unit]: the item itself, or the first of the set."""
        sets, firsts = np.unique(self.leads[self.by_turn], return_index=True)
        first_items = np.arange(self.units)
        first_items[sets] = self.by_turn[firsts]
        return first_items

    @cached_property
    def carriers(self) -> Ints:
        """[item]: the unit that gives it, or NO_UNIT if none does."""
        offered, items = self.requirements.offered, np.arange(len(self.leads))
        held, fewest = np.bincount(self.leads[offered], None, self.units), self._fewest
        carriers = np.where((held == fewest)[self.leads], self.leads, items)
        # A lone item that a rule excludes stays a unit, so that a conflict can name that rule.
        is_alone = (self.leads == items) & (self.pool.areas >= 0)
        return np.where(is_alone | (offered & self._can_open[self.leads]), carriers, NO_UNIT)

    @cached_property
    def sizes(self) -> Ints:
        """[unit]: how many items it gives."""
        return np.bincount(self.carriers[self.carriers != NO_UNIT], None, self.units)

    @cached_property
    def openers(self) -> Ints:
        """[unit]: for an item that is picked from a set, that set; otherwise NO_UNIT."""
        items, openers = np.arange(len(self.leads)), np.full(self.units, NO_UNIT)
        picked = items[(self.carriers == items) & (self.leads != items)]
        openers[picked] = self.leads[picked]
        return openers

    @cached_property
    def ranks(self) -> Ints:
        """[unit]: its place in the order of giving, or UNORDERED."""
        ranks, given = np.full(self.units, UNORDERED), np.flatnonzero(self.carriers != NO_UNIT)
        ranks[given] = ranks[self.leads[given]] = self.requirements.ranks[given]
        return ranks

    @cached_property
    def rows(self) -> list[Row]:
        """The length, then the requirements in their order, then the bank's enemies."""
        scored = np.flatnonzero(self.carriers != NO_UNIT)
        rows = [Row(LENGTH, *self._on_units(scored, 1.0), WHOLE, WHOLE, is_share=True)]
        for source, requirement in enumerate(self.requirements.ranges):
            rows += self._rows_of(source, requirement)
        for item, enemies in sorted(self.pool.enemies.items()):
            pairs = (np.array([item, enemy]) for enemy in sorted(enemies) if item < enemy)
            rows += (Row(ENEMIES, *self._on_units(pair, 1.0), 0, 1) for pair in pairs)
        return rows

    @property
    def priced_rows(self) -> int:
        """How many of the rows have a price: all that come before the bank's enemies."""
        return sum(row.source != ENEMIES for row in self.rows)

    def with_sets(self, items: set[str]) -> set[str]:
        """Return these items, and all that share a set with any of them."""
        leads = self.leads[[self.pool.index[item] for item in items]]
        return {self.pool.ids[item] for item in np.flatnonzero(np.isin(self.leads, leads))}

    def without(self, items: Sequence[int]) -> Flags:
        """Flag the units that are left when these items are barred."""
        left, carriers = np.ones(self.units, bool), self.carriers[list(items)]
        left[carriers[carriers != NO_UNIT]] = False
        return left

    def counts_items(self, row: Row) -> bool:
        """Whether a requirement's row is a number of items, and no other total."""
        need = self.requirements.ranges[row.source]
        return need.kind in ("count", "percent") and not need.of_sets

    def matrix(self, shortest: int, longest: int, inside: Collection[int] = ()) -> Matrix:
        """Lay out the rows for a test that meets them at both of these lengths.

        At the lengths `inside`, percentages hold as they were written.
        """
        # An order leaves no choice of what comes first, so then only the whole test is planned.
        lengths = [longest] if self.requirements.order else sorted({shortest, longest})
        shifts = self.units * np.arange(len(lengths))[:, None]
        laid: list[tuple[int, int, float, float, Ints, Floats]] = []
        for part, length in enumerate(lengths):
            for origin, row in enumerate(self.rows):
                low, high = row.bounds(length, inside)
                if length == longest or low > 0 or row.is_share or (row.weights < 0).any():
                    columns, weights = row.units + shifts[: part + 1], [row.weights] * (part + 1)
                    laid.append((origin, part, low, high, columns.ravel(), np.hstack(weights)))
            for row in self._size_rows():
                laid.append((STRUCTURE, part, 0, row.high, row.units + shifts[part], row.weights))
        usable = self.sizes > 0
        usable[self.openers[self.openers != NO_UNIT]] = True
        # Last comes a row for each unit that is in both parts, so that it is given only once.
        twice = np.flatnonzero(usable & (self.openers == NO_UNIT) & (len(lengths) > 1))
        fields: list[Any] = list(zip(*laid, strict=True))
        sizes = [*map(len, fields[4]), *[2] * len(twice)]
        return Matrix(
            origins=np.append(fields[0], np.full_like(twice, STRUCTURE)),
            parts=np.append(fields[1], np.ones_like(twice)),
            low=np.append(fields[2], np.zeros(len(twice))),
            high=np.append(fields[3], np.ones(len(twice))),
            rows=np.repeat(np.arange(len(sizes)), sizes),
            columns=np.concatenate([*fields[4], (twice + shifts).T.ravel()]),
            weights=np.concatenate([*fields[5], np.ones(2 * len(twice))]),
            openers=np.where(self.openers == NO_UNIT, NO_UNIT, self.openers + shifts).ravel(),
            usable=np.tile(usable, len(lengths)),
        )

    @cached_property
    def _fewest(self) -> Ints:
        return np.append(np.ones(len(self.leads), np.int64), self.requirements.sizes[:, 0])

    @cached_property
    def _can_open(self) -> Flags:
        fewest, most = self.requirements.sizes.T
        return np.append(np.ones(len(self.leads), bool), fewest <= most)

    def _size_rows(self) -> Iterator[Row]:
        """Yield, for each set that is picked from, that an open one gives enough and no more."""
        picks: dict[int, list[int]] = {}
        for item in np.flatnonzero(self.openers != NO_UNIT).tolist():
            picks.setdefault(int(self.openers[item]), []).append(item)
        for opener, items in sorted(picks.items()):
            fewest, most = self.requirements.sizes[opener - len(self.leads)]
            units = np.array([*items, opener])
            yield Row(STRUCTURE, units, np.where(units == opener, -fewest, 1.0), 0, most - fewest)

    def _on_units(
        self, members: Ints, weights: ArrayLike, of_sets: bool = False
    ) -> tuple[Ints, Floats]:
        """Move the weights of items, or of sets, to the units that give them."""
        carriers = members + len(self.leads) if of_sets else self.carriers[members]
        units, places = np.unique(carriers, return_inverse=True)
        sums = np.bincount(places, np.broadcast_to(weights, places.shape), len(units))
        kept = (units != NO_UNIT) & (sums != 0)
        return units[kept], sums[kept].astype(float)

    def _rows_of(self, source: int, need: Requirement) -> Iterator[Row]:
        def row(members: Ints, weights: ArrayLike, low: float, high: float) -> Row:
            units, sums = self._on_units(members, weights, need.of_sets)
            # Halving is exact, and brings a miss on any row to about the size of one item.
            step = 1.0 if need.kind == "count" else 2.0 ** round(log2(_typical(sums)))
            return Row(source, units, sums / step, low / step, high / step)

        members = need.members
        if need.kind == "count":
            yield row(members, 1.0, need.low, need.high)
        elif need.kind == "all_or_none":
            for other in members[1:]:
                yield row(np.array([members[0], other]), [1.0, -1.0], 0, 0)
        elif need.kind == "percent":
            low, high = (round(percent * WHOLE / 100, 6) for percent in (need.low, need.high))
            low, high = ceil(low), floor(high)  # inwards, or 66.66666% of 12 items could be 9
            if not need.of_sets:
                yield Row(source, *self._on_units(members, 1.0), low, high, is_share=True)
                return
            sets = np.arange(len(self.requirements.sizes))
            counted = WHOLE * np.isin(sets, members)  # less than one set from the exact share
            yield row(sets, counted - low, 1 - WHOLE, inf)
            yield row(sets, counted - high, -inf, WHOLE - 1)
        else:
            assert need.values is not None
            values, low, high = _in_whole_numbers(need.values, need.low, need.high)
            if need.kind == "sum":
                yield row(members, values, low, high)
                return
            low, high = np.clip([low, high], values.min(initial=0) - 1, values.max(initial=0) + 1)
            yield row(members, values - low, 0, inf)
            yield row(members, values - high, -inf, 0)


def _typical(weights: Floats) -> float:
    return float(np.sort(np.abs(weights))[len(weights) // 2]) if len(weights) else 1.0


def _in_whole_numbers(values: Floats, low: float, high: float) -> tuple[Floats, int, int]:
    """Shift the decimal point until the values are whole, and round the bounds inwards."""
    digits = len(str(int(np.abs(values).max(initial=0))))
    scale = 10 ** min(MOST_DIGITS - digits, 9)
    return np.rint(values * scale), ceil(round(low * scale, 2)), floor(round(high * scale, 2))


@lru_cache(maxsize=16)  # the cells of a study and the trials of a tuning share it
def make_programme(
    bank: Bank, pool: Pool, blueprint: Blueprint | None, sets: Sets | None
) -> Programme:
    """Put a design's rules to its bank, or raise ValueError, naming the key at fault."""
    return Programme(pool, read_requirements(bank, pool, blueprint, sets))


@dataclass(frozen=True, eq=False)
class Assembled:
    """A design's `[assembly]`, unpacked and checked against its programme."""

    programme: Programme
    lengths: tuple[int, int]  # the shortest and the longest test, in scored items
    inside: tuple[int, ...] | None  # as in `Assembly`
    matrix: Matrix
    shadow_tests: list[Ints]
    prices: Ints  # [θ, row]


@lru_cache(maxsize=16)
def open_assembly(programme: Programme, assembly: Assembly) -> Assembled:
    """Unpack what a solver found. Nothing is taken on trust, since anyone may have written it."""
    shortest, longest = assembly.lengths
    if not 1 <= shortest <= longest:
        raise ValueError("assembly.lengths: give the shortest test and then the longest")
    matrix = programme.matrix(shortest, longest, assembly.inside or ())
    tests, prices = list(map(_unpack, assembly.witnesses)), list(map(_unpack, assembly.prices))
    if not all(map(matrix.is_met_by, tests)):
        raise ValueError("assembly.witnesses: one breaks the blueprint; remove [assembly]")
    if set(map(len, prices)) != {programme.priced_rows}:
        raise ValueError("assembly.prices: they are not for this blueprint; remove [assembly]")
    return Assembled(programme, assembly.lengths, assembly.inside, matrix, tests, np.array(prices))


def pack(numbers: ArrayLike) -> str:
    """Write a shadow test, or the prices at one θ, as `[assembly]` holds it."""
    return b64encode(np.asarray(numbers, "<i4").tobytes()).decode()


def _unpack(text: str) -> Ints:
    try:
        return np.frombuffer(b64decode(text, validate=True), "<i4").astype(np.int64)
    except ValueError:
        raise ValueError("assembly: it has been damaged; remove [assembly]") from None
