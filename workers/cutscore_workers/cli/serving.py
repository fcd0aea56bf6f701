"""What `cutscore serve` does: publish design files, make the first token, listen and supervise."""

import logging
import os
import socket
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import msgpack
from platformdirs import user_data_path

from cutscore.design.design import Design
from cutscore.files.disk import durable_file, sha256_of
from cutscore.files.settings.design import design_files, load_design
from cutscore.wording import printable
from cutscore_schemas.errors import ConflictError, CutscoreError
from cutscore_workers.cli.options import advice_as_options
from cutscore_workers.cli.terminal import say
from cutscore_workers.local_server.server import LocalServer
from cutscore_workers.opening import OpenedStore
from cutscore_workers.processes.supervisor import Child, Supervisor, as_role
from cutscore_workers.store.connection import StoreError, address_id
from cutscore_workers.store.designs import DesignFile, DesignStore
from cutscore_workers.store.health import DISK_IS_FULL, Disk
from cutscore_workers.store.tokens import SCOPES, TokenStore

FIRST_TOKEN = "first"
PENDING_CONNECTIONS = 2048
WATCH_SECONDS = 0.2
# What simulation finds. The digest in `calibrated_for` covers the boundaries.
PREPARED = (
    ("stopping", "boundaries"),
    ("selection", "offsets"),
    *(("exposure", found) for found in ("admission", "markup", "prices", "rate", "calibrated_for")),
)

log = logging.getLogger(__name__)


