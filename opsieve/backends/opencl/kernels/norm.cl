// Normalization, fused: a team finds its row's mean, then the variance around it, and writes the result.

#include "fold.h"

// `weight` and `bias` have x's shape, and may be null. `means` and `variances`, unless null, replace
// the rows' own. Without `centred`, the mean is taken to be zero.
kernel void normalize_rows(long first_group, long rows, long n, long width, TENSOR(out), TENSOR(x), TENSOR(weight),
                           TENSOR(bias), global const T *means, global const T *variances, long centred, T eps) {
    local Entry shared[MAX_LANES];
    Team team = team_of(ITEM, rows, 1, width);
    long start = team.row * n + team.lane, end = team.active ? team.row * n + n : 0;

    Sum own = {0}, own_squares = {0};
    for (long i = start; centred && !means && i < end; i += width) add_to(&own, LOAD(x, i));
    T total = team_value(shared, width, IS_sum, TOTAL(own));
    T mean = means && team.active ? means[team.row] : total / n;
    for (long i = start; !variances && i < end; i += width) {
        T offset = LOAD(x, i) - mean;
        add_to(&own_squares, offset * offset);
    }
    T squares = team_value(shared, width, IS_sum, TOTAL(own_squares));
    T inverse = rsqrt((variances && team.active ? variances[team.row] : squares / n) + eps);

    for (long i = start; i < end; i += width) {
        T y = (LOAD(x, i) - mean) * inverse;
        if (weight) y *= LOAD(weight, i);
        STORE(out, i, bias ? y + LOAD(bias, i) : y);
    }
}
