#if BYTES == 8
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#define WORD ulong
#define SWAP atom_cmpxchg
#else
#define WORD uint
#define SWAP atomic_cmpxchg
#endif

kernel void copy(long count, global T *out, global const T *x, Layout layout) {
    long i = get_global_id(0);
    if (i < count) out[i] = x[locate(&layout, i)];
}

kernel void fold_index(long count, global long *positions, global const INDEX *index, Layout layout,
                       long extent, long axis) {
    long i = get_global_id(0);
    if (i < count) positions[i] = (axis ? positions[i] * extent : 0) + (index[locate(&layout, i)] + extent) % extent;
}

kernel void scatter(long count, volatile global WORD *out, global const long *positions, long row,
                    global const T *values, Layout layout, long value_count, long accumulate) {
    long i = get_global_id(0);
    if (i >= count) return;
    T value = i < value_count ? values[locate(&layout, i)] : 0;  // a read past the end gives 0, as on many GPUs
    volatile global WORD *target = out + positions[i / row] * row + i % row;
    union { T value; WORD word; } before, after;
    do {
        before.word = *target;
        after.value = accumulate ? before.value + value : value;
    } while (SWAP(target, before.word, after.word) != before.word);
}
