"""A problem in KernelBench's convention: `Model`, `get_inputs()` and `get_init_inputs()`, with sizes in globals."""

import ast
import contextlib
import functools
import itertools
import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

from opsieve.case import Tensor
from opsieve.case.dtypes import cast, is_float
from opsieve.case.edits import Layout
from opsieve.errors import Invalid, UsageError, require, unknown
from opsieve.reference.bounds.expected import same
from opsieve.reference.capture import plain_arguments
from opsieve.reference.examples import calling
from opsieve.reference.examples.axes import Sizes
from opsieve.reference.examples.declare import naming, op_of, try_out
from opsieve.reference.examples.family import corner, shorter_lengths
from opsieve.reference.examples.function import Function, as_usual, parameters_of, signature, state_of
from opsieve.reference.examples.reference import TorchReference
from opsieve.reference.op import Op
from opsieve.reference.sampler import Args, Sampler
from opsieve.reference.traced.recording import record

_LEAST_WIDTH = 10  # a lesser number that shapes only parameters is a kernel's size or the like, and stays
_MOST_ELEMENTS = 2**20  # of the inputs and parameters of the least problem
_LENGTHS = sorted({*range(1, 9), *(k * 2**power for k in (5, 6, 8) for power in range(1, 30))})
_ADVICE = "It may be valid only at the problem's stated sizes: keep those that it needs with --pin NAME[=SIZE]"


class _Made(NamedTuple):
    model: Any  # the class
    init: tuple[Any, ...]
    inputs: dict[str, Any]
    state: dict[str, Any]  # the parameters and buffers, by path
    parameters: Collection[str]


def problem_op(source: str, name: str, pins: Mapping[str, int | None]) -> Op:
    name = re.sub(r"\W", "_", name, flags=re.ASCII)[-70:]
    with naming(name := f"problem_{name}" if name[0].isdigit() else name):
        problem = Problem(source)
        problem.find_sizes(pins)
        made = problem.made(problem.least)
        inputs, paths = list(made.inputs), made.state
        problem.state = {f"model_{path.replace('.', '_')}": path for path in paths}
        unsent = ["init", *(f"size_{axis}" for axis in problem.least)]
        plan = {"positional": inputs, "state": problem.state, "written": [], "unsent": unsent}
        function = _Model(problem, plan, signature([*inputs, *problem.state, *unsent], {}))
        reference = TorchReference(function, [problem], advice=_ADVICE)
        try_out(reference, [example := problem.own_call(problem.least)])
        reference.examples, plan["written"] = [example], []  # KernelBench compares only what is returned
        return op_of(name, reference, example)


class _Model(Function):
    """Its target is a problem. A model's code may read the globals, so each set of sizes has a class of its own."""

    def callee(self, args: Args) -> Any:
        with torch._C._DisableTorchDispatch():  # building a model is no part of the run that is recorded
            model = self.target.made({axis: args[f"size_{axis}"] for axis in self.target.least}).model
            calling.constructed(model, args["init"])
        return model


@functools.cache
def _statements(source: str) -> list[tuple[Any, list[str]]]:
    """Each with the names to which it gives plain numbers."""
    found = []
    for node in ast.parse(source).body:
        parts = list(ast.walk(node))
        reads = any(isinstance(part, ast.Name) and isinstance(part.ctx, ast.Load) for part in parts)
        names = [part.id for part in parts if isinstance(part, ast.Name) and isinstance(node, ast.Assign) and not reads]
        found.append((compile(ast.Module([node], []), "problem", "exec"), names))
    return found


