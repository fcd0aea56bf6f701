"""Amendments in the engine: how they are decided, audited and gone on from."""

from random import Random

import pytest

import cutscore
from cutscore.appeals.rescoring import Change, Correction, Span, rescore
from cutscore.audit.findings import Verdict
from cutscore.audit.seals import Trust, open_seal
from cutscore.records.exports import DesignsInMemory, ExportWriter
from cutscore.records.transcripts import Keep, audit_session
from cutscore.session.amendment import NeedsMoreError
from cutscore.session.continuation import continued_log
from cutscore.session.reducer import advance_with_solver, decide
from cutscore.state import replay
from cutscore_schemas.errors import ConflictError
from cutscore_schemas.session.commands import AmendResult, CloseSession, RecordResponse
from cutscore_schemas.stored.amendments import unpack_seals
from tests.designs import in_threes, make_design
from tests.logs import FORGER, NOON_MS, TRUST, audit_log, log_of, real_exam, sit, with_amendment
from tests.simulation.designs import KINDS
from tests.simulation.designs import design as simulated

LATER_MS = NOON_MS + 10**8
FIXED = make_design(cutscores=[-0.5], stopping={"method": "fixed", "max_items": 4})


def amendment(design, events, **asked):
    command = AmendResult(by="ann", note="a wrong key", time_ms=LATER_MS, **asked)
    return decide(design, replay(events), command)


def verdict(design, log, trust=TRUST):
    return audit_log(log, lambda _: design, trust).verdict


@pytest.fixture(scope="module")
def upheld():
    """A fail, its log, and the amendment that makes it a pass."""
    events = sit(FIXED, right=0)
    (event,) = amendment(FIXED, events, scores=[(item, 1) for item in replay(events).items])
    assert (event.was, event.label) == ("fail", "pass")
    return events, log_of(events), event


def test_a_session_seals_its_responses():
    session = cutscore.Session(FIXED, 1)
    session.respond(0, response="B")
    assert [e.response for e in session.events if e.type == "ResponseRecorded"] == ["B"]
    with pytest.raises(cutscore.CutscoreError, match="response"):
        session.respond(0, response="")


def test_an_amendment_is_worked_out_again_and_needs_a_trusted_key(upheld):
    events, log, event = upheld
    assert verdict(FIXED, with_amendment(log, event)) is Verdict.VERIFIED
    assert verdict(FIXED, with_amendment(log, event, FORGER)) is Verdict.ALTERED
    for lie in ({"scores": ()}, {"theta": 0.0}, {"was": "pass"}, {"dropped": ("none",)}):
        false = with_amendment(log, event.model_copy(update=lie))
        assert verdict(FIXED, false) is Verdict.DIFFERENT
    assert verdict(FIXED, log_of([*events, event])) is Verdict.ALTERED
    assert verdict(FIXED, with_amendment(log, events[-1])) is Verdict.ALTERED


def test_every_changed_byte_of_an_amendment_is_caught(upheld):
    log = with_amendment(*upheld[1:])
    for at in range(len(log.seal)):
        seal = log.seal[:at] + bytes([log.seal[at] ^ 1]) + log.seal[at + 1 :]
        assert not verdict(FIXED, log._replace(seal=seal)).is_sound


def test_the_first_receipt_holds_and_the_second_shows_a_removal(upheld):
    _, log, event = upheld
    amended = with_amendment(log, event)
    first, second = (
        Trust(receipts={log.session: [open_seal(log.session, seal)]})
        for seal in unpack_seals(amended.seal).seals
    )
    assert verdict(FIXED, amended, first) is verdict(FIXED, amended, second) is Verdict.VERIFIED
    assert verdict(FIXED, with_amendment(log, event, FORGER), first) is Verdict.CONSISTENT
    assert verdict(FIXED, log, second) is Verdict.ALTERED


def test_a_repeat_changes_nothing_and_an_undoing_gives_the_first_result(upheld):
    events, _, event = upheld
    assert amendment(FIXED, [*events, event], scores=event.scores) == []
    undone = amendment(FIXED, [*events, event])
    assert replay([*events, event, *undone]).outcome == replay(events).outcome


def test_a_result_that_its_answers_settle_is_not_continued(upheld):
    events = upheld[0] + amendment(FIXED, upheld[0], set_aside=True)
    assert replay(events).outcome[:3] == (None, None, "closed")
    with pytest.raises(ConflictError, match="at its end"):
        continued_log(FIXED, events, by="bo", time_ms=LATER_MS)


def test_a_result_that_is_set_aside_keeps_its_corrected_estimate(upheld):
    events, _, event = upheld
    (aside,) = amendment(FIXED, [*events, event], scores=event.scores, set_aside=True)
    assert aside.theta == event.theta != replay(events).outcome.theta


