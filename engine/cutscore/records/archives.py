"""Read exports for their results of record, which an amendment may since have changed.

An archive is never rewritten. So amending its sessions leaves a note beside it, which says how many
amendments each has. The note can only withhold a result, so it needs no signature.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from cutscore.arguments import FileName, OneOrMany, file_errors, file_path, listed
from cutscore.audit.findings import Finding, Verdict
from cutscore.audit.seals import PublicKeys, Receipts, read_trust
from cutscore.design.design import Design
from cutscore.files.disk import durable_file
from cutscore.records.exports import ExportFile
from cutscore.records.sources import SessionFilter, SessionSource
from cutscore.records.transcripts import Audited, Keep
from cutscore.state import continuation_id
from cutscore_schemas.errors import CutscoreError

HEADING = (
    "Keep this with its archive. It counts later amendments, by the SHA-256 of a session's id."
)
OUTDATED = (
    "it has been amended since this file was made, so its result of record is not here. "
    "Read the file together with its store, or with a later archive or export of the session"
)
LOST = (
    "it has been amended since this file was made, but the store lacks that, as after a restore. "
    "Make the amendment again, with `cutscore amend --file`"
)


class Archives(SessionSource):
    """Exports that are read together, and never give a result that is known to be out of date.

    Given their `store` and its count of `amendments`, they take such sessions from there.
    """

    def __init__(
        self,
        files: Sequence[ExportFile],
        store: SessionSource | None = None,
        amendments: Mapping[str, int] = {},
    ) -> None:
        self._files, self._store, self._stored = files, store, _hashed(amendments)
        self._sources: list[SessionSource] = [*files, *filter(None, [store])]
        self.trust, self.designs = files[0].trust, self._design
        self.options = [option for source in self._sources for option in source.options]
        self._amendments = self._stored.copy()
        for file in files:
            self._amendments |= _read_note(note_path(file.path))

    def read(self, wanted: SessionFilter, keep: Keep) -> Iterator[Audited]:
        outdated, current = set[str](), set[str | None]()
        for file in self._files:
            for audited in file.read(wanted, keep):
                if self._is_outdated(finding := audited.finding):
                    outdated.add(str(finding.session))
                    continue
                if finding.amendments:
                    current.add(finding.session)
                yield audited
        yield from self._as_they_stand(sorted(outdated.difference(current)), keep)

    def audit(self, ids: Sequence[str] = ()) -> Iterator[Finding]:
        """Audit each file as it is, since a later amendment takes nothing from its proof."""
        for file in self._files:
            yield from file.audit(ids)

    @property
    def description(self) -> str:
        return "; ".join(file.description for file in self._files)

    def not_found(self, session: str) -> CutscoreError:
        return CutscoreError("\n".join(str(file.not_found(session)) for file in self._files))

    def design_names(self) -> Iterator[str]:
        return (name for file in self._files for name in file.design_names())

    def find(self, session: str) -> Audited | None:
        if copies := [copy for file in self._files if (copy := file.find(session))]:
            best = max(copies, key=lambda copy: _precedence(copy.finding))
            is_outdated = self._is_outdated(best.finding)
            return next(self._as_they_stand([session], Keep.LOG)) if is_outdated else best
        later = self._store.find(session) if self._store else None  # if it is a continuation
        return later if later and later.state and later.state.earlier_sessions else None

    def _is_outdated(self, finding: Finding) -> bool:
        if not (self._amendments and finding.session and finding.verdict.is_sound):
            return False
        return finding.amendments < self._amendments[_hash(finding.session)]

    def _as_they_stand(self, ids: list[str], keep: Keep) -> Iterator[Audited]:
        """Yield these sessions and their continuations from the store, or else say why not."""
        unmet: dict[str | None, None] = dict.fromkeys(ids)
        while self._store and ids:
            found, ids = self._store.read(SessionFilter(ids=ids), keep), []
            for audited in found:
                unmet.pop(session := audited.finding.session, None)
                ids.append(continuation_id(str(session)))
                yield audited
        for session in unmet:
            yield Audited(Finding(session, Verdict.MISSING, self._why_missing(str(session))))

    def _why_missing(self, session: str) -> str:
        if not self._store:
            return OUTDATED
        if self._stored[_hash(session)] < self._amendments[_hash(session)]:
            return LOST
        return f"{OUTDATED} ({self._store.not_found(session)})"

    def _design(self, digest: str) -> Design:
        *others, last = self._sources
        for source in others:
            with suppress(CutscoreError):
                return source.designs(digest)
        return last.designs(digest)


def as_source(
    path: OneOrMany[FileName] | SessionSource,
    public_key: PublicKeys = None,
    receipts: Receipts = None,
) -> SessionSource:
    """Open the exports that `path` names. A source that is open already has its own keys."""
    if isinstance(path, SessionSource):
        return path
    trust = read_trust(public_key, receipts)
    return Archives([ExportFile(file_path(name, "path"), trust) for name in listed(path) or [path]])


def note_path(archive: Path) -> Path:
    return (real := archive.resolve()).with_name(f"{real.name}.amended")


def note_amendments(archive: Path, amendments: Mapping[str, int]) -> None:
    """Add to an archive's note. It holds no id, so an erasure has nothing to remove from it."""
    counts = _read_note(path := note_path(archive)) | _hashed(amendments)
    lines = [HEADING, *(f"{hashed} {count}" for hashed, count in counts.items())]
    with file_errors(), durable_file(path, mode=0o644) as file:
        file.writelines(f"{line}\n".encode() for line in lines)


def _read_note(path: Path) -> Counter[str]:
    if not path.exists():
        return Counter()
    with file_errors():
        lines = path.read_bytes().splitlines()[1:]
    try:
        return Counter({hashed.decode(): int(n) for hashed, n in map(bytes.split, lines)})
    except ValueError:
        raise CutscoreError(
            f"{path}: is damaged. Delete it, and read its archive together with the store"
        ) from None


def _precedence(finding: Finding) -> tuple[bool, int, bool]:
    """Rank the copies of a session: a fault must be shown, and otherwise the latest counts."""
    return not finding.verdict.is_sound, finding.amendments, finding.verdict is not Verdict.OPEN


def _hashed(amendments: Mapping[str, int]) -> Counter[str]:
    return Counter({_hash(session): count for session, count in amendments.items()})


def _hash(session: str) -> str:
    return sha256(session.encode()).hexdigest()
