"""Sessions that leave the store: deleting them, what is kept of them, and the record of that.

An id that has left is retired, and never used again. It is kept as a hash. An archived session
also leaves a note of where it went, and of its items, so that a retake can avoid them.

An erasure must name every file that holds the examinee. So a file is noted before any session is
written to it, and stays noted unless each of its sessions comes to have a note of its own.
"""

import json
import random
import re
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from io import BytesIO
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import msgpack

from cutscore.wording import printable, timestamp
from cutscore_schemas.batches import batched
from cutscore_schemas.errors import ConflictError
from cutscore_workers.clock import now_ms
from cutscore_workers.errors import NotFoundError
from cutscore_workers.store import index, keys, tags, waits
from cutscore_workers.store.commands import (
    READ_BATCH,
    WORDS_AT_ONCE,
    Change,
    Commit,
    RedisClient,
    Write,
    expecting,
    expecting_seal,
    write_even_if_full,
)

REMOVAL_FORMAT = 1
ERASED = b""  # in place of a note of an archive
NAMED_SECONDS = 7 * 86_400
SUBSCRIBE_SECONDS = 30
LONGEST_PAUSE_SECONDS = 0.2  # between attempts to become the sole archiver


class Archived(NamedTuple):
    """Where a session has gone."""

    session: str
    started_ms: int
    file: str  # the archive's name when it was made or registered
    sha256: bytes  # of that file
    progress_ms: float | None = None  # see `continuation.progress_ms`; 0.2.0 did not note it

    @property
    def note(self) -> bytes:
        """What the store holds of it."""
        note: bytes = msgpack.packb([fact for fact in self[1:] if fact is not None])
        return note

    def __str__(self) -> str:
        return f"the archive {self.file} (SHA-256 {self.sha256.hex()})"


class RetiredIds:
    """What the store still knows of the sessions that have left it."""

    def __init__(self, redis: RedisClient) -> None:
        self._redis = redis

    def has(self, session: str) -> bool:
        return self._redis.hexists(keys.RETIRED, keys.retired_field(session))

    def archived(self, sessions: Sequence[str]) -> list[Archived]:
        """Say where each of these sessions is, leaving out those that were not archived."""
        fields = [*map(keys.retired_field, sessions)]
        notes = self._redis.hmget(keys.RETIRED, fields) if fields else []
        found = zip(sessions, notes, strict=True)
        return [Archived(session, *msgpack.unpackb(note)) for session, note in found if note]

    def archived_for(self, reference: str) -> list[Archived]:
        """List an examinee's archived sessions, oldest first."""
        sessions = dict.fromkeys(self._appended(keys.archived(reference)))
        return sorted(self.archived([*sessions]), key=lambda found: found.started_ms)

    def items_given(self, reference: str) -> set[str]:
        """Return the items of an examinee's archived sessions."""
        return {item for items in self._appended(keys.archived_items(reference)) for item in items}

    def not_found(self, session: str) -> NotFoundError:
        """Make the error for a session that has no log, which says where it is if that is known."""
        for archived in self.archived([session]):
            return NotFoundError(f"session {session!r:.80} has been moved to {archived}")
        return NotFoundError(f"no session {session!r:.80}")

    def knows(self, reference: str) -> bool:
        """Say whether there is anything of an examinee to `forget`."""
        return bool(
            self._redis.exists(keys.archived_items(reference)) or self.archived_for(reference)
        )

    def forget(self, reference: str) -> None:
        """Leave nothing of an examinee's archived sessions but that their ids were used.

        `archives_of_forgotten` goes on naming their archives, for an erasure that is repeated.
        """
        self._forget(keys.hashed(reference))

    def forget_ids(self, fields: Collection[bytes]) -> None:
        """Do the same for whoever had these ids, given as fields of RETIRED, and retire them."""
        if any(self._redis.hmget(keys.RETIRED, [*fields])):
            for key in map(bytes.decode, self._redis.scan_iter(keys.ARCHIVED + "*", index.PAGE)):
                if any(keys.retired_field(session) in fields for session in self._appended(key)):
                    self._forget(key.removeprefix(keys.ARCHIVED))
        for some in batched(fields, WORDS_AT_ONCE):
            write_even_if_full(self._redis, [("HSET", keys.RETIRED, f, ERASED) for f in some])

    def not_erased(self, hashes: Collection[str]) -> set[str]:
        """Find which of these hashes of ids are not retired as erased."""
        fields = [*map(keys.retired_field_of_hash, hashes)]
        fates = self._redis.hmget(keys.RETIRED, fields) if fields else []
        return {hashed for hashed, fate in zip(hashes, fates, strict=True) if fate != ERASED}

    def archives_of_forgotten(self, reference: str) -> list[str]:
        return sorted(map(bytes.decode, self._redis.smembers(keys.unerased(reference))))

    def note_erased(self, reference: str) -> None:
        """Let those names go, but not at once, since the command may yet fail to report them."""
        self._redis.expire(keys.unerased(reference), NAMED_SECONDS)

    def _forget(self, hashed: str) -> None:
        sessions, names = keys.ARCHIVED + hashed, keys.UNERASED + hashed[: keys.UNERASED_DIGITS]
        erasing: list[Write] = [("DEL", keys.ARCHIVED_ITEMS + hashed, sessions)]
        for archived in self.archived([*self._appended(sessions)]):
            erasing.append(("HSET", keys.RETIRED, keys.retired_field(archived.session), ERASED))
            erasing.append(("SADD", names, str(archived)))
        write_even_if_full(self._redis, [*erasing, ("PERSIST", names)])

    def _appended(self, key: str) -> Iterable[Any]:
        """Read the values that were appended to a string. A set takes six times the memory."""
        return list(msgpack.Unpacker(BytesIO(self._redis.get(key) or b"")))


