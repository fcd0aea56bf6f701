"""Explain one session, or rescore many under a correction, and return what is found as data."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from cutscore.appeals.corrections import CHANGE, COLUMNS, Rescoring, Row
from cutscore.appeals.explanation import ExplainedItem, Explanation, explain_session
from cutscore.appeals.rescoring import EVERYONE, Change, Correction, Span
from cutscore.arguments import (
    FileName,
    OneOrMany,
    advice_as_keywords,
    file_errors,
    file_or_table,
    file_path,
    listed,
    milliseconds,
)
from cutscore.audit.findings import Finding
from cutscore.audit.seals import PublicKeys, Receipts
from cutscore.design.design import Design
from cutscore.files.answers.corrections import read_scores
from cutscore.files.csv_writer import write_rows
from cutscore.files.disk import refuse_overwriting, refuse_read_only
from cutscore.outcome import time_taken
from cutscore.public.banks import load_bank
from cutscore.public.results import TabularResult, first_findings
from cutscore.records.archives import as_source
from cutscore.records.sources import SessionSource, name_or_digest
from cutscore.reports.explanation import candidate_page, explanation_page, heading_lines
from cutscore.table import Table
from cutscore.wording import timestamp
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.errors import CutscoreError, Setting, joined
from cutscore_schemas.validation import expect, whole_number

FaultTime = str | date | Mapping[str, str | date] | None  # for all items, or for each

CorrectedScores = FileName | Mapping[Any, int] | Any


class ExplainResult(TabularResult):
    """What `explain` found.

    Attributes:
        verdict: The audit's verdict on the session, such as "verified".
        is_sound: Whether the session passed audit. If not, what is shown is only what the log
            records.
        decision: The decision and its grounds, in a sentence or two.
        outcome: The outcome of record, for a session that has ended and passes audit.
        continued_as: The sessions in the same source that went on from this one. The last has the
            result.
        notes: What set the session apart, and why its score is not what θ gives, if it is not.
        used_ms: The time that the examinee used, up to the last event.
        allowed_ms: The time allowed, with all that was added; None if the design has no limit.
        timeline: A row for each break, pause, extension, continuation and stretch of time given
            back.
        amendments: A row for each amendment: `time`, `by`, `note`, the label as it `was`, and
            `label`.
    """

    def __init__(self, finding: Finding, it: Explanation | None) -> None:
        self.finding, self.explanation = finding, it  # None if the log is altered or unreadable
        self.verdict, self.is_sound = finding.verdict, finding.verdict.is_sound
        self.decision = it.decision if it else None
        self.outcome = it.outcome if it else None
        self.continued_as, self.notes = (it.continued_as, it.notes) if it else ((), [])
        times: Sequence[int | None] = time_taken(it.design, it.state) if it else (None, None)
        self.used_ms, self.allowed_ms = times
        moments, history = (it.timeline, it.state.history) if it else ([], ())
        self.timeline = _texts(("time", "what"), ((timestamp(ms), what) for ms, what in moments))
        changes = ((timestamp(e.time_ms), e.by, e.note, e.was, e.label) for e in history)
        self.amendments = _texts(("time", "by", "note", "was", "label"), changes)

    @cached_property
    def items(self) -> Table:
        """A row for each item issued. Several cutscores add `statistic_2` and so on."""
        it = self.explanation
        count = len(it.design.cutscores) if it else 0
        statistics = [f"statistic_{k + 1}" if k else "statistic" for k in range(count)]
        types = {"position": int, "item": object, "score": float, "skipped": bool}
        types |= dict.fromkeys(("theta", "se", *statistics, "lower", "upper"), float)
        types |= {"why": object, "runner_up": object, "runner_up_value": float, "change": object}
        types |= {"duration_ms": float, "response": object}
        rows = (_item_fields(item, statistics) for item in (it.items if it else ()))
        return Table.typed(types, (map(row.get, types) for row in rows))

    def page(self) -> str:
        """Return the printable HTML page, with charts, that `cutscore explain --html` writes."""
        return explanation_page(self.finding, self.explanation)

    def candidate_page(self) -> str:
        """Return the page for the candidate: no item is named, and no result that fails audit."""
        return candidate_page(self.finding, self.explanation)

    def _summary(self) -> str:
        return "\n".join(heading_lines(self.finding, self.explanation))

    def _table(self) -> Table:
        return self.items


def _texts(names: Iterable[str], rows: Iterable[Row]) -> Table:
    return Table.typed(dict.fromkeys(names, object), rows)


def _item_fields(item: ExplainedItem, statistics: list[str]) -> dict[str, Any]:
    fields: dict[str, Any] = {"why": item.why, "change": item.change}
    fields |= zip(("runner_up", "runner_up_value"), item.runner_up or (), strict=False)
    for event in filter(None, (item.estimate, item.answer, item.issued)):
        fields |= vars(event)
    return fields | dict(zip(statistics, fields.get("statistics", ()), strict=False))


def explain(
    path: OneOrMany[FileName] | SessionSource,
    session: str,
    public_key: PublicKeys = None,
    receipts: Receipts = None,
) -> ExplainResult:
    """Audit one session, and show how each item and answer led to its decision.

    Args:
        path: A file that `cutscore export` or `cutscore archive` wrote, or a list of them.
        session: The session's id, as in the `session` column of `audit_export(path).sessions`.
        public_key: A PEM file of keys to trust, or a list of them.
        receipts: A JSON or JSON Lines file of receipts, a receipt as a dict, or a list of either.

    Returns:
        An `ExplainResult`. For an altered log it has the verdict and nothing else.

    Raises:
        CutscoreError: If a file is missing or of the wrong kind, or there is no such session.
    """
    expect(str, session, "give one session's id; cutscore.audit_export lists them")
    return ExplainResult(*explain_session(as_source(path, public_key, receipts), session))


@dataclass(frozen=True, repr=False)
class RescoreResult(TabularResult):
    """What `rescore` found.

    Attributes:
        sessions: A row for each ended session that passed audit and was not continued.
        counts: The number of sessions, by what the correction does or why they are left out.
        faults: The findings on the sessions that failed audit, and on a damaged export.
        is_sound: Whether there was no fault, so that no ended session was left out.
        unmarked: The session and item of each answer that `correct` could not mark, for want of a
            response.
    """

    sessions: Table
    counts: dict[str, int]
    faults: list[Finding]
    is_sound: bool
    summary: str
    unmarked: list[tuple[str, str]]

    @property
    def changed(self) -> Table:
        """The sessions whose decision changes, or that would have needed more items."""
        return self.sessions[np.flatnonzero(self.sessions["change"] != Change.SAME.value)]

    def _summary(self) -> str:
        return "\n".join([*first_findings(self.faults), self.summary])

    def _table(self) -> Table:
        return self.sessions


@advice_as_keywords()
def rescore(
    path: OneOrMany[FileName] | SessionSource,
    *,
    correct: Mapping[str, OneOrMany[str]] | None = None,
    drop: OneOrMany[str] = None,
    scores: CorrectedScores | None = None,
    columns: Mapping[str, str] | None = None,
    bank: FileName | Bank | Any = None,
    D: float | None = None,
    cutscores: OneOrMany[float] = None,
    passing_scores: OneOrMany[float] = None,
    since: FaultTime = None,
    before: FaultTime = None,
    design: str | Design | None = None,
    public_key: PublicKeys = None,
    out: FileName | None = None,
    changed_only: bool = False,
    on_fault: Callable[[Finding], object] | None = None,
) -> RescoreResult:
    """Work out whose decision a correction would change. Corrections combine, and no log changes.

    Args:
        path: A file that `cutscore export` or `cutscore archive` wrote, or a list of them.
        correct: By item, the response that is right, or a list of them, as in `{"I314": "B"}`.
        drop: The id of an item that should score nothing, or a list of them.
        scores: Corrected scores: a file or a data frame with the columns session, item and score;
            or a dict whose keys are `(session, item)`, or an item for all who answered it.
        columns: Which columns of `scores` those are, as in `{"score": "new_score"}`.
        bank: New parameters for any of the items: a bank, or anything that `load_bank` reads.
        D: The scaling constant of `bank`.
        cutscores: Another cutscore on θ, or a list for a design that has several.
        passing_scores: The same, but on the design's reporting scale.
        since: Leave alone the answers given, and the sessions ended, before this time. Or a
            time for each item that has its own, as in `{"I314": "2026-06-01"}`.
        before: Likewise, the answers given and the sessions begun from this time on.
        design: Take only the sessions of this version of a design, or of this name or hash.
        public_key: A PEM file of keys to trust, or a list of them.
        out: A CSV file to write, with a row for every session.
        changed_only: Keep no row for a session whose decision stands, to save memory.
        on_fault: Called with each fault as it is found. The result then does not keep them.

    Returns:
        A `RescoreResult`. A session that fails audit is left out, so check `is_sound`.

    Raises:
        CutscoreError: If a file is missing or of the wrong kind, or a correction matches nothing.
    """
    keys, csv = listed(public_key), None if out is None else file_path(out, "out")
    if csv:
        inputs = [*listed(path), scores, bank, *keys]
        refuse_overwriting([csv], [Path(n) for n in inputs if isinstance(n, str | PathLike)])
        refuse_read_only(csv)
    faults, kept = list[Finding](), list[Row]()
    given = correct, drop, scores, columns, bank, D, cutscores, passing_scores, since, before
    rescoring = Rescoring(read_correction(*given), on_fault or faults.append)
    name, source = None if design is None else name_or_digest(design), as_source(path, keys)

    def rows() -> Iterator[Row]:
        for row in rescoring.rows(source, name):
            if not changed_only or row[CHANGE] != Change.SAME:
                kept.append(row)
            yield row

    if csv:
        with file_errors():
            write_rows(csv, list(COLUMNS), rows())
    else:
        deque(rows(), maxlen=0)
    found = dict(rescoring.counts), faults, rescoring.is_sound, str(rescoring), rescoring.unmarked
    return RescoreResult(Table.typed(COLUMNS, kept), *found)


def _numbers(given: object, argument: str) -> tuple[float, ...]:
    for value in (values := listed(given)):
        if not isinstance(value, Real) or isinstance(value, bool):
            raise CutscoreError(f"{argument}: expected a number for each, got {value!r:.60}")
    return tuple(map(float, values))


def read_correction(
    correct: Any,
    drop: Any,
    scores: Any,
    columns: Mapping[str, str] | None,
    bank: Any,
    D: float | None,
    cutscores: Any,
    passing_scores: Any,
    since: FaultTime,
    before: FaultTime,
    set_aside: bool = False,
    undo: bool = False,
) -> Correction:
    """Check and read the corrections that `rescore` and the command `amend` take."""
    thetas, passing = _numbers(cutscores, "cutscores"), _numbers(passing_scores, "passing_scores")
    items, keys = listed(drop), _right_responses(correct or {})
    if not (items or keys or thetas or passing or set_aside) and scores is None and bank is None:
        kinds = "correct", "drop", "scores", "bank", "cutscores", "passing_scores"
        raise CutscoreError("name a correction: ", joined(" or ", (Setting(k, ...) for k in kinds)))
    if thetas and passing:
        raise CutscoreError("give cutscores or passing scores, not both")
    for item in items:
        expect(str, item, "give each id to drop as text")
    corrected = {} if scores is None else _corrected_scores(scores, columns)
    span, spans = _spans(since, before)
    if set_aside and (spans or before):
        raise CutscoreError("a result is set aside from one time on: give only that, as since")
    what = frozenset(items), corrected, _new_bank(bank, D), thetas, keys, set_aside, undo
    correction = Correction(*what, span, spans, passing)
    if strangers := sorted(map(str, spans.keys() - correction.items)):
        raise CutscoreError(f"{strangers[0]!r:.80} is given a time, but no correction")
    return correction


def _spans(since: FaultTime, before: FaultTime) -> tuple[Span, dict[str, Span]]:
    """Return the span of a whole correction, and that of each item that has a time of its own."""

    def span(item: str) -> Span:
        first, last = (t.get(item) if isinstance(t, Mapping) else t for t in (since, before))
        since_ms, before_ms = milliseconds(first, "since") or 0, milliseconds(last, "before")
        if before_ms is not None and before_ms <= since_ms:
            raise CutscoreError(f"before must be later than since{f', for {item}' * bool(item)}")
        return Span(since_ms) if before_ms is None else Span(since_ms, before_ms)

    items = (item for times in (since, before) if isinstance(times, Mapping) for item in times)
    return span(""), {item: span(item) for item in items}


def _right_responses(correct: Any) -> dict[str, frozenset[str]]:
    expect(Mapping, correct, 'give the right response by item, as in {"I314": "B"}')
    keys = {item: listed(right) for item, right in correct.items()}
    for item, right in keys.items():
        if not right or not all(isinstance(text, str) and text for text in (item, *right)):
            raise CutscoreError(f"correct: give {item!r:.80} and its right responses as text")
    return {item: frozenset(right) for item, right in keys.items()}


def _new_bank(bank: Any, D: float | None) -> Bank | None:
    if isinstance(bank, Bank) and D not in (None, bank.D):
        raise CutscoreError(f"D: this bank was loaded with D = {bank.D:g}; leave D out")
    try:
        return bank if bank is None or isinstance(bank, Bank) else load_bank(bank, D=D)
    except CutscoreError as error:
        raise CutscoreError(
            error.message,
            "\nRescoring takes only D. For any other setting, first convert the bank with "
            "`cutscore bank FILE --out clean.csv`",
        ) from None


def _corrected_scores(
    scores: CorrectedScores, columns: Mapping[str, str] | None
) -> dict[tuple[str, str], int]:
    if isinstance(scores, str | PathLike) or hasattr(scores, "columns"):
        read = read_scores(file_or_table(scores, "scores"), columns)
        return {(session or EVERYONE, item): score for (session, item), score in read.items()}
    if not isinstance(scores, Mapping) or not scores:
        raise CutscoreError("scores: expected a file, a table or a dict like {(session, item): 1}")
    corrected = {}
    for key, given in scores.items():
        match key:
            case str(item):
                answer = EVERYONE, item
            case (str(session), str(item)) if session:
                answer = session, item
            case _:
                raise CutscoreError(f"scores: {key!r:.80} is neither an item nor (session, item)")
        if (score := whole_number(given, f"the score of {key!r:.80}")) < 0:
            raise CutscoreError(f"scores: the score of {key!r:.80} is below 0")
        corrected[answer] = score
    return corrected
