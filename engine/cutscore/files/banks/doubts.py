"""What a bank's table leaves open, as questions that a setting answers.

A misnamed column would otherwise become an attribute, and a default be used in its place. Nothing
is asked that chance would bring about in a clean bank.
"""

import re
from collections.abc import Iterator, Sequence
from math import exp, lgamma, log

from cutscore.files.banks.attributes import (
    Attributes,
    could_be_parameter,
    is_known_attribute,
    names_top_score,
)
from cutscore.files.banks.columns import (
    NO_PARAMETER,
    Columns,
    is_row_names,
    own_role,
    plain_name,
    role_of,
    words_of,
)
from cutscore.files.banks.items import PLAIN_TABLE, POLYTOMOUS, RATING_SCALES, Item, known_model
from cutscore.files.banks.layouts import Layout
from cutscore.files.table import names_statistic
from cutscore_schemas.cells import is_missing, parse_number, split_list
from cutscore_schemas.errors import Message, Setting, joined, some_of

LONGEST_USUAL_ID = 60  # longer texts are the questions themselves
FEWEST_P_VALUES = 5  # fewer real difficulties may well lie from 0 to 1
NINES = (9, 9.9, 9.99, 9.999, 99, 99.9, 99.99)  # written, ±, for a step that an item lacks
RARE = 1e-5  # the chance, at most, that a clean bank has so many last steps of 0

# These may mean something else, such as Cronbach's alpha, so they are never taken unasked.
_LOOKALIKES = {"alpha": "a", "α": "a", "gamma": "c", "γ": "c", "chance": "c", "lower": "c"}
_ROLES = ("a", "b", "c", "u", "b1", "tau1", "d1", "par1")
_REAL = Setting("padding", "none")

Unknown = dict[str, list[str]]  # the cells of each column that nothing accounts for


def about_roles(seen: Columns, layout: Layout) -> Iterator[Message]:
    """Ask about columns that are named as parameters, but may be something else."""
    table, roles, source = seen.table, seen.roles, seen.source
    for role, at in roles.items():
        name, unused = table.names[at], Setting(f"columns.{role}", "")
        is_assumed = role in ("c", "d") and not source.layout and role not in source.columns
        otherwise = "" if layout.key == "table" else ("; or set ", PLAIN_TABLE)
        if role in source.columns and (own_role(name, layout.own) or role) != role:
            cause = f"this is {layout.title}'s layout, where {layout.meaning}. Leave out "
            yield cause, Setting(f"columns.{role}", name), otherwise
        elif layout.has_use_for(role):
            if is_assumed and seen.is_intercept(role):
                yield (
                    f"column {name} is −a·b for every item. If it is the intercept, set ",
                    Setting("layout", "irtpro") if role == "c" else unused,
                    ("; if it is an asymptote, ", Setting("layout", layout.key)),
                )
        elif any(seen.numbers(role)):
            cause = f"looks like a parameter, but has no meaning in {layout.title}"
            if re.fullmatch(r"a\d+", role):
                cause = "is a slope on a further dimension, and only one dimension is supported"
            yield f"column {name} {cause}. If it is no parameter, set ", unused, otherwise


def about_parameters(seen: Columns, layout: Layout, unknown: Unknown) -> Iterator[Message]:
    """Ask about columns of decimals that could be parameters, and one that names models."""
    settled = {*seen.roles, *seen.source.columns}
    doubted = {
        name: _role_in(name)
        for name, cells in unknown.items()
        if could_be_parameter(name, cells) and not layout.has_statistics
        if seen.source.columns.get(role_of(name) or _role_in(name)) != ""
    }
    absent = {role for role in "acu" if layout.has_use_for(role)} - settled
    is_telling = any(
        role or _is_telling(name, unknown[name], absent) for name, role in doubted.items()
    )
    doubted = doubted if is_telling or _leaves_room(seen, absent) else {}
    for name, cells in unknown.items() if seen.has_series and "model" not in settled else ():
        if any(known_model(text) in POLYTOMOUS for text in set(cells)):
            doubted[name] = "model"
    if doubted:
        roles = [f"{role}…" if role[1:] else role for role in _ROLES if layout.has_use_for(role)]
        named = [Setting(f"columns.{role}", name) for name, role in doubted.items() if role]
        likeliest = "a" if "a" in absent and seen.has_difficulty else "ROLE"
        keep = Setting("keep", (*(seen.source.keep or ()), *doubted))
        yield (
            f"no use is known for {some_of(list(map(repr, doubted)))}. Give any parameter its ",
            f"role ({', '.join(roles)}), as in ",
            joined(" and ", named) or Setting(f"columns.{likeliest}", next(iter(doubted))),
            (", and keep any attribute, as in ", keep),
        )


