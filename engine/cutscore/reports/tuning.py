"""A tuning's report, for those who must approve the design.

Its sentences and its comparison also go to the terminal, and to the head of the design's file.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from math import floor, hypot, isnan, log10
from typing import Any

import numpy as np

from cutscore.design.design import Design
from cutscore.pages import Input, render_page
from cutscore.pages.charts import Axis, Chart
from cutscore.reports.phrases import (
    NOTABLE_SHARE,
    RULE_NAMES,
    Headline,
    place,
    reach,
    reaching,
    stopping_rule,
    tradeoff_note,
    who_errs,
    with_cutscores,
)
from cutscore.reports.study import assumptions, describe_examinees, exposure_warning, inputs_of
from cutscore.studies.posterior import ERRORS, rate_name
from cutscore.studies.results import as_one_value
from cutscore.studies.standard import STANDARD, is_about_half
from cutscore.studies.strata import Z_95
from cutscore.table import Row
from cutscore.tuning.families import RULES
from cutscore.tuning.target import ERROR_NAMES, RateRequirement
from cutscore.tuning.tuning import Tuning
from cutscore.wording import (
    counted,
    number,
    number_beside,
    percent,
    percent_beside,
    stated_percent,
    telling_digits,
    with_margin,
)
from cutscore_schemas.design.constraints import Priced

PRESENT, TUNED = ("present design", 6), ("tuned design", 0)  # a label and a style
ON_FRONTIER = ((PRESENT[0], 6), (TUNED[0], 13))  # black, which no rule is
NEAR = 1.0  # how far from the cutscores the closer charts reach
TABLED = (0.05, 0.5)  # and between which distances from one the pass rates are listed

NOTABLE_RISE = 1.25  # times the present rate of an error

IN_PLAIN_WORDS = {
    "cutscores": "the cutscore",
    "stopping.method": "the rule that ends a test",
    "stopping.min_items": "the least length",
    "stopping.max_items": "the greatest length",
    "selection.method": "the way that items are chosen",
    "selection.at": "the ability that items are aimed at",
    "exposure.method": "the control of exposure",
    "exposure.max_rate": "the cap on the share of candidates who see an item",
    "time.limit_minutes": "the time limit in minutes",
}
VALUES_IN_PLAIN_WORDS = {
    "stopping.method": RULE_NAMES,
    "selection.at": {
        "cutscore": "the cutscore",
        "estimate": "the candidate's estimate",
        "midway": "midway between the cutscore and the estimate",
    },
    "exposure.method": {
        "eligibility": "holding items back by lot",
        "priced": "favouring the less used items",
    },
}


def report(tuning: Tuning, origin: str = "") -> str:
    """Render a tuning's report as one page. `origin` says how it departs from the design's file."""
    needs, study = tuning.target.accuracy, tuning.results.study
    columns = {"pcc": "PCC"} | {need.column: need.name for need in needs}
    return render_page(
        __package__,
        "tuning.html",
        tuning=tuning,
        headlines=headlines(tuning, origin),
        notes=notes(tuning),
        comparison=comparison(tuning),
        describe=describe,
        figure=figure,
        columns=columns,
        present=study.cells[0].design,
        who=describe_examinees(study.examinees),
        seed=study.seed,
        frontiers=[
            _frontier_chart(tuning, column, name, needs) for column, name in columns.items()
        ],
        by_theta=[with_cutscores(chart, [tuning.design]) for chart in _error_charts(tuning)],
        pass_rates=dict(_pass_rates(tuning, cutscore) for cutscore in tuning.design.cutscores),
        inputs=[
            *inputs_of(tuning.results),
            Input("Design written", tuning.design.name, tuning.design.digest),
        ],
    )


def figure(row: Row, column: str, limits: Sequence[float] = ()) -> str:
    """Format a figure with its standard error, in enough digits to tell it from its `limits`."""
    value, se = row[column], row[f"{column}_se"]
    if column in ("atl", "minutes"):
        return with_margin(number(value), se)
    digits = min(max(2, -floor(log10(100 * se))), 6) if se > 0 else 2
    digits = telling_digits([100 * value], [100 * limit for limit in limits], digits)
    return with_margin(percent(value, digits), 100 * se, digits)


def describe(design: Design) -> str:
    """Word a design's stopping rule and its selection in a line."""
    selection, aim = design.selection, design.selection.at
    aimed = [f"aimed {aim}" if aim == "midway" else f"aimed at the {aim}"] if aim else []
    by = f"selected by {selection.label}" + " per minute" * bool(selection.per)
    priced = ["with prices"] * isinstance(design.exposure, Priced)
    return ", ".join([stopping_rule(design), by, *aimed, *priced])


