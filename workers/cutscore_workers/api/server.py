"""Serve the API. All that goes beneath the documented surface of uvicorn or FastAPI is here.

- `BoundedProtocol` extends uvicorn's HTTP parser, to keep the stated limits on a client that has
  shown no token. Uvicorn would hold headers of any length, wait for ever for a request, and accept
  connections until no file was left for anyone else. It also sends a reply in one packet, not two.
- `AnswerRoute` and `_with_short_cut` take answers, which are nearly all the traffic, past FastAPI's
  handling of parameters and past its routing. Either takes longer than the rest of the route.
"""

import asyncio
import resource
import socket
import time
from collections import OrderedDict
from contextlib import suppress
from typing import ClassVar, cast

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import TypeAdapter, ValidationError
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from cutscore_schemas.http.api import Answer, Answers
from cutscore_workers.api.guard import BodyHandler, GuardedRoute
from cutscore_workers.processes.runtime import SERVING_OBJECTS, resume_collection

MAX_HEADER_BYTES = 64 * 2**10
REQUEST_SECONDS = 15  # to send a request, and another second for each `SLOWEST_BYTES` of its body
SLOWEST_BYTES = 16 * 2**10
KEEP_ALIVE_SECONDS = 75  # longer than a load balancer's, which then closes first
MAX_CONNECTIONS = 10_000
OTHER_FILES = 256  # for the store's connections, and those that are being accepted
SWEEP_SECONDS = 1
DRAIN_SECONDS = 5

_read_answer = TypeAdapter(Answer).validator.validate_json
_read_answers = TypeAdapter(Answers).validator.validate_json


def run(app: FastAPI, listener: socket.socket) -> None:
    """Serve until SIGTERM or SIGINT, then finish the requests in hand."""
    BoundedProtocol.max_connections = _make_room_for_connections()
    config = uvicorn.Config(
        _with_short_cut(app),
        http=BoundedProtocol,
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=DRAIN_SECONDS,
    )
    resume_collection(SERVING_OBJECTS)
    uvicorn.Server(config).run([listener])


class AnswerRoute(GuardedRoute):
    """The route of answers. FastAPI describes its parameters, but it reads them itself."""

    def inner_handler(self) -> BodyHandler:
        async def handle(request: Request, body: bytes) -> Response:
            read = _read_answers if body.lstrip().startswith(b"[") else _read_answer
            try:
                given = read(body)
            except ValidationError as error:
                raise RequestValidationError(error.errors()) from None
            reply: Response = await self.endpoint(request, request.path_params["session"], given)
            return reply

        return handle


def _with_short_cut(app: FastAPI) -> ASGIApp:
    """Send answers straight to their route, guard and all."""
    (route,) = (route for route in app.routes if isinstance(route, AnswerRoute))
    handle = route.get_route_handler()

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        found = scope.get("method") == "POST" and route.path_regex.match(scope["path"])
        if not found:
            return await app(scope, receive, send)
        scope.update(app=app, path_params=found.groupdict())
        response = await handle(Request(scope, receive))
        return await response(scope, receive, send)

    return dispatch


def _make_room_for_connections() -> int:
    """Raise this process's limit on open files if it may, and say how many connections fit."""
    wanted = MAX_CONNECTIONS + OTHER_FILES
    files, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= files < wanted:
        with suppress(ValueError, OSError):
            raised = wanted if most == resource.RLIM_INFINITY else min(wanted, most)
            resource.setrlimit(resource.RLIMIT_NOFILE, (raised, most))
            files = raised
        return max(files - OTHER_FILES, files // 2)
    return MAX_CONNECTIONS


class _HeadWithBody:
    """A transport for one reply, which holds back its head to send it with the body."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self.close = transport, transport.close
        self._head: bytes | None = None

    def write(self, data: bytes) -> None:
        if self._head is None:
            self._head = data
        else:
            self._transport.write(self._head + data)
            self._head = b""


class BoundedProtocol(HttpToolsProtocol):
    """Limits the size of headers, the time to send a request, and the number of connections."""

    max_connections: ClassVar[int] = MAX_CONNECTIONS
    # The connections on which it is the client's turn, longest waiting first, with their deadlines.
    _waiting: ClassVar[OrderedDict["BoundedProtocol", float]] = OrderedDict()
    _sweep_timer: ClassVar[asyncio.TimerHandle | None] = None

    _held_bytes = 0  # since the parser last passed anything on

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._wait_for_client(REQUEST_SECONDS)
        if len(self.connections) > self.max_connections:
            next(iter(self._waiting))._drop()  # this one, if every other is being answered
        if BoundedProtocol._sweep_timer is None:
            self._sweep()

    def connection_lost(self, exc: Exception | None) -> None:
        self._waiting.pop(self, None)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        """Give the parser no more than the limit at a time, so that it cannot finish past it."""
        while data and not self.transport.is_closing():
            room = MAX_HEADER_BYTES - self._held_bytes
            part, data = data[:room], data[room:]
            self._held_bytes += len(part)
            super().data_received(part)
            if self._held_bytes == MAX_HEADER_BYTES and not self.transport.is_closing():
                self.send_400_response(f"The URL and headers exceed {MAX_HEADER_BYTES:,} bytes.")

    def on_message_begin(self) -> None:
        self._wait_for_client(REQUEST_SECONDS)
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._held_bytes = 0
        super().on_headers_complete()
        if self.scope["method"] != "HEAD" and not self.expect_100_continue:  # a head alone
            self.cycle.transport = cast(asyncio.Transport, _HeadWithBody(self.transport))

    def on_body(self, body: bytes) -> None:
        self._held_bytes = 0
        if self in self._waiting:
            self._waiting[self] += len(body) / SLOWEST_BYTES
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._held_bytes = 0
        if not self.cycle.response_complete:
            self._waiting.pop(self, None)
        super().on_message_complete()

    def on_response_complete(self) -> None:
        if not self.transport.is_closing():
            self._wait_for_client(KEEP_ALIVE_SECONDS)
            self.flow.resume_reading()
        if self.pipeline:  # otherwise uvicorn would only set a timer, whose work `_sweep` does
            super().on_response_complete()

    def pause_writing(self) -> None:
        self._wait_for_client(KEEP_ALIVE_SECONDS)  # to read some of its reply
        super().pause_writing()

    def resume_writing(self) -> None:
        if not self.cycle.response_complete:
            self._waiting.pop(self, None)
        super().resume_writing()

    def _wait_for_client(self, seconds: float) -> None:
        self._waiting[self] = time.monotonic() + seconds
        self._waiting.move_to_end(self)

    def _drop(self) -> None:
        del self._waiting[self]
        self.connections.discard(self)
        self.transport.abort()

    def _sweep(self) -> None:
        """Drop every connection that is late. One timer for all costs a request nothing."""
        now = time.monotonic()
        for late in [waiting for waiting, deadline in self._waiting.items() if deadline < now]:
            late._drop()
        BoundedProtocol._sweep_timer = self.loop.call_later(SWEEP_SECONDS, self._sweep)
