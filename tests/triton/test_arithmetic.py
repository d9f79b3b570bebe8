"""The interpreter computes what a GPU does. Each kernel is held against torch, or against PTX's rules."""

import math

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.tools.tensor_descriptor import TensorDescriptor

from opsieve.errors import Unsupported
from opsieve.torch import checked

INF, NAN = math.inf, math.nan
E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2


def mapped(function, *tensors, dtype=None):
    """Applies a Triton function to whole tensors, whose length is a power of two."""

    @triton.jit
    def kernel(out, tensors, F: tl.constexpr, N: tl.constexpr):
        at = tl.arange(0, N)
        if len(tensors) == 1:
            tl.store(out + at, F(tl.load(tensors[0] + at)))
        else:
            tl.store(out + at, F(tl.load(tensors[0] + at), tl.load(tensors[1] + at)))

    with checked():
        out = torch.empty(len(tensors[0]), dtype=dtype or tensors[0].dtype)
        kernel[(1,)](out, tensors, function, len(out))
    return out


def same(got, expected):
    torch.testing.assert_close(got.double(), torch.as_tensor(expected).double(), rtol=0, atol=0, equal_nan=True)


def random(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(math.prod(shape))).to(dtype)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bit_floats_round_to_nearest_at_each_step(dtype):
    @triton.jit
    def steps(a, b):
        return tl.where(a < b, a + b, -a * b)

    @triton.jit
    def itself(x):
        return x

    a, b = random(2, 256, dtype=dtype)
    same(mapped(steps, a, b), torch.where(a < b, a + b, -a * b))
    same(mapped(itself, random(256), dtype=dtype), random(256).to(dtype))


@pytest.mark.parametrize("dtype", [E4M3, E5M2])
def test_float8_casts_round_to_even_and_saturate(dtype):
    @triton.jit
    def widened(x):
        return x.to(tl.float32)

    every, most = torch.arange(256, dtype=torch.uint8).view(dtype), torch.finfo(dtype).max
    same(mapped(widened, every, dtype=torch.float32), every.float())
    between = (every.float() + every.float().roll(1)) / 2
    same(mapped(widened, between, dtype=dtype), between.clamp(-most, most).to(dtype))
    same(mapped(widened, torch.tensor([1e9, -INF, NAN, 0]), dtype=dtype), [most, -most, NAN, 0])


def test_cast_can_round_toward_zero():
    @triton.jit
    def cut(x):
        return x.to(tl.bfloat16, fp_downcast_rounding="rtz")

    same(mapped(cut, random(64)), (random(64).view(torch.int32) & -(2**16)).view(torch.float32))


def test_integers_wrap_divide_toward_zero_and_saturate_from_floats():
    @triton.jit
    def mixed(a, b):
        return (a * 65536).to(tl.int64) + a // b * 10 + a % b + (a.to(tl.uint32) >> 31) + tl.umulhi(b, b)

    @triton.jit
    def whole(x):
        return x.to(tl.int32)

    a, b = torch.tensor([[65536, -7], [1, 2]], dtype=torch.int32)
    same(mapped(mixed, a, b, dtype=torch.int64), [655360, -7 * 65536 - 30 - 1 + 1])
    assert mapped(whole, torch.tensor([-1.9, 1e20, -INF, NAN]), dtype=torch.int32).tolist() == [
        -1,
        2**31 - 1,
        -(2**31),
        0,
    ]


def test_nan_is_passed_over_only_where_triton_says_so():
    @triton.jit
    def both(a, b):
        return tl.maximum(a, b) + (a != b) + tl.clamp(a, -1, 1)

    @triton.jit
    def keeping(a, b):
        return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)

    a, b = torch.tensor([[NAN, 3], [2, 3]])
    same(mapped(both, a, b), [2 + 1 - 1, 3 + 0 + 1])
    same(mapped(keeping, a, b), [NAN, 3])


