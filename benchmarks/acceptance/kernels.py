"""A backend with a kernel for each pair. FAULTS=known plants each first fault, and FAULTS=both the second too."""

import os
from typing import Any

import torch

import opsieve
from benchmarks.acceptance.pairs import PAIRS, Pair
from opsieve.backends.eager import torch_function
from opsieve.reference import evaluate, ops

_FAULTY_IN_TORCH = ("gelu", "scaled_dot_product_attention", "cdist")  # even on contiguous copies


def plant(pair: Pair) -> None:
    function = torch_function(op := ops.named(pair.op))
    faults = {"known": [pair.known], "both": [pair.known, pair.later]}[os.environ["FAULTS"]]

    def kernel(x: torch.Tensor, *args: Any, **keywords: Any) -> torch.Tensor:
        if pair.op in _FAULTY_IN_TORCH:  # it would have a third fault, which nobody has accepted
            y = torch.from_numpy(evaluate(pair.op, x, *args, **keywords))
        else:
            y = function(
                *(a.contiguous() if isinstance(a, torch.Tensor) else a for a in (x, *args)), **keywords
            ).clone()
        for fault in faults:
            y = fault(x, y)
        return y

    declared = {"dtypes": ["float32", "float64"], "absent": ["dtype"] * ("dtype" in op.defaults)} | pair.declared
    opsieve.implements(pair.op, arrays="torch", **declared)(kernel)


for each in PAIRS:
    plant(each)
