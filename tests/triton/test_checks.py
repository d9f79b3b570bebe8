"""Stray accesses, races and the limits of a launch. Beside each fault is a kernel like it that is right."""

import pytest
import torch
import triton
import triton.language as tl

from opsieve.backends.instrumentation import POISONS
from opsieve.errors import LaunchError, TooLarge, Unsupported
from opsieve.torch import DeviceFault, checked
from tests.oracle.harness import backend_of, verdict_on


def fault_of(kernel, grid, *args, **conditions):
    try:
        with checked(**conditions):
            kernel[grid](*args)
    except DeviceFault as fault:
        return f"{fault.kind}: {fault}"
    return ""


@pytest.mark.parametrize("access", ["load", "store", "atomic"])
@pytest.mark.parametrize(("offset", "said"), [(3, ""), (4, "4"), (-1, "-1"), (2**31 - 1, "2,147,483,647")])
def test_access_is_checked_against_its_own_tensor_though_another_lies_there(access, offset, said):
    @triton.jit
    def kernel(x, y, offset, ACCESS: tl.constexpr):
        if ACCESS == "load":
            tl.store(y, tl.load(x + offset))
        elif ACCESS == "store":
            tl.store(x + offset, 1)
        else:
            tl.atomic_add(x + offset, 1)

    whole = torch.zeros(12)
    fault = fault_of(kernel, (1,), whole[4:8], whole[8:], offset, access)
    if said:
        head, line = fault.splitlines()
        assert head == f"memory: in program 0 of kernel: stray {access} at element {said} of x, which has 4"
        assert line.startswith("test_checks.py, line") and f"tl.{access}" in line and not whole[:8].any()
    assert bool(fault) == bool(said)


def test_offset_wraps_at_32_bits_and_shows_even_in_a_grid_that_is_too_large_to_run():
    @triton.jit
    def kernel(x, stride, KIND: tl.constexpr):
        tl.store(x + tl.program_id(0).to(KIND) * stride, 1)

    x = torch.empty(2**31 + 1, dtype=torch.int8)  # no page of it is touched but those written
    assert "at element -2,147,483,648 of x" in fault_of(kernel, (2**21 + 1,), x, 1024, tl.int32)
    with pytest.raises(TooLarge):
        fault_of(kernel, (2**21 + 1,), x, 1024, tl.int64)


def test_stray_access_is_not_lost_when_the_rest_cannot_be_run():
    @triton.jit
    def kernel(x):
        tl.store(x, tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [tl.load(x + 1)], tl.float32, True, 1))

    assert "stray load" in fault_of(kernel, (1,), torch.zeros(1))


def test_cast_pointer_must_be_aligned():
    @triton.jit
    def kernel(x, at):
        tl.store((x + at).to(tl.pointer_type(tl.int32)), 0)

    x = torch.zeros(9, dtype=torch.int8)
    assert not fault_of(kernel, (1,), x, 4) and "misaligned" in fault_of(kernel, (1,), x, 2)
    assert "at element 8" in fault_of(kernel, (1,), x, 8)


@pytest.mark.parametrize("poison", POISONS)
def test_masked_lanes_hold_poison_unless_given_another_value(poison):
    @triton.jit
    def kernel(x, out):
        at = tl.arange(0, 2)
        tl.store(out + at, tl.load(x + at, mask=at < 1))
        tl.store(out + 2, tl.load(x + 1, mask=False, other=0))

    assert not fault_of(kernel, (1,), torch.ones(1).byte(), out := torch.ones(3).byte(), poison=poison)
    assert out.tolist() == [1, poison, 0]


@pytest.mark.parametrize(
    ("first", "second", "is_race"),
    [
        ("load", "load", False),
        ("store 1", "store 1", False),
        ("store 1", "store 1, then load", False),
        ("load", "store 0", False),
        ("add", "add", False),
        ("store 1", "store 2", True),
        ("store 0", "store 1", True),
        ("store 1", "load", True),
        ("load", "store 1", True),
        ("store 0", "add", True),
        ("add", "load", True),
        ("add", "store 2", True),
        ("store 1", "store high byte", True),
        ("store low byte", "store high byte", False),
    ],
)
def test_two_programs_race_if_one_gives_an_address_another_value(first, second, is_race):
    @triton.jit
    def touch(x, out, HOW: tl.constexpr):
        if HOW == "add":
            tl.atomic_add(x, 1)
        elif HOW == "store low byte" or HOW == "store high byte":
            tl.store(x.to(tl.pointer_type(tl.int8)) + 3 * (HOW == "store high byte"), 1)
        elif HOW != "load":
            tl.store(x, 0 if HOW == "store 0" else 2 if HOW == "store 2" else 1)
        if HOW == "load" or HOW == "store 1, then load":
            tl.store(out, tl.load(x))

    @triton.jit
    def kernel(x, alias, out, FIRST: tl.constexpr, SECOND: tl.constexpr):
        if tl.program_id(1) == 0:
            touch(x + 1, out, FIRST)
        else:
            touch(alias, out + 1, SECOND)

    x = torch.zeros(2).int()
    fault = fault_of(kernel, (1, 2), x, x[1:], torch.zeros(2).int(), first, second)
    assert fault.startswith("race: in program (0, 1) of kernel: race with program (0, 0)") if is_race else not fault


