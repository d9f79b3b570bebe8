"""The coarse kind of a case, by which a run knows what it has tried."""

import contextlib
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from opsieve.case import Case, Tensor
from opsieve.case.dtypes import NAMES
from opsieve.errors import Invalid
from opsieve.reference import ops
from opsieve.reference.gradients.calls import forward, has_backward


class Combination(NamedTuple):
    dtype: str  # of the first data tensor, or else of the dtype argument
    layout: str
    broadcast: str
    size: int  # 0 for empty; then a class for each factor of 16
    keywords: str
    has_backward: bool = False


UNKNOWN = Combination("none", "", "", 0, "")


def combination(case: Case) -> Combination:
    call = case.calls[0]
    op = ops.named(call.op)
    tensors = [x for name, x in call.leaves() if type(x) is Tensor and name not in op.auxiliary]
    keywords = " ".join([name for name in call.args if name in op.defaults])
    if not tensors:
        return UNKNOWN._replace(dtype=getattr(call.args.get("dtype"), "name", UNKNOWN.dtype), keywords=keywords)
    first, last = tensors[0], tensors[-1]
    broadcast = "" if first.shape == last.shape else "extents" if first.ndim == last.ndim else "ranks"
    size = (max(first.size, last.size).bit_length() + 3) // 4
    return Combination(
        NAMES[first.dtype], _layout(first) or _layout(last), broadcast, size, keywords, has_backward(call)
    )


def lengths(case: Case) -> Iterable[tuple[str | int, int]]:
    """Of the named axes of a reference in torch, or else of the first tensor's, counted from the back."""
    call = case.calls[0]
    if traced := ops.named(call.op).traced:
        with contextlib.suppress(Invalid):
            if sizes := traced.sizes_of(forward(call).args):
                return [(axis, math.prod(size) if isinstance(size, tuple) else size) for axis, size in sizes.items()]
    shape = next((tensor.shape for tensor in call.tensors), ())
    return enumerate(shape, -len(shape))


def widen(ranges: dict[Any, tuple[int, int]], axis: object, low: int, high: int) -> None:
    known = ranges.get(axis, (low, high))
    ranges[axis] = min(known[0], low), max(known[1], high)


def _layout(tensor: Tensor) -> str:
    if tensor.is_plain:
        return ""
    return "expanded" if 0 in tensor.strides else "offset" if tensor.offset else "strided"
