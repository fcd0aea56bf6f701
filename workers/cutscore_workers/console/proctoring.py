"""What a proctor sees of a session, and the commands that its forms send. No item is named."""

from collections.abc import Awaitable, Callable, Mapping
from secrets import token_hex
from typing import Any

from pydantic import ValidationError
from starlette.concurrency import run_in_threadpool

from cutscore.state import replay
from cutscore.wording import duration
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.http.api import PROCTOR_BODIES
from cutscore_schemas.session.command_table import COMMANDS, PROCTOR_COMMANDS
from cutscore_schemas.session.commands import PROCTOR_EVENTS
from cutscore_schemas.session.events import ANY_SCOPE, OWN_SCOPE, ProctorEvent
from cutscore_workers.console.replies import sentence
from cutscore_workers.live import requests
from cutscore_workers.live.requests import Request, SessionView
from cutscore_workers.store.store import Store

Ask = Callable[[Request], Awaitable[SessionView]]

_FORMS = {name: row for name, row in PROCTOR_COMMANDS.items() if row.when != "ended"}
_DONE: dict[type, str] = {
    PROCTOR_EVENTS[COMMANDS[name].type]: row.done for name, row in PROCTOR_COMMANDS.items()
}


async def sitting(store: Store, ask: Ask, session: str) -> dict[str, Any]:
    """Gather what `sitting.html` shows. A worker gives the time left, which allows for outages."""
    view: SessionView = {}
    problem = ""
    try:
        view = await ask(requests.read(session))
    except CutscoreError as error:
        problem = sentence(str(error))
    return await run_in_threadpool(_facts, store, session, view) | {"problem": problem}


def command(form: Mapping[str, str], by: str) -> Request:
    """Turn a form into a request that takes effect once, however often it is sent unchanged."""
    name, note = form.get("command", ""), form.get("note") or None
    if not (name in _FORMS and form.get("key") and form.get("id")):
        raise CutscoreError("that form is incomplete. Open the session again")
    takes_minutes = _FORMS[name].minutes
    given = {"note": note} | ({"minutes": form.get("minutes", "")} if takes_minutes else {})
    try:
        said = PROCTOR_BODIES[takes_minutes].model_validate(given, strict=False)
    except ValidationError as error:
        fault = error.errors()[0]
        raise CutscoreError(f"{fault['loc'][0]}: {fault['msg']}") from None
    minutes = getattr(said, "minutes", 0)
    return requests.proctor(name, by, f"{form['key']} {name} {minutes}", note, minutes, form["id"])


def _facts(store: Store, session: str, view: SessionView) -> dict[str, Any]:
    state = replay(store.events.load(session))
    assert state.started
    design, left_ms = store.designs.get(state.started.design), view.get("remaining_ms")
    status = "On a break" if view.get("paused") else "In progress"
    others = [scope for scope in state.pauses if scope not in (OWN_SCOPE, ANY_SCOPE)]
    if state.pauses:
        status = "Paused" + "".join(f", with the rest of its {scope}" for scope in others)
    is_timed = bool(design.time.limit_minutes)
    suits = "open", "paused" if len(state.pauses) > len(others) else "running"
    return {
        "session": session,
        "reference": state.started.reference,
        "design": design.name,
        "started_ms": state.started.time_ms,
        "answers": len(state.answers[0]),
        "status": "Ended" if state.outcome else status,
        "is_timed": is_timed,
        "forms": {
            name: row.minutes
            for name, row in _FORMS.items()
            if row.when in suits and (is_timed or not row.minutes)
        },
        "time_left": None if left_ms is None else duration(round(left_ms, -3)),
        "deeds": [_deed(e) for e in state.interventions if isinstance(e, ProctorEvent)],
        "key": token_hex(16),
    }


def _deed(event: ProctorEvent) -> tuple[int, str, str, str]:
    deed = _DONE[type(event)]
    if (scope := getattr(event, "scope", OWN_SCOPE)) not in (OWN_SCOPE, ANY_SCOPE):
        deed += f" with the rest of its {scope}"
    if extra_ms := getattr(event, "extra_ms", 0):
        deed += f" (+{duration(extra_ms)})"
    return event.time_ms, deed, event.by, event.note or ""
