// Comes before every program, ours and users'.

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

// How a tensor lies in its buffer, in elements.
typedef struct {
    int dtype, rank;
    long offset, shape[MAX_RANK], strides[MAX_RANK];
} Layout;

// Where the tensor's i-th element, in row-major order, lies in the buffer.
static inline long locate(const Layout *layout, long i) {
    long at = layout->offset;
    for (int axis = layout->rank - 1; axis > 0; axis--) {
        at += i % layout->shape[axis] * layout->strides[axis];
        i /= layout->shape[axis];
    }
    return layout->rank ? at + i * layout->strides[0] : at;
}
