"""A reference that is written in torch, with the families of calls that it is tested on."""

import contextlib
import inspect
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch

from opsieve.case import Array, DType, Tensor
from opsieve.case.dtypes import is_float
from opsieve.errors import Invalid, UsageError
from opsieve.reference.bounds.expected import Expected
from opsieve.reference.context import Context
from opsieve.reference.examples import calling
from opsieve.reference.examples.axes import Sizes, flat
from opsieve.reference.examples.function import Function, as_numpy, as_torch
from opsieve.reference.examples.probing import are_close
from opsieve.reference.sampler import Args, Sampler
from opsieve.reference.traced.analysis import Analysis
from opsieve.reference.traced.bound import Derived
from opsieve.reference.traced.recording import record
from opsieve.reference.traced.tape import Tape


class Calls(Protocol):
    """Which calls are meant."""

    @property
    def description(self) -> str: ...

    def sample(self, g: Sampler) -> Args: ...

    def sizes_of(self, args: Mapping[str, Any]) -> Sizes:
        """Raises Invalid for any other call."""

    def smaller(self, args: Args) -> Iterator[Args]: ...


@dataclass(eq=False)
class TorchReference:
    """What `Traced` describes."""

    function: Function
    families: Sequence[Calls]
    examples: Sequence[Args] = ()
    destroyed: Sequence[str] = ()
    advice: str = ""
    dtypes: Sequence[DType] = ()
    remark: str = ""  # for the description

    @property
    def __signature__(self) -> inspect.Signature:
        return self.function.signature

    def __call__(self, *_: Any, **__: Any) -> Any:
        raise UsageError(
            "a reference that is written in torch composes with others in torch, and not with `reference_of`"
        )

    @property
    def plan(self) -> Mapping[str, Any]:
        return self.function.plan

    @property
    def description(self) -> str:
        return "; or ".join(filter(None, dict.fromkeys(family.description for family in self.families))) + self.remark

    @property
    def buffers(self) -> Sequence[str]:
        target = self.function.target
        paths = dict(target.named_buffers()) if isinstance(target, torch.nn.Module) else {}
        return [name for name, path in self.plan["state"].items() if path in paths]

    def run(self, args: Args) -> Sequence[torch.Tensor]:
        return self.function.run(args)

    def is_like(self, other: Any) -> bool:
        return self.function.target is other.function.target and self.description == other.description

    def run_kernel(self, kernel: Any, args: Args) -> tuple[Any, ...]:
        return calling.called(kernel, args, self.function.plan, self.function.target)

    def sample(self, g: Sampler) -> Args:
        return g.choice(self.families).sample(g)

    def planted(self, g: Sampler, args: Args) -> Args:
        is_indexed = any(isinstance(x, Tensor) and not is_float(x.dtype) for x in args.values())
        with contextlib.suppress(Exception):  # the reference may refuse the call, or have no derivative
            if g.flag() and (g.flag() if is_indexed else g.rarely()):
                return self._poisoned(g, args)
            if g.rarely():
                return self._masked(g, args)
        return args

    def _masked(self, g: Sampler, args: Args) -> Args:
        """With -inf in one tensor, if the reference takes it as it takes a masked score: without giving NaN."""
        name = g.choice([k for k, x in args.items() if isinstance(x, Tensor) and is_float(x.dtype)])
        values, length = args[name].array.copy(), args[name].shape[-1]
        places, cut = np.arange(length), g.choice([length - 1, length // 2, g.integer(0, length)])
        # A run at either end of each row covers whole blocks of a kernel.
        values[..., places < cut if g.flag() else places >= length - cut] = -math.inf
        self._family(other := args | {name: g.holding(values)})
        results = self.function.run(as_torch(other))
        is_taken = not any(x.isnan().any() for x in results) and any(x.isfinite().any() for x in results)
        return other if is_taken else args

    def _poisoned(self, g: Sampler, args: Args) -> Args:
        """With NaN in what the reference never reads, such as the unused slots of a cache page."""
        usual = None
        for name, unread in self._without_slope(args).items():
            (values := args[name].array.copy())[unread] = math.nan
            self._family(other := args | {name: g.holding(values)})  # a declared range has no NaN
            usual = usual or self.function.run(as_torch(args))
            args = other if are_close(usual, self.function.run(as_torch(other))) else args
        return args

    def _without_slope(self, args: Args) -> dict[str, Array]:
        """By float tensor, the elements that no result depends on, when all hold ordinary values."""
        floats = [k for k, x in args.items() if isinstance(x, Tensor) and is_float(x.dtype) and k not in self.destroyed]
        generator, plain = torch.Generator().manual_seed(0), as_torch(args)

        def like(x: torch.Tensor) -> torch.Tensor:
            return (torch.rand(x.shape, generator=generator) / 2 + 0.25).to(x.dtype)

        plain |= {name: like(plain[name]).requires_grad_() for name in floats}
        with torch.enable_grad():
            totals = [(x * like(x)).sum() for x in self.function.run(plain) if x.requires_grad]
            slopes = torch.autograd.grad(totals, [plain[name] for name in floats], allow_unused=True)
        return {k: (x == 0).numpy() for k, x in zip(floats, slopes, strict=True) if x is not None and not x.all()}

    def _family(self, args: Mapping[str, Any]) -> tuple[Calls, Sizes]:
        for family in self.families[:-1]:
            with contextlib.suppress(Invalid):
                return family, family.sizes_of(args)
        return self.families[-1], self.families[-1].sizes_of(args)

    def sizes_of(self, args: Mapping[str, Any]) -> Sizes:
        return self._family(args)[1]

    def smaller(self, args: Args) -> Iterator[Args]:
        return self._family(args)[0].smaller(args)

    def check(self, args: Mapping[str, Any]) -> None:
        self._family(args)
        with torch.no_grad(), raising_is_invalid():
            self.function.run(as_torch(args))

    def expected(self, args: Mapping[str, Any], context: Context) -> Sequence[Expected]:
        self._family(args)
        tape, given, results = self.recorded(args)
        written = [name for name in self.plan["written"] if args.get(name) is not None]
        returned = len(results) - len(written)
        context.several = len(results) != 1
        context.names = ["output" if returned == 1 else f"outputs[{k}]" for k in range(returned)] + written
        memories = {x.untyped_storage()._cdata for x in flat(given).values() if isinstance(x, torch.Tensor)}
        context.views = [result.untyped_storage()._cdata in memories for result in results]
        analysis = Analysis(tape, lambda forced: self.recorded(args, forced)[0], context.rules)
        return [Derived(as_numpy(result), analysis, place) for place, result in enumerate(results)]

    def recorded(
        self, args: Mapping[str, Any], forced: Mapping[int, Any] = {}
    ) -> tuple[Tape, Args, Sequence[torch.Tensor]]:
        given = as_torch(args)
        with raising_is_invalid():
            tape, results = record(lambda: self.function.run(given), forced)
        return tape, given, results


@contextlib.contextmanager
def raising_is_invalid() -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        raise Invalid(
            f"it raises {type(error).__name__}: {str(error).strip().partition(chr(10))[0]}".removesuffix(": ")
        ) from None
