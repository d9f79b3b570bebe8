"""Numbers and storages in JSON, bit for bit."""

import base64
import math
import zlib
from typing import Any

import numpy as np

from opsieve.case import Recipe, Storage, dtypes
from opsieve.case.dtypes import BOOL, FLOAT64, Array, DType, Scalar, comparable, is_float
from opsieve.case.storage import HUGE, MAX_HUGE, PATTERNS
from opsieve.errors import UsageError, unknown
from opsieve.reference.op import named_dtype
from opsieve.reference.shapes import MAX_ELEMENTS
from opsieve.schema import Record, checked, within

MAX_LISTED = 1024  # a larger storage is written as its recipe, or compressed


class _Storage(Record):
    dtype: str
    values: list[Any] | None = None
    size: int | None = None
    recipe: dict[str, Any] | None = None
    zlib: list[str] | None = None


class _Recipe(Record):
    pattern: str
    low: Any = 0
    high: Any = 0
    seed: int = 0
    scale: Any = 1
    sprinkle: tuple[Any, ...] = ()
    one_in: int = 1
    sort: tuple[int, ...] = ()
    period: int = 0
    last: Any = None


def write_number(value: Scalar) -> Any:
    """A JSON number where any JSON tool would keep it as it is, and otherwise its text."""
    fragile = not math.isfinite(value) or str(value) == "-0.0" if type(value) is float else abs(value) > 2**53
    return str(value) if fragile else value


def read_number(value: Any, kind: type, where: str) -> Any:
    """A bool, int or float from what `write_number` wrote or a person typed."""
    try:
        number = (float if kind is float else int)(value)
        whole = isinstance(value, str) or number == value
        if kind is float or (whole and (number in (0, 1) if kind is bool else -(2**63) <= number < 2**64)):
            return kind(number)
    except (TypeError, ValueError, OverflowError):
        pass
    raise UsageError(f"{str(value)[:40]!r} in {where} is not {'an' if kind is int else 'a'} {kind.__name__} that fits")


def _kind(dtype: DType) -> type:
    return float if is_float(dtype) else bool if dtype == BOOL else int


def write_storage(storage: Storage) -> dict[str, Any]:
    head: dict[str, Any] = {"dtype": storage.dtype.name}
    if storage.size <= MAX_LISTED:
        return head | {"values": _write_values(storage.data)}
    if recipe := storage.recipe:
        fields = {"pattern": recipe.pattern, "low": write_number(recipe.low), "high": write_number(recipe.high)}
        fields |= {"seed": recipe.seed, "scale": recipe.scale, "one_in": recipe.one_in}
        fields |= {"sprinkle": [write_number(value) for value in recipe.sprinkle], "sort": list(recipe.sort or ())}
        if recipe.period or recipe.last is not None:
            fields |= {"period": recipe.period, "last": None if recipe.last is None else write_number(recipe.last)}
        return head | {"size": storage.size, "recipe": fields}
    packed = base64.encodebytes(zlib.compress(storage.data.tobytes())).decode()
    return head | {"size": storage.size, "zlib": packed.split()}


def _write_values(data: Array) -> list[Any]:
    if not is_float(data.dtype):
        return [write_number(value) for value in data.tolist()]
    bits = data.view(f"u{data.itemsize}")
    with np.errstate(all="ignore"):
        short = [float(str(value)) for value in comparable(data)]
        kept = _floats(short, data.dtype).view(bits.dtype) == bits
    return [write_number(x) if same else hex(word) for x, same, word in zip(short, kept, bits.tolist(), strict=True)]


def _floats(values: list[float], dtype: DType) -> Array:
    return np.array(values, FLOAT64).astype(dtype)


def read_storage(value: Any, where: str) -> Storage:
    given = checked(value, _Storage, where)
    dtype = named_dtype(given.dtype)
    if [given.values, given.recipe, given.zlib].count(None) != 2:
        raise UsageError(f"{where} must have one of 'values', 'recipe' and 'zlib'")
    if given.values is not None:
        return Storage.of(_read_values(given.values, dtype, where))
    if given.size is None:
        raise UsageError(f"{where} lacks 'size'")
    size = within(given.size, MAX_HUGE if (given.recipe or {}).get("period") else MAX_ELEMENTS, f"'size' in {where}")
    if given.recipe is not None:
        return Storage(dtype, size, _read_recipe(given.recipe, dtype, size, f"the recipe of {where}"))
    try:
        packed = base64.b64decode("".join(given.zlib or ()))
        raw = zlib.decompressobj().decompress(packed, size * dtype.itemsize + 1)
        return Storage.of(np.frombuffer(raw, dtype).reshape(size))
    except (TypeError, ValueError, zlib.error):
        raise UsageError(f"'zlib' in {where} does not unpack to {size:,} elements") from None


def _read_values(values: list[Any], dtype: DType, where: str) -> Array:
    if not is_float(dtype):
        numbers, (low, high) = [read_number(value, _kind(dtype), where) for value in values], dtypes.limits(dtype)
        if any(not low <= number <= high for number in numbers):
            raise UsageError(f"{where} has a value outside the range of {dtype}")
        return np.array(numbers, dtype)
    words = {place: value for place, value in enumerate(values) if isinstance(value, str) and value.startswith("0x")}
    with np.errstate(all="ignore"):
        data = _floats([0.0 if i in words else read_number(x, float, where) for i, x in enumerate(values)], dtype)
    try:
        data.view(f"u{dtype.itemsize}")[list(words)] = [int(word, 16) for word in words.values()]
    except (ValueError, OverflowError):
        raise UsageError(f"{where} has a bit pattern that is no {dtype}") from None
    return data


def _read_recipe(value: Any, dtype: DType, size: int, where: str) -> Recipe:
    given = checked(value, _Recipe, where)
    for key, most in {"period": HUGE, "one_in": MAX_ELEMENTS, "seed": 2**53}.items():
        within(getattr(given, key), most, f"{key!r} in {where}")
    if given.pattern not in PATTERNS:
        raise unknown("pattern", given.pattern, PATTERNS)
    ends = float if given.pattern in ("uniform", "bell") else int
    low, high, scale = (
        read_number(*each, where) for each in ((given.low, ends), (given.high, ends), (given.scale, float))
    )
    sprinkle = tuple(read_number(item, _kind(dtype), where) for item in given.sprinkle)
    last = None if given.last is None else read_number(given.last, _kind(dtype), where)
    if not low <= high or not given.one_in:
        raise UsageError(f"{where} needs low <= high and one_in >= 1")
    start, length, step = (*given.sort, 0, 0, 0)[:3]
    divides = min(length, step) >= 1 and 0 <= start <= size and (size - start) % (length * step) == 0
    if given.sort and (given.period or not divides):
        raise UsageError(f"'sort' in {where} does not divide the storage into runs")
    sort = (start, length, step) if given.sort else None
    return Recipe(given.pattern, low, high, given.seed, scale, sprinkle, given.one_in, sort, given.period, last)
