// Running combinations along rows. Each lane takes a run of neighbouring elements, and walks it twice.

#include "fold.h"

APART Entry combine_run(long fold, Share run, long row_start, View x, int as, global const long *origins) {
    Entry total = nothing(fold);
    EACH(j, run) total = combine(fold, total, element(x, as, origins, row_start, j));
    return total;
}

// Replaces each entry with the combination of `running` and all before it.
APART void accumulate(long fold, Entry running, local Entry *entries, long width) {
    for (long j = 0; j < width; j++) {
        Entry next = entries[j];
        entries[j] = running;
        running = combine(fold, running, next);
    }
}

APART void store_run(long fold, Share run, long row_start, View x, int as, global const long *origins, Entry running,
                     View out, global long *places) {
    EACH(j, run) {
        running = combine(fold, running, element(x, as, origins, row_start, j));
        long at = locate(out.layout, row_start + j);
        store(out.p, out.layout->dtype, at, running.value);
        if (places) places[at] = running.place;
    }
}

// The carries hold, for each section, its row's combination up to the section's end. `places` lies as `out` does.
FOLD(scan, global const T *carries, global const long *carried_places) {
    local Entry shared[MAX_LANES];
    Team team = team_of(ITEM, rows, sections, width);
    long length = (min(span, n) + width - 1) / width, start = team.section * span + team.lane * length;
    Share run = {team.row, start, team.active ? min(start + length, n) : 0, 1};

    shared[LANE] = combine_run(fold, run, team.row * n, VIEW(x), as, origins);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (team.active && !team.lane) {
        long previous = team.row * sections + team.section - 1;
        Entry carried = team.section ? entry(carries[previous], carried_places[previous]) : nothing(fold);
        accumulate(fold, carried, shared + LANE, width);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    store_run(fold, run, team.row * n, VIEW(x), as, origins, shared[LANE], VIEW(out), places);
}
