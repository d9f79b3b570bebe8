"""What the built-in ops share in planning launches. It owes nothing to the reference's rules."""

import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from opsieve.backends.opencl.devices import queue
from opsieve.backends.opencl.program import KERNELS, Program, limits
from opsieve.backends.opencl.program import lanes as suggested_lanes
from opsieve.backends.opencl.tensor import DTYPE_CODES, Tensor, upload
from opsieve.case.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, INT64, NAMES, RARE, UINT64, DType, is_float
from opsieve.errors import Unsupported

MAX_LANES = 64  # as in kernels/common.h
_DEFINES = {
    (work, is_rare): {"T": work, "WORK": DTYPE_CODES[work], "IS_FLOAT": is_float(work), "RARE": is_rare}
    for work in (INT64, UINT64, FLOAT32, FLOAT64)
    for is_rare in (False, True)
}
_KNOWN_POCL = re.compile(r"PoCL .*LLVM 1[5-9]\.")  # those whose headers kernels/builtins.h is known to fit
_SCALARS = {bool: (BOOL, 0), int: (INT64, 0), float: (FLOAT32, 0)}  # each with its weight in promotion


class Kernels(Program):
    """A built-in .cl file, whose kernels run on a one-axis grid of any length."""

    _trusted_to_end = True

    def __init__(self, name: str) -> None:
        super().__init__(KERNELS / name)
        # One kernel serves many functions by a switch, since compiling each apart would take minutes.
        self.codes = {name: code for code, name in enumerate(dict.fromkeys(re.findall(r"WHEN\((\w+)\)", self._source)))}
        macros = {NAMES[dtype].upper(): code for dtype, code in DTYPE_CODES.items()}
        macros |= {f"IS_{name}": code for name, code in self.codes.items()}
        self._source = "".join(f"#define {name} {code}\n" for name, code in macros.items()) + self._source

    def _preamble(self) -> tuple[str, str]:
        if not _KNOWN_POCL.search(queue().device.platform.version):
            return "", ""
        return self._read(KERNELS / "builtins.h"), "-D_OPENCL_H_"  # the include guard of clang's own list

    def run(self, kernel: str, dtype: DType, items: int, *args: Any, lanes: int = 0) -> None:
        """Gives the kernel at least `items` lanes, computing in the working type of `dtype`."""
        lanes = lanes or group_size()
        groups, most, work = -(-items // lanes), limits().groups[0], working(dtype)
        is_rare = not RARE.isdisjoint([dtype, *[x.dtype for x in args if type(x) is Tensor]])
        for first in range(0, groups, most):
            self.launch(kernel, min(most, groups - first), lanes, first, *args, **_DEFINES[work, is_rare])


def need(extension: str, purpose: str) -> None:
    if extension not in _extensions():
        raise Unsupported(f"{purpose} needs {extension}, which the device lacks")


@functools.cache
def _extensions() -> list[str]:
    return queue().device.extensions.split()


def described(*tensors: Tensor) -> list[Any]:
    """The arguments for one TENSOR parameter each."""
    args: list[Any] = []
    for tensor in tensors:
        if tensor.dtype == FLOAT64:
            need("cl_khr_fp64", "float64")
        args += tensor, tensor.layout
    return args


def group_size() -> int:
    return suggested_lanes(MAX_LANES)


def team_width(length: int) -> int:
    """The lanes that share a row: the least power of two that covers it, up to a whole group."""
    return min(group_size(), 1 << max(length - 1, 0).bit_length())


@functools.cache
def working(dtype: DType) -> DType:
    return dtype if dtype in (FLOAT64, UINT64) else FLOAT32 if is_float(dtype) else INT64


def along(tensor: Tensor, dims: Sequence[int]) -> Tensor:
    """The view with these axes moved to the end, where they make up the rows. A 0-d tensor is one row."""
    if not tensor.ndim:
        return tensor.expand((1,))
    last = [dim % tensor.ndim for dim in dims]
    return tensor.permute([axis for axis in range(tensor.ndim) if axis not in last] + last)


def on_device(operand: Tensor | float, dtype: DType) -> Tensor:
    """A tensor as it is; a Python scalar as a 0-d tensor fit for computing a result of `dtype`."""
    if isinstance(operand, Tensor):
        return operand
    with np.errstate(over="ignore"):
        number = fitted(operand, dtype)
        return upload(
            np.array(number, working(dtype) if isinstance(number, float) else INT64 if number < 2**63 else UINT64)
        )


def fitted(number: float, dtype: DType) -> float:
    """Bools are computed as longs, which would not make a 1 of 2."""
    return bool(number) if dtype == BOOL else number


def promoted(*operands: Tensor | float) -> DType:
    """The result dtype: the highest kind wins; within it tensors with axes, then 0-d, then scalars."""
    return _promoted(*[(x.dtype, 1 + bool(x.shape)) if isinstance(x, Tensor) else _SCALARS[type(x)] for x in operands])


@functools.lru_cache(4096)
def _promoted(*weighted: tuple[DType, int]) -> DType:
    standings = [((2 if is_float(dtype) else int(dtype != BOOL), weight), dtype) for dtype, weight in weighted]
    best = max(rank for rank, _ in standings)
    winners = {dtype for rank, dtype in standings if rank == best}
    if winners == {FLOAT16, BFLOAT16}:
        return FLOAT32
    return winners.pop() if len(winners) == 1 else np.result_type(*winners)
