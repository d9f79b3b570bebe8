"""Turns values and calls into Python source. Whatever comes from a case enters through `repr`, so it stays data."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opsieve.case.calls import Call, Result, Tensor
from opsieve.case.dtypes import BOOL, Array, comparable

MOST_VALUES = 64  # a larger array is abridged


@dataclass(frozen=True)
class Printer:
    """The results of call n are named `outn`. What differs between a finding, a script and a program is given here."""

    tensor: Callable[[Tensor, str], str]  # from a tensor and a name that suits it
    dtype: str = "torch.{}"  # from a dtype's name
    is_tuple: Callable[[int], bool] = lambda call: True  # whether that call's result is one

    def argument(self, value: Any, name: str = "") -> str:
        if isinstance(value, tuple):
            items = [self.argument(item, f"{name}{place}") for place, item in enumerate(value)]
            return f"({', '.join(items)}{',' * (len(items) == 1)})"
        if isinstance(value, Tensor):
            return self.tensor(value, name)
        if isinstance(value, Result):
            return f"out{value.call}" + f"[{value.output}]" * self.is_tuple(value.call)
        return self.dtype.format(value.name) if isinstance(value, np.dtype) else repr(value)

    def arguments(self, call: Call) -> dict[str, str]:
        return {name: self.argument(value, name) for name, value in call.args.items()}


def show_call(function: str, positional: Sequence[str], keywords: Mapping[str, str]) -> str:
    return f"{function}({', '.join([*positional, *(f'{name}={text}' for name, text in keywords.items())])})"


def show_value(value: Any) -> str:
    """The shortest text that names this value in its dtype."""
    array = np.asarray(value)
    if array.dtype == BOOL and array.view(np.uint8) > 1:
        return f"the byte {array.view(np.uint8)}, which is no bool"
    return str(comparable(array)[()])


def show_array(array: Array) -> str:
    text = np.array2string(
        comparable(array), sys.maxsize, separator=", ", threshold=MOST_VALUES, formatter={"all": show_value}
    )
    return " ".join(text.split())
