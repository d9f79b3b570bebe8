// Where windows lie along one axis.

#include "volume.h"

// The windows along an axis of `extent` elements. Without `taps`, they adapt to cover the axis.
typedef struct {
    long extent, windows, taps, stride, padding, dilation;
} Axis;

// The element that a tap of a window reads, or a negative number for none.
static inline long source(Axis axis, long window, long tap, bool transposed) {
    long shift = tap * axis.dilation - axis.padding;
    if (transposed && (window - shift) % axis.stride) return -1;
    long at = transposed ? (window - shift) / axis.stride : window * axis.stride + shift;
    return at < axis.extent ? at : -1;
}

// The part of a window that lies in the input, and the window's length up to the end of the padding.
typedef struct {
    long start, end, padded;
} Span;

APART Span span_of(Axis axis, long window) {
    long start = window * axis.stride - axis.padding, end = start + (axis.taps - 1) * axis.dilation + 1;
    if (!axis.taps) {
        start = window * axis.extent / axis.windows;
        end = ((window + 1) * axis.extent + axis.windows - 1) / axis.windows;
    }
    long skipped = start < 0 ? (axis.dilation - 1 - start) / axis.dilation * axis.dilation : 0;
    Span span = {start + skipped, min(end, axis.extent), min(end, axis.extent + axis.padding) - start};
    return span;
}
