"""`cutscore audit`."""

import typer

from cutscore_workers.cli.options import Data, RedisUrl
from cutscore_workers.cli.terminal import DIFFERENCE_FOUND


def audit(data: Data = None, redis: RedisUrl = None) -> None:
    """Verify every session in the store."""
    from cutscore.audit.findings import Tally
    from cutscore.audit.logs import Trust
    from cutscore_workers.appeal.keyring import key_path, own_public_keys
    from cutscore_workers.appeal.store_audit import audit_sessions
    from cutscore_workers.store.events import EventStore
    from cutscore_workers.store.opening import open_store

    tally, key = Tally(), key_path(data, None)
    trust = Trust(frozenset(own_public_keys(key) if key else ()))
    with open_store(data, redis) as opened:
        store = EventStore(opened.redis)
        for finding in audit_sessions(store, store.sessions(), trust):
            tally.add(finding)
            if not finding.verdict.is_sound:
                print(f"{finding.session}: {finding.verdict}: {finding.detail}")
    print(tally)
    if not tally.is_sound:
        raise typer.Exit(DIFFERENCE_FOUND)
