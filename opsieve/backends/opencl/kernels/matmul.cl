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

static inline Cell cell_of(long group, long rows, long columns, long tile) {
    long across = (columns + tile - 1) / tile, down = (rows + tile - 1) / tile;
    long top = group / across % down * tile, left = group % across * tile;
    Cell cell = {group / (across * down), top + LANE / tile, left + LANE % tile};
    return cell;
}

// An element of the matrix in the cell's batch, or zero past its edge.
#define PADDED(name, y, height, x, breadth) \
    (y < height && x < breadth ? LOAD(name, (cell.batch * height + y) * breadth + x) : 0)

// Runs `step` on each `left` of the cell's row and `right` of its column, then on pairs of zeros to fill a tile.
#define EACH_PAIR(step)                                                                      \
    for (long k = 0; k < inner; k += tile) {                                                 \
        a_tile[LANE] = PADDED(a, cell.row, rows, k + LANE % tile, inner);                    \
        b_tile[LANE] = PADDED(b, k + LANE / tile, inner, cell.column, columns);              \
        barrier(CLK_LOCAL_MEM_FENCE);                                                        \
        for (long j = 0; j < tile; j++) {                                                    \
            T left = a_tile[LANE / tile * tile + j], right = b_tile[j * tile + LANE % tile]; \
            step;                                                                            \
        }                                                                                    \
        barrier(CLK_LOCAL_MEM_FENCE);                                                        \
    }

// alpha * (a @ b) + beta * bias. With a beta of zero the bias is not read, and may be null.
TILED(matmul, TENSOR(bias), T alpha, T beta) {
    local T a_tile[MAX_LANES], b_tile[MAX_LANES];
    Cell cell = cell_of(GROUP, rows, columns, tile);
    Sum products = {0};
    EACH_PAIR(add_to(&products, MUL(left, right)))
    if (cell.row >= rows || cell.column >= columns) return;

    T sum = TOTAL(products);
    long i = (cell.batch * rows + cell.row) * columns + cell.column;
    STORE(out, i, beta != 0 ? ADD(MUL(alpha, sum), MUL(beta, LOAD(bias, i))) : MUL(alpha, sum));
}

#if IS_FLOAT

static inline void add_gap(Sum *sum, T gap, T p) {
    if (isinf(p)) sum->block = less(sum->block, gap) ? gap : sum->block;
    else if (p == 0) add_to(sum, gap > 0 ? 1 : gap);  // NaN stays
    else add_to(sum, p == 1 ? gap : p == 2 ? gap * gap : pow(gap, p));
}

// The p-norms of the differences. With `condensed`, only those above the diagonal, packed row by row.
TILED(distances, T p, long condensed) {
    local T a_tile[MAX_LANES], b_tile[MAX_LANES];
    Cell cell = cell_of(GROUP, rows, columns, tile);
    Sum gaps = {0};
    EACH_PAIR(add_gap(&gaps, fabs(left - right), p))
    if (cell.row >= rows || cell.column >= columns || (condensed && cell.column <= cell.row)) return;

    long skipped = condensed ? (cell.row + 1) * (cell.row + 2) / 2 : 0;
    T total = TOTAL(gaps);
    T norm = p == 0 || p == 1 || isinf(p) ? total : p == 2 ? sqrt(total) : pow(total, 1 / p);
    STORE(out, (cell.batch * rows + cell.row) * columns + cell.column - skipped, norm);
}

#endif
