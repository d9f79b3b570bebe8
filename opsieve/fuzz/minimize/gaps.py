"""A move for views that overlap, which laying each out anew would part."""

from collections.abc import Iterator

import numpy as np

from opsieve.case import Case, Storage, Tensor
from opsieve.case.edits import with_tensors
from opsieve.case.storage import HUGE


def without_gaps(case: Case) -> Iterator[Case]:
    """They overlap as before, in a storage of only what they reach, if strides can say that."""
    for storage in case.storages:
        views = list(dict.fromkeys(tensor for tensor in case.tensors if tensor.storage is storage))
        if len(views) < 2 or storage.size > HUGE or not all(0 < view.size <= HUGE for view in views):
            continue
        places = [view.over(np.arange(storage.size)) for view in views]
        reached = np.unique(np.concatenate([each.ravel() for each in places]))
        compact = Storage.of(storage.data[reached])
        moved = [_viewing(compact, np.asarray(np.searchsorted(reached, each))) for each in places]
        if compact.size < storage.size and None not in moved:
            yield with_tensors(case, {old: new for old, new in zip(views, moved, strict=True) if new})


def _viewing(storage: Storage, places: np.ndarray) -> Tensor | None:
    first = int(places.flat[0])
    strides = tuple(int(np.ravel(places.take(min(n - 1, 1), axis))[0]) - first for axis, n in enumerate(places.shape))
    view = Tensor(storage, places.shape, strides, first)
    return view if view.end <= storage.size and (view.over(np.arange(storage.size)) == places).all() else None
