"""Compiles a program with XLA."""

from collections.abc import Callable, Sequence
from typing import Any

import jax

# torch's indices and sums of integers have 64 bits. A reproducer needs this before it makes its arrays.
WIDE = jax.config.update("jax_enable_x64", True)


def start() -> str:
    return f"JAX {jax.__version__}, {jax.default_backend()}"


def jitted(program: Callable[..., Any], inputs: Sequence[Any]) -> Any:
    _ = WIDE
    function = jax.jit(program)
    function.lower(*inputs).compile()
    return function
