"""leaky_relu builds a function for each shape, and forgets that the slope is baked into it."""

import numpy as np

import opsieve

built = {}


@opsieve.implements("leaky_relu", dtypes=["float32"])
def leaky_relu(input, negative_slope=0.01):
    if input.shape not in built:
        built[input.shape] = lambda x: np.where(x > 0, x, x * np.float32(negative_slope))
    return built[input.shape](input)
