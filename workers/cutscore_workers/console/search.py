"""Find the sessions that match the console's form, newest first, or say why none does.

The form is read as people fill it in, and becomes one or more searches of the index.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta, tzinfo
from heapq import merge
from itertools import islice, product
from typing import Any, get_args
from urllib.parse import urlencode

from starlette.responses import Response

from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.session.commands import room_name
from cutscore_schemas.validation import suggest
from cutscore_workers.console.access import Visitor, zone_names
from cutscore_workers.console.replies import page, sentence
from cutscore_workers.listings import SessionRow
from cutscore_workers.store.index import Search, SessionIndex, Status, started_ms
from cutscore_workers.store.removals import Archived
from cutscore_workers.store.store import Store
from cutscore_workers.store.usage import Version

FIELDS = ("who", "design", "room", "status", "outcome", "since", "until", "zone")
QUERY = (*FIELDS, "after", "before")  # the entry that a page follows, or precedes
PAGE_ROWS = 50
MOST_COUNTED = 50_000  # where several filters must be checked against each session
LONGEST_NAME = 200
SHORTEST_START = 4  # of an id, which few sessions in a million then share
SHORTEST_HASH = 8
EVERY_CASE_LETTERS = 10
MOST_SPELLINGS = 2**EVERY_CASE_LETTERS

Query = Mapping[str, str]
Choices = Mapping[str, list[str]]
Conditions = dict[str, list[dict[str, Any]]]  # a filter -> each way to meet it, as part of a Search
Named = tuple[list[dict[str, Any]], list[Archived]]  # the ways to meet `who`, and its archives


class NoMatchError(CutscoreError):
    """A value that no session has, whatever the other filters are."""

    status = 200


class NotADateError(NoMatchError):
    status = 400


@dataclass
class Found:
    """One page of index entries, and what the page says about the rest."""

    entries: list[str] = field(default_factory=list)
    total: int | None = 0  # None if over MOST_COUNTED
    newer: int | None = 0  # how many match that come before this page
    has_older: bool = False
    archived: list[Archived] = field(default_factory=list)
    status: int = 200
    why_none: str = ""
    without: dict[str, int | None] = field(default_factory=dict)  # a filter -> the total without it


def find_sessions(store: Store, versions: list[Version], query: Query, zone: tzinfo) -> Found:
    """Search as the form asks. If nothing matches, find out which filter is in the way."""
    try:
        conditions, archived = filters(query, versions, zone), list[Archived]()
        if who := query.get("who"):
            conditions["who"], archived = named(store, who, versions)
    except NoMatchError as cause:
        return Found(status=cause.status, why_none=sentence(str(cause)))
    found = _page(store.index, searches(conditions), query.get("after"), query.get("before"))
    if found.newer == 0:
        found.archived = _filtered(archived, conditions)
    if not (found.entries or found.archived):
        found.why_none = "No session meets every filter." if conditions else "There is no session."
        found.without = dict(_loosened(store.index, conditions, archived))
    return found


def search_page(
    visitor: Visitor, versions: list[Version], query: Query, found: Found, rows: list[SessionRow]
) -> Response:
    def address(*dropped: str, **added: str) -> str:
        kept = {name: query[name] for name in FIELDS if name in query and name not in dropped}
        return f"./?{urlencode({'who': ''} | kept | added)}"

    return page(
        "search.html",
        found.status,
        visitor=visitor,
        search=query,
        choices={**choices(versions), "zone": zone_names()},
        found=found,
        rows=list(zip(rows, map(started_ms, found.entries), strict=True)),
        address=address,
        misplaced=misplaced(query.get("who", ""), versions),
        most=MOST_COUNTED,
    )


def _page(
    index: SessionIndex, wanted: list[Search], after: str | None, before: str | None
) -> Found:
    """Give the page beside an entry, or the first if that is where the way back ends."""

    def walk(start: str | None, *, newest_first: bool) -> list[str]:
        each = (index.find(search, start, newest_first) for search in wanted)
        return list(islice(merge(*each, reverse=newest_first), PAGE_ROWS + 1))

    if before and len(entries := walk(before, newest_first=False)) > PAGE_ROWS:
        entries, has_older = entries[:PAGE_ROWS][::-1], True
    else:
        later = walk(after, newest_first=True) if after else []
        entries = later or walk(None, newest_first=True)
        entries, has_older = entries[:PAGE_ROWS], len(entries) > PAGE_ROWS
        if not (later or has_older):
            return Found(entries, len(entries))
    return Found(entries, _total(index, wanted), _total(index, wanted, entries[0]), has_older)


def _total(index: SessionIndex, wanted: list[Search], after: str | None = None) -> int | None:
    total = 0
    for search in wanted:
        if (count := index.total(search, MOST_COUNTED, after)) is None:
            return None
        total += count
    return total


def _filtered(archived: list[Archived], conditions: Conditions) -> list[Archived]:
    """Apply what the store still knows of archived sessions: their start, and that they ended."""
    (asked,) = searches(
        {name: conditions[name] for name in conditions.keys() & {"dates", "status"}}
    )
    return [
        found
        for found in archived
        if asked.status in (None, "ended")
        and (asked.since_ms is None or found.started_ms >= asked.since_ms)
        and (asked.until_ms is None or found.started_ms < asked.until_ms)
    ]


def _loosened(
    index: SessionIndex, conditions: Conditions, archived: list[Archived]
) -> Iterator[tuple[str, int | None]]:
    """Yield each filter that alone stands in the way, with how many match without it."""
    for name in conditions:
        if name != "who":
            rest = {other: ways for other, ways in conditions.items() if other != name}
            total = _total(index, searches(rest))
            if total is None or (total := total + len(_filtered(archived, rest))):
                yield name, total


def choices(versions: list[Version]) -> Choices:
    """List what the form offers for each of its menus."""
    labels = {label for version in versions if version.labels[1:] for label in version.labels}
    return {
        "design": sorted({version.name for version in versions}, key=str.casefold),
        "status": list(get_args(Status)),
        "outcome": sorted(labels, key=str.casefold),
    }


def filters(query: Mapping[str, str], versions: list[Version], zone: tzinfo) -> Conditions:
    """Read every field but the first."""
    found: Conditions = {}
    for name, offered in choices(versions).items():
        if typed := query.get(name):
            meant = [typed] if typed in offered else _alike(typed, offered)
            if name == "design" and not meant:
                meant = _with_hash(typed, versions)
            if not meant:
                advice = f"; {suggest(typed, offered)}" if offered else ""
                raise NoMatchError(f"there is no {name} {typed!r:.80}{advice}")
            found[name] = [{name: value} for value in meant]
    if room := query.get("room"):
        found["room"] = [{"room": room_name(room)}]
    since, until = query.get("since"), query.get("until")
    if since or until:
        since_ms = _midnight_ms(since, zone) if since else None
        until_ms = _midnight_ms(until, zone, days_later=1) if until else None
        if since_ms is not None and until_ms is not None and since_ms >= until_ms:
            raise NoMatchError(f"the first date, {since}, is after the last, {until}")
        found["dates"] = [{"since_ms": since_ms, "until_ms": until_ms}]
    return found


def named(store: Store, who: str, versions: list[Version]) -> Named:
    """Take `who` as it was typed, or else without what may have been copied along with it."""
    for text in dict.fromkeys([who, _bare(who) or who]):
        if any(found := _named(store, text, versions)):
            return found
    raise NoMatchError(_why_unknown(store, text))


def misplaced(who: str, versions: list[Version]) -> dict[str, dict[str, str]]:
    """Name each filter that `who` may have been meant for, with the query that uses it so."""
    found = {
        name: {name: value}
        for name, offered in choices(versions).items()
        for value in _alike(who, offered)
    }
    if re.fullmatch(r"\d{4}-\d\d-\d\d", who):
        found["date"] = {"since": who, "until": who}
    return found


def _midnight_ms(day: str, zone: tzinfo, days_later: int = 0) -> int:
    """Return when a day begins in `zone`. Not every day is 24 hours long."""
    try:
        midnight = datetime.combine(date.fromisoformat(day) + timedelta(days_later), time(), zone)
        return round(midnight.timestamp() * 1000)
    except (ValueError, OverflowError):
        raise NotADateError(f"expected a date such as 2026-06-01, got {day!r:.40}") from None


def _bare(who: str) -> str:
    """Drop quotes, punctuation, the word that pages put before an id, and breaks within an id."""
    text = re.sub(r"(?i)^\W*(session[:\s]+)?|\b\W+$", "", who)
    joined = "".join(text.split())
    return joined if re.fullmatch("(?i)[0-9a-f]{32}", joined) else text


def _named(store: Store, who: str, versions: list[Version]) -> Named:
    """Take `who` as an id or a reference, or else as a hash, or else as the start of an id."""
    index, ids = store.index, list(dict.fromkeys([who, who.lower()]))
    references = index.known_references(spellings(who)) if len(who) <= LONGEST_NAME else []
    archived = store.retired.archived(ids)
    archived += (found for each in references for found in store.retired.archived_for(each))
    ways: list[dict[str, Any]] = [{"reference": reference} for reference in references]
    for entry in index.entries(ids):
        if not any(index.total(Search(reference=each, entry=entry), 1) for each in references):
            ways.append({"entry": entry})
    if not (ways or archived):
        ways = [{"version": digest} for digest in _with_hash(who, versions)]
    if not (ways or archived) and re.fullmatch(f"[0-9a-f]{{{SHORTEST_START},31}}", who.lower()):
        ways = [{"entry": entry} for entry in index.find(Search(id_start=who.lower()))]
    return ways, sorted(set(archived), key=lambda found: -found.started_ms)


def searches(conditions: Conditions) -> list[Search]:
    """List searches that together find what meets the conditions, and nothing twice."""
    return [
        Search(**{name: value for way in ways for name, value in way.items()})
        for ways in product(*conditions.values())
    ]


def spellings(text: str) -> list[str]:
    """List how else `text` may be capitalized, since the store knows a reference by its hash.

    In a long one, each word is taken to be in lower, upper or title case, or as it was typed.
    """

    def cases(part: str) -> Iterable[str]:
        return dict.fromkeys([part, part.lower(), part.upper(), part.capitalize()])

    parts = list(text) if _is_short(text) else re.split(r"([\W\d_]+)", text)
    mixed = map("".join, islice(product(*map(cases, parts)), MOST_SPELLINGS))
    return list(dict.fromkeys([*cases(text), text.title(), *mixed]))


def _is_short(reference: str) -> bool:
    return sum(map(str.isalpha, reference)) <= EVERY_CASE_LETTERS


def _alike(typed: str, offered: list[str]) -> list[str]:
    return [value for value in offered if value.casefold() == typed.casefold()]


def _with_hash(typed: str, versions: list[Version]) -> list[str]:
    """List the designs whose own digest, or whose bank's, begins so."""
    start = typed.lower()
    found = (v.digest for v in versions if v.digest.startswith(start) or v.bank.startswith(start))
    return list(found) if len(start) >= SHORTEST_HASH else []


def _why_unknown(store: Store, who: str) -> str:
    if store.catalog.exist([who]) == [True]:
        return "that session has a log, but is not in the index. `cutscore reindex` puts it back"
    if store.retired.has(who.lower()):
        return "that session has been erased"
    case = "" if _is_short(who) else ", with any word such as McDonald in its own capitals"
    return (
        f"no session has the id or reference {who!r:.80}, and no design or bank has that hash. "
        f"The first {SHORTEST_START} characters of an id are enough, unless it has been archived. "
        f"A reference must be whole{case}. An erased candidate leaves nothing to find"
    )
