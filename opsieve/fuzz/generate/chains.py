"""Grows a call into a short program, by letting each op's own sampler complete a call around an earlier value."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opsieve.backends.contract import Contract, is_taken, on_route
from opsieve.case import Call, Case, Result, Shape, Storage, Tensor
from opsieve.case.dtypes import FLOAT64, DType, cast, comparable
from opsieve.case.edits import with_tensors
from opsieve.errors import Invalid, require
from opsieve.fuzz.generate.destinations import with_destination
from opsieve.fuzz.generate.draws import Draws, WeightedChoice
from opsieve.fuzz.generate.generator import Generator
from opsieve.fuzz.generate.sizes import MOST
from opsieve.reference import ops
from opsieve.reference.large.parts import has_parts
from opsieve.reference.op import Is, Op
from opsieve.reference.oracle import Oracle, oracles
from opsieve.reference.programs.fused import Fused
from opsieve.reference.programs.spans import Opaque
from opsieve.reference.sampler import ANY, Domain
from opsieve.reference.state import State

Pool = Mapping[str, Sequence[Contract]]  # the ops that a chain may use

# What compilers fuse most, and what turns a small difference into a large one. Half of the later calls are these.
_COMMON = (
    *("add", "sub", "mul", "div", "neg", "abs", "relu", "where", "bitwise_not", "floor", "gt", "to", "to", "clone"),
    *("cat", "stack", "permute", "slice", "expand", "select", "unsqueeze", "sum", "sum", "amax", "argmax", "cumsum"),
)
_WRITING_BACK = {"copy_": "src", "add_": "other", "mul_": "other"}
_FROM_LATEST = WeightedChoice((True, 3), (False, 1))  # or from an earlier value, which is then used twice
_WRITES_BACK = WeightedChoice((False, 2), (True, 1))
_ATTEMPTS = 12  # for each call
_FREELY_USED = 256  # elements; on a larger value, some ops would take too long


class Chain:
    def __init__(self, draws: Draws, pool: Pool, route: str, size: str) -> None:
        self._draws, self._route, self._size = draws, route, size
        self._pool = {op: own for op, contracts in pool.items() if (own := on_route(route, contracts))}
        self._names = [list(self._pool), [name for name in _COMMON if name in self._pool] or list(self._pool)]
        self._calls, self._state = list[Call](), State()
        self._values: dict[Tensor, Result] = {}  # the reference's, in order

    def grown(self, first: Call, length: int) -> Case:
        with contextlib.suppress(Invalid):
            self._append(first, Oracle(first))
        for _ in range(_ATTEMPTS * (length - 1)):
            if len(self._calls) == length or not self._values:
                break
            with contextlib.suppress(Invalid, Opaque):
                if len(self._calls) == length - 1 and (whole := self._written_back()):
                    return whole
                self._extend()
        return Case(tuple(self._calls or [first]))

    def _pick(self, options: Sequence[Any]) -> Any:
        return options[self._draws.integer(0, len(options) - 1)]

    def _append(self, call: Call, oracle: Oracle) -> None:
        self._state.imagine(call, oracle.values)
        for output, tensor in enumerate(self._state.results[-1][:4]):
            if tensor.size <= MOST[self._size]:
                self._values[Tensor.of(tensor.array)] = Result(len(self._calls), output)
        self._calls.append(call)

    def _extend(self) -> None:
        values = list(self._values)
        given = values[-1] if _FROM_LATEST(self._draws) else self._pick(values)
        op = ops.named(self._pick(self._pick(self._names)))
        contract = self._pick(self._pool[op.name])
        takes = contract.takes
        is_taken = given.dtype in takes.drawn(op) and given.dtype in op.every_dtype
        require(is_taken and not op.has(Is.BY_STRIDES), "it does not suit")
        require(given.size <= _FREELY_USED or has_parts(op) or op.name in _COMMON, "it is too large")
        inputs = Case(tuple(self._calls)).tensors
        try:
            call = takes.with_fixed(op, _Continuing(self._draws, op, contract, given, [*values, *inputs]).call())
        except Exception as error:  # a sampler need not expect a shape that it did not ask for
            raise Invalid(str(error)) from None
        call = with_destination(self._draws, op, call, contract.takes.contiguous) if op.in_place_of else call
        require(given in call.tensors, "the sampler found no place for it")
        call = call.replacing(self._values)
        oracle = Oracle(self._state.resolved(call, contract.takes.contiguous))
        require(contract.takes.holds(op, oracle.call), "the kernel does not take it")
        self._check(Case((*self._calls, call)))
        self._append(call, oracle)

    def _check(self, case: Case) -> None:
        """Only the outputs of a compiler's program are seen, so most of them must have a bound."""
        if self._route:
            fused = Fused(case.calls)
            require(2 * fused.unjudged() <= sum(value.size for value in fused.values), "too little would be judged")

    def _written_back(self) -> Case | None:
        """Writes the latest value over an input, a step away from where that was read."""
        case, (value, result) = Case(tuple(self._calls)), next(reversed(self._values.items()))
        sources = [tensor for tensor in case.tensors if tensor.shape == value.shape and tensor.size > 1]
        writers = [name for name in _WRITING_BACK if any(not s.takes.contiguous for s in self._pool.get(name, ()))]
        if not sources or not writers or not _WRITES_BACK(self._draws):
            return None
        source, name = self._pick(sources), writers[0] if self._draws.integer(0, 1) else self._pick(writers)
        step = self._pick([stride for stride, extent in zip(source.strides, source.shape, strict=True) if extent > 1])
        data, is_ahead = source.storage.data, self._draws.integer(0, 1)
        longer = Storage.of(np.concatenate([data, data[:step]] if is_ahead else [data[:step], data]))
        moved = {
            tensor: replace(tensor, storage=longer, offset=tensor.offset + step * (not is_ahead))
            for tensor in case.tensors
            if tensor.storage is source.storage
        }
        target = replace(source, storage=longer, offset=source.offset + step * is_ahead)
        whole = Case((*with_tensors(case, moved).calls, Call(name, {"input": target, _WRITING_BACK[name]: result})))
        require(is_taken(oracles(whole)[-1].call, self._pool[name]), "the kernel does not take it")
        self._check(whole)
        return whole


