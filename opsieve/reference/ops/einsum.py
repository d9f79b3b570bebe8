"""Sums of products over labelled axes."""

import functools
import itertools
import math
import re
import string
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from opsieve.case.dtypes import FLOATS, INT64, Array, is_float
from opsieve.errors import require
from opsieve.reference.bounds.real import Real, real
from opsieve.reference.bounds.sums import dot, summed
from opsieve.reference.op import Is, op
from opsieve.reference.ops.linalg import affordable, shared_dtype
from opsieve.reference.sampler import Args, Sampler
from opsieve.reference.shapes import bounded

_MOST_OPERANDS = 4
_DTYPES = (*FLOATS, INT64)  # torch widens a narrower integer or raises, by which labels it happens to sum first
_TERM = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"
_USUAL = (
    *("ij,jk->ik", "bij,bjk->bik", "bhqd,bhkd->bhqk", "bqhd,bkhd->bhqk", "...ij,...jk->...ik", "i,j->ij", "ij,ij->i"),
    *("ij->ji", "ii->i", "ii", "...i->...", "ij,kj", "bi,oij,bj->bo"),
)


def _draw_equation(g: Sampler) -> str:
    if g.flag():
        return g.choice(_USUAL)
    labels, dots = "ijkl"[: g.integer(1, 4)], "..." * g.rarely()

    def term(among: str, repeats: bool) -> str:
        chosen = [g.choice(among) for _ in range(g.integer(0, 3) if among else 0)]
        return "".join(chosen if repeats else dict.fromkeys(chosen))

    terms = [dots + term(labels, g.rarely()) for _ in range(g.choice([2, 1, 2, 2, 3]))]
    used = "".join(label for label in labels if label in "".join(terms))
    return ",".join(terms) + ("" if g.rarely() else f"->{dots}{term(used, False)}")


