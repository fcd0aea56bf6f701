"""Decide a session again from its recorded inputs, and compare. No rule is restated here.

Each command is read back from the events that it caused, and given to `decide`. The state is always
folded from the recorded events, so one near-tie does not send the rest down another path.

The fast path accepts a run of ordinary answers in the middle of a test from one pass of the
compiled step. It can only accept: whatever it does not goes to `decide`, a command at a time.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice, zip_longest
from math import isclose
from operator import sub
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from cutscore.design.design import Design
from cutscore.session.clock import deadline, is_paused
from cutscore.session.continuation import false_continuation
from cutscore.session.reducer import decide
from cutscore.session.repairs import RepairNeededError
from cutscore.session.stepping import (
    candidates,
    steps_along,
    turn_ends,
    unchecked_estimate,
    unchecked_turn,
)
from cutscore.state import INITIAL, State, replay
from cutscore_schemas.batches import Staged
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.session.commands import LAST_MS, PROCTOR_EVENTS, YEAR_MS, Command
from cutscore_schemas.session.events import Event, ResponseRecorded, is_ending
from cutscore_schemas.stored.unchecked import checked_event, fields_of

TOLERANCE = 1e-4

# These are never a command's last event.
LEADING = ("SessionStarted", "ItemsWithdrawn", "WitnessRepaired", "EstimateUpdated")

# In an outline: whole turns that lead to another, and then any answers but the last of a turn.
RUN = re.compile(r"(?:R+EI+(?=[^I]))*(?:R(?=R))*")
_LETTERS = {"ResponseRecorded": "R", "EstimateUpdated": "E", "ItemAdministered": "I"}

# The command that causes each event, and each ending that no answer brings about.
_CAUSES = {
    "SessionStarted": "StartSession",
    "ResponseRecorded": "RecordResponse",
    "ClockCorrected": "CorrectClock",
    "BreakStarted": "StartBreak",
    "BreakEnded": "EndBreak",
    "ResultAmended": "AmendResult",
    "closed": "CloseSession",
    "time-limit": "ExpireSession",
} | {event.__name__: command for command, event in PROCTOR_EVENTS.items()}
_build_command = TypeAdapter(Command).validator.validate_python

Fields = dict[str, Any]  # of an event


class Agreement(NamedTuple):
    """How a log compares with what the engine decides."""

    near_ties: int
    event: int | None = None  # the first that differs, from 1
    difference: str = ""


def follow(design: Design, events: Sequence[Event]) -> Staged[tuple[Agreement, State]]:
    """Compare each command's events with the engine's, up to any difference. Give the state too."""
    state, done, near_ties = INITIAL, 0, 0
    letters, reach = outline(events), len(events)  # how far ahead to look for a run of answers
    while done < len(events):
        yield
        if (run := RUN.match(letters, done, done + reach + 1)) and (end := run.end()) > done:
            if after := state_after_run(design, state, list(events[done:end])):
                state, done, reach = after, end, min(2 * reach, len(events))
            else:
                reach = (end - done) // 2  # close in on the answer that the fast path refuses
            continue
        unanswered = len(state.items) - len(state.scores) - len(state.ahead)
        recorded = next(by_command(islice(events, done, None), unanswered))
        is_near_tie, place, difference = _compare(design, state, recorded)
        if place:
            return Agreement(near_ties, done + place, difference), state
        state, done = replay(recorded, state), done + len(recorded)
        near_ties += is_near_tie
        reach = min(2 * reach + 1, len(events))
    if state.earlier_sessions and (fault := false_continuation([*map(checked_event, events)])):
        return Agreement(near_ties, *fault), state
    return Agreement(near_ties), state


def _compare(design: Design, state: State, recorded: list[Event]) -> Agreement:
    """Compare one command's events with what `decide` gives."""
    try:
        if (command := command_behind(recorded)) is None:
            return Agreement(0, 1, f"no command causes {_brief(fields_of(recorded[0]))}")
        difference = _first_difference(recorded, decide(design, state, command))
    except RepairNeededError as needed:  # after a near-tie, the search may have needed none
        difference = 1, f"{recorded[0].type} is refused: {needed}"
    except (CutscoreError, ValidationError) as refusal:
        cause = refusal if isinstance(refusal, CutscoreError) else "its values are out of range"
        return Agreement(0, 1, f"{recorded[0].type} is refused: {cause}")
    if difference is None:
        return Agreement(0)
    assert command
    is_near_tie = _is_near_tie(design, state, command, recorded)
    return Agreement(1) if is_near_tie else Agreement(0, *difference)


