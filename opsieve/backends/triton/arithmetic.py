"""The operations of Triton's IR that touch no memory, in NumPy, as an NVIDIA GPU does them."""

import operator
import re
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from scipy import special

from opsieve.backends.triton import libdevice
from opsieve.backends.triton.ir import Operation, Type
from opsieve.case import Array, DType

Function = Callable[..., Any]

_LOG2_E = np.float32(1.4426950408889634)
_TF32_BITS = np.int32(-(2**13))


def unsigned(x: Any) -> Any:
    return x if x.dtype == bool else x.view(f"u{x.dtype.itemsize}")


def _signed(x: Any) -> Any:
    return -x.astype(np.int8) if x.dtype == bool else x


def _wrapped(x: Any, dtype: DType) -> Any:
    """Its low bits."""
    return (x & 1 if dtype.kind == "b" else x).astype(dtype)


def on_unsigned(function: Function) -> Function:
    return lambda a, b: function(unsigned(a), unsigned(b)).astype(a.dtype)


def _high_product(a: Any, b: Any) -> Any:
    wide = np.dtype(object if a.itemsize == 8 else np.uint64)
    return np.asarray(np.asarray(a).astype(wide) * np.asarray(b).astype(wide) >> 8 * a.itemsize, a.dtype)


def _exp(x: Any) -> Any:
    """In float32, Triton scales the argument for the GPU's exp2, and so rounds it."""
    return np.exp2(x * _LOG2_E) if x.dtype == np.float32 else np.exp(x)


def _to_integer(x: Any, dtype: DType) -> Any:
    """It saturates, and gives 0 for NaN."""
    wide, info = np.nan_to_num(x.astype(np.float64)), np.iinfo(dtype)
    return np.where(wide >= info.max, dtype.type(info.max), np.maximum(wide, info.min).astype(dtype))


def _to_float(x: Any, dtype: DType, toward_zero: bool) -> Any:
    wide = x.astype(np.float64 if x.dtype == np.float64 else np.float32)
    if dtype.itemsize == 1:  # float8 saturates, even from an infinity
        wide = np.clip(wide, -(most := float(ml_dtypes.finfo(dtype).max)), most)  # type: ignore[no-untyped-call]
    near = wide.astype(dtype)
    return (unsigned(near) - (abs(near.astype(wide.dtype)) > abs(wide))).view(dtype) if toward_zero else near


def _selected(condition: Array, a: Array, b: Array) -> Any:
    return np.where(condition, a, b)[()]


def _filled(x: Any, shape: Any, dtype: DType) -> Any:
    (block := np.empty(shape, dtype))[...] = x
    return block


def _constant(operation: Operation) -> Function:
    text = re.sub(r"dense<|>.*| .*", "", operation.text.strip())
    shape, dtype, _ = (operation.types or [Type((), np.dtype(bool), None)])[-1]  # a bool has none written
    if text.startswith("0x"):
        number = np.array(int(text, 16), f"u{dtype.itemsize}").view(dtype)
    else:
        number = np.array(text == "true" if text.isalpha() else int(text) if dtype.kind == "i" else float(text))
    value = _filled(number, shape, dtype)[()]
    return lambda: value


def _comparison(operation: Operation) -> Function:
    predicate = operation.text.split(",")[0].strip()
    if predicate in ("ord", "uno"):
        return lambda a, b: ((a == a) & (b == b)) ^ (predicate == "uno")
    compare: Function = getattr(operator, predicate[-2:])
    if operation.name == "arith.cmpi":
        return (lambda a, b: compare(unsigned(a), unsigned(b))) if predicate[0] == "u" else compare
    if predicate == "one":
        return lambda a, b: (a < b) | (a > b)
    return (lambda a, b: compare(a, b) | (a != a) | (b != b)) if predicate[0] == "u" else compare


def _dot(operation: Operation) -> Function:
    is_cut = operation.attribute("inputPrecision") == "tf32" and operation.types[-2].dtype == np.float32

    def operand(x: Any) -> Any:
        if is_cut:  # a tensor core reads only the high bits of a float32
            return np.where(x == x, (x.view(np.int32) & _TF32_BITS).view(np.float32), x)
        return x.astype(np.float64 if x.dtype.kind == "i" or x.dtype == np.float64 else np.float32)

    return lambda a, b, total: (operand(a) @ operand(b) + total).astype(total.dtype)


def _histogram(operation: Operation) -> Function:
    (bins,) = operation.types[-1].shape
    return lambda x, mask=True: np.bincount(x[mask & (x >= 0) & (x < bins)], minlength=bins).astype(np.int32)


def _clamp(operation: Operation) -> Function:
    low, high = (np.maximum, np.minimum) if operation.attribute("propagateNan") == "all" else (np.fmax, np.fmin)
    return lambda x, least, most: high(low(x, least), most)


def _advance(operation: Operation) -> Function:
    """An offset keeps its own width until it is added, so one of 32 bits has wrapped by then."""
    width = np.int64(operation.types[0].pointee.itemsize)  # type: ignore[union-attr]
    return lambda pointer, offset: pointer + width * offset


