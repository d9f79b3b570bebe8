// Softmax, fused: a team finds its row's maximum, sums the exponentials and writes the result.

#include "fold.h"

static inline T share(long form, T x, T peak, T total) {
    switch (form) {
        WHEN(log_softmax) return x - peak - log(total);
        WHEN(attention) if (peak == -INFINITY) return 0;  // a query that sees no key; otherwise as softmax
        WHEN(softmax) default: return exp(x - peak) / total;
    }
}

// `out` may be `x`.
kernel void softmax(long first_group, long rows, long n, long width, long form, TENSOR(out), TENSOR(x)) {
    local Entry shared[MAX_LANES];
    Team team = team_of(ITEM, rows, 1, width);
    long start = team.row * n + team.lane, end = team.active ? team.row * n + n : 0;
    int as = out_layout.dtype;

    T peak = -INFINITY;
    Sum own = {0};
    for (long i = start; i < end; i += width) {
        T next = LOAD_AS(x, i, as);
        if (less(peak, next)) peak = next;
    }
    peak = team_value(shared, width, IS_greatest, peak);
    for (long i = start; i < end; i += width) add_to(&own, exp(LOAD_AS(x, i, as) - peak));
    T total = team_value(shared, width, IS_sum, TOTAL(own));
    for (long i = start; i < end; i += width) STORE(out, i, share(form, LOAD_AS(x, i, as), peak, total));
}

// Readies attention's scores for softmax. `mask` may be null; one of bools hides, and one of floats is added.
kernel void mask_scores(long first_group, long count, long queries, long keys, global T *scores,
                        TENSOR(mask), long causal) {
    long i = ITEM;
    if (i >= count) return;
    T bias = mask ? LOAD(mask, i) : 0;
    if (mask && mask_layout.dtype == BOOL) bias = bias != 0 ? 0 : -INFINITY;
    scores[i] = causal && i % keys > i / keys % queries ? -INFINITY : scores[i] + bias;
}
