"""Multistage panels and fixed forms: a module is one turn, and a test stops only between them."""

import json
from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from pytest import approx

import cutscore
from cutscore import CutscoreError, Session
from cutscore.appeals.explanation import explain_events
from cutscore.appeals.rescoring import Change, Correction, rescore
from cutscore.blueprints import solver
from cutscore.design.design import Design
from cutscore.design.sufficiency import check_withdrawal
from cutscore.irt import models
from cutscore.preparation.designs import prepared
from cutscore.reports.study import report
from cutscore.session.reducer import decide
from cutscore.state import replay
from cutscore_schemas.session.commands import RecordResponse
from tests import reference
from tests.designs import inline_bank, make_design, of_type, varied_bank, with_seconds
from tests.logs import changed, decide_again
from tests.stages import SHAPE, THRESHOLDS, panels, staged

FORM = [f"M{n}" for n in range(12, 0, -1)]
LEVELS = (0, -1, 1, -1.5, 0, 1.5)  # of the modules
GRADED = inline_bank(*({"a": 1 + n % 3 / 4, "b": LEVELS[n // 4] + n % 4 / 9} for n in range(24)))
EAGER = {"method": "sprt", "delta": 0.5, "alpha": 0.3, "beta": 0.3}


def sit(design, seed=0, score=None, **start):
    session, random = Session(design, seed, **start), np.random.default_rng(seed)
    right = random.uniform(0.2, 0.95)
    while session.items:
        session.respond(score(session.item) if score else int(random.random() < right))
    return session


def issued(session):
    return of_type(session.events, "ItemAdministered")


def route(session):
    return list(dict.fromkeys(event.module for event in issued(session)))


def test_routes_and_estimates_agree_with_mstr(external_data):
    oracle = json.loads((external_data / "oracle" / "mstr.json").read_text())
    items = [
        {"a": item["a"], "b": item["b"], "c": item["c"], "module": f"m{n // 10 + 1}"}
        for n, item in enumerate(oracle["items"])
    ]
    stages = {"attribute": "module", "panels": [[["m1"], ["m2", "m3"]]]}
    design = staged(stages, bank=inline_bank(*items), stopping={"method": "fixed", "max_items": 20})
    for scores, result in zip(oracle["scores"], oracle["results"], strict=True):
        session = sit(design, score=dict(zip(design.bank.ids, scores, strict=True)).get)
        assert route(session) == [f"m{number}" for number in result["modules"]]
        found = session.outcome.theta, session.outcome.se
        assert found == approx((result["theta"], result["se"]), abs=1e-4)


@pytest.mark.parametrize("forbidden", [[], [["easy1", "high1"], ["hard1", "low1"]]])
@pytest.mark.parametrize("routing", ["information", *THRESHOLDS])
def test_routing_agrees_with_a_plain_reference(routing, forbidden):
    stages = panels(routing=routing, forbidden=forbidden)
    design, routes = staged(stages, bank=GRADED), set()
    for seed in range(25):
        session, index = sit(design, seed), design.bank.index
        answers = [(index[e.item], e.score) for e in of_type(session.events, "ResponseRecorded")]
        expected = ["start1"]
        for number, stage in enumerate(stages["panels"][0][1:]):
            so_far = answers[: 4 * number + 4]
            theta = reference.Examinee(design, so_far).estimate()[0]
            if routing == "information":
                merits = [
                    sum(reference.information(design.bank, index[i], theta) for i in items)
                    for items in map(stages["modules"].get, stage)
                ]
            else:
                figure = theta if routing == "theta" else sum(score for _, score in so_far)
                due = sum(figure >= threshold for threshold in THRESHOLDS[routing][number])
                merits = [-abs(place - due) for place in range(len(stage))]
            allowed = [name for name in stage if [expected[-1], name] not in forbidden]
            expected.append(max(allowed, key=dict(zip(stage, merits, strict=True)).get))
        assert [e.item for e in issued(session)] == [
            item for name in expected for item in stages["modules"][name]
        ]
        routes.add(tuple(expected))
    assert len(routes) > 1


def test_a_test_stops_only_between_modules_however_they_are_issued():
    whole, singly = (staged(panels(turn=t), stopping=EAGER) for t in ("module", "item"))
    assert (len(Session(whole, 0).items), len(Session(singly, 0).items)) == (4, 1)
    lengths = set()
    for seed in range(30):
        one, other = sit(whole, seed), sit(singly, seed)
        assert (route(one), one.outcome.label) == (route(other), other.outcome.label)
        assert len(issued(one)) == len(issued(other))
        lengths.add(len(issued(one)))
    assert lengths == {4, 8, 12}


def test_a_shorter_route_ends_with_a_decision():
    stages = panels(routing="number-correct")
    stages["modules"]["low1"] = ["M60"]
    session = sit(staged(stages), score=lambda _: 0)
    assert (len(issued(session)), session.outcome.reason) == (9, "max-items")
    assert session.outcome.label == "fail"


def test_panels_are_drawn_evenly_and_a_retake_gets_a_fresh_one():
    design = staged(panels(2))
    drawn = Counter(issued(Session(design, seed))[0].panel for seed in range(400))
    assert drawn[1] == approx(200, abs=35) and drawn[1] + drawn[2] == 400
    for seed in range(10):
        first = issued(sit(design, seed))
        again = issued(sit(design, seed, excluded=[event.item for event in first]))
        assert {event.panel for event in again} == {3 - first[0].panel}


def test_an_excluded_item_is_left_out_and_the_number_correct_is_scaled_up():
    design = staged(panels(routing="number-correct"))
    session = sit(design, score=lambda _: 1, excluded=["M1", "M3"])
    first, second, third = issued(session)[:3]
    assert (first.item, second.item, first.gave_way) == ("M2", "M4", ("module",))
    assert (third.module, third.criterion, third.gave_way) == ("hard1", 4, ())
    with pytest.raises(CutscoreError, match="excluded: leaves 1 of the 4 scored items in start1"):
        Session(design, 0, excluded=["M1", "M2", "M3"])


@pytest.mark.parametrize("turn", ["module", "item"])
def test_a_withdrawal_leaves_a_session_on_its_panel(turn):
    design = staged(panels(2, "number-correct", turn=turn))
    seed = next(seed for seed in range(9) if Session(design, seed).item == "M1")
    events = Session(design, seed).events
    while (state := replay(events)).item:
        answer = {"position": state.position, "item": state.item, "score": 1}
        events += decide(design, state, RecordResponse(**answer, withdrawn=("M12", "M24")))
    assert state.items == tuple(f"M{n}" for n in (1, 2, 3, 4, 9, 10, 11, 21, 22, 23))
    assert decide_again(design, events) == (0, None, "")
    dropped = rescore(design, state, Correction(dropped=frozenset({"M2"})))
    assert (dropped.items, dropped.outcome.reason) == (10, "max-items")
    with pytest.raises(CutscoreError, match="only 1 of the 4 scored items in hard1"):
        check_withdrawal(design, ["M9", "M10", "M11"])


@pytest.mark.parametrize("forged", [{"panel": 2}, {"panel": 99}, {"module": "x"}, {"item": "M60"}])
def test_audit_finds_a_forged_route(forged):
    design = staged()
    events = sit(design).events
    for event in issued(sit(design))[::4]:
        place = next(n for n, e in enumerate(events) if getattr(e, "item", "") == event.item)
        assert decide_again(design, changed(events, place, **forged)).event


@pytest.mark.parametrize(
    ("routing", "reason"),
    [
        ("information", "of panel 1, which has the most information at θ = "),
        ("theta", "In the module hard1 of panel 1, to which θ = "),
        ("number-correct", "In the module hard1 of panel 1, to which a score of 4 so far leads."),
    ],
)
def test_an_explanation_says_why_this_module(routing, reason):
    design = staged(panels(routing=routing))
    items = explain_events(design, sit(design, score=lambda _: 1).events).items
    assert items[0].why == "In the module start1 of panel 1."
    assert reason in items[4].why


def test_rescoring_follows_the_recorded_route_and_stops_only_between_modules():
    design = staged(panels(2, turn="item"), stopping=EAGER)
    for seed in range(12):
        state = replay(sit(design, seed).events)
        after = rescore(design, state, Correction(cutscores=(-0.5,)))
        assert after.items % 4 == 0
        assert after.change != Change.NEEDS_MORE or len(state.items) < 12


def test_a_pretest_item_that_an_exclusion_brings_to_the_front_can_be_answered():
    form = ["M1", "P1", *(f"M{n}" for n in range(2, 12))]
    design = staged({"form": form, "turn": "item"}, pretest={"items": ["P1"], "count": 1})
    session = Session(design, 0, excluded=["M1"])
    session.respond(1, "P1")
    assert session.state.estimate is None
    while session.item:
        session.respond(1)
    assert session.outcome.label == "pass"
    assert decide_again(design, session.events) == (0, None, "")
    assert explain_events(design, session.events).items[0].change == "nothing: it is not scored"


def test_a_form_is_given_whole_and_in_its_order():
    design = staged({"form": FORM}, stopping=EAGER)
    assert Session(design, 0).items == FORM
    assert sit(design, score=lambda _: 1).outcome.label == "pass"


def test_an_assembled_form_is_the_most_informative_that_meets_the_blueprint():
    rules = [{"where": 'content == "A"', "count": 3}, {"where": 'content == "B"', "count": [0, 1]}]
    asked = staged(
        {"form": 6},
        bank=varied_bank(2, 15),
        blueprint={"rules": rules},
        stopping={"method": "sprt", "min_items": 6, "max_items": 9},
        pretest={"items": ["P1", "P2"], "count": 1},
    )
    design = prepared(asked)
    items = Session(design, 0).items
    form = [design.bank.index[item] for item in items if item != "P1"]

    def meets(some):
        return [n % 3 for n in some].count(0) == 3 and [n % 3 for n in some].count(1) <= 1

    values = [reference.information(design.bank, item, 0.5) for item in range(15)]
    best = max(sum(values[n] for n in some) for some in filter(meets, combinations(range(15), 5)))
    assert len(items) == 6 and meets(form) and sum(values[n] for n in form) >= 0.98 * best
    assert Design.from_stored(design.stored, design.bank).is_prepared
    assert not asked.is_prepared and not design.revised(cutscores=[0]).is_prepared


def passages(pretest, count, form=8):
    """A form on four passages of four items, of which the last is the least informative."""
    items = ({"a": 2 - n // 4 / 2, "b": 0, "passage": f"S{n // 4}"} for n in range(16))
    ids = [f"M{n + 1}" for n in range(16)]
    design = {
        "bank": inline_bank(*items),
        "sets": {"attribute": "passage"},
        "stages": {"form": form},
        "cutscores": [0],
        "stopping": EAGER | {"min_items": form},  # the form gives max_items
        "pretest": {"items": [ids[n] for n in pretest], "count": count},
    }
    return [ids.index(event.item) for event in issued(sit(cutscore.load_design(design)))]


def test_an_assembled_form_takes_pretest_items_that_are_in_sets():
    assert passages(range(8, 16), 4) == [0, 1, 2, 3, 8, 9, 10, 11]
    assert passages(range(8, 16), 6, form=10) == [0, 1, 2, 3, 8, 9, 10, 11, 12, 13]
    assert passages([15, 1], 1) == [0, 1, 2, 3, 4, 5, 6, 7]


def test_a_form_says_when_its_pretest_items_are_in_sets_that_it_does_not_use():
    with pytest.raises(CutscoreError, match="the form can hold only 0"):
        passages([15], 1, form=9)


def test_a_form_that_cannot_be_met_says_that_pretest_items_count_towards_its_length():
    with pytest.raises(CutscoreError, match=r"5 scored items \(9 in all, less pretest.count\)"):
        passages(range(12, 16), 4, form=9)


def test_an_assembled_form_keeps_each_set_together():
    items = [i | {"passage": f"S{n % 20}"} for n, i in enumerate(varied_bank(0, 60)["items"])]
    bank, sets = inline_bank(*items), {"attribute": "passage", "size": 2}
    design = prepared(staged({"form": 12}, bank=bank, sets=sets))
    names = [event.set for event in issued(Session(design, 0))]
    assert names[::2] == names[1::2] and len(set(names)) == 6


def test_every_route_is_held_to_the_blueprint_wherever_it_can_stop():
    def with_rule(count, **settings):
        rules = [{"name": "area A", "where": 'content == "A"', "count": count}]
        return staged(blueprint={"rules": rules}, **settings)

    with pytest.raises(CutscoreError, match="route start1 → easy1 → low1 breaks area A"):
        with_rule([0, 4])
    with pytest.raises(CutscoreError, match=r"start1 → easy1 breaks .*min_items above 8"):
        with_rule([4, 5], stopping=EAGER | {"max_items": 12})
    assert len(issued(sit(with_rule([4, 5]), excluded=["M2"]))) == 11
    with pytest.raises(CutscoreError, match="breaks area A"):
        Session(with_rule([4, 5]), 0, excluded=["M1"])


@pytest.mark.parametrize(
    ("stages", "settings", "reason"),
    [
        ({"form": FORM, "attribute": "x"}, {}, "exactly one of"),
        ({"form": [*FORM[1:], "M1"]}, {}, "M1, in form, is twice"),
        ({"form": ["X"]}, {}, "'X', in form, is not in the bank"),
        ({"form": FORM[1:]}, {}, "longest route has 11"),
        ({"form": 61}, {"stopping": EAGER}, "61 exceeds the 60 items"),
        ({"attribute": "x", "panels": [SHAPE]}, {}, "no column 'x'"),
        (panels(panels=[[["start1"], ["easy1"]]]), {}, "'hard1' is in none"),
        (panels(thresholds=[[0], [0, 1]]), {}, "takes thresholds"),
        (panels(routing="theta", thresholds=[[0], [0]]), {}, "1, then 2"),
        (panels(routing="theta", thresholds=[[0], [1, 0]]), {}, "must rise"),
        (panels(forbidden=[["start1", "low1"]]), {}, "in no panel"),
        (panels(forbidden=[["start1", "easy1"]]), {}, "no route is left to easy1"),
        (panels(), {"stopping": EAGER | {"max_items": 10}}, "never stops within a module"),
        (panels(), {"stopping": EAGER | {"min_items": 13}}, "shortest route has 12"),
        (panels(), {"selection": {"method": "kl"}}, "chosen by stages.routing"),
        (panels(), {"exposure": {"method": "randomesque", "size": 2}}, "more panels"),
        (panels(), {"content": {"opening": ["M1"]}}, "first in a module"),
        (panels(), {"pretest": {"items": ["M5"], "count": 1}}, "hard1 .* has 0 pretest items"),
    ],
)
def test_what_makes_no_sense_is_refused(stages, settings, reason):
    with pytest.raises(CutscoreError, match=reason):
        staged(stages, **settings)


@pytest.mark.parametrize(
    "unsound",
    [
        {"stopping": {"method": "fixed", "max_items": 5}},
        {"selection": {"method": "random"}},
        {"stages": panels(size=11)},
    ],
)
def test_a_stored_design_that_would_leave_the_tables_is_refused(unsound):
    with pytest.raises(CutscoreError):
        staged().corrected(**unsound)


def study_of(design, **keys):
    usual = {"bank": varied_bank(0, 120, D=1.702), "cutscores": [0.5]}
    return cutscore.load_study({"design": usual | design, "examinees": {"n": 300}, **keys})


def test_a_grid_sets_forms_and_panels_beside_any_adaptive_design():
    adaptive = {
        "stopping": {"method": "sprt", "delta": 0.4, "max_items": 30},
        "selection": {"method": "kl"},
        "exposure": {"method": "eligibility", "max_rate": 0.5},
        "content": {"opening": ["M1"]},
        "blueprint": {"rules": [{"where": 'content == "A"', "percent": [20, 50]}]},
    }
    grid = {"stages": [{}, {"form": 40}, {"form": FORM}, panels()]}
    results = cutscore.simulate(study_of(adaptive, grid=grid))
    assert report(results).count("Every rule held in every test") == 4
    summary = results.summary
    tailored, assembled, given, routed = summary["atl"]
    assert tailored < 30 and (assembled, given) == (40, 12) and 4 <= routed <= 12
    assert summary["pcc"][1] > summary["pcc"][2]


@pytest.mark.parametrize("rule", ["sprt", "aci", "optimal", "fixed"])
def test_tuning_keeps_the_panels_and_saves_them(rule, tmp_path):
    stages = panels(2, "theta", size=8, forbidden=[["easy1", "high1"]])
    stages["modules"]["low1"] = ["M120"]
    study = study_of({"stages": stages, "stopping": {"method": "fixed", "max_items": 24}})
    tuning = cutscore.tune(study, pcc=0.75, rule=rule, effort=0.02)
    assert tuning.is_met and tuning.cell.design.stages == study.cells[0].design.stages
    cutscore.save_design(tuning.cell, tmp_path / "tuned.toml")
    assert sit(cutscore.load_design(tmp_path / "tuned.toml")).outcome.label


def timed_form(seed, **more):
    """A form of 5 items out of 16 within a narrow range of time, and the information of each."""
    bank = with_seconds(varied_bank(seed, 16, slope=(0.9, 1.1)))
    rules = [{"sum": "seconds", "range": [300, 310]}]
    settings = {"stopping": {"method": "fixed", "max_items": 5}, "blueprint": {"rules": rules}}
    design = prepared(make_design(bank=bank, stages={"form": 5}, **settings, **more))
    information = models.information(design.bank, design.cutscores)[:, 0]
    seconds = np.array([item["seconds"] for item in bank["items"]])
    forms = np.array(list(combinations(range(16), 5)))
    best = information[forms[abs(seconds[forms].sum(axis=1) - 305) <= 5]].sum(axis=1).max()
    found = sum(information[design.bank.index[item]] for item in design.stages.assembled.items)
    return design, best / found - 1


@pytest.mark.parametrize("seed", range(4))
def test_an_assembled_form_is_the_best_of_all(seed):
    design, shortfall = timed_form(seed)
    assert shortfall == pytest.approx(0, abs=1e-9) and design.notes == []


def test_a_form_that_is_aimed_aside_states_its_gap_at_the_cutscore():
    design, shortfall = timed_form(0, cutscores=[0.5], selection={"offsets": [[0.5, 1]]})
    assert design.stages.assembled.gap == pytest.approx(shortfall, abs=1e-5) and shortfall > 0.01
    assert "aimed beside a cutscore" in design.notes[0]


def test_a_form_that_is_not_proved_the_best_states_its_gap(monkeypatch, caplog):
    monkeypatch.setitem(solver.BEST, "time_limit", 0)
    design, shortfall = timed_form(4)
    assert design.stages.assembled.gap >= shortfall > 0
    assert "not proved the best" in design.notes[0] and design.notes[0] in caplog.text
