"""Continuations, retakes and withdrawals: the rules that reach beyond one log."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import msgpack
import pytest

from cutscore.audit.findings import Verdict
from cutscore.audit.seals import Trust
from cutscore.state import replay
from cutscore_schemas.errors import ConflictError, CutscoreError
from cutscore_workers.errors import NotFoundError
from cutscore_workers.live import requests
from cutscore_workers.live.clients import in_process
from cutscore_workers.live.handler import CommandHandler
from cutscore_workers.live.reindexing import reindex
from cutscore_workers.live.requests import Request
from cutscore_workers.retention.removal import leaving_for
from cutscore_workers.store import keys, withdrawals
from cutscore_workers.store.removals import Archived, archiving
from tests.designs import make_design
from tests.logs import FORGER, SIGNER, audit_log, keep, log_of, sit, timed_out
from tests.servers import limited

DESIGN = make_design(stopping={"method": "fixed", "max_items": 5}, time={"limit_minutes": 30})
ITEMS = DESIGN.item_ids
LARGER = make_design(
    bank={"recipe": {"n": 99}, "D": 1.702}, stopping={"method": "fixed", "max_items": 5}
)


@pytest.fixture
def client(site, monkeypatch):
    monkeypatch.setattr(withdrawals, "TRUSTED_SECONDS", 0)
    site.designs.publish(DESIGN)
    return in_process(CommandHandler(site, site.signer))


def closed(client, at=None, **start):
    (at,) = client.answer([(at or client.ask([requests.start("exam", **start)])[0], 1)])
    return client.ask([Request("close", at.session)])[0]


def continued(client, session, minutes=0):
    return client.ask([requests.proctor("continue", "pat", session, None, minutes, session)])[0]


def finish(client, at):
    while at.item:
        (at,) = client.answer([(at, 1)])
    return at


def test_a_sitting_goes_on_once_in_a_new_log(site, client):
    old = closed(client)
    (before,) = site.events.read([old.session])
    new = continued(client, old.session, 5)
    assert new.position == 2 and new.remaining_ms == old.remaining_ms + 5 * 60_000
    assert client.ask([Request("look", old.session)])[0].continued_as == new.session
    assert finish(client, new).outcome.label == "pass"
    assert continued(client, old.session, 5) == new
    with pytest.raises(ConflictError, match=new.session):
        continued(client, old.session, 6)
    with pytest.raises(ConflictError, match="has a decision"):
        continued(client, new.session)
    logs, trust = (
        list(site.events.read([old.session, new.session])),
        Trust(frozenset([site.signer.public_key])),
    )
    assert logs[0] == before
    assert {audit_log(log, site.designs.get, trust).verdict for log in logs} == {Verdict.VERIFIED}


@pytest.mark.parametrize("jump_ms", [-3_600_000, 3_600_000])
def test_downtime_while_it_was_closed_is_nothing_to_a_continuation(memory_store, clock, jump_ms):
    memory_store.designs.publish(DESIGN)
    client = in_process(CommandHandler(memory_store, SIGNER))
    old = closed(client)
    clock.jump(jump_ms)
    new = continued(client, old.session)
    clock.serve(60_000)
    assert client.answer([(new, 1)])[0].remaining_ms == 29 * 60_000


def test_only_a_log_that_a_trusted_key_sealed_is_continued(site, client):
    signers = {"s0": FORGER, "s1": None, "s2": SIGNER}
    logs = [
        log_of(timed_out(DESIGN, sit(DESIGN, n, answers=1)), s)
        for n, s in enumerate(signers.values())
    ]
    keep(site, DESIGN, logs)
    client = in_process(CommandHandler(site, site.signer, public_keys=[SIGNER.public_key]))
    for session, cause in [("s0", "not a trusted key"), ("s1", "no seal")]:
        with pytest.raises(ConflictError, match=cause):
            continued(client, session, 5)
    with pytest.raises(NotFoundError):
        continued(client, "absent")
    assert continued(client, "s2", 5).remaining_ms == 5 * 60_000


def test_a_continued_sitting_counts_once(site, client):
    def counts():
        used = site.usage.read(DESIGN.digest)
        site.redis.delete(keys.USAGE + DESIGN.digest)
        reindex(site)
        assert site.usage.read(DESIGN.digest) == used
        return used

    at = continued(client, closed(client, continued(client, closed(client).session)).session)
    assert counts() == (1, 0, {}, {}, {}, 0)
    given = replay(site.events.load(finish(client, at).session)).items
    assert counts() == (1, 1, {"pass": 1}, dict.fromkeys(given, 1), {}, 0)


def test_a_sittings_logs_are_archived_together_and_erased_together(cutscore, site, client):
    at = continued(client, closed(client, continued(client, closed(client).session)).session)
    assert "Moved 0 sessions" in cutscore("archive", "--out", "early", *site.at)
    finish(client, at)
    assert "Moved 3 sessions" in cutscore("archive", "--out", "whole", *site.at)
    continued(client, closed(client, reference="ann").session)
    assert "Erased 2 sessions" in cutscore("erase", "ann", *site.at)
    assert site.index.count() == 0


def test_a_continuation_stays_while_the_log_before_it_could_be_continued_again(
    cutscore, site, client
):
    old = closed(client)
    finish(client, continued(client, old.session))
    site.redis.hdel(keys.SEALS, old.session)
    assert "Moved 0 sessions" in cutscore("archive", "--out", "archive", *site.at, status=1)


def test_a_damaged_continuation_does_not_keep_others_from_the_archive(cutscore, site, client):
    finish(client, client.ask([requests.start("exam")])[0])
    damaged = continued(client, closed(client).session)
    site.redis.lset(keys.LOG + damaged.session, -1, b"damage")
    assert "Moved 1 session " in cutscore("archive", "--out", "archive", *site.at)
    assert site.index.count() == 2


def test_a_retake_avoids_open_ended_and_archived_sessions_until_erasure(cutscore, site, client):
    def start(reference="ann"):
        (at,) = client.ask([requests.start("exam", reference=reference, exclude_seen=True)])
        return at, set(site.events.load(at.session)[0].seen)

    def given(at):
        return set(replay(site.events.load(at.session)).items)

    archived = given(finish(client, start()[0]))
    with limited(site.redis, 1):
        cutscore("archive", "--out", "archive", *site.at)
    ended = given(finish(client, start()[0]))
    waiting = given(start()[0])
    assert start()[1] == archived | ended | waiting and len(archived | ended | waiting) == 11
    assert start("bob")[1] == set()
    assert not site.redis.keys("*ann*")
    cutscore("erase", "ann", *site.at)
    assert start()[1] == set()


def test_a_sitting_is_not_continued_once_a_retake_has_replaced_it(cutscore, site, client):
    first = closed(client, reference="ann")
    (mistake,) = client.ask([requests.start("exam", reference="ann")])
    with pytest.raises(ConflictError, match=f"open session {mistake.session}"):
        continued(client, first.session)
    client.ask([requests.Request("close", mistake.session)])
    first = closed(client, continued(client, first.session))
    with pytest.raises(ConflictError, match=f"again since, in session {first.session}"):
        continued(client, mistake.session)

    site.designs.publish(later := make_design(name="exam", cutscores=[0.1]))
    retake = finish(client, client.ask([requests.start("exam", reference="ann")])[0])
    with pytest.raises(ConflictError, match=f"again since, in session {retake.session}"):
        continued(client, first.session)
    cutscore("archive", "--design", later.digest, "--out", "june", *site.at)
    with pytest.raises(ConflictError, match="again since, as the archive june"):
        continued(client, first.session)


def test_a_reference_with_too_many_sessions_to_read_is_refused(client, monkeypatch):
    monkeypatch.setattr("cutscore_workers.retakes.MAX_EARLIER_SESSIONS", 1)
    client.ask([requests.start("exam", reference="all") for _ in range(2)])
    with pytest.raises(CutscoreError, match="over 1 sessions"):
        client.ask([requests.start("exam", reference="all", exclude_seen=True)])


def test_a_withdrawal_waits_for_an_older_versions_open_sessions(site, client):
    with pytest.raises(CutscoreError, match=r"only 2 of the 60 items.*first publish a version"):
        site.withdrawals.withdraw(DESIGN, ITEMS[2:])
    (at,) = client.start("exam", [1])
    site.designs.publish(LARGER)
    with pytest.raises(CutscoreError, match=f"open on version {DESIGN.digest}"):
        site.withdrawals.withdraw(LARGER, ITEMS[2:])
    assert site.withdrawals.items(DESIGN) == ()
    old = closed(client, at)
    site.withdrawals.withdraw(LARGER, ITEMS[2:])

    for refused in (
        lambda: client.start(DESIGN.digest, [1]),
        lambda: site.designs.publish(DESIGN),
    ):
        with pytest.raises(CutscoreError, match=r"only 2 of the 60 items.*--undo"):
            refused()
    assert finish(client, continued(client, old.session)).outcome.label == "pass"
    site.withdrawals.withdraw(LARGER, ITEMS[2:10], undo=True)
    site.designs.publish(DESIGN)


def test_what_an_earlier_release_withdrew_blocks_no_restart_and_can_be_undone(site, client):
    site.redis.sadd(keys.WITHDRAWN + "exam", *ITEMS[2:], "left-the-bank")
    site.designs.publish(DESIGN)
    site.withdrawals.withdraw(DESIGN, [ITEMS[2], "left-the-bank"], undo=True)
    assert site.designs.withdrawn("exam") == set(ITEMS[3:])


def test_of_two_withdrawals_that_are_too_much_together_one_is_refused(site, client, monkeypatch):
    check, both_checked, waits = withdrawals.check_withdrawal, Barrier(2), [True, True]

    def check_together(design, items):
        check(design, items)
        if waits and waits.pop():
            both_checked.wait(10)

    monkeypatch.setattr(withdrawals, "check_withdrawal", check_together)
    with ThreadPoolExecutor(2) as threads:
        sent = [threads.submit(site.withdrawals.withdraw, DESIGN, ITEMS[n::2]) for n in (0, 1)]
    assert [bool(each.exception()) for each in sent].count(True) == 1
    assert len(site.withdrawals.items(DESIGN)) == 30


def test_a_retake_replaces_a_sitting_even_if_the_clock_has_jumped_back(memory_store, clock):
    memory_store.designs.publish(DESIGN)
    client = in_process(CommandHandler(memory_store, SIGNER))
    first = closed(client, reference="ann")
    clock.jump(-7_200_000)
    clock.serve(1000)
    finish(client, *client.ask([requests.start("exam", reference="ann")]))
    with pytest.raises(ConflictError, match="again since"):
        continued(client, first.session)


def test_an_archived_session_replaces_a_sitting_by_the_same_rule(memory_store, clock):
    def archive(at, name):
        writes = leaving_for(replay(memory_store.events.load(at.session)), Path(name), "00")
        memory_store.removals.delete([at.session], {at.session: writes})

    memory_store.designs.publish(DESIGN)
    client = in_process(CommandHandler(memory_store, SIGNER))
    first = closed(client, reference="ann")
    clock.serve(1000)
    (mistake,) = client.ask([requests.start("exam", reference="ann")])
    archive(*client.ask([Request("close", mistake.session)]), "may")
    first = closed(client, continued(client, first.session))

    clock.jump(-7_200_000)
    clock.serve(1000)
    archive(finish(client, *client.ask([requests.start("exam", reference="ann")])), "june")
    with pytest.raises(ConflictError, match="again since, as the archive june"):
        continued(client, first.session)


@pytest.mark.parametrize("later_ms", [-1000, 1000])
def test_a_session_that_0_2_0_archived_is_dated_by_its_start(site, client, later_ms):
    first = closed(client, reference="ann")
    facts = site.events.load(first.session)[0].time_ms + later_ms, "june", bytes(32)
    archived = Archived("e" * 32, *facts)
    assert archived.note == msgpack.packb(facts)
    for write in archiving(archived, "ann", ITEMS[:5]):
        site.redis.execute_command(*write)
    if later_ms > 0:
        with pytest.raises(ConflictError, match="again since, as the archive june"):
            continued(client, first.session)
    else:
        assert continued(client, first.session).item