def headlines(tuning: Tuning, origin: str = "") -> list[Headline]:
    """Say what was tuned, whether the target is met, what would change, and for whom."""
    said = [Headline(origin, "designs", True)] if origin else []
    is_met, how, *details = verdict(tuning)
    said.append(Headline(f"{is_met} {how}", "designs", not tuning.is_met))
    if not tuning.is_unchanged:
        before, after = (cell.settings for cell in tuning.results.study.cells)
        changes = changes_between(before, after, IN_PLAIN_WORDS)
        own = before.keys() & after.keys() - IN_PLAIN_WORDS.keys()
        if any(before[key] != after[key] for key in own if key.startswith("stopping.")):
            changes.append("the evidence that a test needs before it stops")
        said.append(
            Headline(f"That design changes {'; '.join(changes) or 'only details'}.", "designs")
        )
    return [*said, *effects(tuning), Headline(" ".join(details), "changes")]


def changes_between(
    before: Mapping[str, Any], after: Mapping[str, Any], keys: Iterable[str]
) -> list[str]:
    """Word each of these dotted settings that differs: "the least length, from 5 to 9"."""

    def worded(key: str, value: Any) -> str:
        if value is None:
            return "none set"
        if key == "exposure.max_rate":
            return stated_percent(value)
        text = f"{value:g}" if isinstance(value, float) else str(as_one_value(value))
        return VALUES_IN_PLAIN_WORDS.get(key, {}).get(text, text)

    values = {key: [worded(key, settings.get(key)) for settings in (before, after)] for key in keys}
    return [
        f"{IN_PLAIN_WORDS.get(key, key)}, from {old} to {new}"
        for key, (old, new) in values.items()
        if old != new
    ]


def verdict(tuning: Tuning) -> Iterator[str]:
    """State the result in sentences, the first of which says whether the target is met."""
    yield from _gain(tuning) if tuning.is_met else _miss(tuning)
    if (late := tuning.tuned.get("out_of_time", 0)) > NOTABLE_SHARE:
        yield f"{percent(late)} of candidates run out of time."
    yield from _standard(tuning)


def _miss(tuning: Tuning) -> Iterator[str]:
    """Say how near the closest design came, and what would reach further."""
    tuned, target = tuning.tuned, tuning.target
    needs = target.accuracy + [need for need in target.standard if not need.is_met(tuned)]
    yield f"No design was found that meets the target ({'; '.join(map(str, needs))})."
    reached = "; ".join(f"{need.name} {figure(tuned, need.column, [need.limit])}" for need in needs)
    yield f"The closest reaches {reached}, with {number(tuned['atl'], 1)} items on average."
    if not tuning.holds_cap:
        yield "Its tests are too long for the exposure cap to hold."
    if all(need.is_met(tuned) for need in target.accuracy) and needs != target.accuracy:
        yield "The rules optimal, sprt and glr can lean so as to keep the passing standard."
    else:
        design = tuning.design
        is_counted = design.fewest_by_blueprint == design.stopping.longest
        longer = "a higher count in the blueprint" if is_counted else "a higher max_items"
        yield f"More items near the cutscore, or {longer}, would reach further."


