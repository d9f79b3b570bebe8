"""Work-groups that share a `local` array. Needs only NumPy and pyopencl; exits non-zero on a fault."""

import sys

import numpy as np
import pyopencl as cl

SOURCE = """
__attribute__((noinline)) static int from_neighbour(local int *shared, int x) {
    shared[get_local_id(0)] = x;
    barrier(CLK_LOCAL_MEM_FENCE);
    return shared[get_local_id(0) ^ 1];
}

kernel void k(global int *out) {
    local int shared[64];
    out[get_global_id(0)] = from_neighbour(shared, get_group_id(0));
}
"""

queue = cl.CommandQueue(context := cl.create_some_context(interactive=False))
kernel, out, wrong = cl.Program(context, SOURCE).build().k, np.empty(2**22, np.int32), 0
buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, out.nbytes)
for _ in range(20):
    kernel(queue, out.shape, (64,), buffer)
    cl.enqueue_copy(queue, out, buffer)
    wrong += np.count_nonzero(out != np.arange(out.size) // 64)
print(f"on {queue.device.name}, {wrong} lanes got the value of another work-group")
sys.exit(bool(wrong))
