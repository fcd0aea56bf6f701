"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import sys

import typer

from cutscore_schemas.errors import CutscoreError
from cutscore_workers.cli import audit, papers, simulate, worker
from cutscore_workers.cli.terminal import BAD_INPUT, say

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(simulate.simulate)
app.command()(papers.paper)
app.command()(papers.examples)
app.command()(worker.worker)
app.command()(audit.audit)


@app.callback()
def cutscore() -> None:
    """Deliver, simulate and audit computerized classification tests."""


def main() -> None:
    try:
        app(prog_name="cutscore")
    except (CutscoreError, OSError) as error:
        say(f"error: {error}")
        sys.exit(BAD_INPUT)
