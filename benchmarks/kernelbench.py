"""Runs KernelBench's problems against themselves, their float64 twins and generic mutants.

Run from the repository root: python -m benchmarks.kernelbench FOLDER_OR_FILE...
"""

import argparse
import ast
import contextlib
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from opsieve.backends.arrays import library
from opsieve.backends.buffers import DeviceBuffers
from opsieve.backends.declaration import contract_of
from opsieve.backends.kernel import Kernel, register
from opsieve.case import Array, Call
from opsieve.errors import TooLarge, UsageError
from opsieve.fuzz.generate.stream import Stream
from opsieve.fuzz.judge.compare import compare
from opsieve.reference.examples.calling import places
from opsieve.reference.examples.kernelbench import problem_op
from opsieve.reference.oracle import Oracle

RIGHT = ("itself", "float64 twin")
TOLERANCE = 1e-4  # KernelBench's own, for float32
MOST_ELEMENTS = 2**17  # of the inputs to KernelBench's own check, since the stated sizes are too large to run here


def model_of(tree: ast.Module) -> Any:
    exec(compile(tree, "problem", "exec"), scope := {"__name__": "problem"})
    return scope["Model"]


def wrapped(model: Any, around: Callable[..., Any]) -> Any:
    def forward(self: Any, *inputs: Any) -> Any:
        return around(self, lambda *given: model.forward(self, *given), *inputs)

    return type("ModelNew", (model,), {"forward": forward})


def in_float64(module: Any, forward: Any, *inputs: torch.Tensor) -> torch.Tensor:
    for holder, key in places(module).values():
        holder[key] = holder[key].double() if holder[key].is_floating_point() else holder[key]
    result = forward(*(x.double() if torch.is_tensor(x) and x.is_floating_point() else x for x in inputs))
    return result.float() if result.is_floating_point() else result


def without_last(module: Any, forward: Any, first: torch.Tensor, *rest: Any) -> torch.Tensor:
    (first := first.clone()).view(-1)[-1] = 0
    return forward(first, *rest)


def without_a_step(source: str) -> Iterator[Any]:
    """Each leaves out one statement of the form `x = f(x)`, from the middle outwards."""
    for turn in range(99):
        tree = ast.parse(source)
        forward = next(node for node in ast.walk(tree) if getattr(node, "name", "") == "forward")
        steps = [
            node
            for node in forward.body
            if isinstance(node, ast.Assign)
            and any(getattr(part, "id", 0) == getattr(node.targets[0], "id", 1) for part in ast.walk(node.value))
        ]
        if turn >= len(steps):
            return
        forward.body.remove(sorted(steps, key=lambda node: abs(steps.index(node) - len(steps) / 2))[turn])
        yield model_of(tree)


def is_close(got: list[Array] | None, right: list[Array], tolerance: float) -> bool:
    pairs = list(zip(got or (), right, strict=False))
    return bool(pairs) and all(a.shape == b.shape and np.allclose(a, b, tolerance, tolerance, True) for a, b in pairs)


def measure(path: Path, cases: int, seed: int) -> Counter[str]:
    source = path.read_text("utf-8")
    op, model = register(problem_op(source, path.stem, {})), model_of(ast.parse(source))
    contract, problem = contract_of(op, {"contiguous": True}), op.traced.families[0]

    def run(solution: Any, call: Call) -> list[Array] | None:
        with contextlib.suppress(Exception):
            return Kernel(op, solution, library("torch"), contract).run([call], DeviceBuffers(library("torch")))

    def inputs_at(count: int) -> Call:
        return Call(op.name, problem.own_call(problem.at(dict.fromkeys(problem.steps, count))))

    usual = inputs_at(1)
    for count in (2, 3, 4, 6, 8, 12, 16, 32, 64, 128, 256) if problem.steps else ():
        if problem.elements(problem.at(dict.fromkeys(problem.steps, count))) > MOST_ELEMENTS:
            break
        usual = inputs_at(count)
    own = run(model, usual)
    stepless = (each for each in without_a_step(source) if (got := run(each, usual)) and got[0].shape == own[0].shape)
    solutions = {
        "itself": model,
        "float64 twin": wrapped(model, in_float64),
        "last element dropped": wrapped(model, without_last),
        "a step left out": next(stepless, None),
        "zeros returned": wrapped(model, lambda module, forward, *inputs: torch.zeros_like(forward(*inputs))),
        "a sign assumed": wrapped(model, lambda module, forward, first, *rest: forward(first.abs(), *rest)),
    }
    left, found = {name: each for name, each in solutions.items() if each}, Counter(problems=1)
    for name in left.keys() - {*RIGHT}:
        found[f"{name}: by KernelBench"] = found[f"{name}: changes"] = not is_close(
            run(left[name], usual), own, TOLERANCE
        )
    stream = Stream(op.name, [contract], seed=seed)
    for index in range(cases):
        with contextlib.suppress(TooLarge):
            oracle = Oracle(call := stream.case(index).calls[0])
            found.update(elements=sum(value.size for value in oracle.values), unjudged=oracle.unjudged())
            for name, solution in list(left.items()):
                got = run(solution, call)
                is_plain = all(abs(tensor.array.astype(float)).max(initial=0) < 100 for tensor in call.tensors)
                found[f"{name}: changes"] |= is_plain and not is_close(got, oracle.values, 1e-2)
                if failure := "it raised" if got is None else compare(oracle, got):
                    found[f"{name}: changes"] = found[f"{name}: by opsieve"] = 1
                    if name in RIGHT:
                        print(f"  {name} is blamed in case {index}: {getattr(failure, 'message', failure)}")
                    del left[name]
    missed = [name for name in left if name not in RIGHT and found[f"{name}: changes"]]
    print(
        f"{path.stem}: {found['unjudged'] / found['elements']:.0%} unjudged",
        *(f"; missed {name}" for name in missed),
        sep="",
    )
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--cases", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    options, total = parser.parse_args(), Counter[str]()
    torch.set_num_threads(1)
    np.seterr(all="ignore")
    warnings.simplefilter("ignore")
    paths = [each for path in options.paths for each in (sorted(path.glob("*.py")) if path.is_dir() else [path])]
    for path in paths:
        try:
            total.update(measure(path, options.cases, options.seed))
        except UsageError as error:
            print(error)
    unjudged = total["unjudged"] / max(total["elements"], 1)
    print(f"\n{total['problems']} of {len(paths)} run, with {unjudged:.1%} unjudged")
    for name in RIGHT:
        print(f"{name}: blamed in {total[f'{name}: by opsieve']}")
    for name in sorted({key.partition(":")[0] for key in total if key.endswith("by KernelBench")}):
        print(
            name,
            *(f"{what} {total[f'{name}: {what}']}" for what in ("changes", "by opsieve", "by KernelBench")),
            sep=" | ",
        )


if __name__ == "__main__":
    main()
