"""A case is plain data: calls whose tensors are views of storages. Nothing here imports the rest of opsieve."""

from opsieve.case.calls import Call, Case, Result, Tensor, leaves, mapped
from opsieve.case.dtypes import Array, DType
from opsieve.case.storage import Recipe, Shape, Storage, dense_strides

__all__ = [
    "Array",
    "Call",
    "Case",
    "DType",
    "Recipe",
    "Result",
    "Shape",
    "Storage",
    "Tensor",
    "dense_strides",
    "leaves",
    "mapped",
]
