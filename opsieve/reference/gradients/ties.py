"""Marks where a backward pass deals a gradient out among equal elements, which any kernel may do in its own way."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from opsieve.reference.gradients.formulas import own
from opsieve.reference.traced.recording import MOST_ELEMENTS

Gradients = Sequence[Any]  # tensors, or None where autograd needs none
# Given the forward op's name, arguments by name and outputs, and the gradients of its inputs and of its outputs.
Rule = Callable[[str, dict[str, Any], Sequence[Tensor], Gradients, Gradients], Gradients]


def _numbered(shape: Sequence[int]) -> Tensor:
    return torch.arange(math.prod(shape)).view(shape)


def _signed(name: str, x: Tensor) -> Tensor:
    """So that the element that is picked is the greatest."""
    return -x if "min" in name else x


def _along(name: str, args: dict[str, Any], outputs: Sequence[Tensor], made: Gradients, _: Gradients) -> Gradients:
    """For an op that picks elements of each row."""
    x, dim = args["self"], args.get("dim")
    dims = [] if dim is None else dim if isinstance(dim, list) else [dim]
    kept = [n if dims and axis not in dims and axis - x.ndim not in dims else 1 for axis, n in enumerate(x.shape)]
    if name.endswith("median") and not dims:  # like a maximum, it spreads one gradient over all that tie
        return [own.tied(made[0], -(x - outputs[0]).abs(), _numbered(kept).expand(x.shape), True)]
    return [own.tied(made[0], _signed(name, x), _numbered(kept).expand(x.shape), name.endswith(("max", "min")))]


def _shared(gradient: Tensor, x: Tensor, labels: Tensor, is_picked: Tensor) -> Tensor:
    """Each element of the gradient goes in equal parts to the picked elements that have its number as their label."""
    counts = torch.zeros(gradient.numel(), dtype=torch.int64).index_add(0, labels.flatten(), is_picked.flatten().long())
    shares = gradient.flatten() / counts.clamp(min=1) if counts.max() > 1 else gradient.flatten()
    return own.tied(torch.where(is_picked, shares[labels], 0), x, labels, True)  # type: ignore[no-any-return]


def _of_two(name: str, args: dict[str, Any], outputs: Sequence[Tensor], made: Gradients, given: Gradients) -> Gradients:
    operands, dtype = (args["self"], args["other"]), outputs[0].dtype
    x = _signed(name, torch.stack([each.to(dtype).expand(outputs[0].shape) for each in operands]))
    if name.startswith("f"):  # fmax passes over a NaN
        is_picked = ~(x < x.flip(0)) & (~x.isnan() | x.flip(0).isnan())
        x = x.masked_fill(x.isnan(), -math.inf)
    else:
        is_picked = ~(x < x.flip(0))
    parts = _shared(given[0], x, _numbered(x.shape[1:]).expand(x.shape), is_picked)
    return [
        old if old is None else new.sum_to_size(old.shape).to(old.dtype) for old, new in zip(made, parts, strict=True)
    ]


def _scattered(_: str, args: dict[str, Any], outputs: Sequence[Tensor], made: Gradients, given: Gradients) -> Gradients:
    target, source, index = args["self"], args["src"], args["index"]
    if args["reduce"] not in ("amax", "amin") or source.shape != index.shape:
        return made
    places = _numbered(target.shape)
    reached = places.gather(args["dim"], index.contiguous()).flatten()
    labels = torch.cat([places.flatten(), reached])
    x = _signed(args["reduce"], torch.cat([target.flatten(), source.flatten()]))
    takes_part = torch.ones(len(x), dtype=torch.bool).index_fill(0, reached, args.get("include_self", True))
    is_picked = (x == _signed(args["reduce"], outputs[0]).flatten()[labels]) | x.isnan()
    parts = torch.zeros_like(x).masked_scatter(
        takes_part, _shared(given[0], *(y[takes_part] for y in (x, labels, is_picked)))
    )
    pairs = zip(made, torch.split(parts, [target.numel(), source.numel()]), strict=True)
    return [old if old is None else new.view(old.shape) for old, new in pairs]


def _over_windows(gradient: Tensor, x: Tensor, picked: Tensor, windows: Tensor, is_inside: Tensor) -> Tensor:
    """Each row of `windows` has the positions, along the last axis of x, that one output picks from."""
    outputs, places = is_inside.nonzero()[:, 0], windows[is_inside]
    parts = _shared(gradient, x[..., places], _numbered(gradient.shape)[..., outputs], picked[..., outputs] == places)
    return torch.zeros_like(x).index_add(-1, places, parts)


def _running(
    name: str, args: dict[str, Any], outputs: Sequence[Tensor], made: Gradients, given: Gradients
) -> Gradients:
    x, dim = args["self"], args["dim"]
    if not x.ndim or x.numel() * (length := x.shape[dim]) > MOST_ELEMENTS // 4:
        return made
    rows = (each.movedim(dim, -1) for each in (given[0], _signed(name, x), outputs[1]))
    windows = torch.arange(length).expand(length, length)
    return [_over_windows(*rows, windows, windows <= windows.T).movedim(-1, dim)]  # type: ignore[call-arg]


def _pooled(name: str, args: dict[str, Any], outputs: Sequence[Tensor], _: Gradients, given: Gradients) -> Gradients:
    x, rank = args["self"], 3 if "3d" in name else 2
    windows, is_inside = torch.zeros(1, 1, dtype=torch.int64), torch.ones(1, 1, dtype=torch.bool)
    for axis in range(-rank, 0):
        length, count = x.shape[axis], outputs[0].shape[axis]
        if "adaptive" in name:
            starts, ends = (
                torch.arange(count) * length // count,
                (torch.arange(1, count + 1) * length + count - 1) // count,
            )
            places = starts[:, None] + torch.arange(length // count + 2)
        else:
            size, stride, padding, dilation = _window(args, axis)
            places = torch.arange(count)[:, None] * stride - padding + torch.arange(size) * dilation
            ends = torch.full((count,), length)
        windows = _crossed(windows * length, places, torch.add)
        is_inside = _crossed(is_inside, (places >= 0) & (places < ends[:, None]), torch.logical_and)
    rows = (each.flatten(-rank) for each in (given[0], x, outputs[1]))
    return [_over_windows(*rows, windows, is_inside).view(x.shape)]  # type: ignore[call-arg]


def _window(args: dict[str, Any], axis: int) -> list[int]:
    sizes = args["kernel_size"]
    options = sizes, args.get("stride") or sizes, args.get("padding", [0]), args.get("dilation", [1])
    return [each[axis] if len(each) > 1 else each[0] for each in options]


def _crossed(a: Tensor, b: Tensor, join: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Windows along one more axis."""
    return join(a[:, None, :, None], b[None, :, None, :]).flatten(2).flatten(0, 1)


_NAMES: dict[Rule, str] = {
    _along: "amax amin max min sort topk median nanmedian kthvalue",
    _of_two: "maximum minimum fmax fmin",
    _scattered: "scatter_reduce",
    _running: "cummax cummin",
    _pooled: "max_pool2d_with_indices max_pool3d_with_indices adaptive_max_pool2d adaptive_max_pool3d",
}
RULES = {name: functools.partial(rule, name) for rule, names in _NAMES.items() for name in names.split()}
