"""Decide a request: what to append to its session's log, and what to reply.

That takes a few steps, and a whole batch goes through each before the next. A short loop suits the
processor's caches, so this takes a fifth less time than deciding one request after another.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

from cutscore.audit.decisions import by_command
from cutscore.audit.logs import check_integrity
from cutscore.audit.seals import Signer, Trust
from cutscore.compiler.admission import is_at_full_cap
from cutscore.design.design import Design
from cutscore.outcome import outcome_of
from cutscore.session.clock import break_on_offer, is_paused, remaining_ms
from cutscore.session.continuation import continued_log
from cutscore.session.reducer import Advance
from cutscore.state import INITIAL, State, continuation_id, replay
from cutscore_schemas.errors import ConflictError, CutscoreError, NewerReleaseError
from cutscore_schemas.session.command_table import PROCTOR_COMMANDS
from cutscore_schemas.session.commands import Command, PauseSession
from cutscore_schemas.session.events import ROOM_SCOPE, Event
from cutscore_schemas.stored.amendments import all_records, history, unpack_seals
from cutscore_schemas.stored.log import decode, encode
from cutscore_schemas.stored.seal import Receipt
from cutscore_workers.errors import EndedError, NotFoundError, NotYetError
from cutscore_workers.live.commands import CommandFactory
from cutscore_workers.live.requests import READ, Reply, Request, SessionView
from cutscore_workers.live.sessions import UNSTARTED, CachedSession
from cutscore_workers.live.timekeeping import awaits_its_pause, correct, due_ms, next_check_ms
from cutscore_workers.retakes import later_sitting
from cutscore_workers.store.events import Append, Continued
from cutscore_workers.store.rooms import Stop
from cutscore_workers.store.service_clock import ClockTime
from cutscore_workers.store.store import Store
from cutscore_workers.store.tags import TagKeys
from cutscore_workers.store.waits import Wait
from cutscore_workers.store.withdrawals import RecentWithdrawals

# Their replies say what to show next, so a repeat must not skip ahead.
SAME_WHEN_REPEATED = ("start", "answer", "answers", "continue")
BEGAN_STOPPED = "The room was stopped when this session began."

Advancer = Callable[[Design, State, Command], Advance]


@dataclass(slots=True)
class Decision:
    """A request on its way to a reply, which holds only once its append has been stored."""

    request: Request
    session: str  # whose log it may add to
    now: ClockTime
    before: CachedSession = UNSTARTED  # as far as that log goes
    was_behind: bool = False  # the cache was, so `before` is news to it
    design: Design = field(init=False)
    state: State = INITIAL  # after the corrections, and then after what the commands caused
    corrections: Sequence[Event] = ()  # of its clock
    settled: Sequence[Wait] = ()  # by those
    commands: Sequence[Command] = ()
    caused: Sequence[Event] = ()
    continues: Continued | None = None
    stop: Stop | None = None  # of the room in which its session begins
    append: Append | None = None
    after: CachedSession = UNSTARTED  # once that has been appended
    reply: Reply | None = None

    def refuse(self, reply: Reply) -> None:
        self.reply, self.append, self.settled = reply, None, ()


def log_for(request: Request) -> str:
    """Return the id of the log that a request may add to."""
    return continuation_id(request.session) if request.kind == "continue" else request.session


class Decider:
    """Decides requests, and writes nothing. `CommandHandler` describes its arguments."""

    def __init__(
        self,
        store: Store,
        signer: Signer,
        tag_keys: TagKeys,
        public_keys: Collection[bytes],
        compiled: Callable[[str], Design],
        advance: Advancer,
    ) -> None:
        self._store, self._signer, self._trust = store, signer, Trust(frozenset(public_keys))
        self._tag_keys, self._compiled, self._advance = tag_keys, compiled, advance
        self._withdrawals = RecentWithdrawals(store.withdrawals)

    def steps(self, requests: Iterable[Request]) -> list[Callable[[Decision], None]]:
        """List the steps that take each of a batch's decisions from its `before` to its `reply`."""
        factory = CommandFactory(self._store, self._compiled, self._withdrawals, requests)
        return [partial(self._prepare, factory), self._carry_out, self._record, self._show]

    def _prepare(self, factory: CommandFactory, decision: Decision) -> None:
        """Bring the session's clock up to date, and make the commands."""
        request, state, now = decision.request, decision.before.state, decision.now
        if request.kind == "continue":
            self._continue(factory, decision)
            return
        design, must_hold = factory.design_for(request, state), False
        if now.time_ms < state.clock.time_ms and now.downtime_ms == state.clock.downtime_ms:
            now = now._replace(time_ms=state.clock.time_ms)  # back by too little to be noticed
        if state.started and not state.outcome:
            decision.corrections, state, now, must_hold, decision.settled = correct(
                design, state, request, now
            )
            if awaits_its_pause(design, state, now, factory.stop_of):
                raise NotYetError("the session's time is up, but its room was stopped before that")
        decision.design, decision.state, decision.now = design, state, now
        if not must_hold:
            decision.commands = factory.commands(request, design, state, now)
            if not state.started and (first := decision.commands[0]).type == "StartSession":
                _enter_room(factory, decision, first.room)
        elif request.kind != "sweep":
            raise NotYetError("the session's time is up, unless it has been kept waiting")

    def _carry_out(self, decision: Decision) -> None:
        for command in decision.commands:
            try:
                caused, decision.state = self._advance(decision.design, decision.state, command)
            except ConflictError as conflict:
                is_too_late = decision.state.outcome and decision.request.kind in PROCTOR_COMMANDS
                raise EndedError(*conflict.args) if is_too_late else conflict from None
            decision.caused = [*decision.caused, *caused]

    def _record(self, decision: Decision) -> None:
        """Encode the events, if there are any, and tag or seal the log that they make."""
        before, state, session = decision.before, decision.state, decision.session
        if decision.request.kind == "sweep" and not (decision.caused or decision.settled):
            return  # an outage costs no write for each session
        if not (events := [*decision.corrections, *decision.caused]):
            return
        assert state.started
        (records, head), is_new = encode(events, before.head), before is UNSTARTED
        seal = self._signer.seal(session, head) if state.outcome else None
        # Answers only make a deadline later, which the sweep finds out without a write for each.
        may_be_sooner = is_new or state.interventions is not before.state.interventions
        decision.after = CachedSession(state, head, records[-1], seal)
        decision.append = Append(
            state.started,
            before.last_record,
            records,
            events[-1],
            seal,
            state.items,
            due_ms(decision.design, state) if may_be_sooner else None,
            self._tag_keys.tag(session, head),
            state.sets,
            decision.continues,
            is_paused=bool(state.pauses) if state.pauses != before.state.pauses else None,
            stop=decision.stop,
            is_at_full_cap=is_new and is_at_full_cap(decision.design, state.started.admission),
        )

    def _show(self, decision: Decision) -> None:
        """Make the reply. That to a sweep says when to look again, if the session stays open."""
        request, design, state = decision.request, decision.design, decision.state
        if request.kind == "sweep":
            check_ms = next_check_ms(design, state, request.session, decision.now)
            decision.reply = Reply({} if state.outcome else {"check_ms": check_ms})
            return
        if not decision.caused and request.kind in SAME_WHEN_REPEATED:
            view = self._repeated_view(design, request, decision.before)
        else:
            seal = (decision.after if decision.append else decision.before).seal
            view = _view_at(design, state, decision.now.time_ms, seal)
        if state.outcome:
            view["too_late"] = any(state.score_at(at) is None for at in request.positions)
        if request.kind == READ and state.outcome and state.outcome.label is None:
            successor = continuation_id(request.session)
            is_continued = any(self._store.catalog.exist([successor]))
            view["continued_as"] = successor if is_continued else None
        decision.reply = Reply(view)

    def _continue(self, factory: CommandFactory, decision: Decision) -> None:
        """Begin the log of a continuation, unless this request has done so before."""
        request, state, now = decision.request, decision.before.state, decision.now
        asked = request.fields or {}
        if started := state.started:
            first = [e for e in state.interventions if e.type == "SessionContinued"][-1]
            if (first.extra_ms, first.room) != (asked.get("extra_ms", 0), asked.get("room")):
                raise ConflictError(
                    f"the session has been continued as {started.session}, with other minutes or "
                    "another room; extend that one, or continue it if it has ended"
                )
            decision.design = self._store.designs.get(started.design)
            return
        events, seal = self._verified(request.session)
        design = decision.design = factory.design_for(request, ended := replay(events))
        times = {"time_ms": now.time_ms, "downtime_ms": now.downtime_ms}
        withdrawn = factory.withdrawn_from(design)
        decision.caused = continued_log(design, events, withdrawn=withdrawn, **asked, **times)
        if later := later_sitting(self._store, design, ended):
            raise ConflictError(f"{later}. That bars this one, unless closed with no answer")
        decision.state = replay(decision.caused)
        decision.continues = Continued(request.session, seal, ended.items, ended.sets)
        assert decision.state.started
        _enter_room(factory, decision, decision.state.started.room)

    def _verified(self, session: str) -> tuple[list[Event], bytes | None]:
        """Read a log that is to be copied. The copy will be sealed, so a forged one must not be."""
        (log,) = self._store.events.read([session])
        try:
            return check_integrity(log, self._trust)[1] if log.records else [], log.seal
        except NewerReleaseError:
            raise
        except CutscoreError as fault:
            raise ConflictError(f"the session cannot be continued: {fault}") from None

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


