"""Other tapes that a right kernel may follow, where the reference overflows or makes a NaN that means nothing."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from opsieve.case import Array
from opsieve.reference.traced.kinds import UNDEFINING, Kind
from opsieve.reference.traced.rounding import SQUARED, Values
from opsieve.reference.traced.tape import Slot, Step, Tape

_IN_PARTS = (Kind.SUM, Kind.BLEND, Kind.DOT, Kind.PRODUCT, Kind.DIVIDE)
_RESCALED = 16  # how much larger a partial sum may be in a kernel that applies a scale later than the reference
_MOST_ALONE = 12


class Reach(NamedTuple):
    """Of a step that may overflow."""

    sizes: Array  # the greatest magnitudes on the way to its result
    most: float  # past this it overflows
    risky: float  # and past this, another order of steps may


Reaches = Mapping[int, Reach]  # by step


def variants(tape: Tape, reaches: Reaches, makes_nan: bool, singly: bool) -> Iterator[Tape]:
    """Of a kernel that never overflows, and of one that does where a result is too large.

    With `singly`, also of those that overflow in one step and avoid it in the others.
    """
    if makes_nan:
        yield _avoiding(tape)
    past = tuple(place for place, reach in reaches.items() if reach.sizes.max() > reach.most)
    alone = [(place,) for place in past[:_MOST_ALONE]] * singly
    for chosen in filter(None, dict.fromkeys([past, *alone])):
        yield _avoiding(_changed(tape, {place: partial(_overflowed, reaches[place].most, 0, 0) for place in chosen}))


def spoiled(tape: Tape, reaches: Reaches) -> Iterator[Tape]:
    """Of kernels that overflow on the way to a result wherever they can: one upward, and one downward."""
    near = {place: reach for place, reach in reaches.items() if reach.sizes.max() > reach.most / _RESCALED}
    summing = [place for place in near if tape.steps[place].kind in _IN_PARTS]
    # Once an earlier sum has overflowed, a later one may be far from doing so.
    for chosen in dict.fromkeys([tuple(summing), _earliest(tape, summing)]) if summing else ():
        for sign in (1, -1):
            changes = {k: partial(_overflowed, x.most, x.sizes * (k in chosen), sign) for k, x in near.items()}
            yield _avoiding(_changed(tape, changes))


def _earliest(tape: Tape, places: Collection[int]) -> tuple[int, ...]:
    """Those of these steps that come of no other among them."""
    reached, earliest = set[Slot](), []
    for place, step in enumerate(tape.steps):
        is_reached = not reached.isdisjoint(step.inputs)
        earliest += [place] * (place in places and not is_reached)
        reached.update(step.outputs if is_reached or place in places else ())
    return tuple(earliest)


def marked(tape: Tape, reaches: Reaches, others: Mapping[int, Array]) -> Tape:
    """With NaN wherever another order of steps may overflow, and in the `others` that `fragile` gave."""
    past = {place: reach.sizes > reach.risky for place, reach in reaches.items()}
    past |= {place: mask | past.get(place, False) for place, mask in others.items()}
    steps = [replace(x, function=partial(_multiplying, x)) if is_masking_a_gradient(x) else x for x in tape.steps]
    return _changed(replace(tape, steps=steps), {place: partial(_lost, mask) for place, mask in past.items()})


def is_masking_a_gradient(step: Step) -> bool:
    return step.is_backward and step.name in ("where", "masked_fill", "tril", "triu")


def _multiplying(step: Step, *args: Any) -> Tensor:
    """A backward kernel may multiply by a mask, where torch picks by it."""
    output: Tensor = step.function(*args)
    for x in args:
        if isinstance(x, Tensor) and x.is_floating_point():
            output.masked_fill_((output == 0) & ~x.isfinite(), np.nan)
    return output


def fragile(step: Step, values: Values, output: Tensor, has_chain: bool) -> Any:
    """Where a product may be NaN in a right kernel. `has_chain` says that the tape has other products."""
    mask = np.isinf(output.numpy())  # multiplied out, it may add opposite infinities
    padded = step.inputs[step.name != "convolution_weight" :] if step.name.startswith("convolution") else ()
    if not all(values[slot].isfinite().all() for slot in padded):  # a weight may meet the padding
        return mask | True
    for own in step.inputs if has_chain and step.kind != Kind.DIVIDE else ():
        if (is_large := abs(values[own].numpy()) > SQUARED).any():  # (q k) v may be computed as q (k v)
            ones = {slot: torch.ones_like(values[slot]) for slot in step.inputs}
            mask = mask | (step.call(ones | {own: torch.tensor(is_large).double()}) != 0).numpy()
    return mask


def _lost(mask: Array, value: Array) -> Array:
    return np.where(mask, np.nan, value)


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


def _avoided(step: Step, *args: Any, **kwargs: Any) -> Tensor:
    output: Tensor = step.function(*args, **kwargs)
    if (is_nan := np.isnan(value := output.numpy())).any():
        is_void, instead = void(step, *args)
        np.copyto(value, instead, where=is_nan & is_void)
    return output


def void(step: Step, a: Any, b: Any, *rest: Any) -> tuple[Any, Any]:
    """Where a kernel may avoid a NaN of this step, and what it has there instead.

    It skips what is masked and the terms with a factor of zero. It gives zero for 0 / 0, and so for a row all masked.
    """
    p, q = (x.numpy() if isinstance(x, Tensor) else np.array(x) for x in (a, b))
    if step.kind == Kind.DOT:

        def product(left: Array, right: Array) -> Any:
            return step.function(torch.from_numpy(left * 1.0), torch.from_numpy(right * 1.0), *rest).numpy()

        meets = product(~np.isfinite(p), q != 0) + product(p != 0, ~np.isfinite(q))
        return meets == 0, product(np.where(np.isfinite(p), p, 0), np.where(np.isfinite(q), q, 0))
    if step.kind == Kind.MULTIPLY:
        return (p == 0) | (q == 0), 0.0
    if step.kind == Kind.DIVIDE and step.is_backward:  # a gradient of zero times a slope that is no number
        return p == 0, 0.0
    instead = -np.inf if step.kind == Kind.ADD else 0.0
    return _is_masking(p) | _is_masking(q) if step.name == "add" else (p == q) & (p == instead), instead


def _is_masking(term: Array) -> Any:
    """Where it is -inf, if it is a mask that holds only that and zero."""
    return (term == -np.inf) & ((term == 0) | (term == -np.inf)).all()
