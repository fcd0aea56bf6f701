"""Ask HiGHS, through scipy, for tests that meet a programme, and for the rules in the way of one.

Nothing else calls a solver. Every test that comes back is checked exactly, so the solver's
tolerances can break no rule.
"""

import time
from collections.abc import Callable, Mapping
from functools import cached_property, reduce
from typing import Any

import numpy as np

from cutscore.blueprints.programme import ENEMIES, LENGTH, NO_UNIT, STRUCTURE, Matrix, Programme
from cutscore_schemas.arrays import Flags, Floats, Ints
from cutscore_schemas.errors import CutscoreError

LONGEST_SOLVE_S = 120.0
# Work is limited by nodes, so that the result does not depend on load.
GOOD = {"mip_rel_gap": 0.02, "node_limit": 20}  # for a shadow test, which the search improves on
BEST = {"mip_rel_gap": 0.0, "node_limit": 20_000, "time_limit": 60.0}
INFEASIBLE = 2  # scipy's status
MOST_EXPLAINED = 5  # forced items whose rules are named
MANY_COLUMNS = 4000  # among more, the solver takes seconds to find even an easy test
SPARE = 6  # columns in a sample, for each that a row needs
SAMPLE_SEED = 0x53414D50


class UndecidedError(CutscoreError):
    """The solver ran out of time, with neither a test nor a proof that there is none."""


class Solver:
    """Searches one matrix, and keeps count of the time and the work that it has spent."""

    def __init__(self, matrix: Matrix, seconds: float = np.inf) -> None:
        """`seconds` is for all of its searches together."""
        self.matrix, self._seconds, self.seconds_left = matrix, seconds, seconds
        self.nodes = 0  # of all its searches so far: a measure of work that no load changes
        self.ceiling = np.inf  # no test has a higher total of the gains that it was last given

    def solve(
        self,
        gains: Floats | None = None,
        *,
        allowed: Flags | None = None,
        given: Ints | None = None,
        rows: Flags | None = None,
        effort: Mapping[str, float] = GOOD,
    ) -> Ints | None:
        """Find a shadow test of high total gain, or return None if there is none.

        It holds the columns `given`, and others only if `allowed`. With `rows`, only those count.
        """
        from scipy.optimize import Bounds, LinearConstraint, milp

        matrix = self.matrix
        low, high = matrix.low, matrix.high
        if rows is not None:
            low, high = np.where(rows, low, -np.inf), np.where(rows, high, np.inf)
        least = np.zeros(len(matrix.usable))
        least[given if given is not None else []] = 1
        free = matrix.usable & (True if allowed is None else allowed)
        kept = np.flatnonzero(free | (least > 0))
        if not len(kept):
            return None
        if gains is None and len(kept) > MANY_COLUMNS and not self.sample[free].all():
            among_few = self.solve(allowed=free & self.sample, given=given, rows=rows)
            if among_few is not None:
                return among_few
        weights, links = self._sparse
        effort = {} if gains is None else effort
        for margin in (0.0, 1e-5):  # a second try stays clear of the solver's tolerance
            if self.seconds_left <= 0:
                break
            began, limit = time.monotonic(), min(self.seconds_left, LONGEST_SOLVE_S)
            inset = margin * self._is_fractional
            found = milp(
                np.zeros(len(kept)) if gains is None else -gains[kept],
                integrality=np.ones(len(kept)),
                bounds=Bounds(least[kept], 1),
                constraints=[
                    LinearConstraint(weights[:, kept], low + inset, high - inset),
                    LinearConstraint(links[:, kept], -np.inf, 0),
                ],
                options={"time_limit": limit, **effort},
            )
            self.seconds_left -= time.monotonic() - began
            self.nodes += found.get("mip_node_count") or 1
            if effort:
                self.ceiling = -(found.get("mip_dual_bound") or -np.inf)
            if found.x is None and found.status != INFEASIBLE and effort:
                return self.solve(allowed=allowed, given=given, rows=rows)
            if found.status == INFEASIBLE:
                return None
            if found.x is not None:
                test: Ints = kept[found.x > 0.5]
                if matrix._replace(low=low, high=high).is_met_by(test):
                    return test
            else:
                break
        limit = min(self._seconds, LONGEST_SOLVE_S)
        raise UndecidedError(f"the solver found no test, and no conflict, in {limit:g} s")

    def prices(self, gains: Floats) -> Floats:
        """Return each row's dual value, when any fraction of a column may be taken."""
        from scipy.optimize import linprog
        from scipy.sparse import vstack

        matrix, (weights, links) = self.matrix, self._sparse
        capped, floored = np.isfinite(matrix.high), np.isfinite(matrix.low)
        found = linprog(
            -gains,
            A_ub=vstack([weights[capped], -weights[floored], links]),
            b_ub=np.concatenate(
                [matrix.high[capped], -matrix.low[floored], np.zeros(links.shape[0])]
            ),
            bounds=np.column_stack([np.zeros(len(gains)), matrix.usable]),
            options={"time_limit": LONGEST_SOLVE_S},
        )
        prices = np.zeros(len(matrix.low))
        if found.success:  # without prices, tests are less informative but still meet the rules
            duals = found.ineqlin.marginals
            prices[capped] -= duals[: capped.sum()]
            prices[floored] += duals[capped.sum() :][: floored.sum()]
        return prices

    @cached_property
    def sample(self) -> Flags:
        """[column]: a few that very likely hold a test, or all of them if there are not many.

        Each row with a floor gets several times the columns that it needs, so that a narrow rule
        keeps all of its own. An item that is picked from a set is drawn together with that set.
        """
        matrix, chances = self.matrix, np.zeros(len(self.matrix.usable))
        if matrix.usable.sum() <= MANY_COLUMNS:
            return np.ones(len(chances), bool)
        totals = np.bincount(matrix.rows, np.abs(matrix.weights), len(matrix.low))
        needed = matrix.low.clip(0)[matrix.rows] / totals[matrix.rows]
        leads = np.where(matrix.openers == NO_UNIT, np.arange(len(chances)), matrix.openers)
        np.maximum.at(chances, leads[matrix.columns], SPARE * needed)
        return (np.random.RandomState(SAMPLE_SEED).random_sample(len(chances)) < chances)[leads]

    @cached_property
    def _sparse(self) -> tuple[Any, Any]:
        """The rows, and a row for each picked item, which keeps it out unless its set is open."""
        from scipy.sparse import csc_array

        matrix, n = self.matrix, len(self.matrix.usable)
        weights = csc_array((matrix.weights, (matrix.rows, matrix.columns)), (len(matrix.low), n))
        picks = np.flatnonzero(matrix.openers != NO_UNIT)
        places = np.tile(np.arange(len(picks)), 2), np.append(picks, matrix.openers[picks])
        return weights, csc_array((np.repeat([1.0, -1.0], len(picks)), places), (len(picks), n))

    @cached_property
    def _is_fractional(self) -> Flags:
        matrix = self.matrix
        return np.bincount(matrix.rows, matrix.weights % 1, len(matrix.low)) > 0


