"""The manual's examples run as written, its links lead somewhere and its reference is current."""

import re

import pytest

import cutscore
from tests.manual import python_page
from tests.manual.examples import DOCS, ROOT, having_run, script_of

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(DOCS.glob("*.md"))]
PROMISED = {
    "tutorial.md": [
        r"The bank is ready to design with\. It has 180 of the 180 items",
        r"The cutscore is θ = −0\.497",
        r"30\.\d ±\S+ +94\.\d%",
        "1 verified",
        r"Q018 \(miskeyed",
        r"Amended \d+ results",
        r"dropped \(.*Q018",
    ]
}
SLOW = ("audit.md", "blueprints.md", "designing.md", "monitoring.md", "tuning.md")
WITH_EXAMPLES = [
    pytest.param(page, id=page.name, marks=[pytest.mark.slow] if page.name in SLOW else [])
    for page in filter(script_of, PAGES)
]


@pytest.mark.parametrize("page", WITH_EXAMPLES)
def test_the_examples_run(page, tmp_path):
    with having_run(script_of(page), tmp_path):
        printed = (tmp_path / "output").read_text()
    for promised in PROMISED.get(page.name, ()):
        assert re.search(promised, printed), promised


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_python_reference_is_what_the_docstrings_say():
    page = python_page.PAGE.read_text("utf-8")
    assert page == python_page.page(), "run `python -m tests.manual.python_page`"
    assert set(re.findall(r"^### cutscore\.(\w+)$", page, re.MULTILINE)) == set(cutscore.__all__)
