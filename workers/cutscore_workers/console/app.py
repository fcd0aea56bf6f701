"""The console's routes. Each says which scopes it admits."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Protocol, TypeVar

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from cutscore_schemas.errors import CutscoreError
from cutscore_workers.console import access, sittings
from cutscore_workers.console.access import ANY_PAGE, CANDIDATES, Visitor, zone_of
from cutscore_workers.console.actions import Action
from cutscore_workers.console.overview import overview_page, storeless_page
from cutscore_workers.console.replies import asked_page, html_reply, page, redirect, refusal, render
from cutscore_workers.console.search import QUERY, find_sessions, search_page
from cutscore_workers.errors import UnavailableError
from cutscore_workers.listings import audited_rows, plain_rows, session_page
from cutscore_workers.live import requests
from cutscore_workers.store.connection import StoreError
from cutscore_workers.store.index import session_of
from cutscore_workers.store.store import Store
from cutscore_workers.store.usage import DesignSummaries

T = TypeVar("T")
View = Callable[[Request], Awaitable[Response]]

log = logging.getLogger(__name__)


class Backend(Protocol):
    """What the console uses of the API's `Service`."""

    store: Store

    async def ask(self, asked: requests.Request) -> requests.SessionView: ...
    async def from_source(self, read: Callable[..., T], *arguments: object) -> T: ...
    async def require_workers(self) -> None: ...


def create_console(backend: Backend) -> Starlette:
    """Make the console, to mount under any path."""
    console = Console(backend)

    async def home(request: Request) -> Response:
        is_search = any(name in request.query_params for name in QUERY)
        return await _logged(console.search if is_search else console.overview)(request)

    return Starlette(
        routes=[
            Route("/", home),
            Route("/session", _logged(console.session)),
            Route("/rooms", _logged(console.rooms)),
            Route("/room", _logged(console.room)),
            Route("/result", _logged(console.result)),
            Route("/proctor", _logged(console.proctor), methods=["POST"]),
            Route("/sign-in", _logged(console.sign_in), methods=["POST"]),
            Route("/sign-out", _logged(console.sign_out), methods=["POST"]),
        ]
    )


