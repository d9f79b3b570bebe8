"""How far one step of a correct kernel may be off, given exact operands."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from opsieve.case import Array, DType
from opsieve.case.dtypes import BFLOAT16, FLOAT32, FLOAT64, finfo, is_narrow, widened
from opsieve.reference.bounds import accuracy
from opsieve.reference.bounds.precision import Precision, precision
from opsieve.reference.bounds.sums import common_step, logaddexp_error
from opsieve.reference.context import Rules
from opsieve.reference.op import named_dtype
from opsieve.reference.traced.kinds import PRODUCTS, Kind
from opsieve.reference.traced.tape import Slot, Step

_ROUNDINGS = 2  # for each step, so that a kernel may fold a constant or take a reciprocal once more than the reference
_REFLECTION = 8  # roundings of the whole matrix for each of its rows, in reducing it and iterating
_TF32 = 2.0**-10  # its error, which may come of truncation
SQUARED = 2.0**63  # a product of two numbers past this overflows, in whichever order a kernel multiplies them
_MOST_SHIFTED = 2.0**-7  # however large the scores of a softmax are, the greatest must still get nearly all its weight

Values = Mapping[Slot, Tensor]


class Local(NamedTuple):
    error: Array
    is_exact: Callable[[], bool] = lambda: False  # whether no order of evaluation rounds anything
    reach: Array | None = None  # the greatest magnitude on the way, where that can pass the result's


@dataclass(frozen=True)
class Arithmetic:
    """The formats that a kernel may compute in."""

    rules: Rules
    work: Precision
    narrow: DType | None  # that of the 16-bit inputs

    @classmethod
    def of(cls, dtypes: set[torch.dtype], rules: Rules) -> "Arithmetic":
        """For a call with float inputs of these dtypes. A reference may compute in a wider one, but no kernel must."""
        computing = (numpy_dtype(dtype) for dtype in dtypes if dtype.itemsize > 1)  # nothing computes in float8
        given = sorted(computing, key=lambda dtype: finfo(dtype).nmant) or [FLOAT32]
        work = precision(given[0] if is_narrow(given[0]) else widened(given[-1]), rules)
        return cls(rules, work, given[0] if is_narrow(given[0]) else None)

    def stored(self, dtype: torch.dtype) -> DType:
        """The narrowest format that a value may be held in, where the reference has it in `dtype`."""
        own = numpy_dtype(dtype) if dtype.itemsize > 1 else FLOAT32  # a step of its own rounds to float8
        return own if finfo(own).nmant < self.work.digits else self.work.dtype

    def storing(self, value: Array, dtype: DType) -> Array:
        unit, normal, subnormal = _format(dtype)
        # Many kernels flush results below the least normal number. float16 is computed in float32, which holds them.
        size = abs(value)
        return np.asarray(size * unit + np.sign(size) * (normal if normal < 1e-30 or self.work.flushes else subnormal))

    def local(self, step: Step, values: Values, output: Tensor, dtype: torch.dtype) -> Local:
        value, stored = output.numpy(), self.stored(dtype)
        if step.kind == Kind.OPERAND:
            return self._operand(value)
        if step.kind == Kind.CAST:
            roundings = 1 if step.inputs else 4  # of start + i * step
            size = value if step.inputs else np.full_like(value, abs(value).max(initial=0))
            return Local(roundings * self.storing(size, stored), lambda: _holds(value, stored))
        if step.kind == Kind.RESUM:
            size = values[step.inputs[1]].numpy()
            return Local(step.args[2] * self.work.sums.unit * size + self.storing(size, self.narrow or stored))
        work = precision(stored, self.rules) if self.work.dtype == FLOAT64 else self.work
        error, is_exact, reach = _RULES[step.kind](work, step, values, value)
        if (
            step.kind == Kind.ADD
            and type(step.args[1]) is not Slot
            and not _holds(np.array(float(step.args[1])), stored)
        ):
            error = error + self.storing(np.array(float(step.args[1])), stored)
        if step.kind == Kind.DOT and (bits := self.rules.accumulator_bits):
            return _cut_short(bits, step, values, Local(error + self.storing(value, stored), is_exact, reach))
        if stored == FLOAT64:  # the reference's own errors are then as large as a kernel's
            error = 2 * error
        return Local(error + self.storing(value, stored), lambda: is_exact() and _holds(value, stored), reach)

    def of_constants(self, step: Step, value: Array, dtype: torch.dtype) -> Any:
        """Where a step puts a Python number in its result, a kernel may round that or not."""
        stored, numbers = self.stored(dtype), (np.array(x) for x in step.args if type(x) is float)
        return sum((value == x) * self.storing(x, stored) for x in numbers if np.isfinite(x) and not _holds(x, stored))

    def _operand(self, value: Array) -> Local:
        if self.narrow is not None or self.rules.coarse:
            dtype = BFLOAT16 if self.narrow is None else self.narrow
            return Local(self.storing(value, dtype), lambda: _holds(value, dtype))
        is_cut = self.rules.tf32 and self.work.dtype == FLOAT32
        return Local(abs(value) * (_TF32 * is_cut), lambda: not is_cut or _holds(value, BFLOAT16))

    def limits(self, step: Step, dtype: torch.dtype) -> tuple[float, float]:
        """The magnitudes from which a step overflows, and from which a kernel's other order of steps may."""
        most = float(finfo(self.stored(dtype)).max)
        is_product = step.kind in PRODUCTS and 2**127 < most < 2**129
        return most, SQUARED if is_product else most / 2


