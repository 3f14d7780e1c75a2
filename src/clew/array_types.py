"""Type aliases for NumPy arrays."""

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]
type IntArray = NDArray[np.int64]
type BoolArray = NDArray[np.bool_]
# Unsigned, so that compiled indexing skips the test for a negative index.
type IndexArray = NDArray[np.uint32]