class Removals:
    """Takes sessions out, and keeps a JSON record of each archiving, erasure and accepted loss."""

    def __init__(self, redis: RedisClient, commit: Commit) -> None:
        self._redis, self._commit = redis, commit

    def record(self, action: str, sessions: int | None, **facts: Any) -> None:
        """Record a removal, even in a full store. Call it first, so that none goes unrecorded."""
        now = timestamp(now_ms())
        entry = {"format": REMOVAL_FORMAT, "action": action, "time": now, "sessions": sessions}
        write_even_if_full(self._redis, [("RPUSH", keys.REMOVALS, json.dumps(entry | facts))])

    def read(self) -> list[str]:
        """List the record of every removal, oldest first."""
        return [document.decode() for document in self._redis.lrange(keys.REMOVALS, 0, -1)]

    def archives(self) -> list[str]:
        """Name the files that sessions have been moved to, oldest first."""
        removals = map(json.loads, self.read())
        return [removal["file"] for removal in removals if removal["action"] == "archive"]

    def erased_hashes(self) -> set[str]:
        """Return the SHA-256, in hex, of the id of each session whose erasure is on record."""
        removals = map(json.loads, self.read())
        return {hashed for removal in removals for hashed in removal.get("session_hashes", ())}

    def note_copy(self, kind: str, path: Path) -> str:
        """Note a file before sessions are written to it, and return its entry in `copies`."""
        copy = f"the {kind} {printable(str(path.absolute()))} of {timestamp(now_ms())}"
        self.note_copies([copy])
        return copy

    def note_copies(self, copies: Iterable[str]) -> None:
        write_even_if_full(self._redis, [("SADD", keys.COPIES, copy) for copy in copies])

    def note_listed(self, copy: str) -> None:
        """Drop a file from `copies`, now that each session in it has a note that names it."""
        write_even_if_full(self._redis, [("SREM", keys.COPIES, copy)])

    def note_deleted(self, path: Path) -> None:
        """Drop a file from `copies`, on an operator's word that it is gone, and record that."""
        name = printable(str(path.absolute()))
        if not (gone := [copy for copy in self.copies() if f" {name} of " in copy]):
            raise NotFoundError(f"{name}: is no backup or unfinished archive that `erase` names")
        if path.exists():
            raise ConflictError(f"{name}: still exists. Delete it first")
        self.record("deleted-copy", None, file=name)
        write_even_if_full(self._redis, [("SREM", keys.COPIES, *gone)])

    def copies(self) -> list[str]:
        """Name the files that may hold anyone, since the store has no list of their sessions."""
        return sorted(map(bytes.decode, self._redis.smembers(keys.COPIES)))

    def discard_results(self) -> None:
        """Delete what auditing workers have read from logs. Whoever awaits it reads them again."""
        for key in self._redis.scan_iter(keys.SHARD_RESULT + "*", count=index.PAGE):
            self._redis.delete(key.decode())

    def delete(
        self,
        sessions: Iterable[str],
        leaving: Mapping[str, list[Write]] = {},
        seals: Mapping[str, bytes | None] = {},
    ) -> int:
        """Remove all that mentions these sessions, retire their ids, and count the logs removed.

        `leaving` holds writes to make with a log's removal, which a full store takes too. A session
        with another seal than the one in `seals` stays, since it has been amended since.
        The server's append-only file holds the logs until it is next rewritten.
        """
        deleted = 0
        for batch in batched(sessions, READ_BATCH):
            while batch:  # again for any that grew meanwhile, and may have joined other indexes
                with self._redis.pipeline(transaction=False) as reads:
                    for session in batch:
                        reads.lindex(keys.LOG + session, -1)
                    reads.hmget(keys.SEALS, batch).hmget(keys.LISTINGS, batch)
                    *last_records, sealed, listings = reads.execute()
                changes = []
                for session, last, seal, listed in zip(
                    batch, last_records, sealed, listings, strict=True
                ):
                    if seals.get(session, seal) == seal:
                        writes = [expecting_seal(session, seal), *_deletion(session, listed)]
                        writes += leaving.get(session, []) if last else []
                        changes.append(Change(session, last or b"", writes))
                done = self._commit(changes)
                deleted += sum(bool(change.after) for change in compress(changes, done))
                batch = [c.session for c, gone in zip(changes, done, strict=True) if not gone]
        return deleted

    def retire(self, leaving: Mapping[str, list[Write]]) -> int:
        """Make the writes of each session that has no log and is not retired, and count those."""
        changes = [Change(s, b"", writes, needs_unused_id=True) for s, writes in leaving.items()]
        return sum(self._commit(changes))

    def retire_erased(self) -> None:
        """Retire the ids of erased sessions, whose hashes 0.1.0 kept only in these records."""
        for some in batched(sorted(self.erased_hashes()), WORDS_AT_ONCE):
            fields = [*map(keys.retired_field_of_hash, some)]
            known = zip(fields, self._redis.hmget(keys.RETIRED, fields), strict=True)
            if new := [("HSETNX", keys.RETIRED, f, ERASED) for f, had in known if had is None]:
                write_even_if_full(self._redis, new)

    @contextmanager
    def sole_archiver(self) -> Iterator[None]:
        """Wait for any other archive to finish, on any machine, and keep others waiting meanwhile.

        The lock is to be a channel's only subscriber. That ends with its holder's connection, so
        it needs no lease and leaves nothing to clean up, and a full server grants it.
        """
        while True:
            with self._redis.pubsub() as claim:
                claim.subscribe(keys.ARCHIVING)
                is_subscribed = claim.get_message(timeout=SUBSCRIBE_SECONDS)
                if is_subscribed and self._redis.pubsub_numsub(keys.ARCHIVING)[0][1] == 1:
                    yield
                    return
            time.sleep(random.uniform(0, LONGEST_PAUSE_SECONDS))  # so that two do not stay in step


