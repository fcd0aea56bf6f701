"""`cutscore rescore`, which tries a correction, and `cutscore amend`, which makes it."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from cutscore.files.disk import refuse_overwriting
from cutscore.wording import counted, printable
from cutscore_schemas.errors import CutscoreError
from cutscore_workers.cli.options import (
    AuditWorkers,
    By,
    DesignName,
    KeyedStoreOptions,
    Sessions,
    SourceOptions,
    advice_as_options,
    login_name,
    require_csv_name,
)
from cutscore_workers.cli.terminal import DIFFERENCE_FOUND, say

if TYPE_CHECKING:
    from cutscore_workers.store.store import Store


@dataclass
class CorrectionOptions:
    """What was wrong, and when."""

    correct: Annotated[
        list[str] | None,
        typer.Option(metavar="ITEM=B", help="Mark it again with this key or keys, as in I7=B,C."),
    ] = None
    drop: Annotated[
        list[str] | None,
        typer.Option(metavar="ITEM", help="Leave it unscored. Repeat for several."),
    ] = None
    scores: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Corrected scores: session, item, score.")
    ] = None
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="ROLE=NAME", help="A column of --scores: session, item or score."),
    ] = None
    bank: Annotated[
        Path | None, typer.Option(metavar="FILE", help="New parameters for any of the items.")
    ] = None
    D: Annotated[float | None, typer.Option("--D", help="The scaling constant of --bank.")] = None
    cutscore: Annotated[
        list[float] | None, typer.Option(metavar="THETA", help="Repeat for each cutscore.")
    ] = None
    passing_score: Annotated[
        list[float] | None,
        typer.Option(metavar="SCORE", help="A cutscore on the design's scale, in place of a θ."),
    ] = None
    since: Annotated[
        list[str] | None,
        typer.Option(metavar="[ITEM=]TIME", help="Only answers from then on (UTC); repeatable."),
    ] = None
    before: Annotated[
        list[str] | None,
        typer.Option(metavar="[ITEM=]TIME", help="Only answers before then (UTC); repeatable."),
    ] = None

    def as_keywords(self) -> dict[str, Any]:
        """Return the correction as `cutscore.rescore` takes it."""
        return {
            "correct": _right_responses(self.correct),
            "drop": self.drop,
            "scores": self.scores,
            "columns": dict(text.partition("=")[::2] for text in self.column or ()),
            "bank": self.bank,
            "D": self.D,
            "cutscores": self.cutscore,
            "passing_scores": self.passing_score,
            "since": _times(self.since, "--since"),
            "before": _times(self.before, "--before"),
        }


def rescore(
    at: SourceOptions,
    correction: CorrectionOptions,
    out: Annotated[
        Path | None, typer.Option(metavar="CSV", help="Write a row for every session.")
    ] = None,
    design: DesignName = None,
    workers: AuditWorkers = None,
) -> None:
    """List whose decision a correction would change, and who would have needed more items."""
    from cutscore import rescore
    from cutscore_workers.cli.appeals import rescored_line
    from cutscore_workers.sources import StoreSource

    require_csv_name(out)
    refuse_overwriting([out], at.inputs)
    with advice_as_options(), at.open_source(workers=workers) as source:
        if isinstance(source, StoreSource):
            _name_archives(source.store, "Rescore")
        asked = correction.as_keywords()
        result = rescore(source, **asked, design=design, out=out, changed_only=True, on_fault=print)
    print(*map(rescored_line, result.sessions), result.summary, sep="\n")
    if not result.is_sound:
        raise typer.Exit(DIFFERENCE_FOUND)


def amend(
    at: KeyedStoreOptions,
    note: Annotated[str, typer.Option(metavar="TEXT", help="Why. The candidate is shown it.")],
    correction: CorrectionOptions,
    set_aside: Annotated[
        bool, typer.Option("--set-aside", help="Void each --session, to go on from --since.")
    ] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Take these corrections back.")] = False,
    design: DesignName = None,
    session: Sessions = None,
    needs_more: Annotated[
        Literal["decide", "continue"] | None,
        typer.Option(help="For those who would have needed more items."),
    ] = None,
    allow_lower: Annotated[bool, typer.Option("--allow-lower", help="Take passes away.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what it would do.")] = False,
    yes: Annotated[
        bool, typer.Option("--yes", help="Do not ask first, even on a terminal.")
    ] = False,
    by: By = None,
    file: Annotated[
        Path | None, typer.Option(metavar="ARCHIVE", help="Amend the sessions in this archive.")
    ] = None,
    workers: AuditWorkers = None,
) -> None:
    """Make a correction's outcomes the results of record, each in a signed amendment."""
    from cutscore.appeals.corrections import Rescoring
    from cutscore.public.appeals import read_correction
    from cutscore.records.archives import note_path
    from cutscore.records.exports import ExportFile
    from cutscore.records.sources import SessionFilter
    from cutscore_schemas.session.commands import AmendResult
    from cutscore_schemas.validation import OPTIONS, validate
    from cutscore_workers.amending import Amending
    from cutscore_workers.cli.appeals import print_proposals
    from cutscore_workers.clock import now_ms
    from cutscore_workers.signing.custody import signer_beside_workers
    from cutscore_workers.signing.keyring import require_key
    from cutscore_workers.sources import Credentials, open_store_source

    if set_aside and not session:
        raise CutscoreError("--set-aside: name each session with --session")
    if design and session:
        raise CutscoreError("give either --session or --design, not both")
    if not note.strip():
        raise CutscoreError("--note: say why")
    said = {"by": by or login_name(), "note": note, "needs_more": needs_more}
    asked = validate(AmendResult, said | {"time_ms": now_ms()}, OPTIONS)
    with advice_as_options():
        read = read_correction(**correction.as_keywords(), set_aside=set_aside, undo=undo)
        rescoring = Rescoring(read, print)
    own_key = require_key(at.data, at.key)
    with (
        advice_as_options(),
        open_store_source(at.data, at.redis, Credentials(own_key), workers, writes=True) as source,
    ):
        signer = signer_beside_workers(source.store, own_key)
        archive = ExportFile(file, source.trust) if file else None
        if archive is None:
            _name_archives(source.store, "Amend")
        amending = Amending(source, signer, asked, allow_lower, archive)
        amending.propose(rescoring, SessionFilter(design, ids=session or None))
        print_proposals(amending, rescoring)
        count, missed = len(amending.amendments), []
        if count and not (dry_run or yes) and sys.stdin.isatty():
            typer.confirm(f"Amend {counted(count, 'result')}?", abort=True)
        if not dry_run:
            missed = amending.commit()
    if dry_run or not count:
        print("Nothing was amended.")
    else:
        print(f"Amended {counted(count - len(missed), 'result')}.")
        say("Exports made before now have the old results, so make them again.")
        if file:
            say(f"Keep {note_path(file)} with every copy of the archive: it withholds them there.")
    if missed:
        say(printable(f"These changed meanwhile, so run this again: {', '.join(missed)}"))
    if missed or not rescoring.is_sound:
        raise typer.Exit(DIFFERENCE_FOUND)


def _times(given: list[str] | None, option: str) -> str | dict[str, str] | None:
    """Return one time for the whole correction, or a time by item."""
    times = dict(text.rpartition("=")[::2] for text in given or ())
    if len(times) < len(given or ()) or ("" in times and len(times) > 1):
        raise CutscoreError(f"{option}: give one TIME, or else ITEM=TIME once for each item")
    return times.get("", times or None)


def _right_responses(given: list[str] | None) -> dict[str, list[str]]:
    keys: dict[str, list[str]] = {}
    for text in given or ():
        item, _, options = text.rpartition("=")
        if not (item and all(right := [option.strip() for option in options.split(",")])):
            raise CutscoreError(f"--correct: expected ITEM=B or ITEM=B,C, got {text!r:.80}")
        keys.setdefault(item, []).extend(right)
    return keys


def _name_archives(store: "Store", verb: str) -> None:
    if archives := store.removals.archives():
        names = printable(", ".join(archives))
        say(f"Archived sessions are left out. {verb} each of {names} with --file.")
