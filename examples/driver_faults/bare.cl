// The driver's own functions, without the built-in kernels' workarounds.

kernel void apply(global double *out, global const double *x, long n) {
    if (get_global_id(0) < n) out[get_global_id(0)] = FUNCTION(x[get_global_id(0)]);
}

__attribute__((noinline)) static double from_neighbour(local double *shared, double x) {
    shared[get_local_id(0)] = x;
    barrier(CLK_LOCAL_MEM_FENCE);
    return shared[get_local_id(0) ^ 1];
}

kernel void copy_through_local_memory(global double *out, global const double *x, long n) {
    local double shared[256];
    long i = get_global_id(0), neighbour = i ^ 1;
    double value = from_neighbour(shared, i < n ? x[i] : 0);
    if (neighbour < n) out[neighbour] = value;
}
