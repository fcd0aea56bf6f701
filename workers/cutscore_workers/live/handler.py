"""Carry out a batch of requests: read the logs, decide, and commit with one call to the store.

Nothing here starts a thread, sleeps or reads a clock of its own. What does is passed in, so a test
can run a worker step by step. `drain.work_live` puts a real one together.
"""

import logging
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from math import inf
from typing import Any

from cachetools import LRUCache

from cutscore.audit.seals import Signer
from cutscore.design.design import Design
from cutscore.session.reducer import advance_with_solver
from cutscore.state import continuation_id
from cutscore_schemas.errors import ConflictError, CutscoreError, NewerReleaseError
from cutscore_schemas.session.command_table import PROCTOR_COMMANDS
from cutscore_schemas.stored.log import BrokenLogError
from cutscore_workers.errors import (
    ForgedLogError,
    NotFoundError,
    NotYetError,
    SessionFaultError,
    StoreFullError,
    UnconfirmedError,
)
from cutscore_workers.live.decisions import Advancer, Decider, Decision, log_for
from cutscore_workers.live.doubts import is_ahead
from cutscore_workers.live.requests import READ, Reply, Request, refusal
from cutscore_workers.live.sessions import Authenticator, Fetched, SessionCache
from cutscore_workers.store.commands import STORE_IS_FULL, is_full
from cutscore_workers.store.connection import StoreError, StoreRefusal
from cutscore_workers.store.replication import Term
from cutscore_workers.store.service_clock import ClockMode, ClockTime
from cutscore_workers.store.store import Store
from cutscore_workers.store.tags import TagKeys
from cutscore_workers.store.waits import Wait

SWEEP_SESSIONS = 32  # few, since answers wait meanwhile
RETRY_MS = 500
FAULT_PAUSE_MS = 600_000  # before a session that cannot be served is swept again
LOGGED_SESSIONS = 10_000  # of which the log has said that they are stuck
TAKE_OVER = (
    ". After a restore, run `cutscore accept-loss` with the signing key. Otherwise, once you know "
    "why, `cutscore key take-over` accepts open logs as they stand"
)
UNSERVABLE = refusal(SessionFaultError("this session cannot be served; the worker's log says why"))

log = logging.getLogger(__name__)


