"""An API process's record of whom it has kept waiting or turned away, until the store has it.

It times each request on its own monotonic clock, and keeps that in step with service time by the
replies to its heartbeats. `store/waits.py` says what becomes of the record.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from cutscore_workers.store.waits import Kind

STALL_MS = 100  # between two ticks of the event loop, past which arrivals are dated from the first
SLOW_MS = 750  # a longer wait may have lasted a second for its sender, so all of it is given back
CATCH_UP_MS = 100  # in which the loop then reads what arrived meanwhile
LONGEST_HOLD_MS = 3500  # for which a request puts off time-outs; by then it has had a 503
GIVEN_UP_MS = 4000  # after which a reply may find nobody waiting, and so counts as a refusal
ROUNDING_MS = 2
MOST_UNREPORTED = 100_000
CAUSE_CHARACTERS = ID_CHARACTERS = 200
UNKNOWN_MS = 2**52  # later than any service time


@dataclass(slots=True, eq=False)
class Visit:
    """One request of a delivery platform, from its arrival until its reply."""

    session: str  # empty while that is not known
    is_read: bool
    arrived_ms: int  # on the monotonic clock
    since_ms: int  # the same, in service time
    is_uploading: bool = False


@dataclass(slots=True)
class _Unreported:
    since_ms: int
    until_ms: int
    cause: str
    report: int  # the number of the first that has it as it is now


class WaitRecorder:
    def __init__(self) -> None:
        self._visits: dict[Visit, None] = {}
        self._unreported: dict[tuple[str, Kind, int], _Unreported] = {}
        self._reports = self._acknowledged = 0
        # From the monotonic clock to service time, at least and at most. They differ by a round
        # trip, which may be slow, so a wait's start is dated by the first and its end by the other.
        self._offset_ms = self._most_offset_ms = UNKNOWN_MS
        self._recorded_ms = UNKNOWN_MS  # as the last reply gave it
        self._ticked_ms = self._stalled_ms = self._caught_up_ms = _now_ms()

    def tick(self) -> None:
        """Note that the event loop is running. Call it every few tens of milliseconds."""
        now_ms = _now_ms()
        if now_ms - self._ticked_ms > STALL_MS:
            self._stalled_ms, self._caught_up_ms = self._ticked_ms, now_ms + CATCH_UP_MS
        self._ticked_ms = now_ms

    def begin(self, session: str, is_read: bool) -> Visit:
        """Begin to time a request."""
        arrived_ms = self._arrival_ms()
        visit = Visit(session, is_read, arrived_ms, arrived_ms + self._offset_ms)
        self._visits[visit] = None
        return visit

    @contextmanager
    def uploading(self, visit: Visit) -> Iterator[None]:
        """Leave out the time that a body takes to arrive, or a slow sender would win time by it."""
        began_ms, visit.is_uploading = _now_ms(), True
        try:
            yield
        finally:
            taken_ms, visit.is_uploading = max(self._arrival_ms() - began_ms, 0), False
            visit.arrived_ms += taken_ms
            visit.since_ms += taken_ms

    def end(self, visit: Visit, refusal: str = "", *, is_trusted: bool = True) -> None:
        """Note that a request has its reply, and why if the service could not carry it out.

        A refusal counts even with no trusted token, since checking that may be what failed.
        """
        del self._visits[visit]
        if not (is_trusted or refusal):
            return
        now_ms, session, since_ms = _now_ms(), visit.session, visit.since_ms
        if now_ms - visit.arrived_ms > GIVEN_UP_MS:
            refusal = refusal or "a reply took so long that its platform may have given up on it"
        stretch = self._unreported.pop((session, "refused", 0), None) if self._unreported else None
        is_owed = refusal or stretch or now_ms - visit.arrived_ms > SLOW_MS
        if is_owed and _is_an_id(session) and len(self._unreported) < MOST_UNREPORTED:
            kind: Kind = "refused" if refusal else "slow"
            self._unreported[session, kind, 0 if refusal else visit.arrived_ms] = _Unreported(
                min(since_ms, stretch.since_ms) if stretch else since_ms,
                now_ms + self._most_offset_ms,
                refusal[:CAUSE_CHARACTERS],
                self._reports + 1,
            )

    @property
    def has_news(self) -> bool:
        """Whether there is a wait to report, and no report on its way."""
        return bool(self._unreported) and self._acknowledged == self._reports

    def count_refused(self) -> int:
        """Count the sessions that have been turned away since the last acknowledged report."""
        return sum(kind == "refused" for _, kind, _ in list(self._unreported))

    def report(self) -> dict[str, Any]:
        """Make the fields of a heartbeat. Its waits are sent again until one is acknowledged.

        A request that is already slow is reported as far as it has got, in case this process dies.
        """
        self._reports += 1
        now_ms = _now_ms()
        in_hand = [(v, now_ms - v.arrived_ms) for v in self._visits if not v.is_uploading]
        holding = (v.since_ms for v, ms in in_hand if SLOW_MS * v.is_read <= ms < LONGEST_HOLD_MS)
        so_far = [
            (visit.session, "slow", visit.since_ms, now_ms + self._offset_ms, "")
            for visit, ms in in_hand
            if ms > SLOW_MS and _is_an_id(visit.session)
        ]
        over = [
            (session, kind, wait.since_ms, wait.until_ms, wait.cause)
            for (session, kind, _), wait in self._unreported.items()
        ]
        return {
            "echo": (self._reports, now_ms),
            "is_first": not self._acknowledged,
            "reported_ms": min([self._arrival_ms() + self._offset_ms, *holding]),
            "waits": so_far + over,
        }

    def acknowledge(self, echo: tuple[int, int], service_ms: int, recorded_ms: int) -> None:
        """Take a worker's reply to a heartbeat, which it read at `service_ms`.

        No later outage can have begun before `recorded_ms`.
        """
        report, sent_ms = echo
        self._acknowledged = max(self._acknowledged, report)
        least_ms, self._most_offset_ms = service_ms - _now_ms(), service_ms - sent_ms
        if self._offset_ms <= self._most_offset_ms + ROUNDING_MS:
            self._offset_ms = max(self._offset_ms, least_ms)
        else:
            self._redate(self._offset_ms - least_ms, service_ms)
            self._offset_ms = least_ms
        self._recorded_ms = recorded_ms
        self._unreported = {key: w for key, w in self._unreported.items() if w.report > report}

    def _redate(self, stood_ms: int, service_ms: int) -> None:
        """Correct what was dated while service time stood still.

        It may have run on since, as in a stall that follows an outage, and no reply says for how
        long. So each wait is taken to have begun as early as it can have.
        """

        def earliest(since_ms: int) -> int:
            return min(since_ms, service_ms, max(since_ms - stood_ms, self._recorded_ms))

        for visit in self._visits:
            visit.since_ms = earliest(visit.since_ms)
        for wait in self._unreported.values():
            if (since_ms := earliest(wait.since_ms)) < min(wait.since_ms, service_ms):
                wait.report = self._reports + 1  # since the ledger has it as beginning later
            wait.since_ms = since_ms
            wait.until_ms = min(wait.until_ms, _now_ms() + self._most_offset_ms)

    def _arrival_ms(self) -> int:
        """Say when a request that is read now may have arrived: after a freeze, at its start."""
        if (now_ms := _now_ms()) - self._ticked_ms > STALL_MS:
            return self._ticked_ms
        return self._stalled_ms if now_ms < self._caught_up_ms else now_ms


def _is_an_id(text: str) -> bool:
    return 0 < len(text) <= ID_CHARACTERS and text.isprintable()


def _now_ms() -> int:
    return int(1000 * time.monotonic())