@pytest.mark.parametrize(
    ("locks", "semantics", "releases", "said"),
    [
        (1, "acq_rel", True, ""),
        (2, "acq_rel", True, "race with"),
        (1, "relaxed", True, "race with"),
        (1, "acq_rel", False, "deadlock"),
    ],
)
def test_lock_orders_only_the_programs_that_share_it(locks, semantics, releases, said):
    @triton.jit
    def kernel(total, lock, LOCKS: tl.constexpr, SEMANTICS: tl.constexpr, RELEASES: tl.constexpr):
        lock += tl.program_id(0) % LOCKS
        while tl.atomic_cas(lock, 0, 1, sem=SEMANTICS) == 1:
            pass
        tl.store(total, tl.load(total) + 1)
        if RELEASES:
            tl.atomic_xchg(lock, 0, sem=SEMANTICS)

    fault = fault_of(kernel, (4,), total := torch.zeros(1), torch.zeros(2).int(), locks, semantics, releases)
    assert said in fault if said else not fault and total.item() == 4


def test_last_program_may_add_up_what_the_others_stored_before_they_counted_themselves():
    @triton.jit
    def kernel(parts, count, out, EARLY: tl.constexpr):
        if EARLY:
            ticket = tl.atomic_add(count, 1)
        tl.store(parts + tl.program_id(0), 1)
        if not EARLY:
            ticket = tl.atomic_add(count, 1)
        if ticket == 3:
            tl.store(out, tl.sum(tl.load(parts + tl.arange(0, 4))))

    faults = [fault_of(kernel, (4,), torch.zeros(4), torch.zeros(1).int(), torch.zeros(1), x) for x in (False, True)]
    assert not faults[0] and faults[1].startswith("race")


def test_waiting_for_a_later_program_is_unsupported():
    @triton.jit
    def kernel(arrived):
        tl.atomic_add(arrived, 1)
        while tl.load(arrived, volatile=True) < tl.num_programs(0):
            pass

    with pytest.raises(Unsupported, match="waits for one that runs after it"):
        fault_of(kernel, (3,), torch.zeros(1).int())


def test_grid_is_held_to_the_limits_of_cuda():
    @triton.jit
    def kernel(x):
        pass

    kernel[(0, 65_536)](torch.zeros(1))
    with pytest.raises(LaunchError, match="65,536 groups along y"):
        kernel[(1, 65_536)](torch.zeros(1))


def test_autotuner_takes_each_config_that_compiles_and_runs_it_twice_when_it_tunes():
    configs = [triton.Config({"N": n}, num_warps=warps) for n in (1, 2, 3) for warps in (2, 4)]

    def totals(**hooks):
        @triton.autotune(configs, [], **hooks)
        @triton.jit
        def kernel(x, N: tl.constexpr):
            tl.static_assert(N != 2)
            tl.atomic_add(x, N)

        for tunes, config in (False, 0), (False, 1), (False, 2), (False, 3), (True, 0):
            x = torch.zeros(1)
            assert not fault_of(kernel, (1,), x, config=config, tunes=tunes)
            yield x.item()

    assert list(totals()) == [1, 3, 3, 1, 2]
    assert list(totals(reset_to_zero=["x"])) == list(totals(restore_value=["x"])) == [1, 3, 3, 1, 1]


def test_library_may_ask_for_the_device_before_it_defines_a_kernel():
    with checked():
        assert triton.runtime.driver.active.get_current_target().backend == "cuda"
        assert torch.cuda.get_device_capability(0) == (8, 9)


def test_launch_code_that_is_written_for_cuda_runs():
    with checked():

        @triton.jit
        def kernel(x, N: tl.constexpr):
            tl.store(x + tl.program_id(0), N)

        x = torch.zeros(3, device="cuda:0").cuda().to("cuda")
        with torch.cuda.device(x.device):
            compiled = kernel.warmup(x, N=5, grid=(1,))
            compiled[(min(torch.cuda.get_device_properties(0).multi_processor_count, 3), 1, 1)](x, 5)
        assert x.is_cuda and x.device == triton.runtime.driver.active.get_active_torch_device()
        assert torch.cuda.is_available() and x.tolist() == [5, 5, 5]
    with checked(imitates_cuda=False):
        assert not x.is_cuda and not torch.cuda.is_available()


