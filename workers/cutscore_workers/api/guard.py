"""What every route does around its work: check the token, limit the body, time, count and log.

Any error becomes a reply here: an RFC 9457 problem, or 1EdTech's own form on its routes.
"""

import gc
import logging
import time
from collections.abc import Callable, Coroutine
from contextlib import nullcontext
from http import HTTPStatus
from typing import Annotated, Any

from fastapi import Header, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse
from starlette.types import Message

from cutscore_schemas.errors import ConflictError, CutscoreError
from cutscore_schemas.http.api import Problem
from cutscore_schemas.http.ims import IMS_ROOT, failure
from cutscore_schemas.stored.log import BrokenLogError
from cutscore_workers.api.service import service
from cutscore_workers.errors import BusyError, NotFoundError, SessionFaultError, UnavailableError
from cutscore_workers.store.commands import STORE_IS_FULL, is_full
from cutscore_workers.store.connection import STORE_IS_AWAY, StoreError
from cutscore_workers.store.health import DISK_IS_FULL

PROBLEM_JSON = "application/problem+json"
MAX_DETAIL_CHARACTERS = 4000
NO_TOKEN = "none"
ANY_SCOPE = "any"  # its routes also run when the store is away and no token can be checked
SMALL_BODY_BYTES = 16 * 2**10
LARGE_BODY_BYTES = 16 * 2**20

_STATUSES = {  # narrowest first
    NotFoundError: 404,
    ConflictError: 409,
    BusyError: 429,
    UnavailableError: 503,
    SessionFaultError: 500,
    BrokenLogError: 500,
    CutscoreError: 422,
}

IdempotencyKey = Annotated[str | None, Header(min_length=1, max_length=255)]
Handler = Callable[[Request], Coroutine[Any, Any, Response]]
BodyHandler = Callable[[Request, bytes], Coroutine[Any, Any, Response]]

log = logging.getLogger(__name__)


def needs(scope: str, body_bytes: int = SMALL_BODY_BYTES, **openapi: Any) -> dict[str, Any]:
    """Build a route's `openapi_extra`. The guard reads it too, so the docs cannot differ."""
    security: list[Any] = [] if scope == NO_TOKEN else [{"token": []}]
    return {"security": security, "x-scope": scope, "x-max-body-bytes": body_bytes, **openapi}


class GuardedRoute(APIRoute):
    """A route that fails to load unless it says what it `needs`."""

    def inner_handler(self) -> BodyHandler:
        """Return the route's own work, on a body that the guard has read."""
        handle = super().get_route_handler()

        async def with_body(request: Request, body: bytes) -> Response:
            async def receive() -> Message:
                return {"type": "http.request", "body": body}

            return await handle(Request(request.scope, receive))

        return with_body

    def get_route_handler(self) -> Handler:
        handle, name, rules = self.inner_handler(), self.name, self.openapi_extra or {}
        scope, body_bytes = rules["x-scope"], rules["x-max-body-bytes"]

        async def checked(request: Request) -> Response:
            headers = dict(request.scope["headers"])  # quicker than `request.headers`
            if scope != NO_TOKEN:
                await _authorize(request, headers.get(b"authorization", b""), scope)
            shared, visit = service(request), request.scope.get("visit")
            with shared.workers.waits.uploading(visit) if visit else nullcontext():
                body = await _body(request, int(headers.get(b"content-length", 0)), body_bytes)
            request.scope["body_bytes"] = len(body)
            term = (store := shared.store).replication.term()
            response = await handle(request, body)
            if scope == "configure" and request.method != "GET":
                await run_in_threadpool(store.loss_detector.advance)
                store.replication.require_term(term)
            return response

        async def guarded(request: Request) -> Response:
            began, shared, cause = time.perf_counter(), service(request), ""
            if scope == "deliver":
                session, is_read = request.path_params.get("session", ""), request.method == "GET"
                request.scope["visit"] = shared.workers.waits.begin(session, is_read)
            try:
                response = await checked(request)
            except Exception as error:
                status, detail = _describe(request, error)
                response = _problem(request, error, status, detail)
                cause = detail if status == 429 or status >= 500 else ""
            finally:
                if visit := request.scope.get("visit"):
                    shared.workers.waits.end(visit, cause, is_trusted="auth" in request.scope)
            if request.scope.get("body_bytes", 0) > SMALL_BODY_BYTES:
                gc.collect()  # a refused body lies in a cycle, and the collector counts no bytes
            seconds, status = time.perf_counter() - began, response.status_code
            shared.metrics.requests(name, status).observe(seconds)
            if status >= 400 or scope in ("configure", "proctor", "audit"):
                # The route's name, never the URL, which can hold an examinee's reference.
                holder = request.scope.get("auth")
                fields = {"route": name, "status": status, "token_name": holder and holder.name}
                fields |= {"ms": round(1000 * seconds, 1)} | ({"cause": cause} if cause else {})
                log.log(
                    logging.WARNING if cause else logging.INFO, "request", extra={"fields": fields}
                )
            return response

        return guarded


