"""Explain one session: its result, each item and answer, and what happened to its clock."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cutscore.appeals import choices, grounds, summary
from cutscore.audit.findings import Finding
from cutscore.design.design import Design
from cutscore.outcome import Outcome, design_of_record, outcome_of
from cutscore.records.sources import SessionSource
from cutscore.records.transcripts import Audited, started_of
from cutscore.session.stepping import candidates
from cutscore.state import INITIAL, State, evolve
from cutscore.wording import counted, duration, number, number_beside, significant, telling_digits
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.session.events import (
    ANY_SCOPE,
    OWN_SCOPE,
    ClockCorrected,
    EstimateUpdated,
    Event,
    ItemAdministered,
    ProctorEvent,
    ResponseRecorded,
    SessionContinued,
    SessionStarted,
)
from cutscore_schemas.stored.log import Head, head_after

INTERVAL_Z = 1.96
UNCONFIRMED = "This log fails audit, so its result cannot be confirmed."


class EstimateText(NamedTuple):
    """An estimate as text, with the digits to tell its side of each cutscore and bound."""

    theta: str = "–"
    se: str = "–"
    interval: str = "–"  # of 95%
    statistics: str = "–"
    bounds: str = "–"


@dataclass
class ExplainedItem:
    """One item that was issued. A turn has one estimate, which its last item carries."""

    issued: ItemAdministered
    why: str
    runner_up: tuple[str, float] | None  # the best item that was passed over, and its value
    answer: ResponseRecorded | None = None
    estimate: EstimateUpdated | None = None  # after its turn
    change: str = "nothing: it was not answered"

    @property
    def score(self) -> str:
        if self.answer is None:
            return "–"
        return "0 (skipped)" if self.answer.skipped else str(self.answer.score)

    @property
    def response(self) -> str | None:
        return self.answer.response if self.answer else None

    @property
    def took(self) -> str:
        """How long the answer took by the platform's own measure, if it gave one."""
        ms = self.answer.duration_ms if self.answer else None
        return "" if ms is None else duration(ms)

    @property
    def rival(self) -> str:
        return f"{self.runner_up[0]} ({significant(self.runner_up[1])})" if self.runner_up else "–"


class Moment(NamedTuple):
    """Something that stopped, started or added to the examinee's time."""

    time_ms: int
    what: str


class Explanation(NamedTuple):
    """All that the pages and the terminal show of one session."""

    design: Design  # as it stood when the test ended
    started: SessionStarted
    state: State  # after the last event
    last_ms: int  # the time of the log's own last event
    headline: str  # the result, in words that a candidate may be given
    summary: list[str]  # more such sentences: the score, the standard, and why the test ended
    decision: str  # with its grounds, in a sentence or two
    notes: list[str]  # on what was particular to this session
    items: list[ExplainedItem]
    timeline: list[Moment]
    outcome: Outcome | None  # if the session has ended, and passes audit
    standard: Design  # which the result of record is held to
    continued_as: tuple[str, ...] = ()  # the later sessions of its sitting, in order
    head: Head | None = None  # of the log


def explain_session(source: SessionSource, session: str) -> tuple[Finding, Explanation | None]:
    """Explain a session, and say where its sitting went on, which its own log cannot."""
    first, *later = source.sitting(session)
    finding, explanation = first.finding, explain_audited(first, source.designs)
    if explanation is None or not later:
        return finding, explanation
    ids = tuple(str(each.finding.session) for each in later)
    went_on = f"the sitting went on in session {ids[-1]}, {_result(later[-1])}"
    explanation = explanation._replace(
        decision=f"{explanation.decision} That ending was set aside: {went_on}.", continued_as=ids
    )
    if finding.verdict.is_sound:
        explanation = explanation._replace(
            headline="This test was taken up again, so its result is not here.",
            summary=[f"It went on in session {ids[-1]}."],
        )
    return finding, explanation


def _result(last: Audited) -> str:
    if last.state is None:
        return f"which fails audit ({last.finding.verdict})"
    if last.state.outcome is None:
        return "which is still open"
    label = last.state.outcome.label
    return "which ended with no category" if label is None else f"where the decision is “{label}”"


