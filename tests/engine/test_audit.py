from math import inf, nan
from random import Random
from unittest.mock import patch

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cutscore import CutscoreError, Session
from cutscore.audit import decisions
from cutscore.audit.findings import Verdict
from cutscore.audit.seals import NO_TRUST, Trust, open_seal
from cutscore.compiler.admission import admission_now
from cutscore.compiler.plan import latest_revision
from cutscore.preparation.designs import prepared
from cutscore.session.reducer import decide
from cutscore.state import replay
from cutscore_schemas.session.commands import CloseSession, RecordResponse
from cutscore_schemas.stored.log import StoredLog, decode, encode
from cutscore_schemas.stored.unchecked import checked_event, skim
from tests.designs import ACI, in_threes, inline_bank, make_design
from tests.logs import (
    FORGER,
    SCALED,
    SIGNER,
    TRUST,
    audit_log,
    changed,
    decide_again,
    eventful,
    log_of,
    real_exam,
    sit,
)
from tests.stages import staged
from tests.strategies import designs

DESIGN = make_design(stopping=ACI | {"min_items": 4, "max_items": 8})
EVENTS = sit(DESIGN)
SESSION, RECORDS, SEAL = LOG = log_of(EVENTS)

places = st.integers(0, len(RECORDS) - 1)


def audit(log, trust=TRUST, design=DESIGN):
    return audit_log(StoredLog(*log), lambda digest: design, trust)


def test_a_log_is_verified_only_against_something_that_the_auditor_brings():
    assert audit(LOG).verdict is Verdict.VERIFIED
    assert (
        audit(LOG, Trust(receipts={SESSION: [open_seal(SESSION, LOG.seal)]})).verdict
        is Verdict.VERIFIED
    )
    unchecked = audit(LOG, NO_TRUST)
    assert (unchecked.verdict, unchecked.signer) == (Verdict.CONSISTENT, SIGNER.id)


def test_open_and_closed_sessions_are_sound():
    events = sit(DESIGN, answers=2)
    assert audit(log_of(events)).verdict is Verdict.OPEN
    events += decide(DESIGN, replay(events), CloseSession())
    assert audit(log_of(events)).verdict is Verdict.VERIFIED


@pytest.mark.parametrize("flip", [0x01, 0x20, 0x80, 0xC2])
def test_every_changed_byte_of_a_log_or_its_seal_is_caught(flip):
    parts = [*RECORDS, SEAL]
    for n, part in enumerate(parts):
        for at in range(len(part)):
            *records, seal = (
                *parts[:n],
                part[:at] + bytes([part[at] ^ flip]) + part[at + 1 :],
                *parts[n + 1 :],
            )
            finding = audit((SESSION, records, seal), NO_TRUST)
            assert finding.verdict is Verdict.ALTERED and finding.detail


@given(places, places)
def test_every_dropped_event_swapped_pair_and_cut_tail_is_caught(i, j):
    swapped = list(RECORDS)
    swapped[i], swapped[j] = swapped[j], swapped[i]
    for records in (RECORDS[:i] + RECORDS[i + 1 :], swapped, RECORDS[: i or 1]):
        if records != RECORDS:
            assert audit((SESSION, records, SEAL), NO_TRUST).verdict is Verdict.ALTERED


def test_a_receipt_reveals_a_tail_cut_off_with_its_seal():
    trust = Trust(receipts={SESSION: [open_seal(SESSION, LOG.seal)]})
    assert "but its receipt" in audit((SESSION, RECORDS[:5], None), trust).detail


def test_a_log_rewritten_without_the_key_is_caught():
    other_answers = sit(DESIGN, right=1)
    assert FORGER.id in audit(log_of(other_answers, FORGER)).detail
    assert "no seal" in audit(log_of(other_answers, None)).detail
    assert audit((SESSION, log_of(other_answers)[1], SEAL)).verdict is Verdict.ALTERED


def test_one_sessions_log_cannot_stand_in_for_another():
    assert audit(("other", RECORDS, SEAL)).verdict is Verdict.ALTERED


