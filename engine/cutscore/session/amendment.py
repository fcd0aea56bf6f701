"""Decide an ended session again under adjustments: to see what would change, or to amend it.

The answers are taken in their recorded order, until the rule stops or they run out.
"""

from bisect import bisect
from typing import NamedTuple

from cutscore.compiler.plan import plan_for
from cutscore.design.design import Design
from cutscore.kernels.data import NONE, REASONS, StepState
from cutscore.session.stepping import first_ending, turn_ends
from cutscore.state import Adjustments, Ending, State
from cutscore_schemas.errors import ConflictError, CutscoreError
from cutscore_schemas.session.commands import AmendResult
from cutscore_schemas.session.events import Event, Reason, ResultAmended


class NeedsMoreError(ConflictError):
    """The amendment must come again, and say what becomes of one who needed more items."""


class Redecided(NamedTuple):
    ending: Ending  # forced, as at the greatest length, if it `needs_more`
    items: int  # how many of the answers it takes
    needs_more: bool = False


def amend(design: Design, state: State, command: AmendResult, nudge: float) -> list[Event]:
    """Return the event of an amendment, unless the result of record already rests on all of it."""
    if state.outcome is None:
        raise ConflictError("the session is still open, so it has no result to amend")
    adjustments = Adjustments.of(command)
    if (at := command.void_from) and not (command.set_aside and at == turn_start(state, at)):
        raise CutscoreError("only a result that is set aside goes back, and to the start of a turn")
    ending, answers, needs_more = redecide(design, state, adjustments, nudge)
    standing = state.amendments[-1].needs_more if state.amendments else None
    choice = (command.needs_more or standing) if needs_more else None
    if (adjustments, choice) == (state.adjustments, standing):
        return []
    if needs_more and choice is None:
        raise NeedsMoreError("the answers run out before the rule stops")
    if choice == "continue":
        ending = _set_aside(ending)
    found = dict(ending._asdict(), needs_more=choice, answers=answers, was=state.outcome.label)
    return [ResultAmended.model_validate(command.model_dump(exclude={"type"}) | found)]


def turn_start(state: State, position: int) -> int:
    """Return the position that begins the turn of an item that was issued."""
    position = min(max(position, 1), len(state.items))
    while position - 1 in state.joined:
        position -= 1
    return position


def redecide(
    design: Design, state: State, adjustments: Adjustments, nudge: float = 0.0
) -> Redecided:
    """Return the ending that a session's answers earn under these adjustments, and no others."""
    assert state.started and state.outcome
    answers = len(state.scores) + len(state.ahead)
    if adjustments.set_aside:  # its estimate still rests on the other corrections
        others = adjustments._replace(set_aside=False, void_from=0)
        corrected = redecide(design, state, others, nudge)
        return Redecided(_set_aside(corrected.ending), answers)
    shortest = plan_for(design, revision=state.started.revision).stopper.min_items
    logged, as_logged = state.unamended or (state.outcome, state.adjustments)
    state = state._replace(adjustments=adjustments)
    _check(design, state)
    if not answers or adjustments == as_logged:
        return Redecided(logged, answers)
    may_end = turn_ends(state, min(shortest, answers) - 1)
    last = _first_ending(design, state, may_end, nudge)
    if may_end[last.length - 1] and not last.turn_size:
        ending = _ending(design, last, last.category, REASONS[last.reason])
    elif logged.reason == "time-limit" and not state.clock.is_interrupted:
        ending = _ending(design, last, last.at_limit, logged.reason)
    elif logged.reason in ("time-limit", "closed"):
        ending = _ending(design, last, NONE, logged.reason)
    else:
        return Redecided(_ending(design, last, last.forced, "max-items"), last.length, True)
    return Redecided(ending, last.length)


def _check(design: Design, state: State) -> None:
    dropped, scores = state.adjustments.dropped, dict(state.adjustments.scores)
    if strangers := {*dropped, *scores}.difference(state.answers[0]):
        raise CutscoreError(f"the session has no answer to item {min(strangers)!r:.80}")
    for item, score in scores.items():
        design.pool.check_score(item, score)


def _first_ending(design: Design, state: State, may_end: bytes, nudge: float) -> StepState:
    """Return the first ending, or else the last step.

    Each step is taken with the withdrawals that the session then knew of, and no later ones.
    """
    path = State(state.started, *state.answers, swaps=state.swaps, panel=state.panel)
    path = path._replace(adjustments=state.adjustments._replace(scores=()))  # which it now has
    for length in dict.fromkeys(state.withdrawn_at):
        before = max(length - 1, 0)  # a withdrawal is recorded between an answer and its step
        earlier = may_end[:before].ljust(len(may_end), b"\0")
        if any(earlier) and (last := first_ending(design, path, earlier, nudge)).length < length:
            return last
        may_end = may_end[before:].rjust(len(may_end), b"\0")
        known = state.withdrawn_at[: bisect(state.withdrawn_at, length)]
        path = path._replace(withdrawn=state.withdrawn[: len(known)], withdrawn_at=known)
    return first_ending(design, path, may_end, nudge)


def _ending(design: Design, found: StepState, category: int, reason: Reason) -> Ending:
    theta, se = (found.theta, found.se) if found.answers else (None, None)
    if category == NONE:
        return Ending(None, None, reason, theta, se)
    return Ending(category, design.labels[category], reason, theta, se)


def _set_aside(ending: Ending) -> Ending:
    """Make an ending that of a closed session, which is what can be continued."""
    return ending._replace(category=None, label=None, reason="closed")
