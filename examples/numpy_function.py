"""A softmax for the rows of a contiguous matrix, on NumPy arrays.

opsieve fuzz --backend examples/numpy_function.py
"""

import numpy as np

import opsieve


@opsieve.implements("softmax", dtypes=["float32"], ranks=2, contiguous=True, empty=False, fixed={"dim": -1})
def softmax(x):
    weights = np.exp((x - x.max(-1, keepdims=True)).astype(np.float64))
    return (weights / weights.sum(-1, keepdims=True)).astype(x.dtype)
