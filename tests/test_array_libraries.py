"""An array library registers itself, and its kernels get only what it can do."""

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
