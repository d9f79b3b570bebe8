"""Gives a call a backward pass: which tensors require a gradient, and an incoming gradient for its outputs."""

import contextlib
from collections.abc import Collection, Sequence

import numpy as np

from opsieve.case import Call, DType, Shape, Tensor
from opsieve.case.dtypes import is_float
from opsieve.errors import Invalid, require
from opsieve.fuzz.generate.draws import Draws, WeightedChoice
from opsieve.fuzz.generate.generator import Generator
from opsieve.reference import large
from opsieve.reference.gradients.calls import float_tensors, with_backward

_ALL = WeightedChoice((True, 3), (False, 2))  # whether every tensor requires a gradient
_ABSENT = WeightedChoice((False, 2), (True, 1))
_KIND = WeightedChoice(("any", 6), ("after a sum", 1), ("zero in places", 1))


def with_gradients(draws: Draws, values: Draws, g: Generator, call: Call, among: Collection[str]) -> Call:
    """`draws` decide what a compile depends on. Raises Invalid if the call has no gradient by these arguments."""
    from opsieve.reference.gradients.reference import output_forms

    names = [name for name, x in call.leaves() if name in among and isinstance(x, Tensor) and is_float(x.dtype)]
    require(bool(names := list(dict.fromkeys(names))), "no float tensor may require a gradient")
    require(not large.is_large(call), "it is too large")
    some = names if _ALL(draws) else [name for name in names if g.flag()] or [g.choice(names)]
    try:
        forms = output_forms(call, some)
    except Invalid:  # some arguments have no gradient, as a running mean has none
        if not (some := _differentiable(call, some) or _differentiable(call, names)):
            raise
        forms = output_forms(call, some)
    kept = g.choice([place for place, form in enumerate(forms) if form])
    used = [form if place == kept or not _ABSENT(draws) else None for place, form in enumerate(forms)]
    call = with_backward(call, some, [form and _incoming(draws, values, g, *form) for form in used])
    require(not large.is_large(call), "it is too large")
    return call


def _differentiable(call: Call, names: Sequence[str]) -> list[str]:
    from opsieve.reference.gradients.reference import output_forms

    found = []
    for name in names:
        with contextlib.suppress(Invalid):
            found += [name] * bool(float_tensors(call, [name]) and output_forms(call, [name]))
    return found


def _incoming(draws: Draws, values: Draws, g: Generator, shape: Shape, dtype: DType) -> Tensor:
    kind = _KIND(draws)
    if kind == "after a sum":
        one = g.tensor((), dtype)
        return Tensor(one.storage, shape, (0,) * len(shape), one.offset)
    if kind == "any":
        return g.tensor(shape, dtype)
    # Whole rows are zero where a loss leaves out the padding, and single elements after a relu.
    places = shape[: values.integer(min(len(shape), 1), len(shape))]
    is_zero = np.random.default_rng(values.integer(0, 2**32)).random(places) < 0.5
    (array := np.array(g.tensor(shape, dtype).array))[is_zero] = 0
    return g.holding(array)
