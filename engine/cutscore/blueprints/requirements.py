"""A blueprint's rules put to a bank: its sets, and what each rule is about and allows."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import ceil, floor
from typing import Self

import numpy as np

from cutscore.blueprints.conditions import ORDERS, Columns, Comparison, find_column, parse_condition
from cutscore.blueprints.pool import NO_AREA, Pool
from cutscore_schemas.arrays import Flags, Floats, Ints
from cutscore_schemas.cells import STORED_NONE
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.design.blueprint import Blueprint, BlueprintRule, Sets
from cutscore_schemas.errors import CutscoreError, Message, refuse, some_of

NO_SET = -1
MAX_SET_ITEMS = 200
MAX_REQUIREMENTS = 20_000  # counting one for each value of an `each`
MAX_MATCHES = 5_000_000  # of an item with a requirement
MAX_ENEMY_PAIRS = 100_000
MAX_WORK = 2 * 10**8  # comparisons × items
UNORDERED = -1


@dataclass(frozen=True, eq=False)
class ItemSets:
    """Sets are numbered in the order in which the bank first names them."""

    names: tuple[str, ...]
    of_item: Ints  # [item of the pool]; NO_SET for one that stands alone
    columns: Columns  # [set]: the sets' own table, and what a set's items all have in common
    uneven: Mapping[str, str]  # the bank's other columns, each with a set whose items differ in it

    @classmethod
    def read(cls, bank: Bank, items: int, sets: Sets | None) -> Self:
        """Find the sets of a pool of so many `items`, whose first are those of the bank."""
        of_item = np.full(items, NO_SET)
        if sets is None:
            return cls((), of_item, Columns({}), {})
        cells = bank.attributes[_column(sets.attribute, list(bank.attributes), "sets.attribute")]
        members: dict[str, list[int]] = {}
        for item, name in enumerate(cells):
            if name not in STORED_NONE:
                members.setdefault(name, []).append(item)
        for number, (name, some) in enumerate(members.items()):
            if len(some) > MAX_SET_ITEMS:
                raise ValueError(
                    f"sets.attribute: {name!r:.60} has {len(some):,} items, but a set has at most "
                    f"{MAX_SET_ITEMS}; leave the cell blank for an item that stands alone"
                )
            of_item[some] = number
        names, shared, uneven = tuple(members), {}, {}
        for key, column in bank.attributes.items():
            odd = [name for name, some in members.items() if len({column[i] for i in some}) > 1]
            if odd:
                uneven[key] = odd[0]
            else:
                shared[key] = tuple(column[some[0]] for some in members.values())
        table = Columns({"id": names} | shared | _own_columns(sets, names))
        return cls(names, of_item, table, {k: uneven[k] for k in uneven.keys() - table.keys()})


def _own_columns(sets: Sets, names: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
    if isinstance(table := sets.attributes or {}, str):
        raise ValueError("sets.attributes: no file can be named here; give each column's cells")
    if not table:
        return {}
    if len(set(map(len, table.values()))) > 1:
        raise ValueError("sets.attributes: the columns differ in length")
    has_own_name = sets.attribute.casefold() in map(str.casefold, table)
    key = "id" if "id" in map(str.casefold, table) and not has_own_name else sets.attribute
    ids = table[_column(key, list(table), "sets.attributes")]
    refuse([f"sets.attributes: {fault}" for fault in unmatched_sets(ids, names)])
    rows = {name: row for row, name in enumerate(ids)}
    return {key.lower(): tuple(cells[rows[n]] for n in names) for key, cells in table.items()}


def unmatched_sets(ids: Sequence[str], names: Iterable[str]) -> Iterator[str]:
    """Word the faults of a table of sets whose rows, `ids`, do not hold each of `names` once."""
    counts = Counter(filter(None, ids))
    if repeated := [f"{name!r:.60}" for name in counts if counts[name] > 1]:
        yield f"the set {some_of(repeated)} is listed twice"
    if lacking := [f"{name!r:.60}" for name in dict.fromkeys(names) if name not in counts]:
        yield f"has no row for the set {some_of(lacking)}"


def _column(name: str, names: list[str], key: str) -> str:
    try:
        return find_column(name, names)
    except CutscoreError as error:
        raise ValueError(f"{key}: {error}") from None


@dataclass(frozen=True, eq=False)
class Requirement:
    """A range on one figure of a test. A rule is one of these, or with `each` several."""

    name: str
    kind: str  # "count", "percent", "sum", "mean" or "all_or_none"
    of_sets: bool
    members: Ints  # the items, or sets, that it is about
    low: float
    high: float
    values: Floats | None = None  # [member], for a sum or a mean


@dataclass(eq=False)
class Requirements:
    """All that a design asks of the scored items of each test."""

    sets: ItemSets
    offered: Flags  # [item]: it is scored, and no rule drops it from its set
    sizes: Ints  # [set] → the fewest and the most items to give from it
    ranks: Ints  # [item]: its place in the order of giving, or UNORDERED
    places: Ints  # [item]: a set lists its items in rising order of this, and then of the bank
    order_in_sets: str | None = None  # the name of the rule that gives those places
    order: str | None = None  # the name of the rule that gives the ranks
    is_sized: bool = False  # something says how many items to give from a set
    ranges: list[Requirement] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # on what their author may not have meant


def read_requirements(
    bank: Bank, pool: Pool, blueprint: Blueprint | None, sets: Sets | None
) -> Requirements:
    """Put a design's rules to its bank, or raise ValueError, naming each rule at fault."""
    if blueprint and blueprint.file:
        raise ValueError("blueprint.file: no file can be named here; give the rules themselves")
    reader = _Reader(bank, pool, sets)
    for name, rule in named_rules(blueprint):
        try:
            reader.add(rule, name)
        except CutscoreError as error:
            reader.faults.append(f"blueprint: {name}: {error}")
    return reader.finish()


