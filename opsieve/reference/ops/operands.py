"""Parts that the samplers of elementwise and creation ops share."""

from collections.abc import Callable, Sequence
from typing import Any

from opsieve.case.dtypes import ALL, DType, Scalar, is_float, limits, result_type
from opsieve.reference.sampler import Args, Domain, Sampler


def tensors(g: Sampler, names: Sequence[str] = ("input", "other"), among: Sequence[DType] = ALL) -> Args:
    """Tensors that broadcast. One has a dtype of the op's own, and the rest any of `among`."""
    shape, own = g.shape(), g.choice(names)
    return {name: g.tensor(g.broadcastable(shape), g.dtype(None if name == own else among)) for name in names}


def either_scalar(g: Sampler, number: Callable[[], Scalar], among: Sequence[DType] = ALL) -> Args:
    """Two operands that broadcast, of which either may be a Python scalar."""
    if not (g.rarely() or g.rarely()):
        return tensors(g, among=among)
    tensor = g.tensor(g.shape(), g.dtype())
    return {"input": number(), "other": tensor} if g.flag() and g.flag() else {"input": tensor, "other": number()}


def redrawn(g: Sampler, operand: Any, dtype: DType, domain: Domain) -> Any:
    """An operand like this one, with values in the domain. A scalar takes the category of `dtype`."""
    if isinstance(operand, int | float):
        return g.scalar(dtype, domain)
    return g.tensor(operand.shape, operand.dtype, domain)


def with_divisor(g: Sampler, args: Args) -> Args:
    """An integer divisor must not be zero, even after it has wrapped to the result's dtype."""
    dtype = result_type(args["input"], args["other"])
    if is_float(dtype):
        return args
    return args | {"other": redrawn(g, args["other"], dtype, Domain(limits(dtype), nonzero=True))}


def insisting(g: Sampler, tries: int, **draws: Callable[[], Any]) -> Args:
    """`g.options`, asked again until it gives a keyword. It never does if the backend lacks them all."""
    return next(filter(None, (g.options(**draws) for _ in range(tries))), {})


def requested_dtype(g: Sampler, defaults: Sequence[DType]) -> tuple[Args, DType]:
    """For an op without tensors: the `dtype` keyword if any, and the result's dtype.

    It is the only way to most dtypes, so it is given more often than elsewhere.
    """
    usual = g.allowed(defaults)
    options = insisting(g, 5 if usual else 50, dtype=g.dtype)
    return options, options["dtype"] if options else g.choice(usual or defaults)
