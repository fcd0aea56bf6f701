"""A tuning's report, for those who must approve the design.

Its sentences and its comparison also go to the terminal, and to the head of the design's file.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from math import floor, hypot, isnan, log10
from typing import Any

import numpy as np

from cutscore.design.design import Design
from cutscore.pages import Input, render_page
from cutscore.pages.charts import Axis, Chart
from cutscore.reports.phrases import (
    MOST_EXPOSED,
    NOTABLE_SHARE,
    PLAIN_WORDS,
    RULE_NAMES,
    Headline,
    place,
    plain_setting,
    plain_value,
    reaching,
    stopping_rule,
    tradeoff_note,
    who_errs,
    with_cutscores,
)
from cutscore.reports.standard import standard_headline
from cutscore.reports.study_conditions import assumptions, describe_examinees, inputs_of
from cutscore.reports.study_headlines import exposure_warning
from cutscore.studies.posterior import ERRORS, rate_name
from cutscore.studies.results import as_one_value
from cutscore.studies.strata import Z_95
from cutscore.table import Row
from cutscore.tuning.families import RULES
from cutscore.tuning.target import ERROR_NAMES, RateRequirement
from cutscore.tuning.tuning import Tuning
from cutscore.wording import counted, number, percent, percent_beside, telling_digits, with_margin
from cutscore_schemas.arrays import Floats
from cutscore_schemas.design.constraints import Priced

PRESENT, TUNED = ("present design", 6), ("tuned design", 0)  # a label and a style
ON_FRONTIER = ((PRESENT[0], 6), (TUNED[0], 13))  # black, which no rule is
NEAR = 1.0  # how far from the cutscores the closer chart reaches

NOTABLE_RISE = 1.25  # times the present rate of an error

# What tuning may change, apart from the settings of one rule.
TUNED_KEYS = ["stopping.method", "stopping.min_items", "stopping.max_items"]
TUNED_KEYS += ["selection.method", "selection.at", "exposure.method"]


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
        results=tuning.results,
        most_exposed=MOST_EXPOSED,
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
    aimed = [plain_setting("selection.at", aim)] if aim else []
    by = f"selected by {selection.label}" + " per minute" * bool(selection.per)
    priced = ["with prices"] * isinstance(design.exposure, Priced)
    return ", ".join([stopping_rule(design), by, *aimed, *priced])


def headlines(tuning: Tuning, origin: str = "") -> list[Headline]:
    """Say what was tuned, whether the target is met, what would change, and for whom."""
    said = [Headline(origin, "designs", True)] if origin else []
    sentences = _gain(tuning) if tuning.is_met else _miss(tuning)
    said.append(Headline(" ".join(sentences), "designs", not tuning.is_met))
    if not tuning.is_unchanged:
        before, after = (cell.settings for cell in tuning.results.study.cells)
        changes = changes_between(before, after, TUNED_KEYS)
        own = before.keys() & after.keys() - TUNED_KEYS
        if any(before[key] != after[key] for key in own if key.startswith("stopping.")):
            changes.append("the evidence that a test needs before it stops")
        text = f"That design changes {'; '.join(changes) or 'only details'}."
        said.append(Headline(text, "designs"))
    return [*said, *effects(tuning), _standard(tuning)]


def changes_between(
    before: Mapping[str, Any], after: Mapping[str, Any], keys: Iterable[str]
) -> list[str]:
    """Word each of these dotted settings that differs: "the least length, from 5 to 9"."""
    changes = []
    for key in keys:
        old, new = (plain_value(key, as_one_value(each.get(key))) for each in (before, after))
        if old != new:
            changes.append(f"{PLAIN_WORDS.get(key, [key])[0]}, from {old} to {new}")
    return changes


def _miss(tuning: Tuning) -> Iterator[str]:
    """Say how near the closest design came, and what would reach further."""
    tuned, target = tuning.tuned, tuning.target
    needs = target.accuracy + [need for need in target.standard if not need.is_met(tuned)]
    yield f"No design was found that meets the target ({'; '.join(map(str, needs))})."
    reached = "; ".join(f"{need.name} {figure(tuned, need.column, [need.limit])}" for need in needs)
    yield f"The closest reaches {reached}, with {number(tuned['atl'], 1)} items on average."
    if not tuning.holds_cap(tuned):
        yield "Its tests are too long for the exposure cap to hold."
    if all(need.is_met(tuned) for need in target.accuracy) and needs != target.accuracy:
        return  # only the standard is missed, and its own headline has the remedy
    is_counted = tuning.design.fewest_by_blueprint == tuning.design.stopping.longest
    longer = "a higher count in the blueprint" if is_counted else "a higher max_items"
    yield f"More items near the cutscore, or {longer}, would reach further."


def _standard(tuning: Tuning) -> Headline:
    """Say where the passing standard lies, by the pass rates that the target was judged on."""
    standards = (
        found._replace(pass_rate=tuning.tuned[rate_name("pass_rate", found.cutscore)])
        for found in tuning.results.standards_of(2)
    )
    remedy = "The rules optimal, sprt and glr can lean so as to keep the passing standard."
    if tuning.target.yields_to or not tuning.target.standard:
        remedy = "The ceilings on errors have moved the passing standard."
    return standard_headline(tuning.design, standards, remedy)._replace(section="changes")


def _gain(tuning: Tuning) -> Iterator[str]:
    """Say what a design that meets the target saves."""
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
    change, how = tuned[cost] / present[cost] - 1, "misses it"
    if tuning.meets(present):
        how = "meets it too"
    elif all(need.is_met(present) for need in target.accuracy):
        keeps = all(need.is_met(present) for need in target.standard)
        how = "breaks its exposure cap" if keeps else "does not keep the passing standard"
    yield (
        f"It {gives} on average, {percent_beside(abs(change), 0)} "
        f"{'more' if change > 0 else 'fewer'} than the present design, which {how}."
    )


def notes(tuning: Tuning) -> Iterator[str]:
    """Say what was assumed, and where a minimum length stood in the way of a shorter test."""
    yield from assumptions(tuning.results.study)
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


def _wrong_by_theta(tuning: Tuning) -> tuple[Floats, Floats]:
    """Return θ values, and the share placed wrongly there as [(rate, its error), design, θ]."""
    summary, thetas, found = tuning.results.summary, tuning.results.study.error_thetas, []
    for theta in thetas:
        high, low = (rate_name(error, theta) for error in ERRORS)
        rate = summary[high] + summary[low]
        if theta in tuning.design.cutscores:  # the pass rate is the closer estimate, and is shown
            rate = summary[high] + 1 - summary[low := rate_name("pass_rate", theta)]
        found.append((rate, np.hypot(summary[f"{high}_se"], summary[f"{low}_se"])))
    return np.array(thetas), np.stack(found, axis=-1)


def effects(tuning: Tuning) -> Iterator[Headline]:
    """Say who would be wrongly placed, what a leak would do, and which items are overused."""
    for error, words in who_errs(tuning.design).items():
        if not isnan(tuning.tuned[error]):
            yield _change(tuning, error, *words)
    thetas, (rates, errors) = _wrong_by_theta(tuning)
    at = int((rises := rates[1] - rates[0]).argmax())
    if rises[at] > max(NOTABLE_SHARE, Z_95 * hypot(*errors[:, at])):
        deserved = tuning.design.labels[bisect_right(tuning.design.cutscores, thetas[at])]
        text = (
            f"Wrong decisions rise most at {place(tuning.design, thetas[at])}. Of 100 candidates "
            f"there, who deserve “{deserved}”, {number(100 * rates[1, at], 1)} would get another "
            f"result, up from {number(100 * rates[0, at], 1)}."
        )
        yield Headline(text, "changes")
    if (late := tuning.tuned.get("out_of_time", 0)) > NOTABLE_SHARE:
        yield Headline(f"{percent(late)} of candidates run out of time.", "designs")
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


def _change(tuning: Tuning, error: str, who: str, what: str) -> Headline:
    """Give a tuned rate per 100 and its change, in the fewest digits that do not mislead."""
    before, after = 100 * tuning.results.summary[error]
    is_real = bool(abs(after - before) > 100 * Z_95 * hypot(*tuning.results.summary[f"{error}_se"]))
    limits = [100 * need.limit for need in tuning.target.accuracy if need.column == error]
    digits = telling_digits([after], limits + [before] * is_real, int(min(before, after) < 5))
    way = f"{'up' if after > before else 'down'} from {number(before, digits)}"
    change = "" if tuning.is_unchanged else f", {way if is_real else 'about as now'}"
    text = f"Of 100 candidates who {who}, {number(after, digits)} {what}{change}."
    return Headline(text, "changes", is_real and after > NOTABLE_RISE * before)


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
    thetas, found = _wrong_by_theta(tuning)
    (present, tuned), cutscores = found.swapaxes(0, 1), tuning.design.cutscores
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
