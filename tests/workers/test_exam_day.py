"""The console on an exam day: a real browser, and one real `cutscore serve`."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from cutscore.state import replay
from cutscore_schemas.http.api import Progress
from cutscore_schemas.stored.log import decode
from cutscore_workers.client import Client
from cutscore_workers.live import requests
from cutscore_workers.live.clients import WorkerClient
from cutscore_workers.opening import open_store
from cutscore_workers.store import keys
from cutscore_workers.store.service_clock import KEPT_OUTAGES, OUTAGE_MS
from cutscore_workers.store.store import Store
from cutscore_workers.store.usage import DesignSummaries, FlaggedItem, ReviewSummary
from tests.browser import FAULTS_ON_A_PHONE, PHONE, SMALLEST_PIXELS, check_phone
from tests.console import follow, press, refresh, sign_in
from tests.designs import inline_bank, make_design
from tests.firefox import OTHER_SITE, OWN_SITE
from tests.servers import LEAN, Served, limited, wait_until
from tests.tls_proxy import tls_proxy

NAME = 'law "A" \\ <img src=x>'
SETTINGS = {
    "name": NAME,
    "bank": inline_bank(*({"id": f"ITEM{n}", "a": 1.5, "b": 0} for n in range(4))),
    "stopping": {"method": "sprt", "max_items": 3},
}
SERVING, DOWN = "Answers are being served", "Answers are not being served"


@pytest.fixture(scope="module")
def day(tmp_path_factory):
    with (
        Served(tmp_path_factory.mktemp("day"), *LEAN) as day,
        open_store(day.data, None) as day.store,
        Client(day.url, day.TOKEN) as day.client,
    ):
        day.home, day.token = f"{day.url}/", day.TOKEN
        day.tokens = {s: day.store.tokens.create(f"the {s}", [s]) for s in ("monitor", "proctor")}
        for minutes, scores in ((50, [1, 0]), (60, [1] * 21)):  # two versions of one name
            day.store.designs.publish(make_design(**SETTINGS, time={"limit_minutes": minutes}))
            for score in scores:
                at = day.client.start(NAME)
                while at.item:
                    at = day.client.answer(at, score)
        day.client.close_session(day.client.start(NAME).session)
        Store(day.store.redis).removals.delete(
            [day.client.start(NAME).session]
        )  # erased while open
        day.open = day.client.start(NAME, reference="ann-17").session
        flagged = [FlaggedItem(item="ITEM2", flag="leaked", since="2026-06-01")]
        span = {"since_ms": None, "before_ms": None, "is_enough": True}
        review = ReviewSummary(time_ms=1_780_272_000_000, sessions=900, items=flagged, **span)
        day.store.reviews.put(NAME, review)
        yield day


@pytest.fixture
def page(browser):
    yield (page := browser.new_page(timezone_id="UTC", ignore_https_errors=True))
    page.close()


@contextmanager
def frozen(*processes):
    for process in processes:
        process.suspend()
    try:
        yield
    finally:
        for process in processes:
            process.resume()


def look(page):
    """Require that the page fits a desk's screen and a phone's."""
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
    check_phone(page)


def health(page):
    page.reload()
    return page.inner_text("#health")


def test_a_monitor_sees_each_design_and_no_candidate_and_metrics_agree(page, day):
    page.goto(day.home)
    look(page)
    sign_in(page, day, day.tokens["monitor"])
    wait_until(lambda: SERVING in health(page))
    *counts, flags = page.locator("#designs td").all_inner_texts()
    assert counts == [NAME, "1", "24", "1", "91.7%"]
    assert "ITEM2 (leaked)" in flags and "2026-06-01 00:00:00 UTC" in flags
    assert page.locator("meter").count() == 2 and page.locator("img").count() == 0
    look(page)
    for address in ("?who=", f"session?id={day.open}"):
        assert page.goto(f"{day.url}/console/{address}").status == 403

    bearer = {"Authorization": f"Bearer {day.tokens['monitor']}"}
    metrics = text_string_to_metric_families(httpx.get(f"{day.url}/metrics", headers=bearer).text)
    samples = (each for m in metrics for each in m.samples if each.labels == {"design": NAME})
    assert {each.name.removeprefix("cutscore_design_"): each.value for each in samples} == {
        "open_sessions": 1,
        "ended_sessions": 24,
        "no_category_sessions": 1,
        "pass_rate": 22 / 24,
        "flagged_items": 1,
        "monitored_timestamp_seconds": 1_780_272_000,
    }


@pytest.mark.slow
def test_the_front_page_notices_by_itself_that_no_worker_answers_and_lists_the_outage(page, day):
    sign_in(page, day, day.tokens["monitor"])
    with frozen(*day.processes("--live ")):
        page.get_by_role("heading", name=DOWN).wait_for()
        assert "No live worker answered in time" in page.inner_text("#health")
        assert day.metrics()["serving"] == 0
        look(page)
    wait_until(lambda: "An outage of" in health(page))
    assert page.locator("#outages tbody tr").count() >= 1
    assert day.metrics()["last_outage_seconds"] > 2


def test_a_store_that_is_short_of_space_full_or_away_does_not_look_normal(page, day):
    sign_in(page, day, day.tokens["monitor"])
    redis = day.store.redis
    for share, words in ((0.7, "space is short"), (0.92, "no session can start"), (2, "is full")):
        with limited(redis, int(redis.info("memory")["used_memory"] / share)):
            wait_until(lambda words=words: words in health(page), 20)
            assert page.locator("#health.good").count() == 0
    with frozen(psutil.Process(redis.info("server")["process_id"])):
        page.reload()
        assert "The store is not available" in page.inner_text("#health.down")
        assert page.locator("#figures").count() == 0
        look(page)
    wait_until(lambda: SERVING in health(page))


def test_the_front_page_keeps_the_focus_and_outlasts_the_service(page, day):
    sign_in(page, day, day.tokens["proctor"])
    (link := page.locator("#designs a").first).focus()
    page.evaluate("checked.textContent = ''")
    refresh(page)
    assert "Checked at" in page.inner_text("#checked")
    assert link.evaluate("link => link == document.activeElement")
    page.context.set_offline(True)
    refresh(page)
    assert page.is_visible("#unheard") and not page.is_visible("#health")
    look(page)
    page.context.set_offline(False)
    refresh(page)
    assert page.is_visible("#health") and not page.is_visible("#unheard")
    page.context.clear_cookies()
    refresh(page)
    assert page.is_visible("#signed-out")


def test_a_proctor_finds_pauses_extends_and_resumes_and_sees_no_item_or_result(page, day):
    sign_in(page, day, day.tokens["proctor"])
    follow(page, "link", "Find a session")
    assert "pass" not in page.inner_text("main").lower()
    look(page)
    page.get_by_label("Session or reference").fill("ann-17")
    follow(page, "button", "Find")
    follow(page, "link", day.open)
    assert page.inner_text("dt:text('Reference') + dd") == "ann-17"
    page.get_by_label("Note").fill("fire <b>alarm</b>")
    follow(page, "button", "Pause")
    assert page.inner_text("#status") == "Paused: singly"
    before = day.client.resume(day.open).remaining_ms

    page.get_by_label("Minutes").fill("5")
    page.keyboard.press("Enter")  # which must not press Resume
    form = page.evaluate("Object.fromEntries(new FormData(document.querySelector('.short').form))")
    form["command"] = "extend"
    follow(page, "button", "Extend")
    for change, site, status in (
        ({}, "same-origin", 303),
        ({"key": "new"}, "same-site", 403),
        ({"key": "new", "proof": "é"}, "same-origin", 403),
        ({"minutes": "nan"}, "same-origin", 400),
        ({"command": "close"}, "same-origin", 400),
    ):
        sent = {"form": form | change, "headers": {"Sec-Fetch-Site": site}, "max_redirects": 0}
        assert page.request.post(f"{day.url}/console/proctor", **sent).status == status
    assert day.client.resume(day.open).remaining_ms == before + 300_000
    follow(page, "button", "Resume")
    assert "fire <b>alarm</b>" in page.inner_text("ol") and "ITEM" not in page.content()
    look(page)
    assert [(e.type, e.by, e.note) for e in day.client.events(day.open) if hasattr(e, "by")] == [
        ("SessionPaused", "the proctor", "fire <b>alarm</b>"),
        ("TimeExtended", "the proctor", None),
        ("SessionResumed", "the proctor", None),
    ]
    assert page.goto(f"{day.url}/console/?outcome=pass").status == 403

    page.context.clear_cookies()
    sign_in(page, day)
    page.goto(f"{day.url}/console/session?id={day.open}")
    assert page.is_visible("#audit") and page.get_by_role("button", name="Pause").is_visible()
    look(page)


def test_by_keyboard_on_a_phone_a_proctor_stops_and_restarts_one_of_two_rooms_of_200(page, day):
    async def start_everyone():
        async with (workers := WorkerClient(day.store.url, 20)).opened():
            places = (
                {"reference": f"c{n:03}", "room": f"Hall {'AB'[n // 200]}"} for n in range(400)
            )
            return await asyncio.gather(*(workers.ask(requests.start("hall", **p)) for p in places))

    def clocks():
        """Give who is paused, and the time for which each clock has stood."""
        logs = day.store.events.read(at.session for at in everyone)
        states = [replay(decode(log.records)) for log in logs]
        stood = [s.clock.time_ms - s.started.time_ms - s.clock.used_ms for s in states]
        paused = [n for n, state in enumerate(states) if state.pauses]
        return paused, stood

    day.store.designs.publish(make_design(**SETTINGS | {"name": "hall"}, time={"limit_minutes": 9}))
    with ThreadPoolExecutor() as thread:  # since the browser's driver has this one's event loop
        everyone = [Progress(**at) for at in thread.submit(asyncio.run, start_everyone()).result()]
    day.client.pause_session(everyone[0].session)
    page.set_viewport_size(PHONE)
    page.goto(day.home)
    page.locator("[name=token]:focus").wait_for()  # which a browser may give after the page loads
    page.keyboard.type(day.tokens["proctor"])
    for name in ("Sign in", "Rooms", "Hall A", "Stop the room"):
        press(page, name)
    assert "The room is stopped" in page.inner_text("#health")
    assert clocks()[0] == [*range(200)]
    press(page, "Resume the room")
    assert "Working: 199. Paused: 1." in page.inner_text("#counts")
    assert "Resumed with the room by the proctor" in page.inner_text("#deeds li")
    paused, stood = clocks()
    assert paused == [0] and min(stood[1:200]) > max(max(stood[1:200]) - 1000, 0)
    assert not any(stood[200:])

    # The page keeps itself current, and keeps the ticks, the note and the focus.
    page.get_by_label("Note").fill("moved desks")
    (tick := page.locator("[aria-label='Tick c002']")).press("Space")
    day.client.close_session(everyone[1].session)
    day.client.continue_session(everyone[1].session, room="Hall B")
    day.client.start("hall", "a latecomer", room="Hall A")
    refresh(page)
    assert page.locator("tbody a:visible").all_inner_texts()[:3] == ["a latecomer", "c000", "c002"]
    assert tick.evaluate("box => box.checked && box == document.activeElement")
    look(page)

    # From the foot of the list the buttons are near, and nothing is lost while the service is away.
    page.locator("[aria-label='Tick c199']").press("Space")
    for key in ("Tab", "Tab", "Enter", "Tab", "Tab"):
        page.keyboard.press(key)
    page.context.set_offline(True)
    page.keyboard.press("Enter")
    page.locator("#sending", has_text="Not confirmed: “Pause ticked”").wait_for()
    page.context.set_offline(False)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert day.client.events(everyone[2].session)[-1].note == "moved desks"
    assert "(c002, c199): moved desks" in page.inner_text("#deeds li")


def test_a_cookie_is_no_token_ends_at_sign_out_and_leaves_a_trace(page, day):
    sign_in(page, day, "a-wrong-token")
    sign_in(page, day, token := day.store.tokens.create("officer", ["audit"]))
    (cookie,) = (each for each in page.context.cookies() if each["name"] == "cutscore_console")
    record = f"{day.url}/console/session?id={day.open}"
    kept = {"Cookie": f"{cookie['name']}={cookie['value']}"}
    shown = httpx.get(record, headers=kept, timeout=60)
    assert shown.is_success and 'action="proctor' not in shown.text
    assert httpx.post(f"{day.url}/console/proctor", headers=kept).status_code == 403
    for address in (record, f"{day.url}/v1/sessions", f"{day.url}/metrics"):
        as_token = {"Authorization": f"Bearer {cookie['value']}"}
        assert httpx.get(address, headers=as_token).status_code == 401
    page.goto(f"{day.url}/console/result?id={day.open}")
    page.goto(f"{day.url}/console/?who=ann-17")
    follow(page, "button", "Sign out")
    assert httpx.get(record, headers=kept).status_code == 401
    assert httpx.get(f"{day.url}/v1/sessions", headers=as_token).status_code == 401

    log = day.log.read_text()
    assert not any(text in log for text in ("ann-17", "a-wrong-token", token, cookie["value"]))
    lines = [json.loads(line) for line in log.splitlines() if '"console_' in line]
    assert {(n["route"], n["status"], n["token_name"], n["session"]) for n in lines} >= {
        ("console_sign_in", 401, None, None),
        ("console_sign_in", 303, "officer", None),
        ("console_session", 200, "officer", day.open),
        ("console_result", 200, "officer", day.open),
        ("console_session", 401, None, None),
        ("console_proctor", 403, "officer", None),
        ("console_search", 200, "officer", None),
        ("console_sign_out", 303, "officer", None),
    }


class InChromium:
    host = "127.0.0.1"

    def __init__(self, page):
        self.page, self.open, self.fill, self.text = page, page.goto, page.fill, page.inner_text
        self.cookies = page.context.cookies

    def click(self, selector):
        with self.page.expect_navigation():
            self.page.click(selector)


class InFirefox:
    host = OWN_SITE

    def __init__(self, driver):
        self.driver, self.open, self.cookies = driver, driver.navigate, driver.get_cookies

    def fill(self, selector, text):
        self.driver.find_element("css selector", selector).send_keys(text)

    def text(self, selector):
        return self.driver.find_element("css selector", selector).text

    def click(self, selector):
        run = self.driver.execute_script
        assert run("return innerWidth") == 390
        assert not run(f"return ({FAULTS_ON_A_PHONE})({SMALLEST_PIXELS})")
        run("document.body.id = 'left'")
        self.driver.find_element("css selector", selector).click()
        wait_until(lambda: run("return document.readyState == 'complete' && !document.body.id"))


@pytest.fixture(scope="module")
def tls_port(day, tmp_path_factory):
    with tls_proxy(day.port, tmp_path_factory.mktemp("tls")) as port:
        yield port


@pytest.mark.parametrize(
    ("kind", "scheme"), [("chromium", "https"), ("firefox", "http"), ("firefox", "https")]
)
@pytest.mark.slow
def test_a_day_s_work_can_be_done_in_either_browser_and_behind_tls(request, day, kind, scheme):
    fixture = request.getfixturevalue
    reader = InFirefox(fixture("firefox")) if kind == "firefox" else InChromium(fixture("page"))
    port = fixture("tls_port") if scheme == "https" else day.port
    home = f"{scheme}://{reader.host}:{port}/console"
    session = day.client.start(NAME, reference=f"{kind}-{scheme}").session

    reader.open(home)  # by a redirect, which must keep the scheme
    assert reader.text("h1") == "Sign in to cutscore"
    reader.open(f"{home}/?status=open")
    reader.fill("[name=token]", day.token)
    reader.click("main button")
    kept = {each["name"]: each for each in reader.cookies()}
    assert kept["cutscore_console"]["secure"] == (scheme == "https") and "cutscore_zone" in kept
    reader.fill("[name=who]", f"{kind}-{scheme}".upper())
    reader.click("main button")
    assert reader.text("#total").startswith("1 session matches")
    reader.click("#sessions a")
    reader.fill("[name=note]", "a test")
    reader.click("[value=pause]")
    assert reader.text("#status") == "Paused: singly" and day.client.resume(session).paused
    reader.click("nav a[href^=result]")
    assert reader.text(".headline") == "There is no result yet."
    reader.click("nav a[href*='status=open']")
    assert reader.text("#sessions a") == session
    reader.click("nav button")
    reader.open(f"{home}/session?id={session}")
    assert reader.text("h1") == "Sign in to cutscore"
    cookie = {"Cookie": f"cutscore_console={kept['cutscore_console']['value']}"}
    assert httpx.get(f"{day.url}/console/?who=", headers=cookie).status_code == 401


def test_a_sign_in_form_on_another_site_is_refused_over_plain_http(firefox, day):
    reader = InFirefox(firefox)
    target = f"http://{OWN_SITE}:{day.port}/console/sign-in"
    form = f'<form method="post" action="{target}"><input name="token"><button>Go</button></form>'
    reader.open(f"http://{OTHER_SITE}:{day.port}/docs")  # a page with no policy on its forms
    firefox.execute_script("document.documentElement.innerHTML = arguments[0]", [form])
    reader.fill("[name=token]", day.token)
    reader.click("button")
    assert "came from another site" in reader.text("[role=alert]")
    assert "cutscore_console" not in {each["name"] for each in reader.cookies()}


def test_only_the_latest_outages_are_kept(real_store):
    real_store.clock.read("heartbeat")
    for minutes in range(KEPT_OUTAGES + 3):
        real_store.redis.hincrby(keys.CLOCK, "beat_ms", -60_000 * minutes - OUTAGE_MS - 1)
        real_store.clock.read("heartbeat")
    kept = [outage.length_ms // 60_000 for outage in real_store.clock.heartbeats().outages]
    assert kept == list(range(KEPT_OUTAGES + 2, 2, -1))


def test_results_are_shown_in_steps_of_twenty_that_every_reader_shares(real_store):
    real_store.designs.publish(design := make_design(**SETTINGS | {"name": "stepped"}))
    seen = []
    for label in ["pass"] * 15 + ["fail"] * 24 + ["none"]:
        for field in ("sessions:started", "sessions:ended", f"label:{label}"):
            real_store.redis.hincrby(keys.USAGE + design.digest, field)
        (standing,) = (it for it in DesignSummaries(real_store).read() if it.name == "stepped")
        seen.append((standing.pass_rate, standing.no_category))
    assert seen == [(None, None)] * 19 + [(15 / 20, 0)] * 20 + [(15 / 40, 1)]


def test_a_design_is_read_once_however_often_its_standing_is(real_store, monkeypatch):
    real_store.designs.publish(make_design(**SETTINGS))
    first = (summaries := DesignSummaries(real_store)).read()
    monkeypatch.setattr(real_store.designs, "stored_design", None)
    assert summaries.read() == first and first[0].pass_rate is None
