// Reading floats between their elements, a lane per output element.

#include "volume.h"

#if WORK == FLOAT64
#define PI M_PI
#else
#define PI M_PI_F
#endif

// Cubic convolution (Keys, 1981).
static inline T cubic(T d, T a) {
    return d < 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : ((a * d - 5 * a) * d + 8 * a) * d - 4 * a;
}

static inline T sinc(T d) { return d == 0 ? 1 : sin(PI * d) / (PI * d); }

// The weight at a distance. A filter is known by its radius: 1 is linear, 2 cubic and 3 Lanczos.
APART T filter(T distance, long radius, bool antialias) {
    T d = fabs(distance);
    if (d >= radius) return 0;
    return radius == 1 ? 1 - d : radius == 2 ? cubic(d, antialias ? -0.5f : -0.75f) : sinc(d) * sinc(d / 3);
}

// Resizes rows of `old` elements to `n`, with samples `step` apart. A radius of 0 takes the nearest element.
// With `centred`, an element lies in the middle of its cell instead of at its start.
kernel void resize(long first_group, long count, long old, long n, T step, long radius, long centred, long antialias,
                   TENSOR(out), TENSOR(input)) {
    long i = ITEM;
    if (i >= count) return;
    long row = i / n * old, halves = 2 * (i % n) + centred;

    T sum = 0;
    if (radius) {
        T position = halves * (T)0.5f * step - 0.5f * centred, stretch = antialias ? fmax(step, 1) : 1;
        if (radius == 1 && !antialias) position = clamp(position, (T)0, (T)(old - 1));
        T fraction = position - floor(position), total = !antialias;
        long base = floor(position);
        long first = (long)floor(fraction - radius * stretch) + 1, last = floor(fraction + radius * stretch);
        if (antialias) {  // taps past the ends are dropped, where otherwise they repeat the end
            first = max(first, -base);
            last = min(last, old - 1 - base);
            for (long k = first; k <= last; k++) total += filter((k - fraction) / stretch, radius, true);
        }
        for (long k = first; k <= last; k++) {
            T weight = filter((k - fraction) / stretch, radius, antialias) / total;
            sum += weight * LOAD(input, row + clamp(base + k, 0L, old - 1));
        }
    } else {  // torch finds this position in float32, whatever the dtype
        sum = LOAD(input, row + min((long)(halves * 0.5f * (float)step), old - 1));
    }
    if (out_layout.dtype == UINT8) out[locate(&out_layout, i)] = convert_uchar_sat_rte(sum);
    else put_result(VIEW(out), i, sum);
}

// Mirrors a position at the centres of the outermost elements, or at their edges, until it lies between them.
static inline T reflected(T position, long extent, bool corners) {
    T start = corners ? 0 : -0.5f, span = extent - corners;
    T along = span > 0 ? fmod(fabs(position - start), 2 * span) : 0;
    return start + fmin(along, 2 * span - along);
}

// Unlike clamp, this is defined for NaN, so that the result can become an index.
static inline T confined(T x, T low, T high) { return fmin(fmax(x, low), high); }

typedef struct {
    long count, index[4];
    T weight[4];
} Taps;

// The elements along one axis that a coordinate of the grid mixes.
APART Taps taps_at(T coordinate, long extent, long radius, long padding, bool corners) {
    T position = (coordinate + 1) * (extent - corners) * 0.5f - (corners ? 0 : 0.5f);
    T margin = 3;  // no filter reaches the image from this far outside
    switch (padding) {  // a cubic filter pads each tap, and the others the position
        WHEN(reflection) position = reflected(position, extent, corners);  // falls through
        WHEN(border) margin *= radius == 2;
        WHEN(zeros) break;
    }
    position = confined(position, -margin, extent - 1 + margin);

    Taps taps = {0};
    T base = radius ? floor(position) : rint(position);
    for (long k = min(1 - radius, 0L); k <= radius; k++) {
        long index = (long)base + k;
        if (radius == 2 && padding == IS_reflection) index = reflected(index, extent, corners);
        if (radius == 2 && padding != IS_zeros) index = clamp(index, 0L, extent - 1);
        if (index < 0 || index >= extent) continue;
        taps.index[taps.count] = index;
        taps.weight[taps.count++] = radius ? filter(k - (position - base), radius, false) : 1;
    }
    return taps;
}

// `grid` holds `rank` coordinates for each of a volume's `points`, with that of x first.
kernel void warp(long first_group, long count, long points, long rank, long radius, long padding, long corners,
                 TENSOR(out), TENSOR(input), TENSOR(grid)) {
    long i = ITEM;
    if (i >= count) return;
    long channels = input_layout.shape[1], batch = i / points / channels, channel = i / points % channels;

    Taps taps[3], flat = {1, {0}, {1}};
    for (long axis = 0; axis < 3; axis++) {
        long at = (batch * points + i % points) * rank + axis, extent = input_layout.shape[4 - axis];
        taps[axis] = axis < rank ? taps_at(LOAD(grid, at), extent, radius, padding, corners) : flat;
    }
    T sum = 0;
    for (long z = 0; z < taps[2].count; z++)
        for (long y = 0; y < taps[1].count; y++)
            for (long x = 0; x < taps[0].count; x++) {
                T value = LOAD_VOXEL(input, batch, channel, taps[2].index[z], taps[1].index[y], taps[0].index[x]);
                sum += taps[2].weight[z] * taps[1].weight[y] * taps[0].weight[x] * value;
            }
    put_result(VIEW(out), i, sum);
}
