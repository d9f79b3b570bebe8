"""A kernel is a function that claims to compute an op. A backend is a set of kernels."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar, Unpack

import numpy as np

from opsieve.backends.arrays import Arrays, library
from opsieve.backends.compilers.program import Program
from opsieve.backends.compilers.route import Route
from opsieve.backends.declaration import Declaration, scope_of, with_signature
from opsieve.backends.scope import Scope
from opsieve.errors import Unsupported, UsageError
from opsieve.reference import ops
from opsieve.reference.case import Call, Tensor
from opsieve.reference.dtypes import Array
from opsieve.reference.op import Op
from opsieve.reference.storage import Storage

F = TypeVar("F", bound=Callable[..., Any])

_COMPARED = 2**20  # elements at a time


class WrongReturn(Exception):
    """A kernel returned something other than arrays of its library."""


@dataclass(frozen=True)
class Kernel:
    op: Op
    function: Callable[..., Any]
    arrays: Arrays
    scope: Scope
    is_eager_torch: bool = False

    def run(self, call: Call) -> tuple[list[Array], list[str]]:
        """Calls the function on copies of the inputs. Gives its outputs, and the arguments it changed."""
        args, copies = native(self.scope.complete(self.op, call), self.arrays)
        positional, keywords = self.scope.split(self.op, args)
        outputs = downloaded(self.function(*positional, **keywords), self.arrays)
        return outputs, _changed([call], copies, self.arrays)


@dataclass(frozen=True)
class Compiled(Kernel):
    """An op on one route through a compiler."""

    route: Route = field(kw_only=True)

    def run(self, call: Call) -> tuple[list[Array], list[str]]:
        program = Program.of([call], self.route.dialect)
        args, copies = native(Call(call.op, {"inputs": tuple(program.inputs)}), self.arrays)
        outputs = downloaded(self.function(program, args["inputs"]), self.arrays)
        return outputs, _changed([call], copies, self.arrays)


def _changed(calls: Sequence[Call], copies: Mapping[Storage, Any], arrays: Arrays) -> list[str]:
    changed = {storage for storage, copy in copies.items() if not _is_intact(arrays, copy, storage)}
    leaves = (named for call in calls for named in call.leaves()) if changed else ()
    return [name for name, leaf in leaves if isinstance(leaf, Tensor) and leaf.storage in changed]


def native(call: Call, arrays: Arrays) -> tuple[dict[str, Any], dict[Storage, Any]]:
    """The call's arguments in an array library, and the copies of its storages that they view."""
    storages = dict.fromkeys(tensor.storage for tensor in call.tensors)
    copies = {storage: arrays.upload(storage.data) for storage in storages}

    def convert(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return arrays.view(copies[leaf.storage], leaf)
        return arrays.dtype(leaf) if isinstance(leaf, np.dtype) else leaf

    return dict(call.map(convert).args), copies


def downloaded(result: object, arrays: Arrays) -> list[Array]:
    outputs = result if isinstance(result, tuple) else (result,)
    for output in outputs:
        if not arrays.owns(output):
            kind = type(output)
            got = "None" if output is None else f"a {kind.__module__}.{kind.__name__}".replace("builtins.", "")
            hint = '; to work on torch tensors, declare arrays="torch"' * (got == "a torch.Tensor")
            raise WrongReturn(f"returned {got}, not an array of {arrays.name} or a tuple of them{hint}")
    return [arrays.download(output) for output in outputs]


def _is_intact(arrays: Arrays, copy: Any, storage: Storage) -> bool:
    if storage.size <= _COMPARED:
        return arrays.download(copy).tobytes() == storage.data.tobytes()
    starts = range(0, storage.size, _COMPARED)
    pieces = (Tensor(storage, (min(_COMPARED, storage.size - start),), (1,), start) for start in starts)
    return all(arrays.download(arrays.view(copy, piece)).tobytes() == piece.array.tobytes() for piece in pieces)


@dataclass
class Backend:
    kernels: list[Kernel]
    _by_op: dict[str, list[Kernel]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for kernel in self.kernels:
            self._by_op.setdefault(kernel.op.name, []).append(kernel)

    @property
    def scopes(self) -> dict[str, list[Scope]]:
        return {op: [kernel.scope for kernel in kernels] for op, kernels in self._by_op.items()}

    def still_works(self) -> bool:
        """After a bad access, CUDA refuses all further work in the process."""
        try:
            return all(arrays.start() for arrays in {kernel.arrays for kernel in self.kernels})
        except Exception:
            return False

    def routes_for(self, op: str, wanted: str) -> list[str]:
        """The wanted one if the backend has it, and otherwise all. A plain kernel has one, without a name."""
        routes = list(dict.fromkeys(kernel.scope.route for kernel in self._by_op.get(op, ())))
        return [wanted] if wanted in routes or not routes else routes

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
            _collectors[-1].append(Kernel(known, function, library(scope.arrays, scope.device), full))
        return function

    return declare


def declarations_of(op: str, function: object) -> list[Declaration]:
    """What `implements` has been told about this function."""
    return [declared for name, marked, declared in _declarations if name == op and marked is function]
