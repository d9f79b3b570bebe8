"""Moves that change shapes. Axes that must agree are found by trying those of equal extent together."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from opsieve.case import Call, Case, Tensor
from opsieve.case.dtypes import BOOL, Array, comparable
from opsieve.case.edits import Layout, with_args, with_tensors, without_dim
from opsieve.fuzz.minimize.gaps import without_gaps
from opsieve.reference import ops
from opsieve.reference.edits import index_tensors, with_counts_cut
from opsieve.reference.gradients.calls import forward, has_backward, incoming
from opsieve.reference.op import GRAD_OUTPUTS
from opsieve.reference.oracle import invalidity, oracles
from opsieve.reference.state import destination

Group = Sequence[tuple[Tensor, int]]  # axes of equal extent


def shorter_axes(case: Case) -> Iterator[Case]:
    """For a reference in torch, which knows what must shrink together."""
    if len(case.calls) == 1 and (traced := ops.named((call := case.calls[0]).op).traced):
        for args in traced.smaller(dict(forward(call).args)):
            yield (shorter := Case((Call(call.op, {**call.args, **args}),)))
            if has_backward(call):  # fitting keeps the start of an incoming gradient, and the end may be what counts
                yield with_args(shorter, 0, {GRAD_OUTPUTS: tuple(x and _reversed(x) for x in incoming(call))})


def _reversed(tensor: Tensor) -> Tensor:
    return Layout.of(tensor).lay_out(np.flip(tensor.array))


def groups_of(case: Case, extent: int) -> Iterator[Group]:
    axes = [(t, axis) for t in dict.fromkeys(case.tensors) for axis, n in enumerate(t.shape) if n == extent]
    from_back = ([(t, a) for t, a in axes if a - t.ndim == axis - tensor.ndim] for tensor, axis in axes)
    from_front = ([(t, a) for t, a in axes if a == axis] for _, axis in axes)
    pairs = [pair for pair in combinations(axes, 2) if pair[0][0] != pair[1][0]] if len(axes) <= 6 else []
    groups = [axes, *from_back, *from_front, *pairs, *([axis] for axis in axes)]
    return iter(dict.fromkeys(tuple(group) for group in groups if group))


def _selections(extent: int, lengths: Sequence[int], frugal: bool) -> Iterator[Array]:
    """The positions of an axis to keep, fewest first: either end at telling lengths, then all but a chunk."""
    everything = np.arange(extent)
    if frugal and extent > 9:
        yield from (everything[:length] for length in sorted({1, 2, 9, extent // 2, extent * 3 // 4, extent - 1}))
        yield from (everything[-length:] for length in (1, 2, extent // 2))
        return
    edges = {2**power + nudge for power in range(extent.bit_length()) for nudge in (-1, 0, 1)}
    closing_in = {extent - (extent >> power) for power in range(1, extent.bit_length())}
    for length in sorted({*range(1, 10), *edges, *closing_in, *lengths}):
        if 0 < length < extent:
            yield everything[:length]
            yield everything[-length:]
    for chunk in sorted({max(extent // parts, 1) for parts in (2, 4, 8, 16)}, reverse=True):
        for start in range(1, extent - chunk, chunk):
            yield np.delete(everything, slice(start, start + chunk))


def taken(case: Case, group: Group, keep: Array) -> Case:
    arrays = {tensor: tensor.array for tensor, _ in group}
    for tensor, axis in group:
        arrays[tensor] = arrays[tensor].take(keep, axis)
    return with_tensors(case, {tensor: Layout.of(tensor).lay_out(array) for tensor, array in arrays.items()})


def _narrowed(case: Case, group: Group, start: int, length: int) -> Case:
    """The same cut made on the views, which keeps exact strides and aliasing."""
    views = {tensor: tensor for tensor, _ in group}
    for tensor, axis in group:
        view = views[tensor]
        shape = (*view.shape[:axis], length, *view.shape[axis + 1 :])
        views[tensor] = replace(view, shape=shape, offset=view.offset + start * view.strides[axis] * bool(view.size))
    return with_tensors(case, views)


def refitted(case: Case, extent: int, keep: Array) -> Iterator[Case]:
    """The case as it is, then with indices, counts and sizes fitted to an axis of which `keep` is left."""
    yield case
    length = len(keep)
    indices = [tensor for tensor in index_tensors(case) if tensor.dtype != BOOL]
    if wrapped := {
        t: Layout.of(t).lay_out(np.asarray(t.array % length)) for t in indices if (abs(t.array) >= length).any()
    }:
        yield with_tensors(case, wrapped)
        followed = {t: np.searchsorted(keep, t.array % extent).clip(max=length - 1).astype(t.dtype) for t in wrapped}
        yield with_tensors(case, {t: Layout.of(t).lay_out(np.asarray(array)) for t, array in followed.items()})
        first = case.tensors[0]
        if first.ndim and first.shape == indices[0].shape:  # it may be a permutation that sorts the data
            order = np.argsort(comparable(first.array), kind="stable").astype(indices[0].dtype)
            yield with_tensors(case, {indices[0]: Tensor.of(order)})
    yield from with_counts_cut(case, extent, length)


def cuts(case: Case, lengths: Sequence[int] = (), frugal: bool = False) -> Iterator[Case]:
    """`lengths` are further ones to try. `frugal` tries few, since each is a compile."""
    delicate = len(case.storages) < len(case.tensors) or not all(tensor.is_plain for tensor in case.tensors)
    written = {target for call in case.calls if (target := destination(call))}
    is_written_and_shared = any(t.storage is w.storage and t != w for t in case.tensors for w in written)
    for extent in sorted({n for tensor in case.tensors for n in tensor.shape if n > 1}, reverse=True):
        groups = list(groups_of(case, extent))
        for keep in _selections(extent, lengths, frugal):
            for group in groups:
                if not (frugal and is_written_and_shared):
                    yield from refitted(taken(case, group, keep), extent, keep)
                if delicate and keep[-1] - keep[0] == len(keep) - 1:
                    narrowed = _narrowed(case, group, int(keep[0]), len(keep))
                    for each in (*without_gaps(narrowed), narrowed):
                        yield from refitted(each, extent, keep)


def at_place(case: Case, extent: int, place: int) -> Iterator[Case]:
    """With an axis of this extent cut to one place, or to the few around it."""
    for keep in np.array([place]), np.arange(max(place - 4, 0), min(place + 5, extent)):
        for group in groups_of(case, extent) if len(keep) < extent else ():
            yield from refitted(taken(case, group, keep), extent, keep)


def squeezes(case: Case) -> Iterator[Case]:
    for group in groups_of(case, 1):
        axes = dict(group)
        views = {
            tensor: replace(tensor, shape=_without(tensor.shape, axis), strides=_without(tensor.strides, axis))
            for tensor, axis in axes.items()
        }
        squeezed, first = with_tensors(case, views), case.tensors[0]
        if first in axes:
            gone = axes[first]
            squeezed = without_dim(squeezed, first.ndim, gone)
            for name, value in squeezed.calls[0].args.items():  # a list with an item per axis
                if name != "dim" and isinstance(value, tuple):
                    for place in {gone, gone - first.ndim + len(value)}:  # counted from the front, or the back
                        yield with_args(squeezed, 0, {name: _without(value, place)})
        yield squeezed


def _without(items: tuple[int, ...], place: int) -> tuple[int, ...]:
    return items[:place] + items[place + 1 :]


def merged_views(case: Case) -> Iterator[Case]:
    """Makes neighbouring axes one where the strides allow it, which keeps offsets and recipes."""
    for first in case.tensors[:1]:
        alike = [tensor for tensor in case.tensors if tensor.shape == first.shape]
        for gone in range(1, first.ndim):
            if all(t.strides[gone - 1] == t.strides[gone] * t.shape[gone] for t in alike):
                shape = list(_without(first.shape, gone))
                shape[gone - 1] *= first.shape[gone]
                views = {t: replace(t, shape=tuple(shape), strides=_without(t.strides, gone - 1)) for t in alike}
                yield without_dim(with_tensors(case, views), first.ndim, gone)


def merges(case: Case) -> Iterator[Case]:
    """Makes two axes of the first tensor one, in it and in all of its shape."""
    yield from merged_views(case)
    for first in case.tensors[:1]:
        alike = [tensor for tensor in case.tensors if tensor.shape == first.shape]
        for kept, gone in combinations(range(first.ndim), 2):
            shape = list(_without(first.shape, gone))
            shape[kept] *= first.shape[gone]
            merged = with_tensors(
                case, {t: Tensor.of(np.moveaxis(t.array, gone, kept + 1).reshape(shape)) for t in alike}
            )
            yield without_dim(merged, first.ndim, gone)


def growths(case: Case) -> Iterator[Case]:
    """Larger cases, which are simpler only if they lose a trait: emptiness, rank 0, broadcasting."""
    tensors = list(dict.fromkeys(case.tensors))
    if scalars := {t: replace(t, shape=(1,), strides=(1,)) for t in tensors if not t.ndim}:
        yield with_tensors(case, scalars)
        yield from (with_tensors(case, {old: new}) for old, new in scalars.items())
    for group in groups_of(case, 0):
        shapes = {t: [n or int((t, axis) in group) for axis, n in enumerate(t.shape)] for t, _ in group}
        yield with_tensors(case, {t: Tensor.of(np.zeros(shape, t.dtype)) for t, shape in shapes.items()})
    evaluated = [] if invalidity(case) else oracles(case)
    for shape in dict.fromkeys(shape for oracle in evaluated for _, shape in oracle.context.stretched):
        fitting = [t for t in tensors if t.shape != shape and _stretches(t, shape)]
        for chosen in [fitting, *([tensor] for tensor in fitting)]:
            yield with_tensors(case, {t: Tensor.of(np.broadcast_to(t.array, shape)) for t in chosen})
    if case.elements <= 16:  # a value that is needed in one element may not be in two
        for group in groups_of(case, 1):
            yield taken(case, group, np.zeros(2, int))


def _stretches(tensor: Tensor, shape: Sequence[int]) -> bool:
    return tensor.ndim <= len(shape) and all(n in (1, m) for n, m in zip(tensor.shape[::-1], shape[::-1], strict=False))
