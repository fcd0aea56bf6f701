"""Which sessions the store holds, and how each begins, without reading logs whole."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from cutscore_schemas.batches import batched
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.stored.log import decode
from cutscore_workers.store import index, keys, packing
from cutscore_workers.store.commands import RedisClient
from cutscore_workers.store.index import Search, SessionIndex


class Catalog:
    """Lists sessions, from the logs and seals themselves wherever a lost index would hide one."""

    def __init__(self, redis: RedisClient, index: SessionIndex) -> None:
        self._redis, self._index = redis, index

    def sessions(self, search: Search | None = None) -> Iterator[str]:
        """Yield ids, oldest first. With no search, end with any log that the index has lost."""
        yield from map(index.session_of, self._index.find(search or Search()))
        if search in (None, Search()):
            for batch in batched(self.scan(), index.PAGE):
                listed = self._redis.hmget(keys.LISTINGS, batch)
                yield from (s for s, entry in zip(batch, listed, strict=True) if entry is None)

    def only_sealed(self) -> Iterator[str]:
        """Yield the sessions of which nothing but the seal is left."""
        sealed = (name.decode() for name, _ in self._redis.hscan_iter(keys.SEALS, count=index.PAGE))
        for batch in batched(sealed, index.PAGE):
            for session, listed in zip(batch, self._redis.hmget(keys.LISTINGS, batch), strict=True):
                if listed is None and not self._redis.exists(keys.LOG + session):
                    yield session

    def started_for(self, reference: str) -> Iterator[str]:
        """Yield an examinee's sessions from the logs themselves, since an index may be lost."""
        for batch in batched(self.sessions(), index.PAGE):
            for session, first in zip(batch, self.first_records(batch), strict=True):
                if reference.encode() in first:
                    with suppress(CutscoreError):
                        if getattr(next(decode([first])), "reference", None) == reference:
                            yield session

    def exist(self, sessions: Iterable[str]) -> list[bool]:
        """Say of each session whether it has a log."""
        with self._redis.pipeline(transaction=False) as reads:
            for session in sessions:
                reads.exists(keys.LOG + session)
            return list(map(bool, reads.execute()))

    def has_trace(self, session: str) -> bool:
        """Say whether a session has a seal or an index entry. Deleting it leaves neither."""
        return any(self._redis.hexists(key, session) for key in (keys.SEALS, keys.LISTINGS))

    def first_records(self, sessions: Iterable[str]) -> list[bytes]:
        """Read each log's first record, which is empty if there is no such log."""
        return list(map(packing.first_record, self._records_at(0, sessions)))

    def fingerprints(self, sessions: Sequence[str]) -> list[int]:
        """Give, for each session, a number that changes when its log grows or it is amended."""
        seals = self._redis.hmget(keys.SEALS, sessions) if sessions else []
        return list(map(hash, zip(self._records_at(-1, sessions), seals, strict=True)))

    def last_times_ms(self, sessions: Iterable[str]) -> Iterator[int]:
        """Yield the time of each log's last event, unchecked. It is 0 if that cannot be read."""
        for batch in batched(sessions, index.PAGE):
            yield from map(packing.last_time_ms, self._records_at(-1, batch))

    def _records_at(self, place: int, sessions: Iterable[str]) -> list[bytes]:
        with self._redis.pipeline(transaction=False) as reads:
            for session in sessions:
                reads.lindex(keys.LOG + session, place)
            return [record or b"" for record in reads.execute()]

    def scan(self) -> Iterator[str]:
        """Yield the id of every log, in no order, and some perhaps twice."""
        for key in self._redis.scan_iter(keys.LOG + "*", count=index.PAGE):
            yield key.decode().removeprefix(keys.LOG)
