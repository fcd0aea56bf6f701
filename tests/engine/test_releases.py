"""What one release stored, another reads: an earlier one's whole, a later one's by name."""

from hashlib import sha256
from pathlib import Path

import msgpack
import pytest

import cutscore
from cutscore.appeals.rescoring import Change, Correction, rescore
from cutscore.audit.findings import Verdict
from cutscore.audit.logs import read_events
from cutscore.compiler import plan
from cutscore.design import design as designs
from cutscore.design.design import Design
from cutscore.files.banks import items as item
from cutscore.records.exports import ExportFile
from cutscore.session.reducer import decide
from cutscore.state import INITIAL, replay
from cutscore_schemas.errors import NewerReleaseError
from cutscore_schemas.session.commands import (
    CloseSession,
    ExpireSession,
    RecordResponse,
    StartSession,
)
from cutscore_schemas.stored import untrusted
from cutscore_schemas.stored.log import Head, StoredLog, encode
from tests.designs import make_design
from tests.logs import SIGNER, TRUST, audit_log, changed, explain_log, log_of, sit

SOUND = Path(__file__).parents[1] / "frozen" / "0.1.0" / "sound.export"
DESIGN = make_design()
EVENTS = sit(DESIGN)


def assert_the_frozen_sessions_verify_explain_and_rescore():
    export, count = ExportFile(SOUND), 0
    for count, log in enumerate(export.logs(), 1):  # noqa: B007
        finding, explanation = explain_log(log, export.designs)
        assert (finding.verdict.is_sound, finding.near_ties) == (True, 0), finding
        design, state = explanation.design, explanation.state
        if state.outcome:
            rescored = rescore(design, state, Correction(parameters=design.bank))
            assert (rescored.change, rescored.items) == (Change.SAME, len(state.scores))
    assert count == 79


def test_a_later_revision_verifies_explains_and_rescores_the_first(upgrade):
    upgrade()
    assert_the_frozen_sessions_verify_explain_and_rescore()


def test_a_later_revision_starts_new_sessions_and_continues_old_ones_as_they_began(upgrade):
    upgrade()
    new, events = sit(DESIGN), EVENTS[:2]
    assert new[0].revision == 2 and replay(new).items != replay(EVENTS).items
    for answered in (event for event in EVENTS if event.type == "ResponseRecorded"):
        fields = answered.model_dump(exclude={"type", "skipped"})
        events = events + decide(DESIGN, replay(events), RecordResponse(**fields))
    assert events == EVENTS
    for log in (new, events):
        assert audit_log(log_of(log), lambda _: DESIGN, TRUST).verdict is Verdict.VERIFIED


def test_a_later_revision_simulates_what_it_delivers(upgrade):
    upgrade()
    bank = {"recipe": {"n": 60}, "D": 1.702}
    study = cutscore.load_study(
        {"design": DESIGN.settings() | {"bank": bank}, "examinees": {"n": 9}}
    )
    for number, person in enumerate(cutscore.examinee_results(study)):
        state = replay(cutscore.examinee_log(study, number))
        assert (state.started.revision, len(state.items)) == (2, person["length"])


def test_an_earlier_release_decides_nothing_in_a_later_revisions_session(upgrade, monkeypatch):
    upgrade()
    state = replay(sit(DESIGN, answers=2))
    monkeypatch.delitem(plan.REVISIONS, 2)
    answer = RecordResponse(position=3, item=state.item, score=1)
    for command in (answer, CloseSession(), ExpireSession(time_ms=2**62)):
        with pytest.raises(NewerReleaseError, match="revision 2"):
            decide(DESIGN, state, command)


def test_stricter_checks_on_new_designs_and_banks_do_not_reach_stored_ones(monkeypatch):
    def refuse(design):
        raise ValueError("no longer allowed")

    cutscore.warm_up()
    monkeypatch.setattr(designs, "check_design", refuse)
    monkeypatch.setattr(item, "MAX_SLOPE", 0.1)
    with pytest.raises(cutscore.CutscoreError, match="no longer allowed"):
        DESIGN.revised(name="new")
    assert_the_frozen_sessions_verify_explain_and_rescore()


def test_the_frozen_events_are_still_stored_as_the_same_bytes():
    for log in ExportFile(SOUND).logs():
        assert encode(read_events(log.session, log.records)[1])[0] == log.records


def stored_design(**settings):
    return msgpack.packb(msgpack.unpackb(DESIGN.stored) | settings)


