"""`stopping.se` beside a rule, and `stopping.min_information`."""

import re

import numpy as np
import pytest

import cutscore
from cutscore import CutscoreError
from cutscore.appeals.grounds import decision
from cutscore.appeals.rescoring import Change, Correction, rescore
from cutscore.kernels.data import REASONS
from cutscore.preparation.designs import prepared
from cutscore.session.reducer import decide
from cutscore.simulation import simulate_cohort
from cutscore.state import replay
from cutscore_schemas.session.commands import RecordResponse
from tests import reference
from tests.blueprints import attributed_items, blueprinted
from tests.designs import inline_bank, make_design, of_type, varied_bank
from tests.logs import NOON_MS, changed, decide_again, sit
from tests.stages import staged
from tests.studies import make_study, simulate_log

STRICT = {"method": "sprt", "delta": 0.1, "min_items": 1, "max_items": 30}  # seldom met
THETAS = np.linspace(-2.5, 2.5, 12)


def logs_of(design):
    """Live sessions, each of which must match its simulation and pass audit."""
    design = prepared(design)
    simulated = simulate_cohort(design, 5, 0, THETAS)
    logs = [simulate_log(design, 5, n, theta) for n, theta in enumerate(THETAS.tolist())]
    for n, events in enumerate(logs):
        state = replay(events)
        assert (len(state.items), state.outcome.reason, state.outcome.category) == (
            simulated.length[n],
            REASONS[simulated.reason[n]],
            simulated.category[n],
        )
        assert decide_again(design, events) == (0, None, "")
    return logs


def best_left(design, items, theta):
    index = design.bank.index
    return max((reference.information(design.bank, index[i], theta) for i in items), default=0)


def turn_ends(events):
    """Yield the items given, the estimate, and whether the test ended, after each turn."""
    for at, event in enumerate(events):
        if event.type == "EstimateUpdated":
            yield replay(events[: at + 1]).items, event.theta, at + 2 == len(events)


@pytest.mark.parametrize(
    ("ending", "reason"), [({"se": 5}, "precision"), ({"min_information": 9}, "min-information")]
)
def test_neither_comes_before_min_items(ending, reason):
    for events in logs_of(make_design(stopping=STRICT | ending | {"min_items": 7})):
        assert (len(replay(events).items), events[-1].reason) == (7, reason)


def test_a_test_goes_on_while_a_set_that_it_has_not_had_holds_an_informative_item():
    items = varied_bank(0, 60, D=1.702)["items"]
    set_of = {item["id"]: f"S{n // 4}" for n, item in enumerate(items)}
    bank = {"items": [item | {"passage": set_of[item["id"]]} for item in items], "D": 1.702}
    rule, sets = STRICT | {"min_information": 0.7}, {"attribute": "passage", "size": [2, 2]}
    design = make_design(bank=bank, sets=sets, stopping=rule | {"max_items": 24})
    logs = [events for events in logs_of(design) if events[-1].reason == "min-information"]
    assert len(logs) > 2
    for given, theta, has_ended in (turn for events in logs for turn in turn_ends(events)):
        left = [item for item in set_of if set_of[item] not in map(set_of.get, given)]
        assert len(given) % 2 == 0 and (best_left(design, left, theta) < 0.7) == has_ended


@pytest.mark.parametrize("turn", ["module", "item"])
def test_only_later_stages_count_and_a_module_is_never_cut_short(turn):
    design = staged(stopping=STRICT | {"max_items": 12, "min_information": 0.6})
    design = design.revised(stages=design.stages.model_dump() | {"turn": turn})
    logs = logs_of(design)
    assert {events[-1].reason for events in logs} == {"min-information", "max-items"}
    for given, theta, has_ended in (turn for events in logs for turn in turn_ends(events)):
        if first_later := {4: 5, 8: 13}.get(len(given)):
            later = [f"M{n}" for n in range(first_later, 25)]
            assert (best_left(design, later, theta) < 0.6) == has_ended
        else:
            assert has_ended == (len(given) == 12)


@pytest.mark.parametrize("ending", [{"se": 5}, {"min_information": 9}], ids=["se", "information"])
def test_a_test_ends_only_where_its_blueprint_holds(ending):
    rules = [{"all_or_none": 'id %in% c("M1", "M2", "M3", "M4")'}, {"include": 'id == "M1"'}]
    stopping = STRICT | ending | {"min_items": 6, "max_items": 12}
    design, checker = blueprinted(rules, attributed_items(40), stopping=stopping)
    for events in logs_of(design):
        assert events[-1].reason in ("precision", "min-information")
        assert checker.broken(replay(events).items) == []


def test_items_that_cannot_be_given_do_not_keep_a_test_going():
    bank = inline_bank({"a": 3, "b": 0}, *({"a": 0.5, "b": n / 9} for n in range(29)))
    rules = {"bank": bank, "stopping": STRICT | {"max_items": 20, "min_information": 0.1}}
    held_back = {"method": "sympson-hetter", "max_rate": 0.9, "admission": {"M1": 0.0001}}
    barred = [{"exclude": 'id == "M1"'}, {"where": 'id == "M1"', "count": [0, 0]}]
    for barring in ({"exposure": held_back}, *({"blueprint": {"rules": [r]}} for r in barred)):
        state = replay(sit(prepared(make_design(**rules, **barring))))
        assert (len(state.items), state.outcome.reason) == (1, "min-information")


