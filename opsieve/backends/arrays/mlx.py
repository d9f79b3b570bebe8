"""MLX's arrays. MLX is imported only once they are used."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opsieve.backends.arrays.functional import FunctionalArrays, script_of, used
from opsieve.case import Array, DType, Tensor
from opsieve.case.dtypes import FLOAT8S, FLOAT64, KNOWN


def dtype(name: str) -> Any:
    import mlx.core as mx

    return mx.bool_ if name == "bool" else getattr(mx, name)


def storage(bits: Any, name: str) -> Any:
    import mlx.core as mx

    if not bits.size:
        return mx.zeros((0,), dtype(name))
    return mx.array(bits.view(f"u{bits.itemsize}")).view(dtype(name))


def view(flat: Any, shape: Sequence[int], strides: Sequence[int], offset: int) -> Any:
    """By the ops that users make such a layout with, since MLX picks a kernel by the flags that those leave."""
    import mlx.core as mx

    if 0 in shape:
        return mx.zeros(shape, flat.dtype)
    order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
    stored, steps = [shape[axis] if strides[axis] else 1 for axis in order], [strides[axis] for axis in order]
    if all(n == 1 or step == np.prod(stored[at + 1 :]) for at, (n, step) in enumerate(zip(stored, steps, strict=True))):
        x = flat[offset : offset + int(np.prod(stored))].reshape(stored)
    else:
        x = mx.as_strided(flat, stored, steps, offset)
    x = mx.broadcast_to(x.transpose(np.argsort(order).tolist()), shape)
    mx.eval(x)
    return x


def host(array: Any) -> Any:
    import ml_dtypes
    import mlx.core as mx

    if array.dtype == mx.bfloat16:  # NumPy has none of its own
        return np.array(array.view(mx.uint16)).view(ml_dtypes.bfloat16)
    return np.array(array)


def gradients(function: Callable[..., Any], inputs: Sequence[Any], incoming: Sequence[Any]) -> Sequence[Any]:
    import mlx.core as mx

    given = [gradient for gradient in incoming if gradient is not None]
    return tuple(mx.vjp(lambda *tracked: used(function(*tracked), incoming), list(inputs), given)[1])


def gradients_in_forward_mode(
    function: Callable[..., Any], inputs: Sequence[Any], incoming: Sequence[Any]
) -> Sequence[Any]:
    """Tangents are linear in those of the inputs, so their gradient is the function's. Empty if an op has no rule."""
    import mlx.core as mx

    def tangents(*given: Any) -> tuple[Any, ...]:
        outputs, found = mx.jvp(lambda *tracked: used(function(*tracked), incoming), list(inputs), list(given))
        for output, tangent in zip(outputs, found, strict=True):
            if tangent.shape != output.shape:
                raise ValueError(f"an output of shape {output.shape} has a tangent of shape {tangent.shape}")
        return tuple(found)

    try:
        return gradients(tangents, list(map(mx.zeros_like, inputs)), [x for x in incoming if x is not None])
    except (ValueError, RuntimeError) as error:
        if any(words in str(error).lower() for words in ("not implemented", "nyi", "not yet")):
            return ()
        raise


class MlxArrays(FunctionalArrays):
    name = "mlx"
    script = script_of(dtype, storage, view, host, gradients, gradients_in_forward_mode)
    gradients = staticmethod(gradients)
    gradients_in_forward_mode = staticmethod(gradients_in_forward_mode)

    @classmethod
    def dtypes(cls) -> Sequence[DType]:
        """MLX has float64 only on a CPU."""
        import mlx.core as mx

        return [each for each in KNOWN if each not in FLOAT8S and (each != FLOAT64 or mx.default_device() == mx.cpu)]

    def start(self) -> str:
        import mlx.core as mx

        return f"MLX {mx.__version__}, {mx.default_device().type.name}"

    def dtype(self, given: DType, /) -> Any:
        return dtype(given.name)

    def upload(self, flat: Array) -> Any:
        return storage(flat, flat.dtype.name)

    def view(self, flat: Any, tensor: Tensor) -> Any:
        return view(flat, tensor.shape, tensor.strides, tensor.offset)

    def owns(self, value: object) -> bool:
        import mlx.core as mx

        return isinstance(value, mx.array)

    def download(self, array: Any) -> Array:
        return np.asarray(host(array))
