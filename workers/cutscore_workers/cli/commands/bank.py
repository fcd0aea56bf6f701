"""`cutscore bank`, `cutscore init` and `cutscore schema`."""

import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from cutscore.files.disk import refuse_overwriting
from cutscore_schemas.errors import CutscoreError, surprises
from cutscore_workers.cli.options import (
    AnswerOptions,
    StandardOptions,
    advice_as_options,
    require_csv_name,
)
from cutscore_workers.cli.terminal import is_interactive, print_table, say

if TYPE_CHECKING:
    from cutscore.files.banks.reader import Reading
    from cutscore_schemas.design.bank_source import BankSource

MAX_SUSPECTS_PRINTED = 20

BankFile = Annotated[Path, typer.Argument(metavar="FILE", help="A table of item parameters.")]
Scaling = Annotated[
    float | None,
    typer.Option("--D", help="1 or 1.702. Needed unless the file's format fixes it."),
]


@dataclass
class LayoutOptions:
    """How to read a bank. Each is named as its key of `[bank]`."""

    attributes: Annotated[
        Path | None, typer.Option(metavar="FILE", help="More columns, matched to the items by id.")
    ] = None
    layout: Annotated[
        str | None,
        typer.Option(help="Whose layout it is, such as table, catr or mirt, if ambiguous."),
    ] = None
    sheet: Annotated[str | None, typer.Option(help="Which sheet of a workbook to read.")] = None
    model: Annotated[
        str | None, typer.Option(help="GRM, GPCM or PCM, for items with thresholds but no model.")
    ] = None
    columns: Annotated[
        list[str] | None,
        typer.Option(
            "--column", metavar="ROLE=NAME", help="Which column is id, a, b, …; repeatable."
        ),
    ] = None
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A column that is no parameter; repeatable."),
    ] = None
    decimal: Annotated[
        str | None, typer.Option(metavar="MARK", help="The decimal mark, if 1,480 leaves it open.")
    ] = None
    steps: Annotated[
        str | None, typer.Option(help="How steps join a location: add, subtract or thresholds.")
    ] = None
    padding: Annotated[
        str | None, typer.Option(help="The number written for a step that an item lacks, or none.")
    ] = None
    title_rows: Annotated[int | None, typer.Option(help="Top rows that hold no item.")] = None
    where: Annotated[
        str | None,
        typer.Option(metavar="CONDITION", help="Which rows, as in 'booklet == \"blue\"'."),
    ] = None
    skip_uncalibrated: Annotated[
        bool, typer.Option("--skip-uncalibrated", help="Leave out rows with no parameters.")
    ] = False
    sfile: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The thresholds for a Winsteps IFILE.")
    ] = None
    uscale: Annotated[float | None, typer.Option(help="The USCALE of the Winsteps run.")] = None
    umean: Annotated[float | None, typer.Option(help="The UMEAN of the Winsteps run.")] = None


def bank(
    file: BankFile,
    D: Scaling = None,
    out: Annotated[Path | None, typer.Option(metavar="CSV", help="Write the clean form.")] = None,
    plot: Annotated[Path | None, typer.Option(metavar="HTML", help="Write plots.")] = None,
    *,
    board: StandardOptions,
    reading: LayoutOptions,
    answers: AnswerOptions,
) -> None:
    """Check, summarise and convert an item bank."""
    from cutscore.files.banks.writer import write_bank
    from cutscore.pages import Input
    from cutscore.reports.bank import bank_page, list_suspects, summarise, verdict
    from cutscore_schemas.validation import MAX_THETA
    from cutscore_workers.cli.board import read_standard

    if not all(abs(cutscore) <= MAX_THETA for cutscore in board.cutscores or ()):
        raise CutscoreError(f"--cutscore is on the θ scale, so within ±{MAX_THETA}")
    if plot and plot.suffix.lower() not in (".html", ".htm"):
        raise CutscoreError(f"--plot writes a web page, so name it {plot.stem}.html")
    require_csv_name(out)
    named = {"Items": file, "Attributes": reading.attributes, "Thresholds": reading.sfile}
    named |= {"Angoff ratings": board.angoff, "Form": board.form, "Answer key": board.answer_key}
    refuse_overwriting([out, plot], [*named.values()])
    _, (items, notes) = _read(file, D, reading)
    cutscores, account, *_ = read_standard(board, answers, items)
    print(f"{file.name}: {len(items):,} items", *notes, sep="\n", end="\n\n")
    for listing in (*summarise(items, cutscores), list_suspects(items, MAX_SUSPECTS_PRINTED)):
        print_table(*listing)
    print(*account, *(headline.text for headline in verdict(items, cutscores)), sep="\n")
    if out:
        write_bank(out, items)
        say(f"Wrote {out}. Use it with D = {items.D:g}.")
    if plot:
        plot.parent.mkdir(parents=True, exist_ok=True)
        files = [Input.of_file(role, path) for role, path in named.items() if path]
        plot.write_text(bank_page(files, items, notes, cutscores, account), encoding="utf-8")
        say(f"Wrote {plot}.")


