"""Who is at the console, in which time zone, what they may see, and whether a form is theirs."""

import hmac
import shlex
from collections.abc import Mapping
from datetime import UTC, tzinfo
from functools import cache
from secrets import token_hex
from typing import NamedTuple
from urllib.parse import parse_qsl
from zoneinfo import ZoneInfo, available_timezones

from starlette.exceptions import HTTPException
from starlette.requests import Request

from cutscore_workers.console.replies import SignInError
from cutscore_workers.store.connection import folder_of
from cutscore_workers.store.store import Store
from cutscore_workers.store.tokens import LEASE_PREFIX, Holder

COOKIE = "cutscore_console"
ZONE_COOKIE = "cutscore_zone"  # what the browser said at sign-in
ANY_PAGE = ("monitor", "proctor", "audit")
CANDIDATES = ("proctor", "audit")
SIGNED_IN_SECONDS = 3600
PROCTORING_SECONDS = 12 * 3600  # longer than any exam
WATCHING_SECONDS = 24 * 3600  # for a screen that shows no candidate, and is left on all day
MAX_FORM_BYTES = 128 * 2**10  # the longest note, in any script, and a tick for everyone in a room


class Visitor(NamedTuple):
    name: str  # the token's
    scopes: frozenset[str]
    proof: str  # for forms to carry; another site can neither read it nor work it out
    zone: tzinfo

    @property
    def sees_candidates(self) -> bool:
        return not self.scopes.isdisjoint(CANDIDATES)

    @property
    def sees_results(self) -> bool:
        return "audit" in self.scopes

    def was_given(self, form: Mapping[str, str]) -> bool:
        """Whether a form is from a page of this sign-in."""
        return hmac.compare_digest(form.get("proof", "").encode(), self.proof.encode())


def admit(store: Store, request: Request, scopes: tuple[str, ...]) -> Visitor:
    """Identify the sender by a bearer token or the cookie, and require one of `scopes`."""
    store.loss_detector.require_whole()  # or a revoked token could be back
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return _visitor(store, request, store.tokens.holder(secret), secret, scopes)
    cookie = request.cookies.get(COOKIE, "")
    return _visitor(store, request, store.tokens.signed_in(cookie), cookie, scopes)


def sign_in(
    store: Store, request: Request, form: Mapping[str, str], scopes: tuple[str, ...]
) -> Visitor:
    """Have the reply set a cookie that only the console takes, never the token itself."""
    store.loss_detector.require_whole()
    token, zone = form.get("token", ""), form.get("zone", "")
    holder = None if token.startswith(LEASE_PREFIX) else store.tokens.holder(token)
    visitor = _visitor(store, request, holder, token, scopes)
    seconds = SIGNED_IN_SECONDS if visitor.sees_candidates else WATCHING_SECONDS
    seconds = PROCTORING_SECONDS if "proctor" in visitor.scopes else seconds
    store.tokens.sign_out(request.cookies.get(COOKIE, ""))
    cookie = store.tokens.sign_in(token, visitor.scopes.intersection(ANY_PAGE), seconds)
    zone = zone if zone in zone_names() else "UTC"
    request.state.cookies = [(COOKIE, cookie, seconds), (ZONE_COOKIE, zone, seconds)]
    return visitor._replace(proof=_proof(cookie))


def sign_out(store: Store, request: Request) -> None:
    # A form from another site comes with no cookie, and its reply could still clear it.
    if cookie := request.cookies.get(COOKIE, ""):
        request.state.cookies = [(COOKIE, "", 0)]
        if holder := store.tokens.signed_in(cookie):
            request.state.token_name = holder.name
            store.tokens.sign_out(cookie)


async def read_form(request: Request) -> dict[str, str]:
    """Read a form's filled fields, unless the browser says that another site sent it."""
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > MAX_FORM_BYTES:
            raise HTTPException(413, "That is too long for this form.")
    _refuse_other_sites(request)
    fields = parse_qsl(body.decode(errors="replace"))
    return {name: value.strip() for name, value in fields if value.strip()}


def token_commands(url: str, scopes: tuple[str, ...]) -> dict[str, str]:
    """Give, for each scope, a shell command that makes a token for the store at `url`."""
    folder = folder_of(url)
    store = f"--data {shlex.quote(str(folder))}" if folder else '--redis "$CUTSCORE_REDIS_URL"'
    return {
        scope: f"cutscore token create {scope}-{token_hex(3)} --scope {scope} {store}"
        for scope in scopes
    }


def _refuse_other_sites(request: Request) -> None:
    """Over plain HTTP a browser sends no `Sec-Fetch-Site`, but it still names a form's origin."""
    headers, refusal = request.headers, "That form came from another site, so nothing was done."
    if site := headers.get("Sec-Fetch-Site"):
        if site not in ("same-origin", "none"):
            raise HTTPException(403, refusal)
    elif origin := headers.get("Origin"):
        hosts = {headers.get("Host", ""), headers.get("X-Forwarded-Host", "")} - {""}
        if origin.partition("://")[2] not in hosts:
            advice = "If it did not, the proxy must pass on the Host header with its port."
            raise HTTPException(403, f"{refusal} {advice}")


def _visitor(
    store: Store, request: Request, holder: Holder | None, secret: str, scopes: tuple[str, ...]
) -> Visitor:
    if holder is None:
        is_cookie = secret == request.cookies.get(COOKIE)
        cause = (
            "Your sign-in has ended." if is_cookie else "That token is not valid, or has expired."
        )
        raise SignInError(401, cause if secret else "")
    request.state.token_name = holder.name
    if holder.scopes.isdisjoint(scopes):
        cause = f"That token needs one of these scopes: {', '.join(scopes)}."
        raise SignInError(403, cause, token_commands(store.url, scopes))
    return Visitor(holder.name, holder.scopes, _proof(secret), zone_of(request))


def _proof(secret: str) -> str:
    return hmac.new(secret.encode(), b"form", "sha256").hexdigest()


@cache
def zone_names() -> list[str]:
    return ["UTC", *sorted(name for name in available_timezones() if "/" in name)]


def zone_of(request: Request) -> tzinfo:
    """Return the zone that the search names, or else the browser's, or else UTC."""
    named = request.query_params.get("zone"), request.cookies.get(ZONE_COOKIE)
    return next((ZoneInfo(name) for name in named if name and name in zone_names()), UTC)
