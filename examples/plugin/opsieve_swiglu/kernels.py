import numpy as np

import opsieve


@opsieve.implements("swiglu", dtypes=["float32", "float16"])
def swiglu(gate, up):
    x = gate.astype(np.float64)
    return (x / (1 + np.exp(-x)) * up).astype(gate.dtype)
