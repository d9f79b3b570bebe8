"""The bound of a call whose inputs are only known to lie in spans.

The op's own reference is evaluated at the ends of the spans. That is sound where the op is monotone,
since rounding is monotone too. Elsewhere, the elements that depend on an unsure input are left open.
"""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from opsieve.case import Call, Tensor
from opsieve.case.dtypes import BOOL, FLOAT64, INT64, Array, cast, is_float
from opsieve.errors import Invalid
from opsieve.reference.op import Is
from opsieve.reference.oracle import Oracle
from opsieve.reference.programs.spans import Opaque, Span, hull


def carried(oracle: Oracle, spans: Mapping[Tensor, Span], unrounded: bool) -> Sequence[Span]:
    """For each output. `spans` are those of the inputs that earlier calls made. Raises Opaque."""
    op, call = oracle.op.plain, oracle.call
    given = [(name, leaf) for name, leaf in call.leaves() if isinstance(leaf, Tensor) and leaf in spans]
    unsure = {leaf: name for name, leaf in given if name != "out" and spans[leaf].unsure.any()}
    with np.errstate(all="ignore"):
        if op.is_pointwise:
            return [_pointwise(oracle, {name: spans[leaf] for name, leaf in given if name != "out"}, unrounded)]
        if not unsure:
            return _answers(oracle, unrounded)
        if op.has(Is.POSITION):
            return [_candidates(oracle, spans[call.args["input"]])]
        if not _is_increasing(oracle, unsure):
            raise Opaque(f"{op.name} of inexact values")
        ends = ({leaf: _end(spans[leaf], leaf, end) for leaf in unsure} for end in ("low", "high", "nan"))
        answers = [_answers(_evaluated(call.replacing(end), oracle), unrounded) for end in ends]
        joined = [hull(output) for output in zip(*answers, strict=True)]
        if op.has(Is.ADDING):  # opposite infinities may meet only in between
            return [Span(s.low, s.high, s.nan | ((s.low == -np.inf) & (s.high == np.inf))) for s in joined]
        return joined


def _is_increasing(oracle: Oracle, unsure: Mapping[Tensor, str]) -> bool:
    op, result = oracle.op.plain, oracle.values[0].dtype
    if not op.has(Is.PICKING | Is.ADDING) or (len(oracle.values) > 1 and not op.has(Is.VIEW)):
        return False
    if not set(op.auxiliary).isdisjoint(unsure.values()):
        return False
    return is_float(result) or (
        all(t.dtype == (BOOL if op.has(Is.ADDING) else result) for t in unsure)
        and (op.has(Is.PICKING) or result == INT64)
    )


def _end(span: Span, like: Tensor, end: str) -> Tensor:
    values = span.high if end == "high" else span.low
    return Tensor.of(
        cast(np.where(span.nan, np.nan, values) if end == "nan" and span.nan.any() else values, like.dtype)
    )


def _evaluated(call: Call, like: Oracle) -> Oracle:
    try:
        return Oracle(call, like.context.rules)
    except Invalid as error:
        raise Opaque(f"it may be that {error}") from None


def _answers(oracle: Oracle, unrounded: bool) -> list[Span]:
    converts = unrounded and _converts(oracle)
    return [Span.unrounded(expected, converts) if unrounded else Span.of(expected) for expected in oracle.expected]


def _converts(oracle: Oracle) -> bool:
    """Whether a float result may come of rounding an operand, which an op's own bound takes as done."""
    dtype, op = oracle.values[0].dtype if oracle.values else BOOL, oracle.op
    data = [leaf for name, leaf in oracle.call.leaves() if name not in (*op.auxiliary, "out")]
    numbers = [value for name, value in oracle.call.args.items() if name in op.scalars and type(value) in (int, float)]
    arrays = [leaf.array for leaf in data if isinstance(leaf, Tensor) and leaf.dtype != dtype] + [np.array(numbers)]
    return is_float(dtype) and not all(
        np.array_equal(cast(cast(array, dtype), FLOAT64), cast(array, FLOAT64), equal_nan=True) for array in arrays
    )


def _pointwise(oracle: Oracle, spans: Mapping[str, Span], unrounded: bool) -> Span:
    call, op, value = oracle.call, oracle.op.plain, oracle.values[0]
    signed, is_monotone = op.has(Is.SIGN_SENSITIVE), op.has(Is.MONOTONE) and not call.args.get("rounding_mode")
    samples, open_ = dict[str, list[Array]](), np.zeros(value.shape, BOOL)
    for name, span in spans.items():
        dtype, unsure = call.args[name].dtype, span.unsure
        at_zero = (span.low <= 0) & (span.high >= 0) & is_float(dtype)
        if not is_float(dtype):  # they wrap, so only two neighbours are covered by the ends
            open_ = open_ | (unsure & (span.high - 1 != span.low) if dtype != BOOL else False)
        elif is_monotone:
            open_ = open_ | (unsure & (np.isinf(span.low) | np.isinf(span.high)))
        else:
            open_ = open_ | unsure | (at_zero & signed)
        if unsure.any() or (signed and at_zero.any()):
            zeros = [np.where(at_zero, zero, span.low) for zero in (0.0, -0.0)] if at_zero.any() else []
            # The domain of a function such as asin ends here, and its range with it.
            insides = [(one, (span.low < one) & (one < span.high)) for one in (1, -1)]
            ones = [np.where(inside, one, span.low) for one, inside in insides if inside.any()]
            nans = [np.where(span.nan, np.nan, span.low)] if span.nan.any() else []
            samples[name] = [cast(each, dtype) for each in (span.low, span.high, *zeros, *ones, *nans)]
    corners = (
        _evaluated(Call(call.op, {**call.args, **dict(zip(samples, map(Tensor.of, corner), strict=True))}), oracle)
        for corner in (itertools.product(*samples.values()) if samples else ())
    )
    return hull(_answers(each, unrounded)[0] for each in (oracle, *corners)).opened(open_, value.dtype)


def _candidates(oracle: Oracle, span: Span) -> Span:
    """From the first to the last index that may hold the extreme."""
    dim, shape = oracle.call.args.get("dim"), oracle.values[0].shape
    low, high, nan = (
        np.moveaxis(part, dim, -1) if dim is not None and part.ndim else part.reshape(-1)
        for part in (span.low, span.high, span.nan)
    )
    if oracle.op.fold == "max":
        may_win = nan | (high >= np.fmax.reduce(low, -1, keepdims=True))
    else:
        may_win = nan | (low <= np.fmin.reduce(high, -1, keepdims=True))
    first, last = may_win.argmax(-1), may_win.shape[-1] - 1 - may_win[..., ::-1].argmax(-1)
    return Span(np.reshape(first, shape), np.reshape(last, shape), np.zeros(shape, BOOL))
