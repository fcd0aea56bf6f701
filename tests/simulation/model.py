"""What really happened in a run: what people sent and were told, and what the store was given.

The model only keeps facts, on the simulation's own clock. `invariants.py` judges them after each
write to a log and each reply. Of the service's code it uses only the reading of a stored log.
"""

from contextlib import contextmanager
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from cutscore.state import INITIAL, State, replay
from cutscore_schemas.stored.amendments import unpack_seals
from cutscore_schemas.stored.log import EMPTY, decode, head_after
from cutscore_workers.store import keys
from cutscore_workers.store.packing import is_packed
from tests.simulation import invariants
from tests.simulation.scheduler import now, scheduler, sleep

WATCH_SECONDS = 0.25
_LOG, _SEALS = keys.LOG.encode(), keys.SEALS.encode()


@dataclass
class Attempt:
    """One request, from its arrival until its reply left or its sender gave up."""

    began: float
    ended: float = inf
    is_failure: bool = False
    api: object = field(default=None, repr=False)  # the process that took it

    def end(self, is_failure):
        if self.ended == inf:
            self.ended, self.is_failure = now(), is_failure


@dataclass
class Pause:
    """A proctor's pause, and the resumption that answers it."""

    sessions: list[str]  # not their continuations, which a proctor starts on purpose
    sent: float
    acknowledged: float = inf
    resumption_sent: float = inf


class Entry(NamedTuple):
    """An event in a log, with the state after it, and when and by which process it was written."""

    event: object
    state: State
    at: float
    by: object


class Result(NamedTuple):
    """A category that has left the service."""

    label: str
    answers: frozenset
    at: float


@dataclass(eq=False)
class Sitting:
    """One attempt at an exam, as its platform knows it."""

    name: str
    reference: str
    design: str
    began: float
    earlier: "Sitting | None" = None  # the one whose items it is not to be given
    room: str | None = None
    session: str | None = None  # the first, once the platform has been told
    attempts: list[Attempt] = field(default_factory=list)
    answers: dict = field(default_factory=dict)  # position: item, score, and when it was sent
    lost: set[int] = field(default_factory=set)  # the positions of those that a restore has lost
    results: list[Result] = field(default_factory=list)
    pauses: list[Pause] = field(default_factory=list)
    refusal: str = ""  # of a request that was in order
    obstructed: list[float] = field(default_factory=list)  # times when it could not be served
    only_forged: list[float] = field(default_factory=list)  # those with no cause but a forgery


