"""Fixtures for talking to `cutscore serve`."""

import re

import httpx
import pytest

from cutscore_schemas.http.ims import IMS_ROOT
from cutscore_workers.client import Client
from cutscore_workers.opening import open_store
from cutscore_workers.store.tokens import SCOPES, TokenStore
from tests.servers import EXAM, wait_until

SECTIONS = f"{IMS_ROOT}/sections"
NEEDED = {  # each route's scope
    "POST /v1/sessions": "deliver",
    "GET /v1/sessions/{session}": "deliver",
    "POST /v1/sessions/{session}/responses": "deliver",
    "POST /v1/sessions/{session}/close": "deliver",
    "POST /v1/sessions/{session}/break": "deliver",
    "POST /v1/sessions/{session}/break/end": "deliver",
    "POST /v1/sessions/{session}/pause": "proctor",
    "POST /v1/sessions/{session}/resume": "proctor",
    "POST /v1/sessions/{session}/extend": "proctor",
    "POST /v1/sessions/{session}/continue": "proctor",
    "POST /v1/designs/pause": "proctor",
    "POST /v1/designs/resume": "proctor",
    "POST /v1/designs/extend": "proctor",
    "GET /v1/sessions": "audit",
    "GET /v1/results": "audit",
    "GET /v1/sessions/{session}/events": "audit",
    "POST /v1/designs": "configure",
    "GET /v1/designs": "configure",
    "POST /v1/withdrawals": "configure",
    "POST /v1/studies": "configure",
    "GET /v1/studies/{study}": "configure",
    "GET /v1/studies/{study}/results": "configure",
    "DELETE /v1/studies/{study}": "configure",
    "GET /metrics": "any",
    "GET /healthz": "none",
    "GET /readyz": "none",
    "GET /livez": "none",
    f"POST {IMS_ROOT}/token": "client credentials",
    f"POST {SECTIONS}": "configure",
    f"GET {SECTIONS}/{{section}}": "configure",
    f"DELETE {SECTIONS}/{{section}}": "configure",
    f"POST {SECTIONS}/{{section}}/sessions": "deliver",
    f"POST {SECTIONS}/{{section}}/sessions/{{session}}/results": "deliver",
    f"DELETE {SECTIONS}/{{section}}/sessions/{{session}}": "deliver",
}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def submit(http, section, stage, score):
    """Answer the pending item of a 1EdTech session."""
    variables = [] if score is None else [{"identifier": "SCORE", "value": [{"value": score}]}]
    result = {"identifier": stage["nextItems"]["itemIdentifiers"][0], "outcomeVariables": variables}
    body = {"assessmentResult": {"itemResult": [result]}, "sessionState": stage["sessionState"]}
    return http.post(f"{section}/sessions/{stage['sessionIdentifier']}/results", json=body)


@pytest.fixture(scope="module")
def redis(served):
    with open_store(served.data, None) as store:
        yield store.redis


@pytest.fixture(scope="module")
def client(served):
    with Client(served.url, served.TOKEN) as client:
        client.publish(EXAM)
        yield client


class Patient(httpx.HTTPTransport):
    """Repeats a request while a worker is getting a new design ready, as a platform must."""

    def handle_request(self, request):
        def served():
            reply = httpx.HTTPTransport.handle_request(self, request)
            is_early = reply.status_code == 503 and re.search(b"compiled|in time", reply.read())
            return not is_early and reply

        return wait_until(served)


@pytest.fixture(scope="module")
def http(served, client):
    options = {"headers": bearer(served.TOKEN), "timeout": 60, "transport": Patient()}
    with httpx.Client(base_url=served.url, **options) as http:
        yield http


@pytest.fixture(scope="module")
def tokens(redis):
    return {scope: TokenStore(redis).create(scope, [scope]) for scope in SCOPES}