@pytest.mark.parametrize(
    ("index", "fields"),
    [
        (-1, {"category": 1 - EVENTS[-1].category}),
        (-1, {"label": "distinction"}),
        (3, {"theta": EVENTS[3].theta + 0.001}),
        (4, {"item": EVENTS[7].item}),
        (4, {"item": "not in the bank"}),
        (2, {"score": 7}),
        (2, {"position": 0}),
        (0, {"seed": -1}),
        (0, {"bank": "another"}),
    ],
)
def test_a_wrong_event_is_named_even_if_the_keys_holder_chained_and_sealed_it(index, fields):
    finding = audit(log_of(changed(EVENTS, index, **fields)))
    assert finding.verdict is Verdict.DIFFERENT
    assert finding.detail.startswith(f"event {index % len(EVENTS) + 1}: ")


def test_a_pass_given_early_or_events_after_the_end_are_differences():
    for events in ([*EVENTS[:4], EVENTS[-1]], [*EVENTS[:2], EVENTS[-1]], EVENTS + EVENTS[-3:]):
        assert audit(log_of(events)).verdict is Verdict.DIFFERENT


def test_another_revision_is_not_called_altered_or_verified():
    finding = audit(log_of(changed(EVENTS, 0, revision=latest_revision() + 1)))
    assert finding.verdict is Verdict.OTHER_REVISION


def test_last_digits_may_differ():
    finding = audit(log_of(changed(EVENTS, 3, theta=EVENTS[3].theta + 1e-6)))
    assert (finding.verdict, finding.near_ties) == (Verdict.VERIFIED, 0)


@pytest.mark.parametrize(("gap", "is_near_tie"), [(1e-6, True), (1e-2, False)])
def test_the_second_best_item_is_accepted_only_in_a_near_tie(gap, is_near_tie):
    design = make_design(
        bank=inline_bank({"a": 1, "b": 0.5}, {"a": 1 - gap, "b": 0.5}),
        stopping={"method": "sprt"},
    )
    events = changed(sit(design, answers=0), 1, item="M2")
    events += decide(design, replay(events), RecordResponse(position=1, item="M2", score=1))
    finding = audit(log_of(events), design=design)
    assert (finding.verdict.is_sound, finding.near_ties) == (is_near_tie, is_near_tie)


@pytest.mark.parametrize(("gap", "is_near_tie"), [(1e-6, True), (1e-2, False)])
def test_a_stop_just_short_of_the_bound_is_accepted_only_in_a_near_tie(gap, is_near_tie):
    # One right answer adds a·δ = ln 4 − gap to the log ratio, whose upper bound is ln 4.
    item = {"a": (1.3862943611 - gap) / 0.5, "b": 0.5}
    stopping = {"method": "sprt", "delta": 0.5, "alpha": 0.2, "beta": 0.2}
    design = make_design(bank=inline_bank(item, item), stopping=stopping)
    events = sit(design, answers=0)
    events += decide(design, replay(events), RecordResponse(position=1, item="M1", score=1), 0.1)
    finding = audit(log_of(events), design=design)
    assert events[-1].reason == "rule"
    assert (finding.verdict.is_sound, finding.near_ties) == (is_near_tie, is_near_tie)


@st.composite
def sessions(draw):
    """A design, and a session of it in which items may be skipped and withdrawn."""
    design = draw(designs())
    events = sit(design, draw(st.integers(0, 99)), answers=0, admission=admission_now(design))
    while (state := replay(events)).item:
        answer = RecordResponse(
            time_ms=events[-1].time_ms + 1000,
            position=state.position,
            item=state.item,
            score=draw(st.sampled_from([0, 1, 0, 1, None])),
            withdrawn=draw(st.sampled_from([()] * 9 + [design.item_ids[state.position :: 4]])),
        )
        events += decide(design, state, answer)
    return design, events


