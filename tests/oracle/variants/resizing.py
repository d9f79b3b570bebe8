import math

import numpy as np

from opsieve import Unsupported
from tests.oracle.variants import correct, faulty


def _linear(input, offset, size=None, scale_factor=None, mode="nearest", **options):
    if "linear" not in mode or options.get("antialias") or input.dtype == np.uint8:
        raise Unsupported("only plain linear modes on floats")
    x = input.astype(np.float64 if input.dtype == np.float64 else np.float32)
    given = np.broadcast_to(scale_factor if size is None else size, x.ndim - 2).tolist()
    for axis, wish in enumerate(given, 2):
        old = x.shape[axis]
        new = math.floor(old * wish) if size is None else wish
        places = np.arange(new, dtype=x.dtype)
        if options.get("align_corners"):
            source = places * (old - 1) / max(new - 1, 1)
        elif size is None and not options.get("recompute_scale_factor"):
            source = (places + offset) / wish - offset
        else:
            source = (places + offset) * old / new - offset
        source = source.clip(0, old - 1)
        x = x.swapaxes(axis, -1)
        left, right = x[..., np.floor(source).astype(int)], x[..., np.ceil(source).astype(int)]
        x = (left + source % 1 * (right - left)).swapaxes(axis, -1)
    return x.astype(input.dtype)


@correct("interpolate")
def by_differences(input, **options):
    return _linear(input, 0.5, **options)


@faulty("interpolate")
def without_the_half_pixel(input, **options):
    return _linear(input, 0, **options)
