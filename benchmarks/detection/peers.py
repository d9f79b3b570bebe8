"""The usual ways to test a kernel against torch. Each gets the CPU time that opsieve is given.

So that no peer loses for want of a keyword, all but OpInfo get their calls from opsieve's samplers, with
every keyword, dim and broadcast. Only the shapes and values are their own, in contiguous tensors.
"""

import contextlib
import functools
import itertools
import math
import time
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

SECONDS = 1.0  # of CPU, for each fault and seed
_ROUND = ((), (1024,), (32, 64), (4, 16, 32), (2, 8, 16, 16), (2, 2, 4, 8, 8), (2, 2, 2, 4, 4, 4))
_ODD = ((), (1000,), (17, 33), (3, 5, 7), (2, 3, 9, 11), (2, 3, 3, 5, 7), (2, 2, 3, 3, 3, 5))


Rule = Callable[[Call, list[torch.Tensor]], Callable[[list[torch.Tensor]], object]]  # gives a check that may raise


def _default_tolerance(call: Call, wanted: list[torch.Tensor]) -> Callable[[list[torch.Tensor]], object]:
    return lambda got: torch.testing.assert_close(got, wanted, equal_nan=True)


def _twice_eager_error(call: Call, wanted: list[torch.Tensor]) -> Callable[[list[torch.Tensor]], object]:
    """As in flash attention's tests: against a run in higher precision, at most twice the greatest error of torch."""

    def widened(leaf: Any) -> Any:
        if isinstance(leaf, Tensor) and dtypes.is_float(leaf.dtype):
            return Tensor.of(cast(leaf.array, dtypes.FLOAT64))
        return dtypes.FLOAT64 if isinstance(leaf, np.dtype) and dtypes.is_float(leaf) else leaf

    precise = _outputs(torch_kernel(call.op), call.map(widened))

    def check(got: list[torch.Tensor]) -> None:
        for own, eager, right in zip(got, wanted, precise, strict=True):
            most = 0.0
            if eager.is_floating_point() and eager.numel():
                most = 2 * (eager.double() - right).abs().nan_to_num(0, 0).max().item() + 1e-5
                right = torch.where(eager.isfinite(), right.double(), eager.double())
                assert own.dtype == eager.dtype
            pair = (own.double(), right) if most else (own, eager)
            torch.testing.assert_close(*pair, rtol=0, atol=most, equal_nan=True)

    return check


class _Over(BaseException):
    """Gets past Hypothesis."""


@dataclass
class Trial:
    """One run of a peer. The control only says whether a failure is the fault's, and is not on the peer's clock."""

    faulty: Kernel
    control: Kernel
    until: float  # in CPU time
    rule: Rule = _default_tolerance
    is_found: bool = False  # only by a call on which the control passes
    is_false_alarm: bool = False

    @classmethod
    def of(cls, fault: Fault, seconds: float) -> "Trial":
        forget()
        return cls(fault.backend(True).kernels[0], fault.backend(False).kernels[0], time.process_time() + seconds)

    def check(self, call: Call) -> None:
        """Raises _Over once the fault is found or the time is up."""
        if self.is_found or time.process_time() > self.until:
            raise _Over
        try:
            if not self.control.contract.takes.holds(self.control.op, call) or is_deadly(Case((call,))):
                return
            check = self.rule(call, _outputs(torch_kernel(call.op), call))
        except Exception:  # torch refuses it
            return
        if not _passes(self.faulty, call, check):
            began, self.is_found = time.process_time(), _passes(self.control, call, check)
            self.is_false_alarm |= not self.is_found
            self.until += time.process_time() - began


def _outputs(kernel: Kernel, call: Call) -> list[torch.Tensor]:
    with np.errstate(all="ignore"), without_onednn():
        return [library("torch").upload(array.reshape(-1)).reshape(array.shape) for array in outputs_of(kernel, call)]


def _passes(kernel: Kernel, call: Call, check: Callable[[list[torch.Tensor]], object]) -> bool:
    try:
        check(_outputs(kernel, call))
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


def fixed_shapes(fault: Fault, seed: int, seconds: float = SECONDS, rule: Rule = _default_tolerance) -> Trial:
    trial = replace(Trial.of(fault, seconds), rule=rule)
    with contextlib.suppress(_Over):
        for index in itertools.count():
            trial.check(_Fixed(RandomDraws(f"{seed} {index}"), trial.control).call())
    return trial


def flash_attentions_rule(fault: Fault, seed: int, seconds: float = SECONDS) -> Trial:
    return fixed_shapes(fault, seed, seconds, _twice_eager_error)


def plain_hypothesis(fault: Fault, seed: int, seconds: float = SECONDS) -> Trial:
    trial, checks = Trial.of(fault, seconds), list(hypothesis.HealthCheck)

    @hypothesis.seed(seed)
    @hypothesis.settings(max_examples=10**6, database=None, deadline=None, suppress_health_check=checks)
    @hypothesis.given(st.data())
    def test(data: st.DataObject) -> None:
        trial.check(_Drawn(data.draw, trial.control).call())

    with contextlib.suppress(_Over):
        test()
    return trial


def opinfo_samples(fault: Fault) -> Trial:
    """They are few, so all are run, however long that takes."""
    trial = Trial.of(fault, math.inf)
    with contextlib.suppress(_Over):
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
