"""The kinds of array that the library passes around."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.int64]
Table: TypeAlias = NDArray[np.uint32]  # particles by number
Flags: TypeAlias = NDArray[np.bool_]


def read_only(array: Floats) -> Floats:
    """A view for a user's function, so that `x.height += 1` cannot spoil a cloud."""
    view = array.view()
    view.flags.writeable = False
    return view
