"""Tails, identities, ties and lost precision in reductions."""

import math

import torch
from torch import Tensor

from benchmarks.detection.fault import fault
from benchmarks.detection.faults.rows import blocks, reducing, wide
from opsieve.case.dtypes import FLOATS, INTEGERS


@fault("sum", reducing, is_small=False)
def sum_block_count_rounds_short(bug: bool, rows: Tensor) -> Tensor:
    count = max((rows.shape[1] + (510 if bug else 511)) // 512, 1)
    return rows[:, : 512 * count].sum(1)


@fault("sum", reducing, dtypes=INTEGERS)
def sum_of_integers_in_float64(bug: bool, rows: Tensor) -> Tensor:
    return rows.sum(1, dtype=torch.float64 if bug else torch.int64).long()


@fault("mean", reducing, is_small=False, dtypes=FLOATS)
def mean_of_block_means(bug: bool, rows: Tensor) -> Tensor:
    parts = wide(rows).split(1024, 1)
    if bug:
        return torch.stack([part.mean(1) for part in parts]).mean(0)
    return torch.stack([part.sum(1) for part in parts]).sum(0) / rows.shape[1]


@fault("amax", reducing, dtypes=FLOATS)
def amax_pads_with_lowest_finite(bug: bool, rows: Tensor) -> Tensor:
    return blocks(rows, 32, torch.finfo(rows.dtype).min if bug else -math.inf).amax((1, 2))


@fault("amax", reducing, is_small=False, dtypes=FLOATS)
def amax_second_pass_is_one_warp(bug: bool, rows: Tensor) -> Tensor:
    return blocks(rows, 1024, -math.inf).amax(2)[:, : 32 if bug else None].amax(1)


@fault("amin", reducing, is_small=False, dtypes=FLOATS)
def amin_tail_drops_nan(bug: bool, rows: Tensor) -> Tensor:
    """The vector loop keeps NaN, and the scalar loop after it does not."""
    end = rows.shape[1] // 64 * 64 or rows.shape[1]
    least = rows[:, :end].amin(1)
    for column in rows[:, end:].T:
        least = torch.where(column < least, column, least) if bug else torch.minimum(column, least)
    return least


@fault("argmax", reducing, is_small=False)
def argmax_later_block_wins_ties(bug: bool, rows: Tensor) -> Tensor:
    parts = rows.split(256, 1)
    tops = torch.stack([part.amax(1) for part in parts], 1)
    places = torch.stack([part.argmax(1) + 256 * number for number, part in enumerate(parts)], 1)
    winner = len(parts) - 1 - tops.flip(1).argmax(1) if bug else tops.argmax(1)
    return places.gather(1, winner[:, None])


@fault("argmin", reducing, is_small=False)
def argmin_index_in_16_bits(bug: bool, rows: Tensor) -> Tensor:
    return rows.argmin(1).to(torch.int16 if bug else torch.int32).long()


@fault("argmax", reducing, dtypes=FLOATS)
def argmax_compares_in_float32(bug: bool, rows: Tensor) -> Tensor:
    return (rows.float() if bug else rows.double()).argmax(1)


@fault("var", reducing, dtypes=FLOATS)
def var_in_one_pass(bug: bool, rows: Tensor) -> Tensor:
    x, count = wide(rows), rows.shape[1]
    mean = x.mean(1, keepdim=True)
    squares = (x * x).sum(1) - count * mean[:, 0] ** 2 if bug else ((x - mean) ** 2).sum(1)
    return squares / (count - 1)


@fault("logsumexp", reducing, dtypes=FLOATS)
def logsumexp_shifts_by_infinity(bug: bool, rows: Tensor) -> Tensor:
    top = wide(rows).amax(1, keepdim=True)
    top = top.masked_fill(top == math.inf if bug else top.isinf(), 0)
    return (rows - top).exp().sum(1).log() + top[:, 0]


@fault("any", reducing, is_small=False, dtypes=["bool"])
def any_counts_in_a_byte(bug: bool, rows: Tensor) -> Tensor:
    return rows.sum(1, dtype=torch.uint8 if bug else torch.int64) != 0
