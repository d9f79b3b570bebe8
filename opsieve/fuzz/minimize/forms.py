"""Moves that change a case's calls, keywords, dtypes and layouts."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from opsieve.case import Case, Storage, Tensor, dtypes
from opsieve.case.dtypes import BOOL, INT32, INT64, cast
from opsieve.case.edits import Layout, with_args, with_contents, with_tensors
from opsieve.fuzz.minimize.gaps import without_gaps
from opsieve.reference import ops
from opsieve.reference.edits import data_storages, index_tensors, recast, with_dtype_keyword


def plainer_arguments(case: Case) -> Iterator[Case]:
    for place, call in enumerate(case.calls):
        op = ops.named(call.op)
        optional = [name for name in call.args if name not in op.required]
        for names in [optional, *([name] for name in optional)] if optional else []:
            yield with_args(case, place, {}, without=names)
        first = next(
            (leaf for name, leaf in call.leaves() if isinstance(leaf, Tensor) and name not in op.auxiliary), None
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
    for dtype in (*dtypes.ALL, *dtypes.FLOAT8S * any(storage.dtype in dtypes.FLOAT8S for storage in storages)):
        yield recast(case, dtype)
        if len({storage.dtype for storage in storages}) > 1:
            yield from (with_contents(case, {storage: cast(storage.data, dtype)}) for storage in storages)
        if any("dtype" in call.args for call in case.calls):
            yield with_contents(case, {storage: cast(storage.data, dtype) for storage in storages})
            yield with_dtype_keyword(case, dtype)
    if narrow := {t.storage: cast(t.storage.data, INT64) for t in index_tensors(case) if t.dtype == INT32}:
        yield with_contents(case, narrow)
        yield from (with_contents(case, {storage: data}) for storage, data in narrow.items())


def plainer_layouts(case: Case) -> Iterator[Case]:
    yield case.map(lambda leaf: Tensor.of(leaf.array) if isinstance(leaf, Tensor) else leaf)
    yield case.map(lambda leaf: Layout.of(leaf).lay_out(leaf.array) if isinstance(leaf, Tensor) else leaf)  # unaliased
    for tensor in dict.fromkeys(case.tensors):
        layout = Layout.of(tensor)
        parts = [Layout(), Layout(step=2), Layout(offset=1), Layout(layout.order), Layout(repeated=layout.repeated)]
        for simpler in dict.fromkeys([*parts, replace(layout, offset=0), layout] if layout != Layout() else parts[:1]):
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
