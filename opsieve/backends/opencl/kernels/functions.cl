// Elementwise ops that call the math library or divide integers.

#include "map.h"

#if IS_FLOAT

#if WORK == FLOAT64
#define CONSTANT(digits) digits
#else
#define CONSTANT(digits) digits##f
#endif

// PoCL 3.1's double exp overflows early, from 709.782711 instead of 709.782713.
static inline T exponential(T x) { return x > 709.75f ? exp(x - 1) * exp((T)1) : exp(x); }

// PoCL's double sinh and cosh give NaN just short of overflow, where both are exp(|x|) / 2 in size.
static inline T half_exponential(T x) { return exp(fabs(x) - 1) * CONSTANT(1.35914091422952261768); }

static inline T soft_ramp(T x) { return (x < 0 ? 0 : x) + log1p(exp(-fabs(x))); }

// Unlike clamp, this keeps NaN.
static inline T hard_gate(T x) { return x <= -3 ? 0 : x >= 3 ? 1 : (x + 3) / 6; }

APART T of_one(int function, T x, T a, T b) {
    const T root_half = CONSTANT(0.70710678118654752440), root_8_over_pi = CONSTANT(1.5957691216057307118);
    switch (function) {
        WHEN(acos) return acos(x);
        WHEN(acosh) return acosh(x);
        WHEN(asin) return asin(x);
        WHEN(asinh) return asinh(x);
        WHEN(atan) return atan(x);
        WHEN(atanh) return atanh(x);
        WHEN(cos) return cos(x);
        WHEN(cosh) return fabs(x) > 710 ? half_exponential(x) : cosh(x);
        WHEN(erf) return erf(x);
        WHEN(exp) return exponential(x);
        WHEN(expm1) return expm1(x);
        WHEN(log) return log(x);
        WHEN(log10) return log10(x);
        WHEN(log1p) return log1p(x);
        WHEN(log2) return log2(x);
        WHEN(rsqrt) return rsqrt(x);
        WHEN(sin) return sin(x);
        WHEN(sinh) return fabs(x) > 710 ? copysign(half_exponential(x), x) : sinh(x);
        WHEN(sqrt) return sqrt(x);
        WHEN(tan) return tan(x);
        WHEN(tanh) return tanh(x);
        WHEN(elu) return x > 0 ? x : a * expm1(x);
        WHEN(sigmoid) return 1 / (1 + exponential(-x));
        WHEN(silu) return x / (1 + exponential(-x));
        WHEN(softplus) return a * x > b ? x : soft_ramp(a * x) / a;
        WHEN(logsigmoid) return -soft_ramp(-x);
        WHEN(mish) return x * tanh(soft_ramp(x));
        WHEN(hardsigmoid) return hard_gate(x);
        WHEN(hardswish) return x * hard_gate(x);
        WHEN(selu) return CONSTANT(1.05070098735548049342) * (x > 0 ? x : CONSTANT(1.67326324235437728482) * expm1(x));
        // 1 + erf and 1 + tanh would cancel for negative x.
        WHEN(gelu_none) return x * (erfc(-x * root_half) / 2);
        WHEN(gelu_tanh) return x * (1 / (1 + exponential(-root_8_over_pi * (x + CONSTANT(0.044715) * x * x * x))));
        WHEN(gelu_slope_none) return erfc(-x * root_half) / 2 + x * (exp(-x * x / 2) * root_8_over_pi / 4);
        WHEN(gelu_slope_tanh) {
            T z = root_8_over_pi * (x + CONSTANT(0.044715) * x * x * x), gate = 1 / (1 + exponential(-z));
            T bell = gate * (1 / (1 + exponential(z)));
            // Where the bell has vanished, x * x may overflow.
            return gate + x * bell * (bell == 0 ? 1 : root_8_over_pi * (1 + CONSTANT(0.134145) * x * x));
        }
        WHEN(reciprocal) default: return 1 / x;
    }
}

MAP(unary, TENSOR(x)) {
    if (ITEM < count) STORE(out, ITEM, of_one(function, OPERAND(x), a, b));
}

static inline T power(T x, T y) { return pow(x, y); }

static inline T truncated_rest(T x, T y) { return fmod(x, y); }

// Goes through the remainder, which is exact, because x / y may round up to a whole number.
static inline T truncated_quotient(T x, T y, T rest) { return y == 0 ? x / y : rint((x - rest) / y); }

#else

static inline T power(T x, T y) {
    if (y < 0 && abs(x) != 1) return 0;
    T result = 1;
    for (ulong bits = y; bits; bits >>= 1, x = MUL(x, x))
        if (bits & 1) result = MUL(result, x);
    return result;
}

// Dividing by zero, or LONG_MIN by -1, would trap.
static inline bool may_trap(T y) { return y == 0 || (y < 0 && y == -1); }
static inline T truncated_rest(T x, T y) { return may_trap(y) ? 0 : x % y; }
static inline T truncated_quotient(T x, T y, T rest) { return may_trap(y) ? MUL(x, y) : x / y; }

#endif

static inline T divided(int function, T x, T y) {
    T rest = truncated_rest(x, y), quotient = truncated_quotient(x, y, rest);
    bool above_floor = rest != 0 && (rest < 0) != (y < 0);
    switch (function) {
        WHEN(fmod) return rest;
        WHEN(remainder) return above_floor ? rest + y : rest;
        WHEN(div_floor) return quotient - above_floor;
        WHEN(div_trunc) default: return rest != rest ? x / y : quotient;  // an infinite x stays so
    }
}

APART T of_two(int function, T x, T y, T a) {
    switch (function) {
#if IS_FLOAT
        WHEN(atan2) return atan2(x, y);
        WHEN(logaddexp) return log_add_exp(x, y);
        WHEN(glu) return x / (1 + exponential(-y));
        WHEN(prelu) return x > 0 ? x : x * y;
        WHEN(squared_error) return (x - y) * (x - y);
        WHEN(smooth_l1) return fabs(x - y) < a ? (x - y) * (x - y) / 2 / a : fabs(x - y) - a / 2;
        WHEN(divergence) return y == 0 ? 0 : y * (log(y) - x);
        WHEN(log_divergence) return exponential(y) * (y - x);
#endif
        WHEN(pow) return power(x, y);
        default: return divided(function, x, y);
    }
}

MAP(binary, TENSOR(x), TENSOR(y)) {
    if (ITEM < count) STORE(out, ITEM, of_two(function, OPERAND(x), OPERAND(y), a));
}
