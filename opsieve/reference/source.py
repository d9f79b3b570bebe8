"""A case as a person reads it."""

from opsieve.case import Array, Call, Case, Tensor
from opsieve.case.printer import MOST_VALUES, Printer, show_array, show_call, show_value
from opsieve.reference import ops
from opsieve.reference.gradients.calls import differentiated, forward, incoming
from opsieve.reference.oracle import is_known, oracles


def show_case(case: Case) -> list[str]:
    """The case as lines of torch code, with F for torch.nn.functional. Large tensors are abridged."""
    lines: list[str] = []
    names: dict[object, str] = {}
    several = [oracle.context.several for oracle in oracles(case)] if len(case.calls) > 1 and is_known(case) else []

    def define(key: object, name: str, text: str) -> str:
        while name in names.values():
            name += "_"
        names[key] = name
        lines.append(f"{name} = {text}")
        return name

    def tensor(value: Tensor, name: str) -> str:
        if value in names:
            return names[value]
        shared = any(other.storage is value.storage and other != value for other in case.tensors)
        if value.storage.is_huge:
            flat = f"torch.tensor([{', '.join(map(show_value, value.values[:4]))}, ...], dtype=torch.{value.dtype})"
            layout = (
                f"reshape({value.shape})" if value.is_fresh else f"as_strided{value.shape, value.strides, value.offset}"
            )
            return define(value, name, f"{flat}.{layout}")
        if value.is_fresh and not shared:
            return define(value, name, _literal(value.array))
        flat = _literal(value.storage.data)
        if shared:
            flat = names.get(value.storage) or define(value.storage, "storage", flat)
        return define(value, name, f"{flat}.as_strided({value.shape}, {value.strides}, {value.offset})")

    printer = Printer(tensor, is_tuple=lambda call: not several or several[call])
    for place, call in enumerate(case.calls):
        text = _show_call(plain := forward(call) if is_known(case) else call, printer.arguments(plain))
        if plain is not call:
            lines += [f"{names[each]}.requires_grad_()" for each in differentiated(call)]
            given = {k: tensor(x, "grad_output") for k, x in enumerate(incoming(call)) if x}
            if len(incoming(call)) > 1:
                lines.append(f"out = {text}")
                outputs = ", ".join(f"out[{k}]" for k in given)
                text = f"torch.autograd.backward([{outputs}], [{', '.join(given.values())}])"
            else:
                text += "[0]" * oracles(Case((plain,)))[0].context.several + f".backward({given[0]})"
        lines.append(text if place == len(case.calls) - 1 else f"out{place} = {text}")
    return lines


def _show_call(call: Call, texts: dict[str, str]) -> str:
    if not is_known(Case((call,))):
        return show_call(call.op, (), texts)
    op = ops.named(call.op)
    return show_call(op.spelling or op.name, *op.split(texts))


def _literal(array: Array) -> str:
    if not array.size:
        return f"torch.empty({array.shape}, dtype=torch.{array.dtype})"
    if array.size > 8 and array.tobytes() == array.reshape(-1)[:1].tobytes() * array.size:
        return f"torch.full({array.shape}, {show_value(array.flat[0])}, dtype=torch.{array.dtype})"
    note = f".reshape{array.shape}" if array.size > MOST_VALUES else ""
    return f"torch.tensor({show_array(array)}, dtype=torch.{array.dtype}){note.replace(',)', ')')}"
