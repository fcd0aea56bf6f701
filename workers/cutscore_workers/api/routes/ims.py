"""1EdTech CAT 1.0, as an adapter over the same requests, with the OAuth2 grant that it asks for.

A section's id is a letter, its design's hash and a random part. The standard's identifiers are XML
names, which cannot begin with a digit; those of release 0.1.0 may, and are still served.
"""

import json
from base64 import b64decode, b64encode
from contextlib import suppress
from datetime import UTC, datetime
from secrets import token_hex
from urllib.parse import parse_qsl, unquote_plus

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse

from cutscore_schemas.errors import ConflictError
from cutscore_schemas.http import ims
from cutscore_schemas.http.api import NewSession
from cutscore_schemas.http.ims import SCOPE_ROOT
from cutscore_schemas.stored.log import decode
from cutscore_schemas.validation import validate
from cutscore_workers.api.background import configure_section
from cutscore_workers.api.guard import (
    LARGE_BODY_BYTES,
    NO_TOKEN,
    GuardedRoute,
    IdempotencyKey,
    needs,
)
from cutscore_workers.api.ims_reading import marked_answers, session_state, session_terms
from cutscore_workers.api.service import service
from cutscore_workers.clock import now_ms
from cutscore_workers.errors import NotFoundError
from cutscore_workers.live import requests
from cutscore_workers.live.requests import SessionView
from cutscore_workers.store.store import Store
from cutscore_workers.store.tokens import LEASE_PREFIX, LEASE_SECONDS

# Generators name a class after each tag, so none may begin with a digit.
router = APIRouter(prefix=ims.IMS_ROOT, tags=["CAT (1EdTech)"], route_class=GuardedRoute)
DELIVER = needs("deliver", 2**20)  # some platforms send every result so far
LETTER = "s"  # which begins no hash

_AS_LETTER = str.maketrans("0123456789", "abcdefabcd")

# For the route that grants access
GRANTS = {
    SCOPE_ROOT + "api": {"configure", "deliver"},
    SCOPE_ROOT + "configure": {"configure"},
    SCOPE_ROOT + "deliver": {"deliver"},
}
_EXAMPLE = {
    "grant_type": "client_credentials",
    "scope": SCOPE_ROOT + "api",
    "client_id": "first",
    "client_secret": "",
}
_FIELDS = {name: {"type": "string", "examples": [value]} for name, value in _EXAMPLE.items()}
_FORM = {"application/x-www-form-urlencoded": {"schema": {"type": "object", "properties": _FIELDS}}}
_UNCACHED = {"Cache-Control": "no-store", "Pragma": "no-cache"}
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="cutscore"'}
_REFUSED = {"description": "An OAuth2 error", "content": {"application/json": {}}}


@router.post("/sections", status_code=201, openapi_extra=needs("configure", LARGE_BODY_BYTES))
async def create_section(request: Request, section: ims.Section) -> ims.SectionCreated:
    """Open a section on a design in JSON or TOML, or on `{"design": name or hash}`."""
    design = await service(request).in_background(configure_section, section.sectionConfiguration)
    identifier = f"{LETTER}{design}-{token_hex(8)}"
    await run_in_threadpool(_open, service(request).store, identifier, section)
    return ims.SectionCreated(sectionIdentifier=identifier)


@router.get(
    "/sections/{section}", response_model_exclude_none=True, openapi_extra=needs("configure")
)
def get_section(request: Request, section: str) -> ims.SectionContents:
    """List a section's items, and give back what it was created with."""
    store = service(request).store
    design = store.designs.get(_open_design(store, section))
    named = {"sectionConfiguration": b64encode(json.dumps({"design": design.digest}).encode())}
    sent = store.sections.sent(section)
    return ims.SectionContents(
        section=ims.Section.model_validate(json.loads(sent) if sent else named),
        items=ims.Items(itemIdentifiers=list(design.item_ids)),
    )


@router.delete("/sections/{section}", status_code=204, openapi_extra=needs("configure"))
def end_section(request: Request, section: str) -> None:
    """Close a section to new sessions. Those that are open can finish."""
    _open_design(service(request).store, section)
    service(request).store.sections.close(section)


@router.post(
    "/sections/{section}/sessions",
    status_code=201,
    response_model_exclude_none=True,
    openapi_extra=DELIVER,
)
async def create_session(
    request: Request,
    section: str,
    asked: ims.Candidate | None = None,
    idempotency_key: IdempotencyKey = None,
) -> ims.Stage:
    """Start a session, with the candidate's starting θ and extra time. Nothing else is kept."""
    store = service(request).store
    new = await run_in_threadpool(_new_session, store, section, asked or ims.Candidate())
    session = await service(request).session_id(request.auth, idempotency_key)
    # A start that is repeated across the upgrade must find the session that it began.
    if idempotency_key is None or await run_in_threadpool(_last_time_ms, store, session) is None:
        session = session[0].translate(_AS_LETTER) + session[1:]
    return await _stage(store, section, await service(request).start(request, new, session))


@router.post(
    "/sections/{section}/sessions/{session}/results",
    status_code=201,
    response_model_exclude_none=True,
    openapi_extra=DELIVER,
)
async def submit_results(
    request: Request, section: str, session: str, results: ims.Results
) -> ims.Stage:
    """Record the `SCORE` of each item of the stage that has been marked, and list those left."""
    if answers := marked_answers(results):
        asked = requests.answers(session, list(map(vars, answers)), _design(section))
    else:
        asked = requests.read(session, _design(section))
    view = await service(request).deliver(request, asked)
    if view["paused"] and not answers:  # an answer has had the engine's own refusal
        raise ConflictError("the session is paused, and takes no answer until that ends")
    return await _stage(service(request).store, section, view)


