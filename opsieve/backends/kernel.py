"""A kernel is a function that claims to compute an op. A backend is a set of kernels."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar, Unpack

from opsieve.backends.arrays import Arrays, library
from opsieve.backends.arrays.functional import FunctionalArrays
from opsieve.backends.backward import differentiate, pull_back, track
from opsieve.backends.buffers import DeviceBuffers, downloaded
from opsieve.backends.contract import Contract, Convention
from opsieve.backends.declaration import Declaration, contract_of, op_for, with_signature
from opsieve.backends.offers import Offer, Offers
from opsieve.case import Array, Call
from opsieve.errors import UsageError
from opsieve.reference import ops
from opsieve.reference.gradients.calls import forward, has_backward
from opsieve.reference.op import Op

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Kernel:
    op: Op
    function: Callable[..., Any]
    arrays: Arrays
    contract: Contract
    is_eager_torch: bool = False
    conventions: Sequence[Convention] = ()

    def run(self, calls: Sequence[Call], buffers: DeviceBuffers) -> list[Array]:
        """Makes the one call on `buffers`'s copies of the inputs, and gives its outputs."""
        (call,) = calls
        if has_backward(call) and isinstance(self.arrays, FunctionalArrays):
            return pull_back(call, buffers, self.arrays, lambda: self._call(forward(call), buffers))
        if has_backward(call):
            track(call, buffers, self.contract.takes)
            buffers.returned = self._call(forward(call), buffers)
            return differentiate(call, buffers, self.contract.takes)
        buffers.returned = self._call(call, buffers)
        if written := self.op.written(call):
            buffers.returned = buffers.view(call.args[written])
        return downloaded(buffers.returned, self.arrays)

    def _call(self, call: Call, buffers: DeviceBuffers) -> Any:
        called = self.contract.called
        args = buffers.arguments(called.complete(self.op, call))
        if self.op.traced:
            return self.op.traced.run_kernel(self.function, {k: x for k, x in args.items() if k not in called.unsent})
        positional, keywords = called.split(self.op, args)
        result = self.function(*positional, **keywords)
        if self.op.is_backward and isinstance(result, tuple):  # ATen gives None for what `output_mask` leaves out
            return tuple(output for output in result if output is not None)
        return result


@dataclass
class Backend:
    kernels: list[Kernel]

    @functools.cached_property
    def offers(self) -> Offers:
        return Offers(
            Offer(number, k.op.name, k.contract, k.is_eager_torch, k.conventions)
            for number, k in enumerate(self.kernels)
        )

    @property
    def contracts(self) -> dict[str, list[Contract]]:
        return self.offers.contracts

    def still_works(self) -> bool:
        """After a bad access, CUDA refuses all further work in the process."""
        try:
            return all(arrays.start() for arrays in {kernel.arrays for kernel in self.kernels})
        except Exception:
            return False


_collectors: list[list[Kernel]] = []
_declarations: list[tuple[object, Op, object, Declaration]] = []


@contextmanager
def collecting() -> Iterator[list[Kernel]]:
    """Gathers the kernels that `implements` declares meanwhile."""
    _collectors.append([])
    try:
        yield _collectors[-1]
    finally:
        _collectors.pop()


def collect(kernels: Iterable[Kernel]) -> None:
    if _collectors:
        _collectors[-1].extend(kernels)


def implements(op: str | Callable[..., Any], **declared: Unpack[Declaration]) -> Callable[[F], F]:
    """Marks a function in a backend file as a kernel for `op`, and returns it unchanged.

    `op` is an op's name, or a torch function or module with an `example` of its arguments. The kernel is called as
    that would be, on arrays that keep their real strides. `Declaration` lists what else can be said about it.
    """
    if callable(op) and not declared:
        raise UsageError('write @opsieve.implements("add"), or @opsieve.implements(reference, example=(x, y))')
    known, rest = op_for(op, declared)
    known = register(known) if known.traced else known
    contract = contract_of(known, rest)

    def declare(function: F) -> F:
        full = with_signature(contract, known, function)
        _declarations.append((op, known, function, rest))
        if _collectors:
            collect([Kernel(known, function, library(contract.called.arrays, contract.called.device), full)])
        return function

    return declare


def register(op: Op) -> Op:
    """Makes a reference in torch known by its name. The kernels of one backend that share a name share one op."""
    earlier = next((kernel.op for kernels in _collectors[-1:] for kernel in kernels if kernel.op.name == op.name), op)
    if not (earlier.traced and op.traced and earlier.traced.is_like(op.traced)):
        raise UsageError(f"two different references are called {op.name}; give one of them another `name`")
    ops.OPS[op.name] = earlier
    return earlier


def declarations_of(op: object, function: object) -> list[tuple[Op, Declaration]]:
    """What `implements` has been told about this function."""
    marked = ((given, known, declared) for given, known, each, declared in _declarations if each is function)
    return [(known, declared) for given, known, declared in marked if op is given or op == known.name]
