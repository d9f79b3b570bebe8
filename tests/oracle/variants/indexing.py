import numpy as np
import torch

from tests.oracle.variants import correct, faulty


def _targets(input, dim, index):
    """The flat position that each element of the index names."""
    places = torch.arange(input.numel()).reshape(input.shape)
    return places.gather(dim, index.long()).reshape(-1)


def _under(index, src):
    if not isinstance(src, torch.Tensor):
        return torch.full((index.numel(),), src, dtype=torch.float64 if isinstance(src, float) else torch.int64)
    return torch.atleast_1d(src)[tuple(map(slice, index.shape or (1,)))].reshape(-1)


def _first_writes(input, targets, values):
    _, first = np.unique(targets.numpy(), return_index=True)
    result = input.flatten().clone()
    result[targets[first]] = values[first].to(input.dtype)
    return result.reshape(input.shape)


def _wide(tensor):
    return tensor.double() if tensor.is_floating_point() else tensor


def _working(tensor):
    return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor


@correct("index_put", arrays="torch")
def first_write_wins(input, indices, values):
    targets = torch.arange(input.numel()).reshape(input.shape)[indices]
    return _first_writes(input, targets.reshape(-1), values.expand(targets.shape).reshape(-1))


@correct("scatter", arrays="torch")
def first_scattered_wins(input, dim, index, src):
    return _first_writes(input, _targets(input, dim, index), _under(index, src))


@correct("scatter_add", arrays="torch")
def reversed_order(input, dim, index, src):
    """The last write comes first, and the input last of all."""
    flat, values = _working(input).flatten(), _working(_under(index, src))
    sums = torch.zeros_like(flat).index_add(0, _targets(input, dim, index).flip(0), values.flip(0))
    return (sums + flat).to(input.dtype).reshape(input.shape)


@correct("index_add", arrays="torch", dtypes=["float16", "bfloat16", "float32", "float64"])
def float64_inside(input, dim, index, source, alpha=1):
    return _wide(input).index_add(dim, index, _wide(source), alpha=alpha).to(input.dtype)


@correct("scatter_reduce", arrays="torch")
def reduced_in_reverse(input, dim, index, src, reduce, include_self=True):
    flat, values = _working(input).flatten(), _working(_under(index, src))
    result = flat.scatter_reduce(
        0, _targets(input, dim, index).flip(0), values.flip(0), reduce, include_self=include_self
    )
    return result.to(input.dtype).reshape(input.shape)


@correct("embedding_bag", arrays="torch")
def bag_by_bag(input, weight, mode="mean", per_sample_weights=None):
    rows = _working(weight)[input]
    if per_sample_weights is not None:
        rows = rows * _working(per_sample_weights)[..., None]
    return {"sum": torch.sum, "mean": torch.mean, "max": torch.amax}[mode](rows, 1).to(weight.dtype)


@faulty("index", arrays="torch")
def negative_indices_do_not_wrap(input, indices):
    def clamped(item):
        return item.clamp(min=0) if isinstance(item, torch.Tensor) and item.dtype.is_signed else item

    return input[tuple(slice(None) if item is None else clamped(item) for item in indices)]


@faulty("scatter_add", arrays="torch")
def loses_duplicate_writes(input, dim, index, src):
    targets = _targets(input, dim, index)
    return _first_writes(input, targets, input.flatten()[targets] + _under(index, src))


@faulty("scatter_add", dtypes=["float16"])
def accumulates_in_16_bits(input, dim, index, src):
    index, result = torch.tensor(index), input.flatten()
    np.add.at(result, _targets(torch.tensor(input), dim, index).numpy(), _under(index, torch.tensor(src)).numpy())
    return result.reshape(input.shape)


@faulty("pad", arrays="torch", dtypes=["float32"])
def reflection_repeats_the_edge(input, pad, mode="constant", value=None):
    if mode != "reflect" or min(pad) < 0:
        return torch.nn.functional.pad(input, pad, mode, value)
    pairs = [(0, 0)] * (input.ndim - len(pad) // 2) + [*zip(pad[::2], pad[1::2], strict=True)][::-1]
    return torch.tensor(np.pad(input.numpy(), pairs, "symmetric"))


@faulty("gather", arrays="torch", dtypes=["int64"])
def through_float64(input, dim, index):
    return input.double().gather(dim, index.long()).long()
