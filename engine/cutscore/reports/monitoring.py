"""A live exam's review as one page, which opens with what needs action."""

import shlex
from collections import Counter
from itertools import groupby

import numpy as np

from cutscore.appeals.rescoring import Change
from cutscore.design.design import Design
from cutscore.files.banks.writer import bank_columns
from cutscore.monitoring import drift, next_version, session_checks
from cutscore.monitoring.analysis import FEWEST_SESSIONS
from cutscore.monitoring.drift import ItemChange
from cutscore.monitoring.figures import ACCURACY, DECISIONS, PRECISION, Figure, Value
from cutscore.monitoring.groups import FEWEST_IN_GROUP
from cutscore.monitoring.review import Review
from cutscore.pages import render_page
from cutscore.pages.charts import MUTED, Axis, Chart
from cutscore.preparation.exposure import allowed_rate
from cutscore.records.sources import FAILED_AUDIT
from cutscore.reports.phrases import (
    HIGH_EXPOSURE,
    MOST_EXPOSED,
    Headline,
    place,
    stopping_rule,
    with_cutscores,
)
from cutscore.studies.bank_use import in_every_test
from cutscore.table import Table
from cutscore.wording import (
    counted,
    local_time,
    number,
    percent,
    percent_beside,
    stated_percent,
    timestamp,
)
from cutscore_schemas.arrays import Floats
from cutscore_schemas.errors import some_of

MOST_PLOTTED = 40  # changed items
MOST_LISTED = 100  # rows of any table; the files have them all
MOST_UNLISTED = 0.05  # of the sessions; more calls for action on the groups file

MEANINGS = {
    "preknowledge": "Did much better on the compromised items than on the rest",
    "too quick": "Worked much faster than others do on the same items",
    "uneven times": "Was very quick on some items or very slow on others, for their own pace",
    "misfit": "Missed easy items and got hard ones right, more than chance explains",
}

DAY_MS = 86_400_000
UNITS = (("Days", DAY_MS), ("Hours", 3_600_000), ("Minutes", 60_000), ("Seconds", 1000))
FEWEST_IN_POINT = 10  # answers
MOST_POINTS = 20  # in an item's chart over time
MOST_ITEMS = 1000  # in the chart of exposure
SCORE = Axis("Mean score", 0, 1, percent=True)


def headlines(review: Review) -> list[Headline]:
    """Say what was found in plain sentences, those that call for action first."""
    analysis, found = review.analysis, []
    if review.faults:
        failed = review.left_out.get(FAILED_AUDIT, 0)
        what = f"{counted(failed, 'session')} failed audit" if failed else "A source failed audit"
        found.append(Headline(f"{what}, so these results may lack sessions.", "inputs", True))
    if review.amended:
        text = f"{counted(review.amended, 'result')} amended since the test"
        found.append(Headline(f"{text}. The amended scores and decisions count.", "figures"))
    if analysis.is_enough:
        found += [
            *_on_items(review),
            *_on_results(review),
            _on_sessions(review),
            *_on_groups(review),
        ]
        found += _on_exposure(review)
    else:
        text = f"With {counted(analysis.count, 'session')} there is too little data to flag"
        found.append(Headline(f"{text} anything. It takes {FEWEST_SESSIONS}.", "figures"))
    if review.unlisted:
        text = (
            f"The groups file does not list {review.unlisted:,} of the "
            f"{counted(analysis.count, 'session')}, so no comparison has them. A reference must "
            "be written as in sessions.csv, with any zeros in front."
        )
        found.append(Headline(text, "fairness", review.unlisted > MOST_UNLISTED * analysis.count))
    found += [*_on_pretest(review), *_on_next_bank(review)]
    if analysis.is_enough and (accuracy := review.figures.get(Figure(DECISIONS, ACCURACY))):
        (share, margin, count), predicted = accuracy
        low, high = (percent(min(max(end, 0), 1), 1) for end in (share - margin, share + margin))
        text = (
            f"Of the {counted(count, 'decision')}, an estimated {percent(share)} are right "
            f"(between {low} and {high}). The design predicts {percent(predicted.value)}."
        )
        found.append(Headline(text, "figures"))
    return sorted(found, key=lambda headline: not headline.needs_action)


