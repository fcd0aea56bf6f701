"""A bank sorted into what a design does with each item, and whether that can be done at all."""

from bisect import bisect
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import takewhile

import numpy as np

from cutscore_schemas.arrays import Flags, Ints
from cutscore_schemas.cells import cell_text, normalised, parse_number, split_list
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.design.constraints import Content, Pretest
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.validation import suggest

NO_AREA = -1
WHOLE_BANK = "the bank"
NEIGHBOURS = 250  # on each side of an unknown id, among which a likely one is sought


@dataclass(frozen=True, eq=False)
class Pool:
    """Items are numbered as in the bank, with any uncalibrated pretest items after them."""

    ids: tuple[str, ...]
    index: Mapping[str, int]
    top_scores: tuple[int, ...]
    area_names: tuple[str, ...]
    shares: tuple[float, ...]
    areas: Ints  # [item]; NO_AREA for a pretest item, or one whose area has no share
    opening: Ints
    pretest: Ints
    enemies: Mapping[int, frozenset[int]]

    @property
    def adaptive_areas(self) -> Ints:
        """The area of each item that selection may choose; NO_AREA for the rest."""
        areas = self.areas.copy()
        areas[self.opening] = NO_AREA
        return areas

    @cached_property
    def sizes(self) -> Ints:
        """[area]: how many scored items it has."""
        return np.bincount(self.areas[self.areas != NO_AREA], None, len(self.shares))

    def schedule(self, length: int) -> tuple[int, ...]:
        """The area that each scored position draws on."""
        return _schedule(self.shares, tuple(self.areas[self.opening].tolist()), length)

    def most_in_balance(self, limit: int) -> int:
        """How many scored items a test can have before an area that is due has none left."""
        left = self.sizes.tolist()
        schedule = self.schedule(min(sum(left), limit))
        for length, due in enumerate(schedule):
            if not left[due]:
                return length
            left[due] -= 1
        return len(schedule)

    def needed_in_areas(self, length: int) -> Ints:
        """[area]: the items with which it is sure to fill its share, whichever enemies are met.

        Enemies cost it at most the items that have one, and at most those that a test rules out
        if it takes from each area the items with the most enemies in this one.
        """
        due = np.bincount(self.schedule(length), None, len(self.shares))
        counts, at_risk = dict[tuple[int, int], list[int]](), np.zeros_like(due)
        for item in (item for item in self.enemies if self.areas[item] != NO_AREA):
            at_risk[area := self.areas[item]] += 1
            for other, count in Counter(self.areas[list(self.enemies[item])].tolist()).items():
                counts.setdefault((other, area), []).append(count)
        lost = np.zeros_like(due)
        for (area, by), own in counts.items():
            lost[area] += sum(sorted(own, reverse=True)[: due[by]]) if area != NO_AREA else 0
        return due + np.minimum(lost, at_risk)

    def is_sure_of_targets(self, length: int) -> bool:
        """Tell whether each area has an item whenever it is due, in a test of this length."""
        return bool((self.needed_in_areas(length) <= self.sizes).all())

    @cached_property
    def most_without_enemies(self) -> int:
        """The most scored items that a test can have, taking one of each group of enemies."""
        return self.most_compatible(self.areas != NO_AREA)

    def most_compatible(self, usable: Flags) -> int:
        """Return a bound on how many of these items one test can hold, given their enemies."""
        left, groups = set(np.flatnonzero(usable).tolist()), 0
        for first in sorted(left & self.enemies.keys()):
            candidates = left & {first, *self.enemies[first]} if first in left else set()
            groups += bool(candidates)
            while candidates:
                left.remove(member := min(candidates))
                candidates &= self.enemies[member]
        return groups + len(left)

    def sure_length(self, barred: set[int], issued: set[int], limit: int) -> int:
        """Return a length, up to `limit`, that a test is sure to reach before its items run out.

        It cannot run out while it has had neither some item nor any of that item's enemies. So each
        such group adds one, provided that it shares no item with another. An opening item is given
        only in its place, so it counts only if those before it are given too.
        """
        given = issued.union(takewhile(lambda item: item not in barred, self.opening.tolist()))
        gone = barred.union(given, *(self.enemies.get(item, ()) for item in given))
        length, counted = len(given), set[int]()
        for item in self._by_fewest_enemies:
            if length >= limit:
                break
            group = {item, *self.enemies.get(item, ())} - gone
            if item in group and counted.isdisjoint(group):
                length += 1
                counted |= group
        return min(length, limit)

    @cached_property
    def _by_fewest_enemies(self) -> list[int]:
        """The items that selection may choose."""
        items = np.flatnonzero(self.adaptive_areas != NO_AREA).tolist()
        return sorted(items, key=lambda item: len(self.enemies.get(item, ())))

    def check_items(self, key: str, items: Iterable[str]) -> None:
        """Refuse an id that is not in the pool, and suggest one that is."""
        for item in items:
            if item not in self.index:
                # Comparing it with every id would hold up all the sessions that a worker serves.
                ids = sorted(self.ids, key=str.lower)
                first = max(bisect(ids, str(item).lower(), key=str.lower) - NEIGHBOURS, 0)
                hint = suggest(item, ids[first : first + 2 * NEIGHBOURS])
                raise CutscoreError(f"{key}: {item!r} is not in the bank; {hint}")

    def with_lookalikes(self, items: tuple[str, ...]) -> tuple[str, ...]:
        """Add to these ids the items that an unknown one may mean, as `q1` does Q1, or `07` 7."""
        parts = (
            part for item in items if item not in self.index for part in [item, *split_list(item)]
        )
        meant = {item for part in parts for item in self._by_plain_id.get(_plain_id(part), ())}
        return (*items, *sorted(meant.difference(items)))

    @cached_property
    def _by_plain_id(self) -> dict[str, list[str]]:
        found = dict[str, list[str]]()
        for item in self.ids:
            found.setdefault(_plain_id(item), []).append(item)
        return found

    def count_scored(self, items: Iterable[str]) -> int:
        """Count those of `items` that are in the pool and are not pretest items."""
        return sum(bool(self.areas[self.index[i]] != NO_AREA) for i in items if i in self.index)

    def check_score(self, item: str, score: int) -> None:
        top = self.top_scores[self.index[item]]
        if not 0 <= score <= top:
            raise CutscoreError(f"score {score} is out of range for item {item}: give 0 to {top}")

    def check_targets(self, shortest: int, longest: int, is_planned: bool) -> None:
        """Refuse targets that tests of these lengths, in scored items, cannot meet."""
        sizes, given = self.sizes, [0] * len(self.shares)
        for length, due in enumerate(self.schedule(longest), 1):
            given[due] += 1
            may_stop = self.opening.size and length >= shortest
            for name, share, count in zip(self.area_names, self.shares, given, strict=True):
                if may_stop and abs(count - share * length) > 1 + 1e-9:
                    raise ValueError(
                        f"content.opening: a test that stops at {length} scored items would have "
                        f"{count} from {name}, against a target of {share * length:.1f}; "
                        "raise stopping.min_items or change the opening items"
                    )
        for area, name in enumerate(self.area_names):
            if given[area] > sizes[area]:
                raise ValueError(
                    f"content.targets: {name} needs {self.shares[area]:.3g} × {longest} scored "
                    f"items = {given[area]} at max_items, but has {sizes[area]}"
                )
            due = int(self.shares[area] * longest + 1e-9)
            if is_planned and due > (most := self.most_compatible(self.areas == area)):
                raise ValueError(
                    f"content.targets: the longest test needs {due} items of {name}, but enemies "
                    f"leave room for {most}; lower stopping.max_items, or see content.if_short"
                )

    def check_cap(self, max_rate: float, shortest: int) -> None:
        """Refuse a cap on exposure that even the shortest tests would break."""
        sizes = Counter(self.adaptive_areas.tolist())
        for area, needed in Counter(self.schedule(shortest)[len(self.opening) :]).items():
            if needed > max_rate * sizes[area] + 1e-9:
                raise ValueError(
                    f"exposure.max_rate: each test takes at least {needed} of the {sizes[area]} "
                    f"items in {self.area_names[area]}, so their mean rate is at least "
                    f"{needed} / {sizes[area]} = {needed / sizes[area]:.3f}, above {max_rate:g}"
                )