@pytest.mark.parametrize(
    "use", [lambda: torch.cuda.Stream(), lambda: torch.cuda.Event(), lambda: torch.Generator("cuda")]
)
def test_launch_code_that_needs_more_of_cuda_is_unsupported(use):
    @triton.jit
    def kernel(x):
        pass

    for device, outcome in ("auto", "unsupported"), ("cpu", "failed"):
        backend = backend_of("neg", lambda x: use() and -x, arrays="torch", device=device)
        assert verdict_on(backend, "neg", torch.ones(1)).outcome == outcome


@pytest.mark.parametrize(("index", "slip", "kind"), [([1, 1], 0, None), ([1, 1], 9, "memory"), ([0, 1], -1, "race")])
def test_stores_may_race_only_where_any_write_may_win(index, slip, kind):
    @triton.jit
    def kernel(out, index, src, slip):
        i = tl.program_id(0)
        tl.store(out + tl.load(index + i), tl.load(src + i))
        if slip:
            tl.store(out + tl.load(index + i) + i * slip, tl.load(src + i))

    def scatter(input, dim, index, src):
        kernel[(len(index),)](out := input.clone(), index, src, slip)
        return out

    arguments = torch.zeros(2), 0, torch.tensor(index), torch.tensor([1.0, 2.0])
    failure = verdict_on(backend_of("scatter", scatter, arrays="torch"), "scatter", *arguments).failure
    assert (failure and failure.kind) == kind


@pytest.mark.parametrize(("how", "kind"), [("copies", None), ("doubles", "value"), ("reads first", "race")])
def test_repeated_index_excuses_neither_a_value_that_nobody_wrote_nor_a_race_with_a_load(how, kind):
    @triton.jit
    def kernel(out, src, HOW: tl.constexpr):
        value = tl.load(src + tl.program_id(0))
        if HOW == "reads first":
            value += 0 * tl.load(out)
        tl.store(out, value * 2 if HOW == "doubles" else value)

    def scatter(input, dim, index, src):
        kernel[(2,)](out := input.clone(), src, how)
        return out

    arguments = torch.zeros(2), 0, torch.tensor([0, 0]), torch.tensor([1.0, 3.0])
    failure = verdict_on(backend_of("scatter", scatter, arrays="torch"), "scatter", *arguments).failure
    assert (failure and failure.kind) == kind


@pytest.mark.parametrize(("index", "outcome"), [([0, 0], "skipped"), ([0, 1], "failed")])
def test_launch_too_long_to_finish_is_blamed_only_for_a_race_that_is_not_allowed(index, outcome):
    @triton.jit
    def kernel(out, src):
        tl.store(out, tl.load(src + tl.program_id(0)) + 1)
        if tl.program_id(0) == 1:
            for _ in range(10**9):
                tl.store(out, 5.0)

    def scatter(input, dim, index, src):
        kernel[(2,)](out := input.clone(), src)
        return out

    arguments = torch.zeros(2), 0, torch.tensor(index), torch.tensor([1.0, 3.0])
    verdict = verdict_on(backend_of("scatter", scatter, arrays="torch"), "scatter", *arguments)
    assert verdict.outcome == outcome and (not verdict.failure or verdict.failure.kind == "race")


@pytest.mark.parametrize(("how", "kind"), [("plain", None), ("shared cell", "race"), ("counter", "race")])
def test_repeated_index_hides_no_race_elsewhere(how, kind):
    @triton.jit
    def kernel(out, src, scratch, HOW: tl.constexpr):
        value = tl.load(src + tl.program_id(0))
        if HOW == "shared cell":
            tl.store(scratch, value)
            tl.debug_barrier()
            value = tl.load(scratch)
        tl.store(out, value)
        if HOW == "counter":
            tl.store(scratch, tl.load(scratch) + 1)

    def scatter(input, dim, index, src):
        kernel[(2,)](out := input.clone(), src, torch.zeros(1), how)
        return out

    arguments = torch.zeros(2), 0, torch.tensor([0, 0]), torch.tensor([1.0, 3.0])
    failure = verdict_on(backend_of("scatter", scatter, arrays="torch"), "scatter", *arguments).failure
    assert (failure and failure.kind) == kind


@pytest.mark.parametrize(
    ("stride", "step", "is_stray"), [(0, 2, False), (0, 3, True), (0, -1, True), (1, 1, False), (1, 2, True)]
)
def test_view_with_a_zeroed_stride_reaches_as_far_as_the_tensor_that_it_was_made_of(stride, step, is_stray):
    with checked():

        @triton.jit
        def kernel(x, out, step):
            tl.store(out, tl.load(x + step))

    whole = torch.zeros(6)
    try:
        with checked():
            kernel[(1,)](whole[1:4].as_strided((2,), (stride,)), torch.zeros(1), step)
    except DeviceFault:
        assert is_stray
    else:
        assert not is_stray
