"""Programs of Relax's own ops, with no frontend in the way. What Relax does not promise is declined."""

from collections.abc import Callable, Sequence
from functools import partial  # noqa: F401 - for programs
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import relax

from opsieve.backends.compilers.program import Dialect

_IS_OLD = hasattr(relax, "TensorStructInfo")  # before 0.26


def trace(program: Callable[..., Any], inputs: Sequence[Any], symbolic: bool = False) -> Any:
    """Equal extents are one symbol, since Relax must know which axes match."""
    extents = dict.fromkeys(n for x in inputs for n in x.shape if symbolic and n > 1)
    symbols = {n: tvm.tirx.Var(f"n{place}", "int64") for place, n in enumerate(extents)}
    types = (_tensor_type([symbols.get(n, n) for n in x.shape], x.dtype.name) for x in inputs)
    parameters = [relax.Var(f"x{place}", given) for place, given in enumerate(types)]
    builder = relax.BlockBuilder()
    with builder.function("main", parameters):
        try:
            with builder.dataflow():
                outputs = builder.emit_output(relax.Tuple(program(*parameters)))
        except Exception:
            builder._end_block()  # or TVM prints a warning
            raise
        builder.emit_func_output(outputs)
    return builder.get()


def fits(module: Any, inputs: Sequence[Any]) -> bool:
    """Whether the axes that share a symbol are still equal."""
    symbols = [str(n) for parameter in module["main"].params for n in _shape(parameter)]
    return len(set(zip(symbols, (n for x in inputs for n in x.shape), strict=True))) == len(set(symbols))


def _tensor_type(shape: Sequence[Any], dtype: str) -> Any:
    return (relax.TensorStructInfo if _IS_OLD else relax.TensorType)(shape, dtype)


def _shape(x: Any) -> list[Any]:
    return list((x.struct_info if _IS_OLD else x.ty).shape)


def _dtype(x: Any) -> str:
    return str(x.struct_info.dtype if _IS_OLD else x.ty.dtype.dtype)


def _needs(condition: object, what: str) -> None:
    if not condition:
        raise NotImplementedError(f"the Relax op needs {what}")


def _emit(expression: Any) -> Any:
    return relax.BlockBuilder.current().emit(expression)


def _axis(x: Any, dim: Any) -> Any:
    """torch takes no axes to mean all, and gives a 0-d tensor one."""
    _needs(_shape(x) or dim in (None, ()), "an axis")
    return list(dim) or None if isinstance(dim, tuple) else dim


def _int64(indices: Any) -> Any:
    """Widens on the host, since WGSL and narrowed kernels hold no int64."""
    if _dtype(indices) == "int64":
        return indices
    tvm_ffi.register_global_func(
        "widen", lambda x: tvm.runtime.tensor(x.numpy().astype(np.int64), x.device), override=True
    )
    result = {"sinfo_args" if _IS_OLD else "ty_args": _tensor_type(_shape(indices), "int64")}
    return _emit(relax.call_pure_packed("widen", indices, **result))


def _summed_as(x: Any, dtype: str | None) -> str:
    return dtype or (_dtype(x) if "float" in _dtype(x) else "int64")


def plain(name: str, *operands: Any) -> Any:
    _needs(all(isinstance(x, relax.Var) for x in operands), "tensors")
    return _emit(getattr(relax.op, name)(*operands))


def of_floats(name: str, x: Any) -> Any:
    return plain(name, x if "float" in _dtype(x) else _emit(relax.op.astype(x, "float32")))


def reduction(name: str, x: Any, dim: Any = None, keepdim: bool = False) -> Any:
    return _emit(getattr(relax.op, name)(x, _axis(x, dim), keepdim))


def total(name: str, x: Any, dim: Any = None, keepdim: bool = False, dtype: str | None = None) -> Any:
    return reduction(name, _emit(relax.op.astype(x, _summed_as(x, dtype))), dim, keepdim)


def scan(name: str, x: Any, dim: int, dtype: str | None = None) -> Any:
    return _emit(getattr(relax.op, name)(x, _axis(x, dim), _summed_as(x, dtype)))


def softmax(name: str, x: Any, dim: int, dtype: str | None = None) -> Any:
    return _emit(getattr(relax.op.nn, name)(relax.op.astype(x, dtype or _dtype(x)), _axis(x, dim)))


def argsort(index: str, x: Any, dim: int = -1, descending: bool = False) -> Any:
    return _int64(_emit(relax.op.argsort(x, _axis(x, dim), descending, index)))


def sort(index: str, x: Any, dim: int = -1, descending: bool = False) -> Any:
    return _emit(relax.op.sort(x, _axis(x, dim), descending)), argsort(index, x, dim, descending)


def topk(index: str, x: Any, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    _needs(k, "k above 0, which stands for all")
    both = _emit(relax.op.topk(x, k, _axis(x, dim), "both", largest, index))
    return _emit(both[0]), _int64(_emit(both[1]))


def bucketize(x: Any, boundaries: Any, out_int32: bool = False, right: bool = False) -> Any:
    _needs(isinstance(x, relax.Var), "tensors")
    return _emit(relax.op.bucketize(x, boundaries, out_int32, right))


def multinomial_from_uniform(prob: Any, sample: Any, rows: Any, dtype: str = "int64") -> Any:
    return _emit(relax.op.multinomial_from_uniform(prob, sample, rows, dtype))


def index_put(x: Any, indices: Sequence[Any], values: Any, accumulate: bool = False) -> Any:
    _needs(len(indices) == len(_shape(x)) and "bool" not in map(_dtype, indices), "positions along each axis")
    _needs(len({str(_shape(each)) for each in (*indices, values)}) == 1, "a value for each position")
    _needs(_shape(values), "lists of positions")
    return _emit(relax.op.index_put(x, indices, values, accumulate))


def index_select(x: Any, dim: int, index: Any) -> Any:
    _needs(_shape(index), "a list of positions")
    return _emit(relax.op.take(x, index, _axis(x, dim)))


def gather(x: Any, dim: int, index: Any) -> Any:
    _needs(len(_shape(index)) == len(_shape(x)), "an index of the input's rank")
    return _emit(relax.op.gather_elements(x, index, _axis(x, dim)))


def dialect(index: str) -> Dialect:
    """`index` is the dtype that the ordering ops give their positions in."""
    # For each function above, the ops that it spells, with its first argument.
    families = {
        "plain": {"add": "add", "sub": "subtract", "mul": "multiply", "where": "where", "matmul": "matmul"},
        "of_floats": {"exp": "exp", "tanh": "tanh", "sqrt": "sqrt"},
        "reduction": {"amax": "max", "amin": "min", "argmax": "argmax"},
        "total": {"sum": "sum", "prod": "prod", "mean": "mean"},
        "scan": {"cumsum": "cumsum", "cumprod": "cumprod"},
        "softmax": {"softmax": "softmax", "log_softmax": "log_softmax"},
    }
    spellings = {op: f"partial({family}, {name!r})" for family, ops in families.items() for op, name in ops.items()}
    spellings |= {op: f"partial({op}, {index!r})" for op in ("argsort", "sort", "topk")}
    spellings |= {op: op for op in ("bucketize", "multinomial_from_uniform", "index_put", "index_select", "gather")}
    return Dialect(__name__, spellings)


ABSENT = frozenset({"alpha", "stable", "sparse_grad"})  # keywords that Relax lacks
