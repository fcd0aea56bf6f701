"""The console's pages in Chromium: what they show, to whom, on paper and on a phone."""

import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import httpx
import pytest

from cutscore_workers.console import search
from cutscore_workers.console.access import token_commands
from cutscore_workers.store import keys
from cutscore_workers.store.removals import Archived, archiving
from cutscore_workers.store.usage import FlaggedItem, ReviewSummary
from tests.api import bearer
from tests.appeals import Site
from tests.browser import check_accessibility, check_phone, check_print
from tests.console import follow, serving_console, sign_in
from tests.designs import inline_bank, make_design
from tests.logs import LONG, NOON_MS, WIDE, keep, log_of, real_exam, sit

MARKUP = "</title></text></svg>\"'><img src=x onerror=alert(1)>&amp;{{7*7}}/../?#"
HOSTILE = make_design(
    name=MARKUP,
    labels=[f"fail{MARKUP}", f"pass{MARKUP}"],
    bank=inline_bank(
        *({"id": f"{n}{MARKUP}", "a": 1, "b": 0, "content": MARKUP} for n in range(4))
    ),
    content={"targets": {MARKUP: 1}},
    stopping={"method": "sprt", "max_items": 3},
)
EXAM = real_exam(name="licence")


@pytest.fixture(scope="module")
def console(real_store):
    site = Site(real_store)
    keep(site, EXAM, [log_of(sit(EXAM, n, reference=f"c{n}"), site.signer) for n in range(5)])
    hostile = sit(HOSTILE, 9, right=1, session=MARKUP, reference=MARKUP)
    keep(site, HOSTILE, [log_of(hostile, site.signer)])
    site.redis.lset(keys.LOG + "s3", 4, b"?")
    wide = [sit(WIDE, n, session=f"{n:032x}", reference=LONG) for n in (20, 21)]
    wide.append(sit(WIDE, 22, answers=2, session="f" * 32, reference=LONG, room=LONG[:100]))
    keep(site, WIDE, [log_of(events, site.signer) for events in wide])
    for write in archiving(Archived("e" * 32, NOON_MS, f"{LONG}.export", bytes(32)), LONG):
        site.redis.execute_command(*write)
    flagged = [FlaggedItem(item=item, flag="leaked", since="") for item in WIDE.item_ids[:3]]
    span = {"since_ms": NOON_MS, "before_ms": None, "is_enough": True}
    site.reviews.put(WIDE.name, ReviewSummary(time_ms=NOON_MS, sessions=9, items=flagged, **span))
    with serving_console(site):
        yield site


@pytest.fixture
def page(browser, console):
    """Fails the test if a page throws an error or fetches anything but the console's pages."""
    page, strays = browser.new_page(timezone_id="Pacific/Pago_Pago"), []
    page.on("pageerror", lambda error: strays.append(error))
    page.on(
        "request",
        lambda sent: (
            sent.url == page.url or sent.resource_type == "document" or strays.append(sent.url)
        ),
    )
    yield page
    page.close()
    assert not strays


def test_an_auditor_finds_a_session_and_reads_its_explanation(page, console):
    sign_in(page, console)
    follow(page, "link", "Find a session")
    page.get_by_label("Session or reference").fill("c1")
    follow(page, "button", "Find")
    assert page.locator("tbody tr").count() == 1
    score, passing = page.locator("tbody td").all_inner_texts()[3:5]
    follow(page, "link", "s1")
    events = console.events.load("s1")
    assert page.locator("dd").all_inner_texts()[:2] == [score, passing]
    assert "Audit: verified" in page.inner_text("#audit")
    assert f"“{events[-1].label}”" in page.inner_text(".decision")
    assert page.locator("figure > svg").count() == 2
    items = [event.item for event in events if event.type == "ItemAdministered"]
    assert page.locator("#choices td:nth-child(2)").all_inner_texts() == items
    follow(page, "link", "Candidate's page")
    assert page.inner_text(".headline") == f"The result is “{events[-1].label}”."
    follow(page, "link", "Back to the search")
    assert page.input_value("[name=who]") == "c1"
    assert "2026-06-01 01:00:00 SST" in page.inner_text("#sessions")  # the browser's zone
    page.get_by_label("Time zone").select_option("Pacific/Kiritimati")
    follow(page, "button", "Find")
    assert "2026-06-02 02:00:00 +14" in page.inner_text("#sessions")
    page.goto(f"{console.home}session?id=s3")
    assert "Audit: altered. Event 5 cannot be read" in page.inner_text("#audit")


def test_sessions_are_filtered_and_paged_newest_first(page, console, monkeypatch):
    monkeypatch.setattr(search, "PAGE_ROWS", 3)
    sign_in(page, console)
    page.goto(f"{console.home}?design=licence&since=2026-06-01&until=2026-06-01")
    assert page.locator("tbody a").all_inner_texts() == ["s4", "s3", "s2"]
    follow(page, "link", "Older sessions")
    assert page.locator("tbody a").all_inner_texts() == ["s1", "s0"]
    assert page.inner_text("#total") == "5 sessions match, newest first. These are 4 to 5."
    assert page.get_by_label("Design").input_value() == "licence"
    follow(page, "link", "Newer sessions")
    assert page.locator("tbody a").all_inner_texts() == ["s4", "s3", "s2"]
    assert page.locator("a[rel]").all_inner_texts() == ["Older sessions"]
    assert page.goto(f"{console.home}?since=June").status == 400
    assert page.goto(f"{console.home}session?id=none").status == 404
    assert "cutscore explain --file" in page.inner_text("main")


