"""Where a result lies, and how the arguments lie afterwards, are part of the answer."""

import pytest

F32 = 'dtypes=["float32"]'
FAULTS = {
    "returns its input": (f'opsieve.implements("clone", arrays="torch", {F32})(lambda x: x)', "aliasing"),
    "returns a view where there is nothing to do": (
        f'opsieve.implements("flip", {F32})(lambda x, dims: np.flip(x, tuple(d for d in dims if x.ndim))[...])',
        "aliasing",
    ),
    "keeps a buffer for each shape": (
        f"""
        buffers = {{}}

        @opsieve.implements("neg", {F32})
        def neg(x):
            return np.negative(x, out=buffers.setdefault(x.shape, np.empty(x.shape, x.dtype)))
        """,
        "aliasing",
    ),
    "reshapes its argument": (
        f"""
        @opsieve.implements("neg", arrays="torch", {F32})
        def neg(x):
            y = -x
            x.unsqueeze_(0)
            return y
        """,
        "mutation",
    ),
}


@pytest.mark.nightly
@pytest.mark.parametrize("name", FAULTS)
def test_fault_is_found_replayed_and_reproduced(here, name):
    source, kind = FAULTS[name]
    kernel = here.backend(source)
    (finding,) = here.fuzz(kernel).findings
    assert finding["kind"] == kind and finding["elements"] <= 4
    assert here.run("replay", finding["case"], "--backend", kernel).status == 1
    script = here.run_repro(finding["case"], kernel)
    assert script.returncode == 1 and ("fresh memory" if kind == "aliasing" else "strides") in script.stderr


def test_view_passes_where_torch_gives_one_and_so_does_a_copy(here):
    source = f"""
        opsieve.implements("permute", arrays="torch", {F32})(torch.permute)
        opsieve.implements("unsqueeze", arrays="torch", {F32})(lambda x, dim: x.unsqueeze(dim).clone())
        opsieve.implements("clone", arrays="torch", {F32})(lambda x: x.clone())
    """
    assert here.fuzz(here.backend(source)).status == 0


@pytest.mark.parametrize(
    ("declared", "body", "kinds"),
    [
        ('["input"]', "a.copy_(a + b)", []),
        ("[]", "a.copy_(a + b)", ["aliasing", "mutation"]),
        ('["other"]', "a.copy_(a + b)", ["aliasing", "mutation"]),
        ('["input"]', "a.copy_(a - b)", ["value"]),
    ],
)
def test_overwrites_frees_only_the_named_argument(here, declared, body, kinds):
    source = f'opsieve.implements("add", arrays="torch", {F32}, broadcast=False, overwrites={declared})'
    run = here.fuzz(here.backend(f"{source}(lambda a, b: {body})"), "--minimize", "2s", cases=60)
    assert sorted({finding["kind"] for finding in run.findings} - {"crash"}) == kinds and run.status == bool(kinds)
