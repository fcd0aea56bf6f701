"""Run the compiled step on a session's state, and put what it finds into events.

A session is stepped by the revision of the algorithms that started it.
"""

import threading
import weakref
from collections.abc import Callable
from functools import cache, lru_cache
from itertools import repeat
from math import isfinite
from typing import Any, NamedTuple

import msgspec
import numpy as np

from cutscore.compiler.admission import decode_chances
from cutscore.compiler.blueprint import with_search
from cutscore.compiler.plan import plan_for
from cutscore.design.design import Design
from cutscore.design.sufficiency import indispensable
from cutscore.files.settings.design import load_design
from cutscore.kernels.data import (
    CONSTRAINTS,
    NONE,
    REASONS,
    ROLES,
    STEP_STATE,
    Plan,
    StepState,
    Workspace,
    new_workspace,
    step_state_of,
)
from cutscore.kernels.jit import Pinned, bound
from cutscore.kernels.step import History, Trace, deliver
from cutscore.outcome import design_of_record
from cutscore.state import UNADJUSTED, State
from cutscore_schemas.arrays import Indexes, Ints
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.session.events import (
    Classified,
    Constraint,
    Event,
    Reason,
    SessionEnded,
)
from cutscore_schemas.stored import unchecked
from cutscore_schemas.stored.unchecked import checked_event

TRACED_SWAPS = 64  # for a step with more, audit asks `decide`
CACHED_PLANS = 64  # with items dropped

# As much of a `StepState` as the events of a turn take. Copying it all would slow an audit.
_Found: Any = msgspec.defstruct(
    "Found",
    [
        *("theta", "se", "at_bound", "lower", "upper", "length", "turn_size", "role", "gave_way"),
        *("criterion", "aim", "alt_z", "swaps", "is_stuck", "panel", "module", "answers"),
    ],
    gc=False,
)


class Step(msgspec.Struct, gc=False):
    """What follows the answers so far."""

    found: StepState
    statistics: list[float]  # for each cutscore
    turn: list[int]  # the next items, numbered as in the design's pool; empty at the end
    swaps: tuple[int, ...] = ()  # the columns of the shadow test that are flipped to fit them in
    kept: tuple[str, ...] = ()  # withdrawn items that may still be given


class _Arguments(NamedTuple):
    """A workspace for one plan, and both in the form that the compiled step takes."""

    work: Workspace
    pinned_work: Pinned[Workspace]
    pinned_plan: Pinned[Plan]


class _LastUsed(threading.local):
    """The plan that this thread last ran, and its workspace. Every step overwrites all of that."""

    design: Design | None = None
    revision: int
    both: tuple[Plan, _Arguments]

    def __init__(self) -> None:
        self._arguments: dict[int, _Arguments] = {}

    def arguments_for(self, plan: Plan) -> _Arguments:
        """Give this thread's workspace for a plan, which is kept for as long as the plan is."""
        own = plan.stopper.bounds  # which no other plan shares, and which can be watched
        if id(own) not in self._arguments:
            self._arguments[id(own)] = _pinned(plan, new_workspace(plan))
            weakref.finalize(own, self._arguments.pop, id(own))
        return self._arguments[id(own)]


def _pinned(plan: Plan, work: Workspace) -> _Arguments:
    return _Arguments(work, Pinned(work), Pinned(plan))


def _new_trace(steps: int, cutscores: int, turn: int = 1, swaps: int = 0) -> Trace:
    return Trace(
        np.empty(steps, STEP_STATE),
        np.empty((steps, cutscores)),
        np.empty((steps, turn), np.int64),
        np.empty((steps, swaps), np.int32),
    )


_last_used = _LastUsed()
_UNTRACED = _new_trace(0, 0)


def step(design: Design, state: State, nudge: float = 0.0) -> Step:
    """Assess the answers so far, and select the next turn unless the test ends.

    Summing the answers afresh takes less time than building events, and keeps `State` small.
    """
    plan, arguments = _arguments_for(design, state)
    kept = _run(design, plan, arguments, state, nudge)
    found = step_state_of(work := arguments.work)
    swaps = tuple(work.shadow.swaps[: found.swaps].tolist()) if found.swaps else ()
    turn = work.turn.tolist()[: found.turn_size]
    return Step(found, work.statistics.tolist(), turn, swaps, kept)


def turn_ends(state: State, skipped: int) -> bytes:
    """Flag each answer that completes a turn, apart from the first `skipped` answers."""
    in_order = len(state.scores)
    flags = bytearray(
        (b"\1" * (in_order - skipped)).rjust(in_order, b"\0") + bytes(len(state.ahead))
    )
    for position in state.joined:
        if 0 < position <= in_order:
            flags[position - 1] = 0
    return bytes(flags)


