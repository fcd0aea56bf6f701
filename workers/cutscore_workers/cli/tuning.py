"""What `cutscore tune` reads, writes and prints."""

from pathlib import Path
from tempfile import TemporaryFile
from textwrap import fill

from cutscore.design.study import Study
from cutscore.files.disk import refuse_overwriting
from cutscore.files.settings.design_writer import save_design
from cutscore.files.settings.reader import read_settings
from cutscore.files.settings.study import parse_study_file
from cutscore.reports.tuning import changes_between, comparison, describe, headlines, notes, report
from cutscore.tuning.tuning import Tuning
from cutscore.wording import printable
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.study.settings import StudyFile, dotted
from cutscore_schemas.validation import validate
from cutscore_workers.cli.terminal import print_table, say

HEADING_WIDTH = 96


def load_for_tuning(path: Path, cell: int | None) -> tuple[Study, list[Path], str]:
    """Load a study. List the files that it came from, and say how its design departs from them.

    With no `cell`, what the grid varies is left as the design has it: its first cell may be no more
    than a baseline, such as one without the exposure cap.
    """
    settings = {"name": path.stem, **read_settings(path)}
    written = validate(StudyFile, settings, str(path))
    single = {key: values for key, values in written.grid.items() if len(values) == 1}
    if cell is None and single != written.grid:
        for key in (key for key in written.grid if key.partition(".")[0] == "truth"):
            if key not in single:  # to leave it out would be to take the bank as exact
                raise CutscoreError(
                    f"the grid varies {key}; say with --cell which truth to tune for"
                )
        say("Tuning the design itself, not the study's grid. To tune a cell of that, give --cell.")
        settings |= {"grid": single, "match": ()}
    study, inputs, design = parse_study_file(settings, path), [path], written.design
    if isinstance(design, str):
        inputs.append(path.parent / design)
        design = read_settings(inputs[-1])
    tuned = study.cells[study.index(1 if cell is None else cell)]
    before, after = dotted(design), dotted(tuned.written)
    of_grid = tuple(f"{key}." for key in settings.get("grid", ()))
    keys = [key for key in before | after if f"{key}.".startswith(of_grid)]
    return study, inputs, _origin(inputs[-1].name, cell, changes_between(before, after, keys))


def _origin(file: str, cell: int | None, changes: list[str]) -> str:
    which = "the study's grid" if cell is None else f"cell {cell} of the study's grid"
    if not changes:
        return "" if cell is None else f"The “present design” here is {which}."
    return (
        f"The “present design” here is not the design in {file}. It is {which}, which changes "
        f"{'; '.join(changes)}. To approve the tuned design is to approve that too."
    )


def check_outputs(out: Path, inputs: list[Path]) -> None:
    """Find out before the search if its result could not be written."""
    if out.suffix.lower() not in (".toml", ".json") or out.is_dir():
        raise CutscoreError(f"--out: expected the name of a .toml or .json file, got {out}")
    refuse_overwriting([out, _closest(out)], inputs)
    out.parent.mkdir(parents=True, exist_ok=True)
    TemporaryFile(dir=out.parent).close()


def write_tuning(tuning: Tuning, origin: str, out: Path) -> tuple[Path, Path]:
    """Write the design and its report, and give their paths.

    A design that misses the target gets another name, so that nothing serves it by mistake.
    """
    path = out if tuning.is_met else _closest(out)
    heading = fill(" ".join(["Written by `cutscore tune`.", *_said(tuning, origin)]), HEADING_WIDTH)
    save_design(tuning.cell, path, heading)
    page = path.with_suffix(".html")
    page.write_text(report(tuning, origin), encoding="utf-8")
    return path, page


def _closest(out: Path) -> Path:
    return out.with_suffix(f".closest{out.suffix}")


def _said(tuning: Tuning, origin: str) -> list[str]:
    return [*map(str, headlines(tuning, origin)), *notes(tuning)]


def print_tuning(tuning: Tuning, origin: str) -> None:
    study, outcome = tuning.results.study, "Tuned" if tuning.is_met else "Closest"
    print(*map(printable, _said(tuning, origin)), sep="\n", end="\n\n")
    print(f"Present: {describe(study.cells[0].design)}")
    print(f"{outcome + ':':8} {describe(tuning.design)}\n")
    print_table(
        f"On {study.examinees.n:,} examinees whom the search did not meet, ± one standard error",
        ("Measure", "Target", "Present", outcome),
        comparison(tuning),
    )
