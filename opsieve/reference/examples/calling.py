"""Calls a reference or a kernel on a case's arguments. Reproducers carry a copy, so it imports nothing of opsieve."""

import functools
from typing import Any

import torch


def called(function: Any, args: dict[str, Any], plan: dict[str, Any], reference: Any = None) -> tuple[Any, ...]:
    """Gives the results, and then the arguments that are written in place.

    While it runs, a module has the case's parameters and buffers. So has `reference`, since a kernel may read them.
    """
    state = {path: args[name] for name, path in plan["state"].items()}
    keywords = {k: v for k, v in args.items() if k not in (*plan["positional"], *plan["state"], *plan["unsent"])}
    if "init" in plan["unsent"]:  # then the function is a class
        function = constructed(function, args["init"])
    modules = [each for each in (function, reference) if isinstance(each, torch.nn.Module)]
    swaps = [(holder, key, holder[key], given) for module in modules for holder, key, given in matched(module, state)]
    try:
        for holder, key, _, given in swaps:
            holder[key] = given
        result = function(*[args[name] for name in plan["positional"] if name in args], **keywords)
    finally:
        for holder, key, own, _ in swaps:
            holder[key] = own
    return (*flattened(result), *(args[name] for name in plan["written"] if args.get(name) is not None))


@functools.lru_cache(16)
def constructed(module: Any, init: tuple[Any, ...]) -> Any:
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return module(*init)


def places(module: Any) -> dict[str, tuple[dict[str, Any], str]]:
    """By path, where each parameter and buffer is held."""
    return {
        f"{prefix}.{key}".lstrip("."): (holder, key)
        for prefix, owner in module.named_modules()
        for holder in (owner._parameters, owner._buffers)
        for key, tensor in holder.items()
        if tensor is not None
    }


def matched(module: Any, state: dict[str, Any]) -> list[tuple[dict[str, Any], str, Any]]:
    """By path where the module has the same ones. Its other parameters take what is left, in order and by shape."""
    own, parameters = places(module), dict(module.named_parameters())
    left, given = {path: x for path, x in state.items() if path not in own}, dict[int, Any]()
    for path, (holder, key) in own.items():
        if path in state:
            given.setdefault(id(holder[key]), state[path])
        elif id(holder[key]) not in given and state:
            if other := next((other for other, x in left.items() if x.shape == holder[key].shape), None):
                given[id(holder[key])] = left.pop(other)
            elif path in parameters:
                raise NotImplementedError(f"the reference has no parameter to match {path}")
    return [(holder, key, given[id(holder[key])]) for holder, key in own.values() if id(holder[key]) in given]


def flattened(result: Any) -> list[Any]:
    if isinstance(result, dict | list | tuple):
        return [leaf for item in (result.values() if isinstance(result, dict) else result) for leaf in flattened(item)]
    return [] if result is None else [result]
