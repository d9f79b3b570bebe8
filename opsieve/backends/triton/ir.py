"""Reads the text of Triton's IR, in which each operation starts a line."""

import functools
import linecache
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from opsieve.case import DType, Shape

# Integers have no sign in the IR: each operation says how it reads them.
_SCALARS: dict[str, Any] = {"i1": bool, "i8": np.int8, "i16": np.int16, "i32": np.int32, "i64": np.int64}
_SCALARS |= {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
_SCALARS |= {"f8E4M3FN": ml_dtypes.float8_e4m3fn, "f8E5M2": ml_dtypes.float8_e5m2}

_NAME = r"%[\w.$-]+(?:#\d+)?"
_STRING = r'"(?:[^"\\]|\\.)*"'
_TYPE = re.compile(rf"(?:tensor<((?:\d+x)*))?(!tt\.ptr<)?(?<![a-wyz%._])({'|'.join(_SCALARS)})\b")
_START = re.compile(rf'(?:((?:{_NAME}(?::\d+)?(?:, )?)+) = )?"?([\w.]+)"?(.*)')
_PLACE = re.compile(rf"({_STRING}):(\d+)|#loc\d*")
_ELEMENTS_A_STEP = 1000  # NumPy takes as long for these as for the call


class Type(NamedTuple):
    shape: Shape
    dtype: DType  # of a pointer, that of an address
    pointee: DType | None


@dataclass(eq=False)
class Operation:
    name: str
    results: list[str]
    operands: list[str]
    text: str  # all after the name: attributes, types and location
    regions: list[list["Block"]] = field(default_factory=list)
    function: Callable[..., Any] | None = None  # the interpreter keeps here what it has made of a pure operation

    @property
    def types(self) -> list[Type]:
        """Those that are written out. The last is the result's."""
        return [
            Type(
                tuple(map(int, shape.split("x")[:-1])),
                np.dtype(np.int64 if pointer else _SCALARS[scalar]),
                np.dtype(_SCALARS[scalar]) if pointer else None,
            )
            for shape, pointer, scalar in _TYPE.findall(re.sub(_STRING, "", self.text))
        ]

    @functools.cached_property
    def axis(self) -> int:
        return int(self.attribute("axis"))

    @functools.cached_property
    def pointee(self) -> DType:
        return next(each.pointee for each in self.types if each.pointee is not None)

    def attribute(self, name: str) -> str:
        match = re.search(rf'\b{name} = "?([\w-]+)', self.text)
        return match[1] if match else ""


@dataclass(slots=True)
class Block:
    label: str = ""
    arguments: list[str] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)
    steps: int = 0  # about how many NumPy calls one run takes, without the regions in it


class Module:
    def __init__(self, text: str) -> None:
        self._places = dict(re.findall(r"^(#loc\d*) = (.*)", text, re.MULTILINE))
        self.ranges = {int(end) for end in re.findall(r"tt\.make_range {end = (\d+)", text)}
        open_ = [root := Operation("", [], [], "", [[Block()]])]
        for line in (line.strip() for line in text.splitlines() if line and not line.startswith("#")):
            line = line.partition("  // ")[0] if line.startswith("^") else line
            if line.startswith("}"):
                (operation := open_.pop()).text += line
            elif line.startswith("^"):
                blocks = open_[-1].regions[-1]
                blocks[-1:] = [*blocks[-1:] * bool(blocks[-1].operations), Block(_label(line), _names(line))]
            else:
                (block := open_[-1].regions[-1][-1]).operations.append(operation := _operation(line))
                sizes = (math.prod(each.shape) for each in operation.types)
                block.steps += 1 + max(sizes, default=0) // _ELEMENTS_A_STEP
            if line.endswith("{"):
                operation.regions.append([Block()])
                open_.append(operation)
        functions = root.regions[0][0].operations[0].regions[0][0].operations
        self.functions = {symbol(function): function for function in functions}
        self.kernel = next(function for function in functions if function.text.startswith(" public"))
        self.name = symbol(self.kernel)
        self.parameter_types = Operation("", [], [], re.sub(r"{.*?}", "", self.kernel.text)).types
        self.line = functools.cache(self._line)

    def _line(self, operation: Operation) -> str:
        """The innermost line of the user's that it came from, with its text."""
        places = self._places_in(operation.text.rpartition(" loc(")[2])
        file, line = min(places, key=lambda place: "/triton/language/" in place[0], default=("", 0))
        return f"{Path(file).name}, line {line}: {linecache.getline(file, line).strip()}" if file else operation.name

    def _places_in(self, text: str) -> list[tuple[str, int]]:
        found = []
        for match in _PLACE.finditer(text):
            found += [(_unescaped(match[1]), int(match[2]))] if match[1] else self._places_in(self._places[match[0]])
        return found


def symbol(operation: Operation) -> str:
    """The function that it defines or calls."""
    return str(re.findall(rf"@({_STRING}|[^(]+)", operation.text)[0])


def branches(operation: Operation) -> list[tuple[str, list[str]]]:
    """The label of each block that it may go to, with the values that it hands over."""
    return [(_label(part), _names(part)) for part in re.findall(r"\^[^^]*", operation.text)]


def _operation(line: str) -> Operation:
    match = _START.fullmatch(line)
    assert match, line
    results = []
    for name, count in re.findall(rf"({_NAME})(?::(\d+))?", match[1] or ""):
        results += [f"{name}#{place}" for place in range(int(count))] if count else [name]
    return Operation(match[2], results, _names(match[3]), match[3])


def _label(text: str) -> str:
    return re.split(r"[^\^\w]", text)[0]


def _names(text: str) -> list[str]:
    return re.findall(_NAME, re.sub(_STRING, "", text))


def _unescaped(string: str) -> str:
    """The IR writes a byte outside of ASCII as a backslash and two hex digits."""
    return re.sub(rb"\\([0-9A-F]{2})", lambda match: bytes.fromhex(match[1].decode()), string[1:-1].encode()).decode()
