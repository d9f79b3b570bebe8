"""The contents of a storage, as an expression in a reproducer."""

import base64
import zlib

import numpy as np

from opsieve.case import Storage
from opsieve.case.dtypes import AS_BITS, FLOAT64, Array, cast
from opsieve.corpus.contents import MAX_LISTED


def storage_text(storage: Storage) -> str:
    word = f"int{8 * storage.dtype.itemsize}"
    if (recipe := storage.recipe) and 0 < recipe.period < storage.size:
        *once, last = recipe.make(storage.dtype, recipe.period + 1).view(word)
        bits = f"np.resize({_packed(np.array(once), word)}, {storage.size - (recipe.last is not None)})"
        bits = bits if recipe.last is None else f"np.append({bits}, np.{word}({last}))"
        return f"storage({bits}, {storage.dtype.name!r})"
    data = storage.data
    if storage.size > MAX_LISTED:
        return f"storage({_packed(data, word)}.copy(), {data.dtype.name!r})"
    with np.errstate(all="ignore"):
        values = data.tolist()
        readable = (
            data.dtype not in AS_BITS
            and np.array([np.nan if x != x else x for x in values], data.dtype).tobytes() == data.tobytes()
        )
    if readable:
        return f"storage(np.array({values}, {data.dtype.name!r}), {data.dtype.name!r})"
    shown = f"  # the bits of {cast(data, FLOAT64).tolist()}" if data.size <= 8 else ""
    return f"storage(np.array({data.view(word).tolist()}, {word!r}), {data.dtype.name!r}){shown}"


def _packed(data: Array, word: str) -> str:
    packed = base64.b85encode(zlib.compress(data.tobytes()))
    return f"np.frombuffer(__import__('zlib').decompress(__import__('base64').b85decode({packed!r})), {word!r})"
