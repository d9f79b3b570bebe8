"""Calls as the source of a Python function, which is what a compiler is handed."""

import importlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opsieve.reference import ops
from opsieve.reference.case import Call, Result, Tensor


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
    inputs: Sequence[Tensor]
    dialect: Dialect

    @classmethod
    def of(cls, calls: Sequence[Call], dialect: Dialect) -> "Program":
        inputs = list(dict.fromkeys(tensor for call in calls for tensor in call.tensors))

        def text(value: Any) -> str:
            """Whatever comes from a case file enters through `repr`, so it stays data."""
            if isinstance(value, tuple):
                return f"({', '.join(map(text, value))}{',' * (len(value) == 1)})"
            if isinstance(value, Tensor):
                return f"x{inputs.index(value)}"
            if isinstance(value, Result):
                return f"out{value.call}[{value.output}]"
            return dialect.dtype.format(value.name) if isinstance(value, np.dtype) else repr(value)

        lines = [f"def program({', '.join(map(text, inputs))}):"]
        for place, call in enumerate(calls):
            positional, keywords = ops.named(call.op).split(call.args)
            arguments = [*map(text, positional), *(f"{name}={text(value)}" for name, value in keywords.items())]
            lines.append(f"    out{place} = tupled({dialect.spellings[call.op]}({', '.join(arguments)}))")
        lines.append(f"    return {' + '.join(f'out{place}' for place in returned(calls))}")
        return cls("\n".join(lines), inputs, dialect)

    def function(self) -> Callable[..., tuple[Any, ...]]:
        names: dict[str, Any] = vars(importlib.import_module(self.dialect.module)) | {
            "tupled": tupled,
            "inf": math.inf,
            "nan": math.nan,
        }
        exec(compile(self.source, "<program>", "exec"), names)
        function: Callable[..., tuple[Any, ...]] = names["program"]
        return function


def returned(calls: Sequence[Call]) -> list[int]:
    used = {leaf.call for call in calls for _, leaf in call.leaves() if isinstance(leaf, Result)}
    return [place for place in range(len(calls)) if place not in used]


def tupled(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, tuple | list) else (result,)
