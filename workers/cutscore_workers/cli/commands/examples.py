"""`cutscore demo`, `cutscore paper` and `cutscore examples`."""

import shutil
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from cutscore_schemas.errors import CutscoreError
from cutscore_workers.cli.options import Out
from cutscore_workers.cli.terminal import DIFFERENCE_FOUND, say
from cutscore_workers.examples import EXAMPLES


def demo(out: Out = Path("cutscore-demo")) -> None:
    """Simulate an exam, deliver 300 sessions of it, and audit them."""
    from cutscore_workers.cli.demo import run_demo

    if not run_demo(out):
        raise typer.Exit(DIFFERENCE_FOUND)


class Author(StrEnum):
    thompson = "thompson"
    weissman = "weissman"


def paper(author: Author, out: Out = Path("results")) -> None:
    """Repeat Thompson's or Weissman's study, and print its tables."""
    from cutscore_workers.cli import papers

    {Author.thompson: papers.thompson, Author.weissman: papers.weissman}[author](out)
    say(f"The tables and reports are in {out}")


def examples(
    folder: Annotated[Path, typer.Argument(help="A new or empty folder.")] = Path("examples"),
) -> None:
    """Copy the tutorial's data, example designs and a small platform to a new folder."""
    if folder.exists() and any(folder.iterdir()):
        raise CutscoreError(f"{folder}: is not empty; name a new folder")
    shutil.copytree(
        EXAMPLES,
        folder,
        ignore=shutil.ignore_patterns("__*"),
        copy_function=shutil.copyfile,
        dirs_exist_ok=True,
    )
    say(f"The examples are in {folder}")
