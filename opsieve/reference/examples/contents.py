"""What a tensor may hold, where not every value means something."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from opsieve.case import Array, DType, Shape, Tensor
from opsieve.case.dtypes import BOOL, FLOAT64, INT64, cast, is_float, limits
from opsieve.errors import require
from opsieve.reference.examples.axes import Extent, Sizes
from opsieve.reference.sampler import Domain, Sampler


@dataclass(frozen=True)
class Contents:
    kind: Literal["between", "index", "table", "lengths", "offsets", "parts"]
    limit: Extent = Extent()  # noqa: RUF009 - it is a tuple
    also: tuple[int, ...] = ()  # values outside the range that have a meaning of their own
    least: float = 0  # of a value, or of a segment's length
    most: float = 0  # for "between"

    def __str__(self) -> str:
        if self.kind == "between":
            return f"between({self.least:g}, {self.most:g})".replace("inf", "math.inf")
        keyword = {"index": "below", "table": "below", "lengths": "most"}.get(self.kind, "total")
        extras = f", also={list(self.also)}" * bool(self.also) + f", least={self.least}" * bool(self.least)
        return f'{self.kind}({keyword}="{self.limit}"{extras})'

    def _range(self, sizes: Sizes, dtype: DType) -> tuple[Any, Any]:
        low, high = limits(dtype)
        most = self.most if self.kind == "between" else self.limit.at(sizes) - (self.kind in ("index", "table"))
        return max(self.least * (self.kind != "offsets"), low), min(most, high)

    def draw(self, g: Sampler, shape: Shape, dtype: DType, sizes: Sizes) -> Tensor:
        (low, high), count = self._range(sizes, dtype), int(np.prod(shape))
        require(low <= high or not count, "there is no value to choose")
        if self.kind in ("offsets", "parts"):
            return g.holding(self._segments(g, count - (self.kind == "offsets"), high).astype(dtype).reshape(shape))
        if self.kind == "table":
            require(count <= high + 1, "a table has more entries than there are values")
            order = np.random.Generator(np.random.PCG64(g.integer(0, 2**16))).permutation(high + 1)
            tensor = g.holding(order[:count].astype(dtype).reshape(shape))
        else:
            tensor = g.tensor(shape, dtype, Domain((low, max(low, high))))
        if self.also and g.flag():
            return g.holding(np.where(g.tensor(shape, BOOL).array, g.choice(self.also), tensor.array).astype(dtype))
        return tensor

    def _segments(self, g: Sampler, count: int, total: int) -> Array:
        free = total - int(self.least) * count
        require(free >= 0 and (count > 0 or (count == 0 and not total)), "the segments do not fit")
        cuts = np.sort(g.tensor((max(count - 1, 0),), INT64, Domain((0, free))).array)
        offsets = np.concatenate([[0], cuts, [free]])[: count + 1] + int(self.least) * np.arange(count + 1)
        return np.asarray(offsets if self.kind == "offsets" else np.diff(offsets))

    def holds(self, values: Array, sizes: Sizes) -> bool:
        low, high = self._range(sizes, values.dtype)
        given = cast(values, FLOAT64) if is_float(values.dtype) else values[~np.isin(values, self.also)]
        if not ((low <= given) & (given <= high)).all():
            return False
        if self.kind == "offsets":
            return bool(given.size and (given[0], given[-1]) == (0, high) and (np.diff(given) >= self.least).all())
        if self.kind == "parts":
            return bool(given.sum() == high)
        return self.kind != "table" or len(np.unique(given)) == given.size

    def repaired(self, values: Array, sizes: Sizes) -> Array:
        """Values like these, for smaller sizes."""
        low, high = self._range(sizes, values.dtype)
        if self.kind == "between" or not values.size or self.holds(values, sizes):
            return values
        if self.kind in ("offsets", "parts"):
            offsets = np.minimum(values if self.kind == "offsets" else np.cumsum(np.append(0, values)), high)
            offsets[0], offsets[-1] = 0, high
            return np.asarray(offsets if self.kind == "offsets" else np.diff(offsets), values.dtype)
        ranks = np.argsort(np.argsort(values, None)).reshape(values.shape)
        fitted = ranks if self.kind == "table" else np.clip(values, low, max(high, low))
        return np.where(np.isin(values, self.also), values, fitted).astype(values.dtype)
