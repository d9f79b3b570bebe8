"""Contracts the operands from left to right, each pair as one batch of matrix products."""

import math
from collections import Counter
from collections.abc import Sequence

from opsieve.backends.opencl.ops.folds import reduce_into
from opsieve.backends.opencl.ops.linalg import multiply_into
from opsieve.backends.opencl.plan import working
from opsieve.backends.opencl.tensor import Tensor, empty

Label = str | int  # the axes under the dots are counted from the back
Labelled = tuple[Sequence[Label], Tensor]


def _labels(term: str, rank: int) -> list[Label]:
    before, dots, after = term.partition("...")
    return [*before, *range(len(before + after) - rank if dots else 0, 0), *after]


def einsum(equation: str, operands: Sequence[Tensor]) -> Tensor:
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    factors: list[Labelled] = [(_labels(t, x.ndim), x) for t, x in zip(inputs.split(","), operands, strict=True)]
    axes = sorted(
        (axis for labels, x in factors for axis in zip(labels, x.shape, strict=True)), key=lambda a: a[1] != 1
    )
    extents, dtype = dict(axes), operands[0].dtype
    if not arrow:
        output = "..." + "".join(sorted(label for label, n in Counter(inputs).items() if n == 1 and label.isalpha()))
    result = _labels(output, len(output.replace("...", "")) + sum(isinstance(label, int) for label in extents))

    def seen(factor: Labelled, *groups: Sequence[Label]) -> Tensor:
        """With one axis for each of these labels. That takes diagonals, and broadcasts."""
        labels, x = factor
        steps = Counter[Label]()
        for label, extent, stride in zip(labels, x.shape, x.strides, strict=True):
            steps[label] += stride * (extent != 1)
        order = [label for group in groups for label in group]
        return x.view([extents[label] for label in order], [steps[label] for label in order], x.offset)

    out, (left, *rest) = empty([extents[label] for label in result], dtype), factors
    if not rest:
        inner = [label for label in extents if label not in result]
        reduce_into((out, None), "sum", seen(left, result, inner), range(len(result), len(extents)), dtype)
    for place, right in enumerate(rest, 1):
        needed = {*result, *(label for labels, _ in rest[place:] for label in labels)}
        both = list(dict.fromkeys([*left[0], *right[0]]))
        kept, inner = [x for x in both if x in needed], [x for x in both if x not in needed]
        rows, columns = ([x for x in kept if x not in other] for other in (right[0], left[0]))
        batch = [x for x in kept if x not in rows + columns]
        made = (result, out) if place == len(rest) else (kept, empty([extents[x] for x in kept], working(dtype)))
        sizes = tuple(math.prod(extents[x] for x in group) for group in (batch, rows, inner, columns))
        a, b = seen(left, batch, rows, inner), seen(right, batch, inner, columns)
        multiply_into(seen(made, batch, rows, columns), a, b, sizes=sizes)
        left = made
    return out