class CommandHandler:
    """Handles the requests that a live worker takes from its inbox.

    Args:
        compiled: Gives a design by its digest, or raises NotYetError rather than wait for it.
        public_keys, tag_secrets: Of earlier signing keys, whose ended and open sessions are
            served too.
        advance: Decides a command. By default it waits for the solver, if a repair is needed.
        on_ending: Is given the id of each session whose ending has been stored.
        monotonic: Tells this process's time in seconds. Sessions run on the store's clock.
    """

    def __init__(
        self,
        store: Store,
        signer: Signer,
        compiled: Callable[[str], Design] | None = None,
        public_keys: Collection[bytes] = (),
        tag_secrets: Mapping[bytes, bytes] = {},
        *,
        advance: Advancer = advance_with_solver,
        on_ending: Callable[[str], None] = lambda _: None,
        monotonic: Callable[[], float] = time.monotonic,
    ) -> None:
        self.store, self._on_ending, self._monotonic = store, on_ending, monotonic
        trusted = {signer.public_key, *public_keys, *tag_secrets}
        tag_keys = TagKeys({signer.public_key: signer.tag_secret, **tag_secrets})
        compiled = compiled or store.designs.get
        self._decider = Decider(store, signer, tag_keys, trusted, compiled, advance)
        self._rollbacks = store.loss_detector.rollbacks(tag_keys, writes=True)
        authenticator = Authenticator(store, tag_keys, trusted)
        self._sessions = SessionCache(store, authenticator, self._rollbacks)
        self._logged: LRUCache[str, bool] = LRUCache(LOGGED_SESSIONS)

    def handle(self, requests: Sequence[Request], expires_at: float = inf) -> list[Reply]:
        """Reply to each request, but only once what it reports is in the store.

        None is carried out on a log that is read after `expires_at`, on the monotonic clock.
        """
        try:
            return self._handle(requests, _clock_mode(requests), expires_at)
        except (UnconfirmedError, NotYetError) as doubt:
            return [refusal(NotYetError(str(doubt)))] * len(requests)

    def sweep(self) -> bool:
        """End some of the sessions that are past their deadline. True if more may be waiting.

        It goes by the last heartbeat, since whatever has followed may prove to be an outage, and
        only as far as every wait has been reported.
        """
        store = self.store
        self._rollbacks.notice_acceptance()
        now_ms, ledger = (now := store.clock.read("last heartbeat")).service_ms, now.ledger
        store.waits.forget_departed(ledger.reporters, now_ms)
        due = store.deadlines.due(int(min(now_ms, ledger.reported_ms)), SWEEP_SESSIONS)
        replies = self._handle([Request("sweep", session) for session in due], "last heartbeat")
        moved, postponed = [], {}
        for session, reply in zip(due, replies, strict=True):
            if reply.view:  # answers or waits have moved its deadline
                last_record = self._sessions.last_cached(session).last_record
                moved.append((session, last_record, reply.view["check_ms"]))
            else:
                postponed[session] = now_ms + (RETRY_MS if reply.should_retry else FAULT_PAUSE_MS)
            if reply.view is None and reply is not UNSERVABLE:  # which has been noted
                self._note_stuck(session, reply.message, now_ms)
                if not self._logged.get(session):
                    log.warning("session %s cannot be swept: %s", session, reply.message)
                self._logged[session] = True
        store.deadlines.reschedule(moved)
        store.deadlines.postpone(postponed)
        return len(due) == SWEEP_SESSIONS

    def _note_stuck(self, session: str, cause: str, now_ms: int) -> None:
        """Have the metrics and the console show that a session cannot be served."""
        self.store.waits.add([Wait(session, "stuck", now_ms, now_ms, cause)])

    def _handle(
        self, requests: Sequence[Request], mode: ClockMode, expires_at: float = inf
    ) -> list[Reply]:
        """Try the requests until each has a reply. Most batches need one attempt."""
        replies: dict[int, Reply] = {}
        waiting, is_retry = dict(enumerate(requests)), False
        while waiting:
            replies |= self._attempt(waiting, mode, expires_at, is_retry)
            waiting = {n: request for n, request in waiting.items() if n not in replies}
            is_retry = True
        return [replies[n] for n in range(len(requests))]

    def _attempt(
        self, requests: dict[int, Request], mode: ClockMode, expires_at: float, is_retry: bool
    ) -> dict[int, Reply]:
        """Read, decide and commit. Return the replies that can be relied on, by request number.

        A request has none yet if something else changed its session first. An answer that the
        cache awaits is decided without a read, and only an append that wins shows that the cache
        was right. So any other reply to it waits for the next attempt, which reads the log.
        """
        self.store.replication.require_replica()  # or the read would be a heartbeat
        term = self.store.replication.term()
        pings = {n: asked for n, asked in requests.items() if asked.kind == "ping"}
        for ping in pings.values():
            if report := ping.fields:
                self.store.waits.add(_with_continuations(report["waits"]))
                self.store.waits.note_report(ping.session, report["reported_ms"])
        sessions = _next_in_line(requests)
        unread = {} if is_retry else self._sessions.awaiting(map(requests.__getitem__, sessions))
        to_read = (session for session in sessions.values() if session not in unread)
        read, now = self._sessions.fetch(to_read, mode, unread)
        if self._monotonic() > expires_at:
            raise NotYetError("the worker is behind")
        decisions = {n: Decision(requests[n], session, now) for n, session in sessions.items()}
        self._take(partial(self._catch_up, read | unread, is_retry), decisions.values())
        for step in self._decider.steps(requests.values()):
            self._take(step, decisions.values())
        decided = {n: each for n, each in decisions.items() if each.append or each.session in read}
        pongs = {n: _pong(ping, now) for n, ping in pings.items()}
        return pongs | self._commit(decided, mode, term)

    def _take(self, step: Callable[[Decision], None], decisions: Iterable[Decision]) -> None:
        """Take a step in each decision. A session's fault is a refusal, and holds up no other."""
        for decision in decisions:
            try:
                if not decision.reply:
                    step(decision)
            except StoreError:
                raise
            except Exception as error:
                decision.refuse(reply := _refuse(asked := decision.request, error))
                if reply is UNSERVABLE and asked.session.isprintable():
                    self._note_stuck(asked.session, reply.message, decision.now.service_ms)
                elif isinstance(error, ConflictError | NotFoundError):
                    self._note_if_ahead(decision)

    def _note_if_ahead(self, decision: Decision) -> None:
        """Keep a sign of a restore that nobody has announced, for the session that it touched."""
        session, now = decision.session, decision.now
        is_sign = is_ahead(decision.request, decision.before.state, now) and session.isprintable()
        if is_sign and not self.store.retired.has(session):
            self.store.waits.add([Wait(session, "ahead", now.service_ms, now.service_ms)])

    def _catch_up(self, fetched: Mapping[str, Fetched], is_retry: bool, decision: Decision) -> None:
        decision.before = self._sessions.catch_up(found := fetched[decision.session])
        decision.was_behind = decision.before is not found.before
        if not decision.before.head.length:
            self._require_unused(decision.request, decision.session, is_retry)

    def _commit(
        self, decided: dict[int, Decision], mode: ClockMode, term: Term
    ) -> dict[int, Reply]:
        """Make the appends. Return each reply, unless its append lost to another."""
        replication = self.store.replication
        appends = [each.append for each in decided.values() if each.append]
        try:
            won = iter(self.store.events.append(appends))
        except StoreRefusal as error:
            if mode == "last heartbeat" or not is_full(error):
                raise
            replication.confirm(term)
            return {n: _reply_if_full(each) for n, each in decided.items()}
        # An append has waited for the replicas, and so for all that was read before it.
        (replication.require_term if appends else replication.confirm)(term)
        replies = {}
        for n, each in decided.items():
            is_appended = each.append and next(won)
            if is_appended or each.was_behind:
                self._sessions.remember(each.session, each.after if is_appended else each.before)
            if each.reply and (is_appended or not each.append):
                replies[n] = each.reply
                self.store.waits.settle(each.settled)
            if is_appended and each.after.seal:
                self._on_ending(each.session)
        return replies

    def _require_unused(self, request: Request, session: str, is_retry: bool) -> None:
        """Refuse a request for a session that has left the store, and say where it went.

        The store turns down a log under a retired id, so only a retry has to ask about that.
        """
        retired = self.store.retired
        if request.kind == "continue" and not any(self.store.catalog.exist([request.session])):
            raise retired.not_found(request.session)
        if request.kind not in ("start", "continue"):
            raise retired.not_found(session)
        if is_retry and retired.has(session):
            fate = next((f"moved to {found}" for found in retired.archived([session])), "erased")
            raise ConflictError(
                f"this key has started a session that was {fate}. Give a new session a new key"
                if request.kind == "start"
                else f"the session has been continued, in one that was {fate}"
            )