def _on_items(review: Review) -> list[Headline]:
    """Name the changed items that are still in use, and apart from them those dealt with."""
    changes, tested = review.analysis.changes, int(review.analysis.screen.is_tested.sum())
    if not tested:
        return [Headline("No item has enough answers to be checked yet.", "items")]
    if not changes:
        return [Headline(f"No change was found in the {counted(tested, 'item')} checked.", "items")]

    def named(some: list[ItemChange]) -> str:
        return some_of([f"{review.exam.ids[change.item]} ({change.flag})" for change in some])

    found = []
    if live := review.in_service:
        text = f"{counted(len(live), 'item')} in use {'is' if len(live) == 1 else 'are'}"
        text += f" not answered as the bank says: {named(live)}."
        found.append(Headline(text, "items", True))
    if past := [change for change in changes if change not in live]:
        text = f"Already mended or taken out of use: {named(past)}."
        found.append(Headline(text, "items"))
    return found


def _on_results(review: Review) -> list[Headline]:
    """Count the results of record that a correction would still amend."""
    remedies = review.remedies
    if not (count := remedies.together.total()):
        return []
    up, down = remedies.raised[Change.CHANGED], remedies.lowered[Change.CHANGED]
    text = (
        f"{counted(count, 'result')} {'is' if count == 1 else 'are'} not yet corrected for "
        f"{counted(len(remedies.uncorrected), 'leaked or miskeyed item')}. To do so would change "
        f"{counted(up + down, 'decision')} ({up:,} up, {down:,} down), and leave "
        f"{remedies.together[Change.NEEDS_MORE]:,} short of items."
    )
    return [Headline(text, "results", bool(remedies.sessions))]


def _on_pretest(review: Review) -> list[Headline]:
    exam, (bank, _, _, changes) = review.exam, review.analysis.estimates
    if not (tried := len({item for item, _ in exam.pretest_rows})):
        return []
    text = f"Pretest items calibrated: {len(bank or ()):,} of {tried:,}."
    if changes:
        text += f" Flagged: {some_of([f'{exam.ids[c.item]} ({c.flag})' for c in changes])}."
    return [Headline(text, "pretest", any(change.is_unusable for change in changes))]


def _on_next_bank(review: Review) -> list[Headline]:
    actions, _, design, obstacle = review.next
    counts = Counter(action.partition(":")[0] for action in actions.values())
    kinds = next_version.ADDED, next_version.ESTIMATED, next_version.REMOVED
    done = ", ".join(f"{counted(counts[kind], 'item')} {kind}" for kind in kinds if counts[kind])
    text = f"The next bank has {done or 'no item added, re-estimated or removed'}."
    if design is None:
        return [Headline(f"{text} The design must be edited to take it: {obstacle}.", "bank", True)]
    if lacking := sum(why.endswith(next_version.GIVE_ATTRIBUTES) for why in actions.values()):
        text += (
            f" Calibrated items that cannot be scored until they have attributes, such as a "
            f"content area: {lacking:,}. Monitor again with a table of those, as --attributes."
        )
        return [Headline(text, "bank", True)]
    text += f" To use it, publish {next_version.DESIGN_FILE}."
    return [Headline(text, "bank")] * bool(done)


def _on_sessions(review: Review) -> Headline:
    count, flagged = review.analysis.count, review.flagged_sessions
    by_chance = count * session_checks.FLAGGED_SHARE
    # The limits are themselves estimates, so allow a fifth more as well as the count's own error.
    is_many = flagged > 1.2 * by_chance + 3 * by_chance**0.5
    return Headline(
        f"Sessions worth a second look: {flagged:,} of {count:,}. Chance alone would flag about "
        f"{by_chance:,.0f}.",
        "sessions",
        is_many,
    )


def _on_groups(review: Review) -> list[Headline]:
    dif = review.analysis.fairness.dif
    if not review.groups:
        return []
    if not dif:
        return [Headline("The groups have too few answers to compare on any item.", "fairness")]
    if items := list(dict.fromkeys(dif["item"][dif["flag"] != ""])):
        text = (
            f"Items that work differently for people of equal ability in two groups: {len(items)}"
        )
        return [Headline(f"{text} ({some_of(items)}).", "fairness", True)]
    return [Headline("No item was found to work differently between groups.", "fairness")]


def _on_exposure(review: Review) -> list[Headline]:
    """Name the scored items that are over the cap by more than chance, or else most overused."""
    versions, scored = review.exam.versions, review.items[~review.items["is_pretest"]]
    # Exposure is over all the versions, so only the loosest of their caps binds it.
    cap = max(design.exposure_cap or 1 for design in versions)
    limit = allowed_rate(cap, review.analysis.count)
    exempt = [item for design in versions for item in in_every_test(design)]
    over = scored[(scored["exposure"] > limit) & ~np.isin(scored["item"], exempt)]
    if over:
        text = (
            f"Items that were given to more than the cap of {stated_percent(cap)} of candidates: "
            f"{len(over):,} ({some_of(list(over['item']))}). The highest reached "
            f"{percent_beside(over['exposure'].max(), cap, 1)}. Pretest items, and those that "
            "every test must have, are outside the cap."
        )
        return [Headline(text, "figures", True)]
    top = scored[int(scored["exposure"].argmax())]
    share = percent_beside(top["exposure"], 1)
    text = f"Item {top['item']} was given to {share} of candidates, so is easily passed on."
    # The design itself leads to this, so it is said, but is no event to act on.
    return [Headline(text, "figures")] * (top["exposure"] > HIGH_EXPOSURE)


