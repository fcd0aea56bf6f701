"""Say when a time-out may be the service's doing, and so must earn no category.

An answer shows that an interruption is over. It does not clear a restore: the sitting may have had
its result in a log that was lost, and have been sent only some of its answers again. Nobody need
announce a restore, so a start of the store from its disk counts as one for each sitting, unless
that sitting's platform shows that nothing is missing.
"""

from cutscore.state import State
from cutscore_workers.live.requests import Request
from cutscore_workers.store.service_clock import UNWRITTEN_MS, ClockTime
from cutscore_workers.store.waits import LATE_START_MS


def is_in_doubt(state: State, now: ClockTime) -> bool:
    """Say so of an overdue session, whose clock is up to date."""
    started, ledger = state.started, now.ledger
    assert started
    started_ms = started.time_ms - started.downtime_ms
    served_ms = state.answered_ms[-1] if state.answered_ms else started_ms
    if served_ms < ledger.interrupted_ms or started.session in ledger.ahead:
        return True
    if started_ms <= ledger.restored_ms + LATE_START_MS:
        return True
    if not _has_followed_on(state, ledger.loaded_ms):
        return True
    # With no answer, its start may be a stray copy of one that was lost.
    return not state.answered_ms and started_ms <= ledger.loaded_ms + LATE_START_MS


def is_ahead(request: Request, state: State, now: ClockTime) -> bool:
    """Say whether a refused request shows that its platform knows more than the store now does."""
    if (started := state.started) is None:
        # A copy from before the first session looks like a new store, so any start counts.
        is_recent = now.service_ms <= now.ledger.booted_ms + LATE_START_MS
        return is_recent and request.kind not in ("start", "continue", "sweep")
    is_unissued = any(position > len(state.items) for position in request.positions)
    return is_unissued and not state.outcome and started.downtime_ms != now.downtime_ms


def _has_followed_on(state: State, loaded_ms: float) -> bool:
    """Say whether a sitting went straight on from each outage, until the store was last loaded.

    Its first request after each must be an answer that the log awaited, since a platform that
    looked first may have been finding out what to send again. And a later answer must show that
    this was no stray copy. A continuation is no outage, but a start.
    """
    assert state.started
    starts_ms = [state.started.time_ms - state.started.downtime_ms]
    starts_ms += (
        e.time_ms - e.downtime_ms for e in state.interventions if e.type == "SessionContinued"
    )

    def may_be_a_load(back_ms: int) -> bool:
        earlier = (ms for ms in (*starts_ms, *state.recovered_ms) if ms < back_ms)
        return max(earlier, default=starts_ms[0]) <= loaded_ms + UNWRITTEN_MS

    return all(
        back_ms in state.answered_ms and back_ms < state.answered_ms[-1]
        for back_ms in filter(may_be_a_load, state.recovered_ms)
    )
