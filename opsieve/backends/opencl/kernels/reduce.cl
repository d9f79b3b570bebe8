// Reduces each section of a row to one entry. The host repeats this until a row is one section.

#include "fold.h"

#if IS_FLOAT

// What an element adds to a sum that is taken around its row's mean or maximum.
static inline T term(long fold, T offset) { return fold == IS_logsumexp ? exp(offset) : offset * offset; }

APART T finish(long fold, T total, T centre, T divisor) {
    switch (fold) {
        WHEN(mean) WHEN(var) return total / divisor;
        WHEN(std) return sqrt(total / divisor);
        WHEN(logsumexp) return isinf(centre) ? centre : centre + log(total);
        default: return total;
    }
}

#else
#define term(fold, offset) 0
#define finish(fold, total, centre, divisor) total
#endif

// `centre` is null unless the elements become terms around it.
APART Entry combine_share(long fold, Share share, long row_start, View x, int as, global const long *origins,
                          global const T *centre) {
    Entry total = nothing(fold);
    EACH(j, share) {
        Entry next = element(x, as, origins, row_start, j);
        if (centre) next.value = term(fold, next.value - *centre);
        total = combine(fold, total, next);
    }
    return total;
}

FOLD(reduce, global const T *centres, T divisor) {
    local Entry shared[MAX_LANES];
    Team team = team_of(ITEM, rows, sections, width);
    long start = team.section * span;
    Share share = {team.row, start + team.lane, team.active ? min(start + span, n) : 0, width};
    global const T *centre = centres && team.active ? centres + team.row : 0;

    shared[LANE] = combine_share(fold, share, team.row * n, VIEW(x), as, origins, origins ? 0 : centre);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (!team.active || team.lane) return;

    Entry total = combine_all(fold, shared + LANE, width);
    long i = team.row * sections + team.section;
    put_result(VIEW(out), i, sections > 1 ? total.value : finish(fold, total.value, centre ? *centre : 0, divisor));
    if (places) places[i] = total.place;
}
