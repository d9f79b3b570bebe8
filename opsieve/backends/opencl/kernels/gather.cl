// Indexed reads, a lane per output element.

#include "common.h"

// Element i lies index[i] steps past where the view `x` has it.
kernel void gather(long first_group, long count, TENSOR(out), TENSOR(x), TENSOR(index), long step) {
    long i = ITEM;
    if (i < count) STORE(out, i, load(x, x_layout.dtype, locate(&x_layout, i) + LOAD_INDEX(index, i) * step, WORK));
}

#if IS_FLOAT

// Combines the table's rows that each bag names, but for the row `skipped`. A bag runs from its offset
// to the next one, or to the end of the `size` indices. Without offsets, each has `length` indices.
kernel void reduce_bags(long first_group, long count, long size, long length, long skipped, long how,
                        TENSOR(out), TENSOR(table), TENSOR(index), TENSOR(scales), TENSOR(offsets)) {
    long i = ITEM;
    if (i >= count) return;
    long width = table_layout.shape[1], bag = i / width, used = 0;
    long start = length ? bag * length : LOAD_INDEX(offsets, bag);
    long end = length ? start + length : bag + 1 < offsets_layout.shape[0] ? LOAD_INDEX(offsets, bag + 1) : size;

    T result = 0;
    for (long j = start; j < end; j++) {
        long row = LOAD_INDEX(index, j);
        if (row == skipped) continue;
        T term = LOAD(table, row * width + i % width);
        switch (how) {
            WHEN(max) result = !used || less(result, term) ? term : result; break;
            WHEN(mean) result += term; break;
            WHEN(sum) result += term * LOAD(scales, j);
        }
        used++;
    }
    STORE(out, i, how == IS_mean && used ? result / used : result);
}

#endif
