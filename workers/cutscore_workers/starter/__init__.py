"""A first design and study for a user's bank, with the schemas that editors complete them from.

It suggests limits on length, an exposure cap and a blueprint that suit the bank.
"""

import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.resources import files
from math import ceil, floor
from pathlib import Path
from string import Template
from textwrap import fill
from typing import Any

from cutscore.blueprints.pool import make_pool
from cutscore.files.banks.columns import plain_name
from cutscore.studies.standard_setting import StandardSetting
from cutscore_schemas.batches import batched
from cutscore_schemas.cells import is_missing
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.design.bank_source import BankSource
from cutscore_schemas.design.constraints import Content
from cutscore_schemas.design.estimation import Prior
from cutscore_schemas.design.stopping import ENOUGH_ITEMS
from cutscore_schemas.json_schema import json_schema

USUAL_MAX_ITEMS = 100
LOWEST_CAP, CAP_ROOM = 0.2, 1.2  # a cap leaves room to choose, even in the longest tests
LEEWAY, MOST_VALUES = 0.25, 20  # of an area's share; a column with more values is no area
IDS_IN_ROW = 8

UNSET = "On the θ scale. `cutscore bank` converts a pass mark or Angoff ratings to it."
VARIANTS = Template("""\
"selection.at" = ["cutscore", "estimate"]
"stopping.delta" = [0.1, 0.2]
# To compare stopping rules, vary the whole section instead of stopping.delta:
# stopping = [
#     { method = "sprt", delta = 0.2, min_items = $min_items, max_items = $max_items },
#     { method = "aci", confidence = 0.95, max_items = $max_items },
# ]""")

# Columns' plain names, the likeliest first.
AREAS = (
    "content",
    "contentarea",
    "area",
    "domain",
    "subdomain",
    "topic",
    "subject",
    "standard",
    "group",
)
FORMATS = ("format", "type")
SETS = ("stid", "passage", "passageid", "stimulus", "stimulusid", "testlet", "case", "caseid")


def starter_files(
    source: BankSource,
    bank: Bank,
    standard: StandardSetting,
    folder: Path,
    calibration_n: int | None,
) -> dict[str, str]:
    """Give each file's name and text, for writing into `folder`."""
    settings = source.model_copy(update={"D": bank.D}).model_dump(exclude_defaults=True)
    for key in source.files:
        # Both ends are resolved, since `..` leads elsewhere from a linked folder.
        path = Path(settings[key])
        relative = os.path.relpath(path.parent.resolve() / path.name, folder.resolve())
        settings[key] = Path(relative).as_posix()
    settings |= {f"columns.{role}": name for role, name in settings.pop("columns", {}).items()}
    shortest, longest = lengths(bank)
    name, grid = Path(source.file or "").stem[:100], _grid(bank, standard.form)
    values = {
        "name": _toml(name),
        "title": _toml(
            f"{name} beside the old form" if "stages" in grid else f"Variants of {name}"
        ),
        "cutscores": _toml(standard.cutscores or [0.0]),
        "origin": _comment(" ".join(standard.account) or UNSET),
        "population": _population(standard.population),
        "grid": grid,
        "bank": "\n".join(f"{key} = {_toml(value)}" for key, value in settings.items()),
        "min_items": shortest,
        "max_items": longest,
        "exposure": _exposure(bank),
        "blueprint": _blueprint(bank, standard.form),
        "calibration_n": f"calibration_n = {calibration_n}"
        if calibration_n
        else "# calibration_n = 500",
    }
    return {
        **{
            name: Template((files(__name__) / name).read_text("utf-8")).substitute(values)
            for name in ("exam.toml", "study.toml")
        },
        **{f"{kind}.schema.json": json_schema(kind) for kind in ("design", "study")},
    }


def _population(found: Prior | None) -> str:
    if found is None:
        return "# mean = 0  # and sd = 1, of the normal population that they are drawn from"
    return f"mean = {found.mean}  # as of those who sat the old form\nsd = {found.sd}"


