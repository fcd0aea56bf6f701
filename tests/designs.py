"""Small designs for tests."""

import numpy as np

from cutscore.files.settings.design import load_design
from cutscore.preparation.designs import prepared

SPRT = {"method": "sprt", "delta": 0.3, "max_items": 30}
ACI = {"method": "aci", "min_items": 1, "max_items": 30}
MAP = {"estimation": {"method": "map"}}


def make_design(**settings):
    """An SPRT with MAP on 60 items from Thompson's recipe, with any top-level key replaced."""
    usual = {"cutscores": [0.5], "bank": {"recipe": {"n": 60}, "D": 1.702}, "stopping": SPRT}
    return load_design(usual | MAP | settings)


def in_threes(**settings):
    """`make_design`, prepared, with items in sets of three."""
    items = varied_bank(0, 60, D=1.702)["items"]
    items = [item | {"passage": f"S{n // 3}"} for n, item in enumerate(items)]
    bank = {"items": items, "D": 1.702}
    return prepared(make_design(bank=bank, sets={"attribute": "passage"}, **settings))


def inline_bank(*items, D=1.0):
    """The `[bank]` table for items given as dicts, named M1, M2, … unless they have an id."""
    return {"items": [{"id": f"M{n}", **item} for n, item in enumerate(items, 1)], "D": D}


def varied_bank(seed, n=40, models=("3PL",), slope=(0.5, 2.0), D=1.0):
    """A random bank whose items take `models` in turn, and the areas A, B and C likewise."""
    random, items = np.random.RandomState(seed), []
    for number in range(n):
        model = models[number % len(models)]
        item = {
            "a": random.uniform(*slope),
            "b": random.normal(0, 1.2),
            "content": "ABC"[number % 3],
        }
        if model == "Rasch":  # on a coarse grid, so that ties abound
            item |= {"a": 1, "b": round(2 * item["b"]) / 2}
        if model in ("3PL", "4PL"):
            item["c"] = random.uniform(0.05, 0.3)
        if model == "4PL":
            item["u"] = random.uniform(0.85, 0.99)
        if model in ("GRM", "GPCM"):
            steps = item["b"] - 1 + random.uniform(0.2, 1, random.randint(2, 5)).cumsum()
            steps = random.permutation(steps) if model == "GPCM" else steps
            item |= {"model": model, "b": steps.tolist()}
        items.append(item)
    return inline_bank(*items, D=D)


def with_seconds(bank):
    """An inline bank whose items take from 20 to 110 seconds."""
    items = [item | {"seconds": 20 + 37 * n % 90} for n, item in enumerate(bank["items"])]
    return bank | {"items": items}


def priced_by_hand(items, max_rate=1):
    """An `[exposure]` table with prices on two items in three, which needs no preparing."""
    markup = {"early": 0.6, "clear": 0.5, "late": 0.4, "scarce": 0.6, "step": 0.25, "steps": 12}
    prices = {f"M{n}": n * 7 % 11 / 400 for n in range(1, items + 1) if n % 3}
    return {"method": "priced", "max_rate": max_rate, "markup": markup, "prices": prices}


def thompson_eq_6(items, theta, delta=0.3):
    """Kullback-Leibler information, as a user would write it."""
    p1, p2 = items.probabilities(theta - delta), items.probabilities(theta + delta)
    return np.nansum(p2 * np.log(p2 / p1), axis=0)  # past an item's top score, both are 0


def of_type(events, name):
    return [event for event in events if event.type == name]
