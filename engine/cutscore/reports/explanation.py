"""One session as a printable page: in full for an auditor, or as its candidate may be given it."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from cutscore.appeals.explanation import INTERVAL_Z, UNCONFIRMED, Explanation, figures
from cutscore.appeals.grounds import amendment_grounds, cutscore_name
from cutscore.appeals.summary import amendment
from cutscore.audit.findings import Finding, Verdict
from cutscore.design.design import Design
from cutscore.outcome import (
    FEWEST_IN_AREA,
    AreaResult,
    shown_score,
    standard_of,
    standards_text,
    time_taken,
)
from cutscore.pages import Input, render_page
from cutscore.pages.charts import MUTED, Axis, Chart
from cutscore.reports.phrases import stopping_rule
from cutscore.wording import counted, duration, exact, local_time, printable
from cutscore_schemas.arrays import Floats

WIDEST_MARGIN = 2.0  # of θ, that the ability chart gives to intervals
LARGEST_DRAWN = 1e9  # a log that fails audit may record any number

_ITEMS = Axis("Item number", whole=True)

IN_PLAIN_WORDS = {"Log": "Your record", "Design": "The exam's rules", "Bank": "Its questions"}
WEAKEST_FIRST = ("below", "near", "above")


def explanation_page(finding: Finding, it: Explanation | None, header: str = "") -> str:
    """Render the auditor's page. `header` is the console's markup, if it is shown there."""
    context: dict[str, Any] = {"finding": finding, "it": it, "headline": UNCONFIRMED, "inputs": []}
    if it:
        steps = [(item, figures(it.design, item.estimate)) for item in it.items]
        context |= {"headline": it.headline, "facts": facts(it), "sections": sections(it)}
        context |= {"charts": _charts(it), "steps": steps, "inputs": inputs(it)}
    return render_page(__package__, "explanation.html", top=header, **context)


def heading_lines(finding: Finding, explanation: Explanation | None) -> list[str]:
    """Return the verdict, the decision and the session's facts as lines of plain text."""
    lines = [f"Session {finding.session}", f"Audit: {finding.verdict}. {finding.meaning}"]
    if explanation:
        lines += ["", " ".join([explanation.headline, *explanation.summary])]
        lines += ["", explanation.decision, "", *_aligned(facts(explanation).items())]
        lines += explanation.notes
        for title, note, rows in sections(explanation):
            lines += ["", f"{title}. {note}", *_aligned(rows)]
    return list(map(printable, lines))


def inputs(explanation: Explanation) -> list[Input]:
    """Name the log, the design and the bank. A log's head covers every event in it."""
    design, started, head = explanation.design, explanation.started, explanation.head
    log = [Input("Log", counted(head.length, "event"), head.digest.hex(), "head")] if head else []
    bank = Input("Bank", counted(len(design.bank), "item"), started.bank)
    return [*log, Input("Design", design.name, started.design), bank]


def area_standard(explanation: Explanation) -> tuple[str, str]:
    """Return the category that the areas are held against, and the least score that earns it."""
    design = explanation.standard
    k = design.cutscores.index(standard_of(design, explanation.state.outcome))
    return list(standards_text(design).items())[k]


def facts(explanation: Explanation) -> dict[str, str]:
    """Return the session's main facts by name, leaving out those that it lacks."""
    design, started, state = explanation.standard, explanation.started, explanation.state
    score = shown_score(design, state) if explanation.outcome else ""
    labels = [f" for “{label}”" * (len(design.labels) > 2) for label in design.labels[1:]]
    passing = [n + to for n, to in zip(standards_text(design).values(), labels, strict=True)]
    cutscores = [f"θ = {exact(n)}{to}" for n, to in zip(design.cutscores, labels, strict=True)]
    theta, se, interval, *_ = figures(design, state.estimate)
    method = design.estimation.method.upper()
    estimate = f"θ = {theta} ({method}), standard error {se}, 95% interval {interval}"
    listed = {
        "Score": score,
        "Passing score": score and ", ".join(passing),
        "Reference": started.reference,
        "Continues": ", which continues ".join(state.earlier_sessions),
        "Continued as": ", and then as ".join(explanation.continued_as),
        "Design": f"{design.name} ({started.design[:16]})",
        **_times(explanation),
        "Cutscores": ", ".join(cutscores),
        "Stopping rule": stopping_rule(design),
        "Estimate at the test" if state.amendments else "Estimate": state.estimate and estimate,
    }
    return {name: value for name, value in listed.items() if value}


def sections(explanation: Explanation) -> Iterator[tuple[str, str, list[tuple[str, str]]]]:
    """Yield a title, a note and rows for any amendments, results by area and clock events."""
    if amendments := explanation.state.history:
        rows = [
            (local_time(a.time_ms), f"{amendment(a)} {amendment_grounds(a)}") for a in amendments
        ]
        note = "The items and answers are shown as the log has them, since that never changes."
        yield "Amendments", note, rows
    if areas := _areas(explanation):
        label, score = area_standard(explanation)
        note = (
            f"The standard is a score of {score}, which “{label}” needs. "
            "“Near” means that the answers do not show which side of it the examinee is on. "
            "These results play no part in the decision."
        )
        too_few = f"no result on fewer than {FEWEST_IN_AREA} answers"
        rows = [
            (area, f"{f'{result} the standard' if result else too_few} ({counted(items, 'item')})")
            for area, items, result in areas
        ]
        yield "Results by area", note, rows
    if moments := [(local_time(time_ms), what) for time_ms, what in explanation.timeline]:
        note = "Breaks, pauses and time given back do not count as time used."
        yield "The clock", note, moments


