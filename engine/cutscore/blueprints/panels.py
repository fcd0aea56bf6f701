"""A design's panels put to its bank, every route through them, and the rules that one breaks."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cutscore.blueprints.pool import NO_AREA, Pool, named_column
from cutscore.blueprints.programme import ENEMIES, LENGTH, NO_UNIT, STRUCTURE, Matrix, Programme
from cutscore.blueprints.requirements import UNORDERED
from cutscore_schemas.cells import split_list
from cutscore_schemas.design.bank import Bank
from cutscore_schemas.design.blueprint import Panel, Stages
from cutscore_schemas.validation import suggest

FORM = "form"  # the name of a form's one module
MAX_ROUTES = 5000


class Module(NamedTuple):
    """A module in one panel. Modules are numbered panel by panel, and then stage by stage."""

    name: str
    panel: int
    stage: int
    items: tuple[int, ...]
    following: tuple[int, ...]  # the modules that may come next


Route = tuple[Module, ...]


@dataclass(frozen=True, eq=False)
class Panels:
    """The modules of all of a design's panels."""

    modules: tuple[Module, ...]

    @property
    def count(self) -> int:
        return self.modules[-1].panel + 1

    @cached_property
    def routes(self) -> list[Route]:
        """Every way through a panel, from its first stage to its last."""
        found, routes = list[Route](), list[Route]((m,) for m in self.modules if m.stage == 0)
        while routes:
            found += (route for route in routes if not route[-1].following)
            routes = [(*r, self.modules[n]) for r in routes for n in r[-1].following]
            if len(found) + len(routes) > MAX_ROUTES:
                raise ValueError(f"stages.panels: they have more than {MAX_ROUTES:,} routes")
        return found

    @cached_property
    def lengths(self) -> tuple[int, int]:
        """The items on the shortest route, and on the longest."""
        lengths = [sum(len(module.items) for module in route) for route in self.routes]
        return min(lengths), max(lengths)

    def describe(self, route: Route) -> str:
        if route[0].name == FORM and len(self.modules) == 1:
            return "the form"
        panel = f" of panel {route[0].panel + 1}" * (self.count > 1)
        return f"the route {' → '.join(module.name for module in route)}{panel}"


def items_on(route: Route) -> list[int]:
    return [item for module in route for item in module.items]


@lru_cache(maxsize=16)  # the cells of a study and the trials of a tuning share them
def make_panels(bank: Bank, pool: Pool, stages: Stages) -> Panels | None:
    """Read the panels, or raise ValueError for any fault. None until a form is assembled."""
    form = stages.assembled.items if stages.assembled else stages.form
    if isinstance(form, int):
        return None
    named = {FORM: form} if form else stages.modules or _from_column(bank, stages.attribute or "")
    panels, modules = stages.panels or (((FORM,),),), list[Module]()
    used = {name for panel in panels for stage in panel for name in stage}
    for name in sorted(named.keys() - used):  # or a slip in a name would drop items unnoticed
        raise ValueError(f"stages.panels: the module {name!r} is in none; {suggest(name, used)}")
    steps = {(a, b) for p in panels for one, other in pairwise(p) for a in one for b in other}
    for earlier, later in sorted({*stages.forbidden} - steps):
        raise ValueError(f"stages.forbidden: in no panel does {later!r} follow {earlier!r}")
    for number, panel in enumerate(panels):
        _check_thresholds(stages, panel)
        modules += _modules(pool, named, panel, number, len(modules), set(stages.forbidden))
    reached = {number for module in modules for number in module.following}
    for number, module in enumerate(modules):
        if module.stage and number not in reached:
            raise ValueError(f"stages.forbidden: no route is left to {module.name}")
    return Panels(tuple(modules))


def _from_column(bank: Bank, attribute: str) -> dict[str, tuple[str, ...]]:
    """Gather each module's items from the bank's column, where a cell may name several."""
    column = named_column(bank, attribute, "stages.attribute")
    named: dict[str, list[str]] = {}
    for item, cell in zip(bank.ids, column, strict=True):
        for name in split_list(cell):
            named.setdefault(name, []).append(item)
    return {name: tuple(items) for name, items in named.items()}


