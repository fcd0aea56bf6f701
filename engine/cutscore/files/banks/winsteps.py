"""Winsteps' IFILE of item measures, its SFILE of thresholds, and the checks on their scale."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cutscore.files.banks.columns import plain_name
from cutscore.files.banks.items import MAX_CATEGORIES
from cutscore.files.sheets import Line, Sheet, read_lines
from cutscore.files.table import TextTable, refuse_large_file
from cutscore_schemas.arrays import Floats
from cutscore_schemas.cells import cell_text, parse_number
from cutscore_schemas.design.bank_source import BankSource
from cutscore_schemas.errors import CutscoreError, Message, Setting, some_of

LEAST_STATUS = -1  # an extreme score; below it an item is deleted, deselected or has no measure
AMBIGUOUS_STATUS = -6  # deselected in older releases; in newer, anchored with an extreme score

# In logits a standard error is at least 1/√(npq), and seldom twice that.
LEAST_ERROR_RATIO, GREATEST_ERROR_RATIO = 0.9, 5

_OWN_FIELDS = {"entry", "modlse", "inmsq", "outmsq", "outms", "ptma"}  # the user picks the fields

LOWEST = "lowest category"  # the column that says what Winsteps' score 0 was called
OWN_SCALE = "0"  # the grouping of an item that shares its thresholds with no other
EVERY_ITEM = ""  # stands for the entry in an SFILE of one scale, which names none

_SFILE = ("several categories. Give their SFILE with ", Setting("sfile", "…"))
_AS_IT_IS = ("; or, to read the file as it is, set ", Setting("layout", "winsteps"))

Scale = dict[int, float]  # each category's threshold; that of the lowest only holds its place


def is_ifile(sheet: Sheet) -> bool:
    """Tell an IFILE by its header, or by a title that starts with a semicolon."""
    names = set(map(plain_name, sheet.first[1]))
    has_comment = any(cells[0].startswith(";") for _, cells in (*sheet.above, sheet.first))
    return "measure" in names and (has_comment or bool(names & _OWN_FIELDS))


def read_ifile(sheet: Sheet, source: BankSource, sfile: Path | None, notes: list[str]) -> TextTable:
    """Read the items that have a measure, in logits, and note those that are left out."""
    if any(re.match(r"(?i)\W*person\b", " ".join(cells)) for _, cells in sheet.above[:1]):
        raise CutscoreError(f"{sheet.path}: this is a PFILE, of persons; give Winsteps' IFILE")
    (_, names), *lines = map(_uncommented, sheet.lines())
    plain = list(map(plain_name, names))
    for _, cells in lines if sheet.separator == " " and "name" in plain else ():
        words = slice(at := plain.index("name"), at + max(len(cells) - len(names), 0) + 1)
        cells[words] = [" ".join(cells[words])]  # NAME was split at its spaces
    table = TextTable.checked(str(sheet.path), names, lines)
    unit, mean = source.uscale or 1, source.umean or 0
    for at, (name, column) in enumerate(zip(table.names, table.columns, strict=True)):
        if name.upper() == "G":  # which is no guessing
            table.names[at] = "grouping"
        elif name.upper() == "MODEL" and set(column.texts) - {""} == {"R"}:  # for rating scale
            table.names[at] = "M"
        elif plain_name(name) == "measure" and (unit, mean) != (1, 0):
            for code, measure in enumerate(map(parse_number, column.texts)):
                if measure is not None:  # which is UMEAN + USCALE × logit
                    column.texts[code] = cell_text((measure - mean) / unit + 0.0)
    is_left_out = np.isin(table.numbers, [n for n, cells in sheet.lines() if cells[0][:1] == ";"])
    if np.isfinite(status := _numbers(table, "st", "status")).any():
        is_anchored = (status == AMBIGUOUS_STATUS) & ~is_left_out & (_numbers(table, "count") > 0)
        is_left_out = (status < LEAST_STATUS) & ~is_anchored
    if left_out := some_of(list(map(str, table.numbers[is_left_out]))):
        notes.append(f"Left out, having no usable measure: rows {left_out}.")
    usable = table.only(~is_left_out)
    return _with_thresholds(usable, table, sfile, unit) if sfile else usable


def check_measures(table: TextTable, source: BankSource) -> Iterator[Message]:
    """Ask for the scale, and about a scale or a model that the file's statistics contradict."""
    if source.uscale is None or source.umean is None:
        yield (
            "an IFILE does not state its scale, and a guess would change every decision. Give the "
            "USCALE and the UMEAN (or UIMEAN) of Winsteps' control file, with ",
            (Setting("uscale", ...), " and ", Setting("umean", ...)),
            (". If it sets neither, they are ", Setting("uscale", 1), " and ", Setting("umean", 0)),
        )
    measures, counts, scores = (_numbers(table, name) for name in ("measure", "count", "score"))
    errors = _numbers(table, "modlse", "error", "realse")
    if not (source.sfile or source.layout) and np.isnan([counts, scores, errors]).all(1).any():
        cause = "without COUNT, SCORE and MODLSE, an IFILE does not show whether items have "
        yield cause, _SFILE, _AS_IT_IS
    steps = [_numbers(table, name) for name in table.names if re.fullmatch(r"tau\d+", name)]
    tops = np.maximum(np.isfinite(steps).sum(axis=0), 1)
    scores = scores - np.nan_to_num(_numbers(table, plain_name(LOWEST))) * counts
    if rows := some_of(list(map(str, table.numbers[scores > tops * counts + 0.1]))):
        yield f"rows {rows}: SCORE is too high for COUNT, so those items have ", _SFILE
    if rows or source.layout or source.uscale is None:
        return
    with np.errstate(all="ignore"):
        shares = scores / (tops * counts)
    is_known = (shares > 0) & (shares < 1) & np.isfinite(measures)
    # Each standard error in logits, over the least that a right/wrong item could have.
    spread = np.sqrt(np.where(is_known & (errors > 0), counts * shares * (1 - shares), np.nan))
    least, most = ((errors + half) / abs(source.uscale) * spread for half in (-0.005, 0.005))
    # An anchored item's error is that of the scores that were expected, and so tells less.
    is_low = (most * tops < LEAST_ERROR_RATIO) & ~(_numbers(table, "st", "status") > 1)
    is_high = np.sum(least > GREATEST_ERROR_RATIO) > is_known.sum() / 2
    if is_high or is_low.any():
        rows = some_of(list(map(str, table.numbers[is_low | is_high])))
        yield (
            f"rows {rows}: the standard errors do not fit SCORE and COUNT. Give the run's ",
            ("USCALE with ", Setting("uscale", ...), "; or the items have ", _SFILE, _AS_IT_IS),
        )
    pairs = measures[is_known], shares[is_known]
    if all(len(set(values.tolist())) > 2 for values in pairs) and np.corrcoef(*pairs)[0, 1] > 0.5:
        cause = "the items with the higher scores are the harder ones. If USCALE had the other sign"
        yield cause, ", set ", Setting("uscale", -source.uscale), _AS_IT_IS


