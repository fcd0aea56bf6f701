"""The one clock that sessions run on: the store's, less the time in which nothing was served.

Each heartbeat shows that the service works. A long gap between two is an outage or a jump forward,
and a negative one a jump back. Either goes into a running total of downtime. A session catches up
with that total when it is next used, so an outage costs no write for each session.

What befalls one session alone is in `waits.py`, and is read with the time.
"""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from importlib.resources import files
from math import inf
from typing import Any, Literal, NamedTuple

import msgpack

from cutscore_schemas.batches import batched
from cutscore_workers.store import keys
from cutscore_workers.store.commands import RedisClient, Write, server_time_us, write_even_if_full
from cutscore_workers.store.connection import exchange
from cutscore_workers.store.index import PAGE, Search, SessionIndex, session_of
from cutscore_workers.store.waits import REPORT_MS, Ledger, Waits

HEARTBEAT_SECONDS = REPORT_MS / 1000
OUTAGE_MS = 2000  # a longer gap between heartbeats is downtime
RESTART_MS = 800  # so is this, if a new API process ends it: none can say who waited meanwhile
STALL_MS = 1250  # any longer one is an interruption, after which no time-out earns a category
WRITE_MS = 250  # each heartbeat that is written costs a sync to disk
FRESH_SECONDS = 0.05  # for which a heartbeat's reading is reused
UNWRITTEN_MS = WRITE_MS + 1000 * FRESH_SECONDS  # by which an event can follow the last heartbeat
KEPT_OUTAGES = 20

# The present, recorded as a heartbeat, which may be an API process's first; the present alone; or
# the time of the last heartbeat.
ClockMode = Literal["heartbeat", "first heartbeat", "peek", "last heartbeat"]

_HEARTBEAT = (files(__package__) / "heartbeat.lua").read_bytes()


class ClockTime(NamedTuple):
    """A time on the store's clock, and how much of the time before it was downtime."""

    time_ms: int
    downtime_ms: int  # in total, up to that time
    ledger: Ledger = Ledger()  # as it then stood

    @property
    def service_ms(self) -> int:
        """A time that passes only while the service works."""
        return self.time_ms - self.downtime_ms


class Outage(NamedTuple):
    began_ms: int
    length_ms: int  # negative if the store's clock jumped back


class Heartbeats(NamedTuple):
    """When the service last worked, and when it did not."""

    time_ms: int  # the present
    last_ms: int | None
    service_ms: int  # at that last heartbeat
    outages: list[Outage]  # those that are over, newest first

    @property
    def have_stopped(self) -> bool:
        return self.last_ms is None or self.time_ms - self.last_ms > OUTAGE_MS

    @property
    def now_ms(self) -> int:
        """The service time at present."""
        return self.service_ms + (0 if self.have_stopped else self.time_ms - (self.last_ms or 0))


class ServiceClock:
    def __init__(self, redis: RedisClient, index: SessionIndex, waits: Waits) -> None:
        self._redis, self._index, self._waits = redis, index, waits
        self._last_read, self._heartbeat_at = ClockTime(0, 0), -inf

    def read(self, mode: ClockMode, sessions: Collection[str] = ()) -> ClockTime:
        """Return the store's time, its downtime so far, and the waits of these sessions."""
        return self.read_after([], mode, sessions)[1]

    def read_unless_fresh(self, mode: ClockMode, sessions: Collection[str] = ()) -> ClockTime:
        """Do as `read` does, but reuse a heartbeat under 50 ms old, to save a round trip."""
        (time_ms, downtime_ms, ledger), age = self._last_read, time.monotonic() - self._heartbeat_at
        if mode == "heartbeat" and age < FRESH_SECONDS and self._waits.is_idle:
            return ClockTime(time_ms + int(1000 * age), downtime_ms, ledger)
        return self.read(mode, sessions)

    def read_after(
        self, commands: Sequence[Write], mode: ClockMode, sessions: Collection[str] = ()
    ) -> tuple[list[Any], ClockTime]:
        """Run commands and then read the clock, in one round trip. Return their replies too."""
        reading: Write = "HMGET", keys.CLOCK, "beat_ms", "downtime_ms"
        if mode != "last heartbeat":
            outage_ms = RESTART_MS if mode == "first heartbeat" else OUTAGE_MS
            limits = outage_ms, WRITE_MS, KEPT_OUTAGES, STALL_MS
            named = keys.CLOCK, keys.ALL_SESSIONS, keys.FEED
            reading = "EVAL", _HEARTBEAT, len(named), *named, int(mode != "peek"), *limits
        updating = self._waits.update_command(sessions, OUTAGE_MS)
        *replies, times, held = exchange(self._redis, [*commands, reading, updating])
        if not times or times[0] is None:
            self._start()
            return replies, self.read(mode, sessions)
        time_ms, downtime_ms = map(int, times)
        ledger = self._waits.ledger_from(held, time_ms - downtime_ms)
        self._last_read = ClockTime(time_ms, downtime_ms, ledger)
        self._heartbeat_at = time.monotonic() if mode == "heartbeat" else -inf
        return replies, self._last_read

    def note_restore(self) -> None:
        """Note that the store has been put back. `timekeeping.py` says what follows from that."""
        now_ms = self.read("peek").service_ms
        write_even_if_full(self._redis, [("HSET", keys.CLOCK, "restored_ms", now_ms)])

    def downtime_ms(self) -> int:
        """Read the total downtime as of the last heartbeat."""
        return int(self._redis.hget(keys.CLOCK, "downtime_ms") or 0)

    def heartbeats(self) -> Heartbeats:
        """Read when the service last worked, and its recent outages. This writes nothing."""
        with self._redis.pipeline(transaction=False) as reads:
            reads.hmget(keys.CLOCK, "beat_ms", "downtime_ms", "outages").time()
            (last, downtime, kept), (seconds, microseconds) = reads.execute()
        outages = [Outage(*map(int, each.split(b":"))) for each in (kept or b"").split()]
        time_ms, service_ms = seconds * 1000 + microseconds // 1000, int(last or 0)
        return Heartbeats(time_ms, last and int(last), service_ms - int(downtime or 0), outages)

    def _start(self) -> None:
        """Record a store's first heartbeat. One from 0.1.0 last worked at its newest event."""
        now_ms = server_time_us(self._redis) // 1000
        # 0.1.0 went by its workers' clocks. One that ran fast must not pass for a jump back.
        beat_ms = max((ms for ms in self._last_events_ms() if ms <= now_ms), default=now_ms)
        first = {"beat_ms": beat_ms, "downtime_ms": 0}
        write_even_if_full(self._redis, [("HSETNX", keys.CLOCK, *field) for field in first.items()])

    def _last_events_ms(self) -> Iterator[int]:
        for entries in batched(self._index.find(Search(status="open")), PAGE):
            with self._redis.pipeline(transaction=False) as reads:
                for entry in entries:
                    reads.lindex(keys.LOG + session_of(entry), -1)
                records = reads.execute()
            for record in records:
                with suppress(ValueError, TypeError, LookupError):  # audit reports a broken log
                    yield int(msgpack.unpackb(record)[-1]["time_ms"])
