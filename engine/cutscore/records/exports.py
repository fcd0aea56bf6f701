"""Write an export, and read one back a few frames at a time, with no store.

The audit of an export can be shared between processes that can each read its file. Only positions
in the file go out. The process that waits still reads every byte, for the manifest, and takes a
result only if it was made from the bytes that it read itself.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from hashlib import sha256
from itertools import chain, islice
from pathlib import Path
from secrets import token_hex
from typing import Any, BinaryIO, Protocol

import msgpack
import msgspec

from cutscore.arguments import file_errors
from cutscore.audit.findings import Finding, Verdict
from cutscore.audit.seals import NO_TRUST, Signer, Trust, is_signed
from cutscore.compiler.lattice import require_small_tables
from cutscore.design.design import Design
from cutscore.files.disk import described
from cutscore.records.sources import SessionFilter, SessionSource
from cutscore.records.transcripts import BATCH_SESSIONS, Audited, Keep, auditing
from cutscore.wording import counted, timestamp
from cutscore_schemas.batches import Staged, batched, in_step
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.errors import CutscoreError, NewerReleaseError
from cutscore_schemas.session.events import SessionStarted
from cutscore_schemas.stored import export, untrusted
from cutscore_schemas.stored.export import DamagedExportError, Frame
from cutscore_schemas.stored.log import StoredLog, decode
from cutscore_schemas.stored.seal import key_id

SESSIONS_PER_CONTENTS = 100
MAX_DESIGNS_AND_BANKS = 100_000
CACHED_DESIGNS = 32
CACHED_BANKS = 4
SHARD_SESSIONS = 250
BATCH_BYTES = 2**18
NO_SESSION = SessionFilter(ids=())

# Calls a function with each shard's arguments, anywhere, and yields the results in order.
# MessagePack must be able to carry the arguments.
ShardRunner = Callable[[Callable[..., bytes], Iterable[Sequence[object]]], Iterator[bytes]]


class StoredDesigns(Protocol):
    """Looks up the stored bytes of designs and banks by digest."""

    def stored_design(self, digest: str, /) -> bytes: ...

    def stored_bank(self, digest: str, /) -> bytes: ...


class DesignsInMemory:
    """The lookup for designs that are at hand, and not in a store."""

    def __init__(self, *designs: Design) -> None:
        self.stored_design = {d.digest: d.stored for d in designs}.__getitem__
        self.stored_bank = {d.bank.digest: d.bank.stored for d in designs}.__getitem__


class ExportWriter:
    """Writes logs exactly as they are stored, sound or not, since judging them is for audit."""

    def __init__(self, file: BinaryIO, designs: StoredDesigns) -> None:
        self._file, self._designs = file, designs
        self._hash = sha256(export.MAGIC)
        self._written: set[str] = set()
        file.write(export.MAGIC)

    def write(self, logs: Iterable[StoredLog], signer: Signer | None, time_ms: int) -> int:
        """Write the logs and a manifest dated `time_ms`, and return the number of sessions."""
        count = 0
        for batch in batched(logs, SESSIONS_PER_CONTENTS):
            for log in batch:
                with suppress(CutscoreError):  # audit will report the log that lacks its design
                    self._write_design_of(log)
            payloads = {log.session: export.pack_log(log) for log in batch}
            digests = {session: sha256(payload).digest() for session, payload in payloads.items()}
            self._write_frame(export.CONTENTS, export.pack_contents(digests))
            for payload in payloads.values():
                self._write_frame(export.SESSION, payload)
            count += len(payloads)
        totals = export.TOTALS.pack(count, time_ms)
        self._hash.update(totals)
        digest = self._hash.digest()
        statement = export.manifest_statement(digest)
        signature = signer.public_key + signer.sign(statement) if signer else b""
        self._write_frame(export.MANIFEST, totals + digest + signature)
        return count

    def _write_design_of(self, log: StoredLog) -> None:
        started = next(decode(log.records), None)
        if isinstance(started, SessionStarted) and started.design not in self._written:
            design = self._designs.stored_design(started.design)
            if (bank := Design.bank_digest(design)) not in self._written:
                self._write_frame(export.BANK, self._designs.stored_bank(bank))
            self._write_frame(export.DESIGN, design)
            self._written |= {bank, started.design}

    def _write_frame(self, kind: bytes, payload: bytes) -> None:
        for part in (export.HEADER.pack(kind, len(payload)), payload):
            self._hash.update(part)
            self._file.write(part)


# A frame; the id of its session, if it has one that can be read; and its audit, if that is wanted.
Examined = tuple[Frame, str | None, Audited | None]


class ExportFile(SessionSource):
    """An export as a source of sessions. With `run`, workers share each pass over it."""

    def __init__(self, path: Path, trust: Trust = NO_TRUST, run: ShardRunner | None = None) -> None:
        self.path, self.trust, self._run = path, trust, run
        self.options = [f"--file={path.resolve()}"]
        self.designs = lru_cache(CACHED_DESIGNS)(self._load_design)
        self._bank = lru_cache(CACHED_BANKS)(self._load_bank)
        self.offsets: dict[tuple[bytes, str], int] = {}  # of the designs and banks met so far
        with file_errors(), path.open("rb") as file:
            start = file.read(export.MAX_FIRST_LINE_BYTES)
        self._magic, self._newer_format = start[: len(export.MAGIC)], export.newer_format(start)
        if self._magic[:8] != export.MAGIC[:8] and self._magic[8:] != export.MAGIC[8:]:
            raise CutscoreError(f"{path}: not a file that `cutscore export` writes for audit")

    def read(self, wanted: SessionFilter, keep: Keep) -> Iterator[Audited]:
        if self._run and keep is not Keep.LOG:
            return self._walk(self._examined_in_shards(self._run, wanted, keep))
        return self._walk(self.examined(self.frames(), wanted, keep))

    @property
    def description(self) -> str:
        return described(self.path)

    def not_found(self, session: str) -> CutscoreError:
        damage = self.damage()
        but = f", but {damage.detail}; run cutscore audit" if damage else ""
        return CutscoreError(f"{self.path}: no session {session!r:.80}{but}")

    def design_names(self) -> Iterator[str]:
        for kind, digest in self.offsets:
            with suppress(CutscoreError):  # an audit names a damaged one
                if kind == export.DESIGN:
                    yield from (self.designs(digest).name, digest)

    def logs(self) -> Iterator[StoredLog]:
        """Yield the logs unchecked. Call this only on a file that has just been audited."""
        try:
            yield from (export.unpack_log(f) for f in self.frames() if f.kind == export.SESSION)
        except DamagedExportError as fault:
            raise CutscoreError(f"{self.path}: {fault}; run cutscore audit") from None

    def damage(self) -> Finding | None:
        """Return the finding on the file as a whole, if that is a fault."""
        return None if self.whole.verdict.is_sound else self.whole

    def examined(
        self, frames: Iterable[Frame], wanted: SessionFilter, keep: Keep = Keep.FINDING
    ) -> Iterator[Examined]:
        """Yield each frame with what is made of it."""
        for batch in _in_batches(frames):
            yield from in_step(self._examining(frame, wanted, keep) for frame in batch)

    def _examining(self, frame: Frame, wanted: SessionFilter, keep: Keep) -> Staged[Examined]:
        try:
            log = export.unpack_log(frame) if frame.kind == export.SESSION else None
        except DamagedExportError:  # the contents and the manifest will tell
            log = None
        if log is None or not wanted.holds(log, self.designs):
            return frame, log and log.session, None
        return frame, log.session, (yield from auditing(log, self.designs, self.trust, keep))

    @cached_property
    def whole(self) -> Finding:
        """The finding on the file as a whole. It takes a pass, since the manifest comes last."""
        return deque(self._walk(self.examined(self.frames(), NO_SESSION)), maxlen=1)[0].finding

    def _walk(self, examined: Iterable[Examined]) -> Iterator[Audited]:
        """Check the contents and the manifest, and yield each session's audit on the way."""
        expected: dict[str, bytes] = {}
        content, count, manifest = sha256(self._magic), 0, None
        try:
            for frame, session, audited in examined:
                if manifest:
                    raise DamagedExportError(f"it goes on past its manifest, at {frame.offset:,}")
                if frame.kind == export.MANIFEST:
                    manifest = frame.payload
                    content.update(manifest[: export.TOTALS.size])
                    continue
                content.update(frame.header)
                content.update(frame.payload)
                if frame.kind == export.SESSION:
                    count += 1
                    if audited := _as_listed(session, audited, frame.digest, expected):
                        yield audited
                elif frame.kind == export.CONTENTS:
                    yield from _missing(expected)
                    with suppress(DamagedExportError):  # the manifest will tell
                        expected = export.unpack_contents(frame)
            whole = _check_manifest(manifest, content.digest(), count, self.trust)
        except DamagedExportError as fault:
            whole = Finding(None, Verdict.ALTERED, str(fault))
        except NewerReleaseError as refusal:
            whole = Finding(None, Verdict.NEWER_RELEASE, str(refusal))
        yield from _missing(expected)
        yield Audited(whole)

    def frames(self, start: int = len(export.MAGIC)) -> Iterator[Frame]:
        """Yield the frames from this byte on, and note where each design and bank is."""
        if self._newer_format:
            raise NewerReleaseError(f"the export has format {self._newer_format}; upgrade cutscore")
        if self._magic != export.MAGIC:
            raise DamagedExportError(f"its first line is damaged: it begins {self._magic!r}")
        with self.path.open("rb") as file:
            file.seek(start)
            for frame in export.read_frames(file):
                yield frame  # first, so that no session is audited with a design that follows it
                if frame.kind in (export.BANK, export.DESIGN):
                    self.offsets.setdefault((frame.kind, frame.digest.hex()), frame.offset)
                    if len(self.offsets) > MAX_DESIGNS_AND_BANKS:
                        raise DamagedExportError("it has more designs and banks than the limit")

    def _examined_in_shards(
        self, run: ShardRunner, wanted: SessionFilter, keep: Keep
    ) -> Iterator[Examined]:
        """Yield what `examined` would, but take each session's result from the workers."""
        file = os.fsencode(self.path.absolute()), token_hex(16)
        shards = ((*file, *shard, keep, wanted) for shard in self._shards())
        results = chain.from_iterable(map(msgpack.unpackb, run(examine_frames, shards)))
        for frame in self.frames():
            match frame.kind == export.SESSION and next(results, None):
                case digest, session, audited if digest == frame.digest:
                    yield frame, session, audited and Audited.unpacked(audited)
                case _:  # it holds no session, or the file has changed since
                    yield from self.examined([frame], wanted, keep)

    def _shards(self) -> Iterator[tuple[object, ...]]:
        """Read ahead of the pass, and yield where each shard is and what it needs."""
        scout = ExportFile(self.path)

        def sessions() -> Iterator[tuple[int, int, str | None]]:
            with suppress(CutscoreError):  # which the pass itself will come to
                for n, (frame, session, _) in enumerate(scout.examined(scout.frames(), NO_SESSION)):
                    if frame.kind == export.SESSION:
                        yield n, frame.offset, session

        for some in batched(sessions(), SHARD_SESSIONS):
            numbers, (start, *_), names = zip(*some, strict=True)
            earlier = [(*stored, at) for stored, at in scout.offsets.items() if at < start]
            yield start, numbers[-1] - numbers[0] + 1, earlier, self.trust.packed(names)

    def _load_design(self, digest: str) -> Design:
        stored = self._stored(export.DESIGN, "design", digest)
        design = Design.from_stored(stored, self._bank(untrusted.bank_digest(stored)))
        try:
            require_small_tables(design, "give the public key that signed this export, intact")
        except untrusted.TooLargeError:
            if self.whole.verdict is not Verdict.VERIFIED:
                raise
        return design

    def _load_bank(self, digest: str) -> Bank:
        return untrusted.open_bank(self._stored(export.BANK, "bank", digest))

    def _stored(self, kind: bytes, name: str, digest: str) -> bytes:
        if (kind, digest) not in self.offsets:
            raise CutscoreError(f"the export has no {name} with the hash {digest!r:.80}")
        with self.path.open("rb") as file:
            file.seek(self.offsets[kind, digest])
            return next(export.read_frames(file)).payload


