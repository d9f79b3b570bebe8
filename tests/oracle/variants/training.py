"""The ops of a training step, as fused kernels write them."""

import numpy as np
import torch
import torch.nn.functional as F

from tests.oracle.variants import correct, faulty

ON_TORCH = {"arrays": "torch", "dtypes": ["float32", "bfloat16"]}
BY_INDEX = {**ON_TORCH, "ranks": {"input": 2, "target": 1}}


def reduce(losses, reduction, count):
    return losses if reduction == "none" else losses.sum() / (count if reduction == "mean" else 1)


def fused_cross_entropy(
    x, target, weight, ignore_index, reduction, smoothing, counts_rows=False, smooths_plainly=False
):
    """Each loss is a logsumexp less one score, and the smoothing takes a plain sum of the scores."""
    h, kept = x.float(), target != ignore_index
    classes, w = target * kept, torch.ones(x.shape[1]) if weight is None else weight.float()
    whole = torch.where(h.isposinf().any(1) | h.isneginf().all(1), torch.nan, h.logsumexp(1))
    losses = (whole - h.gather(1, classes[:, None])[:, 0]) * w[classes]
    if smoothing:
        spread = torch.ones_like(w) if smooths_plainly else w
        by_scores, direct = whole * spread.sum() - (h * spread).sum(1), ((whole[:, None] - h) * spread).sum(1)
        losses = (1 - smoothing) * losses + smoothing / len(w) * torch.where(by_scores.isfinite(), by_scores, direct)
    count = kept.sum() if counts_rows else w[classes][kept].sum()
    return reduce(torch.where(kept, losses, 0), reduction, count).to(x.dtype)


@correct("cross_entropy", **BY_INDEX)
def by_logsumexp(input, target, weight=None, ignore_index=-100, reduction="mean", label_smoothing=0.0):
    return fused_cross_entropy(input, target, weight, ignore_index, reduction, label_smoothing)


@faulty("cross_entropy", **BY_INDEX)
def mean_over_rows_despite_weights(input, target, weight=None, reduction="mean"):
    return fused_cross_entropy(input, target, weight, -100, reduction, 0, counts_rows=True)


@faulty("cross_entropy", **BY_INDEX)
def smoothing_without_weights(input, target, weight=None, label_smoothing=0.0):
    return fused_cross_entropy(input, target, weight, -100, "mean", label_smoothing, smooths_plainly=True)


@faulty("cross_entropy", **BY_INDEX)
def no_maximum_taken_out(input, target):
    return F.nll_loss(input.float() - input.float().exp().sum(1, True).log(), target).to(input.dtype)


@faulty("nll_loss", **BY_INDEX)
def only_negative_targets_ignored(input, target, ignore_index=-100):
    target = target.masked_fill((target < 0) | (target >= input.shape[1]), -100)
    return F.nll_loss(input.float(), target).to(input.dtype)


@correct("kl_div", **ON_TORCH)
def masked_product(input, target, reduction="mean"):
    x, t = input.float(), target.float()
    losses = torch.where(t == 0, 0, t * (t.log() - x))
    count = (*input.shape, 1)[0] if reduction == "batchmean" else losses.numel()
    return reduce(losses, reduction.removeprefix("batch"), count).to(input.dtype)


@faulty("kl_div", arrays="torch", dtypes=["bfloat16"], finite=True)
def logarithm_of_zero(input, target):
    return (target * (target.log() - input)).mean()


@correct("binary_cross_entropy_with_logits", **ON_TORCH)
def as_tensorflow(input, target, reduction="mean"):
    x, t = input.float(), target.float()
    return reduce(x.clamp(min=0) - x * t + (-x.abs()).exp().log1p(), reduction, x.numel()).to(input.dtype)


@faulty("binary_cross_entropy_with_logits", arrays="torch", dtypes=["bfloat16"], between=(-50, 50))
def through_probabilities(input, target):
    return F.binary_cross_entropy(input.float().sigmoid(), target.float()).to(input.dtype)


@faulty("mse_loss", arrays="torch", dtypes=["float16"], finite=True)
def sum_stored_before_the_division(input, target):
    return (squares := (input - target) ** 2).sum() / squares.numel()


