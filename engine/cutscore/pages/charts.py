"""A chart, built a series at a time. Placed in a template, it renders as an SVG figure."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count, zip_longest
from math import ceil, floor, log10
from typing import Literal, NamedTuple, Self

import numpy as np
from markupsafe import Markup
from numpy.typing import ArrayLike

from cutscore.pages import render_page
from cutscore.wording import number, percent
from cutscore_schemas.arrays import Floats

MOST_TICKS = 8
CHARACTERS_ACROSS = 42  # that fit in the frame where it is narrowest, on a phone

# Okabe and Ito's palette, without its faint yellow. Dashes and shapes repeat what colour says,
# for print; the three cycles differ in length, so that later series still differ.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
DASHES = ("none", "7 3", "2 2.5", "9 3 2 3")
SHAPES = (
    "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0",
    "m-3.5-3.5h7v7h-7z",
    "m0-5l4.5 8h-9z",
    "m0-5l5 5l-5 5l-5-5z",
    "m0 5l4.5-8h-9z",
)
MUTED = -1  # the style of series in the background


@dataclass(frozen=True)
class Axis:
    label: str
    low: float | None = None  # an end that is not given follows the data
    high: float | None = None
    percent: bool = False  # values are proportions, shown as percentages
    whole: bool = False  # ticks fall on whole numbers only


class Label(NamedTuple):
    """The name of a vertical line, above the frame."""

    text: str
    at: float
    row: int
    anchor: str


class FittedAxis:
    """An axis fitted to its values. It gives their places as percentages of the frame."""

    def __init__(self, axis: Axis, values: Floats, *, is_upright: bool = False) -> None:
        self.is_upright = is_upright
        self.low, self.high = _span(axis, values[np.isfinite(values)])
        self.ticks = _ticks(axis, self.low, self.high)
        while not is_upright and sum(len(text) + 1 for _, text in self.ticks) > CHARACTERS_ACROSS:
            self.ticks = self.ticks[1::2]

    def __call__(self, values: Floats | float) -> Floats:
        # Infinite values land outside the frame, which clips them.
        share = np.clip((np.asarray(values) - self.low) / (self.high - self.low), -9, 10)
        return np.asarray(100 * (1 - share if self.is_upright else share)).round(2)

    def covered(self, lines: Iterable[tuple[float, str]]) -> list[tuple[float, str]]:
        """Return the reference lines that fall within the axis, in order."""
        return sorted(line for line in lines if self.low <= line[0] <= self.high)

    def labels(self, lines: Iterable[tuple[float, str]]) -> list[Label]:
        """Place each line's name in the lowest row that has room for it."""
        labels, most = [], CHARACTERS_ACROSS // 2
        row_ends: dict[int, float] = {}
        for value, name in self.covered(lines):
            text = name if len(name) <= most else name[: most - 1] + "…"
            at, width = float(self(value)), 100 * (len(text) + 1) / CHARACTERS_ACROSS
            anchor = "start" if at < width / 2 else "end" if at > 100 - width / 2 else "middle"
            left = at - width * {"start": 0, "middle": 0.5, "end": 1}[anchor]
            row = next(row for row in count() if row_ends.get(row, 0.0) <= left)
            row_ends[row] = left + width
            labels.append(Label(text, at, row, anchor))
        return labels


def _span(axis: Axis, values: Floats) -> tuple[float, float]:
    least, most = (float(values.min()), float(values.max())) if len(values) else (0.0, 1.0)
    is_flat = most - least <= 1e-9 * max(abs(most), 1e-9)
    margin = (abs(most) or 1) / 20 if is_flat else (most - least) / 25
    margin = max(margin, 0.5) if axis.whole else margin
    low = least - margin if axis.low is None else axis.low
    high = most + margin if axis.high is None else axis.high
    return (low, high) if high > low else (low, low + 1)


def _ticks(axis: Axis, low: float, high: float) -> list[tuple[float, str]]:
    finest = max((high - low) / MOST_TICKS, 1 if axis.whole else 0)
    power = floor(log10(finest))
    step = next(k * 10.0**power for k in (1, 2, 5, 10) if k * 10.0**power >= finest * 0.999)
    digits = -floor(log10(step) + 1e-9)
    values = (k * step for k in range(ceil(low / step - 1e-9), floor(high / step + 1e-9) + 1))
    if axis.percent:
        return [(value, percent(value, max(digits - 2, 0))) for value in values]
    return [(value, number(value, max(digits, 0))) for value in values]


class Series(NamedTuple):
    """Something drawn on a chart. Text goes in through `Markup.format`, so it is escaped."""

    kind: Literal["line", "band", "whisker", "point", "bar"]
    x: Floats  # for a band or a bar, these trace its outline
    y: Floats
    style: int
    tips: Sequence[str] = ()  # shown on hover: one for each point, or else for the whole

    def draw(self, across: FittedAxis, up: FittedAxis) -> Markup:
        if self.kind != "point":
            return self.svg(_path(across(self.x), up(self.y)), *self.tips)
        # Shapes keep their size, so each has a canvas of its own.
        points = zip_longest(across(self.x).tolist(), up(self.y).tolist(), self.tips)
        return Markup().join(
            Markup('<svg x="{}%" y="{}%">{}</svg>').format(x, y, self.svg("M0 0", tip))
            for x, y, tip in points
            if 0 <= x <= 100 and 0 <= y <= 100
        )

    def sample(self) -> Markup:
        """Draw its entry in the legend, on a canvas of 28 by 12."""
        return self.svg({"line": "M0 6h28", "point": "M14 6"}.get(self.kind, "M0 0h28v12H0"))

    def svg(self, path: str, tip: str | None = None) -> Markup:
        colour = "#b4b9bf" if self.style == MUTED else COLOURS[self.style % len(COLOURS)]
        paint = f'{"stroke" if self.kind in ("line", "whisker") else "fill"}="{colour}"'
        if self.kind == "line" and self.style != MUTED:
            paint += f' stroke-width="2" stroke-dasharray="{DASHES[self.style % len(DASHES)]}"'
        path += SHAPES[max(self.style, 0) % len(SHAPES)] * (self.kind == "point")
        title = Markup("<title>{}</title>").format(tip) if tip else ""
        element = Markup('<path class="{}" d="{}" {}>{}</path>')
        return element.format(self.kind, path, Markup(paint), title)


