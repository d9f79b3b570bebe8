"""Mistakes that can be made in any op, applied to torch's own function."""

from dataclasses import dataclass

import numpy as np
import torch

from opsieve.backends.kernel import Backend, Kernel
from opsieve.case import mapped
from opsieve.fuzz.generate.stream import Stream
from opsieve.fuzz.judge.judge import judge
from opsieve.reference.bounds.expected import same
from opsieve.reference.ops import OPS
from tests.oracle.harness import TORCH, kills_torch, outputs_of

# Mutants that change the result into another right one, with why.
STILL_RIGHT = {
    ("topk", "sorted ignored"): "sorted values are one of the orders that sorted=False allows",
    ("scaled_dot_product_attention", "enable_gqa ignored"): "torch then takes only one shared head, which broadcasts",
}

_LOWER = {torch.float64: torch.float32, torch.float32: torch.float16}


def _outputs(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def _one_element_changed(function, args, kwargs):
    outputs = [output.clone(memory_format=torch.contiguous_format) for output in _outputs(function(*args, **kwargs))]
    last = outputs[-1].reshape(-1)[-1:]
    if last.dtype.is_floating_point:  # by about 32 ULPs of float32, or 4 of a 16-bit float
        last *= 1 + torch.finfo(last.dtype).eps * (4 if last.dtype.itemsize == 2 else 64)
    else:
        last ^= True
    return tuple(outputs)


def _last_element_dropped(function, args, kwargs):
    """The first tensor's last element is never loaded, and counts as zero."""
    dropped = []

    def drop(value):
        if not isinstance(value, torch.Tensor) or dropped or not value.numel():
            return value
        dropped.append(value.clone(memory_format=torch.contiguous_format))
        dropped[0].view(-1)[-1] = 0
        return dropped[0]

    return function(*mapped(drop, tuple(args)), **kwargs)


def _lower_precision(function, args, kwargs):
    def lower(value):
        return value.to(_LOWER.get(value.dtype, value.dtype)) if isinstance(value, torch.Tensor) else value

    right = _outputs(function(*args, **kwargs))
    rough = _outputs(function(*mapped(lower, tuple(args)), **{k: mapped(lower, v) for k, v in kwargs.items()}))
    return tuple(lower(got).to(wanted.dtype) for got, wanted in zip(rough, right, strict=True))


def _ignoring(keyword):
    return lambda function, args, kwargs: function(*args, **{k: v for k, v in kwargs.items() if k != keyword})


def mutants(op):
    generic = {
        "one output element changed": _one_element_changed,
        "last input element dropped": _last_element_dropped,
        "next lower precision": _lower_precision,
    }
    return generic | {f"{keyword} ignored": _ignoring(keyword) for keyword in OPS[op].defaults}


@dataclass
class Hunt:
    caught_at: int | None = None  # the number of cases it took
    changed: int = 0  # cases in which the mutant's result differed from torch's, and passed

    @property
    def escaped(self):
        return self.caught_at is None and self.changed > 0


def hunt(op, mutate, cases=2000, seed=0, patience=2000):
    """Only a wrong answer counts as a catch: where the mutant makes torch raise, it gives the right result.

    A mutant that has changed no result in `patience` cases is given up on.
    """
    (real,) = (kernel for kernel in TORCH.kernels if kernel.op.name == op)

    def mutant(*args, **kwargs):
        try:
            return mutate(real.function, args, kwargs)
        except Exception:
            return real.function(*args, **kwargs)

    kernel, stream, result = Kernel(real.op, mutant, real.arrays, real.contract), Stream(op, seed=seed), Hunt()
    for index in range(cases):
        if index == patience and not result.changed:
            break
        case = stream.case(index)
        if case.elements > 2**12 or kills_torch(case):  # leaving cases out only makes a catch harder
            continue
        try:
            with np.errstate(all="ignore"):
                got, right = outputs_of(kernel, *case.calls), outputs_of(real, *case.calls)
        except Exception:
            continue
        if len(got) == len(right) and all(map(_identical, got, right)):
            continue
        if judge(case, Backend([kernel])).failure:
            result.caught_at = index + 1
            break
        result.changed += 1
    return result


def _identical(a, b):
    return a.shape == b.shape and a.dtype == b.dtype and same(a, b).all()
