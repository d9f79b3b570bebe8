"""What a kernel takes, how it computes and how it is called. Generation and minimizing stay inside that."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from opsieve.backends.instrumentation import Instrumentation
from opsieve.case import Call, Result, Tensor, dtypes, leaves
from opsieve.case.dtypes import FLOAT16, FLOAT64, RARE, DType, cast, finfo, is_float
from opsieve.defaults import ACCURACIES
from opsieve.reference import ops
from opsieve.reference.context import Rules
from opsieve.reference.gradients.calls import forward, has_backward
from opsieve.reference.op import REQUIRES_GRAD, Op
from opsieve.reference.sampler import Args
from opsieve.reference.writing import overlaps_itself


class Extents(NamedTuple):
    axis: int  # counted from the back
    allowed: Sequence[int]  # ascending
    argument: str = ""  # or all the main ones


@dataclass(frozen=True)
class Constraints:
    """The calls that a kernel takes. `Declaration` says what each field means."""

    dtypes: frozenset[DType] = frozenset(dtypes.ALL)
    absent: frozenset[str] = frozenset()
    present: frozenset[str] = frozenset()
    fixed: tuple[tuple[str, Any], ...] = ()
    ranks: tuple[tuple[str, tuple[int, ...]], ...] = ()  # by argument
    extents: tuple[Extents, ...] = ()
    tiles: tuple[int, ...] = ()
    contiguous: bool = False
    broadcast: bool = True
    mixed_dtypes: bool = True
    empty: bool = True
    between: tuple[float, float] | None = None  # with it, all values are finite
    subnormals: bool = True
    overwrites: frozenset[str] = frozenset()
    out: str = ""  # whether it takes `out`: "" for never, "optionally" or "always"
    grad: frozenset[str] | None = frozenset()  # the arguments that it has gradients for; None leaves that to the run
    unasked: frozenset[DType] = RARE  # further dtypes, drawn only in the ops that are made for them

    def drawn(self, op: Op) -> frozenset[DType]:
        """The dtypes that a call of the op may have."""
        return _drawn(self.dtypes, self.unasked, tuple(op.dtypes), op.every_dtype)

    def suits(self, op: Op) -> bool:
        return not self.drawn(op).isdisjoint(op.every_dtype)

    def overwritten(self, call: Call) -> list[Tensor]:
        """The tensors that the kernel may destroy."""
        given = (leaf for name in self.overwrites for leaf in leaves(call.args.get(name)))
        return [leaf for leaf in given if isinstance(leaf, Tensor)]

    def with_fixed(self, op: Op, call: Call) -> Call:
        return Call(call.op, op.ordered({**call.args, **dict(self.fixed)})) if self.fixed else call

    def differentiated(self, op: Op, unless_declared: bool) -> frozenset[str]:
        """The arguments whose gradients a run judges. `unless_declared` is what --grad says."""
        return self.grad if self.grad is not None else all_gradients(op) if unless_declared else frozenset()

    def holds(self, op: Op, call: Call) -> bool:
        is_plain = self._takes_anything and REQUIRES_GRAD not in call.args  # as is usual for built-in backends
        return is_plain or not any(self.broken(op, call))

    @cached_property
    def _takes_anything(self) -> bool:
        has_all = len(self.dtypes | self.unasked) == len(dtypes.KNOWN)
        return has_all and self.out == "optionally" and not (self.absent or self.is_narrow)

    def broken(self, op: Op, call: Call) -> Iterator[str]:
        """The parts of the declaration that the call is outside of."""
        data = op.data_dtypes(call)
        if not data - self.unasked <= self.dtypes:
            yield "dtypes"
        if not self.absent.isdisjoint(call.args):
            yield f"no {', '.join(sorted(self.absent & call.args.keys()))}"
        if op.takes_out and (not self.out if "out" in call.args else self.out == "always"):
            yield "out" if self.out else "no out"
        if self.grad is not None and has_backward(call) and not self.grad.issuperset(call.args[REQUIRES_GRAD]):
            yield "grad"
        if self.is_narrow:
            yield from (name for name, holds in self._narrow_checks(op, call, data) if not holds)

    @cached_property
    def is_narrow(self) -> bool:
        """Whether it limits more than dtypes and absent keywords."""
        lifted = self.broadcast and self.mixed_dtypes and self.empty and self.subnormals and not self.overwrites
        return any((self.present, self.fixed, self.ranks, self.extents, self.contiguous, self.between, not lifted))

    def _narrow_checks(self, op: Op, call: Call, data: set[DType]) -> Iterator[tuple[str, bool]]:
        args = op.defaults | dict(call.args)
        tensors = [(name, leaf) for name, leaf in call.leaves() if isinstance(leaf, Tensor)]
        yield "present", all(call.args.get(name) is not None for name in self.present)
        yield "fixed", all(repr(args[name]) == repr(value) for name, value in self.fixed)
        yield "ranks", all(rank in allowed for name, allowed in self.ranks for rank in _ranks(args[name]))
        for axis, allowed, argument in self.extents:
            meant = (tensor for name, tensor in tensors if name in ([argument] if argument else op.main))
            yield "extents", all(tensor.ndim >= -axis and tensor.shape[axis] in allowed for tensor in meant)
        # A caller chooses how the inputs lie, but autograd hands over an incoming gradient in any layout.
        inputs = forward(call).tensors
        yield "contiguous", not self.contiguous or all(tensor.is_plain for tensor in inputs)
        yield "mixed_dtypes", self.mixed_dtypes or len(data) < 2
        yield "empty", self.empty or all(tensor.size for _, tensor in tensors)
        for tensor in self.overwritten(call):  # writing to it must not change what is still to be read
            is_alone = sum(other.storage is tensor.storage for _, other in tensors) == 1
            yield "overwrites", is_alone and not (tensor in inputs and overlaps_itself(tensor))
        if not self.broadcast:
            operands = (name for name in op.operands if name in op.main and name not in dict(self.fixed))
            yield "broadcast", all(isinstance(args[name], Tensor | Result) for name in operands)
            shapes = {tensor.shape for name, tensor in tensors if name != "value"}
            yield "broadcast", len(shapes) < 2 or not op.is_pointwise
        if self.between or not self.subnormals:
            with np.errstate(all="ignore"):
                yield from self._value_checks(op, call, tensors)

    def _value_checks(self, op: Op, call: Call, tensors: list[tuple[str, Tensor]]) -> Iterator[tuple[str, bool]]:
        given = (value for name, value in call.args.items() if name in op.scalars and name not in dict(self.fixed))
        numbers = np.array([value for value in given if type(value) is float])
        yield "finite", not self.between or bool(np.isfinite(numbers).all())
        yield "subnormals", self.subnormals or not _has_subnormals(numbers, dtypes.FLOAT32)
        for name, tensor in tensors:
            values = cast(tensor.values, FLOAT64)
            if self.between and name in op.auxiliary:
                yield "finite", bool(np.isfinite(values).all())
            elif self.between and tensor.dtype != dtypes.BOOL:
                yield "finite or between", bool(((self.between[0] <= values) & (values <= self.between[1])).all())
            yield "subnormals", self.subnormals or not _has_subnormals(values, tensor.dtype)


@dataclass(frozen=True)
class Calling:
    """How a kernel is called."""

    arrays: str = "numpy"
    device: str = ""
    always: tuple[str, ...] = ()  # keywords that are optional in torch, but that it needs
    unsent: frozenset[str] = frozenset()  # arguments that cannot vary, and that it has no parameter for
    defaults: tuple[tuple[str, Any], ...] = ()  # its own, where they differ from torch's
    instrumentation: Instrumentation | None = None
    has_accuracy: bool = False  # whether that is declared, so that a launch of Triton does not change it
    has_narrow_integers: bool = False  # whether it may give 32 bits where torch gives int64
    has_triton: bool = False  # whether its backend has Triton kernels
    # For a compiler.
    route: str = ""  # its features, with commas between
    is_eager: bool = False  # whether it runs a program as it stands, so that a new shape costs nothing
    symbolic: bool = False  # whether one compile serves other extents
    offloads: bool = False  # whether it is for a device, so that a call which launches nothing ran on the host

    def complete(self, op: Op, call: Call) -> Call:
        needed = {name: op.defaults[name] for name in self.always}
        return Call(call.op, needed | dict(call.args)) if needed else call

    def split(self, op: Op, args: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """As the function gets them: required ones by position, optional ones by keyword."""
        sent = {name: value for name, value in args.items() if name not in self.unsent} if self.unsent else dict(args)
        return [sent.pop(name) for name in op.required if name in sent], sent


class Contract(NamedTuple):
    takes: Constraints = Constraints()
    computes: Rules = Rules()
    called: Calling = Calling()

    def taking(self, **changes: Any) -> "Contract":
        return self._replace(takes=replace(self.takes, **changes))

    def asked_for(self, wanted: Iterable[DType]) -> "Contract":
        """In only these dtypes."""
        return self.taking(dtypes=(self.takes.dtypes | self.takes.unasked) & set(wanted), unasked=frozenset())

    def calling(self, **changes: Any) -> "Contract":
        return self._replace(called=replace(self.called, **changes))

    def rules(self, accuracy: str = "strict") -> Rules:
        """`accuracy` is that of the run. The looser of the two counts."""
        is_looser = accuracy != "strict" and ACCURACIES.index(accuracy) > ACCURACIES.index(self.computes.accuracy)
        return replace(self.computes, accuracy=accuracy) if is_looser else self.computes

    def form(self, tensors: Sequence[Tensor]) -> tuple[object, ...]:
        """What a compiled program depends on. Extents of 0 and 1 are never symbolic."""
        if self.called.symbolic:
            return tuple((t.dtype, *(min(n, 2) for n in t.shape)) for t in tensors)
        storages, is_plain = [tensor.storage for tensor in tensors], self.takes.contiguous
        return tuple((t.dtype, t.shape, is_plain or (t.strides, t.offset, storages.index(t.storage))) for t in tensors)


@dataclass(frozen=True)
class Convention:
    """Where a project documents another answer than torch's. Such a call is unsupported."""

    ops: Collection[str]  # empty for all
    says: str
    source: str
    applies: Callable[[Args], bool]  # given the arguments with their defaults, tensors as in a case


