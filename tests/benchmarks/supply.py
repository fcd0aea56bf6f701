"""What 50 new items gain where a study says to write them, beside 50 at random."""

from math import exp, log

import numpy as np

from cutscore import load_study, simulate
from tests.benchmarks.harness import Row

N, DRAWS = 30_000, 6
CAP = {"method": "eligibility", "max_rate": 0.25}

# The sizes of a bank's areas, the mean difficulty of each, the chance of a guess, and its design.
BANKS = {
    "300 3PL items in four areas, SPRT": (
        ([110, 90, 60, 40], [0, 0.3, -0.4, 0.6], 0.2),
        {
            "cutscores": [-0.6],
            "content": {"attribute": "area", "targets": dict.fromkeys("ABCD", 0.25)},
            "stopping": {"method": "sprt", "delta": 0.3, "max_items": 60},
        },
    ),
    "450 2PL items in three areas, a cap, aimed at the estimate": (
        ([200, 150, 100], [-0.3, 0, -0.6], 0),
        {
            "cutscores": [0.7],
            "content": {"attribute": "area", "targets": {"A": 0.3, "B": 0.35, "C": 0.35}},
            "exposure": CAP,
            "stopping": {"method": "aci", "min_items": 15, "max_items": 60},
        },
    ),
    "250 3PL items, 30 for everyone, a cap": (
        ([250], [0.2], 0.15),
        {"cutscores": [0.0], "exposure": CAP, "stopping": {"method": "fixed", "max_items": 30}},
    ),
}


def run(banks=BANKS, seed=27):
    for number, (name, (shape, design)) in enumerate(banks.items()):
        yield compared(name, drawn_bank(np.random.default_rng([seed, number]), *shape), design)


def drawn_bank(random, sizes, means, c):
    return [
        {"a": random.lognormal(-0.1, 0.3), "b": random.normal(mean, 1.1), "c": c, "area": area}
        for area, size, mean in zip("ABCD", sizes, means, strict=False)
        for _ in range(size)
    ]


def studied(items, design, seed=1):
    bank = {"items": [item | {"id": f"I{n}"} for n, item in enumerate(items)], "D": 1.702}
    study = {"design": design | {"bank": bank}, "seed": seed, "measures": ["posterior"]}
    return simulate(load_study(study | {"examinees": {"n": N}}))


def compared(name, items, design):
    """Measure each gain as the items saved at equal accuracy, along the old bank's trade-off."""
    results, stopping = studied(items, design), design["stopping"]
    longer = stopping | {"max_items": round(1.4 * stopping["max_items"])}
    longer |= {"sprt": {"alpha": 0.02, "beta": 0.02}, "aci": {"confidence": 0.98}}.get(
        stopping["method"], {}
    )
    now, later = results.summary[0], studied(items, design | {"stopping": longer}).summary[0]
    exchange = log(later["atl"] / now["atl"]) / (later["pcc"] - now["pcc"])

    def saved(new):
        row = studied(items + new, design).summary[0]
        return now["atl"] - row["atl"] * exp(-exchange * (row["pcc"] - now["pcc"]))

    advised, at_random = [], []
    for random in map(np.random.default_rng, range(DRAWS)):
        like = [items[n] for n in random.choice(len(items), 50, replace=False)]
        places = [row for row in results.supply for _ in range(row["write"])]
        moved = [
            item
            | {"b": random.uniform(row["difficulty_low"], row["difficulty_high"])}
            | ({"area": row["area"]} if "content" in design else {})
            for item, row in zip(like, places, strict=True)
        ]
        advised.append(saved(moved))
        at_random.append(saved(like))
    ours, theirs = np.mean(advised), np.mean(at_random)
    measured = f"{ours:.1f} of {now['atl']:.1f} items saved"
    measured += f", where the study said {results.supply['saving'].sum():.1f}"
    return Row(name, measured, f"{ours / theirs:.1f} × 50 at random ({theirs:.1f})")
