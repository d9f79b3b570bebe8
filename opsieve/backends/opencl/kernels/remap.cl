// Copies that no strided view describes. Elements arrive as integers, so one build serves every dtype.

#include "common.h"

// Where a place along an axis of extent n takes its element from, or -1 for the constant.
static inline long source(int mode, long place, long n) {
    if (0 <= place && place < n) return place;
    switch (mode) {
        WHEN(reflect) return place < 0 ? -place : 2 * (n - 1) - place;
        WHEN(replicate) return place < 0 ? 0 : n - 1;
        WHEN(circular) return (place % n + n) % n;
        WHEN(constant) default: return -1;
    }
}

typedef struct {
    long along[MAX_RANK];
} Shifts;

// Moves x along each axis, and continues it past its edges to fill `out`.
kernel void extend(long first_group, long count, TENSOR(out), TENSOR(x), Shifts shifts, long mode, long fill) {
    if (ITEM >= count) return;
    long rest = ITEM, at = x_layout.offset;
    bool inside = true;
    for (int axis = x_layout.rank - 1; axis >= 0; axis--) {
        long place = source(mode, rest % out_layout.shape[axis] - shifts.along[axis], x_layout.shape[axis]);
        rest /= out_layout.shape[axis];
        at += place * x_layout.strides[axis];
        inside &= place >= 0;
    }
    store(out, out_layout.dtype, ITEM, inside ? load(x, x_layout.dtype, at, WORK) : fill);
}

// Keeps the diagonals from `low` to `high` of each matrix.
kernel void band(long first_group, long count, TENSOR(out), TENSOR(x), long rows, long columns, long low, long high) {
    if (ITEM >= count) return;
    long diagonal = ITEM % columns - ITEM / columns % rows;
    STORE(out, ITEM, low <= diagonal && diagonal <= high ? LOAD(x, ITEM) : 0);
}

// Moves the view x by `start` steps along an axis of extent n. A negative start counts from the end.
kernel void slide(long first_group, long count, TENSOR(out), TENSOR(x), TENSOR(start), long n, long stride) {
    if (ITEM >= count) return;
    long steps = LOAD(start, 0), at = locate(&x_layout, ITEM) + (steps < 0 ? steps + n : steps) * stride;
    STORE(out, ITEM, load(x, x_layout.dtype, at, WORK));
}
