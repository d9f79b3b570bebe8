"""How an op says which arguments are valid. `opsieve.fuzz` decides which of those are interesting."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar

from opsieve.case import Shape, Tensor
from opsieve.case.dtypes import DType, Scalar

T = TypeVar("T")
Args: TypeAlias = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Domain:
    """The values that are valid in a tensor. With `between`, all are finite."""

    between: tuple[Any, Any] | None = None
    nonzero: bool = False
    ascending: bool = False  # along the last axis


ANY = Domain()


class Sampler(Protocol):
    """Draws the parts of one call. Lists of alternatives start with the simplest."""

    room: int  # the elements that a tensor of this call may have
    most: int  # and those that one of any call of this run may

    def integer(self, low: int, high: int) -> int:
        """A count or a position, both ends included."""

    def choice(self, options: Sequence[T]) -> T: ...

    def flag(self) -> bool: ...

    def rarely(self) -> bool: ...

    def options(self, **draws: Callable[[], Any]) -> Args:
        """Some of these optional keywords, drawn in order. Those the backend lacks are never chosen."""

    def dtype(self, among: Sequence[DType] | None = None) -> DType:
        """A dtype for data, usually the same one throughout the call."""

    def allowed(self, among: Sequence[DType]) -> Sequence[DType]:
        """Those of `among` that this run may use for data."""

    def shape(self, min_rank: int = 0, max_rank: int = 6, *, least: int = 0, beside: int = 1) -> Shape:
        """A shape with no extent under `least`, small enough to be repeated `beside` times in one tensor."""

    def broadcastable(self, shape: Shape) -> Shape:
        """A shape that broadcasts to `shape`."""

    def dim(self, rank: int, axis: int | None = None) -> int:
        """An axis, or the given one, counted from either end."""

    def tensor(self, shape: Shape, dtype: DType, domain: Domain = ANY) -> Tensor:
        """A tensor in any layout, with any values of the domain."""

    def holding(self, values: Any) -> Tensor:
        """A tensor in any layout, with exactly these values."""

    def scalar(self, dtype: DType, domain: Domain = ANY) -> Scalar:
        """A Python number of the dtype's category, within its range."""

    def number(self, domain: Domain = ANY) -> Scalar:
        """Any Python bool, int or float."""
