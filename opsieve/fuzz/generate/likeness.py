"""Draws calls at and around those that a model made."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opsieve.backends.contract import Constraints
from opsieve.case import Call, DType, Shape, Tensor, dense_strides, mapped
from opsieve.case.dtypes import FLOATS, is_integer
from opsieve.case.edits import Layout
from opsieve.fuzz.generate.draws import Draws
from opsieve.fuzz.generate.generator import Generator
from opsieve.reference.op import Op
from opsieve.reference.sampler import ANY, Domain

MOST_AS_RECORDED = 2**22  # elements of a tensor; a larger call is cut down

_BLOCKS = (32, 64, 128, 256, 512, 1024)
_AXES = ("dim", "dims", "dim1", "dim2")  # their numbers are no lengths

Lengths = Mapping[int, int]  # what each extent becomes


def like(draws: Draws, op: Op, takes: Constraints, call: Call, size: str, is_exact: bool, **options: Any) -> Call:
    """A call with new values. Unless `is_exact`, it has other extents too. It may be invalid."""
    g = Generator(draws, op, replace(takes, contiguous=True), size, **options)
    tensors = list(dict.fromkeys(call.tensors))
    extents = sorted({extent for tensor in tensors for extent in tensor.shape} - {0, 1})
    lengths: Lengths = dict(zip(extents, extents, strict=True))
    kept = g.choice(extents or [1])
    if not is_exact:
        lengths = {n: _around(g, n) if n == kept or g.rarely() else g.choice([n, g.integer(1, 9)]) for n in extents}
    lengths = _within(lengths, tensors, MOST_AS_RECORDED if is_exact else g.most, 1 if is_exact else kept)
    # Two axes may be equally long by accident, as those of the queries and the keys are.
    others = lengths if is_exact or g.flag() else _within({**lengths, kept: _around(g, kept)}, tensors, g.most, 1)
    apart = tensors[g.integer(0, len(tensors)) :]
    dtype = g.dtype(FLOATS) if g.allowed(FLOATS) else None
    own = op.data_dtypes(call)
    is_recast = dtype is not None and not (own <= takes.drawn(op) and (is_exact or g.flag()))
    bounds = [1, *(length for each in (lengths, others) for length in each.values())]

    def changed(name: str, leaf: Any) -> Any:
        if type(leaf) is int and name not in (*_AXES, *op.scalars):
            return lengths.get(leaf, leaf)
        if not isinstance(leaf, Tensor | np.dtype):
            return leaf
        kind: DType = leaf.dtype if isinstance(leaf, Tensor) else leaf
        kind = dtype if dtype is not None and is_recast and kind in FLOATS and kind in own else kind
        if isinstance(leaf, np.dtype):
            return kind
        is_index = name in op.auxiliary and is_integer(kind)
        shape = tuple((others if leaf in apart else lengths).get(n, n) for n in leaf.shape)
        return _filled(g, leaf, shape, kind, Domain((0, g.choice(bounds) - 1)) if is_index else ANY, takes.contiguous)

    return Call(call.op, {k: mapped(lambda leaf, k=k: changed(k, leaf), x) for k, x in call.args.items()})  # type: ignore[misc]


def _around(g: Generator, extent: int) -> int:
    """A model's other inputs make an axis a little longer or shorter, or many blocks long."""
    base = g.choice([extent, extent, extent, 2 * extent, 3 * extent, extent // 2, *(n for n in _BLOCKS if n > extent)])
    return max(base + g.choice([0, 0, 1, -1, g.integer(2, 31)]), 1)


def _within(lengths: Lengths, tensors: Sequence[Tensor], most: int, kept: int) -> Lengths:
    """Halves the longest extents until each tensor fits. The one that is `kept` goes last."""
    fitted = dict(lengths)
    for tensor in tensors:
        while math.prod(fitted.get(n, 1) for n in tensor.shape) > most:
            long = [n for n in tensor.shape if fitted.get(n, 1) > 1]
            fitted[max(long, key=lambda n: (n != kept, fitted[n]))] //= 2
    return fitted


def _filled(g: Generator, form: Tensor, shape: Shape, dtype: DType, domain: Domain, is_contiguous: bool) -> Tensor:
    if is_contiguous:
        strides, size, offset = dense_strides(shape), math.prod(shape), 0
    elif shape == form.shape and form.storage.size <= 4 * MOST_AS_RECORDED:
        strides, size, offset = form.strides, form.storage.size, form.offset
    else:
        (strides, size), offset = (layout := Layout.of(form)).strides_for(shape), layout.offset
    return Tensor(g.tensor((size,), dtype, domain).storage, shape, strides, offset)
