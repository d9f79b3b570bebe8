"""Disputes about interpolate and grid_sample."""

import numpy as np

from opsieve.case.dtypes import FLOAT32, FLOAT64, UINT8, finfo, is_narrow
from opsieve.reference.disputes.table import BAD_ACCESS, Dispute, in_16_bits, listed
from opsieve.reference.op import Op
from opsieve.reference.ops.resizing import FILTERED, Axis, spatial_axes
from opsieve.reference.sampler import Args


def _axes(args: Args) -> list[Axis]:
    return spatial_axes(args["input"], args["size"], args["scale_factor"], args["recompute_scale_factor"])


def _in_bytes(args: Args) -> bool:
    return bool(args["input"].dtype == UINT8 and args["mode"] in FILTERED)


def _one_column(op: Op, args: Args) -> bool:
    if not (args["antialias"] or _in_bytes(args)):
        return False
    rows, columns = _axes(args)
    return columns.new == 1 and rows.new not in (1, rows.old)


def _one_pixel(op: Op, args: Args) -> bool:
    return _in_bytes(args) and args["input"].shape[1] <= 4 and all(axis.new == 1 for axis in _axes(args))


def _strided_column(op: Op, args: Args) -> bool:
    input = args["input"]
    if not _in_bytes(args) or input.shape[1] > 4 or input.shape[-1] != 1:
        return False
    orders = (input, 1), (np.moveaxis(input, 1, -1), input.shape[1])  # each with the stride that it would give
    return any(image.flags.c_contiguous and input.strides[-1] != usual for image, usual in orders)


def _floors_in_float32(op: Op, args: Args) -> bool:
    if args["input"].dtype != FLOAT64 or args["mode"] not in FILTERED or args["antialias"]:
        return False
    corners = bool(args["align_corners"])
    offset = 0.5 * (not corners)
    positions = ((np.arange(axis.new) + offset) * np.divide(*axis.step(corners)) - offset for axis in _axes(args))
    noise = 4 * float(finfo(FLOAT64).eps)  # an integer position may come out this far below
    return any((np.floor(position.astype(FLOAT32)) > position + abs(position) * noise).any() for position in positions)


def _extent_rounds(op: Op, args: Args) -> bool:
    input = args["input"]
    return is_narrow(input.dtype) and max(input.shape[2:]) > 2 ** (finfo(input.dtype).nmant + 1)


def _index_overflows(op: Op, args: Args) -> bool:
    input, grid = args["input"], args["grid"]
    if not is_narrow(input.dtype) or args["padding_mode"] != "zeros":
        return False
    # An index is half of this, which leaves room for its rounding.
    reach = abs(grid.astype(FLOAT64)) * input.shape[:1:-1]
    return bool(((reach > 2**15) & (reach < np.inf)).any())


def _offset_overflows(op: Op, args: Args) -> bool:
    input, grid = args["input"], args["grid"]
    if not is_narrow(input.dtype) or input.ndim != 4:
        return False
    spans = (
        np.dot(np.subtract(x.shape[axes], 1), x.strides[axes]) for x, axes in ((input, np.s_[2:]), (grid, np.s_[1:3]))
    )
    return any(span >= 2**15 * input.itemsize for span in spans)


listed(
    Dispute(
        "16-bit offsets",
        ["grid_sample"],
        "In float16 or bfloat16, torch holds offsets within an image or a grid in int16, and reads other memory "
        "where they pass 32,767.",
        _offset_overflows,
        dies_of=BAD_ACCESS,
    ),
    Dispute(
        "far 16-bit positions",
        ["grid_sample"],
        "In float16 or bfloat16, a position past the range of int16 wraps, and samples the image instead of zeros.",
        _index_overflows,
    ),
    Dispute(
        "16-bit extents",
        ["grid_sample"],
        "torch rounds the image's extents to float16 or bfloat16, and past 2,048 or 256 may read outside the image.",
        _extent_rounds,
        strays=True,
    ),
    Dispute(
        "resizing a strided column",
        ["interpolate"],
        "torch's AVX kernel for uint8 misreads a contiguous or channels-last image one element wide, unless that "
        "axis has the usual stride.",
        _strided_column,
        strays=True,
    ),
    Dispute(
        "resizing to one pixel",
        ["interpolate"],
        "torch's AVX kernel for uint8 can fail an internal assertion on an output of one pixel.",
        _one_pixel,
    ),
    Dispute(
        "float64 positions floored in float32",
        ["interpolate"],
        "torch finds the index by rounding a float64 position to float32, which moves one just under an integer up.",
        _floors_in_float32,
    ),
    Dispute(
        "resizing to one column",
        ["interpolate"],
        "With antialias or in uint8, where the output is one element wide and the height changes, torch may give "
        "every row the first row's weights.",
        _one_column,
    ),
    Dispute(
        "16-bit volume sums",
        ["interpolate"],
        "In area mode over three axes, torch accumulates in float16 or bfloat16.",
        lambda op, args: args["mode"] == "area" and args["input"].ndim == 5 and in_16_bits(op, args),
    ),
    Dispute(
        "16-bit sampling",
        ["grid_sample"],
        "torch computes positions, weights and sums in float16 or bfloat16.",
        in_16_bits,
    ),
)
