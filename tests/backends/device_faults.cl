// One fault in each kernel but `vectorized`.

#define NEVER 12345.678f  // comparing with it keeps the compiler from dropping a read

kernel void reads_after(global float *out, global const float *x, long n) {
    long i = get_global_id(0);
    if (i < n) out[i] = x[i + 1] == NEVER ? 0 : -x[i];
}

kernel void reads_before(global float *out, global const float *x, long n) {
    long i = get_global_id(0);
    if (i < n) out[i] = x[i - 1] == NEVER ? 0 : fabs(x[i]);
}

kernel void writes_after(global float *out, global const float *x, long n) {
    long i = get_global_id(0);
    if (i <= n) out[i] = i < n ? floor(x[i]) : 0;
}

kernel void skips_the_last(global float *out, global const float *x, long n) {
    long i = get_global_id(0);
    if (i < n - 1) out[i] = ceil(x[i]);
}

kernel void vectorized(global float *out, global const float *x, long n) {
    long i = get_global_id(0);
    if (8 * i + 8 <= n) ((global float8 *)out)[i] = trunc(((global const float8 *)x)[i]);
    else for (long j = 8 * i; j < n; j++) out[j] = trunc(x[j]);
}

kernel void assumes_16_lanes(global float *out, global const float *x, long n) {
    long i = get_group_id(0) * 16 + get_local_id(0);
    if (i < n && get_local_id(0) < 16) out[i] = x[i];
}

// Right where lanes run in order.
kernel void lacks_a_barrier(global float *out, global const float *x, long n) {
    local float shared[256];
    long i = get_global_id(0), lane = get_local_id(0);
    shared[lane] = i < n ? x[i] : 0;
    float mine = lane ? shared[lane - 1] : 0;
    if (i < n) out[i] = mine == shared[lane] && mine != 0 ? rint(mine) : rint(shared[lane]);
}

// Right where work-groups run in turn.
kernel void adds_without_atomics(volatile global long *out, global const long *x, long n) {
    long i = get_global_id(0);
    if (i < n) *out = (ulong)*out + x[i];
}

kernel void diverges(global float *out, global const float *x, long n) {
    long i = get_global_id(0);
    if (i >= n) return;
    barrier(CLK_LOCAL_MEM_FENCE);
    out[i] = x[i] < 0 ? 0 : x[i];
}

kernel void reads_unwritten(global float *out, global const float *x, long n) {
    long i = get_global_id(0);
    if (i < n && out[i] != NEVER) out[i] = (x[i] > 0) - (x[i] < 0);
}
