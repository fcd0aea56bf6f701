"""Read a study, together with the design, banks and examinees that it names."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any

from cutscore.design.design import Design, design_from
from cutscore.design.study import Cell, Study
from cutscore.files.banks.writer import inline_source
from cutscore.files.disk import locate, sha256_of
from cutscore.files.settings import design as designs
from cutscore.files.settings.examinees import TruthReader, read_examinees
from cutscore.files.settings.reader import read_settings, settings_path
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.design.bank_source import BankSource
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.study.settings import (
    Match,
    StudyFile,
    TruthSettings,
    as_baseline,
    dotted,
    with_setting,
)
from cutscore_schemas.validation import suggest, validate

MAX_SITTINGS = 10**9  # cells × examinees
MAX_EXPOSURE_ROWS = 10**7  # cells × items
MAX_ITEMS_IN_BANKS = 10**6


def load_study(study: str | PathLike[str] | Mapping[str, Any]) -> Study:
    """Load a study from a TOML or JSON file, or from a dict with the same keys."""
    if not isinstance(study, Mapping):
        return parse_study_file(read_settings(path := settings_path(study)), path)
    if isinstance(design := study.get("design"), Design):
        study = {**study, "design": (design.written or design.settings()) | {"bank": design.bank}}
    return parse_study(study, "study", Path())


def parse_study_file(settings: Mapping[str, Any], path: Path) -> Study:
    """Parse settings that were read from `path`."""
    study = parse_study({"name": path.stem, **settings}, str(path), path.parent)
    return replace(study, files=(("Study", path.name, sha256_of(path)), *study.files))


def parse_study(settings: Mapping[str, Any], source: str, folder: Path | None) -> Study:
    """Make a study of settings, named `source` in errors. With no `folder` they name no file."""
    written = validate(StudyFile, settings, source)
    try:
        cells = (grid := _Grid(written, folder)).cells()
        examinees = read_examinees(written.examinees, [cell.design.bank for cell in cells], folder)
        examinees = replace(examinees, attempts=written.examinees.attempts or 1)
        if examinees.attempts > 1 and not all(cell.design.cutscores for cell in cells):
            raise CutscoreError("examinees.attempts needs a design with a cutscore")
        if len(cells) * examinees.n * examinees.attempts > MAX_SITTINGS:
            raise CutscoreError(
                f"examinees.n: {examinees.n:,} examinees in {len(cells):,} cells "
                f"exceed the limit of {MAX_SITTINGS:,} sittings"
            )
        if "consistency" in written.measures and not any(c.design.cutscores for c in cells):
            raise CutscoreError("measures: consistency needs a design with a cutscore")
        for cell in cells if "posterior" in written.measures else ():
            examinees.check_posterior(cell.design, "measures: posterior")
        for match in written.match:
            _check_match(match, cells)
    except CutscoreError as error:
        raise CutscoreError(f"{source}: {error}") from None
    keys = [key for name, own in written.grid.items() for v in own for key in dotted({name: v})]
    grid.note("Examinees", folder, written.examinees.file, written.examinees.responses)
    return Study(
        name=written.name,
        seed=written.seed,
        examinees=examinees,
        cells=cells,
        keys=tuple(dict.fromkeys([*keys, *(match.vary for match in written.match)])),
        measures=tuple(sorted(set(written.measures))),
        matches=written.match,
        files=tuple(grid.files.values()),
    )


class _Grid:
    """Lays each combination of the grid's values over the design, reading each bank once."""

    def __init__(self, study: StudyFile, folder: Path | None) -> None:
        self.grid, self.folder = study.grid, folder
        self.banks: dict[tuple[int, ...], tuple[BankSource, Bank]] = {}
        self.files: dict[Path, tuple[str, str, str]] = {}
        self.truth = study.truth.model_dump(exclude_unset=True)
        self.truths = TruthReader(folder, study.examinees.responses is not None)
        if not isinstance(study.design, str):
            self.design, self.source, self.design_folder = study.design, "design", folder
            if isinstance(bank := self.design.get("bank"), Bank):  # so that a grid can vary it
                self.design = self.design | {"bank": inline_source(bank)}
        else:
            path = locate(folder, "design", study.design, "the design itself")
            self.design = {"name": path.stem, **read_settings(path)}
            self.source, self.design_folder = study.design, path.parent
            self.note("Design", folder, study.design)

    def note(self, role: str, folder: Path | None, *names: object) -> None:
        """Take the digests of files that were just read, which may be edited while a study runs."""
        for name in names:
            if folder and isinstance(name, str) and (path := folder / name) not in self.files:
                home = (self.folder or folder).absolute()
                is_inside = path.absolute().is_relative_to(home)
                shown = path.absolute().relative_to(home).as_posix() if is_inside else path.name
                self.files[path] = role, shown, sha256_of(path)

    def cells(self) -> tuple[Cell, ...]:
        """Make the grid's cells. Its last key varies fastest."""
        cells, rows = [], 0
        for number, values in enumerate(product(*self.grid.values()), 1):
            try:
                cells.append(self._cell(changes := dict(zip(self.grid, values, strict=True))))
            except CutscoreError as error:
                raise CutscoreError(_in_cell(number, changes, str(error))) from None
            if (rows := rows + len(cells[-1].design.bank)) > MAX_EXPOSURE_ROWS:
                raise CutscoreError(f"grid: cells × items exceeds {MAX_EXPOSURE_ROWS:,}")
        return tuple(cells)

    def _cell(self, changes: dict[str, Any]) -> Cell:
        settings, truth = self.design, {"truth": self.truth}
        for key in sorted(changes, key=lambda key: key.count(".")):  # sections before their keys
            if key.partition(".")[0] == "truth":
                truth = with_setting(truth, key, changes[key])
            else:
                settings = with_setting(settings, key, changes[key])
        # TOML has no null, so a grid leaves a section out with {}.
        settings = {k: v for k, v in settings.items() if not isinstance(v, Mapping) or v}
        if "stages" in settings and "stages" not in self.design:
            settings = as_baseline(settings)
        for key, name in dotted(changes).items():  # the grid's files lie beside the study
            if key in designs.FILE_KEYS and self.folder and isinstance(name, str | Path):
                settings = with_setting(settings, key, str(self.folder.absolute() / name))
        named, folder = settings, self.design_folder
        settings = designs.with_files_read(settings, self.source, folder)
        # `product` hands out the same objects again, so their identity tells banks apart cheaply.
        choice = tuple(id(v) for key, v in changes.items() if key.partition(".")[0] == "bank")
        if choice not in self.banks:
            self.banks[choice] = designs.read_bank_of(settings, self.source, folder)
            if sum(len(bank) for _, bank in self.banks.values()) > MAX_ITEMS_IN_BANKS:
                raise CutscoreError(f"the grid's banks hold over {MAX_ITEMS_IN_BANKS:,} items")
        written, bank = self.banks[choice]
        settings, bank = designs.reconciled(settings, bank, self.source, named)
        design = designs.noted(design_from(settings, bank, self.source))
        table = written.model_dump(exclude={"items", "columns"}, exclude_none=True)
        if written.items is not None:
            table["items"] = f"{len(design.bank)} items, {design.bank.digest[:8]}"
        paths = {key: str((folder or Path()).absolute() / n) for key, n in written.files.items()}
        source = written.model_copy(update=paths)
        read = self.truths.read(validate(TruthSettings, truth["truth"], "truth"), design, source)
        self.note("Bank", folder, *written.files.values())
        self.note("Blueprint or sets", folder, *designs.files_named(named))
        self.note("Truth", self.folder, read.settings.file, read.settings.standard_errors)
        return Cell(design, {**settings, "bank": table}, source=source, truth=read)


