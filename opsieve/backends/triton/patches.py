"""All that opsieve changes in Triton: what compiles a kernel, and how an autotuner picks a config."""

import functools
import operator
import warnings
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

from opsieve.backends.instrumentation import Trial, Watch, current_watch, stage
from opsieve.backends.limits import PROFILES
from opsieve.backends.triton import device, is_interpreted, note_use
from opsieve.backends.triton.interpreter import Launch
from opsieve.backends.triton.ir import Module
from opsieve.errors import Unsupported

OLDEST = (3, 5)

_LEAST_TILE = 16  # shorter lengths are all tried anyway
_modules: dict[object, Module] = {}


def patch(triton: Any) -> None:
    from wrapt import wrap_function_wrapper

    wrap_function_wrapper(triton.JITFunction, "__init__", _defining)
    wrap_function_wrapper(triton.JITFunction, "run", _launching)
    triton.runtime.Autotuner.run = _run_one_config
    if is_interpreted():
        triton.runtime.driver.set_active(device.driver())
        triton.compiler.compile = _Interpreted
        warnings.filterwarnings("ignore", "TRITON_DEFAULT_FP_FUSION")  # nothing is fused here


def _watch() -> Watch:
    return current_watch() or Watch(Trial())


def _defining(wrapped: Callable[..., None], kernel: Any, args: Any, kwargs: Any) -> None:
    wrapped(*args, **kwargs)
    note_use(kernel.fn.__module__ or "")


def _launching(wrapped: Callable[..., Any], kernel: Any, args: Any, kwargs: Any) -> Any:
    import triton

    if is_interpreted() and tuple(map(int, triton.__version__.split(".")[:2])) < OLDEST:
        raise Unsupported(f"without a GPU, opsieve needs Triton {OLDEST[0]}.{OLDEST[1]} or newer")
    given, seen = dict(zip(kernel.arg_names, args, strict=False)) | kwargs, _watch().seen
    constants = [given.get(parameter.name, parameter.default) for parameter in kernel.params if parameter.is_constexpr]
    seen.accuracy = "cuda"
    seen.tiles.update(_tiles(constants))
    Watch.launches += 1
    return wrapped(*args, **kwargs)


def _tiles(sizes: Any) -> Iterator[int]:
    return (size for size in sizes if type(size) is int and size >= _LEAST_TILE and size.bit_count() == 1)


def _run_one_config(tuner: Any, *args: Any, **kwargs: Any) -> Any:
    """The trial picks it, so that each is tested. Timing would test only the one that is quickest here."""
    from triton.compiler.errors import CompileTimeAssertionFailure
    from triton.runtime.errors import OutOfResources, PTXASError

    watch, tuner.nargs = _watch(), dict(zip(tuner.arg_names, args, strict=False))
    configs = tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs
    tunes = watch.trial.tunes and len(configs) > 1
    watch.seen.tiles.update(size for config in configs for size in _tiles(config.kwargs.values()))
    watch.tunes |= len(configs) > 1
    if is_interpreted():  # where the number of warps or stages changes nothing
        configs = list({repr(config.kwargs): config for config in configs}.values())
    watch.configs = max(watch.configs, len(configs))
    for step in range(len(configs)):
        config = tuner.best_config = configs[(watch.trial.config + step) % len(configs)]
        try:
            result = _run_config(tuner, config, tunes, args, kwargs)
        except (OutOfResources, CompileTimeAssertionFailure, PTXASError):  # Triton passes over such a config too
            if step == len(configs) - 1:
                raise
        else:
            shown = config.kwargs if is_interpreted() else config.all_kwargs()
            choice = f"{tuner.base_fn.__name__} ran with {', '.join(f'{k}={x!r}' for k, x in shown.items())}"
            choice += ", and ran twice, as on the call that tunes it" * tunes
            watch.seen.choices.update([choice] * (len(configs) > 1 or tunes))
            return result
    return None


def _run_config(tuner: Any, config: Any, tunes: bool, args: Any, kwargs: Any) -> Any:
    """While it tunes, Triton runs a kernel more than once. Only `reset_to_zero` and `restore_value` undo that."""
    named, prepare = {**tuner.nargs, **kwargs, **config.all_kwargs()}, config.pre_hook or (lambda named: None)
    if tunes:
        prepare(named)
        tuner.pre_hook(named)
        tuner.fn.run(*args, **kwargs, **config.all_kwargs())
        tuner.post_hook(named, exception=None)
        tuner.pre_hook(named, reset_only=True)
    prepare(named)
    return tuner.fn.run(*args, **kwargs, **config.all_kwargs())


class _Interpreted:
    """Stands for a compiled kernel. Triton's own front end makes its IR, so it refuses what a GPU would."""

    function = packed_metadata = None
    n_regs, n_spills, n_max_threads = 32, 0, 1024  # some launchers size their grid by these

    def __init__(self, src: Any, target: Any = None, options: Any = None) -> None:
        self.name, self._signature = src.name, list(src.signature.values())
        self.metadata = SimpleNamespace(**{"num_warps": 4, **(options or {}), "shared": 1024})
        # Triton also compiles anew for each argument that 16 divides, which makes no difference here.
        key = src.fn, repr(self._signature), repr(src.constants), options and options["debug"]
        if key not in _modules:
            with stage("compile"):
                _modules[key] = Module(_ir(src, options or {}))
        self._module = _modules[key]

    def _init_handles(self) -> None:
        pass

    def launch_metadata(self, *_: object) -> None:
        pass

    def run(self, x: int, y: int, z: int, *rest: Any) -> None:
        self._launch((x, y, z), *rest[6:])  # after the stream, the function, its metadata and two hooks

    def __getitem__(self, grid: Sequence[int]) -> Callable[..., None]:
        return functools.partial(self._launch, (*grid, 1, 1)[:3])

    def _launch(self, grid: Sequence[int], *args: Any, stream: object = None) -> None:
        grid, watch = list(map(operator.index, grid)), _watch()
        if 0 not in grid:
            PROFILES["cuda"].check(self.name, grid, [32 * self.metadata.num_warps])
            watch.seen.tiles.update(_tiles(self._module.ranges))
            Launch(self._module, list(_flattened(self._signature, args)), grid, watch).run()


def _ir(src: Any, given: dict[str, Any]) -> str:
    """After the first passes, which inline calls and turn block pointers and descriptors into plain pointers."""
    from triton._C.libtriton import ir
    from triton.compiler import make_backend

    backend, context = make_backend(target := device.driver().get_current_target()), ir.context()
    options = backend.parse_options(given | {"sanitize_overflow": False})
    ir.load_dialects(context)
    backend.load_dialects(context)
    functions = backend.get_codegen_implementation(options)
    module = src.make_ir(target, options, functions, backend.get_module_map(), context)
    return str(backend.make_ttir(module, {}, options, target.arch).str())


def _flattened(types: Sequence[Any], args: Sequence[Any]) -> Iterator[Any]:
    """The arguments as the IR's function takes them."""
    for kind, arg in zip(types, args, strict=False):
        if isinstance(kind, tuple):
            yield from _flattened(kind, arg)
        elif kind.startswith("tensordesc"):
            rounding = [arg.round_f32_to_tf32] if hasattr(arg, "round_f32_to_tf32") else []  # older ones lack it
            yield from [arg.base, *arg.shape, *arg.strides, arg.padding == "nan", *rounding, *arg.shape, *arg.strides]
        elif kind != "constexpr":
            yield arg
