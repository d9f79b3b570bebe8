"""The usual ways to test a kernel: each compares it with torch by `assert_close` at its default tolerances.

So that no peer loses for want of a keyword, the first two get their calls from opsieve's samplers, with
every keyword, dim and broadcast. Only the shapes and values are their own, in contiguous tensors.
"""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import hypothesis
import numpy as np
import torch
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from benchmarks.detection.fault import Fault, forget
from benchmarks.detection.sieve import is_deadly, without_onednn
from opsieve.backends.arrays import library
from opsieve.backends.kernel import Kernel
from opsieve.case import Call, Case, Shape, Tensor, dtypes
from opsieve.case.dtypes import Array, DType, Scalar, cast
from opsieve.errors import UsageError
from opsieve.fuzz.generate.draws import Draws, RandomDraws
from opsieve.fuzz.generate.generator import Generator
from opsieve.fuzz.judge.opinion import torch_kernel
from opsieve.fuzz.minimize.shrink import HypothesisDraws
from opsieve.reference import ops
from opsieve.reference.sampler import ANY, Domain
from tests.oracle import opinfo
from tests.oracle.harness import outputs_of

CALLS = 100  # for each seed; Hypothesis's default
_ROUND = ((), (1024,), (32, 64), (4, 16, 32), (2, 8, 16, 16), (2, 2, 4, 8, 8), (2, 2, 2, 4, 4, 4))
_ODD = ((), (1000,), (17, 33), (3, 5, 7), (2, 3, 9, 11), (2, 3, 3, 5, 7), (2, 2, 3, 3, 3, 5))


@dataclass
class Trial:
    """One run of a peer, on the faulty kernel and on its control."""

    faulty: Kernel
    control: Kernel
    is_found: bool = False  # only by a call on which the control passes
    is_false_alarm: bool = False

    @classmethod
    def of(cls, fault: Fault) -> "Trial":
        forget()
        return cls(fault.backend(True).kernels[0], fault.backend(False).kernels[0])

    def check(self, call: Call) -> None:
        try:
            if not self.control.contract.takes.holds(self.control.op, call) or is_deadly(Case((call,))):
                return
            wanted = _outputs(torch_kernel(call.op), call)
        except Exception:  # torch refuses it
            return
        is_right = _is_close(self.control, call, wanted)
        self.is_false_alarm |= not is_right
        self.is_found = self.is_found or (not _is_close(self.faulty, call, wanted) and is_right)


def _outputs(kernel: Kernel, call: Call) -> list[torch.Tensor]:
    with np.errstate(all="ignore"), without_onednn():
        return [library("torch").upload(array.reshape(-1)).reshape(array.shape) for array in outputs_of(kernel, call)]


def _is_close(kernel: Kernel, call: Call, wanted: list[torch.Tensor]) -> bool:
    try:
        torch.testing.assert_close(_outputs(kernel, call), wanted, equal_nan=True)
    except Exception:
        return False
    return True


class _Plain(Generator):
    """One dtype a call, in contiguous tensors."""

    def __init__(self, draws: Draws, kernel: Kernel) -> None:
        super().__init__(draws, kernel.op, replace(kernel.contract.takes, contiguous=True, mixed_dtypes=False), "small")

    def contents(self, shape: Shape, dtype: DType, low: Any, high: Any) -> Array:
        """`low` and `high` are None where any value is valid."""
        raise NotImplementedError

    def tensor(self, shape: Shape, dtype: DType, domain: Domain = ANY) -> Tensor:
        limits, low, high = dtypes.limits(dtype), None, None
        if domain.between:
            low, high = max(domain.between[0], limits[0]), min(domain.between[1], limits[1])
        with np.errstate(all="ignore"):
            values = cast(self.contents(shape, dtype, low, high), dtype)
        values = np.where(values == 0, np.ones_like(values), values) if domain.nonzero else values
        return Tensor.of(np.sort(values) if domain.ascending else values)