def _standard(tuning: Tuning) -> Iterator[str]:
    """Say where the passing standard really lies."""
    places = (tuning.half_pass(row) for row in (tuning.tuned, tuning.present))
    for cutscore, after, before in zip(tuning.design.cutscores, *places, strict=True):
        was = "" if tuning.is_unchanged else f" (at present, {_at(before, cutscore)})"
        rate = tuning.tuned[rate_name("pass_rate", cutscore)]
        verb = reach(tuning.design, cutscore)
        yield (
            f"Half of candidates {verb} {_at(after, cutscore)}{was}, and "
            f"{percent_beside(rate, *STANDARD, fewest=0)} at the cutscore, "
            f"{place(tuning.design, cutscore)}."
        )
        is_free = tuning.target.yields_to or not tuning.target.standard
        if is_free and not is_about_half(rate):
            yield "The ceilings on errors have moved the passing standard."


def _at(theta: float, cutscore: float) -> str:
    if isnan(theta):
        return "nowhere near the cutscore"
    return f"at θ = {number_beside(theta, [cutscore])}"


def _gain(tuning: Tuning) -> Iterator[str]:
    """Say what a design that meets the target saves, and where its errors rise most."""
    present, tuned, target = tuning.present, tuning.tuned, tuning.target
    asked = "; ".join(map(str, target.accuracy))
    is_clear = all(need.excess(tuned) <= 0 for need in target.requirements)
    within, cost = "" if is_clear else ", within Monte Carlo error", target.cost
    gives = f"{'gives' if cost == 'atl' else 'takes'} {number(tuned[cost], 1)} {target.minimise}"
    if tuning.is_unchanged:
        yield f"The present design meets the target ({asked}){within}."
        yield f"It {gives} on average. Nothing shorter was found, so it is unchanged."
        return
    yield f"The tuned design meets the target ({asked}){within}."
    change, how = tuned[cost] / present[cost] - 1, "meets it too" if tuning.was_met else "misses it"
    if not tuning.was_met and all(need.is_met(present) for need in target.accuracy):
        keeps = all(need.is_met(present) for need in target.standard)
        how = "breaks its exposure cap" if keeps else "does not keep the passing standard"
    yield (
        f"It {gives} on average, {percent_beside(abs(change), 0)} "
        f"{'more' if change > 0 else 'fewer'} than the present design, which {how}."
    )
    wrong = partial(wrong_at, design := tuning.design)
    theta = max(tuning.thetas, key=lambda x: wrong(tuned, x)[0] - wrong(present, x)[0])
    (before, before_se), (after, after_se) = wrong(present, theta), wrong(tuned, theta)
    if after - before > max(NOTABLE_SHARE, Z_95 * (before_se**2 + after_se**2) ** 0.5):
        deserved = design.labels[bisect_right(design.cutscores, theta)]
        yield (
            f"Wrong decisions rise most at {place(design, theta)}. Of 100 candidates there, who "
            f"deserve “{deserved}”, {number(100 * after, 1)} would get another result, up from "
            f"{number(100 * before, 1)}."
        )


def notes(tuning: Tuning) -> list[str]:
    return [*assumptions(tuning.results.study), *length_notes(tuning)]


def length_notes(tuning: Tuning) -> Iterator[str]:
    """Say where a minimum length stood in the way of a shorter test."""
    shortest = tuning.design.stopping.shortest
    if tuning.tuned["atl"] < 1.01 * (fewest := tuning.design.fewest_by_blueprint):
        yield f"The blueprint allows no test of fewer than {fewest} items."
    elif (
        shortest > 1
        and tuning.tuned["atl"] < 1.01 * shortest
        and shortest == tuning.results.study.cells[0].design.stopping.shortest
    ):
        yield f"Nearly every test stops at {shortest} items, so a lower min_items may save more."
    for rule, (design, *_), _ in tuning.frontiers:
        if rule == "optimal" and design.stopping.shortest > shortest:
            yield (
                f"Optimal boundaries were held to their default of {design.stopping.shortest} "
                "items or more. A min_items written in the design applies to every rule."
            )


