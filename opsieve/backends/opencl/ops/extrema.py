from opsieve.backends.opencl.ops.elementwise import maximum, minimum
from opsieve.backends.opencl.ops.folds import Dims, axes, entries, reduce_into, reduced_shape, scan_into
from opsieve.backends.opencl.plan import along
from opsieve.backends.opencl.tensor import Tensor, empty

Picked = Tensor | tuple[Tensor, Tensor]


def _values(fold: str, input: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    over = axes(input, dim)
    out = empty(reduced_shape(input, over, keepdim), input.dtype)
    reduce_into((out, None), fold, input, over, input.dtype)
    return out


def _with_places(fold: str, input: Tensor, dim: int | None, keepdim: bool) -> tuple[Tensor, Tensor]:
    over = axes(input, dim)
    out = entries(reduced_shape(input, over, keepdim), input.dtype)
    reduce_into(out, fold, input, over, input.dtype)
    return out


def amax(input: Tensor, dim: Dims = (), keepdim: bool = False) -> Tensor:
    return _values("greatest", input, dim, keepdim)


def amin(input: Tensor, dim: Dims = (), keepdim: bool = False) -> Tensor:
    return _values("least", input, dim, keepdim)


def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return _with_places("greatest", input, dim, keepdim)[1]


def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return _with_places("least", input, dim, keepdim)[1]


def max(input: Tensor, dim: int | None = None, keepdim: bool = False, other: Tensor | None = None) -> Picked:
    if other is not None:
        return maximum(input, other)
    return amax(input) if dim is None else _with_places("greatest", input, dim, keepdim)


def min(input: Tensor, dim: int | None = None, keepdim: bool = False, other: Tensor | None = None) -> Picked:
    if other is not None:
        return minimum(input, other)
    return amin(input) if dim is None else _with_places("least", input, dim, keepdim)


def _running(fold: str, input: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    (values, places), x = entries(input.shape, input.dtype), along(input, [dim])
    scan_into((along(values, [dim]), places), fold, (x, None), x.shape[-1])
    return values, places


def cummax(input: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    return _running("last_greatest", input, dim)


def cummin(input: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    return _running("last_least", input, dim)
