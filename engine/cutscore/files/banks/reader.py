"""The one path from any table to a checked bank, or to one message with all that is in the way."""

import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from math import isclose
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cutscore.blueprints import conditions
from cutscore.blueprints.conditions import for_rules, parse_condition
from cutscore.files.banks import doubts
from cutscore.files.banks.attributes import (
    ATTRIBUTE_SUFFIX,
    AttributeFile,
    Attributes,
    attributes_of,
    finished,
    is_decimal_column,
    with_roles,
)
from cutscore.files.banks.columns import (
    NO_PARAMETER,
    SCALING_NAMES,
    Columns,
    own_role,
    plain_name,
    role_of,
)
from cutscore.files.banks.formats import QUESTIONS, read_bank_table, table_of_items
from cutscore.files.banks.items import (
    PLAIN_TABLE,
    POLYTOMOUS,
    RowReader,
    assemble_bank,
    draw_bank,
    is_uncalibrated,
    read_items,
)
from cutscore.files.banks.layouts import Layout, choose_layout, likely_difficulty, no_difficulty
from cutscore.files.banks.writer import is_clean_form
from cutscore.files.disk import locate
from cutscore.files.table import TextTable, names_statistic, rows_before_summaries
from cutscore_schemas.cells import is_missing, normalised, parse_number, with_decimal_mark
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.design.bank_source import ATTRIBUTE_ROLES, MAX_BANK_ITEMS, BankSource
from cutscore_schemas.errors import CutscoreError, Message, Setting, gathered, refuse, some_of

NORMAL_D = 1.7

_KEEP_UNNAMED = (", or pass over it with ", Setting("keep", ("",)))
_NO_D = (
    ("D is required, since a guess would change every decision. Set ", Setting("bank.D", 1)),
    (" for the logistic metric, or ", Setting("bank.D", 1.702), " for the normal"),
)


class Reading(NamedTuple):
    """A bank, and notes on what was read and how."""

    bank: Bank
    notes: tuple[str, ...]


def load_bank(source: BankSource, folder: Path | None) -> Bank:
    """Read a bank whose files are found from `folder`. With none, as over HTTP, it names none."""
    return read_bank(source, folder).bank


def read_bank(source: BankSource, folder: Path | None) -> Reading:
    """Read a bank as `load_bank` does, with notes for the user."""
    if source.recipe:
        if source.D is None:
            raise CutscoreError("bank: ", _NO_D)
        return Reading(draw_bank(source.recipe, float(source.D)), ())
    paths = {
        key: locate(folder, f"bank.{key}", name, "bank.items") for key, name in source.files.items()
    }
    if "file" in paths:
        table, form, notes = read_bank_table(paths["file"], source, paths.get("sfile"))
    else:
        table, form, notes = table_of_items(source.items or ()), None, []
    if form != "winsteps" and (source.sfile or source.uscale or source.umean is not None):
        raise CutscoreError(f"{table.source}: sfile, uscale and umean are for an IFILE")
    if not (table.names and len(table.numbers)):
        raise _wrong_size(table.source, 0)
    names = set(map(str.lower, table.names))
    columns = (n for n in source.keep or () if n and (n.lower() in names or not names_statistic(n)))
    kept = set(map(table.find, columns))
    scaling = None if (at := _find_scaling_column(table)) in kept else at
    kept |= set() if scaling is None else {scaling}
    layout = choose_layout(Columns(table, source, kept), source.layout or form)
    whole = Columns(layout.tidy(table) if layout.tidy else table, source, kept, layout.own)
    more = AttributeFile(paths.get("attributes", source.attributes)) if source.attributes else None
    notes += _describe(whole, layout)
    bank = _read_rows(whole, layout, scaling, more, notes)
    notes += [f"Attributes: {some_of(list(bank.attributes))}."] if bank.attributes else []
    return Reading(bank, tuple(notes))


