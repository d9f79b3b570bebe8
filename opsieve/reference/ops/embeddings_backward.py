"""The gradient of a table whose rows were looked up."""

import numpy as np

from opsieve.case.dtypes import FLOATS, Array
from opsieve.errors import require
from opsieve.reference.bounds.real import Real
from opsieve.reference.bounds.sums import summed
from opsieve.reference.op import op
from opsieve.reference.ops.embeddings import sample_embedding
from opsieve.reference.ops.gradients import gradient
from opsieve.reference.ops.scattering import require_positions
from opsieve.reference.sampler import Args, Sampler
from opsieve.reference.shapes import bounded


def sample_embedding_backward(g: Sampler) -> Args:
    args = sample_embedding(g)
    indices, weight, padding_idx = args["input"], args["weight"], args.get("padding_idx")
    rows, width = weight.shape
    return {
        "grad_output": g.tensor((*indices.shape, width), weight.dtype),
        "indices": indices,
        "num_weights": rows,
        "padding_idx": -1 if padding_idx is None else padding_idx % rows,
        "scale_grad_by_freq": g.flag(),
    }


@op(sample_embedding_backward, dtypes=FLOATS, auxiliary=["indices"], home="torch.ops.aten", shaped=["grad_output"])
def embedding_dense_backward(
    grad_output: Array, indices: Array, num_weights: int, padding_idx: int, scale_grad_by_freq: bool
) -> Real:
    """A negative `padding_idx` names no row: the forward op has already counted it from the end."""
    require(grad_output.ndim, "the gradient needs an axis for the rows' elements")
    require(type(num_weights) is type(padding_idx) is int and num_weights >= 0, "rows are counted in ints")
    require_positions(indices, num_weights)
    shape, is_kept = bounded((num_weights, grad_output.shape[-1])), np.asarray(indices != padding_idx)
    grad, rows = gradient(grad_output, indices.shape + shape[1:])[is_kept], indices[is_kept]

    def add_up(terms: Array) -> Array:
        table = np.zeros(shape, terms.dtype)
        np.add.at(table, rows, terms)
        return table

    if not scale_grad_by_freq:
        return summed(add_up, grad, in_turn=True)
    counts = np.maximum(np.bincount(rows, minlength=num_weights), 1)[:, None]
    early = summed(add_up, grad.times_reciprocal(counts[rows]), in_turn=True)
    return early.hull(summed(add_up, grad, in_turn=True).times_reciprocal(counts))