def _typed(function: Function) -> Callable[[Operation], Function]:
    """For a function that takes the result's shape and dtype after its operands."""

    def make(operation: Operation) -> Function:
        shape, dtype, _ = operation.types[-1]
        return lambda *operands: function(*operands, shape, dtype)

    return make


def _numbers(pattern: str, operation: Operation) -> list[int]:
    return [int(number) for number in re.findall(pattern, operation.text)[0].split(",")]


_PLAIN: dict[str, Function] = {
    **dict.fromkeys(["addf", "addi"], np.add),
    **dict.fromkeys(["subf", "subi"], np.subtract),
    **dict.fromkeys(["mulf", "muli"], np.multiply),
    **dict.fromkeys(["divf", "precise_divf", "approx_divf"], np.divide),
    **dict.fromkeys(["remf", "remsi"], np.fmod),
    **dict.fromkeys(["maximumf", "maxsi"], np.maximum),
    **dict.fromkeys(["minimumf", "minsi"], np.minimum),
    **dict.fromkeys(["absf", "absi"], np.abs),
    **dict.fromkeys(["sqrt", "precise_sqrt"], np.sqrt),
    **{name: getattr(np, name) for name in ["exp2", "log", "log2", "sin", "cos", "floor", "ceil"]},
    "maxnumf": np.fmax,
    "minnumf": np.fmin,
    "negf": np.negative,
    "andi": np.bitwise_and,
    "ori": np.bitwise_or,
    "xori": np.bitwise_xor,
    "shli": np.left_shift,
    "shrsi": np.right_shift,
    "divsi": lambda a, b: (a - np.fmod(a, b)) // b,
    "shrui": on_unsigned(np.right_shift),
    "divui": on_unsigned(np.floor_divide),
    "remui": on_unsigned(np.remainder),
    "maxui": on_unsigned(np.maximum),
    "minui": on_unsigned(np.minimum),
    "mulhiui": on_unsigned(_high_product),
    "exp": _exp,
    "erf": special.erf,
    "rsqrt": libdevice.rsqrt,
    "fma": libdevice.fma,
    "select": _selected,
    "cat": lambda a, b: np.concatenate([a, b]),
    "join": lambda a, b: np.stack([a, b], -1),
    "split": lambda x: (x[..., 0], x[..., 1]),
}
_ON_BITS: dict[str, Function] = {"addi": np.bitwise_xor, "subi": np.bitwise_xor}  # NumPy's bools do not wrap

_MADE: dict[str, Callable[[Operation], Function]] = {
    "constant": _constant,
    "poison": _typed(lambda shape, dtype: np.zeros(shape, dtype)[()]),  # a value that is never used
    **dict.fromkeys(["cmpi", "cmpf"], _comparison),
    **dict.fromkeys(["splat", "broadcast"], _typed(_filled)),
    **dict.fromkeys(["reshape", "unsplat"], _typed(lambda x, shape, dtype: x.reshape(shape)[()])),
    **dict.fromkeys(["extf", "truncf"], _typed(lambda x, shape, dtype: x.astype(dtype))),
    **dict.fromkeys(["extsi", "sitofp"], _typed(lambda x, shape, dtype: _signed(x).astype(dtype))),
    **dict.fromkeys(["extui", "uitofp"], _typed(lambda x, shape, dtype: unsigned(x).astype(dtype))),
    "trunci": _typed(lambda x, shape, dtype: _wrapped(x, dtype)),
    "bitcast": _typed(lambda x, shape, dtype: x.view(dtype)),
    "fptosi": _typed(lambda x, shape, dtype: _to_integer(x, dtype)[()]),
    "fptoui": _typed(lambda x, shape, dtype: _to_integer(x, np.dtype(f"u{dtype.itemsize}")).view(dtype)[()]),
    "fp_to_fp": lambda op: _typed(lambda x, _, dtype: _to_float(x, dtype, "rounding = rtz" in op.text))(op),
    "expand_dims": _typed(lambda x, shape, dtype: x.reshape(shape)),
    "make_range": lambda op: np.arange(int(op.attribute("start")), int(op.attribute("end")), dtype=np.int32).view,
    "trans": lambda op: operator.methodcaller("transpose", _numbers(r"array<i32: ([^>]*)>", op)),
    "gather": lambda op: lambda x, index: np.take_along_axis(x, index, int(op.attribute("axis"))),
    "clampf": _clamp,
    "dot": _dot,
    "histogram": _histogram,
    "addptr": _advance,
    "extern_elementwise": lambda op: libdevice.function_of(op.attribute("symbol"), op.types[-1].dtype),
}


def function_of(operation: Operation) -> Function:
    name = operation.name.partition(".")[2]
    if name in _ON_BITS and operation.types[-1].dtype == bool:
        return _ON_BITS[name]
    if name in _PLAIN:
        return _PLAIN[name]
    if name in _MADE:
        return _MADE[name](operation)
    raise NotImplementedError(f"it lacks {operation.name}")
