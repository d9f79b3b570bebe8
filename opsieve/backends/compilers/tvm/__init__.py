"""Apache TVM: on the CPU through LLVM, or with its GPU schedules for the variant's target."""

import sys
from functools import partial

from opsieve.backends.compilers.route import Route
from opsieve.backends.compilers.tvm.conventions import SAMPLING
from opsieve.backends.contract import Calling, Contract
from opsieve.backends.opencl.instrumentation import OpenCLInstrumentation
from opsieve.case import dtypes
from opsieve.reference.context import Rules
from opsieve.reference.op import CATALOGUE
from opsieve.reference.ops import BACKWARD

OFFERED = CATALOGUE.keys() - BACKWARD - {"scaled_mm"}  # it has only float8
_TVM = {"tvm": "apache-tvm"}
NEEDS = {"": _TVM, "opencl": _TVM, "webgpu": _TVM | {"wgpu": "wgpu"}, "cuda": _TVM}

_CONTRACTS = {
    "opencl": Contract().calling(instrumentation=OpenCLInstrumentation(), offloads=True),
    # WGSL may flush subnormals and assume that all values are finite: https://www.w3.org/TR/WGSL/#floating-point-evaluation
    "webgpu": Contract(computes=Rules("relaxed", flush=True), called=Calling(offloads=True)).taking(
        dtypes=frozenset({dtypes.FLOAT32, dtypes.FLOAT16, dtypes.INT32}),
        between=(-sys.float_info.max, sys.float_info.max),
        subnormals=False,
    ),
}
# Relax does not promise torch's float32 arithmetic for these floats, nor its logic for sums of bools.
_NOT_IN_RELAX = {dtypes.FLOAT16, dtypes.BFLOAT16, dtypes.BOOL}
# A Relax op that refuses its operands is not declined: the importer should have converted them.
_DECLINES = (
    r"Unsupported (function types|input dtype|(transposed )?convolution dimensionality)"
    r"|is not (yet )?supported|[Oo]nly supports?\b|supports only|Only a float mask"
)
# How TVM refuses 64-bit data where it narrows to 32 bits, as it always does for WebGPU.
_TOO_WIDE = r"The buffer .* has dtype \S*int64\. The function is|WebGPU: do not support"
# Worded as a refusal, but of what TVM's own schedule chose.
_OWN_DOING = r"blockIdx\.z is not supported"


def preload() -> None:
    from opsieve.backends.compilers import exporting
    from opsieve.backends.compilers.tvm import offload, relax_ops  # noqa: F401

    exporting.warm_up()


def routes(variant: str) -> list[Route]:
    from opsieve.backends.compilers import exporting
    from opsieve.backends.compilers.torch_ops import TORCH
    from opsieve.backends.compilers.tvm import offload, relax_ops, steps

    preload()
    build = partial(offload.build_for, kind=variant) if variant else partial(steps.build)
    device = steps.VERSION + _device(variant)
    declines = rf"\A(?!.*({_OWN_DOING}))(?s:.*?)({exporting.DECLINES}|{_DECLINES}|{_TOO_WIDE})"
    route = partial(Route, device, declines=declines, runs=variant != "cuda")
    contract = _CONTRACTS.get(variant, Contract()).taking(contiguous=True, unasked=frozenset())
    dtypes_in_relax = contract.takes.dtypes - _NOT_IN_RELAX
    in_relax = contract.taking(dtypes=dtypes_in_relax, absent=relax_ops.ABSENT, mixed_dtypes=False)
    exported = [
        route(
            contract.calling(route=name, symbolic=symbolic),
            TORCH,
            [("export", partial(exporting.export, symbolic=symbolic)), ("import", steps.to_relax), ("compile", build)],
            fits=exporting.fits,
        )
        for name, symbolic in [("static shapes", False), ("symbolic shapes", True)]
    ]
    direct = [
        route(
            in_relax.calling(route=f"Relax ops, {name}", symbolic=symbolic),
            relax_ops.dialect("int32" if narrow or variant == "webgpu" else "int64"),
            [("import", partial(relax_ops.trace, symbolic=symbolic)), ("compile", partial(build, narrow=narrow))],
            conventions=SAMPLING if variant in ("opencl", "webgpu") else (),
            fits=relax_ops.fits,
        )
        for name, symbolic, narrow in [
            ("static shapes", False, False),
            ("symbolic shapes", True, False),
            # Static extents are narrowed where they fit, and WebGPU's always are.
            *[("symbolic shapes, int32 extents", True, True)] * (variant != "webgpu"),
        ]
    ]
    return exported + direct


def _device(variant: str) -> str:
    """Opens it, so that a missing one stops the run and fails no case."""
    from opsieve.backends.compilers.tvm.webgpu import wgpu_device
    from opsieve.backends.opencl.devices import describe, queue

    if variant == "webgpu":
        return f" with {wgpu_device().adapter.summary}"
    return f" with {describe(queue().device)}" if variant == "opencl" else ""
