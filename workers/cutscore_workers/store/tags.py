"""Tell an open log that a holder of the signing key wrote from one that anyone else did.

Each append to an open log also stores a tag: a keyed hash of its new head, which covers the whole
chain. That costs far less than a signature. The seal takes its place at the end.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from hashlib import blake2b
from hmac import compare_digest

from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.stored.amendments import unpack_seals
from cutscore_schemas.stored.log import Head, StoredLog
from cutscore_schemas.stored.seal import unpack_seal
from cutscore_workers.store import keys
from cutscore_workers.store.commands import Change, Commit, RedisClient, Write, write_even_if_full
from cutscore_workers.store.index import PAGE

KEY_NAME_BYTES = 4  # of the public key, with which a tag begins


class TagKeys:
    """The secret of each signing key, by its public half. The first makes new tags."""

    def __init__(self, secrets: Mapping[bytes, bytes]) -> None:
        self._secrets = {public[:KEY_NAME_BYTES]: secret for public, secret in secrets.items()}
        self._current = next(iter(self._secrets))

    def tag(self, session: str, head: Head) -> bytes:
        """Make the tag of a log that ends at `head`."""
        return self.tag_of(b"log" + head.digest + session.encode())

    def is_true(self, session: str, head: Head, tag: bytes | None) -> bool:
        """Say whether one of these keys made `tag` for this session and head."""
        return self.has_tagged(b"log" + head.digest + session.encode(), tag or b"")

    def knows(self, tag: bytes) -> bool:
        """Say whether the key that a tag names is here."""
        return tag[:KEY_NAME_BYTES] in self._secrets

    def tag_of(self, message: bytes, key: bytes | None = None) -> bytes:
        key = key or self._current
        return key + blake2b(message, key=self._secrets[key], digest_size=16).digest()

    def has_tagged(self, message: bytes, tag: bytes) -> bool:
        key = tag[:KEY_NAME_BYTES]
        return key in self._secrets and compare_digest(tag, self.tag_of(message, key))


class Tags:
    """What the store says of tags. A writer could change it, so it never makes a log trusted."""

    def __init__(self, redis: RedisClient, commit: Commit) -> None:
        self._redis, self._commit = redis, commit

    def put(self, tagged: Iterable[tuple[StoredLog, bytes]]) -> None:
        """Give each log its tag if it has not grown. Deleting first lets a full store take it."""
        self._commit(
            [
                Change(session, records[-1], [untagging(session), tagging(session, tag)])
                for (session, records, _), tag in tagged
            ]
        )

    def are_in_use(self) -> bool:
        return bool(self._redis.exists(keys.TAKEN_OVER))

    def are_unknown(self) -> bool:
        """Say whether the store is as 0.1.0 leaves one, with no tag and no note of their use."""
        return not (self.are_in_use() or self._redis.exists(keys.TAGS))

    def note_use(self) -> None:
        write_even_if_full(self._redis, [("SET", keys.TAKEN_OVER, 1)])


class Signers:
    """The public halves of the keys that this store's sessions are sealed with.

    They only show a missing, mistaken or outdated key at the start. No audit trusts them.
    """

    def __init__(self, redis: RedisClient) -> None:
        self._redis = redis

    def add(self, public_key: bytes, replacing: Iterable[bytes] = ()) -> None:
        """Register a key, and note the earlier ones that it has replaced."""
        replaced = [("SADD", keys.REPLACED_SIGNERS, key) for key in replacing if key != public_key]
        write_even_if_full(self._redis, [("SADD", keys.SIGNERS, public_key), *replaced])

    def replaced(self) -> frozenset[bytes]:
        return frozenset(self._redis.smembers(keys.REPLACED_SIGNERS))

    def registered(self) -> frozenset[bytes]:
        return frozenset(self._redis.smembers(keys.SIGNERS))

    def in_seals(self) -> Iterator[bytes]:
        """Yield the key of each seal. A store from 0.1.0 has no other record of them."""
        for _, stored in self._redis.hscan_iter(keys.SEALS, count=PAGE):
            with suppress(CutscoreError):  # which `audit` reports
                yield from (unpack_seal(seal)[2] for seal in unpack_seals(stored).seals)


def tagging(session: str, tag: bytes) -> Write:
    return "HSET", keys.TAGS, session, tag


def untagging(session: str) -> Write:
    return "HDEL", keys.TAGS, session
