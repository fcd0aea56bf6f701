"""Read who sits a study's tests (`[examinees]`), and how they truly answer (`[truth]`)."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np

from cutscore.design.design import Design
from cutscore.design.study import Examinees
from cutscore.files.answers.people import labels_in
from cutscore.files.answers.reader import read_responses
from cutscore.files.banks.attributes import DIFFICULTY, AttributeFile, standard_errors
from cutscore.files.banks.reader import load_bank
from cutscore.files.disk import locate
from cutscore.files.table import (
    MAX_TABLE_ROWS,
    TextTable,
    find_small_sheet,
    read_table,
    summary_rows,
)
from cutscore_schemas.arrays import Floats
from cutscore_schemas.cells import parse_number
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.design.bank_source import BankSource
from cutscore_schemas.errors import CutscoreError, Message, Setting, refuse
from cutscore_schemas.study.responses import MISSING
from cutscore_schemas.study.settings import SOURCES, ExamineeSource, Truth, TruthSettings
from cutscore_schemas.validation import MAX_THETA, suggest

USUAL_N, USUAL_N_AT_EACH = 10_000, 1000
THETA_NAMES = ("true_theta", "theta", "θ")  # in order of preference
MAX_ANSWERS = 5 * 10**8  # people × items, a byte each

_COUNTS = re.compile(
    r"(?i)n|counts?|freq(uency)?|w|wt|weights?|proportion|density|people|examinees"
)
_ROUND = np.arange(-20 * MAX_THETA, 20 * MAX_THETA + 1) / 20

log = logging.getLogger("cutscore")


def read_examinees(source: ExamineeSource, banks: Sequence[Bank], folder: Path | None) -> Examinees:
    """Give a study's examinees: real people, a list of θ, or a normal population."""
    if source.responses is not None:
        return _real_people(source, banks, folder)
    if source.file is not None:
        thetas = read_thetas(_located(folder, "examinees.file", source.file), source)
        return Examinees(len(thetas) * (source.n or 1), thetas=thetas)
    if source.thetas is not None:
        thetas = np.array(source.thetas, float)
        return Examinees(len(thetas) * (source.n or USUAL_N_AT_EACH), thetas=thetas)
    return Examinees(source.n or USUAL_N, source.mean or 0.0, source.sd or 1.0)


def _located(folder: Path | None, key: str, given: Any) -> Any:
    """Return the path of a file that is named. A table in memory is returned as it is."""
    return locate(folder, key, given, "the values") if isinstance(given, str) else given


def read_thetas(given: Path | Any, settings: ExamineeSource) -> Floats:
    """Read the column called theta, or a lone column with no header. Each row is a person."""
    table = _table_of_thetas(given)
    names = [name.lower() for name in table.names]
    at = next(names.index(name) for name in THETA_NAMES if name in names)
    if summaries := summary_rows(labels := labels_in(table.columns), [table.columns[at]]):
        log.warning("Left out, as not people: %s.", ", ".join(map(labels.__getitem__, summaries)))
        table = table.only(np.delete(np.arange(len(table.numbers)), summaries))
    thetas, faults = table.columns[at].numbers(), list[Message]()
    counts = np.ones(len(thetas))
    # Rising round values are those of a frequency table, whatever its counts are called.
    is_grid = len(thetas) > 1 and (np.diff(thetas) > 0).all() and np.isin(thetas, _ROUND).all()
    for other, name in enumerate(table.names) if settings.count_column is None else ():
        is_count = is_grid and other > at and (table.columns[other].numbers() % 1 == 0).all()
        if is_count or _COUNTS.fullmatch(name):
            asked = f"{table.source}: does {name!r} count the people at each θ? If so, set "
            otherwise = "; if each row is one person, set ", Setting("count_column", "")
            faults.append((asked, Setting("count_column", name), otherwise))
    expected = [(at, ~(np.abs(thetas) <= MAX_THETA), f"a θ within ±{MAX_THETA}")]
    if settings.count_column:
        counts = table.columns[at := table.find(settings.count_column)].numbers()
        expected.append((at, (counts < 0) | (counts % 1 != 0), "a whole number of people"))
    refuse(faults + [
        f"{table.place(table.numbers[row])}: expected {what}, got {table.row(row)[at]!r:.40}"
        for at, is_bad, what in expected
        for row in np.flatnonzero(is_bad).tolist()
    ])  # fmt: skip
    if not 0 < (n := counts.sum()) <= MAX_TABLE_ROWS:
        raise CutscoreError(f"{table.source}: has {n:,.0f} values; give 1 to {MAX_TABLE_ROWS:,}")
    return thetas.repeat(counts.astype(int))


def _table_of_thetas(given: Path | Any) -> TextTable:
    if isinstance(given, Path):
        sheets = (find_small_sheet(given, weigh) for weigh in (_names_theta, any))
        if (sheet := next((one for one in sheets if one and one.weight), None)) is None:
            raise CutscoreError(f"{given}: is empty")
        is_headed = _names_theta(first := sheet.first[1])
        is_split = sheet.separator == ","  # in a lone column, a comma is a decimal mark
        lone = ",".join(first).rstrip(",") if is_split or not any(first[1:]) else ""
        if lone.lower() in THETA_NAMES or parse_number(lone) is not None:
            rows = [(n, list(filter(None, cells))) for n, cells in sheet.lines()][is_headed:]
            lines = [(n, [",".join(cells)] if is_split else cells) for n, cells in rows]
            return TextTable.checked(str(given), ["theta"], lines)
    return read_table(given, _names_theta, "a column theta", "examinees.file")


