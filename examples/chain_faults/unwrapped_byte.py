"""A compiler that holds 8-bit intermediates in wider registers, and wraps them only when it stores them."""

import torch
from torch.overrides import TorchFunctionMode

import opsieve


class Fusing(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.registers = {}

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if function is torch.neg and result.element_size() == 1:
            self.registers[id(result)] = result, -args[0].int()
        elif function is torch.sum and id(args[0]) in self.registers and not (kwargs or {}).get("dtype"):
            return function(self.registers[id(args[0])][1], *args[1:], **(kwargs or {}))
        return result


@opsieve.compiler(ops=["abs", "neg", "add", "mul", "cat", "permute", "to", "sum"])
def compile_program(program, inputs):
    def run(*inputs):
        with Fusing():
            return program(*inputs)

    return run
