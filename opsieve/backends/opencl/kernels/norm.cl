// Normalization, fused: a team finds its row's mean, then the variance around it, and writes the result.

#include "fold.h"

// `weight` and `bias` have x's shape, and may be null. `means` and `variances`, unless null, replace
// the rows' own. Without `centred`, the mean is taken to be zero.
kernel void normalize_rows(long first_group, long rows, long n, long width, TENSOR(out), TENSOR(x), TENSOR(weight),
                           TENSOR(bias), global const T *means, global const T *variances, long centred, T eps) {
    local Entry shared[MAX_LANES];
    Team team = team_of(ITEM, rows, 1, width);
    long start = team.row * n + team.lane, end = team.active ? team.row * n + n : 0;

    T total = 0, squares = 0;
    for (long i = start; centred && !means && i < end; i += width) total += LOAD(x, i);
    total = team_value(shared, width, IS_sum, total);
    T mean = means && team.active ? means[team.row] : total / n;
    for (long i = start; !variances && i < end; i += width) {
        T offset = LOAD(x, i) - mean;
        squares += offset * offset;
    }
    squares = team_value(shared, width, IS_sum, squares);
    T inverse = rsqrt((variances && team.active ? variances[team.row] : squares / n) + eps);

    for (long i = start; i < end; i += width) {
        T y = (LOAD(x, i) - mean) * inverse;
        if (weight) y *= LOAD(weight, i);
        STORE(out, i, bias ? y + LOAD(bias, i) : y);
    }
}
