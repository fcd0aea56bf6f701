"""What a proctor sees of a session and of a room. No item, score or outcome is named."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import tzinfo
from functools import lru_cache
from heapq import nlargest
from itertools import chain, compress, islice
from typing import Any, NamedTuple

from cutscore.appeals.summary import NO_RESULT
from cutscore.design.design import Design
from cutscore.session.clock import added_ms, is_paused, remaining_ms
from cutscore.state import State, continuation_id, replay
from cutscore.wording import counted, duration, local_time
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.session.command_table import COMMANDS, PROCTOR_COMMANDS
from cutscore_schemas.session.commands import PROCTOR_EVENTS, room_name
from cutscore_schemas.session.events import (
    DESIGN_SCOPE,
    INTERRUPTIONS,
    OWN_SCOPE,
    ROOM_SCOPE,
    ProctorEvent,
    SessionContinued,
    gives_result,
)
from cutscore_schemas.stored.amendments import all_records
from cutscore_schemas.stored.log import decode
from cutscore_workers.console.access import Visitor
from cutscore_workers.live.proctoring import require_room
from cutscore_workers.store.index import Search, session_of
from cutscore_workers.store.store import Store

SILENCE_MS = 5 * 60_000  # with no answer, after which a candidate is out of touch
RECENT_MS = 12 * 3_600_000  # since its start, for which a room's page keeps an ended session
MOST_ROWS = 1000  # on a room's page, and on the list of rooms
MOST_DEEDS = 3  # on a room's page
MOST_NAMED = 5  # of those whom a deed reached

_STATUSES = "Out of touch", "No result", "Working", "On a break", "Paused", "Finished"
_PAUSES = {ROOM_SCOPE: "with the room", DESIGN_SCOPE: "with the design"}
_DONE: dict[type, str] = {
    PROCTOR_EVENTS[COMMANDS[name].type]: row.done for name, row in PROCTOR_COMMANDS.items()
}


class Sitting(NamedTuple):
    """Where a session stands."""

    session: str
    state: State
    design: str  # its name
    status: str
    why: str
    left_ms: int | None  # None if it has ended, or has no limit

    @property
    def name(self) -> str:
        return _name(self.state)


class Deed(NamedTuple):
    """One act of a proctor, as a page lists it."""

    what: str
    by: str
    at: str
    note: str | None
    whom: str = ""


def session_facts(store: Store, session: str, visitor: Visitor) -> dict[str, Any]:
    """Gather what `sitting.html` shows."""
    state = _state(store, session)
    sitting = _sitting(store, session, state, store.clock.heartbeats().now_ms)
    successor, ending = continuation_id(session), state.outcome
    is_continued = any(store.catalog.exist([successor])) or store.retired.has(successor)
    if ending is None:
        commands = ["resume" if {*state.pauses} - {*_PAUSES} else "pause"]
        commands += ["extend"] * (sitting.left_ms is not None)
        commands += ["take-back"] * (sitting.left_ms is not None and added_ms(state) > 0)
    else:
        can_go_on = ending.label is None and ending.reason in INTERRUPTIONS and not is_continued
        commands = ["continue"] * can_go_on
    return {
        "sitting": sitting,
        "commands": commands if "proctor" in visitor.scopes else [],
        "continues": next(iter(state.earlier_sessions), None),
        "continued_as": successor if is_continued else None,
        "deeds": [_deed(event, visitor.zone) for event in _acts(state)],
    }


def room_facts(store: Store, typed: str, zone: tzinfo) -> dict[str, Any]:
    """Gather what `room.html` shows: the open sessions, and those that ended lately."""
    require_room(store, room := room_name(typed))
    beats = store.clock.heartbeats()
    recent = Search(room=room, status="ended", since_ms=beats.time_ms - RECENT_MS)
    entries = chain(store.index.find(Search(room=room, status="open")), store.index.find(recent))
    found = list(dict.fromkeys(map(session_of, entries)))  # one may end between the two
    states = _states(store, found[:MOST_ROWS])
    ended = [session for session, state in states.items() if state.outcome]
    continued = set(compress(ended, store.catalog.exist(map(continuation_id, ended))))
    sittings = [
        _sitting(store, session, state, beats.now_ms)
        for session, state in states.items()
        if session not in continued
    ]
    counts = Counter(sitting.status for sitting in sittings)
    still_open = [sitting for sitting in sittings if not sitting.state.outcome]
    return {
        "room": room,
        "sittings": sorted(sittings, key=lambda each: (_in_order(each.name), each.session)),
        "counts": {status: counts[status] for status in _STATUSES if counts[status]},
        "running": sum(sitting.state.clock.is_running for sitting in sittings),
        "is_stopped": bool(store.rooms.stop_of(room)),
        "is_held": any(ROOM_SCOPE in each.state.pauses for each in still_open),
        "paused_designs": sorted({s.design for s in still_open if DESIGN_SCOPE in s.state.pauses}),
        "deeds": _latest_deeds(states.values(), zone),
        "unlisted": len(found) - len(states),
        "beats": beats,
    }


def rooms_in_use(store: Store) -> list[tuple[str, int, bool]]:
    """List each room that has open sessions, how many it has, and whether it has been stopped."""
    counts = dict(islice(store.index.rooms_in_use(), MOST_ROWS))
    starts = (state.started for state in _states(store, [*counts]).values())
    rooms = {start.room: counts[start.session] for start in starts if start and start.room}
    return [
        (room, rooms[room], bool(store.rooms.stop_of(room)))
        for room in sorted(rooms, key=_in_order)
    ]


def names_of(store: Store, sessions: list[str]) -> dict[str, str]:
    return {session: _name(state) for session, state in _states(store, sessions).items()}


def _name(state: State) -> str:
    assert state.started
    return state.started.reference or state.started.session


def _in_order(name: str) -> str:
    """Give a key that puts "desk 2" before "Desk 10"."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name.casefold())