@pytest.mark.parametrize("drop", [0, 1])
def test_rescoring_gives_no_score_to_a_measurement_that_is_set_aside(tmp_path, drop):
    design = make_design(cutscores=[], stopping={"method": "fixed", "max_items": 4})
    events = sit(design)
    log = with_amendment(log_of(events), *amendment(design, events, set_aside=True))
    with (tmp_path / "export").open("wb") as file:
        ExportWriter(file, DesignsInMemory(design)).write([log], None, 0)
    items = replay(events).items
    item = items[0] if drop else min({*design.item_ids}.difference(items))
    (row,) = cutscore.rescore(tmp_path / "export", drop=item).sessions.records()
    assert row["new_theta"] is not None and row["score"] is row["new_score"] is None


@pytest.mark.parametrize("kind", [*KINDS, "real"])
def test_a_test_that_is_set_aside_goes_back_to_any_turn(kind):
    make = {"real": real_exam, "sets": in_threes}.get(kind)
    design = make() if make else simulated(f"{kind}-untimed").revised(time={})
    for seed in range(6):
        random = Random(seed)
        events = sit(design, seed, answers=3 if seed % 3 == 2 else None)
        if replay(events).item:
            events += decide(design, replay(events), CloseSession(time_ms=events[-1].time_ms))
        first = replay(events)
        exempt = first.items[: random.randrange(len(first.scores)) if seed else 0]
        correction = Correction(frozenset(first.items[-1:]), set_aside=True, span=Span(1))
        asked = correction.adjustments(design, first, exempt=exempt)
        events += amendment(design, events, **asked._asdict())
        state = replay(events := continued_log(design, events, by="bo", time_ms=LATER_MS))
        kept = asked.void_from - 1
        assert state.scores == first.scores[:kept] and kept <= len(exempt)
        assert state.clock.used_ms == (first.answered_ms[kept - 1] - NOON_MS - seed if kept else 0)
        while state.item:
            answer = {"position": state.position, "item": state.item, "score": random.randint(0, 1)}
            new, state = advance_with_solver(
                design, state, RecordResponse(time_ms=LATER_MS, **answer)
            )
            events += new
        assert state.outcome.label and len({*state.items}) == len(state.items)
        if kind in ("plain", "sets", "real"):
            assert not {*state.items[kept:]} & {*first.items}
        counted = {i: s for i, s in zip(*state.answers, strict=True) if i[0] != "P"}
        assert state.outcome.theta == pytest.approx(cutscore.score(design, counted).theta)
        audited = audit_session(log_of(events), lambda _: design, TRUST, Keep.TIMES)
        assert audited.finding.verdict is Verdict.VERIFIED
        assert len(audited.transcript.times_ms) == 4 * len(state.scores)


def test_a_test_goes_back_only_to_the_start_of_a_turn():
    events = sit(design := in_threes())
    for asked in ({"void_from": 1}, *({"void_from": at, "set_aside": True} for at in (-1, 2, 999))):
        with pytest.raises(cutscore.CutscoreError, match="start of a turn"):
            amendment(design, events, **asked)


@pytest.mark.parametrize("make", [make_design, real_exam, in_threes])
def test_whoever_needed_more_items_goes_on_under_the_amendment(make):
    design, went_on = make(), 0
    for seed in range(12):
        random, events = Random(seed), sit(design, seed, right=0.3)
        state = replay(events)
        first = random.choice(state.items)
        scores = {("", item): 1 for item in state.items[-2:]}
        correction = Correction(frozenset([first]), scores, cutscores=(-0.3,))
        asked = correction.adjustments(design, state)._asdict()
        if (rescored := rescore(design, state, correction)).change is not Change.NEEDS_MORE:
            assert replay(events + amendment(design, events, **asked)).outcome == rescored.outcome
            continue
        with pytest.raises(NeedsMoreError):
            amendment(design, events, **asked)
        assert amendment(design, events, **asked, needs_more="decide")[0].label == rescored.leaning
        events += amendment(design, events, **asked, needs_more="continue")
        withdrawn = [item for item in design.item_ids if item not in state.items][:3]
        events = continued_log(design, events, by="bo", time_ms=LATER_MS, withdrawn=withdrawn)
        state = replay(events)
        while state.item:
            answer = {"position": state.position, "item": state.item, "score": random.randint(0, 1)}
            command = RecordResponse(time_ms=LATER_MS, **answer)
            if seed % 4 == 3:
                command = CloseSession(time_ms=LATER_MS)
            new, state = advance_with_solver(design, state, command)
            events += new
        went_on += 1
        assert verdict(design, log_of(events)) is Verdict.VERIFIED
        assert not {*withdrawn} & {*state.items}
        # The estimate is that of the amended answers, with the dropped one left out.
        counted = [
            (i, s) for i, s in zip(*state.answers, strict=True) if i != first and i[0] != "P"
        ]
        assert state.outcome.theta == pytest.approx(cutscore.score(design, dict(counted)).theta)
    assert went_on
