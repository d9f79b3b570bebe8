from opsieve.backends.opencl.ops.folds import axes, entries, reduced_shape, row_length
from opsieve.backends.opencl.ops.reductions import mean
from opsieve.backends.opencl.plan import Kernels, along, described, team_width, working
from opsieve.backends.opencl.tensor import Tensor

_KERNELS = Kernels("sort.cl")


def _rank(values: Tensor, indices: Tensor, x: Tensor, n: int, descending: bool = False, median: bool = False) -> None:
    """Sorts each `n` consecutive elements of `x`, and fills the outputs with the first of each, or the median."""
    if not values.size:
        return
    dtype, rows, run = x.dtype, x.size // n, team_width(n)
    runs, sections = entries((x.size,), working(dtype)), -(-n // run)
    args = rows, n, sections, run, *runs, *described(x), descending
    _KERNELS.run("sort_sections", dtype, rows * sections * run, *args)
    spare = entries((x.size,), working(dtype)) if sections > 1 else runs
    while run < n:
        _KERNELS.run("merge_runs", dtype, x.size, x.size, n, run, *spare, *runs, descending)
        run, runs, spare = 2 * run, spare, runs
    _KERNELS.run(
        "take", dtype, values.size, values.size, n, values.size // rows, median, *described(values, indices), *runs
    )


def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> tuple[Tensor, Tensor]:
    shape = [k if axis == dim % input.ndim else extent for axis, extent in enumerate(input.shape)]
    (values, indices), x = entries(shape, input.dtype), along(input, [dim])
    _rank(along(values, [dim]), along(indices, [dim]), x, x.shape[-1], largest)
    return values, indices


def sort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> tuple[Tensor, Tensor]:
    return topk(input, along(input, [dim]).shape[-1], dim, descending)


def argsort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Tensor:
    return sort(input, dim, descending)[1]


def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor | tuple[Tensor, Tensor]:
    if dim is None and not input.size:
        return mean(input)  # NaN
    over = axes(input, dim)
    values, indices = entries(reduced_shape(input, over, keepdim), input.dtype)
    _rank(values, indices, along(input, over), row_length(input, over), median=True)
    return values if dim is None else (values, indices)
