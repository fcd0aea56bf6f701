"""The proctors' commands, such as `cutscore pause`, which go through the live workers."""

import sys
from collections.abc import Callable
from contextlib import suppress
from inspect import Parameter, Signature
from secrets import token_hex
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cutscore.wording import counted
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.session.command_table import COMMANDS, PROCTOR_COMMANDS, Proctoring
from cutscore_workers.cli.options import By, SessionId, StoreOptions, login_name
from cutscore_workers.cli.terminal import BAD_INPUT, say
from cutscore_workers.errors import NotFoundError, UnavailableError

if TYPE_CHECKING:
    from cutscore_schemas.http.api import Intervened, Progress

PROBE_SECONDS = 3  # for a worker to refuse a request that names no session
PATIENCE_SECONDS = 20

Session = Annotated[str | None, typer.Argument(help="A session's id; or give --room or --design.")]
Design = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="All open sessions of this design (name or hash)."),
]
Room = Annotated[str | None, typer.Option(metavar="NAME", help="All open sessions in this room.")]
NewRoom = Annotated[str | None, typer.Option(metavar="NAME", help="The room, if it is another.")]
Note = Annotated[str | None, typer.Option(help="Why. It is kept in the session's log.")]
Minutes = Annotated[float, typer.Option(metavar="N", help="The time to add.")]
RequestId = Annotated[
    str | None, typer.Option(metavar="ID", help="Commands with the same id take effect once.")
]


def _command(name: str, proctoring: Proctoring) -> Callable[..., None]:
    """Make the function that Typer calls for a row of the table, with only that row's options."""
    required, needs_minutes = Parameter.empty, proctoring.minutes == "required"
    options = [  # each with its type, its default, and whether this command has it
        ("session", Session, None, proctoring.for_all),
        ("session", SessionId, required, not proctoring.for_all),
        ("minutes", Minutes, required if needs_minutes else 0, proctoring.minutes),
        ("design", Design, None, proctoring.for_all),
        ("room", Room if proctoring.for_all else NewRoom, None, True),
        ("note", Note, None, True),
        ("by", By, None, True),
        ("request", RequestId, None, needs_minutes),  # the others do no harm if they are repeated
        ("at", StoreOptions, required, True),
    ]
    parameters = [
        Parameter(option, Parameter.KEYWORD_ONLY, annotation=kind, default=default)
        for option, kind, default, has_it in options
        if has_it
    ]

    def command(**given: Any) -> None:
        _intervene(name, **given)

    command.__name__, command.__doc__ = name, proctoring.help
    command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    return command


PROCTORS = [_command(name, proctoring) for name, proctoring in PROCTOR_COMMANDS.items()]


def _intervene(
    name: str,
    at: StoreOptions,
    session: str | None,
    by: str | None,
    request: str | None = None,
    **body: Any,
) -> None:
    import asyncio

    from cutscore_schemas.http.api import DESIGN_BODIES, PROCTOR_BODIES, Progress
    from cutscore_schemas.validation import validate
    from cutscore_workers.live import requests
    from cutscore_workers.live.clients import WorkerClient
    from cutscore_workers.live.proctoring import doubt_about, intervene_in_all
    from cutscore_workers.store.connection import StoreError
    from cutscore_workers.store.store import Store

    proctoring, key = PROCTOR_COMMANDS[name], request or token_hex(8)
    body = {option: value for option, value in body.items() if value is not None}
    if proctoring.for_all and (session is None) != ("design" in body or "room" in body):
        raise CutscoreError("give either a session's id, or --room NAME, --design NAME or both")
    bodies = DESIGN_BODIES if session is None else PROCTOR_BODIES
    said = dict(validate(bodies[proctoring.minutes], body, name))
    whom = [said.pop("design"), said.pop("room")] if session is None else []
    doubt = sys.stdin.isatty() and doubt_about(said.get("minutes", 0))  # a script is not asked
    if doubt and not typer.confirm(doubt, err=True):
        raise CutscoreError("nothing was done")
    asked = requests.proctor(name, by or login_name(), key, session=session or "", **said)

    async def send(store: Store) -> None:
        workers = WorkerClient(store.url, PATIENCE_SECONDS)
        async with workers.opened():
            try:
                # Not a ping, which is a heartbeat: it would run the clocks while the API is down.
                with suppress(NotFoundError):
                    await asyncio.wait_for(workers.ask(requests.Request("resume")), PROBE_SECONDS)
            except TimeoutError:
                raise CutscoreError(
                    "no live worker is running, so nothing was done. Every session's clock stands "
                    "still meanwhile. Start `cutscore serve`, and run this again"
                ) from None
            if whom:
                result = await intervene_in_all(store, workers.ask, asked, *whom)
                _print_all(name, result, said.get("minutes", 0))
            else:
                _print_one(name, Progress(**await workers.ask(asked)))

    with at.open() as store:
        try:
            asyncio.run(send(store))
        except (UnavailableError, StoreError, KeyboardInterrupt) as cause:
            adds_time = proctoring.minutes == "required"
            once = f" with --request {key}, which adds no time twice" if adds_time else ""
            raise CutscoreError(
                f"{str(cause) or 'interrupted'}, so it may be only partly done. Run it again{once}"
            ) from None


def _print_one(name: str, at: "Progress") -> None:
    if at.outcome:
        raise CutscoreError(f"the session has ended ({at.outcome.reason})")
    status = "on a break" if at.break_remaining_ms else "paused" if at.paused else "running"
    left = "" if at.remaining_ms is None else f", with {at.remaining_ms / 60_000:.1f} minutes left"
    say(f"Session {at.session} is {status} at position {at.position}{left}.")
    if name == "resume" and status == "paused":
        raise CutscoreError(
            "it was paused with its design or room, so resume that with --design or --room"
        )
    if COMMANDS[name].starts_session:
        print(at.session)


def _print_all(name: str, result: "Intervened", minutes: float) -> None:
    left = result.paused if name == "resume" else 0
    done = "Took time back from" if minutes < 0 else PROCTOR_COMMANDS[name].done
    each = f": {abs(minutes):,g} min each" * bool(minutes)
    print(f"{done} {counted(result.sessions - left, 'open session')}{each}.")
    if left:
        say(f"Still under another pause: {left}. The console shows which.")
    if result.refused:
        say(f"{counted(result.refused, 'other')} could not take it:")
        for session, cause in result.causes.items():
            say(f"  {session}: {cause}")
        raise typer.Exit(BAD_INPUT)
