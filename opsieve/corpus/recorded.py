"""The file of a model's calls. It has their shapes, strides, dtypes and keywords, and none of their data."""

import json
import os
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from opsieve.case import Call, DType, Recipe, Shape, Storage, Tensor
from opsieve.case.storage import MAX_HUGE
from opsieve.corpus.files import parse, write_atomically
from opsieve.corpus.format import read_argument, write_plain_argument
from opsieve.errors import UsageError
from opsieve.reference import ops
from opsieve.reference.op import named_dtype
from opsieve.reference.shapes import bounded
from opsieve.schema import Record, checked, within

VERSION = 1


class _File(Record):
    version: int
    calls: list[Any]
    other_functions: dict[str, int] = {}  # noqa: RUF012 - msgspec copies it


class _Call(Record):
    op: str
    args: dict[str, Any]
    count: int = 1


class _Form(Record):
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0


def blank(dtype: DType, shape: Shape, strides: Shape, offset: int) -> Tensor:
    """A tensor that stands for any with this layout. Its storage is never filled."""
    size = offset + 1 + sum(max(extent - 1, 0) * stride for extent, stride in zip(shape, strides, strict=True))
    return Tensor(Storage(dtype, size, Recipe("integers")), shape, strides, offset)


@dataclass
class Recording:
    """The calls that a model made."""

    _counts: Counter[str] = field(default_factory=Counter)  # by each call's JSON
    other_functions: Counter[str] = field(default_factory=Counter)  # those that opsieve has no op for

    def add(self, call: Call) -> None:
        self._counts[json.dumps({"op": call.op, "args": {name: _written(x) for name, x in call.args.items()}})] += 1

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the file that `opsieve fuzz --like` reads, with a line for each different call."""
        calls = ",\n".join(f"    {json.dumps(json.loads(text) | {'count': n})}" for text, n in self._counts.items())
        others = json.dumps(dict(self.other_functions.most_common()))
        text = f'{{\n  "version": {VERSION},\n  "calls": [\n{calls}\n  ],\n  "other_functions": {others}\n}}\n'
        write_atomically(Path(path), text.encode())

    def __repr__(self) -> str:
        used = sorted({json.loads(text)["op"] for text in self._counts})
        return f"<{len(self._counts)} different calls, of {', '.join(used) or 'no op'}>"


def _written(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(map(_written, value))
    if isinstance(value, Tensor):
        return {"dtype": value.dtype.name, "shape": value.shape, "strides": value.strides, "offset": value.offset}
    return write_plain_argument(value)


def read_calls(path: Path) -> list[Call]:
    try:
        given = checked(parse(path), _File, "the file")
        if given.version != VERSION:
            raise UsageError(f"it has version {given.version}, and this opsieve reads version {VERSION}")
        calls = [checked(call, _Call, f"call {place}") for place, call in enumerate(given.calls, 1)]
        named = ((call.op, ops.named(call.op).ordered(call.args)) for call in calls)
        return [
            Call(op, {name: _read(x, f"argument {name!r} of {op}") for name, x in args.items()}) for op, args in named
        ]
    except UsageError as error:
        raise UsageError(f"{path} is no file of calls from opsieve.record: {error}") from None


def _read(value: Any, where: str, is_item: bool = False) -> Any:
    if isinstance(value, list) and not is_item:
        return tuple(_read(item, where, True) for item in value)
    if not (isinstance(value, dict) and "shape" in value):
        return read_argument(value, where, {}, 0)
    form = checked(value, _Form, where)
    for number in (*form.shape, *form.strides, form.offset):
        within(number, MAX_HUGE, where)
    if len(form.strides) != len(bounded(form.shape, np.iinfo(np.int64).max)):
        raise UsageError(f"{where} must have a stride for each extent")
    return blank(named_dtype(form.dtype), form.shape, form.strides, form.offset)
