// A warp-style reduction: `width` lanes share a row, and a mask says which lanes are the row's.
kernel void sum_rows(long rows, long n, long width, global T *out, global const T *x, Layout layout) {
    local T partial[64];
    long lane = get_local_id(0), row = get_global_id(0) / width, row_in_group = lane / width;

    // The mistake: a group has up to 64 lanes, so the shift needs a ulong.
    ulong mask = ((1u << width) - 1) << (width * row_in_group);

    T sum = 0;
    for (long j = lane % width; row < rows && j < n; j += width) sum += x[locate(&layout, row * n + j)];
    for (long reach = width / 2; reach > 0; reach /= 2) {
        partial[lane] = sum;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (mask >> (lane ^ reach) & 1) sum += partial[lane ^ reach];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (row < rows && lane % width == 0) out[row] = sum;
}