def comparison(tuning: Tuning) -> Iterator[tuple[str, str, str, str]]:
    """List each measure with its limit, and its value under the present and the tuned design."""
    rows, needs = (tuning.present, tuning.tuned), tuning.target.requirements
    names = {"atl": "Average test length", "minutes": "Average minutes", "pcc": "PCC"}
    names |= ERROR_NAMES | {need.column: need.name for need in needs}
    for cutscore in (design := tuning.design).cutscores:
        name = f"Share {reaching(design, cutscore)} at {place(design, cutscore)}"
        names[rate_name("pass_rate", cutscore)] = name
    names |= {"forced": "Forced decisions", "out_of_time": "Out of time"}
    names |= {"max_exposure": "Top exposure of a scored item"}
    for column in (column for column in names if column in tuning.tuned):
        own = [need for need in needs if need.column == column]
        before, after = (figure(row, column, [need.limit for need in own]) for row in rows)
        yield names[column], ", ".join(need.bound for need in own), before, after
    before, after = (number(row["learnt_to_pass"], 0) for row in rows)
    yield "Learnt answers that pass a guesser", "", before, after


def wrong_at(design: Design, row: Row, theta: float) -> tuple[float, float]:
    """Return the share of examinees at θ who are placed wrongly, and its standard error."""
    high, low = (rate_name(error, theta) for error in ERRORS)
    rate = row[high] + row[low]
    if theta in design.cutscores:  # the pass rate is the closer estimate there, and is shown too
        low = rate_name("pass_rate", theta)
        rate = row[high] + 1 - row[low]
    return rate, hypot(row[f"{high}_se"], row[f"{low}_se"])


def effects(tuning: Tuning) -> Iterator[Headline]:
    """Say who would be wrongly placed, what a leak would do, and which items are overused."""
    for error, (who, what) in who_errs(tuning.design).items():
        if not isnan(tuning.tuned[error]):
            after, change = _change(tuning, error)
            has_risen = tuning.tuned[error] > NOTABLE_RISE * tuning.present[error]
            text = f"Of 100 candidates who {who}, {after} {what}{change}."
            yield Headline(text, "changes", has_risen and _is_real(tuning, error))
    before, after = (row["learnt_to_pass"] for row in (tuning.present, tuning.tuned))
    if NOTABLE_RISE * after < before:
        text = (
            f"A leak would do more harm: a guesser who had learnt {counted(int(after), 'answer')} "
            f"would pass half the time, where it now takes {number(before, 0)}."
        )
        yield Headline(text, "designs", True)
    if warning := exposure_warning(tuning.results, 2):
        name = "present" if tuning.is_unchanged else "tuned" if tuning.is_met else "closest"
        yield Headline(f"The {name} design {warning}.", "designs", True)


def _is_real(tuning: Tuning, column: str) -> bool:
    """Whether the two designs differ in a column by more than chance."""
    se = hypot(tuning.present[f"{column}_se"], tuning.tuned[f"{column}_se"])
    return bool(abs(tuning.tuned[column] - tuning.present[column]) > Z_95 * se)


def _change(tuning: Tuning, column: str) -> tuple[str, str]:
    """Give a tuned rate per 100 and its change, in the fewest digits that do not mislead."""
    before, after = (100 * row[column] for row in (tuning.present, tuning.tuned))
    is_real = _is_real(tuning, column)
    limits = [100 * need.limit for need in tuning.target.accuracy if need.column == column]
    fewest = int(min(before, after) < 5)
    digits = telling_digits([after], limits + [before] * is_real, fewest)
    if tuning.is_unchanged:
        return number(after, digits), ""
    way = f"{'up' if after > before else 'down'} from {number(before, digits)}"
    return number(after, digits), f", {way if is_real else 'about as now'}"


