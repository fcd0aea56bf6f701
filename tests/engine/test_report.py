import numpy as np
import pytest

import cutscore
from cutscore.reports.study import report
from tests.studies import AIMS, make_study

MARKUP = "<img src=x>"


@pytest.fixture
def show(browser, tmp_path):
    """Opens a study's report, and checks what must hold of any."""

    def open_report(study):
        results, requests = cutscore.simulate(study), []
        (path := tmp_path / "report.html").write_text(report(results), encoding="utf-8")
        page = browser.new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: requests.append(message.text))  # such as a bad path
        page.goto(path.as_uri())
        assert requests == [path.as_uri()]
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert page.locator(".cells tbody tr").count() == len(study.cells)
        for chart in page.locator(".chart").all():
            assert chart.locator(".name").count() == 2
            assert chart.locator(".line, .point").count()
            assert chart.locator(".legend li").count() <= 12
        return page, results

    return open_report


def titles(page):
    return page.locator("figcaption").all_text_contents()


def test_the_report_has_every_chart_and_the_studys_figures(show):
    page, results = show(make_study(grid=AIMS, measures=["efficiency", "consistency"]))
    assert titles(page) == [
        "PCC against test length",
        "Probability of passing",
        "PCC by ability",
        "Test length",
        "Bias of the final estimate",
        "Error of the final estimate",
        "Efficiency, all examinees",
        "Item exposure",
        "What 10 more items would gain",
    ]
    assert "cutscore 0.5" in page.locator(".chart").last.text_content()
    row, shown = results.summary[1], page.locator(".cells tbody tr").nth(1).inner_text()
    assert f"{row['atl']:.1f}" in shown and f"{row['pcc']:.1%}" in shown
    assert page.locator(".cells thead th").nth(2).text_content() == "90% range"
    assert f"{row['length_p5']:.0f}–{row['length_p95']:.0f}" in shown


@pytest.mark.slow
def test_200_cells_stay_legible(show):
    grid = {"stopping.delta": np.linspace(0.1, 0.6, 100).round(3), **AIMS}
    page, _ = show(make_study(examinees={"n": 100}, grid=grid, measures=["efficiency"]))
    assert page.locator(".chart").first.locator("svg svg .point").count() == 200


def test_several_cutscores_get_a_table_of_true_against_assigned_in_the_users_words(show):
    design = {"cutscores": [-1, 1], "labels": ["low", MARKUP, "high"]}
    page, results = show(make_study(design, name=MARKUP, examinees={"thetas": [-1, 0, 1], "n": 50}))
    assert "Probability of reaching “high”" in titles(page)
    counts = page.locator(".categories td.number").all_text_contents()
    assert list(map(int, counts)) == results.categories["n"].tolist()
    assert page.locator("h1").inner_text() == MARKUP
    assert not page.locator("img").count()


def test_without_a_cutscore_precision_takes_the_place_of_pcc(show):
    design = {"cutscores": [], "stopping": {"method": "fixed", "max_items": 5}}
    page, _ = show(make_study(design, examinees={"n": 1}))
    assert titles(page)[0] == "RMSE of θ against test length"
    assert "PCC" not in page.inner_text("main")
