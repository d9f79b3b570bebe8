"""Ops that bring groups of elements to a common scale, then apply a weight and a bias."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opsieve.case import Shape, Tensor
from opsieve.case.dtypes import FLOAT16, FLOAT32, FLOAT64, FLOATS, Array, DType, finfo, is_narrow, limits
from opsieve.errors import Invalid, require
from opsieve.reference.bounds.expected import Between
from opsieve.reference.bounds.moments import mean_and_variance
from opsieve.reference.bounds.overflow import or_overflowed
from opsieve.reference.bounds.real import Real, choose, factor, real
from opsieve.reference.bounds.sums import summed
from opsieve.reference.op import op
from opsieve.reference.sampler import ANY, Args, Domain, Sampler

EPSILONS = (1e-5, 1e-6, 1e-3, 0.5, 2.0)
LONG_GROUP = 4096  # elements


def _parameter_dtype(g: Sampler, dtype: DType) -> DType:
    return g.choice(g.allowed((dtype, FLOAT32))) if is_narrow(dtype) and g.rarely() else dtype


def _options(g: Sampler, shape: Shape, dtype: DType, *names: str, zero: bool = True) -> Args:
    """The named parameters, and eps."""

    def parameter() -> Tensor:
        return g.tensor(shape, dtype)

    def eps() -> float:
        # Rare, since a constant group then comes to 0 / 0, and any answer passes.
        return g.choice((0.0, 1e-12)[not zero :] if g.rarely() and g.flag() and g.flag() else EPSILONS)

    return g.options(**dict.fromkeys(names, parameter), eps=eps)


def _input(g: Sampler, shape: Shape, dtype: DType) -> Tensor:
    """One element whose square overflows leaves its whole group open, so half of the inputs have none."""
    reach = limits(dtype)[1] if dtype == FLOAT16 else 2.0**40
    while True:
        input = g.tensor(shape, dtype, ANY if g.flag() else Domain((-reach, reach)))
        # So does a long group of equal values, whose mean may drift past eps: only one in four is kept.
        if input.size <= LONG_GROUP or len(set(input.values.flat[:64].tolist())) > 1 or not (g.flag() or g.flag()):
            return input


def _several(g: Sampler, shape: Shape, over: Sequence[int]) -> Shape:
    """The shape, usually with more than one element over these axes: a lone one is its own mean."""
    if math.prod(shape[place] for place in over) != 1 or (g.rarely() and g.rarely()):
        return shape
    sizes, donor = list(shape), int(np.argmax(shape))
    sizes[donor], sizes[over[-1]] = 1, max(shape[donor], 2)
    return tuple(sizes)


def _rows(g: Sampler) -> tuple[Tensor, Shape]:
    shape = g.shape(1)
    start = g.integer(0, len(shape) - 1) if g.flag() else len(shape) - 1
    shape = _several(g, shape, range(start, len(shape)))
    return _input(g, shape, g.dtype()), shape[start:]


def trailing_axes(input: Array, normalized_shape: Sequence[int]) -> Shape:
    count = len(normalized_shape)
    require(count and input.shape[-count:] == tuple(normalized_shape), "normalized_shape must end the input's shape")
    return tuple(range(input.ndim - count, input.ndim))


def parameters(input: Array, shape: Sequence[int], view: Shape, *tensors: Array | None) -> list[Real | None]:
    """Tensors of this shape, laid out as `view` to meet the input."""
    dtypes = {tensor.dtype for tensor in tensors if tensor is not None}
    require(input.dtype in FLOATS, "the input must hold floats")
    require(
        dtypes <= {input.dtype} or (dtypes == {FLOAT32} and is_narrow(input.dtype)),
        "all parameters must have the input's dtype, or be float32 beside a 16-bit input",
    )
    require(all(t is None or t.shape == tuple(shape) for t in tensors), f"parameters need the shape {list(shape)}")
    return [None if tensor is None else _unrounded(tensor.reshape(view), input.dtype) for tensor in tensors]


def _unrounded(tensor: Array, dtype: DType) -> Real:
    like = real(np.zeros((), dtype), dtype)
    return like.exactly(tensor.astype(like.work.wide)).flushed()


def _inverse_deviation(variance: Real, eps: float) -> Real:
    return (variance + factor(eps, variance.dtype)).rsqrt()


def _standardized(
    x: Real, over: Shape, eps: float, weight: Real | None, bias: Real | None, shape: Shape
) -> Real | Between:
    """Normalized by its own statistics, in this shape. A variance that overflows leaves only the bias."""

    def formula(x: Real) -> Real:
        mean, variance = mean_and_variance(x, over, 0)
        gain, offset = (part and replace(part, work=x.work) for part in (weight, bias))
        return normalized(x, mean, _inverse_deviation(variance, eps), gain, offset).select(lambda v: v.reshape(shape))

    rest = (bias or x.constant(0)).select(lambda v: np.broadcast_to(v, np.shape(x.value)).reshape(shape))
    return or_overflowed(formula, x, collapsed=rest)


def normalized(x: Real, mean: Real, inverse: Real, weight: Real | None, bias: Real | None) -> Real:
    """(x - mean) * inverse * weight + bias.

    Kernels also fold all but x into x * scale + shift, which cancels where the mean is large, and
    composite ones store the normalized value before they apply the parameters.
    """
    staged = folded(x, mean, inverse, None)
    if not weight and not bias:
        return staged
    staged = staged.or_stored() * weight if weight else staged.or_stored()
    return (staged + bias if bias else staged).hull(folded(x, mean, inverse * weight if weight else inverse, bias))


def folded(x: Real, mean: Real, scale: Real, bias: Real | None) -> Real:
    """(x - mean) * scale + bias, as written or as x * scale + (bias - mean * scale).

    Both products have the same scale, so its error cancels as they do, and only their roundings add:
    one for x, and four for the mean, whose factors a kernel may multiply in another order.
    """
    direct, product, shift = (x - mean) * scale, x * scale, mean * scale
    offset = bias - shift if bias else -shift
    sizes = [abs(part).high for part in (product, shift, offset)]
    slack = (x.work.unit + x.work.wide_unit) * (sizes[0] + 3 * sizes[1] + sizes[2]) + 3 * x.work.tiny
    direct = direct + bias if bias else direct
    cancelling = direct.widened(lambda _: slack).rounded()
    return choose(np.isfinite(slack), cancelling, direct.hull(product + offset))


def sample_rms_norm(g: Sampler) -> Args:
    input, shape = _rows(g)
    return {"input": input, "normalized_shape": shape, **_options(g, shape, _parameter_dtype(g, input.dtype), "weight")}


def _leading_axes(args: Args) -> int:
    return int(args["input"].ndim - len(args["normalized_shape"]))


@op(sample_rms_norm, dtypes=FLOATS, aten=[], home="F", batch=_leading_axes)
def rms_norm(
    input: Array, normalized_shape: Sequence[int], weight: Array | None = None, eps: float | None = None
) -> Real:
    """The default eps is that of float32, or of float64 for a float64 input."""
    over = trailing_axes(input, normalized_shape)
    (gain,) = parameters(input, normalized_shape, tuple(normalized_shape), weight)
    if eps is None:
        eps = float(finfo(FLOAT64 if input.dtype == FLOAT64 else FLOAT32).eps)
    x = real(input, input.dtype)
    squares = x.square()
    total = summed(lambda v: np.sum(v, over, keepdims=True), squares)
    # A sum of squares can overflow only upwards, and is no less than its greatest term.
    floor = squares.low.max(over, keepdims=True, initial=0)
    total = total.within(total.value, np.maximum(total.low, floor), total.high, np.isnan(floor))
    inverse = _inverse_deviation(total.times_reciprocal(math.prod(normalized_shape)), eps)
    if not gain:
        return x * inverse
    return ((x * inverse).or_stored() * gain).hull(x * (inverse * gain)).hull(x * gain * inverse)


def sample_layer_norm(g: Sampler) -> Args:
    input, shape = _rows(g)
    options = _options(g, shape, _parameter_dtype(g, input.dtype), "weight", "bias")
    return {"input": input, "normalized_shape": shape, **options}


@op(sample_layer_norm, dtypes=FLOATS, aten=["native_layer_norm"], home="F", batch=_leading_axes)
def layer_norm(
    input: Array,
    normalized_shape: Sequence[int],
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
) -> Real | Between:
    over = trailing_axes(input, normalized_shape)
    gain, offset = parameters(input, normalized_shape, tuple(normalized_shape), weight, bias)
    return _standardized(real(input, input.dtype), over, eps, gain, offset, input.shape)


def sample_group_norm(g: Sampler) -> Args:
    shape = g.shape(3, 6)
    batch, groups, members, *rest = _several(g, shape, range(2, len(shape)))
    groups = groups or 1
    if batch * members * math.prod(rest) == 1:
        batch = 2
    input = _input(g, (batch, groups * members, *rest), g.dtype())
    options = _options(g, (groups * members,), _parameter_dtype(g, input.dtype), "weight", "bias")
    return {"input": input, "num_groups": groups, **options}


@op(sample_group_norm, dtypes=FLOATS, aten=["native_group_norm"], home="F")
def group_norm(
    input: Array, num_groups: int, weight: Array | None = None, bias: Array | None = None, eps: float = 1e-5
) -> Real | Between:
    batch, channels, *rest = input.shape
    require(type(num_groups) is int and num_groups > 0 and channels % num_groups == 0, "groups must divide channels")
    require(input.size != num_groups, "a group needs more than one element in the batch")
    view = (num_groups, channels // num_groups)
    gain, offset = parameters(input, (channels,), (*view, 1), weight, bias)
    x = real(input.reshape(batch, *view, math.prod(rest)), input.dtype)
    return _standardized(x, (2, 3), eps, gain, offset, input.shape)


def sample_batch_norm(g: Sampler) -> Args:
    mode = g.options(training=g.flag)
    shape, dtype, training = g.shape(2), g.dtype(), mode.get("training", False)
    if training and shape[0] * math.prod(shape[2:]) == 1:
        shape = (2, min(shape[1], g.most // 2), *shape[2:])
    channels, kind = (shape[1],), _parameter_dtype(g, dtype)
    # Training writes to the running statistics, and a kernel must not change its arguments.
    variances = Domain((0, limits(kind)[1]))
    names = ("weight", "bias") if shape[1] else ()
    return {
        "input": _input(g, shape, dtype),
        "running_mean": None if training else g.tensor(channels, kind),
        "running_var": None if training else g.tensor(channels, kind, variances),
        **_options(g, channels, kind, *names, zero=not training),
        **mode,
    }


@op(
    sample_batch_norm,
    dtypes=FLOATS,
    aten=["_native_batch_norm_legit", "_native_batch_norm_legit_no_training"],
    home="F",
)
def batch_norm(
    input: Array,
    running_mean: Array | None,
    running_var: Array | None,
    weight: Array | None = None,
    bias: Array | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Real | Between:
    """In training the running statistics must be None, since torch would update them in place."""
    require(input.ndim >= 2, "the input needs an axis of channels")
    require(eps > 0 or (eps == 0 and not training), "eps must be positive")
    channels = input.shape[1]
    require(channels or (weight is None and bias is None), "parameters need a channel")
    view = (channels, *[1] * (input.ndim - 2))
    mean, variance, gain, offset = parameters(input, (channels,), view, running_mean, running_var, weight, bias)
    x = real(input, input.dtype)
    if training:
        require(not mean and not variance, "updating running statistics in place is not supported")
        require(len(input) * math.prod(input.shape[2:]) != 1, "training needs more than one element per channel")
        return _standardized(x, (0, *range(2, input.ndim)), eps, gain, offset, input.shape)
    if not mean or not variance:
        raise Invalid("evaluation needs running statistics")
    return normalized(x, mean, _inverse_deviation(variance, eps), gain, offset)


def sample_instance_norm(g: Sampler) -> Args:
    shape, dtype = g.shape(3, 5), g.dtype()
    shape = _several(g, (shape[0], shape[1] or 1, *shape[2:]), range(2, len(shape)))
    channels = shape[1:2]
    # Where the input's own statistics are used, torch writes to the running ones.
    running = g.options(
        running_mean=lambda: g.tensor(channels, dtype),
        running_var=lambda: g.tensor(channels, dtype, Domain((0, limits(dtype)[1]))),
        use_input_stats=lambda: False,
    )
    if len(running) < 3 or running["use_input_stats"]:
        running, shape = {}, (*shape[:-1], 2) if math.prod(shape[2:]) == 1 else shape
    options = _options(g, channels, dtype if running else _parameter_dtype(g, dtype), "weight", "bias", zero=False)
    shape = (shape[0] or int(bool(running or options)), *shape[1:])
    return {"input": _input(g, shape, dtype), **running, **options}


@op(sample_instance_norm, dtypes=FLOATS, aten=[], home="F", batch=lambda args: 1)
def instance_norm(
    input: Array,
    running_mean: Array | None = None,
    running_var: Array | None = None,
    weight: Array | None = None,
    bias: Array | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Real | Between:
    """With the input's own statistics the running ones must be None, since torch would update them in place."""
    require(input.ndim >= 2 and input.shape[1], "the input needs an axis with at least one channel")
    require(len(input) or all(x is None for x in (running_mean, weight, bias)), "parameters need a batch")
    if not use_input_stats:
        require(running_mean is not None and running_mean.dtype == input.dtype, "it needs statistics of its dtype")
        return batch_norm(input, running_mean, running_var, weight, bias, False, momentum, eps)
    require(running_mean is None and running_var is None, "updating running statistics in place is not supported")
    require(math.prod(input.shape[2:]) != 1, "an instance needs more than one element")
    gain, offset = parameters(input, input.shape[1:2], (input.shape[1], *[1] * (input.ndim - 2)), weight, bias)
    return _standardized(real(input, input.dtype), tuple(range(2, input.ndim)), eps, gain, offset, input.shape)