def named_rules(blueprint: Blueprint | None) -> Iterator[tuple[str, BlueprintRule]]:
    """Yield each rule, after what messages and reports call it."""
    for number, rule in enumerate(blueprint.rules if blueprint else (), 1):
        yield f"{rule.name or f'rule {number}'} ({_describe(rule)})", rule


def _describe(rule: BlueprintRule) -> str:
    """Put a rule in a few words, such as `15 to 21% of items where area == "law"`."""
    things, condition = rule.of or "items", " ".join((rule.condition or "").split())
    condition = condition if len(condition) <= 70 else condition[:69] + "…"
    if rule.order:
        return f"{things} in order of {rule.order}"
    if not rule.bounds:
        verb = {"enemies": "at most one of", "all_or_none": "all or none of"}
        return f"{verb.get(rule.kind, rule.kind)} {things} where {condition}"
    amount = " to ".join(dict.fromkeys(f"{bound:g}" for bound in rule.bounds))
    start = {
        "count": f"{amount} {things}",
        "percent": f"{amount}% of {things}",
        "size": f"{amount} items from each set",
    }.get(rule.kind, f"{rule.kind} of {rule.sum or rule.mean} {amount} over {things}")
    return (
        start + f" where {condition}" * bool(condition) + f" for each {rule.each}" * bool(rule.each)
    )


