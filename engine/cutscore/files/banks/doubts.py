"""What a bank's table leaves open, as questions that a setting answers.

A misnamed column would otherwise become an attribute, and a default be used in its place. Nothing
is asked that chance would bring about in a clean bank.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from math import exp, lgamma, log
from statistics import median

import numpy as np

from cutscore.files.banks.attributes import decimals_of, is_known_attribute, names_top_score
from cutscore.files.banks.columns import Columns, is_row_names, plain_name, role_of, words_of
from cutscore.files.banks.items import PLAIN_TABLE, POLYTOMOUS, Item, known_model
from cutscore.files.banks.layouts import Layout
from cutscore.files.table import names_statistic
from cutscore_schemas.cells import is_missing, parse_number, split_list
from cutscore_schemas.errors import Message, Setting, joined, some_of

LONGEST_USUAL_ID = 60  # longer texts are the questions themselves
FEWEST_PROPORTIONS = 10  # fewer real parameters may well all lie from 0 to 1
NINES = (9, 9.9, 9.99, 9.999, 99, 99.9, 99.99)  # written, ±, for a step that an item lacks
RARE = 1e-5  # the chance, at most, that a clean bank has so many last steps of 0

# These may mean something else, such as Cronbach's alpha, so they are never taken unasked.
_LOOKALIKES = {"alpha": "a", "α": "a", "gamma": "c", "γ": "c", "chance": "c", "lower": "c"}
_ROLES = ("a", "b", "c", "u", "b1", "tau1", "d1", "par1")
_REAL = Setting("padding", "none")

Cells = Mapping[str, Sequence[str]]  # of some columns, by name


def about_parameters(
    seen: Columns, layout: Layout, unknown: Cells, used: set[str]
) -> Iterator[Message]:
    """Ask about the columns whose name or values fit a parameter, and one that names models.

    One that a rule has `used` is an attribute, unless it is likely to be a parameter too.
    """
    source, settled = seen.source, {*seen.roles, *seen.source.columns}
    models = {known_model(name) or "" for name in set(seen.cells("model"))} or {""}
    most = max(int(model[0]) if model[:1].isdigit() else 4 for model in models)  # a 2PL has no c
    lacking = {role for role in "acu"[: most - 1] if layout.has_use_for(role)} - settled
    decimals = {name: found for name in unknown if (found := decimals_of(name, unknown[name]))}
    has_steps = (  # and then any number could be one more
        any(role[-1].isdigit() for role in seen.roles)
        or any(model and not model[0].isdigit() for model in (*models, source.model))
        or any(min(decimals[name]) < 0 and any(map(is_missing, unknown[name])) for name in decimals)
        or not seen.roles.keys() & {"b", "d"}
    )
    likely, doubted = dict[str, str](), []
    for name, values in () if layout.has_statistics else decimals.items():
        named, usual, top = _role_in(name), median(values), max(values)
        fits = {"a": 0.2 < usual < 10, "c": 0 <= usual <= 0.5 and top < 1}
        fits["u"] = (min(values) > 0.5 and top <= 1) or "slip" in name.lower()
        role = (
            named
            or _next_step(seen, name)
            or ("a" if "a" in lacking and fits["a"] and top > 1 else "")
        )
        could_be = has_steps or any(map(fits.get, lacking)) or re.search(r"(?<!\d)\d(?!\d)", name)
        is_declined = source.columns.get(role_of(name) or named) == ""
        if (role or (could_be and plain_name(name) not in used)) and not is_declined:
            doubted.append(name)
            likely.setdefault(role, name)
    for name, cells in unknown.items() if has_steps and "model" not in settled else ():
        if any(known_model(text) in POLYTOMOUS for text in set(cells)):
            doubted.append(likely.setdefault("model", name))
    if doubted:
        roles = [f"{role}…" if role[1:] else role for role in _ROLES if layout.has_use_for(role)]
        examples = [Setting(f"columns.{role}", name) for role, name in likely.items() if role]
        example = joined(" and ", examples) or Setting("columns.ROLE", doubted[0])
        give = f"give any parameter its role ({', '.join(roles)}), as in ", example
        keep = "keep any attribute, as in ", seen.keeping(*doubted)
        needs_role = examples or not seen.parameters - {"a"}
        remedies = joined(", and ", (give, keep) if needs_role else (keep, give))
        yield f"no use is known for {some_of(list(map(repr, doubted)))}; ", remedies


def _role_in(name: str) -> str:
    """Give the parameter that a name such as bLinked, slope_2024 or alpha speaks of, if any."""
    words = [name, *words_of(re.sub("(?<=[a-z])(?=[A-Z])", " ", name))]
    roles = (_LOOKALIKES.get(word) or role_of(word) for word in words)
    return next((role for role in roles if role in ("a", "b", "c", "u")), "")


def _next_step(seen: Columns, name: str) -> str:
    """Give b2 for the name Limit2, where Limit1 is b1."""
    firsts = {seen.name(role)[:-1]: role[:-1] for role in seen.roles if role.endswith("1")}
    return firsts[name[:-1]] + name[-1] if name[:-1] in firsts and name[-1].isdigit() else ""


def about_ids(seen: Columns, ids: list[str], unknown: Cells) -> Iterator[Message]:
    """Ask about a column that tells the items apart, where they would go by their row numbers."""
    name = seen.name("id")
    is_counter = is_row_names(name) or plain_name(name) in ("number", "no", "entry", "num")
    if "id" in seen.source.columns or not (is_counter and all(map(str.isdigit, ids))):
        return
    for other, cells in unknown.items():
        items = len(set(zip(cells, *map(seen.cells, seen.parameters), strict=True)))  # or repeats
        is_short = max(map(len, cells)) <= LONGEST_USUAL_ID and plain_name(other) != "question"
        is_other = is_known_attribute(other) or decimals_of(other, cells) or cells == ids
        if len(set(cells) - {""}) > max(0.9 * items, 1) and is_short and not is_other:
            question = f"does the column {other!r} hold the items' ids? If so, set "
            otherwise = "; to go by their numbers instead, ", Setting("columns.id", name)
            yield question, Setting("columns.id", other), otherwise


def about_enemies(
    seen: Columns, ids: list[str], attributes: Cells, used: set[str]
) -> Iterator[Message]:
    """Ask about a column that lists other items. Numbers do so by chance, unless its name says."""
    known, used = set(ids), used | set(map(plain_name, seen.source.keep or ()))
    is_settled = "enemies" in {*seen.source.columns, *attributes}
    for name, cells in () if is_settled else attributes.items():
        listed = {n for cell in set(cells) for n in split_list(cell) if not is_missing(n)}
        named = {word for n in listed for word in ([n] if n in known else n.split())}
        if re.search("exclu|enem|conflict|incompatib", name):
            is_list = bool(named & known - {"0", "1"})
        else:
            is_list = named <= known and any(len(n) > 1 and not n.isdigit() for n in named)
            is_list &= not any(map(str.__eq__, ids, cells))  # a passage may go by its first item
        if is_list and plain_name(name) not in used:
            question = f"does the column {name!r} list items that must not be given together? If "
            otherwise = "; if not, ", Setting("columns.enemies", "")
            yield question, "so, set ", Setting("columns.enemies", name), otherwise


def about_summaries(seen: Columns, ids: list[str]) -> Iterator[Message]:
    """Ask about a Mean that is not the mean, as when items were added, among ids with digits."""
    words, where = [name for name in ids if not re.search(r"\d", name)], seen.source.where
    labels = [word for word in words if word[1:] and word not in (seen.source.keep or ())]
    if labels and len(words) < len(ids) and all(map(names_statistic, words)):
        others = " & ".join([*([f"({where})"] if where else []), *(f'id != "{n}"' for n in labels)])
        cause = f"{some_of(labels)} is not that summary of the rows above it. To leave it out, set "
        yield cause, Setting("where", others), "; if it is an item, ", seen.keeping(*labels)


def about_classical_statistics(seen: Columns) -> Iterator[Message]:
    """Ask about p-values, ratings and point-biserials, also named difficulty and discrimination."""
    a, b = (values[np.isfinite(values)] for values in map(seen.numbers, "ab"))
    is_plain = seen.roles.keys() - {"id", "a", "c"} == {"b"} and not seen.source.layout
    if not is_plain or len(set(b)) < 2 or b.min() < 0:
        return
    are_many = len(b) + len(set(a)) >= FEWEST_PROPORTIONS
    are_levels = len(b) >= 5 and plain_name(seen.name("b")) != "b" and not (b % 1).any()
    are_ratings = not len(a) and (are_levels or b.min() >= (1 if are_many else 5))
    if are_ratings or (are_many and max(*a, *b) <= 1):
        yield (
            f"{seen.name('b')} runs from {b.min():g} to {b.max():g}, as a proportion correct or a "
            "rating may. Those cannot be used: run `cutscore calibrate` on the answers first. If "
            "these are IRT parameters, set ",
            PLAIN_TABLE,
        )


def about_top_scores(seen: Columns, items: Mapping[int, Item]) -> Iterator[Message]:
    """Ask about an item whose stated top score is more than its thresholds allow."""
    for name in filter(names_top_score, seen.unknown):
        tops = seen.table.columns[seen.unknown[name]].numbers()
        for row in [row for row, item in items.items() if tops[row] > len(item.b)][:1]:
            yield (
                f"row {seen.table.numbers[row]}: {name} is {tops[row]:g}, but the parameters give "
                f"scores from 0 to {len(items[row].b)}. If the item has more, give its thresholds "
                "in b1, b2, …, or its model; if not, set ",
                seen.keeping(name),
            )


def about_padding(
    seen: Columns, ids: list[str], items: Mapping[int, Item], notes: list[str]
) -> Iterator[Message]:
    """Ask about steps that may only fill the place of one that an item lacks.

    A real step may round to 0, so this takes more of them than rounding explains.
    """
    table, counts = seen.table, seen.numbers("cats")
    columns = dict(zip(table.names, table.columns, strict=True))
    steps = {
        ids[row]: [columns[name].cell(row) for name, _ in item.b if name in columns]
        for row, item in items.items()
        if len(item.b) > 1 and np.isnan(counts[row])
    }
    decimals = {re.split("[.,]|$", text)[1] for texts in steps.values() for text in texts}
    rounding = 10.0 ** -max(map(len, decimals), default=0)
    keeps_zeros = any(len(digits) > 1 and digits[-1] == "0" for digits in decimals)
    lasts = {item: parse_number(texts[-1]) or 0 for item, texts in steps.items() if texts}
    for value in sorted({last for last in lasts.values() if last == 0 or abs(last) in NINES}):
        padded = [item for item, last in lasts.items() if last == value]
        count = sum(steps[item].count(steps[item][-1]) for item in padded)
        # How many in their columns lie near the value tells how many would be rounded to it.
        ends = {len(steps[item]) for item in padded}
        gaps = [abs(n - value) for i, n in lasts.items() if n != value and len(steps[i]) in ends]
        closest, close, around = (sum(gap <= reach for gap in gaps) for reach in (0.1, 0.5, 2))
        mean = rounding * (max(5 * (closest - 1), close, around / 4) + (value == 0))
        chance = mean and exp(count * log(mean) - mean - lgamma(count + 1))  # Poisson's
        is_typed = keeps_zeros and any(steps[item][-1] == "0" for item in padded)  # and not 0.00
        found = f"last step of {value:g}, in {some_of(padded, 5)},"
        is_common = count > max(1, len(lasts) / 3)  # in a bank too small for chance to be judged
        if is_typed or is_common or (count > mean and chance < RARE):
            advice = Setting("padding", value), "; if not, ", _REAL
            yield f"a {found} may be padding. If it stands for no step, set ", advice
        else:
            notes.append(f"A {found} is read as a step, and not as padding.")
    has_several = sum(len(texts) > 2 for texts in steps.values()) > 1
    for role in sorted(seen.roles.keys() & {"b1", "tau1", "d1"}) if has_several else ():
        if set(map(parse_number, seen.cells(role))) - {None} == {0}:
            yield (
                f"column {seen.name(role)} is 0 for every item. If it only holds the place of the ",
                ("lowest category, set ", Setting(f"columns.{role}", ""), "; if not, ", _REAL),
            )
