"""A store as a source of sessions, and how a command opens that or an export.

Beyond the audit of each log, a store needs three checks that an export does not: that it has not
lost writes, that each open log bears a true tag, and that no amendment has been taken away.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Self

from cutscore.arguments import listed
from cutscore.audit.findings import Finding, Verdict
from cutscore.audit.seals import Trust, read_trust
from cutscore.records.archives import Archives
from cutscore.records.exports import ExportFile
from cutscore.records.sources import SessionFilter, SessionSource
from cutscore.records.transcripts import Audited, Keep, audit_session
from cutscore_schemas.batches import batched
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.stored.amendments import unpack_seals
from cutscore_schemas.stored.log import StoredLog, head_after
from cutscore_workers.errors import ForgedLogError, NotFoundError
from cutscore_workers.opening import open_store
from cutscore_workers.shards.audit import (
    audit_here,
    audit_in_shards,
    audit_workers,
    runner_for_exports,
)
from cutscore_workers.signing import keyring
from cutscore_workers.store.commands import READ_BATCH
from cutscore_workers.store.connection import folder_of, is_data_directory
from cutscore_workers.store.index import Search
from cutscore_workers.store.losses import Rollbacks
from cutscore_workers.store.store import Store
from cutscore_workers.store.tags import TagKeys


class Credentials(NamedTuple):
    """The files that a reader checks sessions against."""

    own_key: Path | None = None  # the store's signing key; only its public half need be there
    public_keys: Sequence[Path | bytes] = ()  # if there are any, the own key is not trusted
    receipts: Sequence[Path] = ()

    @classmethod
    def from_options(
        cls,
        data: Path | None,
        key: Path | None,
        public_keys: Sequence[Path] | None = None,
        receipts: Sequence[Path] | None = None,
        export: Path | Sequence[Path] | None = None,
    ) -> Self:
        """Gather what a command was given. `export` is the file, if it reads that and no store."""
        return cls(
            keyring.find_key(data, key, next(iter(listed(export)), None)),
            public_keys or (),
            receipts or (),
        )

    def trust(self) -> Trust:
        own = keyring.own_public_keys(self.own_key) if self.own_key and not self.public_keys else []
        return read_trust([*self.public_keys, *own], self.receipts)

    def tag_keys(self, store: Store) -> TagKeys | None:
        """Return the secrets of the tags, if the key is here and the store has been tagged."""
        key = self.own_key
        if key is None or self.public_keys or not key.exists():
            return None
        return keyring.tag_keys(key) if keyring.has_tagged(key) or store.tags.are_in_use() else None


class StoreSource(SessionSource):
    """A store's sessions. If it `is_sharded`, the auditing workers share each pass.

    A read of sessions with their logs, or of copies, raises if a failover could undo any of them.
    """

    def __init__(self, store: Store, credentials: Credentials, is_sharded: bool = False) -> None:
        self.store, self.credentials, self.is_sharded = store, credentials, is_sharded
        self.trust, self.designs = credentials.trust(), store.designs.get
        self.options = store_options(store.url)
        self._passes = ExitStack()

    def read(self, wanted: SessionFilter, keep: Keep) -> Iterator[Audited]:
        if wanted.ids is not None:
            return self._read(dict.fromkeys(wanted.ids), keep)
        search = Search(design=wanted.design, since_ms=wanted.since_ms, until_ms=wanted.before_ms)
        # A seal alone does not say whose it is, so any of them may be one that is wanted.
        return self._read(chain(self.choose(search), self.store.catalog.only_sealed()), keep)

    def choose(self, search: Search, ids: Sequence[str] = ()) -> Iterator[str]:
        """Return these ids, or else those that `search` finds. Refuse a mistyped id or design."""
        if ids and search != Search():
            raise CutscoreError("give either --session or conditions, not both")
        if search.design is not None:
            self.store.designs.resolve(search.design)
        for log in self.store.events.read(ids):
            if not log.records and log.seal is None:
                raise self.not_found(log.session)
        return iter(dict.fromkeys(ids)) if ids else self.store.catalog.sessions(search)

    def sessions(self, ids: Iterable[str]) -> Iterator[Audited]:
        """Yield sessions with their logs. Raise after the last if a failover could undo any."""
        with self.store.replication.confirmed():
            yield from self._read(ids, Keep.LOG)

    def copies(self, ids: Iterable[str], report: Callable[[Finding], None]) -> Iterator[StoredLog]:
        """Yield logs as they are stored, sound or not, for an export whose audit will judge them.

        Tags and indexes are not exported, so a log that only they show to be altered is reported.
        """
        self.store.loss_detector.require_whole()
        with self.store.replication.confirmed():
            for logs in batched(self.store.events.read(ids), READ_BATCH):
                forgeries = self._forgeries([log.session for log in logs if log.seal is None])
                forgeries |= self._lacking_amendments([log.session for log in logs])
                for log in logs:
                    if log.session in forgeries and self._passes_without_tag(log):
                        report(forgeries[log.session])
                    elif log.records or not self._has_left(log.session):
                        yield log

    @property
    def description(self) -> str:
        folder = folder_of(self.store.url)
        where = f"The store in {folder.resolve()}" if folder else "A store on a Redis server"
        return f"{where}, without any sessions that have been archived"

    def audit(self, ids: Sequence[str] = ()) -> Iterator[Finding]:
        """Do as any source does, but say which archive holds a session that has left the store."""
        retired, advice = self.store.retired, "give that file to `cutscore audit`"
        for session, is_here in zip(ids, self.store.catalog.exist(ids), strict=True):
            if not is_here and retired.archived([session]):
                raise NotFoundError(f"{retired.not_found(session)}; {advice}")
        for finding in super().audit(ids):
            is_missing = finding.verdict is Verdict.MISSING
            for archived in retired.archived([str(finding.session)]) if is_missing else ():
                finding = finding._replace(detail=f"it has been moved to {archived}; {advice}")
            yield finding

    def not_found(self, session: str) -> CutscoreError:
        absence = self.store.retired.not_found(session)
        return NotFoundError(f"{absence}; `cutscore explain --file` reads an archive")

    def close(self) -> None:
        """End any pass that is under way, and so take back its shards."""
        self._passes.close()

    def find(self, session: str) -> Audited | None:
        with self.store.replication.confirmed():
            return super().find(session)

    def _read(self, ids: Iterable[str], keep: Keep) -> Iterator[Audited]:
        self.store.loss_detector.require_whole()
        audit = audit_in_shards if self.is_sharded and keep is not Keep.LOG else audit_here
        audited = self._passes.enter_context(closing(audit(self.store, ids, self.trust, keep)))
        for batch in batched(audited, READ_BATCH):
            findings = [each.finding for each in batch]
            forgeries = self._forgeries(
                [f.session for f in findings if f.session and f.verdict is Verdict.OPEN]
            )
            forgeries |= self._lacking_amendments(
                [f.session for f in findings if f.session and f.verdict.is_sound]
            )
            for each, finding in zip(batch, findings, strict=True):
                if finding.session in forgeries:
                    yield Audited(forgeries[finding.session])
                elif finding.verdict is not Verdict.MISSING or not self._has_left(finding.session):
                    yield each

    def _has_left(self, session: str | None) -> bool:
        """Whether a missing session was archived or erased, which leaves no trace, or never was."""
        return not self.store.catalog.has_trace(session or "")

    def _forgeries(self, ids: list[str]) -> dict[str, Finding]:
        """Find the open logs that no holder of the key left so. No worker is given the key."""
        if not ids or self._tag_checks is None:
            return {}
        (tag_keys, rollbacks), forgeries = self._tag_checks, {}
        lengths = list(map(rollbacks.lengths.get, ids))  # before the logs, which may grow
        for (log, tag), length in zip(self.store.events.read_as_held(ids), lengths, strict=True):
            if log.records and not log.seal:  # or it has ended or left meanwhile
                try:
                    rollbacks.check(log.session, head := head_after(log.records), length)
                    if not tag_keys.is_true(log.session, head, tag):
                        raise ForgedLogError
                except ForgedLogError as fault:
                    forgeries[log.session] = Finding(log.session, Verdict.ALTERED, str(fault))
        return forgeries

    def _lacking_amendments(self, ids: list[str]) -> dict[str, Finding]:
        """Find the sessions that have fewer amendments than the index or the feed lists."""
        # Before the seals, which may grow.
        fed, counts = self.store.feed.amendments(), Counter(self.store.index.amendments(ids))
        counts |= Counter({session: fed[session] for session in ids if session in fed})
        lacking = {}
        for session, records, seal in self.store.events.read(counts):
            with suppress(CutscoreError):  # its audit says that they cannot be read
                if records and (held := len(unpack_seals(seal).records)) < counts[session]:
                    detail = f"the store lists amendment {held + 1} of it, which is gone"
                    lacking[session] = Finding(session, Verdict.ALTERED, detail)
        return lacking

    @cached_property
    def _tag_checks(self) -> tuple[TagKeys, Rollbacks] | None:
        tag_keys = self.credentials.tag_keys(self.store)
        return (tag_keys, self.store.loss_detector.rollbacks(tag_keys)) if tag_keys else None

    def _passes_without_tag(self, log: StoredLog) -> bool:
        return audit_session(log, self.designs, self.trust, Keep.FINDING).finding.verdict.is_sound


@contextmanager
def open_source(
    exports: Sequence[Path] | None,
    data: Path | None,
    url: str | None,
    credentials: Credentials,
    workers: int | None = 0,
) -> Iterator[SessionSource]:
    """Open the store, or else the exports. A store that is named too brings those up to date."""
    with ExitStack() as stack:
        if not exports:
            yield stack.enter_context(open_store_source(data, url, credentials, workers))
            return
        trust, run = credentials.trust(), stack.enter_context(runner_for_exports(workers))
        files = [ExportFile(path, trust, run) for path in dict.fromkeys(exports)]
        if is_data_directory(data) if data else url:  # a directory may hold only the keys
            source = stack.enter_context(open_store_source(data, url, credentials))
            yield Archives(files, source, source.store.feed.amendments())
        else:
            yield Archives(files)


@contextmanager
def open_store_source(
    data: Path | None,
    url: str | None,
    credentials: Credentials,
    workers: int | None = 0,
    *,
    writes: bool = False,
) -> Iterator[StoreSource]:
    """Open a store, with so many more workers. With None, a large store gets what it needs."""
    if workers is None and (credentials.public_keys or credentials.receipts):
        workers = 0  # whoever brings their own proof does not rely on a store's workers unasked
    with (
        open_store(data, url, credentials.own_key, writes=writes) as store,
        audit_workers(store, workers) as is_sharded,
        closing(StoreSource(store, credentials, is_sharded)) as source,
    ):
        yield source


def store_options(url: str) -> list[str]:
    """Return the option that names a store in a report, unless it could hold a password."""
    if folder := folder_of(url):
        return [f"--data={folder.resolve()}"]
    return [f"--redis={url}"] if url and "@" not in url and "?" not in url else []
