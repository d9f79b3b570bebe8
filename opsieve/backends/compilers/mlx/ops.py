"""MLX's functions under torch's signatures. Nothing is emulated: arguments are renamed, and axes are moved.

Functions are looked up when they are called, since older releases lack some.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial  # noqa: F401 - for programs
from itertools import accumulate
from typing import Any

import mlx.core as mx
from mlx import nn

Function = Callable[..., Any]


def mx_dtype(name: str) -> Any:
    return mx.bool_ if name == "bool" else getattr(mx, name)


def evaluated(program: Function, inputs: Sequence[Any], fuses: bool) -> Function:
    """MLX is lazy, so an error may not show before this.

    Its activations are compiled unless that is switched off, which on a CPU takes a second for each dtype and rank.
    """
    (mx.enable_compile if fuses else mx.disable_compile)()
    program = mx.compile(program) if fuses else program

    def run(*given: Any) -> Any:
        mx.eval(outputs := program(*given))
        return outputs

    return run


def decline_if(condition: bool, what: str) -> None:
    if condition:
        raise NotImplementedError(f"MLX has no {what}")


def renamed(function: Function, **names: str) -> Function:
    return lambda *args, **keywords: function(*args, **{names.get(name, name): v for name, v in keywords.items()})


def div(input: Any, other: Any, rounding_mode: str | None = None) -> Any:
    decline_if(rounding_mode == "trunc", "division that rounds to zero")
    return (mx.floor_divide if rounding_mode else mx.divide)(input, other)


def clamp(input: Any, min: Any = None, max: Any = None) -> Any:
    return mx.clip(input, min, max)


def gelu(input: Any, approximate: str = "none") -> Any:
    return nn.gelu_approx(input) if approximate == "tanh" else nn.gelu(input)


def prelu(input: Any, weight: Any) -> Any:
    return nn.prelu(input, weight.reshape((-1,) + (1,) * (input.ndim - 2) if input.ndim else ()))


def reduce(function: Function, input: Any, dim: Any = None, keepdim: bool = False, **keywords: Any) -> Any:
    """To torch an empty list of axes means all, and to MLX, as to NumPy, none."""
    return function(input, axis=None if dim == () else dim, keepdims=keepdim, **keywords)


def truth(function: Function, input: Any, dim: Any = None, keepdim: bool = False) -> Any:
    """torch answers in uint8 for uint8."""
    return function(input, dim, keepdim).astype(mx.uint8 if input.dtype == mx.uint8 else mx.bool_)


def spread(function: Function, input: Any, unbiased: bool = True, correction: Any = None, **keywords: Any) -> Any:
    ddof = unbiased if correction is None else correction
    decline_if(ddof != int(ddof), "fractional correction")
    return reduce(function, input, ddof=int(ddof), **keywords)


def extreme(name: str, input: Any, dim: Any = None, keepdim: bool = False, other: Any = None) -> Any:
    if other is not None:
        return getattr(mx, f"{name}imum")(input, other)
    values = getattr(mx, name)(input, dim, keepdim)
    return values if dim is None else (values, getattr(mx, f"arg{name}")(input, dim, keepdim))


def vector_norm(input: Any, ord: Any = 2, dim: Any = None, keepdim: bool = False) -> Any:
    axes = tuple(range(input.ndim)) if dim in (None, ()) else dim if isinstance(dim, tuple) else (dim,)
    if len(axes) == 1:
        return mx.linalg.norm(input, ord, axes, keepdim)
    decline_if(len(axes) < input.ndim, "vector norm over some of the axes")
    return mx.linalg.norm(input.flatten(), ord).reshape((1,) * input.ndim * keepdim)


def argsort(input: Any, dim: int = -1, stable: bool = False) -> Any:
    return mx.argsort(input, dim)


def sort(input: Any, dim: int = -1, stable: bool = False) -> Any:
    return mx.sort(input, dim), mx.argsort(input, dim)


def topk(input: Any, k: int, dim: int = -1, sorted: bool = True) -> Any:
    """Neither function promises an order, so both results are put in torch's."""
    decline_if(k == 0, "top 0")
    places = sliced(mx.argpartition(input, -k, dim), dim, -k)
    places = mx.take_along_axis(places, mx.argsort(mx.take_along_axis(input, places, dim), dim), dim)
    return sliced(mx.sort(mx.topk(input, k, dim), dim), dim, step=-1), sliced(places, dim, step=-1)


