// Elementwise ops of a few instructions each. Those that take long to compile are in functions.cl.

#include "map.h"

// Unlike max and min, these keep NaN.
static inline T larger(T x, T y) { return x > y || x != x ? x : y; }
static inline T smaller(T x, T y) { return x < y || x != x ? x : y; }

static inline T of_one(int function, T x, T a) {
    switch (function) {
        WHEN(neg) return MUL(x, -1);
        WHEN(sign) return (x > 0) - (x < 0);
        WHEN(relu) return larger(x, 0);
#if IS_FLOAT
        WHEN(abs) return fabs(x);
        WHEN(ceil) return ceil(x);
        WHEN(floor) return floor(x);
        WHEN(trunc) return trunc(x);
        WHEN(round) return rint(x);
        WHEN(round_to_fraction) return rint(x * a) / a;
        WHEN(round_to_multiple) return rint(x / a) * a;
        WHEN(leaky_relu) return x > 0 ? x : x * a;
#else
        WHEN(abs) return as_long(abs(x));
        WHEN(bitwise_not) return ~x;
        WHEN(logical_not) return !x;
#endif
        WHEN(copy) default: return x;  // and the roundings of an integer
    }
}

static inline T of_two(int function, T x, T y, T a) {
    switch (function) {
        WHEN(mul) return MUL(x, y);
        WHEN(maximum) return larger(x, y);
        WHEN(minimum) return smaller(x, y);
#if IS_FLOAT
        WHEN(div) return x / y;
        WHEN(copysign) return copysign(x, y);
#else
        WHEN(and) return x & y;
        WHEN(or) return x | y;
        WHEN(xor) return x ^ y;
        // OpenCL takes a count modulo the width, whereas in torch a negative or large one shifts every bit out.
        WHEN(left_shift) return (ulong)y < 64 ? as_long((ulong)x << y) : 0;
        WHEN(right_shift) return x >> min((ulong)y, 63ul);
#endif
        WHEN(add) default: return ADD(x, MUL(a, y));
    }
}

static inline T of_three(int function, T x, T y, T z, T a) {
    switch (function) {
        WHEN(clamp) return smaller(larger(x, y), z);
        WHEN(addcmul) return ADD(x, MUL(MUL(a, y), z));
#if IS_FLOAT
        WHEN(addcdiv) return x + a * y / z;
        WHEN(lerp) return fabs(z) < 0.5f ? x + z * (y - x) : y - (1 - z) * (y - x);  // from the nearer end
#endif
        WHEN(where) default: return x != 0 ? y : z;
    }
}

static inline bool holds(int relation, T x, T y) {
    switch (relation) {
#if IS_FLOAT
        WHEN(isinf) return isinf(x);
#else
        WHEN(isinf) return false;
#endif
        WHEN(eq) return x == y;
        WHEN(ne) return x != y;
        WHEN(lt) return x < y;
        WHEN(le) return x <= y;
        WHEN(gt) return x > y;
        WHEN(ge) default: return x >= y;
    }
}

MAP(unary, TENSOR(x)) {
    if (ITEM < count) STORE(out, ITEM, of_one(function, OPERAND(x), a));
}

MAP(binary, TENSOR(x), TENSOR(y)) {
    if (ITEM < count) STORE(out, ITEM, of_two(function, OPERAND(x), OPERAND(y), a));
}

MAP(ternary, TENSOR(x), TENSOR(y), TENSOR(z)) {
    if (ITEM < count) STORE(out, ITEM, of_three(function, OPERAND(x), OPERAND(y), OPERAND(z), a));
}

kernel void compare(long first_group, long count, long relation, long as, global uchar *out, TENSOR(x), TENSOR(y)) {
    if (ITEM < count) out[ITEM] = holds(relation, LOAD_AS(x, ITEM, as), LOAD_AS(y, ITEM, as));
}

kernel void arange(long first_group, long count, T start, T step, TENSOR(out)) {
    if (ITEM < count) STORE(out, ITEM, ADD(start, MUL(step, (T)ITEM)));
}

#if !IS_FLOAT
// Saturates, since a cast of NaN, or of a float that T does not hold, has no defined value.
#if WORK == UINT64
#define WHOLE convert_ulong_sat
#else
#define WHOLE convert_long_sat
#endif

static inline T truncated(global const uchar *p, int dtype, long at) {
#ifdef cl_khr_fp64
    if (dtype == FLOAT64) return WHOLE(((global const double *)p)[at]);
#endif
#if RARE
    if (dtype == FLOAT8_E4M3FN || dtype == FLOAT8_E5M2) return WHOLE(from_float8(p[at], dtype));
#endif
    if (dtype == FLOAT16) return WHOLE(vload_half(at, (global const half *)p));
    if (dtype == BFLOAT16) return WHOLE(from_bfloat16(((global const ushort *)p)[at]));
    return WHOLE(((global const float *)p)[at]);
}

kernel void to_integer(long first_group, long count, TENSOR(out), TENSOR(x)) {
    if (ITEM < count) STORE(out, ITEM, truncated(x, x_layout.dtype, locate(&x_layout, ITEM)));
}
#endif
