"""What a solver finds is data: it is recorded and checked, and never found again."""

import subprocess
import sys
from functools import cache

import pytest

from cutscore import CutscoreError, Session, load_design
from cutscore.appeals.explanation import explain_events
from cutscore.appeals.grounds import particulars
from cutscore.appeals.rescoring import Change, Correction, rescore
from cutscore.audit.decisions import TOLERANCE
from cutscore.audit.findings import Verdict
from cutscore.audit.seals import NO_TRUST
from cutscore.blueprints.programme import pack
from cutscore.design.design import Design
from cutscore.design.sufficiency import check_withdrawal
from cutscore.preparation.designs import prepared
from cutscore.session import stepping
from cutscore.session.reducer import decide
from cutscore.session.repairs import RepairNeededError, find_repair
from cutscore.state import INITIAL, replay
from cutscore_schemas.errors import UnusableDesignError
from cutscore_schemas.session.commands import RecordResponse, StartSession
from tests.blueprints import RANGES, attributed_items, blueprinted, knotted
from tests.designs import inline_bank, of_type
from tests.logs import audit_log, changed, decide_again, log_of, sit
from tests.stages import staged


@cache
def exam():
    rules = [
        *RANGES[:2],
        {"of": "sets", "count": [1, 2]},
        {"size": [2, 4]},
        {"each": "dok", "count": [2, 12]},
    ]
    design, checker = blueprinted(rules, attributed_items(120, sets=10))
    return prepared(design), checker


def audited(design, events):
    return audit_log(log_of(events, None), lambda _: design, NO_TRUST)


def given(events):
    return [event.item for event in of_type(events, "ItemAdministered")]


def finished(design, events, withdrawn):
    """Answer to the end while these items are withdrawn, with any repair that is asked for."""
    while (state := replay(events)).item:
        answer = {"position": state.position, "item": state.item, "withdrawn": withdrawn}
        command = RecordResponse(**answer, score=state.position % 2, time_ms=events[-1].time_ms)
        try:
            events = events + decide(design, state, command)
        except RepairNeededError as needed:
            repair = {"repair": find_repair(design, needed.state)}
            events = events + decide(design, state, command.model_copy(update=repair))
    return events


def test_exclusions_and_withdrawals_are_repaired_around():
    design, checker = exam()
    for seed in range(10):
        usual = given(sit(design, seed))
        excluded, events = usual[::2], sit(design, seed, excluded=usual[::2], answers=2)
        withdrawn = [item for item in design.bank.ids[seed::4] if item not in given(events)]
        events = finished(design, events, withdrawn)
        assert checker.broken(given(events)) == [] and not {*excluded, *withdrawn} & {
            *given(events)
        }
        assert audited(design, events).verdict is Verdict.CONSISTENT


def test_a_repair_that_needs_the_solver_comes_in_with_the_command_and_is_recorded():
    design, checker, groups = knotted()
    events = sit(design, answers=0)
    ahead = next(group for group in groups if group[0] in given(sit(design)))
    events = finished(design, events, [ahead[0]])
    assert len(of_type(events, "WitnessRepaired")) == 1
    assert checker.broken(given(events)) == [] and ahead[0] not in given(events)
    assert audited(design, events).verdict is Verdict.CONSISTENT
    at = next(n for n, event in enumerate(events) if event.type == "WitnessRepaired")
    finding = audited(design, changed(events, at, swaps=events[at].swaps[1:]))
    assert (
        finding.verdict is not Verdict.CONSISTENT
        and "does not meet the blueprint" in finding.detail
    )


def test_a_withdrawal_that_one_session_cannot_get_round_gives_way_there():
    pair = {"all_or_none": 'id %in% c("M1", "M2")'}
    design, checker = blueprinted([pair, RANGES[0]], content={"opening": ["M1"]})
    events = finished(design := prepared(design), sit(design, answers=0), ["M2"])
    (late,) = (event for event in of_type(events, "ItemAdministered") if event.item == "M2")
    assert "withdrawal" in late.gave_way and checker.broken(given(events)) == []
    assert audited(design, events).verdict is Verdict.CONSISTENT