def _role_in(name: str) -> str:
    """Give the parameter that a name such as bLinked, slope_2024 or alpha speaks of, if any."""
    words = [name, *words_of(re.sub("(?<=[a-z])(?=[A-Z])", " ", name))]
    roles = (_LOOKALIKES.get(word) or role_of(word) for word in words)
    return next((role for role in roles if role in ("a", "b", "c", "u")), "")


def _leaves_room(seen: Columns, absent: set[str]) -> bool:
    """Tell whether the user named a parameter, thresholds may go on, or a or c is a default."""
    source = seen.source
    models = {known_model(name) or "" for name in set(seen.cells("model"))} or {""}
    return (
        any(name for role, name in source.columns.items() if role not in NO_PARAMETER)
        or seen.has_series
        or bool({*models, source.model} & {*POLYTOMOUS, *RATING_SCALES})
        or not seen.roles.keys() & {"b", "d"}
        or ("a" in absent and models != {"1PL"})
        or ("c" in absent and not models <= {"1PL", "2PL"})
    )


def _is_telling(name: str, cells: list[str], absent: set[str]) -> bool:
    """Tell whether a column is like an upper asymptote, or a step that only some items have."""
    numbers = [number for number in map(parse_number, set(cells)) if number is not None]
    is_upper = "slip" in name.lower() or all(0.5 < number <= 1 for number in numbers)
    is_step = min(numbers, default=0) < 0 and any(map(is_missing, cells))
    return is_step or bool(re.search(r"\d", name)) or (is_upper and "u" in absent)


def about_ids(seen: Columns, ids: list[str], unknown: Unknown) -> Iterator[Message]:
    """Ask about a column that tells the items apart, where they would go by their row numbers."""
    name = seen.name("id")
    is_counter = is_row_names(name) or plain_name(name) in ("number", "no", "entry", "num")
    if "id" in seen.source.columns or not (is_counter and all(map(str.isdigit, ids))):
        return
    parameters = [seen.cells(role) for role in seen.roles if role not in NO_PARAMETER]
    for other, cells in unknown.items():
        items = len(set(zip(cells, *parameters, strict=True)))  # rows may repeat an item
        is_short = max(map(len, cells)) <= LONGEST_USUAL_ID and plain_name(other) != "question"
        is_other = is_known_attribute(other) or could_be_parameter(other, cells) or cells == ids
        if len(set(cells) - {""}) > max(0.9 * items, 1) and is_short and not is_other:
            yield (
                f"does the column {other!r} hold the items' ids? If so, set ",
                Setting("columns.id", other),
                ("; to go by their numbers instead, ", Setting("columns.id", name)),
            )


def about_last_row(seen: Columns) -> Iterator[Message]:
    """Ask about a last row named Mean whose cells are not the mean, as when items were added."""
    at, keep = seen.roles.get("id", 0), seen.source.keep or ()
    label, column = seen.table.cell(-1, at), seen.table.names[at] or "id"
    if names_statistic(label) and len(label) > 1 and label not in keep:
        others = f'`{column}` != "{label}"'
        yield (
            f"the last row, {label!r}, is not that summary of the others. To leave it out, set ",
            Setting("where", f"({where}) & {others}" if (where := seen.source.where) else others),
            ("; if it is an item, ", Setting("keep", (*keep, label))),
        )


def about_classical_statistics(seen: Columns) -> Iterator[Message]:
    """Ask about p-values, ratings and point-biserials, also named difficulty and discrimination."""
    a, b = ([n for n in seen.numbers(role) if n is not None] for role in "ab")
    if seen.roles.keys() - {"id", "a", "c"} != {"b"} or len(b) < FEWEST_P_VALUES or min(b) < 0:
        return
    are_proportions = len(set(b)) >= FEWEST_P_VALUES and max(*a, *b) <= 1
    are_levels = plain_name(seen.name("b")) != "b" and not any(n % 1 for n in b)
    if are_proportions or (not a and len(set(b)) > 1 and (min(b) >= 1 or are_levels)):
        yield (
            f"{seen.name('b')} runs from {min(b):g} to {max(b):g}, as a proportion correct or a "
            "rating may. Those cannot be used: run `cutscore calibrate` on the answers first. If "
            "these are IRT parameters, set ",
            PLAIN_TABLE,
        )


