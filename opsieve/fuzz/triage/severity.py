"""How much harm a failure does. docs/findings.md gives the rule."""

import numpy as np

from opsieve.case import Call, Case, Tensor
from opsieve.case.dtypes import FLOAT64, Array, cast, finfo, is_float
from opsieve.corpus.causes import Severity
from opsieve.fuzz.judge.measure import EXTREME
from opsieve.fuzz.judge.verdict import Failure, Nature
from opsieve.reference import ops


def severity(case: Case, failure: Failure) -> Severity:
    nature = failure.wrong.nature if failure.wrong and failure.kind == "value" else Nature.GROSS
    if nature == Nature.ROUNDING:
        return Severity.INEXACT
    if nature in (Nature.ZERO_SIGN, Nature.SPECIAL) or failure.is_refusal or failure.kind == "missed-error":
        return Severity.EDGE
    return Severity.WRONG if is_ordinary(case) else Severity.EDGE


def is_ordinary(case: Case) -> bool:
    """Whether it has no empty tensor, NaN, infinity, negative zero, subnormal or extreme magnitude."""
    return all(map(_is_ordinary, case.calls))


def _is_ordinary(call: Call) -> bool:
    op = ops.named(call.op)
    for name, leaf in call.leaves():
        if isinstance(leaf, Tensor):
            is_index = name in op.auxiliary and not is_float(leaf.dtype)
            if not leaf.size or not (is_index or name == "out" or _are_ordinary(leaf.values)):
                return False
        is_number = name in op.scalars and name != "eps" and isinstance(leaf, int | float)  # eps is meant to be tiny
        if is_number and not _are_ordinary(np.array(leaf, FLOAT64)):
            return False
    return True


@np.errstate(all="ignore")
def _are_ordinary(values: Array) -> bool:
    least, most = 1 / EXTREME, EXTREME
    if is_float(values.dtype):  # the range of float16 is narrower still
        info = finfo(values.dtype)
        least, most = max(least, float(info.smallest_normal)), min(most, float(info.max) / 2)
    wide = cast(values, FLOAT64)
    return bool(np.where(wide == 0, ~np.signbit(wide), (least <= abs(wide)) & (abs(wide) <= most)).all())