def _pass_rates(tuning: Tuning, cutscore: float) -> tuple[str, list[tuple[str, ...]]]:
    """Return a title, and the pass rates of both designs at each θ near a cutscore."""
    design = tuning.design
    both = [tuning.pass_rates(row, cutscore) for row in (tuning.present, tuning.tuned)]
    rows = [
        (
            place(design, theta) + ", the cutscore" * (theta == cutscore),
            *(percent(rates[theta]) for rates in both),
        )
        for theta in both[0]
        if theta == cutscore or TABLED[0] < abs(theta - cutscore) < TABLED[1]
    ]
    return f"Share {reaching(design, cutscore)}", rows


def _frontier_chart(tuning: Tuning, column: str, name: str, needs: list[RateRequirement]) -> Chart:
    # Fixed-length tests are so much longer that they would squeeze the rest into a corner.
    lines = [
        rows for rule, _, rows in tuning.frontiers if rule != "fixed" or len(tuning.frontiers) == 1
    ]
    cost, unit = tuning.target.cost, tuning.target.minimise
    longest = max(row[cost] for row in chain([tuning.present, tuning.tuned], *lines))
    x, y = Axis(f"Average test length ({unit})", high=1.05 * longest), Axis(name, percent=True)
    chart = Chart(f"{name} against test length", x, y, tradeoff_note(column), 310)

    def plot(rows: list[Row], label: str, style: int, tips: list[str]) -> None:
        atl, atl_se, value, se = (
            np.array([row[key] for row in rows])
            for key in (cost, f"{cost}_se", column, f"{column}_se")
        )
        if len(rows) > 1:
            chart.line(np.sort(atl), value[atl.argsort()], label, style)
        chart.points(atl, value, label, style, tips, (Z_95 * atl_se, Z_95 * se))

    for rule, designs, rows in tuning.frontiers:
        tips = list(map(describe, designs))
        plot(rows, RULE_NAMES[rule], list(RULES).index(rule), tips)
    for row, (label, style) in zip((tuning.present, tuning.tuned), ON_FRONTIER, strict=True):
        plot([row], label, style, [label])
        chart.vertical(row[cost], label.split()[0])
    for need in needs:
        if need.column == column:
            chart.horizontal(need.limit, "target")
    return chart


def _error_charts(tuning: Tuning) -> Iterator[Chart]:
    thetas, cutscores = np.array(tuning.thetas), tuning.design.cutscores
    present, tuned = (
        np.array([wrong_at(tuning.design, row, theta) for theta in tuning.thetas]).T
        for row in (tuning.present, tuning.tuned)
    )
    x = Axis("True θ", cutscores[0] - NEAR, cutscores[-1] + NEAR)
    note = "Bands are 95% Monte Carlo intervals."
    share = Axis("Share of candidates", 0, percent=True)
    rates = Chart("Wrong decisions near a cutscore", x, share, note)
    for (rate, se), (label, style) in ((present, PRESENT), (tuned, TUNED)):
        rates.band(thetas, rate - Z_95 * se, rate + Z_95 * se, style=style)
        rates.line(thetas, rate, label, style)
    for ceilings in (tuning.target.false_pass_at, tuning.target.false_fail_at):
        if ceilings:
            rates.points(list(ceilings), list(ceilings.values()), "ceiling", 1)
    yield rates

    note = "Above zero, the tuned design errs more often than the present one."
    y = Axis("Tuned minus present", percent=True)
    change = Chart("Change in wrong decisions", "True θ", y, note)
    gap, margin = tuned[0] - present[0], Z_95 * np.hypot(tuned[1], present[1])
    change.band(thetas, gap - margin, gap + margin, style=TUNED[1])
    yield change.line(thetas, gap, style=TUNED[1]).horizontal(0)
