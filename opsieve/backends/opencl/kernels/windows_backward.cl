// The gradients of pools and of a convolution's weight. A lane gathers one element's terms, so no write is atomic.

#include "windows.h"

// The windows from `start` up to `end` are those whose span has this element.
typedef struct {
    long start, end;
} Readers;

APART Readers readers_of(Axis axis, long at) {
    long before = at + axis.padding - (axis.taps - 1) * axis.dilation;
    Readers sliding = {before > 0 ? (before + axis.stride - 1) / axis.stride : 0,
                       min((at + axis.padding) / axis.stride + 1, axis.windows)};
    Readers adaptive = {at * axis.windows / axis.extent, ((at + 1) * axis.windows + axis.extent - 1) / axis.extent};
    return axis.taps ? sliding : adaptive;
}

// As in `average_pool`, a `divisor` of zero stands for the size of each window.
kernel void spread_average(long first_group, long count, Axis depth, Axis height, Axis width, long divisor,
                           long count_padding, TENSOR(out), TENSOR(grad)) {
    long i = ITEM;
    if (i >= count) return;
    Voxel at = voxel_of(&out_layout, i);
    Readers rows = readers_of(height, at.y), columns = readers_of(width, at.x);

    T sum = 0;
    for (long y = rows.start; y < rows.end; y++)
        for (long x = columns.start; x < columns.end; x++) {
            Span ys = span_of(height, y), xs = span_of(width, x);
            long size = count_padding ? ys.padded * xs.padded : (ys.end - ys.start) * (xs.end - xs.start);
            sum += LOAD_VOXEL(grad, at.batch, at.channel, 0, y, x) / (divisor ? divisor : size);
        }
    put_result(VIEW(out), i, sum);
}

kernel void spread_maximum(long first_group, long count, Axis depth, Axis height, Axis width, TENSOR(out),
                           TENSOR(grad), TENSOR(places)) {
    long i = ITEM;
    if (i >= count) return;
    Voxel at = voxel_of(&out_layout, i);
    Readers rows = readers_of(height, at.y), columns = readers_of(width, at.x);
    long plane = i / (height.extent * width.extent), place = at.y * width.extent + at.x;

    T sum = 0;
    for (long y = rows.start; y < rows.end; y++)
        for (long x = columns.start; x < columns.end; x++) {
            long window = (plane * height.windows + y) * width.windows + x;
            if (LOAD_INDEX(places, window) == place) sum += LOAD(grad, window);
        }
    put_result(VIEW(out), i, sum);
}

// `out` is like the weight. `pooled` has a number for each window of `image`, and `filters` channels in a group.
kernel void correlate(long first_group, long count, Axis depth, Axis height, Axis width, long filters, TENSOR(out),
                      TENSOR(image), TENSOR(pooled)) {
    long i = ITEM;
    if (i >= count) return;
    Voxel tap = voxel_of(&out_layout, i);
    long filter = tap.batch, channel = filter / filters * out_layout.shape[1] + tap.channel;

    Sum sum = {0};
    for (long wz = 0; wz < depth.windows; wz++)
        for (long wy = 0; wy < height.windows; wy++)
            for (long wx = 0; wx < width.windows; wx++) {
                long z = source(depth, wz, tap.z, false), y = source(height, wy, tap.y, false);
                long x = source(width, wx, tap.x, false);
                if (z < 0 || y < 0 || x < 0) continue;
                for (long n = 0; n < image_layout.shape[0]; n++)
                    add_to(&sum, LOAD_VOXEL(image, n, channel, z, y, x) * LOAD_VOXEL(pooled, n, filter, wz, wy, wx));
            }
    put_result(VIEW(out), i, TOTAL(sum));
}
