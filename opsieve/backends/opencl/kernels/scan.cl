// Prefix sums along rows: scan each section, scan the sections' totals, add those back.

#include "common.h"

kernel void scan_sections(long first_group, long rows, long n, long sections, long width,
                          TENSOR(out), global T *totals, TENSOR(x), long as) {
    local T shared[MAX_LANES];
    Team team = team_of(ITEM, rows, sections, width);
    long j = team.section * width + team.lane;
    bool inside = team.active && j < n;

    T sum = inside ? LOAD_AS(x, team.row * n + j, as) : 0;
    for (long reach = 1; reach < width; reach *= 2) {
        shared[LANE] = sum;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (team.lane >= reach) sum = ADD(shared[LANE - reach], sum);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (inside) STORE(out, team.row * n + j, sum);
    if (team.active && team.lane == width - 1) totals[team.row * sections + team.section] = sum;
}

kernel void add_carries(long first_group, long count, long n, long sections, long width,
                        TENSOR(out), global const T *partial, global const T *carries) {
    long i = ITEM;
    if (i >= count) return;
    long section = i % n / width;
    STORE(out, i, section ? ADD(carries[i / n * sections + section - 1], partial[i]) : partial[i]);
}
