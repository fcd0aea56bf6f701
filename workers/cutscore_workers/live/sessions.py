"""Open sessions as a worker knows them: cached, caught up from the log, and checked as its own.

The cache only saves work. Each use of it is checked against the log, by a read or by an append.
"""

from collections.abc import Collection, Iterable
from functools import partial
from typing import NamedTuple

from cachetools import LRUCache

from cutscore.audit.seals import open_seal
from cutscore.state import INITIAL, State, replay
from cutscore_schemas.errors import CutscoreError, NewerReleaseError
from cutscore_schemas.stored.amendments import all_records, sealed_heads
from cutscore_schemas.stored.log import EMPTY, Head, StoredLog, decode, head_after
from cutscore_schemas.stored.seal import key_id
from cutscore_workers.errors import ForgedLogError, NotYetError
from cutscore_workers.live.requests import Request
from cutscore_workers.store.losses import Rollbacks
from cutscore_workers.store.service_clock import ClockMode, ClockTime
from cutscore_workers.store.store import Store
from cutscore_workers.store.tags import KEY_NAME_BYTES, TagKeys

CACHE_BYTES = 512 * 2**20
SESSION_BYTES = 2500
ITEM_BYTES = 110
INTERVENTION_BYTES = 1500


class CachedSession(NamedTuple):
    """A session as of some record of its log, or of its amendments."""

    state: State = INITIAL
    head: Head = EMPTY
    last_record: bytes = b""
    seal: bytes | None = None


UNSTARTED = CachedSession()


class Fetched(NamedTuple):
    """A session as it was cached, and what a read of its log found."""

    before: CachedSession
    rest: StoredLog  # what follows that in the log
    tag: bytes | None = None
    known_length: int = 0  # that this machine has seen the log reach


_NOT_READ = StoredLog("", [], None)


class SessionCache:
    def __init__(
        self,
        store: Store,
        authenticator: "Authenticator",
        rollbacks: Rollbacks,
        capacity_bytes: int = CACHE_BYTES,
    ) -> None:
        self._logs, self._retired, self._clock = store.events, store.retired, store.clock
        self._authenticator, self._rollbacks = authenticator, rollbacks
        self._cached: LRUCache[str, CachedSession] = LRUCache(capacity_bytes, _size_bytes)

    def last_cached(self, session: str) -> CachedSession:
        return self._cached.get(session, UNSTARTED)

    def awaiting(self, requests: Iterable[Request]) -> dict[str, Fetched]:
        """Give, with no read, the sessions that the cache shows to await these very answers."""
        known_length, found = self._rollbacks.lengths.get, {}
        for kind, session, fields, _, _ in requests:
            if kind == "answer" and fields:
                cached = self.last_cached(session)
                is_awaited = cached.state.position == fields.get("position")
                if is_awaited and cached.head.length >= known_length(session):
                    found[session] = Fetched(cached, _NOT_READ)
        return found

    def fetch(
        self, sessions: Iterable[str], mode: ClockMode, unread: Collection[str] = ()
    ) -> tuple[dict[str, Fetched], ClockTime]:
        """Give for each session its cached state and the rest of its log, and read the clock.

        The reading has their waits, and those of the `unread` sessions.
        """
        cached = {session: self.last_cached(session) for session in sessions}
        if not cached:
            return {}, self._clock.read_unless_fresh(mode, unread)
        known = list(map(self._rollbacks.lengths.get, cached))
        # From the last cached record on, to see that the log still holds it.
        offsets = [(session, max(c.head.length - 1, 0)) for session, c in cached.items()]
        read = partial(self._logs.read_from, clock=self._clock, mode=mode)
        logs, now = read(offsets, sessions=(everyone := [*cached, *unread]))
        fetched = {}
        for (log, tag), before, length in zip(logs, cached.values(), known, strict=True):
            if before is not UNSTARTED:
                if log.records[:1] == [before.last_record]:
                    del log.records[0]
                else:  # packed, deleted, or put back
                    self._cached.pop(log.session, None)
                    ((log, tag),), now = read([(log.session, 0)], sessions=everyone)
                    before = UNSTARTED
            fetched[log.session] = Fetched(before, log, tag, length)
        return fetched, now

    def catch_up(self, fetched: Fetched) -> CachedSession:
        """Apply the records that `fetch` found, if they are authentic and none is missing."""
        if fetched.rest is _NOT_READ:
            return fetched.before
        before, log, tag, known_length = fetched
        try:
            session, records = log.session, all_records(log) if log.records else []
        except CutscoreError as fault:
            raise ForgedLogError(str(fault)) from None
        head = head_after(records, before.head)
        if head.length < known_length and (head.length or not self._retired.has(session)):
            self._rollbacks.check(session, head, known_length)
        if not records:
            return before
        if log.seal is None:
            self._authenticator.check(session, head, None, tag)
        for sealed, seal in sealed_heads(log, before.head):
            self._authenticator.check(session, sealed, seal, tag)
        state = replay(decode(records, before.head), before.state)
        return CachedSession(state, head, records[-1], log.seal)

    def remember(self, session: str, cached: CachedSession) -> None:
        """Cache a session as of a record that the store has confirmed."""
        self._rollbacks.lengths.note(session, cached.head.length)
        if cached.state.outcome is None:
            self._cached[session] = cached
        else:
            self._cached.pop(session, None)


class Authenticator:
    """Refuses a log that is not as the holders of the signing key left it."""

    def __init__(self, store: Store, tag_keys: TagKeys, public_keys: Collection[bytes]) -> None:
        self._signers, self._tag_keys, self._public_keys = store.signers, tag_keys, public_keys

    def check(self, session: str, head: Head, seal: bytes | None, tag: bytes | None) -> None:
        """Raise ForgedLogError unless the seal, or failing that the tag, vouches for this head."""
        if seal is not None:
            self._check_seal(session, head, seal)
        elif not self._tag_keys.is_true(session, head, tag):
            if tag and not self._tag_keys.knows(tag):
                self._leave_to_its_holder(tag[:KEY_NAME_BYTES])
            raise ForgedLogError

    def _check_seal(self, session: str, head: Head, seal: bytes) -> None:
        try:
            sealed, public_key = open_seal(session, seal)
        except NewerReleaseError:
            raise
        except CutscoreError as fault:
            raise ForgedLogError(str(fault)) from None
        if public_key not in self._public_keys:
            self._leave_to_its_holder(public_key)
        if sealed != head or public_key not in self._public_keys:
            raise ForgedLogError

    def _leave_to_its_holder(self, key_name: bytes) -> None:
        """Have the request sent again if another worker has this key, as just after a rotation."""
        for public_key in self._signers.registered():
            if public_key.startswith(key_name):
                raise NotYetError(
                    f"the session needs a worker with key {key_id(public_key)}. "
                    "After a rotation, restart `serve` and every live worker"
                )


def _size_bytes(cached: CachedSession) -> int:
    state = cached.state
    started = state.started
    assert started
    items = len(state.items) + len(state.withdrawn) + len(started.excluded) + len(started.seen)
    extras = INTERVENTION_BYTES * len(state.interventions) + len(started.admission or "")
    return SESSION_BYTES + ITEM_BYTES * (items + len(state.waits)) + extras
