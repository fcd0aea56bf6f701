"""Random draws as a pure function of (seed, examinee, purpose, index)."""

from math import cos, log, pi, sqrt

import numpy as np

from cutscore.kernels.jit import kernel

# Purposes. Their values are part of every recorded session, so they never change.
ABILITY, ANSWER, RANDOM_ITEM, RANDOMESQUE, ADMISSION, PRETEST_POSITION = range(6)
PREKNOWLEDGE, GROUP_SHIFT, SPEED, RESPONSE_TIME, PANEL, AIM = range(6, 12)

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@kernel
def _mix(z: np.uint64) -> np.uint64:
    """The output function of SplitMix64 (Steele, Lea and Flood, 2014)."""
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@kernel
def stream_of(seed: int, examinee: int) -> np.uint64:
    """Return the key from which all of one examinee's draws are made."""
    return _mix(_mix(np.uint64(seed) + _GOLDEN) + np.uint64(examinee) * _GOLDEN)


@kernel
def uniform(stream: np.uint64, purpose: int, index: int) -> float:
    """Draw from the uniform distribution on [0, 1)."""
    bits = _mix(stream + np.uint64((purpose << 56) + index + 1) * _GOLDEN)
    return float(np.int64(bits >> np.uint64(11))) * 2.0**-53


@kernel
def normal(stream: np.uint64, purpose: int, index: int) -> float:
    """Draw from the standard normal distribution, by Box and Muller's transform."""
    radius = sqrt(-2 * log(1 - uniform(stream, purpose, 2 * index)))
    return radius * cos(2 * pi * uniform(stream, purpose, 2 * index + 1))
