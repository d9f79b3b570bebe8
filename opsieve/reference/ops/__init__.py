"""The catalogue: a module for each family. Importing a family declares its ops."""

import functools
import importlib
import pkgutil

from opsieve.case.dtypes import FLOATS
from opsieve.errors import UsageError, unknown
from opsieve.reference.op import CATALOGUE, IN_PLACE, OPS, Is, Op

__all__ = ["BACKWARD", "IN_PLACE", "OPS", "every_op", "load_plugins", "named"]

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
CATALOGUE.update(OPS)
BACKWARD = frozenset(name for name in CATALOGUE if OPS[name].is_backward)
# The chains of a seed draw their ops in this order.
for _op in sorted(OPS.values(), key=lambda op: (0 if op.destinations == FLOATS else 2 - op.takes_out, op.name)):
    if _op.has(Is.IN_PLACE):
        IN_PLACE[f"{_op.name}_"] = _op.in_place()


def named(name: object) -> Op:
    if type(name) is str and name in OPS:
        return OPS[name]
    if isinstance(name, str) and name not in OPS and name not in IN_PLACE:
        load_plugins()
    if not isinstance(name, str) or not (found := OPS.get(name) or IN_PLACE.get(name)):
        raise unknown("op", name, [*OPS, *IN_PLACE])
    return found


def every_op() -> list[Op]:
    return list((OPS | IN_PLACE | OPS).values())  # a user's own op may have the name of an in-place one


@functools.cache
def load_plugins() -> None:
    """Imports the modules in which installed packages declare ops."""
    from importlib.metadata import entry_points

    for plugin in entry_points(group="opsieve.ops"):
        try:
            plugin.load()
        except Exception as error:
            raise UsageError(f"the ops of {plugin.value} cannot be loaded: {error!r}") from None
