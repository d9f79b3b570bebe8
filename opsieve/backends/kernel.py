"""A kernel is a function that claims to compute an op. A backend is a set of kernels."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar, Unpack

from opsieve.backends.arrays import Arrays, library
from opsieve.backends.compilers.route import Route
from opsieve.backends.declaration import Declaration, scope_of, with_signature
from opsieve.backends.live import Live, downloaded
from opsieve.backends.scope import Scope
from opsieve.errors import Unsupported, UsageError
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

    def run(self, call: Call, live: Live | None = None) -> tuple[list[Array], list[str]]:
        """Calls the function on copies of the inputs. Gives its outputs, and what it changed that it must not."""
        live = live or Live(self.arrays)
        return self.outputs(call, live), live.changed([call])

    def outputs(self, call: Call, live: Live) -> list[Array]:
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

    def run_whole(self, calls: Sequence[Call]) -> tuple[list[Array], list[str]]:
        """As one program. After its outputs come the storages that it writes."""
        live = Live(self.arrays)
        outputs = self._program(calls, live)
        written = dict.fromkeys(target.storage for call in calls if (target := destination(call)))
        return downloaded((*outputs, *map(live.flat, written)), self.arrays), live.changed(calls)

    def _call(self, call: Call, live: Live) -> Any:
        return self._program([call], live)

    def _program(self, calls: Sequence[Call], live: Live) -> tuple[Any, ...]:
        program = self.route.program(calls)
        return self.route.run(program, [live.native(value) for value in program.inputs])


@dataclass
class Backend:
    kernels: list[Kernel]
    has_crashed: bool = False  # on the latest case
    _by_op: dict[str, list[Kernel]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for kernel in self.kernels:
            self._by_op.setdefault(kernel.op.name, []).append(kernel)

    @property
    def scopes(self) -> dict[str, list[Scope]]:
        return {op: self.scopes_of(op) for op in self._by_op}

    def scopes_of(self, op: str) -> list[Scope]:
        return [kernel.scope for kernel in self._by_op.get(op, ())]

    def still_works(self) -> bool:
        """After a bad access, CUDA refuses all further work in the process."""
        try:
            return not self.has_crashed or all(arrays.start() for arrays in {kernel.arrays for kernel in self.kernels})
        except Exception:
            return False

    def routes_for(self, op: str, wanted: str) -> list[str]:
        """The wanted one if the backend has it, and otherwise all. A plain kernel has one, without a name."""
        routes = [kernel.scope.route for kernel in self._by_op.get(op, ())]
        return [wanted] if wanted in routes or not routes else list(dict.fromkeys(routes))

    def kernel_for(self, call: Call, route: str = "") -> Kernel:
        kernels = [kernel for kernel in self._by_op.get(call.op, ()) if kernel.scope.route == route]
        for kernel in kernels:
            if kernel.scope.holds(kernel.op, call):
                if isinstance(kernel, Compiled):
                    kernel.route.check_conventions(call)
                return kernel
        broken = {part: None for kernel in kernels for part in kernel.scope.broken(kernel.op, call)}
        raise Unsupported(
            f"no kernel takes this call of {call.op}" + f" (declared: {', '.join(broken)})" * bool(broken)
        )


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
