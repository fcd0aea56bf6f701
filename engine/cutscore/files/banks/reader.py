"""The one path from any table to a checked bank: its columns, then its rows, then its D."""

import re
from collections.abc import Sequence
from dataclasses import replace
from math import isclose
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cutscore.blueprints.conditions import for_rules, parse_condition
from cutscore.files.banks import doubts
from cutscore.files.banks.attributes import (
    ATTRIBUTE_SUFFIX,
    AttributeFile,
    Attributes,
    attributes_of,
    without_enemies,
)
from cutscore.files.banks.columns import (
    SCALING_NAMES,
    Roles,
    assign_roles,
    find_named,
    has_series,
    own_role,
    plain_name,
    refuse_rivals,
    role_of,
)
from cutscore.files.banks.formats import BankTable, read_bank_table, table_of_items
from cutscore.files.banks.items import (
    PLAIN_TABLE,
    POLYTOMOUS,
    RowReader,
    assemble_bank,
    draw_bank,
    is_uncalibrated,
)
from cutscore.files.banks.layouts import Evidence, Layout, choose_layout
from cutscore.files.banks.writer import is_clean_form
from cutscore.files.disk import locate
from cutscore.files.table import TextTable
from cutscore_schemas.cells import is_missing, normalised, parse_number, with_decimal_mark
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.design.bank_source import MAX_BANK_ITEMS, BankSource
from cutscore_schemas.errors import CutscoreError, Setting, some_of

NORMAL_D = 1.7


class Reading(NamedTuple):
    """A bank, and notes on what was read and how."""

    bank: Bank
    notes: tuple[str, ...]


class _Columns(NamedTuple):
    """What each column of a table is for."""

    layout: Layout
    roles: Roles
    scaling: int | None  # the one that states D
    unused: set[int]  # neither parameters nor attributes
    unknown: list[int]  # attributes, unless the user says otherwise


def load_bank(source: BankSource, folder: Path | None) -> Bank:
    """Read a bank whose files are found from `folder`. With none, as over HTTP, it names none."""
    return read_bank(source, folder).bank


def read_bank(source: BankSource, folder: Path | None) -> Reading:
    """Read a bank as `load_bank` does, with notes for the user."""
    if source.recipe:
        return Reading(draw_bank(source.recipe, _given_scaling(source, "bank")), ())
    paths = {
        key: locate(folder, f"bank.{key}", name, "bank.items") for key, name in source.files.items()
    }
    if "file" in paths:
        found = read_bank_table(paths["file"], source, paths.get("sfile"))
    else:
        found = BankTable(table_of_items(source.items or ()))
    if found.layout != "winsteps" and (source.sfile or source.uscale or source.umean is not None):
        raise CutscoreError(f"{found.table.source}: sfile, uscale and umean are for an IFILE")
    if not (found.table.names and len(found.table.numbers)):
        raise _wrong_size(found.table.source, 0)
    table, columns = _account_for_columns(found, source)
    more = AttributeFile(paths.get("attributes", source.attributes)) if source.attributes else None
    bank, notes = _read_rows(table, columns, source, more)
    notes = (*found.notes, *_describe(table, columns), *notes)
    if bank.attributes:
        notes = (*notes, f"Attributes: {some_of(list(bank.attributes))}.")
    return Reading(bank, notes)


def _account_for_columns(found: BankTable, source: BankSource) -> tuple[TextTable, _Columns]:
    table, chosen = found.table, source.columns
    kept = {find_named(table, name) for name in source.keep or ()}
    scaling = None if (at := _find_scaling_column(table)) in kept else at
    kept |= set() if scaling is None else {scaling}
    seen = Evidence(table, assign_roles(table, chosen, {}, kept))
    layout = choose_layout(seen, source.layout or found.layout)
    table = layout.tidy(table) if layout.tidy else table
    roles = assign_roles(table, chosen, layout.own, kept)
    doubts.refuse_intercepts(Evidence(table, roles), layout, source)
    refuse_rivals(table, roles, chosen, layout.own, kept)
    doubts.refuse_misplaced_roles(table, roles, layout, source)
    others = {at: name for at, name in enumerate(table.names) if at not in roles.values()}
    unused = {
        at for at, name in others.items() if name and re.fullmatch(f"(?i){layout.unused}", name)
    }
    unknown = [
        at
        for at, name in others.items()
        if at not in kept | unused and own_role(name, layout.own) != ""
    ]
    return table, _Columns(layout, roles, scaling, unused, unknown)


