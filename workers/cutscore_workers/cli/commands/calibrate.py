"""`cutscore calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

from cutscore.wording import printable
from cutscore_schemas.errors import CutscoreError, surprises
from cutscore_workers.cli.options import AnswerKey, AnswerOptions, AnswerSheet, advice_as_options
from cutscore_workers.cli.terminal import progress_bar, say

USUAL_OUT = Path("bank.csv")


def calibrate(
    answers: Annotated[
        list[Path], typer.Argument(metavar="ANSWERS...", help="A table of answers for each form.")
    ],
    model: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Rasch, 2PL (the default) or 3PL. Repeat it to add GRM, GPCM or PCM for partial "
            "credit, or ITEM=NAME for one item.",
        ),
    ] = None,
    D: Annotated[
        float | None, typer.Option("--D", help="1 or 1.702; by default the anchor's, or else 1.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="CSV", help="The bank, or else bank.csv. Its report goes beside it."),
    ] = None,
    group: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Which column says who sat which form.")
    ] = None,
    anchor: Annotated[
        Path | None, typer.Option(metavar="BANK", help="Keep this bank's scale.")
    ] = None,
    answer_key: AnswerKey = None,
    *,
    reading: AnswerOptions,
    sheet: AnswerSheet = None,
) -> None:
    """Turn answers into an item bank, with standard errors and a report."""
    from cutscore.public import calibration

    if out is None and USUAL_OUT.exists():
        raise CutscoreError(f"{USUAL_OUT} exists; to replace it, or to write another, give --out")
    out = out or USUAL_OUT
    settings = reading.settings(sheet)
    files = {"anchor": anchor, "answer_key": answer_key, "out": out}
    with advice_as_options(), progress_bar() as progress:
        result = calibration.calibrate(
            answers, model, D, group=group, progress=progress, **files, **dict(settings)
        )
    for note in surprises(result.notes):
        say(printable(note))
    print(result)
    say(f"Wrote {out}, and its report {out.with_suffix('.html')}.")
