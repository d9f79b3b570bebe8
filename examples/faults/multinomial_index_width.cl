kernel void sample(long count, global OUT *out, global const float *prob, Layout prob_layout,
                   global const float *samples, Layout samples_layout,
                   global const long *rows, Layout rows_layout) {  // the mistake: rows may be int
    long i = get_global_id(0);
    if (i >= count) return;
    long batch = prob_layout.shape[0], vocab = prob_layout.shape[1];
    long row = clamp(rows[locate(&rows_layout, i)], 0L, batch - 1);
    float sample = samples[locate(&samples_layout, i)], total = 0;
    long token = 0;
    for (; token < vocab - 1; token++) {
        total += prob[locate(&prob_layout, row * vocab + token)];
        if (total > sample) break;
    }
    out[i] = token;
}
