"""Decide one request: the commands that it stands for, what to append to the log, and the reply."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

from cachetools import LRUCache, cached

from cutscore.audit.decisions import by_command
from cutscore.audit.logs import check_integrity
from cutscore.audit.seals import Signer, Trust
from cutscore.compiler.admission import admission_now
from cutscore.design.design import Design
from cutscore.design.supply import shortfall
from cutscore.outcome import outcome_of
from cutscore.session.clock import break_on_offer, is_paused, remaining_ms
from cutscore.session.continuation import continuation_id, continued_log
from cutscore.session.reducer import Advance
from cutscore.state import INITIAL, State, replay
from cutscore_schemas.caching import MOST_VALUES
from cutscore_schemas.design.constraints import Eligibility
from cutscore_schemas.errors import ConflictError, CutscoreError, NewerReleaseError
from cutscore_schemas.session import commands
from cutscore_schemas.session.command_table import COMMANDS, PROCTOR_COMMANDS
from cutscore_schemas.session.commands import (
    Command,
    ExpireSession,
    RecordResponse,
    StartSession,
)
from cutscore_schemas.session.events import Event
from cutscore_schemas.stored.amendments import all_records, history, unpack_seals
from cutscore_schemas.stored.log import decode, encode
from cutscore_schemas.stored.seal import Receipt
from cutscore_schemas.validation import validate
from cutscore_workers.errors import EndedError, NotFoundError, NotYetError, SessionFaultError
from cutscore_workers.live.requests import READ, Request, SessionView
from cutscore_workers.live.sessions import UNSTARTED, CachedSession
from cutscore_workers.live.timekeeping import Corrected, correct, due_ms, next_check_ms
from cutscore_workers.retakes import later_sitting, seen_by
from cutscore_workers.store.designs import RecentWithdrawals
from cutscore_workers.store.events import Append, Continued
from cutscore_workers.store.service_clock import ClockTime
from cutscore_workers.store.store import Store
from cutscore_workers.store.waits import Wait

# Their replies say what to show next, so a repeat must not skip ahead.
SAME_WHEN_REPEATED = ("start", "answer", "answers", "continue")

# The command for each kind of request that needs nothing to be looked up.
_PLAIN: dict[str, type[Command]] = {
    READ: ExpireSession,  # so that an overdue session offers no item
    "sweep": ExpireSession,
    **{name: getattr(commands, row.type) for name, row in COMMANDS.items()},
}


class StagedAppend(NamedTuple):
    """An append that has been decided, and not yet committed."""

    append: Append
    session: CachedSession  # once that has been appended


class Decision(NamedTuple):
    view: SessionView
    change: StagedAppend | None = None
    settled: Sequence[Wait] = ()  # by that change


Advancer = Callable[[Design, State, Command], Advance]


def log_for(request: Request) -> str:
    """Return the id of the log that a request may add to."""
    return continuation_id(request.session) if request.kind == "continue" else request.session


class Decider:
    """Decides requests, and writes nothing. `CommandHandler` describes its arguments."""

    def __init__(
        self,
        store: Store,
        signer: Signer,
        public_keys: Collection[bytes],
        compiled: Callable[[str], Design],
        advance: Advancer,
    ) -> None:
        self._store, self._signer, self._trust = store, signer, Trust(frozenset(public_keys))
        self._compiled, self._advance, self._factory = compiled, advance, CommandFactory(store)

    def begin_batch(self, requests: Iterable[Request]) -> None:
        self._factory.begin_batch(requests)

    def decide(self, request: Request, cached: CachedSession, now: ClockTime) -> Decision:
        """Decide a request, given the session that `log_for` names."""
        if request.kind == "continue":
            return self._continue(request, cached, now)
        design, state = self._design_for(request, cached.state), cached.state
        if now.time_ms < state.clock.time_ms and now.downtime_ms == state.clock.downtime_ms:
            now = now._replace(time_ms=state.clock.time_ms)  # back by too little to be noticed
        is_open = state.started and not state.outcome
        corrected = correct(design, state, request, now) if is_open else Corrected([], state)
        if request.kind == "sweep":
            return self._sweep(request, design, cached, corrected, now)
        if corrected.must_hold:
            raise NotYetError("the session's time is up, unless it has been kept waiting")
        caused, state = self._carry_out(request, design, corrected.state, now)
        events = corrected.events + caused
        change = self._change(design, cached, events, state) if events else None
        if not caused and request.kind in SAME_WHEN_REPEATED:
            view = self._repeated_view(design, request, cached)
        else:
            seal = change.session.seal if change else cached.seal
            view = _view_at(design, state, now.time_ms, seal)
        if state.outcome:
            view["too_late"] = any(state.score_at(at) is None for at in request.positions)
        if request.kind == READ and state.outcome and state.outcome.label is None:
            successor = continuation_id(request.session)
            is_continued = any(self._store.catalog.exist([successor]))
            view["continued_as"] = successor if is_continued else None
        return Decision(view, change, corrected.settled)

    def _carry_out(self, request: Request, design: Design, state: State, now: ClockTime) -> Advance:
        events: list[Event] = []
        for command in self._factory.commands(request, design, state, now):
            try:
                caused, state = self._advance(design, state, command)
            except ConflictError as conflict:
                is_too_late = state.outcome and request.kind in PROCTOR_COMMANDS
                raise EndedError(*conflict.args) if is_too_late else conflict from None
            events += caused
        return events, state

    def _sweep(
        self,
        request: Request,
        design: Design,
        cached: CachedSession,
        corrected: Corrected,
        now: ClockTime,
    ) -> Decision:
        """End a session if it is overdue. If it stays open, the view says when to look again."""
        events, state, must_hold, settled = corrected
        ending, state = ([], state) if must_hold else self._carry_out(request, design, state, now)
        view = {"check_ms": next_check_ms(design, state, request.session, now)}
        if not ending and not (events and settled):  # an outage costs no write for each session
            return Decision({} if state.outcome else view, None, settled)
        change = self._change(design, cached, events + ending, state)
        return Decision({} if ending else view, change, settled)

    def _continue(self, request: Request, cached: CachedSession, now: ClockTime) -> Decision:
        """Begin the log of a continuation, or repeat the first reply if `cached` shows one."""
        asked = request.fields or {}
        if started := cached.state.started:
            first = [e for e in cached.state.interventions if e.type == "SessionContinued"][-1]
            if first.extra_ms != asked.get("extra_ms", 0):
                raise ConflictError(
                    f"the session has been continued as {started.session}, with other minutes; "
                    "extend that one, or continue it if it has ended"
                )
            design = self._store.designs.get(started.design)
            return Decision(self._repeated_view(design, request, cached))
        events, seal = self._verified(request.session)
        design = self._design_for(request, ended := replay(events))
        times = {"time_ms": now.time_ms, "downtime_ms": now.downtime_ms}
        withdrawn = self._factory.withdrawn_from(design)
        continued = continued_log(design, events, withdrawn=withdrawn, **asked, **times)
        if later := later_sitting(self._store, design, ended):
            raise ConflictError(f"{later}. That bars this one, unless closed with no answer")
        change = self._change(design, UNSTARTED, continued, state := replay(continued))
        earlier = Continued(request.session, seal, ended.items, ended.sets)
        change = change._replace(append=change.append._replace(continues=earlier))
        return Decision(_view_at(design, state, now.time_ms, None), change)

    def _verified(self, session: str) -> tuple[list[Event], bytes | None]:
        """Read a log that is to be copied. The copy will be sealed, so a forged one must not be."""
        (log,) = self._store.events.read([session])
        try:
            return check_integrity(log, self._trust)[1] if log.records else [], log.seal
        except NewerReleaseError:
            raise
        except CutscoreError as fault:
            raise ConflictError(f"the session cannot be continued: {fault}") from None

    def _change(
        self, design: Design, before: CachedSession, events: list[Event], state: State
    ) -> StagedAppend:
        assert state.started
        records, head = encode(events, before.head)
        seal = self._signer.seal(state.started.session, head) if state.outcome else None
        # Answers only make a deadline later, which the sweep finds out without a write for each.
        may_be_sooner = before is UNSTARTED or state.interventions is not before.state.interventions
        due = due_ms(design, state) if may_be_sooner else None
        append = Append(
            state.started,
            before.last_record,
            records,
            events[-1],
            seal,
            state.items,
            due,
            sets=state.sets,
        )
        return StagedAppend(append, CachedSession(state, head, records[-1], seal))

    def _repeated_view(
        self, design: Design, request: Request, cached: CachedSession
    ) -> SessionView:
        (log,) = self._store.events.read([log_for(request)])
        if (records := all_records(log)[: cached.head.length])[-1:] != [cached.last_record]:
            raise NotFoundError(f"session {log.session!r:.80} has just been removed or changed")
        view = _first_view(design, request, list(decode(records)), cached.seal)
        if view["outcome"] and (state := cached.state).amendments:  # no reply gives an old result
            return _view_at(design, state, state.clock.time_ms, cached.seal)
        return view

    def _design_for(self, request: Request, state: State) -> Design:
        if (started := state.started) is None and request.kind == "start":
            return self._compiled(self._factory.digest_named(request.design or ""))
        if not started or (
            request.kind != "start" and request.design not in (None, started.design)
        ):
            raise NotFoundError(f"no session {request.session!r:.80}")
        if state.outcome:  # which needs no tables
            design = self._store.designs.get(started.design)
        else:
            design = self._compiled(started.design)
        # By name, since that may stand for a newer version by the time a start is repeated.
        if request.kind == "start" and request.design not in (design.digest, design.name):
            raise ConflictError("this key has started a session with another design")
        return design


class CommandFactory:
    """Turns a request into commands, adding what the pure engine may not look up for itself."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.withdrawn_from = RecentWithdrawals(store.withdrawals).items
        self.begin_batch(())

    def begin_batch(self, requests: Iterable[Request]) -> None:
        """Forget the published names and exposure counts, which are read once for each batch."""
        self._starting = sum(request.kind == "start" for request in requests)
        self._named: dict[str, str] = {}
        self._admissions: dict[str, str | None] = {}

    def digest_named(self, name: str) -> str:
        if name not in self._named:
            self._named[name] = self._store.designs.digest_of(name)
        return self._named[name]

    def commands(
        self, request: Request, design: Design, state: State, now: ClockTime
    ) -> list[Command]:
        """Return the commands that a request stands for, which take effect together."""
        fields = {**(request.fields or {}), "time_ms": now.time_ms}
        match request.kind:
            case "answer":
                return [self._answer(fields, design)]
            case "answers":
                timed = (given | {"time_ms": now.time_ms} for given in fields["answers"])
                # An item of a later turn cannot be known yet. Put first, it is refused at once.
                ordered = sorted(timed, key=lambda given: given["position"] <= len(state.items))
                return [self._answer(given, design) for given in ordered]
            case "start":
                fields["downtime_ms"] = now.downtime_ms
                return [self._start(request, fields, design, is_repeat=bool(state.started))]
        if request.kind not in _PLAIN:
            raise SessionFaultError(f"this worker knows no request {request.kind!r}; upgrade it")
        return [validate(_PLAIN[request.kind], fields, request.kind)]

    def _require_supply(self, design: Design) -> None:
        """Refuse a version that withdrawals crippled while it was unpublished and idle."""
        if (withdrawn := self.withdrawn_from(design)) and (left := _shortfall(design, withdrawn)):
            raise CutscoreError(
                f"withdrawals have left this version of {design.name} only {left}. "
                "Use a version with more items, or restore some with `cutscore withdraw --undo`"
            )

    def _answer(self, fields: dict[str, Any], design: Design) -> RecordResponse:
        fields["withdrawn"] = self.withdrawn_from(design)
        return validate(RecordResponse, fields, "answer")

    def _start(
        self, request: Request, fields: dict[str, Any], design: Design, is_repeat: bool
    ) -> StartSession:
        if fields.pop("exclude_seen", False) and not is_repeat:
            seen = seen_by(self._store, fields["reference"]) & design.pool.index.keys()
            fields["seen"] = sorted(design.programme.with_sets(seen) if design.programme else seen)
        if request.design == design.digest and not is_repeat:
            self._require_supply(design)
        fields |= {"session": request.session, "admission": self._admission(design)}
        return validate(StartSession, fields | {"withdrawn": self.withdrawn_from(design)}, "start")

    def _admission(self, design: Design) -> str | None:
        if isinstance(design.exposure, Eligibility) and design.digest not in self._admissions:
            used = self._store.usage.read(design.digest)
            under_way = max(used.started - used.ended, 0) + self._starting - 1
            self._admissions[design.digest] = admission_now(
                design, used.ended, under_way, used.items, used.sets
            )
        return self._admissions.get(design.digest)