def about_enemies(attributes: Attributes, ids: list[str]) -> Iterator[Message]:
    """Ask about a column that lists other items, under a name such as exclusions."""
    for name, cells in attributes.items():
        if re.search("exclu|enem|conflict|incompatib", name) and "enemies" not in attributes:
            listed = ({*split_list(c), *c.split()} - {i} for i, c in zip(ids, cells, strict=True))
            if any(not item.isdigit() or int(item) > 1 for item in set().union(*listed) & {*ids}):
                yield (
                    f"does the column {name!r} list items that must not be given together? If so, ",
                    ("set ", Setting("columns.enemies", name)),
                    ("; if not, ", Setting("columns.enemies", "")),
                )


def about_top_scores(
    seen: Columns, items: Sequence[Item | None], unknown: Unknown
) -> Iterator[Message]:
    """Ask about an item whose stated top score is more than its thresholds allow."""
    for name in filter(names_top_score, unknown):
        for number, item, cell in zip(seen.table.numbers, items, unknown[name], strict=True):
            if item and (parse_number(cell) or 0) > len(item.b):
                yield (
                    f"row {number}: {name} is {cell}, but the parameters give scores from 0 to "
                    f"{len(item.b)}. If the item has more, give its thresholds in b1, b2, …, or "
                    "its model; if not, set ",
                    Setting("keep", (*(seen.source.keep or ()), name)),
                )
                break


def about_padding(
    seen: Columns, ids: list[str], items: Sequence[Item | None], notes: list[str]
) -> Iterator[Message]:
    """Ask about steps that may only fill the place of one that an item lacks.

    A real step may round to 0, so this takes more of them than rounding explains, or one that is
    out of order.
    """
    places = {name: at for at, name in enumerate(seen.table.names)}
    counts = seen.numbers("cats") or [None] * len(items)
    steps = {
        ids[row]: [seen.table.cell(row, places[name]) for name, _ in item.b if name in places]
        for row, item in enumerate(items)
        if item and len(item.b) > 1 and counts[row] is None
    }
    decimals = {re.split("[.,]|$", text)[1] for texts in steps.values() for text in texts}
    rounding = 10.0 ** -max(map(len, decimals), default=0)
    keeps_zeros = any(len(digits) > 1 and digits[-1] == "0" for digits in decimals)
    fallen = {
        name
        for name, item in zip(ids, items, strict=True)
        if item and item.model == "GRM" and item.b[-1].otherwise(0) <= item.b[-2:][0].otherwise(0)
    }
    lasts = {item: parse_number(texts[-1]) or 0 for item, texts in steps.items() if texts}
    for value in sorted({last for last in lasts.values() if last == 0 or abs(last) in NINES}):
        padded = [item for item, last in lasts.items() if last == value]
        count = sum(steps[item].count(steps[item][-1]) for item in padded)
        # How many in their columns lie near the value tells how many would be rounded to it.
        ends = {len(steps[item]) for item in padded}
        gaps = [abs(n - value) for i, n in lasts.items() if n != value and len(steps[i]) in ends]
        closest, close, around = (sum(gap <= reach for gap in gaps) for reach in (0.1, 0.5, 2))
        near = max(5 * (closest - 1), close, around / 4)
        is_typed = keeps_zeros and any(steps[item][-1] == "0" for item in padded)  # and not 0.00
        found = f"a last step of {value:g}, in {some_of(padded, 5)},"
        if is_typed or fallen & {*padded} or _is_rare(count, (near + (value == 0)) * rounding):
            advice = Setting("padding", value), "; if not, ", _REAL
            yield f"{found} may be padding. If it stands for no step, set ", advice
        else:
            notes.append(f"{found.replace('a', 'A', 1)} is read as a step, and not as padding.")
    if sum(len(texts) > 2 for texts in steps.values()) > 1:
        for role in sorted(seen.roles.keys() & {"b1", "tau1", "d1"}):
            if set(seen.numbers(role)) - {None} == {0}:
                yield (
                    f"column {seen.name(role)} is 0 for every item. If it only holds the place of ",
                    ("the lowest category, set ", Setting(f"columns.{role}", "")),
                    ("; if it is a step, ", _REAL),
                )


def _is_rare(count: int, expected: float) -> bool:
    """Tell whether a Poisson count is far above what is expected."""
    if not 0 < expected < count:
        return not expected
    return exp(count * log(expected) - expected - lgamma(count + 1)) < RARE
