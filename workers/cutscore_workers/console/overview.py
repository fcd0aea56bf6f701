"""The front page: whether answers are being served, the space left, outages, and each design."""

from datetime import tzinfo
from typing import Any, NamedTuple

from starlette.responses import Response

from cutscore.wording import counted, duration, local_time
from cutscore_workers.clock import now_ms
from cutscore_workers.console.access import Visitor
from cutscore_workers.console.replies import page, sentence
from cutscore_workers.errors import UnavailableError
from cutscore_workers.store.connection import STORE_IS_AWAY
from cutscore_workers.store.health import DISK_IS_FULL, Capacity
from cutscore_workers.store.store import Store
from cutscore_workers.store.usage import DesignSummaries
from cutscore_workers.store.waits import Trouble

LOW_SPACE = 0.6
RECENT_OUTAGE_MS = 15 * 60_000
CLOCKS_STOPPED = "the store is taking no heartbeats, as when it is full"
SHOWN_CAUSES = 5


class Health(NamedTuple):
    level: str  # good, warning or down
    headline: str
    causes: list[str]


class Space(NamedTuple):
    title: str
    fullness: float | None  # None if it is not known
    remark: str


def overview_page(
    store: Store, summaries: DesignSummaries, visitor: Visitor, fault: str | None
) -> Response:
    """Render the page. `fault` is why no worker replied just now, if none did."""
    beats, spaces = store.clock.heartbeats(), _spaces(store.capacity)
    if fault or beats.have_stopped:
        health = _down(store, fault or CLOCKS_STOPPED)
        if beats.have_stopped and beats.last_ms:
            since = local_time(beats.last_ms, visitor.zone)
            health.causes.append(f"Candidates' clocks have stood still since {since}.")
    else:
        health = _serving(store.capacity, spaces)
        if troubles := _troubles(store.waits.trouble(beats.service_ms)):
            health = Health(
                "warning", "Some answers are not being served", troubles + health.causes
            )
        for began_ms, length_ms in beats.outages[:1]:
            if length_ms > 0 and beats.time_ms - began_ms - length_ms < RECENT_OUTAGE_MS:
                ended = local_time(began_ms + length_ms, visitor.zone)
                health.causes.append(f"An outage of {_length(length_ms)} ended at {ended}.")
    designs = sorted(summaries.read(), key=lambda design: not design.open)
    facts = {"spaces": spaces, "outages": beats.outages, "designs": designs}
    return _page(200, health, beats.time_ms, visitor.zone, visitor=visitor, **facts)


def storeless_page(store: Store, error: Exception, zone: tzinfo) -> Response:
    """Say only what `/healthz` tells anyone, since no token can be checked without the store."""
    cause = str(error) if isinstance(error, UnavailableError) else STORE_IS_AWAY
    return _page(503, _down(store, cause), now_ms(), zone)


def _down(store: Store, cause: str) -> Health:
    if (disk := store.capacity.disk) and disk.is_full():
        cause = DISK_IS_FULL
    return Health("down", "Answers are not being served", [sentence(cause)])


def _serving(capacity: Capacity, spaces: list[Space]) -> Health:
    try:
        capacity.require("new sessions")
    except UnavailableError as refusal:
        headline = "Answers are being served, but no session can start"
        return Health("warning", headline, [sentence(str(refusal))])
    if low := [space for space in spaces if (space.fullness or 0) > LOW_SPACE]:
        causes = [f"{space.title} is {space.fullness:.0%} full." for space in low]
        return Health("warning", "Answers are being served, but space is short", causes)
    return Health("good", "Answers are being served", [])


def _troubles(trouble: Trouble) -> list[str]:
    said = [
        sentence(f"{counted(count, 'session')} could not be served: {cause}")
        for cause, count in trouble.sessions.most_common(SHOWN_CAUSES)
    ]
    if said:
        said.append("The time in which a candidate is turned away is given back.")
    if count := trouble.silent_reporters:
        said.append(f"Nothing has been heard from {count} of the API processes. Restart them.")
    return said


def _spaces(capacity: Capacity) -> list[Space]:
    memory = Space("Memory", None, "The store has no limit. Set maxmemory.")
    disk = Space("Disk", None, "Not visible from here. Watch it on the store's machine.")
    if limit := capacity.limit_bytes():
        fullness = capacity.fullness()
        memory = Space("Memory", fullness, f"{_size(max(1 - fullness, 0) * limit)} free")
    if capacity.disk:
        disk = Space("Disk", capacity.disk_fullness(), f"{_size(capacity.disk.free_bytes())} free")
    return [memory, disk]


def _page(status: int, health: Health, time_ms: int, zone: tzinfo, **facts: Any) -> Response:
    facts |= {"health": health, "time_ms": time_ms, "zone": zone, "length": _length}
    return page("overview.html", status, "live.js", **facts)


def _length(ms: int) -> str:
    return duration(round(ms, -2))


def _size(size_bytes: float) -> str:
    return f"{size_bytes / 1e9:,.1f} GB" if size_bytes >= 1e9 else f"{size_bytes / 1e6:.0f} MB"
