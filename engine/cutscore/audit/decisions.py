"""Decide a session again from its recorded inputs, and compare. No rule is restated here.

The state is always folded from the recorded events, so one near-tie does not send the rest of
the comparison down another path.
"""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from math import isclose
from typing import Any, NamedTuple

from pydantic import ValidationError

from cutscore.reducer import command_behind, decide
from cutscore.state import INITIAL, State, replay
from cutscore.stepping import candidates
from cutscore_schemas.commands import Command
from cutscore_schemas.design import Design
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.events import (
    Classified,
    Event,
    ItemAdministered,
    SessionEnded,
)

TOLERANCE = 1e-4
TURN_ENDS = (ItemAdministered, Classified, SessionEnded)


class Comparison(NamedTuple):
    near_ties: int
    event: int | None = None  # the first that differs, from 1
    difference: str = ""


def decide_again(design: Design, events: Sequence[Event]) -> Comparison:
    state, done, near_ties = INITIAL, 0, 0
    for recorded in turns(events):
        try:
            if (command := command_behind(recorded)) is None:
                return Comparison(near_ties, done + 1, f"no command causes {_brief(recorded[0])}")
            recomputed = decide(design, state, command)
        except (CutscoreError, ValidationError) as refusal:
            cause = refusal if isinstance(refusal, CutscoreError) else "its values are out of range"
            return Comparison(near_ties, done + 1, f"{recorded[0].type} is refused: {cause}")
        if recomputed != recorded and (difference := _first_difference(recorded, recomputed)):
            if not _is_near_tie(design, state, command, recorded):
                return Comparison(near_ties, done + difference[0], difference[1])
            near_ties += 1
        state, done = replay(recorded, state), done + len(recorded)
    return Comparison(near_ties)


def turns(events: Sequence[Event]) -> Iterator[list[Event]]:
    """The events of each command in turn."""
    turn = []
    for event in events:
        turn.append(event)
        if type(event) in TURN_ENDS:
            yield turn
            turn = []
    if turn:
        yield turn


def _is_near_tie(design: Design, state: State, command: Command, recorded: list[Event]) -> bool:
    """Whether a statistic or an item's value, moved by the tolerance, gives what is recorded."""
    for nudge in (0.0, TOLERANCE, -TOLERANCE):
        recomputed = decide(design, state, command, nudge)
        if not recomputed or _first_difference(recorded[:-1], recomputed[:-1]):
            continue
        given, due = recorded[-1], recomputed[-1]
        if isinstance(given, ItemAdministered) and isinstance(due, ItemAdministered):
            values = candidates(design, replay(recorded[:-1], state), len(design.bank), nudge)
            value, best = values.get(given.item), values.get(due.item)
            if value is not None and best is not None and isclose(value, best, rel_tol=TOLERANCE):
                due = due.model_copy(update={"item": given.item, "criterion": value})
        if not _contrast(given, due):
            return True
    return False


def _first_difference(recorded: list[Event], recomputed: list[Event]) -> tuple[int, str] | None:
    for place, (given, due) in enumerate(zip_longest(recorded, recomputed), 1):
        if contrast := _contrast(given, due):
            return place, contrast
    return None


def _contrast(recorded: Event | None, recomputed: Event | None) -> str:
    """Empty if the two agree within the tolerance."""
    if recorded is None or recomputed is None or recorded.type != recomputed.type:
        return f"recorded {_brief(recorded)}, recomputed {_brief(recomputed)}"
    given, due = vars(recorded), vars(recomputed)
    if not (names := [name for name in given if not _agree(given[name], due[name])]):
        return ""
    return (
        f"{recorded.type}: recorded {_fields(recorded, names)}, "
        f"recomputed {_fields(recomputed, names)}"
    )


def _agree(given: Any, due: Any) -> bool:
    if isinstance(given, float) and isinstance(due, float):
        return isclose(given, due, rel_tol=TOLERANCE, abs_tol=TOLERANCE)
    if isinstance(given, tuple) and isinstance(due, tuple):
        return len(given) == len(due) and all(map(_agree, given, due))
    return bool(given == due)


def _brief(event: Event | None) -> str:
    if event is None:
        return "nothing"
    names = [name for name in ("item", "label", "reason") if hasattr(event, name)]
    return f"{event.type} {_fields(event, names)}".rstrip()


def _fields(event: Event, names: list[str]) -> str:
    return " ".join(f"{name}={getattr(event, name)!r:.80}" for name in names)
