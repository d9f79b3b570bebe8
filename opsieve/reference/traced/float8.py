"""A conversion to float8 on a tape. It is part of what a reference means, so it is a step and not a rounding error."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from opsieve.case import Array
from opsieve.reference.context import Rules
from opsieve.reference.traced.rounding import Values
from opsieve.reference.traced.tape import Step, Tape
from opsieve.reference.traced.tipping import Radii

STEP = "to_float8"
_OVERFLOWS = 464  # what is larger does not round to a float8_e4m3fn


def quantized(x: Tensor, dtype: torch.dtype, saturate: bool | None = None) -> Tensor:
    x, is_e4m3 = x.detach(), dtype == torch.float8_e4m3fn
    held = x.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max) if saturate or is_e4m3 else x
    result = held.float().to(dtype).double()
    return result.masked_fill(x.abs() > _OVERFLOWS, torch.nan) if is_e4m3 and saturate is False else result


def by_convention(tape: Tape, rules: Rules) -> Tape:
    if rules.saturate is None:
        return tape
    steps = [replace(x, kwargs={"saturate": rules.saturate}) if x.name == STEP else x for x in tape.steps]
    return replace(tape, steps=steps)


def may_be_nan(step: Step, values: Values, radii: Radii) -> Array:
    """Where a kernel that has not declared that it saturates may give NaN."""
    size = abs(values[step.inputs[0]].numpy()) + radii.get(step.inputs[0], 0)
    return np.asarray((size > _OVERFLOWS) & (step.args[1] == torch.float8_e4m3fn and not step.kwargs.get("saturate")))
