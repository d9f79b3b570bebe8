"""Generalizes an example to a family of calls, by what the reference accepts and what changes its answer."""

import contextlib
import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from opsieve.case import Tensor
from opsieve.case.dtypes import FLOAT64, cast, is_float, limits
from opsieve.errors import UsageError, unknown
from opsieve.reference.examples.axes import LEADING, Extent, Pattern, Sizes, flat, nested, read_pattern
from opsieve.reference.examples.contents import Contents
from opsieve.reference.examples.family import Family
from opsieve.reference.examples.function import Function
from opsieve.reference.examples.probing import Prober, are_close
from opsieve.reference.examples.ties import Ties
from opsieve.reference.sampler import Args
from opsieve.reference.traced.kinds import Kind
from opsieve.reference.traced.recording import record
from opsieve.reference.traced.tape import Tape

_IGNORED = -100  # torch's ignore_index
_LEAST_TELLING = 16  # elements
_WORDS = ("mean", "sum", "none", "tanh")  # what torch's own string options may be


def family_of(function: Function, example: Args, shapes: Mapping[str, str], values: Mapping[str, Contents]) -> Family:
    """`shapes` and `values` are what the user has declared."""
    defaults = {name: value for name, value in function.defaults.items() if name not in example}
    prober = Prober(function.run, example | defaults)
    for name in (*shapes, *values):
        if name not in prober.tensors and (name in values or type(prober.leaves.get(name)) is not int):
            raise unknown("tensor of the example", name, prober.tensors)
    _find_segments(prober, values)
    longest = _longest(prober)
    declared = {name: read_pattern(text) for name, text in shapes.items()}
    ties = Ties(prober, declared, [*function.plan["state"], *defaults, *longest])
    patterns = {k: x for k, x in ties.patterns.items() if k in prober.tensors or k in declared or x[0].axes}
    template = nested(prober.example, {k: x.dtype if k in prober.tensors else x for k, x in prober.leaves.items()})
    family = Family(template, patterns, ties.example, least_leading=ties.least_leading)
    for name, contents in values.items():
        if missing := set(contents.limit.axes) - ties.sizes.keys():
            raise UsageError(f"the values of {name} name the axis {min(missing)}, which {family.description} lacks")
    inference = _Inference(prober, ties, function)
    family.contents = {k: found for k in prober.tensors if (found := values.get(k) or inference.contents(k))}
    family.longest = {name: tensor for name, tensor in longest.items() if tensor in family.contents}
    scalars = [name for name in prober.leaves if name not in (*patterns, *longest)]
    family.choices = {name: options for name in scalars if len(options := inference.choices(name)) > 1}
    for name in [name for name in patterns if name not in prober.tensors and inference.is_ignored(name, patterns)]:
        del family.sizes[patterns.pop(name)[0].axes[0]]
    family.optional = {k: x for k, x in function.defaults.items() if inference.may_omit(k, x, family)}
    with contextlib.suppress(Exception):  # then only the limit on one intermediate keeps a case small
        family.intermediates, family.loops = inference.costs()
    return family


def _find_segments(prober: Prober, values: Mapping[str, Contents]) -> None:
    """Offsets and lengths that must add up are told by the example, since probing needs them right."""
    totals = [(x.shape[axis], name, axis) for axis in range(3) for name, x in prober.tensors.items() if axis < x.ndim]
    own = {name: tuple(map(Extent, tensor.shape)) for name, tensor in prober.tensors.items()}
    for kind in ("offsets", "parts"):
        for name in prober.integers():
            given, declared = prober.tensors[name].array, getattr(values.get(name), "kind", None)
            if given.ndim != 1 or not given.size or declared not in (None, kind) or name in prober.segments:
                continue
            is_offsets = given[0] == 0 and (np.diff(given) >= 0).all()
            if is_offsets if kind == "offsets" else (declared or _divides(prober, name, own)):
                total = given[-1] if kind == "offsets" else given.sum()
                places = [each[1:] for each in totals if each[0] == total and each[1] != name]
                taken = [each[1:] for each in prober.segments.values()]
                if places:
                    prober.segments[name] = kind, *min(places, key=taken.__contains__)
    prober.keeps_values = prober.outputs(own, {}) is None


def _divides(prober: Prober, name: str, own: Mapping[str, Pattern]) -> bool:
    """Whether they are the lengths of the parts of a first axis. Other lengths can add up to an extent by accident."""
    total = prober.tensors[name].array.sum()
    is_first = any(x.shape[:1] == (total,) and is_float(x.dtype) for x in prober.tensors.values())
    return bool(is_first and _is_counted(name)) or prober.outputs(own, {}) is None


