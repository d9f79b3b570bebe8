"""Disputes about 8-bit products, and about the dtypes that torch has in only some of its kernels."""

import numpy as np

from opsieve.case.dtypes import RARE, Array
from opsieve.reference.disputes.table import Dispute, listed
from opsieve.reference.op import Op
from opsieve.reference.ops.quantized import has_blocks
from opsieve.reference.sampler import Args


def _has_short_step(matrix: Array) -> bool:
    (rows, columns), (down, across) = matrix.shape, matrix.strides
    return bool(matrix.size and (down < columns if across == 1 else down == 1 and across < rows))


def _has_strided_scale(op: Op, args: Args) -> bool:
    scales = args["scale_a"], args["scale_b"]
    return any(x.size and x.ndim and (x.strides[-1] != x.itemsize or not x.flags.c_contiguous) for x in scales)


def _has_rare_dtype(op: Op, args: Args) -> bool:
    return any(isinstance(value, np.ndarray) and value.dtype in RARE for value in args.values())


listed(
    Dispute(
        "block scales",
        ["scaled_mm"],
        "torch has scales by block only on CUDA, and raises elsewhere.",
        lambda op, args: has_blocks(args),
    ),
    Dispute(
        "strided scales",
        ["scaled_mm"],
        "torch may raise unless each scale is contiguous and has a last stride of 1, even on an axis of length 1.",
        _has_strided_scale,
    ),
    Dispute(
        "rows that overlap in oneDNN",
        ["int_mm"],
        "On a CPU with AVX-512 VNNI, torch leaves the result unwritten if a factor's rows or columns are closer "
        "together than they are long, as in an expanded factor.",
        lambda op, args: _has_short_step(args["input"]) or _has_short_step(args["mat2"]),
        strays=True,
    ),
    Dispute(
        "sums past 2^24 in oneDNN",
        ["int_mm"],
        "On a CPU with AVX-512 VNNI, torch may round a sum to float32.",
        lambda op, args: len(args["mat2"]) > 2**24 // (255 * 128),
    ),
    Dispute(
        "no kernel for a rare dtype",
        ["div", "flip", "index_put", "index_select", "isinf", "mul", "pad", "repeat_interleave"],
        "torch has these ops in float8 or the wider unsigned integers only for some arguments, and raises for others.",
        _has_rare_dtype,
    ),
)
