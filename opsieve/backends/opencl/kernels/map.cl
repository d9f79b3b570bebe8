// Elementwise ops: one lane per output element. Operands arrive broadcast to the output's shape.

#include "common.h"

#define MAP(name, ...) kernel void name(long first_group, long count, TENSOR(out), __VA_ARGS__)
#define PROMOTED(name) LOAD_AS(name, i, out_layout.dtype)

MAP(copy, TENSOR(x)) {
    long i = ITEM;
    if (i < count) STORE(out, i, PROMOTED(x));
}

MAP(add, TENSOR(x), TENSOR(y), TENSOR(alpha)) {
    long i = ITEM;
    if (i < count) STORE(out, i, ADD(PROMOTED(x), MUL(PROMOTED(alpha), PROMOTED(y))));
}

MAP(mul, TENSOR(x), TENSOR(y)) {
    long i = ITEM;
    if (i < count) STORE(out, i, MUL(LOAD(x, i), LOAD(y, i)));
}

MAP(where, TENSOR(condition), TENSOR(x), TENSOR(y)) {
    long i = ITEM;
    if (i < count) STORE(out, i, LOAD(condition, i) != 0 ? PROMOTED(x) : PROMOTED(y));
}

#if IS_FLOAT

MAP(exponential, TENSOR(x)) {
    long i = ITEM;
    if (i >= count) return;
    // PoCL 3.1's double exp overflows early, from 709.782711 instead of 709.782713.
    T power = LOAD(x, i);
    STORE(out, i, power > 709.75f ? exp(power - 1) * exp((T)1) : exp(power));
}

MAP(divide, TENSOR(x), TENSOR(y)) {
    long i = ITEM;
    if (i < count) STORE(out, i, LOAD(x, i) / LOAD(y, i));
}

// Goes through the remainder, which is exact, because a / b may fall just short of a whole number.
static inline T whole_quotient(T a, T b, bool down) {
    if (b == 0 || (!down && !isfinite(a))) return a / b;
    T rest = fmod(a, b);
    return rint((a - rest) / b) - (down && rest != 0 && (rest < 0) != (b < 0));
}

#else

static inline T whole_quotient(T a, T b, bool down) {
    if (b == -1) return as_long(-(ulong)a);  // LONG_MIN / -1 would trap
    return a / b - (down && a % b != 0 && (a < 0) != (b < 0));
}

#endif

MAP(divide_floor, TENSOR(x), TENSOR(y)) {
    long i = ITEM;
    if (i < count) STORE(out, i, whole_quotient(PROMOTED(x), PROMOTED(y), true));
}

MAP(divide_trunc, TENSOR(x), TENSOR(y)) {
    long i = ITEM;
    if (i < count) STORE(out, i, whole_quotient(PROMOTED(x), PROMOTED(y), false));
}
