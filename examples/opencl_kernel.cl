// A work-group sums one row.
kernel void sum_rows(global float *out, global const float *x, long n, local float *partial) {
    long row = get_group_id(0), lane = get_local_id(0), lanes = get_local_size(0);
    float total = 0;
    for (long j = lane; j < n; j += lanes) total += x[row * n + j];
    partial[lane] = total;
    for (long reach = lanes / 2; reach > 0; reach /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (lane < reach) partial[lane] += partial[lane + reach];
    }
    if (lane == 0) out[row] = partial[0];
}
