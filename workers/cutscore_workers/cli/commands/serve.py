"""`cutscore serve`, and `api` and `worker` for those who run its parts apart."""

import os
from contextlib import suppress
from pathlib import Path
from socket import socket
from typing import Annotated

import typer

from cutscore_schemas.errors import CutscoreError
from cutscore_workers.cli.options import KeyedStoreOptions, StoreOptions
from cutscore_workers.cli.terminal import say
from cutscore_workers.errors import UnconfirmedError
from cutscore_workers.processes import runtime

Designs = Annotated[
    list[Path] | None,
    typer.Argument(help="Design files; new or changed ones are published."),
]
Host = Annotated[
    str, typer.Option(metavar="ADDRESS", help="Beyond loopback, put a TLS proxy in front.")
]
Port = Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 takes any free port.")]
Vouch = Annotated[
    bool,
    typer.Option(
        "--vouch-for-redis",
        envvar="CUTSCORE_VOUCH_FOR_REDIS",
        help="This server hides its settings, but syncs each write to disk and never evicts.",
    ),
]


def serve(
    at: KeyedStoreOptions,
    designs: Designs = None,
    host: Host = "127.0.0.1",
    port: Port = 8000,
    live_workers: Annotated[
        int, typer.Option(min=1, metavar="N", help="They serve sessions; two cover for each other.")
    ] = 2,
    study_workers: Annotated[
        int, typer.Option(min=0, metavar="N", help="They run studies, at low priority.")
    ] = 1,
    vouch: Vouch = False,
) -> None:
    """Run the store, the workers and the HTTP API, and publish the designs."""
    from cutscore.session.stepping import warm_up
    from cutscore_workers.cli import serving
    from cutscore_workers.processes.supervisor import live_worker, shard_worker
    from cutscore_workers.retention.backup import take_up_restore
    from cutscore_workers.retention.upgrade import take_over_once
    from cutscore_workers.signing.custody import store_signer
    from cutscore_workers.signing.keyring import key_path, user_key_path
    from cutscore_workers.store.connection import is_data_directory, outwait_failover

    runtime.exit_on_signals()
    refused, is_new = list[serving.RefusedDesign](), at.data and not is_data_directory(at.data)
    loaded = serving.load_designs(designs or [], None if is_new else refused)
    key = key_path(at.data, at.key) or user_key_path()
    roles = ["api", "live", *["study"] * bool(study_workers)]
    with (
        serving.listen(host, port) as listener,
        at.open(key, create=True, writes=True, roles=roles) as store,
    ):

        def prepare() -> None:
            store.durability.require(vouch)
            signer = store_signer(store, key, may_make=True)
            say(f"Sealing sessions with key {signer.id}. Back up {key}")
            take_up_restore(store, say)
            take_over_once(store, key)
            for file in refused:
                file.keep_published(store.designs)
            runtime.log_as_json()
            serving.ensure_a_token(store)
            for design in loaded:
                design.publish_if_changed(store.designs)
            with suppress(UnconfirmedError):  # it answers 503 until there is a replica
                store.loss_detector.advance()

        warm_up()  # here, or on a first run each worker would say that it is compiling
        outwait_failover(store.url, prepare)
        children = [
            serving.api_process(store.url, listener, key),
            *(live_worker(store.url, key) for _ in range(live_workers)),
            *(shard_worker(store.url, nice=True) for _ in range(study_workers)),
        ]
        say(f"Starting on {serving.address(listener)}, with pages at /docs and /console")
        serving.supervise(store, children)


def api(
    at: StoreOptions,
    host: Host = "127.0.0.1",
    port: Port = 8000,
    vouch: Vouch = False,
    public_key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The console checks seals against these.")
    ] = None,
    key: Annotated[Path | None, typer.Option(hidden=True)] = None,  # `serve` gives it, and `fd`
    fd: Annotated[int | None, typer.Option(hidden=True)] = None,
) -> None:
    """Run the HTTP API alone. Any number can share a store."""
    from cutscore_workers.cli import serving
    from cutscore_workers.processes.supervisor import exit_with_parent
    from cutscore_workers.retention.backup import take_up_restore
    from cutscore_workers.signing.keyring import key_path

    exit_with_parent()
    runtime.exit_on_signals()
    runtime.log_as_json()
    listener = serving.listen(host, port) if fd is None else socket(fileno=fd)
    with listener, at.open(key or public_key, writes=True, roles=["api"]) as store:
        from cutscore_workers.api.app import create_app
        from cutscore_workers.api.server import run

        if fd is None:  # otherwise `serve` has done this
            store.durability.require(vouch)
            take_up_restore(store, say)
            serving.ensure_a_token(store)
        if key is None and (in_data := key_path(at.data, None)) and in_data.exists():
            key = in_data
        run(create_app(store.url, public_key, store.loss_detector.watermark, key), listener)


def worker(
    at: KeyedStoreOptions,
    live: Annotated[bool, typer.Option("--live", help="Serve live sessions instead.")] = False,
    audits: Annotated[
        bool, typer.Option("--audits", help="Audit, rescore and monitor sessions instead.")
    ] = False,
    exports: Annotated[bool, typer.Option("--exports", hidden=True)] = False,
    nice: Annotated[bool, typer.Option("--nice", help="Leave the CPU to other work.")] = False,
) -> None:
    """Join the workers that run studies, or those for live sessions or audits."""
    from cutscore_workers.processes.supervisor import PLAIN_LOG, exit_with_parent
    from cutscore_workers.processes.worker import work

    if live and audits:
        raise CutscoreError("give either --live or --audits")
    exit_with_parent()
    if PLAIN_LOG not in os.environ:
        runtime.log_as_json()
    if nice:
        os.nice(19)
    if not live:
        from cutscore_workers.shards.jobs import new_worker

        with at.open(roles=["audit" if audits else "study"]) as store:
            return work(store, lambda _: new_worker(store.url, audits=audits, exports=exports))

    from cutscore_workers.live.drain import work_live
    from cutscore_workers.retention.backup import take_up_restore
    from cutscore_workers.retention.upgrade import take_over_once
    from cutscore_workers.signing.custody import store_signer
    from cutscore_workers.signing.keyring import key_path, own_public_keys, tag_secrets

    if (path := key_path(at.data, at.key)) is None:
        raise CutscoreError("a live worker seals sessions, so it needs the signing key: --key FILE")
    with at.open(path, writes=True, roles=["live"]) as store:
        signer = store_signer(store, path)
        take_up_restore(store, say)
        take_over_once(store, path)
        return work_live(store, signer, own_public_keys(path), tag_secrets(path))