class Console:
    """The views, a method for each."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self._store = backend, backend.store
        self._summaries = DesignSummaries(backend.store)

    async def sign_in(self, request: Request) -> Response:
        form = await access.read_form(request)
        await run_in_threadpool(access.sign_in, self._store, request, form, ANY_PAGE)
        return redirect(f"./{asked_page(request)}")

    async def sign_out(self, request: Request) -> Response:
        await access.read_form(request)
        await run_in_threadpool(access.sign_out, self._store, request)
        return redirect("./")

    async def overview(self, request: Request) -> Response:
        store = self._store
        try:
            visitor, fault = await self._admit(request, ANY_PAGE), await self._fault()
            return await run_in_threadpool(overview_page, store, self._summaries, visitor, fault)
        except (StoreError, UnavailableError) as error:
            return storeless_page(store, error, zone_of(request))

    async def search(self, request: Request) -> Response:
        visitor = await self._admit(request, CANDIDATES)
        if "outcome" in (search := _search_in(request)) and not visitor.sees_results:
            raise HTTPException(403, "A search by outcome needs the audit scope.")
        return await self._results(visitor, search)

    async def session(self, request: Request) -> Response:
        visitor = await self._admit(request, CANDIDATES)
        session, search = request.query_params.get("id", ""), _search_in(request)
        known = {"visitor": visitor, "session": session, "search": search}
        read_facts = partial(sittings.session_facts, self._store, session, visitor)
        if visitor.sees_results:
            header = render("bar.html", **known)
            with suppress(CutscoreError):  # the explanation says what is wrong with a log
                facts = await run_in_threadpool(read_facts)
                if facts["commands"] or facts["continued_as"] or facts["continues"]:
                    header += render("sitting.html", **known, **facts)
            shown = await self._backend.from_source(session_page, session, header, False)
        else:
            shown = render("session.html", **known, **await run_in_threadpool(read_facts))
        request.state.session = session  # only now, since what was typed could be a reference
        return html_reply(shown, 200, *["send.js"] * ("proctor" in visitor.scopes))

    async def result(self, request: Request) -> Response:
        visitor = await self._admit(request, ("audit",))
        session = request.query_params.get("id", "")
        bar = render("bar.html", visitor=visitor, session=session, search=_search_in(request))
        shown = await self._backend.from_source(session_page, session, bar, True)
        request.state.session = session
        return html_reply(shown)

    async def rooms(self, request: Request) -> Response:
        visitor = await self._admit(request, CANDIDATES)
        rooms = await run_in_threadpool(sittings.rooms_in_use, self._store)
        return page("rooms.html", visitor=visitor, rooms=rooms, most=sittings.MOST_ROWS)

    async def room(self, request: Request) -> Response:
        visitor, room = await self._admit(request, CANDIDATES), request.query_params.get("name", "")
        facts = await run_in_threadpool(sittings.room_facts, self._store, room, visitor.zone)
        scripts = "live.js", "send.js"
        return await run_in_threadpool(page, "room.html", 200, *scripts, visitor=visitor, **facts)

    async def proctor(self, request: Request) -> Response:
        """Carry out a form, which brings a token if its sign-in had lapsed."""
        action = Action(form := await access.read_form(request))
        request.state.action = action if action.is_whole else None
        if "token" in form:
            signing_in = access.sign_in, self._store, request, form, ("proctor",)
            visitor = request.state.visitor = await run_in_threadpool(*signing_in)
        elif not (visitor := await self._admit(request, ("proctor",))).was_given(form):
            raise HTTPException(403, "That form is from an earlier sign-in. Check it, and send it.")
        if not action.is_whole:
            raise CutscoreError("that form is incomplete, so nothing was done. Open its page again")
        asked, search = action.request(visitor.name), _search_in(request)
        known = {"visitor": visitor, "search": search, "action": action}
        if action.doubt:
            return page("confirm.html", 200, "send.js", **known)
        if action.session:
            view = await self._backend.ask(asked)
            request.state.session = view["session"]
            return redirect(action.address(search, id=view["session"]))
        result = await action.send_to_room(self._store, self._backend.ask, asked)
        if not result.refused:
            return redirect(action.address(search))
        names = await run_in_threadpool(sittings.names_of, self._store, [*result.causes])
        return page("partly.html", 409, result=result, names=names, **known)

    async def _admit(self, request: Request, scopes: tuple[str, ...]) -> Visitor:
        visitor = await run_in_threadpool(access.admit, self._store, request, scopes)
        request.state.visitor = visitor
        return visitor

    async def _fault(self) -> str | None:
        try:
            await self._backend.require_workers()
        except UnavailableError as cause:
            return str(cause)
        return None

    async def _results(self, visitor: Visitor, search: dict[str, str]) -> Response:
        versions = await run_in_threadpool(self._summaries.versions)
        found = await run_in_threadpool(find_sessions, self._store, versions, search, visitor.zone)
        sessions = list(map(session_of, found.entries))
        if visitor.sees_results and sessions:
            rows = await self._backend.from_source(audited_rows, sessions)
        else:
            rows = await run_in_threadpool(plain_rows, self._store, sessions)
        return await run_in_threadpool(search_page, visitor, versions, search, found, rows)


def _search_in(request: Request) -> dict[str, str]:
    """Return the filters in an address. A session's pages carry them too, for the way back."""
    given = {name: request.query_params.get(name, "").strip() for name in QUERY}
    return {name: value for name, value in given.items() if value}


def _logged(view: View) -> View:
    """Turn refusals into pages, set cookies, and log every request but the front page's."""

    async def endpoint(request: Request) -> Response:
        state = request.state
        state.visitor = state.token_name = state.session = state.action = None
        state.cookies = []
        try:
            response = await view(request)
        except (CutscoreError, StoreError, HTTPException) as error:
            known = {"visitor": state.visitor, "action": state.action}
            response = refusal(request, error, search=_search_in(request), **known)
        except ClientDisconnect:
            response = Response(status_code=408)
        # Behind a TLS proxy, only the browser knows that the connection is secure.
        is_secure = request.headers.get("Origin", "").startswith("https:")
        for name, value, seconds in state.cookies:
            response.set_cookie(
                name, value, seconds, path=None, secure=is_secure, httponly=True, samesite="strict"
            )
        if view.__name__ != "overview" or response.status_code in (401, 403):
            # The route's name, never the URL, which can hold an examinee's reference.
            fields = {"route": f"console_{view.__name__}", "status": response.status_code}
            fields |= {"token_name": state.token_name, "session": state.session}
            log.info("request", extra={"fields": fields})
        return response

    return endpoint
