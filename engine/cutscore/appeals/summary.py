"""The result in sentences for the candidate, which name no item and no θ."""

from cutscore.design.design import Design
from cutscore.outcome import (
    Outcome,
    is_by_default,
    is_set_aside,
    shown_score,
    standards_text,
    was_set_aside,
)
from cutscore.session.clock import deadline
from cutscore.state import State
from cutscore.wording import counted, duration
from cutscore_schemas.session.events import Reason, ResultAmended

NO_RESULT = {"time-limit": "time ran out", "closed": "closed early"}
CAUSES = {
    "time-limit": "the time ran out",
    "pool-exhausted": "no question was left to ask",
    "max-items": "the greatest length was reached",
    "min-information": "no question that was left could have added much to what the answers showed",
    "precision": "the score was then known as precisely as this exam requires",
    "rule": "the answers were then enough to settle the result",
}


def headline(design: Design, state: State, outcome: Outcome | None) -> str:
    """Give the result in a few words, and its reason if that is not the answers."""
    if outcome is None:
        return "There is no result yet."
    if outcome.label is not None:
        why = ", because too few questions were answered in the time allowed"
        return f"The result is “{outcome.label}”{why * is_by_default(design, state, outcome)}."
    if score := shown_score(design, state):
        return f"The score is {score}."
    return "This test has no result."


def in_brief(design: Design, state: State) -> str:
    """Give the result for a list, with its reason if that is not the answers."""
    if (ending := state.outcome) is None:
        return ""
    if ending.label:
        why = " (too few answers in the time)"
        return ending.label + why * is_by_default(design, state, ending)
    if was_set_aside(state):
        return "no result (set aside)"
    why = NO_RESULT.get(ending.reason, "cut short")
    return "scored" if shown_score(design, state) else f"no result ({why})"


def summary(design: Design, state: State, outcome: Outcome | None, closure: str) -> list[str]:
    """Say how the score stands to the standard, and why the test ended when it did."""
    questions = counted(len(state.answers[0]), "question")
    if outcome is None:
        return [f"The test is not over, with {questions} answered so far."]
    if was_set_aside(state):
        return [f"The test ended after {questions}, and its result has been set aside since."]
    # An amendment can change the reason that is recorded, but not why the test stopped.
    why = f"because {cause(design, outcome.reason, closure)}"
    why = "and its result has been amended since" if state.amendments else why
    return [
        *_score_against_standard(design, state, outcome),
        f"The test ended after {questions}, {why}.",
        *_consequence(design, state, outcome),
        *(f"It was taken up again from session {first}." for first in state.earlier_sessions[:1]),
    ]


def cause(design: Design, reason: Reason, closure: str) -> str:
    """Say why a test ended, to follow "because"."""
    reason = "precision" if is_precise(design, reason) else reason
    return closure if reason == "closed" else CAUSES[reason]


def is_precise(design: Design, reason: Reason) -> bool:
    """Whether a test ended because its standard error had met a target."""
    return reason == "precision" or (reason == "rule" and bool(design.stopping.target_se))


def closure(design: Design, before: State, time_ms: int) -> str:
    """Say why a session in the state `before` was closed. The log gives all three one reason."""
    due_ms, _ = deadline(design, before)
    if time_ms <= due_ms:
        return "the session was closed on request"
    allowed = duration(before.clock.at(due_ms).idle_ms)
    if before.clock.is_running:
        return f"the session was abandoned, with no answer for over {allowed}"
    return f"the session was left paused for over {allowed}, and so was closed"


def amendment(event: ResultAmended) -> str:
    """Say what an amendment did and why, in words that a candidate may be given."""
    was, label = (f"“{name}”" if name else "no result" for name in (event.was, event.label))
    if is_set_aside(event):
        did = "The result" + f", {was}," * bool(event.was) + " was set aside"
        did += f", with the answers from question {event.void_from} on" * bool(event.void_from)
    elif was == label:
        stayed = f", and the result stayed {label}" if event.was else ""
        did = f"The answers were scored again{stayed}"
    else:
        did = f"The result was changed from {was} to {label}"
    return f"{did}. The reason given: “{event.note}”." if event.note else f"{did}."


def _score_against_standard(design: Design, state: State, outcome: Outcome) -> list[str]:
    if outcome.category is None or not (score := shown_score(design, state)):
        return []
    needs = [
        f"“{label}” needs {lowest} or more" for label, lowest in standards_text(design).items()
    ]
    nearest = needs[max(outcome.category - 1, 0) : outcome.category + 1]
    return [f"The score is {score}, where {' and '.join(nearest)}."]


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
    if is_by_default(design, state, outcome):
        needed = counted(design.time.min_answers or 0, "scored question")
        return [
            f"This exam needs answers to {needed}. With fewer, its rules give the lowest result "
            "and no score, however good the answers were."
        ]
    return ["The result rests on the answers given by then."]
