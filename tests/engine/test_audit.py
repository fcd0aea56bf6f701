import pytest
from hypothesis import given
from hypothesis import strategies as st

from cutscore.audit.findings import Verdict
from cutscore.audit.logs import NO_TRUST, Trust, audit_log
from cutscore.reducer import REVISION, decide, replay
from cutscore_schemas.commands import CloseSession, RecordResponse
from cutscore_schemas.log import head_after
from tests.designs import ACI, inline_bank, make_design
from tests.logs import FORGER, SIGNER, TRUST, changed, log_of, sit

DESIGN = make_design(stopping=ACI | {"min_items": 4, "max_items": 8})
EVENTS = sit(DESIGN)
SESSION, RECORDS, SEAL = LOG = log_of(EVENTS)

places = st.integers(0, len(RECORDS) - 1)


def audit(log, trust=TRUST, design=DESIGN):
    return audit_log(log, lambda digest: design, trust)


def test_a_log_is_verified_only_against_something_that_the_auditor_brings():
    assert audit(LOG).verdict is Verdict.VERIFIED
    assert audit(LOG, Trust(receipts={SESSION: head_after(RECORDS)})).verdict is Verdict.VERIFIED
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
    trust = Trust(receipts={SESSION: head_after(RECORDS)})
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
    finding = audit(log_of(changed(EVENTS, 0, revision=REVISION + 1)))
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