def explain_audited(audited: Audited, designs: Callable[[str], Design]) -> Explanation | None:
    """Explain one log, unless it is withheld or its design cannot be opened."""
    if audited.log is None:
        return None
    try:
        design = designs(started_of(audited.log.records[0]).design)
    except CutscoreError:  # its finding says why, or names a later revision
        return None
    explanation = explain_events(design, audited.events(), audited.finding.verdict.is_sound)
    return explanation._replace(head=head_after(audited.log.records))


def explain_events(design: Design, events: list[Event], is_sound: bool = True) -> Explanation:
    """Explain a session from its events.

    What is worked out and not recorded, such as the score, is left out if the log fails audit.
    """
    logged = state = INITIAL
    items = list[ExplainedItem]()
    turn: dict[int, ExplainedItem] = {}  # by position, the items that no estimate has counted
    closure = "the session was closed or abandoned before the test could end"
    for event in events:
        match event.type:
            case "ItemAdministered":
                # The rest of a turn comes with its first item, and is not ranked on its own.
                why, rival = choices.choice(design, event), None
                if is_sound and not turn:
                    why = f"{why} {choices.cost(design, state, event)}".rstrip()
                    best = candidates(design, state, 2).items()
                    rival = next((each for each in best if each[0] != event.item), None)
                turn[event.position] = ExplainedItem(event, why, rival)
                items.append(turn[event.position])
            case "ResponseRecorded" if event.position in turn:
                turn[event.position].answer = event
                turn[event.position].change = "nothing: its turn was not finished"
            case "EstimateUpdated":
                _credit([item for item in turn.values() if item.answer], state.estimate, event)
                turn = {at: item for at, item in turn.items() if not item.answer}
            case "SessionContinued" if event.void_from:
                items, turn = items[: event.void_from - 1], {}
            case "SessionEnded" if is_sound and event.reason == "closed":
                closure = summary.closure(design, state, event.time_ms)
        state = evolve(state, event)
        if not state.amendments:
            logged = state
    assert state.started
    outcome = outcome_of(design, state) if is_sound else None
    standard = design_of_record(design, state) if is_sound else design
    design = design_of_record(design, logged) if is_sound else design
    notes = grounds.score_notes(standard, state, outcome) if outcome else []
    notes += grounds.particulars(design, state)
    notes += [choices.PRICES] * bool(design.prices)
    decision = grounds.decision(design, logged, closure, state.amendments)
    return Explanation(
        design,
        state.started,
        state,
        events[-1 - len(state.amendments)].time_ms,
        summary.headline(standard, state, outcome) if is_sound else UNCONFIRMED,
        summary.summary(standard, state, outcome, closure) if is_sound else [],
        decision if is_sound else f"As recorded, and not confirmed: {decision}",
        notes,
        items,
        list(timeline(events)),
        outcome,
        standard,
    )


def figures(design: Design, estimate: EstimateUpdated | None) -> EstimateText:
    """Write out an estimate and the evidence that came with it."""
    if estimate is None:
        return EstimateText()
    theta, reach, statistics = estimate.theta, INTERVAL_Z * estimate.se, estimate.statistics
    low, high = (number_beside(end, design.cutscores) for end in (theta - reach, theta + reach))
    bounds = [bound for bound in (estimate.lower, estimate.upper) if bound is not None]
    digits = telling_digits(statistics, [*bounds, design.stopping.bounds(0).middle])
    return EstimateText(
        number_beside(theta, design.cutscores),
        number(estimate.se),
        f"{low} to {high}",
        ", ".join(number(statistic, digits) for statistic in statistics) or "–",
        " to ".join(number(bound, digits) for bound in bounds) or "–",
    )


def _credit(
    answered: list[ExplainedItem], before: EstimateUpdated | None, after: EstimateUpdated
) -> None:
    """Give a turn's estimate to its last item, and what it changed to the last that is scored."""
    scored = [item for item in answered if item.issued.role != "pretest"]
    for item in answered:
        item.change = "nothing: it is not scored"
    for item in scored:
        is_last = item is scored[-1]
        item.change = choices.change(before, after) if is_last else "counted with its turn"
    if answered:
        answered[-1].estimate = after


