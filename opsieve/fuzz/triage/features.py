"""What is unusual about a case.

Minimizing removes every feature that it can, so those left are what the failure needs.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from opsieve.case import Case, Tensor, dtypes
from opsieve.case.dtypes import FLOAT64, Array, DType
from opsieve.corpus.causes import LARGE, SMALL, Feature, Features, Particular, Topic, Trait
from opsieve.errors import Invalid
from opsieve.fuzz.judge.verdict import Failure, Nature
from opsieve.reference.edits import index_tensors, miniature
from opsieve.reference.gradients.calls import forward, has_backward, incoming
from opsieve.reference.op import GRAD_OUTPUTS
from opsieve.reference.oracle import Oracle, invalidity, oracles

_DTYPES = {
    dtypes.FLOAT64: Trait.FLOAT64,
    dtypes.BOOL: Trait.BOOLS,
    **dict.fromkeys(filter(dtypes.is_narrow, dtypes.FLOATS), Trait.HALVES),
    **dict.fromkeys(dtypes.INTEGERS, Trait.INTEGERS),
    **dict.fromkeys(dtypes.FLOAT8S, Trait.FLOAT8),
    **dict.fromkeys(dtypes.UNSIGNED, Trait.UNSIGNED),
}
_VALUES: dict[Trait, Callable[[Array], Array]] = {
    Trait.NAN: np.isnan,
    Trait.INFINITY: np.isinf,
    Trait.LARGE: lambda x: (abs(x) > LARGE) & np.isfinite(x),
    Trait.TINY: lambda x: (abs(x) < SMALL) & (x != 0),
    Trait.NEGATIVE: lambda x: (x <= -SMALL) & (x >= -LARGE),
    Trait.NEGATIVE_ZERO: lambda x: (x == 0) & np.signbit(x),
}
_RANKS = {2: Trait.RANK_2, 3: Trait.RANK_3}

OF_DTYPES: Features = frozenset([*_DTYPES.values(), Trait.FLOATS])
OF_CHANCE: Features = frozenset([Trait.FLAKY, Trait.STATE])  # one run of the case may pass


def of_case(case: Case) -> Features:
    """A simple call has none. Being invalid stands alone: the broken rule says the rest."""
    if case.is_huge:
        data = (tensor for tensor in case.tensors if tensor not in index_tensors(case))
        return of_case(miniature(case)) - {Trait.INVALID} | {each for t in data for each in of_values(t.values)}
    try:
        evaluated = oracles(case)
    except Invalid:
        return frozenset([Trait.INVALID])
    found = {feature for oracle in evaluated for feature in _of_call(oracle)}
    return frozenset(found | ({Trait.SEVERAL_CALLS} if len(evaluated) > 1 else set()))


def of_shape(case: Case) -> Features:
    """Rank and size. One fault can minimize to several shapes, so these count only when nothing else does."""
    tensors = case.tensors
    found = {trait for rank, trait in _RANKS.items() if any(tensor.ndim >= rank for tensor in tensors)}
    return frozenset(found | {Trait.MANY_ELEMENTS for tensor in tensors if tensor.size > 8})


def of_route(route: str) -> Features:
    return frozenset(Particular(Topic.ROUTE, name) for name in route.split(", ") if name)


def of_dtype(dtype: DType) -> Feature:
    return Trait.FLOAT64 if dtype == FLOAT64 else Particular(Topic.DTYPE, dtype.name)


def of_answer(failure: Failure) -> Features:
    return frozenset([Trait.ZERO_SIGN] if failure.wrong and failure.wrong.nature == Nature.ZERO_SIGN else [])


def of_failure(case: Case, failure: Failure) -> Features:
    """Everything that a cause could need of this case."""
    found = of_route(failure.route) | of_case(case) | of_shape(case) | of_answer(failure) | OF_CHANCE
    found |= {of_dtype(tensor.dtype) for tensor in case.tensors}
    return found | {Trait.FLOATS} if has_floats(case) else found


def of_values(array: Array) -> Iterator[Feature]:
    with np.errstate(invalid="ignore"):
        values = array.astype(FLOAT64)
    return (trait for trait, holds in _VALUES.items() if holds(values).any())


def has_floats(case: Case) -> bool:
    """In an input or a result."""
    if any(dtypes.is_float(tensor.dtype) for tensor in case.tensors):
        return True
    case = miniature(case) if case.is_huge else case
    results = [] if invalidity(case) else [value for oracle in oracles(case) for value in oracle.values]
    return any(dtypes.is_float(value.dtype) for value in results)


def is_distinctive(needs: Features) -> bool:
    """Whether these needs say more than a shape: few cases meet them, so a failure that does is likely theirs."""
    return bool(needs - {Trait.FLOATS, Trait.MANY_ELEMENTS, *_RANKS.values()})


def shape_needs(case: Case) -> Features:
    found = of_shape(case)
    return frozenset([Trait.MANY_ELEMENTS]) if Trait.MANY_ELEMENTS in found else found


def _of_call(oracle: Oracle) -> Iterator[Feature]:
    op, call = oracle.op, oracle.call
    if oracle.context.stretched:
        yield Trait.BROADCASTING
    data = op.data_dtypes(call)
    yield from (_DTYPES[dtype] for dtype in data if dtype in _DTYPES)
    if len(data) > 1:
        yield Trait.MIXED_DTYPES
    tensors = call.tensors
    if len({tensor.storage for tensor in tensors}) < len(tensors):
        yield Trait.ALIASED
    if has_backward(call) and not all(incoming(call)):
        yield Trait.UNUSED_OUTPUT
    for name, value in forward(call).args.items():
        if name == "dim":
            if isinstance(value, tuple) and len(value) != 1:
                yield Trait.DIM_LIST
        elif name not in op.required:
            yield Particular(Topic.CHOICE, name, value) if isinstance(value, str) else Particular(Topic.KEYWORD, name)
        elif name in op.operands and not isinstance(value, Tensor):
            yield Trait.PYTHON_SCALAR
    for name, leaf in call.leaves():
        if isinstance(leaf, Tensor):
            # The gradient of a loss has no axes, and there is nothing unusual in that.
            yield from set(_of_tensor(leaf)) - {Trait.ZERO_D if name == GRAD_OUTPUTS else None}
            yield from _of_index(leaf, call.args[name]) if name in op.auxiliary else of_values(leaf.array)
        elif name == "dim":
            yield from [Trait.NEGATIVE_DIM] * (leaf is not None and leaf < 0)
        elif name in op.scalars and type(leaf) in (int, float):
            yield from of_values(np.array(leaf))


def _of_tensor(tensor: Tensor) -> Iterator[Trait]:
    if not tensor.size:
        yield Trait.EMPTY
    if not tensor.ndim:
        yield Trait.ZERO_D
    if not tensor.is_plain:
        yield Trait.VIEW


def _of_index(tensor: Tensor, argument: Any) -> Iterator[Trait]:
    if tensor.dtype == dtypes.INT32:
        yield Trait.INT32_INDICES
    if tensor.dtype == dtypes.BOOL:
        yield from [Trait.MASK_INDEX] * isinstance(argument, tuple)
    elif (tensor.array < 0).any():
        yield Trait.NEGATIVE_INDEX
