import math
from collections.abc import Sequence

import numpy as np

from opsieve.backends.opencl.ops.elementwise import copy
from opsieve.backends.opencl.ops.reductions import scan
from opsieve.backends.opencl.plan import Kernels, described, need, working
from opsieve.backends.opencl.tensor import Tensor, empty
from opsieve.reference.dtypes import BOOL, FLOAT32, INT64

__all__ = ["index_put"]

_KERNELS = Kernels("scatter.cl")


def _set_positions(mask: Tensor) -> Tensor:
    """The flat positions at which a mask is set. Their number comes to the host, to size the list."""
    running = empty((mask.size,), INT64)
    scan(running, mask, mask.size)
    positions = empty((int(running.numpy()[-1]) if mask.size else 0,), INT64)
    _KERNELS.run("list_set", FLOAT32, mask.size, mask.size, positions, running)
    return positions


def index_put(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    work = working(input.dtype)
    if work != FLOAT32:
        need("cl_khr_int64_base_atomics", f"index_put on {input.dtype}")
    lists, rest = [], input.shape
    for index in indices:  # the axes under a mask count as one
        covered = index.ndim if index.dtype == BOOL else 1
        lists.append((_set_positions(index) if index.dtype == BOOL else index, math.prod(rest[:covered])))
        rest = rest[covered:]
    positions = empty(np.broadcast_shapes(*(index.shape for index, _ in lists)), INT64)
    for place, (index, extent) in enumerate(lists):
        args = positions.size, positions, *described(index.expand(positions.shape)), extent, place == 0
        _KERNELS.run("fold_index", work, positions.size, *args)
    out, values = copy(input, work), values.expand(positions.shape + rest)
    _KERNELS.run(
        "scatter",
        work,
        values.size,
        values.size,
        math.prod(rest),
        out,
        positions,
        *described(values),
        accumulate,
    )
    return out if work == input.dtype else copy(out, input.dtype)
