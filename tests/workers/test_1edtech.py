"""The 1EdTech CAT routes and their OAuth2 tokens, through `cutscore serve`."""

import base64
import json
from itertools import count

import httpx
import pytest

from cutscore_schemas.http.ims import IMS_ROOT, SCOPE_ROOT
from cutscore_workers.store.tokens import TokenStore
from tests.api import SECTIONS, bearer, submit
from tests.designs import of_type
from tests.ims_schema import check_reply
from tests.servers import EXAM

TIMED = {"design": "timed"}
HOUR_MS = 3_600_000


@pytest.fixture(scope="module", autouse=True)
def every_reply_meets_the_standard(http, client):
    bank = {"items": [{"id": f"Q{n}", "b": n / 20, "content": "law & tax"} for n in range(30)]}
    client.publish(
        EXAM
        | {"name": "timed", "bank": bank | {"D": 1}, "time": {"limit_minutes": 60}}
        | {"stopping": {"method": "fixed", "max_items": 6}, "scale": {"slope": 10, "intercept": 50}}
    )
    http.event_hooks["response"].append(check_reply)


def grant(http, name, secret, scope="api"):
    form = {"grant_type": "client_credentials", "scope": SCOPE_ROOT + scope}
    return http.post(f"{IMS_ROOT}/token", data=form, auth=(name, secret))


def test_an_access_token_has_no_more_scope_or_life_than_its_client(served, redis, http):
    secret = TokenStore(redis).create("platform", ["deliver", "audit"])
    assert grant(http, "other", secret).status_code == 401
    assert grant(http, "platform", secret, "configure").json() == {"error": "invalid_scope"}
    access = grant(http, "platform", secret).json()["access_token"]
    assert grant(http, "platform", access).status_code == 401
    assert http.get("/v1/sessions", headers=bearer(access)).status_code == 403
    for token in (secret, access):
        assert http.get("/v1/sessions/x", headers=bearer(token)).status_code == 404
    TokenStore(redis).revoke("platform")
    for token in (secret, access):
        assert http.get("/v1/sessions/x", headers=bearer(token)).status_code == 401


def new_section(http, configuration):
    body = {"sectionConfiguration": base64.b64encode(json.dumps(configuration).encode()).decode()}
    return f"{SECTIONS}/{http.post(SECTIONS, json=body).json()['sectionIdentifier']}"


def test_a_1edtech_session_shows_no_ability_until_it_ends(http, client):
    prior = {"priorData": [{"key": "initialEstimatedAbility", "value": "0.25"}]}
    section = new_section(http, EXAM)
    assert len(http.get(section).json()["items"]["itemIdentifiers"]) == 400
    stage = http.post(f"{section}/sessions", json=prior).json()
    assert client.events(stage["sessionIdentifier"])[0].start == 0.25
    while stage["nextItems"]["stageLength"]:
        assert stage["assessmentResult"] == {}
        reply = submit(http, section, stage, "1.0")
        assert reply.status_code == 201
        assert submit(http, section, stage, 1).json() == reply.json()
        stage = reply.json()
    variables = stage["assessmentResult"]["testResult"]["outcomeVariables"]
    assert {v["identifier"]: v["value"][0]["value"] for v in variables}["CUTSCORE_LABEL"] == "pass"


def test_a_skipped_1edtech_item_scores_0_and_half_a_mark_is_refused(http, client):
    section = new_section(http, {"design": "exam"})
    stage = http.post(f"{section}/sessions").json()
    refused = submit(http, section, stage, 0.5)
    assert (refused.status_code, refused.json()["imsx_codeMajor"]) == (400, "failure")
    other = new_section(http, EXAM | {"cutscores": [0]})
    assert submit(http, other, stage, 1).status_code == 404
    submit(http, section, stage, None)
    assert client.events(stage["sessionIdentifier"])[2].skipped


def test_deleting_a_1edtech_section_or_session_ends_it_and_keeps_the_log(http, client):
    section = new_section(http, {"design": "exam"})
    session = http.post(f"{section}/sessions").json()["sessionIdentifier"]
    assert http.delete(section).status_code == 204
    assert http.post(f"{section}/sessions").status_code == 404
    assert http.delete(f"{section}/sessions/{session}").status_code == 204
    assert client.events(session)[-1].reason == "closed"


def outcomes(stage):
    variables = stage["assessmentResult"]["testResult"]["outcomeVariables"]
    return {v["identifier"].removeprefix("CUTSCORE_"): v["value"][0]["value"] for v in variables}


