// Shared by the built-in programs. T is the type that one computes in: long, ulong, float or double.
//
// Elements are converted as they are loaded and stored, by a switch that all lanes take alike.
// That makes a few builds a file, instead of one for every combination of dtypes. Only a build
// with RARE has float8 and the wider unsigned integers, which would slow every other one down.

#ifndef COMMON_H
#define COMMON_H

#define MAX_LANES 64

// PoCL compiles a kernel's body three times, and more often around barriers, but a function that it calls only once.
// So long code, and the work between barriers, is kept in such functions. The maps are quicker without a call.
#ifdef POCL_DEVICE_ADDRESS_BITS
#define APART __attribute__((noinline)) static
#else
#define APART static inline
#endif

#define TENSOR(name) global uchar *name, Layout name##_layout
#define LOAD_AS(name, i, as) load(name, name##_layout.dtype, locate(&name##_layout, i), as)
#define LOAD(name, i) LOAD_AS(name, i, WORK)
#define STORE(name, i, x) store(name, name##_layout.dtype, locate(&name##_layout, i), x)
#define LOAD_INDEX(name, i) load_index(name, name##_layout.dtype, locate(&name##_layout, i))

// A label in a switch over functions. The host finds their codes in `Kernels.codes`.
#define WHEN(name) case IS_##name:

// Every kernel takes `first_group` first: a grid too long for one launch is split into several.
#define LANE ((long)get_local_id(0))
#define LANES ((long)get_local_size(0))
#define GROUP (first_group + (long)get_group_id(0))
#define ITEM (GROUP * LANES + LANE)

#if IS_FLOAT
#define ADD(a, b) ((a) + (b))
#define MUL(a, b) ((a) * (b))
#else  // signed overflow is undefined, and torch wraps
#define ADD(a, b) as_long((ulong)(a) + (ulong)(b))
#define MUL(a, b) as_long((ulong)(a) * (ulong)(b))
#endif

// One running float32 sum stops growing at 2^24 terms, so a long one is added up in blocks.
typedef struct {
    T block, before;
    long terms;
} Sum;

static inline void add_to(Sum *sum, T x) {
    sum->block = ADD(sum->block, x);
    if (++sum->terms % 4096) return;
    sum->before = ADD(sum->before, sum->block);
    sum->block = 0;
}

#define TOTAL(sum) ADD((sum).before, (sum).block)

// Whether a sorts before b, with NaN last.
static inline bool less(T a, T b) { return a < b || (b != b && a == a); }

#if IS_FLOAT
// Two equal infinities have no gap.
static inline T log_add_exp(T a, T b) { return a == b && isinf(a) ? a : fmax(a, b) + log1p(exp(-fabs(a - b))); }
#endif