def _read_rows(
    whole: Columns,
    layout: Layout,
    scaling: int | None,
    more: AttributeFile | None,
    notes: list[str],
) -> Bank:
    """Read the chosen rows, or refuse them with the questions first and then the cells at fault."""
    source, place = whole.source, whole.table.source
    all_ids = whole.cells("id") or [str(n + 1) for n in range(len(whole.table.numbers))]
    rows = _choose_rows(whole, all_ids, more, notes)
    seen, ids = whole.only(rows), [all_ids[row] for row in rows]
    if not 0 < (size := len(set(ids))) <= MAX_BANK_ITEMS:
        raise _wrong_size(place, size)
    unused, unknown = _other_columns(seen, layout)
    is_clean = is_clean_form(seen.table)  # its numbers were accepted when it was written
    has_difficulty = layout.key != "table" or seen.has_difficulty

    if not has_difficulty and (name := likely_difficulty(seen, unknown)):
        # Go on as if it were so, to find all else that must be settled.
        setting = Setting("columns.b", name)
        faults: list[Message] = [(f"{place}: no difficulty; if {name!r} is that, set ", setting)]
        supposed = source.model_copy(update={"columns": {**source.columns, "b": name}})
        with gathered(faults):
            _read_rows(Columns(whole.table, supposed, whole.kept), layout, scaling, more, notes)
        refuse(faults)
    asked = [*_about_columns(seen, layout, has_difficulty)]
    asked += doubts.about_parameters(seen, layout, unknown)
    asked += doubts.about_ids(seen, ids, unknown)
    faults, attributes, D = [], Attributes(), 1.0
    with gathered(asked):
        D = _settle_scaling(seen, layout, scaling, notes)
    with gathered(faults):
        attributes = attributes_of(seen.table, {*seen.roles.values(), *unused}, _KEEP_UNNAMED)
        attributes = more.added_to(attributes, ids) if more else attributes
        attributes = with_roles(attributes, source, place)
    if not (is_clean or (source.layout and source.items)):
        asked += doubts.about_last_row(seen)
    if not (source.layout or is_clean):
        asked += doubts.about_classical_statistics(seen) if layout.key == "table" else ()
        asked += doubts.about_enemies(attributes, ids) if "enemies" not in source.columns else ()

    reader = _row_reader(seen, layout, is_clean)
    items, bad_rows = read_items(reader, ids, layout.read, D) if has_difficulty else ([], [])
    if (bad_rows or not items) and _holds_questions(seen.table):
        raise CutscoreError(f"{place}: ", QUESTIONS)
    if items:
        asked += doubts.about_top_scores(seen, items, unknown)
        asked += doubts.about_padding(seen, ids, items, notes) if reader.padding is None else ()
    refuse([*((f"{place}: ", question) for question in asked), *bad_rows, *faults])

    if size < len(ids):
        notes.append(f"Rows that repeat an item, with equal parameters: {len(ids) - size:,}.")
    attributes = finished(attributes, ids, set(all_ids) - set(ids), source.decimal)
    heading = seen.name("id") if "id" in seen.roles and seen.name("id").lower() != "id" else ""
    lacks = tuple(role for role in "ac" if not seen.roles.keys() & {role, "par1"})
    bank = replace(assemble_bank(ids, items, D), lacks=lacks)
    return replace(bank, attributes=attributes, decimal=source.decimal, id_column=heading)


def _other_columns(seen: Columns, layout: Layout) -> tuple[set[int], doubts.Unknown]:
    """Give the columns that say nothing about an item, and those that nothing accounts for."""
    unused, unknown, source = set(), {}, seen.source
    named = {"", *(source.columns.get(role, "").lower() for role in ATTRIBUTE_ROLES)}
    for at, name in enumerate(seen.table.names):
        if at in seen.roles.values():
            continue
        if re.fullmatch(f"(?i){layout.unused}", name) if name else "" in (source.keep or ()):
            unused.add(at)
        elif at not in seen.kept and name.lower() not in named and own_role(name, layout.own) != "":
            unknown[name] = seen.table.column(at)
    return unused, unknown


def _about_columns(seen: Columns, layout: Layout, has_difficulty: bool) -> Iterator[Message]:
    source = seen.source
    yield from doubts.about_roles(seen, layout) if has_difficulty else [no_difficulty(seen)]
    yield from seen.rivals()
    yield from layout.check(seen.table, source) if layout.check else ()
    # A layout that fixes its steps fixes its model too.
    models = {POLYTOMOUS[model] for model in (source.model, layout.model) if model}
    if layout.steps and (source.steps not in (None, layout.steps) or len(models) > 1):
        key, value = ("model", source.model) if len(models) > 1 else ("steps", source.steps)
        cause = f"this is {layout.title}'s layout, where {layout.meaning}. Leave out "
        yield cause, Setting(key, value or ""), "; or set ", PLAIN_TABLE


def _row_reader(seen: Columns, layout: Layout, is_clean: bool) -> RowReader:
    source = seen.source
    has_lists = any(isinstance(item.get("b"), list | tuple) for item in source.items or ())
    counts_steps = is_clean or has_lists or layout.key in ("winsteps", "parscale")
    padding = "none" if counts_steps and source.padding is None else source.padding
    return RowReader(
        seen, source.model or layout.model or "", layout.steps or source.steps, padding
    )


def _holds_questions(table: TextTable) -> bool:
    """Tell a table of the items' texts and keys, in which nothing was calibrated."""
    is_about_text = re.compile("stem|key|answer|correct.*|question(text)?").fullmatch
    has_text = any(is_about_text(plain_name(name)) for name in table.names)
    return has_text and not any(is_decimal_column(column.texts) for column in table.columns)


def _describe(seen: Columns, layout: Layout) -> list[str]:
    played = (
        name if name.lower().replace(".", "") == role else f"{name or 'row names'} as {role}"
        for role in sorted(seen.roles, key=seen.roles.__getitem__)
        for name in [seen.name(role)]
    )
    return [
        f"Read as {layout.title}: {layout.meaning}.",
        f"Columns: {', '.join(played)}.",
        *(["No id column: items are numbered from 1."] if "id" not in seen.roles else []),
        *(["No column a: every slope is 1."] if not seen.roles.keys() & {"a", "par1"} else []),
    ]


