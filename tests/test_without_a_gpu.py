"""What opsieve does about a GPU, as far as that shows on a machine without one."""

import os
from dataclasses import replace

import pytest
import torch

from opsieve import opencl
from opsieve.backends.arrays.torch import TorchArrays
from opsieve.backends.kernel import Backend
from opsieve.cli import main
from opsieve.errors import LaunchError
from opsieve.fuzz.campaign.plan import Plan
from opsieve.fuzz.campaign.run import Campaign
from opsieve.fuzz.execute.forked import fork_server
from opsieve.fuzz.execute.in_process import InProcess
from tests.oracle.harness import backend_of, verdict_on


class OnAGpu(TorchArrays):
    """It says that its tensors are on a GPU, and keeps them on the CPU."""

    def __init__(self):
        super().__init__("cuda")

    def upload(self, flat):
        return torch.tensor(flat)

    def start(self):
        return "cuda:0"


def on_a_gpu(function):
    (kernel,) = backend_of("neg", function, arrays="torch", device="cpu", dtypes=["float32"]).kernels
    return Backend([replace(kernel, arrays=OnAGpu(), contract=kernel.contract.calling(device="cuda"))])


@pytest.fixture
def stream(monkeypatch):
    """Work that is done only once the device is waited for."""
    queued = []

    def synchronize(device):
        while queued:
            queued.pop()()

    monkeypatch.setattr(torch.accelerator, "synchronize", synchronize)
    return queued


def test_work_on_another_stream_and_a_late_error_belong_to_their_own_case(stream):
    def on_a_stream(x):
        out = torch.empty_like(x)
        stream.append(lambda: out.copy_(-x))
        return out

    assert verdict_on(on_a_gpu(on_a_stream), "neg", torch.ones(2)).outcome == "passed"
    failing_late = on_a_gpu(lambda x: stream.append(lambda: 1 / 0) or -x)
    assert "ZeroDivisionError" in verdict_on(failing_late, "neg", torch.ones(2)).failure.message


@pytest.mark.parametrize(
    ("error", "outcome"),
    [
        (torch.OutOfMemoryError("Tried to allocate 2 GiB"), "skipped"),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED"), "skipped"),
        (RuntimeError("CUDA error: an illegal memory access was encountered"), "failed"),
    ],
)
def test_device_that_is_out_of_memory_skips_the_case(error, outcome):
    def kernel(x):
        raise error

    assert verdict_on(on_a_gpu(kernel), "neg", torch.ones(2)).outcome == outcome
    assert verdict_on(backend_of("neg", kernel, arrays="torch"), "neg", torch.ones(2)).outcome == "failed"


@pytest.mark.parametrize(("is_default", "jobs"), [(True, 2), (False, 16)])
def test_few_workers_share_a_gpu_unless_more_are_asked_for(stream, tmp_path, is_default, jobs):
    backend = on_a_gpu(lambda x: -x)
    campaign = Campaign(Plan(["kernel"], tmp_path, 0, cases=2, jobs=16, has_default_jobs=is_default))
    campaign.run(lambda *args: InProcess(backend, *args))
    assert campaign.plan.jobs == jobs and campaign.report.total("passed") == 2


@pytest.mark.parametrize("has_gpu", [False, True])
def test_fork_server_neither_compiles_nor_asks_for_a_gpu_itself_where_there_is_one(monkeypatch, has_gpu):
    done = []
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: done.append("asked") or has_gpu)
    monkeypatch.setattr("opsieve.backends.compilers.inductor.preload", lambda: done.append("compiled"))
    monkeypatch.setattr(fork_server, "_obey", lambda control: control.close())
    with fork_server.socket.socket(fork_server.socket.AF_UNIX) as control:
        fork_server._branch(fork_server.COMPILERS.index("inductor"), os.dup(control.fileno()))
    assert done == ["compiled"] * (not has_gpu)


def test_backend_starts_with_tf32_and_16_bit_sums_off(here):
    source = """
        matmul = torch.backends.cuda.matmul
        assert not torch.backends.cudnn.allow_tf32 and not matmul.allow_tf32
        assert not matmul.allow_fp16_reduced_precision_reduction and not matmul.allow_bf16_reduced_precision_reduction
        opsieve.implements("neg", arrays="torch", dtypes=["float32"])(lambda x: -x)
    """
    assert here.fuzz(here.backend(source), cases=5).status == 0


def test_limits_of_cuda_cover_lanes_along_z_and_local_memory(tmp_path):
    source = tmp_path / "kernel.cl"
    source.write_text("""
        kernel void k(local int *a, global int *x) {
            local int b[4096];
            a[x[0]] = b[x[0]] = 0;
            barrier(CLK_LOCAL_MEM_FENCE);
            x[0] = a[x[0]] + b[x[0] + 1] * a[x[0]];
        }
    """)

    def launch(lanes, size):
        opencl.Program(source).launch(
            "k", 1, lanes, opencl.local(size, "uint8"), opencl.upload(torch.zeros(1).int().numpy())
        )

    opencl.use_limits("cuda")
    try:
        launch((1, 1, 64), 32 * 1024)
        with pytest.raises(LaunchError, match="128 lanes along z"):
            launch((1, 1, 128), 4)
        with pytest.raises(LaunchError, match="bytes of local memory"):
            launch(1, 33 * 1024)
    finally:
        opencl.use_limits(None)


def test_system_that_cannot_fork_is_refused_in_one_line(monkeypatch, capsys):
    monkeypatch.delattr(os, "fork")
    with pytest.raises(SystemExit, match="2"):
        main()
    assert capsys.readouterr().err.count("\n") == 1
