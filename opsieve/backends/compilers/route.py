"""One way through a compiler, and the programs that have gone it."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar

from opsieve.backends.arrays import library
from opsieve.backends.buffers import DeviceBuffers, downloaded
from opsieve.backends.compilers.program import Dialect, Program
from opsieve.backends.contract import Contract, Convention
from opsieve.backends.instrumentation import stage
from opsieve.backends.kernel import Kernel
from opsieve.backends.limits import profile_in_use
from opsieve.case import Array, Call, Tensor
from opsieve.errors import CompiledOnly, LaunchError, StageError, Unsupported
from opsieve.reference.op import Op
from opsieve.reference.state import destination

_MOST_KEPT = 64  # compiled programs


@dataclass
class _Built:
    traced: Any = None  # what the first step gave
    run: Callable[..., Sequence[Any]] | None = None
    error: Exception | None = None


@dataclass(frozen=True, eq=False)
class Route:
    """The first step gets the program's function and its inputs, and each later one what the step before gave.

    The last gives a function from inputs to outputs. A step is a function, or a `partial` of one with
    plain keywords. It declines a program with NotImplementedError, or with a message that `declines` matches.
    """

    device: str  # with the compiler's version
    contract: Contract  # whose calling has the route's name
    dialect: Dialect
    steps: Sequence[tuple[str, Callable[..., Any]]]  # each with its stage
    declines: str = "(?!)"
    conventions: Sequence[Convention] = ()
    # Whether what the first step gave holds for these inputs too, which are of the same form.
    fits: Callable[[Any, Sequence[Any]], bool] = lambda traced, inputs: True
    runs: bool = True  # false if the last step's function only checks launches
    is_declared: bool = False  # by a user
    lifts_floats: bool = False  # whether Python floats are inputs of a program, and not part of its text

    compiles: ClassVar[int] = 0  # so far in this process
    _kept: dict[object, list[_Built]] = field(default_factory=dict)

    def program(self, calls: Sequence[Call]) -> Program:
        return Program.of(calls, self.dialect, self.lifts_floats)

    def run(self, program: Program, inputs: Sequence[Any]) -> tuple[Any, ...]:
        compiled = self._compiled(program, inputs)
        if compiled.error:
            raise compiled.error.with_traceback(None)
        assert compiled.run
        with self._stage("run"):
            outputs = tuple(compiled.run(*inputs))
        if not self.runs:
            raise CompiledOnly
        return outputs

    def _compiled(self, program: Program, inputs: Sequence[Any]) -> _Built:
        tensors = [x for x in program.inputs if isinstance(x, Tensor)]
        tracked = tuple(getattr(x, "requires_grad", False) for x in inputs)
        # A compiler may plan for the limits.
        key = program.source, self.contract.form(tensors), tracked, profile_in_use()
        self._kept[key] = alike = self._kept.pop(key, [])
        shapes = [tensor.shape for tensor in tensors] + [x for x in program.inputs if isinstance(x, float)]
        for compiled in alike:
            if compiled.traced == shapes if compiled.error else self._fit(compiled, inputs):
                return compiled
        Route.compiles += not self.contract.called.is_eager
        try:
            made: list[Any] = []
            for name, step in self.steps:
                with self._stage(name):
                    made.append(step(made[-1]) if made else step(program.function(), inputs))
            alike.append(_Built(made[0], made[-1]))
        except (Unsupported, StageError) as error:
            alike.append(_Built(shapes, error=error))
        while sum(map(len, self._kept.values())) > _MOST_KEPT and len(self._kept) > 1:
            del self._kept[next(iter(self._kept))]
        return alike[-1]

    def _fit(self, compiled: _Built, inputs: Sequence[Any]) -> bool:
        with self._stage("export"):
            return self.fits(compiled.traced, inputs)

    @contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        try:
            with stage(name):
                yield
        except (Unsupported, LaunchError):
            raise
        except Exception as error:
            self.decline_for(error, name)
            *_, cause = _causes(error)
            raise StageError(name, cause) from None

    def decline_for(self, error: Exception, where: str) -> None:
        """Raises Unsupported if the error says that the compiler lacks something."""
        for cause in _causes(error):
            if isinstance(cause, NotImplementedError) or re.search(self.declines, f"{cause!r} {cause}"):
                raise Unsupported(f"in {where}, {str(cause).strip().partition(chr(10))[0][:200]}") from None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """From the wrapper down to the error that it tells of."""
    while error:
        yield error
        error = getattr(error, "inner_exception", None) or error.__cause__


@dataclass(frozen=True)
class Compiled(Kernel):
    """An op on one route through a compiler."""

    route: Route = field(kw_only=True)

    @classmethod
    def of(cls, op: Op, route: Route, contract: Contract, is_eager_torch: bool = False) -> "Compiled":
        arrays = library(contract.called.arrays, contract.called.device)
        return cls(op, route.run, arrays, contract, is_eager_torch, route.conventions, route=route)

    def run(self, calls: Sequence[Call], buffers: DeviceBuffers) -> list[Array]:
        """Several calls run as one program. After its outputs come the storages that it writes."""
        if len(calls) == 1:
            try:
                return super().run(calls, buffers)
            except Exception as error:
                if buffers.backward and not isinstance(error, Unsupported):
                    self.route.decline_for(error, buffers.backward.stage)
                raise
        buffers.returned = self._program(calls, buffers)
        written = dict.fromkeys(target.storage for call in calls if (target := destination(call)))
        return downloaded((*buffers.returned, *map(buffers.flat, written)), self.arrays)

    def _call(self, call: Call, buffers: DeviceBuffers) -> Any:
        return self._program([call], buffers)

    def _program(self, calls: Sequence[Call], buffers: DeviceBuffers) -> tuple[Any, ...]:
        program = self.route.program(calls)
        return self.route.run(program, [buffers.native(value) for value in program.inputs])