def _plain_id(item: str) -> str:
    return cell_text(parse_number(plain := normalised(item).casefold())) or plain


def make_pool(bank: Bank, content: Content, pretest: Pretest | None) -> Pool:
    """Sort a bank's items for a design, or raise ValueError, naming the key at fault."""
    targets = tuple(content.targets.items())
    unscored = tuple(pretest.top_scores.items()) if pretest else ()
    return _make_pool(bank, targets, content.attribute, content.opening, unscored)


@lru_cache(maxsize=16)  # the cells of a grid share it, and the rankings that are keyed on it
def _make_pool(
    bank: Bank,
    targets: tuple[tuple[str, float], ...],
    attribute: str,
    opening: tuple[str, ...],
    pretest_top_scores: tuple[tuple[str, int], ...],
) -> Pool:
    pretest = dict(pretest_top_scores)
    uncalibrated = tuple(item for item in pretest if item not in bank.index)
    ids = bank.ids + uncalibrated
    index = {item: number for number, item in enumerate(ids)} if uncalibrated else bank.index
    shares = {name: share for name, share in targets if share} or {WHOLE_BANK: 1.0}
    areas = np.full(len(ids), NO_AREA)
    scored = sorted(set(range(len(bank))) - {index[item] for item in pretest})
    areas[scored] = _areas(bank, scored, dict(targets), attribute) if targets else 0
    enemies = _enemies(bank, index)
    for item in opening:
        if item not in index:
            raise ValueError(f"content.opening: {item!r} is not in the bank; {suggest(item, ids)}")
        if areas[index[item]] == NO_AREA:
            raise ValueError(f"content.opening: {item} is a pretest item, or its area has no share")
    return Pool(
        ids=ids,
        index=index,
        top_scores=(*bank.top_scores.tolist(), *(pretest[item] for item in uncalibrated)),
        area_names=tuple(shares),
        shares=tuple(share / sum(shares.values()) for share in shares.values()),
        areas=areas,
        opening=np.array([index[item] for item in opening], np.int64),
        pretest=np.array([index[item] for item in pretest], np.int64),
        enemies=enemies,
    )