class _Fixed(_Plain):
    """A round and an odd shape for each rank, with normal floats or integers up to 100."""

    def shape(self, min_rank: int = 0, max_rank: int = 6, *, least: int = 0, beside: int = 1) -> Shape:
        shape = self.choice((_ROUND, _ODD))[self.choice(range(max(min_rank, 1), min(max_rank, 4) + 1) or [min_rank])]
        while beside * np.prod(shape) > 2**16 and max(shape, default=1) > 1:
            shape = tuple((extent + 1) // 2 for extent in shape)
        return shape

    def contents(self, shape: Shape, dtype: DType, low: Any, high: Any) -> Array:
        random = np.random.default_rng(self.integer(0, 2**32))
        if dtypes.is_float(dtype):
            return np.asarray(random.standard_normal(shape)).clip(low, high)
        if low is None or high - low > 2**20:
            low, high = max(dtypes.limits(dtype)[0], -100), min(dtypes.limits(dtype)[1], 100)
        return np.asarray(random.integers(low, high, shape, endpoint=True))

    def scalar(self, dtype: DType, domain: Domain = ANY) -> Scalar:
        low, high = domain.between or (-3, 3)
        return True if dtype == dtypes.BOOL else min(max(0.5 if dtypes.is_float(dtype) else 2, low), high)


class _Drawn(_Plain):
    """Hypothesis's stock shapes and arrays, with sides up to 8."""

    def __init__(self, draw: Callable[[Any], Any], kernel: Kernel) -> None:
        super().__init__(HypothesisDraws(draw), kernel)
        self._draw = draw

    def shape(self, min_rank: int = 0, max_rank: int = 6, *, least: int = 0, beside: int = 1) -> Shape:
        ranks = {"min_dims": min_rank, "max_dims": min(max_rank, max(min_rank, 4))}
        return self._draw(hnp.array_shapes(**ranks, max_side=8 if beside < 512 else 2))

    def contents(self, shape: Shape, dtype: DType, low: Any, high: Any) -> Array:
        if not dtypes.is_float(dtype):
            ends = {} if low is None or dtype == dtypes.BOOL else {"min_value": int(low), "max_value": int(high)}
            return self._draw(hnp.arrays(dtype, shape, elements=ends))
        if low is None:
            return self._draw(hnp.arrays(np.float32 if dtype == dtypes.BFLOAT16 else dtype, shape))
        return self._draw(hnp.arrays(np.float64, shape, elements=st.floats(float(low), float(high))))

    def scalar(self, dtype: DType, domain: Domain = ANY) -> Scalar:
        return self.tensor((), dtype, domain).array.item()


def fixed_shapes(fault: Fault, seed: int) -> Trial:
    trial = Trial.of(fault)
    for index in range(CALLS):
        trial.check(_Fixed(RandomDraws(f"{seed} {index}"), trial.control).call())
    return trial


def plain_hypothesis(fault: Fault, seed: int) -> Trial:
    trial, checks = Trial.of(fault), list(hypothesis.HealthCheck)

    @hypothesis.seed(seed)
    @hypothesis.settings(max_examples=CALLS, database=None, deadline=None, suppress_health_check=checks)
    @hypothesis.given(st.data())
    def test(data: st.DataObject) -> None:
        trial.check(_Drawn(data.draw, trial.control).call())

    test()
    return trial


def opinfo_samples(fault: Fault) -> Trial:
    trial = Trial.of(fault)
    for dtype in sorted(trial.control.contract.takes.dtypes, key=dtypes.ALL.index):
        for call in _samples(fault.op, dtype):
            trial.check(call)
    return trial


@functools.lru_cache(maxsize=32)
def _samples(op: str, dtype: DType) -> list[Call]:
    """Each also in its non-contiguous form, as torch's own tests run it. Keywords at their defaults are left out."""
    plain, calls = ops.named(op).plain, []
    for sample in opinfo.samples(plain.name, [getattr(torch, dtype.name)]):
        for form in (sample, sample.noncontiguous()):
            with contextlib.suppress(UsageError):
                args = opinfo._capture(plain.name, form).calls[0].args
                calls.append(Call(op, {k: v for k, v in args.items() if v != plain.defaults.get(k, ...)}))
    return calls
