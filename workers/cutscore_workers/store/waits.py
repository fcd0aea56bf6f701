"""The ledger of waits: time that the service owes to single sessions, until their logs have it.

Only an API process knows how long it kept an examinee waiting, or that it turned one away. It
reports that with each heartbeat, and says up to when it has reported everything. A worker enters a
wait in the session's log when it next serves the session, and then settles it here. The ledger
needs no key and no design, so it also holds for a session that no worker can serve.

A process that is lost takes with it what it had not reported. Anyone may have been waiting then, so
that span is owed to every session. So is the moment before the store was last loaded, since it may
have been put back to before a wait was reported.

All times are service times, so no wait overlaps an outage.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from importlib.resources import files
from math import inf
from typing import Any, Literal, NamedTuple, cast

from cutscore_schemas.session.events import Span
from cutscore_workers.store import keys
from cutscore_workers.store.commands import RedisClient, Word, Write

REPORT_MS = 500  # between an API process's reports, which are its heartbeats
RETURN_MS = 30_000  # after a refusal, in which the platform is expected to try again
LATE_MS = 1500  # by which a reporter is behind before anyone asks whether it has gone
SILENT_MS = 5000  # by which one is behind before that is an interruption, and shows as trouble
LOST_MS = 600_000  # and before a time-out stops waiting for what it may have to report
PRUNED_LINES = 50  # that each report looks over
KEPT_SPANS = 20  # that lost reporters left unreported
LATE_START_MS = 3_600_000  # after a restore, in which a start may be a repeat of one that it lost

_UPDATE = (files(__package__) / "waits.lua").read_bytes()

# A reply that took long; a stretch of refusals, which may still go on; the time from a worker's
# first failure to serve a session until its last; or that in which its platform knew more than its
# log, for which nothing is owed. For the last two, the session need not be open.
Kind = Literal["slow", "refused", "stuck", "ahead"]


class Wait(NamedTuple):
    session: str
    kind: Kind
    since_ms: int
    until_ms: int  # of a stretch, its last refusal
    cause: str = ""  # why the session was not served

    @classmethod
    def from_line(cls, line: bytes) -> "Wait":
        session, kind, since_ms, until_ms, cause = line.decode().split("\n", 4)
        return cls(session, cast(Kind, kind), int(since_ms), int(until_ms), cause)


class Ledger(NamedTuple):
    """What a reading of the ledger found."""

    waits: Mapping[str, Sequence[Wait]] = {}  # of the sessions that were asked about
    reported_ms: float = inf  # no wait that began before this is still to be reported
    interrupted_ms: float = -inf  # when a part of the service last failed or started
    reporters: Mapping[str, float] = {}  # each API process, and how far it has reported
    recorded_ms: int = 0  # the last heartbeat that was written, from which any outage will count
    restored_ms: float = -inf  # when the store was last known to have been put back
    loaded_ms: float = -inf  # when it last started from a disk, if it had had any session
    unreported: Sequence[Span] = ()  # from each lost reporter's last report, newest first
    ahead: Collection[str] = ()  # those asked about whose platforms knew more than their logs
    booted_ms: float = -inf  # when the store last started, even with no session


class Trouble(NamedTuple):
    """What is not being served, although the service as a whole may be."""

    sessions: Counter[str]  # how many are waiting to be served again, by cause
    silent_reporters: int  # API processes that are connected, but have stopped reporting


def forgetting(session: str) -> Write:
    """Return the write that takes all of a session's lines out of the ledger."""
    return "ZREMRANGEBYLEX", keys.WAITS, f"[{session}\n", f"({session}\v"


class Waits:
    """Changes are held until the clock is next read, whose round trip they share."""

    def __init__(self, redis: RedisClient) -> None:
        self._redis = redis
        self._steps: list[Word] = []
        self._lines = 0

    @property
    def is_idle(self) -> bool:
        """Whether the ledger was empty when it was last read, and no change is being held."""
        return not (self._lines or self._steps)

    def add(self, waits: Iterable[Sequence[Word]]) -> None:
        """Enter waits, unless their time is owed to no open session. Entering one twice is safe."""
        for wait in waits:
            self._step("add", *wait)

    def settle(self, waits: Iterable[Wait]) -> None:
        """Remove waits that are in their sessions' logs. A stretch that has grown since stays."""
        for wait in waits:
            self._step("settle", "\n".join(map(str, wait)))

    def note_report(self, reporter: str, reported_ms: int) -> None:
        """Note how far an API process has reported. Its first report is an interruption."""
        self._step("report", reporter, reported_ms)

    def note_interruption(self) -> None:
        self._step("interrupt")

    def forget_departed(self, reporters: Mapping[str, float], now_ms: int) -> None:
        """Stop waiting for any that is late, and no longer listens on the channel that names it."""
        late = [reporter for reporter, ms in reporters.items() if ms < now_ms - LATE_MS]
        for reporter, listeners in self._redis.pubsub_numsub(*late) if late else ():
            if not listeners:
                self._step("forget", reporter)

    def trouble(self, now_ms: int) -> Trouble:
        """Sum up the ledger at this service time. This writes nothing."""
        waits = map(Wait.from_line, self._redis.zrange(keys.WAITS, 0, -1))
        causes = {wait.session: wait.cause for wait in reversed([*waits]) if wait.cause}
        silent = self._redis.zrangebyscore(keys.REPORTERS, "-inf", f"({now_ms - SILENT_MS}", 0, -1)
        return Trouble(Counter(causes.values()), len(silent))

    def update_command(self, sessions: Collection[str], outage_ms: int) -> Write:
        """Make the command that stores the changes, and reads the waits of these sessions."""
        named = keys.WAITS, keys.REPORTERS, keys.DEADLINES, keys.CLOCK, keys.NOTHING
        limits = outage_ms, RETURN_MS, SILENT_MS, PRUNED_LINES, KEPT_SPANS, LATE_START_MS
        reads = (word for session in sessions for word in ("read", "1", session))
        steps, self._steps = self._steps, []
        return "EVAL", _UPDATE, len(named), *named, *limits, *steps, *reads

    def ledger_from(self, reply: list[Any], now_ms: int) -> Ledger:
        """Read the reply to that command.

        A silent reporter may be frozen with requests in hand. That is an interruption for as long
        as it lasts, since nobody can tell whose they are.
        """
        self._lines, interrupted, times, lines, recorded_ms, *starts, lost = reply
        restored_ms, loaded_ms, booted_ms = (float(ms or -inf) for ms in starts)
        spans = [(int(since), int(until)) for since, until in re.findall(rb"(\S+):(\S+)", lost)]
        if loaded_ms > -inf:
            spans.append((int(loaded_ms) - REPORT_MS, int(loaded_ms)))
        waits: dict[str, list[Wait]] = {}
        ahead = set()
        for wait in map(Wait.from_line, lines):
            if wait.kind == "ahead":
                ahead.add(wait.session)
            else:
                waits.setdefault(wait.session, []).append(wait)
        reported = dict(zip(map(bytes.decode, times[::2]), map(float, times[1::2]), strict=True))
        is_any_silent = any(ms < now_ms - SILENT_MS for ms in reported.values())
        return Ledger(
            waits,
            min((ms for ms in reported.values() if ms >= now_ms - LOST_MS), default=inf),
            inf if is_any_silent else float(interrupted or -inf),
            reported,
            recorded_ms,
            restored_ms,
            loaded_ms,
            sorted(spans, key=lambda span: -span[1]),
            ahead,
            booted_ms,
        )

    def _step(self, name: str, *words: Word) -> None:
        self._steps += name, len(words), *words
