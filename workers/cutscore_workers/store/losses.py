"""Notice that the store has lost acknowledged writes, and refuse it until that is accepted.

A server starts without complaint from half of its file, or from an older one, and an older state
of a log is authentic too. So only a memory outside the store can show a loss. There are two:

- The *watermark* holds the time of the last commit. Each commit stores its time under the
  watermark's name, and is copied to the watermark before it is acknowledged. A store whose time is
  earlier has gone backwards. Whoever finds that notes it in the store, so that processes with other
  watermarks refuse it too.
- The *known lengths* show a single log that has been put back, while the rest of the store has not.

Every change to a log goes through `LossDetector.commit`, which checks and raises the watermark.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from secrets import token_hex
from typing import NamedTuple

from platformdirs import user_data_path
from redis import ResponseError

from cutscore_schemas.stored.log import Head
from cutscore_workers.errors import ForgedLogError, StoreBehindError
from cutscore_workers.store import keys
from cutscore_workers.store.commands import (
    Change,
    RedisClient,
    Word,
    server_time_us,
    write_even_if_full,
)
from cutscore_workers.store.connection import address_id, exchange, folder_of
from cutscore_workers.store.replication import Replication
from cutscore_workers.store.tags import TagKeys
from cutscore_workers.store.watermarks import FILE_NAME, FileWatermark, KnownLengths, Watermark

ACCEPTED = "accepted"  # in place of a watermark's name: the time up to which losses are accepted

TIME_BYTES = 8  # with which an acceptance begins

_COMMIT = (files(__package__) / "commit.lua").read_bytes()

log = logging.getLogger(__name__)


class Loss(NamedTuple):
    """What was written between two commit times, in microseconds, is gone."""

    held: int
    acknowledged: int

    def times(self) -> tuple[str | None, str]:
        """Return both times as text. The first is None if the store holds no commit at all."""
        return _timestamp(self.held) if self.held else None, _timestamp(self.acknowledged)

    def __str__(self) -> str:
        held, acknowledged = self.times()
        return (
            f"the store has gone backwards: it acknowledged writes until {acknowledged}, but holds "
            f"{f'none after {held}' if held else 'none of them'}. Put back its latest files, or "
            "go on without those writes with `cutscore accept-loss`"
        )


class LossDetector:
    """Compares the store's commit times with a watermark, and raises both with each commit."""

    def __init__(
        self,
        redis: RedisClient,
        watermark: Watermark | None = None,
        replication: Replication | None = None,
    ) -> None:
        """Without a watermark, only a loss that another process has noticed is refused."""
        self._redis = redis
        self.watermark, self.replication = watermark, replication or Replication(redis)

    def commit(self, changes: Sequence[Change]) -> list[bool]:
        """Make each change whose condition holds, and say which those were.

        It raises StoreBehindError on a store that has lost something. It returns only once no
        failover could undo the changes, and the watermark is not raised before that.
        """
        if not changes:
            return []
        words: list[Word] = []
        for session, after, writes, needs_unused_id in changes:
            words += (after, keys.retired_field(session) if needs_unused_id else b"", len(writes))
            for write in writes:
                words += (len(write), *write)
        return self._commit([keys.LOG + change.session for change in changes], words)

    def advance(self) -> None:
        """Commit nothing but the time, so that the loss of any earlier write would be noticed."""
        if self.watermark:
            self._commit([], [])

    def rollbacks(self, tag_keys: TagKeys, *, writes: bool = False) -> "Rollbacks":
        """Open this machine's memory of the logs' lengths, which lies beside the watermark."""
        path = None
        if (watermark := self.watermark) and watermark.path:
            path = watermark.path.with_name(f"lengths-{watermark.name}")
        return Rollbacks(self._redis, tag_keys, KnownLengths(path, writes=writes))

    def loss(self) -> Loss | None:
        """Find what has been lost and not accepted, by this watermark's account or another's."""
        # The watermark first, since a commit in between would put it ahead of what was read.
        due = {self.watermark.name: self.watermark.time_us()} if self.watermark else {}
        for name, missed in self._times(keys.MISSED_COMMITS).items():
            due[name] = max(due.get(name, 0), missed)
        held = self._times(keys.COMMIT_TIMES)
        spans = (Loss(max(held.get(name, 0), held.get(ACCEPTED, 0)), due[name]) for name in due)
        if losses := [span for span in spans if span.held < span.acknowledged]:
            return Loss(*map(max, zip(*losses, strict=True)))
        return None

    def require_whole(self) -> None:
        """Raise StoreBehindError if anything has been lost, and let every other process know."""
        term = self.replication.term()
        if loss := self.loss():
            self.replication.require_primary(term)  # one that was replaced lacks what followed
            if self.watermark:
                name, due = self.watermark.name, self.watermark.time_us()
                if due > int(self._redis.hget(keys.MISSED_COMMITS, name) or 0):
                    with suppress(ResponseError):  # a study or auditing worker may not write it
                        write_even_if_full(self._redis, [("HSET", keys.MISSED_COMMITS, name, due)])
            raise StoreBehindError(str(loss))

    def accept(self, loss: Loss) -> None:
        """Accept the loss of any commit so far, even one known only to an idle watermark."""
        until = max(server_time_us(self._redis), loss.acknowledged)
        accepting = [("HSET", keys.COMMIT_TIMES, ACCEPTED, until), ("DEL", keys.MISSED_COMMITS)]
        write_even_if_full(self._redis, accepting)

    def _commit(self, logs: list[str], words: list[Word]) -> list[bool]:
        watermark, term = self.watermark, self.replication.term()
        known: tuple[Word, Word] = (watermark.name, watermark.time_us()) if watermark else ("", 0)
        named = keys.COMMIT_TIMES, keys.MISSED_COMMITS, *([keys.RETIRED, *logs] if logs else [])
        command = "EVAL", _COMMIT, len(named), *named, *known, *words
        while not (reply := exchange(self._redis, [command])[0]):
            self.require_whole()  # passes only if the loss was accepted just now
        made, time_us = reply
        self.replication.confirm(term)
        if watermark:
            watermark.remember(time_us)
        return [*map(bool, made)]

    def _times(self, key: str) -> dict[str, int]:
        return {name.decode(): int(time_us) for name, time_us in self._redis.hgetall(key).items()}


