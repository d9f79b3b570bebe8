"""Runs a tape several times side by side: once exactly, and otherwise with random errors of the size that each step
may have. How far the runs lie apart is then an estimate of every element's error at once."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from opsieve.case import Array
from opsieve.reference.traced import float8, tipping
from opsieve.reference.traced.kinds import PRODUCTS, UNDEFINING, Kind
from opsieve.reference.traced.rounding import ROUNDING, Arithmetic, Local, is_small_whole
from opsieve.reference.traced.tape import Slot, Step, Tape
from opsieve.reference.traced.variants import Reach, fragile, void

RADIUS = 2.5  # times the furthest that any run strayed

_BENDING = (Kind.MULTIPLY, Kind.DIVIDE, Kind.FUNCTION, Kind.SELECT, Kind.RANK)
_PLACING = (Kind.MOVE, Kind.SCATTER, Kind.SELECT)
_DISTRIBUTING = (Kind.ADD, Kind.MULTIPLY, Kind.CAST, Kind.VIEW)
_ROUNDING_OFF = ("round", "floor", "ceil", "trunc")
_KEEPING_WHOLE = (Kind.VIEW, Kind.WRITE, Kind.MOVE, Kind.CAST, Kind.SELECT, Kind.ADD)
_KEEPING_ORDER = ("cast", "_to_copy", "clone", "alias", "view", "squeeze", "unsqueeze")
_SIZE = 2**16 + 1
# Fixed, so that a verdict is the same on every run. No two sizes are alike, so that errors hardly ever cancel.
_DRAWN = np.random.Generator(np.random.PCG64(0)).uniform(-0.5, 0.5, 2 * _SIZE)
_SHARES = _DRAWN + np.copysign(0.5, _DRAWN)


class Noise:
    """`runs[0]` is the exact run. Of a discrete value in doubt, `runs[1]` has the least and `runs[2]` the most."""

    def __init__(self, tape: Tape, arithmetic: Arithmetic, count: int) -> None:
        self.tape, self._arithmetic, self._drawn = tape, arithmetic, 0
        first = tape.start()
        self.runs = [first, *(tape.start() if tape.writes else dict(first) for _ in range(count))]
        self.errors: dict[int, Array] = {}  # by step, with what it may bend or jump
        self.reaches: dict[int, Reach] = {}  # by step
        self.fragile: dict[int, Array] = {}  # by step, where another order of steps may give NaN
        self.masked: dict[int, Array] = {}  # by step, where multiplying by a mask gives NaN, and never an infinity
        self.rankings: dict[Slot, tipping.Ranking] = {}
        self.doubts: dict[int, tuple[Array, Array, Array]] = {}  # by step, a discrete result with its least and most
        self.has_diverged = False  # whether rounding can change a shape, or lead to an index out of range
        self.reads: list[tuple[int, Any]] = []  # other values that Python may be handed, each with its step
        self.makes_nan, self._has_chain = False, sum(step.kind in PRODUCTS for step in tape.steps) > 1
        self._additions: dict[Slot, int] = {}  # in the longest chain that led to a value
        self._computed: set[int] = set()  # the memories that hold more than moved inputs
        self._rounded: set[int] = set()  # those that hold what `round` or its kin gave, moved, clamped or shifted
        self._exact = {memory(x): True for x in first.values()}
        for place, step in enumerate(tape.steps):
            try:
                self._take(place, step)
            except (RuntimeError, IndexError):
                self.has_diverged = True
                return
            for slot in [slot for slot in {*step.inputs, *step.outputs} if tape.last_uses.get(slot, 0) <= place]:
                for run in self.runs:
                    del run[slot]

    def is_exact(self, slot: Slot) -> bool:
        """Whether no order of the steps that led to it rounds anything."""
        return self._exact.get(memory(self.runs[0][slot]), False)

    def is_computed(self, slot: Slot) -> bool:
        return memory(self.runs[0][slot]) in self._computed

    def spread(self, slot: Slot) -> Array:
        """The furthest that any run lies from the exact one. It is infinite where only some runs are finite."""
        exact = np.asarray(self.runs[0][slot].numpy(), np.float64)
        furthest, gap = np.zeros(exact.shape), np.empty(exact.shape)
        for other in (run[slot].numpy() for run in self.runs[1:]):
            np.abs(np.subtract(other, exact, gap), gap)
            if not gap.max(initial=0) < np.inf:
                gap[gap != gap] = np.inf
                gap[(other == exact) | ((other != other) & (exact != exact))] = 0
            np.maximum(furthest, gap, out=furthest)
        return furthest

    def _radii(self, step: Step, loosely: bool = False) -> dict[Slot, Array]:
        """With `loosely`, also of values that are exact in the reference's order of steps."""
        exact, other = self.runs[:2]
        moved = (
            s for s in dict.fromkeys(step.inputs) if exact[s] is not other[s] and (loosely or not self.is_exact(s))
        )
        radii = {slot: self.spread(slot) * (RADIUS if exact[slot].is_floating_point() else 1) for slot in moved}
        return {slot: radius for slot, radius in radii.items() if radius.any()}

    def _take(self, place: int, step: Step) -> None:
        tape, exact = self.tape, self.runs[0]
        if step.kind == Kind.READ:
            self._read(place, step)
            return
        made = tape.run(step, exact)
        is_exact = all(map(self.is_exact, step.inputs))
        is_shared = not tape.writes and all(exact[slot] is self.runs[1][slot] for slot in step.inputs)
        if step.kind == Kind.WRITE:
            self._exact[memory(made[0])] = is_exact
        is_float, is_whole = bool(step.outputs) and made[0].is_floating_point(), self._keeps_whole(step)
        local = self._local(place, step, made[0]) if is_float and step.kind in ROUNDING else None
        if local and is_whole:
            dtype = self._arithmetic.stored(tape.forms[step.outputs[0]].dtype)
            local = local._replace(error=np.where(is_small_whole(made[0].numpy(), dtype), 0, local.error))
        if step.kind in (Kind.COMPARE, Kind.JUMP) or (step.kind == Kind.CAST and not is_float):
            low, high = self._ends(step, made[0].numpy())
            others = [[x] for x in self._between(made[0], low, high)]
            if not is_float and not np.array_equal(low, high):
                self.doubts[place] = made[0].numpy().copy(), low, high
            if step.name == float8.STEP and (mask := float8.may_be_nan(step, exact, self._radii(step))).any():
                self.fragile[place] = mask
            if is_float:
                self.errors[place] = np.nan_to_num(np.maximum(high - made[0].numpy(), made[0].numpy() - low), nan=0)
            is_exact = is_exact and all(other[0] is made[0] or torch.equal(other[0], made[0]) for other in others[:2])
        else:
            is_rounded = local is not None
            others = [made if is_shared and not is_rounded else tape.run(step, run) for run in self.runs[1:]]
            if step.kind not in (Kind.VIEW, Kind.WRITE):
                is_exact &= self._stray(place, step, made, others, local, is_exact)
        if step.kind in _DISTRIBUTING and is_float:
            before = max([self._additions.get(slot, 0) for slot in step.inputs], default=0)
            self._additions[step.outputs[0]] = before + (step.kind == Kind.ADD)
        if step.name in _KEEPING_ORDER and step.inputs[0] in self.rankings:
            self.rankings[step.outputs[0]] = self.rankings[step.inputs[0]]
        if local or any(map(self.is_computed, step.inputs)):
            self._computed.update(map(memory, made))
        elif step.kind not in (Kind.VIEW, Kind.WRITE):
            self._computed.difference_update(map(memory, made))
        if is_whole or step.name in _ROUNDING_OFF:
            self._rounded.update(map(memory, made) if step.kind != Kind.WRITE else ())
        elif step.kind != Kind.VIEW:
            self._rounded.difference_update(map(memory, made))
        for run, outputs in zip(self.runs, [made, *others], strict=True):
            run.update(zip(step.outputs, outputs, strict=False))
        if step.kind not in (Kind.VIEW, Kind.WRITE):
            self._exact.update(dict.fromkeys(map(memory, made), is_exact))

    def _keeps_whole(self, step: Step) -> bool:
        """Whether it moves, clamps or adds numbers that were rounded off, which rounds nothing while they are small."""
        if not self._rounded or step.kind not in _KEEPING_WHOLE:
            return False
        others = [slot for slot in step.inputs if memory(self.runs[0][slot]) not in self._rounded]
        return len(others) < len(step.inputs) and all(
            self.is_exact(slot) or not self.tape.forms[slot].dtype.is_floating_point for slot in others
        )

    def _local(self, place: int, step: Step, output: Tensor) -> Local | None:
        dtype, arithmetic = self.tape.forms[step.outputs[0]].dtype, self._arithmetic
        if step.kind in (Kind.CAST, Kind.OPERAND) and step.inputs:
            source = self.tape.forms[step.inputs[0]].dtype
            if (
                step.kind == Kind.CAST
                and source.is_floating_point
                and (source == dtype or source.itemsize < dtype.itemsize)
            ):
                return None
        local = arithmetic.local(step, self.runs[0], output, dtype)
        if step.kind == Kind.OPERAND and (
            not local.error.any() or (self.is_exact(step.inputs[0]) and local.is_exact())
        ):
            return None
        reach = abs(output.numpy()) if local.reach is None else local.reach
        if not reach.max(initial=0) < (limits := arithmetic.limits(step, dtype))[1]:
            reach = np.where(np.isfinite(reach), reach, 0)  # a true infinity is no overflow
            self.reaches |= {place: Reach(reach, *limits)} if reach.max() >= limits[1] else {}
        if step.kind in PRODUCTS and (mask := fragile(step, self.runs[0], output, self._has_chain)).any():
            self.fragile[place] = mask
        if step.kind in UNDEFINING and not self.makes_nan and (is_nan := np.isnan(output.numpy())).any():
            self.makes_nan = bool((is_nan & void(step, *step.operands(self.runs[0]))[0]).any())
        if step.kind == Kind.ADD and len(step.inputs) == 2:
            # In another order, either operand goes through the additions that led to the other.
            terms = (abs(self.runs[0][slot].numpy()) for slot in step.inputs)
            counts = (self._additions.get(slot, 0) for slot in step.inputs[::-1])
            local = local._replace(
                error=sum(
                    (x * (n * arithmetic.work.sums.unit) for x, n in zip(terms, counts, strict=True) if n), local.error
                )
            )
        if step.kind in PRODUCTS and any(map(self.is_computed, step.inputs)):
            return local._replace(is_exact=lambda: False)  # multiplied out, it has terms that the reference lacks
        return local

    def _stray(
        self,
        place: int,
        step: Step,
        made: list[Tensor],
        others: list[list[Tensor]],
        local: Local | None,
        is_exact: bool,
    ) -> bool:
        """Gives the other runs their errors. Says whether the step is exact, given that its operands are."""
        exact, value = self.runs[0], made[0].numpy()
        error: Any = 0 if local is None else local.error
        if local and not error.max(initial=0) < np.inf:
            error = np.where(np.isfinite(value) & (error == error), error, 0)
        if step.kind in _PLACING and made[0].is_floating_point():
            slip = self._arithmetic.of_constants(step, value, self.tape.forms[step.outputs[0]].dtype)
            error, is_exact = error + slip, is_exact and not _any(slip)
        bends = step.kind in _BENDING and not self._keeps_whole(step)  # the runs have both ends of a whole number
        radii = self._radii(step, loosely=step.kind != Kind.RANK) if bends else {}
        if made[0].is_floating_point() and (floats := {s: r for s, r in radii.items() if exact[s].is_floating_point()}):
            error = error + tipping.bend(step, exact, floats, value)
        is_open, jumped = self._by_discrete_operands(step, made)
        if step.kind == Kind.SCATTER:
            is_open = is_open | tipping.collisions(step, exact)
        if _any(is_open):
            is_exact = False
            if made[0].is_floating_point():
                error = error + np.where(is_open, np.inf, 0)
            else:
                self._doubt(made, others, 0, is_open, *_limits(value))
        if has_error := _any(error):
            size = error if error.max() < np.inf else np.where(error < np.inf, error, np.nan)
            for number, outputs in enumerate(others):
                others[number] = outputs = [x.clone() for x in made] if outputs is made else outputs
                strayed = outputs[0].numpy()
                strayed += size * self._shares(value.shape)
        if has_error or _any(jumped):
            self.errors[place] = error + jumped if _any(jumped) else error
        if step.kind == Kind.RANK and step.outputs[-1] in self.tape.last_uses and made[-1].numel():
            ranking = self.rankings[step.outputs[-1]] = tipping.ranking(step, exact, radii, made[-1].numpy().copy())
            if not np.array_equal(ranking.first, ranking.last):
                is_exact, self.doubts[place] = False, ranking[:3]
            self._doubt(made, others, len(made) - 1, True, ranking.first, ranking.last)
        return is_exact and (local is None or local.is_exact())

    def _by_discrete_operands(self, step: Step, made: list[Tensor]) -> tuple[Any, Any]:
        """Where an index in doubt leaves the result open, and how far a mask or a count in doubt moves it."""
        exact = self.runs[0]
        discrete = (slot for slot in step.inputs if not exact[slot].is_floating_point() and not self.is_exact(slot))
        if not (
            tipped := [slot for slot in discrete if any(not run[slot].equal(exact[slot]) for run in self.runs[1:])]
        ):
            return False, 0
        mine = {slot: exact[slot] for slot in step.inputs}
        others: list[Any] = [mine | {slot: run[slot] for slot in tipped} for run in self.runs[1:]]
        is_index = any(exact[slot].dtype != torch.bool and slot != step.inputs[0] for slot in tipped)
        if is_index and (step.kind in (Kind.GATHER, Kind.SCATTER) or step.name.startswith(("scatter", "index_"))):
            return tipping.misplaced(step, mine, others), 0
        if not made[0].is_floating_point():
            return False, 0
        return False, abs(self._gaps(step, made[0], others)).max(0)

    def _gaps(self, step: Step, made: Tensor, others: list[Any]) -> Array:
        """How the result differs on each of these other operands."""
        return np.nan_to_num([(self.tape.run(step, other)[0] - made).numpy() for other in others], nan=0)

    def _ends(self, step: Step, value: Array) -> tuple[Array, Array]:
        """The least and the greatest result of a comparison, a conversion to integers or a rounding function."""
        exact, radii = self.runs[0], self._radii(step)
        source = exact[step.inputs[0]].numpy() if step.inputs else value
        if step.kind == Kind.COMPARE:
            doubt = tipping.doubtful_comparison(step, exact, radii, self.tape.forms[step.inputs[0]].dtype)
            return value & ~doubt, value | doubt
        if step.kind == Kind.CAST and radii:
            others = np.array([run[step.inputs[0]].numpy() for run in self.runs])
            if value.dtype == bool:
                doubt = (abs(source) <= (radius := radii[step.inputs[0]])) & (radius > 0)
                return value & ~doubt, value | doubt
            is_whole = (others == np.rint(others)).all(0)  # it was rounded already, and the runs have its ends
            radii = {slot: np.where(is_whole, radius / RADIUS, radius) for slot, radius in radii.items()}
            low, high = tipping.jump(step, exact, radii, value)
            low, high = (
                np.where(is_whole, pick(others, 0).astype(value.dtype), x)
                for pick, x in ((np.min, low), (np.max, high))
            )
        else:
            if step.name in _ROUNDING_OFF:  # a kernel may add the zero point of a byte first
                shift = 256 * self._arithmetic.work.library.unit
                radii = {slot: radius + (radius > 0) * shift for slot, radius in radii.items()}
            low, high = tipping.jump(step, exact, radii, value)
        is_open: Any = False
        if step.name == "view":
            is_open = bool(radii)
        elif step.kind == Kind.CAST and value.dtype != bool:  # past the dtype's range, a conversion is undefined
            (least, most), radius = _limits(value), radii.get(step.inputs[0], np.zeros(()))
            is_open = ~((least - 1 < source - radius) & (source + radius < most + 1))
        elif value.dtype.kind == "f" and radii:
            is_open = sum(radii.values()) == np.inf
        if np.any(is_open):
            return np.where(is_open, _limits(value)[0], low), np.where(is_open, _limits(value)[1], high)
        return low, high

    def _between(self, exact: Tensor, low: Any, high: Any) -> list[Tensor]:
        """For each other run: the least, the greatest, and then a mixture."""
        if not self.tape.writes and np.array_equal(low, high, equal_nan=True):
            return [exact] * (len(self.runs) - 1)
        mixed = (np.where(self._shares(tuple(exact.shape)) < 0, low, high) for _ in self.runs[3:])
        others = [exact.clone() for _ in self.runs[1:]]
        for other, values in zip(others, [low, high, *mixed], strict=True):
            other.numpy()[...] = values
        return others

    def _doubt(self, made: list[Tensor], others: list[list[Tensor]], output: int, where: Any, *ends: Any) -> None:
        low, high = (np.where(where, np.array(end, made[output].numpy().dtype), made[output].numpy()) for end in ends)
        for number, other in enumerate(self._between(made[output], low, high)):
            others[number] = [*others[number][:output], other, *others[number][output + 1 :]]

    def _read(self, place: int, step: Step) -> None:
        (slot,) = step.inputs
        value, radius = self.runs[0][slot].item(), self._radii(step).get(slot)
        if isinstance(value, float):
            others = set() if radius is None else {value - radius.item(), value + radius.item()}
        else:
            others = {run[slot].item() for run in self.runs} - {step.read}
        self.reads += [(place, other) for other in sorted(others)]

    def _shares(self, shape: Sequence[int]) -> Array:
        """Numbers from a half to one, with either sign."""
        self._drawn = start = (self._drawn * 25_173 + 13_849) % _SIZE
        size = math.prod(shape)
        return (_SHARES[start : start + size] if size <= _SIZE else np.resize(_SHARES[start:], size)).reshape(shape)


def _any(mask: Any) -> bool:
    """np.any, which is slow on a Python number."""
    return bool(np.count_nonzero(mask) if type(mask) is np.ndarray else mask)


def memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _limits(like: Array) -> tuple[Any, Any]:
    if like.dtype.kind in "bf":
        return (False, True) if like.dtype == bool else (-np.inf, np.inf)
    return np.iinfo(like.dtype).min, np.iinfo(like.dtype).max
