"""Moves that change values."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from opsieve.case import Case, Recipe, Storage, dtypes
from opsieve.case.dtypes import BOOL, FLOAT64, Array, DType, Scalar, cast, is_float
from opsieve.case.edits import with_args, with_contents, with_tensors
from opsieve.case.storage import PERIOD
from opsieve.corpus.causes import LARGE
from opsieve.fuzz.minimize.search import oddness
from opsieve.reference import ops
from opsieve.reference.edits import data_storages, index_tensors

_MOST_EDITED = 24  # elements of a storage, and distinct values of a case, that are tried one by one

Fill = Callable[[int, int], Array]  # from the size of a storage and its place in the case


def _random(pattern: str, low: float, high: float, seed: int) -> Fill:
    return lambda size, place: Recipe(pattern, low, high, 16 * seed + place).make(FLOAT64, size)


def _rising(size: int, place: int) -> Array:
    return 1 + place + np.arange(size) * min(size, LARGE - 8) // max(size, 1)


_FILLS: list[Fill] = [
    lambda size, place: np.ones(size),
    _rising,
    lambda size, place: _rising(size, place)[::-1],
    lambda size, place: _rising(size, 0),
    *(_random("integers", 0, high, seed) for seed, high in enumerate((1, 3, 9, 9, 60))),
    *(_random("uniform", 0.1, high, seed) for seed, high in enumerate((1, 1, 4, 4, 60, 60))),
    lambda size, place: np.full(size, 1 if place else -1),
]


def refills(case: Case) -> Iterator[Case]:
    """The case with all of its data replaced by plain values, and then its scalar factors too."""
    tamed = case
    for place, call in enumerate(case.calls):
        op = ops.named(call.op)
        factors = [name for name in op.scalars if isinstance(call.args.get(name), int | float)]
        tamed = with_args(tamed, place, {name: 2.0 if type(call.args[name]) is float else 2 for name in factors})
    for base in [case] if tamed == case else [case, tamed]:
        yield from (_filled(base, fill) for fill in _FILLS)


def amplified(case: Case) -> Iterator[Case]:
    """The case with values that make arithmetic exact, and a lost or misplaced element a large share of the result."""
    storages = data_storages(case)
    for first in Recipe("integers", 0, 0, last=1), Recipe("integers", 0, 0, last=32), Recipe("ramp", 1, 7):
        recipes = dict.fromkeys(storages, Recipe("integers", 1, 1)) | dict.fromkeys(storages[:1], first)
        new = {s: Storage(s.dtype, s.size, replace(recipes[s], period=PERIOD * (s.size > PERIOD))) for s in storages}
        yield with_tensors(case, {t: replace(t, storage=new[t.storage]) for t in case.tensors if t.storage in new})


def with_rising_values(case: Case) -> Case:
    return _filled(case, _rising)


def _filled(case: Case, fill: Fill) -> Case:
    return with_contents(case, {s: cast(fill(s.size, place), s.dtype) for place, s in enumerate(data_storages(case))})


def plainer_tensors(case: Case) -> Iterator[Case]:
    yield from refills(case)
    storages = data_storages(case)
    if len(storages) > 4:  # or a long list would be tried a tensor at a time
        for chosen in (storages[-1], storages[0]):
            yield with_contents(case, {s: np.full(s.size, s is chosen, s.dtype) for s in storages})
    if storages:  # ranks keep the order and the ties
        flat = [cast(storage.data, FLOAT64) for storage in storages]
        distinct = np.unique(np.concatenate(flat))
        yield with_contents(
            case, {s: cast(distinct.searchsorted(x), s.dtype) for s, x in zip(storages, flat, strict=True)}
        )
        yield with_contents(case, {s: cast(abs(x), s.dtype) for s, x in zip(storages, flat, strict=True)})
    for place, storage in enumerate(storages):
        wide = cast(storage.data, FLOAT64)
        tamed = np.nan_to_num(wide).clip(-LARGE, LARGE)
        fills = [fill(storage.size, place) for fill in _FILLS[:3]]
        plain = [np.zeros(storage.size), *fills, abs(wide), tamed, np.rint(wide)]
        yield from (with_contents(case, {storage: cast(values, storage.dtype)}) for values in plain)
    extents = {extent for tensor in case.tensors for extent in tensor.shape if extent}
    for storage in dict.fromkeys(tensor.storage for tensor in index_tensors(case)):
        plain = [np.zeros(storage.size), np.ones(storage.size), np.arange(storage.size)]
        plain += [storage.data % extent for extent in extents if storage.dtype != BOOL]
        yield from (with_contents(case, {storage: cast(values, storage.dtype)}) for values in plain)


def plainer_elements(case: Case) -> Iterator[Case]:
    for place, call in enumerate(case.calls):
        for name, value in call.args.items():
            if type(value) in (int, float) and name != "dim":
                dtype = FLOAT64 if type(value) is float else dtypes.INT64
                yield from (with_args(case, place, {name: new}) for new in [int(value == 1), 2, *_ladder(value, dtype)])
            elif isinstance(value, tuple) and "dim" not in name:  # sizes, strides, amounts
                for at, item in enumerate(value):
                    for new in _ladder(item, dtypes.INT64) if type(item) is int else ():
                        yield with_args(case, place, {name: (*value[:at], new, *value[at + 1 :])})
    for storage in case.storages:
        data, odd = storage.data, oddness(storage.data)
        if storage.size > _MOST_EDITED:
            for parts in (2, 4, 16):
                for chunk in np.array_split(np.flatnonzero(odd > 1), parts):
                    yield from (_set(case, storage, chunk, new) for new in (0, 1) if chunk.size)
        places = np.flatnonzero(odd > (storage.size > _MOST_EDITED))
        for at in places[np.argsort(-odd[places], kind="stable")][:_MOST_EDITED]:
            for new in _ladder(data[at].item(), storage.dtype):
                yield _set(case, storage, at, new)
                # Where the failure needs values to be equal, they can only change together.
                equal = {s: s.data == data[at] for s in data_storages(case) if s.dtype == storage.dtype}
                if sum(int(where.sum()) for where in equal.values()) > 1:
                    yield with_contents(
                        case, {s: np.where(where, cast(new, s.dtype), s.data) for s, where in equal.items()}
                    )


def _set(case: Case, storage: Storage, where: Array, value: Scalar) -> Case:
    data = storage.data.copy()
    data[where] = cast(value, storage.dtype)
    return with_contents(case, {storage: data})


def _ladder(value: Scalar, dtype: DType) -> list[Scalar]:
    """Values that are plainer than this one, the plainest first."""
    low, high = dtypes.limits(dtype)
    rungs: list[Scalar] = [0, 1, 2, 3, -1, -2, 128, 256, -128, 1024, 2**24 + 1, 2**53 + 1, high]
    if is_float(dtype):
        rungs += [0.5, 1.5, 2.5, -0.5, 0.1, 2.0**-14, math.inf, -math.inf]
    if math.isfinite(value):
        fraction, exponent = math.frexp(value)
        rungs += [
            abs(value),
            value // 2,
            *(math.ldexp(int(fraction * 2**bits), exponent - bits) for bits in (1, 3, 8, 24)),
        ]
    kind = float if is_float(dtype) else int
    fitting = list(dict.fromkeys(kind(rung) for rung in rungs if low <= rung <= high or math.isinf(rung)))
    scores = oddness(np.array([value, *fitting], FLOAT64))
    return [fitting[place] for place in np.argsort(scores[1:], kind="stable") if scores[1 + place] < scores[0]]
