"""`cutscore export`, `archive`, `erase` and `removals`."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from cutscore.files.disk import durable_file, refuse_overwriting, refuse_read_only
from cutscore.wording import counted, printable
from cutscore_schemas.errors import CutscoreError
from cutscore_workers.cli.options import (
    Before,
    DesignName,
    KeyedStoreOptions,
    Note,
    Sessions,
    Since,
    StoreOptions,
    require_csv_name,
)
from cutscore_workers.cli.terminal import DIFFERENCE_FOUND, say

if TYPE_CHECKING:
    from cutscore.records.transcripts import Audited

OUT = typer.Option(metavar="FILE", dir_okay=False, help="The file to write.")
Format = Literal["audit", "jsonl", "csv"]


def export(
    at: KeyedStoreOptions,
    out: Annotated[Path, OUT],
    format: Annotated[
        Format | None,
        typer.Option(help="Signed logs, events or results. Follows a .jsonl or .csv suffix."),
    ] = None,
    session: Sessions = None,
    design: DesignName = None,
    reference: Annotated[str | None, typer.Option(help="Only this examinee's sessions.")] = None,
    status: Annotated[Literal["open", "ended"] | None, typer.Option(help="Only these.")] = None,
    outcome: Annotated[
        str | None, typer.Option(metavar="LABEL", help="Only this decision.")
    ] = None,
    since: Since = None,
    before: Before = None,
) -> None:
    """Write logs, with the designs and banks they need, into one signed file."""
    from cutscore.audit.seals import load_signer
    from cutscore_workers.retention import exporting
    from cutscore_workers.signing.custody import is_stores_key
    from cutscore_workers.signing.keyring import public_path
    from cutscore_workers.sources import Credentials, open_store_source
    from cutscore_workers.store.index import Search

    form = format or out.suffix.lower().removeprefix(".")
    own_key = (credentials := Credentials.from_options(at.data, at.key)).own_key
    refuse_overwriting([out], [own_key, own_key and public_path(own_key)])
    require_csv_name(out)
    refuse_read_only(out)
    faults: list[object] = []
    with open_store_source(at.data, at.redis, credentials) as source:
        ids = source.choose(
            Search(design, status, outcome, reference, since, before), session or ()
        )
        if form == "csv":
            sessions = _noting_faults(source.sessions(ids), faults)
            states = (each.state for each in sessions if each.state)
            has_amended = source.store.index.has_amended()
            count = exporting.write_results(out, states, source.designs, has_amended)
        elif form == "jsonl":
            sessions = _noting_faults(source.sessions(ids), faults)
            events = ((each.log.session, each.events()) for each in sessions if each.log)
            with durable_file(out) as file:
                count = exporting.write_events(file, events)
        else:
            signer = load_signer(own_key) if own_key else None
            logs = source.copies(ids, faults.append)
            with durable_file(out) as file:
                count = exporting.write_export(file, logs, source.store.designs, signer)
            unsigned = "Not signed, so it will fail an audit against a key. Give --key FILE."
            say(f"Signed with key {signer.id}." if signer else unsigned)
        if faults and own_key and own_key.exists() and not is_stores_key(source.store, own_key):
            say(
                f"{own_key} is not this store's present key, so sound sessions can fail audit "
                "against it. Run this again with the store's own --key."
            )
    say(f"Wrote {counted(count, 'session')} to {out}")
    if faults:
        say("\n".join(["These failed audit:", *map(str, faults)]))
        raise typer.Exit(DIFFERENCE_FOUND)
    if not count and (outcome or reference):
        say("A label or a reference must match exactly, letter case included.")


def _noting_faults(sessions: Iterable["Audited"], faults: list[object]) -> Iterator["Audited"]:
    for each in sessions:
        if not each.finding.verdict.is_sound:
            faults.append(each.finding)
        yield each


def archive(
    at: KeyedStoreOptions,
    out: Annotated[Path | None, OUT] = None,
    register: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Instead, note what an archive of 0.1.0 holds."),
    ] = None,
    design: DesignName = None,
    before: Before = None,
) -> None:
    """Move ended sessions out of the store, into an export that has passed audit."""
    from cutscore.audit.seals import load_signer
    from cutscore_workers.retention import removal
    from cutscore_workers.signing.keyring import require_key
    from cutscore_workers.sources import Credentials, open_store_source
    from cutscore_workers.store.index import Search

    if register and not (out or design or before):
        _register(at, register)
        return
    if register or out is None:
        raise CutscoreError("give --out FILE, or else --register FILE with no conditions")
    own_key, left = require_key(at.data, at.key), list[str]()
    with (
        open_store_source(at.data, at.redis, Credentials(own_key), writes=True) as source,
        source.store.removals.sole_archiver(),
    ):
        ended = source.choose(Search(design, "ended", until_ms=before))
        signer = load_signer(own_key)
        moved, is_sound = removal.archive(source, ended, out, signer, print, left.append)
    print(f"Moved {counted(moved, 'session')} to {out}")
    if left:
        say(f"Left {counted(len(left), 'session')} of sittings that go on, or may yet be continued")
    if not is_sound:
        say("Whatever did not pass audit is still in the store.")
        raise typer.Exit(DIFFERENCE_FOUND)


def _register(at: KeyedStoreOptions, files: list[Path]) -> None:
    from cutscore_workers.retention.upgrade import register
    from cutscore_workers.signing.keyring import require_key

    all_reused = []
    with at.open(at.key, writes=True) as store:
        for file in files:
            count, reused = register(store, file, require_key(at.data, at.key))
            print(f"Registered {counted(count, 'session')} of {file}")
            for session in reused:
                print(f"Session {printable(session)}: another session has had this id too")
            all_reused += reused
    say("If you have erased an examinee of these archives, run `cutscore erase` for them again.")
    if all_reused:
        raise typer.Exit(DIFFERENCE_FOUND)


def erase(
    at: KeyedStoreOptions,
    reference: Annotated[str, typer.Argument(help="As given when the sessions were started.")],
    note: Note = None,
) -> None:
    """Erase one examinee's sessions for good, and record that it was done."""
    from cutscore_workers.retention import removal

    with at.open(at.key, writes=True) as store:
        erased = removal.erase(store, reference, note)
    if erased.sessions:
        print(f"Erased {counted(erased.sessions, 'session')} from the store and its indexes.")
    else:
        print("No session in the store has that reference, so none was erased.")
    for archive in erased.archives:
        print(f"They are still in {archive}.")
    for copy in erased.copies:
        print(f"They may be in {copy}, or in an unfinished copy beside it.")
    for untold in erased.untold:
        say(untold)
    if erased.copies:
        say("Once you have deleted one of those, run `cutscore removals --deleted PATH`.")
    print("Look also in any exports, and in any backups that you have made in other ways.")
    if erased.unreached:
        say("\n  ".join(["error: the store's files may still hold them:", *erased.unreached]))
        say("Mend that, and erase them again.")
        raise typer.Exit(DIFFERENCE_FOUND)
    print("The store's files have been written afresh without them.")


def removals(
    at: StoreOptions,
    deleted: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="First record that this backup or archive is gone."),
    ] = None,
) -> None:
    """Print the record of each archiving, erasure and accepted loss, as JSON Lines."""
    with at.open(writes=bool(deleted)) as store:
        for path in deleted or ():
            store.removals.note_deleted(path)
        for record in store.removals.read():
            print(record)