def send(http, section, stage, *results):
    """Send results, each for the stage's first item unless it names another."""
    named = [{"identifier": stage["nextItems"]["itemIdentifiers"][0]} | one for one in results]
    body = {"assessmentResult": {"itemResult": named}, "sessionState": stage["sessionState"]}
    return http.post(f"{section}/sessions/{stage['sessionIdentifier']}/results", json=body)


def scored(score, **fields):
    return {"outcomeVariables": [{"identifier": "SCORE", "value": [{"value": score}]}], **fields}


def recorded(client, stage):
    return of_type(client.events(stage["sessionIdentifier"]), "ResponseRecorded")


@pytest.fixture(scope="module")
def section(http):
    return new_section(http, {"design": "exam"})


def test_an_answer_waits_for_its_mark(http, client, section):
    stage = http.post(f"{section}/sessions").json()
    pending = scored(0, sessionStatus="pendingResponseProcessing")
    assert send(http, section, stage, pending).json() == stage
    assert recorded(client, stage) == []
    assert send(http, section, stage, scored(1, sessionStatus="final")).json() != stage
    assert [answer.score for answer in recorded(client, stage)] == [1]


def test_a_section_with_an_endless_key_is_refused(http):
    configuration = base64.b64encode(b"a." * 3000 + b"a = 1").decode()
    reply = http.post(SECTIONS, json={"sectionConfiguration": configuration})
    assert reply.is_client_error and "nest at most" in reply.text


def test_a_section_gives_back_what_it_was_sent(http):
    configuration = base64.b64encode(b'design = "exam"  # June').decode()
    sent = {"sectionConfiguration": configuration, "qtiUsagedata": "PHUvPg=="}
    for metadata, kept in (("", {}), ({"composite": False}, {"qtiMetadata": {"composite": False}})):
        created = http.post(SECTIONS, json=sent | {"qtiMetadata": metadata}).json()
        section = f"{SECTIONS}/{created['sectionIdentifier']}"
        assert http.get(section).json()["section"] == sent | kept
        assert http.get(section, headers=bearer("none")).status_code == 401


def test_no_session_begins_with_a_digit_and_a_key_still_starts_only_one(http, section):
    for n in range(12):
        key = {"Idempotency-Key": f"sitting {n}"}
        first, again = (http.post(f"{section}/sessions", headers=key).json() for _ in range(2))
        assert first == again and first["sessionIdentifier"][0].isalpha()


def test_item_ids_that_begin_with_a_digit_are_served_as_they_stand(http):
    bank = {"items": [{"id": f"{n}a", "b": n / 20} for n in range(30)], "D": 1}
    design = EXAM | {"bank": bank, "stopping": {"method": "fixed", "max_items": 6}}
    url = f"{http.base_url}{new_section(http, design)}/sessions"
    stage = httpx.post(url, headers=http.headers).json()  # unchecked: the standard forbids such ids
    assert stage["nextItems"]["itemIdentifiers"][0] in {item["id"] for item in bank["items"]}


def test_a_key_finds_a_session_that_began_with_a_digit(http, section):
    """As every route named its sessions in 0.1.0, and as those under /v1 still do."""
    keys = ({"Idempotency-Key": f"earlier {n}"} for n in count())
    starts = (
        (key, http.post("/v1/sessions", json={"design": "exam"}, headers=key)) for key in keys
    )
    key, session = next(
        (k, s) for k, reply in starts if (s := reply.json()["session"])[0].isdigit()
    )
    again = httpx.post(f"{http.base_url}{section}/sessions", headers={**http.headers, **key})
    assert again.json()["sessionIdentifier"] == session


def test_a_turns_results_come_singly_or_together_and_can_be_repeated(http):
    items = [{"id": f"Q{n}", "b": n / 20, "passage": f"P{n // 3}"} for n in range(30)]
    passages = {"bank": {"items": items, "D": 1}, "sets": {"attribute": "passage"}}
    section = new_section(http, EXAM | passages | {"stopping": {"method": "fixed", "max_items": 6}})
    first = http.post(f"{section}/sessions").json()
    turn = first["nextItems"]["itemIdentifiers"]
    a, b, c = (scored(1, identifier=item) for item in turn)
    part = send(http, section, first, b, c | {"sessionStatus": "pendingResponseProcessing"}).json()
    assert part["nextItems"] == {"itemIdentifiers": [turn[0], turn[2]], "stageLength": 2}
    second = send(http, section, part, c, b, a).json()
    assert len({*second["nextItems"]["itemIdentifiers"]} - {*turn}) == 3
    assert send(http, section, first, a, b, c).json() == second
    assert send(http, section, first, b).json() == part
    assert send(http, section, first, scored(0, identifier=turn[0])).status_code == 409


