"""A case is plain data: calls whose tensors are views of storages. Nothing here imports the rest of opsieve."""

from opsieve.case.calls import Call, Case, Result, Tensor, leaves, mapped
from opsieve.case.dtypes import Array, DType, Operand, Scalar
from opsieve.case.storage import Recipe, Shape, Storage, dense_strides

__all__ = ["Call", "Case", "Result", "Tensor", "leaves", "mapped"]
__all__ += ["Array", "DType", "Operand", "Recipe", "Scalar", "Shape", "Storage", "dense_strides"]
