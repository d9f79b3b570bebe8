"""An op is declared once: its valid arguments, its reference with its accuracy, and its torch call."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Flag, auto
from functools import cached_property, partial
from operator import attrgetter
from typing import Any, Literal, Protocol, TypeVar, get_args, get_origin

import numpy as np

from opsieve.case import Call, DType, Tensor, dtypes
from opsieve.errors import Invalid, UsageError, unknown
from opsieve.reference.bounds.expected import Expected, expect
from opsieve.reference.bounds.extremes import within_reach
from opsieve.reference.context import Context
from opsieve.reference.sampler import Args, Sampler

F = TypeVar("F", bound=Callable[..., Any])

_OPERANDS = (dtypes.Operand, dtypes.Operand | None)

# Arguments that do not have the input's shape, so that what a kernel declares of shapes does not mean them.
_PARAMETERS = (
    *("weight", "bias", "running_mean", "running_var", "boundaries", "src", "source", "value", "values"),
    *("dim", "dims", "size", "stride", "shifts", "repeats", "pad", "normalized_shape", "kernel_size", "output_size"),
    "split_size_or_sections",
)

# A call with a backward pass has these two as well.
OF_BACKWARD = REQUIRES_GRAD, GRAD_OUTPUTS = "requires_grad", "grad_outputs"

OPS: dict[str, "Op"] = {}
CATALOGUE: dict[str, "Op"] = {}  # the built-in ones. In OPS, a user's own may have taken the place of one
IN_PLACE: dict[str, "Op"] = {}  # such as add_


class Is(Flag):
    """What an op is like. tests/oracle/test_properties.py holds each built-in op's claims against its reference."""

    PLAIN = 0
    POINTWISE = auto()  # each output element comes of the matching elements of broadcast operands
    ALONG_DIM = auto()  # it works on each row along `dim` alone
    REDUCTION = auto()  # the same, and those axes go unless `keepdim` is set
    MONOTONE = auto()  # pointwise, and monotone in each operand on either side of zero
    SIGN_SENSITIVE = auto()  # pointwise, and the sign of a zero operand changes more than the sign of a zero
    PICKING = auto()  # its first output only holds elements of its data, and rises with them
    ADDING = auto()  # its output is a sum or a mean of elements of its data
    POSITION = auto()  # its output is the index of the extreme that `fold` names
    VIEW = auto()  # its result may share memory with its input
    BY_STRIDES = auto()  # a view whose answer depends on its input's layout
    IN_PLACE = auto()  # torch also has it with a trailing underscore
    WITH_OUT = auto()  # torch gives it an `out` keyword
    WRITING = IN_PLACE | WITH_OUT
    FLOAT8 = auto()  # torch also has it in float8
    UNSIGNED = auto()  # and in uint16, uint32 and uint64
    RARE = FLOAT8 | UNSIGNED


class Traced(Protocol):
    """A reference that a user wrote in torch."""

    examples: Sequence[Args]
    dtypes: Sequence[DType]  # those of the example
    destroyed: Sequence[str]  # those that it writes to
    advice: str  # for when nearly every case fails

    @property
    def plan(self) -> Mapping[str, Any]:
        """How it and its kernels are called."""

    @property
    def description(self) -> str:
        """Of the calls that are drawn."""

    @property
    def buffers(self) -> Sequence[str]:
        """The arguments that are a module's buffers, and not its parameters."""

    def run(self, args: Args) -> Sequence[Any]:
        """On torch tensors, which it may change."""

    def check(self, args: Mapping[str, Any]) -> None:
        """Raises Invalid if the call has no answer."""

    def planted(self, g: Sampler, args: Args) -> Args:
        """A valid call, now and then with NaN or -inf where the reference does not mind them."""

    def expected(self, args: Mapping[str, Any], context: Context) -> Sequence[Expected]: ...

    def sizes_of(self, args: Mapping[str, Any]) -> Mapping[str, Any]:
        """By named axis."""

    def smaller(self, args: Args) -> Iterator[Args]: ...

    def is_like(self, other: Any) -> bool:
        """Whether both are the same function, tested on the same calls."""

    def run_kernel(self, kernel: Any, args: Args) -> tuple[Any, ...]: ...