def sample_einsum(g: Sampler) -> Args:
    # `options` gives the equation that a kernel has fixed.
    equation = g.options(equation=lambda: _draw_equation(g)).get("equation") or _draw_equation(g)
    terms = equation.replace(" ", "").partition("->")[0].split(",")
    terms = [term.replace("...", batch) for batch in ["01"[: g.integer(0, 2)]] for term in terms]
    diagonals = sorted((term for term in terms if len(set(term)) < len(term)), key=len)
    most = {label: int(g.room ** (1 / len(term))) for term in diagonals for label in term}  # an axis comes twice there
    extents: dict[str, int] = {}
    for term in terms:
        new = [label for label in dict.fromkeys(term) if label not in extents]
        known, every = (math.prod(extents.get(label) or 1 for label in each) for each in (term, extents))
        # Each operand and the result must fit, and the work must stay within 128 tensors' worth.
        beside = every if len(terms) > 2 else max(known, every // max(known, 1), every // 128)
        lengths = g.shape(len(new), len(new), beside=beside)
        extents |= {label: min(n, most.get(label, n)) for label, n in zip(new, lengths, strict=True)}
    dtype, shapes = g.dtype(), [tuple(extents[label] for label in term) for term in terms]
    if len(terms) > 1 and len(set(terms[-1])) == len(terms[-1]) and g.rarely():
        shapes[-1] = g.broadcastable(shapes[-1])
        shapes[-1] = (1,) * (len(terms[-1]) - len(shapes[-1])) + shapes[-1]
    return {"equation": equation, "operands": tuple(g.tensor(shape, dtype) for shape in shapes)}


class _Factor(NamedTuple):
    labels: str  # all different
    x: Real


@op(sample_einsum, Is.VIEW, dtypes=_DTYPES, aten=[], shaped=["operands"])
def einsum(equation: str, operands: Sequence[Array]) -> Array | Real:
    """The operands come as one tuple, which torch takes too. They may be contracted in any order."""
    require(isinstance(operands, tuple) and 0 < len(operands) <= _MOST_OPERANDS, "there must be 1 to 4 operands")
    dtype, (terms, output) = shared_dtype(*operands), _spelled_out(equation, operands)
    require(dtype in _DTYPES, "the operands must hold floats or int64")
    extents: dict[str, int] = {}
    for term, operand in zip(terms, operands, strict=True):
        require(len(set(zip(term, operand.shape, strict=True))) == len(set(term)), "a diagonal is not square")
        for label, extent in zip(term, operand.shape, strict=True):
            require(extent == 1 or extents.get(label, 1) in (1, extent), f"the extents of {label} differ")
            extents[label] = extents.get(label, 1) if extent == 1 else extent
    shape = tuple(extents[label] for label in output)
    affordable(shape, math.prod(extents.values()) // max(math.prod(shape), 1))
    # An axis that is broadcast takes no part in its label.
    kept = [
        "".join(dict.fromkeys(label for label, n in zip(term, x.shape, strict=True) if n == extents[label]))
        for term, x in zip(terms, operands, strict=True)
    ]
    arrays = list(map(_picked, terms, kept, operands))
    if len(arrays) == 1 and len(kept[0]) == len(output):  # nothing is summed, and torch gives a view
        return arrays[0].transpose([kept[0].index(label) for label in output])
    if not is_float(dtype):
        return np.asarray(np.einsum(f"{','.join(kept)}->{output}", *arrays))
    factors = [_Factor(labels, real(x, dtype)) for labels, x in zip(kept, arrays, strict=True)]
    return functools.reduce(Real.hull, [_at_once(factors, output, extents), *_in_pairs(factors, output, extents)])


def _spelled_out(equation: str, operands: Sequence[Array]) -> tuple[list[str], str]:
    """The labels of each operand and of the result, with unused letters in place of the dots."""
    equation = equation.replace(" ", "")
    require(re.fullmatch(rf"{_TERM}(,{_TERM})*(->{_TERM})?", equation), "the equation is malformed")
    inputs, arrow, output = equation.partition("->")
    terms, unused = inputs.split(","), "".join(letter for letter in string.ascii_letters if letter not in equation)
    require(len(terms) == len(operands), "there must be a term for each operand")
    covered = [x.ndim - len(term.replace("...", "")) for term, x in zip(terms, operands, strict=True)]
    require(all(n >= 0 if "..." in t else not n for n, t in zip(covered, terms, strict=True)), "a rank does not fit")
    dots = unused[: max(covered)]
    output = output if arrow else "..." + "".join(sorted(x for x in inputs if x.isalpha() and inputs.count(x) == 1))
    terms, output = (
        [t.replace("...", dots[len(dots) - n :]) for n, t in zip(covered, terms, strict=True)],
        output.replace("...", dots),
    )
    require(len(set(output)) == len(output) and set(output) <= set("".join(terms)), "the result's labels do not fit")
    return terms, output


def _picked(term: str, labels: str, x: Array) -> Array:
    """The diagonals, without the axes that are broadcast."""
    strides = [sum(step for each, step in zip(term, x.strides, strict=True) if each == label) for label in labels]
    bits = as_strided(x.view(f"u{x.itemsize}"), [x.shape[term.index(label)] for label in labels], strides)
    return bits.view(x.dtype)


def _summed(factor: _Factor, labels: str) -> _Factor:
    return _Factor(labels, summed(functools.partial(np.einsum, f"{factor.labels}->{labels}"), factor.x))


def _contracted(a: _Factor, b: _Factor, labels: str, extents: Mapping[str, int]) -> _Factor:
    bounded([extents[label] for label in labels])
    count = math.prod(extents[label] for label in set(a.labels + b.labels) - set(labels))
    return _Factor(labels, dot(functools.partial(np.einsum, f"{a.labels},{b.labels}->{labels}"), a.x, b.x, count))


def _at_once(factors: Sequence[_Factor], output: str, extents: Mapping[str, int]) -> Real:
    """As one sum of whole products."""
    first, *rest = factors
    for factor in rest[:-1]:
        first = _contracted(first, factor, "".join(dict.fromkeys(first.labels + factor.labels)), extents)
    return (_contracted(first, rest[-1], output, extents) if rest else _summed(first, output)).x


def _in_pairs(factors: Sequence[_Factor], output: str, extents: Mapping[str, int]) -> Iterator[Real]:
    """In each order, summing a label as soon as no other factor has it. Each stage may be stored."""
    for pair in itertools.combinations(range(len(factors)), 2):
        rest = [factor for place, factor in enumerate(factors) if place not in pair]
        needed, (a, b) = output + "".join(factor.labels for factor in rest), (factors[place] for place in pair)
        alone = [_stored(a, needed + b.labels), _stored(b, needed + a.labels)]
        labels = "".join(label for label in dict.fromkeys(a.labels + b.labels) if label in needed)
        if rest:
            made = _contracted(alone[0], alone[1], labels, extents)
            yield from _in_pairs([_Factor(labels, made.x.or_stored()), *rest], output, extents)
        else:
            yield _contracted(alone[0], alone[1], output, extents).x


def _stored(factor: _Factor, needed: str) -> _Factor:
    labels = "".join(label for label in factor.labels if label in needed)
    return factor if labels == factor.labels else _Factor(labels, _summed(factor, labels).x.or_stored())
