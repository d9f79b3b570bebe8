"""The merge passes of a sort put a count that grows with the input on a short grid axis.

`sort` puts batch x sections on y, which stops at 65,535 in CUDA and WebGPU. `argsort` moves
the batch to z, which WebGPU reserves. A CPU device has neither limit, so ask for them:

    opsieve fuzz --backend examples/faults/sort_grid_axes.py --limits tiny
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np

import opsieve
from opsieve import opencl

program = opencl.Program(Path(__file__).with_suffix(".cl"))

LANES = 16
DTYPES = ["float32", "int64"]
Grid = Callable[[int, int, int], tuple[tuple[int, int, int], int]]


def sections_on_y(batch: int, sections: int, length: int) -> tuple[tuple[int, int, int], int]:
    """The grid for sections of this length, and the lanes that each one gets."""
    span = max(length, LANES)
    return (span // LANES, batch * sections, 1), span


def batch_on_z(batch: int, sections: int, length: int) -> tuple[tuple[int, int, int], int]:
    return (-(-sections * length // LANES), 1, batch), length


def merge_sort(input: opencl.Tensor, dim: int, descending: bool, grid: Grid) -> tuple[opencl.Tensor, opencl.Tensor]:
    def pair() -> tuple[opencl.Tensor, opencl.Tensor]:
        return opencl.empty(input.shape, input.dtype), opencl.empty(input.shape, np.int64)

    order = sorted(range(input.ndim), key=lambda axis: axis == dim % input.ndim)  # rows last
    n = input.shape[dim] if input.ndim else 1
    runs, spare = pair(), pair()
    layout = runs[0].permute(order).layout
    args = input.size, n, *runs, layout, input, input.permute(order).layout
    program.launch("start_runs", -(-input.size // LANES), LANES, *args, T=input.dtype)
    run = 1
    while run < n:
        batch, sections = input.size // n, -(-n // (2 * run))
        groups, span = grid(batch, sections, 2 * run)
        args = n, run, sections, span, batch * sections // max(groups[2], 1), *spare, *runs, layout, descending
        program.launch("merge_runs", groups, LANES, *args, T=input.dtype)
        run, runs, spare = 2 * run, spare, runs
    return runs


@opsieve.implements("sort", dtypes=DTYPES, arrays="opencl")
def sort(
    input: opencl.Tensor, dim: int = -1, descending: bool = False, stable: bool = False
) -> tuple[opencl.Tensor, opencl.Tensor]:
    return merge_sort(input, dim, descending, sections_on_y)


@opsieve.implements("argsort", dtypes=DTYPES, arrays="opencl")
def argsort(input: opencl.Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> opencl.Tensor:
    return merge_sort(input, dim, descending, batch_on_z)[1]
