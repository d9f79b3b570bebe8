// Convolution and pooling, a lane per output element.

#include "windows.h"

// The taps that can meet the input. Transposed, most of a long filter's may miss it.
APART Span taps_of(Axis axis, long window, long transposed) {
    long reach = window + axis.padding, first = (reach - (axis.extent - 1) * axis.stride) / axis.dilation;
    Span all = {0, axis.taps}, some = {max(first, 0L), min(reach / axis.dilation + 1, axis.taps)};
    return transposed ? some : all;
}

// A group has `inputs` and `outputs` channels. `weight` has the axes that torch gives it.
kernel void convolve(long first_group, long count, Axis depth, Axis height, Axis width, long inputs, long outputs,
                     long transposed, TENSOR(bias), TENSOR(out), TENSOR(input), TENSOR(weight)) {
    long i = ITEM;
    if (i >= count) return;
    Voxel at = voxel_of(&out_layout, i);
    long first = at.channel / outputs * inputs, within = at.channel % outputs;

    Sum sum = {LOAD(bias, at.channel)};
    Span zs = taps_of(depth, at.z, transposed), ys = taps_of(height, at.y, transposed);
    Span xs = taps_of(width, at.x, transposed);
    for (long kz = zs.start; kz < zs.end; kz++)
        for (long ky = ys.start; ky < ys.end; ky++)
            for (long kx = xs.start; kx < xs.end; kx++) {
                long z = source(depth, at.z, kz, transposed), y = source(height, at.y, ky, transposed);
                long x = source(width, at.x, kx, transposed);
                if (z < 0 || y < 0 || x < 0) continue;
                for (long c = 0; c < inputs; c++) {
                    T w = LOAD_VOXEL(weight, transposed ? first + c : at.channel, transposed ? within : c, kz, ky, kx);
                    add_to(&sum, MUL(w, LOAD_VOXEL(input, at.batch, first + c, z, y, x)));
                }
            }
    put_result(VIEW(out), i, TOTAL(sum));
}

// Divides by `divisor`, or where that is zero, by the size of the window.
kernel void average_pool(long first_group, long count, Axis depth, Axis height, Axis width, long divisor,
                         long count_padding, TENSOR(out), TENSOR(input)) {
    long i = ITEM;
    if (i >= count) return;
    Voxel at = voxel_of(&out_layout, i);
    Span zs = span_of(depth, at.z), ys = span_of(height, at.y), xs = span_of(width, at.x);

    Sum window = {0};
    for (long z = zs.start; z < zs.end; z++)
        for (long y = ys.start; y < ys.end; y++)
            for (long x = xs.start; x < xs.end; x++) add_to(&window, LOAD_VOXEL(input, at.batch, at.channel, z, y, x));
    T sum = TOTAL(window);
    if (!divisor) divisor = count_padding ? zs.padded * ys.padded * xs.padded : window.terms;
    put_result(VIEW(out), i, divisor == -1 ? MUL(sum, -1) : sum / divisor);  // LONG_MIN / -1 would trap
}

// A window of mere padding gives `least`. With `placed`, `places` gets where in its volume each maximum is.
kernel void max_pool(long first_group, long count, Axis depth, Axis height, Axis width, T least, long placed,
                     global long *places, TENSOR(out), TENSOR(input)) {
    long i = ITEM;
    if (i >= count) return;
    Voxel at = voxel_of(&out_layout, i);
    Span zs = span_of(depth, at.z), ys = span_of(height, at.y), xs = span_of(width, at.x);

    T peak = least;
    long place = -1;
    for (long z = zs.start; z < zs.end; z += depth.dilation)
        for (long y = ys.start; y < ys.end; y += height.dilation)
            for (long x = xs.start; x < xs.end; x += width.dilation) {
                T value = LOAD_VOXEL(input, at.batch, at.channel, z, y, x);
                if (place >= 0 && !less(peak, value)) continue;
                peak = value;
                place = (z * height.extent + y) * width.extent + x;
            }
    put_result(VIEW(out), i, peak);
    if (placed) places[i] = place;
}
