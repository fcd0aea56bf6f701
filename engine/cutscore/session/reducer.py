"""The rules of a session: which events a command causes.

`decide` is pure, as is `cutscore.state.evolve`, which folds its events into a state.
"""

from cutscore.compiler.plan import latest_revision, require_revision
from cutscore.design.design import Design
from cutscore.design.sufficiency import check_start, needed_for_a_decision
from cutscore.kernels.data import NONE, REASONS
from cutscore.session.amendment import amend
from cutscore.session.clock import (
    correct_clock,
    deadline,
    intervene,
    is_paused,
    is_repeated_request,
    reopen,
)
from cutscore.session.repairs import RepairNeededError, find_repair, no_test_left, repair_event
from cutscore.session.stepping import Step, ending_event, estimate_events, next_events, step
from cutscore.state import UNADJUSTED, State, evolve, replay
from cutscore_schemas.errors import ConflictError, CutscoreError
from cutscore_schemas.session.commands import (
    Command,
    ContinueSession,
    RecordResponse,
    StartSession,
)
from cutscore_schemas.session.events import (
    Event,
    ItemsWithdrawn,
    Reason,
    SessionStarted,
    build_event,
)

ASKED_AT_START = ("reference", "start", "excluded", "time_factor", "extra_ms", "room")


Advance = tuple[list[Event], State]  # a command's events, and the state after them
Stepping = StartSession | RecordResponse | ContinueSession  # the commands that can issue items


def decide(design: Design, state: State, command: Command, nudge: float = 0.0) -> list[Event]:
    """Return the events that `command` causes. One that has already taken effect causes none.

    `nudge` shifts the stopping statistic, so that audit can tell a near-tie from a difference.
    """
    return advance(design, state, command, nudge)[0]


def advance(design: Design, state: State, command: Command, nudge: float = 0.0) -> Advance:
    """Return what `decide` does, and the state that follows, so that no event is folded twice."""
    if command.type == "StartSession":
        return _start(design, state, command, nudge)
    if state.started is None:
        raise ConflictError("the session has not started")
    if state.started.design != design.digest:
        raise CutscoreError(f"session {state.started.session} was started with another design")
    if _has_no_effect(state, command):
        return [], state
    require_revision(state.started.revision)
    due_ms, reason = deadline(design, state)
    if command.type == "ContinueSession":
        return _continue(design, state, command, nudge)
    if command.type == "AmendResult":
        events = amend(design, state, command, nudge)
    elif command.type == "CorrectClock":
        events = correct_clock(state, command)
    elif command.time_ms > due_ms:
        events = _end(design, state, reason, command.time_ms, nudge)
    elif command.type == "RecordResponse":
        return _respond(design, state, command, nudge)
    elif command.type == "CloseSession":
        events = _end(design, state, "closed", command.time_ms, nudge)
    elif command.type == "ExpireSession":
        events = []
    else:
        events = intervene(design, state, command)
    return events, replay(events, state)


def advance_with_solver(design: Design, state: State, command: Command) -> Advance:
    """Do as `advance` does, but wait for the solver if the shadow test needs a repair."""
    try:
        return advance(design, state, command)
    except RepairNeededError as needed:
        repair = find_repair(design, needed.state)
    return advance(design, state, command.model_copy(update={"repair": repair}))


def _start(design: Design, state: State, command: StartSession, nudge: float) -> Advance:
    if command.revision is None and command.excluded:  # a recorded start keeps what it barred
        excluded = design.pool.with_lookalikes(command.excluded)
        command = command.model_copy(update={"excluded": excluded})
    if started := state.started:
        if any(getattr(command, name) != getattr(started, name) for name in ASKED_AT_START):
            raise ConflictError(f"session {command.session} was started with other settings")
        return [], state
    if not design.is_prepared:
        raise CutscoreError(f"design {design.name} has not been prepared")
    low, high = design.estimation.range
    if command.start is not None and not low <= command.start <= high:
        raise CutscoreError(f"start: {command.start:g} is outside the θ range [{low:g}, {high:g}]")
    if command.revision is None:  # a recorded start was accepted by the checks of its own day
        check_start(design, command.excluded + command.seen, command.withdrawn)
    started = SessionStarted(
        **command.model_dump(exclude={"type", "withdrawn", "revision", "repair"}),
        design=design.digest,
        bank=design.bank.digest,
        revision=latest_revision() if command.revision is None else command.revision,
    )
    events = [started, *_withdrawals(design, state, command)]
    events, state, taken = _step_after(design, state, events, command, nudge)
    if taken.found.is_stuck:
        raise CutscoreError(no_test_left(started))
    following = next_events(design, taken, command.time_ms)
    return events + following, replay(following, state)


def _step_after(
    design: Design,
    state: State,
    events: list[Event],
    command: Stepping,
    nudge: float,
) -> tuple[list[Event], State, Step]:
    """Fold these events, and take a step. If the shadow test is stuck, add its repair to them."""
    taken = step(design, state := replay(events, state), nudge)
    if not taken.found.is_stuck:
        return events, state, taken
    if command.repair is None:
        raise RepairNeededError(state)
    repaired = repair_event(design, state, command.repair, command.time_ms)
    state = evolve(state, repaired)
    return [*events, repaired], state, step(design, state, nudge)


