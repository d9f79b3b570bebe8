"""From what the user types after `--backend` to running kernels."""

import importlib
import importlib.util
import re
import sys
import traceback
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from opsieve.backends import compilers, sources, triton
from opsieve.backends.arrays import library
from opsieve.backends.compilers.route import Compiled
from opsieve.backends.declaration import contract_of
from opsieve.backends.kernel import Backend, Kernel, collecting, implements, register
from opsieve.backends.pickled import PickledKernel
from opsieve.defaults import BUILT_IN, COMPILERS
from opsieve.errors import UsageError, unknown
from opsieve.reference.ops import OPS, load_plugins, named

_MODULES = {"opencl": "opsieve.backends.opencl.ops", "torch": "opsieve.backends.eager"}


def is_built_in(spec: str) -> bool:
    return spec.partition(":")[0] in BUILT_IN


def mentions_torch(spec: str) -> bool:
    """Whether it is a file that may have a reference in torch. This is a guess, made without running it."""
    with suppress(OSError):
        return is_file(spec) and b"torch" in Path(Files.of(spec).backend).read_bytes()
    return False


def compiler_of(spec: str) -> str:
    name = spec.partition(":")[0]
    return name if name in COMPILERS else ""


def installed() -> dict[str, str]:
    """The modules of the backends that installed packages add, by name."""
    from importlib.metadata import entry_points

    return {plugin.name: plugin.module for plugin in entry_points(group="opsieve.backends")}


class Files(NamedTuple):
    """A KernelBench solution with its problem is one backend, named as in solution.py@problem.py@dim=64,batch_size."""

    backend: str
    problem: str = ""
    pinned: str = ""

    @classmethod
    def of(cls, spec: str) -> "Files":
        match = re.fullmatch(r"(.+?\.py)@(.+\.py)(?:@([\w=,]+))?", spec)
        return cls(*match.groups("")) if match else cls(spec)

    def __str__(self) -> str:
        return "@".join(filter(None, self))

    @property
    def pins(self) -> dict[str, int | None]:
        return {name: int(size) if size else None for name, size in re.findall(r"(\w+)(?:=(\d+))?", self.pinned)}


def is_file(spec: str) -> bool:
    path = Files.of(spec).backend
    return not is_built_in(spec) and not isinstance(spec, PickledKernel) and (path.endswith(".py") or "/" in path)


def label(spec: str) -> str:
    """The name that the corpus knows a backend by: the same for a file however its path is typed.

    A file is named from the root of its project, so that the name survives a move of the checkout.
    """
    if not is_file(spec):
        return spec
    if (files := Files.of(spec)).problem:
        return str(Files(label(files.backend), label(files.problem), files.pinned))
    path = Path(spec).resolve()
    roots = (folder for folder in path.parents if (folder / "pyproject.toml").exists() or (folder / ".git").exists())
    root = next(roots, Path.cwd())
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


def check(spec: str) -> None:
    """Refuses a backend that does not exist, without running any of its code."""
    if compiler_of(spec):
        compilers.check(*spec.split(":", 1))
    elif is_file(spec):
        for name, what in zip(Files.of(spec), ("backend file", "reference file"), strict=False):
            if name and not Path(name).is_file():
                raise unknown(what, name, [str(path) for path in Path(name).parent.glob("*.py")] or BUILT_IN)
    elif not is_built_in(spec) and not isinstance(spec, PickledKernel) and spec not in installed():
        top = spec.partition(".")[0]
        exists = re.fullmatch(r"\w+(\.\w+)*", spec) and (
            Path(f"{top}.py").is_file() or Path(top).is_dir() or importlib.util.find_spec(top)
        )
        if not exists:
            raise unknown("backend", spec, [*BUILT_IN, *installed(), *(path.name for path in Path().glob("*.py"))])


