"""Makes an op of a torch function or module."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from opsieve.case import DType, Shape, Tensor
from opsieve.case.dtypes import FLOATS, is_float, limits
from opsieve.case.storage import HUGE
from opsieve.errors import TooLarge, UsageError
from opsieve.reference.examples.axes import Sizes, flat
from opsieve.reference.examples.contents import Contents
from opsieve.reference.examples.function import Function, as_torch
from opsieve.reference.examples.inference import family_of
from opsieve.reference.examples.reference import TorchReference, raising_is_invalid
from opsieve.reference.op import CATALOGUE, IN_PLACE, Is, Op, checked_name
from opsieve.reference.sampler import ANY, Args, Domain, Sampler


def traced_op(
    target: Any,
    example: Any = None,
    name: str | None = None,
    shapes: Mapping[str, str] | None = None,
    values: Mapping[str, Contents] | None = None,
    sample: Callable[[Sampler], Args] | None = None,
) -> Op:
    own = getattr(getattr(target, "func", target), "__name__", type(target).__name__).strip("<>")
    with naming(name := checked_name(name or own + "_in_torch" * (own in (*CATALOGUE, *IN_PLACE)))):
        if name in CATALOGUE:
            raise UsageError("that is a built-in op; give yours another name")
        if (example is None) == (sample is None):
            raise UsageError("it needs either an example of its arguments, as in example=(x, weight), or a sample")
        if not isinstance(shapes or {}, Mapping) or not all(
            isinstance(x, Contents) for x in dict(values or {}).values()
        ):
            raise UsageError("shapes and values are dicts by argument, of strings and of opsieve.values")
        is_list = isinstance(example, list) and example and all(isinstance(each, tuple) for each in example)
        given = example if is_list else [example if isinstance(example, tuple | list) else (example,)]
        function = Function.of(target, given[0])
        examples = [sample(_Plain())] if sample else list(map(function.bound, given))
        reference = TorchReference(function, [_Sampled(sample)] if sample else [])
        sent = try_out(reference, examples)
        if not sample:
            reference.families = [
                family_of(function, each, _for(each, examples, shapes), _for(each, examples, values))
                for each in examples
            ]
            for each in examples:
                reference.sizes_of(each)
            reference.examples = sent
            reference.remark = "; an example is too large to judge, and is not sent" * (len(sent) < len(examples))
        return op_of(name, reference, examples[0])


def _for(example: Args, examples: Sequence[Args], declared: Mapping[str, Any] | None) -> dict[str, Any]:
    """What is declared of its tensors. A name may be that of an optional tensor, which only another example has."""
    lacking = {name for each in examples for name, x in flat(each).items() if isinstance(x, Tensor)}
    lacking -= {name for name, x in flat(example).items() if x is not None}
    return {name: each for name, each in (declared or {}).items() if name not in lacking}


@contextlib.contextmanager
def naming(name: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"the reference {name} cannot be used: {error}") from None


def _tensors(args: Args) -> list[Tensor]:
    return [leaf for leaf in flat(args).values() if isinstance(leaf, Tensor)]


def try_out(reference: TorchReference, examples: Sequence[Args]) -> list[Args]:
    """Notes which arguments are written, and raises what is wrong with a reference. Gives the examples to be sent."""
    written, sent = dict[str, None](), list[Args]()
    for args in examples:
        if not _tensors(args):
            raise UsageError("its example has no tensor")
        try:
            tape, given, results = reference.recorded(args)
            written |= {name: None for name, x in given.items() if isinstance(x, torch.Tensor) and tape.writes_to(x)}
            sent += [args] * (max(x.storage.size for x in _tensors(args)) <= HUGE)
        except TooLarge:
            with raising_is_invalid():
                results = reference.function.run(given := as_torch(args))
            written |= {name: None for name, x in given.items() if isinstance(x, torch.Tensor) and x._version}
    reference.destroyed = list(written)
    reference.function.plan["written"] = [name for name in written if name not in reference.plan["state"]]
    if not results and not reference.plan["written"]:
        raise UsageError("it returns no tensor, and writes to none")
    return sent


def op_of(name: str, reference: TorchReference, example: Args) -> Op:
    tensors = {key: tensors[0] for key, value in example.items() if (tensors := _tensors({key: value}))}
    first, floats = next(iter(tensors.values())), [x.dtype for x in tensors.values() if is_float(x.dtype)]
    own: Sequence[DType] = floats[:1] or [first.dtype]
    pinned = [key for key, x in tensors.items() if x.dtype != own[0]]
    pinned += [key for key, value in example.items() if isinstance(value, np.dtype)]
    reference.dtypes = own
    indices = [key for key in pinned if key in tensors and not is_float(tensors[key].dtype)]
    return Op(
        name,
        reference,
        reference.sample,
        FLOATS if floats else own,
        (),
        indices,
        None,
        list(tensors)[:1],
        Is.FLOAT8 if floats else Is.PLAIN,
        traced=reference,
        pinned=pinned,
    )


@dataclass
class _Sampled:
    """The calls of a user's sampler. Any other call that the reference takes counts as meant."""

    sample: Callable[[Sampler], Args]
    description: str = ""

    def sizes_of(self, args: Mapping[str, Any]) -> Sizes:
        return {}

    def smaller(self, args: Args) -> Iterator[Args]:
        yield from ()


class _Plain:
    """Answers a sampler with the simplest choices, to get an example."""

    room = most = 256

    def __getattr__(self, name: str) -> Any:
        answers: dict[str, Any] = {"flag": lambda: False, "rarely": lambda: False, "holding": Tensor.of}
        answers |= {"integer": min, "choice": lambda options: options[0], "broadcastable": tuple, "allowed": tuple}
        answers |= {"dim": lambda rank, axis=0: axis, "options": lambda **draws: {k: x() for k, x in draws.items()}}
        return answers[name]

    def shape(self, min_rank: int = 0, max_rank: int = 6, *, least: int = 0, beside: int = 1) -> Shape:
        return (max(least, 2),) * min(max(min_rank, 2), max_rank)

    def dtype(self, among: Sequence[DType] | None = None) -> DType:
        return (among or FLOATS)[0]

    def scalar(self, dtype: DType, domain: Domain = ANY) -> Any:
        low, high = domain.between or limits(dtype)
        return (float if is_float(dtype) else int)(min(max(1, low), high))

    def number(self, domain: Domain = ANY) -> Any:
        return self.scalar(FLOATS[0], domain)

    def tensor(self, shape: Shape, dtype: DType, domain: Domain = ANY) -> Tensor:
        return Tensor.of(np.full(shape, self.scalar(dtype, domain)).astype(dtype))