def conflicting_rules(
    programme: Programme, solver: Solver, allowed: Flags | None = None
) -> list[str]:
    """Name rules that no test of the `allowed` columns meets, none of which can be left out.

    The length is taken as given, so there are none if no test at all has that length.
    """
    origins = solver.matrix.origins
    sources = np.array([row.source for row in programme.rows])[origins.clip(0)]
    sources[origins == STRUCTURE] = STRUCTURE

    def conflict(some: list[int]) -> bool:
        try:
            return (
                solver.solve(allowed=allowed, rows=np.isin(sources, [*some, LENGTH, STRUCTURE]))
                is None
            )
        except UndecidedError:
            if solver.seconds_left <= 0:
                raise
            return False

    def share_left(source: int) -> float:
        if allowed is None or source == ENEMIES or ranges[source].of_sets:
            return 1.0
        units = programme.carriers[ranges[source].members]
        return 1 - float(np.sum(~allowed[units[units >= 0]])) / max(len(units), 1)

    # Of several conflicts, the search finds that of the earliest rules: those that lost most.
    ranges = programme.requirements.ranges
    candidates = sorted(sorted(set(sources.tolist()) - {LENGTH, STRUCTURE}), key=share_left)
    return [
        "the bank's enemies" if source == ENEMIES else ranges[source].name
        for source in sorted(_needed(conflict, [], candidates, True))
    ]


def forced_items(
    programme: Programme, solver: Solver, shadow_tests: list[Ints]
) -> tuple[tuple[str, ...], list[str]]:
    """Find the items that no test can do without, and say which rules force them."""
    units, parts = programme.units, len(solver.matrix.usable) // programme.units
    common = reduce(np.intersect1d, [test % units for test in shadow_tests])
    ids, sets = programme.pool.ids, programme.requirements.sets.names
    forced, notes, left = [], list[str](), set(common)
    for unit in (unit for unit in common if unit in left):
        allowed = np.tile(np.arange(units) != unit, parts)
        if (test := solver.solve(allowed=allowed)) is not None:
            left &= set(test % units)
            continue
        forced += [
            ids[item]
            for item in np.flatnonzero((programme.carriers == unit) | (programme.leads == unit))
        ]
        if len(notes) < MOST_EXPLAINED:
            name = f"Item {ids[unit]}" if unit < len(ids) else f"The set {sets[unit - len(ids)]}"
            rules = conflicting_rules(programme, solver, allowed) or ["its length"]
            notes.append(f"{name} is in every test, because of {' and '.join(rules)}.")
    return tuple(dict.fromkeys(forced)), notes


def _needed(
    conflict: Callable[[list[int]], bool], kept: list[int], candidates: list[int], is_new: bool
) -> list[int]:
    """QuickXplain (Junker, 2004): the fewest candidates that conflict beside those kept."""
    if is_new and conflict(kept):
        return []
    if len(candidates) <= 1:
        return candidates
    first, second = candidates[: len(candidates) // 2], candidates[len(candidates) // 2 :]
    of_second = _needed(conflict, kept + first, second, True)
    return _needed(conflict, kept + of_second, first, bool(of_second)) + of_second