def first_ending(design: Design, state: State, flags: bytes, nudge: float) -> StepState:
    """Step after each answer that is flagged, and return the first ending or the last step."""
    plan, arguments = _arguments_for(design, state)
    _run(design, plan, arguments, state, nudge, flags=flags)
    return step_state_of(arguments.work)


def steps_along(design: Design, state: State, flags: bytes) -> list[Step]:
    """Return the step after each answer that is flagged, from one pass."""
    own, arguments = _arguments_for(design, state)
    if not (steps := flags.count(1)):
        return []
    most_swaps = min(4 * own.blueprint.longest, TRACED_SWAPS)
    trace = _new_trace(steps, len(design.cutscores), len(arguments.work.turn), most_swaps)
    kept = _run(design, own, arguments, state, 0.0, trace, flags)
    columns = {name: trace.states[name].tolist() for name in _Found.__struct_fields__}
    turns = _cut(trace.turns, columns["turn_size"])
    swaps = map(tuple, _cut(trace.swaps, columns["swaps"])) if most_swaps else repeat(())
    found = map(_Found, *columns.values())
    return list(map(Step, found, trace.statistics.tolist(), turns, swaps, repeat(kept)))


def _cut(table: Ints | Indexes, sizes: list[int]) -> list[list[int]]:
    """Return each row of a table, cut to its size."""
    rows: list[list[int]] = table[:, : max(sizes)].tolist()
    if min(sizes) == max(sizes):
        return rows
    return [row[:size] for row, size in zip(rows, sizes, strict=True)]


def candidates(design: Design, state: State, count: int, nudge: float = 0.0) -> dict[str, float]:
    """Return the best eligible items for the next choice, in order, with their values.

    It is empty where the next item is not chosen by its value.
    """
    plan, _ = _arguments_for(design, state)
    work = new_workspace(plan, count)
    _run(design, plan, _pinned(plan, work), state, nudge)
    listed = step_state_of(work).listed
    items, values = work.shortlist[:listed].tolist(), work.shortlist_values[:listed].tolist()
    return {design.pool.ids[item]: value for item, value in zip(items, values, strict=True)}


def warm_up() -> None:
    """Load the compiled step, or compile it, so that no examinee waits for that."""
    _deliver()
    with_search(_any_plan())


def _arguments_for(design: Design, state: State) -> tuple[Plan, _Arguments]:
    assert state.started
    last, revision = _last_used, state.started.revision
    if state.adjustments is not UNADJUSTED:
        design = design_of_record(design, state)
    if last.design is not design or last.revision != revision:
        plan = plan_for(design, revision=revision)
        last.design, last.revision, last.both = design, revision, (plan, last.arguments_for(plan))
    if dropped := state.adjustments.dropped:
        plan, pinned = _dropping(design, revision, dropped)
        return plan, last.both[1]._replace(pinned_plan=pinned)
    return last.both


@lru_cache(CACHED_PLANS)
def _dropping(design: Design, revision: int, items: tuple[str, ...]) -> tuple[Plan, Pinned[Plan]]:
    """Return a plan in which the answers to some items score nothing.

    The time-out rule asks for so many fewer answers, since they were given in good time.
    """
    plan = plan_for(design, revision=revision)
    areas, stopper = plan.content.areas.copy(), plan.stopper
    areas[[design.pool.index[item] for item in items]] = NONE  # as for a pretest item
    if (needed := stopper.answers_at_limit) != NONE:
        excused = design.pool.count_scored(items)
        stopper = stopper._replace(answers_at_limit=max(needed - excused, 0))
    plan = plan._replace(content=plan.content._replace(areas=areas), stopper=stopper)
    return plan, Pinned(plan)


