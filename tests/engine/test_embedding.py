"""Sessions that a program saves in its own database, and exports with no service."""

from hashlib import sha256

import pytest

import cutscore
from cutscore import CutscoreError, Session
from cutscore.records.saved import MAGIC, save_events
from cutscore_workers.signing.keyring import ensure_signer, public_path
from tests.designs import make_design
from tests.logs import SCALED, WIDE, changed, eventful, sit


def answered(session, most=99):
    while session.item and len(session.state.scores) < most:
        session.respond(len(session.state.scores) % 2)
    return session


def test_a_session_that_is_restored_before_every_answer_goes_as_one_that_never_was():
    now = 0
    clock = {"clock_ms": lambda: now}
    kept, saved = Session(SCALED, 3, **clock), Session(SCALED, 3, **clock).to_bytes()
    while kept.item:
        now += 60_000
        restored = Session.from_bytes(SCALED, memoryview(saved), **clock)
        assert (restored.item, restored.remaining_ms) == (kept.item, kept.remaining_ms)
        for session in (kept, restored):
            session.respond(now // 60_000 % 2)
        saved = restored.to_bytes()
    restored = Session.from_bytes(SCALED, saved)
    assert (restored.events, restored.outcome) == (kept.events, kept.outcome)


def test_pauses_breaks_and_continuations_are_restored():
    assert Session.from_bytes(SCALED, save_events(events := eventful())).events == events


def test_without_its_clock_a_session_goes_on_only_if_that_lifts_no_limit():
    untimed = make_design()
    session = Session.from_bytes(untimed, save_events(events := sit(untimed, answers=2)))
    assert answered(session).outcome.label and session.events[-1].time_ms == events[-1].time_ms
    assert answered(Session.from_bytes(SCALED, Session(SCALED).to_bytes())).outcome.label
    session = Session.from_bytes(SCALED, save_events(sit(SCALED, answers=2)))
    with pytest.raises(CutscoreError, match="is timed; give `from_bytes` its `clock_ms`"):
        session.respond(1)


@pytest.mark.parametrize("first_read", ["item", "items", "outcome"])
def test_once_time_is_up_there_is_an_outcome_and_no_item(first_read):
    now = 0
    session = Session(make_design(time={"limit_minutes": 2}), 1, clock_ms=lambda: now)
    now = 120_000
    assert session.item and not session.outcome
    now += 1
    assert bool(getattr(session, first_read)) == (first_read == "outcome")
    session.respond(1)  # too late, which is no error
    assert (session.outcome.reason, session.state.scores) == ("time-limit", ())


def test_bytes_that_are_damaged_forged_or_of_another_design_are_refused():
    events = sit(SCALED)
    data, forged = save_events(events), changed(events, -1, category=1 - events[-1].category)
    for design, given, cause in [
        (SCALED, "text", "to_bytes"),
        (SCALED, b"", "to_bytes"),
        (SCALED, data[:-1], "cut short"),
        (SCALED, data[:-1] + b"?", "changed"),
        (SCALED, MAGIC + sha256(b"\xc1").digest() + b"\xc1", "cannot be read"),
        (SCALED, save_events(forged), f"event {len(events)}"),
        (WIDE, data, "began with design"),
    ]:
        with pytest.raises(CutscoreError, match=cause):
            Session.from_bytes(design, given)


def test_saved_sessions_make_an_export_that_verifies(tmp_path):
    ensure_signer(key := tmp_path / "signing.key")
    path, trust = tmp_path / "june.export", {"public_key": public_path(key)}
    (closed := answered(Session(SCALED), 3)).close()
    sessions = [answered(Session(WIDE, reference="c-1")), closed, answered(closed.continued())]
    sessions.append(Session(SCALED))
    with pytest.raises(CutscoreError, match="given twice"):
        cutscore.export_sessions(path, sessions * 2, key)
    restored = (Session.from_bytes(each.design, each.to_bytes()) for each in sessions)
    assert cutscore.export_sessions(path, restored, key) == 4
    audit = cutscore.audit_export(path, **trust)
    assert audit.is_sound and audit.counts == {"verified": 3, "still open": 1}
    assert "c-1" in str(cutscore.explain(path, sessions[0].id, **trust))
    with pytest.raises(CutscoreError, match="already exists"):
        cutscore.export_sessions(path, [], key)
