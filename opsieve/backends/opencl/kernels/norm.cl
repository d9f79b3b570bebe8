// Normalization, fused: a team finds its row's mean, then the variance around it, and writes the result.

#include "fold.h"

// The sum of the elements' distances from `centre`, or of the squares of those.
APART T moment(Share share, View x, T centre, bool squared) {
    Sum sum = {0};
    EACH(i, share) {
        T offset = get(x, i) - centre;
        add_to(&sum, squared ? offset * offset : offset);
    }
    return TOTAL(sum);
}

APART void store_normalized(Share share, View out, View x, View weight, View bias, T mean, T inverse) {
    EACH(i, share) {
        T y = (get(x, i) - mean) * inverse;
        if (weight.p) y *= get(weight, i);
        put(out, i, bias.p ? y + get(bias, i) : y);
    }
}

// `weight` and `bias` have x's shape, and may be null. `means` and `variances`, unless null, replace
// the rows' own. Without `centred`, the mean is taken to be zero.
kernel void normalize_rows(long first_group, long rows, long n, long width, TENSOR(out), TENSOR(x), TENSOR(weight),
                           TENSOR(bias), global const T *means, global const T *variances, long centred, T eps) {
    local Exchange shared;
    Share share = share_of(ITEM, rows, n, width);

    T total = team_value(&shared, width, IS_sum, centred && !means ? moment(share, VIEW(x), 0, false) : 0);
    T mean = means && share.row < rows ? means[share.row] : total / n;
    T squares = team_value(&shared, width, IS_sum, variances ? 0 : moment(share, VIEW(x), mean, true));
    T inverse = rsqrt((variances && share.row < rows ? variances[share.row] : squares / n) + eps);
    store_normalized(share, VIEW(out), VIEW(x), VIEW(weight), VIEW(bias), mean, inverse);
}
