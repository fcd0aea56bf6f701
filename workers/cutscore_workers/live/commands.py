"""Turn a request into commands, adding what the pure engine may not look up for itself."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from cachetools import LRUCache, cached

from cutscore.compiler.admission import admission_now
from cutscore.design.design import Design
from cutscore.design.sufficiency import shortfall
from cutscore.state import State
from cutscore_schemas.caching import MOST_VALUES
from cutscore_schemas.design.constraints import Eligibility
from cutscore_schemas.errors import ConflictError, CutscoreError
from cutscore_schemas.session import commands
from cutscore_schemas.session.command_table import COMMANDS
from cutscore_schemas.session.commands import Command, ExpireSession, RecordResponse, StartSession
from cutscore_schemas.validation import validate
from cutscore_workers.errors import NotFoundError, SessionFaultError
from cutscore_workers.live.requests import AS_OF, READ, Request
from cutscore_workers.retakes import seen_by
from cutscore_workers.store.service_clock import ClockTime
from cutscore_workers.store.store import Store
from cutscore_workers.store.withdrawals import RecentWithdrawals

# The command for each kind of request that needs nothing to be looked up.
_PLAIN: dict[str, type[Command]] = {
    READ: ExpireSession,  # so that an overdue session offers no item
    "sweep": ExpireSession,
    **{name: getattr(commands, row.type) for name, row in COMMANDS.items()},
}


class CommandFactory:
    """Serves one batch, for which it looks up each name, design, room and exposure count once."""

    def __init__(
        self,
        store: Store,
        compiled: Callable[[str], Design],
        withdrawals: RecentWithdrawals,
        requests: Iterable[Request],
    ) -> None:
        self._store, self.withdrawn_from = store, withdrawals.items
        self._compiled, self._digest_of = cache(compiled), cache(store.designs.digest_of)
        self.stop_of = cache(store.rooms.stop_of)
        self._starting = sum(request.kind == "start" for request in requests)
        self._admissions: dict[str, str | None] = {}

    def design_for(self, request: Request, state: State) -> Design:
        """Return the design of a request's session, or of the one that it starts."""
        if (started := state.started) is None and request.kind == "start":
            return self._compiled(self._digest_of(request.design or ""))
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
            case "pause":
                fields.pop(AS_OF, None)  # which `timekeeping.py` has seen to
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
            at_full_cap = used.ended * min(used.at_full_cap / max(used.started, 1), 1)
            self._admissions[design.digest] = admission_now(
                design, used.ended, under_way, used.items, used.sets, at_full_cap
            )
        return self._admissions.get(design.digest)


@cached(LRUCache(MOST_VALUES), key=lambda design, withdrawn: (design.digest, withdrawn))
def _shortfall(design: Design, withdrawn: tuple[str, ...]) -> str | None:
    return shortfall(design, withdrawn, may_solve=False)  # a start finds out
