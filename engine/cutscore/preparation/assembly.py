"""Prepare what takes a solver: a blueprint's `[assembly]`, or a fixed form.

An assembly has the lengths at which the rules can be met, shadow tests that meet them, and prices.
A form is the most informative test of its length that meets the rules.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache, reduce
from statistics import NormalDist
from threading import Condition, Timer

import numpy as np
from cachetools import LRUCache, cached

from cutscore.blueprints.programme import NO_UNIT, Programme, make_programme, pack
from cutscore.blueprints.requirements import NO_SET
from cutscore.blueprints.solver import BEST, Solver, UndecidedError, conflicting_rules, forced_items
from cutscore.compiler.tables import per_minute
from cutscore.design.design import Design
from cutscore.design.draft import route_lengths
from cutscore.irt import models
from cutscore.kernels.blueprints.data import TOP_VALUE
from cutscore_schemas.arrays import Floats, Ints
from cutscore_schemas.design.blueprint import AssembledForm, Assembly
from cutscore_schemas.errors import CutscoreError

PRICED_THETAS = 17
MOST_TESTS, FEWEST_TESTS = 24, 4  # shadow tests in an assembly
WORK = 400_000  # entries of the matrix × shadow tests
MOST_NODES = 80  # of the solver's searches; an easy blueprint takes one for each test
SAMPLE = 600  # units that a shadow test is first sought among, in a larger bank
REUSE = 0.15  # the gain that a column loses for each shadow test that has it already
LENGTH_SECONDS = 2  # to rule out one length in between
SHUFFLES = 4  # of each shadow test, to try before the solver
SEED = 0x574954
PROVED = 1e-5  # a gap that is only the solver's tolerance
NO_RETAKE = "No retake can be fresh, because %s. A start that excludes seen items will be refused."

log = logging.getLogger("cutscore")


def solved(design: Design) -> Design:
    """Return the design with what it needs of a solver: its form, or else its assembly."""
    if design.panels or design.assembly or not (design.stages or design.programme):
        return design
    programme = make_programme(design.bank, design.pool, design.blueprint, design.sets)
    notice = Timer(2, log.warning, ["Preparing the blueprint of %s", design.name])
    notice.start()  # so that quick work says nothing
    try:
        if not design.stages:
            return design.revised(assembly=_assemble(design, programme))
        form = _assemble_form(design, programme)
        design = design.revised(stages=design.stages.model_dump() | {"assembled": form})
        return design if design.selection.offsets else announce_gap(design)  # many aims are tried
    except UndecidedError as error:
        fault = f"{error}; loosen or drop some rules"
        raise CutscoreError(f"{design.name}: blueprint: {fault}") from None
    finally:
        notice.cancel()


def announce_gap(design: Design) -> Design:
    """Warn if a design has a form that may not be the best at its cutscores, and return it."""
    if design.stages and design.stages.assembled and design.stages.assembled.gap:
        log.warning("%s: %s", design.name, design.notes[-1])
    return design


@cached(LRUCache(256), key=lambda design, _: design.assembly_digest, condition=Condition())
def _assemble(design: Design, programme: Programme) -> Assembly:
    (lengths, solver), opening = _lengths(design, programme), design.pool.opening
    if len(opening) and solver.solve(given=opening) is None:
        raise CutscoreError(
            f"{design.name}: content.opening: no test with these meets the blueprint"
        )
    if inside := _lengths_inside(programme, lengths, opening):
        solver = Solver(programme.matrix(*lengths, inside))
    tests = _shadow_tests(design, programme, solver)
    forced, causes = forced_items(programme, solver, tests)
    stops = _stopping_lengths(programme, lengths, inside or (), tests)
    notes = [*_notes(design, programme, stops), *causes]
    for note in [*notes, *_on_retakes(programme, lengths, inside or (), forced)]:
        log.warning("%s: %s", design.name, note)
    return Assembly(
        prepared_for=design.assembly_digest,
        lengths=lengths,
        inside=inside,
        forced=forced,
        notes=tuple(notes),
        witnesses=tuple(dict.fromkeys(map(pack, tests))),
        prices=tuple(map(pack, _prices(design, programme, lengths, inside or ()))),
    )


def _lengths(design: Design, programme: Programme) -> tuple[tuple[int, int], Solver]:
    """Find the longest test that meets the rules, and the shortest that can grow into one."""
    fewest, most = design.scored_lengths
    # Sets come in lumps, so that not every length can be reached.
    for longest in range(most, max(most - programme.largest_set, fewest - 1), -1):
        if Solver(programme.matrix(longest, longest)).solve() is not None:
            break
    else:
        raise _unmet_error(design, programme, most)
    for shortest in range(max(fewest, 1), longest + 1):
        solver = Solver(programme.matrix(shortest, longest))
        if solver.solve(given=design.pool.opening) is not None:
            break
    return (shortest, longest), solver


def _lengths_inside(
    programme: Programme, lengths: tuple[int, int], opening: Ints | None = None
) -> tuple[int, ...] | None:
    """Find at which of two lengths all percentages can hold as written; None if there are none."""
    if not any(row.is_share and row.low < row.high for row in programme.rows):
        return None
    for inside in dict.fromkeys([tuple(sorted({*lengths})), lengths[:1], lengths[1:]]):
        with suppress(UndecidedError):
            if Solver(programme.matrix(*lengths, inside)).solve(given=opening) is not None:
                return inside
    return ()


def _stopping_lengths(
    programme: Programme, lengths: tuple[int, int], inside: Sequence[int], tests: list[Ints]
) -> list[int]:
    """List the lengths at which some test meets the rules, and could still grow to the longest."""
    shortest, longest = lengths
    known = np.isin(np.arange(programme.units), np.concatenate(tests) % programme.units)
    random = np.random.RandomState(SEED)
    shuffled = [random.permutation(test % programme.units) for test in tests * SHUFFLES]

    def can_stop_at(length: int) -> bool:
        solver = Solver(programme.matrix(length, longest, inside), LENGTH_SECONDS)
        few = np.resize(known, len(solver.matrix.usable))  # which is far quicker, if it will do
        for units in shuffled:  # and mostly some test at hand can stop there
            columns = units + programme.units * (programme.sizes[units].cumsum() > length)
            if solver.matrix.is_met_by(columns % len(few)):
                return True
        try:
            return any(solver.solve(allowed=units) is not None for units in (few, None))
        except UndecidedError:
            return True

    return [n for n in range(shortest, longest + 1) if n in lengths or can_stop_at(n)]


def _unmet_error(design: Design, programme: Programme, most: int) -> CutscoreError:
    """Say why no test of `most` scored items meets the rules."""
    rules = conflicting_rules(programme, Solver(programme.matrix(most, most)))
    length = f"a test of {most} scored items"
    if unscored := design.pretest_count:
        length += f" ({most + unscored} in all, less pretest.count)"
    fault = f"{length} cannot meet {'these rules together' if len(rules) > 1 else 'this rule'}:"
    if not rules:
        fault = f"the bank's sets and items cannot make up {length}; "
        fault += "change stopping.max_items or the sizes of sets"
    if design.content.if_short:  # its author wrote no blueprint
        rules.append("Lower stopping.max_items, or see content.if_short")
    return CutscoreError("\n  ".join([f"{design.name}: blueprint: {fault}", *rules]))


def _gains(design: Design, programme: Programme, *thetas: float, is_aimed: bool = False) -> Floats:
    """[unit]: its information, summed over these θ, as a share of the best item's."""
    bank = design.bank_to_select_by if is_aimed else design.bank
    values = models.information(bank, thetas).sum(axis=1)
    values = values * per_minute(design.bank) if design.selection.per else values
    carriers = programme.carriers[: len(values)]
    given = carriers != NO_UNIT
    gains = np.bincount(carriers[given], values[given], programme.units)
    return np.asarray(gains / max(values.max(), 1e-300), float)


