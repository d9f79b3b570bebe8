"""The public API for declaring an op of your own. The built-in ops are declared with the same names."""

from collections.abc import Callable
from typing import Any

from opsieve.case.dtypes import ALL, FLOATS, INDICES, INTEGERS, NUMBERS, result_type
from opsieve.errors import require
from opsieve.reference import ops as _catalogue
from opsieve.reference.bounds.real import Real, choose, factor, joined, real
from opsieve.reference.bounds.sums import dot, summed
from opsieve.reference.op import Is, op
from opsieve.reference.sampler import Domain, Sampler
from opsieve.reference.shapes import broadcast

__all__ = [
    "ALL",
    "FLOATS",
    "INDICES",
    "INTEGERS",
    "NUMBERS",
    "Domain",
    "Is",
    "Real",
    "Sampler",
    "broadcast",
    "choose",
    "dot",
    "factor",
    "joined",
    "op",
    "real",
    "reference_of",
    "require",
    "result_type",
    "summed",
]


def reference_of(name: str) -> Callable[..., Any]:
    """The reference of a declared op, to build on. It takes NumPy arrays."""
    return _catalogue.named(name).reference
