"""A kernel is a function that claims to compute an op. A backend is a set of kernels."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from opsieve.backends.arrays import LIBRARIES, Arrays
from opsieve.errors import Unsupported, UsageError, unknown
from opsieve.reference import dtypes, ops
from opsieve.reference.case import Call, Tensor
from opsieve.reference.dtypes import Array, DType
from opsieve.reference.op import Op

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Scope:
    """The calls of an op that a kernel takes. Generation stays inside it."""

    dtypes: frozenset[DType] = frozenset(dtypes.ALL)
    absent: frozenset[str] = frozenset()  # optional keywords that the function lacks
    always: tuple[str, ...] = ()  # keywords that are optional in torch, but that the function needs
    arrays: str = "numpy"
    tf32: bool = False

    def complete(self, op: Op, call: Call) -> Call:
        return Call(call.op, {**{name: op.defaults[name] for name in self.always}, **call.args})

    def holds(self, op: Op, call: Call) -> bool:
        return self.absent.isdisjoint(call.args) and op.data_dtypes(call) <= self.dtypes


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
        arrays = self.arrays
        tensors = [(name, leaf) for name, leaf in call.leaves() if isinstance(leaf, Tensor)]
        copies = {storage: arrays.upload(storage.data) for storage in {t.storage: None for _, t in tensors}}

        def native(leaf: Any) -> Any:
            if isinstance(leaf, Tensor):
                return arrays.view(copies[leaf.storage], leaf)
            return arrays.dtype(leaf) if isinstance(leaf, np.dtype) else leaf

        positional, keywords = self.op.split(self.scope.complete(self.op, call).map(native).args)
        result = self.function(*positional, **keywords)
        outputs = [self._download(output) for output in (result if isinstance(result, tuple) else [result])]
        changed = {s for s, copy in copies.items() if arrays.download(copy).tobytes() != s.data.tobytes()}
        return outputs, [name for name, tensor in tensors if tensor.storage in changed]

    def _download(self, output: object) -> Array:
        if not self.arrays.owns(output):
            got = "None" if output is None else f"a {type(output).__module__}.{type(output).__name__}"
            got = got.replace("builtins.", "")
            raise WrongReturn(f"returned {got}, not an array of {self.arrays.name} or a tuple of them")
        return self.arrays.download(output)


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

    def kernel_for(self, call: Call) -> Kernel:
        for kernel in self._by_op.get(call.op, ()):
            if kernel.scope.holds(kernel.op, call):
                return kernel
        raise Unsupported(f"no kernel takes this call of {call.op}")


_collectors: list[list[Kernel]] = []


@contextmanager
def collecting() -> Iterator[list[Kernel]]:
    """Gathers the kernels that `implements` declares meanwhile."""
    _collectors.append([])
    try:
        yield _collectors[-1]
    finally:
        _collectors.pop()


def implements(
    op: str, *, dtypes: Iterable[Any] | None = None, arrays: str = "numpy", tf32: bool = False
) -> Callable[[F], F]:
    """Marks a function in a backend file as a kernel for `op`, and returns it unchanged.

    It is called as the torch function would be, on arrays of "numpy", "torch" or "opencl" that
    keep their real strides. `dtypes` limits the data tensors, not index or mask tensors. `tf32`
    declares that matrix products cut their float32 operands to TF32.
    """
    if not isinstance(op, str):
        raise UsageError('implements needs the name of an op: write @opsieve.implements("add")')
    declared = ops.named(op)
    if arrays not in LIBRARIES:
        raise unknown("array library", arrays, LIBRARIES)
    allowed = Scope().dtypes if dtypes is None else _dtype_set(dtypes)

    def declare(function: F) -> F:
        absent, always = _keywords(declared, function)
        if _collectors:
            _collectors[-1].append(
                Kernel(declared, function, LIBRARIES[arrays](), Scope(allowed, absent, tuple(always), arrays, tf32))
            )
        return function

    return declare


def _dtype_set(given: Iterable[Any]) -> frozenset[DType]:
    items = [given] if isinstance(given, str) else given
    names = (getattr(item, "__name__", str(item)).removeprefix("torch.") for item in items)
    return frozenset(map(dtypes.named, names))


def _keywords(op: Op, function: Callable[..., Any]) -> tuple[frozenset[str], list[str]]:
    """The op's optional keywords that the function lacks, and those it cannot do without."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # a built-in, such as torch's own functions
        return frozenset(), []
    try:
        taken = signature.bind_partial(*op.required).arguments
        rest = {name: p for name, p in signature.parameters.items() if name not in taken}
        named = {name: p for name, p in rest.items() if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
        always = [name for name in op.defaults if name in named and named[name].default is named[name].empty]
        signature.bind(*op.required, **dict.fromkeys(always))
    except TypeError as error:
        raise UsageError(f"the kernel cannot be called as {op.usage}: {error}") from None
    if any(p.kind is p.VAR_KEYWORD for p in rest.values()):
        return frozenset(), always
    return frozenset(op.defaults.keys() - named.keys()), always
