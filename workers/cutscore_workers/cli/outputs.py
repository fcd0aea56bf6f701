"""Checks on the files that a command is about to write."""

from collections.abc import Sequence
from pathlib import Path

from cutscore_schemas.errors import CutscoreError


def refuse_overwriting(outputs: Sequence[Path | None], inputs: Sequence[Path | None]) -> None:
    for output in filter(None, outputs):
        if output.exists() and any(path.samefile(output) for path in filter(None, inputs)):
            raise CutscoreError(f"{output} is being read, so it cannot be written; choose another")
