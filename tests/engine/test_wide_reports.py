"""Reports with the widest content, on paper, on a phone and to a screen reader."""

import re
from hashlib import sha256

import numpy as np
import pytest

import cutscore
from cutscore.pages import Input
from cutscore.preparation.designs import prepared
from cutscore.reports import study as studies
from cutscore.reports import tuning as tunings
from cutscore.reports.bank import MAX_POINTS, bank_page
from tests.browser import check_accessibility, check_phone, check_print
from tests.live_exams import live_sessions, most_used, write_export

LABELS = ["below the minimum standard", "provisionally competent", "competent", "with distinction"]
NAME = "Certification in advanced cardiovascular pharmacotherapeutics"
DESIGN = f"""
name = "{NAME}"
cutscores = [-1, 0, 1]
labels = {LABELS}
bank = {{ file = "bank.csv", D = 1.702 }}
stopping = {{ method = "sprt", min_items = 6, max_items = 12 }}
pretest = {{ items = ["new", "newer"], count = 1 }}
scale = {{ slope = 100, intercept = 500 }}
time = {{ limit_minutes = 20 }}
"""
STUDY = f"""
name = "{NAME}"
design = "design.toml"
measures = ["efficiency", "consistency"]
examinees = {{ n = 600 }}
[grid]
blueprint = [{{ rules = [{{ where = 'content == "pharmacology"', percent = [30, 60] }}] }}]
stopping = [
    {{ method = "sprt", delta = 0.3, alpha = 0.04, beta = 0.1, min_items = 6, max_items = 12 }},
    {{ method = "aci", confidence = 0.9, min_items = 6, max_items = 12 }},
    {{ method = "glr", delta = 0.2, min_items = 7, max_items = 11 }},
]
exposure = [{{ method = "eligibility", max_rate = 0.4 }}, {{ method = "randomesque" }}, {{}}]
"""


def write_bank(path, a, b):
    areas = ("pharmacology", "electrophysiology")
    rows = (
        f"CARDIOVASCULAR-PHARMACOTHERAPEUTICS-{n:04},{x},{y:.3f},{areas[n % 2]}"
        for n, (x, y) in enumerate(zip(a, b, strict=True))
    )
    path.write_text("\n".join(["id,a,b,content,seconds", *(f"{row},60" for row in rows)]))
    return path


@pytest.fixture
def folder(tmp_path):
    write_bank(tmp_path / "bank.csv", [1.2] * 60, np.linspace(-2, 2, 60))
    (tmp_path / "design.toml").write_text(DESIGN)
    return tmp_path


@pytest.fixture
def checked(browser):
    def open_page(html, reference, *files):
        page = browser.new_page()
        page.set_content(html)
        printed = "".join(check_print(page, reference))
        page.evaluate("document.querySelector('details')?.setAttribute('open', '')")
        check_phone(page)
        check_accessibility(page)
        for file in files:
            assert file.name in printed and sha256(file.read_bytes()).hexdigest() in printed
        return page

    return open_page


@pytest.mark.slow
def test_a_study_of_nine_mixed_cells(folder, checked):
    (folder / "study.toml").write_text(STUDY)
    html = studies.report(cutscore.simulate(cutscore.load_study(folder / "study.toml")))
    page = checked(html, NAME, *folder.iterdir())
    for table in ("categories", "most-exposed", "rules"):
        assert page.locator(f"table.{table}").count() == 9
    for sheet in check_print(page, NAME):  # a table on paper has its cell's name above it
        assert "Most exposed scored items" not in sheet.partition("Its own settings")[0]
    assert "Probability of reaching “provisionally competent” or above" in page.inner_text("main")
    assert page.locator(".caps tbody tr").first.text_content().count("new") == 1

    shared, own = page.inner_text(".shared"), page.locator(".own").all_text_contents()
    assert "stopping." not in shared and LABELS[0] in shared
    assert "alpha = 0.04" in own[0] and "confidence" not in own[0]
    assert "confidence = 0.9" in own[3] and "alpha" not in own[3]


@pytest.mark.slow
def test_a_tuning_with_three_cutscores_and_many_ceilings(folder, checked):
    (folder / "study.toml").write_text('design = "design.toml"')
    study, at = cutscore.load_study(folder / "study.toml"), (-0.6, -0.5, 0.4, 0.5, 0.6)
    ceilings = {"false_pass_at": dict.fromkeys(at, 0.4), "false_fail_at": dict.fromkeys(at, 0.4)}
    tuning = cutscore.tune(study, **ceilings, rule="sprt", effort=0.01)
    page = checked(tunings.report(tuning), NAME, *folder.iterdir())
    assert f"Of 100 candidates who belong above “{LABELS[0]}”" in "".join(
        page.locator(".callout").all_inner_texts()
    )
    assert page.locator(".comparison tr", has_text="Share reaching").count() == 3


@pytest.mark.slow
def test_monitoring_of_a_leak_under_a_blueprint(folder, checked):
    rule = """{ where = 'content == "pharmacology"', percent = [30, 60] }"""
    (folder / "design.toml").write_text(f"{DESIGN}blueprint = {{ rules = [{rule}] }}")
    design = prepared(cutscore.load_design(folder / "design.toml"))
    sessions = live_sessions(design, 500, leaked=tuple(most_used(design, 2)), known_to=0.9)
    export = write_export(folder / "year.export", [design], list(sessions))
    schools = ("Northern College of Cardiovascular Pharmacotherapeutics", "Elsewhere")
    lines = (f"c{n},{schools[n % 2]}" for n in range(500))
    (groups := folder / "who.csv").write_text("\n".join(["reference,school", *lines]))
    cutscore.monitor(export, groups=groups, out=folder / "out")
    page = checked((folder / "out" / "report.html").read_text("utf-8"), NAME, export, groups)
    for table in ("Flagged items", "Results by school", "Calibrated pretest items"):
        assert page.get_by_role("group", name=table).count() == 1
    assert "competent: 500" in page.inner_text("main")
    scores = page.locator(".chart", has_text="Mean score")
    assert "100% over" in "".join(scores.all_text_contents())  # and even that has a margin
    for whiskers in scores.locator(".whisker").all():
        ends = re.findall(r"[\d.]+ ([-\d.]+)L[\d.]+ ([-\d.]+)", whiskers.get_attribute("d"))
        assert ends and all(low != high for low, high in ends[1::2])


@pytest.mark.slow
def test_a_large_bank_that_is_useless_at_a_cutscore(tmp_path, checked):
    a = np.ones(size := MAX_POINTS + 100)
    a[[1, 3]] = 0.2999, 7  # rows that sampling skips
    path = write_bank(tmp_path / "bank.csv", a, np.linspace(-3, 0, size))
    cutscores = [*np.linspace(-2, 1, 7).tolist(), 8.0]
    html = bank_page([Input.of_file("Items", path)], cutscore.load_bank(path, D=1), [], cutscores)
    page = checked(html, "bank.csv", path)
    warnings = page.locator(".warning").all_inner_texts()
    assert len(warnings) == 2 and "cannot support decisions at the cutscore θ = 8" in warnings[0]
    assert "barely discriminates (a = 0.2999)" in page.inner_text("main")
    assert "a is below 0.3" in page.inner_text("main")
    drawn = page.locator(".point title").all_text_contents()
    assert len(drawn) == size / 2 + 2 and "-0001" in drawn[-2] and "-0003" in drawn[-1]
