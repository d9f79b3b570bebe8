"""Other tapes that a right kernel may follow, where the reference overflows or makes a NaN that means nothing."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from opsieve.case import Array
from opsieve.reference.traced.kinds import PRODUCTS, UNDEFINING, Kind
from opsieve.reference.traced.rounding import SQUARED, Arithmetic, Values
from opsieve.reference.traced.tape import Slot, Step, Tape

_IN_PARTS = (Kind.SUM, Kind.BLEND, Kind.DOT, Kind.PRODUCT, Kind.DIVIDE)
_RESCALED = 16  # how much larger a partial sum may be in a kernel that applies a scale later than the reference

Reaches = Mapping[int, Array]  # by step that may overflow, the greatest magnitudes on the way to its result


def variants(tape: Tape, arithmetic: Arithmetic, reaches: Reaches, makes_nan: bool) -> Iterator[Tape]:
    """Of a kernel that never overflows, and of one that does where a result is too large."""
    most = {place: _limits(tape, arithmetic, place)[0] for place in reaches}
    if makes_nan:
        yield _avoiding(tape)
    if past := [place for place, reach in reaches.items() if reach.max() > most[place]]:
        yield _avoiding(_changed(tape, {place: partial(_overflowed, most[place], 0, 0) for place in past}))


def spoiled(tape: Tape, arithmetic: Arithmetic, reaches: Reaches) -> Iterator[Tape]:
    """Of kernels that overflow on the way to a result wherever they can: one upward, and one downward."""
    most = {place: _limits(tape, arithmetic, place)[0] for place in reaches}
    near = {place: reach for place, reach in reaches.items() if reach.max() > most[place] / _RESCALED}
    summing = [place for place in near if tape.steps[place].kind in _IN_PARTS]
    # Once an earlier sum has overflowed, a later one may be far from doing so.
    for chosen in dict.fromkeys([tuple(summing), _earliest(tape, summing)]) if summing else ():
        for sign in (1, -1):
            changes = {k: partial(_overflowed, most[k], reach * (k in chosen), sign) for k, reach in near.items()}
            yield _avoiding(_changed(tape, changes))


def _earliest(tape: Tape, places: Collection[int]) -> tuple[int, ...]:
    """Those of these steps that come of no other among them."""
    reached, earliest = set[Slot](), []
    for place, step in enumerate(tape.steps):
        is_reached = not reached.isdisjoint(step.inputs)
        earliest += [place] * (place in places and not is_reached)
        reached.update(step.outputs if is_reached or place in places else ())
    return tuple(earliest)


def marked(tape: Tape, arithmetic: Arithmetic, reaches: Reaches, others: Mapping[int, Array]) -> Tape:
    """With NaN wherever another order of steps may overflow, and in the `others` that `fragile` gave."""
    past = {place: reach > _limits(tape, arithmetic, place)[1] for place, reach in reaches.items()}
    past |= {place: mask | past.get(place, False) for place, mask in others.items()}
    return _changed(tape, {place: partial(_lost, mask) for place, mask in past.items()})


def fragile(step: Step, values: Values, output: Tensor, has_chain: bool) -> Any:
    """Where a product may be NaN in a right kernel. `has_chain` says that the tape has other products."""
    if step.kind not in PRODUCTS:
        return False
    mask = np.isinf(output.numpy())  # multiplied out, it may add opposite infinities
    if step.name == "convolution" and not values[step.inputs[1]].isfinite().all():  # a weight may meet the padding
        return mask | True
    for own in step.inputs if has_chain and step.kind != Kind.DIVIDE else ():
        if (is_large := abs(values[own].numpy()) > SQUARED).any():  # (q k) v may be computed as q (k v)
            ones = {slot: torch.ones_like(values[slot]) for slot in step.inputs}
            mask = mask | (step.call(ones | {own: torch.tensor(is_large).double()}) != 0).numpy()
    return mask


def _lost(mask: Array, value: Array) -> Array:
    return np.where(mask, np.nan, value)


def _limits(tape: Tape, arithmetic: Arithmetic, place: int) -> tuple[float, float]:
    step = tape.steps[place]
    return arithmetic.limits(step, tape.forms[step.outputs[0]].dtype)


def _overflowed(most: float, reach: Any, sign: int, value: Array) -> Array:
    """`reach` is the sum of the terms' magnitudes, from which follows that of the terms with this sign."""
    signed = (reach + sign * value) / 2 + reach * 2.0**-50  # float64 loses the lesser terms
    is_spoiled = (reach >= abs(value)) & (signed > most / _RESCALED)
    return np.where(is_spoiled, np.copysign(np.inf, sign), np.where(abs(value) > most, value * np.inf, value))


def _changed(tape: Tape, changes: Mapping[int, Callable[[Array], Array]]) -> Tape:
    def run(place: int, *args: Any, **kwargs: Any) -> Tensor:
        output: Tensor = tape.steps[place].function(*args, **kwargs)
        output.numpy()[...] = changes[place](output.numpy())
        return output

    steps = [replace(x, function=partial(run, k)) if k in changes else x for k, x in enumerate(tape.steps)]
    return replace(tape, steps=steps)


def _avoiding(tape: Tape) -> Tape:
    steps = [replace(x, function=partial(_avoided, x)) if x.kind in UNDEFINING else x for x in tape.steps]
    return replace(tape, steps=steps)


def _avoided(step: Step, a: Any, b: Any, *rest: Any, **kwargs: Any) -> Tensor:
    """Skips what is masked and the terms with a factor of zero. Gives zero for 0 / 0, and so for a row all masked."""
    output: Tensor = step.function(a, b, *rest, **kwargs)
    if not (is_nan := output.isnan()).any():
        return output
    p, q = torch.as_tensor(a), torch.as_tensor(b)
    instead: Any = -np.inf if step.kind == Kind.ADD else 0.0
    if step.kind == Kind.DOT:
        meets = [step.function((~p.isfinite()).double(), (q != 0).double(), *rest)]
        meets.append(step.function((p != 0).double(), (~q.isfinite()).double(), *rest))
        is_void, instead = sum(meets) == 0, step.function(p.nan_to_num(0, 0, 0), q.nan_to_num(0, 0, 0), *rest)
    elif step.kind == Kind.MULTIPLY:
        is_void = (p == 0) | (q == 0)
    elif step.name == "add":
        is_void = _is_masking(p) | _is_masking(q)
    else:
        is_void = (p == q) & (p == instead)
    return output.copy_(torch.where(is_nan & is_void, instead, output))


def _is_masking(term: Tensor) -> Tensor:
    """Where it is -inf, if it is a mask that holds only that and zero."""
    return (term == -np.inf) & ((term == 0) | (term == -np.inf)).all()
