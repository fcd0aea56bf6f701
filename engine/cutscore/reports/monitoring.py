"""A live exam's review as one page, which opens with what needs action."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from cutscore.appeals.rescoring import Change
from cutscore.design.design import Design
from cutscore.files.banks.writer import bank_columns
from cutscore.monitoring import drift, next_version, session_checks
from cutscore.monitoring.analysis import FEWEST_SESSIONS
from cutscore.monitoring.drift import ItemChange
from cutscore.monitoring.estimates import UNFIT
from cutscore.monitoring.fairness import FEWEST_IN_GROUP
from cutscore.monitoring.figures import ACCURACY, DECISIONS, PRECISION, SECTIONS, Figure, Value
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

UNITS = (("Days", 86_400_000), ("Hours", 3_600_000), ("Minutes", 60_000), ("Seconds", 1000))
MOST_POINTS, POINT_ANSWERS = 16, 50  # in an item's chart
SCORE = Axis("Mean score", 0, 1, percent=True)


def headlines(review: Review) -> list[Headline]:
    """Say what was found in plain sentences, those that call for action first."""
    checks = _on_items, _on_results, _on_sessions, _on_groups, _on_exposure, _on_accuracy
    parts = _on_inputs, *(checks if review.analysis.is_enough else ()), _on_pretest, _on_next_bank
    found = (headline for part in parts for headline in part(review))
    return sorted(found, key=lambda headline: not headline.needs_action)


def _on_inputs(review: Review) -> Iterator[Headline]:
    count, sessions = review.analysis.count, counted(review.analysis.count, "session")
    if review.faults:
        failed = review.left_out.get(FAILED_AUDIT, 0)
        what = counted(failed, "session") if failed else "A source"
        yield Headline(f"{what} failed audit, so these results may lack sessions.", "inputs", True)
    if review.amended:
        text = f"{counted(review.amended, 'result')} amended since the test"
        yield Headline(f"{text}. The amended scores and decisions count.", "figures")
    if not review.analysis.is_enough:
        text = f"With {sessions} there is too little data to flag anything."
        yield Headline(f"{text} It takes {FEWEST_SESSIONS}.", "figures")
    if review.unlisted:
        text = (
            f"The groups file does not list {review.unlisted:,} of the {sessions}, so no group "
            "has them. A reference must be written as in sessions.csv, with any zeros in front."
        )
        yield Headline(text, "fairness", review.unlisted > MOST_UNLISTED * count)


def _named(review: Review, changes: Iterable[ItemChange]) -> str:
    return some_of([f"{review.exam.ids[change.item]} ({change.flag})" for change in changes])


def _on_items(review: Review) -> Iterator[Headline]:
    """Name the changed items that are still in use, and apart from them those dealt with."""
    changes, tested = review.analysis.changes, int(review.analysis.screen.is_tested.sum())
    if not tested:
        yield Headline("No item has enough answers to be checked yet.", "items")
    elif not changes:
        yield Headline(f"No change was found in the {counted(tested, 'item')} checked.", "items")
    if live := review.in_service:
        text = f"{counted(len(live), 'item')} in use {'is' if len(live) == 1 else 'are'} not"
        yield Headline(f"{text} answered as the bank says: {_named(review, live)}.", "items", True)
    if past := [change for change in changes if change not in live]:
        yield Headline(f"Already mended or taken out of use: {_named(review, past)}.", "items")


def _on_results(review: Review) -> Iterator[Headline]:
    """Count the results of record that a correction would still amend."""
    remedies, spared = review.remedies, review.remedies.spared
    if count := remedies.together.total():
        up, down = remedies.raised[Change.CHANGED], remedies.lowered[Change.CHANGED]
        text = (
            f"{counted(count, 'result')} {'is' if count == 1 else 'are'} not yet corrected for "
            f"{counted(len(remedies.uncorrected), 'leaked or miskeyed item')}. To do so would "
            f"change {counted(up + down, 'decision')} ({up:,} up, {down:,} down), and leave "
            f"{remedies.together[Change.NEEDS_MORE]:,} short of items."
        )
        text += f" The report's command spares the {spared:,} that would go down." * bool(spared)
        yield Headline(text, "results", len(remedies.sessions) > spared)


def _on_sessions(review: Review) -> Iterator[Headline]:
    count, flagged = review.analysis.count, review.flagged_sessions
    by_chance = count * session_checks.FLAGGED_SHARE
    # The limits are themselves estimates, so allow a fifth more as well as the count's own error.
    is_many = flagged > 1.2 * by_chance + 3 * by_chance**0.5
    text = f"Sessions worth a second look: {flagged:,} of {count:,}."
    yield Headline(f"{text} Chance alone would flag about {by_chance:,.0f}.", "sessions", is_many)


def _on_groups(review: Review) -> Iterator[Headline]:
    dif = review.analysis.fairness.dif
    if items := list(dict.fromkeys(dif["item"][dif["flag"] != ""])):
        text = "Items that work differently for people of equal ability in two groups"
        yield Headline(f"{text}: {len(items)} ({some_of(items)}).", "fairness", True)
    elif dif:
        yield Headline("No item was found to work differently between groups.", "fairness")
    elif review.groups:
        yield Headline("The groups have too few answers to compare on any item.", "fairness")


def _on_exposure(review: Review) -> Iterator[Headline]:
    """Name the scored items that are over the cap by more than chance, or else most overused."""
    versions, scored = review.exam.versions, review.items[~review.items["is_pretest"]]
    # Exposure is over all the versions, so only the loosest of their caps binds it.
    cap = max(design.exposure_cap or 1 for design in versions)
    limit = allowed_rate(cap, review.analysis.count)
    exempt = [item for design in versions for item in in_every_test(design)]
    if over := scored[(scored["exposure"] > limit) & ~np.isin(scored["item"], exempt)]:
        text = (
            f"Items that were given to more than the cap of {stated_percent(cap)} of candidates: "
            f"{len(over):,} ({some_of(list(over['item']))}). The highest reached "
            f"{percent_beside(over['exposure'].max(), cap, 1)}. Pretest items, and those that "
            "every test must have, are outside the cap."
        )
        yield Headline(text, "figures", True)
    elif (top := scored[int(scored["exposure"].argmax())])["exposure"] > HIGH_EXPOSURE:
        # The design itself leads to this, so it is said, but is no event to act on.
        text = f"Item {top['item']} was given to {percent_beside(top['exposure'], 1)} of candidates"
        yield Headline(f"{text}, so is easily passed on.", "figures")


def _on_accuracy(review: Review) -> Iterator[Headline]:
    if accuracy := review.figures.get(Figure(DECISIONS, ACCURACY)):
        (share, margin, count), predicted = accuracy
        low, high = map(percent, np.clip([share - margin, share + margin], 0, 1))
        text = (
            f"Of the {counted(count, 'decision')}, an estimated {percent(share)} are right "
            f"(between {low} and {high}). The design predicts {percent(predicted.value)}."
        )
        yield Headline(text, "figures")


def _on_pretest(review: Review) -> Iterator[Headline]:
    bank, changes = review.analysis.estimates.pretest, review.analysis.estimates.changes
    if tried := len(review.exam.pretest):
        text = f"Pretest items calibrated: {len(bank or ()):,} of {tried:,}."
        text += f" Flagged: {_named(review, changes)}." * bool(changes)
        yield Headline(text, "pretest", any(change.flag in UNFIT for change in changes))


def _on_next_bank(review: Review) -> Iterator[Headline]:
    actions, _, design, obstacle = review.next
    counts = Counter(action.partition(":")[0] for action in actions.values())
    kinds = next_version.ADDED, next_version.ESTIMATED, next_version.SENT_BACK, next_version.REMOVED
    done = ", ".join(f"{counted(counts[kind], 'item')} {kind}" for kind in kinds if counts[kind])
    text = f"The next bank has {done or 'no item added, re-estimated or removed'}."
    if design is None:
        yield Headline(f"{text} The design must be edited to take it: {obstacle}.", "bank", True)
    elif lacking := sum(why.endswith(next_version.GIVE_ATTRIBUTES) for why in actions.values()):
        text += (
            f" Calibrated items that cannot be scored until they have attributes, such as a "
            f"content area: {lacking:,}. Monitor again with a table of those, as --attributes."
        )
        yield Headline(text, "bank", True)
    elif done:
        yield Headline(f"{text} To use it, publish {next_version.DESIGN_FILE}.", "bank")


def monitoring_page(review: Review) -> str:
    """Render a review as one self-contained page."""
    analysis, items, bank = review.analysis, review.items, review.analysis.estimates.pretest
    changed = sorted(analysis.changes, key=lambda change: change not in review.in_service)
    scored, pretest = items[~items["is_pretest"]], Table(bank_columns(bank) if bank else {})
    limits = zip(session_checks.CHECKS, analysis.session_limits, strict=True)
    publish = ["cutscore", "publish", next_version.DESIGN_FILE, *review.in_use.options]
    return render_page(
        __package__,
        "monitoring.html",
        review=review,
        analysis=analysis,
        headlines=headlines(review),
        changed=[(change, _size(change)) for change in changed[:MOST_LISTED]],
        designs=[_in_words(design) for design in review.exam.versions],
        plots=[_change_charts(review, change) for change in changed[:MOST_PLOTTED]],
        checks=[(flag, MEANINGS[flag], limit) for flag, limit in limits if limit == limit],
        pretest=pretest[:MOST_LISTED],
        parameters=[n for n in pretest.columns if n == "a" or f"se_{n}" in pretest.columns],
        most_exposed=scored[(-scored["exposure"]).argsort(kind="stable")[:MOST_EXPOSED]],
        charts=[_precision_chart(review), _exposure_chart(review, scored)],
        publish=shlex.join(publish),
        drift=drift,
        files=next_version,
        Change=Change,
        of_share=Value.of_share,
        sections=[section for section in SECTIONS if section != PRECISION],
        fewest_in_group=FEWEST_IN_GROUP,
        flagged_share=session_checks.FLAGGED_SHARE,
        most_listed=MOST_LISTED,
    )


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


def _size(change: ItemChange) -> str:
    """Word how much an item has changed."""
    shift = f"{number(abs(change.shift))} {'harder' if change.shift > 0 else 'easier'} on θ"
    known = f"known to about {percent(change.known_to, 0)} of candidates"
    sizes = {drift.LEAKED: known, drift.EITHER: f"{shift}, or {known}"}
    key = f"the right option is likely {change.key}" if change.key else "abler candidates do worse"
    return (sizes | {drift.MISKEYED: key}).get(change.flag, shift)


def _change_charts(review: Review, change: ItemChange) -> list[Chart]:
    """Plot an item's scores beside what the bank expects: over time, and since then by ability."""
    answers, name = review.analysis.screen.answers[change.item], review.exam.ids[change.item]
    first_ms, span_ms = review.first_ms, answers.moments_ms[-1] - review.first_ms
    unit, unit_ms = next((unit for unit in UNITS if span_ms >= 2 * unit[1]), UNITS[-1])
    start = timestamp(first_ms)[:10] if unit == "Days" else local_time(first_ms)
    across = Axis(f"{unit} since {start}", 0, span_ms / unit_ms or None)
    over_time = Chart(f"{name} over time", across, SCORE, height=190)
    ends = np.searchsorted(answers.moments_ms, [change.since_ms, change.until_ms])
    _compare(over_time, (answers.moments_ms - first_ms) / unit_ms, answers, ends)
    if change.is_dated:
        over_time.vertical((change.since_ms - first_ms) / unit_ms, "change")
    if change.has_ended:
        over_time.vertical((change.until_ms - first_ms) / unit_ms, "undone")
    title, since = f"{name} since then, by ability", answers.since(change)
    by_ability = Chart(title, "θ, from the other items", SCORE, height=190)
    return [over_time, _compare(by_ability, since.thetas, since)]


