"""What the store notes of proctors' commands to many sessions: whom for, and what is stopped.

Each log records its own pause. These notes only make such a command one act, however long it takes
and however often it is sent. They name no session, so an erasure need not touch them.
"""

from hashlib import sha256
from itertools import compress
from typing import NamedTuple

import msgpack

from cutscore_workers.store import keys
from cutscore_workers.store.commands import RedisClient, Write, expecting, write_even_if_full
from cutscore_workers.store.index import Search, SessionIndex, session_of

ADDRESS_BYTES = 8
ADDRESSED_SECONDS = 86_400

# Note the time of a first attempt, and only then run the command that follows, if there is one.
_FIRST_ATTEMPT = """
redis.call('DEL', KEYS[1]) -- after which a full server lets the script go on
if redis.call('SET', KEYS[2], ARGV[1], 'NX', 'EX', ARGV[2]) and ARGV[3] then
  redis.call(unpack(ARGV, 3))
end
return redis.call('GET', KEYS[2])
"""


class Stop(NamedTuple):
    """A proctor's pause of a whole room. Until it is resumed, sessions begin there paused."""

    by: str
    request: str
    since_ms: int  # in service time


def setting_stop(room: str, stop: Stop | None) -> Write:
    key = keys.stopped(room)
    return ("SET", key, msgpack.packb(stop)) if stop else ("DEL", key)


def expecting_stop(room: str, stop: Stop | None) -> Write:
    """Return the condition that a room is still under this stop, or under none."""
    return expecting(msgpack.packb(stop) if stop else None, "GET", keys.stopped(room))


class Rooms:
    def __init__(self, redis: RedisClient, index: SessionIndex) -> None:
        self._redis, self._index = redis, index

    def stop_of(self, room: str) -> Stop | None:
        stored = self._redis.get(keys.stopped(room))
        return Stop(*msgpack.unpackb(stored)) if stored else None

    def address(
        self, whom: Search, request_id: str, now_ms: int, setting: Write = ()
    ) -> tuple[int, list[str]]:
        """Return when a request was first tried, and those of `whom` that were there by then.

        A first attempt runs `setting` before it lists them. A start requires its room's stop to be
        as it read it, so every session is either in the list, or began knowing of the request.
        """
        key = keys.ADDRESSED + keys.hashed(repr((request_id, whom.design, whom.room)))
        words = now_ms, ADDRESSED_SECONDS, *setting
        first_ms = self._redis.eval(_FIRST_ATTEMPT, 2, keys.NOTHING, f"{key}:time", *words)
        sessions = list(map(session_of, self._index.find(whom)))
        hashes = [sha256(session.encode()).digest()[:ADDRESS_BYTES] for session in sessions]
        noting = "SET", key, b"".join(hashes), "NX", "EX", ADDRESSED_SECONDS
        write_even_if_full(self._redis, [noting])
        noted = self._redis.get(key) or b""
        first = {noted[at : at + ADDRESS_BYTES] for at in range(0, len(noted), ADDRESS_BYTES)}
        return int(first_ms), [*compress(sessions, map(first.__contains__, hashes))]
