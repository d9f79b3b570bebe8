static inline bool precedes(T a, T b, bool descending) {
    return descending ? b < a || (a != a && b == b) : a < b || (b != b && a == a);
}

kernel void start_runs(long count, long n, global T *keys, global long *origins, Layout layout,
                       global const T *x, Layout x_layout) {
    long i = get_global_id(0);
    if (i >= count) return;
    keys[locate(&layout, i)] = x[locate(&x_layout, i)];
    origins[locate(&layout, i)] = i % n;
}

// A section is a pair of sorted runs, and gets `span` lanes. Each z plane covers `per_plane` sections.
kernel void merge_runs(long n, long run, long sections, long span, long per_plane,
                       global T *merged, global long *merged_origins,
                       global const T *keys, global const long *origins, Layout layout, long descending) {
    long item = get_global_id(1) * get_global_size(0) + get_global_id(0);
    long section = get_global_id(2) * per_plane + item / span, within = item % span;
    long row = section / sections * n, pair = section % sections * 2 * run;
    if (item / span >= per_plane || within >= 2 * run || pair + within >= n) return;

    bool second = within >= run;
    long start = second ? pair : min(pair + run, n), low = start, high = min(start + run, n);
    long from = locate(&layout, row + pair + within);
    while (low < high) {
        long middle = (low + high) / 2;
        T rival = keys[locate(&layout, row + middle)];
        if (second ? !precedes(keys[from], rival, descending) : precedes(rival, keys[from], descending)) low = middle + 1;
        else high = middle;
    }
    long to = locate(&layout, row + pair + within % run + low - start);
    merged[to] = keys[from];
    merged_origins[to] = origins[from];
}
