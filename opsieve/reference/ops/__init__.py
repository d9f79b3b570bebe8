"""The catalogue: a module for each family. Importing a family declares its ops."""

import functools
import importlib
import pkgutil

from opsieve.errors import UsageError, unknown
from opsieve.reference.op import CATALOGUE, OPS, Op

__all__ = ["OPS", "load_plugins", "named"]

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
CATALOGUE.update(OPS)


def named(name: object) -> Op:
    if isinstance(name, str) and name not in OPS:
        load_plugins()
    if not isinstance(name, str) or name not in OPS:
        raise unknown("op", name, OPS)
    return OPS[name]


@functools.cache
def load_plugins() -> None:
    """Imports the modules in which installed packages declare ops."""
    from importlib.metadata import entry_points

    for plugin in entry_points(group="opsieve.ops"):
        try:
            plugin.load()
        except Exception as error:
            raise UsageError(f"the ops of {plugin.value} cannot be loaded: {error!r}") from None