class _Continuing(Generator):
    """Answers a sampler so that `given` fits, and now and then another value that the program already has."""

    def __init__(self, draws: Draws, op: Op, contract: Contract, given: Tensor, others: Sequence[Tensor]) -> None:
        super().__init__(draws, op, contract.takes, "small", exact=bool(contract.called.route))
        self._given, self._others, self._dtype = given, others, given.dtype
        self._is_shaped = self._is_used = False
        self._skips = int(bool(op.in_place_of) or (len(op.main) > 1 and self.flag()))

    def shape(self, min_rank: int = 0, max_rank: int = 6, *, least: int = 0, beside: int = 1) -> Shape:
        shape = self._given.shape
        fits = min_rank <= len(shape) <= max_rank and min(shape, default=least) >= least
        if self._is_shaped or not fits or (beside > 16 and beside * math.prod(shape) > _FREELY_USED):
            return super().shape(min_rank, max_rank, least=least, beside=beside)
        self._is_shaped = True
        return shape

    def broadcastable(self, shape: Shape) -> Shape:
        return super().broadcastable(shape) if self._is_used or self._skips else shape

    def dtype(self, among: Sequence[DType] | None = None) -> DType:
        waits = not self._is_used and self._dtype in (among or self._op.dtypes)
        return self._dtype if waits else super().dtype(among)

    def tensor(self, shape: Shape, dtype: DType, domain: Domain = ANY) -> Tensor:
        self._skips, skipped = max(self._skips - 1, 0), self._skips
        if not skipped and not self._is_used and _suits(self._given, shape, dtype, domain):
            self._is_used = True
            return self._given
        suiting = [other for other in self._others if _suits(other, shape, dtype, domain)]
        return self.choice(suiting) if suiting and self.flag() else super().tensor(shape, dtype, domain)


def _suits(tensor: Tensor, shape: Shape, dtype: DType, domain: Domain) -> bool:
    if (tensor.shape, tensor.dtype) != (shape, dtype) or domain is ANY:
        return (tensor.shape, tensor.dtype) == (shape, dtype)
    with np.errstate(all="ignore"):
        values, (low, high) = cast(tensor.array, FLOAT64), domain.between or (-np.inf, np.inf)
    ordered = comparable(tensor.array)
    rises = not domain.ascending or not shape or (ordered[..., :-1] <= ordered[..., 1:]).all()
    return bool(rises and ((low <= values) & (values <= high)).all() and (not domain.nonzero or values.all()))
