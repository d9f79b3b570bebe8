"""One way through a compiler, and the programs that have gone it."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar

from opsieve.backends.compilers.program import Dialect, Program
from opsieve.backends.compiling import stage
from opsieve.backends.opencl.limits import profile_in_use
from opsieve.backends.scope import Scope
from opsieve.errors import CompiledOnly, LaunchError, StageError, Unsupported
from opsieve.reference.case import Call, Tensor
from opsieve.reference.sampler import Args

_MOST_KEPT = 64  # compiled programs


@dataclass(frozen=True)
class Convention:
    """Where a project documents another answer than torch's. Such a call is unsupported."""

    ops: Collection[str]  # empty for all
    says: str
    source: str
    applies: Callable[[Args], bool]  # given the arguments with their defaults, tensors as in a case


@dataclass
class _Compiled:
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
    scope: Scope  # whose `route` names this one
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
    _kept: dict[object, list[_Compiled]] = field(default_factory=dict)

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

    def _compiled(self, program: Program, inputs: Sequence[Any]) -> _Compiled:
        tensors = [x for x in program.inputs if isinstance(x, Tensor)]
        key = program.source, self.scope.form(tensors), profile_in_use()  # a compiler may plan for the limits
        self._kept[key] = alike = self._kept.pop(key, [])
        shapes = [tensor.shape for tensor in tensors] + [x for x in program.inputs if isinstance(x, float)]
        for compiled in alike:
            if compiled.traced == shapes if compiled.error else self._fit(compiled, inputs):
                return compiled
        Route.compiles += 1
        try:
            made: list[Any] = []
            for name, step in self.steps:
                with self._stage(name):
                    made.append(step(made[-1]) if made else step(program.function(), inputs))
            alike.append(_Compiled(made[0], made[-1]))
        except (Unsupported, StageError) as error:
            alike.append(_Compiled(shapes, error=error))
        while sum(map(len, self._kept.values())) > _MOST_KEPT and len(self._kept) > 1:
            del self._kept[next(iter(self._kept))]
        return alike[-1]

    def _fit(self, compiled: _Compiled, inputs: Sequence[Any]) -> bool:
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
            for cause in _causes(error):
                if isinstance(cause, NotImplementedError) or re.search(self.declines, f"{cause!r} {cause}"):
                    raise Unsupported(f"in {name}, {str(cause).strip().partition(chr(10))[0][:200]}") from None
            raise StageError(name, cause) from None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """From the wrapper down to the error that it tells of."""
    while error:
        yield error
        error = getattr(error, "inner_exception", None) or error.__cause__
