"""The indexes of sessions: by design, room, status, outcome, reference, start and deadline."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, islice
from typing import Any, Literal

import msgpack

from cutscore.design.design import Design
from cutscore_schemas.session.events import (
    Event,
    ResultAmended,
    SessionStarted,
    gives_result,
    is_ending,
)
from cutscore_workers.store import keys
from cutscore_workers.store.commands import Change, Commit, RedisClient, Write

PAGE = 1000

Status = Literal["open", "paused", "ended", "no-result"]  # the paused are open too, and so on
_OPEN, _PAUSED, _NO_RESULT = (keys.index("status", s) for s in ("open", "paused", "no-result"))

# One page of the first index, less the ids that begin otherwise and what the other indexes lack,
# after the entry to go on from. Declaring the indexes as keys would ask for the right to write.
_MATCHES = """
local page = redis.call(ARGV[1], ARGV[6], ARGV[2], ARGV[3], 'LIMIT', 0, ARGV[4])
local last, start, find = page[tonumber(ARGV[4])] or '', ':' .. ARGV[5], string.find
local function sift(is_kept)
  local kept = {}
  for n, entry in ipairs(page) do
    if is_kept(n, entry) then kept[#kept + 1] = entry end
  end
  page = kept
end
if #start > 1 then sift(function(_, entry) return find(entry, start, 16, true) == 16 end) end
for index = 7, #ARGV do
  local scores = #page > 0 and redis.call('ZMSCORE', ARGV[index], unpack(page))
  sift(function(n) return scores[n] end)
end
return { last, page }
"""


@dataclass(frozen=True)
class Search:
    """Sessions that meet every condition given."""

    design: str | None = None  # a name or a digest
    status: Status | None = None
    outcome: str | None = None  # a category's label
    reference: str | None = None
    since_ms: int | None = None  # started at or after
    until_ms: int | None = None  # started before
    version: str | None = None  # a design's digest, which `design` must agree with
    entry: str | None = None  # of the one session that may match
    id_start: str = ""  # it has no index, which would cost every session time and memory
    room: str | None = None

    def indexes(self) -> list[str]:
        """Name the indexes that a match must be in."""
        facets = ("design", "status", "outcome", "reference", "room")
        chosen = [keys.index(f, value) for f in facets if (value := getattr(self, f)) is not None]
        chosen += [keys.index("design", self.version)] if self.version else []
        return chosen or [keys.ALL_SESSIONS]

    def bounds(self, after: str | None = None, before: str | None = None) -> tuple[str, str]:
        """Return the open range that holds the entries, as Redis takes it."""
        low = max(_sortable(self.since_ms or 0), after or "")  # a time never equals an entry
        high = min("~" if self.until_ms is None else _sortable(self.until_ms), before or "~")
        if self.entry and low < self.entry < high:
            return f"[{self.entry}", f"[{self.entry}"
        return f"({low}", f"({low if self.entry else high}"


class SessionIndex:
    """Sorted sets of entries. An entry is "start time:session id", so they sort by start."""

    def __init__(self, redis: RedisClient) -> None:
        self._redis = redis

    def count(self, status: Status | None = None) -> int:
        return self._redis.zcard(keys.index("status", status) if status else keys.ALL_SESSIONS)

    def is_of_design(self, entry: str, design: str) -> bool:
        return self._redis.zmscore(keys.index("design", design), [entry]) != [None]

    def find(
        self, search: Search, after: str | None = None, newest_first: bool = False
    ) -> Iterator[str]:
        """Yield the entries that match, in order of start. Any can be the next call's `after`."""
        indexes = sorted(search.indexes(), key=self._redis.zcard)
        command = "ZREVRANGEBYLEX" if newest_first else "ZRANGEBYLEX"
        while True:
            ends = search.bounds(before=after)[::-1] if newest_first else search.bounds(after)
            last, matches = self._redis.eval(
                _MATCHES, 0, command, *ends, PAGE, search.id_start, *indexes
            )
            yield from map(bytes.decode, matches)
            if not (after := last.decode()):
                return

    def total(self, search: Search, most: int, after: str | None = None) -> int | None:
        """Count the entries that `find` would yield, or return None rather than go past `most`."""
        indexes, bounds = [keys.ALL_SESSIONS, *search.indexes()], search.bounds(after)
        with self._redis.pipeline(transaction=False) as reads:
            for index in indexes:
                reads.zlexcount(index, *bounds)
            everyone, *sizes = reads.execute()
        if not search.id_start and sum(size < everyone for size in sizes) <= 1:
            return int(min(sizes))  # since the other conditions rule out nobody
        found = sum(1 for _ in islice(self.find(search, after), most + 1))
        return found if found <= most else None

    def rooms_in_use(self) -> Iterator[tuple[str, int]]:
        """For each room that has open sessions, yield the id of one, and how many there are."""
        after = "-inf"
        while found := self._redis.execute_command(
            "ZRANGEBYSCORE", keys.ROOMS, after, "+inf", "LIMIT", 0, 1
        ):
            if (room := self._redis.zmscore(keys.ROOMS, found)[0]) is not None:
                yield session_of(found[0].decode()), self._redis.zcount(keys.ROOMS, room, room)
                after = f"({room}"

    def entries(self, sessions: Sequence[str]) -> list[str]:
        """Return the entry of each of these sessions that has one."""
        listings = self._redis.hmget(keys.LISTINGS, sessions)
        return [msgpack.unpackb(listed)[0] for listed in listings if listed]

    def indexes_of(self, sessions: Sequence[str]) -> list[list[str]]:
        """Name the indexes that hold each of these sessions."""
        listings = self._redis.hmget(keys.LISTINGS, sessions) if sessions else []
        return [msgpack.unpackb(listed)[1] if listed else [] for listed in listings]

    def has_amended(self) -> bool:
        return bool(self._redis.exists(keys.index("amendment", "1")))

    def amendments(self, sessions: Sequence[str]) -> dict[str, int]:
        """Say how many amendments each of these sessions is listed with, if it has any."""
        prefix, listed = keys.index("amendment", "").rpartition(":")[0], self.indexes_of(sessions)
        counts = (sum(index.startswith(prefix) for index in indexes) for indexes in listed)
        return {session: n for session, n in zip(sessions, counts, strict=True) if n}

    def known_references(self, references: Sequence[str]) -> list[str]:
        """Pick out those that have a session, in the store or archived."""
        with self._redis.pipeline(transaction=False) as reads:
            for reference in references:
                reads.exists(keys.index("reference", reference), keys.archived(reference))
            return list(compress(references, reads.execute()))


class Deadlines:
    """When to check each open session next, to see whether its time has run out.

    An append enters a session here, and removes it once it has ended. Times are service times,
    which an outage does not move.
    """

    def __init__(self, redis: RedisClient, commit: Commit) -> None:
        self._redis, self._commit = redis, commit

    def reschedule(self, times: Iterable[tuple[str, bytes, int]]) -> None:
        """For each (session, record, service time), set its deadline if that record ends its log.

        A later record, such as a resumption, may have brought the deadline forward.
        """
        self._commit([Change(s, last, [scheduling(s, ms)]) for s, last, ms in times])

    def due(self, now_ms: int, limit: int) -> list[str]:
        """List up to `limit` sessions whose time is before `now_ms`, earliest first."""
        found = self._redis.zrangebyscore(keys.DEADLINES, "-inf", f"({now_ms}", 0, limit)
        return [session.decode() for session in found]

    def postpone(self, times_ms: Mapping[str, int]) -> None:
        """Give these sessions new times. Any that has ended meanwhile stays out."""
        if times_ms:
            self._redis.zadd(keys.DEADLINES, times_ms, xx=True)


def session_of(entry: str) -> str:
    return entry.partition(":")[2]


def started_ms(entry: str) -> int:
    return int(entry.partition(":")[0])


def listing(
    started: SessionStarted, design: Design, last: Event, amendments: Sequence[ResultAmended] = ()
) -> list[Write]:
    """List the writes that index a session whose log ends with `last`, by its result of record."""
    session, entry = started.session, _entry(started)
    status: Status = "ended" if is_ending(last) else "open"
    facets = [("design", started.design), ("design", design.name), ("status", status)]
    if started.reference is not None:
        facets.append(("reference", started.reference))
    ending: Any = (last, *amendments)[-1]
    if (label := getattr(ending, "label", None)) is not None:
        facets.append(("outcome", label))
    if status == "ended" and not gives_result(label, ending.reason, design.cutscores):
        facets.append(("status", "no-result"))
    if started.room is not None:
        facets.append(("room", started.room))
    facets += (("amendment", str(number)) for number, _ in enumerate(amendments, 1))
    indexes = [keys.ALL_SESSIONS, *(keys.index(*facet) for facet in facets)]
    outdated = [_OPEN, _PAUSED, keys.ROOMS] if status == "ended" else []
    outdated += (keys.index("outcome", each.was) if each.was else _NO_RESULT for each in amendments)
    writes: list[Write] = [
        *(("ZREM", index, entry) for index in outdated),
        *(("ZADD", index, 0, entry) for index in indexes),
        ("HSET", keys.LISTINGS, session, msgpack.packb((entry, indexes))),
    ]
    if started.room is not None and status == "open":
        writes.append(("ZADD", keys.ROOMS, int(keys.hashed(started.room)[:12], 16), entry))
    return writes


def pausing(started: SessionStarted, is_paused: bool) -> Write:
    """Return the write that lists an open session as paused, or as not."""
    entry = _entry(started)
    return ("ZADD", _PAUSED, 0, entry) if is_paused else ("ZREM", _PAUSED, entry)


def unlisting(session: str, listed: bytes | None) -> list[Write]:
    """List the writes that undo `listing`, given what it left in `keys.LISTINGS`."""
    entry, indexes = msgpack.unpackb(listed) if listed else ("", [])
    return [
        *(("ZREM", index, entry) for index in (*indexes, _PAUSED, keys.ROOMS)),
        ("HDEL", keys.LISTINGS, session),
    ]


def _entry(started: SessionStarted) -> str:
    return f"{_sortable(started.time_ms)}:{started.session}"


def _sortable(time_ms: int) -> str:
    return f"{max(time_ms, 0):015}"


def scheduling(session: str, time_ms: int) -> Write:
    return "ZADD", keys.DEADLINES, time_ms, session


def unscheduling(session: str) -> Write:
    return "ZREM", keys.DEADLINES, session
