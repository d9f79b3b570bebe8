from opsieve.ops import FLOATS, op, real, reference_of, require


def sample_swiglu(g):
    shape, dtype = g.shape(), g.dtype()
    return {"gate": g.tensor(shape, dtype), "up": g.tensor(shape, dtype)}


def in_torch(torch, gate, up):
    return torch.nn.functional.silu(gate) * up


@op(sample_swiglu, dtypes=FLOATS, composed=in_torch)
def swiglu(gate, up):
    require(gate.shape == up.shape and gate.dtype == up.dtype in FLOATS, "both need one shape and one float dtype")
    return reference_of("silu")(gate).or_stored() * real(up, up.dtype)
