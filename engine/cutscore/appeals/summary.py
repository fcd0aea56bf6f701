"""The result in sentences for the candidate, which name no item and no θ."""

from cutscore.design.design import Design
from cutscore.outcome import Outcome, passing_scores, score_text
from cutscore.session.amendment import is_set_aside
from cutscore.session.clock import deadline
from cutscore.state import State
from cutscore.wording import (
    counted,
    duration,
)
from cutscore_schemas.session.events import ResultAmended

CAUSES = {
    "time-limit": "the time ran out",
    "pool-exhausted": "no question was left to ask",
    "max-items": "that is its full length",
    "min-information": "no question that was left could have added much to what the answers showed",
}


def headline(design: Design, outcome: Outcome | None) -> str:
    """Give the result in a few words."""
    if outcome is None:
        return "There is no result yet."
    if outcome.label is not None:
        return f"The result is “{outcome.label}”."
    if outcome.score is None or design.cutscores:
        return "The test ended without a result."
    return f"The score is {score_text(design, outcome.score)}."


def summary(design: Design, state: State, outcome: Outcome | None, closure: str) -> list[str]:
    """Say how the score stands to the standard, and why the test ended when it did."""
    questions = counted(len(state.answers[0]), "question")
    if outcome is None:
        return [f"The test is not over, with {questions} answered so far."]
    if state.amendments:
        since = "set aside" if is_set_aside(state.amendments[-1]) else "amended"
        ending = f"The test ended after {questions}, and its result has been {since} since."
        return [*_score_against_standard(design, outcome), ending]
    cause = closure if outcome.reason == "closed" else _plain_cause(design, outcome)
    ending = f"The test ended after {questions}, because {cause}."
    return [
        *_score_against_standard(design, outcome),
        ending,
        *_consequence(design, state, outcome),
    ]


def amendment(event: ResultAmended) -> str:
    """Say what an amendment did and why, in words that a candidate may be given."""
    was, label = (f"“{name}”" if name else "no result" for name in (event.was, event.label))
    if is_set_aside(event):
        did = "The result" + f", {was}," * bool(event.was) + " was set aside"
    elif was == label:
        stayed = f", and the result stayed {label}" if event.was else ""
        did = f"The score was worked out again{stayed}"
    else:
        did = f"The result was changed from {was} to {label}"
    return f"{did}. The reason given: “{event.note}”." if event.note else f"{did}."


def is_given_by_default(design: Design, state: State, outcome: Outcome | None) -> bool:
    """Whether the time-out rule gave the lowest category, whatever the answers were."""
    if outcome is None or outcome.category is None:
        return False
    return outcome.reason == "time-limit" and has_too_few(design, state)


def _score_against_standard(design: Design, outcome: Outcome) -> list[str]:
    if outcome.category is None or outcome.score is None:
        return []
    needs = [
        f"“{label}” needs {score_text(design, lowest)} or more"
        for label, lowest in zip(design.labels[1:], passing_scores(design), strict=True)
    ]
    nearest = needs[max(outcome.category - 1, 0) : outcome.category + 1]
    return [f"The score is {score_text(design, outcome.score)}, where {' and '.join(nearest)}."]


def _plain_cause(design: Design, outcome: Outcome) -> str:
    if outcome.reason in CAUSES:
        return CAUSES[outcome.reason]
    if design.stopping.target_se or outcome.reason == "precision":
        return "the score was then known as precisely as this exam requires"
    return "the answers were then enough to settle the result"


def _consequence(design: Design, state: State, outcome: Outcome) -> list[str]:
    """Say what the exam's rules make of a test that was cut short."""
    if outcome.reason not in ("time-limit", "pool-exhausted") or not design.cutscores:
        return []
    if outcome.reason == "time-limit" and design.time.at_limit == "no-category":
        return ["This exam gives no result to a test that runs out of time."]
    if outcome.reason == "time-limit" and state.clock.is_interrupted:
        return [
            "The testing service was interrupted during the test or shortly before it, so running "
            "out of time gives no result. The test can be taken up again."
        ]
    if outcome.category is None:
        return ["Too few questions had been answered for a fair result."]
    if is_given_by_default(design, state, outcome):
        return [
            "Too few questions had been answered. This exam's rules then give the lowest result, "
            "and a score to match it, whatever the answers were."
        ]
    return ["The result rests on the answers given by then."]


def closure(design: Design, before: State, time_ms: int) -> str:
    """Say why a session in the state `before` was closed. The log gives all three one reason."""
    due_ms, _ = deadline(design, before)
    if time_ms <= due_ms:
        return "the session was closed on request before the test could end"
    allowed = duration(before.clock.at(due_ms).idle_ms)
    if before.clock.is_running:
        return f"the session was abandoned, with no answer for over {allowed}"
    return f"the session was left paused for over {allowed}, and so was closed"


def has_too_few(design: Design, state: State) -> bool:
    """Whether a test that ran out of time has fewer answers than its time-out rule asks for."""
    return design.pool.count_scored(state.answers[0]) < (design.time.min_answers or 0)
