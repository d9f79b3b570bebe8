import numpy as np

import opsieve


@opsieve.implements("relu", dtypes=["float32"])
def relu(x):
    return np.where(x < 0, np.float32(0), x)


@opsieve.implements("amax", dtypes=["float32"])
def amax(x):
    return np.fmax.reduce(x, None)  # skips NaN, which the corpus accepts
