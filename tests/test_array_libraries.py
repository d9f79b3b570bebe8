"""An array library registers itself, and its kernels get only what it can do."""

import mlx.core as mx
import numpy as np
import pytest

import opsieve
from opsieve.backends.arrays import library
from opsieve.case import Call, Case, Tensor
from opsieve.case.dtypes import BFLOAT16
from opsieve.errors import UsageError
from opsieve.fuzz.generate.stream import Stream
from opsieve.fuzz.judge.judge import judge
from opsieve.reference.gradients.calls import with_backward
from tests.oracle.harness import backend_of, verdict_on
from tests.test_examples import WITHOUT_OPSIEVE

LIBRARY = """
    from opsieve.backends.arrays.numpy import NumpyArrays

    class Frozen(NumpyArrays):
        name = "frozen"
        has_strides = can_write = False
"""


def test_library_without_strides_gets_contiguous_arrays_and_still_shows_faults(here):
    kernel = """
    @opsieve.implements("neg", arrays="frozen", dtypes=["int32"])
    def neg(x):
        assert x.flags.c_contiguous
        return {}
    """
    assert here.fuzz(here.backend(LIBRARY + kernel.format("np.asarray(-x)"))).status == 0
    (finding,) = here.fuzz(here.backend(LIBRARY + kernel.format("np.asarray(-x - (x == 1))"))).findings
    assert finding["kind"] == "value"


def test_library_that_cannot_write_has_no_op_in_place(here):
    run = here.fuzz(here.backend(LIBRARY + '    opsieve.implements("neg_", arrays="frozen")(lambda x: x)'))
    assert run.refused("frozen")


SQUARES = {
    "jax": """
        import jax
        square = jax.custom_vjp(lambda x: x * x)
        square.defvjp(lambda x: (x * x, x), lambda x, dy: ({} * x * dy,))
    """,
    "mlx": """
        import mlx.core as mx
        square = mx.custom_function(lambda x: x * x)
        square.vjp(lambda x, dy, y: {} * x * dy)
    """,
}


@pytest.mark.slow
@pytest.mark.parametrize("arrays", [pytest.param("jax", marks=pytest.mark.nightly), "mlx"])
def test_gradient_is_the_librarys_own_and_its_reproducer_needs_no_opsieve(here, arrays):
    declared = f"""
        reference = lambda x: x * x
        opsieve.implements(reference, example=(torch.randn(3),), arrays="{arrays}", grad=True)(lambda x: square(x))
    """
    (finding,) = here.fuzz(
        kernel := here.backend(SQUARES[arrays].format(3) + declared), "--minimize", 2, cases=8
    ).findings
    assert "x.grad" in finding["message"] and finding["severity"] == "wrong"
    assert "expected a value in" in here.run_repro(finding["case"], kernel, WITHOUT_OPSIEVE).stderr
    assert (
        here.run("replay", finding["case"], "--backend", here.backend(SQUARES[arrays].format(2) + declared)).status == 0
    )


@pytest.mark.parametrize("error", [0, 1])
def test_indices_may_have_32_bits_and_must_still_be_right(error):
    backend = backend_of("argmax", lambda x: mx.argmax(x) + error, arrays="mlx", dtypes=["int32"])
    assert bool(verdict_on(backend, "argmax", np.int32([1, 5, 2])).failure) == error


def test_mlx_gets_every_layout_with_its_real_strides():
    arrays = library("mlx")
    for tensor in (Stream("clone", size="small").case(index).tensors[0] for index in range(300)):
        given = arrays.view(arrays.upload(tensor.storage.data), tensor)
        assert arrays.download(given).tobytes() == tensor.array.tobytes()
        if tensor.dtype != BFLOAT16 and tensor.size:
            strides = zip(tensor.shape, memoryview(given).strides, tensor.array.strides, strict=True)
            assert all(extent == 1 or got == wanted for extent, got, wanted in strides)


def test_dtype_that_the_library_lacks_is_refused():
    with pytest.raises(UsageError, match="arrays of mlx have no float8_e5m2"):
        opsieve.implements("clone", arrays="mlx", dtypes=["float8_e5m2"])


@pytest.mark.parametrize(
    ("tangent", "kind"),
    [(lambda x, dx: 2 * x * dx, None), (lambda x, dx: x * dx, "value"), (lambda x, dx: dx.sum(), "crash")],
)
def test_forward_mode_of_mlx_is_judged_too(tangent, kind):
    square = mx.custom_function(mx.square)
    square.jvp(tangent)
    x = Tensor.of(np.float32([1, 2]))
    call = with_backward(Call("pow", {"input": x, "exponent": 2}), ["input"], [Tensor.of(np.float32([3, 4]))])
    failure = judge(Case((call,)), backend_of("pow", lambda x, _: square(x), arrays="mlx", grad=True)).failure
    assert (failure and failure.kind) == kind and (not failure or "forward mode" in failure.message)


@pytest.mark.parametrize(
    ("said", "slope", "kind"), [("Not implemented", 2, None), ("Not implemented", 3, "value"), ("No axis", 2, "crash")]
)
def test_forward_mode_that_mlx_lacks_excuses_no_other_error_and_no_wrong_gradient(said, slope, kind):
    def tangent(x, dx):
        raise ValueError(f"[Primitive::jvp] {said}")

    square = mx.custom_function(mx.square)
    square.jvp(tangent)
    square.vjp(lambda x, dy, y: slope * x * dy)
    x = Tensor.of(np.float32([1, 2]))
    call = with_backward(Call("pow", {"input": x, "exponent": 2}), ["input"], [Tensor.of(np.float32([3, 4]))])
    verdict = judge(Case((call,)), backend_of("pow", lambda x, _: square(x), arrays="mlx", grad=True))
    assert verdict.failure.kind == kind if kind else verdict.outcome == "passed"