def test_a_timed_session_has_its_extra_time_durations_score_and_areas(http, client):
    section = new_section(http, TIMED)
    need = (
        "<additional-testing-time><time-multiplier>1.5</time-multiplier></additional-testing-time>"
    )
    candidate = {
        "priorData": [{"key": "extra_minutes", "value": "30"}],
        "personalNeedsAndPreferences": base64.b64encode(f"<pnp>{need}</pnp>".encode()).decode(),
    }
    stage = http.post(f"{section}/sessions", json=candidate).json()
    assert outcomes(stage) == {"REMAINING_MS": str(2 * HOUR_MS)}
    took = [{"identifier": "duration", "candidateResponse": {"value": [{"value": "12.5"}]}}]
    while stage["nextItems"]["stageLength"]:
        assert list(outcomes(stage)) == ["REMAINING_MS"]
        stage = send(http, section, stage, scored(1, responseVariables=took)).json()
        assert 1.9 * HOUR_MS < int(outcomes(stage)["REMAINING_MS"]) <= 2 * HOUR_MS
    ending, ours = outcomes(stage), client.resume(stage["sessionIdentifier"]).outcome
    assert int(ending["SCORE"]) == ours.score == round(50 + 10 * ours.theta)
    assert json.loads(ending["AREAS"]) == [{"area": "law & tax", "items": 6, "result": "above"}]
    assert [answer.duration_ms for answer in recorded(client, stage)] == [12_500] * 6


def test_a_profile_that_cannot_be_read_starts_no_timed_session(http, section):
    candidate = {"personalNeedsAndPreferences": "extra time, please"}
    assert http.post(f"{new_section(http, TIMED)}/sessions", json=candidate).status_code == 400
    assert http.post(f"{section}/sessions", json=candidate).status_code == 201


def test_a_paused_session_refuses_results_until_it_is_resumed(http, client, section):
    stage = http.post(f"{section}/sessions").json()
    client.pause_session(stage["sessionIdentifier"])
    for result in (scored(1), scored(1, sessionStatus="pendingSubmission")):
        refused = send(http, section, stage, result)
        assert refused.status_code == 409 and "paused" in refused.json()["imsx_description"]
    client.resume_session(stage["sessionIdentifier"])
    assert send(http, section, stage, scored(1)).status_code == 201


GRANT = "grant_type=client_credentials"


@pytest.mark.parametrize(
    ("form", "is_basic", "error"),
    [
        (GRANT, True, None),
        (GRANT + "&scope=&unknown=1&client_id=rfc", True, None),
        (GRANT + "&client_id=rfc&client_secret={secret}", False, None),
        (GRANT + "&client_secret={secret}", True, "invalid_request"),
        (f"{GRANT}&{GRANT}", True, "invalid_request"),
        ("grant_type=", True, "invalid_request"),
        ("grant_type=password", True, "unsupported_grant_type"),
        (GRANT + "&scope=other", True, "invalid_scope"),
        (GRANT + "&client_id=rfc&client_secret=wrong", False, "invalid_client"),
        (GRANT, False, "invalid_client"),
    ],
)
def test_the_token_route_follows_rfc_6749(http, secret, form, is_basic, error):
    """Sections 2.3, 3.2, 4.4, 5.1 and 5.2."""
    reply = http.post(
        f"{IMS_ROOT}/token",
        content=form.format(secret=secret),
        headers={"Content-Type": "application/x-www-form-urlencoded"},
        auth=("rfc", secret) if is_basic else None,
    )
    body, status = reply.json(), {None: 200, "invalid_client": 401}.get(error, 400)
    assert (reply.status_code, body.get("error")) == (status, error)
    assert (reply.headers["cache-control"], reply.headers["pragma"]) == ("no-store", "no-cache")
    assert reply.headers.get("www-authenticate", "").startswith("Basic realm=") == (status == 401)
    if not error:
        assert body.keys() == {"access_token", "token_type", "expires_in", "scope"}
        assert (body["token_type"], body["scope"]) == ("bearer", SCOPE_ROOT + "deliver")


@pytest.fixture(scope="module")
def secret(redis):
    return TokenStore(redis).create("rfc", ["deliver"])