def _numbers(table: TextTable, *names: str) -> Floats:
    """Read the column with one of these plain names, if any, with NaN for what is no number."""
    for at, name in enumerate(table.names):
        if plain_name(name) in names:
            return table.columns[at].numbers()
    return np.full(len(table.numbers), np.nan)


def _uncommented(line: Line) -> Line:
    number, (first, *rest) = line
    return number, rest if first == ";" else [re.sub(r"^;\s*", "", first), *rest]


def _with_thresholds(items: TextTable, ifile: TextTable, path: Path, uscale: float) -> TextTable:
    """Add the columns tau1, tau2, … to `items`, which are some of the rows of `ifile`."""
    scales = _read_scales(path)
    groups = {entry: group for entry, group in _entries_and_groups(ifile) if group}
    sizes = Counter(group for _, group in _entries_and_groups(ifile) if group)
    if EVERY_ITEM in scales and (len(sizes) > 1 or sizes[OWN_SCALE] > 1):
        cause = f"holds one rating scale, but the GROUPING in {items.source} shows several"
        raise CutscoreError(f"{path}: {cause}; give the SFILE of the same run")
    # An SFILE lists one item of each grouping, and the IFILE says who else is in it.
    shared = {groups[e]: scales[e] for e in groups if e in scales and groups[e] != OWN_SCALE}
    rows = []
    for (number, cells), (entry, group) in zip(items.rows, _entries_and_groups(items), strict=True):
        if not (scale := scales.get(EVERY_ITEM) or scales.get(entry) or shared.get(group)):
            raise CutscoreError(
                f"{path}: no thresholds for row {number} of {items.source}, neither by its ENTRY "
                "nor by its GROUPING; write both files in one run, with those fields"
            )
        steps = [cell_text(step / uscale) for step in list(scale.values())[1:]]
        rows.append((number, [*cells, str(min(scale)), *([] if steps == ["0"] else steps)]))
    taus = [f"tau{k}" for k in range(1, max(map(len, scales.values())))]
    return TextTable.checked(items.source, [*items.names, LOWEST, *taus], rows)


def _read_scales(path: Path) -> dict[str, Scale]:
    """Read lines of an entry (if there are several scales), a category and its threshold."""
    refuse_large_file(path)
    scales: dict[str, Scale] = {}
    for number, line in enumerate(read_lines(path), 1):
        fields = re.findall(r'[^\s,"]+', line.partition(";")[0])
        if not fields or (not scales and parse_number(fields[0]) is None):
            continue  # a comment or a heading
        *entry, category, text = ["", *fields][-max(len(fields), 2) :]
        key, threshold = "".join(entry), parse_number(text)
        is_as_before = not scales or bool(key) != (EVERY_ITEM in scales)
        is_whole = re.fullmatch(r"\d{0,9} \d{1,3}", f"{key} {category}") and len(entry) < 2
        if threshold is None or not is_whole or not is_as_before:
            raise CutscoreError(f"{path}, row {number}: not a threshold as an SFILE gives one")
        scale = scales.setdefault(key, {})
        expected = max(scale) + 1 if scale else int(category)
        if int(category) != expected or len(scale) == MAX_CATEGORIES or (threshold and not scale):
            raise CutscoreError(
                f"{path}, row {number}: expected up to {MAX_CATEGORIES} categories in a row, the "
                "lowest with the threshold 0, as Winsteps writes them with STKEEP=YES"
            )
        scale[expected] = threshold
    if not any(len(scale) > 1 for scale in scales.values()):
        raise CutscoreError(f"{path}: holds no thresholds")
    return {key: scale for key, scale in scales.items() if len(scale) > 1}


def _entries_and_groups(table: TextTable) -> list[tuple[str, str]]:
    columns = {plain_name(name): table.column(at) for at, name in enumerate(table.names)}
    blank = [""] * len(table.numbers)
    return list(zip(columns.get("entry", blank), columns.get("grouping", blank), strict=True))