def _modules(
    pool: Pool,
    named: Mapping[str, tuple[str, ...]],
    panel: Panel,
    number: int,
    first: int,
    forbidden: set[tuple[str, str]],
) -> Iterator[Module]:
    """Yield a panel's modules, numbered from `first`."""
    given = Counter[str]()
    for stage, (names, later) in enumerate(pairwise((*panel, ()))):
        first += len(names)
        for name in names:
            if name not in named:
                raise ValueError(f"stages.panels: no module is {name!r}; {suggest(name, named)}")
            given.update(named[name])
            for item in named[name]:
                if item not in pool.index:
                    hint = suggest(item, pool.ids)
                    raise ValueError(f"stages: {item!r}, in {name}, is not in the bank; {hint}")
                if given[item] > 1:  # so the last item given says where a test has got to
                    raise ValueError(f"stages: {item}, in {name}, is twice in panel {number + 1}")
            following = tuple(n for n, to in enumerate(later, first) if (name, to) not in forbidden)
            if later and not following:
                raise ValueError(f"stages.forbidden: no route is left from {name}")
            yield Module(
                name, number, stage, tuple(map(pool.index.__getitem__, named[name])), following
            )


def _check_thresholds(stages: Stages, panel: Panel) -> None:
    if not stages.thresholds:
        return
    if len(panel[0]) > 1:
        raise ValueError(f"stages.panels: routing by {stages.routing} starts from one module")
    if (needed := [len(stage) - 1 for stage in panel[1:]]) != list(map(len, stages.thresholds)):
        raise ValueError(
            "stages.thresholds: give a list for each stage after the first, with one number "
            f"fewer than it has modules: {', then '.join(map(str, needed))}"
        )
    if any(low >= high for each in stages.thresholds for low, high in pairwise(each)):
        raise ValueError("stages.thresholds: those of a stage must rise")


def broken_rules(
    programme: Programme | None,
    panels: Panels,
    routes: list[Route],
    shortest: int,
    gone: Collection[int] = (),
) -> Iterator[str]:
    """Say which rule each route breaks without the items that are `gone`.

    A route is held to the blueprint at its end, and after any stage that reaches `shortest` items,
    since the stopping rule may end it there.
    """
    if programme is None:
        return
    for route in routes:
        for stages in range(len(route), 0, -1):
            items = [item for item in items_on(route[:stages]) if item not in gone]
            if (is_early := stages < len(route)) and len(items) < shortest:
                break
            if rule := _broken_rule(programme, items):
                advice = f", and a test can stop there; set stopping.min_items above {len(items)}"
                yield f"{panels.describe(route[:stages])} breaks {rule}{advice * is_early}"


def _broken_rule(programme: Programme, items: list[int]) -> str | None:
    """Name the first rule that a test of these items breaks, if any."""
    scored = [item for item in items if programme.pool.areas[item] != NO_AREA]
    for item in scored:
        if programme.carriers[item] == NO_UNIT:
            return f"the rules on sets, which leave out {programme.pool.ids[item]}"
    ranks = programme.requirements.ranks[scored]
    if (np.diff(ranks[ranks != UNORDERED]) < 0).any():
        return programme.requirements.order
    is_in_one_set = np.diff(programme.leads[scored]) == 0
    if (is_in_one_set & (np.diff(programme.requirements.places[scored]) < 0)).any():
        return programme.requirements.order_in_sets
    matrix, chosen = _matrix(programme, len(scored)), np.zeros(programme.units)
    chosen[programme.carriers[scored]] = chosen[programme.leads[scored]] = 1
    totals = np.bincount(matrix.rows, matrix.weights * chosen[matrix.columns], len(matrix.low))
    for origin in matrix.origins[(totals < matrix.low) | (totals > matrix.high)]:
        source = STRUCTURE if origin == STRUCTURE else programme.rows[origin].source
        if source in (LENGTH, STRUCTURE):
            return "the size of a set"
        return "enemies" if source == ENEMIES else programme.requirements.ranges[source].name
    return None


@lru_cache(maxsize=64)
def _matrix(programme: Programme, length: int) -> Matrix:
    return programme.matrix(length, length)