def _grid(bank: Bank, form: Sequence[str]) -> str:
    """Set the design beside the old form or, if there is none, vary its aim and its margin."""
    shortest, longest = lengths(bank)
    variants = VARIANTS.substitute(min_items=shortest, max_items=longest)
    if not form:
        return variants
    rows, enemies = {bank.index[item] for item in form}, make_pool(bank, Content(), None).enemies
    if any(rows.intersection(enemies.get(row, ())) for row in rows):
        return f"# The old form is left out, since some of its items are enemies.\n{variants}"
    items = "\n".join(f"    {', '.join(map(_toml, row))}," for row in batched(form, IDS_IN_ROW))
    return (
        "# Cell 1 is the adaptive design. Cell 2 is the old form, scored by pattern.\n"
        f"stages = [{{}}, {{ form = [\n{items}\n] }}]"
    )


def _comment(text: str) -> str:
    return fill(text, 100, initial_indent="# ", subsequent_indent="# ", break_on_hyphens=False)


def _exposure(bank: Bank) -> str:
    if (cap := exposure_cap(bank)) is None:
        return "# The bank is too small for [exposure], so every examinee may see the same items."
    return (
        '[exposure]\nmethod = "priced"  # saves the best items for close decisions\n'
        f"max_rate = {cap}  # the most of the examinees who are given any one item\n"
        "# population = { mean = 0, sd = 1 }  # whom prices are set for, if not the prior"
    )


def _blueprint(bank: Bank, form: Sequence[str]) -> str:
    rules = [
        f"    {{ where = {_condition(rule['where'])}, percent = {rule['percent']} }},"
        for rule in blueprint_rules(bank, form)
    ]
    lines = ["# With a column for each item's area or format, a [blueprint] can balance them."]
    if rules:
        advice = "# These follow the bank's own shares. Put your test specification in their place."
        lines = ["[blueprint]", advice, "rules = [", *rules, "]"]
    if column := filled_attribute(bank, SETS):
        lines += ["", "# To give each passage's items together:", "# [sets]"]
        lines += [f"# attribute = {_toml(column)}", "# size = [3, 6]"]
    return "\n".join(lines)


def _condition(text: str) -> str:
    return f"'{text}'" if "'" not in text and text.isprintable() else _toml(text)


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)  # the two agree on all that a bank needs


def lengths(bank: Bank) -> tuple[int, int]:
    """Give the least and the greatest length. A test takes at most a third of all but a tiny bank.

    Any longer, and the cap that it needs would let a guesser foresee its first items.
    """
    longest = min(USUAL_MAX_ITEMS, max(len(bank) // 3, min(len(bank), ENOUGH_ITEMS)))
    with suppress(ValueError):  # an unknown enemy, which loading the design reports
        longest = min(longest, make_pool(bank, Content(), None).most_without_enemies)
    return min(ENOUGH_ITEMS, longest), longest


def exposure_cap(bank: Bank) -> float | None:
    """Give a cap that would hold if every test ran to its end, unless the bank is too small."""
    cap = max(ceil(20 * CAP_ROOM * lengths(bank)[1] / len(bank)) / 20, LOWEST_CAP)
    return cap if cap < 1 else None


def blueprint_rules(bank: Bank, form: Sequence[str] = ()) -> Iterator[dict[str, Any]]:
    """Yield rules that keep each area and each item format near its share of the bank.

    They allow the shares of an old `form` too, so that a study can give it under the same rules.
    """
    for names in (AREAS, FORMATS):
        column = filled_attribute(bank, names)
        if column is None or "`" in column:
            continue
        cells = bank.attributes[column]
        spellings = {cell.casefold(): cell for cell in reversed(cells)}  # conditions ignore case
        counts = Counter(spellings[cell.casefold()] for cell in cells if cell)
        on_form = Counter(cells[bank.index[item]].casefold() for item in form)
        for value, count in sorted(counts.items()) if 1 < len(counts) <= MOST_VALUES else ():
            share, quote = 100 * count / len(bank), "'" if '"' in value else '"'
            name = column if column.isidentifier() else f"`{column}`"
            shares = [share * (1 - LEEWAY), min(share * (1 + LEEWAY), 100)]
            shares += [100 * on_form[value.casefold()] / len(form)] if form else []
            percent = [floor(min(shares)), ceil(max(shares))]
            if quote not in value:
                yield {"where": f"{name} == {quote}{value}{quote}", "percent": percent}


def filled_attribute(bank: Bank, names: Sequence[str]) -> str | None:
    """Find the first of these columns that the bank has and fills in."""
    filled = {
        plain_name(name): name
        for name, cells in bank.attributes.items()
        if not all(map(is_missing, cells))
    }
    return next((filled[name] for name in names if name in filled), None)