def timeline(events: Sequence[Event]) -> Iterator[Moment]:
    """Yield each event that stopped, started or added to the examinee's time."""
    state, corrected_ms, break_ms = INITIAL, 0, 0
    paused: dict[str, tuple[int, int]] = {}  # by scope: when, and all that was given back by then

    def length_of_pause(scope: str, until_ms: int) -> str:
        since_ms, before_ms = paused[scope]
        apart = ", apart from the time given back" if corrected_ms > before_ms else ""
        return f"a pause of {duration(until_ms - since_ms - corrected_ms + before_ms)}{apart}"

    for event in events:
        what, after_it = "", evolve(state, event)
        match event.type:
            case "ClockCorrected":
                what, corrected_ms = _correction(state, event), corrected_ms + event.ms
            case "BreakStarted":
                after, break_ms = counted(event.after_items, "item"), event.ms
                what = f"A break of up to {duration(break_ms)} began, after {after}."
            case "BreakEnded":
                taken_ms = break_ms - state.clock.at(event.time_ms).break_ms
                what = f"The break was ended early, after {duration(taken_ms)}."
            case "SessionPaused" if event.scope not in state.pauses:
                what = f"Paused{_along_with(event.scope)} by {event.by}."
                paused[event.scope] = event.time_ms, corrected_ms
            case "SessionResumed" if ended := [s for s in state.pauses if s not in after_it.pauses]:
                length = length_of_pause(ended[0], event.time_ms)
                what = f"Resumed{_along_with(event.scope)} by {event.by} after {length}."
                what += " Another pause went on." * bool(after_it.pauses)
            case "SessionPaused" | "SessionResumed" if event.note:
                what = f"{event.by} sent a command that changed nothing."
            case "TimeExtended" if event.extra_ms < 0:
                what = f"{event.by} took back {duration(-event.extra_ms)} of the time added."
            case "TimeExtended":
                added = duration(event.extra_ms)
                what = f"Extended{_along_with(event.scope)} by {event.by}, who added {added}."
            case "SessionContinued":
                what = _continued(state, event)
            case "Classified" | "SessionEnded" if state.pauses:
                what = f"Ended after {length_of_pause(state.pauses[0], event.time_ms)}."
        if what:
            note = event.note if isinstance(event, ProctorEvent) else None
            yield Moment(event.time_ms, f"{what} Note: “{note}”" if note else what)
        state = after_it


def _along_with(scope: str) -> str:
    return "" if scope in (OWN_SCOPE, ANY_SCOPE) else f" with the rest of its {scope}"


def _correction(state: State, event: ClockCorrected) -> str:
    downtime_ms = min(event.downtime_ms - state.clock.downtime_ms, event.ms)
    waited_ms, said = event.ms + event.earlier_ms - downtime_ms, []
    if downtime_ms < 0:
        jump = duration(-downtime_ms)
        said.append(f"The service's clock jumped back by {jump}, which cost no time.")
    elif downtime_ms:
        cause = "an outage or a jump of the service's clock"
        said.append(f"{duration(downtime_ms)} was given back, after {cause}.")
    if waited_ms > 0:
        said.append(f"{duration(waited_ms)} of waiting for the service was given back.")
    if event.interrupted and not said:
        said.append(
            "A part of the service had failed or been restarted since the last answer, or its "
            "store had been restored."
        )
    return " ".join(said)


def _continued(state: State, event: SessionContinued) -> str:
    added = f", who added {duration(event.extra_ms)}" if event.extra_ms else ""
    reason = f" ({state.outcome.reason})" if state.outcome and not state.amendments else ""
    void = (
        f" The answers from item {event.void_from} on were left out, and the "
        f"{duration(event.void_ms)} that they took was given back."
    )
    return (
        f"Continued by {event.by}{added}. The events up to here are those of session "
        f"{event.previous}, whose head is {event.head}. Its ending{reason} was set aside."
    ) + void * bool(event.void_from)