def _in_cell(number: int, changes: Mapping[str, Any], fault: str) -> str:
    if not changes:
        return fault
    where = ", ".join(f"{key} = {value!r:.40}" for key, value in dotted(changes).items())
    advice = "".join(
        f"\nWhere methods take different keys, vary the whole section: {section} = "
        '[{ method = "…" }]'
        for section in (key.removesuffix(".method") for key in changes if key.endswith(".method"))
        if section in fault and ("unknown key" in fault or "takes no" in fault)
    )
    return f"cell {number} ({where}): {fault}{advice}"


def _check_match(match: Match, cells: tuple[Cell, ...]) -> None:
    cell = cells[match.cell - 1]
    if not (cell.design.cutscores and cells[match.to - 1].design.cutscores):
        raise CutscoreError(f"match: cells {match.cell} and {match.to} both need a cutscore")
    numeric = [key for key, value in cell.settings.items() if type(value) in (int, float)]
    if match.vary not in numeric:
        raise CutscoreError(
            f"match.vary: cell {match.cell} has no number called {match.vary!r}; "
            + suggest(match.vary, numeric)
        )
    for end in match.between:
        try:
            cell.varied(match.vary, type(cell.settings[match.vary])(end))
        except CutscoreError as error:
            raise CutscoreError(f"match.between: {error}") from None
