"""Banks as calibrations give them, of realistic sizes and rounding."""

import numpy as np

MODELS = ("1PL", "2PL", "3PL", "4PL", "GRM", "GPCM", "PCM")


def clean_bank(model, seed):
    """Give a bank's text, the settings that its form needs, and its thresholds."""
    rng = np.random.default_rng([seed, MODELS.index(model)])
    n, digits = rng.choice([10, 20, 50, 100, 200, 500]), rng.choice([1, 2, 2, 2, 3, 4, 6])
    location = rng.normal(rng.uniform(-1, 1), rng.uniform(0.7, 1.5), (n, 1)).round(digits)
    a = rng.lognormal(0, 0.3, n).clip(0.3).round(digits)
    columns, keys, b = {} if model in ("1PL", "PCM") else {"a": a}, {}, location
    if model in MODELS[:4]:
        columns[rng.choice(["b", "difficulty"])] = location[:, 0]
        columns |= {"c": rng.beta(5, 17, n).clip(0, 0.5)} if model in ("3PL", "4PL") else {}
        columns |= {"u": rng.uniform(0.85, 1, n)} if model == "4PL" else {}
    else:
        width, keys = rng.integers(2, 7), {"model": model}
        gaps = rng.uniform(0.3 if model == "GRM" else -0.5, 1.3, (n, width)).cumsum(axis=1)
        steps = (gaps - gaps.mean(axis=1, keepdims=True)).round(digits)
        if rng.random() < 0.3:  # some items have fewer categories
            steps[np.arange(width) >= np.r_[width, rng.integers(2, width + 1, n - 1)][:, None]] = (
                None
            )
        b = (location + steps).round(digits)
        if rng.random() < 0.3:
            columns |= {"b": location[:, 0], **{f"tau{k}": s for k, s in enumerate(steps.T, 1)}}
            keys["steps"] = "add"
        else:
            columns |= {f"b{k}": column for k, column in enumerate(b.T, 1)}
    columns |= {"se_b": rng.uniform(0.05, 0.3, n)} if rng.random() < 0.5 else {}
    spell = rng.choice([f"{{:.{digits}f}}".format, lambda x: f"{round(x, digits):.10g}"])
    mark, separator = rng.choice([".,", ".\t", ",;"])
    cells = {
        name: ["" if np.isnan(x) else spell(x).replace(".", mark) for x in values.tolist()]
        for name, values in columns.items()
    }
    if rng.random() < 0.8:
        cells = {"id": [f"M{k}" for k in range(n)], **cells, "words": rng.integers(9, 300, n)}
    cells["content"] = rng.choice(["algebra", "geometry", "number"], n)
    rows = [cells, *zip(*cells.values(), strict=True)]
    return "\n".join(separator.join(map(str, row)) for row in rows), keys, b
