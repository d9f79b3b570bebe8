// The built-in functions that our kernels call. On PoCL this stands in for the compiler's own list of
// every overload, which takes longer to parse than the rest of a build. A function that is missing is a build error.

#define BUILTIN __attribute__((overloadable))
#define PURE __attribute__((overloadable, const))

PURE size_t get_group_id(uint), get_local_id(uint), get_local_size(uint);
BUILTIN __attribute__((convergent)) void barrier(cl_mem_fence_flags);
BUILTIN uint atomic_cmpxchg(volatile global uint *, uint, uint);
BUILTIN ulong atom_cmpxchg(volatile global ulong *, ulong, ulong);

// A plain pointer is generic where the device has such, and otherwise private.
BUILTIN __attribute__((pure)) float vload_half(size_t, const half *);
BUILTIN void vstore_half_rte(float, size_t, half *);
#ifndef __opencl_c_generic_address_space
BUILTIN __attribute__((pure)) float vload_half(size_t, const global half *);
BUILTIN void vstore_half_rte(float, size_t, global half *);
#endif

#define OF_INTEGERS(I, U) \
    PURE U abs(I);        \
    PURE I min(I, I), max(I, I), clamp(I, I, I)
OF_INTEGERS(int, uint);
OF_INTEGERS(long, ulong);
OF_INTEGERS(ulong, ulong);

#define OF_FLOATS(F)                                                                                             \
    PURE F acos(F), acosh(F), asin(F), asinh(F), atan(F), atanh(F), ceil(F), cos(F), cosh(F), erf(F), erfc(F);   \
    PURE F exp(F), expm1(F), fabs(F), floor(F), log(F), log10(F), log1p(F), log2(F), rint(F), rsqrt(F), sin(F);  \
    PURE F sinh(F), sqrt(F), tan(F), tanh(F), trunc(F);                                                          \
    PURE F atan2(F, F), copysign(F, F), fmax(F, F), fmin(F, F), fmod(F, F), pow(F, F), ldexp(F, int);            \
    PURE F clamp(F, F, F);                                                                                       \
    PURE int isinf(F);                                                                                           \
    PURE uchar convert_uchar_sat_rte(F);                                                                         \
    PURE long convert_long_sat(F);                                                                               \
    PURE ulong convert_ulong_sat(F)
OF_FLOATS(float);
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
OF_FLOATS(double);
#endif
