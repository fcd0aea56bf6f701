"""How each design has been used: its counts, its pass rate, and what `monitor` last found."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from operator import add
from typing import TYPE_CHECKING, NamedTuple

import msgpack
from pydantic import BaseModel

from cutscore_schemas.batches import batched
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.session.events import Event, ResultAmended, is_ending
from cutscore_workers.store import keys
from cutscore_workers.store.commands import RedisClient, Write, write_even_if_full
from cutscore_workers.store.connection import StoreError
from cutscore_workers.store.index import PAGE, Search, session_of

if TYPE_CHECKING:
    from cutscore_workers.store.store import Store


RESULTS_STEP = 20  # ended sessions

# Checks the step again, in case another reader came first. The DEL lets a full server write.
_ADVANCE = """
local shown = redis.call('HGET', KEYS[2], ARGV[1])
if shown and cjson.decode(ARGV[2])[1] < cjson.decode(shown)[1] + ARGV[3] then return shown end
redis.call('DEL', KEYS[1])
redis.call('HSET', KEYS[2], ARGV[1], ARGV[2])
return ARGV[2]
"""


class Usage(NamedTuple):
    started: int
    ended: int
    labels: dict[str, int]  # ended sessions by category
    items: dict[str, int]  # ended sessions that were given each item
    sets: dict[str, int]  # and each set
    at_full_cap: int = 0  # of those started, under prices that are set for a lower rate


class UsageCounts:
    """Counts of each design's sessions, categories and items. Archiving lowers none of them."""

    def __init__(self, redis: RedisClient) -> None:
        self._redis = redis

    def read(self, design: str) -> Usage:
        """Read the counts of the design with this digest."""
        counts: dict[str, dict[str, int]] = {"sessions": {}, "label": {}, "item": {}, "set": {}}
        for field, count in self._redis.hgetall(keys.USAGE + design).items():
            kind, _, name = field.decode().partition(":")
            if int(count) > 0:
                counts.setdefault(kind, {})[name] = int(count)
        started, ended, full = (counts["sessions"].get(n, 0) for n in ("started", "ended", "full"))
        return Usage(started, ended, counts["label"], counts["item"], counts["set"], full)

    def unfinished(self, designs: Sequence[str]) -> list[str]:
        """Pick out the designs whose counts allow that a session is open."""
        with self._redis.pipeline(transaction=False) as reads:
            for design in designs:
                reads.hmget(keys.USAGE + design, "sessions:started", "sessions:ended")
            counts = zip(designs, reads.execute(), strict=True)
        return [design for design, (started, ended) in counts if started != ended]

    def make_up(self, due: Mapping[Write, int]) -> None:
        """Raise each count to the number of times its write is due.

        None is lowered, since archived sessions may account for the rest.
        """
        for batch in batched(due.items(), PAGE):
            with self._redis.pipeline(transaction=False) as commands:
                for (_, key, field, _), _ in batch:
                    commands.hget(key, field)
                counts = commands.execute()
                for ((_, key, field, _), times), count in zip(batch, counts, strict=True):
                    if (missing := times - int(count or 0)) > 0:
                        commands.hincrby(key, field, missing)
                commands.execute()


def counting_start(design: str, is_at_full_cap: bool) -> list[Write]:
    """List the writes that count a session's start."""
    fields = ["sessions:started", *["sessions:full"] * is_at_full_cap]
    return [("HINCRBY", keys.USAGE + design, field, 1) for field in fields]


def counting_end(
    design: str, last: Event, items: Iterable[str], sets: Iterable[str]
) -> list[Write]:
    """List the writes that count a session's result, if `last` is an ending or an amendment."""
    if not (is_ending(last) or last.type == "ResultAmended"):
        return []
    fields = _of_an_ending(items, sets)
    if (label := getattr(last, "label", None)) is not None:
        fields.append(f"label:{label}")
    return [("HINCRBY", keys.USAGE + design, field, 1) for field in fields]


def counting_amendment(design: str, amendment: ResultAmended) -> list[Write]:
    """List the writes that move a session to the count of its new category."""
    moves = (amendment.was, -1), (amendment.label, 1)
    return [("HINCRBY", keys.USAGE + design, f"label:{label}", n) for label, n in moves if label]


def counting_continuation(design: str, items: Iterable[str], sets: Iterable[str]) -> list[Write]:
    """Take back the ending that a continuation sets aside, so that its sitting counts once."""
    return [("HINCRBY", keys.USAGE + design, field, -1) for field in _of_an_ending(items, sets)]


def _of_an_ending(items: Iterable[str], sets: Iterable[str]) -> list[str]:
    return ["sessions:ended", *(f"item:{item}" for item in items), *(f"set:{s}" for s in sets)]


class FlaggedItem(BaseModel, frozen=True):
    item: str
    flag: str  # why, as in items.csv
    since: str  # ISO 8601


class ReviewSummary(BaseModel, frozen=True):
    time_ms: int  # of the run
    sessions: int  # that counted
    since_ms: int | None  # the span that was asked for
    before_ms: int | None
    is_enough: bool  # False if there was too little data to flag anything
    items: tuple[FlaggedItem, ...]  # the surest first


