"""JAX under `jax.jit`, with its 64-bit dtypes turned on."""

from opsieve.backends.compilers.jax.conventions import CONVENTIONS
from opsieve.backends.compilers.program import Dialect
from opsieve.backends.compilers.route import Route
from opsieve.backends.contract import Calling, Constraints, Contract

OFFERED = {"exp": "jnp.exp"}
NEEDS = {"": {"jax": "jax"}}


def preload() -> None:
    from opsieve.backends.compilers.jax import ops, steps  # noqa: F401


def routes(variant: str) -> list[Route]:
    from opsieve.backends.compilers.jax import ops, steps

    contract = Contract(
        Constraints(contiguous=True, grad=None), called=Calling("jax", route="static shapes", has_narrow_integers=True)
    )
    return [
        Route(
            steps.start(),
            contract,
            Dialect(ops.__name__, OFFERED),
            [("compile", steps.jitted)],
            conventions=CONVENTIONS,
        )
    ]