def _compare(chart: Chart, x: Floats, answers: drift.Answers, ends: Iterable[int] = ()) -> Chart:
    """Plot mean scores against those expected, pooling neighbours on x but never across `ends`."""
    size = max(len(x) // MOST_POINTS, min(POINT_ANSWERS, len(x) // 4), 1)
    parts = (part for part in np.split(x.argsort(kind="stable"), list(ends)) if len(part))
    pools = [pool for part in parts for pool in np.array_split(part, max(len(part) // size, 1))]
    table = np.array([x, answers.scores, answers.expected])
    x, mean, expected = np.array([table[:, pool].mean(axis=1) for pool in pools]).T
    points = list(map(Value.of_share, mean, map(len, pools)))
    tips = [f"{percent(share, 0)} over {count:,} answers" for share, _, count in points]
    margins = np.array([point.margin for point in points])
    chart.line(x, expected, "The bank expects", style=0)
    return chart.points(x, mean, "Observed, with 95% margin", 1, tips, (0, margins))


def _precision_chart(review: Review) -> Chart:
    chart = Chart("Precision by ability", "Final θ", Axis("Mean standard error", low=0))
    for name, figures, draw in (
        ("Predicted", review.analysis.predicted, chart.line),
        ("Observed", review.analysis.observed, chart.points),
    ):
        bands = {f.theta: se for f, (se, *_) in figures.values().items() if f.section == PRECISION}
        draw(list(bands), list(bands.values()), name)
    return with_cutscores(chart, [review.exam.latest])


def _exposure_chart(review: Review, items: Table) -> Chart:
    observed, predicted = items["exposure"], items["predicted_exposure"]
    x, y = (Axis(name, low=0, percent=True) for name in ("Predicted share of sessions", "Observed"))
    note = "Items on the line are used as often as the design predicts."
    chart = Chart("Exposure of each scored item", x, y, note)
    ends = [0, max(observed.max(), predicted.max())]
    chart.line(ends, ends, style=MUTED).points(predicted, observed, tips=list(items["item"]))
    cap = review.exam.latest.exposure_cap
    return chart.horizontal(cap, f"cap {stated_percent(cap)}") if cap else chart