def _is_near_tie(design: Design, state: State, command: Command, recorded: list[Event]) -> bool:
    """Whether a statistic or an item's value, moved by the tolerance, gives what is recorded."""
    for nudge in (0.0, TOLERANCE, -TOLERANCE):
        try:
            recomputed = decide(design, state, command, nudge)
        except CutscoreError:  # a nudge can lead a blueprint's search to a dead end
            continue
        if not recomputed or _first_difference(recorded[:-1], recomputed[:-1]):
            continue
        given, due = fields_of(recorded[-1]), fields_of(recomputed[-1])
        if given["type"] == due["type"] == "ItemAdministered":
            values = candidates(design, replay(recorded[:-1], state), len(design.bank), nudge)
            value, best = values.get(given["item"]), values.get(due["item"])
            if value is not None and best is not None and isclose(value, best, rel_tol=TOLERANCE):
                due = due | {"item": given["item"], "criterion": value}
        if agree(given, due):
            return True
    return False


def _first_difference(recorded: list[Event], recomputed: list[Event]) -> tuple[int, str] | None:
    """Say where and how two lists of events first differ, by more than the tolerance."""
    pairs = zip_longest(map(fields_of, recorded), map(vars, recomputed), fillvalue=Fields())
    for place, (given, due) in enumerate(pairs, 1):
        if given.get("type") != due.get("type"):
            return place, f"recorded {_brief(given)}, recomputed {_brief(due)}"
        if given != due and (names := [n for n in given if not agree(given[n], due[n])]):
            both = f"recorded {_shown(given, names)}, recomputed {_shown(due, names)}"
            return place, f"{given['type']}: {both}"
    return None


def _brief(event: Fields) -> str:
    return f"{event.get('type', 'nothing')} {_shown(event, ['item', 'label', 'reason'])}".rstrip()


def _shown(event: Fields, names: list[str]) -> str:
    return " ".join(f"{name}={event[name]!r:.80}" for name in names if name in event)


def by_command(events: Iterable[Event], unanswered: int = 0) -> Iterator[list[Event]]:
    """Split a log into the events of each command. If it breaks off, the last are too few.

    To begin in the middle of a log, say how many items then await an answer.
    """
    caused = []
    for event in events:
        caused.append(event)
        match event.type:
            case "ItemAdministered":
                unanswered, is_last = unanswered + 1, not event.more
            case "ResponseRecorded":
                unanswered -= 1
                is_last = unanswered > 0
            case "SessionContinued":
                unanswered = 0 if event.void_from else unanswered
                is_last = unanswered > 0
            case kind:
                is_last = kind not in LEADING
        if is_last:
            yield caused
            caused = []
    if caused:
        yield caused


def breaks_off(events: Sequence[Event]) -> bool:
    """Whether a log stops in the middle of one command's events, which are stored together."""
    last = events[-1]
    if last.type in ("ResponseRecorded", "SessionContinued"):
        return replay(events).is_turn_complete
    return bool(last.more) if last.type == "ItemAdministered" else last.type in LEADING


def command_behind(events: Sequence[Event]) -> Command | None:
    """Read back the command that caused these events. Returns None if no command would."""
    first, *rest = events
    if first.type == "EstimateUpdated" and rest and is_ending(rest[0]):
        first = rest[0]
    if (kind := _CAUSES.get(first.reason if is_ending(first) else first.type)) is None:
        return None
    inputs = fields_of(first) | {"type": kind, "kept": ()}
    if inputs.get("skipped"):
        inputs["score"] = None
    for event in rest:  # what the command's caller had looked up
        if event.type == "ItemsWithdrawn":
            inputs |= {"withdrawn": event.items + event.kept, "kept": event.kept}
        elif event.type == "WitnessRepaired":
            inputs["repair"] = event.swaps
    command: Command = _build_command(inputs, extra="ignore")  # the rest is what it worked out
    return command


