"""The commands that read sessions: `audit`, `explain`, `replay` and `monitor`."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from cutscore.files.disk import durable_file, refuse_overwriting, refuse_read_only
from cutscore_schemas.errors import CutscoreError, NewerReleaseError
from cutscore_workers.cli.options import (
    AuditWorkers,
    Before,
    KeyedStoreOptions,
    Out,
    PublicKeys,
    Receipts,
    SessionId,
    Sessions,
    Since,
    SourceOptions,
)
from cutscore_workers.cli.terminal import DIFFERENCE_FOUND, say


def audit(
    at: KeyedStoreOptions,
    file: Annotated[Path | None, typer.Argument(help="An export; without one, the store.")] = None,
    public_key: PublicKeys = None,
    receipts: Receipts = None,
    session: Sessions = None,
    workers: AuditWorkers = None,
) -> None:
    """Verify every session in an export or in the store, and decide each again."""
    from cutscore.audit.findings import Finding, Verdict
    from cutscore.public.auditing import collect_findings
    from cutscore_workers.sources import Credentials, open_source

    def show(finding: Finding) -> None:
        if finding.session is None or not finding.verdict.is_sound:
            print(finding)

    if file and session:
        raise CutscoreError("an export is audited whole")
    if session and workers is None:
        workers = 0
    credentials = Credentials.from_options(at.data, at.key, public_key, receipts, file)
    files, data, redis = ([file], None, None) if file else (None, at.data, at.redis)
    with open_source(files, data, redis, credentials, workers) as source:
        result = collect_findings(source.audit(session or ()), show)
    print(result.summary)
    if Verdict.CONSISTENT in result.counts:
        say("To check the signer too, give --public-key or --receipts.")
    if not result.is_sound:
        raise typer.Exit(DIFFERENCE_FOUND)


def explain(
    at: SourceOptions,
    session: SessionId,
    html: Annotated[
        Path | None, typer.Option("--html", "--out", metavar="FILE", help="Write a page too.")
    ] = None,
    candidate: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write a page for the candidate, which names no item."),
    ] = None,
    receipts: Receipts = None,
) -> None:
    """Audit one session, and show how each item and answer led to its decision."""
    import cutscore
    from cutscore_workers.cli.appeals import print_explanation

    if html and candidate and html.resolve() == candidate.resolve():
        raise CutscoreError("--html and --candidate name the same file; choose another for one")
    refuse_overwriting([html, candidate], [*at.inputs, *(receipts or ())])
    with at.open_source(receipts) as source:
        result = cutscore.explain(source, session)
    for path, render in ((html, result.page), (candidate, result.candidate_page)):
        if path:
            refuse_read_only(path)
            with durable_file(path) as page:
                page.write(render().encode())
            say(f"Wrote {path}")
    print_explanation(result.finding, result.explanation)
    if not result.is_sound:
        raise typer.Exit(DIFFERENCE_FOUND)


def replay(
    at: SourceOptions,
    session: SessionId,
    after: Annotated[
        int | None, typer.Option(min=1, metavar="EVENT", help="From 1; the last unless given.")
    ] = None,
    receipts: Receipts = None,
) -> None:
    """Print a session's state, as JSON, as it stood after any event."""
    from cutscore import state as states

    with at.open_source(receipts) as source:
        audited = source.session(session)
    if not audited.finding.verdict.is_sound:
        say(str(audited.finding))
    if not (events := audited.events()[:after]):
        raise typer.Exit(DIFFERENCE_FOUND)
    if after and after > len(events):
        raise CutscoreError(f"--after: the session has {len(events)} events")
    state = states.replay(events)
    fields = {
        "events": len(events),
        "last": events[-1],
        "awaiting": state.item,
        **state._asdict(),
        "outcome": state.outcome and state.outcome._asdict(),
        "pending": [{"position": at, "item": item} for at, item in state.pending.items()],
        "ahead": [{"position": at, "score": score} for at, score in state.ahead],
        "clock": state.clock._asdict(),
    }
    # These are for the engine, and the events show them plainly.
    hidden = ["swaps", "withdrawn_at", "responses", "adjustments", "unamended"]
    for name in hidden + [n for n in ("amendments", "earlier_amendments") if not fields[n]]:
        del fields[name]
    print(json.dumps(fields, default=lambda event: event.model_dump(), indent=2))
    if not audited.finding.verdict.is_sound:
        raise typer.Exit(DIFFERENCE_FOUND)


def monitor(
    at: SourceOptions,
    design: Annotated[str, typer.Argument(help="A name, for all its versions, or one's hash.")],
    out: Out,
    since: Since = None,
    before: Before = None,
    groups: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A table of reference and groups.")
    ] = None,
    compromised: Annotated[
        list[str] | None, typer.Option(metavar="ITEM", help="Known to have leaked; repeatable.")
    ] = None,
    attributes: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A table of the pretest items' attributes.")
    ] = None,
    workers: AuditWorkers = None,
) -> None:
    """Flag leaked items and odd sessions, give the annual figures, and write the next bank."""
    from cutscore.public.monitoring import REPORT
    from cutscore_workers import monitoring

    try:
        result = monitoring.monitor(
            design,
            data=at.data,
            redis=at.redis,
            path=at.file,
            since=_moment(since),
            before=_moment(before),
            groups=groups,
            compromised=compromised,
            attributes=attributes,
            public_key=at.public_key,
            key=at.key,
            workers=workers,
            out=out,
        )
    except NewerReleaseError as verdict:
        say(str(verdict))
        raise typer.Exit(DIFFERENCE_FOUND) from None
    print(result)
    say(f"Wrote {out / REPORT}, with the tables and the next bank beside it")
    if not result.is_sound:
        raise typer.Exit(DIFFERENCE_FOUND)


def _moment(time_ms: int | None) -> datetime | None:
    return None if time_ms is None else datetime.fromtimestamp(time_ms / 1000, UTC)
