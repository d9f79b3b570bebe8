"""Minimizes a large case by its shapes and recipes alone, down to the exact size at which it starts to fail."""

from collections.abc import Iterator
from dataclasses import replace

from opsieve.case import Case, Recipe, Storage, dtypes
from opsieve.case.edits import Layout, remade, with_args, with_tensors, without_dim
from opsieve.fuzz.minimize.search import Search
from opsieve.fuzz.minimize.shapes import Group, groups_of, merged_views, squeezes
from opsieve.reference import ops
from opsieve.reference.edits import index_tensors, miniature, with_counts_cut
from opsieve.reference.oracle import invalidity

# Elements, from where the usual reducer is quick. It tries many shapes, and a compiler takes long over each.
USUALLY_UNTIL, COMPILED_UNTIL = 2**12, 16
_MANY_ROWS = 2**17  # past any count in 16 bits
_PLAIN_RECIPES = (Recipe("integers", 1, 1), Recipe("ramp", 1, 61), Recipe("integers", 0, 9))


def descale(search: Search, until: int = USUALLY_UNTIL) -> None:
    any(search.offer(miniature(search.best, most)) for most in (2, 9, 65))
    done: set[object] = set()
    while search.best.elements > until:
        before = search.best
        search.offer(_flattened(search.best))
        if search.best.elements > _MANY_ROWS:
            search.offer(_in_rows(_flattened(search.best)))
        for extent in sorted({n for tensor in search.best.tensors for n in tensor.shape if n > 1}, reverse=True):
            if (shapes := tuple(tensor.shape for tensor in search.best.tensors), extent) not in done:
                done.add((shapes, extent))
                _bisect(search, extent)
        while search.best.elements > until and any(map(search.offer, _plainer(search.best))):
            pass
        if search.best is before:
            return


def shortened(case: Case, group: Group, length: int) -> Case:
    """With these axes at this length, and the counts and indices that go with them."""
    extent, shapes = group[0][0].shape[group[0][1]], {tensor: list(tensor.shape) for tensor, _ in group}
    for tensor, axis in group:
        shapes[tensor][axis] = length
    case = with_tensors(case, {tensor: remade(tensor, tuple(shape)) for tensor, shape in shapes.items()})
    case = next(with_counts_cut(case, extent, length), case)
    for tensor in index_tensors(case):
        if (recipe := tensor.storage.recipe) and recipe.high == extent - 1:
            low, sprinkle = max(recipe.low, -length), tuple(x for x in recipe.sprinkle if -length <= x < length)
            recipe = replace(recipe, low=min(low, length - 1), high=length - 1, sprinkle=sprinkle, last=None)
            case = with_tensors(
                case, {tensor: replace(tensor, storage=Storage(tensor.dtype, tensor.storage.size, recipe))}
            )
    return case


def _bisect(search: Search, extent: int) -> None:
    case = search.best
    groups = (group for group in groups_of(case, extent) if not invalidity(miniature(shortened(case, group, 2))))
    if not (group := next(groups, None)):
        return
    step = next((length for length in search.lengths if length > 1 and extent % length == 0), 1)

    def fails(steps: int) -> bool:
        return search.test(shortened(case, group, steps * step))

    # Upwards, since short runs are cheap. Most limits are powers of two, so those come before halving.
    low, high = 0, extent // step
    for guess in (1, *(2**power + 1 for power in range(high.bit_length()))):
        if guess >= high or fails(guess):
            high = min(guess, high)
            break
        low = guess
    guesses = [high - 1, high - 2, high - 3]
    while high - low > 1:
        middle = guesses.pop(0) if guesses else (low + high) // 2
        low, high = (low, middle) if fails(middle) else (middle, high)


def _flattened(case: Case) -> Case:
    first = max(case.tensors, key=lambda tensor: tensor.size)
    flat = with_tensors(case, {t: remade(t, (t.size,), Layout()) for t in case.tensors if t.shape == first.shape})
    for rank in range(first.ndim, 1, -1):
        flat = without_dim(flat, rank, 0)
    return case if invalidity(miniature(flat)) else flat


def _in_rows(flat: Case) -> Case:
    """A grid that a long row's blocks overflow is often one that far fewer elements do, each in a row of its own."""
    long = max(flat.tensors, key=lambda tensor: tensor.size)
    rows = with_tensors(flat, {t: remade(t, (_MANY_ROWS, 1), Layout()) for t in flat.tensors if t.shape == long.shape})
    if flat.calls[0].args.get("dim") is not None:
        rows = with_args(rows, 0, {"dim": 1})
    return flat if long.ndim != 1 or invalidity(miniature(rows)) else rows


def _plainer(case: Case) -> Iterator[Case]:
    call, tensors = case.calls[0], list(dict.fromkeys(case.tensors))
    optional = [name for name in call.args if name in ops.named(call.op).defaults]
    candidates = [with_args(case, 0, {}, without=names) for names in [optional, *([name] for name in optional)]]
    if isinstance(dim := call.args.get("dim"), tuple) and len(dim) == 1:
        candidates.append(with_args(case, 0, {"dim": dim[0]}))
    elif isinstance(dim, int):
        candidates.append(with_args(case, 0, {"dim": dim % (tensors[0].ndim or 1)}))
    candidates += [*squeezes(case), *merged_views(case)]
    candidates.append(with_tensors(case, {tensor: remade(tensor, tensor.shape, Layout()) for tensor in tensors}))
    data = [t for t in tensors if t not in index_tensors(case) and t.storage.recipe and not t.storage.recipe.sort]

    def refilled(recipe: Recipe | None, dtype: dtypes.DType | None) -> Case:
        changes = {}
        for tensor in data:
            own = tensor.storage.recipe
            assert own
            new = replace(recipe, period=own.period) if recipe else own
            changes[tensor] = replace(
                tensor, storage=Storage(tensor.dtype if dtype is None else dtype, tensor.storage.size, new)
            )
        return with_tensors(case, changes)

    candidates += [refilled(recipe, None) for recipe in _PLAIN_RECIPES]
    candidates += [refilled(recipe, dtypes.FLOAT32) for recipe in _PLAIN_RECIPES[:2]]
    return (candidate for candidate in candidates if not invalidity(miniature(candidate)))