def _sitting(store: Store, session: str, state: State, service_ms: int) -> Sitting:
    assert state.started
    design, clock = store.designs.get(state.started.design), state.clock
    time_ms = max(service_ms + clock.downtime_ms, clock.time_ms)
    left_ms = None if state.outcome else remaining_ms(design, state, time_ms)
    return Sitting(session, state, design.name, *_status(design, state, time_ms), left_ms)


def _status(design: Design, state: State, time_ms: int) -> tuple[str, str]:
    if ending := state.outcome:
        if gives_result(ending.label, ending.reason, design.cutscores):
            return "Finished", NO_RESULT["time-limit"] * (ending.reason == "time-limit")
        if state.adjustments.set_aside:
            return "No result", "it has been set aside"
        return "No result", NO_RESULT.get(ending.reason, "the test ended undecided")
    if state.pauses:
        return "Paused", " and ".join(_PAUSES.get(scope, "singly") for scope in state.pauses)
    if is_paused(state, time_ms):
        return "On a break", ""
    if (idle_ms := state.clock.at(time_ms).idle_ms) >= SILENCE_MS:
        return "Out of touch", f"no answer for {idle_ms // 60_000} min"
    return "Working", ""


def _acts(state: State) -> list[ProctorEvent]:
    """List what proctors have done to a sitting, latest first."""
    return [event for event in reversed(state.interventions) if isinstance(event, ProctorEvent)]


def _latest_deeds(states: Iterable[State], zone: tzinfo) -> list[Deed]:
    """List the last few acts in a room, each once however many sessions it reached."""
    first: dict[str, ProctorEvent] = {}
    reached = defaultdict(list)
    for state in states:
        for event in _acts(state):
            if event.request:  # which a latecomer's pause lacks
                first.setdefault(event.request, event)
                reached[event.request].append(_name(state))
            if isinstance(event, SessionContinued):  # the rest was done to another session
                break
    deeds = []
    for request in nlargest(MOST_DEEDS, first, key=lambda request: first[request].time_ms):
        names = sorted(reached[request], key=_in_order)
        whom = ", ".join(names) if len(names) <= MOST_NAMED else counted(len(names), "candidate")
        deeds.append(_deed(first[request], zone)._replace(whom=whom))
    return deeds


def _deed(event: ProctorEvent, zone: tzinfo) -> Deed:
    extra_ms, scope = getattr(event, "extra_ms", 0), getattr(event, "scope", OWN_SCOPE)
    what = "Time taken back" if extra_ms < 0 else _DONE[type(event)]
    what += f" {_PAUSES[scope]}" if scope in _PAUSES else ""
    what += f" ({'+' if extra_ms > 0 else '−'}{duration(abs(extra_ms))})" * bool(extra_ms)
    return Deed(what, event.by, local_time(event.time_ms, zone), event.note)


def _states(store: Store, sessions: list[str]) -> dict[str, State]:
    """Give the state of each session that can be read. Only one that has changed is read again."""
    states = {}
    for session, fingerprint in zip(sessions, store.catalog.fingerprints(sessions), strict=True):
        with suppress(CutscoreError):
            states[session] = _state_as_of(store, session, fingerprint)
    return states


@lru_cache(maxsize=4 * MOST_ROWS)
def _state_as_of(store: Store, session: str, fingerprint: int) -> State:
    return _state(store, session)


def _state(store: Store, session: str) -> State:
    (log,) = store.events.read([session])
    if not log.records:
        raise store.retired.not_found(session)
    if (state := replay(decode(all_records(log)))).started is None:
        raise CutscoreError("the session's log has no start; `cutscore audit` says what is wrong")
    return state
