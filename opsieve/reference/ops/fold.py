"""Adding windows back into the image that they came from."""

import math

import numpy as np

from opsieve.case.dtypes import BOOL, FLOATS, INT64, Array
from opsieve.errors import require
from opsieve.reference.bounds.real import Real, real
from opsieve.reference.bounds.sums import summed
from opsieve.reference.op import op
from opsieve.reference.ops.windows import Sizes, Windows, draw_image, draw_sizes, per_axis, slide, span, split_shape
from opsieve.reference.sampler import Args, Sampler
from opsieve.reference.shapes import bounded

DTYPES = (*FLOATS, BOOL)


def sample_fold(g: Sampler) -> Args:
    batch, channels, (*kernel, rows, columns) = draw_image(g, 4)
    options = g.options(dilation=lambda: draw_sizes(g, (1, 1), (3, 3)), stride=lambda: draw_sizes(g, (1, 1), (3, 3)))
    dilation, stride = (per_axis(options.get(name, 1), 2) for name in ("dilation", "stride"))
    # The windows may stop short of the end by less than a stride.
    axes = zip((rows, columns), kernel, stride, dilation, strict=True)
    padded = [(n - 1) * s + span(k, d) + g.integer(0, s - 1) for n, k, s, d in axes]
    options |= g.options(padding=lambda: draw_sizes(g, (0, 0), [min((n - 1) // 2, 3) for n in padded]))
    extents = [n - 2 * p for n, p in zip(padded, per_axis(options.get("padding", 0), 2), strict=True)]
    input = g.tensor((*batch, channels * math.prod(kernel), rows * columns), g.dtype())
    sizes = {"output_size": draw_sizes(g, extents, extents), "kernel_size": draw_sizes(g, kernel, kernel)}
    return {"input": input, **sizes, **options}


@op(sample_fold, dtypes=DTYPES, aten=["col2im"], home="F")
def fold(
    input: Array, output_size: Sizes, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Array | Real:
    require(input.dtype in DTYPES, "fold takes floats or bools")
    for sizes in (output_size, kernel_size, dilation, padding, stride):
        require(isinstance(sizes, int) or len(sizes) == 2, "a size must be an int, or 2 of them")
    extents, kernel = per_axis(output_size, 2, "output_size", 1), per_axis(kernel_size, 2, "kernel_size", 1)
    steps = per_axis(stride, 2, "stride", 1), per_axis(padding, 2, "padding"), per_axis(dilation, 2, "dilation", 1)
    windows = Windows(extents, list(map(slide, extents, kernel, *steps)))
    batch, rows, (columns,) = split_shape(input, 1)
    require(rows and rows % math.prod(kernel) == 0, "the input must have a row for each tap of each channel")
    require(columns == math.prod(windows.shape), "the input must have a column for each window")
    shape = bounded((*batch, rows // math.prod(kernel), *extents))
    planes, slots = math.prod(shape[:-2]), math.prod(extents) + 1
    targets = np.add.outer(np.arange(planes) * slots, windows.places).ravel()

    def add_up(x: Array) -> Array:
        total = np.zeros(planes * slots, x.dtype)
        np.add.at(total, targets, x.ravel())
        return total.reshape(planes, slots)[:, :-1].reshape(shape)

    return add_up(input.astype(INT64)) != 0 if input.dtype == BOOL else summed(add_up, real(input, input.dtype))
