"""The runs of a tape that has a backward pass, in which a kernel may also take another subgradient."""

import functools
from typing import Any

import numpy as np
from torch import Tensor

from opsieve.case import Array
from opsieve.reference.gradients.choices import Choice, Kink, Tie
from opsieve.reference.traced.kinds import Kind
from opsieve.reference.traced.noise import RADIUS, Noise, memory
from opsieve.reference.traced.rounding import Arithmetic
from opsieve.reference.traced.tape import Slot, Step, Tape
from opsieve.reference.traced.variants import is_masking_a_gradient

_LINEAR = (Kind.VIEW, Kind.WRITE, Kind.MOVE, Kind.GATHER, Kind.SCATTER, Kind.CAST, Kind.OPERAND, Kind.ADD)
_SUMMING = (Kind.SUM, Kind.RESUM, Kind.BLEND, Kind.TIE)
_LEAST = 5e-324


class GradientNoise(Noise):
    """Without `is_free`, the runs keep to torch's subgradients unless rounding can tip them."""

    def __init__(self, tape: Tape, arithmetic: Arithmetic, count: int, is_free: bool) -> None:
        self.choices: dict[int, Choice] = {}  # by step
        self.roundings: dict[int, Array] = {}  # by step that has a choice, its other errors
        self.is_affine = True  # whether the results are affine in the choices, so that slopes tell all about those
        self._is_free, self._chosen = is_free, set[int]()  # the memories that depend on a choice
        self._has_kink = any(step.is_kink for step in tape.steps)
        # Later steps round what a choice gives, though their errors are sized by what torch's gave.
        self.slack = min(
            256 * float(arithmetic.storing(np.ones(()), arithmetic.narrow or arithmetic.work.dtype)), 2**-5
        )
        super().__init__(tape, arithmetic, count)

    def _take(self, place: int, step: Step) -> None:
        exact = self.runs[0]
        if step.kind == Kind.SETTLED:
            (settled,) = self.tape.run(step, exact)
            for run in self.runs:
                run[step.outputs[0]] = settled
            self._exact[memory(settled)] = True
            return
        self._choice: Choice | None = None
        super()._take(place, step)
        made = [exact[slot] for slot in step.outputs]
        if is_masking_a_gradient(step):
            floats = [x.numpy() for slot in step.inputs if (x := exact[slot]).is_floating_point()]
            if floats and (mask := (made[0].numpy() == 0) & ~np.isfinite(sum(floats))).any():
                self.masked[place] = mask
        if step.kind == Kind.TIE:
            self._tie(place, step)
        if self._is_free and self._has_kink and step.kind == Kind.DOT and not step.is_backward:
            self._doubt_overflow(place, step)
        if self._is_free:
            self._follow(place, step, made)

    def _doubt_overflow(self, place: int, step: Step) -> None:
        """A product that overflows on its way may come out on either side of a kink, or as NaN."""
        is_lost = np.isinf(self.runs[0][step.outputs[0]].numpy())
        if reach := self.reaches.get(place):
            is_lost = is_lost | (reach.sizes > reach.most)
        if is_lost.any():
            self._disturb(step.outputs[0], np.where(is_lost, np.inf, 0))

    def _follow(self, place: int, step: Step, made: list[Tensor]) -> None:
        chosen = [slot for slot in step.inputs if memory(self.runs[0][slot]) in self._chosen]
        is_scaled = step.kind in (Kind.MULTIPLY, Kind.DOT) or (step.kind == Kind.DIVIDE and chosen == step.args[:1])
        is_linear = step.kind in (*_LINEAR, *_SUMMING) or (is_scaled and len(chosen) == 1)
        if choice := self._choice if self._choice and self._choice.size.any() else None:
            size = np.where(np.isfinite(choice.size), choice.size, 0)
            before = self.errors.get(place, 0) - size * (step.kind != Kind.TIE)
            self.choices[place], self.roundings[place] = choice, np.fmax(before, 0) + self.slack * size
            self._disturb(step.outputs[0], self.slack * size + size * (step.kind == Kind.TIE))
            self.errors[place] = self.roundings[place] + size
        self.is_affine &= not chosen or (is_linear and not choice)
        if chosen or choice:
            self._chosen.update(map(memory, made or [self.runs[0][slot] for slot in step.inputs[:1]]))
        elif step.kind not in (Kind.VIEW, Kind.WRITE):
            self._chosen.difference_update(map(memory, made))

    def _tie(self, place: int, step: Step) -> None:
        gradient, x, labels = (self.runs[0][slot].numpy() for slot in step.inputs)
        is_open = np.isin(labels, labels[x != x]) & step.args[3]  # a maximum that is NaN has no derivative
        if step.args[3] and (is_lost := ~np.isfinite(gradient)).any():  # a kernel may multiply by where the maximum is
            self.masked[place] = np.isin(labels, labels[is_lost]) & ~np.isinf(gradient)
        if self._is_free:
            radius = np.broadcast_to(self._radii(step).get(step.inputs[1], 0.0), x.shape)
            self._choice = tie = Tie(gradient, x, radius, labels, step.args[3])
            is_open = is_open | tie.is_open
        if is_open.any():
            self._disturb(step.outputs[0], np.where(is_open, np.inf, 0))

    def _disturb(self, slot: Slot, size: Array) -> None:
        """An infinite size leaves nothing known of an element."""
        exact = self.runs[0][slot].numpy()
        for run in self.runs[1:]:
            run[slot] = run[slot].clone()
            values = run[slot].numpy()
            values[...] = np.where(
                size < np.inf, values + size * self._shares(exact.shape), np.where(exact == exact, np.nan, 0)
            )
        self._exact[memory(self.runs[0][slot])] = False

    def _radii(self, step: Step, loosely: bool = False) -> dict[Slot, Array]:
        radii = super()._radii(step, loosely)
        if step.is_kink and self._is_free:  # then operands that are equal, or NaN, leave it in doubt
            is_nan = functools.reduce(np.logical_or, (np.asarray(x != x) for x in step.operands(self.runs[0])))
            radii[step.inputs[0]] = np.where(is_nan, np.inf, np.fmax(radii.get(step.inputs[0], 0.0), _LEAST))
        return radii

    def _ends(self, step: Step, value: Array) -> tuple[Array, Array]:
        low, high = super()._ends(step, value)
        if step.kind == Kind.JUMP:
            self._choice = Kink(low - value, high - value)
        return low, high

    def _gaps(self, step: Step, made: Tensor, others: list[Any]) -> Array:
        gaps, exact = super()._gaps(step, made, others), self.runs[0]
        chosen = [slot for slot in step.inputs if memory(exact[slot]) in self._chosen]
        for run in self.runs[1:] if chosen else ():  # a second kink acts on what the first one let through
            moved = {slot: run[slot] for slot in chosen}
            usual = self.tape.run(step, exact | moved)[0]
            gaps = np.concatenate([gaps, RADIUS * super()._gaps(step, usual, [other | moved for other in others[:2]])])
        self._choice = Kink(gaps.min(0, initial=0), gaps.max(0, initial=0))
        return gaps
