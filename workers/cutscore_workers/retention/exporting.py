"""Write sessions out: as an export that can be audited, as events, or as results."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from cutscore.audit.seals import Signer
from cutscore.design.design import Design
from cutscore.files.csv_writer import write_rows
from cutscore.outcome import outcome_of, time_taken
from cutscore.records.exports import ExportWriter, StoredDesigns
from cutscore.state import State
from cutscore.wording import timestamp
from cutscore_schemas.design.constraints import MINUTE_MS
from cutscore_schemas.session.events import Event
from cutscore_schemas.stored.log import StoredLog
from cutscore_workers.clock import now_ms

# A column for each result, not for each area, so that sessions of any designs share one header.
AREA_COLUMNS = {
    "below": "areas_below",
    "near": "areas_near",
    "above": "areas_above",
    None: "areas_too_few",
}
RESULT_COLUMNS = (
    *("session", "reference", "design", "design_hash", "started", "ended", "answers"),
    *("category", "label", "reason", "theta", "se", "score", *AREA_COLUMNS.values()),
    *("used_minutes", "allowed_minutes", "continues"),
)
AMENDMENT_COLUMNS = ("first_label", "amendments")


def write_export(
    file: BinaryIO, logs: Iterable[StoredLog], designs: StoredDesigns, signer: Signer | None
) -> int:
    """Write an export that can be audited, dated now, and return the number of sessions."""
    return ExportWriter(file, designs).write(logs, signer, now_ms())


def write_events(file: BinaryIO, sessions: Iterable[tuple[str, Sequence[Event]]]) -> int:
    """Write JSON Lines, an event to a line, and return the number of sessions."""
    count = 0
    for session, events in sessions:
        count += 1
        for number, event in enumerate(events, 1):
            line = {"session": session, "event": number, **event.model_dump()}
            file.write(json.dumps(line).encode() + b"\n")
    return count


def write_results(
    path: Path, states: Iterable[State], designs: Callable[[str], Design], has_amended: bool = False
) -> int:
    """Write CSV, a row for each session with its result of record, and return their number."""
    count = 0

    def rows() -> Iterator[tuple[Any, ...]]:
        nonlocal count
        for state in states:
            count += 1
            yield _result_row(state, designs) + (_history(state) if has_amended else ())

    write_rows(path, RESULT_COLUMNS + AMENDMENT_COLUMNS * has_amended, rows())
    return count


def _history(state: State) -> tuple[str | None, str]:
    label = state.outcome.label if state.outcome else None
    # Our own words are ASCII, or the file would gain a byte-order mark with its first amendment.
    said = (
        f"{timestamp(a.time_ms)}, {a.by}: {a.was or 'none'} -> {a.label or 'none'}: {a.note}"
        for a in state.history
    )
    return state.history[0].was if state.history else label, " | ".join(said)


def _result_row(state: State, designs: Callable[[str], Design]) -> tuple[Any, ...]:
    started = state.started
    assert started
    design = designs(started.design)
    outcome = outcome_of(design, state)
    areas = outcome.areas if outcome else ()
    return (
        *(started.session, started.reference, design.name, started.design),
        timestamp(started.time_ms),
        timestamp(state.clock.time_ms) if outcome else None,
        len(state.answers[0]),
        *(state.outcome or [None] * 5),
        outcome.score if outcome else None,
        *(
            "; ".join(f"{area} ({items})" for area, items, result in areas if result == column)
            for column in AREA_COLUMNS
        ),
        *(None if ms is None else round(ms / MINUTE_MS, 2) for ms in time_taken(design, state)),
        next(iter(state.earlier_sessions), None),
    )
