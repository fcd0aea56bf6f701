"""The console's replies: pages that are never cached, and its refusals."""

import re
from base64 import b64encode
from collections.abc import Mapping
from hashlib import sha256
from http import HTTPStatus
from secrets import token_hex
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from cutscore.pages import render_page
from cutscore.wording import duration, local_time
from cutscore_schemas.errors import ConflictError
from cutscore_workers.errors import NotFoundError, UnavailableError
from cutscore_workers.store.connection import STORE_IS_AWAY, StoreError

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_UNLESS_GIVEN: dict[str, Any] = {"visitor": None, "search": {}, "session": None, "action": None}
_OWN_PAGE = re.compile(r"(session|result|rooms?)?(\?.*)?")
_STATUSES = {NotFoundError: 404, ConflictError: 409, UnavailableError: 503, StoreError: 503}


class SignInError(HTTPException):
    """A refusal that another token could mend, with the commands that would make one."""

    def __init__(self, status: int, cause: str, commands: Mapping[str, str] = {}) -> None:
        super().__init__(status, cause)
        self.commands = commands


def render(template: str, **context: Any) -> str:
    wording = {"local_time": local_time, "duration": duration}
    return render_page(
        __package__, template, key=token_hex(16), **wording, **_UNLESS_GIVEN | context
    )


def page(template: str, status: int = 200, *scripts: str, **context: Any) -> Response:
    return html_reply(render(template, **context), status, *scripts)


def html_reply(html: str, status: int = 200, *scripts: str) -> Response:
    """Reply with a page. The only scripts that it may run are those named, from `templates`."""
    if not (text := "\n".join(map(render, scripts))):
        return HTMLResponse(html, status, HEADERS)
    allowed = f"script-src 'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"
    response = HTMLResponse(
        html.replace("</body>", f"<script>{text}</script></body>"), status, HEADERS
    )
    response.headers["Content-Security-Policy"] += f"; {allowed}; connect-src 'self'"
    return response


def redirect(url: str) -> Response:
    return RedirectResponse(url, HTTPStatus.SEE_OTHER, HEADERS)


def asked_page(request: Request) -> str:
    """Return where to go after signing in. It is always one of the console's own pages."""
    name, query = request.scope["path"].rpartition("/")[2], request.url.query
    asked = f"{name}?{query}".removesuffix("?")
    if name == "sign-in":
        asked = request.query_params.get("next", "")
    return asked if _OWN_PAGE.fullmatch(asked) else ""


def refusal(request: Request, error: Exception, **context: Any) -> Response:
    """Say what went wrong. A proctor's `action` is shown again, so that nothing of it is lost."""
    scripts = ["send.js"] if context["action"] else []
    if isinstance(error, SignInError):
        context |= {"next": asked_page(request), "commands": error.commands}
        asking = page(
            "sign_in.html", error.status_code, "zone.js", *scripts, problem=error.detail, **context
        )
        asking.headers["WWW-Authenticate"] = "Bearer"
        return asking
    if isinstance(error, HTTPException):
        status, problem = error.status_code, error.detail
    else:
        status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 400)
        problem = sentence(STORE_IS_AWAY if isinstance(error, StoreError) else str(error))
    return page(
        "problem.html", status, *scripts, problem=problem, is_in_doubt=status == 503, **context
    )


def sentence(cause: str) -> str:
    return f"{cause[:1].upper()}{cause[1:].removesuffix('.')}."
