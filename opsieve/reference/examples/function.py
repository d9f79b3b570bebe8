"""A user's torch function or module, as something that is called with a case's arguments."""

import contextlib
import inspect
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from opsieve.case import Array, Storage, Tensor, mapped
from opsieve.case.dtypes import AS_BITS
from opsieve.errors import UsageError
from opsieve.reference.capture import plain_arguments
from opsieve.reference.examples import calling
from opsieve.reference.sampler import Args
from opsieve.reference.traced.rounding import numpy_dtype

_REQUIRED = inspect.Parameter.empty
_LEAVING = {torch.Tensor.numpy, torch.Tensor.tolist, torch.Tensor.__array__}


@dataclass
class Function:
    target: Any
    plan: dict[str, Any]  # for `calling.called`
    signature: inspect.Signature  # the op's: the function's required arguments, a module's state, the optional ones

    @classmethod
    def of(cls, target: Any, example: Sequence[Any]) -> "Function":
        """The example tells how many arguments a `*args` takes, and all of them for a function without a signature."""
        parameters = parameters_of(target, len(example))
        positional = [p.name for p in parameters if p.default is _REQUIRED and p.kind != p.KEYWORD_ONLY]
        state = {path.replace(".", "_"): path for path in state_of(target)}
        state = {
            name + "_" * (name in [p.name for p in parameters]) if name.isidentifier() else f"_{name}": path
            for name, path in state.items()
        }
        required = [p.name for p in parameters if p.default is _REQUIRED]
        defaults = {p.name: p.default for p in parameters if p.default is not _REQUIRED}
        plan = {"positional": positional, "state": state, "written": [], "unsent": []}
        return cls(target, plan, signature([*required, *state], defaults))

    @property
    def defaults(self) -> dict[str, Any]:
        return {name: p.default for name, p in self.signature.parameters.items() if p.default is not _REQUIRED}

    def bound(self, example: Sequence[Any]) -> Args:
        """An example as the arguments of a case."""
        state, names = state_of(self.target), [k for k in self.signature.parameters if k not in self.plan["state"]]
        given = dict(zip(names, example, strict=False)) | {k: state[path] for k, path in self.plan["state"].items()}
        if missing := [name for name in names if name not in (*given, *self.defaults)] or len(example) > len(names):
            why = "has too many arguments" if missing is True else f"lacks {missing[0]}"
            raise UsageError(f"the example {why}: the reference takes ({', '.join(names)})")
        return plain_arguments(given)

    def callee(self, args: Args) -> Any:
        return self.target

    def run(self, args: Args) -> Sequence[torch.Tensor]:
        """On torch tensors, which it may change."""
        with as_usual(), _Guard():
            results = calling.called(self.callee(args), args, self.plan)
        if other := [result for result in results if not isinstance(result, torch.Tensor)]:
            raise UsageError(f"it returns a {type(other[0]).__name__}, and not only tensors")
        return results


class _Guard(torch.overrides.TorchFunctionMode):
    """Stops the calls of a reference that would seem to have an answer, and have none."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function in _LEAVING and args[0].is_floating_point():  # they would come back as exact constants
            raise UsageError(f"it takes floats outside torch, with {function.__name__}, where no error can be followed")
        if function is torch.nn.functional.scaled_dot_product_attention:  # on the CPU, torch does not check these
            q, k, v = [*args, *(kwargs[name] for name in ("query", "key", "value")[len(args) :])][:3]
            axes = 3 if kwargs.get("enable_gqa") else 2
            if k.shape[-axes:-1] != v.shape[-axes:-1] or 0 in (*q.shape[-axes:-2], *k.shape[-axes:-2], q.shape[-1]):
                raise ValueError("attention needs a value for each key, and heads that are not empty")
        return function(*args, **kwargs)


def parameters_of(target: Any, count: int) -> list[inspect.Parameter]:
    try:
        given = list(inspect.signature(getattr(target, "forward", target)).parameters.values())
    except ValueError:  # one of torch's own
        given = [inspect.Parameter("arg", inspect.Parameter.VAR_POSITIONAL)]
    named = [p for p in given if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    rest = next((p.name for p in given if p.kind == p.VAR_POSITIONAL), None)
    before = [p for p in named if p.kind != p.KEYWORD_ONLY]
    more = [
        inspect.Parameter(f"{rest}{k}", inspect.Parameter.POSITIONAL_ONLY) for k in range(count - len(before)) if rest
    ]
    return [*before, *more, *named[len(before) :]]


def signature(required: Sequence[str], defaults: Mapping[str, Any]) -> inspect.Signature:
    given = dict.fromkeys(required, _REQUIRED) | plain_arguments(defaults)
    return inspect.Signature(
        [inspect.Parameter(k, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=x) for k, x in given.items()]
    )


def state_of(target: Any) -> dict[str, torch.Tensor]:
    """By path, a module's parameters and buffers. One that is held in two places comes once."""
    is_module = isinstance(target, torch.nn.Module)
    return dict(target.named_parameters()) | dict(target.named_buffers()) if is_module else {}


@contextlib.contextmanager
def as_usual() -> Iterator[None]:
    """Some of oneDNN's convolutions end the process, and this one is not the backend's."""
    was_enabled = torch._C._get_mkldnn_enabled()
    torch._C._set_mkldnn_enabled(False)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        torch._C._set_mkldnn_enabled(was_enabled)


def as_torch(args: Mapping[str, Any]) -> Args:
    """New tensors with the same strides and aliases."""
    flats: dict[Storage, torch.Tensor] = {}

    def native(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return getattr(torch, leaf.name) if isinstance(leaf, np.dtype) else leaf
        if (storage := leaf.storage) not in flats:
            data = storage.data.view(AS_BITS.get(leaf.dtype, leaf.dtype))
            flat = torch.from_numpy(data.copy()) if data.size else torch.tensor(data)
            flats[storage] = flat.view(getattr(torch, leaf.dtype.name)) if leaf.dtype in AS_BITS else flat
        return flats[storage].as_strided(leaf.shape, leaf.strides, leaf.offset)

    return {name: mapped(native, value) for name, value in args.items()}


def as_numpy(tensor: torch.Tensor) -> Array:
    if (dtype := numpy_dtype(tensor.dtype)) in AS_BITS:
        return as_numpy(tensor.detach().view(getattr(torch, AS_BITS[dtype].name))).view(dtype)
    return tensor.numpy(force=True)