def monitoring_page(review: Review) -> str:
    """Render a review as one self-contained page."""
    analysis, items, bank = review.analysis, review.items, review.analysis.estimates.pretest
    changed = list(zip(analysis.changes, items, strict=False))
    changed.sort(key=lambda pair: pair[0] not in review.in_service)
    scored = items[~items["is_pretest"]]
    by_exposure = scored[(-scored["exposure"]).argsort(kind="stable")]
    limits = dict(zip(session_checks.CHECKS, analysis.session_limits, strict=True))
    pretest = Table(bank_columns(bank) if bank else {})
    return render_page(
        __package__,
        "monitoring.html",
        review=review,
        analysis=analysis,
        headlines=headlines(review),
        changed=[(row, c, _size(c), _status(review, c)) for c, row in changed[:MOST_LISTED]],
        designs=[_in_words(design) for design in review.exam.versions],
        actions=_by_action(review),
        plots=[_change_charts(review, change) for change, _ in changed[:MOST_PLOTTED]],
        checks=[(f, MEANINGS[f], limit) for f, limit in limits.items() if limit == limit],
        pretest=pretest[:MOST_LISTED],
        pretest_flags=list(items[len(changed) :][items["flag"][len(changed) :] != ""]),
        uncalibrated=_grouped(items[items["is_pretest"] & (items["note"] != "")], "note"),
        parameters=[
            name for name in pretest.columns if name == "a" or f"se_{name}" in pretest.columns
        ],
        pass_name=_pass_name(review.exam.latest.labels),
        dif=[row for row in analysis.fairness.dif if row["flag"]][:MOST_LISTED],
        figures=[
            (section, list(rows))
            for section, rows in groupby(review.figures.items(), lambda entry: entry[0].section)
            if section != PRECISION
        ],
        most_exposed=by_exposure[:MOST_EXPOSED],
        charts=[_precision_chart(review), _exposure_chart(review, by_exposure[:MOST_ITEMS])],
        publish=shlex.join(
            ["cutscore", "publish", next_version.DESIGN_FILE, *review.in_use.options]
        ),
        drift=drift,
        files=next_version,
        Change=Change,
        of_share=Value.of_share,
        fewest_in_group=FEWEST_IN_GROUP,
        flagged_share=session_checks.FLAGGED_SHARE,
        most_listed=MOST_LISTED,
    )


def _pass_name(labels: tuple[str, ...]) -> str:
    """Head the column of those who are above the lowest category."""
    return f"Result: {labels[1]}{' or above' * (len(labels) > 2)}" if labels else "Passed"


def _in_words(design: Design) -> str:
    """Say what a version is, as a study's report does."""
    cutscores = " and ".join(place(design, cutscore) for cutscore in design.cutscores)
    cap = design.exposure_cap
    parts = [
        f"a bank of {counted(len(design.bank), 'item')}",
        f"its cutscore at {cutscores}" if cutscores else "no cutscore",
        f"stopping by {stopping_rule(design)}",
        f"{design.pretest_count} of them pretest items" * bool(design.pretest),
        "given in set modules" if design.stages else f"selected by {design.selection.label}",
        "under a blueprint" * bool(design.blueprint),
        f"exposure capped at {stated_percent(cap)}" if cap else "",
        f"a limit of {limit:g} minutes" if (limit := design.time.limit_minutes) else "",
    ]
    return "; ".join(filter(None, parts))


def _grouped(items: Table, column: str) -> list[tuple[str, list[str]]]:
    """Return each value of a column, with the items that have it."""
    return [
        (value, list(items["item"][items[column] == value])) for value in sorted({*items[column]})
    ]


def _by_action(review: Review) -> list[tuple[str, list[str]]]:
    actions = review.next.actions
    groups = _grouped(Table({"item": list(actions), "action": list(actions.values())}), "action")
    return sorted(groups, key=lambda group: group[0] == next_version.KEPT)


def _status(review: Review, change: ItemChange) -> str:
    """Say whether a changed item is still in use, or how it was dealt with."""
    item, design = review.exam.ids[change.item], review.in_use.design
    if change in review.in_service:
        return "in use"
    if item not in design.item_ids:
        return "out of the bank"
    if item in review.in_use.withdrawn:
        return "withdrawn"
    return "on trial" if design.pool.index[item] in design.pool.pretest else "mended, and kept"


