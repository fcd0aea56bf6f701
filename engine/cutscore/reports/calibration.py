"""A calibration's report: a verdict, and a page of fit, keys, dimensions and forms."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from cutscore.calibration import checks
from cutscore.calibration.analysis import Calibration
from cutscore.calibration.choices import CHOICES
from cutscore.calibration.items import CHECK_KEY
from cutscore.files.answers.forms import NOT_PRESENTED, OMITTED, Form
from cutscore.pages import Input, render_page
from cutscore.pages.charts import Axis, Chart
from cutscore.reports.phrases import Headline
from cutscore.wording import counted, number, percent, with_margin
from cutscore_schemas.errors import some_of, surprises
from cutscore_schemas.study.responses import MISSING

MOST_CURVES = 6
MOST_NAMED = 6
MANY = 0.25  # of the items: so many that the bank as a whole is in doubt
FEW_LINKS = 10
LOW_RELIABILITY = 0.5
FEWEST_AT_NODE = 10  # people, to draw their mean score


def headlines(found: Calibration) -> list[Headline]:
    """Give the verdict, and then a sentence on each check."""
    items, people = found.sheets.items, int(found.populations.sizes.sum())
    doubts = list(_doubts(found))
    models = Counter(found.choices[at].name for at in found.estimates if at not in found.anchored)
    parts = [f"{count:,} {name}" for name, count in models.most_common()]
    parts += [f"{len(found.anchored):,} anchored"] * bool(found.anchored)
    state = "provisional: decide on nobody with it yet" if doubts else "ready to design with"
    verdict = (
        f"The bank is {state}. It has {len(found.estimates):,} of the {len(items):,} items "
        f"({', '.join(parts)}), from {counted(people, 'examinee')}."
    )
    if others := len(found.bank) - len(found.estimates):
        verdict += f" It also keeps {counted(others, 'other item')} of the anchor bank."
    return [Headline(verdict, "items", bool(doubts)), *doubts, *_findings(found)]


def poor_fits(found: Calibration) -> list[int]:
    """List the items of the bank that fit poorly, the worst first."""
    poor = [at for at, e in found.estimates.items() if checks.fits_poorly(e.rmsd, e.answers)]
    return sorted(poor, key=lambda at: -found.estimates[at].rmsd)


def _doubts(found: Calibration) -> Iterator[Headline]:
    """Yield what makes the whole bank provisional."""
    fitted = {at: e.answers for at, e in found.estimates.items() if at not in found.anchored}
    thin = {at: n for at, n in fitted.items() if n < found.choices[at].advised}
    if len(thin) > MANY * len(found.estimates):
        asked = Counter(found.choices[at] for at in thin).most_common(1)[0][0]
        answers, is_logistic = int(np.median(list(thin.values()))), asked.model == "logistic"
        borne = [
            choice.name
            for choice in CHOICES.values()
            if choice.advised <= answers and (choice.model == "logistic") == is_logistic
        ]
        text = (
            f"The sample is thin. The {asked.name} model needs about {asked.advised:,} answers to "
            f"an item, and {counted(len(thin), 'item')} have fewer, typically {answers:,}. "
            f"The sample would bear the {borne[-1]} model."
        )
        yield Headline(text, "items", True)
    for share, what, section in (
        (len(found.left_out) / len(found.sheets.items), "are left out", "omissions"),
        (len(poor_fits(found)) / len(found.estimates), "fit poorly, so try a fuller model", "fit"),
    ):
        if share > MANY:
            yield Headline(f"{percent(share, 0)} of the items {what}.", section, True)
    if len(found.moved) > len(found.anchored):
        yield Headline("Most anchors have moved, so the scale is in doubt.", "anchors", True)
    populations = found.populations
    unknown = populations.shares @ (populations.unknown * populations.sds**2)
    if (reliability := 1 - unknown / populations.pooled()[1] ** 2) < LOW_RELIABILITY:
        text = f"The items say little about ability: the reliability is {number(reliability)}."
        yield Headline(text, "forms", True)
    if (worst := _least_unidimensional(found)) and worst.is_split:
        text = f"One dimension is not believable. {_second(found, worst)} Consider a bank for each."
        yield Headline(text, "dimensions", True)


def _least_unidimensional(found: Calibration) -> checks.Dimensions | None:
    return max(found.dimensions, key=lambda each: (each.has_second, each.strength), default=None)


def _second(found: Calibration, worst: checks.Dimensions) -> str:
    one, other = (_named(found, items) for items in worst.contrast)
    strength = percent(worst.strength, 0)
    return f"A second, {strength} as strong, sets items such as {one} against {other}."


def _findings(found: Calibration) -> Iterator[Headline]:
    keys = sorted({*found.wrong_keys, *(at for at, w in found.left_out.items() if w == CHECK_KEY)})
    if keys:
        better = {at: f" ({w.better.text}, not {w.key.text})" for at, w in found.wrong_keys.items()}
        names = some_of([found.sheets.items[at] + better.get(at, "") for at in keys], MOST_NAMED)
        text = f"Likely wrong keys: {names}. They are left out; correct them and calibrate again."
        yield Headline(text, "keys", True)
    else:
        yield Headline("No key looks wrong.", "keys")
    reasons = {at: why for at, why in sorted(found.left_out.items()) if at not in keys}
    for why in dict.fromkeys(reasons.values()):
        names = _named(found, [at for at in reasons if reasons[at] == why])
        yield Headline(f"Left out {names}: {why}.", "omissions", True)
    if found.moved:
        text = (
            f"Anchors that have moved, and no longer hold the scale: {_named(found, found.moved)}."
        )
        yield Headline(text, "anchors", True)
    elif found.anchor:
        yield Headline(f"None of the {len(found.anchored):,} anchors has moved.", "anchors")
    if poor := poor_fits(found):
        yield Headline(f"Kept, but fitting poorly: {_named(found, poor)}.", "fit", True)
    else:
        yield Headline("Every item in the bank fits its model.", "fit")
    if not (worst := _least_unidimensional(found)):
        yield Headline("There are too few items to judge the dimensions.", "dimensions")
    elif not worst.has_second:
        yield Headline("One dimension is believable.", "dimensions")
    elif not worst.is_split:
        text = f"One dimension is roughly believable. {_second(found, worst)}"
        yield Headline(f"{text} Balance them with content targets.", "dimensions", True)
    forms = found.sheets.forms
    weak = [form.name for form in forms if found.links(form) < FEW_LINKS]
    if weak and (len(forms) > 1 or found.anchor):
        text = f"Fewer than {FEW_LINKS} items link {some_of(weak)}, so the errors there are wide."
        yield Headline(text, "forms", True)
    if unanswered := found.sheets.unanswered:
        yield Headline(f"No answers to: {some_of(unanswered)}.", "items")
    cells = sum(form.codes.size for form in forms)
    if omitted := sum(_count(form, OMITTED) for form in forms):
        text = (
            f"Omitted answers score 0, as on a fixed form: {omitted:,}, or "
            f'{percent(omitted / cells)}. If blanks were not presented, give --missing "".'
        )
        yield Headline(text, "forms")
    if unseen := sum(_count(form, MISSING, NOT_PRESENTED) for form in forms):
        text = f"Taken as not presented: {counted(unseen, 'answer')}, or {percent(unseen / cells)}."
        yield Headline(text, "forms")


def _count(form: Form, *codes: int) -> int:
    return sum(int(np.count_nonzero(row == code)) for row in form.codes for code in codes)


def _named(found: Calibration, items: Sequence[int]) -> str:
    return some_of([found.sheets.items[at] for at in items], MOST_NAMED)


def calibration_page(found: Calibration, files: Sequence[Input]) -> str:
    """Describe a calibration that was made from `files`."""
    poor, groups = poor_fits(found), found.populations
    worst = max(found.estimates, key=lambda at: found.estimates[at].rmsd)
    forms = [
        (
            form.name,
            f"{len(form.examinees):,}",
            f"{len(form.items):,}",
            f"{found.links(form):,}",
            percent(_count(form, OMITTED) / form.codes.size),
            percent(_count(form, MISSING, NOT_PRESENTED) / form.codes.size),
            with_margin(number(groups.means[at]), groups.errors[at, 0]),
            number(groups.sds[at]),
            number(1 - groups.unknown[at]),
        )
        for at, form in enumerate(found.sheets.forms)
    ]
    return render_page(
        __package__,
        "calibration.html",
        found=found,
        ids=found.sheets.items,
        verdict=headlines(found),
        notes=surprises(found.sheets.notes),
        forms=forms,
        poor=poor,
        unkeyed=[found.sheets.items[at] for at, why in found.left_out.items() if why == CHECK_KEY],
        fit_chart=_fit_chart(found, poor),
        curves=[_curve(found, at) for at in poor[:MOST_CURVES] or [worst]],
        limits=checks,
        inputs=[*files, Input("Bank as written", f"{len(found.bank):,} items", found.bank.digest)],
    )


def _fit_chart(found: Calibration, poor: list[int]) -> Chart:
    chart = Chart("Each item's fit", "Difficulty (b)", Axis("RMSD", low=0))
    sound = [at for at in found.estimates if at not in poor]
    for style, (label, items) in enumerate((("fits", sound), ("fits poorly", poor))):
        if estimates := [found.estimates[at] for at in items]:
            places = np.clip([e.b.mean() for e in estimates], -6, 6)
            tips = [found.sheets.items[at] for at in items]
            chart.points(places, [e.rmsd for e in estimates], label, style, tips)
    return chart


def _curve(found: Calibration, item: int) -> Chart:
    counts, log_p = found.observed_and_fitted(item)
    scores, people = np.arange(len(counts)), counts.sum(axis=0)
    shown = people >= min(FEWEST_AT_NODE, people.max() / 5)
    title = f"{found.sheets.items[item]}: RMSD {number(found.estimates[item].rmsd, 3)}"
    chart, nodes = Chart(title, "θ", Axis("Mean score", 0, len(counts) - 1)), found.calibrator.nodes
    chart.line(nodes[shown], (scores @ np.exp(log_p))[shown], "model")
    return chart.points(nodes[shown], scores @ counts[:, shown] / people[shown], "answers")