def backup_folder(copy: str) -> Path | None:
    """Find where a backup was made, from its entry in `copies`. None if that is no backup."""
    found = re.fullmatch(r"the backup (.+) of .+", copy)
    return Path(found[1]) if found else None


def archiving(archived: Archived, reference: str | None, items: Sequence[str] = ()) -> list[Write]:
    """List the writes that note which archive holds a session, and what its examinee was given."""
    field, note = keys.retired_field(archived.session), archived.note
    writes: list[Write] = [("HSET", keys.RETIRED, field, note)]
    if reference is not None:
        writes.append(("APPEND", keys.archived(reference), msgpack.packb(archived.session)))
    if reference:
        writes.append(("APPEND", keys.archived_items(reference), msgpack.packb(items)))
    return writes


def returning(archived: Archived, records: Sequence[bytes]) -> list[Write]:
    """List the writes that bring a log back from its archive, unless it has been erased or moved.

    A later archive will take over the session's note, so this one is listed among the copies.
    """
    field, note = keys.retired_field(archived.session), archived.note
    log = keys.LOG + archived.session
    pushes: list[Write] = [("RPUSH", log, *some) for some in batched(records, WORDS_AT_ONCE)]
    return [
        expecting(note, "HGET", keys.RETIRED, field),
        *pushes,
        ("SADD", keys.COPIES, str(archived)),
    ]


def _deletion(session: str, listed: bytes | None) -> list[Write]:
    return [
        ("DEL", keys.LOG + session),
        ("HDEL", keys.SEALS, session),
        tags.untagging(session),
        ("HSETNX", keys.RETIRED, keys.retired_field(session), ERASED),
        index.unscheduling(session),
        waits.forgetting(session),
        *index.unlisting(session, listed),
    ]