@functools.cache
def _format(dtype: DType) -> tuple[float, float, float]:
    """Its unit roundoff, and its least normal and subnormal numbers."""
    info = finfo(dtype)
    return float(info.eps) / 2, float(info.smallest_normal), float(info.smallest_subnormal)


@functools.cache
def numpy_dtype(dtype: torch.dtype) -> DType:
    return named_dtype(str(dtype).removeprefix("torch."))


def _holds(value: Array, dtype: DType) -> bool:
    return bool(((value.astype(dtype).astype(FLOAT64) == value) | (value != value)).all())


def is_small_whole(value: Array, dtype: DType) -> Array:
    """Where it is a whole number that the dtype holds, as it does the next ones."""
    return np.asarray((value == np.rint(value)) & (abs(value) < 2 ** (finfo(dtype).nmant + 1)))


def _operands(step: Step, values: Values) -> list[Array]:
    given = (values[x].numpy() if type(x) is Slot else x for x in step.args[:2])
    return [np.asarray(x, FLOAT64) for x in given]


def _finite(x: Array) -> Array:
    return np.where(np.isfinite(x), x, 0)


def _fits(work: Precision, magnitude: Array, step: float) -> bool:
    """Whether multiples of `step` up to this magnitude need no rounding."""
    return bool(step >= work.tiny * 2**work.digits and _finite(magnitude).max(initial=0) < step * 2.0**work.digits)


def _step_of(x: Array) -> float:
    return float(common_step(_finite(x)))


def _add(work: Precision, step: Step, values: Values, value: Array) -> Local:
    """By the operands and not the result, so that a kernel may add in another order, or multiply first."""
    a, b = _operands(step, values)
    size = abs(a) + abs(b)
    if step.name == "shifted":
        return Local(_ROUNDINGS * (work.unit * abs(value) + np.fmin(work.unit * size, _MOST_SHIFTED)))
    error = _ROUNDINGS * work.library.unit * size if work.digits >= 24 else work.unit * size
    return Local(error, lambda: _fits(work, size, min(_step_of(a), _step_of(b))))


def _multiply(work: Precision, step: Step, values: Values, value: Array) -> Local:
    def is_exact() -> bool:
        # A kernel may fold a constant into another, and only a power of two is sure to round nothing then.
        is_scaling = all(abs(math.frexp(x)[0]) in (0, 0.5) for x in step.args[:2] if type(x) is not Slot)
        return is_scaling and _fits(work, abs(value), math.prod(map(_step_of, _operands(step, values))))

    return Local(_ROUNDINGS * work.unit * abs(value), is_exact)


def _divide(work: Precision, step: Step, values: Values, value: Array) -> Local:
    """It may be a product with the reciprocal, which can overflow or be flushed."""
    a, b = _operands(step, values)
    ulps = max(accuracy.ulps("divide", work), 1) + 1
    flushed = np.where(abs(b) > work.largest / 4, abs(value), 0)
    return Local(2 * ulps * work.unit * abs(value) + flushed, reach=np.fmax(abs(value), (a != 0) / abs(b)))


def _function(work: Precision, step: Step, values: Values, value: Array) -> Local:
    x = _operands(step, values)[0]
    if step.name != "sigmoid":
        return Local(np.asarray(accuracy.error(step.name, work, x, value), FLOAT64))
    power = np.exp(-abs(x))  # as 1 / (1 + exp(-x))
    carried = np.nan_to_num(np.asarray(accuracy.error("exp", work, x, power), FLOAT64), posinf=0) / (1 + power) ** 2
    return Local(carried + value * (2 * accuracy.STRICT["divide"] + 1) * work.unit)


def _on(step: Step, values: Values, change: Callable[[Tensor], Tensor]) -> Array:
    """The step, on other float operands."""
    changed = {slot: change(x) if (x := values[slot]).is_floating_point() else x for slot in step.inputs}
    result: Array = step.call(changed).numpy()
    return result