class _Reader:
    """Gathers a blueprint's rules, one at a time, within the limits on their size."""

    def __init__(self, bank: Bank, pool: Pool, sets: Sets | None) -> None:
        self._pool, self._has_sets = pool, sets is not None
        self._items = Columns({**bank.attributes, "id": bank.ids})
        self._scored = np.asarray(pool.areas != NO_AREA)
        found = ItemSets.read(bank, len(pool.ids), sets)
        sizes = np.full((len(found.names), 2), -1)  # all of its items, unless something says
        if sets and sets.size:
            sizes[:] = sets.size
        ranks, places = np.full_like(pool.areas, UNORDERED), np.zeros_like(pool.areas)
        self._found = Requirements(found, self._scored.copy(), sizes, ranks, places)
        self._own_sizes = [column for column in ("lb", "ub") if column in found.columns]
        self._ranges = self._matches = self._work = 0
        self.faults = list[Message]()
        if sum(map(len, pool.enemies.values())) > 2 * MAX_ENEMY_PAIRS:
            raise ValueError(
                f"bank: a blueprint takes at most {MAX_ENEMY_PAIRS:,} pairs of enemies"
            )

    def add(self, rule: BlueprintRule, name: str) -> None:
        of_sets = bool(rule.of or rule.size)
        if of_sets and not self._has_sets:
            raise CutscoreError(
                'it is about sets; name their column, as in [sets] attribute = "stid"'
            )
        table = self._found.sets.columns if of_sets else self._items
        table = table.as_in_testdesign if rule.dialect else table
        members, doubts = self._matching(rule, table, of_sets)
        if rule.dialect and rule.mean and (rule.where or of_sets):
            doubts.append("it divides by the matches given, and TestDesign by the test's length")
        if rule.order:
            doubts += self._order(rule, name, table.column(rule.order).ranks)
        elif rule.size:
            self._resize(members, rule.size)
            if rule.dialect and self._own_sizes:
                self._own_sizes = []
                doubts.append("as in TestDesign, it takes the place of the sets' own LB and UB")
        else:
            if rule.exclude and not of_sets:
                self._found.offered[members] = False
            for suffix, some in _for_each(table, rule.each, members):
                self._require(_requirement(rule, name + suffix, table, some))
        self._found.notes += [f"{name}: {doubt}." for doubt in dict.fromkeys(doubts)]
        self._found.notes += [] if len(members) else [f"{name} matches nothing."]

    def finish(self) -> Requirements:
        found, pool = self._found, self._pool
        for area, share in enumerate(pool.shares if len(pool.shares) > 1 else ()):
            name, members = f"content.targets: {pool.area_names[area]}", pool.areas == area
            low, high = floor(share * 1e6 + 1e-6) / 1e4, ceil(share * 1e6 - 1e-6) / 1e4
            self._require(Requirement(name, "percent", False, np.flatnonzero(members), low, high))
        refuse(self.faults)
        of_item = found.sets.of_item
        offered = np.bincount(of_item[found.offered & (of_item != NO_SET)], None, len(found.sizes))
        for side, column in enumerate(("lb", "ub")):  # as TestDesign's table of passages has them
            if column in self._own_sizes:
                own = found.sets.columns.column(column).numbers.clip(0, len(of_item))
                found.sizes[~np.isnan(own), side] = own[~np.isnan(own)]
        found.is_sized = bool((found.sizes >= 0).any())
        low, high = np.where(found.sizes < 0, offered[:, None], found.sizes).T
        found.sizes = np.column_stack([np.maximum(low, 1), np.minimum(high, offered)])
        return found

    def _matching(
        self, rule: BlueprintRule, table: Columns, of_sets: bool
    ) -> tuple[Ints, list[str]]:
        """Return what a rule is about, and any doubts about its condition."""
        is_match, doubts = np.ones(len(table["id"]), bool), []
        condition = parse_condition(rule.condition) if rule.condition else None
        comparisons = condition.comparisons if condition else ()
        self._work += (1 + len(comparisons)) * len(is_match)
        if self._work > MAX_WORK:
            raise ValueError(f"blueprint: comparisons × items exceed the limit of {MAX_WORK:,}")
        for name in (rule.each, rule.sum, rule.mean, rule.order, *(c.column for c in comparisons)):
            if of_sets and name and (uneven := self._found.sets.uneven.get(name.lower())):
                raise CutscoreError(f"the items of {uneven} differ in {name}, so the set has none")
        if condition:
            is_match, doubts = condition.matches(table), [*condition.unmatched(table)]
        for comparison in comparisons if rule.dialect else ():
            doubts += _unlike_testdesign(comparison, table)
        is_scored = np.ones_like(is_match) if of_sets else self._scored[: len(is_match)]
        if rule.include and (is_match & ~is_scored).any():
            item = self._pool.ids[(is_match & ~is_scored).argmax()]
            raise CutscoreError(f"{item} is a pretest item, or its area has no share")
        return np.flatnonzero(is_match & is_scored), doubts

    def _require(self, requirement: Requirement) -> None:
        self._found.ranges.append(requirement)
        size, least = len(requirement.members), requirement.low
        if least > size and (
            requirement.kind == "count" or (requirement.kind != "mean" and not size)
        ):
            things = "sets" if requirement.of_sets else "scored items"
            self.faults.append(f"blueprint: {requirement.name} matches only {size} {things}")
        is_share_of_sets = requirement.of_sets and requirement.kind == "percent"
        self._matches += len(self._found.sizes if is_share_of_sets else requirement.members)
        self._ranges += len(requirement.members) if requirement.kind == "all_or_none" else 1
        if self._ranges > MAX_REQUIREMENTS or self._matches > MAX_MATCHES:
            raise ValueError(
                f"blueprint: {requirement.name}: a blueprint has at most {MAX_REQUIREMENTS:,} "
                f"ranges, which match at most {MAX_MATCHES:,} items in all"
            )

    def _resize(self, sets: Ints, size: tuple[int, int]) -> None:
        """Apply a rule on size. Where there are several, a set meets them all."""
        sizes = self._found.sizes
        sizes[sets[sizes[sets, 0] < 0]] = size
        sizes[sets, 0] = np.maximum(sizes[sets, 0], size[0])
        sizes[sets, 1] = np.minimum(sizes[sets, 1], size[1])

    def _order(self, rule: BlueprintRule, name: str, ranks: Ints) -> list[str]:
        """Apply a rule on order, and return any doubt about it."""
        found, of_item = self._found, self._found.sets.of_item
        in_sets, first = np.flatnonzero((of_item != NO_SET) & self._scored), dict[int, int]()
        items = () if rule.of else in_sets
        uneven = [i for i in items if first.setdefault(of_item[i], ranks[i]) != ranks[i]]
        if uneven and not rule.dialect:
            raise CutscoreError(
                f"the items of the set {found.sets.names[of_item[uneven[0]]]} differ in that "
                "column, but are given together"
            )
        if earlier := found.order_in_sets if uneven else found.order:
            raise CutscoreError(f"a test has one order, which {earlier} gives already")
        if uneven:
            found.order_in_sets = name
            found.places[:] = len(ranks)  # pretest items come last
            found.places[in_sets] = ranks[in_sets]
            return ["it orders the items within each set, and not the sets or the lone items"]
        found.order = name
        if rule.of:
            found.ranks[in_sets] = ranks[of_item[in_sets]]
        else:
            found.ranks[: len(ranks)] = ranks
        return []


