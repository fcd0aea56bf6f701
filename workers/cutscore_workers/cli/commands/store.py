"""Commands that look after a store."""

import os
from pathlib import Path
from typing import Annotated

import typer

from cutscore_schemas.errors import CutscoreError
from cutscore_workers.cli.options import Key, KeyedStoreOptions, Note, StoreOptions
from cutscore_workers.cli.terminal import say


def backup(
    data: Annotated[Path, typer.Option(metavar="DIR", help="A local store; it may be running.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new directory.")],
    key: Key = None,
) -> None:
    """Copy a store and its signing key. To restore, serve a copy of the backup."""
    from cutscore_workers.retention.backup import back_up

    with StoreOptions(data).open() as store:
        back_up(store, key, out)
    say(f"Backed up to {out}. It holds the signing key, so keep it private.")


def accept_loss(at: KeyedStoreOptions, note: Note = None) -> None:
    """Go on with a store that has gone backwards, as after a restore, and record what it lost."""
    from cutscore_workers.retention.backup import accept_lost_writes, make_good
    from cutscore_workers.signing.custody import is_stores_key
    from cutscore_workers.signing.keyring import find_key

    path = find_key(at.data, at.key)  # first: a mistyped one must leave the loss to be accepted
    with at.open(at.key, with_loss=True) as store:
        own_key = path if path and is_stores_key(store, path) else None
        say("\n".join(accept_lost_writes(store, own_key, note)))
        with at.open(at.key, writes=True) as accepted:
            say("\n".join(make_good(accepted)))


def reindex(at: StoreOptions) -> None:
    """Rebuild the indexes and usage counts from the logs."""
    from cutscore_workers.live.reindexing import reindex as rebuild

    with at.open() as store:
        say(f"Indexed {rebuild(store):,} sessions")


def users(
    redis_6: Annotated[
        bool,
        typer.Option("--redis-6", help="For Redis 6.2, where any reader of a key may write it."),
    ] = False,
) -> None:
    """Print an ACL file for your own server, with the least access for each role."""
    from cutscore_workers.store.roles import USERS, acl_file

    variables = {user: f"CUTSCORE_{user.upper()}_PASSWORD" for user in USERS}
    passwords = {user: given for user in USERS if (given := os.environ.get(variables[user]))}
    if not passwords:
        raise CutscoreError(
            f"set a password for each user you need: {', '.join(variables.values())}"
        )
    if len(set(passwords.values())) < len(passwords):
        raise CutscoreError("give each user another password, or one could sign in as the other")
    print(acl_file(passwords, has_read_only_keys=not redis_6), end="")
    say(f"Defined the users {', '.join(passwords)}.")
