"""A softmax in Triton. It needs no GPU.

opsieve fuzz --backend examples/triton_kernel.py
"""

import torch
import triton
import triton.language as tl

import opsieve


@triton.jit
def softmax_rows(x, out, n, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    at = tl.program_id(0) * n + columns
    row = tl.load(x + at, mask=columns < n, other=-float("inf")).to(tl.float32)
    powers = tl.exp(row - tl.max(row))
    tl.store(out + at, powers / tl.sum(powers), mask=columns < n)


@opsieve.implements(
    "softmax", arrays="torch", dtypes=["float32", "bfloat16"], ranks=2, fixed={"dim": -1}, contiguous=True, empty=False
)
def softmax(x):
    rows, n = x.shape
    softmax_rows[(rows,)](x, out := torch.empty_like(x), n, BLOCK=triton.next_power_of_2(n))
    return out
