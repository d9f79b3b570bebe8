"""Carries, masks and tie order in scans, softmax and sorts."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.detection.fault import fault
from benchmarks.detection.faults.rows import along, blocks, wide
from opsieve.case.dtypes import FLOATS


@fault("cumsum", along, is_small=False, absent=["dtype"])
def cumsum_carries_one_block(bug: bool, rows: Tensor) -> Tensor:
    scanned = blocks(wide(rows), min(2048, rows.shape[1]), 0).cumsum(2)
    totals = scanned[:, :-1, -1]
    carries = F.pad(totals if bug else totals.cumsum(1), (1, 0))
    return (scanned + carries[..., None]).flatten(1)[:, : rows.shape[1]]


@fault("softmax", along, is_small=False, absent=["dtype"])
def softmax_first_block_masked(bug: bool, rows: Tensor) -> Tensor:
    """An online softmax rescales by exp(-inf - -inf) while all that it has seen is masked."""
    x = wide(rows)
    tiles = blocks(x, 64, -math.inf)
    tops = tiles.amax(2).cummax(1).values
    shifts = tops if bug else tops.masked_fill(tops == -math.inf, 0)
    sums = (tiles - shifts[..., None]).exp().sum(2) * (tops - tops[:, -1:]).exp()
    return (x - tops[:, -1:]).exp() / sums.sum(1, keepdim=True)


@fault("softmax", along, absent=["dtype"])
def softmax_maximum_starts_at_zero(bug: bool, rows: Tensor) -> Tensor:
    weights = (wide(rows) - wide(rows).amax(1, keepdim=True).clamp(min=0 if bug else -math.inf)).exp()
    return weights / weights.sum(1, keepdim=True)


@fault("log_softmax", along, absent=["dtype"])
def log_softmax_takes_log_last(bug: bool, rows: Tensor) -> Tensor:
    shifted = wide(rows) - wide(rows).amax(1, keepdim=True)
    total = shifted.exp().sum(1, keepdim=True)
    return (shifted.exp() / total).log() if bug else shifted - total.log()


@fault("sort", along)
def sort_descends_by_flipping(bug: bool, rows: Tensor, descending: bool = False, stable: bool = False) -> Any:
    if bug and descending:
        return tuple(part.flip(1) for part in rows.sort(stable=True))
    return rows.sort(stable=True, descending=descending)


@fault("sort", along, dtypes=FLOATS)
def sort_pads_with_infinity(bug: bool, rows: Tensor, descending: bool = False, stable: bool = False) -> Any:
    """A network needs a power of two, and NaN sorts after the padding."""
    count = rows.shape[1]
    padding = -math.inf if descending else math.inf if bug else math.nan
    padded = blocks(rows, 1 << (count - 1).bit_length(), padding)[:, 0]
    return tuple(part[:, :count] for part in padded.sort(stable=True, descending=descending))


@fault("argsort", along, dtypes=FLOATS)
def radix_key_splits_zeros(bug: bool, rows: Tensor, descending: bool = False, stable: bool = False) -> Tensor:
    x = torch.where(rows.isnan(), math.nan, rows.double())
    bits = (x if bug else x + 0.0).view(torch.int64)
    return torch.where(bits < 0, bits ^ (2**63 - 1), bits).argsort(stable=True, descending=descending)


@fault("topk", is_small=False)
def topk_keeps_64_a_block(bug: bool, input: Tensor, k: int, dim: int = -1, **options: Any) -> Any:
    if not input.ndim or not 64 < k <= 128 or input.shape[dim] < 512:
        return input.topk(k, dim, **options)
    parts = input.split(256, dim)
    best = [part.topk(min(64 if bug else k, part.shape[dim]), dim, **options).indices for part in parts]
    places = torch.cat([own + 256 * number for number, own in enumerate(best)], dim)
    values, chosen = input.gather(dim, places).topk(k, dim, **options)
    return values, places.gather(dim, chosen)


@fault("searchsorted")
def sorter_path_forgets_side(bug: bool, sorted_sequence: Tensor, input: Any, **options: Any) -> Tensor:
    if bug and "sorter" in options:
        options.pop("side", None)
    return torch.searchsorted(sorted_sequence, input, **options)