def _run(
    design: Design,
    plan: Plan,
    arguments: _Arguments,
    state: State,
    nudge: float,
    trace: Trace = _UNTRACED,
    flags: bytes = b"",
) -> tuple[str, ...]:
    """Call the compiled step. Return the withdrawn items that it was not to bar."""
    started, (answered, scores) = state.started, state.answers
    assert started
    work, pinned_work, pinned_plan = arguments
    if plan.selector.max_rate:
        work.admission[:] = decode_chances(design, started.admission)
    if state.swaps:
        pinned_work = Pinned(work := work._replace(recorded=np.frombuffer(state.swaps, np.int32)))
    index, ids = design.pool.index, answered + state.withdrawn
    kept: tuple[str, ...] = ()
    if excluded := started.excluded + started.seen:
        excluded = tuple(item for item in excluded if item in index)  # some may have left the bank
    if state.withdrawn and state.panel and design.programme:
        kept = indispensable(design, state.panel - 1, excluded, _unissued(design, state))
        ids = (*answered, *(item for item in state.withdrawn if item not in kept))
    ids += excluded
    start = plan.estimator.start if started.start is None else started.start
    try:
        items = np.fromiter(map(index.__getitem__, ids), np.int64, len(ids))
        drawn, panel = (started.seed, started.examinee), state.panel - 1
        history = History(*drawn, start, nudge, items, bytes(scores), panel, flags)
        fits = len(answered) == len(scores) and _deliver()(pinned_plan, pinned_work, history, trace)
    except (KeyError, ValueError):
        fits = False
    if not fits:
        raise CutscoreError(
            f"session {started.session} has items, scores or a start that its design does not allow"
        )
    return kept + state.kept


def _unissued(design: Design, state: State) -> tuple[tuple[str, ...], ...]:
    """Return, as of each withdrawal, all the withdrawn items that had not been issued."""
    design.pool.check_items("withdrawn", state.withdrawn)
    counts = {length: count for count, length in enumerate(state.withdrawn_at, 1)}
    return tuple(
        tuple(item for item in state.withdrawn[:count] if item not in state.items[:length])
        for length, count in counts.items()
    )


@cache
def _deliver() -> Callable[..., bool]:
    """Bind the entry point to its types, which are the same for every design."""
    plan = _any_plan()
    history = History(0, 0, 0.0, 0.0, np.empty(0, np.int64), b"")
    return bound(deliver, Pinned(plan), Pinned(new_workspace(plan)), history, _UNTRACED)


def _any_plan() -> Plan:
    bank = {"recipe": {"n": 1}, "D": 1}
    return plan_for(load_design({"bank": bank, "stopping": {"method": "fixed", "max_items": 1}}))


def estimate_events(step: Step, time_ms: int) -> list[Event]:
    """Return the estimate. There is none until a scored item has been answered."""
    return [checked_event(unchecked_estimate(step, time_ms))] if step.found.answers else []


def next_events(design: Design, step: Step, time_ms: int) -> list[Event]:
    """Return the items of the next turn, or the ending."""
    if not step.turn:
        return [ending_event(design, step.found.category, REASONS[step.found.reason], time_ms)]
    return list(map(checked_event, unchecked_turn(design, step, time_ms)))


def ending_event(design: Design, category: int, reason: Reason, time_ms: int) -> Event:
    """Return the event that ends a test, in a category unless that is NONE."""
    if category == NONE:
        return SessionEnded(time_ms=time_ms, reason=reason)
    label, rule = design.labels[category], design.stopping.label
    return Classified(time_ms=time_ms, category=category, label=label, reason=reason, rule=rule)


def unchecked_estimate(step: Step, time_ms: int) -> Any:
    """Return the estimate as an unchecked event, which audit can compare at little cost."""
    found = step.found
    return unchecked.EstimateUpdated(
        time_ms,
        found.theta,
        found.se,
        found.at_bound,
        tuple(step.statistics),
        found.lower if isfinite(found.lower) else None,
        found.upper if isfinite(found.upper) else None,
    )


def unchecked_turn(design: Design, step: Step, time_ms: int) -> list[Any]:
    """Return the items of the next turn as unchecked events."""
    turn: list[Any] = []
    found = step.found
    position, more = found.length, len(step.turn)
    ids, programme, panels = design.item_ids, design.programme, design.panels
    for item in step.turn:
        issued = unchecked.ItemAdministered(
            time_ms,
            position := position + 1,
            ids[item],
            found.criterion if isfinite(found.criterion) else None,
            found.aim if isfinite(found.aim) else None,
            found.alt_z if isfinite(found.alt_z) else None,
            ROLES[found.role],
            _constraints(found.gave_way),
            more := more - 1,
        )
        issued.swaps = () if turn else step.swaps
        if programme and (name := programme.set_names[item]):
            issued.set = name
            if programme.carriers[item] == NONE:  # a set can hold pretest items among the others
                issued.role, issued.criterion = "pretest", None
        if panels:
            issued.panel, issued.module = found.panel + 1, panels.modules[found.module].name
            if design.pool.areas[item] == NONE:
                issued.role = "pretest"
        if issued.item in step.kept:
            issued.gave_way = ("withdrawal", *issued.gave_way)
        turn.append(issued)
    return turn


@cache
def _constraints(bits: int) -> tuple[Constraint, ...]:
    return tuple(name for bit, name in CONSTRAINTS.items() if bit & bits)
