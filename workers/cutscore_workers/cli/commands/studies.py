"""`cutscore simulate` and `cutscore tune`."""

import logging
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from cutscore_schemas.errors import CutscoreError
from cutscore_workers.cli.options import Data, Out, RedisUrl, Workers
from cutscore_workers.cli.terminal import DIFFERENCE_FOUND, progress_bar, say


def _target(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Target")


def simulate(
    study: Annotated[Path, typer.Argument(help="A study file, TOML or JSON.")],
    out: Out = Path("results"),
    workers: Workers = None,
    data: Data = None,
    redis: RedisUrl = None,
    examinees: Annotated[
        bool, typer.Option("--examinees", help="Also write each examinee's result.")
    ] = False,
    items: Annotated[
        bool, typer.Option("--items", help="Also write each examinee's items and scores.")
    ] = False,
    log: Annotated[
        list[int] | None,
        typer.Option(metavar="EXAMINEE", help="Also write this examinee's event logs; repeatable."),
    ] = None,
) -> None:
    """Compare test designs by simulation, and write tables and a report."""
    from cutscore.files.settings.study import load_study
    from cutscore.studies.simulation import check_examinee, examinee_tables, item_tables
    from cutscore_workers.cli.simulation import print_summary, run_study, write_cells, write_logs

    logging.basicConfig(format="%(message)s")
    logging.getLogger("cutscore").setLevel(logging.INFO)  # says how real answers were read
    loaded = load_study(study)
    for examinee in log or ():
        check_examinee(loaded, examinee)
    results = run_study(loaded, out, workers, data, redis)
    if examinees:
        write_cells(results.study, examinee_tables, out / "examinees.csv")
    if items:
        write_cells(results.study, item_tables, out / "examinee_items.csv")
    if log:
        write_logs(results.study, log, out)
    print_summary(results)
    say(f"The tables and report.html are in {out}")
    if not all(match["met"] for match in results.matches):
        raise typer.Exit(DIFFERENCE_FOUND)


def tune(
    study: Annotated[Path, typer.Argument(help="A study file: its design and its examinees.")],
    pcc: Annotated[float | None, _target("SHARE", "The least share classified correctly.")] = None,
    false_pass: Annotated[
        float | None, _target("SHARE", "The most who may pass, of those who should fail.")
    ] = None,
    false_fail: Annotated[
        float | None, _target("SHARE", "The most who may fail, of those who should pass.")
    ] = None,
    false_pass_at: Annotated[
        list[str] | None, _target("THETA=SHARE", "The most who may pass at this θ; repeatable.")
    ] = None,
    false_fail_at: Annotated[
        list[str] | None, _target("THETA=SHARE", "The most who may fail at this θ; repeatable.")
    ] = None,
    minimise: Annotated[
        Literal["items", "minutes"],
        typer.Option("--minimise", "--minimize", help="Minutes need a bank with a column seconds."),
    ] = "items",
    rule: Annotated[
        str | None, typer.Option(help="Only this rule: optimal, sprt, glr, aci or fixed.")
    ] = None,
    cell: Annotated[
        int | None, typer.Option(metavar="N", help="Tune this cell of the study's grid.")
    ] = None,
    effort: Annotated[float, typer.Option(help="Multiplies the examinees, and the time.")] = 1.0,
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="The design to write. Its report goes beside it.")
    ] = Path("tuned.toml"),
    workers: Workers = None,
    data: Data = None,
    redis: RedisUrl = None,
) -> None:
    """Find the shortest test that meets a target for accuracy, and write its design."""
    from cutscore.tuning.tuning import tune as search
    from cutscore_workers.cli.simulation import open_runner, with_progress
    from cutscore_workers.cli.tuning import (
        check_outputs,
        load_for_tuning,
        print_tuning,
        write_tuning,
    )

    loaded, inputs, origin = load_for_tuning(study, cell)
    check_outputs(out, inputs)
    passes_at = _upper_bounds("--false-pass-at", false_pass_at)
    fails_at = _upper_bounds("--false-fail-at", false_fail_at)
    with open_runner(loaded, workers, data, redis) as runner, progress_bar() as show:
        tuning = search(
            loaded,
            pcc=pcc,
            false_pass=false_pass,
            false_fail=false_fail,
            false_pass_at=passes_at,
            false_fail_at=fails_at,
            minimise=minimise,
            rule=rule and rule.lower(),
            cell=cell,
            effort=effort,
            runner=with_progress(runner, show),
        )
        design, report = write_tuning(tuning, origin, out)
    print_tuning(tuning, origin)
    say(f"Wrote {design} and {report}")
    if not tuning.is_met:
        raise typer.Exit(DIFFERENCE_FOUND)


def _upper_bounds(option: str, given: list[str] | None) -> dict[float, float]:
    bounds: dict[float, float] = {}
    for text in given or ():
        try:
            theta, share = map(float, text.split("="))
        except ValueError:
            raise CutscoreError(
                f"{option}: expected THETA=SHARE, as in 0.3=0.05; got {text!r}"
            ) from None
        if bounds.setdefault(theta, share) != share:
            raise CutscoreError(f"{option}: θ = {theta:g} has two upper bounds")
    return bounds