@router.delete("/sections/{section}/sessions/{session}", status_code=204, openapi_extra=DELIVER)
async def end_session(request: Request, section: str, session: str) -> None:
    asked = requests.Request("close", session, design=_design(section))
    await service(request).deliver(request, asked)


def _open(store: Store, identifier: str, section: ims.Section) -> None:
    store.capacity.require("new sessions")  # which is all that a section is for
    store.sections.open(identifier, section.kept().model_dump_json(exclude_none=True).encode())


def _design(section: str) -> str:
    return section.partition("-")[0].removeprefix(LETTER)


def _open_design(store: Store, section: str) -> str:
    if not store.sections.is_open(section):
        raise NotFoundError(f"no section {section!r:.100}")
    return _design(section)


def _new_session(store: Store, section: str, candidate: ims.Candidate) -> NewSession:
    design = _open_design(store, section)
    has_profile = bool(candidate.personalNeedsAndPreferences)  # else the design need not be read
    is_timed = has_profile and store.designs.get(design).time.limit_minutes is not None
    return validate(NewSession, {"design": design, **session_terms(candidate, is_timed)}, "session")


def _last_time_ms(store: Store, session: str) -> int | None:
    """Return the time of a session's last event, or None if the store has no such session."""
    (log,) = store.events.read([session])
    return max((event.time_ms for event in decode(log.records)), default=None)


async def _stage(store: Store, section: str, view: SessionView) -> ims.Stage:
    awaited = dict(zip(view["items"], view["positions"], strict=True))
    result = None
    if variables := _variables(view):
        # An ending is dated by its log, so that a repeat gets the very same reply.
        ended_ms = view["outcome"] and await run_in_threadpool(
            _last_time_ms, store, view["session"]
        )
        result = ims.TestResult(
            identifier=LETTER + _design(section),
            datestamp=datetime.fromtimestamp((ended_ms or now_ms()) / 1000, UTC),
            outcomeVariables=variables,
        )
    return ims.Stage(
        sessionIdentifier=view["session"],
        nextItems=ims.NextItems(itemIdentifiers=list(awaited), stageLength=len(awaited)),
        sessionState=session_state(awaited),
        assessmentResult=ims.AssessmentResult(testResult=result),
    )


def _variables(view: SessionView) -> list[ims.Variable]:
    """Return the time left and, only at the end, the outcome."""
    values = {"remaining_ms": view["remaining_ms"]}
    if outcome := view["outcome"]:
        areas = json.dumps(outcome["areas"]) if outcome["areas"] else None
        values = outcome | {"areas": areas, "receipt": json.dumps(view["receipt"])} | values
    return [
        ims.Variable(
            identifier=f"CUTSCORE_{name.upper()}",
            baseType=kind,
            value=[ims.Value(value=str(value), baseType=kind)],
        )
        for name, value in values.items()
        if (kind := _base_type(value))
    ]


def _base_type(value: object) -> str | None:
    if isinstance(value, int) and abs(value) >= 2**31:  # beyond QTI's integers, as a year in ms is
        return "float"
    return {int: "integer", float: "float", str: "string"}.get(type(value))


@router.post(
    "/token",
    responses={400: _REFUSED, 401: _REFUSED},
    openapi_extra=needs(NO_TOKEN, requestBody={"content": _FORM}),
)
async def grant_access(request: Request) -> Response:
    """Grant an hour's access token, with those of the scopes asked for that the client has.

    This is OAuth2's client credentials grant (RFC 6749, section 4.4). The client id is a token's
    name, and the client secret is that token.
    """
    fields = parse_qsl((await request.body()).decode(errors="replace"))  # blank ones are omitted
    form = dict(fields)
    if len(form) < len(fields):
        return _refusal("invalid_request", "a parameter is repeated")
    if _basic(request) and "client_secret" in form:
        return _refusal("invalid_request", "send the secret by Basic or in the form, not both")
    name, secret = _basic(request) or (form.get("client_id", ""), form.get("client_secret", ""))
    holder = await service(request).holder(secret)
    if holder is None or holder.name != name or secret.startswith(LEASE_PREFIX):
        return JSONResponse({"error": "invalid_client"}, 401, _UNCACHED | _CHALLENGE)
    if "grant_type" not in form:
        return _refusal("invalid_request", "send a form with grant_type=client_credentials")
    if form["grant_type"] != "client_credentials":
        return _refusal("unsupported_grant_type")
    asked = form.get("scope", SCOPE_ROOT + "api").split()
    scopes = holder.scopes & {scope for word in asked for scope in GRANTS.get(word, ())}
    if not scopes:
        return _refusal("invalid_scope")
    grant = {
        "access_token": await run_in_threadpool(
            service(request).store.tokens.lease, secret, scopes
        ),
        "token_type": "bearer",
        "expires_in": LEASE_SECONDS,
        "scope": " ".join(SCOPE_ROOT + scope for scope in sorted(scopes)),
    }
    return JSONResponse(grant, headers=_UNCACHED)


def _refusal(error: str, description: str | None = None) -> Response:
    described = {"error_description": description} if description else {}
    return JSONResponse({"error": error} | described, 400, _UNCACHED)


def _basic(request: Request) -> tuple[str, str] | None:
    """Return the client's id and secret, if it sent them by Basic authentication."""
    scheme, _, encoded = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            name, _, secret = b64decode(encoded).decode().partition(":")
            return unquote_plus(name), unquote_plus(secret)
    return None
