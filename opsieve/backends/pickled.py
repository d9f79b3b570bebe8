"""Carries users' functions between processes: a kernel to its worker, and a declared op back from there."""

import contextlib
import importlib.machinery
import importlib.util
import io
import marshal
import os
import pickle
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, Self

from opsieve.errors import UsageError

_COMPILED = tuple(importlib.machinery.EXTENSION_SUFFIXES)
_OURS_AND_PYTHONS = (f"{Path(__file__).parents[1]}{os.sep}", f"{sysconfig.get_path('stdlib')}{os.sep}")

_opening: list[bool] = []


def is_opening() -> bool:
    """Whether a user's module is being imported only to get at something in it."""
    return bool(_opening)


def is_installed(file: str) -> bool:
    return file.startswith(_OURS_AND_PYTHONS) or not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)


def _users_modules() -> dict[str, ModuleType]:
    """The imported Python files that are no library's: not installed, and in no package with compiled parts."""
    modules = {name: module for name, module in list(sys.modules.items()) if isinstance(module, ModuleType)}
    files = {name: file for name, module in modules.items() if isinstance(file := vars(module).get("__file__"), str)}
    libraries = {
        name.partition(".")[0] for name, file in files.items() if is_installed(file) or file.endswith(_COMPILED)
    }
    own = (name for name, file in files.items() if file.endswith(".py") and name.partition(".")[0] not in libraries)
    return {name: modules[name] for name in own if modules[name].__name__ == name}


@contextlib.contextmanager
def _by_value(modules: dict[str, ModuleType]) -> Iterator[None]:
    import cloudpickle

    added = [module for name, module in modules.items() if name not in cloudpickle.list_registry_pickle_by_value()]
    for module in added:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in added:
            cloudpickle.unregister_pickle_by_value(module)


def by_value(value: object) -> bytes:
    """With the code of all the user's functions that it needs, so that reading it imports no file of theirs."""
    if not value:
        return pickle.dumps(value)
    with _by_value(_users_modules()):
        return _pickled(value)


def _by_name(value: object, home: ModuleType) -> bytes:
    """Names what it needs of the module's globals, for when they cannot be pickled: a compiled kernel, say."""
    plain = int | float | str | type | ModuleType | None
    return _pickled(value, {id(item): name for name, item in vars(home).items() if not isinstance(item, plain)})


def _pickled(value: object, names: Mapping[int, str] = {}) -> bytes:
    """An object whose id is in `names` is only named."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, item: object) -> str | None:
            return names.get(id(item))

        def reducer_override(self, item: object) -> Any:
            if isinstance(item, CodeType):  # cloudpickle would drop the file's name, which an error must show
                return marshal.loads, (marshal.dumps(item),)
            return super().reducer_override(item)

    Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


class PickledKernel(str):
    """The name of a backend that is no file, with its contents and the surroundings that they were made in."""

    _data: bytes
    _home: tuple[str, str] | None
    _surroundings: tuple[list[str], Path, dict[str, str]]

    @classmethod
    def of(cls, name: str, contents: object, module: str | None) -> Self:
        """`module` is where the function among the contents was defined."""
        pickled, home = cls(name), _users_modules().get(module or "")
        pickled._surroundings, pickled._home = (sys.path.copy(), Path.cwd(), dict(os.environ)), None
        try:
            try:
                # A test module is best not imported again: its globals may have changed since.
                with _by_value({home.__name__: home} if home else {}):
                    pickled._data = _pickled(contents)
            except Exception:
                if home is None:
                    raise
                pickled._data, pickled._home = _by_name(contents, home), (home.__name__, str(home.__file__))
        except Exception as error:
            raise UsageError(
                f"{name} cannot be sent to a worker process ({str(error)[:120]}); call it from a function that is "
                "defined, with what it uses, at the top of a Python file"
            ) from None
        return pickled

    def open(self) -> Any:
        """For workers only."""
        sys.path[:], folder, environment = self._surroundings
        os.chdir(folder)
        os.environ.update(environment)
        _opening.append(True)
        try:
            names = vars(_import(*self._home)) if self._home else {}

            class Unpickler(pickle.Unpickler):
                def persistent_load(self, name: str) -> object:
                    return names[name]

            return Unpickler(io.BytesIO(self._data)).load()
        finally:
            _opening.pop()


def _import(name: str, file: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location("opsieve_main" if name == "__main__" else name, file)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