class Model:
    def __init__(self, world):
        self.world, self.sittings = world, []
        self.logs, self.reused = {}, set()  # by session
        self.removed = {}  # session: when it left the store
        self.forged = {}  # session: since when
        self.last_used = {}  # key: when the store last ran a command on it
        self.amendments = {}  # session: its events, and when each was stored
        self.ever_amended = set()  # sessions, even if a restore has undone that
        self.stops = []  # each room that was stopped, with the pause
        self.restores = []  # their times
        self.losses = []  # the times of those that lost an acknowledged answer, and showed it
        self.unaccepted_loss, self._lost = False, []
        self._accepted_losses = 0  # how many of `losses` no later snapshot can undo
        self.disturbances = []  # spans in which the service as a whole may have been in trouble
        self.skew = 0.0  # by which promoted replicas' clocks were ahead, which is no wait
        self.collector = None  # of results, from the feed
        self.erasures = []  # the reference, when the command began, and what it printed
        self.revocations = []  # the token, and when the command began
        self.forgotten_until = 0.0  # when every file was last put back, tombstones and all
        self.log_lines = []  # the service's own, each with its time
        self._heads, self._continued_as = {}, {}

    def sessions_of(self, sitting):
        sessions = [sitting.session] if sitting.session in self.logs else []
        while sessions and sessions[-1] in self._continued_as:
            sessions.append(self._continued_as[sessions[-1]])
        return sessions

    def log_of(self, sitting):
        """Return the entries of a sitting's latest session, even if that has left the store."""
        sessions = self.sessions_of(sitting)
        return self.logs[sessions[-1]] if sessions else []

    def open_sessions(self):
        logs = ((session, log) for session, log in self.logs.items() if session not in self.removed)
        return [session for session, log in logs if not log[-1].state.outcome]

    def result_of(self, session):
        """Return a session's result of record, if it has ended."""
        amendments = [event for event, _ in self.amendments.get(session, ())]
        return replay(amendments, self.logs[session][-1].state).outcome

    def check(self, sitting):
        if log := self.log_of(sitting):
            invariants.check("step", self, sitting, log)

    # What the store tells it

    def used(self, key):
        self.last_used[key] = now()

    def written(self, writes):
        changed = self._read(writes)
        for sitting in self.sittings if changed else ():
            if not changed.isdisjoint(self.sessions_of(sitting)):
                self.check(sitting)

    def reloaded(self, history):
        self.logs, self.removed, self.forged, self.amendments = {}, {}, {}, {}
        self._heads, self._continued_as = {}, {}
        self._read(history)

    def _read(self, writes):
        changed = set()
        for at, by, (command, key, *records) in writes:
            if key.startswith(_LOG):
                changed.add(session := key.removeprefix(_LOG).decode())
                if command == b"DEL":
                    self.removed[session] = at
                elif is_packed(records[0]):
                    self.removed.pop(session, None)
                else:
                    self._append(session, records, at, by)
            elif (command, key) == (b"HSET", _SEALS):
                changed.add(session := records[0].decode())
                self._amend(session, unpack_seals(records[1]).records, at)
        return changed

    def _amend(self, session, records, at):
        events, known = (
            list(decode(records, self._heads[session])),
            self.amendments.get(session, []),
        )
        if events[: len(known)] != [event for event, _ in known]:
            raise invariants.Violation(10, "amendments_are_kept", f"session {session[:6]} lost one")
        if new := events[len(known) :]:
            self.amendments[session] = known + [(event, at) for event in new]
            self.ever_amended.add(session)

    def _append(self, session, records, at, by):
        if session in self.removed:
            self.reused.add(session)
            return
        log, head = self.logs.setdefault(session, []), self._heads.get(session, EMPTY)
        with invariants.unbroken(session):
            events = list(decode(records, head))
        self._heads[session] = head_after(records, head)
        for event in events:
            log.append(Entry(event, replay([event], log[-1].state if log else INITIAL), at, by))
        if head is EMPTY and (earlier := log[-1].state.earlier_sessions):
            self._continued_as[earlier[0]] = session
            for n, first in enumerate(self.logs[earlier[0]]):  # of which these are copies
                log[n] = log[n]._replace(at=first.at)

    # What the world tells it

    def restored(self, is_noticeable):
        """Excuse the answers that a restore has lost. If any file remembers them, it must show."""
        self.restores.append(now())
        self.disturbances.append([0, now()])
        due = self._lost if self.unaccepted_loss else []  # which a later snapshot may bring back
        due += ((sitting, position) for sitting in self.sittings for position in sitting.answers)
        self._lost = [answer for answer in due if self._lacks(*answer)]
        if not self.unaccepted_loss:
            self._accepted_losses = len(self.losses)
        elif not self._lost:  # it has, before anyone was served without them
            del self.losses[self._accepted_losses :]
        self.unaccepted_loss = is_noticeable and bool(self._lost)
        self.losses += [now()] if self.unaccepted_loss else []
        for sitting, position in self._lost:
            sitting.answers.pop(position, None)
            sitting.lost.add(position)
        self.stops = []
        for sitting in self.sittings:
            sitting.pauses = []

    def _lacks(self, sitting, position):
        """An answer that a board has made void is still in the log, and so is not lost."""
        return all(position != at for at, _, _ in invariants.answers_in(self.log_of(sitting)))

    def is_restored_since(self, time):
        return any(restore >= time for restore in self.restores)

    def forgery_undone(self, sitting, session, since):
        """Forget a forgery that met no request and no read, since that run is one without it."""
        is_read = self.last_used.get(_LOG + session.encode(), 0) >= since
        if not is_read and all(attempt.ended < since for attempt in sitting.attempts):
            unseen = {time for time in sitting.only_forged if time >= since}
            sitting.obstructed = [time for time in sitting.obstructed if time not in unseen]

    def exited(self, process):
        if not self.restores:
            scheduler.after(0, invariants.check, "exit", self, process)

    def logged(self, record):
        self.log_lines.append((now(), record))
        if record.exc_info:  # raised outside the service, which would catch it
            scheduler.after(0, _raise, record.exc_info[1])

    @contextmanager
    def disturbance(self):
        self.disturbances.append(span := [now(), inf])
        yield
        span[1] = now()

    def watch(self):
        """Keep noting which sittings could not be served if they asked."""
        while True:
            if self.is_down():
                self.disturbances.append([now(), now()])
            for sitting in self.sittings:
                if self.is_obstructed(sitting):
                    sitting.obstructed.append(now())
                    if not self.is_obstructed(sitting, by_forgery=False):
                        sitting.only_forged.append(now())
            sleep(WATCH_SECONDS)

    def is_down(self):
        world, server = self.world, self.world.server
        is_stalled = now() < max(server.stalled_until, server.replica_stalled_until)
        if not server.is_up or is_stalled or server.fullness >= 1 or self.unaccepted_loss:
            return True
        return not (self._running(world.apis) and self._running(world.workers))

    def is_obstructed(self, sitting, by_forgery=True):
        if self.is_down():
            return True
        if not (log := self.log_of(sitting)) or log[-1].state.outcome:
            return False
        revision, rotations = log[0].event.revision, log[-1].by.rotations
        workers = self._running(self.world.workers)
        can_serve = any(w.release >= revision and w.rotations >= rotations for w in workers)
        return not can_serve or (by_forgery and log[0].event.session in self.forged)

    def _running(self, names):
        return [process for process in self.world.serving(names) if now() >= process.frozen_until]


def _raise(error):
    raise error
