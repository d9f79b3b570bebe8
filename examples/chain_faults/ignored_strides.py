"""An in-place op that takes its destination for contiguous."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

import opsieve


@opsieve.implements("neg_", dtypes=["float32"])
def neg_(input):
    as_strided(input, [input.size], [input.itemsize])[...] = np.ravel(-input)
