"""Changes to a case that depend on what its arguments mean to their ops."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from opsieve.case import Array, Call, Case, DType, Storage, Tensor
from opsieve.case.dtypes import cast, is_float
from opsieve.case.edits import Layout, remade, with_args, with_contents, with_tensors
from opsieve.errors import Invalid
from opsieve.reference import ops
from opsieve.reference.gradients.calls import with_backward
from opsieve.reference.op import GRAD_OUTPUTS, OF_BACKWARD, REQUIRES_GRAD
from opsieve.reference.oracle import invalidity, oracles


def index_tensors(case: Case) -> list[Tensor]:
    """Those that hold indices or masks, not data."""
    found = []
    for call in case.calls:
        op = ops.named(call.op)
        given = (leaf for name, leaf in call.leaves() if name in op.auxiliary and isinstance(leaf, Tensor))
        # Probabilities in place of class indices must change their dtype along with the data.
        found += [leaf for leaf in given if not (is_float(leaf.dtype) and leaf.dtype in op.data_dtypes(call))]
    return found


def data_storages(case: Case) -> list[Storage]:
    indices = {tensor.storage for tensor in index_tensors(case)}
    return [storage for storage in case.storages if storage not in indices]


def fitted_to_results(case: Case) -> Case:
    """With `out` or the incoming gradients given the results' shapes and dtypes, which another change may alter."""
    call = case.calls[0]
    if ops.named(call.op).is_differentiable and not call.args.keys().isdisjoint(OF_BACKWARD):
        return Case((_with_fitting_gradients(call),))
    if ops.named(call.op).written(call) != "out" or invalidity(plain := with_args(Case((call,)), 0, {}, ["out"])):
        return case
    out, result = call.args["out"], oracles(plain)[0].values[0]
    if (out.shape, out.dtype) == (result.shape, result.dtype):
        return case
    layout = Layout.of(out) if out.ndim == result.ndim else Layout(step=2 - out.is_plain)
    return with_args(case, 0, {"out": layout.lay_out(np.ones_like(result))})


def _with_fitting_gradients(call: Call) -> Call:
    """Without a backward pass, if nothing of one is left."""
    plain = Call(call.op, {name: value for name, value in call.args.items() if name not in OF_BACKWARD})
    names = [name for name in call.args.get(REQUIRES_GRAD, ()) if plain.args.get(name) is not None]
    given = call.args.get(GRAD_OUTPUTS, ())
    try:
        results = oracles(Case((plain,)))[0].values if names and any(given) else []
    except Invalid:
        return plain

    def fitted(gradient: Tensor | None, result: Array) -> Tensor | None:
        if not gradient or (gradient.shape, gradient.dtype) == (result.shape, result.dtype):
            return gradient
        if not gradient.size:
            return Tensor.of(np.ones_like(result))
        other = remade(
            gradient, result.shape, None if gradient.ndim == result.ndim else Layout(step=2 - gradient.is_plain)
        )
        return replace(other, storage=Storage.of(cast(other.storage.data, result.dtype)))

    with np.errstate(all="ignore"):
        gradients = list(map(fitted, [*given, *[None] * len(results)], results))
    return with_backward(plain, names, gradients) if any(gradients) else plain


def with_counts_cut(case: Case, extent: int, length: int) -> Iterator[Case]:
    """The case with a count or a shape argument fitted to an axis that has gone from `extent` to `length`."""
    for place, call in enumerate(case.calls):
        op = ops.named(call.op)
        counts = [name for name in op.required if name not in (*op.operands, "dim") and type(call.args[name]) is int]
        if clipped := {name: length for name in counts if call.args[name] > length}:
            yield with_args(case, place, clipped)
        for name, value in call.args.items():  # a shape, such as normalized_shape
            if isinstance(value, tuple) and "dim" not in name and extent in value:
                yield with_args(case, place, {name: tuple(length if n == extent else n for n in value)})


def miniature(case: Case, most: int = 9) -> Case:
    """The case with long axes cut to about `most`. It stands in for a huge one wherever size does not matter."""
    long = sorted({n for tensor in case.tensors for n in tensor.shape if n > most})
    lengths = {extent: most + place for place, extent in enumerate(long)}  # those that differ still do
    for extent, length in lengths.items():
        case = next(with_counts_cut(case, extent, length), case)
    return with_tensors(case, {t: remade(t, tuple(lengths.get(n, n) for n in t.shape)) for t in case.tensors})


def recast(case: Case, dtype: DType) -> Case:
    """The case with all of its data in one dtype."""
    pinned = (leaf for call in case.calls for name, leaf in call.leaves() if name in ops.named(call.op).pinned)
    changed = set(data_storages(case)) - {leaf.storage for leaf in pinned if isinstance(leaf, Tensor)}
    converted = with_contents(case, {storage: cast(storage.data, dtype) for storage in changed})
    return with_dtype_keyword(converted, dtype)


def with_dtype_keyword(case: Case, dtype: DType) -> Case:
    for place, call in enumerate(case.calls):
        if "dtype" not in ops.named(call.op).auxiliary:
            case = with_args(case, place, {"dtype": dtype, "input_dtype": dtype})
    return case
