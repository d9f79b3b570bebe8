// Pairs each row of `a` with each column of `b`, in batches: for matrix products, and for distances.
// A work-group computes one square tile of the output, a lane per element.

#include "common.h"

#define TILED(name, ...)                                                               \
    kernel void name(long first_group, long rows, long inner, long columns, long tile, \
                     TENSOR(out), TENSOR(a), TENSOR(b), __VA_ARGS__)

// A lane's place in the output, which may lie past its edge.
typedef struct {
    long batch, row, column;
} Cell;

APART Cell cell_of(long group, long lane, long rows, long columns, long tile) {
    long across = (columns + tile - 1) / tile, down = (rows + tile - 1) / tile;
    long top = group / across % down * tile, left = group % across * tile;
    Cell cell = {group / (across * down), top + lane / tile, left + lane % tile};
    return cell;
}

// An element of a matrix in the batch, or zero past its edge.
APART T padded(View matrices, long batch, long y, long height, long x, long breadth) {
    return y < height && x < breadth ? get(matrices, (batch * height + y) * breadth + x) : 0;
}

// Runs `step` on each piece of the cell's `row` and `column` in the tiles, and at least once. Zeros fill the last.
// Those pointers differ from lane to lane, which spares them the fault that INLINED in fold.h is for.
#define EACH_TILE(step)                                                                      \
    local T a_tile[MAX_LANES], b_tile[MAX_LANES];                                            \
    long y = LANE / tile, x = LANE % tile, k = 0;                                            \
    do {                                                                                     \
        a_tile[LANE] = padded(VIEW(a), cell.batch, cell.row, rows, k + x, inner);       \
        b_tile[LANE] = padded(VIEW(b), cell.batch, k + y, inner, cell.column, columns); \
        barrier(CLK_LOCAL_MEM_FENCE);                                                        \
        local const T *row = a_tile + y * tile, *column = b_tile + x;                        \
        step;                                                                                \
        barrier(CLK_LOCAL_MEM_FENCE);                                                        \
    } while ((k += tile) < inner)

APART void add_products(Sum *sum, local const T *row, local const T *column, long tile) {
    for (long j = 0; j < tile; j++) add_to(sum, MUL(row[j], column[j * tile]));
}

APART void store_product(View out, long i, T sum, View bias, T alpha, T beta) {
    put(out, i, beta != 0 ? ADD(MUL(alpha, sum), MUL(beta, get(bias, i))) : MUL(alpha, sum));
}

// alpha * (a @ b) + beta * bias. With a beta of zero the bias is not read, and may be null.
TILED(matmul, TENSOR(bias), T alpha, T beta) {
    Cell cell = cell_of(GROUP, LANE, rows, columns, tile);
    Sum products = {0};
    EACH_TILE(add_products(&products, row, column, tile));
    if (cell.row >= rows || cell.column >= columns) return;

    long i = (cell.batch * rows + cell.row) * columns + cell.column;
    store_product(VIEW(out), i, TOTAL(products), VIEW(bias), alpha, beta);
}

#if IS_FLOAT

APART void add_gaps(Sum *sum, local const T *row, local const T *column, long tile, T p) {
    for (long j = 0; j < tile; j++) {
        T gap = fabs(row[j] - column[j * tile]);
        if (isinf(p)) sum->block = less(sum->block, gap) ? gap : sum->block;
        else if (p == 0) add_to(sum, gap > 0 ? 1 : gap);  // NaN stays
        else add_to(sum, p == 1 ? gap : p == 2 ? gap * gap : pow(gap, p));
    }
}

APART void store_norm(View out, long i, T total, T p) {
    put(out, i, p == 0 || p == 1 || isinf(p) ? total : p == 2 ? sqrt(total) : pow(total, 1 / p));
}

// The p-norms of the differences. With `condensed`, only those above the diagonal, packed row by row.
TILED(distances, T p, long condensed) {
    Cell cell = cell_of(GROUP, LANE, rows, columns, tile);
    Sum gaps = {0};
    EACH_TILE(add_gaps(&gaps, row, column, tile, p));
    if (cell.row >= rows || cell.column >= columns || (condensed && cell.column <= cell.row)) return;

    long skipped = condensed ? (cell.row + 1) * (cell.row + 2) / 2 : 0;
    store_norm(VIEW(out), (cell.batch * rows + cell.row) * columns + cell.column - skipped, TOTAL(gaps), p);
}

#endif
