"""The feed: a list with an entry for each ending and amendment, in the order of their commits.

An entry is a random mark, a kind and a session's id. It holds no result, since that must come from
the audited log. No entry ever moves, so a cursor is a position together with the mark that was
there. A restore shortens the list, and whatever then takes that position has another mark.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from secrets import token_hex
from typing import Literal, NamedTuple

from cutscore_schemas.batches import batched
from cutscore_schemas.errors import ConflictError, CutscoreError
from cutscore_workers.store import keys
from cutscore_workers.store.commands import WORDS_AT_ONCE, RedisClient, Write, write_even_if_full
from cutscore_workers.store.index import PAGE
from cutscore_workers.store.removals import ERASED
from cutscore_workers.store.replication import Replication

Kind = Literal["ending", "amendment"]

START = "0-"  # the cursor before the first entry
MARK_LENGTH = 8

_CURSOR = re.compile(r"0-|[1-9][0-9]{0,14}-[0-9a-f]{8}")
_KINDS: dict[str, Kind] = {"e": "ending", "a": "amendment"}
_AMENDMENT = ord("a")

# Add the entries of those logs that exist, unless the feed has grown. A full server takes them too.
_CATCH_UP = """
redis.call('DEL', KEYS[1])
if redis.call('LLEN', KEYS[2]) ~= tonumber(ARGV[1]) then return 0 end
for n = 3, #KEYS do
  if redis.call('EXISTS', KEYS[n]) == 1 then redis.call('RPUSH', KEYS[2], ARGV[n - 1]) end
end
return 1
"""


class Entry(NamedTuple):
    mark: str
    kind: Kind
    session: str  # empty once it has been erased

    @classmethod
    def parse(cls, stored: bytes) -> "Entry":
        text = stored.decode()
        return cls(text[:MARK_LENGTH], _KINDS[text[MARK_LENGTH]], text[MARK_LENGTH + 1 :])

    def __str__(self) -> str:
        return self.mark + self.kind[0] + self.session


class Feed:
    """Reads the feed and keeps it whole. Entries are added by `entering`, with what they report."""

    def __init__(self, redis: RedisClient, replication: Replication) -> None:
        self._redis, self._replication = redis, replication
        self._counted = 0, b"", Counter[str]()  # a length, the entry there, and amendments up to it

    def read(self, after: str, limit: int) -> tuple[list[Entry], str]:
        """Return up to `limit` entries that follow a cursor, and the cursor that follows them."""
        if not _CURSOR.fullmatch(after):
            raise CutscoreError(
                f"after: {after!r:.40} is not a cursor. Give the `next` of the last reply as it "
                "came, or leave it out to read from the start"
            )
        number, _, mark = after.partition("-")
        position = int(number)
        with self._replication.confirmed():
            entries = self._entries(max(position - 1, 0), position + limit)
        if position and (not entries or entries.pop(0).mark != mark):
            raise ConflictError(
                "after: a restore has taken the feed back to before this cursor, or it is another "
                "store's. Read from the start, and replace the results that you hold"
            )
        return entries, f"{position + len(entries)}-{entries[-1].mark}" if entries else after

    def amendments(self) -> Counter[str]:
        """Count each session's amendments. Only what is new since the last count is read."""
        length, last, counts = self._counted
        if length and self._redis.lrange(keys.FEED, length - 1, length - 1) != [last]:
            length, counts = 0, Counter()  # after a restore, or an erasure
        while page := self._redis.lrange(keys.FEED, length, length + 10 * PAGE - 1):
            # Parsing the endings too would take most of the time.
            if new := [Entry.parse(e).session for e in page if e[MARK_LENGTH] == _AMENDMENT]:
                counts = counts + Counter(new)  # a copy, since another thread may hold it
            length, last = length + len(page), page[-1]
        self._counted = length, last, counts
        return counts

    def lacking(self, ended: Iterable[str]) -> tuple[set[str], int]:
        """Find which ended sessions have no entry. Return them, and how long the feed was."""
        lacking, length = set(ended), self._redis.llen(keys.FEED)
        for end in range(length, 0, -PAGE):  # backwards, since the oldest have been archived
            if not lacking:
                break
            lacking -= _endings(self._entries(max(end - PAGE, 0), end))
        return lacking, length

    def catch_up(self, sessions: Iterable[str], length: int) -> None:
        """Enter the endings that `lacking` found, each once, however many processes do the same."""
        entered: set[str] = set()
        for batch in batched(sessions, WORDS_AT_ONCE):
            while new := [session for session in batch if session not in entered]:
                named = keys.NOTHING, keys.FEED, *(keys.LOG + session for session in new)
                entries = (_new_entry(session, "ending") for session in new)
                if self._redis.eval(_CATCH_UP, len(named), *named, length, *entries):
                    break
                entered |= _endings(since := self._entries(length, 0))
                length += len(since)

    def forget_erased(self) -> None:
        """Take the id out of each erased session's entries. They stay, so that cursors hold."""
        for start, entries in self._pages():
            fields = [keys.retired_field(entry.session) for entry in entries]
            fates = zip(entries, self._redis.hmget(keys.RETIRED, fields), strict=True)
            if blanking := [
                ("LSET", keys.FEED, at, str(entry._replace(session="")))
                for at, (entry, fate) in enumerate(fates, start)
                if entry.session and fate == ERASED
            ]:
                write_even_if_full(self._redis, blanking)

    def _pages(self) -> Iterator[tuple[int, list[Entry]]]:
        start = 0
        while entries := self._entries(start, start + PAGE):
            yield start, entries
            start += len(entries)

    def _entries(self, start: int, end: int) -> list[Entry]:
        """Read a slice of the feed. An `end` of 0 is the end of the feed."""
        return list(map(Entry.parse, self._redis.lrange(keys.FEED, start, end - 1)))


def entering(session: str, kind: Kind) -> Write:
    """Return the write that puts an ending or an amendment in the feed, to be committed with it."""
    return "RPUSH", keys.FEED, _new_entry(session, kind)


def _new_entry(session: str, kind: Kind) -> str:
    return str(Entry(token_hex(MARK_LENGTH // 2), kind, session))


def _endings(entries: Iterable[Entry]) -> set[str]:
    return {entry.session for entry in entries if entry.kind == "ending"}
