from collections.abc import Sequence

import numpy as np

from opsieve.backends.opencl.ops.maps import REMAP, as_bits, assign, flat
from opsieve.backends.opencl.ops.views import clone, inserted, listed, reshaped, selected, sliced
from opsieve.backends.opencl.plan import described, promoted
from opsieve.backends.opencl.tensor import MAX_RANK, Tensor, empty
from opsieve.case import dense_strides
from opsieve.case.dtypes import INT64, cast


def copy(input: Tensor, src: Tensor) -> Tensor:
    return assign(empty(input.shape, input.dtype), src)


def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    out = clone(input)
    assign(selected(out, dim, index), src)
    return out


def slice_scatter(
    input: Tensor, src: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    out = clone(input)
    assign(sliced(out, dim, start, end, step), src)
    return out


def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    parts = [tensor for tensor in tensors if tensor.shape != (0,)]  # these fit anywhere, yet count in the dtype
    if not parts:
        return empty((0,), promoted(*tensors))
    shape = list(parts[0].shape)
    shape[dim] = sum(part.shape[dim] for part in parts)
    out = rest = empty(shape, promoted(*tensors))
    for part in parts:
        assign(sliced(rest, dim, 0, part.shape[dim]), part)
        rest = sliced(rest, dim, part.shape[dim], None)
    return out


def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    out = empty(inserted(tensors[0].shape, dim, len(tensors)), promoted(*tensors))
    for index, tensor in enumerate(tensors):
        assign(selected(out, dim, index), tensor)
    return out


def _extended(input: Tensor, shape: Sequence[int], shifts: Sequence[int], mode: str, value: float = 0) -> Tensor:
    out, x = empty(shape, input.dtype), as_bits(input)
    fill = int(cast(value, input.dtype).view(x.dtype))
    along = np.array([*shifts, *[0] * (MAX_RANK - len(shifts))], INT64).tobytes()
    REMAP.run("extend", INT64, out.size, out.size, *described(as_bits(out), x), along, REMAP.codes[mode], fill)
    return out


def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    shape, shifts = list(input.shape), [0] * input.ndim
    for place, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True), 1):
        shape[-place] += before + after
        if mode == "circular":  # alone among the modes, it crops first
            input, before = sliced(input, -place, max(-before, 0), after if after < 0 else None), max(before, 0)
        shifts[-place] = before
    return _extended(input, shape, shifts, mode, 0 if value is None else value)


def repeat(input: Tensor, repeats: Sequence[int]) -> Tensor:
    x = input.expand((1,) * (len(repeats) - input.ndim) + input.shape)
    return _extended(x, [n * count for n, count in zip(x.shape, repeats, strict=True)], (), "circular")


def roll(input: Tensor, shifts: int | Sequence[int], dims: int | Sequence[int] | None = None) -> Tensor:
    if dims is None or not listed(dims):
        return roll(reshaped(input, [input.size]), shifts, 0).view(input.shape, dense_strides(input.shape), 0)
    along = [0] * input.ndim
    for shift, dim in zip(listed(shifts), listed(dims), strict=True):
        along[dim] += shift % (input.shape[dim] or 1)
    return _extended(input, input.shape, along, "circular")


def _band(input: Tensor, low: int, high: int) -> Tensor:
    out = empty(input.shape, input.dtype)
    REMAP.run("band", INT64, out.size, out.size, *flat(as_bits(out), as_bits(input)), *input.shape[-2:], low, high)
    return out


def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    return _band(input, -input.shape[-2], diagonal)


def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    return _band(input, diagonal, input.shape[-1])
