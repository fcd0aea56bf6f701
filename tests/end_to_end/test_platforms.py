"""Two platforms on one service: the example in a real browser, and a generated client."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from cutscore_workers.client import ApiError, Client
from cutscore_workers.examples import EXAMPLES
from tests.browser import check_accessibility, check_phone
from tests.servers import LEAN, Served, free_port, wait_until

MARKUP = "<b>ann & co"
NOTE = "The key to <i>one question was wrong"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Served(tmp_path_factory.mktemp("quiz"), EXAMPLES / "platform/design.toml", *LEAN) as made:
        yield made


@pytest.fixture
def example(service, tmp_path, cutscore):
    """The example, with F2 miskeyed and a token for delivery alone. Gives two candidates' links."""
    shutil.copytree(EXAMPLES / "platform", folder := tmp_path / "platform")
    sheet = (folder / "questions.csv").read_text()
    (folder / "questions.csv").write_text(sheet.replace("use the pier,C", "use the pier,A"))
    created = cutscore("token", "create", "example", "--scope", "deliver", "--data", service.data)
    token = max(created.split(), key=len)
    options = "--service", service.url, "--port", str(free_port())
    command = sys.executable, folder / "server.py", MARKUP, "bo", *options
    environment = os.environ | {"CUTSCORE_TOKEN": token}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            links = [process.stdout.readline().split()[-1] for _ in range(2)]
            wait_until(lambda: is_up(links[0]))
            rows = {row["question"]: row for row in csv.DictReader(sheet.splitlines())}
            yield SimpleNamespace(links=links, rows=rows, token=token)
        finally:
            process.terminate()


def is_up(link):
    with suppress(httpx.ConnectError):
        return httpx.get(link).is_success


def test_a_candidate_fails_the_example_and_passes_once_a_key_is_corrected(
    service, example, browser, cutscore
):
    def enter():
        page = context.new_page()
        page.goto(example.links[0])
        assert page.inner_text("h1") == f"Exam for {MARKUP}"
        page.click("button")
        return page

    def answer(page, is_right):
        key = example.rows[page.inner_text("legend")]["key"]
        assert example.token not in page.content()
        page.check(f"[value={key if is_right else 'AB'[key == 'A']}]")
        with page.expect_navigation():
            page.click("button")

    context = browser.new_context()
    first = enter()
    answer(first, True)
    question = first.inner_text("legend")
    first.reload()
    second = enter()
    assert first.inner_text("legend") == second.inner_text("legend") == question
    assert re.fullmatch(r"9:\d\d|10:00", second.inner_text("[role=timer]"))
    answer(second, True)
    answer(first, False)
    assert "not taken" in first.inner_text("[role=alert]")
    for is_right in (False, True):
        answer(first, is_right)
    assert "slipway" in first.inner_text("legend") and "ferry" in first.inner_text("blockquote")
    check_phone(first)
    check_accessibility(first)
    for is_right in (True, False, False, False):
        answer(first, is_right)
    assert first.inner_text("h1") == "Your result: fail"
    Path("receipt.json").write_text(receipt := first.inner_text("code"))

    with Client(service.url, service.TOKEN) as client:
        ended = client.results()
        cutscore("amend", "--correct", "F2=C", "--note", NOTE, "--data", service.data)
        (amended,) = client.results(ended.next).results
    assert (ended.results[-1].kind, ended.results[-1].label) == ("ending", "fail")
    assert (amended.kind, amended.label, amended.reference) == ("amendment", "pass", MARKUP)
    assert amended.session == json.loads(receipt)["session"]

    second.reload()
    assert second.inner_text("h1") == "Your result: pass"
    assert f"from fail to pass: {NOTE}" in second.inner_text("main")
    check_phone(second)
    audit = "audit", "--session", amended.session, "--receipts", "receipt.json"
    assert "1 verified" in cutscore(*audit, "--data", service.data)

    borrowed = example.links[1].replace("id=bo", "id=cy"), second.url.replace("code=", "code=0")
    assert [httpx.get(link).status_code for link in borrowed] == [404, 404]


def test_a_generated_client_sits_an_exam_and_collects_its_result(service, tmp_path, monkeypatch):
    generator = Path(sys.executable).with_name("openapi-generator-cli")
    options = "--package-name=generated", "--global-property=apis,models,supportingFiles"
    made = subprocess.run(
        [generator, "generate", "-g", "python", "-i", f"{service.url}/openapi.json", *options],
        cwd=tmp_path,
        env=os.environ | {"JDK_JAVA_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"},
        capture_output=True,
        text=True,
    )
    assert made.returncode == 0, made.stdout + made.stderr
    monkeypatch.syspath_prepend(tmp_path)
    api = import_module("generated")
    with api.ApiClient(api.Configuration(service.url, access_token=service.TOKEN)) as connection:
        deliver, audit = api.DeliverApi(connection), api.AuditApi(connection)
        before = audit.list_results_v1_results_get().next
        at = deliver.start_session_v1_sessions_post(api.NewSession(design="quiz"))
        while at.item:
            given = api.Answer(position=at.position, item=at.item, score=1)
            at = deliver.answer_v1_sessions_session_responses_post(at.session, api.Given(given))
        (result,) = audit.list_results_v1_results_get(after=before).results
    assert (result.session, result.label) == (at.session, "pass") and at.outcome.label == "pass"


@pytest.mark.parametrize(("after", "status"), [("999-0123abcd", 409), ("yesterday", 422)])
def test_a_cursor_that_the_feed_never_gave_is_refused(service, after, status):
    with Client(service.url, service.TOKEN) as client, pytest.raises(ApiError) as refused:
        client.results(after)
    assert refused.value.status == status
