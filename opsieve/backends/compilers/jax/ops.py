"""JAX's functions under torch's signatures. Nothing is emulated: a keyword that JAX lacks stays unknown.

Where torch's default dtype is not NumPy's, torch's is asked for.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax, nn
from jax.scipy import special  # noqa: F401 - for programs

Function = Callable[..., Any]


def decline_if(condition: bool, what: str) -> None:
    if condition:
        raise NotImplementedError(f"JAX has no {what}")


def is_float(array: Any) -> bool:
    return bool(jnp.issubdtype(jnp.result_type(array), jnp.floating))


def numpy_style(function: Function) -> Function:
    names = {"dim": "axis", "dims": "axis", "keepdim": "keepdims", "diagonal": "k", "dim1": "axis1", "dim2": "axis2"}
    return lambda *args, **keywords: function(*args, **{names.get(name, name): v for name, v in keywords.items()})


def reduction(function: Function) -> Function:
    """To torch an empty list of axes means all, and to NumPy none."""
    return lambda input, dim=None, **keywords: numpy_style(function)(input, dim=None if dim == () else dim, **keywords)


def logical(function: Function, input: Any, **keywords: Any) -> Any:
    return numpy_style(function)(input, **keywords).astype("uint8" if input.dtype == "uint8" else "bool")


def total(function: Function, input: Any, dim: Any = None, dtype: str | None = None, **keywords: Any) -> Any:
    return reduction(function)(input, dim, dtype=dtype or (None if is_float(input) else "int64"), **keywords)


def spread(function: Function, input: Any, unbiased: bool = True, correction: Any = None, **keywords: Any) -> Any:
    return reduction(function)(input, correction=int(unbiased) if correction is None else correction, **keywords)


def extreme(values: Function, indices: Function, pairs: Function, input: Any, **keywords: Any) -> Any:
    if "other" in keywords:
        return pairs(input, keywords["other"])
    found = numpy_style(values)(input, **keywords)
    return (found, numpy_style(indices)(input, **keywords)) if "dim" in keywords else found


def median(input: Any) -> Any:
    return jnp.quantile(input, 0.5, method="lower")


def logcumsumexp(input: Any, dim: int) -> Any:
    return lax.cumlogsumexp(input, dim % input.ndim)


def div(input: Any, other: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode != "trunc":
        return (jnp.floor_divide if rounding_mode else jnp.divide)(input, other)
    decline_if(is_float(input) or is_float(other), "truncating division of floats")
    dtype = jnp.result_type(input, other)
    return lax.div(*jnp.broadcast_arrays(jnp.astype(input, dtype), jnp.astype(other, dtype)))


def gelu(input: Any, approximate: str = "none") -> Any:
    return nn.gelu(input, approximate == "tanh")


def prelu(input: Any, weight: Any) -> Any:
    return nn.leaky_relu(input, weight.reshape((-1,) + (1,) * (input.ndim - 2) if weight.size != 1 else ()))


def one_hot(input: Any, num_classes: int = -1) -> Any:
    decline_if(num_classes < 0, "number of classes that depends on the data")
    return nn.one_hot(input, num_classes, dtype="int64")


def argsort(input: Any, dim: int = -1, descending: bool = False, stable: bool = False) -> Any:
    return jnp.argsort(input, dim, descending=descending, stable=stable)


def sort(input: Any, dim: int = -1, descending: bool = False, stable: bool = False) -> Any:
    return jnp.sort(input, dim, descending=descending, stable=stable), argsort(input, dim, descending, stable)


def topk(input: Any, k: int, dim: int = -1, sorted: bool = True) -> Any:
    return lax.top_k(input, k, axis=dim)


def searchsorted(
    sequence: Any, input: Any, out_int32: bool = False, right: bool = False, side: Any = None, sorter: Any = None
) -> Any:
    def search(row: Any, values: Any, order: Any) -> Any:
        return jnp.searchsorted(row, values, side or ("right" if right else "left"), order)

    batched: Function = search
    for _ in sequence.shape[1:]:
        batched = jax.vmap(batched)
    return batched(sequence, input, sorter)


def bucketize(input: Any, boundaries: Any, out_int32: bool = False, right: bool = False) -> Any:
    return jnp.digitize(input, boundaries, not right)


def default_dtype(*numbers: Any) -> Any:
    return "float32" if any(isinstance(number, float) for number in numbers) else None


def arange(start: Any, end: Any = None, step: Any = 1, dtype: str | None = None) -> Any:
    limits = (0, start) if end is None else (start, end)
    return jnp.arange(*limits, step, dtype or default_dtype(start, end, step))


def full(size: Any, fill_value: Any, dtype: str | None = None) -> Any:
    return jnp.full(size, fill_value, dtype or default_dtype(fill_value))


def masked_fill(input: Any, mask: Any, value: Any) -> Any:
    return jnp.where(mask, jnp.astype(value, input.dtype), input)


def masked_scatter(input: Any, mask: Any, source: Any) -> Any:
    input, mask = jnp.broadcast_arrays(input, mask)
    decline_if(not source.size, "place without values")
    return jnp.place(input, mask, source, inplace=False)


def cat(tensors: Any, dim: int = 0) -> Any:
    decline_if(len({tensor.ndim for tensor in tensors}) > 1, "exception for empty vectors")
    return jnp.concatenate(tensors, dim)


def split(tensor: Any, sizes: Any, dim: int = 0) -> Any:
    if isinstance(sizes, int):
        return jnp.split(tensor, list(range(sizes, tensor.shape[dim], sizes or 1)), dim)
    return lax.split(tensor, sizes, dim % tensor.ndim)


def squeeze(input: Any, dim: Any = None) -> Any:
    """torch passes over an axis that is longer."""
    axes = range(input.ndim) if dim is None else dim if isinstance(dim, tuple) else (dim,)
    return jnp.squeeze(input, [axis for axis in axes if input.shape[axis] == 1])


def expand(input: Any, size: Any) -> Any:
    return jnp.broadcast_to(input, [input.shape[axis] if n == -1 else n for axis, n in enumerate(size, -len(size))])


def view(input: Any, size: Any) -> Any:
    return input.view(size) if isinstance(size, str) else input.reshape(size)


def roll(input: Any, shifts: Any, dims: Any = None) -> Any:
    return jnp.roll(input, shifts, None if dims == () else dims)


def repeat_interleave(input: Any, repeats: Any, dim: int | None = None, output_size: int | None = None) -> Any:
    return jnp.repeat(input, repeats, dim, total_repeat_length=output_size)


def pad(input: Any, pad: Any, mode: str = "constant", value: Any = None) -> Any:
    widths = [(0, 0)] * (input.ndim - len(pad) // 2) + list(zip(pad[::2], pad[1::2], strict=True))[::-1]
    if min(pad, default=0) < 0:
        decline_if(mode != "constant", "negative padding but with a constant")
        return lax.pad(input, jnp.asarray(value or 0).astype(input.dtype), [(*width, 0) for width in widths])
    keywords = {} if value is None or mode != "constant" else {"constant_values": value}
    return jnp.pad(input, widths or 0, {"replicate": "edge", "circular": "wrap"}.get(mode, mode), **keywords)


def along(input: Any, dim: int, index: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * (dim % input.ndim), index)


def select(input: Any, dim: int, index: Any) -> Any:
    return input[along(input, dim, index)]


def select_scatter(input: Any, src: Any, dim: int, index: Any) -> Any:
    return input.at[along(input, dim, index)].set(src)


def sliced(input: Any, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Any:
    return select(input, dim, slice(start, end, step))


def slice_scatter(input: Any, src: Any, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Any:
    return select_scatter(input, src, dim, slice(start, end, step))


def narrow(input: Any, dim: int, start: Any, length: int) -> Any:
    return lax.dynamic_slice_in_dim(input, start, length, dim)


def subscript(indices: Any) -> tuple[Any, ...]:
    decline_if(any(getattr(i, "dtype", "") in ("bool", "uint8") for i in indices), "masks under jit")
    return tuple(slice(None) if index is None else index for index in indices)


def index(input: Any, indices: Any) -> Any:
    return input[subscript(indices)]


def index_put(input: Any, indices: Any, values: Any, accumulate: bool = False) -> Any:
    places = input.at[subscript(indices)]
    return places.add(values) if accumulate else places.set(values)


def index_select(input: Any, dim: int, index: Any) -> Any:
    return jnp.take(input, index.ravel(), dim)


def index_add(input: Any, dim: int, index: Any, source: Any) -> Any:
    return input.at[along(input, dim, index.ravel())].add(source)


def embedding(input: Any, weight: Any) -> Any:
    return jnp.take(weight, input, 0)


def gather(input: Any, dim: int, index: Any) -> Any:
    """torch takes an index that is shorter on the other axes, where NumPy broadcasts."""
    decline_if(index.ndim != input.ndim, "index of another rank")
    corner = (slice(None if axis == dim % input.ndim else n) for axis, n in enumerate(index.shape))
    return jnp.take_along_axis(input[tuple(corner)], index, dim)


def scatter(input: Any, dim: int, index: Any, src: Any, reduce: str | None = None) -> Any:
    methods = {None: "set", "sum": "add", "prod": "multiply", "amax": "max", "amin": "min"}
    decline_if(reduce == "mean", "scatter of a mean")
    decline_if(index.ndim != input.ndim or jnp.ndim(src) not in (0, index.ndim), "index of another rank")
    places = list(jnp.indices(index.shape, sparse=True))
    places[dim] = index
    values = src[tuple(map(slice, index.shape))] if jnp.ndim(src) else jnp.astype(src, input.dtype)
    return getattr(input.at[tuple(places)], methods.get(reduce, str(reduce)))(values)


def einsum(equation: str, operands: Any) -> Any:
    return jnp.einsum(equation, *operands)


def per_axis(value: Any, axes: int) -> tuple[Any, ...]:
    values = value if isinstance(value, tuple) else (value,)
    return values * (axes // len(values))


def both_sides(padding: Any, axes: int) -> Any:
    return padding.upper() if isinstance(padding, str) else [(n, n) for n in per_axis(padding, axes)]


def convolve(input: Any, weight: Any, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1) -> Any:
    axes = weight.ndim - 2
    window = per_axis(stride, axes), both_sides(padding, axes), None, per_axis(dilation, axes)
    return lax.conv_general_dilated(input, weight, *window, feature_group_count=groups)


def convolve_transposed(input: Any, weight: Any, stride: Any = 1, padding: Any = 0, dilation: Any = 1) -> Any:
    axes, order = weight.ndim - 2, tuple(range(weight.ndim))
    window = per_axis(stride, axes), both_sides(padding, axes), per_axis(dilation, axes)
    layout = lax.ConvDimensionNumbers(order, order, order)
    return lax.conv_transpose(input, weight, *window, layout, transpose_kernel=True, use_consistent_padding=True)


def windows(
    start: Any, fold: Function, axes: int, input: Any, size: Any, stride: Any, padding: Any, dilation: Any = 1
) -> Any:
    outer = (1,) * (input.ndim - axes)
    size, stride, dilation = (outer + per_axis(value, axes) for value in (size, stride or size, dilation))
    padding = [(0, 0)] * len(outer) + both_sides(padding, axes)
    return lax.reduce_window(input, input.dtype.type(start), fold, size, stride, padding, window_dilation=dilation)


def max_pool(axes: int, input: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1) -> Any:
    least = -math.inf if is_float(input) else jnp.iinfo(input.dtype).min
    return windows(least, lax.max, axes, input, kernel_size, stride, padding, dilation)


def avg_pool(axes: int, input: Any, kernel_size: Any, stride: Any = None, padding: Any = 0) -> Any:
    return windows(0, lax.add, axes, input, kernel_size, stride, padding) / math.prod(per_axis(kernel_size, axes))


def standardize(input: Any, axes: int, eps: float) -> Any:
    return nn.standardize(input, tuple(range(-axes, 0)), epsilon=eps, algorithm="stable")


def layer_norm(input: Any, normalized_shape: Any, eps: float = 1e-5) -> Any:
    return standardize(input, len(normalized_shape), eps)


def group_norm(input: Any, num_groups: int, eps: float = 1e-5) -> Any:
    groups = input.reshape(len(input), num_groups, math.prod(input.shape[1:]) // num_groups)
    return standardize(groups, 1, eps).reshape(input.shape)


def attention(
    query: Any, key: Any, value: Any, attn_mask: Any = None, enable_gqa: bool = False, **keywords: Any
) -> Any:
    """JAX has the heads after the positions."""
    decline_if({query.ndim, key.ndim, value.ndim} not in ({3}, {4}), "attention of this rank")
    decline_if(key.shape != value.shape or query.shape[:-3] != key.shape[:-3], "attention that broadcasts")
    decline_if(query.shape[-3] != key.shape[-3] and not enable_gqa, "attention that broadcasts")
    if attn_mask is not None:
        keywords["bias" if is_float(attn_mask) else "mask"] = attn_mask
    swapped = partial(jnp.swapaxes, axis1=-2, axis2=-3)
    return swapped(nn.dot_product_attention(swapped(query), swapped(key), swapped(value), **keywords))


def interpolate(input: Any, size: Any, mode: str = "nearest", antialias: bool = False) -> Any:
    decline_if(mode == "nearest", "nearest pixel but by its centre")
    decline_if(mode == "area", "mean over whole pixels")
    decline_if(mode != "nearest-exact" and not is_float(input), "blend that stays an integer")
    method = {"nearest-exact": "nearest", "bicubic": "bicubic-pytorch"}.get(mode, mode)
    return jax.image.resize(input, input.shape[:2] + per_axis(size, input.ndim - 2), method, antialias)