@cached(LRUCache(MOST_VALUES), key=lambda design, withdrawn: (design.digest, withdrawn))
def _shortfall(design: Design, withdrawn: tuple[str, ...]) -> str | None:
    return shortfall(design, withdrawn, may_solve=False)  # a start finds out


def _view_at(design: Design, state: State, time_ms: int, seal: bytes | None) -> SessionView:
    """Return what a platform is told of a session, as it stands at `time_ms`."""
    assert state.started
    session, pending, clock = state.started.session, state.pending, state.clock
    items, positions, offer = [*pending.values()], [*pending], break_on_offer(design, state)
    view: SessionView = {
        "session": session,
        "position": positions[0] if positions else None,
        "item": items[0] if items else None,
        "items": items,
        "positions": positions,
        "remaining_ms": remaining_ms(design, state, time_ms),
        "paused": is_paused(state, time_ms),
        "break_minutes": offer and offer.minutes,
        "break_remaining_ms": (clock.break_ms and clock.at(time_ms).break_ms) or None,
        "outcome": None,
    }
    if state.outcome and (outcome := outcome_of(design, state)):
        view["outcome"] = outcome._asdict() | {"areas": [area._asdict() for area in outcome.areas]}
        seals = unpack_seals(seal).seals
        view["receipt"] = Receipt.from_seal(session, seals[0]).model_dump() if seals else None
    if state.amendments or state.earlier_amendments:
        amendments = history(session, state.earlier_amendments, state.amendments, seal)
        view["amendments"] = [each.model_dump(mode="json") for each in amendments]
    return view


def _first_view(
    design: Design, request: Request, events: Sequence[Event], seal: bytes | None
) -> SessionView:
    """Show a session as it stood when a request, which is now repeated, first took effect.

    An answer that came too late never did, and is shown the ending again.
    """
    state = INITIAL
    for caused in by_command(events):
        state = replay(caused, state)
        if _has_taken_effect(request, state, caused[0]):
            break
    return _view_at(design, state, state.clock.time_ms, seal)


def _has_taken_effect(request: Request, state: State, event: Event) -> bool:
    if request.kind == "start":
        return True
    if request.kind == "continue":
        return event.type == "SessionContinued" and event.previous == request.session
    return all(state.score_at(position) is not None for position in request.positions)