def test_exclusions_do_not_bring_on_a_decision_on_a_few_items():
    design = make_design(stopping=STRICT | {"min_information": 9})
    state = replay(sit(design, excluded=("I01",)))
    assert (len(state.items), state.outcome.reason) == (15, "min-information")


def test_rescoring_does_not_move_a_withdrawal_back_to_end_a_test_sooner():
    bank = inline_bank({"a": 2, "b": 0}, *({"a": 0.3, "b": n / 9} for n in range(11)))
    flattest = {"method": lambda items, theta: 1 / items.a}
    rules = {"selection": flattest, "stopping": STRICT | {"max_items": 8, "min_information": 0.1}}
    design = cutscore.load_design({"cutscores": [0], "bank": bank, **rules})
    state = replay(events := sit(design, answers=5))
    last = RecordResponse(position=6, item=state.item, score=1, time_ms=NOON_MS, withdrawn=("M1",))
    state = replay(events + decide(design, state, last))
    assert state.outcome.reason == "min-information"
    assert rescore(design, state, Correction(cutscores=(0.0,)))[1:3] == (state.outcome, 6)


def test_nor_does_it_move_back_a_withdrawal_from_a_later_stage():
    flat, ids = [{"a": 0.3, "b": n / 9} for n in range(11)], [f"M{n}" for n in range(1, 13)]
    modules = {"first": ids[:6], "second": ids[6:8], "last": ids[8:]}
    rules = {
        "stopping": STRICT | {"max_items": 12, "min_information": 0.1},
        "stages": {"modules": modules, "panels": [[["first"], ["second"], ["last"]]]},
    }
    design = staged(bank=inline_bank(*flat, {"a": 2, "b": 0}), **rules)
    state = replay(events := sit(design, answers=7))
    last = RecordResponse(position=8, item=state.item, score=1, time_ms=NOON_MS, withdrawn=("M12",))
    state = replay(events + decide(design, state, last))
    assert (state.outcome.reason, len(state.items)) == ("min-information", 8)
    assert rescore(design, state, Correction(cutscores=(0.5,)))[1:3] == (state.outcome, 8)
    flatter = staged(bank=inline_bank(*flat, flat[0]), **rules).bank  # it ends, withdrawn or not
    assert rescore(design, state, Correction(parameters=flatter)).items == 6


def test_an_estimate_at_an_end_of_the_range_does_not_end_a_test():
    design = make_design(stopping=STRICT | {"min_information": 9}, estimation={"method": "ml"})
    events = sit(design, 3)
    flags = [estimate.at_bound for estimate in of_type(events, "EstimateUpdated")]
    assert flags[0] and all(flags[:-1]) and not flags[-1] and events[-1].reason == "min-information"


def test_an_empty_pool_is_still_called_that():
    bank = inline_bank({"b": 0, "enemies": "M2"}, {"b": 0.1}, {"b": 0.2})
    design = make_design(bank=bank, stopping=STRICT | {"max_items": 3, "min_information": 1e-6})
    assert sit(design)[-1].reason == "pool-exhausted"


def test_audit_and_rescoring_tell_the_endings_apart():
    design = make_design(stopping=STRICT | {"se": 0.35})
    events = sit(design)
    assert events[-1].reason == "precision"
    assert decide_again(design, changed(events, -1, reason="rule")).event == len(events)
    moved = rescore(design, replay(events), Correction(cutscores=(0.51,)))
    assert (moved.change, moved.outcome.reason) == (Change.SAME, "precision")


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        ({"se": 0.35}, r"standard error, 0\.3\d+, met its target of 0\.35\. .* the dividing value"),
        ({"min_information": 0.8}, r"no item left had information of at least 0\.8 .* dividing"),
    ],
)
def test_an_explanation_says_which_ending_it_was_and_that_the_decision_was_forced(ending, words):
    design = make_design(stopping=STRICT | ending)
    assert re.search(words, decision(design, replay(sit(design)), ""))


def test_optimal_boundaries_are_found_as_if_nothing_else_ended_a_test():
    rule = {"method": "optimal", "false_pass_cost": 50, "false_fail_cost": 50, "max_items": 4}
    plain, precise = (prepared(make_design(stopping=rule | more)) for more in ({}, {"se": 0.9}))
    assert (precise.stopping.boundaries, precise.stopping.se) == (plain.stopping.boundaries, 0.9)


def test_a_study_counts_each_ending():
    endings = [STRICT, STRICT | {"se": 0.33, "min_information": 0.5}]
    study = make_study(grid={"stopping": endings})
    summary, reasons = cutscore.simulate(study).summary, cutscore.examinee_results(study, 2)
    for reason in ("precision", "min-information"):
        share = np.mean(reasons["reason"] == reason)
        column = summary[f"ended_by_{reason.replace('-', '_')}"]
        assert share > 0.05 and column.tolist() == [0, pytest.approx(share)]


def test_min_information_needs_a_least_length():
    with pytest.raises(CutscoreError, match="stopping: min_information needs min_items"):
        make_design(stopping={"method": "sprt", "min_information": 0.1})


@pytest.mark.parametrize("key", ["se", "min_information"])
def test_a_fixed_test_takes_neither(key):
    with pytest.raises(CutscoreError, match=f"never stops early, so it takes no {key}"):
        make_design(stopping={"method": "fixed", "max_items": 5, key: 0.3})
