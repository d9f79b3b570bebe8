"""Where torch departs from the reference, or from itself: each known kind, and the answers that pass.

These answers pass beside the reference's on every backend, since a kernel that copies torch is
not wrong. Any other disagreement is an unlisted dispute, and a fault of ours until explained.
Each module here adds its family's rows to the table.
"""

import functools
import importlib
import pkgutil
from collections.abc import Iterator

import numpy as np

from opsieve.reference.disputes.table import DISPUTES, Answers, Dispute
from opsieve.reference.op import Op
from opsieve.reference.sampler import Args

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")


@functools.cache
def _about(op: str) -> list[Dispute]:
    return [dispute for dispute in DISPUTES if op in dispute.ops]


def other_answers(op: Op, args: Args, expected: Answers) -> Iterator[Answers]:
    op, args = op.plain, op.without_out(args)
    return filter(None, (dispute.answers(op, op.defaults | args, expected) for dispute in _about(op.name)))


def may_trouble_torch(op: Op) -> bool:
    return any(dispute.is_bug for dispute in _about(op.in_place_of or op.name))


@np.errstate(all="ignore")
def excuses_torch(op: Op, args: Args) -> bool:
    return any(dispute.torch_bug(op.plain, op.defaults | args) for dispute in _about(op.plain.name))


@np.errstate(all="ignore")
def kills_torch(op: Op, args: Args) -> bool:
    return any(dispute.fatal(op.plain, op.defaults | args) for dispute in _about(op.plain.name))
