"""The routes that an auditor calls."""

from itertools import islice
from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.http.api import ResultPage, SessionEvents, SessionPage
from cutscore_schemas.session.commands import Room
from cutscore_schemas.validation import Name
from cutscore_workers.api.guard import GuardedRoute, needs
from cutscore_workers.api.service import service
from cutscore_workers.listings import archived_rows, audited_rows, feed_page, recorded_events
from cutscore_workers.store.feed import START
from cutscore_workers.store.index import Search, Status, session_of
from cutscore_workers.store.store import Store

router = APIRouter(prefix="/v1", tags=["Audit"], route_class=GuardedRoute)


class Filters(BaseModel):
    model_config = ConfigDict(extra="forbid")  # a mistyped filter must not list everyone

    session: Name | None = Field(None, description="An id, with no other filter.")
    design: Name | None = Field(None, description="A name or a hash.")
    status: Status | None = None
    outcome: Name | None = Field(None, description="A category's label.")
    reference: Name | None = None
    room: Room | None = None
    since: AwareDatetime | None = Field(None, description="Started at or after.")
    until: AwareDatetime | None = Field(None, description="Started before.")
    after: Name | None = Field(None, description="The `next` of the page before.")
    limit: int = Field(100, ge=1, le=1000)

    def search(self) -> Search:
        since, until = (
            round(t.timestamp() * 1000) if t else None for t in (self.since, self.until)
        )
        return Search(
            self.design, self.status, self.outcome, self.reference, since, until, room=self.room
        )


class FeedPosition(BaseModel):
    model_config = ConfigDict(extra="forbid")  # a mistyped cursor must not begin again

    after: str = Field(
        START,
        description="The `next` of the last reply. Without it, the feed is read from its start.",
    )
    limit: int = Field(100, ge=1, le=1000)


@router.get("/results", openapi_extra=needs("audit"))
async def list_results(request: Request, asked: Annotated[FeedPosition, Query()]) -> ResultPage:
    """List every ending and amendment, in order. Each is audited.

    The list is empty once you are up to date. A cursor that a restore has undone gets 409.
    """
    return await service(request).from_source(feed_page, asked.after, asked.limit)


@router.get("/sessions", openapi_extra=needs("audit"))
async def list_sessions(request: Request, filters: Annotated[Filters, Query()]) -> SessionPage:
    """List the sessions that meet every filter, oldest first. Each is audited."""
    shared = service(request)
    ids, page = await run_in_threadpool(_find, shared.store, filters)
    rows = await shared.from_source(audited_rows, ids) if ids else []
    page.sessions = [row for row in rows if row.audit]
    return page


@router.get("/sessions/{session}/events", openapi_extra=needs("audit"))
async def session_events(request: Request, session: str) -> SessionEvents:
    """List every event that the session has recorded, unless its log is altered."""
    events, amendments = await service(request).from_source(recorded_events, session)
    return SessionEvents.model_validate({"events": events, "amendments": amendments})


def _find(store: Store, filters: Filters) -> tuple[list[str], SessionPage]:
    """Return the ids on a page, and the page without their rows."""
    limit = filters.limit
    if filters.session is not None:
        if filters.search() != Search() or filters.after:
            raise CutscoreError("session: give it with no other filter")
        entries, sessions = [], [filters.session]
        archived = store.retired.archived(sessions)
    else:
        entries = list(islice(store.index.find(filters.search(), filters.after), limit + 1))
        sessions = [session_of(entry) for entry in entries[:limit]]
        reference = None if filters.after else filters.reference
        archived = store.retired.archived_for(reference) if reference else []
    cursor = entries[limit - 1] if len(entries) > limit else None
    return sessions, SessionPage(sessions=[], archived=archived_rows(archived), next=cursor)
