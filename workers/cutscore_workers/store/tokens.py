"""Bearer tokens. Only their hashes are stored."""

import time
from collections.abc import Iterable, Iterator
from hashlib import sha256
from secrets import token_bytes, token_urlsafe
from typing import NamedTuple

import msgpack

from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.validation import suggest
from cutscore_workers.clock import now_ms
from cutscore_workers.errors import NotFoundError
from cutscore_workers.store import keys
from cutscore_workers.store.commands import (
    RedisClient,
    Write,
    plan_and_write,
    server_time_us,
    write_even_if_full,
)

FIRST_SCOPES = ("configure", "deliver", "audit", "monitor")  # those of 0.1.0
SCOPES = (*FIRST_SCOPES, "proctor")
TOKEN_FORMAT = 2  # 0.1.0 stored none
TRUSTED_SECONDS = 0.5  # how long an API process may go on what it last read of a token
LEASE_SECONDS = 3600
LEASE_PREFIX = "cs-lease_"


class Holder(NamedTuple):
    """Whose a token is, and what it allows."""

    name: str
    scopes: frozenset[str]
    created_ms: int
    ends_ms: int = 0  # on the store's clock, once it has been rotated


class TokenStore:
    def __init__(self, redis: RedisClient) -> None:
        self._redis = redis

    def create(self, name: str, scopes: Iterable[str]) -> str:
        """Make a token under a name that is not in use."""
        self._put(name, token := _new_token(), scopes, replace=False)
        return token

    def adopt(self, name: str, token: str) -> None:
        """Give `token` every scope, in place of any other of this name, unless it is known."""
        if not (self.holder(token) or self._redis.sismember(keys.REVOKED, _digest(token))):
            self._put(name, token, SCOPES, replace=True)

    def rotate(self, name: str, overlap_seconds: float) -> str:
        """Make a new token of this name, and have the earlier ones end after the overlap.

        Idempotency keys go by a token's name, so a start that is retried finds its session.
        """
        token = _new_token()

        def writes() -> Iterator[Write]:
            earlier, now = self._require_named(name), self._now_ms()
            ends_ms = now + round(1000 * overlap_seconds)
            for digest, holder in earlier.items():
                ending = holder._replace(ends_ms=min(holder.ends_ms or ends_ms, ends_ms))
                yield _storing(digest, ending) if ending.ends_ms > now else _deleting(digest)
                yield "SADD", keys.REVOKED, digest
            scopes = next(iter(earlier.values())).scopes
            yield _storing(_digest(token), Holder(name, scopes, now_ms()))

        plan_and_write(self._redis, writes)
        time.sleep(max(TRUSTED_SECONDS - overlap_seconds, 0))
        return token

    def revoke(self, name: str) -> None:
        """End the tokens of a name and their leases, and wait until no API process accepts them."""
        plan_and_write(self._redis, lambda: _revoking(self._require_named(name)))
        time.sleep(TRUSTED_SECONDS)

    def revoked(self) -> set[str]:
        """Return the hash of each token that has been revoked or rotated."""
        return set(map(bytes.decode, self._redis.smembers(keys.REVOKED)))

    def revoke_hashes(self, digests: Iterable[str]) -> None:
        plan_and_write(self._redis, lambda: _revoking(digests))

    def holders(self) -> list[Holder]:
        holders = filter(None, map(self._valid, self._redis.hvals(keys.TOKENS)))
        return sorted(holders, key=lambda holder: (holder.name, holder.created_ms))

    def holder(self, token: str) -> Holder | None:
        """Find who holds this token or lease. None if it is not valid."""
        if stored := self._redis.hget(keys.TOKENS, _digest(token)):
            return self._valid(stored)
        return self._borrower(keys.LEASE + _digest(token))

    def lease(self, token: str, scopes: Iterable[str]) -> str:
        """Make an OAuth2 access token, which ends in an hour or when `token` is revoked."""
        lease = LEASE_PREFIX + token_urlsafe(32)
        self._lend(keys.LEASE + _digest(lease), token, scopes, LEASE_SECONDS)
        return lease

    def sign_in(self, token: str, scopes: Iterable[str], seconds: int) -> str:
        """Make a cookie for the console. It is a lease that the API does not accept."""
        cookie = token_urlsafe(32)
        self._lend(_sign_in_key(cookie), token, scopes, seconds)
        return cookie

    def signed_in(self, cookie: str) -> Holder | None:
        return self._borrower(_sign_in_key(cookie))

    def sign_out(self, cookie: str) -> None:
        self._redis.delete(_sign_in_key(cookie))

    def id_secret(self) -> bytes:
        """Read the secret that turns idempotency keys into session ids, making it if need be."""
        self._redis.set(keys.ID_SECRET, token_bytes(32), nx=True)
        secret = self._redis.get(keys.ID_SECRET)
        assert secret
        return secret

    def _lend(self, key: str, token: str, scopes: Iterable[str], seconds: int) -> None:
        stored = msgpack.packb((_digest(token), sorted(scopes)))
        write_even_if_full(self._redis, [("SET", key, stored, "EX", seconds)])

    def _borrower(self, key: str) -> Holder | None:
        """Find who holds the token that a lease was made from, with the lease's own scopes."""
        if lease := self._redis.get(key):
            parent, scopes = msgpack.unpackb(lease)
            if holder := self._valid(self._redis.hget(keys.TOKENS, parent)):
                return holder._replace(scopes=frozenset(scopes))
        return None

    def _put(self, name: str, token: str, scopes: Iterable[str], replace: bool) -> None:
        granted = sorted(set(scopes))
        for scope in set(granted).difference(SCOPES):
            raise CutscoreError(f"unknown scope {scope!r}; {suggest(scope, SCOPES)}")
        if not (0 < len(name) <= 200 and name.isprintable()):
            raise CutscoreError("a token's name must be 1 to 200 printable characters")

        def writes() -> Iterator[Write]:
            earlier = self._named(name)
            if earlier and not replace:
                raise CutscoreError(f"a token is already named {name!r}")
            yield from map(_deleting, earlier)
            yield _storing(_digest(token), Holder(name, frozenset(granted), now_ms()))

        plan_and_write(self._redis, writes)

    def _named(self, name: str) -> dict[str, Holder]:
        tokens = {d.decode(): _holder(s) for d, s in self._redis.hgetall(keys.TOKENS).items()}
        return {digest: holder for digest, holder in tokens.items() if holder.name == name}

    def _require_named(self, name: str) -> dict[str, Holder]:
        if named := self._named(name):
            return named
        raise NotFoundError(f"no token is named {name!r}")

    def _valid(self, stored: bytes | None) -> Holder | None:
        holder = _holder(stored) if stored else None
        return None if holder and holder.ends_ms and holder.ends_ms <= self._now_ms() else holder

    def _now_ms(self) -> int:
        return server_time_us(self._redis) // 1000


def _new_token() -> str:
    return "cs_" + token_urlsafe(32)


def _digest(token: str) -> str:
    return sha256(token.encode()).hexdigest()


def _sign_in_key(cookie: str) -> str:
    return keys.SIGN_IN + _digest(cookie)


def _storing(digest: str, holder: Holder) -> Write:
    name, scopes, created_ms, ends_ms = holder
    stored = msgpack.packb((name, sorted(scopes), created_ms, TOKEN_FORMAT, ends_ms))
    return "HSET", keys.TOKENS, digest, stored


def _deleting(digest: str) -> Write:
    return "HDEL", keys.TOKENS, digest


def _revoking(digests: Iterable[str]) -> Iterator[Write]:
    for digest in digests:
        yield from (_deleting(digest), ("SADD", keys.REVOKED, digest))


def _holder(stored: bytes) -> Holder:
    name, scopes, created_ms, *since_0_1 = msgpack.unpackb(stored)  # its format, and its end
    if not since_0_1 and set(scopes) == set(FIRST_SCOPES):  # it was made to have every scope
        scopes = SCOPES
    return Holder(name, frozenset(scopes), created_ms, *since_0_1[1:2])
