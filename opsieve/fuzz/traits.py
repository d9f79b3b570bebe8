"""What is unusual about a case, in words.

Minimizing removes every trait that it can, so those left are what the failure needs. Two failures
of an op have the same cause when they fail in the same way and need the same traits.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from opsieve.errors import Invalid
from opsieve.fuzz.minimize.edits import index_tensors, miniature
from opsieve.fuzz.verdict import Failure
from opsieve.reference import dtypes
from opsieve.reference.case import Case, Tensor
from opsieve.reference.dtypes import FLOAT64, Array
from opsieve.reference.oracle import Oracle, invalidity, oracles

FLOATS = "floats"  # needed only where the same case is right in integers
FLAKY = "luck: it fails only on some runs"
STATE = "earlier calls in its process"
SEVERAL_CALLS = "several calls"
INVALID = "a call that torch refuses"
BROADCASTING, VIEW = "broadcasting", "a strided or offset view"
LARGE = 64  # the greatest magnitude that is ordinary
SMALL = 2.0**-10  # and the least

_DTYPES = {
    dtypes.FLOAT64: "float64",
    dtypes.BOOL: "bools",
    **dict.fromkeys(dtypes.HALVES, "16-bit floats"),
    **dict.fromkeys(dtypes.INTEGERS, "integers"),
}
DTYPE_TRAITS = frozenset([*_DTYPES.values(), FLOATS])
_VALUES: dict[str, Callable[[Array], Array]] = {
    "NaN": np.isnan,
    "infinity": np.isinf,
    "large values": lambda x: (abs(x) > LARGE) & np.isfinite(x),
    "tiny values": lambda x: (abs(x) < SMALL) & (x != 0),
    "negative values": lambda x: (x <= -SMALL) & (x >= -LARGE),
    "negative zero": lambda x: (x == 0) & np.signbit(x),
}
VALUE_TRAITS = frozenset(_VALUES)
_RANKS = {rank: f"{rank} or more axes" for rank in (2, 3)}
MANY_ELEMENTS = "more than 8 elements"


def traits(case: Case) -> frozenset[str]:
    """The traits that a simple call has none of. Being invalid stands alone: the broken rule says the rest."""
    if case.is_huge:
        data = (tensor for tensor in case.tensors if tensor not in index_tensors(case))
        return traits(miniature(case)) - {INVALID} | {trait for tensor in data for trait in of_values(tensor.values)}
    try:
        evaluated = oracles(case)
    except Invalid:
        return frozenset([INVALID])
    found = {trait for oracle in evaluated for trait in _of_call(oracle)}
    return frozenset(found | ({SEVERAL_CALLS} if len(evaluated) > 1 else set()))


def has_floats(case: Case) -> bool:
    """In an input or a result."""
    if any(dtypes.is_float(tensor.dtype) for tensor in case.tensors):
        return True
    case = miniature(case) if case.is_huge else case
    results = [] if invalidity(case) else [value for oracle in oracles(case) for value in oracle.values]
    return any(dtypes.is_float(value.dtype) for value in results)


def shape_traits(case: Case) -> frozenset[str]:
    """Rank and size. One fault can minimize to several shapes, so these count only when nothing else does."""
    tensors = case.tensors
    found = {text for rank, text in _RANKS.items() if any(tensor.ndim >= rank for tensor in tensors)}
    return frozenset(found | {MANY_ELEMENTS for tensor in tensors if tensor.size > 8})


def of_route(route: str) -> frozenset[str]:
    return frozenset(route.split(", ")) - {""}


def of_failure(case: Case, failure: Failure) -> frozenset[str]:
    """Everything that a cause could need of this case."""
    found = (
        of_route(failure.route)
        | traits(case)
        | shape_traits(case)
        | {FLAKY, STATE}
        | {tensor.dtype.name for tensor in case.tensors}
    )
    return found | {FLOATS} if has_floats(case) else found


def is_distinctive(needs: frozenset[str]) -> bool:
    """Whether these needs say more than a shape: few cases meet them, so a failure that does is likely theirs."""
    return bool(needs - {FLOATS, MANY_ELEMENTS, *_RANKS.values()})


def shape_needs(case: Case) -> frozenset[str]:
    found = shape_traits(case)
    return frozenset([MANY_ELEMENTS]) if MANY_ELEMENTS in found else found


def _of_call(oracle: Oracle) -> Iterator[str]:
    op, call = oracle.op, oracle.call
    if oracle.context.stretched:
        yield BROADCASTING
    data = op.data_dtypes(call)
    yield from (_DTYPES[dtype] for dtype in data if dtype in _DTYPES)
    if len(data) > 1:
        yield "mixed dtypes"
    tensors = call.tensors
    if len({tensor.storage for tensor in tensors}) < len(tensors):
        yield "aliased arguments"
    for name, value in call.args.items():
        if name == "dim":
            if isinstance(value, tuple) and len(value) != 1:
                yield "a list of dims"
        elif name not in op.required:
            yield f"{name}={value!r}" if isinstance(value, str) else f"the keyword {name}"
        elif name in op.operands and not isinstance(value, Tensor):
            yield "a Python scalar"
    for name, leaf in call.leaves():
        if isinstance(leaf, Tensor):
            yield from _of_tensor(leaf)
            yield from _of_index(leaf, call.args[name]) if name in op.auxiliary else of_values(leaf.array)
        elif name == "dim":
            yield from ["a negative dim"] * (leaf is not None and leaf < 0)
        elif name in op.scalars and type(leaf) in (int, float):
            yield from of_values(np.array(leaf))


def _of_tensor(tensor: Tensor) -> Iterator[str]:
    if not tensor.size:
        yield "an empty tensor"
    if not tensor.ndim:
        yield "a 0-d tensor"
    if not tensor.is_plain:
        yield VIEW


def _of_index(tensor: Tensor, argument: Any) -> Iterator[str]:
    if tensor.dtype == dtypes.INT32:
        yield "int32 indices"
    if tensor.dtype == dtypes.BOOL:
        yield from ["a mask as index"] * isinstance(argument, tuple)
    elif (tensor.array < 0).any():
        yield "a negative index"


def of_values(array: Array) -> Iterator[str]:
    with np.errstate(invalid="ignore"):
        values = array.astype(FLOAT64)
    return (name for name, holds in _VALUES.items() if holds(values).any())
