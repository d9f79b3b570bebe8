"""A kernel is a function that claims to compute an op. A backend is a set of kernels."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar, Unpack

from opsieve.backends.arrays import Arrays, library
from opsieve.backends.compilers.route import Route
from opsieve.backends.declaration import Declaration, scope_of, with_signature
from opsieve.backends.live import Live, downloaded
from opsieve.backends.offers import Offer, Offers
from opsieve.backends.scope import Scope
from opsieve.errors import UsageError
from opsieve.reference import ops
from opsieve.reference.case import Call
from opsieve.reference.dtypes import Array
from opsieve.reference.op import Op
from opsieve.reference.state import destination

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Kernel:
    op: Op
    function: Callable[..., Any]
    arrays: Arrays
    scope: Scope
    is_eager_torch: bool = False

    def run(self, calls: Sequence[Call], live: Live) -> list[Array]:
        """Makes the one call on `live`'s copies of the inputs, and gives its outputs."""
        (call,) = calls
        live.returned = self._call(call, live)
        if written := self.op.written(call):
            live.returned = live.view(call.args[written])
        return downloaded(live.returned, self.arrays)

    def _call(self, call: Call, live: Live) -> Any:
        positional, keywords = self.scope.split(self.op, live.arguments(self.scope.complete(self.op, call)))
        return self.function(*positional, **keywords)


@dataclass(frozen=True)
class Compiled(Kernel):
    """An op on one route through a compiler."""

    route: Route = field(kw_only=True)

    def run(self, calls: Sequence[Call], live: Live) -> list[Array]:
        """Several calls run as one program. After its outputs come the storages that it writes."""
        if len(calls) == 1:
            return super().run(calls, live)
        live.returned = self._program(calls, live)
        written = dict.fromkeys(target.storage for call in calls if (target := destination(call)))
        return downloaded((*live.returned, *map(live.flat, written)), self.arrays)

    def _call(self, call: Call, live: Live) -> Any:
        return self._program([call], live)

    def _program(self, calls: Sequence[Call], live: Live) -> tuple[Any, ...]:
        program = self.route.program(calls)
        return self.route.run(program, [live.native(value) for value in program.inputs])


@dataclass
class Backend:
    kernels: list[Kernel]

    @functools.cached_property
    def offers(self) -> Offers:
        return Offers(
            Offer(number, k.op.name, k.scope, k.is_eager_torch, k.route.conventions if isinstance(k, Compiled) else ())
            for number, k in enumerate(self.kernels)
        )

    @property
    def scopes(self) -> dict[str, list[Scope]]:
        return self.offers.scopes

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
    scope = scope_of(known, declared)

    def declare(function: F) -> F:
        full = with_signature(scope, known, function)
        _declarations.append((op, function, declared))
        if _collectors:
            collect([Kernel(known, function, library(scope.arrays, scope.device), full)])
        return function

    return declare


def declarations_of(op: str, function: object) -> list[Declaration]:
    """What `implements` has been told about this function."""
    return [declared for name, marked, declared in _declarations if name == op and marked is function]
