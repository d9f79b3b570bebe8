"""The ten dtypes, and torch's rules for promoting and converting between them."""

import functools
from collections.abc import Iterable
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from opsieve.errors import unknown

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Scalar: TypeAlias = bool | int | float
Operand: TypeAlias = Array | Scalar

BOOL: DType = np.dtype(np.bool_)
UINT8: DType = np.dtype(np.uint8)
INT8: DType = np.dtype(np.int8)
INT16: DType = np.dtype(np.int16)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)

# Each tuple runs from the plainest dtype to the most unusual: the order that minimizing prefers.
HALVES = (FLOAT16, BFLOAT16)
FLOATS = (FLOAT32, FLOAT64, *HALVES)
INTEGERS = (INT64, INT32, INT16, INT8, UINT8)
INDICES = (INT64, INT32)
NUMBERS = (*FLOATS, *INTEGERS)
ALL = (*NUMBERS, BOOL)

NAMES = {dtype: dtype.name for dtype in ALL}
_BY_NAME = {name: dtype for dtype, name in NAMES.items()}
_CATEGORY = {BOOL: 0, **dict.fromkeys(INTEGERS, 1), **dict.fromkeys(FLOATS, 2)}
_SCALARS = {bool: (2, BOOL), int: (2, INT64), float: (2, FLOAT32)}  # with their rank in promotion


def named(name: object) -> DType:
    if not isinstance(name, str) or name not in _BY_NAME:
        raise unknown("dtype", name, _BY_NAME)
    return _BY_NAME[name]


def listed_dtypes(given: Iterable[Any]) -> tuple[DType, ...]:
    """From names, or NumPy's or torch's dtypes."""
    items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return tuple(named(getattr(item, "__name__", str(item)).removeprefix("torch.")) for item in items)


def in_words(dtypes: Iterable[DType]) -> str:
    left, words = set(dtypes), []
    for word, group in (("all", ALL), ("floats", FLOATS), ("integers", INTEGERS)):
        if left >= set(group):
            left -= set(group)
            words.append(word)
    return ", ".join(words + [dtype.name for dtype in ALL if dtype in left])


def is_float(dtype: DType) -> bool:
    return _CATEGORY[dtype] == 2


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
    """torch.promote_types."""
    if _CATEGORY[a] != _CATEGORY[b]:
        return max(a, b, key=_CATEGORY.__getitem__)
    return FLOAT32 if {a, b} == set(HALVES) else np.promote_types(a, b) if a != b else a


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
    return max((ranks[rank] for rank in sorted(ranks)), key=_CATEGORY.__getitem__)


def cast(values: Operand, dtype: DType) -> Array:
    """Converts as torch does: integers wrap, and 16-bit floats are reached through float32."""
    array = np.asarray(values)
    if array.dtype == dtype:
        return array
    if dtype in HALVES or array.dtype in HALVES:
        array = array.astype(FLOAT32)
    return array.astype(dtype)


def comparable(values: Array) -> Array:
    """The same numbers in a dtype that NumPy sorts and compares natively."""
    return values.astype(FLOAT32) if values.dtype in HALVES else values
