"""Calls as the source of a Python function, which is what a compiler is handed."""

import importlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opsieve.case import Call, Tensor
from opsieve.case.printer import Printer, show_call
from opsieve.reference import ops
from opsieve.reference.state import destination, returned


@dataclass(frozen=True)
class Dialect:
    """How ops are written for one library."""

    module: str  # whose names the spellings use
    spellings: Mapping[str, str]  # by op, an expression for a function with the op's signature
    dtype: str = "{!r}"  # a dtype argument, from its name


@dataclass(frozen=True)
class Program:
    """It returns a tuple: the outputs of the calls that no later one uses."""

    source: str
    inputs: Sequence[Tensor | float]
    dialect: Dialect

    @classmethod
    def of(cls, calls: Sequence[Call], dialect: Dialect, lifts_floats: bool = False) -> "Program":
        tensors = list(dict.fromkeys(tensor for call in calls for tensor in call.tensors))
        # Views of a written storage are cut inside the program, as users write them.
        written = {target.storage for call in calls if (target := destination(call))}
        shared = {s: Tensor(s, (s.size,), (1,)) for s in written if sum(t.storage is s for t in tensors) > 1}
        inputs: list[Tensor | float] = [*dict.fromkeys(shared.get(tensor.storage, tensor) for tensor in tensors)]

        def text(tensor: Tensor, _: str) -> str:
            cut = f".as_strided{tensor.shape, tensor.strides, tensor.offset}" * (tensor.storage in shared)
            return f"x{inputs.index(shared.get(tensor.storage, tensor))}{cut}"

        lines = []
        for place, call in enumerate(calls):
            op, texts = ops.named(call.op), Printer(text, dialect.dtype).arguments(call)
            for name in op.scalars if lifts_floats else ():
                if type(call.args.get(name)) is float:
                    texts[name] = f"x{len(inputs)}"
                    inputs.append(call.args[name])
            lines.append(f"out{place} = tupled({show_call(dialect.spellings[call.op], *op.split(texts))})")
        lines.append(f"return {' + '.join(f'out{place}' for place in returned(calls)) or '()'}")
        head = f"def program({', '.join(f'x{place}' for place in range(len(inputs)))}):"
        return cls("\n    ".join([head, *lines]), inputs, dialect)

    def function(self) -> Callable[..., tuple[Any, ...]]:
        names: dict[str, Any] = vars(importlib.import_module(self.dialect.module)) | {
            "tupled": tupled,
            "inf": math.inf,
            "nan": math.nan,
        }
        exec(compile(self.source, "<program>", "exec"), names)
        function: Callable[..., tuple[Any, ...]] = names["program"]
        return function


def tupled(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, tuple | list) else (result,)