def _is_counted(name: str) -> bool:
    return any(word in name.lower() for word in ("len", "count", "size"))


def _longest(prober: Prober) -> dict[str, str]:
    """Kernels on sequences often take the greatest length as a number too, which a reference has no use for."""
    found: dict[str, str] = {}
    for name, leaf in prober.leaves.items():
        for other in prober.integers() if type(leaf) is int and "max" in name.lower() else ():
            given, kind = prober.tensors[other].array, prober.segments.get(other, [""])[0]
            if (kind or _is_counted(other)) and (np.diff(given) if kind == "offsets" else given).max(initial=0) == leaf:
                found.setdefault(name, other)
    return found


class _Inference:
    def __init__(self, prober: Prober, ties: Ties, function: Function) -> None:
        self._prober, self._patterns, self._sizes, self._example = prober, ties.patterns, ties.sizes, ties.example
        self._function = function

    def _with(self, name: str, value: Any) -> Any:
        return self._prober.outputs(self._patterns, self._sizes, {name: value})

    def _is_sound(self, outputs: Any) -> bool:
        return outputs is not None and not any(output.isnan().any() for output in outputs)

    def contents(self, name: str) -> Contents | None:
        tensor = self._prober.tensors[name]
        if is_float(tensor.dtype):
            return self._float_range(name, cast(tensor.array, FLOAT64))
        if name in self._prober.segments:
            return self._segments(name)
        if name not in self._prober.integers() or not tensor.size:
            return None
        least, most = int(tensor.array.min()), int(tensor.array.max())
        if found := self._index_or_lengths(name, tensor):
            return found
        # Packed or quantized data fills its bits.
        is_data = tensor.dtype.itemsize == 1 or max(most, -least) >= 2 ** (8 * tensor.dtype.itemsize - 5)
        if (
            is_data
            and (most > 15 or least < -8)
            and all(self._with(name, end) is not None for end in limits(tensor.dtype))
        ):
            return None
        low = 0 if least > 0 and self._is_sound(self._with(name, 0)) else min(least, 1)
        return Contents("between", least=low, most=most)

    def _float_range(self, name: str, given: Any) -> Contents | None:
        """A variance or a probability is kept where the reference has an answer. No example is negative by accident."""
        if given.size >= _LEAST_TELLING and given.min() > -math.inf and given.max() < 0:
            return Contents("between", least=-math.inf)
        if not given.size or given.min() < 0 or not self._is_sound(self._with(name, 0.5)):
            return None
        if self._is_sound(self._with(name, -1e4)):
            return None
        is_share = given.max() <= 1 and not self._is_sound(self._with(name, 2.0))
        return Contents("between", most=1 if is_share else math.inf)

    def _segments(self, name: str) -> Contents:
        kind, other, axis = self._prober.segments[name]
        pattern = self._patterns[other]
        total = pattern[axis if LEADING not in pattern[0].axes else axis - self._prober.tensors[other].ndim]
        (count,) = self._patterns[name]
        has_empty = self._sizes | dict.fromkeys(count.axes, total.at(self._sizes) + 1)
        least = int(not self._is_sound(self._prober.outputs(self._patterns, has_empty)))
        return Contents("offsets" if kind == "offsets" else "parts", total, least=least)

    def _limits(self) -> Iterator[Extent]:
        """What an index or a length may be bounded by: an extent, or a product of two, as in a paged cache."""
        extents = dict.fromkeys(x for each in self._patterns.values() for x in each if LEADING not in x.axes)
        yield from sorted(extents, key=lambda extent: not extent.axes)
        yield from (Extent(a.factor * b.factor, a.axes + b.axes) for a, b in itertools.combinations(extents, 2))

    def _index_or_lengths(self, name: str, tensor: Tensor) -> Contents | None:
        given, top = tensor.array, limits(tensor.dtype)[1]
        fitting = [x for x in self._limits() if given.max() <= x.at(self._example) and 1 < x.at(self._sizes) < top]
        for limit in fitting:
            below, at, past = (self._with(name, limit.at(self._sizes) + step) for step in (-1, 0, 1))
            if below is None or (
                at is not None and (are_close(below, at) or not (past is None or are_close(at, past)))
            ):
                continue
            if at is not None and (past is None or _is_counted(name) or given.max() == limit.at(self._example)):
                return Contents("lengths", limit, least=int(not self._is_sound(self._with(name, 0))))
            also = {int(value) for value in np.unique(given[given < 0])}
            is_ignored = (
                tensor.dtype.kind == "i" and self._with(name, _IGNORED) is not None and self._with(name, -99) is None
            )
            also |= {_IGNORED} if is_ignored else set()
            is_distinct = len(np.unique(given[given >= 0])) == (given >= 0).sum()
            return Contents("table" if is_distinct and self._is_written_by() else "index", limit, tuple(sorted(also)))
        if _is_counted(name) and fitting:
            limit = min(fitting, key=lambda extent: extent.at(self._example))
            return Contents("lengths", limit, least=int(not self._is_sound(self._with(name, 0))))
        return None

    def _is_written_by(self) -> bool:
        """Whether two equal indices may be two writes to one place, of which either may win."""
        steps = self._tape(self._sizes).steps
        overwrites = any(step.kind == Kind.SCATTER and len(step.inputs) > 2 for step in steps)
        return overwrites or (any(step.kind == Kind.READ for step in steps) and bool(self._function.plan["written"]))

    def choices(self, name: str) -> Sequence[Any]:
        value, others = self._prober.leaves[name], list[Any]()
        if type(value) is bool:
            others = [not value]
        elif type(value) is str:
            others = list(_WORDS) if value in _WORDS else []
        elif type(value) is int and ("dim" in name or "ax" in name):
            others = [0, 1, 2, -1, -2]
        elif type(value) is int and value in (0, 1):
            others = [1, 2, 3, 10, 0]
        elif type(value) is float and math.isfinite(value):
            others = _floats_like(value)
        return list(dict.fromkeys([value, *(other for other in others if self._is_sound(self._with(name, other)))]))

    def is_ignored(self, name: str, patterns: Mapping[str, Pattern]) -> bool:
        """Whether an integer is only a hint to the kernel, such as a block size. It then stays as it is."""
        ((_, axes, _),), others = patterns[name], [each for key, each in patterns.items() if key != name]
        if len(axes) != 1 or any(axes[0] in extent.axes for each in others for extent in each):
            return False
        return are_close(self._with(name, 1), self._prober.outputs(self._patterns, self._sizes))

    def may_omit(self, name: str, default: Any, family: Family) -> bool:
        leaves = flat({name: family.template[name]})
        if name in family.dtypes:
            return default is None
        return (
            len(leaves) == 1
            and name not in (*family.patterns, *family.longest)
            and self._with(name, default) is not None
        )

    def _tape(self, sizes: Sizes) -> Tape:
        args = self._prober.arguments(self._patterns, sizes)
        return record(lambda: self._function.run(args))[0]

    def costs(self) -> tuple[Sequence[Pattern], dict[str, float]]:
        """How the intermediates grow with each axis, and the steps of one turn where Python loops over it."""
        base, turns = self._tape(self._sizes), dict[str, float]()
        counts = [max(math.prod(form.shape), 1) for form in base.forms]
        powers: list[list[str]] = [[] for _ in counts]
        for axis, size in self._sizes.items():
            doubled = (*size[:-1], 2 * math.prod(size[-1:])) if axis == LEADING else 2 * size
            try:
                forms = self._tape(self._sizes | {axis: doubled}).forms
            except Exception:
                continue
            if len(forms) != len(counts):
                if len(forms) > 1.3 * len(counts):
                    turns[axis] = (len(forms) - len(counts)) / int(np.prod(size))
                ratio = max(math.prod(form.shape) for form in forms) / max(counts)
                ratios: Collection[float] = [max(ratio, 1)] * len(counts)
            else:
                ratios = [max(math.prod(form.shape), 1) / count for form, count in zip(forms, counts, strict=True)]
            for axes, ratio in zip(powers, ratios, strict=True):
                axes += [axis] * max(round(math.log2(ratio)), 0)
        factors: dict[tuple[str, ...], int] = {}
        for key, count in zip(map(tuple, powers), counts, strict=True):
            factors[key] = max(factors.get(key, 1), count // Extent(1, key).at(self._sizes))
        return [(Extent(factor, axes),) for axes, factor in factors.items() if axes], turns


def _floats_like(value: float) -> list[float]:
    """Of the same sign. A share stays a share, and an epsilon grows until leaving it out shows."""
    if value in (0, 1):
        return [0.5, 0.1, *[2.0] * (value == 1)]
    if 0 < value < 1:
        return (
            [0.5, 0.25, 0.1, 0.9] if value > 0.01 else [0.1, 0.01, float(f"{value * 10:g}"), float(f"{value / 10:g}")]
        )
    return [value * 2, value / 2, math.copysign(1.5, value)]
