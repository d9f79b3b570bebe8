"""Where torch departs from the reference, or from itself. Each module here adds its family's rows to the table.

A dispute makes no answer right. Where one applies, the judge excuses a wrong element only if torch gives
the very same. Any other disagreement is an unlisted dispute, and a fault of ours until explained.
"""

import functools
import importlib
import pkgutil
from collections.abc import Iterable

import numpy as np

from opsieve.case import Call
from opsieve.reference.disputes.table import DISPUTES, Dispute
from opsieve.reference.op import REQUIRES_GRAD
from opsieve.reference.ops import named

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")


@functools.cache
def _about(op: str, has_answer: bool, has_backward: bool) -> list[Dispute]:
    own = [dispute for dispute in DISPUTES if op in dispute.ops and dispute.has_answer == has_answer]
    return [dispute for dispute in own if has_backward or not dispute.is_backward]


def applying(calls: Iterable[Call], *, has_answer: bool) -> list[Dispute]:
    """The disputes that apply to any of these valid calls: those in which torch has an answer, or the others."""
    found: list[Dispute] = []
    for call in calls:
        op = named(call.op).plain
        if op.is_built_in and (
            candidates := [
                each for each in _about(op.name, has_answer, REQUIRES_GRAD in call.args) if each not in found
            ]
        ):
            with np.errstate(all="ignore"):
                args = op.defaults | call.arrays
                found += [dispute for dispute in candidates if dispute.applies(op, args)]
    return found


def kills_torch(call: Call) -> bool:
    return any(dispute.dies_of for dispute in applying([call], has_answer=False))
