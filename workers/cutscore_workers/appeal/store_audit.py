"""Audit the sessions in a store."""

from collections.abc import Iterable, Iterator

from cutscore.audit.findings import Finding
from cutscore.audit.logs import NO_TRUST, Trust, audit_log
from cutscore_workers.store.events import EventStore


def audit_sessions(
    store: EventStore, sessions: Iterable[str], trust: Trust = NO_TRUST
) -> Iterator[Finding]:
    """A finding for each session, from this process."""
    return (audit_log(log, store.designs.get, trust) for log in store.read(sessions))
