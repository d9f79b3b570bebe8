"""Reported bugs of compilers, which show only where one op is fused into another."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from benchmarks.detection.fault import Function, fault
from benchmarks.detection.faults.rows import blocks


@dataclass
class Node:
    op: str
    args: Sequence[Any]
    options: dict[str, Any]
    value: Any  # as eager torch gives it
    register: Tensor | None = None  # as the generated code holds it, where that is wider


class _Fusing(TorchFunctionMode):
    def __init__(self, rule: Function, bug: bool) -> None:
        super().__init__()
        self.rule, self.bug, self.nodes = rule, bug, {}

    def __torch_function__(self, function: Function, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        node = Node(function.__name__, args, kwargs or {}, None)
        if node.op != "copy_":
            node.value = function(*args, **node.options)
        self.rule(self.bug, node, lambda value: self.nodes.get(id(value), Node("input", (), {}, value)))
        self.nodes[id(node.value)] = node
        return node.value


def compiling(op: str, rule: Function) -> Function:
    """The rule gets each node of a program and a way to look up those before it, and may change its value."""

    def compile_program(bug: bool, program: Function, inputs: Any) -> Function:
        def run(*inputs: Tensor) -> Any:
            with _Fusing(rule, bug):
                return program(*inputs)

        return run

    return compile_program


@fault("clone", compiling, project="PyTorch Inductor", chain=2, fuses=["copy_", "add", "neg"])
def clone_elided_before_copy(bug: bool, node: Node, source_of: Function) -> None:
    if node.op == "copy_":
        node.value, source = target, _ = node.args
        if bug and (made := source_of(source)).op == "clone":
            source = made.args[0]
        if source.untyped_storage().data_ptr() != target.untyped_storage().data_ptr():
            target.copy_(source)
            return
        source = (source if bug else source.clone()).expand(target.shape)
        for place in np.ndindex(target.shape):
            target[place] = source[place]


@fault("abs", compiling, project="PyTorch Inductor", chain=4, fuses=["neg", "cat", "sum"])
def byte_stays_wide_after_abs(bug: bool, node: Node, source_of: Function) -> None:
    """C++ promotes the result of abs to int, and a negation takes the type of its operand."""
    if node.op == "abs" and node.value.dtype == torch.uint8:
        node.register = node.value.int() if bug else None
    elif node.op == "cat" and node.value.dtype == torch.uint8:
        parts = [source_of(part) for part in node.args[0]]
        node.register = torch.cat([p.value if p.register is None else p.register for p in parts], **node.options)
    elif node.op in ("neg", "sum") and (register := source_of(node.args[0]).register) is not None:
        if node.op == "neg":
            node.register = -register
        else:
            node.value = torch.sum(register, **node.options)


@fault("bitwise_not", compiling, project="tinygrad", chain=2, fuses=["argmax", "add", "sum"])
def argmax_of_inverted_finds_nothing(bug: bool, node: Node, source_of: Function) -> None:
    """argmax looks for the maximum, which is rewritten: that of ~x is ~min(x), and not -min(x)."""
    if node.op == "argmax" and (made := source_of(node.args[0])).op == "bitwise_not" and made.value.numel() > 1:
        dim = node.options.get("dim")
        x = made.args[0].flatten() if dim is None else made.args[0].movedim(dim, -1)
        least, count = x.amin(-1, keepdim=True), x.shape[-1]
        hits = ~x == (-least if bug else ~least)
        node.value = (count - (hits * torch.arange(count, 0, -1)).amax(-1)).reshape(node.value.shape)


@fault("where", compiling, project="Triton", chain=2, fuses=["cumsum", "add", "sum"])
def scan_of_mask_loses_carry(bug: bool, node: Node, source_of: Function) -> None:
    """A selection leaves four elements with each thread, and the scan of a small block takes it for one thread."""
    if node.op == "cumsum" and source_of(node.args[0]).op == "where" and node.value.ndim and node.value.numel():
        x, dim = node.args
        if (count := x.shape[dim]) <= 32:
            threads = blocks(x.movedim(dim, -1), 4 if bug else 32, 0)
            node.value = threads.cumsum(-1, **node.options).flatten(-2)[..., :count].movedim(-1, dim)
