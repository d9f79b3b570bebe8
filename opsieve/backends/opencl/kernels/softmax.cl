// Softmax, fused: a team finds its row's maximum, sums the exponentials and writes the result.

#include "fold.h"

APART T peak_of(Share share, View x, int as) {
    T peak = -INFINITY;
    EACH(i, share) {
        T next = get_as(x, i, as);
        if (less(peak, next)) peak = next;
    }
    return peak;
}

APART T total_of(Share share, View x, int as, T peak) {
    Sum sum = {0};
    EACH(i, share) add_to(&sum, exp(get_as(x, i, as) - peak));
    return TOTAL(sum);
}

static inline T part(long form, T x, T peak, T total) {
    switch (form) {
        WHEN(log_softmax) return x - peak - log(total);
        WHEN(attention) if (peak == -INFINITY) return 0;  // a query that sees no key; otherwise as softmax
        WHEN(softmax) default: return exp(x - peak) / total;
    }
}

APART void store_parts(Share share, View out, View x, long form, T peak, T total) {
    EACH(i, share) put(out, i, part(form, get_as(x, i, out.layout->dtype), peak, total));
}

// `out` may be `x`.
kernel void softmax(long first_group, long rows, long n, long width, long form, TENSOR(out), TENSOR(x)) {
    local Exchange shared;
    Share share = share_of(ITEM, rows, n, width);
    T peak = team_value(&shared, width, IS_greatest, peak_of(share, VIEW(x), out_layout.dtype));
    T total = team_value(&shared, width, IS_sum, total_of(share, VIEW(x), out_layout.dtype, peak));
    store_parts(share, VIEW(out), VIEW(x), form, peak, total);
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
