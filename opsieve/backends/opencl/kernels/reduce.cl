// Reduces each section of a row to one entry. The host repeats this until a row is one section.

#include "fold.h"

#if IS_FLOAT

// What an element adds to a sum that is taken around its row's mean or maximum.
static inline T term(long fold, T offset) { return fold == IS_logsumexp ? exp(offset) : offset * offset; }

static inline T finish(long fold, T total, T centre, T divisor) {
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

FOLD(reduce, global const T *centres, T divisor) {
    local Entry shared[MAX_LANES];
    Team team = team_of(ITEM, rows, sections, width);
    long start = team.section * span, end = team.active ? min(start + span, n) : 0;
    T centre = centres && team.active ? centres[team.row] : 0;

    Entry total = nothing(fold);
    for (long j = start + team.lane; j < end; j += width) {
        Entry next = ELEMENT(j);
        if (centres && !origins) next.value = term(fold, next.value - centre);
        total = combine(fold, total, next);
    }
    across_team(shared, width, fold, &total);
    if (!team.active || team.lane) return;

    long i = team.row * sections + team.section;
    STORE(out, i, sections > 1 ? total.value : finish(fold, total.value, centre, divisor));
    if (places) places[i] = total.place;
}
