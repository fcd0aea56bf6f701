"""Load a design or a study. From Python, either may hold functions of the user's own."""

from collections.abc import Mapping
from typing import Any

from cutscore.arguments import FileName
from cutscore.design.design import Design
from cutscore.design.study import Study
from cutscore.files.settings import design as design_files
from cutscore.files.settings import study as study_files

_WAYS_TO_A_CRITERION = ("design", "grid", "selection", "method", "selection.method")


def load_design(design: FileName | Mapping[str, Any] | Design) -> Design:
    """Load and check a design.

    Args:
        design: The name of a TOML or JSON file, or a dict with the same keys. In a dict, `bank`
            may be a bank from `cutscore.load_bank`; `selection.method` a function of (items, θ)
            that gives each item's value; and `stopping.method` a function of the number of
            answers that gives the lower and upper bounds. A loaded design is returned as it is.

    Raises:
        CutscoreError: If it is unsound or cannot be met. The message names the key at fault.
    """
    return (
        design if isinstance(design, Design) else design_files.load_design(_with_criteria(design))
    )


def load_study(study: FileName | Mapping[str, Any]) -> Study:
    """Load and check a study.

    Args:
        study: The name of a TOML or JSON file, or a dict with the same keys. In a dict, `design`
            may be a loaded design, a data frame may stand for a file of examinees or of `truth`,
            and the design and the grid may hold functions, as for `cutscore.load_design`.

    Raises:
        CutscoreError: If any cell is unsound. The message names the cell and the key at fault.
    """
    return study_files.load_study(_with_criteria(study))


def _with_criteria(settings: Any) -> Any:
    """Wrap each function that is given as a way of selecting, so that it can be tabulated."""
    if isinstance(settings, Mapping):
        return {
            key: _with_criteria(value) if key in _WAYS_TO_A_CRITERION else value
            for key, value in settings.items()
        }
    if isinstance(settings, list | tuple):
        return list(map(_with_criteria, settings))
    if not callable(settings):
        return settings
    from cutscore.compiler.tables import UserCriterion

    return UserCriterion(settings)