def test_a_start_or_a_withdrawal_that_cannot_be_repaired_is_refused():
    design, _ = exam()
    shallow = [
        i
        for i, dok in zip(design.bank.ids, design.bank.attributes["dok"], strict=True)
        if dok == "1"
    ]
    with pytest.raises(CutscoreError, match=r"excluded: no test .* cannot meet rule 5 .*: 1$"):
        Session(design, 0, excluded=shallow[:-1])
    with pytest.raises(CutscoreError, match=r"cannot meet rule 5 .* for each dok\): 1\. Nothing"):
        check_withdrawal(design, shallow[:-1])
    check_withdrawal(design, shallow[:-8])


@pytest.mark.parametrize("swaps", [(), (3,), (2**31 - 1,), tuple(range(200))])
def test_forged_swaps_fail_audit_and_harm_nothing(swaps):
    design, _ = exam()
    events = sit(design)
    for at in [n for n, event in enumerate(events) if getattr(event, "swaps", ())][:3]:
        forged = changed(events, at, swaps=swaps)
        assert audited(design, forged).verdict is Verdict.DIFFERENT
        rescore(design, replay(forged), Correction(cutscores=(2.0,)))


def test_swaps_that_are_cut_to_what_audits_shortcut_keeps_fail_audit(monkeypatch):
    monkeypatch.setattr(stepping, "TRACED_SWAPS", 1)
    design, _ = exam()
    events = sit(design)
    at = [n for n, event in enumerate(events) if len(getattr(event, "swaps", ())) > 1][1]
    assert decide_again(design, events).event is None
    assert decide_again(design, changed(events, at, swaps=events[at].swaps[:1])).event == at + 1


def test_a_repair_cannot_bring_in_an_item_that_is_barred():
    design, _, groups = knotted()
    ahead, other = sorted(groups, key=lambda group: group[0] not in given(sit(design)))
    events = finished(design, sit(design, answers=0), [ahead[0]])
    at = next(n for n, event in enumerate(events) if event.type == "ItemsWithdrawn")
    forged = changed(events, at, items=tuple(sorted([ahead[0], other[-1]])))
    assert "does not meet the blueprint" in decide_again(design, forged).difference


@pytest.mark.parametrize("stuck_at", [0.0, TOLERANCE])
def test_audit_goes_on_to_the_next_nudge_when_one_needs_a_repair(monkeypatch, stuck_at):
    def on_another_cpu(design, state, command, nudge=0.0):
        if nudge == stuck_at:
            raise RepairNeededError(state)
        events = decide(design, state, command)
        return events if nudge < 0 else changed(events, 1, swaps=())

    design, _ = exam()
    monkeypatch.setattr("cutscore.audit.decisions.decide", on_another_cpu)
    assert decide_again(design, sit(design, answers=0)) == (1, None, "")


def test_a_stored_design_with_a_false_shadow_test_cannot_be_opened():
    design, _ = exam()
    for fault in (
        {"witnesses": (pack([0, 1, 10**6]),)},
        {"prices": ("", "")},
        {"lengths": (1, 900)},
    ):
        false = Design.model_construct(
            **{**dict(design), "assembly": design.assembly.model_copy(update=fault)}
        )
        with pytest.raises(UnusableDesignError, match="assembly"):
            Design.from_stored(false.stored, design.bank)


def test_an_edit_to_the_rules_is_noticed_and_any_other_keeps_the_preparation():
    design, _ = exam()
    assert design.revised(cutscores=[1.0], selection={"method": "kl"}).assembly == design.assembly
    assert not design.revised(blueprint={"rules": RANGES}).is_prepared
    assert not design.revised(
        stopping={"method": "aci", "min_items": 8, "max_items": 20}
    ).is_prepared
    assert load_design({**design.settings(), "bank": design.bank}) == design


