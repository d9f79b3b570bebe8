"""How far off the wrong elements of an output are, and what explains that."""

import contextlib
from collections.abc import Sequence

import numpy as np

from opsieve.case.dtypes import FLOAT8S, FLOAT64, Array, cast, finfo, is_float, is_narrow
from opsieve.corpus.entry import Error
from opsieve.errors import Invalid
from opsieve.fuzz.judge.verdict import Nature
from opsieve.reference.bounds.expected import scale_of
from opsieve.reference.context import HOPPER_BITS, Rules
from opsieve.reference.oracle import Answers
from opsieve.reference.programs.spans import Opaque

EXTREME = 2.0**20  # the magnitude from which a value is not ordinary, as is one below its reciprocal

_OF_ELEMENT, _OF_OUTPUT = 2.0**-6, 2.0**-10  # the shares that an approximation may be off by
# Or it may be off by this much, unless all inputs are tiny. A softmax has ordinary results below the second.
_SLIGHT, _SLIGHT_POINTWISE = 2.0**-16, 2.0**-10
_COARSE = Rules("relaxed", coarse=True)
_NARROW = Rules("relaxed", narrow_steps=True, narrow_sums=True)
_TENSOR_CORE = Rules(accumulator_bits=HOPPER_BITS)


@np.errstate(all="ignore")
def measured(oracle: Answers, outputs: Sequence[Array], output: int, mask: Array) -> tuple[Array, Error]:
    """The nature of each element that `mask` marks as wrong, and the size of the error in the worst of them."""
    value = oracle.values[output]
    right, got = cast(value[mask], FLOAT64), cast(outputs[output][mask], FLOAT64)
    if is_float(value.dtype):
        # Where other answers pass too, a small error may be on top of one of those.
        nearest = cast(oracle.expected[output].nearest(outputs[output])[mask], FLOAT64)
        right = np.where(_is_near(got, nearest) & ~_is_near(got, right), nearest, right)
        off, info = abs(got - right), finfo(value.dtype)
        size = np.where(right == 0, scale_of(value), abs(right))  # a zero has no ULP of its own
        spacing = np.ldexp(float(info.eps), np.frexp(np.maximum(size, float(info.smallest_normal)))[1] - 1) * (
            size != 0
        )
        natures = _natures(oracle, outputs, output, mask, right, got)
    else:  # float64 cannot tell large integers apart
        off = np.maximum(abs(outputs[output][mask].astype(np.longdouble) - value[mask]).astype(FLOAT64), 1)
        spacing, natures = np.ones_like(off), np.full(off.shape, Nature.GROSS)
    off = np.where(natures < natures.max(), 0, np.where(off == off, off, np.inf))
    relative = off.max() and off.max() / np.float64(scale_of(cast(value, FLOAT64)))
    ulps, absolute = np.where(off, off / spacing, 0).max(), off.max() if relative == np.inf else np.inf
    return natures, Error(_rounded(ulps), _rounded(relative), len(off), _rounded(absolute))


def _is_near(got: Array, right: Array) -> Array:
    return np.asarray((abs(got - right) <= _OF_ELEMENT * abs(right)) & np.isfinite(right))


def _rounded(size: float) -> float:
    return float(f"{size:.3g}")


def _natures(oracle: Answers, outputs: Sequence[Array], output: int, mask: Array, right: Array, got: Array) -> Array:
    value, off = oracle.values[output], abs(got - right)
    is_subnormal = (right != 0) & (abs(right) < float(finfo(value.dtype).smallest_normal))
    is_lost = ~np.isfinite(right) | (is_subnormal & (got == 0))
    is_near = _is_near(got, right) | (off <= _OF_OUTPUT * scale_of(value))
    if not 0 < max((scale_of(cast(t.values, FLOAT64)) for t in oracle.call.tensors), default=0) < 1 / EXTREME:
        is_near |= off <= (_SLIGHT_POINTWISE if oracle.op.is_pointwise else _SLIGHT)
    if not (is_near | is_lost).all():
        with contextlib.suppress(Invalid, Opaque):
            is_near |= _is_sloppy(oracle, outputs, output, mask, right, got)
    natures = [Nature.ZERO_SIGN, Nature.SPECIAL, Nature.ROUNDING, Nature.SPECIAL]
    return np.select([got == right, is_lost | (is_near & np.isinf(got)), is_near, is_subnormal], natures, Nature.GROSS)


def _is_sloppy(oracle: Answers, outputs: Sequence[Array], output: int, mask: Array, right: Array, got: Array) -> Array:
    """Where a kernel could give this by computing in 16 bits with fast math. An error may then be all of the value."""
    coarse = oracle.under(_COARSE).expected[output]
    is_sloppy = coarse.accepts(outputs[output], outputs)[mask] & np.isfinite(got) & ~coarse.is_open()[mask]
    has_float8 = any(tensor.dtype in FLOAT8S for tensor in oracle.call.tensors)
    for rules in [_NARROW] * is_narrow(coarse.value.dtype) + [_TENSOR_CORE] * has_float8:
        # The range of a long sum in few bits takes in zero and garbage too, though such a sum only stalls or overflows.
        is_stalled = (got / right > 0) & ((got / right <= 2) | np.isinf(got))
        is_sloppy |= is_stalled & oracle.under(rules).expected[output].accepts(outputs[output], outputs)[mask]
    return np.asarray(is_sloppy)
