"""The Redis commands that the store uses, and how to write to a server that is out of memory.

redis-py types each reply as bytes or text, since a client may be set to decode them. Ours never is,
so `RedisClient` states the true types once, in place of a cast at every call.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self

from redis import RedisError
from redis.client import PubSub
from redis.lock import Lock

from cutscore_workers.store import keys

STORE_IS_FULL = "the store is full. Archive ended sessions, or raise maxmemory"
WORDS_AT_ONCE = 1000  # to a command, since Lua's stack is small
READ_BATCH = 100  # logs to a round trip

# A full server lets a script go on once it has written, and deleting nothing counts as a write.
_EVEN_IF_FULL = """
redis.call('DEL', KEYS[1])
local at = 1
while ARGV[at] do
  redis.call(unpack(ARGV, at + 1, at + ARGV[at]))
  at = at + ARGV[at] + 1
end
return 1
"""
_IF_UNCHANGED = "if (redis.call('GET', KEYS[2]) or '') ~= table.remove(ARGV) then return 0 end"

Word = str | bytes | int | float
Write = tuple[Word, ...]  # one command, as its words


class Change(NamedTuple):
    """Writes to make together, provided that a session's log still ends with the record `after`."""

    session: str
    after: bytes  # b"" if there must be no log
    writes: list[Write]
    needs_unused_id: bool = False  # refuse it too if the session's id has been retired


def expecting(reply: bytes | None, *read: Word) -> Write:
    """Return a further condition, to put before a change's writes: that a read gives this reply."""
    return "EXPECT", reply or b"", *read


def expecting_seal(session: str, seal: bytes | None) -> Write:
    """Return the condition that a session has been neither amended nor removed."""
    return expecting(seal, "HGET", keys.SEALS, session)


Commit = Callable[[Sequence[Change]], list[bool]]  # says of each change whether it was made


class Pipeline(Protocol):
    """Commands to send together. It has a method for each, and `execute` gives their replies."""

    def __getattr__(self, command: str) -> Callable[..., Self]: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...
    def execute(self) -> list[Any]: ...


class RedisClient(Protocol):
    """A `redis.Redis` that does not decode its replies."""

    def close(self) -> None: ...
    def get_connection_kwargs(self) -> dict[str, Any]: ...
    def pipeline(self, transaction: bool = True) -> Pipeline: ...
    def eval(self, script: str, key_count: int, /, *words: Word) -> Any: ...
    def execute_command(self, *words: Word) -> Any: ...
    def pubsub(self) -> PubSub: ...
    def lock(self, key: str, seconds: float, /, *, blocking: bool) -> Lock: ...

    # Keys and strings
    def exists(self, key: str, /) -> int: ...
    def expire(self, key: str, seconds: int, /) -> bool: ...
    def delete(self, *keys: str) -> int: ...
    def scan_iter(self, match: str, count: int) -> Iterator[bytes]: ...
    def get(self, key: str, /) -> bytes | None: ...
    def set(self, key: str, value: Word, /, *, ex: int = ..., nx: bool = ...) -> bool | None: ...

    # Hashes
    def hexists(self, key: str, field: Word, /) -> bool: ...
    def hget(self, key: str, field: Word, /) -> bytes | None: ...
    def hmget(self, key: str, fields: Sequence[Word], /) -> list[bytes | None]: ...
    def hgetall(self, key: str, /) -> dict[bytes, bytes]: ...
    def hkeys(self, key: str, /) -> list[bytes]: ...
    def hvals(self, key: str, /) -> list[bytes]: ...
    def hscan_iter(self, key: str, /, *, count: int) -> Iterator[tuple[bytes, bytes]]: ...
    def hdel(self, key: str, /, *fields: Word) -> int: ...

    # Lists
    def llen(self, key: str, /) -> int: ...
    def lrange(self, key: str, first: int, last: int, /) -> list[bytes]: ...

    # Sets
    def sismember(self, key: str, member: Word, /) -> int: ...
    def smembers(self, key: str, /) -> frozenset[bytes]: ...

    # Sorted sets
    def zcard(self, key: str, /) -> int: ...
    def zcount(self, key: str, low: float, high: float, /) -> int: ...
    def zrange(self, key: str, first: int, last: int, /) -> list[bytes]: ...
    def zmscore(self, key: str, members: Sequence[Word], /) -> list[float | None]: ...
    def zrangebyscore(self, key: str, low: str, high: str, start: int, num: int) -> list[bytes]: ...
    def zadd(self, key: str, scores: Mapping[str, float], /, *, xx: bool) -> int: ...

    # The server
    def ping(self) -> bool: ...
    def time(self) -> tuple[int, int]: ...
    def info(self, section: str = ...) -> dict[str, Any]: ...
    def config_get(self, pattern: str) -> dict[str, str]: ...
    def pubsub_numsub(self, *channels: str) -> list[tuple[bytes, int]]: ...
    def bgrewriteaof(self) -> bool: ...
    def bgsave(self) -> bool: ...
    def slowlog_reset(self) -> bool: ...
    def shutdown(self) -> None: ...


def server_time_us(redis: RedisClient) -> int:
    """Read the server's clock, in microseconds."""
    seconds, microseconds = redis.time()
    return seconds * 10**6 + microseconds


def write_even_if_full(redis: RedisClient, writes: Iterable[Write]) -> None:
    """Make a few small writes together, even on a server that is at its memory limit."""
    redis.eval(_EVEN_IF_FULL, 1, keys.NOTHING, *_words(writes))


def plan_and_write(redis: RedisClient, plan: Callable[[], Iterable[Write]]) -> None:
    """Make the writes that `plan` gives, and plan again if another such change came first.

    It is for designs, withdrawals and tokens, in place of WATCH, which a full server refuses.
    """
    while True:
        changes = redis.get(keys.CHANGES) or b""
        words = [*_words([*plan(), ("INCR", keys.CHANGES)]), changes]
        if redis.eval(_IF_UNCHANGED + _EVEN_IF_FULL, 2, keys.NOTHING, keys.CHANGES, *words):
            return


def is_full(error: RedisError) -> bool:
    """Tell a refusal for lack of memory, which has no class of its own in a script on Redis 6.2."""
    return "used memory > 'maxmemory'" in str(error)


def _words(writes: Iterable[Write]) -> list[Word]:
    return [word for write in writes for word in (len(write), *write)]
