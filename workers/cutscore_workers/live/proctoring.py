"""Send a proctor's command to many sessions: all that are open in a room or on a design."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from itertools import islice

from cutscore.wording import duration
from cutscore_schemas.design.constraints import in_ms
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.http.api import Intervened
from cutscore_schemas.session.events import DESIGN_SCOPE, ROOM_SCOPE
from cutscore_workers.errors import EndedError, NotFoundError, UnavailableError
from cutscore_workers.live.requests import AS_OF, Request, SessionView
from cutscore_workers.store.commands import Write
from cutscore_workers.store.index import Search
from cutscore_workers.store.rooms import Stop, setting_stop
from cutscore_workers.store.store import Store

LANES = 2  # so that two workers can share the work
LANE_REQUESTS = 128  # in flight, which is all that an answer can find ahead of it
MAX_CAUSES = 20
LARGE_MINUTES = 30

Ask = Callable[[Request], Awaitable[SessionView]]


async def intervene_in_all(
    store: Store, ask: Ask, request: Request, design: str | None = None, room: str | None = None
) -> Intervened:
    """Send `request` to each open session of a design, a room or both, oldest first.

    After an UnavailableError some have taken it. The same request again reaches the rest, but
    none that has opened since, in which it could undo what a proctor has done after it.
    """
    addressed = await asyncio.to_thread(_addressed, store, request, design, room)
    return await intervene_in_each(ask, addressed)


async def intervene_in_each(ask: Ask, requests: Iterable[Request]) -> Intervened:
    """Send these requests a few at a time, and count what came of them."""
    waiting, result = iter(requests), Intervened(sessions=0, refused=0, causes={}, paused=0)

    async def send(request: Request) -> None:
        try:
            view = await ask(request)
            result.sessions += view["outcome"] is None
            is_only_on_break = view["break_remaining_ms"] and request.kind != "pause"
            result.paused += view["paused"] and not is_only_on_break
        except (EndedError, NotFoundError):  # since it was listed
            pass
        except UnavailableError:
            raise
        except CutscoreError as cause:
            result.refused += 1
            if len(result.causes) < MAX_CAUSES:
                result.causes[request.session] = str(cause)

    async def lane() -> None:
        while batch := list(islice(waiting, LANE_REQUESTS)):
            await asyncio.gather(*map(send, batch))

    lanes = [asyncio.create_task(lane()) for _ in range(LANES)]
    try:
        await asyncio.gather(*lanes)
    finally:
        for task in lanes:
            task.cancel()
    if result.refused and not result.sessions:
        raise CutscoreError(f"no session took it: {next(iter(result.causes.values()))}")
    return result


def doubt_about(minutes: float) -> str | None:
    """Ask whether so many minutes were meant, if a person should confirm them."""
    if abs(minutes) <= LARGE_MINUTES:
        return None
    does = "adds" if minutes > 0 else "takes back"
    return f"That {does} {duration(in_ms(abs(minutes)))}. Is it what you meant?"


def require_room(store: Store, room: str) -> None:
    """Refuse a mistyped name, or a proctor would think a room stopped while its clocks ran."""
    if not any(store.index.find(Search(room=room))):
        raise NotFoundError(
            f"no session has been started in the room {room!r:.110}. The console lists the rooms"
        )


def _addressed(
    store: Store, request: Request, design: str | None, room: str | None
) -> Iterator[Request]:
    """Return a request for each session. A room's pause counts from one instant in them all."""
    kind, fields = request.kind, dict(request.fields or {})
    now_ms = store.clock.heartbeats().now_ms
    setting: Write = ()
    if design is not None and not any(store.index.find(Search(design=design))):
        store.designs.digest_of(design)  # which refuses a mistyped name
    if room is not None:
        require_room(store, room)
        fields["scope"] = ROOM_SCOPE
        if design is None and kind != "extend":
            stop = Stop(fields["by"], fields["request"], now_ms) if kind == "pause" else None
            setting = setting_stop(room, stop)
    else:
        fields["scope"] = DESIGN_SCOPE
    whom, request_id = Search(design, "open", room=room), f"{kind} {fields['request']}"
    with store.replication.confirmed():
        first_ms, sessions = store.rooms.address(whom, request_id, now_ms, setting)
    if room is not None and kind == "pause":
        fields[AS_OF] = first_ms
    return (Request(kind, session, fields) for session in sessions)
