"""torch.compile with Inductor. It takes tensors in any layout."""

from functools import partial

from opsieve.backends.compilers.route import Route
from opsieve.backends.contract import on_torch
from opsieve.reference.op import CATALOGUE
from opsieve.reference.ops import IN_PLACE

OFFERED = {*CATALOGUE, *IN_PLACE}
NEEDS: dict[str, dict[str, str]] = {"": {}, "cuda": {"triton": "triton"}, "mps": {}}

_DECLINES = r"^Unsupported\(|^UserError\(|GuardOnDataDependentSymNode"


def preload() -> None:
    from opsieve.backends.compilers.inductor import steps

    steps.warm_up()


def routes(variant: str) -> list[Route]:
    from opsieve.backends.compilers.inductor import steps
    from opsieve.backends.compilers.torch_ops import TORCH_IN_PLACE

    preload()
    steps.check_toolchain()
    return [
        Route(
            f"{steps.VERSION}, {variant or 'cpu'}",
            on_torch(variant, route=name, symbolic=symbolic),
            TORCH_IN_PLACE,
            [("compile", partial(steps.Compiled, symbolic=symbolic))],
            _DECLINES,
            fits=steps.Compiled.fits,
            lifts_floats=symbolic,
        )
        for name, symbolic in [("static shapes", False), ("symbolic shapes", True)]
    ]