@pytest.mark.parametrize("name", ["rsqrt", "tanh", "erf", "erfc", "log1p", "expm1", "asinh", "lgamma", "ceil"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_libdevice(name, dtype):
    function = getattr(libdevice, name)

    @triton.jit
    def applied(x):
        return function(x)

    x = random(32, dtype=dtype).abs()
    torch.testing.assert_close(mapped(applied, x), getattr(torch, name)(x))


def test_exp_rounds_its_scaled_argument_as_on_a_gpu():
    @triton.jit
    def exp(x):
        return tl.exp(x)

    x = 80 + random(64)
    assert 8 * 2**-24 < (mapped(exp, x) / x.double().exp() - 1).abs().max() < 2 * 1.173 * 84 * 2**-24


@pytest.mark.parametrize(("precision", "kept"), [(None, 0), ("tf32", 0), ("ieee", 1), ("tf32x3", 1)])
def test_dot_cuts_float32_to_tf32_by_default(precision, kept):
    @triton.jit
    def kernel(a, b, PRECISION: tl.constexpr):
        at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
        tl.store(a + at, tl.dot(tl.load(a + at), tl.load(b + at), input_precision=PRECISION))

    a = torch.full((16, 16), 1 + 2**-10 + 2**-11)
    kernel[(1,)](a, torch.eye(16), precision)
    assert (a == 1 + 2**-10 + kept * 2**-11).all()


def test_reductions_and_scans_use_the_kernels_own_function():
    @triton.jit
    def compose(a, b, c, d):
        return a * c, b * c + d

    @triton.jit
    def larger(a, b):
        if a > b:  # noqa: SIM108
            most = a + 0
        else:
            most = b * 1
        return most

    @triton.jit
    def recurrence(a, b):
        _, forward = tl.associative_scan((a, b), 0, compose)
        return forward + tl.cumsum(b, 0, reverse=True) + tl.argmax(b, 0) + tl.reduce(b, 0, larger) + tl.sort(b)

    a, b = torch.tensor([[1.0, 2, -1, 3], [4, 9, 9, -2]])
    same(mapped(recurrence, a, b), torch.tensor([4, 17, -8, -26]) + torch.tensor([20, 16, 7, -2]) + 1 + 9 + b.sort()[0])


def test_operations_that_move_elements():
    @triton.jit
    def moved(x):
        even, odd = tl.split(x.reshape(4, 2))
        counts = tl.histogram(x, 8)
        return tl.join(odd, even).trans().reshape(8) + 10 * tl.flip(x, 0) + 100 * tl.gather(counts, x, 0)

    x = torch.tensor([0, 1, 1, 3, 4, 7, 7, 7], dtype=torch.int32)
    same(mapped(moved, x), torch.cat([x[1::2], x[::2]]) + 10 * x.flip(0) + 100 * x.bincount()[x])


def test_control_flow_and_scalar_arguments():
    @triton.jit
    def early(x, limit):
        if x > limit:
            return x * 0.5
        return x

    @triton.jit
    def kernel(out, n, step, big, flag):
        total = 0.0
        for i in range(n, 0, -2):
            total += early(i.to(tl.float32), 4) * step.to(tl.float64).to(tl.float32)
        while n > 1:
            n //= 2
            total += 100
        if flag and not n == 0:  # noqa: SIM201
            tl.store(out, total + (big >> 40))

    kernel[(1,)](out := torch.zeros(1), 7, 0.5, 2**50, True)
    assert out.item() == (3.5 + 2.5 + 3 + 1) * 0.5 + 200 + 1024


def test_atomics_of_one_block_take_turns():
    @triton.jit
    def kernel(counts, most, x, tickets):
        at = tl.arange(0, 8)
        tl.store(tickets + at, tl.atomic_add(counts + at % 2, 1, mask=at < 7), mask=at < 7)
        tl.atomic_max(most + at % 2, tl.load(x + at))

    counts, most, tickets = torch.zeros(2).int(), torch.full((2,), -INF), torch.zeros(8).int()
    kernel[(1,)](counts, most, x := -random(8).abs(), tickets)
    assert (counts.tolist(), tickets.tolist()) == ([4, 3], [0, 0, 1, 1, 2, 2, 3, 0])
    same(most, x.view(4, 2).amax(0))


def test_descriptors_and_tables_of_pointers():
    @triton.jit
    def kernel(described, table):
        out = tl.load(table).to(tl.pointer_type(tl.float32))
        tl.store(out + tl.arange(0, 4)[:, None] * 8 + tl.arange(0, 8)[None, :], described.load([1, 0]))

    with checked():
        x, out = random(3, 4), torch.empty(4, 8)
        kernel[(1,)](TensorDescriptor.from_tensor(x, [4, 8]), torch.tensor([out.data_ptr()]))
    same(out, torch.nn.functional.pad(x[1:], (0, 4, 0, 2)))


def test_what_it_cannot_run_is_unsupported_and_what_does_not_compile_is_an_error():
    @triton.jit
    def assembly(x):
        return tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)

    @triton.jit
    def changes_type(x):
        for _ in range(2):
            x = x.to(tl.float16)
        return x

    with pytest.raises(Unsupported, match=r"it lacks tt.elementwise_inline_asm \(test_arithmetic.py, line \d+: return"):
        mapped(assembly, random(4))
    with pytest.raises(triton.CompilationError):
        mapped(changes_type, random(4))
