"""Numbers and storages in JSON, bit for bit."""

import base64
import math
import zlib
from typing import Any

import numpy as np

from opsieve.corpus.fields import Fields
from opsieve.errors import UsageError, unknown
from opsieve.reference import dtypes
from opsieve.reference.dtypes import BOOL, FLOAT64, Array, DType, Scalar, comparable, is_float
from opsieve.reference.shapes import MAX_ELEMENTS
from opsieve.reference.storage import HUGE, MAX_HUGE, PATTERNS, Recipe, Storage

MAX_LISTED = 1024  # a larger storage is written as its recipe, or compressed


def write_number(value: Scalar) -> Any:
    """A JSON number where any JSON tool would keep it as it is, and otherwise its text."""
    fragile = not math.isfinite(value) or str(value) == "-0.0" if type(value) is float else abs(value) > 2**53
    return str(value) if fragile else value


def read_number(value: Any, kind: type, where: str) -> Any:
    """A bool, int or float from what `write_number` wrote or a person typed."""
    try:
        number = (float if kind is float else int)(value)
        whole = isinstance(value, str) or number == value
        if kind is float or (whole and (number in (0, 1) if kind is bool else -(2**63) <= number < 2**63)):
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
        fields = {
            "pattern": recipe.pattern,
            "low": write_number(recipe.low),
            "high": write_number(recipe.high),
        }
        fields |= {"seed": recipe.seed, "scale": recipe.scale, "one_in": recipe.one_in}
        fields |= {
            "sprinkle": [write_number(value) for value in recipe.sprinkle],
            "sort": list(recipe.sort or ()),
        }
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
    fields = Fields(value, where, "dtype", "values", "size", "recipe", "zlib")
    dtype = dtypes.named(fields.get("dtype", str))
    if sum(key in fields for key in ("values", "recipe", "zlib")) != 1:
        raise UsageError(f"{where} must have one of 'values', 'recipe' and 'zlib'")
    if "values" in fields:
        return Storage.of(_read_values(fields.get("values", list), dtype, where))
    repeats = fields.get("recipe", dict, {}).get("period")
    size = fields.count("size", MAX_HUGE if repeats else MAX_ELEMENTS)
    if "recipe" in fields:
        return Storage(dtype, size, _read_recipe(fields.get("recipe"), dtype, size, f"the recipe of {where}"))
    try:
        packed = base64.b64decode("".join(fields.get("zlib", list)))
        raw = zlib.decompressobj().decompress(packed, size * dtype.itemsize + 1)
        return Storage.of(np.frombuffer(raw, dtype).reshape(size))
    except (TypeError, ValueError, zlib.error):
        raise UsageError(f"'zlib' in {where} does not unpack to {size:,} elements") from None


def _read_values(values: list[Any], dtype: DType, where: str) -> Array:
    if not is_float(dtype):
        numbers, (low, high) = (
            [read_number(value, _kind(dtype), where) for value in values],
            dtypes.limits(dtype),
        )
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
    fields = Fields(
        value, where, "pattern", "low", "high", "seed", "scale", "sprinkle", "one_in", "sort", "period", "last"
    )
    period = fields.count("period", HUGE, 0)
    last = read_number(fields.get("last"), _kind(dtype), where) if "last" in fields else None
    pattern = fields.get("pattern", str)
    if pattern not in PATTERNS:
        raise unknown("pattern", pattern, PATTERNS)
    ends = float if pattern in ("uniform", "bell") else int
    low, high = (read_number(fields.get(key, default=0), ends, where) for key in ("low", "high"))
    sprinkle = tuple(read_number(item, _kind(dtype), where) for item in fields.get("sprinkle", list, []))
    one_in, sort = fields.count("one_in", MAX_ELEMENTS, 1), None
    if not low <= high or not one_in:
        raise UsageError(f"{where} needs low <= high and one_in >= 1")
    if fields.get("sort", list, []):
        start, length, step = sort = (*fields.counts("sort", MAX_ELEMENTS), 0, 0)[:3]
        if period or not length * step or start > size or (size - start) % (length * step):
            raise UsageError(f"'sort' in {where} does not divide the storage into runs")
    scale = read_number(fields.get("scale", default=1), float, where)
    return Recipe(pattern, low, high, fields.count("seed", 2**53, 0), scale, sprinkle, one_in, sort, period, last)  # type: ignore[arg-type]