def named_column(bank: Bank, name: str, key: str) -> tuple[str, ...]:
    """Return the cells of the column that the setting `key` names, or raise ValueError."""
    if (column := bank.attributes.get(name.lower())) is None:
        others = f"; {suggest(name, bank.attributes)}" if bank.attributes else ""
        raise ValueError(f"{key}: the bank has no column {name!r}{others}")
    return column


def _areas(bank: Bank, items: list[int], targets: dict[str, float], attribute: str) -> list[int]:
    """Number the area of each of these items, in the order of the targets that have a share."""
    column = named_column(bank, attribute, "content.attribute")
    present = {name.casefold() for name in column}
    for name in targets:
        if name.casefold() not in present:
            raise ValueError(f"content.targets: no item is in {name!r}; {suggest(name, column)}")
    numbers = dict.fromkeys(map(str.casefold, targets), NO_AREA)
    numbers |= {name.casefold(): n for n, name in enumerate(filter(targets.get, targets))}
    for item in items:
        if not column[item]:
            raise ValueError(f"content.targets: item {bank.ids[item]} has a blank {attribute}")
        if column[item].casefold() not in numbers:
            raise ValueError(
                f"content.targets: item {bank.ids[item]} is in {column[item]!r}, which has no "
                "target; give that area a share, or 0 to leave it out"
            )
    return [numbers[column[item].casefold()] for item in items]


def _enemies(bank: Bank, index: Mapping[str, int]) -> dict[int, frozenset[int]]:
    """Read each item's enemies. Enmity is mutual, whichever of the two lists it."""
    enemies: dict[int, set[int]] = {}
    for item, cell in enumerate(bank.attributes.get("enemies", ())):
        for part in split_list(cell):
            for name in [part] if part in index else part.split():
                if name not in index:
                    fault = f"item {bank.ids[item]} has an unknown enemy {name!r:.60}"
                    raise ValueError(f"bank: {fault}; {suggest(name, index)}")
                enemies.setdefault(item, set()).add(index[name])
                enemies.setdefault(index[name], set()).add(item)
    return {item: frozenset(others - {item}) for item, others in enemies.items()}


@lru_cache(maxsize=64)
def _schedule(shares: tuple[float, ...], opening: tuple[int, ...], length: int) -> tuple[int, ...]:
    """Tijdeman's (1980) rule, which keeps every area within one item of its share at every length.

    Of the areas that are far enough behind, it serves the one that would soonest be too far.
    """
    if len(shares) == 1:
        return (0,) * length
    margin, schedule = 1 / (2 * len(shares) - 2), list(opening)
    given = [opening.count(area) for area in range(len(shares))]
    for n in range(len(opening) + 1, length + 1):
        _, due = min(
            (round((given[area] + 1 - margin) / share, 9), area)
            for area, share in enumerate(shares)
            if n * share - given[area] >= margin - 1e-9
        )
        given[due] += 1
        schedule.append(due)
    return tuple(schedule[:length])
