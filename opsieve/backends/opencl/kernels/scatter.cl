// Indexed writes into a contiguous tensor of T. Lanes may collide, so every write is atomic.

#include "common.h"

#if WORK == FLOAT32
typedef uint Word;
#define compare_and_swap atomic_cmpxchg
#else
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
typedef ulong Word;
#define compare_and_swap atom_cmpxchg
#endif

typedef union {
    T value;
    Word word;
} Bits;

// Lists the positions at which a mask is set, given its running count.
kernel void list_set(long first_group, long count, global long *positions, global const long *running) {
    long i = ITEM;
    if (i < count && running[i] != (i ? running[i - 1] : 0)) positions[running[i] - 1] = i;
}

// Folds one more index tensor into the flat positions, by Horner's rule.
kernel void fold_index(long first_group, long count, global long *positions, TENSOR(index), long extent, long first) {
    long i = ITEM;
    if (i >= count) return;
    long at = LOAD_INDEX(index, i);
    positions[i] = (first ? 0 : positions[i] * extent) + (at < 0 ? at + extent : at);
}

// Each position names a slice of `slice` elements.
kernel void scatter(long first_group, long count, long slice, volatile global Word *out,
                    global const long *positions, TENSOR(values), long accumulate) {
    long i = ITEM;
    if (i >= count) return;
    volatile global Word *target = out + positions[i / slice] * slice + i % slice;
    T value = LOAD(values, i);
    Bits seen = {0}, next;
    Word before;
    do {
        before = seen.word;
        next.value = accumulate ? ADD(seen.value, value) : value;
        seen.word = compare_and_swap(target, before, next.word);
    } while (seen.word != before);
}