def _next_in_line(requests: Mapping[int, Request]) -> dict[int, str]:
    """Give the log of each request that can be decided now: any but a read holds up the next."""
    sessions, taken = {}, set()
    for n, request in requests.items():
        if request.kind != "ping" and (session := log_for(request)) not in taken:
            sessions[n] = session
            if request.kind != READ:
                taken.add(session)
    return sessions


def _with_continuations(waits: Iterable[Sequence[Any]]) -> Iterator[Sequence[Any]]:
    """Owe each wait to a session's continuation too, since a platform finds that through it.

    The ledger takes it only for the one that is open.
    """
    for session, *rest in waits:
        yield session, *rest
        yield continuation_id(session), *rest


def _reply_if_full(decision: Decision) -> Reply:
    """A read that ends nothing only corrects the clock, which the next request can do."""
    if decision.append and (decision.request.kind != READ or decision.state.outcome):
        return refusal(StoreFullError(STORE_IS_FULL))
    assert decision.reply
    return decision.reply


def _clock_mode(requests: Sequence[Request]) -> ClockMode:
    """A proctor's request may come from the command line, so it does not show an API to be up."""
    reports = (request.fields for request in requests if request.kind == "ping")
    if any(report and report["is_first"] for report in reports):
        return "first heartbeat"
    return "peek" if all(request.kind in PROCTOR_COMMANDS for request in requests) else "heartbeat"


def _pong(ping: Request, now: ClockTime) -> Reply:
    """Acknowledge a heartbeat's report, if it has one."""
    times = {"service_ms": now.service_ms, "recorded_ms": now.ledger.recorded_ms}
    found = times | {"reporters": len(now.ledger.reporters)}
    return Reply({"echo": ping.fields["echo"], **found} if ping.fields else {})


def _refuse(request: Request, error: Exception) -> Reply:
    """Tell the client why, if the fault is in its request. Any other cause goes only to the log."""
    if isinstance(error, NewerReleaseError):  # during an upgrade, another worker can take it
        return refusal(NotYetError(f"the session needs a worker of a later release: {error}"))
    if isinstance(error, BrokenLogError | ForgedLogError):
        advice = TAKE_OVER if isinstance(error, ForgedLogError) else ""
        log.error("session %s cannot be served: %s%s", request.session, error, advice)
    elif isinstance(error, CutscoreError):
        return refusal(error)
    else:
        log.error("session %s cannot be served", request.session, exc_info=error)
    return UNSERVABLE