def _read_rows(
    whole: TextTable, columns: _Columns, source: BankSource, more: AttributeFile | None
) -> Reading:
    layout, roles = columns.layout, columns.roles
    numbers = range(1, len(whole.numbers) + 1)
    all_ids = whole.column(roles["id"]) if "id" in roles else list(map(str, numbers))
    rows, notes = _choose_rows(whole, all_ids, roles, source, more)
    table, ids = whole.only(np.array(rows, np.int64)), [all_ids[row] for row in rows]
    if not 0 < (size := len(set(ids))) <= MAX_BANK_ITEMS:
        raise _wrong_size(table.source, size)
    doubts.refuse_unknown_columns(table, roles, layout, source, columns.unknown)
    if layout.key == "table":
        doubts.refuse_classical_statistics(table, roles, source)
    if layout.check:
        layout.check(table, source)
    D, scaling_note = _settle_scaling(source, layout, table, columns.scaling)
    reader = _row_reader(table, columns, source)
    bank = assemble_bank(reader, ids, layout.read, D, is_ifile=layout.key == "winsteps")
    doubts.refuse_lost_categories(table, ids, bank, source, columns.unknown)
    attributes = attributes_of(table, {*roles.values(), *columns.unused})
    attributes = more.added_to(attributes, ids) if more else attributes
    if size < len(ids):
        attributes = _merge_repeats(attributes, ids)
        notes.append(f"Rows that repeat an item, with equal parameters: {len(ids) - size:,}.")
    if len(ids) < len(all_ids):
        attributes = without_enemies(attributes, set(all_ids) - set(ids))
    attributes |= {
        name: with_decimal_mark(cells, source.decimal)
        for name, cells in attributes.items()
        if name != "enemies"
    }
    bank = replace(bank, attributes=attributes, decimal=source.decimal)
    return Reading(bank, (*notes, scaling_note))


def _choose_rows(
    table: TextTable, ids: list[str], roles: Roles, source: BankSource, more: AttributeFile | None
) -> tuple[list[int], list[str]]:
    rows, notes = list(range(len(ids))), []
    if source.where is not None:
        rows = _matching_rows(table, ids, source.where, source.decimal, more)
        notes.append(f"{len(rows):,} of {len(ids):,} rows meet the condition.")
    if source.skip_uncalibrated:
        skipped = {row: ids[row] for row in rows if is_uncalibrated(table.row(row), roles)}
        rows = [row for row in rows if row not in skipped]
        notes.append(f"Left out, having no parameters: {some_of([*skipped.values()]) or 'none'}.")
    return rows, notes


def _row_reader(table: TextTable, columns: _Columns, source: BankSource) -> RowReader:
    """Fill in what the table leaves open. A layout that fixes its steps fixes its model too."""
    layout = columns.layout
    model, steps = source.model or layout.model or "", source.steps or layout.steps
    is_other_model = layout.model and POLYTOMOUS[layout.model] != POLYTOMOUS[model]
    if layout.steps and (steps != layout.steps or is_other_model):
        given = Setting("model", model) if is_other_model else Setting("steps", steps or "")
        raise CutscoreError(
            f"{table.source}: this is {layout.title}'s layout, where {layout.meaning}. Leave out ",
            given,
            "; or set ",
            PLAIN_TABLE,
        )
    has_lists = any(isinstance(item.get("b"), list | tuple) for item in source.items or ())
    counts_steps = has_lists or layout.key in ("winsteps", "parscale")
    return RowReader(
        table,
        columns.roles,
        model,
        steps,
        counts_steps or (has_series(columns.roles) and is_clean_form(table)),
    )


def _describe(table: TextTable, columns: _Columns) -> list[str]:
    layout, roles = columns.layout, columns.roles
    played = (_role_note(table.names[roles[r]], r) for r in sorted(roles, key=roles.__getitem__))
    return [
        f"Read as {layout.title}: {layout.meaning}.",
        "Columns: " + ", ".join(played) + ".",
        *(["No id column: items are numbered from 1."] if "id" not in roles else []),
        *(["No column a: every slope is 1."] if not roles.keys() & {"a", "par1"} else []),
    ]


def _role_note(name: str, role: str) -> str:
    return name if name.lower().replace(".", "") == role else f"{name or 'row names'} as {role}"


def _wrong_size(source: str, size: int) -> CutscoreError:
    return CutscoreError(f"{source}: has {size:,} items; a bank has 1 to {MAX_BANK_ITEMS:,}")


