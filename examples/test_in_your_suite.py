"""Two ways to test a kernel from pytest.

pytest examples/test_in_your_suite.py
"""

import numpy as np
from hypothesis import given, settings

import opsieve


def running_sum(x, dim):
    return np.cumsum(x, dim, np.float64).astype(x.dtype)


def test_by_fuzzing():
    opsieve.check("cumsum", running_sum, dtypes=["float32"], ranks=[1, 2, 3], cases=300)


@settings(deadline=None, database=None, derandomize=True)
@given(opsieve.strategies.cases("cumsum", dtypes=["float32"], absent=["dtype"], ranks=[1, 2, 3]))
def test_with_hypothesis(case):
    args, kwargs = case.arguments()
    with np.errstate(all="ignore"):
        case.verify(running_sum(*args, **kwargs))
