// Batches of volumes, with the axes (batch, channel, z, y, x). An image is a volume one element deep.

#ifndef VOLUME_H
#define VOLUME_H

#include "common.h"

typedef struct {
    long batch, channel, z, y, x;
} Voxel;

APART Voxel voxel_of(const Layout *layout, long i) {
    long row = i / layout->shape[4], slice = row / layout->shape[3], plane = slice / layout->shape[2];
    Voxel voxel = {plane / layout->shape[1], plane % layout->shape[1],
                   slice % layout->shape[2], row % layout->shape[3], i % layout->shape[4]};
    return voxel;
}

static inline T load_voxel(global const uchar *p, const Layout *layout, long a, long b, long z, long y, long x) {
    const long *strides = layout->strides;
    long at = layout->offset + a * strides[0] + b * strides[1] + z * strides[2] + y * strides[3] + x * strides[4];
    return load(p, layout->dtype, at, WORK);
}

#define LOAD_VOXEL(name, ...) load_voxel(name, &name##_layout, __VA_ARGS__)

#endif
