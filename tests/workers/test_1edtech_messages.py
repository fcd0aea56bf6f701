"""What a platform's results and a candidate's data are taken to mean."""

from base64 import b64encode

import pytest

from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.http import ims
from cutscore_workers.api.ims_reading import marked_answers, session_state, session_terms

PENDING = "pendingResponseProcessing"


def result(score=1, time=None, status="final", item="Q1", **fields):
    variables = [{"identifier": "SCORE", "value": [{"value": score}]}]
    stamps = {"datestamp": time and f"2026-06-01T{time}", "sessionStatus": status}
    return {"identifier": item, "outcomeVariables": variables, **stamps, **fields}


def answers(*results, state="3:Q1"):
    body = {"assessmentResult": {"itemResult": results}, "sessionState": state}
    return marked_answers(ims.Results.model_validate(body))


@pytest.mark.parametrize("status", [PENDING, "PENDING_SUBMISSION", "initial"])
def test_a_result_that_is_not_final_is_no_answer_yet(status):
    assert answers(result(0, status=status)) == []


@pytest.mark.parametrize(
    ("earlier", "later", "scores"),
    [
        (result(0, "10:00:00Z"), result(1, "10:00:00.5Z"), [1]),
        (result(0, "11:00:00+02:00"), result(1, "10:00:00+0000"), [1]),
        (result(0, "10:00:00"), result(1, "10:00:01Z"), [1]),
        (result(0, "10:00:00Z", PENDING), result(1, "10:00:00Z", "FINAL"), [1]),
        (result(0, "10:00:00Z"), result(0, "10:00:09Z", PENDING), []),
    ],
)
def test_the_latest_result_counts_in_either_order(earlier, later, scores):
    for results in ((earlier, later), (later, earlier)):
        assert [answer.score for answer in answers(*results)] == scores


@pytest.mark.parametrize("time", [None, "10:00:00Z"])
def test_where_datestamps_cannot_tell_the_last_result_counts(time):
    assert answers(result(0, time), result(1, time))[0].score == 1


@pytest.mark.parametrize("value", [None, [], [{}], [{"value": None}], [{"value": " "}]])
def test_a_null_or_empty_score_is_a_skip(value):
    for variables in ([{"identifier": "SCORE", "value": value}], None):
        assert answers(result(outcomeVariables=variables))[0].score is None


@pytest.mark.parametrize(
    ("given", "duration_ms"),
    [("12.5", 12_500), (3, 3000), ("PT1M2.25S", 62_250), ("soon", None), (-1, None), ("inf", None)],
)
def test_a_duration_is_kept_if_it_can_be_read(given, duration_ms):
    values = {"value": [{"value": given}]}
    for variable in (values, {"candidateResponse": values}):
        (answer,) = answers(result(responseVariables=[{"identifier": "duration", **variable}]))
        assert (answer.score, answer.duration_ms) == (1, duration_ms)


def test_a_stage_takes_the_marked_results_of_its_own_items():
    state = session_state({"Q1": 4, "Q:2": 5, "Q3": 6})
    given = result(item="Q0"), result(0, item="Q:2"), result(status=PENDING)
    assert [(a.position, a.item, a.score) for a in answers(*given, state=state)] == [(5, "Q:2", 0)]


@pytest.mark.parametrize(
    ("results", "state", "message"),
    [
        ([result(item="Q0")], "3:Q1", "no entry for a pending item"),
        ([result(), result(0, "10:00:00Z")], "3:Q1", "each needs a datestamp"),
        ([result(status="done")], "3:Q1", "sessionStatus of 'Q1'"),
        ([result()], '{"Q1":"3"}', "sessionState"),
        ([result()], '{"Q1":0}', "sessionState"),
    ],
)
def test_results_that_are_unclear_are_refused(results, state, message):
    with pytest.raises(CutscoreError, match=message):
        answers(*results, state=state)


def terms(xml="", **priors):
    profile = xml and b64encode(f'<pnp xmlns="urn:example">{xml}</pnp>'.encode()).decode()
    prior_data = [{"key": key, "value": value} for key, value in priors.items()]
    candidate = ims.Candidate(priorData=prior_data, personalNeedsAndPreferences=profile)
    return session_terms(candidate, is_timed=True)


def need(amount=""):
    return f"<additional-testing-time>{amount}</additional-testing-time>"


DOUBLE = need("<time-multiplier>2</time-multiplier>")
APIP = (
    "<additionalTestingTime><assignedSupport>{}</assignedSupport>"
    "<timeMultiplier>1.5</timeMultiplier></additionalTestingTime>"
)


@pytest.mark.parametrize(
    ("xml", "priors", "expected"),
    [
        ("", {"time_factor": "1.5", "extra_minutes": 5}, {"time_factor": 1.5, "extra_minutes": 5}),
        (DOUBLE, {"time_factor": "2"}, {"time_factor": 2}),
        (
            f"{DOUBLE}<activate-as-option-set>{need()}</activate-as-option-set>",
            {},
            {"time_factor": 2},
        ),
        (need("<fixed-minutes> 20 </fixed-minutes>"), {}, {"extra_minutes": 20}),
        (need("<unlimited/>"), {}, {"time_factor": 10, "extra_minutes": 366 * 24 * 60}),
        (need(), {"extra_minutes": "20"}, {"extra_minutes": 20}),
        (APIP.format("true"), {}, {"time_factor": 1.5}),
        (APIP.format("false"), {}, {}),
        (f"<braille/><prohibit-set>{need()}</prohibit-set>", {}, {}),
    ],
)
def test_extra_time_comes_from_prior_data_or_a_profile(xml, priors, expected):
    assert terms(xml, **priors) == expected


@pytest.mark.parametrize(
    ("xml", "priors", "message"),
    [
        (DOUBLE, {"time_factor": 1.5}, "both 1.5 and 2"),
        (need(), {}, "needs a time-multiplier"),
        (need("<time-multiplier>double</time-multiplier>"), {}, "must be a number"),
        (f"{DOUBLE}<prohibit-set>{need()}</prohibit-set>", {}, "granted and prohibited"),
        ("<open>", {}, "Base64 of an XML profile"),
        ("", {"extra_minutes": "half an hour"}, "extra_minutes must be a number"),
    ],
)
def test_extra_time_that_is_unclear_is_never_passed_over(xml, priors, message):
    with pytest.raises(CutscoreError, match=message):
        terms(xml, **priors)


def test_a_profile_may_not_define_entities():
    profile = b64encode(b'<!DOCTYPE p [<!ENTITY e "x">]><p>&e;</p>').decode()
    with pytest.raises(CutscoreError, match="no DOCTYPE"):
        session_terms(ims.Candidate(personalNeedsAndPreferences=profile), is_timed=True)


@pytest.mark.parametrize(
    ("cardinality", "values", "response"),
    [
        ("single", ["B"], "B"),
        ("multiple", ["C", "A"], "A+C"),
        ("ordered", ["C", "A"], "C+A"),
        ("single", [None], None),
        ("single", ["an essay " * 30], None),
    ],
)
def test_a_short_response_is_kept(cardinality, values, response):
    chosen = {"value": [{"value": value} for value in values]}
    variable = {"identifier": "RESPONSE", "cardinality": cardinality, "candidateResponse": chosen}
    (answer,) = answers(result(responseVariables=[variable]))
    assert (answer.score, answer.response) == (1, response)
