"""torch.compile, held to compiling: whatever would make it fall back to eager is an error."""

import functools
import logging
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._inductor import config, cpp_builder
from torch._inductor.compile_fx import compile_fx

VERSION = f"Inductor {torch.__version__}"


class Reached(BaseException):
    """Stops a call just before the compiled code."""


class Compiled:
    def __init__(self, program: Callable[..., Any], inputs: Sequence[Any], symbolic: bool = False) -> None:
        self.stops = False
        self.function = torch.compile(program, backend=self.inductor, fullgraph=True, dynamic=symbolic)
        if not self.reaches(inputs):
            raise NotImplementedError("Dynamo handed Inductor no graph")

    def __call__(self, *inputs: Any) -> Any:
        with torch.compiler.set_stance("fail_on_recompile"):
            return self.function(*inputs)

    def inductor(self, graph: Any, examples: Any) -> Callable[..., Any]:
        compiled: Any = compile_fx(graph, examples)

        def run(*args: Any) -> Any:
            if self.stops:
                raise Reached
            return compiled(*args)

        return run

    def reaches(self, inputs: Sequence[Any]) -> bool:
        self.stops = True
        try:
            self.function(*inputs)
        except Reached:
            return True
        finally:
            self.stops = False
        return False

    def fits(self, inputs: Sequence[Any]) -> bool:
        try:
            with torch.compiler.set_stance("fail_on_recompile"):
                return self.reaches(inputs)
        except RuntimeError:
            return False


def check_toolchain() -> None:
    cpp_builder.get_cpp_compiler()


@functools.cache
def warm_up() -> None:
    warnings.filterwarnings("ignore")
    logging.disable(logging.ERROR)
    config.compile_threads = 1  # the jobs fill the cores
    Compiled(lambda x: (x.t(),), [torch.ones(2, 2)])
