"""Holds the gradients that opsieve takes for right against the NumPy references, and against torch's OpInfo samples."""

import contextlib
from collections import Counter
from dataclasses import replace

import numpy as np
import torch

from opsieve.case import Case, Storage
from opsieve.case.dtypes import FLOAT64, is_float
from opsieve.errors import UsageError
from opsieve.fuzz.generate.draws import RandomDraws
from opsieve.fuzz.generate.generator import Generator
from opsieve.fuzz.generate.gradients import with_gradients
from opsieve.fuzz.generate.stream import Stream
from opsieve.fuzz.judge.judge import judge
from opsieve.reference.bounds.expected import AnyWrite
from opsieve.reference.gradients.calls import differentiated, forward, has_backward, incoming
from opsieve.reference.ops import OPS
from opsieve.reference.oracle import Oracle, invalidity
from opsieve.reference.source import show_case
from tests.oracle import opinfo
from tests.oracle.harness import TORCH, kills_torch

# Their results are integers, bools or constants. torch has no derivative of floor_divide, bincount or scaled_mm.
_WITHOUT = """
    all any arange argmax argmin argsort bitwise_and bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift
    bitwise_xor bincount bucketize eq floor_divide full full_like ge gt int_mm isinf isnan le logical_and logical_not
    logical_or logical_xor lt multinomial_from_uniform ne nonzero one_hot scalar_tensor scaled_mm searchsorted
"""
WITHOUT_GRADIENTS = _WITHOUT.split()
DIFFERENTIABLE = sorted(
    op.name for op in OPS.values() if op.is_built_in and op.is_differentiable and op.name not in WITHOUT_GRADIENTS
)

_STEP, _TOLERANCE = 2.0**-22, 1e-6


def _is_no_derivative(call):
    """Where torch's docs define a gradient that is not the derivative."""
    args = OPS[call.op].defaults | call.args
    writes = [each.targets for each in Oracle(forward(call)).expected if isinstance(each, AnyWrite)]
    if any(len(set(targets)) < len(targets) for targets in writes):  # a value that is overwritten gets one too
        return True
    return args.get("padding_idx") is not None or args.get("scale_grad_by_freq")


def _moved(tensor, by):
    other = replace(tensor, storage=Storage.of(tensor.storage.data))
    other.array[...] += by
    return other


def _outputs(call):
    """In extended precision, wherever the reference has rounded."""
    wide = (getattr(getattr(each, "real", None), "value", each.value) for each in Oracle(forward(call)).expected)
    return [np.asarray(x, np.longdouble) for x in wide]


def _slope(call, tensor, direction, step):
    """Of the sum of the outputs times their incoming gradients, and the magnitude of its terms."""
    above, below = (_outputs(call.replacing({tensor: _moved(tensor, direction * h)})) for h in (step, -step))
    terms = [g.array * (a - b) / (2 * step) for g, a, b in zip(incoming(call), above, below, strict=True) if g]
    sizes = [abs(g.array * a).sum() * 2.0**-24 for g, a in zip(incoming(call), above, strict=True) if g]
    return sum(x.sum() for x in terms), sum(abs(x).sum() for x in terms) + sum(sizes)


@np.errstate(all="ignore")
def central_differences(op, cases, seed=0, gradients=lambda oracle: oracle.values[-oracle.context.gradients :]):
    """How many gradients were compared along a random direction, and those that differ."""
    contract = TORCH.contracts[op][0].taking(dtypes=frozenset([FLOAT64]), between=(-4, 4), contiguous=True, empty=False)
    stream, random = Stream(op, [contract.taking(out="")], "small", seed, grad=True), np.random.default_rng(seed)
    compared, complaints = 0, []
    for index in range(cases):
        if not has_backward(call := stream.case(index).calls[0]) or _is_no_derivative(call):
            continue
        # This parts ties and leaves kinks, where no difference says anything, and most poles.
        floats = [x for x in forward(call).tensors if x.dtype == FLOAT64]
        call = call.replacing({x: _moved(x, random.integers(1, 2**20, x.shape) * 2.0**-24) for x in floats})
        if invalidity(Case((call,))) or any(is_float(x.dtype) and x.dtype != FLOAT64 for x in call.tensors):
            continue
        for (tensor, name), gradient in zip(differentiated(call).items(), gradients(Oracle(call)), strict=True):
            direction = random.integers(-8, 9, tensor.shape) / 8
            (slope, size), (coarse, _) = (_slope(call, tensor, direction, h) for h in (_STEP, 4 * _STEP))
            if abs(slope - coarse) <= _TOLERANCE * size:  # or it is not smooth there, or not finite
                compared += 1
                own = (gradient * direction).sum()
                if not abs(own - slope) <= _TOLERANCE * (size + abs(gradient * direction).sum()) + 1e-12:
                    said = f"case {index}: by {name}, the gradient gives {own} and the difference {slope}"
                    complaints.append("\n  ".join([said, *show_case(Case((call,)))])[:1200])
    return compared, complaints


def opinfo_samples(op, among=(torch.float32, torch.float64, torch.bfloat16, torch.float16), most=None):
    """Counts of "agree" and "disputed" for torch's gradients, and the unexplained differences."""
    counts, complaints, takes = Counter(), [], TORCH.contracts[op][0].takes
    for place, sample in enumerate(opinfo.samples(op, among, most)):
        draws = RandomDraws(f"{op} {place}")
        with contextlib.suppress(UsageError):  # no case can hold it, or it has no gradient
            (call,) = opinfo._capture(op, sample).calls
            Oracle(call)
            generator = Generator(draws, OPS[op], takes, "small")
            case = Case((with_gradients(draws, draws, generator, call, OPS[op].signature.parameters),))
            verdict = None if kills_torch(case) else judge(case, TORCH)
            if verdict and (verdict.failure or verdict.unlisted):
                complaints.append("\n  ".join([verdict.unlisted or verdict.failure.message, *show_case(case)])[:1200])
            else:
                counts["disputed" if not verdict or verdict.disputed else "agree"] += 1
    return counts, complaints