class Reviews:
    """What the last `cutscore monitor` found for each design. It says nothing of any candidate."""

    def __init__(self, redis: RedisClient) -> None:
        self._redis = redis

    def put(self, design: str, summary: ReviewSummary) -> None:
        """Replace the summary of a design's name, or of one version's digest.

        A run with too little data says nothing of the items, so it replaces none that had enough.
        """
        if not summary.is_enough and (last := self.read().get(design)) and last.is_enough:
            return
        write_even_if_full(self._redis, [("HSET", keys.REVIEWS, design, summary.model_dump_json())])

    def read(self) -> dict[str, ReviewSummary]:
        """Return each summary, by the name or digest that was monitored."""
        stored = sorted(self._redis.hgetall(keys.REVIEWS).items())
        return {name.decode(): ReviewSummary.model_validate_json(text) for name, text in stored}


class ResultCounts(NamedTuple):
    could_pass: int = 0  # ended, on a version that has a cutscore
    passed: int = 0  # above the lowest category
    no_category: int = 0


@dataclass
class DesignSummary:
    """All the versions of one name. Archived sessions count, and a continued sitting once."""

    name: str
    open: int = 0
    ended: int = 0
    results: ResultCounts | None = None  # as of the last step
    review: ReviewSummary | None = None
    reviewed_version: str | None = None  # its digest, if the review was of one alone

    @property
    def pass_rate(self) -> float | None:
        return self.results.passed / self.results.could_pass if self.results else None

    @property
    def no_category(self) -> int | None:
        return self.results.no_category if self.results else None


class Version(NamedTuple):
    """A stored design, as far as it can be read without its bank."""

    digest: str
    name: str
    labels: list[str]  # lowest first
    bank: str = ""  # its digest


class DesignSummaries:
    """Sums up each design for the console and the metrics, without reading a bank or a log.

    Results are shown in steps, since a figure that moved with each ending would tell whoever
    watches it how that candidate did. The last step is kept in the store, so that two readers
    cannot be played against each other.
    """

    def __init__(self, store: "Store") -> None:
        self._store = store
        self._versions: dict[str, Version] = {}  # a digest's never changes
        self._open: dict[str, str] = {}  # each open session's digest, as of the last reading

    def read(self) -> list[DesignSummary]:
        """List the designs that are published or have had a session, by name."""
        redis, versions = self._store.redis, self.versions()
        with redis.pipeline(transaction=False) as reads:
            for digest, _, labels, _ in versions:
                fields = (f"label:{label}" for label in labels)
                reads.hmget(keys.USAGE + digest, "sessions:started", "sessions:ended", *fields)
            usage = reads.execute()

        summaries = {name: DesignSummary(name) for name in self._store.designs.published()}
        digests, still_open = defaultdict(list), self._count_open(versions)
        results = defaultdict[str, ResultCounts](ResultCounts)
        for (digest, name, *_), counts in zip(versions, usage, strict=True):
            digests[name].append(digest)
            started, ended, *by_category = (int(count or 0) for count in counts)
            if started:
                summary = summaries.setdefault(name, DesignSummary(name))
                summary.open += still_open[digest]
                summary.ended += ended
                if len(by_category) > 1:
                    more = ended, sum(by_category[1:]), ended - sum(by_category)
                    results[name] = ResultCounts(*map(add, results[name], more))
        for name, now in results.items():
            summaries[name].results = self._stepped(name, now)

        reviews = self._store.reviews.read()
        for name, summary in summaries.items():
            if reviewed := reviews.keys() & {name, *digests[name]}:
                last = max(reviewed, key=lambda key: (reviews[key].is_enough, reviews[key].time_ms))
                summary.review = reviews[last]
                summary.reviewed_version = None if last == name else last
        return [summaries[name] for name in sorted(summaries)]

    def versions(self) -> list[Version]:
        """List every stored design."""
        return [self._version(digest.decode()) for digest in self._store.redis.hkeys(keys.DESIGNS)]

    def _stepped(self, name: str, now: ResultCounts) -> ResultCounts | None:
        """Return the results to show: these, if they are a step past the last."""
        redis = self._store.redis
        shown = redis.hget(keys.SHOWN_RESULTS, name)
        if now.could_pass >= (json.loads(shown)[0] if shown else 0) + RESULTS_STEP:
            with suppress(StoreError):  # a store that takes no write must still be shown
                arguments = name, json.dumps(now), RESULTS_STEP
                shown = redis.eval(_ADVANCE, 2, keys.NOTHING, keys.SHOWN_RESULTS, *arguments)
        return ResultCounts(*json.loads(shown)) if shown else None

    def _count_open(self, versions: list[Version]) -> Counter[str]:
        """Count by digest. Starts less endings would include those that were erased while open."""
        indexed = {keys.index("design", version.digest): version.digest for version in versions}
        known, found = self._open, {}
        for entries in batched(self._store.index.find(Search(status="open")), PAGE):
            sessions = [session_of(entry) for entry in entries]
            found.update({session: known[session] for session in sessions if session in known})
            new = [session for session in sessions if session not in known]
            for session, indexes in zip(new, self._store.index.indexes_of(new), strict=True):
                for key in indexed.keys() & indexes:
                    found[session] = indexed[key]
        self._open = found
        return Counter(found.values())

    def _version(self, digest: str) -> Version:
        if digest not in self._versions:
            with suppress(CutscoreError):  # one damaged design must not hide the others
                settings = msgpack.unpackb(self._store.designs.stored_design(digest))
                parts = (settings[part] for part in ("name", "labels", "bank"))
                self._versions[digest] = Version(digest, *parts)
        return self._versions.get(digest) or Version(digest, f"{digest[:12]} (damaged)", [])
