"""A bank's report: a verdict, tables and plots. The terminal shows all but the plots."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from cutscore.files.banks.attributes import names_error
from cutscore.files.banks.writer import model_names
from cutscore.irt.models import information
from cutscore.pages import Input, render_page
from cutscore.pages.charts import Axis, Chart
from cutscore.reports.phrases import Headline
from cutscore.wording import counted, exact, number, number_beside, percent
from cutscore_schemas.arrays import Floats
from cutscore_schemas.design.bank import Bank

MAX_POINTS = 2000  # in a chart
MAX_SUSPECTS = 2000  # on the page
HIGHEST_SE = 1.5  # that is drawn

GOOD_SE = 0.3  # a reliability of about 0.9, where abilities have SD 1
USELESS_SE = 0.5  # and of 0.75
GOOD_INFORMATION = GOOD_SE**-2
FEWEST_TESTS = 3  # with no item in common; fewer, and candidates see much the same items
GAP = 0.5  # of θ, above a cutscore

TEST_LENGTHS = (10, 20, 50)
MAX_AREAS = 30  # an attribute with more values than this is no grouping

# Valid, but worth a second look. The slopes are D·a, so they mean the same under either metric.
FLAT_SLOPE, STEEP_SLOPE, FAR_DIFFICULTY, HIGH_GUESSING, LOW_CEILING = 0.3, 6, 5, 0.4, 0.8


class Listing(NamedTuple):
    """A table of text, which the terminal and the page both show."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1  # the rest hold numbers


class _Limit(NamedTuple):
    """A bound on one parameter, beyond which an item is suspect."""

    parameter: str
    values: Floats
    side: str  # of the limit, on which an item is suspect
    limit: float
    reason: str


def bank_page(
    files: Sequence[Input],
    bank: Bank,
    notes: Sequence[str],
    cutscores: Sequence[float],
    origin: Sequence[str] = (),
) -> str:
    """Describe a bank that was read from `files`, the first of which holds its items.

    `origin` has sentences on where the cutscores came from.
    """
    charts = [*_precision_charts(bank, cutscores), *_item_charts(bank)]
    for chart in charts:
        for cutscore in cutscores:
            chart.vertical(cutscore, f"cutscore {exact(cutscore, 0)}")
    return render_page(
        __package__,
        "bank.html",
        name=files[0].name,
        inputs=[*files, Input("Bank as read", f"{len(bank):,} items", bank.digest)],
        verdict=verdict(bank, cutscores),
        suspect_if=_suspect_if(bank),
        size=len(bank),
        notes=notes,
        origin=origin,
        charts=charts,
        listings=summarise(bank, cutscores),
        suspects=list_suspects(bank, MAX_SUSPECTS),
    )


def verdict(bank: Bank, cutscores: Sequence[float]) -> list[Headline]:
    """Say whether the bank can support decisions at each cutscore, and if any item is suspect."""
    found = [_at_cutscore(bank, cutscore) for cutscore in sorted(set(cutscores))] or [_range(bank)]
    if count := len(suspects(bank)):
        text = (
            f"Suspect items, whose parameters should be checked: {count:,} of {len(bank):,}. "
            "The verdict leaves them out, though the tables and charts count them."
        )
        return [*found, Headline(text, "suspects", True)]
    return [*found, Headline("No item has unusual parameters.", "suspects")]


def _sound_information(bank: Bank, thetas: Sequence[float] | Floats) -> Floats:
    """Return information as [item, θ], with none for a suspect item.

    A slip such as a = 14.5 for 1.45 would otherwise outweigh a whole bank.
    """
    by_item = np.array(information(bank, thetas))
    by_item[list(suspects(bank))] = 0
    return by_item


