"""Word a design's passing standard: where half pass, and how a new version differs."""

from collections.abc import Iterable
from math import isnan

from cutscore.design.design import Design
from cutscore.design.draft import can_be_centred, is_even_handed, neutral_population
from cutscore.reports.phrases import Headline, place, reach
from cutscore.studies.standard import STANDARD, Standard
from cutscore.studies.versions import Succession
from cutscore.wording import counted, number, percent, percent_beside
from cutscore_schemas.errors import some_of

MOST_NAMED = 5


def standard_headline(design: Design, standards: Iterable[Standard], remedy: str = "") -> Headline:
    """Say at what θ half of candidates reach each cutscore, as a warning if that is elsewhere."""
    sentences, is_moved = [], False
    for found in sorted(standards, key=lambda found: found.held):
        verb, cutscore = reach(design, found.cutscore), place(design, found.cutscore)
        where = _half_pass(design, found)
        if found.held:
            sentences += [f"Half of candidates {verb} at {where}; the cutscore is {cutscore}."]
        else:
            is_moved, share = True, percent_beside(found.pass_rate, *STANDARD, fewest=0)
            sentences += [
                f"The passing standard is not the cutscore: {share} of "
                f"those at {cutscore} {verb}, and half do so at {where}."
            ]
    sentences += [remedy or _remedy(design)] if is_moved else []
    return Headline(" ".join(sentences), "standard", is_moved)


def _remedy(design: Design) -> str:
    """Name the likely cause of a standard that is not the cutscore, and what mends it."""
    if design.decided_with_prior:
        return f"A prior helps to decide. {to_drop_prior(design)}"
    if not is_even_handed(design):
        return "Unless you meant that, make the rule's two errors, costs or bounds equal."
    longer = "Too few results are possible: lengthen the test, with more items near the cutscore."
    if design.estimation.method != "mue" and can_be_centred(design):
        return f'{longer} If you named an estimator, first try estimation.method = "mue".'
    return longer


def to_drop_prior(design: Design) -> str:
    """Say which setting takes the estimator's prior out of a design's decisions."""
    key = 'estimation.method = "mue"'
    if design.stopping.needs_posterior and not design.rule_prior:
        mean, sd = dict(neutral_population(design)).values()
        even = f"stopping.population = {{ mean = {mean:g}, sd = {sd:g} }}"
        key = f"{even} and {key}" if design.time.at_limit == "estimate" else even
    return f"To decide without it, set {key}."


def changes(succession: Succession) -> list[str]:
    """Say how a version differs from the one in use: its items, scale, cutscores and results."""
    old, new, link = succession.earlier, succession.later, succession.link
    moved = [f"{item} by {_signed(move)}" for item, move in succession.moved]
    kinds = {"added": succession.added, "dropped": succession.dropped, "moved": moved}
    items = ", ".join(
        f"{len(ids):,} {kind}" + f" ({some_of(ids, MOST_NAMED)})" * bool(ids)
        for kind, ids in kinds.items()
    )
    common = counted(len(link.moves), "item")
    if not link.is_known and old.bank != new.bank:
        scale = f"not checked, with {common} in common. Be sure that θ means what it did"
    elif link.is_shared(old.cutscores):
        scale = "unchanged"
    else:
        shifts = (
            f"{_signed(link.shift_at(at))} at {place(old, at)}" for at in old.cutscores or [0]
        )
        scale = f"moved by {', '.join(shifts)}"
    was, now = (", ".join(place(d, at) for at in d.cutscores) or "none" for d in (old, new))
    before, after = succession.forecasts
    tables, people = succession.changed_settings, old.estimation.population
    results = [f"length {number(before.length, 1)} → {number(after.length, 1)} items"]
    if old.cutscores and new.cutscores:
        rates = (" and ".join(map(percent, each.pass_rates)) for each in (before, after))
        accuracy = f"accuracy {percent(before.accuracy)} → {percent(after.accuracy)}"
        results = [f"pass rate {' → '.join(rates)}", *results, accuracy]
    return [
        f"Scored items, against version {old.digest[:12]}: {items}.",
        f"Scale: {scale}.",
        f"Cutscore: {was}, unchanged." if was == now else f"Cutscore: {was} → {now}.",
        *[f"Settings changed: {', '.join(tables)}."] * bool(tables),
        f"Predicted for the same candidates (mean θ {people.mean:g}, SD {people.sd:g}): "
        f"{', '.join(results)}.",
    ]


def moved_standard(succession: Succession) -> str:
    """Say why a version moves the standard where its cutscore does not, or return ""."""
    design, link = succession.earlier, succession.link
    if (at := succession.shifted_by_scale()) is not None:
        shift = link.shift_at(at)
        stretch = f", and spread {number(1 + link.stretch)} times as far" * bool(link.stretch)
        return (
            f"The {len(link.moves):,} common items have moved together, by {_signed(shift)}"
            f"{stretch}: "
            f"θ = {number(at)} is now θ = {number(at + shift)}. To keep the standard, link the "
            "bank to the old scale (`cutscore calibrate --anchor`), or move the cutscore with it."
        )
    if ratio := succession.steepened:
        return (
            f"The common items' slopes are {number(ratio)} times what they were, so tests would "
            f"misjudge how sure they are. Check D, which was {design.bank.D:g} and is now "
            f"{succession.later.bank.D:g}."
        )
    if not (found := succession.shifted_by_rule()):
        return ""
    old, new = found
    return (
        f"Of those at {place(design, old.cutscore)}, {percent(old.pass_rate, 0)} "
        f"{reach(design, old.cutscore)} now, and {percent(new.pass_rate, 0)} would. Half do so at "
        f"{_half_pass(design, old)}, and would at {_half_pass(design, new)}. To keep the standard, "
        "keep the stopping rule and any prior, and set "
        f'estimation.method = "{design.estimation.method}".'
    )


def _half_pass(design: Design, found: Standard) -> str:
    theta = found.half_pass_theta
    return "no θ near it" if isnan(theta) else place(design, round(theta, 2))


def _signed(value: float) -> str:
    return "+" * (value > 0) + number(value)
