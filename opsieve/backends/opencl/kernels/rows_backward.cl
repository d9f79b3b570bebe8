// The gradients of softmax and of normalization, fused: a team sums over its row, and writes the result.

#include "fold.h"

// `y` is what softmax gave, or with `is_log`, what log_softmax gave.
kernel void softmax_gradient(long first_group, long rows, long n, long width, long is_log, TENSOR(out), TENSOR(grad),
                             TENSOR(y)) {
    local Entry shared[MAX_LANES];
    Team team = team_of(ITEM, rows, 1, width);
    long start = team.row * n + team.lane, end = team.active ? team.row * n + n : 0;

    Sum own = {0};
    for (long i = start; i < end; i += width) add_to(&own, is_log ? LOAD(grad, i) : LOAD(grad, i) * LOAD(y, i));
    T total = team_value(shared, width, IS_sum, TOTAL(own));
    for (long i = start; i < end; i += width) {
        T g = LOAD(grad, i), saved = LOAD(y, i);
        STORE(out, i, is_log ? g - exp(saved) * total : saved * (g - total));
    }
}

// `mean` and `rstd` have an element for each row. `weight` has x's shape, and may be null. `weight_terms`, unless
// null, gets each element's part of the weight's gradient. `out` may be null too.
kernel void norm_gradient(long first_group, long rows, long n, long width, TENSOR(out), global T *weight_terms,
                          TENSOR(grad), TENSOR(x), TENSOR(mean), TENSOR(rstd), TENSOR(weight)) {
    local Entry shared[MAX_LANES];
    Team team = team_of(ITEM, rows, 1, width);
    long start = team.row * n + team.lane, end = team.active ? team.row * n + n : 0;
    T centre = team.active ? LOAD(mean, team.row) : 0, inverse = team.active ? LOAD(rstd, team.row) : 0;

    Sum levels = {0}, slopes = {0};
    for (long i = start; i < end; i += width) {
        T g = LOAD(grad, i), h = weight ? g * LOAD(weight, i) : g, y = (LOAD(x, i) - centre) * inverse;
        if (weight_terms) weight_terms[i] = g * y;
        add_to(&levels, h);
        add_to(&slopes, h * y);
    }
    T level = team_value(shared, width, IS_sum, TOTAL(levels)) / n;
    T slope = team_value(shared, width, IS_sum, TOTAL(slopes)) / n;
    for (long i = start; out && i < end; i += width) {
        T g = LOAD(grad, i), h = weight ? g * LOAD(weight, i) : g, y = (LOAD(x, i) - centre) * inverse;
        STORE(out, i, (h - level - y * slope) * inverse);
    }
}
