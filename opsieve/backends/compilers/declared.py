"""`opsieve.compiler`: a user's own compiler, which gets whole programs."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar, Unpack

from opsieve.backends.compilers.route import Compiled, Route
from opsieve.backends.declaration import Declaration, contract_of
from opsieve.backends.kernel import collect
from opsieve.case.dtypes import RARE
from opsieve.errors import UsageError
from opsieve.reference.ops import BACKWARD, every_op, named

F = TypeVar("F", bound=Callable[..., Any])


def compiler(
    *, ops: Iterable[str] | None = None, writes: bool = False, **declared: Unpack[Declaration]
) -> Callable[[F], F]:
    """Marks `function(program, inputs)` in a backend file as a compiler, and returns it unchanged.

    `program` is a Python function of torch tensors that returns a tuple, and `inputs` are examples.
    The function returns another like `program`, which is then called on many inputs of those shapes.
    `ops` are those it takes: by default the forward ops, and with `writes` the in-place ops and `out=` too.
    """
    if declared.get("arrays", "torch") != "torch":
        raise UsageError("a compiler's programs take torch tensors")
    usual = [op for op in every_op() if op.is_built_in and op.name not in BACKWARD and (writes or not op.in_place_of)]
    usual = [op for op in usual if "dtypes" in declared or RARE.isdisjoint(op.dtypes)]
    chosen = usual if ops is None else [named(op) for op in ([ops] if isinstance(ops, str) else ops)]
    if not chosen:
        raise UsageError("ops is empty")
    if foreign := [op.name for op in chosen if not op.is_built_in]:
        raise UsageError(f"a compiler takes only built-in ops, not {foreign[0]}")
    plain: dict[bool, Declaration] = {True: {"arrays": "torch"}, False: {"arrays": "torch", "grad": False}}
    contracts = [contract_of(op, declared | plain[op.is_differentiable]) for op in chosen]
    contracts = [contract.taking(out="optionally" * writes).calling(route="static shapes") for contract in contracts]

    def declare(function: F) -> F:
        from opsieve.backends.compilers.torch_ops import TORCH_IN_PLACE

        first = contracts[0]
        route = Route(first.called.device or "cpu", first, TORCH_IN_PLACE, [("compile", function)], is_declared=True)
        collect(Compiled.of(op, route, contract) for op, contract in zip(chosen, contracts, strict=True))
        return function

    return declare
