"""JAX's arrays. JAX is imported only once they are used."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opsieve.backends.arrays.functional import FunctionalArrays, script_of, used
from opsieve.case import Array, DType, Tensor
from opsieve.case.dtypes import KNOWN


def dtype(name: str) -> Any:
    import jax.numpy as jnp

    return jnp.dtype(name)


def storage(bits: Any, name: str) -> Any:
    return bits.view(dtype(name))  # on the host, since JAX has no views


def view(flat: Any, shape: Sequence[int], strides: Sequence[int], offset: int) -> Any:
    import jax

    values = np.ndarray(shape, flat.dtype, flat, offset * flat.itemsize, [s * flat.itemsize for s in strides])
    return jax.device_put(values.copy())


def host(array: Any) -> Any:
    return np.array(array)


def gradients(function: Callable[..., Any], inputs: Sequence[Any], incoming: Sequence[Any]) -> Sequence[Any]:
    import jax

    _, pull_back = jax.vjp(lambda *given: used(function(*given), incoming), *inputs)
    return tuple(pull_back([gradient for gradient in incoming if gradient is not None]))


class JaxArrays(FunctionalArrays):
    name = "jax"
    has_strides = False
    keeps_subnormals = False  # XLA flushes them
    script = script_of(dtype, storage, view, host, gradients)
    gradients = staticmethod(gradients)

    @classmethod
    def dtypes(cls) -> Sequence[DType]:
        """Those of 64 bits only if the backend has turned them on."""
        import jax

        return [each for each in KNOWN if jax.dtypes.canonicalize_dtype(each) == each]

    def start(self) -> str:
        import jax

        return f"JAX {jax.__version__}, {jax.default_backend()}"

    def upload(self, flat: Array) -> Array:
        return flat

    def view(self, flat: Array, tensor: Tensor) -> Any:
        return view(flat, tensor.shape, tensor.strides, tensor.offset)

    def owns(self, value: object) -> bool:
        import jax

        return isinstance(value, jax.Array)

    def download(self, array: Any) -> Array:
        return np.asarray(array)