def _unlike_testdesign(asked: Comparison, table: Columns) -> Iterator[str]:
    """Say where TestDesign, which runs a condition as R, would find other matches."""
    name, column = asked.column, table.column(asked.column)
    if (
        name.lower() in ("id", "stid")
        and asked.operator in ORDERS
        and float in map(type, asked.values)
    ):
        yield f"{name} is compared as a number, where TestDesign compares it as text"
    if name.lower() == "index" and (np.diff(column.numbers, prepend=0) != 1).any():
        yield f"{name} is the bank's own column, where TestDesign counts items from 1"
    for value, typed in zip(asked.values, asked.typed, strict=True):
        if others := column.spellings.get(value, set()) - {typed[1:-1]}:
            yield f"{typed} matches {min(others)!r}, where TestDesign minds letter case"


def _for_each(table: Columns, column: str | None, members: Ints) -> Iterator[tuple[str, Ints]]:
    """Split the members by the values that they have in a column."""
    if column is None:
        yield "", members
        return
    ranks, cells = table.column(column).ranks[members], table.column(column).cells
    ordered = np.argsort(ranks, kind="stable")
    for some in np.split(ordered, np.flatnonzero(np.diff(ranks[ordered])) + 1):
        if len(some) and ranks[some[0]] >= 0:
            yield f": {cells[members[some[0]]] or 'blank'}", members[some]


def _requirement(rule: BlueprintRule, name: str, table: Columns, members: Ints) -> Requirement:
    n, values = len(members), None
    counts = {"include": (n, n), "exclude": (0, 0), "enemies": (0, 1)}
    if column := rule.sum or rule.mean:
        values, cells = table.column(column).numbers[members], table.column(column).cells
        if not (np.abs(values) <= 1e9).all():
            faulty = members[np.argmin(np.abs(values) <= 1e9)]
            raise CutscoreError(
                f"{table['id'][faulty]} has {cells[faulty]!r:.40} for {column}, "
                "where a number of up to 1e9 is needed"
            )
    kind = "count" if rule.kind in counts else rule.kind
    low, high = rule.bounds or counts.get(rule.kind, (0, n))
    return Requirement(name, kind, bool(rule.of), members, low, high, values)
