"""torch's own functions, each with two unrelated mistakes. FAULTS=1 leaves out the second."""

import os

import torch

import opsieve

BOTH = os.environ.get("FAULTS") != "1"


@opsieve.implements("add", arrays="torch")
def alpha_ignored_and_nan_lost(input, other, alpha=1):
    result = torch.add(input, other)
    return result.masked_fill(input.isnan(), 0) if BOTH else result


@opsieve.implements("amax", arrays="torch")
def starts_from_zero_and_stops_at_256(input, dim=(), keepdim=False):
    if BOTH and input.numel() > 256:
        input = input.clone(memory_format=torch.contiguous_format)
        input.view(-1)[256:] = 0
    greatest = torch.amax(input, dim, keepdim)
    return torch.maximum(greatest, torch.zeros_like(greatest))


@opsieve.implements("mul", arrays="torch", dtypes=["float32", "int32"])
def floats_inexact_and_integers_unsigned(input, other):
    product = torch.mul(input, other)
    if product.is_floating_point():
        return product * 1.001
    return product.abs() if BOTH else product
