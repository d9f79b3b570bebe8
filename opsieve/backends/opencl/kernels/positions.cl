// Turns masks and index tensors into positions. The working type plays no part, so one build serves all.

#include "common.h"

// A lane takes a run of `span` elements of a mask, and counts those that are set.
kernel void count_set(long first_group, long size, long span, global long *counts, TENSOR(mask)) {
    long start = ITEM * span, count = 0;
    if (start >= size) return;
    for (long i = start; i < min(start + span, size); i++) count += LOAD_AS(mask, i, BOOL) != 0;
    counts[ITEM] = count;
}

// Given the running sum of those counts, writes a row of coordinates in `frame` for each element that is set.
kernel void list_set(long first_group, long size, long span, global long *out, Layout frame,
                     global const long *running, TENSOR(mask)) {
    long start = ITEM * span;
    if (start >= size) return;
    long row = start ? running[ITEM - 1] : 0;
    for (long i = start; i < min(start + span, size); i++) {
        if (LOAD_AS(mask, i, BOOL) == 0) continue;
        for (long axis = frame.rank - 1, rest = i; axis >= 0; rest /= frame.shape[axis--])
            out[row * frame.rank + axis] = rest % frame.shape[axis];
        row++;
    }
}

// Adds to each offset the place that `index` names among the `size` elements of `axes`.
kernel void add_offsets(long first_group, long count, global long *out, TENSOR(offsets), TENSOR(index),
                        Layout axes, long size) {
    long i = ITEM;
    if (i >= count) return;
    long at = LOAD_INDEX(index, i);
    out[i] = LOAD_INDEX(offsets, i) + locate(&axes, at < 0 ? at + size : at);
}