class LoadedDesign(NamedTuple):
    path: Path
    hashes: str
    written: Design  # as the file and its bank give it
    prepared: Design

    @property
    def source(self) -> DesignFile:
        return DesignFile(str(self.path.absolute()), self.written.digest, self.hashes)

    def read_as(self, written: Design) -> "LoadedDesign":
        return self if written is self.written else _loaded(self.path, self.hashes, written)

    def publish(self, designs: DesignStore, **consents: bool) -> Design:
        """Publish the design, say how it differs from any that it replaces, and return it."""
        from cutscore.reports.standard import to_drop_prior
        from cutscore_workers.publishing import publish

        meant = self.read_as(designs.successor(self.written))
        for sentence in publish(designs, meant.prepared, meant.source, **consents):
            say(printable(f"{self.written.name}: {sentence}"))
        if meant.written != self.written:
            say(
                f"{self.written.name!r} keeps its standard: {self.path} names no estimator, and a "
                "prior helped its last version to decide. Studies of that file have no such prior "
                f'until you set estimation.method = "map". {to_drop_prior(meant.written)}'
            )
        return meant.prepared

    def publish_if_changed(self, designs: DesignStore) -> None:
        """Publish unless the file is as it was, since a later version may have replaced it.

        A file that would move the standard leaves the version in use, so that the exam goes on.
        """
        name = self.written.name
        if name not in designs.published() or not (same := self._as_last_seen(designs)):
            try:
                with advice_as_options(
                    accept_shift=f"`cutscore publish {self.path} --accept-shift`",
                    restore=f"`cutscore publish {self.path} --restore`",
                ):
                    self.publish(designs)
                say(f"Published {name!r}")
            except ConflictError as refusal:
                _warn(refusal, f"{name!r} stays at the version in use.")
            return
        designs.remember(same.source)
        if not same._was_prepared_as(designs.get(current := designs.digest_of(name)).stored):
            say(
                f"{name!r} stays at version {current[:12]}, since {self.path} has not "
                "changed. To go back to that file, use `cutscore publish`"
            )
        elif same.written.content != self.written.content:
            say(f"{name!r} lets its targets give way, until you `cutscore publish {self.path}`")

    def _as_last_seen(self, designs: DesignStore) -> "LoadedDesign | None":
        """Return the file as the store last took it, by either release's defaults, if unchanged.

        A path that is new to the store, as after a move or an upgrade from 0.1.0, is unchanged if
        the store already has its design.
        """
        last = designs.last_seen(self.source.path)
        readings = self.written, self.written.with_usual_prior, self.written.as_first_meant
        for written in dict.fromkeys(readings):
            if last is None or last.digest == written.digest:
                read = self.read_as(written)
                if last or any(map(read._was_prepared_as, designs.all_stored())):
                    return read
        return None

    def _was_prepared_as(self, stored: bytes) -> bool:
        """Compare all but what preparing found, which may differ between machines and releases."""
        theirs, ours = msgpack.unpackb(stored), msgpack.unpackb(self.prepared.stored)
        return self._as_written(theirs) == self._as_written(ours)

    def _as_written(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        kept = dict(settings)
        if self.written.assembly is None:
            kept.pop("assembly", None)
        for section, found in PREPARED:
            if section in kept and getattr(getattr(self.written, section), found, None) is None:
                kept[section] = kept[section] | {found: None}
        return kept


class RefusedDesign(NamedTuple):
    """A file that cannot be published, though an earlier release may have published it."""

    path: Path
    hashes: str
    refusal: CutscoreError

    def keep_published(self, designs: DesignStore) -> None:
        """Let the exam go on if the file is as it was when it was last taken, or else refuse it.

        Release 0.2.0 noted no hashes, so the first that are seen after it are taken as unchanged.
        """
        last = designs.last_seen(str(self.path.absolute()))
        if not (last and self.hashes and last.hashes in (None, self.hashes)):
            raise self.refusal
        designs.remember(last._replace(hashes=self.hashes))
        _warn(self.refusal, f"Until you mend {self.path}, its published version is served.")


def _warn(refusal: CutscoreError, outcome: str) -> None:
    say("\n".join(map(printable, [*f"Warning: {refusal}".splitlines(), outcome])))


def load_designs(
    paths: list[Path], refused: list[RefusedDesign] | None = None
) -> list[LoadedDesign]:
    """Load, check and prepare design files. A refusal is raised, or else added to `refused`."""
    loaded: dict[str, LoadedDesign] = {}
    for path in paths:
        hashes = _hashes(path)
        try:
            new = _loaded(path, hashes, load_design(path))
        except CutscoreError as refusal:
            if refused is None:
                raise
            refused.append(RefusedDesign(path, hashes, refusal))
            continue
        if (first := loaded.setdefault(name := new.written.name, new).path) != path:
            raise CutscoreError(f"{first} and {path} are both named {name!r}")
    return list(loaded.values())


def _hashes(path: Path) -> str:
    """Hash a design's file and those that it names, or return "" if any cannot be read twice."""
    with suppress(CutscoreError, OSError):
        if path.is_file() and all(hashes := list(map(sha256_of, design_files(path)))):
            return ",".join(hashes)
    return ""


def _loaded(path: Path, hashes: str, design: Design) -> LoadedDesign:
    from cutscore.compiler.lattice import lattice_for
    from cutscore.preparation.designs import prepared

    # Raises for a design that is too large, which must not replace one that works.
    lattice_for(design, design.stopping.longest)
    return LoadedDesign(path, hashes, design, prepared(design))


def needs_first_token(tokens: TokenStore) -> bool:
    """Give the store the token in CUTSCORE_TOKEN, if there is one. True if it is left with none."""
    if not (given := os.environ.get("CUTSCORE_TOKEN", "").strip()):
        return not tokens.holders()
    if not (given.isascii() and given.isprintable()):
        raise CutscoreError("CUTSCORE_TOKEN must be printable ASCII, to fit in a header")
    tokens.adopt(FIRST_TOKEN, given)
    if not tokens.holder(given):
        log.warning("CUTSCORE_TOKEN has been revoked, and stays so")
    return False


def ensure_a_token(store: OpenedStore) -> None:
    """Make the first token if there is none, and show it or put it in a private file.

    Only a terminal is shown it, since other output may be kept as a log.
    """
    if not needs_first_token(store.tokens):
        return
    if sys.stdout.isatty():
        say("Made the first token, which has every scope. Keep it: it is not shown again.")
        print(store.tokens.create(FIRST_TOKEN, SCOPES), flush=True)
        return
    if store.server:
        path = store.server.folder / "first.token"
    else:
        path = user_data_path("cutscore") / f"first-{address_id(store.url)}.token"
    with durable_file(path) as file:  # opened first, so that no token is made and then lost
        file.write(f"{store.tokens.create(FIRST_TOKEN, SCOPES)}\n".encode())
    say(f"Made the first token, which has every scope, in {path}")


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=PENDING_CONNECTIONS)
    except OSError as error:
        raise CutscoreError(f"cannot listen on {host}, port {port}: {error.strerror}") from None


def address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def api_process(url: str, listener: socket.socket, key: Path) -> Child:
    """Describe the API's process. Its parent keeps the socket, so connections outwait restarts."""
    arguments = ["api", "--fd", str(listener.fileno()), "--key", str(key)]
    return Child(arguments, as_role(url, "api"), [listener.fileno()])


def supervise(store: OpenedStore, children: list[Child]) -> NoReturn:
    """Keep the children and a local store running, unless the store goes backwards.

    A store that is there but does not answer is waited for: a restart would have to load all its
    data, from the same disk.
    """
    with Supervisor(children) as supervisor:
        is_ready = False
        while True:
            time.sleep(WATCH_SECONDS)
            if store.server and not store.server.is_running():
                _restart(store.server)
            with suppress(StoreError):
                store.loss_detector.require_whole()
                if not is_ready:
                    supervisor.check()
                    if is_ready := bool(store.live_queue.workers()):
                        log.info("ready")


def _restart(server: LocalServer) -> None:
    """Start a store that has died, but not on a full disk, where it would only die again."""
    if (disk := Disk(server.folder)).is_full():
        log.error("%s: %s", server.folder, DISK_IS_FULL)
        while disk.is_full():
            time.sleep(WATCH_SECONDS)
    log.warning("restarting the store, which last said: %s", server.last_words())
    server.ensure_running()