def init(
    file: BankFile,
    D: Scaling = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write.")] = Path(),
    calibration_n: Annotated[
        int | None,
        typer.Option(metavar="N", help="How many people each item was calibrated on."),
    ] = None,
    *,
    board: StandardOptions,
    reading: LayoutOptions,
    answers: AnswerOptions,
) -> None:
    """Write a commented design and study for a bank, ready to run."""
    import tomllib

    import numpy as np

    from cutscore.files.banks.attributes import standard_errors
    from cutscore.files.settings.design import parse_design
    from cutscore_schemas.study.settings import TruthSettings
    from cutscore_schemas.validation import validate
    from cutscore_workers.cli.board import read_standard, say_standard
    from cutscore_workers.starter import starter_files

    validate(TruthSettings, {"calibration_n": calibration_n}, "--calibration-n")
    source, (items, notes) = _read(file, D, reading)
    for name in ("exam.toml", "study.toml"):
        if (out / name).exists():
            raise CutscoreError(f"{out / name} exists; move it, or choose a folder with --out")
    standard = read_standard(board, answers, items)
    has_errors = np.isfinite(standard_errors(items, items.attributes)).any()
    if not (calibration_n or has_errors):
        calibration_n = _ask_calibration_n()
    texts = starter_files(source, items, standard, out, calibration_n)
    design = parse_design(tomllib.loads(texts["exam.toml"]) | {"bank": items}, "exam.toml", out)
    if design.exposure:  # prices take long to find and do not move the standard, so leave them out
        design = design.revised(exposure={"method": "eligibility", "max_rate": design.exposure_cap})
    read = f"{file.name}: {len(items):,} items, with D = {items.D:g}."
    say("\n".join([read, *surprises(notes), *standard.account]))
    say_standard(design)
    out.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (out / name).write_text(text, encoding="utf-8")
    say(f"Wrote {out / 'exam.toml'} and {out / 'study.toml'}, with schemas for your editor.")
    if not standard.cutscores:
        say("The cutscore is 0 for now; set your own in exam.toml, or give --pass-mark.")
    if not (calibration_n or has_errors):
        say(
            "How many people was each item calibrated on? Set truth.calibration_n in study.toml; "
            "until then, studies assume exact parameters."
        )
    say(f"Next: cutscore simulate {out / 'study.toml'} --out {out / 'results'}")


def schema(kind: Literal["design", "study"]) -> None:
    """Print the JSON Schema of a design or a study, for editors."""
    from cutscore_schemas.json_schema import json_schema

    print(json_schema(kind), end="")


def _ask_calibration_n() -> int | None:
    """Ask for the sample size, but only of someone at a terminal."""
    from cutscore_schemas.study.settings import FEWEST_CALIBRATED, MOST_CALIBRATED

    while is_interactive():
        say("How many people was each item calibrated on? Press Enter if you do not know.")
        answer = re.sub(r"[,.\s](?=\d{3}\b)", "", sys.stdin.readline().strip())
        if not answer:
            break
        if re.fullmatch(r"\d{1,9}", answer) and FEWEST_CALIBRATED <= int(answer) <= MOST_CALIBRATED:
            return int(answer)
        say(f"Give a whole number from {FEWEST_CALIBRATED} to {MOST_CALIBRATED:,}.")
    return None


def _read(file: Path, D: float | None, reading: LayoutOptions) -> tuple["BankSource", "Reading"]:
    from cutscore.files.banks.reader import read_bank
    from cutscore_schemas.design.bank_source import BankSource
    from cutscore_schemas.validation import OPTIONS, validate

    settings: dict[str, Any] = {
        key: str(value) if isinstance(value, Path) else value
        for key, value in {"file": file, "D": D, **vars(reading)}.items()
        if value is not None and value is not False
    }
    columns = reading.columns or ()
    if not all("=" in column for column in columns):
        raise CutscoreError("--column takes ROLE=NAME, such as b=Schwierigkeit")
    settings["columns"] = dict(column.split("=", 1) for column in columns)
    source = validate(BankSource, settings, OPTIONS)
    with advice_as_options():
        return source, read_bank(source, Path())