@cache
def _drawn(
    asked: frozenset[DType], unasked: frozenset[DType], usual: Sequence[DType], every: Sequence[DType]
) -> frozenset[DType]:
    return (asked - RARE.difference(every)) | unasked.intersection(usual)


def all_gradients(op: Op) -> frozenset[str]:
    """A module's buffers are not trained."""
    names = frozenset(op.signature.parameters) - frozenset(op.traced.buffers if op.traced else ())
    return names if op.is_differentiable else frozenset()


def is_taken(call: Call, contracts: Iterable[Contract]) -> bool:
    return any(contract.takes.holds(ops.named(call.op), call) for contract in contracts)


def on_route(route: str, contracts: Iterable[Contract]) -> list[Contract]:
    return [contract for contract in contracts if contract.called.route == route]


def on_torch(device: str, **called: Any) -> Contract:
    """That of torch itself, or of a compiler that takes all that torch does."""
    return Contract(
        Constraints(out="optionally", grad=None), Rules(usual_accuracy(device)), Calling("torch", device, **called)
    )


def usual_accuracy(device: str) -> str:
    return "cuda" if device.startswith("cuda") else "strict"


def _ranks(argument: Any) -> list[int]:
    """A list of numbers, such as normalized_shape, has one for each axis."""
    if tensors := [leaf for leaf in leaves(argument) if isinstance(leaf, Tensor)]:
        return [tensor.ndim for tensor in tensors]
    return [len(argument)] if isinstance(argument, tuple) else []


def _has_subnormals(values: dtypes.Array, dtype: DType) -> bool:
    """Those of float16 and float8 are normal in float32, where they are computed."""
    if not is_float(dtype) or dtype in (FLOAT16, *dtypes.FLOAT8S):
        return False
    return bool(((values != 0) & (abs(values) < float(finfo(dtype).smallest_normal))).any())