def _enter_room(factory: CommandFactory, decision: Decision, room: str | None) -> None:
    """Have a session that begins in a stopped room begin paused."""
    if room is not None and (stop := factory.stop_of(room)):
        time_ms = decision.now.time_ms
        pause = PauseSession(time_ms=time_ms, by=stop.by, note=BEGAN_STOPPED, scope=ROOM_SCOPE)
        decision.stop, decision.commands = stop, [*decision.commands, pause]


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
    # Where a test went back, its positions have been answered before.
    back = [n for n, e in enumerate(events) if e.type == "SessionContinued" and e.void_from]
    skipped = back[-1] if back and request.positions else 0
    state = replay(events[:skipped])
    for caused in (commands := by_command(events[skipped:])):
        state = replay(caused, state)
        if _has_taken_effect(request, state, caused[0]):
            break
    if (after := next(commands, None)) and getattr(after[0], "note", None) == BEGAN_STOPPED:
        state = replay(after, state)
    return _view_at(design, state, state.clock.time_ms, seal)


def _has_taken_effect(request: Request, state: State, event: Event) -> bool:
    if request.kind == "start":
        return True
    if request.kind == "continue":
        return event.type == "SessionContinued" and event.previous == request.session
    return all(state.score_at(position) is not None for position in request.positions)
