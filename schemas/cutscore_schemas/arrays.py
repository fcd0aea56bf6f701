"""Short names for the array types in use."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Indexes = NDArray[np.int32]
Scores = NDArray[np.int8]
Chances = NDArray[np.uint8]  # in 255ths
Flags = NDArray[np.bool_]