def _real_people(source: ExamineeSource, banks: Sequence[Bank], folder: Path | None) -> Examinees:
    bank = banks[0]
    for other in set(banks):
        if other.ids != bank.ids or not np.array_equal(other.top_scores, bank.top_scores):
            raise CutscoreError("examinees.responses: every cell's bank must list the same items")
    key, most = "examinees.responses", MAX_ANSWERS // len(bank)
    too_many = f"{key}: people × items exceed the limit of {MAX_ANSWERS:,}; give {most:,} at most"
    if isinstance(source.responses, tuple) and len(source.responses) > most:  # dicts may be short
        raise CutscoreError(too_many)
    read = read_responses(_located(folder, key, source.responses), bank, source, key)
    for note in read.notes:
        log.info("%s", note)
    if len(read) > most:
        raise CutscoreError(too_many)
    ids, answers = read.ids, read.block(0, len(read))
    present = np.flatnonzero((answers != MISSING).any(axis=1))
    if not len(present):
        raise CutscoreError("examinees.responses: nobody has answered anything")
    if absent := len(ids) - len(present):
        log.warning("Left out %d of %d people, who have no answers.", absent, len(ids))
    names, impute = tuple(ids[row] for row in present), source.missing == "simulate"
    return Examinees(len(present), answers=answers[present], ids=names, impute=impute)


def _names_theta(cells: list[str]) -> bool:
    return any(cell.lower() in THETA_NAMES for cell in cells)


class TruthReader:
    """Reads each file once for each bank. With no `folder`, as over HTTP, none may be named."""

    def __init__(self, folder: Path | None, has_real_answers: bool) -> None:
        self._folder, self._has_real_answers = folder, has_real_answers
        self._true_banks = dict[tuple[str, Bank], Bank]()
        self._errors = dict[tuple[str, Bank, float], bytes]()

    def read(self, settings: TruthSettings, design: Design, source: BankSource) -> Truth:
        settings.check_times(design, design.bank)
        if self._has_real_answers:
            for key in settings.model_dump(exclude_none=True, exclude={"times", "exact"}):
                raise CutscoreError(f"truth.{key}: real answers need no model of how people answer")
            return Truth(settings)
        _check_leak(settings.leak.items if settings.leak else 0, design.bank)
        if settings.set_sd and not design.sets:
            raise CutscoreError("truth.set_sd: the design has no [sets]")
        true, errors, bank = settings.file, settings.standard_errors, design.bank
        # The tables themselves are no settings to store or to show.
        tables = {key: own for key in SOURCES if isinstance(own := getattr(settings, key), tuple)}
        names = {key: f"a table, {crc32(repr(own).encode()):08x}" for key, own in tables.items()}
        settings = settings.model_copy(update=names)
        if true is not None:
            if (name := str(settings.file), bank) not in self._true_banks:
                self._true_banks[name, bank] = self._read_bank(true, name, bank)
            return Truth(settings, self._true_banks[name, bank])
        if errors is None and any(getattr(settings, key) for key in SOURCES):
            return Truth(settings)
        unit, name = abs(source.uscale or 1), str(settings.standard_errors)
        if (name, bank, unit) not in self._errors:
            self._errors[name, bank, unit] = self._read_errors(errors, name, bank, unit)
        return Truth(settings, None, self._errors[name, bank, unit])

    def _read_bank(self, given: Any, name: str, like: Bank) -> Bank:
        """Read the true parameters of a bank's items, and put them in its order."""
        found = _located(self._folder, "truth.file", given)
        origin = {"file" if isinstance(found, Path) else "items": found}
        try:
            true = load_bank(BankSource(**origin, D=like.D), Path())
        except CutscoreError as error:
            raise CutscoreError(
                f"truth.file: {error}\nIt is read with no other setting than D; "
                "`cutscore bank FILE --out CSV` writes any bank in such a form"
            ) from None
        for item, top in zip(like.ids, like.top_scores, strict=True):
            if item not in true.index:
                raise CutscoreError(f"truth.file: {name} has no item {item!r}")
            if (true_top := true.top_scores[true.index[item]]) != top:
                cause = f"{item} is scored up to {true_top} in {name}, but up to {top}"
                raise CutscoreError(f"truth.file: {cause} in the design's bank")
        return replace(true.only(like.ids), attributes={})

    def _read_errors(self, given: Any, name: str, bank: Bank, unit: float) -> bytes:
        columns, key = bank.attributes, "truth.standard_errors"
        if given is not None:
            columns = AttributeFile(_located(self._folder, key, given), key).columns(bank.ids)
        errors = standard_errors(bank, columns, all_are_errors=given is not None)
        errors[:, DIFFICULTY] /= unit
        if not (is_known := np.isfinite(errors).any()) and given is not None:
            cause = "gives none for the bank's items; it needs their ids, and a column a or b"
            raise CutscoreError(f"{key}: {name} {cause}")
        return errors.tobytes() if is_known else b""


def _check_leak(items: int | tuple[str, ...], bank: Bank) -> None:
    if isinstance(items, int) and items > len(bank):
        raise CutscoreError(f"truth.leak.items: the bank has only {len(bank):,}")
    for item in () if isinstance(items, int) else sorted(set(items) - bank.index.keys()):
        hint = suggest(item, bank.ids)
        raise CutscoreError(f"truth.leak.items: {item!r} is not in the bank; {hint}")
