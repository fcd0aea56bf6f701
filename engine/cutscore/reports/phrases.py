"""The wording that reports share: of headlines, cutscores, errors and settings."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from cutscore.design.design import Design
from cutscore.pages.charts import Chart
from cutscore.wording import exact, stated_percent

MOST_EXPOSED = 10  # items, in a table of those that are given most
NOTABLE_SHARE = 0.005  # of candidates, such as those who run out of time
HIGH_EXPOSURE = 0.5  # above this, most candidates could pass the same item on
FEWEST_IN_BAND = 20  # a band of θ with fewer examinees is only noise

MOST_FEATURED = 8  # series in colour, on one chart
MOST_CUTSCORES_DRAWN = 12
LONGEST_LABEL = 12  # characters, above a chart

RULE_NAMES = {
    "optimal": "optimal boundaries",
    "sprt": "SPRT",
    "glr": "GLR",
    "aci": "confidence interval",
    "fixed": "fixed length",
    "precision": "fixed precision",
}
RULE_SETTINGS = ["delta", "alpha", "beta", "confidence", "se", "min_information"]
RULE_SETTINGS += ["false_pass_cost", "false_fail_cost"]

# For a setting: what it is called, and the phrase that states its value.
PLAIN_WORDS = {
    "cutscores": ("the cutscore", "cutscore {}"),
    "stopping.method": ("the rule that ends a test", "{}"),
    "stopping.min_items": ("the least length", "at least {} items"),
    "stopping.max_items": ("the greatest length", "at most {} items"),
    "stopping.delta": ("the margin either side of the cutscore", "margin {}"),
    "selection.method": ("the way that items are chosen", "{}"),
    "selection.at": ("the ability that items are aimed at", "aimed at {}"),
    "estimation.method": ("the estimator of ability", "{}"),
    "exposure.method": ("the control of exposure", "{}"),
    "exposure.max_rate": ("the cap on the share of candidates who see an item", "exposure cap {}"),
    "time.limit_minutes": ("the time limit in minutes", "time limit {} min"),
    "stages.form": ("the fixed form", "fixed form of {}"),
    "truth.calibration_n": ("the size of the calibration", "calibrated on {} people"),
}
PLAIN_VALUES = {
    "stopping.method": RULE_NAMES,
    "selection.at": {
        "cutscore": "the cutscore",
        "estimate": "the estimate",
        "midway": "the midpoint of cutscore and estimate",
    },
    "exposure.method": {"eligibility": "an eligibility lottery", "priced": "prices on items"},
}


class Headline(NamedTuple):
    """One of the plain sentences with which a report opens."""

    text: str
    section: str  # the id of the part of the page that says more
    needs_action: bool = False

    def __str__(self) -> str:
        return f"Warning: {self.text}" if self.needs_action else self.text


def who_errs(design: Design) -> dict[str, tuple[str, str]]:
    """Say, for each kind of error, who can suffer it and what then happens to them."""
    if len(design.cutscores) == 1:
        return {
            "false_fail": ("deserve to pass", "would fail"),
            "false_pass": ("deserve to fail", "would pass"),
        }
    return {
        "false_fail": (f"belong above “{design.labels[0]}”", "would be placed too low"),
        "false_pass": (f"belong below “{design.labels[-1]}”", "would be placed too high"),
    }


def reaching(design: Design, cutscore: float) -> str:
    """Say what those above a cutscore are doing: "passing", or "reaching merit or above"."""
    label = _label(design, cutscore)
    if len(design.cutscores) == 1 and label.casefold() == "pass":
        return "passing"
    return f"reaching “{label}”" + " or above" * (cutscore != design.cutscores[-1])


def reach(design: Design, cutscore: float) -> str:
    """Return the verb of `reaching`: "pass", or "reach merit or above"."""
    return reaching(design, cutscore).replace("ing", "", 1)


def place(design: Design, theta: float) -> str:
    """Word a θ, with the score that it stands for if the design has a scale."""
    score = f" (score {_score(design, theta)})" if design.scale else ""
    return f"θ = {exact(theta, 1)}{score}"


def with_cutscores(chart: Chart, designs: Iterable[Design]) -> Chart:
    """Draw each cutscore, named as the designs that have it name it, if they agree."""
    names: dict[float, set[str]] = {}
    for design in designs:
        for cutscore in design.cutscores:
            names.setdefault(cutscore, set()).add(_cutscore_name(design, cutscore))
    for cutscore in sorted(names)[:MOST_CUTSCORES_DRAWN]:
        name, *others = names[cutscore]
        chart.vertical(cutscore, f"cutscore {exact(cutscore, 0)}" if others else name)
    return chart


def _cutscore_name(design: Design, cutscore: float) -> str:
    value = _score(design, cutscore) if design.scale else exact(cutscore, 0)
    if len(design.cutscores) == 1:
        return f"{'score' if design.scale else 'cutscore'} {value}"
    label = _label(design, cutscore)
    return f"{label if len(label) <= LONGEST_LABEL else label[: LONGEST_LABEL - 1] + '…'}: {value}"


def _label(design: Design, cutscore: float) -> str:
    return design.labels[design.cutscores.index(cutscore) + 1]


def _score(design: Design, theta: float) -> str:
    return exact(design.reporting_scale.score_at(theta), 0)


def plain_value(key: str, value: Any) -> str:
    """Word the value of a setting, given its dotted key."""
    if value is None:
        return "none set"
    if key == "exposure.max_rate":
        return stated_percent(value)
    if key == "stages.form" and isinstance(value, int):
        return f"{value} items"
    text = f"{value:.10g}" if isinstance(value, float) else str(value)
    return PLAIN_VALUES.get(key, {}).get(text, text)


def plain_setting(key: str, value: Any) -> str:
    """Word a setting with its value: "at most 30 items"."""
    if key in PLAIN_WORDS:
        return PLAIN_WORDS[key][1].format(plain_value(key, value))
    return f"{key.split('.', 1)[-1].replace('_', ' ')} {plain_value(key, value)}"


def stopping_rule(design: Design) -> str:
    """Name the rule, with the settings that its bounds come from and the lengths that it allows."""
    rule = design.stopping
    words = [RULE_NAMES.get(rule.method, f"{rule.label} on {rule.basis}")]
    words += [f"{key} {x:.10g}" for key in RULE_SETTINGS if (x := getattr(rule, key, None))]
    lengths = " to ".join(map(str, sorted({rule.shortest, rule.longest})))
    return ", ".join([*words, "1 item" if lengths == "1" else f"{lengths} items"])


def tradeoff_note(measure: str) -> str:
    """Say how to read a chart of `measure` against test length."""
    better = "higher" if measure == "pcc" else "lower"
    return f"Further left and {better} is better. Whiskers are 95% Monte Carlo intervals."