def _matching_rows(
    table: TextTable, ids: list[str], where: str, decimal: str | None, more: AttributeFile | None
) -> list[int]:
    """Find the rows that meet a condition on their columns, their id or `more` attributes."""
    columns: dict[str, Sequence[str]] = {"id": ids, **(more.columns(ids) if more else {})}
    columns |= {name.lower(): table.column(at) for at, name in enumerate(table.names) if name}
    columns = {name: with_decimal_mark(cells, decimal) for name, cells in columns.items()}
    try:
        condition = parse_condition(normalised(where))
        rows = np.flatnonzero(
            condition.matches(columns | for_rules(columns, [condition.comparisons]))
        )
    except CutscoreError as error:
        raise CutscoreError(
            f"{table.source}: in the condition {where!r:.200}: ", error.message
        ) from None
    if not len(rows):
        raise CutscoreError(f"{table.source}: no row meets the condition {where!r:.200}")
    return list(map(int, rows))


def _merge_repeats(attributes: Attributes, ids: list[str]) -> Attributes:
    """Give each id one value of each attribute. Those that differ are joined by semicolons."""
    merged = {}
    for name, values in attributes.items():
        found: dict[str, dict[str, str]] = {item: {} for item in ids}
        for item, value in zip(ids, values, strict=True):
            if value:
                found[item].setdefault(value.casefold(), value)
        merged[name] = tuple(";".join(distinct.values()) for distinct in found.values())
    return merged


def _find_scaling_column(table: TextTable) -> int | None:
    """Find the column that states D. One with a vaguer name does so if it holds 1.7."""
    has_difficulty = any(role_of(name) in ("b", "b1") for name in table.names)
    for at, name in enumerate(map(plain_name, table.names)):
        if table.names[at].lower().endswith(ATTRIBUTE_SUFFIX):
            continue
        if name in SCALING_NAMES:
            return at
        if has_difficulty and re.search("^d$|scal|metric|constant", name):
            texts = (text for text in set(table.column(at)) if not is_missing(text))
            values = set(map(parse_number, texts)) - {1}
            if values and all(_agree(value or 0, NORMAL_D) for value in values):
                return at
    return None


def _given_scaling(source: BankSource, place: str) -> float:
    """Give the D of the settings, which must have one."""
    if source.D is None:
        raise CutscoreError(
            f"{place}: D is required, since a guess would change every decision. Set ",
            Setting("bank.D", 1),
            " for the logistic metric, or ",
            Setting("bank.D", 1.702),
            " for the normal",
        )
    return float(source.D)


def _settle_scaling(
    source: BankSource, layout: Layout, table: TextTable, column: int | None
) -> tuple[float, str]:
    """Give D, and a note on whose word it is. `column` states it, if any does."""
    if column is not None and (stated := _stated(table, column)):
        name = table.names[column]
        fixed, why = stated, f"as the column {name} states it"
        cause = f"the column {name} states D = {stated:g}"
        otherwise = ("if that column is something else, set ", Setting("keep", (name,)))
    elif layout.D:
        fixed, why = layout.D, f"as {layout.title} fixes it"
        cause = f"this is {layout.title}'s layout, which fixes D = {layout.D:g}"
        otherwise = ("if another program wrote the file, set ", PLAIN_TABLE)
    else:
        D = _given_scaling(source, table.source)
        return D, f"D = {D:g}, as given."
    if source.D and not _agree(source.D, fixed):
        raise CutscoreError(
            f"{table.source}: {cause}, but D is {source.D:g}. Leave D out or, ", otherwise
        )
    D = float(source.D or fixed)
    return D, f"D = {D:g}, {why if fixed == D else 'as given'}."


def _stated(table: TextTable, at: int) -> float | None:
    texts = sorted(text for text in set(table.column(at)) if not is_missing(text))
    values = {parse_number(text) or 0 for text in texts}
    if len(values) > 1 or min(values, default=1) <= 0:
        raise CutscoreError(
            f"{table.source}, column {table.names[at]}: a bank has one D above 0, but this holds "
            f"{', '.join(texts):.100}; multiply each a by its D, and set every D to 1"
        )
    return values.pop() if values else None


def _agree(one: float, other: float) -> bool:
    """Tell whether two values of D are the same. 1.7 is 1.702 rounded."""
    return one == other or all(isclose(D, NORMAL_D, abs_tol=0.0025) for D in (one, other))
