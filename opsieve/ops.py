"""The public API for declaring an op of your own. The built-in ops are declared with the same names."""

from collections.abc import Callable
from typing import Any

from opsieve.reference import ops as _catalogue

__all__ = [
    *("op", "Sampler", "Domain", "require", "broadcast", "result_type", "reference_of"),
    *("Real", "real", "factor", "choose", "joined", "summed", "dot"),
    *("ALL", "FLOATS", "INDICES", "INTEGERS", "NUMBERS"),
]


def reference_of(name: str) -> Callable[..., Any]:
    """The reference of a declared op, to build on. It takes NumPy arrays."""
    return _catalogue.named(name).reference