def _has_no_effect(state: State, command: Command) -> bool:
    """Whether a command is a repeat, or comes after the end. Raises if it then conflicts."""
    match command.type:
        case "RecordResponse":
            return _is_repeated_answer(state, command)
        case "StartSession" | "CloseSession" | "ExpireSession" | "CorrectClock":
            return state.outcome is not None
        case "AmendResult":
            return False
    if is_repeated_request(state, command):
        return True
    if state.outcome and command.type != "ContinueSession":
        raise ConflictError(f"the session has ended ({state.outcome.reason})")
    return False


def _is_repeated_answer(state: State, command: RecordResponse) -> bool:
    """Whether this answer has been dealt with. Raises unless it has, or is an awaited one."""
    position, item = command.position, command.item
    is_issued = state.items[position - 1 : position] == (item,)
    if (score := state.score_at(position)) is not None:
        response = dict(state.responses).get(item, command.response)
        if is_issued and score == (command.score or 0) and command.response in (None, response):
            return True
        raise ConflictError(f"position {position} already has another answer")
    if state.outcome:
        if is_issued and state.outcome.reason == "time-limit":
            return True  # it came too late, and is told so again
        raise ConflictError(f"the session has ended ({state.outcome.reason}); it takes no answer")
    if not is_issued:
        awaited = ", ".join(f"{item} at position {at}" for at, item in state.pending.items())
        raise ConflictError(f"the session awaits item {awaited}, not {item} at position {position}")
    return False


def _respond(design: Design, state: State, command: RecordResponse, nudge: float) -> Advance:
    """Record an answer and, if it completes the turn, take a step."""
    time_ms, score = command.time_ms, command.score or 0
    if is_paused(state, time_ms):
        cause = "on a break" if state.clock.is_running else "paused"
        raise ConflictError(f"the session is {cause}, and takes no answer until that ends")
    design.pool.check_score(command.item, score)
    # The command has been checked, but pydantic builds a model quickest through its validator.
    answered: Event = build_event(
        {
            "type": "ResponseRecorded",
            "time_ms": time_ms,
            "position": command.position,
            "item": command.item,
            "score": score,
            "skipped": command.score is None,
            "duration_ms": command.duration_ms,
            "response": command.response,
        }
    )
    if len(state.scores) + len(state.ahead) + 1 < len(state.items):
        return [answered], evolve(state, answered)
    events = [answered, *_withdrawals(design, state, command)] if command.withdrawn else [answered]
    events, state, taken = _step_after(design, state, events, command, nudge)
    following = estimate_events(taken, time_ms) + next_events(design, taken, time_ms)
    return events + following, replay(following, state)


def _continue(design: Design, state: State, command: ContinueSession, nudge: float) -> Advance:
    """Reopen a session. One whose result an amendment has set aside may need its next turn."""
    events = reopen(design, state, command)
    if not (state := replay(events, state)).is_turn_complete:
        return events, state
    barring, state, taken = _step_after(
        design, state, _withdrawals(design, state, command), command, nudge
    )
    if not taken.turn:
        raise ConflictError(
            f"on these answers the test is at its end ({REASONS[taken.found.reason]}). "
            "Go back to before the fault with `cutscore amend --set-aside --since TIME`"
        )
    following = estimate_events(taken, command.time_ms)
    following += next_events(design, taken, command.time_ms)
    return events + barring + following, replay(following, state)


def _end(design: Design, state: State, reason: Reason, time_ms: int, nudge: float) -> list[Event]:
    """End a session whose turn is unfinished. The answers that it has in that turn still count.

    A time-out earns no category after an interruption, since the examinee may never have been able
    to go on, or may have finished in a log that a restore has lost.
    """
    is_part_answered = bool(state.ahead) or len(state.scores) in state.joined
    is_stale = is_part_answered or (state.adjustments != UNADJUSTED and not state.estimate)
    earns_none = reason == "closed" or state.clock.is_interrupted
    if earns_none and not is_stale:
        return [ending_event(design, NONE, reason, time_ms)]
    taken = step(design, state, nudge)
    category = NONE if earns_none else taken.found.at_limit
    estimates = estimate_events(taken, time_ms) if is_stale else []
    return [*estimates, ending_event(design, category, reason, time_ms)]


def _withdrawals(design: Design, state: State, command: Stepping) -> list[Event]:
    if not (news := sorted({*command.withdrawn}.difference(state.withdrawn, state.kept))):
        return []
    design.pool.check_items("withdrawn", news)
    kept = () if command.type == "StartSession" else command.kept  # a start is refused instead
    if kept is None:
        assert state.started
        lost = {*state.started.excluded, *state.started.seen, *state.withdrawn}
        kept = needed_for_a_decision(design, news, lost, state.items, state.panel - 1)
    barred = tuple(sorted({*news}.difference(kept)))
    return [ItemsWithdrawn(time_ms=command.time_ms, items=barred, kept=kept)]
