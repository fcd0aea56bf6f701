"""The feed of results, on a real store. `test_platforms.py` reads it over HTTP."""

import csv
from pathlib import Path

import pytest

from cutscore.audit.findings import Verdict
from cutscore.state import replay
from cutscore_schemas.errors import ConflictError, CutscoreError
from cutscore_schemas.stored.log import encode
from cutscore_workers.listings import audited_rows, feed_page
from cutscore_workers.live import requests
from cutscore_workers.live.clients import in_process
from cutscore_workers.live.handler import CommandHandler
from cutscore_workers.live.reindexing import complete_feed
from cutscore_workers.sources import Credentials, StoreSource
from cutscore_workers.store import keys
from cutscore_workers.store.feed import START
from tests.logs import FORGER, SCALED, changed, keep, log_of, real_exam, sit, timed_out


def read(site, after=START, limit=100):
    page = feed_page(StoreSource(site, Credentials(site.key)), after, limit)
    return page.results, page.next


def ids(site, after=START):
    return [found.session for found in read(site, after)[0]]


def end(site, *names):
    logs = [log_of(sit(SCALED, session=name, reference=name), site.signer) for name in names]
    keep(site, SCALED, logs)


def test_a_session_that_started_early_and_ended_late_is_given_once(site):
    site.designs.publish(SCALED)
    client = in_process(CommandHandler(site, site.signer))
    client.ask([requests.start(SCALED.name, session="early")])
    assert read(site) == ([], START)
    end(site, "late")
    _, cursor = read(site)
    for _ in range(2):
        client.ask([requests.Request("close", "early")])
    assert ids(site, cursor) == ["early"] and ids(site) == ["late", "early"]
    assert read(site, last := read(site, cursor)[1]) == ([], last)


def test_no_list_gives_a_score_that_could_be_taken_for_a_result(site, cutscore):
    time = {"limit_minutes": 90, "at_limit": "estimate", "min_answers": 20, "too_few": "fail"}
    strict = real_exam(name="strict", time=time, scale={"slope": 100, "intercept": 500})
    for name, design in (("few", strict), ("late", SCALED)):
        events = timed_out(design, sit(design, right=1, answers=9, session=name))
        keep(site, design, [log_of(events, site.signer)])
    assert [result.score for result in read(site)[0]] == [None, None]
    few, late = audited_rows(StoreSource(site, Credentials(site.key)), ["few", "late"])
    assert (few.outcome, few.score) == ("fail (too few answers in the time)", None)
    assert (late.outcome, late.score) == ("no result (time ran out)", None)
    assert few.shown_score == few.passing == late.shown_score == late.passing == ""
    cutscore("export", *site.at, "--session", "few", "--out", "few.csv")
    (row,) = csv.DictReader(Path("few.csv").read_text().splitlines())
    assert (row["label"], row["score"]) == ("fail", "") and float(row["theta"]) > 0


def test_a_reply_says_that_an_answer_came_too_late_however_often_it_is_sent(site):
    state = replay(events := sit(SCALED, answers=1))
    keep(site, SCALED, [log_of(timed_out(SCALED, events), site.signer)])
    client = in_process(CommandHandler(site, site.signer))
    in_time = requests.answer("s0", 1, state.items[0], state.scores[0])
    late = requests.answer("s0", 2, state.item, 1)
    replies = client.ask([late, late, in_time, requests.read("s0")])
    assert [at.too_late for at in replies] == [True, True, False, False]


def test_a_session_that_fails_audit_has_no_result(site):
    keep(site, SCALED, [log_of(sit(SCALED), FORGER)])
    ((row,), _) = read(site)
    assert (row.verdict, row.label, row.reason, row.score) == (Verdict.ALTERED, None, None, None)


def test_a_start_that_no_calendar_reaches_does_not_stop_the_feed(site):
    end(site, "altered", "sound")
    records, _ = encode(changed(site.events.load("altered"), 0, time_ms=2**62))
    site.redis.lset(keys.LOG + "altered", 0, records[0])
    assert [row.verdict for row in read(site)[0]] == [Verdict.ALTERED, Verdict.VERIFIED]


def test_cursors_outlast_archiving_and_erasure_which_leaves_no_id(site, cutscore):
    end(site, "archived", "archived-and-erased")
    _, cursor = read(site, limit=2)
    cutscore("archive", "--out", "june.export", *site.at)
    end(site, "only-erased", "kept")
    for name in ("archived-and-erased", "only-erased"):
        cutscore("erase", name, *site.at)
    assert b"erased" not in b"".join(site.redis.lrange(keys.FEED, 0, -1))
    (archived, kept), _ = read(site)
    assert archived.archived.archive == "june.export" and kept.verdict == Verdict.VERIFIED
    assert read(site, cursor, limit=1)[0] == [kept]  # and not an empty page


def test_a_cursor_that_a_restore_took_back_is_refused_even_once_the_feed_has_grown_again(site):
    end(site, "kept", "lost")
    (_, before), (_, after) = read(site, limit=1), read(site)
    site.redis.rpop(keys.FEED)
    for name in ("new", "newer"):
        with pytest.raises(ConflictError, match="a restore has taken the feed back"):
            read(site, after)
        end(site, name)
    assert ids(site, before) == ["new", "newer"]


def test_a_bad_cursor_is_refused_in_words(site):
    with pytest.raises(CutscoreError, match=r"'7' is not a cursor\. Give the `next`"):
        read(site, "7")


def test_endings_from_before_the_feed_are_entered_in_order_and_once(site):
    sessions = [sit(SCALED, seed) for seed in range(5)]
    keep(site, SCALED, [log_of(events, site.signer) for events in sessions])
    site.redis.delete(keys.FEED)
    site.packing.pack(["s1", "s2", "s4"])
    assert [*site.catalog.last_times_ms(["none", "s0", "s1", "s2"])] == [
        0,
        *(events[-1].time_ms for events in sessions[:3]),
    ]
    rival = site.feed.lacking(f"s{seed}" for seed in range(5))
    for _ in range(2):
        complete_feed(site)
    site.feed.catch_up(*rival)
    in_order = [events[0].session for events in sorted(sessions, key=lambda e: e[-1].time_ms)]
    assert ids(site) == in_order != sorted(in_order)