def _path(xs: Floats, ys: Floats) -> str:
    """Return SVG path data through the points, broken wherever a value is missing."""
    pieces, pen = [], "M"
    for x, y in zip(xs.tolist(), ys.tolist(), strict=True):
        if x == x and y == y:
            pieces.append(f"{pen}{x} {y}")
        pen = "L" if x == x and y == y else "M"
    return "".join(pieces)


class Chart:
    """A chart. Series that share a `label` share a legend entry and, unless told, a `style`.

    A style is a small number that picks a colour, a dash and a shape. NaN leaves a gap.
    """

    def __init__(
        self, title: str, x: Axis | str, y: Axis | str, note: str = "", height: int = 260
    ) -> None:
        self.title, self.note, self.height = title, note, height
        self.x, self.y = (Axis(axis) if isinstance(axis, str) else axis for axis in (x, y))
        self._series: list[Series] = []
        self._legend: dict[str, list[Series]] = {}
        self._verticals: list[tuple[float, str]] = []
        self._horizontals: list[tuple[float, str]] = []

    def line(
        self, x: ArrayLike, y: ArrayLike, label: str = "", style: int | None = None, tip: str = ""
    ) -> Self:
        xs, ys = _floats(x, y)
        return self._add(Series("line", xs, ys, self._style(label, style), [tip or label]), label)

    def band(
        self,
        x: ArrayLike,
        low: ArrayLike,
        high: ArrayLike,
        label: str = "",
        style: int | None = None,
    ) -> Self:
        columns = np.array(_floats(x, low, high))
        xs, lows, highs = columns[:, ~np.isnan(columns).any(axis=0)]
        outline = np.append(xs, xs[::-1]), np.append(lows, highs[::-1])
        return self._add(Series("band", *outline, self._style(label, style)), label)

    def points(
        self,
        x: ArrayLike,
        y: ArrayLike,
        label: str = "",
        style: int | None = None,
        tips: Sequence[str] = (),
        errors: tuple[ArrayLike, ArrayLike] | None = None,
    ) -> Self:
        """Add points. `errors` are the half-lengths of their whiskers, across and up."""
        style = self._style(label, style)
        if errors:
            xs, ys, dx, dy = _floats(x, y, *errors)
            gap = np.full_like(xs, np.nan)
            ends_x = np.column_stack([xs - dx, xs + dx, gap, xs, xs, gap]).ravel()
            ends_y = np.column_stack([ys, ys, gap, ys - dy, ys + dy, gap]).ravel()
            self._add(Series("whisker", ends_x, ends_y, style), "")
        xs, ys = _floats(x, y)
        return self._add(Series("point", xs, ys, style, tips), label)

    def bar(self, left: float, right: float, height: float, tip: str = "") -> Self:
        xs, ys = _floats([left, left, right, right], [0, height, height, 0])
        return self._add(Series("bar", xs, ys, 0, [tip]), "")

    def vertical(self, x: float, label: str = "") -> Self:
        """Add a vertical reference line, as for a cutscore."""
        self._verticals.append((x, label))
        return self

    def horizontal(self, y: float, label: str = "") -> Self:
        self._horizontals.append((y, label))
        return self

    def __html__(self) -> str:
        xs = np.concatenate([[x for x, _ in self._verticals], *(each.x for each in self._series)])
        ys = np.concatenate([[y for y, _ in self._horizontals], *(each.y for each in self._series)])
        across, up = FittedAxis(self.x, xs), FittedAxis(self.y, ys, is_upright=True)
        background_first = sorted(self._series, key=lambda series: series.style != MUTED)
        drawn = [(each.kind == "point", each.draw(across, up)) for each in background_first]
        verticals = across.labels(self._verticals)
        return render_page(
            __package__,
            "chart.html",
            chart=self,
            across=across,
            up=up,
            stretched=Markup().join(svg for are_points, svg in drawn if not are_points),
            points=Markup().join(svg for are_points, svg in drawn if are_points),
            verticals=verticals,
            label_rows=max((label.row + 1 for label in verticals), default=0),
            horizontals=up.covered(self._horizontals),
            legend=self._legend,
        )

    def _style(self, label: str, style: int | None) -> int:
        if style is not None:
            return style
        if label in self._legend:
            return self._legend[label][0].style
        return len(self._legend) if label else 0

    def _add(self, series: Series, label: str) -> Self:
        self._series.append(series)
        if label and all(series.kind != old.kind for old in self._legend.get(label, ())):
            self._legend.setdefault(label, []).append(series)
        return self


def _floats(*columns: ArrayLike) -> tuple[Floats, ...]:
    return tuple(np.broadcast_arrays(*(np.array(c, dtype=float, ndmin=1) for c in columns)))
