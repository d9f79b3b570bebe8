"""Single runs of a tape: forwards, and backwards from one element to the errors that reach it."""

import contextlib
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from opsieve.case import Array
from opsieve.reference.traced.kinds import Kind
from opsieve.reference.traced.rounding import Arithmetic, Values
from opsieve.reference.traced.tape import Step, Tape

# By Hoeffding's inequality, independent errors pass this many times their root sum of squares 5 times in 10^11.
_DEVIATIONS = 7

Change = Callable[[int, Step, Values, Tensor], Tensor]


def replay(tape: Tape, change: Change = lambda place, step, values, output: output) -> list[Tensor]:
    """The results, with `change` applied to the first output of each step."""
    values = tape.start()
    for place, step in enumerate(tape.steps):
        if step.kind == Kind.WRITE:  # a view takes itself for a leaf until it is asked, though its base was written
            values[step.inputs[0]].grad_fn  # noqa: B018
        if step.kind != Kind.READ:
            is_discrete = step.outputs and not tape.forms[step.outputs[0]].dtype.is_floating_point
            with torch.no_grad() if is_discrete else contextlib.nullcontext():  # autograd refuses a sum into integers
                first, *rest = tape.run(step, values)
            values.update(zip(step.outputs, [change(place, step, values, first), *rest], strict=False))
    return [values[slot] for slot in tape.results]


class Sums(NamedTuple):
    """Of the errors that reach one element, each times its derivative."""

    worst: float  # the sum of their magnitudes
    bound: float  # the lesser of that and the probable bound
    is_whole: bool  # false if some derivative was lost, in zero times infinity


class Sensitivity:
    """Adds a zero to each value that may be off, so that autograd can tell what an error there does to a result."""

    def __init__(self, tape: Tape, arithmetic: Arithmetic, errors: Mapping[int, Array]) -> None:
        self._zeros, self._rounded = dict[int, Tensor](), dict[int, Array]()
        self._tiny = float(arithmetic.work.tiny)

        def change(place: int, step: Step, values: Values, output: Tensor) -> Tensor:
            if place not in errors and step.kind != Kind.OPERAND:
                return output
            dtype = tape.forms[step.outputs[0]].dtype
            stored = arithmetic.narrow if step.kind == Kind.OPERAND and arithmetic.narrow else arithmetic.stored(dtype)
            self._rounded[place] = np.nan_to_num(output.detach().numpy().astype(stored)).astype(np.float64)
            self._zeros[place] = torch.zeros_like(output, requires_grad=True)
            return output + self._zeros[place]

        saving = torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach().clone(), lambda x: x)
        with torch.enable_grad(), saving if tape.writes else contextlib.nullcontext():
            self._results = replay(tape, change)

    def slopes(self, weights: Mapping[int, Array]) -> dict[int, Array]:
        """By step, the derivatives of a weighted sum of the results' elements. `weights` are by result."""
        pairs = [(self._results[k], torch.tensor(x)) for k, x in weights.items() if self._results[k].requires_grad]
        if not pairs:
            return {}
        results, given = zip(*pairs, strict=True)
        slopes = torch.autograd.grad(results, [*self._zeros.values()], given, retain_graph=True, allow_unused=True)
        return {place: x.numpy() for place, x in zip(self._zeros, slopes, strict=True) if x is not None}

    def sums(self, slopes: Mapping[int, Array], errors: Mapping[int, Array]) -> Sums:
        worst, squares, lost, is_whole = 0.0, 0.0, 0.0, True
        for place, slope in slopes.items():
            error = np.broadcast_to(np.asarray(errors.get(place, 0), np.float64), slope.shape)
            reaches = (slope != 0) & (error > 0)
            terms = abs(slope[reaches] * error[reaches])
            is_whole &= bool((known := terms == terms).all())
            # Values that round to the same number have like errors, which add up.
            _, alike = np.unique(self._rounded[place][reaches][known], return_inverse=True)
            worst, squares = worst + terms[known].sum(), squares + np.square(np.bincount(alike, terms[known])).sum()
            # A kernel may first multiply the factors that a value meets, as a parallel scan does, and underflow there.
            lost += np.nansum(np.minimum(abs(slope), self._tiny) * abs(self._rounded[place]))
        return Sums(worst + lost, min(worst, _DEVIATIONS * math.sqrt(squares)) + lost, is_whole)
