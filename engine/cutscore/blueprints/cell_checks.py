"""Put the cells that new rules read in stored form, and refuse any that they could misread."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise

from cutscore.blueprints.conditions import (
    LOGICAL,
    NONE,
    ORDERS,
    Comparison,
    find_column,
    parse_condition,
)
from cutscore_schemas import cells
from cutscore_schemas.design.blueprint import BlueprintRule
from cutscore_schemas.errors import CutscoreError, Message, Setting, refuse

# The operators of whatever reads a column without comparing it. A rule's key stands for itself.
SETS, EACH, ORDER = "sets", "each", "order"

Asked = Sequence[tuple[str, Sequence[Comparison]]]  # each rule's name, and what it asks
Doubts = Iterator[tuple[str, str, Message]]  # a rule's name, a cell, and the words about it


def asked_by(rule: BlueprintRule) -> list[Comparison]:
    """List all that a rule asks of the columns."""
    named = {key: getattr(rule, key) for key in (EACH, ORDER, "sum", "mean")}
    asked = [Comparison(column, key) for key, column in named.items() if column]
    with suppress(CutscoreError):  # which the design will report under the rule's name
        asked += parse_condition(rule.condition).comparisons if rule.condition else ()
    return asked


def for_rules(
    columns: Mapping[str, Sequence[str]], rules: Asked, doubts_points: bool = False
) -> dict[str, tuple[str, ...]]:
    """Give each column that some rule reads, with its cells in stored form.

    A word such as `None` may be a category or the lack of one. Asked for by name, as in
    `calculator == "None"`, it is a value, and otherwise none. A refusal names the row by its `id`.
    Where commas start decimals, one `doubts_points`: 1.480 may then be 1480.
    """
    by_column: dict[str, dict[str, list[Comparison]]] = {}
    for rule, comparisons in rules:
        for comparison in comparisons:
            with suppress(CutscoreError):  # which is raised when the rule is put to the table
                name = find_column(comparison.column, list(columns))
                by_column.setdefault(name, {}).setdefault(rule, []).append(comparison)
    stored, faults = {}, list[Message]()
    for name, own in by_column.items():
        column, doubts = columns[name], dict[str, tuple[str, Message]]()
        texts = [] if name.casefold() == "id" else sorted(set(column))  # an id is only a name
        respelt = _respelt(texts, [each for asked in own.values() for each in asked])
        stored[name] = tuple(respelt.get(text, text) for text in column)
        unclear = _unclear(respelt, own, "" if doubts_points else ".")
        for found in (unclear, _lists(texts, own), _misranked(stored[name], own)):
            doubts |= {cell: (rule, doubt) for rule, cell, doubt in found}
        ids = dict(zip(column[::-1], columns.get("id", ())[::-1], strict=False))
        for cell, (rule, doubt) in doubts.items():
            place = f"{rule}: " * bool(rule) + (f"for {ids[cell]}, " if cell in ids else "")
            faults.append((f"{place}the column {name} holds ", doubt))
    refuse(faults)
    return stored


def _needs_number(asked: Comparison) -> bool:
    return asked.operator in (ORDER, "sum", "mean") or float in map(type, asked.values)


def _respelt(texts: Iterable[str], asked: list[Comparison]) -> dict[str, str]:
    """Map each text that no rule names to its stored form."""
    values = {value for comparison in asked for value in comparison.values}
    truths = cells.TRUTH_VALUES.keys() - LOGICAL if values & {0.0, 1.0} else set()
    as_number = any(map(_needs_number, asked))
    return {
        text: str(cells.TRUTH_VALUES[text.lower()])
        if text.lower() in truths
        else cells.in_stored_form(text, as_number)
        for text in texts
        if text.casefold() not in values
    }


def _unclear(
    respelt: Mapping[str, str], rules: Mapping[str, list[Comparison]], usual: str
) -> Doubts:
    """Doubt the first cell of each kind whose meaning is not plain, for each rule that it sways."""
    grouped = cells.unclear_thousands(respelt, usual)
    error = next(filter(cells.is_error, respelt), None)
    nones = [text for text, cell in respelt.items() if not cell and text.casefold() not in NONE]
    others = (text for text, cell in respelt.items() if cell.lower() not in (*LOGICAL, *NONE))
    words = [text for text in others if cells.parse_number(respelt[text]) is None]
    for rule, asked in ((rule, each) for rule, own in rules.items() for each in own):
        if grouped and _needs_number(asked):
            mark, other = ",." if "," in grouped else ".,"
            thousands, decimals = (Setting("bank.decimal", one) for one in (other, mark))
            question = f"{grouped!r}. If that is {grouped.replace(mark, '')}, set "
            yield rule, grouped, (question, thousands, "; if not, ", decimals)
        if error:
            yield rule, error, f"a spreadsheet's error, {error}; mend its formula"
        if words and LOGICAL.keys() & map(str.lower, asked.typed):
            yield rule, words[0], f"{words[0]!r:.40}, which is neither TRUE nor FALSE"
        takes_any = asked.operator in (EACH, ORDER) or (asked.operator == "==" and asked.is_negated)
        if nones and (takes_any or (asked.operator in ORDERS and not _needs_number(asked))):
            advice = (
                "If it is, name it in a condition or rename it; if not, leave those cells blank"
            )
            yield rule, nones[0], f"{nones[0]!r}, which may or may not be a value. {advice}"


def _lists(texts: list[str], rules: Mapping[str, list[Comparison]]) -> Doubts:
    """Doubt each cell, such as `law; tax`, that holds among others a value that a rule seeks.

    A rule that groups the rows by their cells seeks whatever another cell holds alone.
    """
    distinct = set(map(str.casefold, texts))
    lists = {t: parts for t in texts if (parts := cells.values_in(t)) - {t.casefold()}}
    pairs = {text: frozenset(text.split(",")) for text in texts if "," in text}
    if all(parts <= distinct for parts in pairs.values()):  # 3,4 is no decimal beside only 3 and 4
        lists |= pairs
    for rule, own in rules.items() if lists else ():
        named = {value for asked in own if asked.operator not in ORDERS for value in asked.values}
        sought = {cells.values_in(cells.cell_text(value)) for value in named} - {frozenset[str]()}
        groups = any(asked.operator in (SETS, EACH, ORDER) for asked in own)
        near = frozenset[str]().union(*sought)
        for cell, parts in lists.items():
            is_sought = not near.isdisjoint(parts) and any(map(parts.issuperset, sought))
            is_group = groups and (any if {*cell} & {*";|"} else all)(p in distinct for p in parts)
            if cell.casefold() not in named and (is_sought or is_group):
                advice = "Keep one plain value in each cell, or name that whole cell too"
                advice += ": with %in% to take it, or with != to leave it" * bool(own[-1].typed)
                yield rule, cell, f"{cell!r:.80}, which would count as a value of its own. {advice}"


def _misranked(column: Sequence[str], rules: Mapping[str, list[Comparison]]) -> Doubts:
    """Doubt numbers that would be ranked as texts, and codes that would be as numbers."""
    numbers = {t: cells.parse_number(t) for t in sorted(set(column)) if t.casefold() not in NONE}
    texts = [text for text, number in numbers.items() if number is None]
    known = [(number, text) for text, number in numbers.items() if number is not None]
    for rule, own in rules.items():
        operators = {asked.operator for asked in own}
        for (a, first), (b, then) in pairwise(known) if texts and ORDER in operators else ():
            if a > b:
                fault = f"so {first} would come before {then}, as texts do. Give it a number"
                yield rule, texts[0], f"{texts[0]!r:.40}, {fault}"
        for (a, one), (b, other) in pairwise(sorted(known)) if EACH in operators else ():
            if a == b and a % 1 and not texts and not any({one, other} & {*c.values} for c in own):
                advice = f'Spell them alike; or leave one out with != "{other}", for another rule'
                yield rule, one, f"{one} and {other}, which would count as one number. {advice}"
