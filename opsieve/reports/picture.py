"""Which elements of an output are wrong, as the parts of an SVG."""

import math
from typing import NamedTuple

import numpy as np

from opsieve.fuzz.judge.verdict import Wrong

_SIDE, _LARGEST_CELL, _THINNEST, _SMALLEST_RULED = 192, 22, 16, 6  # pixels


class Picture(NamedTuple):
    width: int
    height: int
    wrong: str  # a path
    rules: str  # a path
    caption: list[str]


def draw(wrong: Wrong) -> Picture:
    rows, columns = wrong.picture.shape
    cell = min(_SIDE // max(rows, columns), _LARGEST_CELL)
    across, down = (max(cell, _THINNEST // count) for count in (columns, rows))
    width, height = across * columns, down * rows
    # In each row, the edges alternate between the start and the end of a run of wrong cells.
    edges = np.argwhere(np.diff(wrong.picture, prepend=False, append=False)).reshape(-1, 4).tolist()
    runs = [f"M{start * across} {row * down}H{end * across}v{down}H{start * across}z" for row, start, _, end in edges]
    rules = [f"M{x} 0v{height}" for x in range(across, width, across) if across >= _SMALLEST_RULED]
    rules += [f"M0 {y}h{width}" for y in range(down, height, down) if down >= _SMALLEST_RULED]
    caption = [f"{wrong.dtype} {list(wrong.shape)}"]
    caption += ["the last axis runs across"] * (len(wrong.shape) > 2)
    caption += ["a cell is a block"] * (wrong.picture.size < math.prod(wrong.shape))
    return Picture(width, height, "".join(runs), "".join(rules), caption)