def _magnitude(step: Step, values: Values) -> Array:
    return abs(_on(step, values, lambda x: x.abs().nan_to_num(0, 0)))


def _steps(step: Step, values: Values) -> list[float]:
    return [_step_of(x.numpy()) for slot in step.inputs if (x := values[slot]).is_floating_point()] or [1.0]


def _sum(work: Precision, step: Step, values: Values, value: Array) -> Local:
    size = _magnitude(step, values)
    terms: Any = step.terms or _on(step, values, lambda x: x.bool().double())
    error = np.maximum(terms - 1, 0) * (work.sums.unit * size + work.sums.tiny * work.flushes)
    return Local(error, lambda: _fits(work.sums, size, min(_steps(step, values))), size)


def _log_sum(work: Precision, step: Step, values: Values, value: Array) -> Local:
    terms = values[step.inputs[0]].numpy()
    return Local(logaddexp_error(work, np.atleast_1d(terms), np.atleast_1d(value), step.args[1]).reshape(value.shape))


def _blend(work: Precision, step: Step, values: Values, value: Array) -> Local:
    """An average over windows, which is a sum until its last step."""
    source, size = values[step.inputs[0]], _magnitude(step, values)
    name = step.name.removesuffix("_backward")
    rank, window = int(name[-2]), step.args[1 if name == step.name or "adaptive" in name else 2]
    if "adaptive" in name:
        window = window if name == step.name else value.shape[-rank:]
        window = [extent // max(n, 1) + 2 for extent, n in zip(source.shape[-rank:], window, strict=True)]
    terms = math.prod(window) if len(window) == rank else window[0] ** rank
    return Local((terms * work.sums.unit + 6 * work.unit) * size + terms * work.tiny * (size != 0), reach=size * terms)


def _terms(step: Step, values: Values, shape: tuple[int, ...]) -> int:
    a, b = (values[slot] for slot in step.inputs)
    if step.name == "convolution_weight":
        return max(x.numel() // max(x.shape[1], 1) for x in (a, b))
    return b.numel() // max(shape[1], 1) if step.name.startswith("convolution") else a.shape[-1]


def _cut_short(bits: int, step: Step, values: Values, usual: Local) -> Local:
    """A tensor core cuts each term to so many bits of a partial sum. Twice that allows for subnormal factors."""
    size = np.asarray(usual.reach)
    error = usual.error + 2 * _terms(step, values, size.shape) * 2.0**-bits * size
    return Local(error, lambda: False, size)


def _dot(work: Precision, step: Step, values: Values, value: Array) -> Local:
    size = _magnitude(step, values)
    terms = _terms(step, values, size.shape)
    relative = (terms + 1) * work.sums.unit + work.unit * (work is not work.sums)
    error = relative * size + terms * work.tiny * (size != 0)
    return Local(error, lambda: _fits(work, size, math.prod(_steps(step, values))), size)


def _product(work: Precision, step: Step, values: Values, value: Array) -> Local:
    """In some order, the factors above one overflow together, or those below one underflow."""
    factors = [x for slot in step.inputs if (x := values[slot]).is_floating_point()] or [values[step.inputs[0]]]
    terms = sum(x.shape[step.args[1]] if x.ndim and len(step.args) > 1 else x.numel() for x in factors)
    most = _on(step, values, lambda x: x.abs().clamp(min=1))
    least = _on(step, values, lambda x: torch.where(x == 0, 1, x.abs().clamp(max=1)))
    lost = np.where(least < work.tiny * 2.0**work.digits, np.fmin(abs(value), terms * work.tiny * most), 0)
    return Local(terms * work.sums.unit * abs(value) + lost, reach=most)


def _spectrum(work: Precision, step: Step, values: Values, value: Array) -> Local:
    """A stable method is exact for a nearby matrix, and by Weyl's inequality no value moves more than the matrix."""
    side, norm = max(values[step.inputs[0]].shape[-2:]), abs(_finite(value)).max(-1, keepdims=True, initial=0)
    error = _REFLECTION * side * (work.sums.unit * norm + work.tiny * (norm != 0))
    return Local(np.broadcast_to(error, value.shape), reach=np.broadcast_to(norm * norm, value.shape))


_RULES = {
    Kind.ADD: _add,
    Kind.MULTIPLY: _multiply,
    Kind.DIVIDE: _divide,
    Kind.FUNCTION: _function,
    Kind.SUM: _sum,
    Kind.LOG_SUM: _log_sum,
    Kind.BLEND: _blend,
    Kind.DOT: _dot,
    Kind.PRODUCT: _product,
    Kind.SPECTRUM: _spectrum,
}
ROUNDING = frozenset([*_RULES, Kind.CAST, Kind.OPERAND, Kind.RESUM])