def test_audit_and_delivery_import_no_solver(tmp_path):
    design, _ = exam()
    (tmp_path / "design").write_bytes(design.stored)
    (tmp_path / "bank").write_bytes(design.bank.stored)
    script = """
import sys
from pathlib import Path
from cutscore.design.design import Bank, Design
from tests.logs import decide_again, sit
design, bank = (Path(sys.argv[1], name).read_bytes() for name in ("design", "bank"))
design = Design.from_stored(design, Bank.from_stored(bank))
assert decide_again(design, sit(design)) == (0, None, "")
assert "scipy.optimize" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


def test_rescoring_stops_only_where_the_blueprint_holds():
    design, checker = blueprinted([{"order": "dok"}, {"each": "dok", "count": [4, 10]}])
    state = replay(sit(design := prepared(design), 3))
    rescored = rescore(design, state, Correction(cutscores=(-3.0,)))
    assert rescored.change is not Change.NEEDS_MORE and 8 < rescored.items <= len(state.items)
    assert checker.broken(state.items[: rescored.items]) == []
    assert checker.broken(state.items[: rescored.items - 1]) != []


def test_an_explanation_names_the_set_and_the_blueprint():
    design, _ = exam()
    reasons = [item.why for item in explain_events(design, sit(design)).items]
    assert any(why.startswith("In the set S") for why in reasons)
    assert all("To fit the blueprint" in why for why in reasons)


def test_audit_accepts_the_turn_that_another_cpus_rounding_gives():
    design, _ = exam()
    start = StartSession(session="s", seed=0, revision=1)

    def first_turn(theta, nudge=0.0):
        return decide(design, INITIAL, start.model_copy(update={"start": theta}), nudge)

    low, high = -2.0, 2.0
    while high - low > 1e-7:  # close in on a θ at which the choice changes
        middle = (low + high) / 2
        low, high = (
            (middle, high) if given(first_turn(middle)) == given(first_turn(low)) else (low, middle)
        )
    elsewhere = first_turn(low, TOLERANCE)
    assert given(elsewhere) != given(first_turn(low))
    assert decide_again(design, elsewhere) == (1, None, "")


def test_a_withdrawn_item_stays_in_its_module_only_if_exclusions_leave_the_blueprint_no_other():
    rule = {"name": "late", "where": 'id %in% c("M3", "M4")', "count": [1, 2]}
    stages = {"modules": {"a": ["M1", "M2", "M3"], "b": ["M4", "M5"]}, "panels": [[["a"], ["b"]]]}
    stopping = {"method": "fixed", "max_items": 5}
    design = prepared(staged(stages, blueprint={"rules": [rule]}, stopping=stopping))
    for excluded, expected in (([], "M1 M2 M3 M5"), (["M2"], "M1 M3 M5"), (["M3"], "M1 M2 M4 M5")):
        events = finished(design, sit(design, answers=0, excluded=excluded), ["M4"])
        assert replay(events).items == tuple(expected.split())
        marked = [event.item for event in events if "withdrawal" in getattr(event, "gave_way", ())]
        assert marked == ["M4"] * ("M4" in expected)
        assert "Given before" not in " ".join(particulars(design, replay(events)))
        assert decide_again(design, events) == (0, None, "")


def test_an_exclusion_and_a_withdrawal_do_not_cut_a_test_off_from_its_last_module():
    rule = {"where": 'id == "M5"', "count": 1}
    modules = {"a": ["M1", "M2"], "b": ["M3", "M4"], "c": ["M5"]}
    stages = {"modules": modules, "panels": [[["a"], ["b"], ["c"]]]}
    stopping = {"method": "fixed", "max_items": 5}
    design = prepared(staged(stages, blueprint={"rules": [rule]}, stopping=stopping))
    check_withdrawal(design, ["M4"])
    events = finished(design, sit(design, answers=0, excluded=["M3"]), ["M4"])
    assert given(events) == ["M1", "M2", "M4", "M5"]


@pytest.mark.parametrize(("answers", "expected"), [(1, "1 2 7 8"), (2, "1 2 3 4 7 8")])
def test_a_module_finishes_a_withdrawn_set_that_it_has_begun(answers, expected):
    bank = inline_bank(*({"a": 1, "b": n / 3 - 1, "passage": f"S{n // 2}"} for n in range(8)))
    design = staged(
        {"form": [f"M{n}" for n in range(1, 9)], "turn": "item"},
        bank=bank,
        sets={"attribute": "passage"},
        stopping={"method": "fixed", "max_items": 8},
    )
    design, withdrawn = prepared(design), ["M3", "M4", "M5", "M6"]
    check_withdrawal(design, withdrawn)
    events = finished(design, sit(design, answers=answers), withdrawn)
    assert given(events) == [f"M{n}" for n in expected.split()]
    assert decide_again(design, events) == (0, None, "")
    rescored = rescore(design, replay(events), Correction(cutscores=(0.51,)))
    assert (rescored.change, rescored.items) == (Change.SAME, len(given(events)))
