"""The fixed parts of a reproducer script."""

HEAD = '''\
"""Reproduces a wrong result found by opsieve. Exits non-zero while the fault is there."""

from __future__ import annotations

import sys
from math import copysign, inf, isnan, nan

import numpy as np
'''

USERS_BACKEND = """import runpy

# Collects the backend's kernels, whether or not opsieve is installed.
try:
    import opsieve
except ImportError:
    from unittest.mock import MagicMock
    opsieve = MagicMock(Unsupported=Exception)
    sys.modules.update(dict.fromkeys(["opsieve", "opsieve.ops", "opsieve.values"], opsieve))
kernels, declared = {{}}, []

def implements(op, **_):
    return lambda kernel: kernels.setdefault(op, []).append(kernel) or declared.append((op, kernel)) or kernel

opsieve.implements = implements
opsieve.compiler = lambda **_: lambda function: kernels.setdefault("compiler", function)
sys.path.append({folder!r})
runpy.{runner}({target!r})
"""

NEEDS_CHECKS = """
from opsieve.torch import checked  # only its checks show this fault
"""

MAY_USE_CHECKS = """
try:  # opsieve fills new tensors with poison, and runs Triton without a GPU
    from opsieve.torch import checked
except ImportError:
    from contextlib import nullcontext
    checked = lambda **_: nullcontext()
"""

SOLUTION = """import runpy

sys.path.append({folder!r})
declared = [(None, runpy.{runner}({target!r})["ModelNew"])]
"""

CHECK = '''
def check(output, name, shape, allowed, distinct_along=None):
    """`allowed` lists, by position, the ranges that a right value lies in."""
    names = [name, *globals().get("NARROW_INTEGERS", []) * (name == "int64")]
    if str(output.dtype).rpartition(".")[2] not in names or tuple(output.shape) != shape:
        sys.exit(f"expected {name} of shape {shape}, got {output.dtype} of shape {tuple(output.shape)}")
    values = host(output)
    order = lambda x: (x, copysign(1, x))  # puts -0.0 before 0.0
    for index, ranges in allowed.items():
        got = (values.view("u1") if name == "bool" else values)[index].item()
        if not any(isnan(got) if isnan(low) else order(low) <= order(got) <= order(high) for low, high in ranges):
            sys.exit(f"at {list(index)}: got {got}, expected a value in {ranges}")
    if distinct_along is not None and not np.diff(np.sort(values, distinct_along), axis=distinct_along).all():
        sys.exit("an index appears twice")
'''

OUTSIDE = '''
def outside(flat, views):
    """The bytes of a storage that none of these views reaches."""
    kept = np.ones(flat.shape, bool)
    for shape, strides, offset in views:
        np.ndarray(shape, bool, kept, offset, strides)[...] = False
    return host(flat)[kept].tobytes()
'''

SHARES = '''
def shares(a, b):
    """Whether the memory of two arrays overlaps."""
    def span(x):
        start, strides = {place}
        reaches = [(extent - 1) * stride for extent, stride in zip(x.shape, strides)]
        return start + sum(min(r, 0) for r in reaches), start + sum(max(r, 0) for r in reaches) + x.dtype.itemsize
    return 0 not in (*a.shape, *b.shape) and max(span(a)[0], span(b)[0]) < min(span(a)[1], span(b)[1])

def tupled(result):
    return result if isinstance(result, tuple) else (result,)
'''

LAYOUTS = """
def layout(x):
    return tuple(x.shape), list(({place})[1])

views, plain_view = [], view

def view(*args):
    views.append((array := plain_view(*args), layout(array)))
    return array
"""