@pytest.mark.parametrize(
    "settings",
    [
        {"name": "n" * 200, "cutscores": [n / 10 for n in range(20)], "labels": []}
        | {"stopping": {"method": "aci", "confidence": 1e-9, "min_items": 1, "max_items": 2000}},
        {"stopping": {"method": "sprt", "delta": 0.001, "alpha": 1e-300, "beta": 0.999999}},
        {"estimation": {"range": [-20.0, 20.0], "prior": {"mean": 20.0, "sd": 0.05}}}
        | {"stopping": {"method": "glr", "delta": 10.0}},
        {"estimation": {"range": [0.0, 1.0], "prior": {"sd": 1000.0}}},
        {"exposure": {"method": "eligibility", "max_rate": 0.02}},
        {"exposure": {"method": "sympson-hetter", "max_rate": 1.0, "admission": {"I01": 0.0}}},
        {"exposure": {"method": "randomesque", "size": 1000}},
        {"pretest": {"items": ["new"], "count": 2000}, "time": {"min_answers": 2000}},
        {"time": {"limit_minutes": 1e-9, "abandon_minutes": 366 * 24 * 60.0}},
        {"stopping": {"method": "optimal", "false_pass_cost": 1.0, "false_fail_cost": 1e7}},
    ],
)
def test_the_bounds_of_design_format_1_have_not_narrowed(settings):
    stored = stored_design(**settings)
    assert Design.from_stored(stored, DESIGN.bank).digest == sha256(stored).hexdigest()


def test_a_stored_time_out_rule_fails_nobody_where_there_are_no_categories():
    time = {"limit_minutes": 1.0, "at_limit": "decide", "min_answers": 3, "too_few": "fail"}
    unclassified = {"cutscores": [], "labels": [], "selection": {}}
    stored = stored_design(**unclassified, stopping={"method": "fixed", "max_items": 5}, time=time)
    design = Design.from_stored(stored, DESIGN.bank)
    (ended,) = decide(design, cutscore.Session(design, 0).state, ExpireSession(time_ms=60_001))
    assert (ended.type, ended.reason) == ("SessionEnded", "time-limit")


def test_a_start_that_would_end_at_once_is_refused_unless_it_is_a_recorded_one():
    first, second, *others = DESIGN.bank.ids
    design = make_design(content={"opening": [first, second]}, stopping={"method": "sprt"})
    start = {"session": "s", "seed": 1, "excluded": (first, *others)}
    with pytest.raises(cutscore.CutscoreError, match="excluded: leaves 0 items"):
        decide(design, INITIAL, StartSession(**start))
    assert decide(design, INITIAL, StartSession(**start, revision=1))[-1].type == "SessionEnded"


def audited(log, design=DESIGN.stored, bank=DESIGN.bank.stored):
    def opened(_):
        untrusted.bank_digest(design)
        return Design.from_stored(design, untrusted.open_bank(bank))

    return audit_log(log, opened, TRUST)


def rewritten(position, version=1, **fields):
    """The log with one record changed, then chained and sealed by the holder of the key."""
    records, head = [], Head()
    for at, record in enumerate(log_of(EVENTS).records, 1):
        event = msgpack.unpackb(record)[3] | (fields if at == position else {})
        records.append(msgpack.packb((version if at == position else 1, at, head.digest, event)))
        head = Head(at, sha256(records[-1]).digest())
    return StoredLog(EVENTS[0].session, records, SIGNER.seal(EVENTS[0].session, head))


@pytest.mark.parametrize(
    "novelty", [{"type": "ItemFlagged"}, {"hint": True}, {"role": "anchor"}, {"version": 2}]
)
def test_a_newer_event_gets_its_own_verdict_only_in_an_intact_log(novelty):
    log = rewritten(2, **novelty)
    finding = audited(log)
    assert finding.verdict is Verdict.NEWER_RELEASE
    assert finding.detail.startswith("event 2 has ")
    unchained = log._replace(records=[*log.records[:2], *log_of(EVENTS).records[2:]])
    for altered in (unchained, log._replace(seal=log_of(EVENTS).seal)):
        assert audited(altered).verdict is Verdict.ALTERED


def test_a_seal_in_a_newer_format_gets_its_own_verdict():
    assert (
        audited(log_of(EVENTS)._replace(seal=b"\x02" + bytes(200))).verdict is Verdict.NEWER_RELEASE
    )


@pytest.mark.parametrize(
    ("settings", "verdict"),
    [
        ({"format": 2}, Verdict.NEWER_RELEASE),
        ({"hints": {"count": 2}}, Verdict.NEWER_RELEASE),
        ({"stopping": {"method": "curtailed"}}, Verdict.NEWER_RELEASE),
        ({"estimation": {"method": "mcmc"}}, Verdict.NEWER_RELEASE),
        ({"pretest": {"items": ["new"], "count": 2**63}}, Verdict.NEWER_RELEASE),
        ({"time": {"min_answers": 2**63}}, Verdict.NEWER_RELEASE),
        ({"cutscores": [9.0]}, Verdict.DIFFERENT),
        ({"labels": 3}, Verdict.DIFFERENT),
    ],
)
def test_a_design_that_has_its_hash_is_never_called_altered(settings, verdict):
    design = stored_design(**settings)
    log = log_of(changed(EVENTS, 0, design=sha256(design).hexdigest()))
    assert audited(log, design).verdict is verdict


@pytest.mark.parametrize("columns", [{"format": 2}, {"model": ["NRM"] * 60}, {"se": [0.1] * 60}])
def test_a_newer_bank_gets_its_own_verdict(columns):
    bank = msgpack.packb(msgpack.unpackb(DESIGN.bank.stored) | columns)
    assert audited(log_of(EVENTS), bank=bank).verdict is Verdict.NEWER_RELEASE
