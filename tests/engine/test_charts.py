from xml.etree import ElementTree

import numpy as np
import pytest

from cutscore.pages.charts import Axis, Chart, FittedAxis
from cutscore.wording import number, percent


def parsed(chart):
    return ElementTree.fromstring(chart.__html__())


def paths(chart, kind):
    return [path.get("d") for path in parsed(chart).iterfind(f"svg/svg/path[@class='{kind}']")]


def test_text_stays_text_wherever_it_goes():
    text = '"><b>&x'
    chart = Chart(text, text, text, note=text)
    chart.line([0], [1], text).points([0], [1], text, tips=[text]).bar(0, 1, 1, text)
    figure = parsed(chart.vertical(0, text).horizontal(1, text))
    assert figure.find(".//b") is None
    assert "".join(figure.itertext()).count(text) == 10


def test_values_fall_where_the_axes_say():
    chart = Chart("", Axis("x", 0, 10), Axis("y", 0, 1)).line([0, 5, 10], [0, 0.5, 1])
    assert paths(chart, "line") == ["M0.0 100.0L50.0 50.0L100.0 0.0"]


def test_a_missing_value_leaves_a_gap():
    y = [1, 2, np.nan, 2, 1]
    chart = Chart("", "x", "y").line(range(5), y).points(range(5), y)
    assert paths(chart, "line")[0].count("M") == 2
    assert len(paths(chart, "point")) == 4


@pytest.mark.parametrize("y", [[], [0], [3, 3], [np.nan], [np.inf, 1], [1e-12, 2e-12]])
def test_a_chart_without_a_spread_of_values_still_has_ticks(y):
    page = Chart("", "x", "y").line(range(len(y)), y).band(range(len(y)), y, y).__html__()
    assert page.count('class="grid"') >= 2
    assert "nan" not in page and "inf" not in page


@pytest.mark.parametrize(
    ("axis", "values", "ticks"),
    [
        (Axis("", 0, 1, percent=True), [], "0% 20% 40% 60% 80% 100%"),
        (Axis("", percent=True), [0.951, 0.969], "95.5% 96.0% 96.5%"),
        (Axis("", whole=True), [1, 3], "1 2 3"),
        (Axis(""), [-4, 4], "−4 −2 0 2 4"),
    ],
)
def test_ticks_are_round_numbers(axis, values, ticks):
    assert [text for _, text in FittedAxis(axis, np.array(values)).ticks] == ticks.split()


def test_numbers_are_written_for_reading():
    assert [number(-0.001), number(-1234.5, 1), number(np.nan)] == ["0.00", "−1,234.5", "–"]
    assert [percent(0.9561), percent(None)] == ["95.6%", "–"]