def _areas(explanation: Explanation) -> tuple[AreaResult, ...]:
    """Return the results by area, unless there is no score for them to break down."""
    outcome = explanation.outcome
    return outcome.areas if outcome and shown_score(explanation.standard, explanation.state) else ()


def _times(explanation: Explanation, digits: int = 0) -> dict[str, str]:
    used_ms, allowed_ms = time_taken(explanation.design, explanation.state)
    allowed = "" if allowed_ms is None else f" of the {duration(allowed_ms)} allowed"
    return {
        "Started": local_time(explanation.started.time_ms),
        "Ended": local_time(explanation.last_ms) if explanation.state.outcome else "",
        "Time used": duration(round(used_ms, digits)) + allowed,
    }


def _aligned(rows: Collection[tuple[str, str]]) -> list[str]:
    width = max(len(name) for name, _ in rows) + 2
    return [f"{name + ':':<{width}}{value}" for name, value in rows]


def _charts(explanation: Explanation) -> list[Chart]:
    design = explanation.design
    items = [item for item in explanation.items if item.estimate]
    estimates = [item.estimate for item in items if item.estimate]
    if not estimates:
        return []
    x = np.array([n for n, item in enumerate(explanation.items, 1) if item.estimate])
    theta, se, lower, upper = (
        _drawn([getattr(estimate, name) for estimate in estimates])
        for name in ("theta", "se", "lower", "upper")
    )
    # Named in the note, since a name on the line would cover the last points, which matter most.
    names = ", and above it ".join(cutscore_name(design, k) for k in range(len(design.cutscores)))
    note = f"Dashed: {names}." if names else ""
    ability = Chart("Ability after each item", _ITEMS, _theta_axis(design, theta, se), note)
    ability.band(x, theta - INTERVAL_Z * se, theta + INTERVAL_Z * se, "95% interval", style=0)
    ability.line(x, theta, "Estimate", style=0)
    kinds = ["Score above 0" if item.answer and item.answer.score else "Score 0" for item in items]
    shown = np.where([item.issued.role == "pretest" for item in items], "Not scored", kinds)
    tips = np.array([f"{item.issued.item}: score {item.score}" for item in items])
    for kind, style in (("Score above 0", 0), ("Score 0", 1), ("Not scored", MUTED)):
        if (has := shown == kind).any():
            ability.points(x[has], theta[has], kind, style, tips[has].tolist())
    for cutscore in design.cutscores:
        ability.horizontal(cutscore)
    if not design.cutscores:
        return [ability]
    note = f"The statistic is the {design.stopping.statistic}."
    evidence = Chart("Evidence after each item", _ITEMS, "Stopping statistic", note)
    for k in range(len(design.cutscores)):
        values = _drawn([e.statistics[k] if k < len(e.statistics) else None for e in estimates])
        label = f"At {cutscore_name(design, k)}"
        evidence.line(x, values, label).points(x[-1], values[-1], label)
    if not np.isnan(upper).all():
        evidence.line(x, upper, "Bounds").line(x, lower, "Bounds")
    if 1 < design.stopping.shortest <= x[-1]:
        evidence.vertical(design.stopping.shortest, "earliest stop")
    return [ability, evidence]


def _theta_axis(design: Design, theta: Floats, se: Floats) -> Axis:
    """Fit the estimates, the cutscores and a typical interval. Under ML the first may span 100."""
    known = ~np.isnan(theta + se)
    if not known.any():
        return Axis("θ")
    theta, reach = theta[known], INTERVAL_Z * se[known]
    shown = np.append(theta, design.cutscores)
    margin = min(float(np.median(reach)) * 1.5, WIDEST_MARGIN)
    low, high = float(shown.min()) - margin, float(shown.max()) + margin
    is_below, is_above = (theta - reach).min() < low, (theta + reach).max() > high
    return Axis("θ", low if is_below else None, high if is_above else None)


def _drawn(values: list[float | None]) -> Floats:
    drawn = np.array(values, float)
    return np.where(abs(drawn) > LARGEST_DRAWN, np.nan, drawn)


def candidate_page(finding: Finding, explanation: Explanation | None, header: str = "") -> str:
    """Render the candidate's page. A log that fails audit gets no result, and no details."""
    result = _for_candidate(explanation) if explanation and finding.verdict.is_sound else None
    about = {"session": finding.session, "is_unsigned": finding.verdict is Verdict.CONSISTENT}
    return render_page(__package__, "candidate.html", result=result, top=header, **about)


def _for_candidate(explanation: Explanation) -> dict[str, Any]:
    """Word all that a candidate may see. The template gets no more, so it can show no item."""
    design, started = explanation.standard, explanation.started
    state, areas = explanation.state, _areas(explanation)
    judged = [
        (area, f"{result.capitalize()} the standard")
        for result in WEAKEST_FIRST
        for area, _, found in areas
        if found == result
    ]
    if len(judged) == 1 < len(areas):  # with nothing to set beside it, it would steer all study
        judged = []
    times = _times(explanation, digits=-3)
    facts = {"Candidate's reference": started.reference, **times, "Session": started.session}
    return {
        "exam": design.name,
        "headline": explanation.headline,
        "summary": explanation.summary,
        "facts": [(name, value) for name, value in facts.items() if value],
        "history": [(local_time(a.time_ms), amendment(a)) for a in state.history],
        "has_score": bool(shown_score(design, state)),
        "is_scaled": design.scale is not None,
        "standards": standards_text(design),
        "areas": judged,
        "unjudged": len(areas) - len(judged),
        "is_top": state.outcome and state.outcome.category == len(design.cutscores),
        "area_results": {found for *_, found in areas},
        "area_standard": area_standard(explanation) if judged else None,
        "inputs": [
            Input(IN_PLAIN_WORDS[named.role], "", named.digest, "fingerprint")
            for named in inputs(explanation)
        ],
    }
