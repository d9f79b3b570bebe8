// Batched matrix product. A work-group computes one square tile of the output, a lane per element.

#include "common.h"

kernel void matmul(long first_group, long rows, long inner, long columns, long tile,
                   TENSOR(out), TENSOR(a), TENSOR(b)) {
    local T a_tile[MAX_LANES], b_tile[MAX_LANES];
    long across = (columns + tile - 1) / tile, down = (rows + tile - 1) / tile;
    long y = LANE / tile, x = LANE % tile;
    long batch = GROUP / (across * down);
    long row = GROUP / across % down * tile + y, column = GROUP % across * tile + x;

    T sum = 0;
    for (long k = 0; k < inner; k += tile) {
        a_tile[LANE] = row < rows && k + x < inner ? LOAD(a, (batch * rows + row) * inner + k + x) : 0;
        b_tile[LANE] = column < columns && k + y < inner ? LOAD(b, (batch * inner + k + y) * columns + column) : 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (long j = 0; j < tile; j++) sum = ADD(sum, MUL(a_tile[y * tile + j], b_tile[j * tile + x]));
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (row < rows && column < columns) STORE(out, (batch * rows + row) * columns + column, sum);
}