static inline ushort to_bfloat16(float x) {
    uint bits = as_uint(x);
    return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

static inline float from_bfloat16(ushort bits) { return as_float((uint)bits << 16); }

#if RARE
#define FRACTION_BITS(dtype) (dtype == FLOAT8_E4M3FN ? 3 : 2)
#define LEAST_EXPONENT(dtype) (dtype == FLOAT8_E4M3FN ? -6 : -14)

static inline float from_float8(uchar bits, int dtype) {
    int size = bits & 0x7f, digits = FRACTION_BITS(dtype), field = size >> digits;
    float x = ldexp((float)(size - (max(field - 1, 0) << digits)), max(field - 1, 0) + LEAST_EXPONENT(dtype) - digits);
    if (dtype == FLOAT8_E4M3FN ? size == 0x7f : size >= 0x7c) x = size == 0x7c ? INFINITY : NAN;
    return bits & 0x80 ? -x : x;
}

// A fraction that rounds up carries into the exponent. As in torch, E4M3 saturates and E5M2 overflows.
static inline uchar to_float8(float x, int dtype) {
    float size = fmin(fabs(x), 65536.0f);
    int digits = FRACTION_BITS(dtype), exponent = max((int)(as_uint(size) >> 23) - 127, LEAST_EXPONENT(dtype));
    int bits = ((exponent - LEAST_EXPONENT(dtype)) << digits) + (int)rint(ldexp(size, digits - exponent));
    return (as_uint(x) >> 24 & 0x80) | (x != x ? 0x7f : min(bits, dtype == FLOAT8_E4M3FN ? 0x7e : 0x7c));
}
#endif

// Rounds or wraps x to what `dtype` can hold.
static inline T narrow(T x, int dtype) {
#if IS_FLOAT
#if RARE
    if (dtype == FLOAT8_E4M3FN || dtype == FLOAT8_E5M2) return from_float8(to_float8(x, dtype), dtype);
#endif
    if (dtype == FLOAT16) {
        ushort bits;
        vstore_half_rte((float)x, 0, (half *)&bits);
        return vload_half(0, (half *)&bits);
    }
    return dtype == BFLOAT16 ? from_bfloat16(to_bfloat16(x)) : x;
#else
    switch (dtype) {
        case UINT8: return (uchar)x;
        case INT8: return as_char((uchar)x);
        case INT16: return as_short((ushort)x);
        case INT32: return as_int((uint)x);
#if RARE
        case UINT16: return (ushort)x;
        case UINT32: return (uint)x;
#endif
        default: return x;
    }
#endif
}

// Element `at` of a buffer of `dtype`, converted to the dtype `as`.
static inline T load(global const uchar *p, int dtype, long at, int as) {
#define CONVERT(x) return as == BOOL ? (T)((x) != 0) : narrow((T)(x), as)
    switch (dtype) {
        case INT8: CONVERT(((global const char *)p)[at]);
        case INT16: CONVERT(((global const short *)p)[at]);
        case INT32: CONVERT(((global const int *)p)[at]);
        case INT64: CONVERT(((global const long *)p)[at]);
        case FLOAT16: CONVERT(vload_half(at, (global const half *)p));
        case BFLOAT16: CONVERT(from_bfloat16(((global const ushort *)p)[at]));
        case FLOAT32: CONVERT(((global const float *)p)[at]);
#ifdef cl_khr_fp64
        case FLOAT64: CONVERT(((global const double *)p)[at]);
#endif
#if RARE
        case UINT16: CONVERT(((global const ushort *)p)[at]);
        case UINT32: CONVERT(((global const uint *)p)[at]);
        case UINT64: CONVERT(((global const ulong *)p)[at]);
        case FLOAT8_E4M3FN:
        case FLOAT8_E5M2: CONVERT(from_float8(p[at], dtype));
#endif
        default: CONVERT(p[at]);
    }
}

static inline long load_index(global const uchar *p, int dtype, long at) {
    return dtype == INT32 ? ((global const int *)p)[at] : ((global const long *)p)[at];
}

static inline void store_index(global uchar *p, int dtype, long at, long x) {
    if (dtype == INT32) ((global uint *)p)[at] = (uint)x;
    else ((global long *)p)[at] = x;
}

static inline void store(global uchar *p, int dtype, long at, T x) {
    switch (dtype) {
#if IS_FLOAT
        case FLOAT16: vstore_half_rte((float)x, at, (global half *)p); break;
        case BFLOAT16: ((global ushort *)p)[at] = to_bfloat16(x); break;
#if RARE
        case FLOAT8_E4M3FN:
        case FLOAT8_E5M2: p[at] = to_float8(x, dtype); break;
#endif
        default: ((global T *)p)[at] = x;
#else
        case BOOL: p[at] = x != 0; break;
        case UINT8:
        case INT8: p[at] = (uchar)x; break;
        case UINT16:
        case INT16: ((global ushort *)p)[at] = (ushort)x; break;
        case UINT32: ((global uint *)p)[at] = (uint)x; break;
        default: store_index(p, dtype, at, x);
#endif
    }
}

// A TENSOR as a function takes it, without a copy of its layout.
typedef struct {
    global uchar *p;
    const Layout *layout;
} View;

#define VIEW(name) (View){name, &name##_layout}

static inline T get_as(View x, long i, int as) { return load(x.p, x.layout->dtype, locate(x.layout, i), as); }
static inline T get(View x, long i) { return get_as(x, i, WORK); }
static inline void put(View out, long i, T x) { store(out.p, out.layout->dtype, locate(out.layout, i), x); }

// For a kernel that stores once after a loop, where a call costs little.
APART void put_result(View out, long i, T x) { put(out, i, x); }

// Rows are cut into sections, and each section gets a team of `width` neighbouring lanes.
// Short rows therefore share a work-group. `width` is a power of two that divides LANES.
typedef struct {
    long row, section, lane;
    bool active;  // false for the lanes past the last row, which must still reach every barrier
} Team;

static inline Team team_of(long item, long rows, long sections, long width) {
    long index = item / width;
    Team team = {index / sections, index % sections, item % width, index < rows * sections};
    return team;
}

#endif
