"""A correct compiler that keeps each float intermediate in float64, and rounds only what it returns."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map

import opsieve

# Their float results do not depend on the dtype that they are computed in, but for rounding.
WIDENED = {
    *("add", "sub", "mul", "div", "neg", "abs", "relu", "floor", "ceil", "trunc", "sign", "sqrt", "exp", "tanh", "log"),
    *("sigmoid", "reciprocal", "where", "maximum", "minimum", "clone", "cat", "stack", "sum", "mean", "cumsum", "amax"),
    *("permute", "expand", "select", "unsqueeze", "flip", "to", "gt", "le", "argmax", "argmin", "matmul", "softmax"),
}


class Wide(TorchFunctionMode):
    """Runs each call twice: as it is for the dtype, and on the float64 twins of its arguments for the values."""

    def __init__(self):
        super().__init__()
        self.twins = {}

    def twin(self, x):
        if not isinstance(x, torch.Tensor) or not x.is_floating_point():
            return x
        return self.twins[id(x)][1] if id(x) in self.twins else x.double()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        narrow, operands = function(*args, **kwargs), []
        tree_map(operands.append, (args, kwargs))
        tensors = [x for x in operands if isinstance(x, torch.Tensor)]
        # An operand that the call itself converts must be rounded as torch says, and not as suits this compiler.
        is_plain = len({x.dtype for x in tensors}) == 1 and not any(type(x) is float for x in operands)
        if function.__name__ == "to" and narrow.is_floating_point() and args[0].is_floating_point():
            wide = self.twin(args[0])
        elif is_plain and tensors[0].is_floating_point() and not kwargs.keys() & {"dtype", "alpha", "rounding_mode"}:
            if any(type(x) is int and abs(x) > 256 for x in operands):
                return narrow
            wide = function(*tree_map(self.twin, args), **tree_map(self.twin, kwargs))
        else:
            return narrow
        result = wide.to(narrow.dtype, copy=True)
        self.twins[id(result)] = result, wide
        return result


@opsieve.compiler(ops=sorted(WIDENED))
def compile_program(program, inputs):
    def run(*inputs):
        with Wide():
            return program(*inputs)

    return run