def _in_batches(frames: Iterable[Frame]) -> Iterator[list[Frame]]:
    """Group small sessions. Any other frame ends a batch, and so does damage, which comes after."""
    batch, size = [], 0
    try:
        for frame in frames:
            batch.append(frame)
            size += len(frame.payload)
            if frame.kind != export.SESSION or size > BATCH_BYTES or len(batch) == BATCH_SESSIONS:
                yield batch
                batch, size = [], 0
    except DamagedExportError:
        yield batch
        raise
    yield batch


def _as_listed(
    session: str | None, audited: Audited | None, digest: bytes, expected: dict[str, bytes]
) -> Audited | None:
    """Take a session off the list of contents, and hold it against the hash that is there."""
    # Where the contents are lost, the session still stands on its own seal.
    is_listed = session is None or expected.pop(session, digest) == digest
    if is_listed or (audited and not audited.finding.verdict.is_sound):
        return audited
    return Audited(Finding(session, Verdict.ALTERED, "it is not as the export lists it"))


def _missing(expected: dict[str, bytes]) -> Iterator[Audited]:
    """Report as missing each listed session that was not met, and empty the list."""
    detail = "the export lists it, but has no readable log"
    yield from (Audited(Finding(session, Verdict.MISSING, detail)) for session in expected)
    expected.clear()