@dataclass(frozen=True)
class Op:
    name: str
    reference: Callable[..., Any]  # has the torch function's signature
    sample: Callable[[Sampler], Args]
    dtypes: Sequence[DType] = dtypes.ALL  # those that are drawn unless others are asked for
    aten: Sequence[str] = field(default_factory=tuple)
    auxiliary: Sequence[str] = ()  # index and mask arguments, which a limit on dtypes leaves alone
    composed: Callable[..., Any] | None = None  # where torch lacks the op; takes the torch module first
    shaped: Sequence[str] = ()  # the `main` arguments, where their names mislead
    properties: Is = Is.PLAIN
    batch: Callable[[Args], int] | None = None  # how many axes at the front of `input` only number its items
    fold: Literal["", "sum", "mean", "cumsum", "max", "min", "any", "all"] = (
        ""  # how a long row's pieces are put together
    )
    destinations: Sequence[DType] = ()  # the dtypes of its in-place form, where they are fewer
    # Where torch has it with this signature. "torch._" stands for a name with a leading underscore.
    home: Literal["torch", "F", "torch.Tensor", "torch.linalg", "torch._", "torch.ops.aten"] = "torch"
    in_place_of: str = ""  # the op whose result this one writes to its first argument
    traced: Traced | None = None
    pinned: Sequence[str] = ()  # arguments that are no indices, and yet keep a dtype of their own

    @property
    def plain(self) -> "Op":
        return CATALOGUE[self.in_place_of] if self.in_place_of else self

    @cached_property
    def every_dtype(self) -> tuple[DType, ...]:
        """With those that must be asked for."""
        properties = Is.PLAIN if self.in_place_of and self.plain.destinations else self.plain.properties
        return (
            *self.dtypes,
            *dtypes.UNSIGNED * (Is.UNSIGNED in properties),
            *dtypes.FLOAT8S * (Is.FLOAT8 in properties),
        )

    @property
    def is_built_in(self) -> bool:
        return bool(self.in_place_of) or (self.name in CATALOGUE and CATALOGUE[self.name].reference is self.reference)

    @property
    def is_in_torch(self) -> bool:
        return self.is_built_in or self.composed is not None

    @property
    def examples(self) -> list[Call]:
        """The calls that a user gave with a reference in torch."""
        return [Call(self.name, self.ordered(args)) for args in self.traced.examples] if self.traced else []

    @cached_property
    def is_differentiable(self) -> bool:
        """Whether torch can be asked for its gradients. It may still have none."""
        is_free = self.signature.parameters.keys().isdisjoint(OF_BACKWARD) and not self.in_place_of
        return is_free and (self.is_in_torch or self.traced is not None) and not self.is_backward

    @property
    def is_backward(self) -> bool:
        return self.is_built_in and "_backward" in self.name

    @cached_property
    def takes_out(self) -> bool:
        return Is.WITH_OUT in self.properties

    @cached_property
    def is_pointwise(self) -> bool:
        return Is.POINTWISE in self.plain.properties

    @property
    def spelling(self) -> str:
        """Its name in torch, with F for torch.nn.functional. Empty if torch lacks it."""
        if self.composed or not self.is_built_in:
            return ""
        name = self.aten[0] if self.home == "torch.ops.aten" else self.name
        return self.home + name if self.home == "torch._" else f"{self.home}.{name}"

    def in_torch(self, torch: Any) -> Callable[..., Any]:
        """Its function in the module that is given. No reference calls that."""
        if self.composed:
            return partial(self.composed, torch)
        root, _, path = self.spelling.partition(".")
        function: Callable[..., Any] = attrgetter(path)(torch.nn.functional if root == "F" else torch)
        return function

    def has(self, properties: Is) -> bool:
        """Whether it has any of these."""
        return bool(self.properties & properties)

    def in_place(self) -> "Op":
        home: Any = "F" if self.home == "F" else "torch.Tensor"
        name, dtypes = f"{self.name}_", self.destinations or self.dtypes
        alike: Any = {field: getattr(self, field) for field in ("reference", "sample", "auxiliary", "shaped")}
        return Op(name, dtypes=dtypes, home=home, in_place_of=self.name, **alike)

    def written(self, call: Call) -> str:
        """The name of the argument that the call writes to, if any."""
        return self.required[0] if self.in_place_of else "out" if "out" in call.args and self.takes_out else ""

    @cached_property
    def main(self) -> Sequence[str]:
        """The arguments that a declaration of ranks or extents is about."""
        named = [name for name in self.required if name not in (*self.auxiliary, *_PARAMETERS)]
        return self.shaped or named or self.required[:1]

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.reference)

    @cached_property
    def required(self) -> tuple[str, ...]:
        return tuple(name for name in self.signature.parameters if name not in self.defaults)

    @cached_property
    def defaults(self) -> dict[str, Any]:
        return {name: p.default for name, p in self.signature.parameters.items() if p.default is not p.empty}

    @cached_property
    def operands(self) -> tuple[str, ...]:
        """The arguments that may be a tensor or a Python scalar."""
        return tuple(name for name, p in self.signature.parameters.items() if p.annotation in _OPERANDS)

    @cached_property
    def scalars(self) -> tuple[str, ...]:
        """The arguments that may be a Python number which enters the arithmetic, unlike a dim or a count."""
        kinds = (*_OPERANDS, dtypes.Scalar, float, float | None)
        return tuple(name for name, p in self.signature.parameters.items() if p.annotation in kinds)

    @property
    def usage(self) -> str:
        return f"{self.name}({', '.join([*self.required, *(f'{k}={v}' for k, v in self.defaults.items())])})"

    @property
    def dtypes_in_words(self) -> str:
        return dtypes.in_words(self.dtypes)

    def choices(self, name: str) -> list[str]:
        """The strings that an argument annotated with Literal may be."""
        annotation = getattr(self.signature.parameters.get(name), "annotation", None)
        parts = (annotation, *get_args(annotation))
        return [choice for part in parts if get_origin(part) is Literal for choice in get_args(part)]

    @cached_property
    def _names(self) -> list[str]:
        return [*self.signature.parameters, *["out"] * self.takes_out, *OF_BACKWARD * self.is_differentiable]

    def ordered(self, args: Mapping[str, Any]) -> Args:
        """The arguments in the signature's order, checked by name."""
        names = self._names
        for name in args:
            if name not in names:
                raise unknown(f"argument of {self.name}", name, names)
        for name in self.required:
            if name not in args:
                raise Invalid(f"{self.name} lacks its argument {name!r}")
        return {name: args[name] for name in names if name in args}

    def split(self, args: Mapping[str, Any]) -> tuple[list[Any], Args]:
        """The arguments as a kernel gets them: required ones by position, optional ones by keyword."""
        return [args[name] for name in self.required], {k: v for k, v in args.items() if k not in self.required}

    def data_dtypes(self, call: Call) -> set[DType]:
        """The dtypes of the call's data tensors and of its `dtype` argument."""
        skipped = self._not_data
        return {
            leaf.storage.dtype if isinstance(leaf, Tensor) else leaf
            for name, leaf in call.leaves()
            if name not in skipped and isinstance(leaf, (Tensor, np.dtype))
        }

    @cached_property
    def _not_data(self) -> frozenset[str]:
        results = [*["out"] * self.takes_out, *OF_BACKWARD * self.is_differentiable]
        return frozenset([*self.auxiliary, *results, *self.pinned])

    def without_out(self, args: Mapping[str, Any]) -> Args:
        return {name: value for name, value in args.items() if name != "out" or not self.takes_out}

    @np.errstate(all="ignore")
    def evaluate(self, args: Mapping[str, Any], context: Context) -> tuple[Expected, ...]:
        """What each output may be, given NumPy arguments. Raises Invalid if the call has no answer."""
        with context:
            result = self.reference(**(self.without_out(args) if "out" in args else args))
            context.several = isinstance(result, tuple)
            return within_reach(tuple(map(expect, result if context.several else [result])), args.values())


