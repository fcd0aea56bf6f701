"""What explanations, rescorings and studies say of time, scores and areas."""

import json
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import validate

import cutscore
from cutscore.appeals.explanation import explain_events
from cutscore.appeals.rescoring import Change, Correction, rescore
from cutscore.audit.seals import NO_TRUST
from cutscore.outcome import outcome_of, reported_score, score_text, time_taken
from cutscore.records.sources import SessionSource
from cutscore.records.transcripts import audit_session
from cutscore.reports.explanation import explanation_page, facts, heading_lines
from cutscore.reports.study import report
from cutscore.session.continuation import continued_log
from cutscore.session.reducer import decide
from cutscore.state import replay
from cutscore.table import Table
from cutscore_schemas.json_schema import json_schema
from cutscore_schemas.session.commands import CloseSession, ExpireSession, PauseSession
from tests.designs import make_design
from tests.logs import (
    NOON_MS,
    SCALED,
    TRUST,
    changed,
    eventful,
    explain_log,
    log_of,
    real_exam,
    sit,
    timed_out,
)
from tests.studies import make_study

EVENTS = eventful()
SCALE = {"slope": 100, "intercept": 500}


def timed(**rule):
    stopping = {"method": "fixed", "max_items": 30}
    return real_exam(time={"limit_minutes": 90, **rule}, stopping=stopping, scale=SCALE)


def then(design, events, *commands):
    for command in commands:
        events = events + decide(design, replay(events), command)
    return events


def test_all_that_happened_to_the_clock_is_told():
    finding, explanation = explain_log(log_of(EVENTS), lambda _: SCALED, TRUST)
    head = next(event.head for event in EVENTS if event.type == "SessionContinued")
    assert finding.verdict.is_sound
    assert [what for _, what in explanation.timeline] == [
        "A break of up to 10 min began, after 3 items.",
        "The break was ended early, after 4 min.",
        "Paused by ann. Note: “fire <b>alarm”",
        "Resumed by bo after a pause of 12 min.",
        "Extended by ann, who added 5 min.",
        "7 min was given back, after an outage or a jump of the service's clock.",
        "The service's clock jumped back by 1 min, which cost no time.",
        f"Continued by bo, who added 1 min. The events up to here are those of session first, "
        f"whose head is {head}. Its ending (closed) was set aside.",
    ]
    assert explanation.notes[-3:] == [
        "Extra time was given from the start: 1.5 times the usual time, and 2 min more.",
        "Excluded as seen in earlier sessions: M9.",
        "Excluded, but no longer in the bank: gone.",
    ]
    listed, answers = facts(explanation), len(explanation.items)
    assert listed["Time used"] == f"{answers} min of the 2 h 23 min allowed"
    assert (listed["Score"], listed["Passing score"]) == (str(explanation.outcome.score), "500")
    assert [item.took for item in explanation.items] == ["58 s"] * answers
    text = "\n".join(heading_lines(finding, explanation))
    for area, items, result in explanation.outcome.areas:
        assert area in text and f"{result} the standard ({items} items)" in text
    assert "<b>alarm" not in explanation_page(finding, explanation)


@pytest.mark.parametrize(
    ("rule", "words", "has_statistic"),
    [
        ({}, "gives no category to a test that runs out of time", False),
        ({"at_limit": "decide", "min_answers": 5}, "decides on the evidence so far", True),
        ({"at_limit": "estimate", "min_answers": 5}, "at or above the cutscore for “pass”", False),
        ({"at_limit": "decide", "min_answers": 20}, "20 required, the time-out", False),
        ({"at_limit": "estimate", "min_answers": 20, "too_few": "fail"}, "lowest category", False),
    ],
)
def test_a_time_out_is_credited_to_the_rule_that_decided_it(rule, words, has_statistic):
    design = timed(**rule)
    explanation = explain_events(design, timed_out(design, sit(design, right=1, answers=9)))
    assert words in explanation.decision
    assert ("dividing value" in explanation.decision) == has_statistic
    assert facts(explanation)["Time used"] == "1 h 30 min of the 1 h 30 min allowed"
    if "too_few" in rule:
        assert "there is no score, and θ decides nothing" in explanation.decision
        assert explanation.outcome.score is None and "Score" not in facts(explanation)


