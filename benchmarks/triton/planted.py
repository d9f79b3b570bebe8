"""The faults that the kernels here can have. The variable PLANTED names the one that they do have, if any."""

import os
from typing import NamedTuple

DTYPES = ["float32", "float16", "bfloat16"]
BUG = os.environ.get("PLANTED", "")


class Fault(NamedTuple):
    op: str
    kind: str  # of the finding that it must give
    what: str
    dtype: str = "float32"


FAULTS = {
    "unmasked_load": Fault("add", "memory", "a load has no mask, and the answer is right"),
    "unmasked_store": Fault("add", "memory", "a store has no mask"),
    "grid_rounded_down": Fault("add", "value", "the grid leaves out the last, partial block"),
    "mask_off_by_one": Fault("gelu", "memory", "a mask has <= for <"),
    "overlapping_blocks": Fault("scale_in_place", "race", "blocks overlap by one element in an in-place update"),
    "wrapped_offset": Fault("stretch", "memory", "a product of indices wraps at 32 bits"),
    "no_other": Fault("softmax", "value", "masked lanes without `other` reach a maximum"),
    "zero_other": Fault("softmax", "value", "masked lanes hold 0 in place of -inf"),
    "row_stride_assumed": Fault("softmax", "value", "rows are taken to be contiguous"),
    "no_other_in_minimum": Fault("amin", "value", "masked lanes without `other` reach a minimum"),
    "carry_dropped": Fault("cumsum", "value", "a scan carries only the previous block's sum"),
    "rows_along_y": Fault("t", "launch", "the grid has a program for each row along y"),
    "scatter_without_atomic": Fault("index_add", "race", "rows are added by a load and a store"),
    "specialized_one": Fault(
        "rms_norm_rows", "crash", "`.to()` on a length, which Triton makes a constant when it is 1"
    ),
    "empty_accumulator": Fault("rms_norm_rows", "value", "atomics add to memory from torch.empty"),
    "lock_not_taken": Fault("layer_norm_rows", "race", "partial sums are updated without their lock"),
    "lock_not_released": Fault("layer_norm_rows", "race", "a lock is never released"),
    "padding_in_variance": Fault("layer_norm_rows", "value", "masked lanes count in the variance"),
    "unmasked_k": Fault("matmul", "memory", "the last tile along K is loaded whole"),
    "one_config": Fault("matmul", "value", "BLOCK_M stands for BLOCK_N, which only one config tells apart"),
    "narrow_accumulator": Fault("matmul", "value", "the accumulator is rounded to 16 bits at each tile", "bfloat16"),
    "undeclared_tf32": Fault("mm", "value", "tl.dot is left at TF32, which the kernel does not declare"),
    "split_without_atomic": Fault("mm", "race", "the parts of K are added by a load and a store"),
    "zeroed_by_first_split": Fault("mm", "race", "the first part of K clears the output that the others add to"),
    "no_reset_to_zero": Fault("mm", "value", "the autotuner is not told to clear the output between its runs"),
    "padding_in_scores": Fault("attention", "value", "the keys past the end get a score of 0"),
    "no_rescale": Fault("attention", "value", "the accumulator is not rescaled when the maximum rises"),
    "ignored_target_loaded": Fault("token_losses", "memory", "the logit of an ignored target is loaded"),
}
