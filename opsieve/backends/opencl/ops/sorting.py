from opsieve.backends.opencl.plan import Kernels, along, described, team_width, working
from opsieve.backends.opencl.tensor import Tensor, empty
from opsieve.reference.dtypes import INT64

__all__ = ["argsort", "sort", "topk"]

_KERNELS = Kernels("sort.cl")


def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> tuple[Tensor, Tensor]:
    x, dtype = along(input, [dim]), input.dtype
    shape = [k if axis == dim % input.ndim else extent for axis, extent in enumerate(input.shape)]
    values, indices = empty(shape, dtype), empty(shape, INT64)
    if not values.size:
        return values, indices

    def scratch() -> tuple[Tensor, Tensor]:
        return empty((x.size,), working(dtype)), empty((x.size,), INT64)

    n = x.shape[-1]
    rows, run, runs = x.size // n, team_width(n), scratch()
    sections = -(-n // run)
    _KERNELS.run("sort_sections", dtype, rows * sections * run, rows, n, sections, run, *runs, *described(x), largest)
    spare = scratch() if sections > 1 else runs
    while run < n:
        _KERNELS.run("merge_runs", dtype, x.size, x.size, n, run, *spare, *runs, largest)
        run, runs, spare = 2 * run, spare, runs
    outputs = described(along(values, [dim]), along(indices, [dim]))
    _KERNELS.run("take_first", dtype, values.size, values.size, n, k, *outputs, *runs)
    return values, indices


def sort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> tuple[Tensor, Tensor]:
    return topk(input, along(input, [dim]).shape[-1], dim, descending)


def argsort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Tensor:
    return sort(input, dim, descending)[1]