FORGERIES = [
    *({"time_ms": time_ms} for time_ms in (-1, 0, 2**62, 2**63)),
    *({"item": item} for item in ("M1", "M30", "P1", "unknown")),
    *({"score": score} for score in (-1, 0, 1, 300)),
    *({"position": 2}, {"skipped": True}, {"theta": 0.1}, {"statistics": ()}, {"role": "pretest"}),
    *({"position": 5}, {"duration_ms": -1}, {"time_ms": 500_000}, {"more": 1}, {"swaps": (1,)}),
]


def assert_the_short_cut_finds_just_what_decide_alone_finds(design, events, random):
    assert decide_again(design, events) == (0, None, "")
    for fields in FORGERIES:
        start, forged = random.randrange(len(events)), events
        # In one event, or in those that follow too, as a forger who is consistent would.
        places = [n for n in range(start, len(events)) if fields.keys() <= vars(events[n]).keys()]
        for n in places[: random.choice([1, 3, 99])]:
            forged = changed(forged, n, **fields)
        swapped = events[:start] + events[start : start + 2][::-1] + events[start + 2 :]
        cut = events[:start] + events[start + random.choice([1, 3]) :]
        for log in (forged, swapped, cut, events[: start + 1] + events[start:]):
            with patch.object(decisions, "state_after_run", return_value=None):
                expected = decide_again(design, log)
            assert decide_again(design, skim(encode(log)[0])) == expected


@settings(max_examples=25)
@given(sessions(), st.builds(Random, st.integers()))
def test_the_short_cut_finds_just_what_decide_alone_finds(session, random):
    assert_the_short_cut_finds_just_what_decide_alone_finds(*session, random)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "design",
    [in_threes(), staged(), real_exam(time={"limit_minutes": 10, "abandon_minutes": 1.45})],
    ids=["sets", "stages", "short of time"],
)
def test_it_does_so_for_turns_in_any_order_and_near_a_deadline(design, seed):
    random, now_ms = Random(seed), [0]
    session = Session(design := prepared(design), seed, clock_ms=lambda: now_ms[0])
    while items := session.items:
        now_ms[0] += random.randrange(88_000)
        session.respond(random.randrange(2), item=random.choice(items))
    assert_the_short_cut_finds_just_what_decide_alone_finds(design, session.events, random)


def test_it_does_so_amid_breaks_pauses_and_outages():
    assert_the_short_cut_finds_just_what_decide_alone_finds(SCALED, eventful(), Random(0))


@pytest.mark.parametrize("at", [1, 2, 3])
def test_skimming_reads_and_refuses_just_what_decoding_does(at):
    def outcome(read, records):
        try:
            return [repr(checked_event(event)) for event in read(records)]
        except CutscoreError as error:
            return type(error), str(error)

    *link, fields = msgpack.unpackb(RECORDS[at])
    odd = None, True, -1, 0, 1.0, 2**31, inf, nan, "pretest", b"x", [], [-1], [2**31], [inf], {}
    names = *vars(EVENTS[at]), "new"
    lasts = [msgpack.packb([*link, fields | {name: value}]) for name in names for value in odd]
    lasts += [msgpack.packb([*link, {k: v for k, v in fields.items() if k != n}]) for n in fields]
    lasts += [
        RECORDS[at] + b"\0",
        RECORDS[at][:-1],
        RECORDS[at][:38] + b"\x81\xa1x" + b"\x91" * 4000,
    ]
    for last in lasts:
        assert outcome(skim, [*RECORDS[:at], last]) == outcome(decode, [*RECORDS[:at], last])


def test_decide_itself_is_run_for_the_start_and_the_ending():
    with patch.object(decisions, "decide", wraps=decide) as spy:
        decide_again(DESIGN, EVENTS)
    assert [len(call.args[1].scores) for call in spy.mock_calls] == [
        0,
        len(replay(EVENTS).scores) - 1,
    ]


@pytest.mark.parametrize("late_ms", [-(10**13), 2 * 86_400_000])
def test_an_answer_taken_after_the_deadline_or_before_1970_is_a_difference(late_ms):
    late = [e.model_copy(update={"time_ms": e.time_ms + late_ms}) for e in EVENTS[5:]]
    assert audit(log_of(EVENTS[:5] + late)).detail.startswith("event 6: ")
