"""The command line.

`commands/` declares each command's options. A command imports what it needs when it runs, so that
`--help` is quick. The modules beside this one do the longer commands' work.
"""

import os
import sys
from collections.abc import Callable
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from cutscore_schemas.errors import CutscoreError
from cutscore_workers.cli.commands import (
    audit,
    bank,
    calibrate,
    corrections,
    credentials,
    designs,
    examples,
    proctor,
    records,
    score,
    serve,
    store,
    studies,
)
from cutscore_workers.cli.options import ungrouped
from cutscore_workers.cli.terminal import BAD_INPUT, PIPE_CLOSED, say
from cutscore_workers.processes.runtime import defer_collection

# The first panels follow an exam's year, so that a newcomer can read them as its steps.
SERVICE = "Keep the service running (operators)"
COMMANDS: dict[str, list[Callable[..., None]]] = {
    "Try it": [examples.demo, examples.examples],
    "1. Calibrate (psychometricians)": [calibrate.calibrate, bank.bank],
    "2. Design (psychometricians)": [
        bank.init,
        studies.simulate,
        studies.tune,
        score.score,
        bank.schema,
    ],
    "3. Deliver (operators and proctors)": [serve.serve, *proctor.PROCTORS],
    "4. Answer appeals (auditors)": [
        records.export,
        audit.audit,
        audit.explain,
        audit.replay,
        corrections.rescore,
        corrections.amend,
    ],
    "5. Monitor, and publish next year's exam (psychometricians)": [
        designs.rates,
        audit.monitor,
        designs.withdraw,
        designs.publish,
    ],
    "Research": [examples.paper],
    SERVICE: [
        store.backup,
        records.archive,
        records.erase,
        records.removals,
        store.accept_loss,
        store.reindex,
        serve.api,
        serve.worker,
        store.users,
    ],
}


def _bare_flags(parameters: list[Any]) -> list[Any]:
    """Have help show each flag bare. Typer writes `<bool>`, as if it took a value."""
    for parameter in parameters:
        if isinstance(parameter, TyperOption) and parameter.is_flag:
            parameter.metavar = ""
    return parameters


class Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _bare_flags(super().get_params(ctx))


class Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _bare_flags(super().get_params(ctx))


app = typer.Typer(
    cls=Group,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
    epilog="Exit status: 0 on success, 1 if an audit or a target fails, 2 on bad input.",
)
for panel, commands in COMMANDS.items():
    for command in commands:
        name = command.__name__.removesuffix("_").replace("_", "-")
        app.command(name, cls=Command, rich_help_panel=panel)(ungrouped(command))
for name, group in {"token": credentials.token_app, "key": credentials.key_app}.items():
    app.add_typer(group, name=name, cls=Group, rich_help_panel=SERVICE)
    for registered in group.registered_commands:
        assert registered.callback
        registered.cls, registered.callback = Command, ungrouped(registered.callback)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from cutscore import __version__

        print("cutscore", __version__)
        raise typer.Exit


@app.callback()
def cutscore(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """Calibrate, design, deliver, audit and monitor adaptive pass/fail exams."""


def main() -> None:
    defer_collection()
    # OpenBLAS's threads spin when it loads, and our own threads and workers fill the cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, TextIOWrapper):
        # Not every locale has a θ; and lines keep their order among the messages on stderr.
        sys.stdout.reconfigure(errors="replace", line_buffering=True)
    try:
        app(prog_name="cutscore")
    except (CutscoreError, OSError) as error:
        say(f"error: {_cause(error)}")
        sys.exit(BAD_INPUT)
    except SystemExit as ending:
        if isinstance(ending.__context__, BrokenPipeError):
            sys.exit(PIPE_CLOSED)  # Typer's 1 would read as a failed audit
        raise


def _cause(error: Exception) -> str:
    if not (isinstance(error, OSError) and error.filename):
        return str(error)
    path = Path(error.filename2 or error.filename)
    # Making a folder fails with "File exists", which reads as if the file would be overwritten.
    is_in_the_way = isinstance(error, FileExistsError) and not error.filename2 and path.is_file()
    return f"{path}: {'is a file, where a folder is needed' if is_in_the_way else error.strerror}"
