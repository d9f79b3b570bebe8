"""Hands a kernel its arguments, as the types that it declares."""

import contextlib
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from opsieve.backends.opencl.tensor import Tensor

_CODES = {"char": "b", "short": "h", "int": "i", "long": "q"}
_CODES |= {f"u{name}": code.upper() for name, code in _CODES.items()} | {"half": "e", "float": "f", "double": "d"}
_NUMBERS = {name: struct.Struct(f"={code}") for name, code in _CODES.items()}
_PLAIN = bytes, np.number


class Parameters:
    def __init__(self, kernel: cl.Kernel) -> None:
        self._kernel, self.function, places = kernel, kernel.function_name, range(kernel.num_args)
        self._names, self._types = list[str](), [""] * len(places)
        with contextlib.suppress(cl.Error):  # a driver may drop both from a cached binary
            self._names = [str(kernel.get_arg_info(place, cl.kernel_arg_info.NAME)) for place in places]
            self._types = [str(kernel.get_arg_info(place, cl.kernel_arg_info.TYPE_NAME)) for place in places]
        self._numbers = [_NUMBERS.get(name) for name in self._types]

    def name(self, place: int) -> str:
        return f"`{self._names[place]}`" if self._names else f"argument {place + 1}"

    def in_order(self, args: Sequence[Any]) -> Sequence[Any]:
        """A dict may have more names than the kernel does, so that one serves a whole family of kernels."""
        if len(args) == 1 and isinstance(given := args[0], dict) and self._names:
            if missing := [name for name in self._names if name not in given]:
                raise TypeError(f"{self.function} also takes {', '.join(missing)}")
            return [given[name] for name in self._names]
        if len(args) != len(self._types):
            raise TypeError(f"{self.function} takes {len(self._types)} arguments, and was given {len(args)}")
        return args

    def set(self, args: Sequence[Any]) -> dict[int, Tensor]:
        """Gives the tensors among them, by place."""
        # `set_arg` comes to plain bytes only after three C++ exceptions, which take longer than a small launch.
        kernel, tensors = self._kernel, {}
        set_bytes = getattr(kernel, "_set_arg_buf", kernel.set_arg)
        try:
            for place, arg in enumerate(args):
                if isinstance(arg, Tensor):
                    tensors[place] = arg
                    kernel.set_arg(place, arg.block.buffer)
                elif isinstance(arg, _PLAIN):
                    set_bytes(place, arg)
                elif isinstance(arg, int | float):
                    number = self._numbers[place] or _NUMBERS["long" if isinstance(arg, int) else "float"]
                    set_bytes(place, np.float32(arg) if number.format == "=f" else number.pack(arg))
                else:
                    kernel.set_arg(place, arg)
            return tensors
        except (cl.LogicError, struct.error, OverflowError):
            kind, is_number = self._types[place], isinstance(arg, int | float)
            hint = "; where that is a typedef, give a NumPy scalar, such as np.int32(n)" * (
                is_number and kind not in _NUMBERS
            )
            given = repr(arg) if is_number else f"this {type(arg).__name__}"
            raise TypeError(
                f"{self.name(place)} of {self.function} has the type {kind}, and does not take {given}{hint}"
            ) from None