def outline(events: Sequence[Event]) -> str:
    """Spell a log for `RUN` to match: a letter or a dot for each event, and a dot for the end."""
    letter = _LETTERS.get
    return "".join([letter(event.type, ".") for event in events]) + "."


def state_after_run(design: Design, state: State, run: list[Event]) -> State | None:
    """Take the fast path: return the state after a `RUN`, if it is what `decide` would give."""
    answers = [event for event in run if event.type == "ResponseRecorded"]
    if state.started is None or state.outcome:
        return None
    after = replay(run, state)
    with suppress(CutscoreError):
        if _are_timely(design, state, after, answers) and _are_valid(design, state, after, answers):
            due = _due(design, state, after, answers)
            if due and (run == due or agree([*map(fields_of, run)], [*map(fields_of, due)])):
                return after
    return None


def _are_timely(
    design: Design, state: State, after: State, answers: list[ResponseRecorded]
) -> bool:
    """Whether each answer met its deadline. None had less time than an answer after them all."""
    first_ms, *later_ms = times_ms = [answer.time_ms for answer in answers]
    gaps_ms = [0, *map(sub, later_ms, times_ms)]
    return (
        0 <= first_ms <= deadline(design, state)[0]
        and not is_paused(state, first_ms)
        and min(gaps_ms) == 0
        and times_ms[-1] + max(gaps_ms) <= min(deadline(design, after)[0], LAST_MS)
    )


def _are_valid(design: Design, state: State, after: State, answers: list[ResponseRecorded]) -> bool:
    """Whether each answer is a first one, to the item at its position, and within its limits."""
    index, tops, items = design.pool.index, design.pool.top_scores, after.items
    awaited = dict(enumerate(items[len(state.items) :], len(state.items) + 1)) | state.pending
    return all(
        awaited.pop(answer.position, None) == (item := answer.item)
        and item in index
        and 0 <= answer.score <= (0 if answer.skipped else tops[index[item]])
        and 0 <= (answer.duration_ms or 0) <= YEAR_MS
        for answer in answers
    )


def _due(
    design: Design, state: State, after: State, answers: list[ResponseRecorded]
) -> list[Event] | None:
    """Return all the events that these answers cause, if the test goes on."""
    path = after._replace(ahead=(), panel=state.panel)
    answered, issued = len(state.scores) + len(state.ahead), len(state.items)
    steps = iter(steps_along(design, path, turn_ends(path, len(state.scores))))
    due = list[Event]()
    for answer in answers:
        if answer.position > issued:
            return None
        due.append(answer)
        if (answered := answered + 1) == issued:
            step, time_ms = next(steps, None), answer.time_ms
            if step is None or step.found.length != answered or not step.found.answers:
                return None
            # The pass keeps only so many swaps.
            if not step.turn or step.found.is_stuck or len(step.swaps) < step.found.swaps:
                return None
            due.append(unchecked_estimate(step, time_ms))
            due += unchecked_turn(design, step, time_ms)
            issued += len(step.turn)
    return due


def agree(given: Any, due: Any) -> bool:
    """Whether two values are the same, but for the last digits of the numbers in them."""
    if given == due:
        return True
    if isinstance(given, float) and isinstance(due, float):
        return isclose(given, due, rel_tol=TOLERANCE, abs_tol=TOLERANCE)
    if isinstance(given, tuple | list) and isinstance(due, tuple | list):
        return len(given) == len(due) and all(map(agree, given, due))
    if isinstance(given, dict) and isinstance(due, dict):
        return given.keys() == due.keys() and all(agree(given[name], due[name]) for name in given)
    return False
