"""tinygrad's methods under torch's signatures. Nothing is emulated: a keyword that tinygrad lacks stays unknown.

Where tinygrad's default integer is int32 and torch's is int64, int64 is asked for or cast to.
"""

import operator  # noqa: F401 - for programs
from collections.abc import Callable
from functools import partial  # noqa: F401
from typing import Any

from tinygrad import Tensor, dtypes

Function = Callable[..., Any]


def decline_if(condition: bool, what: str) -> None:
    if condition:
        raise NotImplementedError(f"tinygrad has no {what}")


def strong(function: Function) -> Function:
    """Gives torch's default dtype to a result whose own comes from a Python number, and so is still open."""
    defaults = {dtypes.weakint: dtypes.int64, dtypes.weakfloat: dtypes.float32}

    def call(*args: Any, **keywords: Any) -> Any:
        result = function(*args, **keywords)
        return result if isinstance(result, tuple) else result.cast(defaults.get(result.dtype, result.dtype))

    return call


def renamed(method: Function, **names: str) -> Function:
    return lambda *args, **keywords: method(*args, **{names.get(name, name): v for name, v in keywords.items()})


def indexed(method: Function) -> Function:
    """For a method whose only or second output is indices."""

    def call(*args: Any, **keywords: Any) -> Any:
        result = method(*args, **keywords)
        return (result[0], result[1].long()) if isinstance(result, tuple) else result.long()

    return call


def reduction(method: Function) -> Function:
    """To torch an empty list of axes means all, and to tinygrad, as to NumPy, none."""
    return lambda input, dim=None, **keywords: method(input, None if dim == () else dim, **keywords)


def total(method: Function, input: Any, dtype: str | None = None, **keywords: Any) -> Any:
    return reduction(method)(input, dtype=dtype or (None if input.is_floating_point() else "int64"), **keywords)


def running(method: Function, input: Any, dim: int) -> Any:
    return method(input if input.is_floating_point() else input.long(), dim)


def any_of(input: Any, dim: Any = None, keepdim: bool = False) -> Any:
    return input.any(dim, keepdim).cast("uint8" if input.dtype == dtypes.uint8 else "bool")


def arange(start: Any, end: Any = None, step: Any = 1, dtype: str | None = None) -> Any:
    whole = not any(isinstance(number, float) for number in (start, end, step))
    return Tensor.arange(start, end, step, dtype or ("int64" if whole else None))


def full(size: Any, fill_value: Any, dtype: str | None = None) -> Any:
    return Tensor.full(size, fill_value, dtype or ("int64" if type(fill_value) is int else None))


def where(condition: Any, input: Any, other: Any) -> Any:
    return condition.bool().where(input, other)


def cat(tensors: Any, dim: int = 0) -> Any:
    decline_if(len({tensor.ndim for tensor in tensors}) > 1, "exception for empty vectors")
    return Tensor.cat(*tensors, dim=dim)


def squeeze(input: Any, dim: Any = None) -> Any:
    decline_if(isinstance(dim, tuple), "list of axes to squeeze")
    return input.squeeze(dim)


def view(input: Any, size: Any) -> Any:
    return input.bitcast(size) if isinstance(size, str) else input.view(size)


def pad(input: Any, pad: Any, mode: str = "constant", value: Any = None) -> Any:
    return input.pad(pad, mode) if value is None else input.pad(pad, mode, value)


def select(input: Any, dim: int, index: Any) -> Any:
    return input[(slice(None),) * (dim % input.ndim) + (index,)]


def sliced(input: Any, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Any:
    return select(input, dim, slice(start, end, step))


def subscript(indices: Any) -> tuple[Any, ...]:
    decline_if(any(isinstance(i, Tensor) and i.dtype in (dtypes.bool, dtypes.uint8) for i in indices), "masks")
    return tuple(slice(None) if index is None else index for index in indices)


def index(input: Any, indices: Any) -> Any:
    return input[subscript(indices)]


def index_put(input: Any, indices: Any, values: Any) -> Any:
    result = input.clone()
    result[subscript(indices)] = values
    return result


def embedding(input: Any, weight: Any) -> Any:
    return weight[input]


def linear(input: Any, weight: Any, bias: Any = None) -> Any:
    decline_if(weight.ndim == 1, "dot product in linear")
    return input.linear(weight.T, bias)


def layer_norm(input: Any, normalized_shape: Any, eps: float = 1e-5) -> Any:
    return input.layernorm(tuple(range(-len(normalized_shape), 0)), eps)


def per_axis(value: Any, axes: int) -> Any:
    values = value if isinstance(value, tuple) else (value,)
    return None if value in (None, ()) else values * (axes // len(values))


def window(axes: int, keywords: dict[str, Any]) -> dict[str, Any]:
    decline_if(isinstance(keywords.get("padding"), str), "padding by name")
    sizes = ("stride", "padding", "dilation", "output_padding")
    return {name: per_axis(value, axes) if name in sizes else value for name, value in keywords.items()}


def pool(method: Function, axes: int, input: Any, kernel_size: Any, **keywords: Any) -> Any:
    result = method(input, per_axis(kernel_size, axes), **window(axes, keywords))
    return (result[0], result[1].long()) if isinstance(result, tuple) else result


def convolve(method: Function, input: Any, weight: Any, **keywords: Any) -> Any:
    """tinygrad leaves narrow integers in the int32 that it sums them in."""
    decline_if(input.ndim < weight.ndim, "convolution without a batch")
    result = method(input, weight, **window(weight.ndim - 2, keywords))
    return result if input.is_floating_point() else result.cast(input.dtype)


def interpolate(input: Any, size: Any, mode: str = "nearest", align_corners: bool | None = None) -> Any:
    return input.interpolate(per_axis(size, input.ndim - 2), "linear" if "linear" in mode else mode, align_corners)
