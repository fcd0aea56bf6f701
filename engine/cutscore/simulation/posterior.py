"""What simulated examinees' answers say of their true categories.

Averaging these probabilities estimates accuracy with far less noise than counting right decisions.
"""

import numpy as np

from cutscore import lattice as lattices
from cutscore.plan import plan_for
from cutscore.simulation.calibration import calibrated
from cutscore_schemas.arrays import Floats
from cutscore_schemas.design import Design
from cutscore_schemas.estimation import Prior


def category_probabilities(design: Design, log_likelihood: Floats, population: Prior) -> Floats:
    """[examinee, category], from `Sittings.log_likelihood`, for θ within the design's range."""
    ends, lattice = design.estimation.range, plan_for(calibrated(design)).lattice
    # ℓ is smooth on the design's lattice, but the posterior may need a finer one.
    spacing = lattices.spacing_for_posterior(design.bank, ends, population, design.stopping.longest)
    fine = lattices.cover(design.bank, *ends, min(spacing, lattice.spacing))
    thetas = lattices.nodes(fine)
    height = log_likelihood @ lattices.interpolation(lattice, thetas) + population.log_density(
        thetas
    )
    height -= height.max(axis=1, keepdims=True)
    regions = np.array([lattices.quadrature(fine, start) for start in (None, *design.cutscores)])
    at_least = np.exp(height, out=height) @ regions.T
    within: Floats = -np.diff(at_least / at_least[:, :1], append=0.0)
    return within.clip(0, 1)
