"""The dtypes, and torch's rules for promoting and converting between them."""

import functools
from collections.abc import Iterable
from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Scalar: TypeAlias = bool | int | float
Operand: TypeAlias = Array | Scalar

BOOL: DType = np.dtype(np.bool_)
UINT8: DType = np.dtype(np.uint8)
UINT16: DType = np.dtype(np.uint16)
UINT32: DType = np.dtype(np.uint32)
UINT64: DType = np.dtype(np.uint64)
INT8: DType = np.dtype(np.int8)
INT16: DType = np.dtype(np.int16)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
E4M3: DType = np.dtype(ml_dtypes.float8_e4m3fn)  # it has no infinity
E5M2: DType = np.dtype(ml_dtypes.float8_e5m2)
FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)


class Category(IntEnum):
    BOOL = 0
    INTEGER = 1
    FLOAT = 2


class Format(NamedTuple):
    """The facts about one dtype."""

    dtype: DType
    category: Category
    computed_in: DType | None = None  # the wider dtype that torch does its arithmetic in, and converts through


# From the plainest dtype to the most unusual: the order that minimizing prefers.
FORMATS = {
    each.dtype: each
    for each in (
        Format(FLOAT32, Category.FLOAT),
        Format(FLOAT64, Category.FLOAT),
        Format(FLOAT16, Category.FLOAT, FLOAT32),
        Format(BFLOAT16, Category.FLOAT, FLOAT32),
        *(Format(dtype, Category.INTEGER) for dtype in (INT64, INT32, INT16, INT8, UINT8)),
        Format(BOOL, Category.BOOL),
        *(Format(dtype, Category.INTEGER) for dtype in (UINT32, UINT64, UINT16)),
        *(Format(dtype, Category.FLOAT, FLOAT32) for dtype in (E4M3, E5M2)),
    )
}
KNOWN = tuple(FORMATS)
FLOAT8S, UNSIGNED = (E4M3, E5M2), (UINT32, UINT64, UINT16)
# torch has these in only some ops. They are drawn where they are asked for, and the groups below leave them out.
RARE = frozenset([*FLOAT8S, *UNSIGNED])
ALL = tuple(dtype for dtype in KNOWN if dtype not in RARE)
FLOATS, INTEGERS = (tuple(d for d in ALL if FORMATS[d].category == kind) for kind in (Category.FLOAT, Category.INTEGER))
NUMBERS = (*FLOATS, *INTEGERS)
INDICES = (INT64, INT32)

NAMES = {dtype: dtype.name for dtype in KNOWN}
BY_NAME = {name: dtype for dtype, name in NAMES.items()}
# torch and NumPy do not share these, so their bits cross as integers.
AS_BITS = {BFLOAT16: INT16, E4M3: INT8, E5M2: INT8}
_CATEGORY = {dtype: int(FORMATS[dtype].category) for dtype in KNOWN}
_WIDER = {dtype: wider for dtype in KNOWN if (wider := FORMATS[dtype].computed_in) is not None}
_SCALARS = {bool: (2, BOOL), int: (2, INT64), float: (2, FLOAT32)}  # with their rank in promotion


def in_words(dtypes: Iterable[DType]) -> str:
    left, words = set(dtypes), []
    for word, group in (("all", ALL), ("floats", FLOATS), ("integers", INTEGERS)):
        if left >= set(group):
            left -= set(group)
            words.append(word)
    return ", ".join(words + [dtype.name for dtype in KNOWN if dtype in left])


def is_float(dtype: DType) -> bool:
    return _CATEGORY[dtype] == 2


def is_integer(dtype: DType) -> bool:
    return _CATEGORY[dtype] == 1


def is_narrow(dtype: DType) -> bool:
    """Whether it is a float that is computed in a wider one."""
    return dtype in _WIDER


def widened(dtype: DType) -> DType:
    """The dtype that it is computed in."""
    return _WIDER.get(dtype, dtype)


def can_hold(destination: DType, result: DType) -> bool:
    """torch.can_cast."""
    return _CATEGORY[result] <= _CATEGORY[destination]


def floating(dtype: DType) -> DType:
    """The result dtype of an op that always gives floats."""
    return dtype if is_float(dtype) else FLOAT32


@functools.cache
def finfo(dtype: DType) -> Any:
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


@functools.cache
def limits(dtype: DType) -> tuple[Any, Any]:
    """The least and greatest finite value, as Python numbers."""
    if is_float(dtype):
        return float(finfo(dtype).min), float(finfo(dtype).max)
    return (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)


@functools.cache
def promote(a: DType, b: DType) -> DType:
    """torch.promote_types. Raises ValueError where that has no answer."""
    if a != b and (a in RARE or b in RARE) and (a in FLOAT8S or b in FLOAT8S or not (is_float(a) or is_float(b))):
        raise ValueError(f"torch does not promote {a} with {b}")
    if _CATEGORY[a] != _CATEGORY[b]:
        return max(a, b, key=_CATEGORY.__getitem__)
    return a if a == b else widened(a) if is_narrow(a) and is_narrow(b) else np.promote_types(a, b)


def result_type(*operands: Any) -> DType:
    """torch.result_type, for Python scalars and anything with `dtype` and `shape`.

    Tensors with axes outrank 0-d tensors, which outrank scalars. A lower rank counts only
    when it is of a higher category (bool, then integer, then float).
    """
    return _result_type(*[_SCALARS.get(type(x)) or (0 if x.shape else 1, x.dtype) for x in operands])


@functools.lru_cache(4096)
def _result_type(*ranked: tuple[int, DType]) -> DType:
    ranks: dict[int, DType] = {}
    for rank, dtype in ranked:
        ranks[rank] = promote(ranks.get(rank, dtype), dtype)
    first, *others = (ranks[rank] for rank in sorted(ranks))
    winner = max([first, *others], key=_CATEGORY.__getitem__)
    return winner if winner == first else promote(first, winner)


def cast(values: Operand, dtype: DType) -> Array:
    """Converts as torch does: integers wrap, a narrow float is reached through the wider one, and E4M3 saturates."""
    array = np.asarray(values)
    if array.dtype == dtype:
        return array
    if dtype in _WIDER or array.dtype in _WIDER:
        array = array.astype(widened(dtype if dtype in _WIDER else array.dtype))
    return (np.asarray(array.clip(*limits(dtype))) if dtype == E4M3 else array).astype(dtype)


def comparable(values: Array) -> Array:
    """The same numbers in a dtype that NumPy sorts and compares natively."""
    return values.astype(_WIDER[values.dtype]) if values.dtype in _WIDER else values