@pytest.mark.slow
def test_pages_of_wide_content_suit_paper_a_phone_and_a_screen_reader(page, console):
    scopes = ("deliver", "proctor", "proctor audit")
    tokens = {scope: console.tokens.create(f"wide {scope}", scope.split()) for scope in scopes}
    for scope, address, reference in (
        ("deliver", "", "Sign in"),
        ("proctor", "", "Answers are not being served"),
        ("proctor", "session?id=none", "cutscore"),
        ("proctor", f"?who={LONG}&status=open&until=2020-01-01", "Sessions"),
        ("proctor", f"session?id={'f' * 32}", "f" * 32),
        ("proctor", "rooms", "Rooms"),
        ("proctor", f"room?name={LONG[:100]}", LONG[:100]),
        ("proctor audit", f"?who={LONG}", "Sessions"),
        ("proctor audit", f"session?id={'f' * 32}", "f" * 32),
    ):
        page.set_extra_http_headers(bearer(tokens[scope]))
        page.goto(console.home + address)
        check_accessibility(page)
        check_phone(page)
        check_print(page, reference)


def test_ids_and_labels_full_of_markup_stay_text(page, console, cutscore, tmp_path):
    cutscore("explain", MARKUP, "--html", "page.html", "--candidate", "own.html", *console.at)
    sign_in(page, console)
    page.goto(f"{console.home}?who={quote(MARKUP, safe='')}")
    assert page.input_value("[name=who]") == MARKUP and page.locator("img").count() == 0
    follow(page, "link", MARKUP)
    for url in (page.url, (tmp_path / "page.html").as_uri()):
        page.goto(url)
        assert page.title() == page.inner_text("h1") == f"Session {MARKUP}"
        assert f"pass{MARKUP}" in page.inner_text(".decision")
        assert page.locator("tbody td").first.inner_text() == f"0{MARKUP}"
        assert page.locator("img, script").count() == 0
    page.goto((tmp_path / "own.html").as_uri())
    assert MARKUP in page.inner_text("h1") and page.locator("img, script").count() == 0


def test_nothing_is_shown_without_a_live_token_of_the_audit_scope(page, console):
    url = f"{console.home}session?id=s1"
    platform = console.tokens.create("platform", ["deliver"])
    for token, status in (("", 401), ("wrong", 401), (platform, 403), (console.token, 200)):
        for address in (url, f"{console.home}result?id=s1", f"{console.home}?who="):
            reply = page.request.get(address, headers={"Authorization": f"Bearer {token}".strip()})
            assert (reply.status, "c1</" in reply.text()) == (status, status == 200)
    sign_in(page, console, platform)
    assert "scopes: monitor, proctor, audit" in page.inner_text("main")
    sign_in(page, console, token := console.tokens.create("brief", ["audit", "configure"]))
    (cookie,) = (each for each in page.context.cookies() if each["name"] == "cutscore_console")
    assert cookie["httpOnly"] and cookie["sameSite"] == "Strict" and cookie["path"] == "/console"
    assert console.tokens.signed_in(cookie["value"]).scopes == {"audit"}
    follow(page, "button", "Sign out")
    assert page.goto(url).status == 401
    without_cookie = page.request.post(f"{console.home}sign-out", max_redirects=0)
    assert without_cookie.status == 303 and "set-cookie" not in without_cookie.headers
    sign_in(page, console, token)
    console.tokens.revoke("brief")
    assert page.goto(url).status == 401


def test_the_commands_for_a_refused_token_work_as_printed(page, console, tmp_path):
    def run(command, **environment):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        shell = {"shell": True, "cwd": tmp_path, "env": os.environ | environment | {"PATH": path}}
        return subprocess.check_output(command, text=True, **shell).strip()

    sign_in(page, console, "not a token")
    assert str(console.folder) not in page.content()
    sign_in(page, console, console.tokens.create("watcher", ["monitor"]), "result?id=s1")
    page.get_by_label("Token").fill(run(page.inner_text("#commands code")))
    follow(page, "button", "Sign in")
    assert page.inner_text("h1") == "Your result: licence"
    (command,) = token_commands("redis://api:secret@store", ("proctor",)).values()
    assert "secret" not in command
    assert console.tokens.holder(run(command, CUTSCORE_REDIS_URL=console.url)).scopes == {"proctor"}


@pytest.mark.parametrize(
    ("asked", "reached"),
    [
        ("session?id=s1&who=c%201", "./session?id=s1&who=c%201"),
        ("?who=//elsewhere.test", "./?who=//elsewhere.test"),
        *((elsewhere, "./") for elsewhere in ("//a.test", "https://a.test", "/\\a.test", "../x")),
        ("session?id=\nSet-Cookie: a=b", "./"),
    ],
)
def test_a_sign_in_leads_only_to_the_console_s_own_pages(console, asked, reached):
    sent = {"params": {"next": asked}, "data": {"token": console.token, "zone": "../../x"}}
    reply = httpx.post(f"{console.home}sign-in", **sent)
    assert reply.headers["location"] == reached and reply.cookies["cutscore_zone"] == "UTC"


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "exam.test:81", "Origin": "http://exam.test:81"}, 303),
        ({"X-Forwarded-Host": "exam.test", "Origin": "http://exam.test"}, 303),
        ({"Host": "exam.test:81", "Origin": "http://exam.test:82"}, 403),
        ({"Host": "exam.test", "Origin": "http://other.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
    ],
)
def test_no_other_site_can_sign_a_reader_in_even_over_plain_http(console, headers, status):
    reply = httpx.post(f"{console.home}sign-in", data={"token": console.token}, headers=headers)
    assert (reply.status_code, "set-cookie" in reply.headers) == (status, status == 303)
