"""Simulate the tutorial's answer sheets: python -m tests.manual.answer_sheets

Two forms of 100 questions share their first 20. Answers follow the 2PL, and a wrong one is any
of the three other options.
"""

import csv

import numpy as np

from cutscore_workers.examples import EXAMPLES

SEED, PEOPLE, ITEMS = 1, 600, 180
FORMS = {"spring": np.r_[:100], "autumn": np.r_[:20, 100:ITEMS]}
OPTIONS = np.array(list("ABCD"))


def write(name, header, rows):
    with (EXAMPLES / "tutorial" / f"{name}.csv").open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])


def write_sheets():
    random = np.random.default_rng(SEED)
    ids = np.array([f"Q{number:03}" for number in range(1, ITEMS + 1)])
    a, b = random.lognormal(0.25, 0.22, ITEMS), random.normal(-0.5, 0.8, ITEMS)
    key = random.integers(4, size=ITEMS)
    # The tutorial miskeys Q018. It is steep and at the cutscore, so that it is often given.
    a[17], b[17], key[17] = 2.2, -0.4, 1
    write("key", ["item", "key"], zip(ids, OPTIONS[key], strict=True))
    for name, form in FORMS.items():
        theta, shape = random.normal(size=(PEOPLE, 1)), (PEOPLE, len(form))
        is_right = a[form] * (theta - b[form]) > random.logistic(size=shape)
        chosen = (key[form] + np.where(is_right, 0, random.integers(1, 4, shape))) % 4
        people = [f"{name[0].upper()}{number:03}" for number in range(1, PEOPLE + 1)]
        write(name, ["id", *ids[form]], np.column_stack([people, OPTIONS[chosen]]))


if __name__ == "__main__":
    write_sheets()
