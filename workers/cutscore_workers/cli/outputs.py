"""Checks on the files that a command is about to write."""

from collections.abc import Sequence
from pathlib import Path

from cutscore_schemas.errors import CutscoreError


def refuse_overwriting(outputs: Sequence[Path | None], inputs: Sequence[Path | None]) -> None:
    read = [path for path in inputs if path and path.exists()]
    for output in filter(None, outputs):
        if output.exists() and any(map(output.samefile, read)):
            raise CutscoreError(f"{output} is being read, so it cannot be written; choose another")


def require_csv_name(out: Path | None) -> None:
    """A spreadsheet program will not open text that is named as a workbook."""
    if out and out.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise CutscoreError(f"--out writes no workbook; for a spreadsheet, name it {out.stem}.csv")