async def _authorize(request: Request, credentials: bytes, scope: str) -> None:
    scheme, _, token = credentials.decode("latin-1").partition(" ")
    is_bearer = scheme.lower() == "bearer"
    try:
        holder = await service(request).holder(token.strip()) if is_bearer else None
    except (StoreError, UnavailableError):
        if scope != ANY_SCOPE:
            raise
        return  # with no "auth": the route itself decides what to show
    if holder is None:
        detail = "send a valid token as `Authorization: Bearer …`"
        raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
    request.scope["auth"] = holder
    if scope != ANY_SCOPE and scope not in holder.scopes:
        raise HTTPException(403, f"this token lacks the {scope} scope")


async def _body(request: Request, declared_bytes: int, limit_bytes: int) -> bytes:
    body = bytearray()
    while declared_bytes <= limit_bytes:
        if (message := await request.receive())["type"] == "http.disconnect":
            raise ClientDisconnect
        body += message.get("body", b"")
        if len(body) > limit_bytes:
            break
        if not message.get("more_body"):
            return bytes(body)
    raise HTTPException(413, f"the body is over the limit of {limit_bytes:,} bytes")


def reply_to(request: Request, error: Exception) -> Response:
    """Turn any error into a reply."""
    return _problem(request, error, *_describe(request, error))


def _problem(request: Request, error: Exception, status: int, detail: str) -> Response:
    headers = dict(getattr(error, "headers", None) or {})
    if status in (429, 503):
        headers["Retry-After"] = "1"
    if request.scope["path"].startswith(IMS_ROOT):
        status = 400 if status == 422 else status
        return JSONResponse(failure(status, detail).model_dump(), status, headers)
    problem = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail)
    return JSONResponse(problem.model_dump(), status, headers, PROBLEM_JSON)


def _describe(request: Request, error: Exception) -> tuple[int, str]:
    status, detail = _status_and_cause(error)
    if status == 503 and (disk := service(request).store.capacity.disk) and disk.is_full():
        detail = DISK_IS_FULL
    return status, detail[:MAX_DETAIL_CHARACTERS].encode(errors="replace").decode()


def _status_and_cause(error: Exception) -> tuple[int, str]:
    match error:
        case HTTPException():
            return error.status_code, error.detail
        case RequestValidationError(body=bytes()):
            return 415, "send JSON, with the header Content-Type: application/json"
        case RequestValidationError():
            return 422, "\n".join(map(_fault_line, error.errors()[:20]))
        case CutscoreError():
            return next(s for kind, s in _STATUSES.items() if isinstance(error, kind)), str(error)
        case StoreError():
            log.warning("the store refused: %s", type(error).__name__)
            return 503, STORE_IS_FULL if is_full(error) else STORE_IS_AWAY
        case ClientDisconnect():
            return 408, "the request was not sent whole"
    log.error("a request failed", exc_info=error)
    return 500, "the request failed; the server's log says why"


def _fault_line(fault: dict[str, Any]) -> str:
    if fault["type"] == "json_invalid":  # whose place would be a count of characters
        return f"body: Invalid JSON: {fault['ctx']['error']}"
    place = ".".join(map(str, fault["loc"])).removeprefix("body.")
    return f"{place or 'body'}: {fault['msg'].removeprefix('Value error, ')}"
