"""What a derivative cannot tell: how far a step may bend or jump while its operands move within their radii."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from opsieve.case import Array
from opsieve.reference.traced.kinds import Kind
from opsieve.reference.traced.rounding import Values
from opsieve.reference.traced.tape import Slot, Step

_GREATEST = np.finfo(np.float64).max

Radii = Mapping[Slot, Array]  # of the operands that have any


def _at(step: Step, values: Values, moved: Mapping[Slot, Array]) -> Array:
    made = step.call({**values, **{slot: torch.from_numpy(np.asarray(x)) for slot, x in moved.items()}})
    result: Array = (made if isinstance(made, torch.Tensor) else made[0]).numpy()
    return result


def bend(step: Step, values: Values, radii: Radii, value: Array) -> Array:
    """The second difference along each operand. It is infinite where a pole or the end of a domain is within reach."""
    total = np.zeros(value.shape)
    if step.kind == Kind.MULTIPLY:
        for slot, other in zip(step.inputs, step.inputs[::-1], strict=True) if len(step.inputs) == 2 else ():
            if slot in radii:
                if (is_infinite := np.isinf(values[other].numpy())).any():
                    may_vanish = (radii[slot] >= abs(values[slot].numpy())) & (radii[slot] > 0)
                    total += np.where(may_vanish & is_infinite, np.inf, 0)
                if other in radii:
                    total += np.fmin(np.fmax(radii[slot] * radii[other] / 2, 0), _GREATEST)
        return total
    for slot, radius in radii.items():
        x = values[slot].numpy()
        if step.name in ("sin", "cos"):  # a whole period would hide from a difference
            total += np.fmin(radius * radius / 2, 2)
        elif step.kind != Kind.DIVIDE or slot is step.args[1]:
            ends = _at(step, values, {slot: x + radius}) + _at(step, values, {slot: x - radius})
            second = np.where(np.isfinite(value), abs(ends - 2 * value), 0)
            total += np.where(second > abs(value) * 2.0**-50, second, np.where(second == second, 0, np.inf))
            if step.kind == Kind.DIVIDE or step.name == "tan":
                gap = abs(x) if step.kind == Kind.DIVIDE else abs(np.cos(x))
                total += np.where((radius >= gap) & (radius > 0), np.inf, 0)
    return total


def jump(step: Step, values: Values, radii: Radii, value: Array) -> tuple[Array, Array]:
    """The least and the greatest result of a function that is monotone in each operand."""
    low = high = value
    for slot, radius in radii.items():
        for end in (values[slot].numpy() - radius, values[slot].numpy() + radius):
            result = _at(step, values, {slot: end})
            low, high = np.minimum(low, result), np.maximum(high, result)
    return low, high


def doubtful_comparison(step: Step, values: Values, radii: Radii, dtype: torch.dtype) -> Array:
    """`dtype` is that of the first operand, which a Python number may be rounded to."""
    a, b = (np.asarray(values[x].numpy() if type(x) is Slot else x, np.float64) for x in step.args[:2])
    reach = sum((radii[slot] for slot in step.inputs if slot in radii), np.zeros(()))
    if type(step.args[1]) is not Slot and dtype.is_floating_point:
        reach = reach + np.nan_to_num(abs(torch.from_numpy(b).to(dtype).double().numpy() - b))
    return np.asarray((reach > 0) & ((abs(a - b) <= reach) | (reach == np.inf)))


class Ranking(NamedTuple):
    """The positions that a sort or a maximum may give. Elements that may come in any order form a group."""

    exact: Array
    first: Array  # the least that may be given in each place
    last: Array
    dim: int = 0
    groups: Array | None = None  # by position in the source, with `dim` last
    wanted: Array | None = None  # by place in the result, the same

    def admits(self, got: Array) -> Array:
        """Where a position is from the right group, and comes only once in its row."""
        assert self.groups is not None and self.wanted is not None
        rows = np.moveaxis(got.reshape(np.moveaxis(self.wanted, -1, self.dim).shape), self.dim, -1).astype(np.int64)
        places = rows.clip(0, self.groups.shape[-1] - 1)
        numbers = places + np.arange(0, self.groups.size, self.groups.shape[-1]).reshape(*rows.shape[:-1], 1)
        is_right = (places == rows) & (self.groups.ravel()[numbers] == self.wanted)
        is_right &= np.bincount(numbers.ravel())[numbers] == 1
        return np.asarray(np.moveaxis(is_right, -1, self.dim).reshape(got.shape))

    def candidates(self, place: int) -> list[int]:
        """For one place of the result, counted in row-major order."""
        assert self.groups is not None and self.wanted is not None
        group = np.moveaxis(self.wanted, -1, self.dim).flat[place]
        return [int(n) for n in np.nonzero(self.groups == group)[-1]]


def ranking(step: Step, values: Values, radii: Radii, exact: Array) -> Ranking:
    """An unstable sort may break ties in any way."""
    source, name = step.inputs[0], step.name
    x = values[source].numpy().astype(np.float64)
    radius = np.broadcast_to(radii.get(source, 0.0), x.shape)
    options = dict(zip(("k", "dim", "largest", "sorted")[name != "topk" :], step.args[1:], strict=False))
    dim = options.get("dim", step.kwargs.get("dim", None if name.startswith("arg") else -1))
    if name not in ("max", "min", "argmax", "argmin", "sort", "topk"):
        is_open = radius.any() or np.isnan(x).any() or name in ("median", "kthvalue")
        return Ranking(exact, *((np.zeros_like(exact), np.full_like(exact, x.size - 1)) if is_open else (exact, exact)))
    if dim is None or not x.ndim:
        x, radius, dim = x.reshape(-1), radius.reshape(-1), 0
    is_falling = name.endswith("max") or options.get("largest", step.kwargs.get("descending", name == "topk"))
    is_falling = is_falling and not name.endswith("min")
    x, radius = (
        np.moveaxis(np.where(x == x, x, np.inf) * (-1 if is_falling else 1), dim, -1),
        np.moveaxis(radius, dim, -1),
    )
    order = np.argsort(x, -1, kind="stable")
    x, radius = np.take_along_axis(x, order, -1), np.take_along_axis(radius, order, -1)
    low, high = np.where(radius < np.inf, x - radius, -np.inf), np.where(radius < np.inf, x + radius, np.inf)
    reached = np.maximum.accumulate(high, -1)[..., :-1]
    reaching = np.minimum.accumulate(low[..., ::-1], -1)[..., ::-1][..., 1:]
    is_stable = name != "topk" and (name != "sort" or step.kwargs.get("stable"))
    crossed = reached > reaching if is_stable else reached >= reaching  # between two neighbours
    starts = np.concatenate([np.ones((*x.shape[:-1], 1), bool), ~(crossed | (not options.get("sorted", True)))], -1)
    group, count = np.cumsum(starts).reshape(x.shape) - 1, x.shape[-1] if name == "sort" else options.get("k", 1)
    ends = (pick.reduceat(order.ravel(), np.flatnonzero(starts))[group] for pick in (np.minimum, np.maximum))
    first, last = (np.moveaxis(end[..., :count], -1, dim).reshape(exact.shape) for end in ends)
    first, last = np.where(first < last, first, exact), np.where(first < last, last, exact)
    if np.array_equal(first, last) or radius.max() == np.inf:
        return Ranking(exact, first, last)
    return Ranking(exact, first, last, dim, np.take_along_axis(group, np.argsort(order, -1), -1), group[..., :count])


def misplaced(step: Step, values: Values, others: list[Values]) -> Array | bool:
    """Where a gather or a scatter may give something else. `others` have indices that rounding could have led to."""
    source = values[step.inputs[0]]
    if step.kind == Kind.GATHER:
        numbered = {step.inputs[0]: torch.arange(source.numel()).view(source.shape)}
        picked = step.call({**values, **numbered})
        return np.any([(step.call({**other, **numbered}) != picked).numpy() for other in others], 0)  # type: ignore[no-any-return]
    if step.name.startswith("scatter"):
        index, dim = values[step.inputs[1]], step.args[1]
        rows = torch.stack([other[step.inputs[1]] != index for other in others]).any(0).any(dim, True)
        if all(n in (1, extent) for n, extent in zip(rows.shape, source.shape, strict=True)):
            return rows.numpy()
    return True


def collisions(step: Step, values: Values) -> Array | bool:
    """Where a scatter writes more than once, so that any of the writes may win."""
    target, written = values[step.inputs[0]], step.args[-1 if step.name != "index_put" else 2]
    if type(written) is not Slot or values[written].numel() < 2:
        return False
    adding: Any = {"scatter": torch.scatter_add, "index_copy": torch.index_add}.get(step.name)
    args = [[None if x is None else values[x] for x in a] if type(a) is list else a for a in step.args]
    counted = {step.inputs[0]: torch.zeros(target.shape), written: torch.ones(values[written].shape)}
    args = [(counted.get(a, values[a])) if type(a) is Slot else a for a in args]
    hits = adding(*args) if adding else torch.ops.aten.index_put(*args[:3], True)
    result: Array = (hits > 1).numpy()
    return result
