"""The event store: one append-only, hash-chained log for each session."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from importlib.resources import files
from typing import Any, NamedTuple

from cutscore_schemas.batches import batched
from cutscore_schemas.session.events import Event, ResultAmended, SessionStarted, is_ending
from cutscore_schemas.stored.log import StoredLog, decode
from cutscore_workers.store import feed, index, keys, packing, tags, usage
from cutscore_workers.store.commands import (
    READ_BATCH,
    WORDS_AT_ONCE,
    Change,
    Commit,
    RedisClient,
    Word,
    Write,
    expecting,
    expecting_seal,
)
from cutscore_workers.store.designs import DesignStore
from cutscore_workers.store.removals import Archived, RetiredIds, returning
from cutscore_workers.store.rooms import Stop, expecting_stop
from cutscore_workers.store.service_clock import ClockMode, ClockTime, ServiceClock

_READ = (files(__package__) / "read.lua").read_text()

Tagged = tuple[StoredLog, bytes | None]  # with its tag, which only an open log has


class Append(NamedTuple):
    """Records to add to a log, provided that it still ends with the record `after`."""

    started: SessionStarted
    after: bytes  # b"" for a new log
    records: list[bytes]
    last: Event  # the event in the last of the records
    seal: bytes | None = None
    items: Sequence[str] = ()  # all that the session was given, to be counted if it has ended
    # The service time at which to check whether it is overdue. None: as before, or at once if new.
    deadline_ms: int | None = None
    tag: bytes | None = None  # of the new head, unless it is sealed
    sets: Sequence[str] = ()  # counted as `items` are
    continues: "Continued | None" = None
    amendments: Sequence[ResultAmended] = ()  # in its `seal`, when it is only indexed again
    is_paused: bool | None = None  # None: as before
    stop: Stop | None = None  # of its room, which must still be so if the log is new
    is_at_full_cap: bool = False  # counted if the log is new; see `admission_now`


class Continued(NamedTuple):
    """The session that a new log goes on from, which must not have been amended meanwhile."""

    session: str
    seal: bytes | None
    items: Sequence[str]
    sets: Sequence[str]


class NewAmendment(NamedTuple):
    """An amendment to store, provided that its session is as it was, and has not been continued."""

    started: SessionStarted
    last: Event  # of the log
    amendments: Sequence[ResultAmended]  # all of them, the new one last
    before: bytes  # what is stored as the seal
    after: bytes
    continuation: str  # the id that one would have
    archived: Archived | None = None  # where the session is, if it has left the store
    packed: Sequence[bytes] = ()  # and then its log, which comes back


class EventStore:
    """Appends to logs and reads them. `Catalog` lists them, and `Removals` takes them out."""

    def __init__(
        self, redis: RedisClient, commit: Commit, designs: DesignStore, retired: RetiredIds
    ) -> None:
        self._redis, self._commit, self._designs, self._retired = redis, commit, designs, retired

    def append(self, appends: Sequence[Append]) -> list[bool]:
        """Commit each whole, with its seal and index entries, or not at all. Say which were.

        No log is begun under an id that has been retired.
        """
        return self._commit(
            [Change(a.started.session, a.after, self._writes(a), not a.after) for a in appends]
        )

    def amend(self, amendments: Sequence[NewAmendment]) -> list[bool]:
        """Commit each whole, with its index entries and its place in the feed. Say which were."""
        with self._redis.pipeline(transaction=False) as reads:
            for amendment in amendments:  # only now, since the log may have been packed
                reads.lindex(keys.LOG + amendment.started.session, -1)
            held = zip(amendments, reads.execute(), strict=True)
        return self._commit([self._amending(amendment, last) for amendment, last in held])

    def load(self, session: str) -> list[Event]:
        """Read one session's events, and check their chain."""
        if records := next(self.read([session])).records:
            return list(decode(records))
        raise self._retired.not_found(session)

    def read(self, sessions: Iterable[str]) -> Iterator[StoredLog]:
        """Yield each session's records, unchecked, with its seal as it was at the same time."""
        for batch in batched(sessions, READ_BATCH):
            yield from (_unpacked(log) for log, _ in self.read_as_held(batch))

    def read_as_held(self, sessions: Sequence[str]) -> list[Tagged]:
        """Read logs with their tags, at one moment, without unpacking them."""
        offsets = [(session, 0) for session in sessions]
        return _tagged(offsets, self._redis.execute_command(*_reading(offsets)))

    def read_from(
        self,
        offsets: Sequence[tuple[str, int]],
        clock: ServiceClock,
        mode: ClockMode,
        sessions: Collection[str],
    ) -> tuple[list[Tagged], ClockTime]:
        """For each (session, n), read its log without the first n records; and then the clock.

        In that order, no log can know of more downtime than the reading does. Nothing is left of
        a packed log unless n is 0. One with no seal stays packed, since nothing can be added to it.
        The reading has the waits of `sessions`.
        """
        (held,), now = clock.read_after([_reading(offsets)], mode, sessions)
        logs = [(_unpacked(log) if log.seal else log, tag) for log, tag in _tagged(offsets, held)]
        return logs, now

    def _amending(self, amendment: NewAmendment, last_record: bytes | None) -> Change:
        started, last, amendments, before, after, continuation, archived, packed = amendment
        session, design = started.session, self._designs.get(started.design)
        writes = [
            expecting(None, "LINDEX", keys.LOG + continuation, 0),
            expecting(None, "HGET", keys.RETIRED, keys.retired_field(continuation)),
            *(returning(archived, packed) if archived else [expecting_seal(session, before)]),
            ("HSET", keys.SEALS, session, after),
            *index.listing(started, design, last, amendments),
            *usage.counting_amendment(started.design, amendments[-1]),
            feed.entering(session, "amendment"),
        ]
        return Change(session, b"" if archived else last_record or b"", writes)

    def _writes(self, append: Append) -> list[Write]:
        """List the commands that add the records, and keep what derives from the log in step."""
        started, after, records, last, seal, items, deadline_ms, tag, sets = append[:9]
        log = keys.LOG + started.session
        writes = [expecting_seal(*continued[:2])] if (continued := append.continues) else []
        if started.room is not None and not after:
            writes.append(expecting_stop(started.room, append.stop))
        if seal and not records:
            writes.append(expecting_seal(started.session, seal))
        for at in range(0, len(records), WORDS_AT_ONCE):
            writes.append(("RPUSH", log, *records[at : at + WORDS_AT_ONCE]))
        if has_ended := is_ending(last):
            writes.append(index.unscheduling(started.session))
        elif deadline_ms is not None or not after:
            writes.append(index.scheduling(started.session, deadline_ms or 0))
        if has_ended or not after or not records:
            design = self._designs.get(started.design)
            writes += index.listing(started, design, last, append.amendments)
        if append.is_paused is not None and not has_ended:
            writes.append(index.pausing(started, append.is_paused))
        if continued:
            writes += usage.counting_continuation(started.design, continued.items, continued.sets)
        elif not after:
            writes += usage.counting_start(started.design, append.is_at_full_cap)
        if records:
            writes += usage.counting_end(started.design, last, items, sets)
        if has_ended and records:
            writes.append(feed.entering(started.session, "ending"))
        if seal is not None:
            writes += ("HSET", keys.SEALS, started.session, seal), tags.untagging(started.session)
        elif tag is not None:
            writes.append(tags.tagging(started.session, tag))
        return writes


def _reading(offsets: Sequence[tuple[str, int]]) -> Write:
    words: list[Word] = [word for session, skipped in offsets for word in (session, skipped)]
    return "EVAL", _READ, 0, keys.LOG, keys.SEALS, keys.TAGS, *words


def _tagged(offsets: Sequence[tuple[str, int]], held: list[Any]) -> list[Tagged]:
    return [
        (StoredLog(session, records, seal), tag)
        for (session, _), records, seal, tag in zip(offsets, *held, strict=True)
    ]


def _unpacked(log: StoredLog) -> StoredLog:
    return log._replace(records=packing.unpack(log.records))
