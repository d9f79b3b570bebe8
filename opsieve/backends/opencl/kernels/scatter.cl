// Indexed writes into a tensor of T. Lanes may collide, so every write is atomic.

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

static inline T combine(T old, T value, long how) {
    switch (how) {
        WHEN(sum) return ADD(old, value);
        WHEN(prod) return MUL(old, value);
        WHEN(amax) return less(old, value) ? value : old;
        WHEN(amin) return value < old || value != value ? value : old;
        WHEN(replace) default: return value;
    }
}

// Value i goes index[i] steps past where the view `out` has its element i.
kernel void scatter(long first_group, long count, volatile global Word *out, Layout out_layout,
                    TENSOR(index), TENSOR(values), long step, long how) {
    long i = ITEM;
    if (i >= count) return;
    volatile global Word *target = out + (locate(&out_layout, i) + LOAD_INDEX(index, i) * step);
    T value = LOAD(values, i);
    Bits seen = {0}, next;
    Word before;
    do {
        before = seen.word;
        next.value = combine(seen.value, value, how);
        seen.word = compare_and_swap(target, before, next.word);
    } while (seen.word != before);
}
