from opsieve.backends.opencl.ops.reductions import cumsum
from opsieve.backends.opencl.plan import Kernels, described, on_device, promoted, working
from opsieve.backends.opencl.tensor import DTYPE_CODES, Tensor, empty
from opsieve.case.dtypes import INT32, INT64, DType

_KERNELS = Kernels("search.cl")


def searchsorted(
    sorted_sequence: Tensor,
    input: Tensor | float,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    dtype = promoted(sorted_sequence, input)
    queries = on_device(input, dtype)
    out = empty(queries.shape, INT32 if out_int32 else INT64)
    per_row = queries.shape[-1] if sorted_sequence.ndim > 1 else out.size
    tensors = described(out, sorted_sequence, queries, sorter or sorted_sequence)
    options = sorter is not None, right or side == "right", DTYPE_CODES[dtype]
    _KERNELS.run("search", dtype, out.size, out.size, sorted_sequence.shape[-1], per_row, *tensors, *options)
    return out


def bucketize(input: Tensor | float, boundaries: Tensor, out_int32: bool = False, right: bool = False) -> Tensor:
    return searchsorted(boundaries, input, out_int32, right)


def multinomial_from_uniform(
    prob: Tensor, uniform_sample: Tensor, sample_indices: Tensor, dtype: DType = INT64
) -> Tensor:
    cdf, out = cumsum(prob, 1, working(prob.dtype)), empty(uniform_sample.shape, dtype)
    tensors = described(out, cdf, uniform_sample, sample_indices)
    _KERNELS.run("invert_cdf", promoted(cdf, uniform_sample), out.size, out.size, prob.shape[1], *tensors)
    return out
