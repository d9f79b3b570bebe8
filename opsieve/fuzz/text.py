"""Values and calls as a person reads them."""

import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opsieve.reference import ops
from opsieve.reference.case import Call, Case, Result, Tensor
from opsieve.reference.dtypes import BOOL, Array, DType, comparable, is_float
from opsieve.reference.expected import Range
from opsieve.reference.oracle import is_known, oracles

_MOST_VALUES = 64  # a larger tensor is abridged

# Ops for which `torch.<op>` is missing, or has another signature.
_METHODS = ("expand", "repeat", "to", "view")
_FUNCTIONAL = (
    *("elu", "gelu", "hardtanh", "leaky_relu", "silu", "softplus", "softmax", "log_softmax"),
    *("batch_norm", "group_norm", "layer_norm", "rms_norm", "linear", "scaled_dot_product_attention"),
    *("embedding", "embedding_bag", "fold", "grid_sample", "interpolate", "pad"),
    *("avg_pool2d", "avg_pool3d", "adaptive_avg_pool2d", "adaptive_avg_pool3d"),
    *("max_pool1d", "max_pool2d", "max_pool3d"),
)


def show_value(value: Any) -> str:
    """The shortest text that names this value in its dtype."""
    array = np.asarray(value)
    if array.dtype == BOOL and array.view(np.uint8) > 1:
        return f"the byte {array.view(np.uint8)}, which is no bool"
    return str(comparable(array)[()])


def show_array(array: Array) -> str:
    text = np.array2string(
        comparable(array), sys.maxsize, separator=", ", threshold=_MOST_VALUES, formatter={"all": show_value}
    )
    return " ".join(text.split())


def show_ranges(ranges: Sequence[Range], dtype: DType) -> str:
    def end(value: Any) -> str:
        return show_value(np.array(value).astype(dtype) if is_float(dtype) else value)

    if len(ranges) == 1 and (ranges[0][0] == ranges[0][1] or math.isnan(ranges[0][0])):
        return "exact"
    parts = [end(high) if low == high or math.isnan(low) else f"{end(low)} to {end(high)}" for low, high in ranges[:6]]
    return " or ".join(parts) + " ..." * (len(ranges) > 6)


def show_case(case: Case) -> list[str]:
    """The case as lines of torch code, with F for torch.nn.functional. Large tensors are abridged."""
    lines: list[str] = []
    names: dict[object, str] = {}
    several = [oracle.context.several for oracle in oracles(case)] if len(case.calls) > 1 and is_known(case) else []

    def define(key: object, name: str, text: str) -> str:
        while name in names.values():
            name += "_"
        names[key] = name
        lines.append(f"{name} = {text}")
        return name

    def argument(value: Any, name: str) -> str:
        if isinstance(value, tuple):
            return show_tuple([argument(item, f"{name}{place}") for place, item in enumerate(value)])
        if isinstance(value, Result):
            return f"out{value.call}[{value.output}]" if not several or several[value.call] else f"out{value.call}"
        if not isinstance(value, Tensor):
            return f"torch.{value}" if isinstance(value, np.dtype) else repr(value)
        if value in names:
            return names[value]
        shared = any(other.storage is value.storage and other != value for other in case.tensors)
        if value.storage.is_huge:
            flat = f"torch.tensor([{', '.join(map(show_value, value.values[:4]))}, ...], dtype=torch.{value.dtype})"
            layout = (
                f"reshape({value.shape})" if value.is_plain else f"as_strided{value.shape, value.strides, value.offset}"
            )
            return define(value, name, f"{flat}.{layout}")
        if value.is_plain and not shared:
            return define(value, name, _literal(value.array))
        flat = _literal(value.storage.data)
        if shared:
            flat = names.get(value.storage) or define(value.storage, "storage", flat)
        return define(value, name, f"{flat}.as_strided({value.shape}, {value.strides}, {value.offset})")

    for place, call in enumerate(case.calls):
        text = show_call(call, {name: argument(value, name) for name, value in call.args.items()})
        lines.append(text if place == len(case.calls) - 1 else f"out{place} = {text}")
    return lines


def show_tuple(items: Sequence[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def show_arguments(positional: Sequence[str], keywords: Mapping[str, str]) -> str:
    return ", ".join([*positional, *(f"{name}={text}" for name, text in keywords.items())])


def show_call(call: Call, texts: dict[str, str]) -> str:
    if not is_known(Case((call,))):
        return f"{call.op}({show_arguments((), texts)})"
    op = ops.named(call.op)
    home = (
        "F." if op.plain.name in _FUNCTIONAL else "torch.Tensor." if call.op in _METHODS or op.in_place_of else "torch."
    )
    return f"{home * (op.is_in_torch and not op.composed)}{call.op}({show_arguments(*op.split(texts))})"


def _literal(array: Array) -> str:
    if not array.size:
        return f"torch.empty({array.shape}, dtype=torch.{array.dtype})"
    if array.size > 8 and array.tobytes() == array.reshape(-1)[:1].tobytes() * array.size:
        return f"torch.full({array.shape}, {show_value(array.flat[0])}, dtype=torch.{array.dtype})"
    note = f".reshape{array.shape}" if array.size > _MOST_VALUES else ""
    return f"torch.tensor({show_array(array)}, dtype=torch.{array.dtype}){note.replace(',)', ')')}"