def _prices(
    design: Design, programme: Programme, lengths: tuple[int, int], inside: Sequence[int]
) -> Ints:
    """[θ, row]: the value that one more of each row would bring to the shortest test."""
    length = lengths[1] if programme.requirements.order else lengths[0]
    solver = Solver(programme.matrix(length, length, inside))
    thetas = np.linspace(*design.estimation.range, PRICED_THETAS)
    prices = [solver.prices(_gains(design, programme, t))[: programme.priced_rows] for t in thetas]
    return np.asarray(np.rint(np.clip(prices, -1000, 1000) * TOP_VALUE), np.int64)


def _shadow_tests(design: Design, programme: Programme, solver: Solver) -> list[Ints]:
    """Find tests for a spread of θ that share few items, so that any examinee has one to suit."""
    matrix, (low, high) = solver.matrix, design.estimation.range
    count = min(max(WORK // len(matrix.rows), FEWEST_TESTS), MOST_TESTS)
    population, units = NormalDist((low + high) / 2, (high - low) / 8), programme.units
    leads = np.append(programme.leads, np.arange(len(programme.leads), units))
    parts, uses, found = len(matrix.usable) // units, np.zeros(units), list[Ints]()
    random, wanted = np.random.RandomState(SEED), max(SAMPLE, 4 * design.stopping.longest)
    for number in range(count):
        if number >= FEWEST_TESTS and solver.nodes > MOST_NODES:
            break
        theta = population.inv_cdf((0.5 + number * 0.618) % 1)
        gains = _gains(design, programme, theta) + programme.sizes * (1 - REUSE * uses).clip(0.1)
        gains = np.pad(gains, (0, (parts - 1) * units))
        sample = np.tile(random.random_sample(units)[leads] * units < wanted, parts)
        sample[reduce(np.intersect1d, found) if found else solver.sample] = True
        wider = sample, sample | solver.sample, None
        tries = (solver.solve(gains, allowed=some, given=design.pool.opening) for some in wider)
        test = next(test for test in tries if test is not None)
        uses[test % units] += 1
        found.append(test)
    return found


def _notes(design: Design, programme: Programme, stops: list[int]) -> list[str]:
    """Tell the author of what they may not have meant."""
    notes, (fewest, most) = [], design.scored_lengths
    if stops != [*range(max(fewest, 1), most + 1)]:
        notes.append(f"Under these rules, a test can stop only at {_spans(stops)} scored items.")
    if programme.requirements.order and len(stops) > 1:
        notes.append(
            f"With {programme.requirements.order}, a test can stop early only once the other "
            "rules hold."
        )
    return notes


def _on_retakes(
    programme: Programme, lengths: tuple[int, int], inside: Sequence[int], forced: tuple[str, ...]
) -> list[str]:
    """Say why any two tests must share an item, if something plainly makes them."""
    for row in (row for row in programme.rows if row.source >= 0):
        rule = programme.requirements.ranges[row.source]
        # The first test may be the shortest, but a retake must be able to grow to the longest.
        needed = sum(row.bounds(length, inside)[0] for length in lengths)
        if (rule.kind == "count" or row.is_share) and needed > row.weights.sum():
            return [NO_RETAKE % f"of {rule.name}"]
    return [NO_RETAKE % f"every test has item {item}" for item in forced[:1]]


def _spans(numbers: list[int]) -> str:
    """Word rising numbers as in "8, 12 to 15 or 20"."""
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    *others, last = (f"{run[0]} to {run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs)
    return f"{', '.join(others)} or {last}" if others else last


def _assemble_form(design: Design, programme: Programme) -> AssembledForm:
    """Find the best form for where it is aimed, and its gap at the cutscores themselves."""
    length = route_lengths(design)[1] - design.pretest_count
    thetas = design.cutscores or (design.estimation.first_theta,)
    gains, aimed = (_gains(design, programme, *thetas, is_aimed=aim) for aim in (False, True))
    units, _ = _best_test(programme, length, tuple(aimed))
    if units is None:
        raise _unmet_error(design, programme, length)
    gap = _best_test(programme, length, tuple(gains))[1] / max(gains[units].sum(), 1e-300) - 1
    scored = np.flatnonzero(np.isin(programme.carriers, units)).tolist()
    items = _in_order(programme, scored, _pretest_turns(design, programme, scored))
    ids = tuple(design.pool.ids[item] for item in items)
    return AssembledForm(
        prepared_for=design.form_digest, items=ids, gap=float(gap) if gap > PROVED else None
    )


@lru_cache(maxsize=64)  # the cells of a study share it, and so do the aims that are tried
def _best_test(
    programme: Programme, length: int, gains: tuple[float, ...]
) -> tuple[Ints | None, float]:
    """Return the best test that is found, if there is any, and a total gain that none exceeds."""
    solver = Solver(
        programme.matrix(length, length, _lengths_inside(programme, (length,) * 2) or ())
    )
    units = solver.solve(np.array(gains), effort=BEST)
    of_items = np.repeat(gains / programme.sizes.clip(1), programme.sizes)
    return units, min(solver.ceiling, np.sort(of_items)[-length:].sum())


def _in_order(programme: Programme, scored: list[int], pretest: list[list[int]]) -> list[int]:
    """Keep the blueprint's order and each set together, and spread pretest turns between."""
    leads, turns = programme.leads.tolist(), dict[int, list[int]]()
    ranks, places = programme.requirements.ranks, programme.requirements.places
    for item in sorted(scored, key=lambda item: (ranks[item], places[item])):
        turns.setdefault(leads[item], []).append(item)
    in_order, sets = list(turns.values()), programme.requirements.sets.of_item
    hosts = {sets[turn[0]]: turn for turn in in_order if sets[turn[0]] != NO_SET}
    for turn in (turn for turn in pretest if sets[turn[0]] in hosts):
        host = hosts[sets[turn[0]]]
        host[:] = sorted(host + turn, key=lambda item: (places[item], item))
    apart = [turn for turn in pretest if sets[turn[0]] not in hosts]
    for number, turn in enumerate(apart):
        in_order[number * len(in_order) // len(apart)] += turn
    return [item for turn in in_order for item in turn]


def _pretest_turns(design: Design, programme: Programme, scored: list[int]) -> list[list[int]]:
    """Take the first listed pretest items, set by set. A scored set's come only with that set."""
    sets, pretest = programme.requirements.sets.of_item, design.pool.pretest
    unused = {*np.delete(sets, pretest)} - {*sets[scored], NO_SET}
    turns, room = dict[tuple[int, int], list[int]](), design.pretest_count
    for item in (item for item in pretest.tolist() if sets[item] not in unused):
        turns.setdefault((sets[item], item if sets[item] == NO_SET else 0), []).append(item)
    taken = []
    for turn in turns.values():
        taken.append(sorted(turn[:room]))
        room -= len(taken[-1])
    if room:
        raise CutscoreError(
            f"{design.name}: pretest.count: the form can hold only {design.pretest_count - room}, "
            "as the other pretest items are in sets that it does not use"
        )
    return [turn for turn in taken if turn]
