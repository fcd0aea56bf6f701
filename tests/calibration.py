"""Banks with known true parameters, and their estimates from simulated people."""

import numpy as np

from cutscore.files.banks.writer import write_bank
from cutscore_schemas.design.bank import Bank

# The mean and SD of the prior of (ln a, b, logit c). The first are those usual in 3PL programs.
PRIORS = {
    "usual": ([0, 0, -1.39], [0.5, 2, 0.5]),
    "weak": ([0, 0, -1.39], [1.5, 4, 1.5]),
    "only c": ([0, 0, -1.39], [1e3, 1e3, 0.5]),
    "no": ([0, 0, -1.39], [1e3, 1e3, 1e3]),
}
SPREAD = ([-0.1, 0, -1.45], [0.25, 1, 0.3])  # the mean and SD of the true parameters
BOUNDS = ([-2, -6, -7], [1.8, 6, 0])  # on the estimates, which without a prior may run away


def as_bank(vectors, D=1.702, **attributes):
    n, (log_a, b, logit_c) = len(vectors), vectors.T
    ids = tuple(f"I{number}" for number in range(n))
    columns = {name: tuple(f"{x:.4f}" for x in column) for name, column in attributes.items()}
    return Bank(
        ids,
        ("logistic",) * n,
        np.exp(log_a),
        b[:, None].copy(),
        expit(logit_c),
        np.ones(n),
        D,
        columns,
    )


def expit(x):
    return 1 / (1 + np.exp(-x))


def calibrated(seed, people, items=400, prior="usual", D=1.702, spread=SPREAD):
    """A true 3PL bank, and its Bayes modal estimates with their standard errors, by Fisher scoring.

    Each item has its own N(0, 1) people, whose θ is known, as when pretesting on a fixed scale.
    """
    random = np.random.default_rng([seed, people])
    true = random.normal(*spread, (items, 3))
    thetas = random.normal(size=(items, people))

    def curve(vectors):
        slope, b, c = D * np.exp(vectors[:, :1]), vectors[:, 1:2], expit(vectors[:, 2:])
        knows = expit(slope * (thetas - b))
        rise = (1 - c) * knows * (1 - knows) * slope
        gradient = np.stack([rise * (thetas - b), -rise, c * (1 - c) * (1 - knows)], axis=1)
        return (c + (1 - c) * knows).clip(1e-9, 1 - 1e-9), gradient

    right = random.random(thetas.shape) < curve(true)[0]
    centre, precision = np.array(PRIORS[prior][0]), np.array(PRIORS[prior][1]) ** -2.0
    estimates = np.tile(centre.astype(float), (items, 1))
    for _ in range(40):
        p, gradient = curve(estimates)
        weighted = gradient / (p * (1 - p))[:, None]
        score = np.einsum("ijk,ik->ij", weighted, right - p) - precision * (estimates - centre)
        covariance = np.linalg.inv(weighted @ gradient.transpose(0, 2, 1) + np.diag(precision))
        estimates += (0.7 * np.einsum("ijk,ik->ij", covariance, score)).clip(-0.4, 0.4)
        estimates = estimates.clip(*BOUNDS)
    errors = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
    se_a = errors[:, 0] * np.exp(estimates[:, 0])
    return as_bank(true, D), as_bank(estimates, D, se_a=se_a, se_b=errors[:, 1])


def calibrated_study(folder, seed, people, stopping, **options):
    """The settings of a study of an estimated bank, and a `[truth]` for each thing to be known."""
    true, estimated = calibrated(seed, people, **options)
    write_bank(folder / "true.csv", true)
    design = {"cutscores": [0.5], "bank": estimated, "stopping": stopping}
    design["estimation"] = {"method": "map"}  # so that no item is aimed beside the cutscore
    truths = {
        "really": {"file": str(folder / "true.csv")},
        "exact": {"exact": True},
        "sample size": {"calibration_n": people},
        "standard errors": {},
    }
    return {"design": design, "seed": seed}, truths
