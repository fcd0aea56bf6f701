"""Keep a record of erasures and revocations outside the store, so that no restore undoes them.

A file of tombstones has a line for each erased session and revoked token, with the hash that the
store keeps of it. It also has a line for each backup, so that a restored store goes on telling the
backups that followed its own. One file lies beside the watermark, and one in each backup.

A store uses only those in the backups that were made from its own directory. A copy of it knows
them too, but either of the two may be a rehearsal, whose erasures must never reach the other.
"""

import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_data_path

from cutscore.files.disk import sync
from cutscore.wording import counted
from cutscore_workers.store import keys
from cutscore_workers.store.connection import address_id, folder_of
from cutscore_workers.store.removals import backup_folder
from cutscore_workers.store.store import Store

FILE_NAME = "tombstones"
ORIGIN = "backup-of"  # in a backup, holds the path of the directory that it was made from


class Tombstones(NamedTuple):
    session: set[str]  # the SHA-256 of each erased one's id
    token: set[str]  # that of each revoked one
    backup: set[str]  # as `Removals.copies` names them

    @classmethod
    def of(cls, store: Store) -> "Tombstones":
        backups = set(filter(backup_folder, store.removals.copies()))
        return cls(store.removals.erased_hashes(), store.tokens.revoked(), backups)

    @classmethod
    def read(cls, files: Iterable[Path]) -> "Tombstones":
        """Read whichever of the files exist. A line that a crash cut short is passed over."""
        found: dict[str, set[str]] = {kind: set() for kind in cls._fields}
        for file in filter(os.path.exists, files):
            for line in file.read_text("utf-8", "replace").split("\n"):
                kind, _, name = line.partition(" ")
                if kind in found and name.endswith(";"):
                    found[kind].add(name[:-1])
        return cls(**found)

    def add_to(self, file: Path) -> None:
        """Append what a file lacks. Rewriting it could lose what another command has just added."""
        kinds = zip(self._fields, self, self.read([file]), strict=True)
        if lines := [f"\n{kind} {name};" for kind, due, had in kinds for name in sorted(due - had)]:
            with file.open("a", encoding="utf-8") as out:
                out.write("".join(lines))
            sync(file)
            sync(file.parent)


def leave_tombstones(store: Store) -> list[str]:
    """Bring every file of tombstones up to date. Say which are out of reach, and what to do."""
    due, unreached = Tombstones.of(store), []
    own, *_ = own_files(store)
    for file in [own, *_backups_files(store)]:
        try:
            if file != own and not _is_backup_of(own, file):
                raise OSError(0, "no backup of this directory is there")
            due.add_to(file)
        except OSError as error:
            remedy = "Repeat this after a restore" if file == own else f"Restore it with {own}"
            unreached.append(f"Left no tombstones in {file.parent}: {error.strerror}. {remedy}.")
    return unreached


def apply_tombstones(store: Store) -> list[str]:
    """Do again whatever its tombstones record, and the store does not. Say what that was.

    Those in its backups count too, since no restore of the store takes them back.
    """
    own, done, said = own_files(store), Tombstones.of(store), []
    due = Tombstones.read(own + [f for f in _backups_files(store) if _is_backup_of(own[0], f)])
    if tokens := sorted(due.token - done.token):
        store.tokens.revoke_hashes(tokens)
        said.append(f"Revoked {counted(len(tokens), 'token')} again.")
    store.removals.note_copies(filter(_is_still_there, due.backup - done.backup))
    # A backup may have caught an erasure after its record, and before its end.
    if sessions := due.session - done.session | store.retired.not_erased(due.session):
        unreached = _erase_again(store, sessions)
        said.append(f"Erased {counted(len(sessions), 'session')} again.")
        said += (f"Its files may still hold them: {cause}." for cause in unreached)
    return said


def _erase_again(store: Store, hashes: Collection[str]) -> list[str]:
    """Erase the sessions whose ids have these hashes. Say which files may still hold them.

    It is recorded last, so that it is taken up again until it has succeeded.
    """
    fields = set(map(keys.retired_field_of_hash, hashes))
    count = store.removals.delete(
        [session for session in store.catalog.sessions() if keys.retired_field(session) in fields]
    )
    store.retired.forget_ids(fields)
    if not (unreached := remove_traces(store)):
        store.removals.record("erase", count, session_hashes=sorted(hashes), note="after a restore")
    return unreached


def remove_traces(store: Store) -> list[str]:
    """Take deleted sessions out of all else, and list the files that could not be rewritten."""
    store.feed.forget_erased()
    store.removals.discard_results()
    return [*store.durability.rewrite_files()]


def own_files(store: Store) -> list[Path]:
    """List where this machine keeps a store's tombstones. New ones go into the first."""
    if folder := folder_of(store.url):
        return [folder / FILE_NAME]
    watermark = store.loss_detector.watermark
    beside = [watermark.path.parent] if watermark and watermark.path else []
    name = f"{FILE_NAME}-{address_id(store.url)}"
    return [folder / name for folder in (*beside, user_data_path("cutscore"))]


def _is_still_there(backup: str) -> bool:
    """Say whether a backup exists. One in a folder that may not be read is taken to."""
    try:
        return (folder := backup_folder(backup)) is not None and folder.exists()
    except OSError:
        return True


def _backups_files(store: Store) -> list[Path]:
    folders = filter(None, map(backup_folder, store.removals.copies()))
    return [folder / FILE_NAME for folder in dict.fromkeys(folders)]


def _is_backup_of(own: Path, file: Path) -> bool:
    try:
        return file.with_name(ORIGIN).read_bytes() == bytes(own.parent.resolve())
    except OSError:
        return False