def _check_manifest(manifest: bytes | None, digest: bytes, count: int, trust: Trust) -> Finding:
    if manifest is None or len(manifest) not in (48, 144):
        raise DamagedExportError("it does not end with a manifest")
    listed, time_ms = export.TOTALS.unpack_from(manifest)
    stated, public_key, signature = manifest[16:48], manifest[48:80], manifest[80:]
    if listed != count:
        raise DamagedExportError(f"it has {counted(count, 'session')}, but its manifest {listed:,}")
    if stated != digest:
        raise DamagedExportError("its bytes do not have the hash in its manifest")
    made, signer = f"made {timestamp(time_ms)}", key_id(public_key)
    if not signature and trust.public_keys:
        raise DamagedExportError("its manifest is not signed, so sessions may have been removed")
    if signature and not is_signed(public_key, signature, export.manifest_statement(digest)):
        raise DamagedExportError("its manifest has a signature that does not match")
    if trust.public_keys and public_key not in trust.public_keys:
        raise DamagedExportError(f"it is signed by key {signer}, which is not a trusted key")
    signed = f"signed by key {signer}" if signature else "not signed"
    verdict = Verdict.VERIFIED if trust.public_keys else Verdict.CONSISTENT
    return Finding(None, verdict, f"{made}, {signed}")


def examine_frames(
    path: bytes,
    pass_id: str,
    start: int,
    count: int,
    earlier: Sequence[tuple[bytes, str, int]],
    trust: Sequence[Any],
    keep: int,
    wanted: Sequence[Any],
) -> bytes:
    """Audit so many frames from byte `start` on. `earlier` locates the designs before them."""
    file = _opened(path, pass_id)
    file.trust = msgspec.convert(trust, Trust)
    file.offsets = {(kind, digest): offset for kind, digest, offset in earlier}
    examined = file.examined(islice(file.frames(start), count), SessionFilter(*wanted), Keep(keep))
    results = [(frame.digest, *made) for frame, *made in examined if frame.kind == export.SESSION]
    packed: bytes = msgpack.packb(results)
    return packed


@lru_cache(maxsize=1)
def _opened(path: bytes, pass_id: str) -> ExportFile:
    """Keep a file's designs from one shard of a pass to the next."""
    return ExportFile(Path(os.fsdecode(path)))
