kernel void bucketize(long count, global OUT *out, global const T *x, Layout x_layout,
                      global const T *boundaries, Layout boundaries_layout, long right) {
    long i = get_global_id(0);
    if (i >= count) return;
    T value = x[locate(&x_layout, i)];
    long low = 0, high = boundaries_layout.shape[0];
    while (low < high) {
        long middle = (low + high) / 2;
        T boundary = boundaries[locate(&boundaries_layout, middle)];
        if (right ? boundary > value : boundary >= value) high = middle;
        else low = middle + 1;
    }
    out[i] = low;
}
