"""A kernel is a function that claims to compute an op. A backend is a set of kernels."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar, Unpack

from opsieve.backends.arrays import Arrays, library
from opsieve.backends.buffers import DeviceBuffers, downloaded
from opsieve.backends.contract import Contract, Convention
from opsieve.backends.declaration import Declaration, contract_of, with_signature
from opsieve.backends.offers import Offer, Offers
from opsieve.case import Array, Call
from opsieve.errors import UsageError
from opsieve.reference import ops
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
        buffers.returned = self._call(call, buffers)
        if written := self.op.written(call):
            buffers.returned = buffers.view(call.args[written])
        return downloaded(buffers.returned, self.arrays)

    def _call(self, call: Call, buffers: DeviceBuffers) -> Any:
        called = self.contract.called
        positional, keywords = called.split(self.op, buffers.arguments(called.complete(self.op, call)))
        return self.function(*positional, **keywords)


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
_declarations: list[tuple[str, object, Declaration]] = []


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


def implements(op: str, **declared: Unpack[Declaration]) -> Callable[[F], F]:
    """Marks a function in a backend file as a kernel for `op`, and returns it unchanged.

    It is called as the torch function would be, on arrays that keep their real strides.
    `Declaration` lists what can be said about the calls that it takes and about its accuracy.
    """
    if not isinstance(op, str):
        raise UsageError('implements needs the name of an op: write @opsieve.implements("add")')
    known = ops.named(op)
    contract = contract_of(known, declared)

    def declare(function: F) -> F:
        full = with_signature(contract, known, function)
        _declarations.append((op, function, declared))
        if _collectors:
            collect([Kernel(known, function, library(contract.called.arrays, contract.called.device), full)])
        return function

    return declare


def declarations_of(op: str, function: object) -> list[Declaration]:
    """What `implements` has been told about this function."""
    return [declared for name, marked, declared in _declarations if name == op and marked is function]
