"""`cutscore score`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cutscore.files.disk import refuse_overwriting
from cutscore.wording import printable
from cutscore_workers.cli.options import (
    AnswerOptions,
    AnswerSheet,
    advice_as_options,
    require_csv_name,
)
from cutscore_workers.cli.terminal import say

if TYPE_CHECKING:
    from cutscore.files.csv_writer import Column

HEADER = ("examinee", "theta", "se", "category", "label", "answered", "at_bound", "score")
DECIMALS = 6


def score(
    design_file: Annotated[Path, typer.Argument(metavar="DESIGN", help="A design file.")],
    responses_file: Annotated[
        Path, typer.Argument(metavar="RESPONSES", help="A table of answers.")
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="CSV", help="Where to write; else to stdout.")
    ] = None,
    *,
    reading: AnswerOptions,
    sheet: AnswerSheet = None,
) -> None:
    """Score and classify real answers: a table, strings, Parquet or a Moodle report."""
    from concurrent.futures import ThreadPoolExecutor

    import numpy as np

    from cutscore.files.answers.reader import read_responses
    from cutscore.files.csv_writer import write_blocks
    from cutscore.files.settings.design import design_files, load_design
    from cutscore_schemas.cells import cell_text

    require_csv_name(out)
    design = load_design(design_file)
    refuse_overwriting([out], [responses_file, *design_files(design_file)])
    settings = reading.settings(sheet)
    with advice_as_options():
        responses = read_responses(responses_file, design.bank, settings)
    say("\n".join(map(printable, responses.notes)))

    from cutscore.scoring import score_block
    from cutscore.studies.shards import usable_cores

    # Category −1, for none, takes the last place.
    categories = np.array([*map(str, range(len(design.labels))), ""], dtype=object)
    scale, counts = design.reporting_scale, []

    def scored(span: tuple[int, int]) -> list["Column"]:
        block = score_block(design, responses, *span)
        theta, category, reported = block["theta"], block["category"], block["score"]
        counts.append(np.bincount(category % len(categories), minlength=len(categories)))
        reported = np.where(np.isnan(theta), np.nan, reported + 0.0)  # + 0.0 clears −0.0
        block |= {"theta": theta.round(DECIMALS) + 0.0, "se": block["se"].round(DECIMALS)}
        block["score"] = reported if scale.decimals else np.array(list(map(cell_text, reported)))
        block["category"] = categories[category]
        return [block[name] for name in HEADER]

    with ThreadPoolExecutor(usable_cores()) as pool:  # the kernel releases the GIL
        write_blocks(out or sys.stdout.buffer, HEADER, pool.map(scored, responses.spans()))
    if design.labels:
        names = [*design.labels, "not classified, having no answers"]
        totals = zip(names, np.sum(counts, axis=0), strict=True)
        say("; ".join(f"{name}: {n:,}" for name, n in totals if n))
    if out:
        say(f"Wrote {out}.")
