"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import sys
from io import TextIOWrapper

import typer

from cutscore_schemas.errors import CutscoreError
from cutscore_workers.cli import (
    appeals,
    audit,
    bank,
    demo,
    designs,
    key,
    papers,
    records,
    score,
    serve,
    simulate,
    store,
    token,
    tune,
    worker,
)
from cutscore_workers.cli.terminal import BAD_INPUT, say

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(demo.demo)
app.command()(bank.bank)
app.command()(bank.init)
app.command()(simulate.simulate)
app.command()(tune.tune)
app.command()(score.score)
app.command()(papers.paper)
app.command()(papers.examples)
app.command()(audit.audit)
app.command()(appeals.explain)
app.command()(appeals.replay)
app.command()(appeals.rescore)
app.command()(records.export)
app.command()(records.archive)
app.command()(records.erase)
app.command()(records.removals)
app.command()(serve.serve)
app.command()(serve.api)
app.command()(worker.worker)
app.command()(bank.schema)
app.add_typer(key.app, name="key")
app.command()(designs.publish)
app.command()(designs.withdraw)
app.command()(designs.rates)
app.command()(store.backup)
app.command()(store.reindex)
app.add_typer(token.app, name="token")


@app.callback()
def cutscore() -> None:
    """Deliver, simulate and audit computerized classification tests."""


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every locale has a θ
    try:
        app(prog_name="cutscore")
    except (CutscoreError, OSError) as error:
        say(f"error: {error}")
        sys.exit(BAD_INPUT)