@dataclass(eq=False)
class Problem:
    source: str
    stated: Sizes = field(default_factory=dict)  # every whole number among the globals, by name
    least: Sizes = field(default_factory=dict)  # of those that are sizes
    steps: Sizes = field(default_factory=dict)  # of those that vary
    twins: dict[str, str] = field(default_factory=dict)  # a size that must equal another
    powers: dict[str, int] = field(default_factory=dict)  # with which the tensors grow along each size that varies
    state: dict[str, str] = field(default_factory=dict)  # by argument, its path

    def _globals(self, sizes: Sizes) -> dict[str, Any]:
        def resized(name: str, value: Any) -> Any:
            if isinstance(value, tuple | list):
                return type(value)(resized(f"{name}_{place}", item) for place, item in enumerate(value))
            return sizes.get(name, self.stated.setdefault(name, value)) if type(value) is int else value

        scope: dict[str, Any] = {"__name__": "problem"}
        for code, names in _statements(self.source):
            exec(code, scope)
            scope |= {name: resized(name, scope[name]) for name in names}
        if missing := [name for name in ("Model", "get_inputs", "get_init_inputs") if name not in scope]:
            raise UsageError(f"its file has no {missing[0]}")
        return scope

    def make(self, sizes: Sizes, device: str) -> _Made:
        with torch.random.fork_rng([]), torch.device(device) if device == "meta" else contextlib.nullcontext():
            torch.manual_seed(0)
            scope = self._globals(sizes)
            init, inputs = plain_arguments({"init": scope["get_init_inputs"]()})["init"], scope["get_inputs"]()
            model = scope["Model"](*init)
        names = [parameter.name for parameter in parameters_of(model, len(inputs))]
        return _Made(
            scope["Model"],
            init,
            dict(zip(names, inputs, strict=False)),
            state_of(model),
            dict(model.named_parameters()),
        )

    def made(self, sizes: Sizes) -> _Made:
        return _made(self, tuple(sizes.items()))

    def _shapes(self, sizes: Sizes) -> list[list[Any]]:
        """Of the inputs and of the state. Nothing is allocated."""
        made = self.make(sizes, "meta")
        return [[getattr(x, "shape", ()) for x in part.values()] for part in (made.inputs, made.state)]

    def elements(self, sizes: Sizes) -> int:
        return sum(math.prod(shape) for part in self._shapes(sizes) for shape in part)

    def _takes(self, sizes: Sizes, device: str = "") -> bool:
        try:
            device = device or ("cpu" if self.elements(sizes) <= _MOST_ELEMENTS // 8 else "meta")
            made = self.make(sizes, device)
            with torch.device(device), as_usual(), torch.no_grad():
                results = calling.flattened(made.model(*made.init)(*made.inputs.values()))
            return all(result.numel() for result in results)
        except Exception:
            return False

    def find_sizes(self, pins: Mapping[str, int | None]) -> None:
        """A size is a number that shapes an input, or a wide parameter. Finds its least value, and its step."""
        try:
            inputs, state = self._shapes({})
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(f"it raises {type(error).__name__}: {str(error).partition(chr(10))[0]}") from None
        for name in pins.keys() - self.stated.keys():
            raise unknown("size", name, self.stated)
        free = []
        for name, size in [(name, size) for name, size in self.stated.items() if name not in pins]:
            with contextlib.suppress(Exception):
                other = self._shapes({name: 2 * size})
                free += [name] * (other[0] != inputs or (other[1] != state and size >= _LEAST_WIDTH))
        pinned = {name: size or self.stated[name] for name, size in pins.items()}
        starts = ({name: min(self.stated[name], most) for name in free} | pinned for most in (4, 8, 16, 32, 64))
        self.least = next(filter(self._takes, starts), {name: self.stated[name] for name in free} | pinned)
        for name in free:
            alike = [other for other in free[free.index(name) + 1 :] if self.least[other] == self.least[name]]
            groups = ([name, *others] for count in range(3) for others in itertools.combinations(alike, count))
            any(map(self._varies, groups if name not in self.twins else ()))
        if (count := self.elements(self.least)) > _MOST_ELEMENTS:
            raise UsageError(
                f"its least inputs and parameters have {count:,} elements, past the limit of {_MOST_ELEMENTS:,}"
            )
        self.powers = {name: self._power(name) for name in self.steps}

    def _counts_at(self, sizes: Sizes) -> list[int]:
        """Of the elements of each tensor that the model reads or makes."""
        made = self.make(sizes, "cpu")
        model = made.model(*made.init)
        with as_usual():
            tape, _ = record(lambda: calling.flattened(model(*made.inputs.values())))
        return [max(math.prod(form.shape), 1) for form in tape.forms]

    def _power(self, name: str) -> int:
        small, large = (self.at(dict.fromkeys(self.steps, 1) | {name: count}) for count in (12, 24))
        with contextlib.suppress(Exception):
            ratio = max(b / a for a, b in zip(self._counts_at(small), self._counts_at(large), strict=True))
            return max(round(math.log(ratio, large[name] / small[name])), 1)
        return 2

    def _varies(self, group: list[str]) -> bool:
        def takes(size: int) -> bool:
            return self._takes(self.least | dict.fromkeys(group, size))

        now = self.least[group[0]]
        least = next((size for size in _LENGTHS if size < now and takes(size)), now)
        if step := next((n for n in (1, 2, 3, 4, 8, 16, 32, 64) if takes(least + n) and takes(least + 3 * n)), 0):
            self.steps[group[0]] = step
            self.twins |= dict.fromkeys(group[1:], group[0])
        if step or least < now:
            self.least = self.least | dict.fromkeys(group, least)
        return bool(step)

    @property
    def description(self) -> str:
        def shown(name: str) -> str:
            step, least = self.steps.get(name), self.least[name]
            rest = f"{least}, {least + step}, ..." if step else self.twins.get(name, least)
            return f"{name} = {rest}"

        return "; ".join(map(shown, self.least)) or "no size varies"

    def at(self, counts: Mapping[str, int]) -> Sizes:
        """Each count is of steps, from one."""
        sizes = self.least | {name: self.least[name] + step * (counts[name] - 1) for name, step in self.steps.items()}
        return sizes | {name: sizes[twin] for name, twin in self.twins.items()}

    def own_call(self, sizes: Sizes) -> Args:
        """With the problem's own values."""
        made = self.made(sizes)
        given = made.inputs | {name: made.state[path] for name, path in self.state.items()}
        return plain_arguments(given) | {"init": made.init} | {f"size_{name}": size for name, size in sizes.items()}

    def sample(self, g: Sampler) -> Args:
        counts = dict(zip(self.steps, g.shape(len(self.steps), len(self.steps), least=1), strict=True))
        least = sum(x.numel() for x in self.made(self.least).inputs.values() if isinstance(x, torch.Tensor))
        while self._growth(self.at(counts)) > max(g.room / least, 8):
            counts[max(counts, key=counts.__getitem__)] //= 2
        own, dtype, is_own = self.own_call(sizes := self.at(counts)), g.dtype(), g.rarely()
        buffers = [name for name, path in self.state.items() if path not in self.made(sizes).parameters]
        args = dict(own)
        for name in _floats(own):
            drawn = own[name] if is_own or name in buffers else g.tensor(own[name].shape, dtype)
            # A module's parameters lie as it made them.
            args[name] = Tensor.of(cast(drawn.array, dtype)) if drawn is own[name] or name in self.state else drawn
        return self._structured(args, own)

    def _growth(self, sizes: Sizes) -> float:
        """At most how many times larger any tensor is than in the least problem."""
        return math.prod((sizes[name] / self.least[name]) ** power for name, power in self.powers.items())

    def _structured(self, args: Args, own: Args) -> Args:
        """A solution may rely on what the problem builds into its inputs: a triangle of zeros, symmetry, labels."""
        changed = {}
        for name in set(_floats(own)) - self.state.keys():
            like, given = own[name].array, args[name].array
            values = cast(like, given.dtype) if (like == like.round()).all() else np.where(like == 0, 0, given)
            if like.ndim > 1 and np.array_equal(like, like.mT):
                values = np.where(np.tri(like.shape[-1], dtype=bool), values, values.mT)
            if not same(values := values.astype(given.dtype), given).all():
                changed[name] = Tensor.of(values)
        return args | changed

    def sizes_of(self, args: Mapping[str, Any]) -> Sizes:
        sizes = {name: args[f"size_{name}"] for name in self.least}
        require(
            all(type(size) is int and size >= self.least[name] for name, size in sizes.items()), "a size is too small"
        )
        require(sizes == self.at(self._counts(sizes)), "the problem does not have these sizes")
        try:
            own = _own_call(self, tuple(sizes.items()))
        except Exception as error:
            raise Invalid(f"the problem does not take these sizes: {error}") from None
        floats = {x.dtype for x in args.values() if isinstance(x, Tensor) and is_float(x.dtype)}
        require(len(floats) < 2 and all(_is_like(args[name], own[name]) for name in own), "it does not fit its sizes")
        require(self._structured(dict(args), own) == args, "an input lacks the structure that the problem gives it")
        require(all(args[name].is_plain for name in self.state), "a parameter is a view")
        return sizes

    def _counts(self, sizes: Sizes) -> dict[str, int]:
        return {name: (sizes[name] - self.least[name]) // step + 1 for name, step in self.steps.items()}

    def smaller(self, args: Args) -> Iterator[Args]:
        counts = self._counts(self.sizes_of(args))
        for name in sorted(counts, key=counts.__getitem__, reverse=True):
            for count, from_end in itertools.product(shorter_lengths(counts[name]), (False, True)):
                with contextlib.suppress(RuntimeError, ValueError):
                    own = self.own_call(self.at(counts | {name: count}))
                    cut = {k: Layout.of(args[k]).lay_out(corner(args[k], own[k].shape, from_end)) for k in _floats(own)}
                    yield self._structured(own | cut, own)


def _floats(args: Args) -> list[str]:
    return [name for name, x in args.items() if isinstance(x, Tensor) and is_float(x.dtype)]


def _is_like(given: Any, own: Any) -> bool:
    if not isinstance(own, Tensor) or not isinstance(given, Tensor):
        return repr(given) == repr(own)
    return given.shape == own.shape and (is_float(given.dtype) if is_float(own.dtype) else given.dtype == own.dtype)


@functools.lru_cache(16)
def _made(problem: Problem, sizes: tuple[tuple[str, int], ...]) -> _Made:
    return problem.make(dict(sizes), "cpu")


@functools.lru_cache(16)
def _own_call(problem: Problem, sizes: tuple[tuple[str, int], ...]) -> Args:
    return problem.own_call(dict(sizes))
