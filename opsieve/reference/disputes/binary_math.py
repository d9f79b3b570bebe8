from collections.abc import Callable
from typing import Any

import numpy as np

from opsieve.reference.bounds.real import Real, real
from opsieve.reference.disputes.elementwise import nan_where
from opsieve.reference.disputes.table import Answers, Dispute, listed
from opsieve.reference.dtypes import FLOAT32, FLOAT64, Operand, finfo, is_float
from opsieve.reference.expected import Exact, expect
from opsieve.reference.op import Op
from opsieve.reference.sampler import Args

_SHORTCUTS: dict[float, Callable[[Real], Real]] = {
    0.5: Real.sqrt,
    -0.5: lambda x: 1 / x.sqrt().or_stored(),
    3: lambda x: (x * x).or_stored() * x,
    -2: lambda x: 1 / (x * x).or_stored(),
}


def _by_shortcut(op: Op, args: Args, expected: Answers) -> Answers | None:
    dtype, exponent = expected[0].value.dtype, args["exponent"]
    if isinstance(exponent, np.ndarray) or exponent not in _SHORTCUTS or not is_float(dtype):
        return None
    return [expect(_SHORTCUTS[exponent](real(args["input"], dtype)).with_signed_zero())]


def _is_signalling(operand: Operand) -> Any:
    if not isinstance(operand, np.ndarray) or not is_float(operand.dtype):
        return False
    quiet_bit = 1 << (finfo(operand.dtype).nmant - 1)
    return (operand != operand) & (operand.view(f"u{operand.itemsize}") & quiet_bit == 0)


def _nan_if_signalling(op: Op, args: Args, expected: Answers) -> Answers:
    return [nan_where(_is_signalling(args["input"]) | _is_signalling(args["exponent"]), expected[0].value)]


def _other_sign(op: Op, args: Args, expected: Answers) -> Answers | None:
    value, other = expected[0].value, np.asarray(args["other"])
    if other.dtype == value.dtype and other.dtype in (FLOAT32, FLOAT64):
        return None
    return [Exact(np.where(other != other, -value, value))]


listed(
    Dispute(
        "powers by shortcut",
        ["pow"],
        "For the scalar exponents 0.5, -0.5, 3 and -2, torch takes a square root or multiplies, in steps that may "
        "have 16 bits. So -inf ** 0.5 is NaN, and a square may overflow. Those formulas' answers pass.",
        _by_shortcut,
    ),
    Dispute(
        "powers of a signalling NaN",
        ["pow"],
        "NaN ** 0 and 1 ** NaN are 1, but the C library that torch calls outside its vector loop gives NaN if "
        "the NaN is a signalling one. NaN passes there.",
        _nan_if_signalling,
    ),
    Dispute(
        "sign of a converted NaN",
        ["copysign"],
        "Converting a NaN to another format may lose its sign, as torch's conversion to bfloat16 does. Where the "
        "sign comes from a NaN that is converted or has 16 bits, either sign passes.",
        _other_sign,
    ),
)
