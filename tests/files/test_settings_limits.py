"""Whatever is written in settings, it is read or refused, in little memory."""

import tracemalloc
from contextlib import suppress
from random import Random

import pytest

from cutscore import CutscoreError
from cutscore.blueprints.conditions import parse_condition
from cutscore.files.settings.design import parse_design
from cutscore.files.settings.reader import MAX_DEPTH, parse_settings
from tests.files.test_constraints import FILE, settings

TOML = """cutscores = [0.5]
stopping.method = "sprt"
[bank]
D = 1
items = [{ id = "A", b = 0, dok = 1 }, { id = "B", b = 1, dok = 2 }]
[blueprint]
rules = [{ count = 1 }, { where = 'dok %in% c(1:2, 5)', percent = [0, 100] }]
"""
PIECES = [*"[]{}(),.=!&|:`'\"\\\n\0 é", "a.", '"a".', "[[a]]\n", "{a=", "c(", "9", "1e999", "1:9"]


def mangled(text, random, most):
    """The text with a few pieces put in, some of them many times over."""
    for _ in range(random.randint(1, 3)):
        at, piece = random.randrange(len(text)), "".join(random.choices(PIECES, k=2))
        piece = random.choice([piece, piece[:1], random.choice(PIECES)])
        text = text[:at] + piece * random.choice([1, 1, most]) + text[at + random.randrange(3) :]
    return text


def read_design(text, folder):
    parse_design(parse_settings(text.encode(), "exam"), "exam", None)


def read_json(text, folder):
    parse_design(parse_settings(text.encode(), "exam", is_json=True), "exam", None)


def read_rules(text, folder):
    (folder / "rules.csv").write_text(text, "utf-8")
    parse_design(settings({"file": "rules.csv"}), "exam", folder)


def read_condition(text, folder):
    parse_condition(text).matches({"dok": ["1", ""], "area": ["law", "NA"]})


READERS = {
    read_design: TOML,
    read_json: '{"stopping": {"method": "fixed", "max_items": 1}, '
    '"bank": {"D": 1, "items": [{"b": 0}]}}',
    read_rules: FILE,
    read_condition: '!(dok %in% c(1:3, 7) & area != "law") | is.na(`dok`)',
}


@pytest.mark.parametrize("read", READERS)
def test_generated_text_is_read_or_refused_in_little_memory(tmp_path, read):
    random = Random(1)
    read(READERS[read], tmp_path)
    tracemalloc.start()
    try:
        for _ in range(15):
            with suppress(CutscoreError):
                read(mangled(READERS[read], random, 3000), tmp_path)
        assert tracemalloc.get_traced_memory()[1] < 10 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "nested",
    [
        lambda n: ".".join("a" * n) + " = 1",
        lambda n: " . ".join(['"a.\\""', "'b'"][k % 2] for k in range(n)) + " = 1",
        lambda n: "[" + ".".join("a" * (n - 1)) + "]\nb = 1",
        lambda n: "a = " + "[" * (n - 1) + "1" + "]" * (n - 1),
        lambda n: "a = " + "{a = " * (n - 1) + "1" + "}" * (n - 1),
    ],
)
def test_settings_nest_only_so_deep(nested):
    assert parse_settings(nested(MAX_DEPTH).encode(), "exam")
    for depth in (MAX_DEPTH + 1, 5000):
        with pytest.raises(CutscoreError, match=f"nest at most {MAX_DEPTH} deep"):
            parse_settings(nested(depth).encode(), "exam")
