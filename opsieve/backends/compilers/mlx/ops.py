"""MLX's functions under torch's signatures."""

from collections.abc import Callable, Sequence
from typing import Any

import mlx.core as mx


def mx_dtype(name: str) -> Any:
    return mx.bool_ if name == "bool" else getattr(mx, name)


def evaluated(program: Callable[..., Any], inputs: Sequence[Any]) -> Callable[..., Any]:
    """MLX is lazy, so an error may not show before this."""

    def run(*given: Any) -> Any:
        mx.eval(outputs := program(*given))
        return outputs

    return run
