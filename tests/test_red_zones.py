"""Any kernel on torch tensors gets poison in new tensors, and red zones around those and its inputs."""

import ctypes

import pytest
import torch

from opsieve.backends.instrumentation import POISON
from opsieve.torch import DeviceFault, checked
from tests.oracle.harness import backend_of, verdict_on

X = torch.tensor([-1.0, 2.0])


def verdict(kernel):
    return verdict_on(backend_of("relu", kernel, arrays="torch"), "relu", X)


@pytest.mark.parametrize(
    "allocate",
    [
        lambda x: torch.empty(2),
        torch.empty_like,
        lambda x: x.new_empty(2),
        lambda x: torch.empty_strided((2,), (1,)),
        torch.inference_mode()(torch.empty_like),
        lambda x: torch.ops.aten.empty_like(x),
    ],
)
def test_element_that_should_be_zero_and_is_not_written_shows(allocate):
    @torch.inference_mode()
    def kernel(x):
        (out := allocate(x))[1] = x[1]
        return out

    assert "the poison in memory that nobody wrote" in verdict(kernel).failure.message


@pytest.mark.parametrize("of_input", [False, True])
@pytest.mark.parametrize(
    ("at", "said"), [(8, "just past the end"), (-4, "just before the start"), (20, "12 bytes past")]
)
def test_stray_write_is_a_finding_though_the_answer_is_right(of_input, at, said):
    def kernel(x):
        out = torch.empty_like(x).copy_(x.relu())
        ctypes.memset((x if of_input else out).data_ptr() + at, 0, 4)
        return out

    failure = verdict(kernel).failure
    assert failure.kind == "memory" and said in failure.message and ("an input" in failure.message) == of_input


def test_kernel_may_still_resize_a_tensor_and_then_gets_poison_alone():
    assert verdict(lambda x: torch.empty(1).resize_(2).copy_(x.relu())).outcome == "passed"
    assert verdict(lambda x: torch.empty(1).resize_(2)[:1].expand(2).clone()).failure.kind == "value"


def test_tensors_keep_their_layout_and_alignment_and_torch_is_left_as_it_was():
    with pytest.raises(DeviceFault), checked():
        x = torch.empty(2, 3, 4, 5, dtype=torch.uint8, memory_format=torch.channels_last)
        assert (x.stride(), x.storage_offset(), x.data_ptr() % 64) == ((60, 1, 15, 3), 0, 0) and (x == POISON).all()
        ctypes.memset(x.data_ptr() - 1, 0, 1)
    assert torch.empty(1).untyped_storage().resizable()


@pytest.mark.slow
def test_compiled_kernel_is_still_compiled():
    graphs = []
    compiled = torch.compile(lambda x: torch.zeros_like(x).maximum(x), backend=lambda g, _: graphs.append(g) or g)
    assert verdict(compiled).outcome == "passed" and len(graphs) == 1
