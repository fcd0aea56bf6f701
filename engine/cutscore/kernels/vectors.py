"""Whole-vector arithmetic in place. Plain loops compile to SIMD, and far sooner than slices."""

from typing import Any

from numpy.typing import NDArray

from cutscore.jit import kernel, summing_kernel
from cutscore_schemas.arrays import Floats


@kernel
def fill(target: NDArray[Any], value: float) -> None:
    for j in range(len(target)):
        target[j] = value


@kernel
def add_row(total: Floats, table: Floats, row: int) -> None:
    for j in range(len(total)):
        total[j] += table[row, j]


@kernel
def multiply_by_row(product: Floats, table: Floats, row: int) -> None:
    for j in range(len(product)):
        product[j] *= table[row, j]


@summing_kernel
def dot_row(weights: Floats, table: Floats, row: int) -> float:
    total = 0.0
    for j in range(len(weights)):
        total += weights[j] * table[row, j]
    return total


@kernel
def clip(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value
