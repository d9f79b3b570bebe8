"""The minimizer, mostly on predicates alone."""

import numpy as np

import opsieve
from opsieve.case import dtypes
from opsieve.fuzz.generate.stream import Stream
from opsieve.fuzz.minimize.reduce import reduce
from opsieve.fuzz.minimize.search import Search
from opsieve.fuzz.minimize.shrink import shrink
from opsieve.fuzz.triage.features import of_case


def _reduced(case, fails):
    search = Search(case, lambda candidate: fails(candidate.calls[0].args), of_case)
    reduce(search)
    return search.best.calls[0].args


def test_hypothesis_shrinks_a_case_from_the_fast_driver():
    stream = Stream("add", seed=3)
    index = next(i for i in range(999) if (case := stream.case(i)).tensors[0].ndim == 5 and case.elements > 100)
    search = Search(stream.case(index), lambda case: case.tensors[0].ndim >= 3, of_case)
    stream.draw(draws := stream.draws(index))
    shrink(search, stream.draw, draws.record)
    assert search.best.tensors[0].shape == (1, 1, 1)


def test_size_is_bisected_to_the_first_that_fails():
    case = opsieve.Case.from_call("cumsum", np.arange(3 * 5000).reshape(3, 5000).astype(np.float16), -1)
    args = _reduced(case, lambda args: args["input"].shape[args["dim"]] >= 1234)
    assert (args["input"].shape, args["input"].dtype, args["dim"]) == ((1234,), dtypes.FLOAT32, 0)


def test_axes_that_must_agree_are_cut_together():
    case = opsieve.Case.from_call("matmul", np.ones((4, 9, 9)), np.ones((9, 9)))
    args = _reduced(case, lambda args: args["input"].shape[-1] > 2)
    assert (args["input"].shape, args["other"].shape) == ((3,), (3,))


def test_distant_values_that_are_needed_survive():
    x = np.linspace(1, 2, 500)
    x[[31, 460]] = np.nan, -np.inf

    def fails(args):
        return np.isnan(args["input"].array).any() and np.isinf(args["input"].array).any()

    args = _reduced(opsieve.Case.from_call("topk", x, 400, largest=False), fails)
    assert repr(args["input"].array.tolist()) == "[nan, inf]" and "largest" not in args


def test_layout_that_is_needed_survives():
    case = opsieve.Case.from_call("exp", np.ones((6, 5, 4)).transpose(2, 0, 1)[1:, ::2])

    def fails(args):
        strides = [s for n, s in zip(args["input"].shape, args["input"].strides, strict=True) if n > 1]
        return strides != sorted(strides, reverse=True)

    tensor = _reduced(case, fails)["input"]
    assert (tensor.shape, tensor.strides, tensor.offset, tensor.storage.size) == ((2, 2), (1, 2), 0, 4)


def test_shape_argument_follows_the_cut():
    case = opsieve.Case.from_call("layer_norm", np.ones((3, 5, 70)), (5, 70), np.ones((5, 70)))
    args = _reduced(case, lambda args: "weight" in args and args["input"].shape[-1] > 32)
    assert (args["input"].shape, args["normalized_shape"], args["weight"].shape) == ((33,), (33,), (33,))


def test_index_follows_its_row_as_the_table_is_cut():
    table = np.zeros((442, 1), np.float32)
    table[441] = 1

    def fails(args):
        index, rows = args["input"].array, args["weight"].array
        return (rows[index] != rows[index % 256]).any()

    assert _reduced(opsieve.Case.from_call("embedding", np.array([441]), table), fails)["weight"].shape == (257, 1)


def test_size_that_only_the_values_at_hand_need_is_lost():
    def fails(args):
        x = args["input"].array.ravel()
        return x.dtype == np.float16 and x.size and np.cumsum(x)[-1] != np.float16(x.sum(dtype=np.float64))

    assert _reduced(opsieve.Case.from_call("sum", np.full(100, 41, np.float16)), fails)["input"].size <= 8


def test_one_bad_value_in_the_middle_of_a_long_row_is_cut_out_at_once(here):
    x = np.arange(50_000, dtype=np.int32)
    opsieve.Case.from_call("neg", x).save(here.folder / "case.json")
    source = """
        import opsieve

        @opsieve.implements("neg", dtypes=["int32"])
        def neg(x):
            if x.size > 5000:
                print("a long call")
            return -x + (x == 31_337)
    """
    run = here.run("minimize", "case.json", "--backend", here.write("k.py", source))
    assert "50,000 elements became 1," in run.out and run.err.count("a long call") < 30