def _timestamp(time_us: int) -> str:
    return datetime.fromtimestamp(time_us / 10**6, UTC).isoformat(timespec="milliseconds")


class Rollbacks:
    """Notices a log that is shorter than it has been, until a holder of the key accepts that."""

    def __init__(self, redis: RedisClient, tag_keys: TagKeys, lengths: KnownLengths) -> None:
        self._redis, self._keys, self.lengths = redis, tag_keys, lengths

    def check(self, session: str, head: Head, known: int) -> None:
        """Raise ForgedLogError if a log is shorter than its `known` length.

        That must have been looked up before the log was read, since it may have grown.
        """
        if head.length < known:
            self.notice_acceptance()
            if self.lengths.get(session) >= known:
                raise ForgedLogError(f"its log has {head.length} events, but has had {known}")

    def notice_acceptance(self) -> None:
        """Forget the lengths from before whatever a holder of the key has accepted since."""
        accepted_us = self._accepted_us()
        self.lengths.outdate(max(self._loss_us(), accepted_us))
        self.lengths.forget_outdated(accepted_us)

    def needs_acceptance(self) -> bool:
        """Say whether a loss has been accepted without the key, and not with it since."""
        return self._loss_us() > self._accepted_us()

    def accept(self, *, only_the_loss: bool = False) -> None:
        """Have the workers of every machine take the logs as they are now, or as a loss left them.

        A log that has grown since that loss, and then been put back, is in that case still refused.
        """
        loss_us = self._loss_us()
        time_us = loss_us if only_the_loss else max(server_time_us(self._redis), loss_us + 1)
        time = time_us.to_bytes(TIME_BYTES)
        signed = time + self._keys.tag_of(b"acceptance" + time)
        write_even_if_full(self._redis, [("SET", keys.ACCEPTANCE, signed)])

    def _loss_us(self) -> int:
        return int(self._redis.hget(keys.COMMIT_TIMES, ACCEPTED) or 0)

    def _accepted_us(self) -> int:
        stored = self._redis.get(keys.ACCEPTANCE) or b""
        time, tag = stored[:TIME_BYTES], stored[TIME_BYTES:]
        return int.from_bytes(time) if self._keys.has_tagged(b"acceptance" + time, tag) else 0


def find_watermark(
    redis: RedisClient, url: str, key: Path | None, *, writes: bool
) -> Watermark | None:
    """Open the store's file, which is made if this process `writes`.

    A data directory has its own. Another store's is in the key's folder, or failing that the
    user's. Its name has the store's address, so that a copy served elsewhere is another store, and
    its id, so that another store reached at the same address is not taken for this one.
    """
    if folder := folder_of(url):
        path = folder / FILE_NAME
        return FileWatermark(path, writes=writes) if writes or path.exists() else None

    folders = [*([key.parent] if key else []), user_data_path("cutscore")]
    stem = f"{FILE_NAME}-{address_id(url)}-"
    if not redis.exists(keys.STORE_ID):  # new, or emptied, or back to before it had an id
        for path in (path for folder in folders for path in folder.glob(stem + "*")):
            with suppress(PermissionError):
                if LossDetector(redis, watermark := FileWatermark(path, writes=False)).loss():
                    return watermark
        if writes:
            write_even_if_full(redis, [("SETNX", keys.STORE_ID, token_hex(8))])
    name = stem + sha256(redis.get(keys.STORE_ID) or b"").hexdigest()[:12]
    for path in sorted((folder / name for folder in folders), key=_is_absent):
        with suppress(OSError):
            return FileWatermark(path, writes=writes)
    if not writes:
        return None
    log.warning("%s cannot be written, so a loss is noticed only while this runs", folders[0])
    return Watermark()


def _is_absent(path: Path) -> bool:
    with suppress(PermissionError):
        return not path.exists()
    return True