def _at_cutscore(bank: Bank, cutscore: float) -> Headline:
    totals = np.sort(_sound_information(bank, [cutscore])[:, 0])[::-1].cumsum()
    where, whole = f"the cutscore θ = {exact(cutscore, 0)}", float(totals[-1])
    if whole < GOOD_INFORMATION:
        se = max(whole, 1e-12) ** -0.5
        how = "cannot support decisions" if se > USELESS_SE else "is weak"
        size = "above 100" if se > 100 else f"of {number_beside(se, [GOOD_SE])}"
        text = (
            f"The bank {how} at {where}. Even a test of every item would have a standard error "
            f"{size} there, where {GOOD_SE} is usual, and would fail about "
            f"{percent(NormalDist().cdf(-GAP / se), 0)} of those who are {GAP} above it. "
        )
        if information(bank, [cutscore]).sum() >= GOOD_INFORMATION:
            text += "That leaves out its suspect items, which would change it: check them first."
        else:
            text += (
                "Add items of a difficulty near the cutscore, or check that it is on the θ scale."
            )
        return Headline(text, "precision", True)
    length, tests = (
        int(np.searchsorted(totals, GOOD_INFORMATION)) + 1,
        int(whole // GOOD_INFORMATION),
    )
    is_thin = tests < FEWEST_TESTS
    text = (
        f"The bank {'is thin' if is_thin else 'can support decisions'} at {where}. A standard "
        f"error of {GOOD_SE} takes its best {counted(length, 'item')} there, and it has enough "
        f"for at most {counted(tests, 'test')} so precise with no item in common."
    )
    return Headline(text, "precision", is_thin)


def _range(bank: Bank) -> Headline:
    """Say over what range of θ the bank is precise, for want of a cutscore."""
    thetas = np.linspace(-4, 4, 33)
    good = thetas[_sound_information(bank, thetas).sum(axis=0) >= GOOD_INFORMATION]
    advice = "Give a cutscore for a verdict on decisions."
    if not len(good):
        text = f"Even a test of every item reaches a standard error of {GOOD_SE} at no ability."
        return Headline(f"{text} {advice}", "precision", True)
    span = f"as low as θ = {number(good[0])} and as high as {number(good[-1])}"
    text = f"The whole bank reaches a standard error of {GOOD_SE} at abilities {span}."
    return Headline(f"{text} {advice}", "precision")


def summarise(bank: Bank, cutscores: Sequence[float]) -> list[Listing]:
    """Tabulate a bank's models, parameters, precision and areas."""
    return [_models(bank), _parameters(bank), _precision(bank, cutscores), *_areas(bank, cutscores)]


def best_information(by_item: Floats) -> dict[str, Floats]:
    """Sum [item, θ] into the information of the best tests of a few lengths, and of all items."""
    totals = np.cumsum(np.sort(by_item, axis=0)[::-1], axis=0)
    best = {f"Best {n}": totals[n - 1] for n in TEST_LENGTHS if n < len(totals)}
    return best | {"All items": totals[-1]}


def standard_error(total: Floats) -> Floats:
    """Return the standard error, or NaN where there is next to no information."""
    return np.where(total > 1e-4, total, np.nan) ** -0.5


def suspects(bank: Bank) -> dict[int, str]:
    """Return why each doubtful item is doubtful, by its row."""
    reasons: dict[int, list[str]] = {}
    for check in _limits(bank):
        values = check.values
        beyond = np.abs(values) > check.limit if check.side != "below" else values < check.limit
        for row in np.flatnonzero(beyond).tolist():
            value = number_beside(values[row], [-check.limit, check.limit])
            reasons.setdefault(row, []).append(f"{check.reason} ({check.parameter} = {value})")
    return {row: "; ".join(reasons[row]) for row in sorted(reasons)}


def _suspect_if(bank: Bank) -> list[str]:
    return [
        f"{check.parameter} is {check.side} {'±' * (check.side == 'beyond')}{check.limit:.4g}: "
        f"{check.reason}"
        for check in _limits(bank)
    ]


def _limits(bank: Bank) -> list[_Limit]:
    farthest = bank.b[np.arange(len(bank)), np.nanargmax(np.abs(bank.b), axis=1)]
    return [
        _Limit("a", bank.a, "below", FLAT_SLOPE / bank.D, "barely discriminates"),
        _Limit("a", bank.a, "above", STEEP_SLOPE / bank.D, "implausibly steep"),
        _Limit("b", farthest, "beyond", FAR_DIFFICULTY, "extreme difficulty"),
        _Limit("c", bank.c, "above", HIGH_GUESSING, "easily guessed"),
        _Limit("u", bank.u, "below", LOW_CEILING, "often missed by the ablest"),
    ]


def list_suspects(bank: Bank, most: int) -> Listing:
    rows = [(bank.ids[row], reason) for row, reason in suspects(bank).items()]
    shown = f" (the first {most:,})" if len(rows) > most else ""
    title = f"Suspect items: {len(rows):,}{shown}" if rows else "Suspect items: none"
    return Listing(title, ("Item", "Why"), rows[:most], text_columns=2)


def _models(bank: Bank) -> Listing:
    counts = Counter(zip(model_names(bank), bank.top_scores.tolist(), strict=True))
    rows = [(model, str(top + 1), f"{n:,}") for (model, top), n in sorted(counts.items())]
    return Listing("Models", ("Model", "Categories", "Items"), rows)


def _parameters(bank: Bank) -> Listing:
    used = {
        "a": bank.a,
        "b": bank.b[~np.isnan(bank.b)],
        "c": bank.c[bank.c > 0],
        "u": bank.u[bank.u < 1],
    }
    rows = [
        (name, *map(number, np.percentile(values, [0, 25, 50, 75, 100])))
        for name, values in used.items()
        if len(values)
    ]
    return Listing("Parameters", ("Parameter", "Least", "25%", "Median", "75%", "Greatest"), rows)


def _areas(bank: Bank, cutscores: Sequence[float]) -> Iterator[Listing]:
    by_item = information(bank, cutscores or [0.0])
    header = [f"Information at {exact(theta)}" for theta in cutscores or [0.0]]
    for name, written in bank.attributes.items():
        spellings: dict[str, str] = {}  # a design's targets ignore letter case too
        values = [spellings.setdefault(value.casefold(), value) for value in written]
        areas = sorted(set(values))
        is_grouping = 1 < len(areas) <= min(MAX_AREAS, len(bank) / 2) and name != "enemies"
        if (is_grouping and not names_error(name)) or name == "content":
            codes = {area: code for code, area in enumerate(areas)}
            members = np.array([codes[value] for value in values])
            totals = np.transpose([np.bincount(members, column) for column in by_item.T])
            rows = [
                (area or "(blank)", f"{n:,}", percent(n / len(bank)), *map(number, total))
                for area, n, total in zip(areas, np.bincount(members), totals, strict=True)
            ]
            yield Listing(f"Items by {name}", (name, "Items", "Share", *header), rows)


def _precision(bank: Bank, cutscores: Sequence[float]) -> Listing:
    thetas = sorted({*range(-4, 5), *cutscores})
    best = best_information(information(bank, thetas))
    columns = np.transpose([best["All items"], *map(standard_error, best.values())])
    rows = [
        (("cutscore " if theta in cutscores else "") + exact(theta), *map(number, values))
        for theta, values in zip(thetas, columns, strict=True)
    ]
    title = "Information, and the standard error with the best items at each θ"
    return Listing(title, ("θ", "Information", *best), rows, text_columns=0)


def _precision_charts(bank: Bank, cutscores: Sequence[float]) -> list[Chart]:
    reach = max([4.0, *(abs(cutscore) + 1 for cutscore in cutscores)])
    thetas = np.linspace(-reach, reach, 161 if len(bank) <= 10_000 else 41)
    best = best_information(information(bank, thetas))
    total = Chart("Information of the whole bank", "θ", Axis("Information", low=0))
    errors = Chart(
        "Standard error with the best items at each θ",
        Axis("θ", low=-reach, high=reach),
        Axis("Standard error", low=0),
        note="No adaptive test of that length can do better.",
    )
    for label, values in best.items():
        se = standard_error(values)
        errors.line(thetas, np.where(se <= max(HIGHEST_SE, 2 * se.min()), se, np.nan), label)
    return [total.line(thetas, best["All items"]), errors]


def _item_charts(bank: Bank) -> list[Chart]:
    # An extreme item is drawn at the edge, so that it does not squeeze the rest together.
    edge = FAR_DIFFICULTY + 1
    location = np.nanmean(bank.b, axis=1)
    drawn = location.clip(-edge, edge)
    note = f"Items beyond ±{edge} are drawn at the edge. " if (drawn != location).any() else ""
    centres, counts = np.unique(np.round(drawn * 2) / 2, return_counts=True)
    axis = "Difficulty (b)" if bank.b.shape[1] == 1 else "Difficulty (b, or the thresholds' mean)"
    spread = Chart("Difficulties", axis, Axis("Items", low=0, whole=True), note=note)
    for centre, count in zip(centres.tolist(), counts.tolist(), strict=True):
        spread.bar(centre - 0.225, centre + 0.225, count, counted(count, "item"))
    doubtful, step = suspects(bank), -(-len(bank) // MAX_POINTS)
    sample = [row for row in range(0, len(bank), step) if row not in doubtful]
    listed = list(doubtful)[:MAX_SUSPECTS]
    note += f"One item in {step} is drawn, and every suspect that is listed." if step > 1 else ""
    scatter = Chart("Items", axis, Axis("Discrimination (a)", low=0), note=note)
    for style, (label, rows) in enumerate((("item", sample), ("suspect", listed))):
        if rows:
            tips = [f"{bank.ids[r]}: a {number(bank.a[r])}, b {number(location[r])}" for r in rows]
            scatter.points(drawn[rows], bank.a[rows], label, style, tips)
    return [spread, scatter]
