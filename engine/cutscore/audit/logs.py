"""Audit one stored log: its chain, its seal, and then every decision in it."""

from collections.abc import Callable, Iterable

from cutscore.audit.decisions import breaks_off, follow
from cutscore.audit.findings import Finding, Verdict
from cutscore.audit.seals import Trust, check_signatures
from cutscore.compiler.plan import UnknownRevisionError, require_revision
from cutscore.design.design import Design
from cutscore.state import INITIAL, State
from cutscore_schemas.batches import Staged
from cutscore_schemas.errors import CutscoreError, NewerReleaseError, UnusableDesignError
from cutscore_schemas.session.events import Event, SessionStarted, is_ending
from cutscore_schemas.stored.amendments import all_records
from cutscore_schemas.stored.log import StoredLog, decode
from cutscore_schemas.stored.unchecked import skim
from cutscore_schemas.stored.untrusted import TooLargeError, check_records

Designs = Callable[[str], Design]  # by digest
Reader = Callable[[list[bytes]], Iterable[Event]]


_VERDICTS = {  # of a log that cannot be decided again, by the narrowest cause
    UnknownRevisionError: Verdict.OTHER_REVISION,
    NewerReleaseError: Verdict.NEWER_RELEASE,
    TooLargeError: Verdict.TOO_LARGE,
    UnusableDesignError: Verdict.DIFFERENT,
    CutscoreError: Verdict.ALTERED,
}


def audit_events(
    log: StoredLog, designs: Designs, trust: Trust
) -> Staged[tuple[Finding, list[Event], State]]:
    """Return a log's finding and, for use if that is sound, its events as skimmed and its state.

    A bad log raises nothing, so that it does not stop the rest.
    """
    session, records, _ = log
    if not records:
        return Finding(session, Verdict.MISSING, "there is no log of it"), [], INITIAL
    try:
        started, events, signers = check_integrity(log, trust, skim)
        require_revision(started.revision)
        design = designs(started.design)
    except CutscoreError as fault:
        verdict = next(verdict for kind, verdict in _VERDICTS.items() if isinstance(fault, kind))
        return Finding(session, verdict, str(fault)), [], INITIAL
    (near_ties, event, difference), state = yield from follow(design, events)
    yield
    first_signer, signer = (signers[0], signers[-1]) if signers else (None, None)
    answers = len(state.scores) + len(state.ahead)
    if event:  # the state is that before the difference
        verdict, difference = Verdict.DIFFERENT, f"event {event}: {difference}"
        answers = sum(recorded.type == "ResponseRecorded" for recorded in events)
    elif not state.outcome:
        verdict = Verdict.OPEN
    elif trust.vouches_for(session, len(events), signer):
        verdict = Verdict.VERIFIED
    else:
        verdict = Verdict.CONSISTENT
    found = answers, near_ties, signer, len(events) - len(records), first_signer
    return Finding(session, verdict, difference, *found), events, state


def check_integrity(
    log: StoredLog, trust: Trust, read: Reader = decode
) -> tuple[SessionStarted, list[Event], list[str]]:
    """Return the first event, all of them with any amendments, and the id of each seal's key.

    Raises if the log is altered.
    """
    try:
        started, events = read_events(log.session, all_records(log), read)
    except NewerReleaseError:
        check_signatures(log, trust)  # an altered log must not pass for a newer one
        raise
    signers = check_signatures(log, trust)
    if breaks_off(events):
        raise CutscoreError(f"the log breaks off after event {len(events)}")
    last, *amendments = (event.type == "ResultAmended" for event in events[len(log.records) - 1 :])
    if last or not all(amendments):
        raise CutscoreError("its amendments are not kept apart from its log")
    if not signers and trust.public_keys and is_ending(events[-1]):
        raise CutscoreError("the session has ended, but its log has no seal")
    return started, events, signers


def read_events(
    session: str, records: list[bytes], read: Reader = decode
) -> tuple[SessionStarted, list[Event]]:
    """Return the first event and all the events, with only the chain checked."""
    check_records(records)
    events = list(read(records))
    if not events or not isinstance(started := events[0], SessionStarted):
        raise CutscoreError("event 1 does not start a session")
    if started.session != session:
        raise CutscoreError(f"this is the log of session {started.session!r:.80}")
    return started, events
