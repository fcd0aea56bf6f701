"""Repair a shadow test that holds barred items, when the step's own search cannot.

`decide` runs no solver. It raises `RepairNeededError`, and its caller sends the command again with
what `find_repair` returns. That is checked here, and goes into the log.
"""

from contextlib import suppress

import numpy as np

from cutscore.blueprints.solver import Solver, UndecidedError
from cutscore.design.design import Design
from cutscore.design.sufficiency import shadow_test_among, unmet_rules
from cutscore.state import State
from cutscore_schemas.arrays import Flags, Ints
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.session.events import Event, SessionStarted, WitnessRepaired

REPAIR_SECONDS = 0.5  # so that an examinee waits less than a second in all


class RepairNeededError(CutscoreError):
    """The command must come again, with a `repair` for this state."""

    def __init__(self, state: State) -> None:
        super().__init__("its shadow test holds a barred item, and no repair is recorded")
        self.state = state


def find_repair(design: Design, state: State, seconds: float = REPAIR_SECONDS) -> tuple[int, ...]:
    """Return the swaps that leave no barred item in the shadow test.

    Where it is proved that there are none, a start is refused, and an open session keeps as few
    barred items as can be. Raises UndecidedError if time runs out.
    """
    assert design.assembled and state.started
    assembled, barred = design.assembled, _barred(design, state)
    given, allowed = _bounds(design, state)
    solver = Solver(assembled.matrix, seconds)
    if not state.items:
        if (found := shadow_test_among(assembled, solver, allowed)) is None:
            rules = ""
            with suppress(UndecidedError):
                rules = f", which cannot meet {unmet_rules(assembled, solver, allowed)}"
            raise CutscoreError(no_test_left(state.started) + rules)
    elif (found := solver.solve(allowed=allowed & ~barred, given=given)) is None:
        with suppress(UndecidedError):
            found = solver.solve(-barred.astype(float), allowed=allowed, given=given)
    return () if found is None else tuple(np.setxor1d(found, _shadow_test(state)).tolist())


def no_test_left(started: SessionStarted) -> str:
    """Word the refusal of a start that has no repair."""
    key = "excluded" if started.excluded or started.seen else "withdrawn"
    return f"{key}: no test that meets the blueprint was found in what is left"


def repair_event(design: Design, state: State, swaps: tuple[int, ...], time_ms: int) -> Event:
    """Return the event of a repair, once it is seen to meet the blueprint from here on."""
    if design.assembled is None:
        raise CutscoreError("repair: the design has no blueprint")
    if swaps:
        given, allowed = _bounds(design, state)
        repaired = np.setxor1d(_shadow_test(state), swaps)
        if not (
            len(set(swaps)) == len(swaps)
            and design.assembled.matrix.is_met_by(repaired)
            and np.isin(given, repaired).all()
            and allowed[np.setdiff1d(repaired, given)].all()
        ):
            raise CutscoreError("repair: it does not meet the blueprint")
    return WitnessRepaired(time_ms=time_ms, swaps=swaps)


def _shadow_test(state: State) -> Ints:
    """Return the columns that the log's swaps leave in the shadow test."""
    columns, flips = np.unique(np.frombuffer(state.swaps, np.int32)[1::2], return_counts=True)
    return np.asarray(columns[flips % 2 == 1], np.int64)


def _bounds(design: Design, state: State) -> tuple[Ints, Flags]:
    """Return the columns that have been given, and flag those that may still come after them.

    A barred column may stay in the shadow test, if nothing else will do, but may never enter it.
    """
    assert design.assembled
    programme, pool, held = design.assembled.programme, design.pool, _shadow_test(state)
    items = np.array([pool.index[item] for item in state.items], np.int64)
    given = held[
        np.isin(held % programme.units, [programme.leads[items], programme.carriers[items]])
    ]
    enemies = [enemy for item in items for enemy in pool.enemies.get(item, ())]
    allowed = programme.without(enemies)
    allowed[: len(pool.ids)] &= ~np.isin(programme.leads, programme.leads[items])
    ranks = programme.ranks
    allowed &= (ranks < 0) | (ranks >= ranks[given % programme.units].max(initial=0))
    is_out = _barred(design, state)
    is_out[held] = False
    return given, np.resize(allowed, len(is_out)) & ~is_out


def _barred(design: Design, state: State) -> Flags:
    """Flag the columns that would give an excluded or withdrawn item."""
    assert design.assembled and state.started
    index, barred = design.pool.index, state.withdrawn + state.started.excluded + state.started.seen
    usable = design.assembled.programme.without([index[item] for item in barred if item in index])
    return ~np.resize(usable, len(design.assembled.matrix.usable))
