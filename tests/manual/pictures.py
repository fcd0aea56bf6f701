"""Make the manual's pictures: python -m tests.manual.pictures

Most are of the pages that following the tutorial makes. One is a benchmark's chart.
"""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

from cutscore.pages import render_page
from tests.benchmarks import exposure
from tests.manual.examples import DOCS, having_run, script_of

WIDTH, CHART_WIDTH, MARGIN = 960, 680, 6  # in pixels

# Each picture's page, and the first and the last element in it. None is the console.
PICTURES = {
    "calibration": ("licence.html", "h1", ".chart"),
    "study": ("results/report.html", "h1", ".table"),
    "appeal": ("appeal.html", ".chart", ".chart"),
    "result": ("result.html", "h1", "dl"),
    "monitoring": ("review/report.html", "h1", ".table"),
    "console": (None, "body", "table"),
}


def new_page(playwright, width, **options):
    browser = playwright.chromium.launch(
        executable_path=shutil.which("chromium"), args=["--disable-lcd-text"]
    )
    return browser.new_page(viewport={"width": width, "height": 600}, **options)


def draw_exposure():
    empty, chart = render_page("cutscore.pages", "page.html"), exposure.chart().__html__()
    with sync_playwright() as playwright:
        page = new_page(playwright, CHART_WIDTH)
        page.set_content(empty.replace("<main>", f"<main>{chart}"))
        page.locator("main").screenshot(path=DOCS / "pictures" / "exposure.png")


def take_pictures(folder):
    script = script_of(DOCS / "tutorial.md").replace("kill $!", "echo $CUTSCORE_TOKEN > token")
    with having_run(script, folder) as port, sync_playwright() as playwright:
        folder /= "examples/tutorial"
        token = (folder / "token").read_text().strip()
        page = new_page(playwright, WIDTH, extra_http_headers={"Authorization": f"Bearer {token}"})
        for name, (file, first, last) in PICTURES.items():
            page.goto((folder / file).as_uri() if file else f"http://127.0.0.1:{port}/console")
            clip, start, end = (page.locator(p).first.bounding_box() for p in ("main", first, last))
            clip["y"] = max(start["y"] - MARGIN, 0)
            clip["height"] = end["y"] + end["height"] + MARGIN - clip["y"]
            page.screenshot(path=DOCS / "pictures" / f"{name}.png", clip=clip, full_page=True)


if __name__ == "__main__":
    with TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        take_pictures(Path(temporary))
    draw_exposure()
