"""The built-in kernels, the launch API and the doctor, on a real driver."""

import numpy as np
import pytest

from opsieve import opencl
from opsieve.backends.opencl.ops import FUNCTIONS
from opsieve.backends.opencl.program import BuildError
from opsieve.errors import LaunchError
from opsieve.reference.op import CATALOGUE, IN_PLACE


def _assert_clean(here, *flags):
    run = here.run("fuzz", "--seed", 5, "--jobs", 1, *flags)
    assert (run.status, run.findings, run.report["unlisted_disputes"]) == (0, [], {})
    assert not any(op["unsupported"] for op in run.report["ops"].values())
    assert sum(op["passed"] for op in run.report["ops"].values()) > 0.98 * run.report["cases"]
    assert not here.corpus.exists() and not (here.folder / ".hypothesis").exists()


def _family(name):
    """An in-place op runs the kernel of its plain form, and a copy. test_chains.py runs each."""
    return [f"--op={op}" for op in sorted(CATALOGUE) if FUNCTIONS[op].__module__ == name] + ["--op=add_"]


each_family = pytest.mark.parametrize("family", sorted({FUNCTIONS[op].__module__ for op in CATALOGUE}))


def test_every_op_has_a_kernel():
    assert FUNCTIONS.keys() == {*CATALOGUE, *IN_PLACE}


@each_family
def test_kernels_give_no_finding(here, family):
    _assert_clean(here, *_family(family), "--cases", 60)


@pytest.mark.nightly
@each_family
def test_kernels_keep_to_tiny_limits(here, family):
    _assert_clean(here, *_family(family), "--cases", 100, "--limits", "tiny")


@pytest.mark.nightly
@each_family
def test_kernels_are_clean_under_the_sanitizer(here, family):
    _assert_clean(here, *_family(family), "--cases", 6, "--sanitize")


@pytest.fixture
def tiny_limits():
    opencl.use_limits("tiny")
    yield
    opencl.use_limits(None)


@pytest.fixture
def program(tmp_path):
    path = tmp_path / "scale.cl"
    source = """kernel void scale(global T *out, global const T *x, Layout layout, long count, float by) {
        long i = get_global_id(0);
        if (i < count) out[i] = x[locate(&layout, i)] * by;
    }"""
    path.write_bytes(source.replace("\n", "\r\n").encode("utf-8-sig"))
    return opencl.Program(path)


def test_launch_reads_views_and_leaves_poison_where_nothing_was_written(program):
    x = opencl.upload(np.arange(6, dtype=np.float32).reshape(2, 3)).permute((1, 0))
    out = opencl.empty((6,), np.float32)
    program.launch("scale", 1, 8, out, x, x.layout, 5, 2.0, T=x.dtype)
    assert out.numpy()[:5].tolist() == [0, 6, 2, 8, 4]
    assert out.numpy()[5] > 1e36


@pytest.mark.parametrize(
    ("groups", "lanes", "limit"),
    [((1, 16), 1, "groups along y"), ((1, 1, 2), 1, "groups along z"), (65_536, 1, "groups along x"), (1, 17, "lanes")],
)
def test_launch_past_a_limit_is_refused(program, tiny_limits, groups, lanes, limit):
    with pytest.raises(LaunchError) as raised:
        program.launch("scale", groups, lanes, T="float")
    assert raised.value.limit == limit


def test_grid_too_long_for_one_launch_is_split(tiny_limits):
    count = 65_536 * 16 + 3
    x = np.arange(count, dtype=np.int32)
    np.testing.assert_array_equal(FUNCTIONS["add"](opencl.upload(x), 1).numpy(), x + 1)


def test_build_error_names_the_users_line(tmp_path):
    (tmp_path / "broken.cl").write_text("kernel void k() {\n    oops = 1;\n}\n")
    with pytest.raises(BuildError, match=r"broken\.cl:2:.*oops"):
        opencl.Program(tmp_path / "broken.cl").launch("k", 1, 1)


def test_included_file_is_found_beside_the_program_and_named_in_errors(tmp_path):
    (tmp_path / "two words.h").write_text("#define SEVEN 7\n#ifdef BAD\noops;\n#endif\n")
    (tmp_path / "k.cl").write_text('#include "two words.h"\nkernel void k(global int *x) { *x = SEVEN; }')
    program, out = opencl.Program(tmp_path / "k.cl"), opencl.empty((), np.int32)
    program.launch("k", 1, 1, out)
    assert out.numpy() == 7
    with pytest.raises(BuildError, match=r"two_words\.h:3:"):
        program.launch("k", 1, 1, out, BAD=1)
    with pytest.raises(BuildError, match="no kernel 'j', only k"):
        program.launch("j", 1, 1, out)


def test_argument_of_the_wrong_width_is_explained(program):
    x = opencl.empty((1,), np.float32)
    with pytest.raises(TypeError, match="`count` of scale has the type long"):
        program.launch("scale", 1, 1, x, x, x.layout, np.int32(1), 2.0, T=x.dtype)


def test_arguments_come_by_name_and_numbers_take_the_declared_types(tmp_path):
    source = "kernel void k(global double *out, uchar a, int b, ulong c, double d) { *out = a + b + c + d; }"
    (tmp_path / "k.cl").write_text(source)
    program, out = opencl.Program(tmp_path / "k.cl"), opencl.empty((), np.float64)
    given = {"d": 0.1, "c": 2**40, "b": -3, "a": 200, "out": out, "unused": 1}
    program.launch("k", 1, 1, given)
    assert out.numpy() == 2**40 + 197 + 0.1
    with pytest.raises(TypeError, match="`a` of k has the type uchar, and does not take 256"):
        program.launch("k", 1, 1, given | {"a": 256})
    with pytest.raises(TypeError, match="k also takes a, b, c, d"):
        program.launch("k", 1, 1, {"out": out})


def test_doctor_reports_working_backends(here):
    run = here.run("doctor")
    assert run.status == 0 and f"works   opencl: {len(FUNCTIONS)} ops" in run.out and "works   torch" in run.out


def test_broken_driver_is_explained_with_the_fix(here):
    here.write("vendors/gone.icd", "/no/such/libdriver.so\n")
    env = {"OCL_ICD_VENDORS": str(here.folder / "vendors"), "POCL_DEVICES": "none"}
    doctor = here.run("doctor", env=env)
    assert doctor.status == 2
    assert "names /no/such/libdriver.so, which does not exist" in doctor.out and "pip install" in doctor.out
    assert here.run("fuzz", env=env).refused("no working OpenCL device", "opsieve doctor")


def test_variant_picks_a_device_by_name(here):
    assert here.run("fuzz", "--backend", "opencl:nosuch").refused("is not 'nosuch'")
    for name, shown in [("pocl:pthread", "on pthread"), ("oclgrind", "on Oclgrind")]:
        assert shown in here.run("fuzz", "--backend", f"opencl:{name}", "--op", "neg", "--cases", 1).out


def test_transposed_convolution_visits_only_the_taps_that_meet_its_input():
    """Visiting all would take hours."""
    weight = np.arange(2**20, dtype=np.float32).reshape(1, 1, -1)
    out = FUNCTIONS["conv_transpose1d"](opencl.upload(np.full((1, 1, 1), 2, np.float32)), opencl.upload(weight))
    assert np.array_equal(out.numpy(), 2 * weight)
