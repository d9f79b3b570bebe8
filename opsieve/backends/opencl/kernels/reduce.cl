// Reductions along rows, as trees in local memory. `x` is seen as `rows` rows of `n` elements.

#include "common.h"

static inline T combine(T a, T b, bool maximum) { return maximum ? (less(a, b) ? b : a) : ADD(a, b); }

// Gives every lane of a team the combination of all their values.
static inline T across_team(local T *shared, T value, long lane, long width, bool maximum) {
    shared[LANE] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (long reach = width / 2; reach > 0; reach /= 2) {
        if (lane < reach) shared[LANE] = combine(shared[LANE], shared[LANE + reach], maximum);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    value = shared[LANE - lane];
    barrier(CLK_LOCAL_MEM_FENCE);
    return value;
}

// Reduces each section of `span` elements to one. The host repeats this until a row is one section.
kernel void reduce(long first_group, long rows, long n, long sections, long width, long span,
                   TENSOR(out), TENSOR(x), long as, long maximum) {
    local T shared[MAX_LANES];
    Team team = team_of(ITEM, rows, sections, width);
    long start = team.section * span, end = team.active ? min(start + span, n) : 0;

    // A maximum has no identity that suits every dtype, but repeating an element does no harm.
    T value = maximum && team.active ? LOAD_AS(x, team.row * n + start, as) : 0;
    for (long j = start + team.lane; j < end; j += width)
        value = combine(value, LOAD_AS(x, team.row * n + j, as), maximum);
    value = across_team(shared, value, team.lane, width, maximum);
    if (team.active && team.lane == 0) STORE(out, team.row * sections + team.section, value);
}

#if IS_FLOAT

kernel void softmax(long first_group, long rows, long n, long width, TENSOR(out), TENSOR(x)) {
    local T shared[MAX_LANES];
    Team team = team_of(ITEM, rows, 1, width);
    long start = team.row * n + team.lane, end = team.active ? team.row * n + n : 0;
    int as = out_layout.dtype;

    T peak = -INFINITY, total = 0;
    for (long i = start; i < end; i += width) peak = combine(peak, LOAD_AS(x, i, as), true);
    peak = across_team(shared, peak, team.lane, width, true);
    for (long i = start; i < end; i += width) total += exp(LOAD_AS(x, i, as) - peak);
    total = across_team(shared, total, team.lane, width, false);
    for (long i = start; i < end; i += width) STORE(out, i, exp(LOAD_AS(x, i, as) - peak) / total);
}

#endif