def _size(change: ItemChange) -> str:
    """Word how much an item has changed."""
    shift = f"{number(abs(change.shift))} {'harder' if change.shift > 0 else 'easier'} on θ"
    known = f"known to about {percent(change.known_to, 0)} of candidates"
    sizes = {drift.LEAKED: known, drift.EITHER: f"{shift}, or {known}"}
    key = f"the right option is likely {change.key}" if change.key else "abler candidates do worse"
    return (sizes | {drift.MISKEYED: key}).get(change.flag, shift)


def _change_charts(review: Review, change: ItemChange) -> list[Chart]:
    """Plot an item's scores beside what the bank expects: over time, and since then by ability."""
    screen, name = review.analysis.screen, review.exam.ids[change.item]
    edges_ms = np.array([*review.period_starts_ms.values(), review.last_ms]) - review.first_ms
    unit, unit_ms = next((unit for unit in UNITS if edges_ms[-1] >= 2 * unit[1]), UNITS[-1])
    edges = edges_ms / unit_ms
    answers, scores, expected = (
        sums[:, change.item] for sums in (screen.answers, screen.scores, screen.expected)
    )
    # Periods are pooled for steadier points, but never across the change.
    pooled = min(MOST_POINTS, max(int(answers.sum()) // (5 * FEWEST_IN_POINT), 2))
    since = (change.since_ms - review.first_ms) / unit_ms
    period = np.abs(edges[:-1] - since).argmin()
    point = (np.arange(len(answers)) - period) // -(-len(answers) // pooled)
    middles = answers * (edges[:-1] + edges[1:]) / 2
    count, when, *sums = (
        np.bincount(point - point[0], x).astype(float) for x in (answers, middles, scores, expected)
    )
    start = timestamp(review.first_ms)[:10] if unit_ms == DAY_MS else local_time(review.first_ms)
    across = Axis(f"{unit} since {start}", 0, edges[-1] or None)
    over_time = Chart(f"{name} over time", across, SCORE, height=190)
    _compare(over_time, when / count.clip(1), count, *sums)
    if change.is_dated:
        over_time.vertical(min(since, edges[-1]), "change")
    if change.has_ended:
        over_time.vertical(min((change.until_ms - review.first_ms) / unit_ms, edges[-1]), "undone")

    bands = sorted(review.analysis.profiles[change.item].items())
    by_ability = Chart(
        f"{name} since then, by ability", "θ, from the other items", SCORE, height=190
    )
    thetas, totals = map(np.array, zip(*bands, strict=True))
    return [over_time, _compare(by_ability, thetas, *totals.T)]


def _compare(chart: Chart, x: Floats, count: Floats, scores: Floats, expected: Floats) -> Chart:
    """Plot observed mean scores, with their margins, against those that the bank expects."""
    shown = count >= min(FEWEST_IN_POINT, count.max())
    x, count = x[shown], count[shown]
    mean = scores[shown] / count
    centre = (scores[shown] + 2) / (count + 4)  # Agresti and Coull's, so that 100% has a margin too
    margin = 1.96 * np.sqrt(centre * (1 - centre) / (count + 4))
    tips = [
        f"{percent(share, 0)} over {n:,.0f} answers" for share, n in zip(mean, count, strict=True)
    ]
    chart.line(x, expected[shown] / count, "The bank expects", style=0)
    return chart.points(x, mean, "Observed, with 95% margin", 1, tips, (0, margin))


def _precision_chart(review: Review) -> Chart:
    chart = Chart("Precision by ability", "Final θ", Axis("Mean standard error", low=0))
    for name, figures, draw in (
        ("Predicted", review.analysis.predicted, chart.line),
        ("Observed", review.analysis.observed, chart.points),
    ):
        bands, values = figures.conditional_errors(), figures.values()
        draw(list(bands), [values[figure].value for figure in bands.values()], name)
    return with_cutscores(chart, [review.exam.latest])


def _exposure_chart(review: Review, items: Table) -> Chart:
    observed, predicted = items["exposure"], items["predicted_exposure"]
    chart = Chart(
        "Exposure of each scored item",
        Axis("Predicted share of sessions", low=0, percent=True),
        Axis("Observed", low=0, percent=True),
        note="Items on the line are used as often as the design predicts.",
    )
    ends = [0, max(observed.max(), predicted.max())]
    chart.line(ends, ends, style=MUTED).points(predicted, observed, tips=list(items["item"]))
    if cap := review.exam.latest.exposure_cap:
        chart.horizontal(cap, f"cap {stated_percent(cap)}")
    return chart
