"""Cases that differ from a minimized one in one thing."""

from collections.abc import Iterator

import numpy as np

from opsieve.case import Case, Tensor
from opsieve.case.dtypes import FLOAT64, DType, cast
from opsieve.case.edits import Layout, with_args, with_contents, with_tensors
from opsieve.fuzz.minimize.scale import shortened
from opsieve.fuzz.minimize.shapes import groups_of, refitted, taken
from opsieve.reference import ops
from opsieve.reference.edits import data_storages, recast

POWERS = tuple(2**power for power in range(1, 11))
LENGTHS = sorted({*POWERS, *(power + 1 for power in POWERS), 7, 23, 100, 1000})


def subject(case: Case) -> Tensor | None:
    """The tensor whose shape the facts speak of: the largest of the main ones."""
    call = case.calls[-1]
    main = [leaf for name, leaf in call.leaves() if isinstance(leaf, Tensor) and name in ops.named(call.op).main]
    return max(main + case.tensors, key=lambda tensor: tensor.size, default=None)


def long_axis(tensor: Tensor) -> int:
    return max(reversed(range(tensor.ndim)), key=tensor.shape.__getitem__)


def in_dtype(case: Case, dtype: DType) -> Iterator[Case]:
    """If it holds the same values."""
    other = recast(case, dtype)
    pairs = zip(case.storages, other.storages, strict=True)
    if all(np.array_equal(cast(a.data, FLOAT64), cast(b.data, FLOAT64), equal_nan=True) for a, b in pairs):
        yield other


def with_length(case: Case, tensor: Tensor, axis: int, length: int) -> Iterator[Case]:
    """Ways to cut or repeat this axis, with those of other tensors that may have to agree with it."""
    extent = tensor.shape[axis]
    for group in groups_of(case, extent):
        if (tensor, axis) in group and len(dict(group)) == len(group):
            if case.is_huge:
                yield shortened(case, group, length)
            else:
                keep = np.arange(length) % extent
                yield from refitted(taken(case, group, keep), extent, keep)


def in_rows(case: Case, tensor: Tensor, rows: int = 3) -> Iterator[Case]:
    """Ways to repeat the tensor along a new first axis."""
    if isinstance(dim := case.calls[-1].args.get("dim"), int) and tensor.ndim:
        case = with_args(case, len(case.calls) - 1, {"dim": dim % tensor.ndim - tensor.ndim})
    for alike in ([t for t in case.tensors if t.shape == tensor.shape], [tensor]):
        yield with_tensors(case, {t: Tensor.of(np.broadcast_to(t.array, (rows, *t.shape))) for t in alike})


def with_plain_values(case: Case, step: int = 1, start: int = 0) -> Case:
    """Small, positive and each unlike its neighbours, so that a lost or misplaced one shows."""
    storages = data_storages(case)
    fills = {s: 1 + (start + step * np.arange(s.size) + 3 * place) % 53 for place, s in enumerate(storages, 1)}
    return with_contents(case, {storage: cast(values, storage.dtype) for storage, values in fills.items()})


def layouts(rank: int) -> dict[str, Layout]:
    axes = tuple(range(rank))
    turned = {"transposed": Layout(order=(*axes[:-2], *axes[:-3:-1])), "padded": Layout(padding=1)} if rank > 1 else {}
    return {
        **turned,
        "strided": Layout(step=2),
        "expanded": Layout(repeated=frozenset(axes[-1:])),
        "offset": Layout(offset=1),
    }


def layouts_of(tensor: Tensor) -> list[str]:
    layout = Layout.of(tensor)
    moving = [axis for axis in layout.order if tensor.shape[axis] > 1 and axis not in layout.repeated]
    has = moving != sorted(moving), layout.padding, layout.step > 1, layout.repeated, layout.offset
    return [name for name, holds in zip(layouts(2), has, strict=True) if holds]


def dtypes_of(case: Case) -> set[DType]:
    return {dtype for call in case.calls for dtype in ops.named(call.op).data_dtypes(call)}
