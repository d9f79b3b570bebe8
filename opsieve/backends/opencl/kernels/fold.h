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

// For a function that takes local memory: unless it is inlined, PoCL 3.1 may give all work-groups the same.
// It must not return a struct, since Oclgrind cannot run what inlining makes of that.
#define INLINED __attribute__((always_inline)) static inline

// Gives every lane of a team the combination of all their entries, by swapping with ever nearer partners.
INLINED void across_team(local Entry *shared, long width, long fold, Entry *own) {
    do {
        shared[LANE] = *own;
        barrier(CLK_LOCAL_MEM_FENCE);
        width /= 2;
        if (width) *own = combine(fold, *own, shared[LANE ^ width]);
        barrier(CLK_LOCAL_MEM_FENCE);
    } while (width > 1);
}

INLINED T team_value(local Entry *shared, long width, long fold, T value) {
    Entry own = entry(value, 0);
    across_team(shared, width, fold, &own);
    return own.value;
}

// A kernel that sees `x` as `rows` rows of `n` elements, converted to `as` and cut into sections of `span`.
// `places` is null unless wanted. `origins` is null unless `x` and it are the results of an earlier pass.
#define FOLD(name, ...)                                                                                   \
    kernel void name(long first_group, long rows, long n, long sections, long width, long span, long fold, \
                     long as, TENSOR(out), global long *places, TENSOR(x), global const long *origins, __VA_ARGS__)
#define ELEMENT(j) entry(LOAD_AS(x, team.row * n + j, as), origins ? origins[team.row * n + j] : j)
