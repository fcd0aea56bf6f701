"""The HTTP API, through `cutscore serve`."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import cutscore
from cutscore import load_design
from cutscore_schemas.stored.log import encode
from cutscore_workers.client import ApiError, Client
from cutscore_workers.store.keys import LOG, STUDY
from tests.api import bearer
from tests.designs import of_type, thompson_eq_6, varied_bank
from tests.logs import changed
from tests.servers import EXAM, wait_until
from tests.stages import panels
from tests.studies import DESIGN

JSON = {"Content-Type": "application/json"}
TIME = ("remaining_ms", "paused", "break_minutes", "break_remaining_ms")


def finish(client, at, score=1):
    while at.item:
        at = client.answer(at, score)
    return at


def test_the_deliver_scope_sees_only_item_ids_until_the_end(http, client):
    pretest = {
        "pretest": {"items": ["P1", "P2"], "count": 2},
        "stopping": EXAM["stopping"] | {"min_items": 6},
    }
    client.publish(EXAM | pretest | {"name": "pretested"})
    reply = http.post("/v1/sessions", json={"design": "pretested"})
    assert reply.status_code == 201
    while (at := reply.json())["item"]:
        assert at.keys() == {"session", "position", "item", "items", "positions", "outcome", *TIME}
        assert at["outcome"] is None
        assert http.get(f"/v1/sessions/{at['session']}").json() == at
        answer = {"position": at["position"], "item": at["item"], "score": 1}
        reply = http.post(f"/v1/sessions/{at['session']}/responses", json=answer)
    assert at["position"] is None
    assert at["outcome"].keys() == {"category", "label", "reason", "theta", "se", "score", "areas"}
    assert (at["outcome"]["label"], at["outcome"]["reason"]) == ("pass", "rule")


def test_each_session_has_its_own_seed(client):
    assert len({client.events(client.start("exam").session)[0].seed for _ in range(3)}) == 3


def test_an_idempotency_key_starts_one_session_for_each_token(served, client, tokens):
    first = client.start("exam", "ann", key="k1")
    client.answer(first, 1)
    assert client.start("exam", "ann", key="k1") == first
    with pytest.raises(ApiError, match="started with other settings"):
        client.start("exam", "bob", key="k1")
    with pytest.raises(ApiError, match="another design"):
        client.start("other", "ann", key="k1")
    with Client(served.url, tokens["deliver"]) as other:
        assert other.start("exam", "ann", key="k1").session != first.session


def test_of_two_different_answers_racing_exactly_one_wins(client, http):
    with ThreadPoolExecutor(2) as threads:
        for _ in range(20):
            at = client.start("exam")
            url = f"/v1/sessions/{at.session}/responses"
            bodies = [{"position": 1, "item": at.item, "score": score} for score in (0, 1)]
            replies = [threads.submit(http.post, url, json=body) for body in bodies]
            statuses = [reply.result().status_code for reply in replies]
            assert sorted(statuses) == [200, 409]
            scores = [e.score for e in client.events(at.session) if e.type == "ResponseRecorded"]
            assert scores == [statuses.index(200)]


def test_publishing_again_affects_new_sessions_only(client):
    old = client.publish(EXAM | {"name": "changing"})
    before = client.start("changing", key="before")
    new = client.publish(EXAM | {"name": "changing", "labels": ["no", "yes"]})
    assert (new.name, new.design) in [(each.name, each.design) for each in client.designs()]
    assert client.start("changing", key="before") == before
    assert finish(client, before).outcome.label == "pass"
    assert finish(client, client.start("changing")).outcome.label == "yes"
    assert finish(client, client.start(old.design)).outcome.label == "pass"


def test_a_loaded_design_is_published_as_its_settings_are(client):
    written = EXAM | {"name": "loaded"}
    assert client.publish(load_design(written)).design == client.publish(written).design


def test_a_version_that_moves_the_standard_must_be_accepted(client):
    client.publish(EXAM | {"name": "shifting"})
    lenient = EXAM | {"name": "shifting", "stopping": EXAM["stopping"] | {"beta": 0.0001}}
    with pytest.raises(ApiError, match=r"\?accept_shift=true") as refusal:
        client.publish(lenient)
    assert refusal.value.status == 409
    assert "as you accepted" in client.publish(lenient, accept_shift=True).changes[-1]


def test_a_session_can_have_a_start_exclusions_and_skips(client):
    usual = client.start("exam").item
    at = client.start("exam", key="retake", start=1.5, excluded=[usual])
    assert at.item != usual
    assert client.start("exam", key="retake", start=1.5, excluded=[usual]) == at
    client.answer(at, None)
    started, _, skipped, *_ = client.events(at.session)
    assert (started.start, skipped.score, skipped.skipped) == (1.5, 0, True)


def test_a_withdrawn_item_leaves_open_sessions_and_later_versions(client):
    client.publish(EXAM | {"name": "leaked"})
    second = client.answer(client.start("leaked"), 1).item
    at = client.start("leaked")
    both = tuple(sorted([second, at.item]))
    assert client.withdraw("leaked", both, only_this_name=True) == both
    assert client.resume(at.session) == at  # what was issued stays issued
    assert client.answer(at, 1).item != second
    client.publish(EXAM | {"name": "leaked", "labels": ["no", "yes"]})
    assert client.start("leaked").item not in (at.item, second)
    assert client.start("exam").item == at.item
    with pytest.raises(ApiError, match="not in the bank"):
        client.withdraw("leaked", ["absent"])


def test_a_design_is_calibrated_as_it_is_published(client):
    client.publish(
        EXAM | {"name": "capped", "exposure": {"method": "sympson-hetter", "max_rate": 0.3}}
    )
    assert len({client.start("capped").item for _ in range(30)}) > 1


def test_workers_close_an_abandoned_session_unasked(client):
    client.publish(EXAM | {"name": "brief", "time": {"abandon_minutes": 0.002}})
    client.start("brief")
    (row,) = wait_until(lambda: list(client.sessions(design="brief", status="ended")), 10)
    assert (row.reason, row.category) == ("closed", None)


def test_sessions_are_filtered_and_paged(client):
    client.publish(EXAM | {"name": "listed"})
    passed = finish(client, client.start("listed", "cy")).session
    failed = finish(client, client.start("listed", "di"), score=0).session
    closed = client.close_session(client.start("listed", "cy").session).session
    waiting = client.start("listed").session

    def found(**filters):
        return {row.session for row in client.sessions(design="listed", limit=1, **filters)}

    assert found() == {passed, failed, closed, waiting}
    assert found(reference="cy") == {passed, closed}
    assert found(outcome="fail") == {failed}
    assert found(status="open") == {waiting}
    (row,) = client.sessions(reference="di")
    assert (row.label, row.reason, row.verdict) == ("fail", "rule", "verified")
    assert found(until=row.started.isoformat()) == {passed}
    assert found(since=row.started.isoformat()) == {failed, closed, waiting}


def test_a_log_that_is_altered_or_damaged_is_listed_with_no_result(client, redis):
    session = finish(client, client.start("exam", "forger"), score=0).session
    events, other = client.events(session), client.start("exam", "forger").session
    forged, _ = encode(changed(events, -1, category=1, label="pass"))
    for records, label, verdict in (
        (forged, None, "altered"),
        ([b"damaged", *forged[1:]], None, "altered"),
        (encode(events)[0], "fail", "verified"),
    ):
        redis.pipeline().delete(LOG + session).rpush(LOG + session, *records).execute()
        rows = [(r.session, r.label, r.verdict) for r in client.sessions(reference="forger")]
        assert rows == [(session, label, verdict), (other, None, None)]


@pytest.mark.parametrize(
    ("route", "sent", "status", "cause"),
    [
        ("POST /v1/sessions", {"json": {"design": "absent"}}, 404, "no design"),
        ("POST /v1/sessions", {"json": {"design": "exam", "seed": 1}}, 422, "seed"),
        ("POST /v1/sessions", {"data": {"design": "exam"}}, 415, "Content-Type"),
        ("POST /v1/sessions", {"json": {"design": "x" * 70_000}}, 413, "limit"),
        ("POST /v1/sessions", {"content": [b" " * 10_000] * 7}, 413, "limit"),
        ("POST /v1/sessions/x/responses", {"json": {"position": 1, "item": "x"}}, 422, "score"),
        ("POST /v1/sessions/x/responses", {"content": b"{"}, 422, "body: Invalid JSON"),
        ("POST /v1/sessions", {"content": b"{", "headers": JSON}, 422, "body: Invalid JSON"),
        ("GET /v1/sessions?refrence=x", {}, 422, "refrence"),
        ("GET /v1/sessions/absent", {}, 404, "no session"),
        ("GET /absent", {}, 404, "Not Found"),
        ("POST /v1/designs", {"json": EXAM | {"bank": {"file": "b.csv", "D": 1}}}, 422, "file"),
        ("POST /v1/designs", {"json": EXAM | {"cutscores": [9]}}, 422, "outside the θ range"),
        ("POST /v1/studies", {"json": {"design": "exam.toml"}}, 422, "file"),
        ("GET /v1/studies/absent/results", {}, 404, "no study"),
        ("POST /v1/designs", {"content": b"[" * 10_000}, 422, "not JSON"),
    ],
)
def test_a_bad_request_gets_a_problem_that_names_the_cause(http, route, sent, status, cause):
    reply = http.request(*route.split(), **sent)
    assert reply.headers["Content-Type"] == "application/problem+json"
    assert reply.status_code == reply.json()["status"] == status
    assert cause in reply.json()["detail"]


def test_the_client_repeats_a_request_whose_reply_was_lost(served, client):
    class LosesEveryOtherReply(httpx.HTTPTransport):
        sent = 0

        def handle_request(self, request):
            reply = super().handle_request(request)
            self.sent += 1
            if self.sent % 2:
                reply.close()
                raise httpx.ReadError("lost")
            return reply

    with Client(served.url, served.TOKEN, transport=LosesEveryOtherReply()) as unlucky:
        at = unlucky.answer(unlucky.start("exam", "unlucky"), 1)
    assert [row.session for row in client.sessions(reference="unlucky")] == [at.session]
    assert client.resume(at.session).position == 2


def test_a_study_over_http_gives_the_same_results_and_then_expires(client, redis):
    study = {"design": EXAM, "seed": 3, "examinees": {"n": 500}}
    expected = cutscore.simulate(cutscore.load_study(study))
    assert client.simulate(study).summary == expected.summary.records()
    (kept,) = redis.keys(f"{STUDY}*")
    assert 0 < redis.ttl(kept) <= 60


def test_a_filling_store_refuses_studies_then_new_sessions_then_answers(
    served, redis, client, http
):
    at = client.start("exam")
    limit = redis.config_get("maxmemory")["maxmemory"]
    redis.set("ballast", bytes(20 * 2**20))

    def status_when_full(share, route, design):
        # Measured each time, since the server frees the ballast's buffers when it likes.
        redis.config_set("maxmemory", int(redis.info("memory")["used_memory"] / share))
        return http.post(route, json={"design": design}).status_code

    try:
        assert status_when_full(0.77, "/v1/studies", EXAM) == 503
        assert status_when_full(0.77, "/v1/sessions", "exam") == 201
        wait_until(lambda: status_when_full(0.92, "/v1/sessions", "exam") == 503)
        assert client.answer(at, 1).position == 2
        redis.config_set("maxmemory", 1)
        refused = http.post(f"/v1/sessions/{at.session}/close")
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
        assert "full" in refused.json()["detail"]
    finally:
        redis.config_set("maxmemory", limit)
        redis.delete("ballast")
    assert client.resume(at.session).position == 2
    client.start("exam")


def test_metrics_count_requests_and_sessions(client, http):
    client.start("exam")
    text = http.get("/metrics").text
    assert 'cutscore_request_seconds_count{route="start_session",status="201"}' in text
    assert re.search(r"^cutscore_open_sessions [1-9]", text, re.MULTILINE)


@pytest.mark.parametrize("scope", ["deliver", "configure", "monitor", "audit"])
def test_only_those_who_watch_an_exam_get_the_metrics_of_its_designs(http, tokens, scope):
    text = http.get("/metrics", headers=bearer(tokens[scope])).text
    assert "cutscore_open_sessions " in text and "cutscore_serving " in text
    assert ("cutscore_design_" in text) == (scope in ("monitor", "audit"))


def test_no_token_reaches_the_log_or_the_disk_and_no_reference_the_log(served, http, tokens):
    http.get("/v1/sessions", params={"reference": "private-reference"})
    http.get("/v1/designs", headers=bearer(tokens["deliver"]))
    log = served.log.read_text()
    last = json.loads(log.splitlines()[-1])
    assert (last["route"], last["status"], last["token_name"]) == ("list_designs", 403, "deliver")
    stored = b"".join(path.read_bytes() for path in served.data.rglob("*") if path.is_file())
    assert "private-reference" not in log
    for token in (served.TOKEN, *tokens.values()):
        assert token not in log
        assert token.encode() not in stored


def test_the_console_verifies_a_live_session_for_the_audit_scope_only(client, http, tokens):
    page = f"/console/session?id={finish(client, client.start('exam')).session}"
    assert "Audit: verified" in http.get(page, headers=bearer(tokens["audit"])).text
    assert http.get(page, headers=bearer(tokens["deliver"])).status_code == 403
    assert http.get("/console", follow_redirects=True).url.path == "/console/"


def test_a_multistage_test_is_delivered_a_module_at_a_time(client):
    bank, stopping = varied_bank(0, 24), {"method": "fixed", "max_items": 12}
    stages = panels(routing="number-correct")
    design = {"name": "staged", "cutscores": [0], "bank": bank, "stopping": stopping}
    client.publish(design | {"stages": stages, "estimation": {"method": "map"}})
    client.withdraw("staged", ["M10"])
    at, turns = client.start("staged"), []
    while not at.outcome:
        turns.append(at.items)
        at = client.answer_turn(at, dict.fromkeys(turns[-1], 1))
    assert turns == [stages["modules"]["start1"], ["M9", "M11", "M12"], stages["modules"]["high1"]]
    assert at.outcome.label == "pass"


@pytest.mark.parametrize(
    ("ending", "reason"),
    [({"se": 0.35}, "precision"), ({"min_information": 0.8, "min_items": 3}, "min-information")],
)
def test_own_rules_and_other_endings_are_served_as_they_run_in_python(
    client, tmp_path, ending, reason
):
    stopping = {"method": lambda n: (-50 / n - 20, 50 / n + 20), "on": "glr", "max_items": 30}
    selection = {"method": thompson_eq_6, "at": "estimate"}
    rules = {"name": reason, "selection": selection, "stopping": stopping | ending}
    design = cutscore.load_design(DESIGN | rules)
    cutscore.save_design(design, path := tmp_path / "own.json")
    assert client.publish(json.loads(path.read_text())).design == design.digest
    at, session = client.start(reason), cutscore.Session(design, 0)
    while at.item:
        assert at.item == session.item
        session.respond(at.position % 2)
        at = client.answer(at, at.position % 2)
    assert (at.outcome.label, at.outcome.reason) == (session.outcome.label, reason)
    assert of_type(client.events(at.session), "Classified")[0].rule == "custom lambda"
