"""The explanation and the candidate's page, as an appeals officer and a candidate read them."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cutscore.appeals.explanation import explain_events, figures
from cutscore.appeals.summary import in_brief
from cutscore.public.appeals import ExplainResult
from cutscore.reports.explanation import candidate_page, explanation_page, facts
from cutscore.session.continuation import continued_log
from cutscore.session.reducer import decide
from cutscore.state import replay
from cutscore_schemas.session.commands import AmendResult, CloseSession, RecordResponse
from cutscore_schemas.session.events import EstimateUpdated
from cutscore_schemas.stored.log import head_after
from tests.browser import check_accessibility, check_phone, check_print
from tests.designs import ACI, make_design
from tests.logs import (
    LONG,
    NOON_MS,
    SCALED,
    TRUST,
    WIDE,
    changed,
    eventful,
    explain_log,
    log_of,
    real_exam,
    sit,
    timed_out,
)

BY_INTERVAL = make_design(stopping=ACI, cutscores=[0.0])
FIXED = make_design(cutscores=[-0.5], stopping={"method": "fixed", "max_items": 4})
MILLIONTHS = st.integers(-3000, 3000).map(lambda n: n / 10**6)


def explained(design, events):
    return explain_log(log_of(events), lambda _: design, TRUST)


def words(page):
    return " ".join(
        re.sub("<[^>]*>", " ", page.partition("<main>")[2].replace("<wbr/>", "")).split()
    )


def numbers(text):
    return [float(n.replace("−", "-")) for n in re.findall(r"−?\d+\.\d+", text)]


def side(value, mark):
    return (value > mark) - (value < mark)


@given(MILLIONTHS, MILLIONTHS, st.sampled_from([-1.959964, 0.0, 1.959964]))
def test_every_figure_is_shown_on_its_own_side_of_its_cutscore_or_bound(theta, offset, mark):
    statistic, bounds = round(mark + offset, 6), {"lower": -1.959964, "upper": 1.959964}
    estimate = EstimateUpdated(time_ms=0, theta=theta, se=0.3, statistics=(statistic,), **bounds)
    shown = figures(BY_INTERVAL, estimate)
    assert side(*numbers(shown.theta), 0) == side(theta, 0)
    for shown_mark, true in zip([*numbers(shown.bounds), 0], [*bounds.values(), 0], strict=True):
        assert side(*numbers(shown.statistics), shown_mark) == side(statistic, true)


@pytest.mark.parametrize(
    ("statistic", "said"),
    [
        (-1.9601, "was −1.9601, below the lower bound of −1.9600."),
        (-1.959964, "was −1.959964, below the lower bound of −1.959964, by less than 0.000001."),
    ],
)
def test_a_close_decision_is_not_contradicted_by_its_own_figures(statistic, said):
    events = changed(sit(BY_INTERVAL, right=0), -2, theta=-0.001, statistics=(statistic,))
    result = ExplainResult(explained(BY_INTERVAL, events)[0], explain_events(BY_INTERVAL, events))
    assert said in result.decision and "θ = −0.001 (" in repr(result)
    assert "The score is −0.001, where “pass” needs 0.00 or more." in repr(result)
    assert f"<td>{statistic}</td>".replace("-", "−") in result._repr_html_()


def test_a_first_interval_under_ml_does_not_flatten_the_chart():
    design = make_design(estimation={"method": "ml"}, stopping=ACI | {"min_items": 20})
    finding, explanation = explained(design, sit(design, 3))
    assert explanation.items[0].estimate.se > 10
    ability = explanation_page(finding, explanation).split("<figure")[1]
    ticks = re.findall(r'text-anchor="end"[^>]*>−?(\d+)<', ability)
    assert ticks and max(map(int, ticks)) <= 6


def test_an_explanation_opens_in_plain_words_and_names_its_inputs():
    events = eventful()
    text = words(explanation_page(*explained(SCALED, events)))
    opening = text.partition("Audit:")[0]
    assert f"The result is “{events[-1].label}”. The score is" in opening and "θ" not in opening
    for digest in (head_after(log_of(events).records).digest.hex(), SCALED.digest, events[0].bank):
        assert digest in text
    assert "Stopping rule confidence interval, confidence 0.95, 24 to 30 items" in text
    assert "No statistic can end the test before item 24" in text
    assert re.search(r"Made by cutscore \d\S+ on \d{4}-\d\d-\d\d", text)


def test_a_candidate_is_told_the_result_the_standard_and_the_areas_and_nothing_of_an_item():
    finding, explanation = explained(SCALED, eventful())
    page, outcome = candidate_page(finding, explanation), explanation.outcome
    text = words(page)
    assert f"“{outcome.label}”. The score is {outcome.score}, where “pass” needs 500" in text
    for area, _, result in outcome.areas:
        assert f"{area} {result.title()} the standard" in text
    assert not set(re.findall(r"\w+", page)) & set(SCALED.item_ids)
    assert not re.search("θ|pretest|runner|item|statistic|fire|ann\\b", text, re.IGNORECASE)


def test_a_candidate_whose_test_was_cut_short_is_told_what_came_of_that():
    def told(ending, **time):
        design = real_exam(time={"limit_minutes": 90, **time})
        return words(candidate_page(*explained(design, ending(design, sit(design, answers=7)))))

    def closed(design, events):
        return events + decide(design, replay(events), CloseSession(time_ms=NOON_MS + 10**6))

    for text, said in (
        (told(lambda _, events: events), "There is no result yet."),
        (told(closed), "has no result. The test ended after 7 questions, because the session"),
        (told(timed_out), "gives no result to a test that runs out of time"),
        (told(timed_out, at_limit="decide", min_answers=20), "Too few questions had been"),
    ):
        assert said in text and not re.search(" score|standard", text)
    by_default = told(timed_out, at_limit="decide", min_answers=20, too_few="fail")
    assert "lowest result" in by_default and "how hard your questions were" not in by_default
    earned = told(timed_out, at_limit="decide", min_answers=3)
    assert "rests on the answers" in earned and "how hard your questions were" in earned


def test_no_result_is_issued_from_a_log_that_fails_audit():
    events = sit(SCALED, right=0)
    for forged in (changed(events, -1, category=1, label="pass"), changed(events, 1, item="M50")):
        finding, explanation = explained(SCALED, forged)
        text = words(candidate_page(finding, explanation))
        assert "No result can be issued" in text and not re.search(r"pass|fail|M\d", text)
        assert "The result is" not in repr(ExplainResult(finding, explanation))
        assert explanation.decision.startswith("As recorded, and not confirmed")


def test_wide_pages_suit_paper_a_phone_and_a_screen_reader(browser):
    session, page = "0123456789abcdef" * 2, browser.new_page()
    wide = explained(WIDE, sit(WIDE, session=session, reference=LONG, excluded=WIDE.item_ids[:3]))
    timed = explained(SCALED, eventful())
    for render, (finding, explanation) in (
        (explanation_page, wide),
        (explanation_page, timed),
        (candidate_page, wide),
    ):
        page.set_content(render(finding, explanation))
        check_accessibility(page)
        check_phone(page)
        check_print(page, f"Session {finding.session}")


@pytest.mark.parametrize("scale", [{}, {"scale": {"slope": 100, "intercept": 500}}])
def test_a_fail_for_too_few_answers_leads_with_that_and_has_no_score(scale):
    time = {"limit_minutes": 90, "at_limit": "estimate", "min_answers": 20, "too_few": "fail"}
    design = real_exam(time=time, **scale)
    finding, explanation = explained(design, timed_out(design, sit(design, right=1, answers=9)))
    outcome, text = explanation.outcome, words(candidate_page(finding, explanation))
    assert (outcome.label, outcome.score) == ("fail", None) and outcome.theta > 0
    assert explanation.headline.startswith("The result is “fail”, because too few questions")
    assert text.count("The test ended") == 1 and "standard" not in text
    for page in (text, words(explanation_page(finding, explanation)).partition("The course")[0]):
        assert not re.search(r"The score is|Passing score|\b499\b|0\.000001", page)


def test_a_time_out_with_no_result_shows_an_officer_no_score_to_take_for_one():
    events = timed_out(SCALED, sit(SCALED, right=1, answers=20))
    finding, explanation = explained(SCALED, events)
    outcome = explanation.outcome
    assert (outcome.label, outcome.score) == (None, None) and outcome.theta > 0
    assert not {"Score", "Passing score"} & facts(explanation).keys()
    assert words(candidate_page(finding, explanation)).count("The test ended") == 1


def test_a_fail_against_theta_is_not_given_a_score_of_a_millionth():
    events = changed(sit(BY_INTERVAL, right=0), -2, theta=0.02)
    assert explain_events(BY_INTERVAL, events).summary[0].startswith("The score is just under 0.00")


@pytest.mark.parametrize(("right", "advice"), [(0, True), (1, False)])
def test_only_areas_that_were_judged_are_listed_and_only_a_fail_is_told_to_study(right, advice):
    def told(length, targets):
        design = real_exam(
            stopping={"method": "fixed", "max_items": length},
            content={"targets": dict(zip(("law", "ethics", "practice"), targets, strict=True))},
        )
        return words(candidate_page(*explained(design, sit(design, right=right))))

    assert not re.search("law|area|study", told(15, (0.6, 0.2, 0.2)))  # only one could be judged
    text = told(17, (0.4, 0.4, 0.2))
    assert "law" in text and "practice" not in text and "to judge 1 other area." in text
    assert ("study" in text) == ("the others may need it as much" in text) == advice


def test_a_score_that_was_set_aside_is_not_shown_where_there_is_no_cutscore():
    design = make_design(cutscores=[], stopping={"method": "fixed", "max_items": 4})
    events = sit(design)
    assert explain_events(design, events).headline.startswith("The score is")
    aside = AmendResult(by="ann", note="a fault", time_ms=NOON_MS + 10**8, set_aside=True)
    events += decide(design, replay(events), aside)
    explanation = explain_events(design, events)
    assert explanation.headline == "This test has no result." and explanation.outcome.score is None


def test_a_result_that_was_set_aside_says_so_on_the_pages_of_both_sessions():
    events, later_ms = sit(FIXED, right=0), NOON_MS + 10**8
    aside = AmendResult(by="ann", note="a fault", time_ms=later_ms, set_aside=True, void_from=3)
    events += decide(FIXED, replay(events), aside)
    first = explain_events(FIXED, events)
    assert in_brief(FIXED, first.state) == "no result (set aside)"
    assert first.headline == "This test has no result." and "Score" not in facts(first)
    assert first.summary == [
        "The test ended after 4 questions, and its result has been set aside since."
    ]
    events = continued_log(FIXED, events, by="bo", time_ms=later_ms)
    while (state := replay(events)).item:
        answer = RecordResponse(position=state.position, item=state.item, score=1, time_ms=later_ms)
        events += decide(FIXED, state, answer)
    text = words(candidate_page(*explained(FIXED, events)))
    assert "It was taken up again from session s0." in text
    assert "The result, “fail”, was set aside, with the answers from question 3 on." in text