def test_closed_abandoned_and_left_paused_are_told_apart():
    design = timed(abandon_minutes=20, max_pause_minutes=45)
    events, soon, late = sit(design, answers=0), NOON_MS + 5, ExpireSession(time_ms=NOON_MS + 10**8)
    for commands, words in (
        ([CloseSession(time_ms=soon)], "closed on request"),
        ([late], "abandoned, with no answer for over 20 min"),
        ([PauseSession(time_ms=soon, by="ann"), late], "left paused for over 45 min"),
    ):
        assert words in explain_events(design, then(design, events, *commands)).decision


def test_a_score_beyond_the_scale_is_said_to_be_limited():
    design = make_design(scale=SCALE | {"range": [540, 560]})
    (note,) = explain_events(design, sit(design, right=1)).notes
    assert "reported as 560, the nearest within the scale's range" in note


@given(st.integers(-2000, 2000), st.sampled_from([0.5, 0.125, 1 / 3, 0.0, -0.504]))
def test_theta_as_a_score_is_shown_on_its_own_side_of_the_cutscore(millionths, cut):
    design, score = make_design(cutscores=[cut]), round(cut + millionths / 10**6, 6)
    shown = float(score_text(design, score).replace("−", "-"))
    assert (shown >= cut) == (score >= cut) and shown == pytest.approx(score, abs=0.0051)


def test_a_table_does_not_round_a_score():
    assert "<td>0.499999</td>" in Table({"score": np.array([0.499999, np.nan])})._repr_html_()


def test_no_forged_value_breaks_an_explanation_or_an_outcome():
    values = {int: (-(2**63), 99), float: (1e308, -1.0)}
    last_of_each = {event.type: index for index, event in enumerate(EVENTS)}
    for index in last_of_each.values():
        for name, value in vars(EVENTS[index]).items():
            for forgery in values.get(type(value), ()):
                events = changed(EVENTS, index, **{name: forgery})
                finding, explanation = explain_log(log_of(events), lambda _: SCALED, TRUST)
                assert finding.verdict in explanation_page(finding, explanation)
                assert finding.verdict.is_sound or not (explanation and explanation.outcome)
                state = replay(events)
                assert outcome_of(SCALED, state).label == EVENTS[-1].label
                assert time_taken(SCALED, state)[0] <= state.clock.used_ms


def test_rescoring_applies_the_time_out_rule_and_gives_the_new_score():
    design = timed(at_limit="estimate", min_answers=5, too_few="fail")
    state = replay(timed_out(design, sit(design, right=1, answers=9)))
    theta = state.outcome.theta
    below, above = (rescore(design, state, Correction(cutscores=(theta + d,))) for d in (-0.1, 0.1))
    assert (below.outcome.label, above.outcome.label) == ("pass", "fail")
    scores = {reported_score(result.design, result.outcome) for result in (below, above)}
    assert scores == {round(500 + 100 * theta)}
    with pytest.raises(cutscore.CutscoreError, match=r"520 is not a θ.*passing_scores"):
        rescore(design, state, Correction(cutscores=(520.0,)))


def test_dropping_an_item_fails_nobody_for_too_few_answers():
    scored = sum(not item.startswith("P") for item in replay(sit(timed(), right=1)).items[:20])
    for needed, label in ((scored, "pass"), (scored + 1, "fail")):
        design = timed(at_limit="estimate", min_answers=needed, too_few="fail")
        state = replay(timed_out(design, sit(design, right=1, answers=20)))
        assert state.outcome.label == label
        rescored = rescore(design, state, Correction(frozenset(state.items[:1])))
        assert rescored.change is Change.SAME


