"""Keep a record of erasures and revocations outside the store, so that no restore undoes them.

A file of tombstones has a line for each erased session and revoked token, with the hash that the
store keeps of it. It also has a line for each backup, so that a restored store goes on telling the
backups that followed its own. One file lies beside the watermark, and one in each backup.

A store uses only those in the backups that were made from its own directory. A copy of it knows
them too, but either of the two may be a rehearsal, whose erasures must never reach the other.
"""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_data_path

from cutscore.files.disk import sync
from cutscore_workers.opening import OpenedStore
from cutscore_workers.store.connection import address_id, folder_of
from cutscore_workers.store.removals import backup_folder

FILE_NAME = "tombstones"
ORIGIN = "backup-of"  # in a backup, holds the path of the directory that it was made from


class Tombstones(NamedTuple):
    session: set[str]  # the SHA-256 of each erased one's id
    token: set[str]  # that of each revoked one
    backup: set[str]  # as `Removals.copies` names them

    @classmethod
    def of(cls, store: OpenedStore) -> "Tombstones":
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


def leave_tombstones(store: OpenedStore) -> list[str]:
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


def all_tombstones(store: OpenedStore) -> Tombstones:
    """Read a store's own files, and those of its backups, which no restore of it takes back."""
    own = own_files(store)
    return Tombstones.read(own + [f for f in _backups_files(store) if _is_backup_of(own[0], f)])


def own_files(store: OpenedStore) -> list[Path]:
    """List where this machine keeps a store's tombstones. New ones go into the first."""
    if folder := folder_of(store.url):
        return [folder / FILE_NAME]
    watermark = store.loss_detector.watermark
    beside = [watermark.path.parent] if watermark and watermark.path else []
    name = f"{FILE_NAME}-{address_id(store.url)}"
    return [folder / name for folder in (*beside, user_data_path("cutscore"))]


def is_still_there(backup: str) -> bool:
    """Say whether a backup exists. One in a folder that may not be read is taken to."""
    try:
        return (folder := backup_folder(backup)) is not None and folder.exists()
    except OSError:
        return True


def _backups_files(store: OpenedStore) -> list[Path]:
    folders = filter(None, map(backup_folder, store.removals.copies()))
    return [folder / FILE_NAME for folder in dict.fromkeys(folders)]


def _is_backup_of(own: Path, file: Path) -> bool:
    try:
        return file.with_name(ORIGIN).read_bytes() == bytes(own.parent.resolve())
    except OSError:
        return False
