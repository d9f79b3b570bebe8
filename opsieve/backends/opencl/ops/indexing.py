"""Ops that address elements through masks and index tensors. Each plans a selection, and gathers or scatters it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opsieve.backends.opencl.ops.elementwise import copied, div, maximum, mul
from opsieve.backends.opencl.ops.maps import assign
from opsieve.backends.opencl.ops.reductions import scan
from opsieve.backends.opencl.ops.views import selected
from opsieve.backends.opencl.plan import Kernels, described, need, on_device, working
from opsieve.backends.opencl.tensor import Tensor, empty
from opsieve.case import Shape
from opsieve.case.dtypes import BOOL, FLOAT32, INT64, UINT8, DType, is_float

_POSITIONS, _GATHER, _SCATTER = Kernels("positions.cl"), Kernels("gather.cl"), Kernels("scatter.cl")
_PER_LANE = 32  # elements of a mask that share one count

Indices = Sequence[Tensor | int | None]


class Selection(NamedTuple):
    """Each element lies `shifts` times `step` past where `view` has it."""

    view: Tensor
    shifts: Tensor
    step: int = 1


def filled(shape: Sequence[int], value: float, dtype: DType) -> Tensor:
    """A view that repeats one number, fit for computing a result of `dtype`."""
    return on_device(value, dtype).expand(shape)


def converted(tensor: Tensor, dtype: DType) -> Tensor:
    return tensor if tensor.dtype == dtype else copied(tensor, dtype)


def _read(selection: Selection) -> Tensor:
    view, shifts, step = selection
    out = empty(view.shape, view.dtype)
    if out.size:
        _GATHER.run("gather", out.dtype, out.size, out.size, *described(out, view, shifts), step)
    return out


def write(selection: Selection, values: Tensor, how: str) -> None:
    """Combines the first of `values`, in row-major order, into a selection from a tensor of a working type."""
    view, shifts, step = selection
    if view.dtype != FLOAT32:
        need("cl_khr_int64_base_atomics", f"scattering in {view.dtype}")
    if view.size:
        args = view.size, *described(view, shifts, values), step, _SCATTER.codes[how]
        _SCATTER.run("scatter", view.dtype, view.size, *args)


def _coordinates(mask: Tensor, shape: Shape) -> Tensor:
    """A row for each element that is set, as if the mask had this shape. Their number comes to the host."""
    if not (runs := -(-mask.size // _PER_LANE)):
        return empty((0, len(shape)), INT64)
    counts, running = empty((runs,), INT64), empty((runs,), INT64)
    _POSITIONS.run("count_set", INT64, runs, mask.size, _PER_LANE, counts, *described(mask))
    scan(running, counts, runs)
    out, frame = empty((int(running.numpy()[-1]), len(shape)), INT64), mask.view(shape, [0] * len(shape), 0)
    _POSITIONS.run("list_set", INT64, runs, mask.size, _PER_LANE, out, frame.layout, running, *described(mask))
    return out


def _columns(table: Tensor) -> tuple[Tensor, ...]:
    return tuple(table.view(table.shape[:1], table.strides[:1], column) for column in range(table.shape[1]))


def nonzero(input: Tensor, as_tuple: bool = False) -> Tensor | tuple[Tensor, ...]:
    return _columns(_coordinates(input, input.shape or (1,))) if as_tuple else _coordinates(input, input.shape)


def _subscripted(tensor: Tensor, indices: Indices) -> Selection:
    """`tensor[indices]`, where None stands for a whole axis."""
    offsets, axis, kept, places = filled((), 0, INT64), 0, list[int](), set[int]()
    for item in indices:
        if item is None:
            kept, axis = [*kept, axis], axis + 1
            continue
        key, covered = on_device(item, INT64), 1
        if key.dtype in (BOOL, UINT8):  # the axes under a mask count as one
            (key,), covered = _columns(_coordinates(key, (key.size,))), key.ndim
        if key.ndim:
            places.add(len(kept))
        axes = tensor.view(tensor.shape[axis:][:covered], tensor.strides[axis:][:covered], 0)
        sums = empty(np.broadcast_shapes(offsets.shape, key.shape), INT64)
        args = sums.size, sums, *described(offsets.expand(sums.shape), key.expand(sums.shape)), axes.layout, axes.size
        _POSITIONS.run("add_offsets", INT64, sums.size, *args)
        offsets, axis = sums, axis + covered
    kept += range(axis, tensor.ndim)
    place = places.pop() if len(places) == 1 else 0  # lists that whole axes set apart go to the front

    def spliced(outer: Sequence[int], inner: Sequence[int]) -> list[int]:
        return [*(outer[axis] for axis in kept[:place]), *inner, *(outer[axis] for axis in kept[place:])]

    shape = spliced(tensor.shape, offsets.shape)
    view = tensor.view(shape, spliced(tensor.strides, [0] * offsets.ndim), tensor.offset)
    return Selection(view, offsets.view(shape, spliced([0] * tensor.ndim, offsets.strides), 0))


def _slices(tensor: Tensor, dim: int, index: Tensor) -> Selection:
    """The slices across `dim` that `index` lists."""
    indices = [*[None] * (dim % tensor.ndim), index.expand((index.size,))] if tensor.ndim else []
    return _subscripted(tensor, indices)


def _elements(tensor: Tensor, dim: int, index: Tensor) -> Selection:
    """An element for each of `index`, which gives its position along `dim`."""
    strides = list(tensor.strides or (0,))
    step, strides[dim] = strides[dim], 0
    return Selection(tensor.view(index.shape, strides[: index.ndim], tensor.offset), index, step)


def index(input: Tensor, indices: Indices) -> Tensor:
    return _read(_subscripted(input, indices))


def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    return _read(_slices(input, dim, index))


def gather(input: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    return _read(_elements(input, dim, index))


def index_put(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    out = copied(input, working(input.dtype))
    selection = _subscripted(out, indices)
    write(selection, values.expand(selection.view.shape), "sum" if accumulate else "replace")
    return converted(out, input.dtype)


def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    out = copied(input.expand(np.broadcast_shapes(input.shape, mask.shape)), working(input.dtype))
    positions = _coordinates(mask.expand(out.shape), (out.size,))
    write(Selection(out.view(positions.shape, (0, 0), 0), positions), source, "replace")
    return converted(out, input.dtype)


def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, alpha: float = 1) -> Tensor:
    out = copied(input, working(input.dtype))
    if alpha != 1:
        source = mul(converted(source, out.dtype), filled((), alpha, input.dtype))
    write(_slices(out, dim, index), source, "sum")
    return converted(out, input.dtype)


def _scattered(input: Tensor, dim: int, index: Tensor, src: Tensor | float, how: str, include_self: bool) -> Tensor:
    """The result in its working type."""
    out = copied(input, working(input.dtype))
    if not index.size:
        return out
    selection = _elements(out, dim, index)
    if isinstance(src, Tensor):  # only the corner under the index is read
        values = src.view(index.shape, (src.strides or (0,))[: index.ndim], src.offset)
    else:
        values = filled((), src, input.dtype)
    if not include_self:  # an extreme can start from any of its values
        write(selection, values if how in ("amax", "amin") else filled((), how == "prod", out.dtype), "replace")
    write(selection, values, how)
    return out


def scatter(input: Tensor, dim: int, index: Tensor, src: Tensor | float, reduce: str | None = None) -> Tensor:
    how = {None: "replace", "add": "sum", "multiply": "prod"}[reduce]
    return converted(_scattered(input, dim, index, src, how, True), input.dtype)


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return scatter(input, dim, index, src, "add")


def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, include_self: bool = True
) -> Tensor:
    out = _scattered(input, dim, index, src, "sum" if reduce == "mean" else reduce, include_self)
    if reduce == "mean":
        counts = _scattered(filled(input.shape, 1, INT64), dim, index, 1, "sum", include_self)
        out = div(out, counts, None if is_float(input.dtype) else "floor")
    return converted(out, input.dtype)


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    return index(weight, [input])


def embedding_dense_backward(
    grad_output: Tensor, indices: Tensor, num_weights: int, padding_idx: int, scale_grad_by_freq: bool
) -> Tensor:
    def added(values: Tensor, width: int) -> Tensor:
        zeros = converted(filled((num_weights, width), 0, INT64), working(values.dtype))
        return index_put(zeros, [indices], values, accumulate=True)

    table = added(grad_output, grad_output.shape[-1])
    if scale_grad_by_freq:
        table = div(table, maximum(added(filled((), 1, INT64), 1), 1))
    if 0 <= padding_idx < num_weights:
        assign(selected(table, 0, padding_idx), 0)
    return converted(table, grad_output.dtype)


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    bags, length = (offsets.size - include_last_offset, 0) if offsets else input.shape
    out, skipped = empty((bags, weight.shape[1]), weight.dtype), -1
    if padding_idx is not None:
        skipped = padding_idx % weight.shape[0]
    tensors = described(out, weight, input, per_sample_weights or filled((), 1, out.dtype), offsets or input)
    _GATHER.run(
        "reduce_bags", out.dtype, out.size, out.size, input.size, length, skipped, _GATHER.codes[mode], *tensors
    )
    return out
