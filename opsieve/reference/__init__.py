"""What is right: the ops, their bounds, and where torch departs from them. Nothing here imports torch.

Public: `evaluate`, which gives an op's reference result from NumPy arrays.
"""

from typing import Any

__all__ = ["evaluate"]


def evaluate(op: str, /, *args: Any, **kwargs: Any) -> Any:
    """The op's result with torch's semantics, called as the torch function would be: an array, or a tuple of them.

    Where several answers are right, this is one of them. Raises ValueError for a call that has none.
    """
    from opsieve.case import Case
    from opsieve.reference.capture import capture
    from opsieve.reference.oracle import oracles

    (oracle,) = oracles(Case((capture(op, args, kwargs),)))
    values = [value.copy() for value in oracle.values]
    return tuple(values) if oracle.context.several else values[0]
