kernel void invert(global char *out, global const char *x, long count, long per_lane) {
    long start = get_global_id(0) * per_lane;
    for (long i = start; i < min(start + per_lane, count); i++) {
        int offset = i;  // the mistake
        out[i] = ~x[offset];
    }
}
