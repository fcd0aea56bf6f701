"""Turn answer sheets into an item bank."""

import re
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from cutscore.arguments import (
    FileName,
    OneOrMany,
    advice_as_keywords,
    file_errors,
    file_path,
    listed,
)
from cutscore.calibration.analysis import SCALING_COLUMN, Calibration
from cutscore.calibration.em import Progress
from cutscore.files.answers.forms import read_forms, read_key, settle_blanks
from cutscore.files.answers.reading import respelt
from cutscore.files.banks.reader import load_bank
from cutscore.files.banks.writer import bank_columns, write_bank
from cutscore.files.disk import refuse_overwriting, refuse_read_only
from cutscore.pages import Input
from cutscore.public.results import TabularResult
from cutscore.reports.calibration import calibration_page, headlines
from cutscore.table import Table
from cutscore.wording import printable
from cutscore_schemas.cells import cell_text, parse_number
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.design.bank_source import BankSource
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.study.responses import AnswerSettings
from cutscore_schemas.validation import validate

_FIGURE = re.compile(rf"se_(a|b\d*|c)|rmsd|answers|{SCALING_COLUMN}")  # the columns that it adds


class CalibrateResult(TabularResult):
    """What `calibrate` found. It prints as its verdict.

    Attributes:
        bank: The items that could be estimated. It can be the `bank` in `load_design`'s dict.
        items: The same as a table: parameters, standard errors, `rmsd` and `answers`.
        groups: A table of each form's `group`, `examinees`, and the `mean` and `sd` of their θ.
        left_out: Why each other item is not in the bank, by its id.
        moved: The change in difficulty of each anchor that has moved, by its id.
        is_provisional: Whether the verdict is that the bank should not yet decide on anyone.
        notes: What was read, and how.
    """

    def __init__(self, found: Calibration, files: Sequence[Input]) -> None:
        self._found, self._files, self._headlines = found, files, headlines(found)
        ids, groups = found.sheets.items, found.populations
        self.bank: Bank = found.bank
        figures = {
            name: np.array([parse_number(text) for text in texts], float)
            for name, texts in found.bank.attributes.items()
            if _FIGURE.fullmatch(name)
        }
        self.items = Table({**bank_columns(found.bank), **figures})
        self.groups = Table(
            {
                "group": [form.name for form in found.sheets.forms],
                "examinees": groups.sizes.astype(int),
                "mean": groups.means,
                "sd": groups.sds,
            }
        )
        self.left_out = {ids[at]: why for at, why in sorted(found.left_out.items())}
        self.moved = {ids[at]: found.shift(at) for at in found.moved}
        self.is_provisional = self._headlines[0].needs_action
        self.notes = found.sheets.notes

    def page(self) -> str:
        """Return the report as HTML."""
        return calibration_page(self._found, self._files)

    def write(self, out: FileName) -> None:
        """Write the bank as CSV, and the report beside it, with the suffix `.html`."""
        bank_file, page_file = _outputs(out)
        with file_errors():
            write_bank(
                bank_file, self.bank, own=set(filter(_FIGURE.fullmatch, self.bank.attributes))
            )
            page_file.write_text(self.page(), "utf-8")

    def _summary(self) -> str:
        return "\n".join(printable(str(headline)) for headline in self._headlines)

    def _table(self) -> Table:
        return self.items


@advice_as_keywords()
@file_errors()
def calibrate(
    answers: Any,
    model: OneOrMany[str] = None,
    D: float | None = None,
    *,
    group: str | None = None,
    anchor: FileName | Bank | Any = None,
    answer_key: FileName | Any = None,
    out: FileName | None = None,
    progress: Progress = lambda stage, share: None,
    **settings: Any,
) -> CalibrateResult:
    """Estimate items' parameters from people's answers, on one scale and with standard errors.

    Args:
        answers: A file's name, a data frame, a dict of columns or an array with a row for each
            person; or a list of them, with one for each form.
        model: `"Rasch"`, `"2PL"` (the default) or `"3PL"`; `"GRM"`, `"GPCM"` or `"PCM"` for
            partial credit; or a list, such as `["3PL", "GRM", "Q7=2PL"]`.
        D: The bank's scaling constant: the anchor's, or else 1.
        group: The column that says which form each person sat, or "" for one population.
        anchor: A bank, its file or a data frame. Its items keep their parameters, and so its scale.
        answer_key: A file, a data frame, or a dict of each item's right option.
        out: A CSV file for the bank. The report is written beside it.
        progress: Called with each stage's name, and the share of it that is done.
        **settings: How to read the answers: `missing_marks`, `wrong_marks`, `ignore`, `lowest`,
            `id_column`, `people` and `sheet`.

    Returns:
        A `CalibrateResult`. Check `is_provisional` and `left_out`.

    Raises:
        CutscoreError: If the answers cannot be read, are too few, or have nothing to link them.
    """
    reading = validate(AnswerSettings, settings, "calibrate")
    sources = list(answers) if isinstance(answers, list | tuple) else [answers]
    pairs = model.items() if isinstance(model, Mapping) else ()
    models = [f"{item}={name}" for item, name in pairs] or list(map(str, listed(model)))
    group = None if group is None else cell_text(group)
    if not sources:
        raise CutscoreError("answers: give at least one file or table")
    named = [*(("Answers", s) for s in sources), ("Answer key", answer_key), ("Anchor", anchor)]
    files = [(role, Path(given)) for role, given in named if isinstance(given, str | PathLike)]
    if out is not None:  # before the work, so that a wrong name costs no wait
        _outputs(out, [path for _, path in files])
    answer_files = [path.resolve() for role, path in files if role == "Answers"]
    if len(set(answer_files)) < len(answer_files):
        raise CutscoreError("a file of answers is given twice, which would count its people twice")
    validate(BankSource, {"file": "bank", "D": D}, "D")
    if anchor is not None and not isinstance(anchor, Bank):
        origin = "file" if isinstance(anchor, str | PathLike) else "items"
        anchor = load_bank(validate(BankSource, {origin: anchor, "D": D}, "anchor"), Path())
    if anchor and D and D != anchor.D:
        raise CutscoreError(f"D is {D:g}, but the anchor bank has {anchor.D:g}; leave D out")
    key = None if answer_key is None else read_key(answer_key)
    sheets = read_forms(sources, reading, key, group)
    for form in sheets.forms:
        settle_blanks(form, sheets.items, reading, group)
    sheets = sheets._replace(items=respelt(sheets.items, anchor.ids if anchor else ()))
    found = Calibration(sheets, models, anchor.D if anchor else float(D or 1), anchor, progress)
    result = CalibrateResult(found, [Input.of_file(*file) for file in files])
    if out is not None:
        result.write(out)
    return result


def _outputs(out: FileName, inputs: Iterable[Path] = ()) -> tuple[Path, Path]:
    path = file_path(out, "out")
    if path.suffix.lower() != ".csv":
        raise CutscoreError(
            f"{path}: the bank is written as CSV, so name it {path.stem or 'bank'}.csv"
        )
    outputs = path, path.with_suffix(".html")
    refuse_overwriting(outputs, list(inputs))
    for output in outputs:
        refuse_read_only(output)
    return outputs
