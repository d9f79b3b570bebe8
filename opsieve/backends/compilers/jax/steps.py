"""Compiles a program with XLA."""

from collections.abc import Callable, Sequence
from typing import Any

import jax


def in_64_bits(step: Callable[..., Any]) -> Callable[..., Any]:
    """Turns on JAX's 64-bit dtypes as the step is defined, which in a reproducer too is before any array is made."""
    jax.config.update("jax_enable_x64", True)
    return step


def start() -> str:
    return f"JAX {jax.__version__}, {jax.default_backend()}"


@in_64_bits
def jitted(program: Callable[..., Any], inputs: Sequence[Any]) -> Any:
    """Gives the function and not the executable, which has no gradient."""
    function = jax.jit(program)
    function.lower(*inputs).compile()
    return function
