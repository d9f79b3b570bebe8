// The gradients of softmax and of normalization, fused: a team sums over its row, and writes the result.

#include "fold.h"

APART T softmax_terms(Share share, View grad, View y, bool is_log) {
    Sum sum = {0};
    EACH(i, share) add_to(&sum, is_log ? get(grad, i) : get(grad, i) * get(y, i));
    return TOTAL(sum);
}

APART void store_softmax_gradient(Share share, View out, View grad, View y, bool is_log, T total) {
    EACH(i, share) {
        T g = get(grad, i), saved = get(y, i);
        put(out, i, is_log ? g - exp(saved) * total : saved * (g - total));
    }
}

// `y` is what softmax gave, or with `is_log`, what log_softmax gave.
kernel void softmax_gradient(long first_group, long rows, long n, long width, long is_log, TENSOR(out), TENSOR(grad),
                             TENSOR(y)) {
    local Exchange shared;
    Share share = share_of(ITEM, rows, n, width);
    T total = team_value(&shared, width, IS_sum, softmax_terms(share, VIEW(grad), VIEW(y), is_log));
    store_softmax_gradient(share, VIEW(out), VIEW(grad), VIEW(y), is_log, total);
}

// A row of the forward pass, and the gradient of its result.
typedef struct {
    View grad, x, weight;
    T centre, inverse;
} Row;

typedef struct {
    T level, slope;
} Line;

APART T statistic(View statistics, long row, long rows) { return row < rows ? get(statistics, row) : 0; }

APART Line norm_terms(Share share, Row row, global T *weight_terms) {
    Sum levels = {0}, slopes = {0};
    EACH(i, share) {
        T g = get(row.grad, i), h = row.weight.p ? g * get(row.weight, i) : g;
        T y = (get(row.x, i) - row.centre) * row.inverse;
        if (weight_terms) weight_terms[i] = g * y;
        add_to(&levels, h);
        add_to(&slopes, h * y);
    }
    Line terms = {TOTAL(levels), TOTAL(slopes)};
    return terms;
}

APART void store_norm_gradient(Share share, View out, Row row, T level, T slope) {
    EACH(i, share) {
        T g = get(row.grad, i), h = row.weight.p ? g * get(row.weight, i) : g;
        T y = (get(row.x, i) - row.centre) * row.inverse;
        put(out, i, (h - level - y * slope) * row.inverse);
    }
}

// `mean` and `rstd` have an element for each row. `weight` has x's shape, and may be null. `weight_terms`, unless
// null, gets each element's part of the weight's gradient. `out` may be null too.
kernel void norm_gradient(long first_group, long rows, long n, long width, TENSOR(out), global T *weight_terms,
                          TENSOR(grad), TENSOR(x), TENSOR(mean), TENSOR(rstd), TENSOR(weight)) {
    local Exchange shared;
    Share share = share_of(ITEM, rows, n, width);
    Row row = {VIEW(grad), VIEW(x), VIEW(weight), statistic(VIEW(mean), share.row, rows),
               statistic(VIEW(rstd), share.row, rows)};

    Line terms = norm_terms(share, row, weight_terms);
    T level = team_value(&shared, width, IS_sum, terms.level) / n;
    T slope = team_value(&shared, width, IS_sum, terms.slope) / n;
    if (out) store_norm_gradient(share, VIEW(out), row, level, slope);
}