def _wrong_size(source: str, size: int) -> CutscoreError:
    return CutscoreError(f"{source}: has {size:,} items; a bank has 1 to {MAX_BANK_ITEMS:,}")


def _choose_rows(
    seen: Columns, ids: list[str], more: AttributeFile | None, notes: list[str]
) -> list[int]:
    source, labels = seen.source, seen.cells("id") or seen.table.column(0)
    parameters = [seen.table.columns[at] for r, at in seen.roles.items() if r not in NO_PARAMETER]
    rows = list(range(rows_before_summaries(labels, parameters)))
    if summaries := labels[len(rows) :]:
        notes.append(f"Left out, as summaries of the other rows: {some_of(summaries)}.")
    if source.where is not None:
        rows = _matching_rows(seen.only(rows), ids[: len(rows)], source.where, more)
        notes.append(f"{len(rows):,} of {len(ids):,} rows meet the condition.")
    if source.skip_uncalibrated:
        skipped = {at: ids[at] for at in rows if is_uncalibrated(seen.table.row(at), seen.roles)}
        rows = [row for row in rows if row not in skipped]
        notes.append(f"Left out, having no parameters: {some_of([*skipped.values()]) or 'none'}.")
    return rows


def _matching_rows(
    seen: Columns, ids: list[str], where: str, more: AttributeFile | None
) -> list[int]:
    """Find the rows that meet a condition on their columns, their id or `more` attributes."""
    table, place = seen.table, f"{seen.table.source}: "
    given = {name.lower(): table.column(at) for at, name in enumerate(table.names) if name}
    columns = {
        name: with_decimal_mark(cells, None if name == "id" else seen.source.decimal)
        for name, cells in {"id": ids, **(more.columns(ids) if more else {}), **given}.items()
    }
    try:
        condition = parse_condition(normalised(where))
        read = conditions.Columns(columns | for_rules(columns, [condition.comparisons]))
        is_met = condition.matches(read)
    except CutscoreError as error:
        raise CutscoreError(f"{place}in the condition {where!r:.200}: ", error.message) from None
    if not is_met.any():
        raise CutscoreError(f"{place}no row meets the condition {where!r:.200}")
    for doubt in condition.unmatched(read):
        logging.getLogger("cutscore").warning("%sin the condition %.200r: %s.", place, where, doubt)
    return list(map(int, np.flatnonzero(is_met)))


def _find_scaling_column(table: TextTable) -> int | None:
    """Find the column that states D. One with a vaguer name does so if it holds 1.7."""
    has_difficulty = any(role_of(name) in ("b", "b1") for name in table.names)
    for at, name in enumerate(map(plain_name, table.names)):
        if table.names[at].lower().endswith(ATTRIBUTE_SUFFIX):
            continue
        is_vague = has_difficulty and re.search("^d$|scal|metric|constant", name)
        values = _stated(table, at) - {1} if is_vague else ()
        if name in SCALING_NAMES or (values and all(_agree(D, NORMAL_D) for D in values)):
            return at
    return None


def _settle_scaling(seen: Columns, layout: Layout, column: int | None, notes: list[str]) -> float:
    """Give D, and note whose word it is. `column` states it, if any does."""
    given, fixed = seen.source.D, layout.D
    why, cause = f"{layout.title} fixes it", f"this is {layout.title}'s layout, which fixes"
    otherwise: Message = ("if another program wrote the file, set ", PLAIN_TABLE)
    if column is not None and (values := _stated(seen.table, column)):
        name, fixed = seen.table.names[column], min(values)
        why, cause = f"the column {name} states it", f"the column {name} states"
        keep = Setting("keep", (*(seen.source.keep or ()), name))
        otherwise = ("if that column is something else, set ", keep)
        if len(values) > 1 or fixed <= 0:
            cause = f"a bank has one D above 0, but the column {name} has others. Multiply each a "
            raise CutscoreError(cause, "by its D, and set every D to 1; or, ", otherwise)
    if given and fixed and not _agree(given, fixed):
        raise CutscoreError(
            f"{cause} D = {fixed:g}, but D is {given:g}. Leave D out or, ", otherwise
        )
    if not (D := given or fixed):
        raise CutscoreError(_NO_D)
    notes.append(f"D = {D:g}, as {why if fixed == D else 'given'}.")
    return float(D)


def _stated(table: TextTable, at: int) -> set[float]:
    return {parse_number(text) or 0 for text in set(table.column(at)) if not is_missing(text)}


def _agree(one: float, other: float) -> bool:
    """Tell whether two values of D are the same. 1.7 is 1.702 rounded."""
    return one == other or all(isclose(D, NORMAL_D, abs_tol=0.0025) for D in (one, other))