def searchsorted(sorted_sequence: Any, input: Any, right: bool = False, side: str | None = None) -> Any:
    decline_if(not isinstance(input, mx.array), "search for a Python number")
    return mx.searchsorted(sorted_sequence, input, side=side or ("right" if right else "left"))


def bucketize(input: Any, boundaries: Any, right: bool = False) -> Any:
    return searchsorted(boundaries, input, right)


def arange(start: Any, end: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    return mx.arange(*((0, start) if end is None else (start, end)), step, dtype=dtype)


def cat(tensors: Any, dim: int = 0) -> Any:
    decline_if(len({tensor.ndim for tensor in tensors}) > 1, "exception for empty vectors")
    return mx.concatenate(list(tensors), dim)


def stack(tensors: Any, dim: int = 0) -> Any:
    return mx.stack(list(tensors), dim)


def split(tensor: Any, sizes: Any, dim: int = 0) -> Any:
    ends = accumulate(sizes[:-1]) if isinstance(sizes, tuple) else range(sizes, tensor.shape[dim], sizes or 1)
    return mx.split(tensor, list(ends), dim)


def squeeze(input: Any, dim: Any = None) -> Any:
    """torch passes over a longer axis."""
    axes = dim if isinstance(dim, tuple) else (dim,)
    return mx.squeeze(input, None if dim is None else [axis for axis in axes if input.shape[axis] == 1])


def expand(input: Any, size: Any) -> Any:
    return mx.broadcast_to(input, [input.shape[at - len(size)] if n < 0 else n for at, n in enumerate(size)])


def view(input: Any, size: Any) -> Any:
    return mx.view(input, size) if isinstance(size, mx.Dtype) else mx.reshape(input, size)


def as_strided(input: Any, size: Any, stride: Any, storage_offset: int | None = None) -> Any:
    last = (storage_offset or 0) + sum((n - 1) * step for n, step in zip(size, stride, strict=True))
    decline_if(last >= input.size, "storage beyond an array")
    return mx.as_strided(input, size, stride, storage_offset or 0)


def repeat_interleave(input: Any, repeats: Any, dim: int | None = None) -> Any:
    decline_if(isinstance(repeats, mx.array), "count for each element")
    return mx.repeat(input, repeats, dim)


def roll(input: Any, shifts: Any, dims: Any = None) -> Any:
    return mx.roll(input, shifts, None if dims == () else dims)


def pad(input: Any, pad: Any, mode: str = "constant", value: Any = None) -> Any:
    decline_if(mode == "circular" or min(pad, default=0) < 0, "circular or negative padding")
    widths = [(0, 0)] * (input.ndim - len(pad) // 2) + list(zip(pad[::2], pad[1::2], strict=True))[::-1]
    return mx.pad(input, widths, "edge" if mode == "replicate" else mode, 0 if value is None else value)


def along(input: Any, dim: int, index: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * (dim % input.ndim), index)


def select(input: Any, dim: int, index: Any) -> Any:
    return input[along(input, dim, index)]


def sliced(input: Any, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Any:
    return select(input, dim, slice(start, end, step))


def narrow(input: Any, dim: int, start: Any, length: int) -> Any:
    start = int(start) + input.shape[dim] * (int(start) < 0)
    return sliced(input, dim, start, start + length)


def assigned(input: Any, where: Any, values: Any) -> Any:
    result = mx.array(input)
    result[where] = values
    return result


def select_scatter(input: Any, src: Any, dim: int, index: int) -> Any:
    return assigned(input, along(input, dim, index), src)


def slice_scatter(input: Any, src: Any, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Any:
    return assigned(input, along(input, dim, slice(start, end, step)), src)


def masked(input: Any, mask: Any, values: Any) -> Any:
    decline_if(mx.broadcast_shapes(input.shape, mask.shape) != input.shape, "mask larger than its array")
    is_many = isinstance(values, mx.array) and values.ndim
    return assigned(input, mx.broadcast_to(mask, input.shape), values.flatten() if is_many else values)


def subscript(indices: Any) -> tuple[Any, ...]:
    decline_if(any(isinstance(i, mx.array) and i.dtype in (mx.bool_, mx.uint8) for i in indices), "masks")
    return tuple(slice(None) if index is None else index for index in indices)


def index(input: Any, indices: Any) -> Any:
    return input[subscript(indices)]


def index_put(input: Any, indices: Any, values: Any, accumulate: bool = False) -> Any:
    return input.at[subscript(indices)].add(values) if accumulate else assigned(input, subscript(indices), values)


def index_add(input: Any, dim: int, index: Any, source: Any) -> Any:
    return input.at[along(input, dim, index.flatten())].add(source)


def index_select(input: Any, dim: int, index: Any) -> Any:
    return mx.take(input, index.flatten(), dim)


def embedding(input: Any, weight: Any) -> Any:
    return weight[input]


def corner(input: Any, index: Any, whole: int | None = None) -> Any:
    """The part that torch reads, where the index is the shorter."""
    decline_if(input.ndim != index.ndim, "index of another rank")
    return input[tuple(slice(None if axis == whole else n) for axis, n in enumerate(index.shape))]


def gather(input: Any, dim: int, index: Any) -> Any:
    return mx.take_along_axis(corner(input, index, dim % input.ndim), index, dim)


def scatter(input: Any, dim: int, index: Any, src: Any, reduce: str | None = None) -> Any:
    decline_if(reduce == "mean", "mean in a scatter")
    src = corner(src, index) if isinstance(src, mx.array) else mx.array(src, input.dtype)
    if corner(input, index, dim % input.ndim).shape == input.shape and not reduce:
        return mx.put_along_axis(input, index, src, dim)
    places = [mx.arange(n).reshape((n,) + (1,) * (index.ndim - 1 - axis)) for axis, n in enumerate(index.shape)]
    places[dim] = index
    if not reduce:
        return assigned(input, tuple(places), src)
    names = {"sum": "add", "prod": "multiply", "amax": "maximum", "amin": "minimum"}
    return getattr(input.at[tuple(places)], names.get(reduce, reduce))(src)


def einsum(equation: str, operands: Any) -> Any:
    return mx.einsum(equation, *operands)


def linear(input: Any, weight: Any, bias: Any = None) -> Any:
    """As `nn.Linear` does it."""
    return input @ weight.T if bias is None else mx.addmm(bias, input, weight.T)


def attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    scale = 1 / math.sqrt(query.shape[-1] or 1) if scale is None else scale
    return mx.fast.scaled_dot_product_attention(
        query, key, value, scale=scale, mask="causal" if is_causal else attn_mask
    )


def per_axis(value: Any, axes: int) -> Any:
    values = value if isinstance(value, tuple) else (value,)
    return None if value in (None, ()) else values * (axes // len(values))


def channels_last(function: Function, input: Any, axes: int) -> Any:
    """torch lets the batch be left out."""
    if input.ndim == axes + 1:
        return channels_last(function, input[None], axes).squeeze(0)
    return mx.moveaxis(function(mx.moveaxis(input, 1, -1)), -1, 1)


def pool(layer: Any, axes: int, input: Any, kernel_size: Any, stride: Any = None, padding: Any = 0) -> Any:
    return channels_last(layer(*(per_axis(size, axes) for size in (kernel_size, stride, padding))), input, axes)


def convolve(function: Function, input: Any, weight: Any, bias: Any = None, groups: int = 1, **window: Any) -> Any:
    """The bias is added as the layers do it."""
    decline_if(isinstance(window.get("padding"), str), "padding by name")
    axes = weight.ndim - 2
    window = {name: per_axis(size, axes)[0] if axes == 1 else per_axis(size, axes) for name, size in window.items()}

    def layer(x: Any) -> Any:
        y = function(x, mx.moveaxis(weight, 1, -1), groups=groups, **window)
        return y if bias is None else y + bias

    return channels_last(layer, input, axes)


def transposed(function: Function, input: Any, weight: Any, groups: int = 1, **keywords: Any) -> Any:
    """torch has the input's channels first in this weight, and MLX the output's, as in any other."""
    ins, outs, *kernel = weight.shape
    weight = weight.reshape(groups, ins // groups, outs, *kernel).swapaxes(1, 2)
    return convolve(function, input, weight.reshape(groups * outs, ins // groups, *kernel), groups=groups, **keywords)


def interpolate(
    input: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    antialias: bool = False,
) -> Any:
    decline_if(mode in ("area", "lanczos", "nearest-exact"), f"mode {mode}")
    lengths = input.shape[2:]
    if size is not None:
        size = per_axis(size, len(lengths))
        scale_factor = tuple(m / n for m, n in zip(size, lengths, strict=True))
        decline_if(
            size != tuple(int(s * n) for s, n in zip(scale_factor, lengths, strict=True)), "factor for this size"
        )
    mode = mode.removeprefix("bi").removeprefix("tri")
    factors = per_axis(scale_factor, len(lengths))
    # It builds a few ops for each tap of the filter, so a wide one would be taken for a hang.
    decline_if(antialias and min(factors) < 1 / 256, "kernel for so wide a filter")
    smoothing = {"antialias": True} if antialias else {}
    layer = nn.Upsample(factors, mode, bool(align_corners), **smoothing)
    return channels_last(layer, input, len(lengths))


def over_last(function: Function, input: Any, shape: Any, *parameters: Any, eps: float) -> Any:
    """MLX normalizes one axis, so torch's are joined."""
    joined = input.reshape(*input.shape[: input.ndim - len(shape)], math.prod(shape))
    return function(joined, *(p if p is None else p.flatten() for p in parameters), eps).reshape(input.shape)


def layer_norm(input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Any:
    return over_last(mx.fast.layer_norm, input, normalized_shape, weight, bias, eps=eps)


def rms_norm(input: Any, normalized_shape: Any, weight: Any = None, eps: float | None = None) -> Any:
    eps = (2.0**-52 if input.dtype == mx.float64 else 2.0**-23) if eps is None else eps
    return over_last(mx.fast.rms_norm, input, normalized_shape, weight, eps=eps)


def normalized(layer: Any, input: Any, weight: Any, bias: Any) -> Any:
    """A layer has both parameters or neither, so a missing one is as the layer would start it."""
    if weight is not None or bias is not None:
        layer.weight = mx.ones_like(bias) if weight is None else weight
        layer.bias = mx.zeros_like(weight) if bias is None else bias
    return channels_last(layer, input, input.ndim - 2)


def group_norm(input: Any, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Any:
    layer = nn.GroupNorm(num_groups, input.shape[1], eps, affine=False, pytorch_compatible=True)
    return normalized(layer, input, weight, bias)


def instance_norm(input: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Any:
    return normalized(nn.InstanceNorm(input.shape[1], eps), input, weight, bias)


def batch_norm(
    input: Any, mean: Any, var: Any, weight: Any = None, bias: Any = None, training: bool = False, eps: float = 1e-5
) -> Any:
    layer = nn.BatchNorm(input.shape[1], eps, affine=False, track_running_stats=not training).train(training)
    if not training:
        layer.running_mean, layer.running_var = mean, var
    return normalized(layer, input, weight, bias)


def over_classes(loss: Function, input: Any, target: Any, reduction: str = "mean", **keywords: Any) -> Any:
    return loss(input, target, axis=min(1, input.ndim - 1), reduction=reduction, **keywords)


def binary_cross_entropy(input: Any, target: Any, weight: Any = None, reduction: str = "mean") -> Any:
    weights = None if weight is None else mx.broadcast_to(weight, input.shape)
    return nn.losses.binary_cross_entropy(input, target, weights, reduction=reduction)


def kl_div(input: Any, target: Any, reduction: str, log_target: bool) -> Any:
    """MLX always sums one axis, and takes the target's logarithm."""
    return nn.losses.kl_div_loss(input, target, reduction=reduction)
