// Running combinations along rows. Each lane takes a run of neighbouring elements, and walks it twice.

#include "fold.h"

// The carries hold, for each section, its row's combination up to the section's end. `places` lies as `out` does.
FOLD(scan, global const T *carries, global const long *carried_places) {
    local Entry shared[MAX_LANES];
    Team team = team_of(ITEM, rows, sections, width);
    long run = (min(span, n) + width - 1) / width;
    long start = team.section * span + team.lane * run, end = team.active ? min(start + run, n) : 0;

    Entry total = nothing(fold);
    for (long j = start; j < end; j++) total = combine(fold, total, ELEMENT(j));
    shared[LANE] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (long reach = 1; reach < width; reach *= 2) {
        if (team.lane >= reach) total = combine(fold, shared[LANE - reach], total);
        barrier(CLK_LOCAL_MEM_FENCE);
        shared[LANE] = total;
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (!team.active) return;

    long previous = team.row * sections + team.section - 1;
    Entry running = team.section ? entry(carries[previous], carried_places[previous]) : nothing(fold);
    if (team.lane) running = combine(fold, running, shared[LANE - 1]);
    for (long j = start; j < end; j++) {
        running = combine(fold, running, ELEMENT(j));
        long at = locate(&out_layout, team.row * n + j);
        store(out, out_layout.dtype, at, running.value);
        if (places) places[at] = running.place;
    }
}
