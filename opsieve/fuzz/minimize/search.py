"""Keeps the simplest failing case seen so far, and defines "simpler"."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from opsieve.case import Case, Tensor, dtypes
from opsieve.case.dtypes import FLOAT64, INT64, Array
from opsieve.corpus.causes import LARGE, OF_VALUES, SMALL, Features, Trait
from opsieve.reference import ops
from opsieve.reference.edits import fitted_to_results

Predicate = Callable[[Case], bool]  # whether a case still fails
_MOST_LISTED = 2**14  # elements, past which a recipe is worth more than plainer values: it keeps the file small


class Search:
    def __init__(
        self,
        case: Case,
        fails: Predicate,
        describe: Callable[[Case], Features],
        fit: Callable[[Case], Case | None] = lambda case: case,
        lengths: Sequence[int] = (),
        rescue: Callable[[Case], Iterable[Case]] = lambda case: (),
    ) -> None:
        """`describe` gives what is unusual about a case, which is shed first.

        `fit` brings a candidate into the kernel's contract, or gives None; it may raise to end the search.

        `lengths` are the shortest that the kernel allows an axis, if it is particular. `rescue` gives others to
        try in place of a candidate that did not fail.
        """
        self.best, self.features, self.lengths = case, describe(case), lengths
        self._describe = describe
        self._key, self._fails, self._fit, self._rescue = simplicity(case, self.features), fails, fit, rescue
        self._verdicts: dict[int, bool] = {}
        self._offered: set[int] = set()

    def offer(self, candidate: Case) -> bool:
        """Adopts the candidate if it is valid, simpler and still failing."""
        if (identity := _identity(candidate)) in self._offered:  # each move starts over after a success
            return False
        self._offered.add(identity)
        ready, before = self._ready(candidate), self.best
        return ready is not None and simplicity(*ready) < self._key and self._try(*ready) and self.best is not before

    def test(self, candidate: Case, allowed: Features | None = None) -> bool:
        """Whether the candidate fails, with only the `allowed` features if any are. It is adopted only if simpler."""
        ready = self._ready(candidate)
        return ready is not None and (allowed is None or ready[1] <= allowed) and self._try(*ready)

    def sheds(self, candidate: Case) -> bool:
        """Whether the candidate may lose a feature once its values are plain."""
        ready = self._ready(candidate)
        return ready is None or len(ready[1] - OF_VALUES) < len(self.features)

    def _ready(self, candidate: Case) -> tuple[Case, Features] | None:
        if (fitted := self._fit(fitted_to_results(candidate))) is None:
            return None
        found = self._describe(fitted)
        return (fitted, found) if (Trait.INVALID in found) == (Trait.INVALID in self.features) else None

    def _try(self, candidate: Case, found: Features) -> bool:
        if self._run(candidate, found):
            return True
        return any(self._run(*ready) for ready in filter(None, map(self._ready, self._rescue(candidate))))

    def _run(self, candidate: Case, found: Features) -> bool:
        identity = _identity(candidate)
        if identity not in self._verdicts:
            self._verdicts[identity] = self._fails(candidate)
        if self._verdicts[identity] and (key := simplicity(candidate, found)) < self._key:
            self.best, self.features, self._key = candidate, found, key
        return self._verdicts[identity]


def simplicity(case: Case, found: Features) -> tuple[float, ...]:
    """Lower is simpler. Fewer features come before fewer elements, so that those left are truly needed."""
    tensors = case.tensors
    leaves = [(call.op, name, leaf) for call in case.calls for name, leaf in call.leaves()]
    kinds = [getattr(leaf, "dtype", leaf) for _, _, leaf in leaves if isinstance(leaf, Tensor | np.dtype)]
    numbers = np.array([leaf for _, _, leaf in leaves if isinstance(leaf, int | float)], FLOAT64)
    return (
        len(case.calls),
        len(found),
        case.elements,
        sum(storage.size for storage in case.storages if storage.size > _MOST_LISTED and not storage.recipe),
        sum(tensor.ndim + sum(tensor.shape) / 2**40 for tensor in tensors),
        len(leaves) + sum(isinstance(value, tuple) for call in case.calls for value in call.args.values()),
        sum(not tensor.is_plain for tensor in tensors),
        sum(not tensor.is_fresh for tensor in tensors),
        sum(storage.size for storage in case.storages),
        sum(map(dtypes.KNOWN.index, kinds)),
        sum(
            choices.index(leaf)
            for op, name, leaf in leaves
            if isinstance(leaf, str) and leaf in (choices := ops.named(op).choices(name))
        ),
        sum(float(oddness(values).sum()) for values in (numbers, *(storage.sample for storage in case.storages))),
    )


def oddness(array: Array) -> Array:
    """How hard each value is to read: 0, 1, 2, ..., negatives, fractions, extremes, infinities, NaN."""
    with np.errstate(all="ignore"):
        values = array.astype(FLOAT64)
        size = abs(values)
        fraction, exponent = np.frexp(np.where(np.isfinite(size), size, 1))
        significand = (fraction * 2.0**53).astype(INT64)
        digits = 54 - np.frexp(significand & -significand)[1]
        classes = [values != values, size == np.inf, size > LARGE, size == np.rint(size), size < SMALL]
        scores = [9000, 8000, 1000 + digits + exponent, size, 3000 + digits - exponent]
        return np.asarray(np.select(classes, scores, 200 + digits + abs(exponent)) + 100 * np.signbit(values))


def _identity(case: Case) -> int:
    storages = case.storages

    def plain(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return [storages.index(leaf.storage), leaf.shape, leaf.strides, leaf.offset]
        return leaf

    return hash(
        (repr(case.map(plain)), *((storage.dtype, storage.size, storage.sample.tobytes()) for storage in storages))
    )