def op(
    sample: Callable[[Sampler], Args],
    properties: Is = Is.PLAIN,
    *,
    name: str = "",
    dtypes: Iterable[Any] = dtypes.ALL,
    auxiliary: Sequence[str] = (),
    composed: Callable[..., Any] | None = None,
    **internal: Any,
) -> Callable[[F], F]:
    """Declares the decorated function as the reference of the op with its name, or with `name`.

    `sample` builds valid arguments. `auxiliary` names those that are indices or masks. `composed`,
    given the torch module and then the arguments, computes the op in torch as a second opinion.
    """

    def declare(reference: F) -> F:
        called = checked_name(name or reference.__name__)
        details = {"aten": () if CATALOGUE else (called,), "auxiliary": auxiliary, "composed": composed, **internal}
        OPS[called] = Op(called, reference, sample, listed_dtypes(dtypes), properties=properties, **details)
        return reference

    return declare


def named_dtype(name: object) -> DType:
    if not isinstance(name, str) or name not in dtypes.BY_NAME:
        raise unknown("dtype", name, dtypes.BY_NAME)
    return dtypes.BY_NAME[name]


def listed_dtypes(given: Iterable[Any]) -> tuple[DType, ...]:
    """From names, or NumPy's or torch's dtypes."""
    items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return tuple(named_dtype(getattr(item, "__name__", str(item)).removeprefix("torch.")) for item in items)


class OwnName(str):
    """That of a user's op in a case file. A built-in op may have the same, and is not meant."""


def is_catalogued(name: str) -> bool:
    return not isinstance(name, OwnName) and (OPS[name].is_built_in if name in OPS else name in IN_PLACE)


def checked_name(name: str) -> str:
    """It goes into file names and scripts."""
    if not re.fullmatch(r"[A-Za-z_]\w{0,79}", name, re.ASCII):
        raise UsageError(f"{name[:80]!r} is no name for an op: use up to 80 letters, digits and underscores")
    return name
