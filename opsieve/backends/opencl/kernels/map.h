// Shared by the maps: one lane per output element, and operands broadcast to the output's shape.

#include "common.h"

// `function` is the code of a WHEN label, and `a` and `b` are its coefficients.
#define MAP(name, ...) kernel void name(long first_group, long count, long function, T a, T b, TENSOR(out), __VA_ARGS__)

// Integers wrap to the result's dtype first. Floats keep the working precision until they are stored.
#define OPERAND(name) LOAD_AS(name, ITEM, IS_FLOAT ? WORK : out_layout.dtype)
