"""Moves that change a case's calls, keywords, dtypes and layouts."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from opsieve.fuzz.minimize.edits import (
    Style,
    data_storages,
    index_tensors,
    with_args,
    with_contents,
    with_tensors,
)
from opsieve.fuzz.minimize.gaps import without_gaps
from opsieve.reference import dtypes, ops
from opsieve.reference.case import Case, Tensor
from opsieve.reference.dtypes import BOOL, INT32, INT64, DType, cast
from opsieve.reference.storage import Storage


def plainer_arguments(case: Case) -> Iterator[Case]:
    for place, call in enumerate(case.calls):
        op = ops.named(call.op)
        optional = [name for name in call.args if name not in op.required]
        for names in [optional, *([name] for name in optional)] if optional else []:
            yield with_args(case, place, {}, without=names)
        first = next(
            (leaf for name, leaf in call.leaves() if isinstance(leaf, Tensor) and name not in op.auxiliary),
            None,
        )
        for name, value in call.args.items():
            simpler: list[Any] = list(op.choices(name)) if isinstance(value, str) else []
            if isinstance(value, tuple):
                simpler += _shorter(value)
            if first and name == "dim" and value is not None:
                rank = first.ndim or 1
                simpler += [
                    tuple(dim % rank for dim in value) if isinstance(value, tuple) else value % rank,
                    *range(rank),
                ]
            elif first and name in op.operands and isinstance(value, int | float):
                simpler += [Tensor.of(cast(np.array([value]), first.dtype)), Tensor.of(np.array([value]))]
                simpler.append(Tensor.of(cast(np.full(first.shape, value), first.dtype)))
            yield from (with_args(case, place, {name: new}) for new in simpler)


def _shorter(items: tuple[Any, ...]) -> Iterator[Any]:
    if len(items) > 4:
        for length in sorted({2**power + nudge for power in range(len(items).bit_length()) for nudge in (0, 1)}):
            yield from (items[:length], items[-length:])
    for place, item in enumerate(items):
        before, after = items[:place], items[place + 1 :]
        yield before + after
        if isinstance(item, Tensor) and item.dtype == BOOL and item.ndim:
            yield (*before, *map(Tensor.of, item.array.nonzero()), *after)


def plainer_dtypes(case: Case) -> Iterator[Case]:
    storages = data_storages(case)
    for dtype in dtypes.ALL:
        yield recast(case, dtype)
        if len({storage.dtype for storage in storages}) > 1:
            yield from (with_contents(case, {storage: cast(storage.data, dtype)}) for storage in storages)
        if any("dtype" in call.args for call in case.calls):
            yield with_contents(case, {storage: cast(storage.data, dtype) for storage in storages})
            yield _with_dtype_keyword(case, dtype)
    if narrow := {t.storage: cast(t.storage.data, INT64) for t in index_tensors(case) if t.dtype == INT32}:
        yield with_contents(case, narrow)
        yield from (with_contents(case, {storage: data}) for storage, data in narrow.items())


def recast(case: Case, dtype: DType) -> Case:
    """The case with all of its data in one dtype."""
    converted = with_contents(case, {storage: cast(storage.data, dtype) for storage in data_storages(case)})
    return _with_dtype_keyword(converted, dtype)


def _with_dtype_keyword(case: Case, dtype: DType) -> Case:
    for place, call in enumerate(case.calls):
        if "dtype" not in ops.named(call.op).auxiliary:
            case = with_args(case, place, {"dtype": dtype})
    return case


def plainer_layouts(case: Case) -> Iterator[Case]:
    yield case.map(lambda leaf: Tensor.of(leaf.array) if isinstance(leaf, Tensor) else leaf)
    yield case.map(lambda leaf: Style.of(leaf).lay_out(leaf.array) if isinstance(leaf, Tensor) else leaf)  # unaliased
    for tensor in dict.fromkeys(case.tensors):
        style = Style.of(tensor)
        parts = [
            Style(),
            Style(step=2),
            Style(offset=1),
            Style(order=style.order),
            Style(repeated=style.repeated),
        ]
        for simpler in dict.fromkeys([*parts, replace(style, offset=0), style] if style != Style() else parts[:1]):
            yield with_tensors(case, {tensor: simpler.lay_out(tensor.array)})
    for storage in case.storages:  # drop what no view reaches
        views = [tensor for tensor in case.tensors if tensor.storage is storage]
        start, end = min(view.offset for view in views), max(view.end for view in views)
        for skipped in {start, max(start - 1, 0)}:
            trimmed = Storage.of(storage.data[skipped:end])
            yield with_tensors(
                case, {view: replace(view, storage=trimmed, offset=view.offset - skipped) for view in views}
            )
    yield from without_gaps(case)
