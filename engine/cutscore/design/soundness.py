"""The least that the engine relies on in any design, new or stored.

These checks may never grow stricter: a design that a release accepted must open in every later one.
"""

from itertools import pairwise

import numpy as np

from cutscore.design.draft import BY_MODULE, Draft, route_lengths
from cutscore_schemas.design.selection import (
    CUSTOM,
    GIVE_THE_FUNCTION,
    LEAST_SECONDS,
    MOST_SECONDS,
    SECONDS,
    Selection,
    typical_seconds,
)


def check_soundness(design: Draft) -> None:
    """Raise ValueError, naming the key, for a design that leads outside the engine's tables."""
    if design.stages:
        _check_stages(design)
    _check_cutscores(design)
    _check_posterior_weights(design)
    _check_scale(design)
    _check_seconds(design)
    shortest, longest = design.stopping.shortest, design.stopping.longest
    if shortest > longest:
        raise ValueError(f"stopping.min_items: {shortest} exceeds max_items, {longest}")
    _check_assembly(design)


def check_tables(design: Draft) -> None:
    """Raise ValueError unless a custom criterion has a value for all that the kernels can read."""
    rule, table = design.selection, design.selection.table
    if rule.method != CUSTOM:
        return
    if table is None or rule.name is None:
        raise ValueError(f"selection.method: custom needs a name and a table; {GIVE_THE_FUNCTION}")
    try:
        items = len(table.by_item)
    except ValueError:
        raise ValueError(f"selection.table: its values are damaged; {GIVE_THE_FUNCTION}") from None
    misfit = "" if table.cells or rule.at == "cutscore" else 'at = "cutscore" alone'
    shape = len(design.bank), len(design.cutscores), design.estimation.range
    if (items, len(table.cutscores), table.range) != shape:
        misfit = table.misfit(design.bank, shape[2], design.cutscores) or "another bank"
    refuse_misfit(rule, misfit)


def refuse_misfit(rule: Selection, misfit: str) -> None:
    if misfit:
        raise ValueError(
            f"selection.table: {rule.name} was worked out for {misfit}; {GIVE_THE_FUNCTION}"
        )


def _check_stages(design: Draft) -> None:
    assert design.stages
    aimed = {"offsets": None} if isinstance(design.stages.form, int) else {}  # it is assembled so
    if design.selection.model_copy(update=aimed) != BY_MODULE:
        raise ValueError("selection: modules are chosen by stages.routing; remove [selection]")
    if design.exposure:
        raise ValueError(
            "exposure: a module's items are given whatever their exposure; remove [exposure], "
            "and spread it with more panels"
        )
    if design.content.opening:
        raise ValueError("content.opening: with [stages], put these items first in a module")
    if (longest := route_lengths(design)[1]) > design.stopping.longest:
        raise ValueError(
            f"stopping.max_items: a test never stops within a module, and the longest route has "
            f"{longest} items"
        )


def _check_assembly(design: Draft) -> None:
    """Reading the programme, and then the assembly, raises for any fault in either."""
    if design.programme and design.assembly:
        (fewest, most), (shortest, longest) = design.scored_lengths, design.assembly.lengths
        if shortest < fewest or longest > most or design.assembled is None:
            raise ValueError("assembly.lengths: they are not this design's; remove [assembly]")
        if not design.pool.index.keys() >= set(design.assembly.forced):
            raise ValueError("assembly.forced: it names an unknown item; remove [assembly]")


def _check_cutscores(design: Draft) -> None:
    cutscores, delta = design.cutscores, design.stopping.indifference
    low, high = design.estimation.range
    if not cutscores and design.stopping.needs_cutscores:
        raise ValueError(f"cutscores: stopping by {design.stopping.method} needs at least one")
    if not cutscores and design.selection.at in ("cutscore", "midway"):
        raise ValueError(f"cutscores: selection.at = {design.selection.at!r} needs at least one")
    categories = len(cutscores) + 1 if cutscores else 0
    if len(design.labels) != categories or len(set(design.labels)) != categories:
        raise ValueError(f"labels: give {categories} different ones, a label for each category")
    for cutscore in cutscores:
        if not low < cutscore < high:
            raise ValueError(f"cutscores: {cutscore:g} is outside the θ range ({low:g}, {high:g})")
        if cutscore - delta < low or cutscore + delta > high:
            raise ValueError(
                f"stopping.delta: {cutscore:g} ± {delta:g} leaves the θ range [{low:g}, {high:g}]"
            )
    for below, above in pairwise(cutscores):
        if above <= below:
            raise ValueError(f"cutscores: must rise, but {above:g} follows {below:g}")
        if round(above - below - 2 * delta, 9) < 0:
            raise ValueError(
                f"stopping.delta: the indifference regions {below:g} ± {delta:g} "
                f"and {above:g} ± {delta:g} overlap"
            )


def _check_posterior_weights(design: Draft) -> None:
    if design.selection.weights != "posterior":
        return
    (low, high), delta = design.estimation.range, design.selection.delta or 0.0
    for centre in design.cutscores if design.selection.at == "cutscore" else [(low + high) / 2]:
        if centre - delta < low or centre + delta > high:
            raise ValueError(
                f"selection.delta: {centre:g} ± {delta:g} leaves the θ range [{low:g}, {high:g}], "
                "outside which the posterior has no weight"
            )


def _check_seconds(design: Draft) -> None:
    bank = design.bank
    if not design.selection.per:
        return
    if SECONDS not in bank.attributes:
        raise ValueError(f"selection.per: the bank needs a column {SECONDS}, of typical times")
    is_chosen_by_value = design.pool.adaptive_areas[: len(bank)] >= 0
    for item in np.flatnonzero(np.isnan(typical_seconds(bank)) & is_chosen_by_value):
        raise ValueError(
            f"selection.per: item {bank.ids[item]} has {SECONDS} = "
            f"{bank.attributes[SECONDS][item]!r:.40}; give a number from {LEAST_SECONDS} to "
            f"{MOST_SECONDS}"
        )


def _check_scale(design: Draft) -> None:
    bands = design.scale.bands(design.cutscores) if design.scale else []
    for label, (lowest, highest) in zip(design.labels or ["any result"], bands, strict=False):
        if lowest > highest:
            raise ValueError(
                f"scale: no score is left for {label!r}, which would run from {lowest:g} to "
                f"{highest:g}; widen scale.range, or give more decimals"
            )
