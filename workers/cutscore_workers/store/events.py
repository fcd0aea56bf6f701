"""The event store: one append-only, hash-chained log for each session."""

from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from cutscore_schemas.events import Classified, Event, SessionEnded, SessionStarted
from cutscore_schemas.log import Head, decode, head_after
from cutscore_workers.errors import NotFoundError
from cutscore_workers.store import index, keys
from cutscore_workers.store.designs import DesignStore
from cutscore_workers.store.index import Search, Write

READ_BATCH = 100  # sessions to a round trip
PUSH_BATCH = 1000  # records to a command, since Lua's stack is small

T = TypeVar("T")


class Append(NamedTuple):
    """Records to add to a log, provided that it still ends with the record `after`."""

    started: SessionStarted
    after: bytes  # b"" for a new log
    records: list[bytes]
    last: Event  # the event in the last of the records
    seal: bytes | None = None


class StoredLog(NamedTuple):
    session: str
    records: list[bytes]  # empty if the store has no such log
    seal: bytes | None


class EventStore:
    def __init__(self, redis: Any) -> None:
        self.redis = redis
        self.designs = DesignStore(redis)
        self._append = redis.register_script((files(__package__) / "append.lua").read_text())

    def append(self, appends: Sequence[Append]) -> list[bool]:
        """Commit each whole, with its seal and index entries, or not at all. Says which were."""
        logs = [keys.LOG + append.started.session for append in appends]
        words: list[str | bytes | int] = []
        for log, append in zip(logs, appends, strict=True):
            writes = self._writes(log, append)
            words += (append.after, len(writes))
            for write in writes:
                words += (len(write), *write)
        return [bool(appended) for appended in self._append(logs, words)] if appends else []

    def events(self, session: str) -> list[Event]:
        """One session's events, with the chain checked."""
        if records := self.redis.lrange(keys.LOG + session, 0, -1):
            return list(decode(records))
        raise NotFoundError(f"no session {session!r:.80}")

    def ends(self, sessions: Iterable[str]) -> Iterator[tuple[SessionStarted, Event]]:
        """The first and last event of each session that has a log."""
        with self.redis.pipeline() as transaction:
            for log in (keys.LOG + session for session in sessions):
                transaction.lrange(log, 0, 0).lrange(log, -2, -1).llen(log)
            found = transaction.execute()
        for first, tail, length in batched(found, 3):
            for started in decode(first):
                if isinstance(started, SessionStarted):
                    head = head_after(tail[:-1], Head(max(length - 2, 0)))
                    yield started, next(decode(tail[-1:], head))

    def read(self, sessions: Iterable[str]) -> Iterator[StoredLog]:
        """Raw records, unchecked, fetched in batches. A log and its seal are read at one time."""
        for batch in batched(sessions, READ_BATCH):
            yield from self.read_from([(session, 0) for session in batch])

    def read_from(self, places: Sequence[tuple[str, int]]) -> list[StoredLog]:
        """For each (session, n), its log without the first n records."""
        if not places:
            return []
        with self.redis.pipeline() as transaction:
            for session, skipped in places:
                transaction.lrange(keys.LOG + session, skipped, -1)
            transaction.hmget(keys.SEALS, [session for session, _ in places])
            *logs, seals = transaction.execute()
        return [
            StoredLog(session, records, seal)
            for (session, _), records, seal in zip(places, logs, seals, strict=True)
        ]

    def sessions(self, search: Search | None = None) -> Iterator[str]:
        """Ids, oldest first. With no search, these end with any log that the index has lost."""
        yield from map(index.session_of, index.find(self.redis, search or Search()))
        if search in (None, Search()):
            for batch in batched(self._scan(), index.PAGE):
                listed = self.redis.hmget(keys.LISTINGS, batch)
                yield from (s for s, entry in zip(batch, listed, strict=True) if entry is None)

    def count(self) -> int:
        return int(self.redis.zcard(keys.ALL_SESSIONS))

    def delete(self, sessions: Iterable[str]) -> int:
        """Remove every key and entry that mentions these sessions, and count the logs removed.

        The server's append-only file holds them until it is next rewritten.
        """
        deleted = 0
        for batch in batched(sessions, READ_BATCH):
            logs = [keys.LOG + session for session in batch]

            def remove(transaction: Any, batch: list[str] = batch, logs: list[str] = logs) -> None:
                listed = transaction.hmget(keys.LISTINGS, batch)
                transaction.multi()
                transaction.delete(*logs).hdel(keys.SEALS, *batch)
                for session, entry in zip(batch, listed, strict=True):
                    for write in index.unlisting(session, entry):
                        transaction.execute_command(*write)

            # Watched, since a session that ends meanwhile joins further indexes.
            deleted += self.redis.transaction(remove, *logs)[0]
        return deleted

    def reindex(self) -> int:
        """Index every log afresh, and count them. Safe while sessions are being delivered."""
        count = 0
        for log in self.read(self._scan()):
            events = list(decode(log.records))
            if events and isinstance(started := events[0], SessionStarted):
                # If the log has grown since, the append that ends it will index it.
                count += self.append([Append(started, log.records[-1], [], events[-1])])[0]
        return count

    def _scan(self) -> Iterator[str]:
        for key in self.redis.scan_iter(keys.LOG + "*", count=index.PAGE):
            yield key.decode().removeprefix(keys.LOG)

    def _writes(self, log: str, append: Append) -> list[Write]:
        started, after, records, last, seal = append
        writes: list[Write] = [("RPUSH", log, *some) for some in batched(records, PUSH_BATCH)]
        if not after or not records or isinstance(last, Classified | SessionEnded):
            writes += index.listing(started, self.designs.get(started.design).name, last)
        if seal is not None:
            writes.append(("HSET", keys.SEALS, started.session, seal))
        return writes


def batched(values: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(values)
    while batch := list(islice(remaining, size)):
        yield batch
