"""Where TVM's GPU kernel for multinomial_from_uniform need not agree with its CPU one."""

import numpy as np

from opsieve.backends.contract import Convention
from opsieve.case.dtypes import FLOAT64, Array, cast
from opsieve.reference.sampler import Args

_EPS = 1e-6


def _margins(args: Args) -> Array:
    """How far each running total of a sample's row lies above the sample."""
    prob, samples = (cast(args[name].array, FLOAT64) for name in ("prob", "uniform_sample"))
    return np.asarray(prob.cumsum(1)[args["sample_indices"].array[:, 0]] - samples)


SAMPLING = [
    Convention(
        ["multinomial_from_uniform"],
        "each row sums to 1, so no sample lies past its total",
        "tvm/relax/op/sampling.py, multinomial_from_uniform",
        lambda args: bool((_margins(args)[:, -1] < 0).any()),
    ),
    Convention(
        ["multinomial_from_uniform"],
        "a sample within eps of a running total has reached it",
        "tvm/relax/backend/gpu_generic/sampling.py, gpu_multinomial_from_uniform",
        lambda args: bool((abs(_margins(args)) <= _EPS).any()),
    ),
]