def load(spec: str) -> tuple[Backend, str]:
    """Imports a backend and starts its devices. Gives it with their names. For workers only."""
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(0)  # so that an example from torch.randn is the same in every worker
    try:
        with nullcontext() if is_built_in(spec) else triton.supported():
            kernels = _kernels(spec)
        kernels = list(map(_with_triton, kernels)) if triton.has_kernels() else kernels
        if not kernels:
            raise UsageError("it has no function marked with opsieve.implements or opsieve.compiler")
        if len({type(kernel) for kernel in kernels}) > 1:
            raise UsageError("it has both kernels and a compiler; give each a file")
        devices = ", ".join({arrays.start(): None for arrays in {kernel.arrays: None for kernel in kernels}})
        devices += ", with Triton in the interpreter" * (triton.has_kernels() and triton.is_interpreted())
        devices = kernels[0].route.device if isinstance(kernels[0], Compiled) else devices
        return Backend([k if k.arrays.keeps_subnormals else _flushing(k) for k in kernels]), devices
    except BaseException as error:
        raise UsageError(f"backend {spec} cannot start: {_explain(error)}") from None


def _with_triton(kernel: Kernel) -> Kernel:
    """Its tensors must be where Triton runs."""
    called = kernel.contract.called
    if called.arrays != "torch" or called.route:
        return kernel
    device = "" if triton.is_interpreted() else called.device or kernel.arrays.best_device()
    contract = kernel.contract.calling(device=device, has_triton=True)
    return replace(kernel, arrays=library("torch", device), contract=contract)


def _flushing(kernel: Kernel) -> Kernel:
    contract = kernel.contract.taking(subnormals=False)
    return replace(kernel, contract=contract._replace(computes=replace(contract.computes, flush=True)))


def _kernels(spec: str) -> list[Kernel]:
    if is_built_in(spec):
        load_plugins()
        name, _, variant = spec.partition(":")
        if compiler_of(spec):
            routes = compilers.named(name).routes(variant)
            return [Compiled.of(named(op), route, route.contract) for route in routes for op in route.dialect.spellings]
        built_in: list[Kernel] = importlib.import_module(_MODULES[name]).kernels(variant)
        return built_in
    with collecting() as kernels:
        if isinstance(spec, PickledKernel):
            with collecting():  # the modules that it imports may mark other functions
                op, function, declarations = spec.open()
            if not op.is_built_in:
                OPS[op.name] = op
            for declared in declarations:
                implements(op.name, **declared)(function)
        elif (files := Files.of(spec)).problem:
            return [_solution(files)]
        elif is_file(spec):
            _import_file(Path(spec).resolve())
        else:
            sys.path.insert(0, str(Path.cwd()))
            importlib.import_module(installed().get(spec, spec))
    return kernels


def _solution(files: Files) -> Kernel:
    from opsieve.reference.examples.kernelbench import problem_op

    source = importlib.util.decode_source(sources.read(Path(files.problem)))
    op = register(problem_op(source, Path(files.problem).stem, files.pins))
    scope = vars(_import_file(Path(files.backend).resolve()))
    if not isinstance(model := scope.get("ModelNew"), type):
        raise UsageError("it has no class ModelNew")
    contract = contract_of(op, {"contiguous": True, "device": "auto"})  # as KernelBench calls it
    return Kernel(op, model, library("torch", contract.called.device), contract)


def _import_file(path: Path) -> ModuleType:
    from importlib.machinery import SourceFileLoader

    # As for a script, its neighbours can be imported; but they come last, so that a `corpus.py`
    # or `random.py` among them shadows nothing.
    sys.path.append(str(path.parent))
    name = path.stem if path.stem.isidentifier() and path.stem not in sys.modules else "opsieve_backend"
    loader = SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # Compiled from source each time: a bytecode cache misses an edit made within the same second.
    exec(loader.source_to_code(sources.read(path), path), module.__dict__)
    return module


def _explain(error: BaseException) -> str:
    text = (str(error).strip().splitlines() or [""])[0]
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    where = f" ({Path(frames[0].filename).name}, line {frames[0].lineno})" if frames else ""
    return (text if isinstance(error, UsageError) else f"{type(error).__name__}: {text}") + where
