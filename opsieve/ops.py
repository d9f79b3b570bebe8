"""The public API for declaring an op of your own. The built-in ops are declared with the same names."""

import functools
from collections.abc import Callable
from typing import Any

from opsieve.case.dtypes import ALL, FLOATS, INDICES, INTEGERS, NUMBERS, result_type
from opsieve.errors import UsageError, require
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
    reference = _catalogue.named(name).reference

    @functools.wraps(reference)
    def on_arrays(*args: Any, **kwargs: Any) -> Any:
        if any(isinstance(value, Real) for value in (*args, *kwargs.values())):
            raise UsageError(
                f"reference_of({name!r}) takes arrays, and no Real; to compose ops, write the reference in torch"
            )
        return reference(*args, **kwargs)

    return on_arrays
