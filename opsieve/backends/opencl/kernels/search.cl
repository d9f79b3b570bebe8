// Bisection in ascending rows of `n` elements, a lane per query.

#include "common.h"

// Row i / per_row serves query i. With `permuted`, `sorter` gives the ascending order of each row.
kernel void search(long first_group, long count, long n, long per_row, TENSOR(out), TENSOR(sequence),
                   TENSOR(queries), TENSOR(sorter), long permuted, long right, long as) {
    long i = ITEM;
    if (i >= count) return;
    long row = i / per_row * n, low = 0, high = n;
    T query = LOAD_AS(queries, i, as);
    while (low < high) {
        long middle = low + (high - low) / 2;
        T boundary = LOAD_AS(sequence, row + (permuted ? LOAD_INDEX(sorter, row + middle) : middle), as);
        if (right ? !less(query, boundary) : less(boundary, query)) low = middle + 1;
        else high = middle;
    }
    store_index(out, out_layout.dtype, i, low);
}

// The last element is never compared, so a sample past the total gets the last index.
kernel void invert_cdf(long first_group, long count, long n, TENSOR(out), TENSOR(cdf), TENSOR(samples), TENSOR(rows)) {
    long i = ITEM;
    if (i >= count) return;
    long row = LOAD_INDEX(rows, i) * n, low = 0, high = n - 1;
    T sample = LOAD(samples, i);
    while (low < high) {
        long middle = low + (high - low) / 2;
        if (LOAD(cdf, row + middle) <= sample) low = middle + 1;
        else high = middle;
    }
    store_index(out, out_layout.dtype, i, low);
}