@faulty("smooth_l1_loss", **ON_TORCH)
def huber(input, target, beta=1.0):
    return F.huber_loss(input.float(), target.float(), delta=beta or 1).to(input.dtype)


@correct("mish", dtypes=["float32"])
def one_exponential(x):
    n = (e := np.exp(x)) * (e + 2)
    return np.where(x > 19, x, x * (n / (n + 2)))


@faulty("mish", dtypes=["float32"], finite=True)
def one_exponential_that_overflows(x):
    n = (e := np.exp(x)) * (e + 2)
    return x * (n / (n + 2))


@correct("hardswish", dtypes=["float32"])
def by_branches(x):
    return np.where(x <= -3, 0, np.where(x >= 3, x, x * (x / 6 + 0.5)))


@faulty("hardsigmoid", dtypes=["float32"])
def slope_of_a_fifth(x):
    return np.clip(x / 5 + 0.5, 0, 1)


@faulty("logsigmoid", dtypes=["float32"])
def logarithm_of_the_sigmoid(x):
    return np.log(1 / (1 + np.exp(-x)))


@correct("logcumsumexp", dtypes=["float32"], ranks=[1, 2, 3])
def doubling_scan(x, dim):
    x, reach = np.moveaxis(x, dim, 0).copy(), 1
    while reach < len(x):
        x[reach:], reach = np.logaddexp(x[reach:], x[:-reach]), 2 * reach
    return np.moveaxis(x, 0, dim)


@faulty("logcumsumexp", dtypes=["float32"], ranks=[1, 2, 3], finite=True, empty=False)
def one_maximum_for_the_row(x, dim):
    return np.log(np.cumsum(np.exp(x - (top := x.max(dim, keepdims=True))), dim)) + top


@correct("normalize", dtypes=["float32"], ranks=[2, 3])
def by_reciprocal_root(x, dim=1, eps=1e-12):
    return x * (1 / np.maximum(np.sqrt((x * x).sum(dim, keepdims=True)), eps))


@faulty("normalize", dtypes=["float32"], ranks=[2, 3])
def eps_added(x, eps=1e-12):
    return x / (np.sqrt((x * x).sum(1, keepdims=True)) + eps)


@correct("einsum", dtypes=["float32"])
def as_one_loop_nest(equation, operands):
    return np.array(np.einsum(equation, *operands))


@correct("einsum", dtypes=["float32"], fixed={"equation": "bhqd,bhkd->bhqk"}, broadcast=False)
def attention_scores(operands):
    return operands[0] @ operands[1].swapaxes(-1, -2)


def on_a_tensor_core(a, b, bits):
    """Each group of 32 products and the sum so far are cut to the greatest exponent among them, and then added."""

    def exponents(x, least):
        return np.where(x == 0, -200, np.maximum(np.frexp(x)[1] - 1, least))

    x, y = a.astype(float)[:, :, None], b.astype(float)[None]
    left, right = (-6 if "e4m3" in each.dtype.name else -14 for each in (a, b))
    total = np.zeros((len(a), 1, b.shape[1]))
    for group in (slice(k, k + 32) for k in range(0, len(b), 32)):
        terms = np.concatenate([total, x[:, group] * y[:, group]], 1)
        top = (exponents(x[:, group], left) + exponents(y[:, group], right)).max(1, keepdims=True)
        step = 2.0 ** (np.maximum(top, exponents(total, -126)) - bits)
        total = (np.trunc(terms / step) * step).sum(1, keepdims=True)
        total = np.trunc(total / (step := 2.0 ** (exponents(total, -126) - bits))) * step
    return total[:, 0].astype(np.float32)


@faulty("scaled_mm", fixed={"out_dtype": np.float32}, ranks={"scale_a": [0, 1]})
@correct("scaled_mm", fixed={"out_dtype": np.float32}, ranks={"scale_a": [0, 1]}, accumulate=13)
def hopper(a, b, scale_a, scale_b):
    return on_a_tensor_core(a, b, 13) * scale_a * scale_b


@faulty("scaled_mm", fixed={"out_dtype": np.float32}, ranks={"scale_a": [0, 1]}, accumulate=13)
def three_bits_short_of_hopper(a, b, scale_a, scale_b):
    return on_a_tensor_core(a, b, 10) * scale_a * scale_b
