// What reductions, scans and the fused row kernels share: ways to combine elements, in any order.

#include "common.h"

// A value and where in its row it came from. A place of -1 stands for no element at all.
typedef struct {
    T value;
    long place;
} Entry;

static inline Entry entry(T value, long place) {
    Entry made = {value, place};
    return made;
}

static inline Entry nothing(long fold) { return entry(fold == IS_product, -1); }

// NaN wins at either extreme.
static inline Entry extreme(Entry a, Entry b, bool greatest, bool last) {
    bool tied = !less(a.value, b.value) && !less(b.value, a.value);
    bool a_wins = a.value != a.value || (greatest ? a.value > b.value : a.value < b.value);
    return (tied ? (a.place > b.place) == last : a_wins) ? a : b;
}

static inline Entry combine(long fold, Entry a, Entry b) {
    if (a.place < 0) return b;
    if (b.place < 0) return a;
    switch (fold) {
        WHEN(greatest) WHEN(least) return extreme(a, b, fold == IS_greatest, false);
        WHEN(last_greatest) WHEN(last_least) return extreme(a, b, fold == IS_last_greatest, true);
        WHEN(product) return entry(MUL(a.value, b.value), 0);
#if IS_FLOAT
        WHEN(logaddexp) return entry(log_add_exp(a.value, b.value), 0);
#endif
        WHEN(sum) default: return entry(ADD(a.value, b.value), 0);
    }
}

// Combines `width` entries as a tree, and spoils them.
APART Entry combine_all(long fold, local Entry *entries, long width) {
    while (width /= 2)
        for (long j = 0; j < width; j++) entries[j] = combine(fold, entries[j], entries[j + width]);
    return entries[0];
}

// PoCL 3.1 may give all work-groups the same local array if a function that is not inlined always gets its start.
// So a function takes a lane's own place in one, or is INLINED.
// Then it must not return a struct, since Oclgrind cannot run what inlining makes of that.
#define INLINED __attribute__((always_inline)) static inline

typedef struct {
    Entry entries[MAX_LANES];
    volatile T results[MAX_LANES];  // or PoCL 7.1 may read one again after the next exchange has replaced it
} Exchange;

// Gives every lane of a team the combination of all their values. The first lane works it out alone,
// since a barrier in a loop takes PoCL several times as long to compile.
INLINED T team_value(local Exchange *shared, long width, long fold, T value) {
    long first = LANE & -width;
    shared->entries[LANE] = entry(value, 0);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (LANE == first) shared->results[LANE] = combine_all(fold, shared->entries + LANE, width).value;
    barrier(CLK_LOCAL_MEM_FENCE);
    return shared->results[first];
}

// The elements of a row that one lane of its team takes.
typedef struct {
    long row, start, end, step;
} Share;

APART Share share_of(long item, long rows, long n, long width) {
    Team team = team_of(item, rows, 1, width);
    Share share = {team.row, team.row * n + team.lane, team.active ? team.row * n + n : 0, width};
    return share;
}

#define EACH(i, share) for (long i = share.start; i < share.end; i += share.step)

// A kernel that sees `x` as `rows` rows of `n` elements, converted to `as` and cut into sections of `span`.
// `places` is null unless wanted. `origins` is null unless `x` and it are the results of an earlier pass.
#define FOLD(name, ...)                                                                                   \
    kernel void name(long first_group, long rows, long n, long sections, long width, long span, long fold, \
                     long as, TENSOR(out), global long *places, TENSOR(x), global const long *origins, __VA_ARGS__)

static inline Entry element(View x, int as, global const long *origins, long row_start, long j) {
    return entry(get_as(x, row_start + j, as), origins ? origins[row_start + j] : j);
}
