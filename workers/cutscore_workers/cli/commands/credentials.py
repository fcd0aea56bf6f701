"""`cutscore key` and `cutscore token`."""

from pathlib import Path
from typing import Annotated

import typer

from cutscore.wording import counted, printable, timestamp
from cutscore_schemas.errors import CutscoreError
from cutscore_workers.cli.options import Data, Key, KeyedStoreOptions, Note, StoreOptions
from cutscore_workers.cli.terminal import say

key_app = typer.Typer(
    no_args_is_help=True, help="Make, rotate and publish the key that seals logs."
)
token_app = typer.Typer(
    no_args_is_help=True, help="Create, list, rotate and revoke the API's tokens."
)

Name = Annotated[str, typer.Argument(help="As `token list` shows it.")]
MAX_OVERLAP_MINUTES = 90 * 24 * 60


@key_app.command("new")
def new_key(data: Data = None, key: Key = None) -> None:
    """Make a signing key. `serve` does this on its first start."""
    from cutscore_workers.signing.keyring import ensure_signer, key_path, user_key_path

    path = key_path(data, key) or user_key_path()
    if path.exists():
        raise CutscoreError(f"{path}: a key is already there; `cutscore key rotate` replaces it")
    say(f"Made key {ensure_signer(path).id}. Back up {path}")


@key_app.command("rotate")
def rotate_key(data: Data = None, key: Key = None) -> None:
    """Replace the signing key. What earlier keys sealed still verifies."""
    from cutscore_workers.signing import keyring

    path = keyring.require_key(data, key)
    say(f"Made key {keyring.rotate(path).id}. Back up {path} and {keyring.public_path(path)}")
    say("Restart `serve` and every live worker, and give auditors the new public keys.")


@key_app.command("replace")
def replace_key(
    at: KeyedStoreOptions,
    public_key: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="The earlier public keys, as auditors were given them."),
    ] = None,
    note: Note = None,
) -> None:
    """Go on with a new key when the store's is lost for good, and record that."""
    from cutscore_workers.signing.custody import replace_lost_key, take_over_logs
    from cutscore_workers.signing.keyring import key_path, public_path, user_key_path

    path = key_path(at.data, at.key) or user_key_path()
    with at.open(path, writes=True) as store:
        signer, earlier = replace_lost_key(store, path, public_key or (), note)
        taken = take_over_logs(store, path, note)
    say(f"The store's key is now {signer.id}. Back up {path} and {public_path(path)}")
    say(f"Earlier seals verify against {', '.join(earlier)}. Compare that with a receipt's `key`.")
    if taken:
        say(f"Open sessions ({len(taken):,}) go on unchecked, as they stand.")


@key_app.command("take-over")
def take_over(at: KeyedStoreOptions, note: Note = None) -> None:
    """Have workers go on with open sessions as they stand, whoever wrote them, and record that."""
    from cutscore_workers.signing import keyring
    from cutscore_workers.signing.custody import store_signer, take_over_logs

    path = keyring.require_key(at.data, at.key)
    with at.open(path, writes=True) as store:
        store_signer(store, path)
        taken = take_over_logs(store, path, note)
        store.loss_detector.rollbacks(keyring.tag_keys(path)).accept()
    for session in taken:
        print(printable(session))
    say(f"Took over {counted(len(taken), 'open session')}, and accepted any that were cut back.")


@key_app.command("public")
def print_public_keys(data: Data = None, key: Key = None) -> None:
    """Print the public half of every key so far, for auditors."""
    from cutscore_schemas.stored.seal import key_id
    from cutscore_workers.signing.keyring import own_public_keys, public_pem, require_key

    for public_key in own_public_keys(require_key(data, key)):
        print(f"Key {key_id(public_key)}\n{public_pem(public_key).decode()}", end="")


@token_app.command("create")
def create_token(
    at: StoreOptions,
    name: Annotated[str, typer.Argument(help="Shown in logs; also the OAuth2 client id.")],
    scope: Annotated[
        list[str], typer.Option(help="configure, deliver, proctor, audit or monitor; repeatable.")
    ],
) -> None:
    """Print a new token. Only its hash is kept."""
    scopes = [word.strip() for given in scope for word in given.split(",")]
    with at.open(writes=True) as store:
        print(store.tokens.create(name, scopes))


@token_app.command("list")
def list_tokens(at: StoreOptions) -> None:
    """Print each token's name, scopes and date, and when a rotated one ends."""
    with at.open() as store:
        for name, scopes, created_ms, ends_ms in store.tokens.holders():
            created = timestamp(created_ms).partition("T")[0]
            ending = [f"ends {timestamp(ends_ms)}"] if ends_ms else []
            print(name, ",".join(sorted(scopes)), created, *ending, sep="\t")


@token_app.command("rotate")
def rotate_token(
    at: KeyedStoreOptions,
    name: Name,
    overlap_minutes: Annotated[
        int,
        typer.Option(min=0, max=MAX_OVERLAP_MINUTES, metavar="N", help="Until the old one ends."),
    ] = 60,
) -> None:
    """Print a new token with the same name, scopes and idempotency keys."""
    from cutscore_workers.store.tombstones import leave_tombstones

    with at.open(at.key, writes=True) as store:
        print(store.tokens.rotate(name, 60 * overlap_minutes))
        untold = leave_tombstones(store)
    say("\n".join([f"The old token works for {overlap_minutes} more minutes.", *untold]))


@token_app.command("revoke")
def revoke_token(at: KeyedStoreOptions, name: Name) -> None:
    """End a token, and the OAuth2 access tokens made from it."""
    from cutscore_workers.store.tombstones import leave_tombstones

    with at.open(at.key, writes=True) as store:
        store.tokens.revoke(name)
        untold = leave_tombstones(store)
    say("\n".join([f"Revoked {name}", *untold]))
