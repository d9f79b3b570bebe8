"""The ATen ops that have a rule of their own, by how they round. Every other op must decompose into these."""

from enum import Enum, auto


class Kind(Enum):
    VIEW = auto()
    WRITE = auto()  # the one op that changes a tensor
    MOVE = auto()  # it only moves elements, or makes constants
    GATHER = auto()  # the same, by indices
    SCATTER = auto()  # it writes by indices
    CAST = auto()
    OPERAND = auto()  # a factor of a matrix product, which a kernel may hold in a narrower format
    ADD = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    FUNCTION = auto()  # of the math library
    SUM = auto()  # linear in its float operands, with coefficients of 0 and 1
    RESUM = auto()  # the identity, with the error of another sum that gives the same
    LOG_SUM = auto()  # a running logaddexp
    BLEND = auto()  # linear in its float operand, with other coefficients
    DOT = auto()
    PRODUCT = auto()
    SPECTRUM = auto()  # the eigenvalues of symmetric matrices, or singular values
    SELECT = auto()  # it has kinks, and no rounding
    RANK = auto()  # the same, and it gives positions too
    JUMP = auto()  # monotone steps
    COMPARE = auto()
    DISCRETE = auto()  # on integers and bools only, or a test that rounding cannot tip
    TIE = auto()  # in a backward pass, the identity on a gradient that may be dealt out otherwise
    SETTLED = auto()  # the identity on a mask or on positions whose doubts a TIE answers for
    READ = auto()  # it hands a value to Python


_NAMES = {
    Kind.MOVE: """
        clone cat stack flip roll repeat tril triu neg where masked_fill fill full full_like zeros zeros_like ones
        ones_like new_zeros new_ones new_full scalar_tensor eye lift_fresh_copy select_scatter slice_scatter
        diagonal_scatter constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d
        replication_pad2d replication_pad3d upsample_nearest1d upsample_nearest2d upsample_nearest3d
        _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d im2col pixel_shuffle
        pixel_unshuffle diag_embed masked_select masked_scatter
    """,
    Kind.GATHER: "gather index index_select embedding take",
    Kind.SCATTER: "scatter index_put index_copy",
    Kind.CAST: "_to_copy arange linspace",
    Kind.ADD: "add sub",
    Kind.MULTIPLY: "mul",
    Kind.DIVIDE: "div",
    Kind.FUNCTION: """
        exp expm1 log log2 log10 log1p sqrt rsqrt sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh atan2 pow
        erf erfc sigmoid hypot
    """,
    Kind.SUM: """
        sum cumsum scatter_add index_add bincount col2im reflection_pad1d_backward reflection_pad2d_backward
        reflection_pad3d_backward replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward
        upsample_nearest1d_backward upsample_nearest2d_backward upsample_nearest3d_backward
        _upsample_nearest_exact1d_backward _upsample_nearest_exact2d_backward _upsample_nearest_exact3d_backward
        max_pool2d_with_indices_backward max_pool3d_with_indices_backward adaptive_max_pool2d_backward
        adaptive_max_pool3d_backward unfold_backward
    """,
    Kind.BLEND: """
        avg_pool2d avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d avg_pool2d_backward avg_pool3d_backward
        _adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward
    """,
    Kind.LOG_SUM: "logcumsumexp",
    Kind.DOT: "mm bmm convolution",
    Kind.PRODUCT: "prod cumprod",
    Kind.SELECT: "abs relu hardtanh clamp clamp_min clamp_max maximum minimum fmax fmin amax amin scatter_reduce",
    Kind.RANK: """
        max min argmax argmin sort topk median kthvalue cummax cummin max_pool2d_with_indices max_pool3d_with_indices
        adaptive_max_pool2d adaptive_max_pool3d
    """,
    Kind.JUMP: "floor ceil round trunc sign searchsorted bucketize",
    Kind.COMPARE: "eq ne lt le gt ge",
    Kind.DISCRETE: "isnan isinf signbit nonzero",
    Kind.READ: "_local_scalar_dense",
}
PRODUCTS = (Kind.MULTIPLY, Kind.DIVIDE, Kind.DOT)
UNDEFINING = (Kind.ADD, *PRODUCTS)  # they can make a NaN that a kernel may avoid
KINDS = {name: kind for kind, names in _NAMES.items() for name in names.split()}
