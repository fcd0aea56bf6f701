"""The routes that deliver a session, and those by which a proctor looks after it.

Each is safe to repeat. All but the first three are made from the table of commands.
"""

from collections.abc import Callable
from secrets import token_hex
from typing import Any

from fastapi import APIRouter, Body, Request, Response
from msgspec import json

from cutscore_schemas.http.api import (
    DESIGN_BODIES,
    PROCTOR_BODIES,
    Answer,
    Answers,
    Intervened,
    NewSession,
    ProctorNote,
    Progress,
)
from cutscore_schemas.session.command_table import COMMANDS, CommandRow, Proctoring
from cutscore_workers.api.guard import GuardedRoute, IdempotencyKey, needs
from cutscore_workers.api.server import AnswerRoute
from cutscore_workers.api.service import service
from cutscore_workers.errors import UnavailableError
from cutscore_workers.live import requests
from cutscore_workers.live.proctoring import intervene_in_all
from cutscore_workers.live.requests import SessionView

START_BYTES = 64 * 2**10  # enough for some thousand excluded items
DELIVER: dict[str, Any] = {"tags": ["Deliver"], "openapi_extra": needs("deliver")}
PROCTOR: dict[str, Any] = {"tags": ["Proctor"], "openapi_extra": needs("proctor")}

router = APIRouter(prefix="/v1", route_class=GuardedRoute)


async def answer(request: Request, session: str, given: Answer | Answers) -> Response:
    """Score a pending item, or a list of them, all or none.

    The same answer again gets the same reply; another gets 409.
    """
    if isinstance(given, list):
        asked = requests.answers(session, list(map(vars, given)))
    else:
        asked = requests.Request("answer", session, vars(given))
    return _reply(await service(request).deliver(request, asked))


router.add_api_route(
    "/sessions/{session}/responses",
    answer,
    methods=["POST"],
    response_model=Progress,
    route_class_override=AnswerRoute,
    **DELIVER,
)


@router.post(
    "/sessions",
    status_code=201,
    response_model=Progress,
    tags=["Deliver"],
    openapi_extra=needs("deliver", START_BYTES),
)
async def start_session(
    request: Request, new: NewSession, idempotency_key: IdempotencyKey = None
) -> Response:
    """Start a session. Requests from one token with one `Idempotency-Key` start only one."""
    session = await service(request).session_id(request.auth, idempotency_key)
    return _reply(await service(request).start(request, new, session), 201)


@router.get("/sessions/{session}", response_model=Progress, **DELIVER)
async def resume_session(request: Request, session: str) -> Response:
    """Show where the session stands now."""
    return _reply(await service(request).deliver(request, requests.read(session)))


def _reply(view: SessionView, status: int = 200) -> Response:
    return Response(json.encode(view), status, media_type="application/json")


def _from_platform(name: str) -> Callable[..., Any]:
    async def send(request: Request, session: str) -> Response:
        return _reply(await service(request).deliver(request, requests.Request(name, session)))

    return send


def _from_proctor(name: str, proctoring: Proctoring) -> Callable[..., Any]:
    is_required, body = proctoring.minutes == "required", PROCTOR_BODIES[proctoring.minutes]

    async def send(
        request: Request,
        session: str,
        asked: Any = Body() if is_required else None,  # noqa: B008
        idempotency_key: IdempotencyKey = None,
    ) -> Progress:
        return Progress(**await _intervene(request, name, asked, idempotency_key, session))

    send.__annotations__["asked"] = body if is_required else body | None
    return send


def _from_proctor_to_all(name: str, proctoring: Proctoring) -> Callable[..., Any]:
    async def send(
        request: Request, asked: Any, idempotency_key: IdempotencyKey = None
    ) -> Intervened:
        return Intervened(**await _intervene(request, name, asked, idempotency_key))

    send.__annotations__["asked"] = DESIGN_BODIES[proctoring.minutes]
    return send


async def _intervene(
    request: Request, name: str, asked: ProctorNote | None, key: str | None, session: str = ""
) -> dict[str, Any]:
    """Send a proctor's command to one session, or to all that `asked` names."""
    shared, key, said = service(request), key or token_hex(16), dict(asked or {})
    whom = [] if session else [said.pop("design"), said.pop("room")]
    sent = requests.proctor(name, request.auth.name, key, session=session, **said)
    try:
        if session:
            return await shared.ask(sent)
        return dict(await intervene_in_all(shared.store, shared.workers.ask, sent, *whom))
    except UnavailableError as cause:  # its fate is unknown
        raise type(cause)(f"{cause}. Repeat it with the header Idempotency-Key: {key}") from None


def _add_routes(row: CommandRow) -> None:
    proctoring = row.proctoring
    router.post(
        f"/sessions/{{session}}/{row.path}",
        name=row.operation,
        description=row.description,
        status_code=201 if row.starts_session else 200,
        response_model=Progress,
        **(PROCTOR if proctoring else DELIVER),
    )(_from_proctor(row.name, proctoring) if proctoring else _from_platform(row.name))
    if proctoring and proctoring.for_all:
        router.post(
            f"/designs/{row.path}",
            name=f"{row.operation}_design",
            description=proctoring.for_all,
            **PROCTOR,
        )(_from_proctor_to_all(row.name, proctoring))


for row in COMMANDS.values():
    _add_routes(row)
