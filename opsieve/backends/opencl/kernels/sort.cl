// A stable merge sort along rows: sort each section in local memory, then merge runs of doubling length.

#include "common.h"

static inline bool precedes(T a, T b, bool descending) { return descending ? less(b, a) : less(a, b); }

// Each lane counts the keys of its section that come before its own.
kernel void sort_sections(long first_group, long rows, long n, long sections, long width,
                          global T *keys, global long *origins, TENSOR(x), long descending) {
    local T shared[MAX_LANES];
    Team team = team_of(ITEM, rows, sections, width);
    long start = team.section * width, length = team.active ? min(width, n - start) : 0;

    T key = team.lane < length ? LOAD(x, team.row * n + start + team.lane) : 0;
    shared[LANE] = key;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (team.lane >= length) return;

    long place = team.row * n + start;
    for (long j = 0; j < length; j++) {
        T rival = shared[LANE - team.lane + j];
        place += j < team.lane ? !precedes(key, rival, descending) : precedes(rival, key, descending);
    }
    keys[place] = key;
    origins[place] = start + team.lane;
}

// Each lane finds by bisection how many keys of the neighbouring run come before its own.
kernel void merge_runs(long first_group, long count, long n, long run, global T *merged, global long *merged_origins,
                       global const T *keys, global const long *origins, long descending) {
    long i = ITEM;
    if (i >= count) return;
    long j = i % n, row = i - j, pair = j / (2 * run) * (2 * run);
    bool second = j - pair >= run;
    long start = second ? pair : min(pair + run, n), low = start, high = min(start + run, n);

    T key = keys[i];
    while (low < high) {
        long middle = low + (high - low) / 2;
        T rival = keys[row + middle];
        if (second ? !precedes(key, rival, descending) : precedes(rival, key, descending)) low = middle + 1;
        else high = middle;
    }
    long place = row + pair + j % run + low - start;
    merged[place] = key;
    merged_origins[place] = origins[i];
}

// Writes the first k of each sorted row to the outputs, or its median: NaN if it has one, else the lower middle.
kernel void take(long first_group, long count, long n, long k, long median, TENSOR(values), TENSOR(indices),
                 global const T *keys, global const long *origins) {
    long i = ITEM;
    if (i >= count) return;
    long first = i / k * n, last = first + n - 1;
    long from = !median ? first + i % k : keys[last] != keys[last] ? last : first + (n - 1) / 2;
    STORE(values, i, keys[from]);
    store_index(indices, INT64, locate(&indices_layout, i), origins[from]);
}
