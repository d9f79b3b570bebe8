"""The installed torch's own OpInfo samples, put through `Case.from_call` and our reference."""

import functools
import random
import warnings
from collections import Counter, defaultdict

import numpy as np
import torch

import opsieve
from opsieve.case import dtypes
from opsieve.errors import UsageError
from opsieve.fuzz.judge.judge import judge
from opsieve.reference.ops import BACKWARD, OPS
from opsieve.reference.oracle import oracles
from opsieve.reference.source import show_case
from opsieve.reference.traced.rounding import numpy_dtype
from tests.oracle.harness import TORCH, kills_torch

# Samples that no case can hold; docs/measurements.md says why.
INEXPRESSIBLE = {
    "batch_norm": 24,
    "einsum": 44,
    "embedding": 12,
    "embedding_bag": 44,
    "scaled_dot_product_attention": 48,
}
WITHOUT_SAMPLES = ("copy", "fold", "index", "int_mm", "multinomial_from_uniform")
WITHOUT_SAMPLES += tuple(BACKWARD - {"max_pool2d_with_indices_backward", "softmax_backward_data"})
TORCH_TEST_SEED = 1234
DTYPES = [getattr(torch, dtype.name) for dtype in dtypes.KNOWN]


@functools.cache
def infos():
    """The OpInfo entries for each op that we share. As for kernels, torch.nn.functional's name comes first."""
    from torch.testing._internal.common_methods_invocations import op_db

    by_name = defaultdict(list)
    for info in op_db:
        for name in (info.name, *(alias.name for alias in info.aliases)):
            by_name[name].append(info)
    homes = "nn.functional.", "", "_", "linalg.", "torch._"
    found = {op: next(filter(None, (by_name[home + op] for home in homes)), []) for op in OPS}
    return {op: entries for op, entries in found.items() if entries}


def _drawn(info, dtype):
    """What `info.sample_inputs` gives. That one spends most of its time on stack traces, several for each sample."""
    torch.default_generator.manual_seed(0)
    drawing = iter(info.sample_inputs_func(info, "cpu", dtype, False))
    while True:
        for seed in (torch.default_generator.manual_seed, random.seed, np.random.seed):
            seed(TORCH_TEST_SEED)
        if (sample := next(drawing, None)) is None:
            return
        yield sample


def samples(op, among=DTYPES, most=None):
    """With `most`, about that many for each dtype, and other ones for each."""
    for info in infos().get(op, ()):
        for dtype in among:
            if numpy_dtype(dtype) in (*dtypes.ALL, *OPS[op].every_dtype) and dtype in info.supported_dtypes("cpu"):
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    listed = list(_drawn(info, dtype))
                step = len(listed) // most + 1 if most else 1
                yield from listed[DTYPES.index(dtype) % step :: step]


def _max_pool_backward(input, kernel_size, stride, padding, dilation, ceil_mode, return_indices):
    """Its OpInfo has the forward op's samples."""
    sizes = kernel_size, stride or (), padding, dilation, ceil_mode
    output, indices = torch.ops.aten.max_pool2d_with_indices(input, *sizes)
    return output, input, *sizes, indices


def _capture(op, sample):
    if op == "max_pool2d_with_indices_backward":
        return opsieve.Case.from_call(op, *_max_pool_backward(sample.input, **sample.kwargs))
    args = (sample.input, *sample.args)
    if op in ("where", "embedding", "embedding_bag"):  # their OpInfo swaps the first two arguments
        args = (args[1], args[0], *args[2:])
    if op == "instance_norm" and sample.kwargs.get("use_input_stats", True):  # they are only written to
        return opsieve.Case.from_call(op, sample.input, **sample.kwargs | {"running_mean": None, "running_var": None})
    if op == "einsum":
        args = (args[1], args[0])
    if op == "to":  # a device changes no value
        args = tuple(arg for arg in args if not isinstance(arg, str | torch.device))
    return opsieve.Case.from_call(op, *args, **sample.kwargs)


def compare(op, among=DTYPES, most=None):
    """Counts of "agree", "disputed" and "inexpressible", why samples were that, and unexplained differences."""
    counts, inexpressible, complaints = Counter(), Counter(), []
    for sample in samples(op, among, most):
        try:
            case = _capture(op, sample)
            oracles(case)
        except UsageError as error:
            counts["inexpressible"] += 1
            inexpressible[str(error)] += 1
            continue
        verdict = None if kills_torch(case) else judge(case, TORCH)
        if verdict and (verdict.failure or verdict.unlisted):
            complaints.append("\n  ".join([verdict.unlisted or verdict.failure.message, *show_case(case)])[:1200])
        else:
            counts["disputed" if not verdict or verdict.disputed else "agree"] += 1
    return counts, inexpressible, complaints
