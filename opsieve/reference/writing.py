"""Calls that write to a tensor they are given: in-place ops such as `add_`, and calls with `out=`."""

import numpy as np

from opsieve.case import Call, Tensor
from opsieve.case.dtypes import FLOAT64, Array, DType, can_hold, cast, comparable, is_float, is_narrow
from opsieve.errors import Invalid, require
from opsieve.reference.bounds.expected import Between, Exact, Expected
from opsieve.reference.op import Op


def check_overlap(op: Op, call: Call, written: str) -> None:
    """torch refuses most overlap with the destination, and leaves the rest undefined."""
    destination = call.args[written]
    require(isinstance(destination, Tensor), f"{written} must be a tensor")
    require(not overlaps_itself(destination), f"two elements of {written} share memory")
    for name, leaf in call.leaves():
        if name != written and isinstance(leaf, Tensor) and leaf.storage is destination.storage:
            is_apart = not op.is_pointwise and not leaf.size * destination.size
            if op.is_pointwise or op.name == "copy_":
                is_apart = leaf == destination or not np.shares_memory(leaf.array, destination.array)
            require(is_apart, f"{name} overlaps {written}")


def overlaps_itself(tensor: Tensor) -> bool:
    """Whether its axes fail to nest."""
    reach = 0
    for stride, extent in sorted(zip(tensor.strides, tensor.shape, strict=True)):
        if extent > 1 and stride <= reach:
            return True
        reach += stride * max(extent - 1, 0)
    return False


def stored(expected: Expected, destination: Array, converts: bool) -> Expected:
    """The result as it lands. Only an elementwise op in place converts it, and never to a lower category."""
    value, dtype = expected.value, destination.dtype
    require(value.shape == destination.shape, f"the result has shape {list(value.shape)}, unlike its destination")
    if value.dtype == dtype:
        return expected
    require(converts and can_hold(dtype, value.dtype), f"a result of {value.dtype} cannot be written to {dtype}")
    if isinstance(expected, Exact) and not is_float(value.dtype):
        return Exact(cast(value, dtype))
    if isinstance(expected, Exact):
        expected = Between(value, comparable(value), comparable(value), value != value)
    if not isinstance(expected, Between) or not (is_float(dtype) or expected.low.dtype == bool):
        raise Invalid("a result with several right answers cannot be converted")
    low, high = np.fmin(*_roundings(expected.low, dtype)), np.fmax(*_roundings(expected.high, dtype))
    return Between(cast(value, dtype), low, high, expected.nan, expected.signed)


def _roundings(values: Array, dtype: DType) -> tuple[Array, Array]:
    """A 16-bit float may be reached directly, or through float32."""
    usual = comparable(cast(values, dtype))
    return usual, comparable(np.asarray(values, FLOAT64).astype(dtype)) if is_narrow(dtype) else usual