class Logs(SessionSource):
    description = "some logs"

    def __init__(self, *logs):
        self.designs, self.logs = lambda _: SCALED, logs

    def read(self, _, keep):
        return (audit_session(log, self.designs, NO_TRUST, keep) for log in self.logs)


def test_a_sitting_is_rescored_once_whatever_the_order_of_its_logs():
    chain = [then(SCALED, sit(SCALED, right=1, answers=4), CloseSession(time_ms=NOON_MS + 10**6))]
    for _ in "ab":
        events = continued_log(SCALED, chain[-1], by="ann", time_ms=NOON_MS + 10**6)
        chain.append(then(SCALED, events, CloseSession(time_ms=NOON_MS + 10**6)))
    logs = [log_of(events) for events in chain]
    for order in [*permutations(logs), logs[::2], logs[2:]]:
        result = cutscore.rescore(Logs(*order), scores={("s0", "M2"): 0})
        (row,) = result.sessions
        assert row["session"] == logs[2].session and row["new_theta"] < row["theta"]
        assert result.counts.get("left out, having been continued", 0) == len(order) - 1
    damaged = logs[1]._replace(records=logs[1].records[1:])
    assert not cutscore.rescore(Logs(logs[0], damaged), drop="M2").sessions


def test_studies_tuning_and_saving_keep_every_setting(tmp_path):
    design = {
        "bank": {"recipe": {"n": 150}, "D": 1.702},
        "stopping": {"method": "sprt", "delta": 0.3, "min_items": 4, "max_items": 20},
        "scale": SCALE | {"range": [200, 800], "cutscores": [500]},
        "pretest": {"items": ["P1", "P.2"], "count": 1, "top_score": {"P.2": 3}},
        "exposure": {"method": "sympson-hetter", "max_rate": 0.5},
        "time": {"limit_minutes": 60, "at_limit": "estimate", "min_answers": 9, "too_few": "fail"}
        | {"breaks": [{"after_items": 5, "minutes": 3}], "max_pause_minutes": 30},
    }
    validate(design, json.loads(json_schema("design")))
    two = [{"after_items": n, "minutes": 1} for n in (4, 8)]
    grid = {"scale.cutscores": [[500], [530]], "time.breaks": [design["time"]["breaks"], two]}
    study = cutscore.load_study({"design": design, "grid": grid, "examinees": {"n": 500}})
    results = cutscore.simulate(study)
    assert results.summary["scale.cutscores"].tolist() == [500, 500, 530, 530]
    assert "score 530" in report(results)
    people = cutscore.examinee_results(study, 3)
    assert ((people["score"] >= 530) == (people["label"] == "pass")).all()
    tuned = cutscore.tune(study, cell=4, pcc=0.85, rule="aci", effort=0.1).cell
    assert (tuned.design.time, tuned.design.scale) == (
        study.cells[3].design.time,
        study.cells[3].design.scale,
    )
    for cell in (tuned, study.cells[0]):
        for name in ("saved.json", "saved.toml"):
            cutscore.save_design(cell, tmp_path / name)
            assert cutscore.load_design(tmp_path / name) == cell.design
    assert "cutscores = [500]" in (tmp_path / "saved.toml").read_text()


@pytest.mark.parametrize("too_few", ["fail", "no-category"])
def test_a_simulated_examinee_is_given_the_score_that_a_live_one_would_be(too_few):
    design = {
        "time": {"limit_minutes": 9, "at_limit": "decide", "min_answers": 7, "too_few": too_few},
        "stopping": {"method": "sprt", "min_items": 8, "max_items": 20},
        "pretest": {"items": ["P1", "P2"], "count": 2},
    }
    study = make_study(design, truth={"times": {"seconds": 60}}, examinees={"n": 30})
    design, people = study.cells[0].design, cutscore.examinee_results(study)
    live = [outcome_of(design, replay(cutscore.examinee_log(study, n))).score for n in range(30)]
    assert people["score"] == pytest.approx(np.array(live, float), nan_ok=True, abs=1e-6)
    assert {*np.isnan(people.where(reason="time-limit")["score"])} == {True, False}
