"""Names for the array types that the library passes around."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.int64]
Table: TypeAlias = NDArray[np.uint32]  # particles by number
Flags: TypeAlias = NDArray[np.bool_]
