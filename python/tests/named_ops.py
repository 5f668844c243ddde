"""Some of the named ops of MLIR's linalg dialect. `scripts/check_opdsl_library.py` compares them with LLVM's."""

from kilnc.opdsl import *

T1, T2 = TV.T1, TV.T2
signed = TypeFn.cast_signed
HEIGHT, WIDTH = S.OH * S.SH + S.KH * S.DH, S.OW * S.SW + S.KW * S.DW
ROW, COLUMN = D.y * S.SH + D.ky * S.DH, D.x * S.SW + D.kx * S.DW


def product(a, b, to=U):
    return signed(to, a) * signed(to, b)


def centred(value, zero_point):
    return signed(U, value) - signed(U, zero_point)


@linalg_structured_op
def copy(I=TensorDef(T1), O=TensorDef(U, output=True), cast=TypeFnAttrDef(default=signed)):
    defines(Canonicalizer)
    O[None] = cast(U, I[None])


@linalg_structured_op
def elemwise_unary(
    I=TensorDef(T1),
    O=TensorDef(U, output=True),
    fun=UnaryFnAttrDef(default=UnaryFn.exp),
    cast=TypeFnAttrDef(default=signed),
):
    O[None] = fun(cast(U, I[None]))


@linalg_structured_op
def elemwise_binary(
    lhs=TensorDef(T1),
    rhs=TensorDef(T2),
    O=TensorDef(U, output=True),
    fun=BinaryFnAttrDef(default=BinaryFn.add),
    cast=TypeFnAttrDef(default=signed),
):
    O[None] = fun(cast(U, lhs[None]), cast(U, rhs[None]))


@linalg_structured_op
def select(cond=TensorDef(U), lhs=TensorDef(T1), rhs=TensorDef(T1), O=TensorDef(T1, output=True)):
    O[None] = TernaryFn.select(cond[None], lhs[None], rhs[None])


@linalg_structured_op
def div_unsigned(lhs=TensorDef(T1), rhs=TensorDef(T1), O=TensorDef(T1, output=True)):
    O[None] = BinaryFn.div_unsigned(lhs[None], rhs[None])


@linalg_structured_op(op_name="powf", op_class_name="PowFOp")
def power(lhs=TensorDef(T1), rhs=TensorDef(T1), O=TensorDef(T1, output=True)):
    O[None] = BinaryFn.powf(lhs[None], rhs[None])


@linalg_structured_op
def matmul(
    A=TensorDef(T1, S.M, S.K),
    B=TensorDef(T2, S.K, S.N),
    C=TensorDef(U, S.M, S.N, output=True),
    cast=TypeFnAttrDef(default=signed),
):
    """A matrix product."""
    implements(ContractionOpInterface)
    domain(D.i, D.j, D.k)
    C[D.i, D.j] += cast(U, A[D.i, D.k]) * cast(U, B[D.k, D.j])


@linalg_structured_op
def matmul_transpose_a(
    A=TensorDef(T1, S.K, S.N),
    B=TensorDef(T2, S.K, S.M),
    C=TensorDef(U, S.M, S.N, output=True),
    cast=TypeFnAttrDef(default=signed),
):
    # As in LLVM, the output's shape contradicts its subscripts, and they count.
    implements(ContractionOpInterface)
    C[D.i, D.j] += cast(U, A[D.k, D.i]) * cast(U, B[D.k, D.j])


@linalg_structured_op
def quantized_matmul(
    A=TensorDef(T1, S.M, S.K),
    B=TensorDef(T2, S.K, S.N),
    AZp=ScalarDef(I32),
    BZp=ScalarDef(I32),
    C=TensorDef(U, S.M, S.N, output=True),
):
    C[D.i, D.j] += centred(A[D.i, D.k], AZp) * centred(B[D.k, D.j], BZp)


@linalg_structured_op
def mmt4d(
    lhs=TensorDef(TV.LhsType, S.M, S.K, S.m, S.k),
    rhs=TensorDef(TV.RhsType, S.N, S.K, S.n, S.k),
    accum=TensorDef(TV.AccumType, S.M, S.N, S.m, S.n, output=True),
):
    implements(ContractionOpInterface)
    accum[D.M, D.N, D.m, D.n] += product(lhs[D.M, D.K, D.m, D.k], rhs[D.N, D.K, D.n, D.k], TV.AccumType)
    domain(D.M, D.N, D.K, D.m, D.n, D.k)


@linalg_structured_op
def batch_reduce_matmul(
    A=TensorDef(T1, S.B, S.M, S.K), B=TensorDef(T2, S.B, S.K, S.N), C=TensorDef(U, S.M, S.N, output=True)
):
    implements(ContractionOpInterface)
    C[D.i, D.j] += signed(U, A[D.b, D.i, D.k] * signed(U, B[D.b, D.k, D.j]))


@linalg_structured_op
def matvec(A=TensorDef(T1, S.M, S.N), y=TensorDef(T2, S.N), x=TensorDef(U, S.M, output=True)):
    implements(ContractionOpInterface)
    x[D.i] += product(A[D.i, D.k], y[D.k])


@linalg_structured_op
def dot(A=TensorDef(T1, S.M), B=TensorDef(T2, S.M), C=TensorDef(U, output=True)):
    implements(ContractionOpInterface)
    C[None] += product(A[D.k], B[D.k])


@linalg_structured_op
def conv_1d(I=TensorDef(T1, S.OW + S.KW), K=TensorDef(T2, S.KW), O=TensorDef(U, S.OW, output=True)):
    implements(ConvolutionOpInterface)
    O[D.i] += product(I[D.i + D.k], K[D.k])


@linalg_structured_op
def conv_1d_nwc_wcf(
    I=TensorDef(T1, S.N, WIDTH, S.C),
    K=TensorDef(T2, S.KW, S.C, S.F),
    O=TensorDef(U, S.N, S.OW, S.F, output=True),
    strides=IndexAttrDef(S.SW, default=[1]),
    dilations=IndexAttrDef(S.DW, default=[1]),
):
    implements(ConvolutionOpInterface)
    domain(D.n, D.x, D.f, D.kx, D.c)
    O[D.n, D.x, D.f] += product(I[D.n, COLUMN, D.c], K[D.kx, D.c, D.f])


@linalg_structured_op
def conv_2d_nhwc_hwcf(
    I=TensorDef(T1, S.N, HEIGHT, WIDTH, S.C),
    K=TensorDef(T2, S.KH, S.KW, S.C, S.F),
    O=TensorDef(U, S.N, S.OH, S.OW, S.F, output=True),
    strides=IndexAttrDef(S.SH, S.SW, default=[1, 1]),
    dilations=IndexAttrDef(S.DH, S.DW, default=[1, 1]),
):
    implements(ConvolutionOpInterface)
    domain(D.n, D.y, D.x, D.f, D.ky, D.kx, D.c)
    O[D.n, D.y, D.x, D.f] += product(I[D.n, ROW, COLUMN, D.c], K[D.ky, D.kx, D.c, D.f])


@linalg_structured_op
def conv_2d_nhwc_hwcf_q(
    I=TensorDef(T1, S.N, HEIGHT, WIDTH, S.C),
    K=TensorDef(T2, S.KH, S.KW, S.C, S.F),
    IZp=ScalarDef(I32),
    KZp=ScalarDef(I32),
    O=TensorDef(U, S.N, S.OH, S.OW, S.F, output=True),
    strides=IndexAttrDef(S.SH, S.SW, default=[1, 1]),
    dilations=IndexAttrDef(S.DH, S.DW, default=[1, 1]),
):
    implements(ConvolutionOpInterface)
    domain(D.n, D.y, D.x, D.f, D.ky, D.kx, D.c)
    O[D.n, D.y, D.x, D.f] += centred(I[D.n, ROW, COLUMN, D.c], IZp) * centred(K[D.ky, D.kx, D.c, D.f], KZp)


@linalg_structured_op
def depthwise_conv_2d_nhwc_hwc(
    I=TensorDef(T1, S.N, HEIGHT, WIDTH, S.C),
    K=TensorDef(T2, S.KH, S.KW, S.C),
    O=TensorDef(U, S.N, S.OH, S.OW, S.C, output=True),
    strides=IndexAttrDef(S.SH, S.SW, default=[1, 1]),
    dilations=IndexAttrDef(S.DH, S.DW, default=[1, 1]),
):
    implements(ConvolutionOpInterface)
    domain(D.n, D.y, D.x, D.c, D.ky, D.kx)
    O[D.n, D.y, D.x, D.c] += product(I[D.n, ROW, COLUMN, D.c], K[D.ky, D.kx, D.c])


@linalg_structured_op
def pooling_nhwc_sum(
    I=TensorDef(T1, S.N, HEIGHT, WIDTH, S.C),
    K=TensorDef(T2, S.KH, S.KW, index_dims=[D.ky, D.kx]),
    O=TensorDef(U, S.N, S.OH, S.OW, S.C, output=True),
    strides=IndexAttrDef(S.SH, S.SW, default=[1, 1]),
    dilations=IndexAttrDef(S.DH, S.DW, default=[1, 1]),
):
    implements(ConvolutionOpInterface)
    domain(D.n, D.y, D.x, D.c, D.ky, D.kx)
    O[D.n, D.y, D.x, D.c] += signed(U, I[D.n, ROW, COLUMN, D.c])


@linalg_structured_op
def pooling_nhwc_max(
    I=TensorDef(T1, S.N, HEIGHT, WIDTH, S.C),
    K=TensorDef(T2, S.KH, S.KW, index_dims=[D.ky, D.kx]),
    O=TensorDef(U, S.N, S.OH, S.OW, S.C, output=True),
    strides=IndexAttrDef(S.SH, S.SW, default=[1, 1]),
    dilations=IndexAttrDef(S.DH, S.DW, default=[1, 1]),
):
    implements(ConvolutionOpInterface)
    domain(D.n, D.y, D.x, D.c, D.ky, D.kx)
    O[D.n, D.y, D.x, D.c] = ReduceFn.max_signed[D.ky, D.kx](signed(U, I[D.n, ROW, COLUMN, D.c]))


@linalg_structured_op
def pooling_nwc_max_unsigned(
    I=TensorDef(T1, S.N, WIDTH, S.C),
    K=TensorDef(T2, S.KW, index_dims=[D.kx]),
    O=TensorDef(U, S.N, S.OW, S.C, output=True),
    strides=IndexAttrDef(S.SW, default=[1]),
    dilations=IndexAttrDef(S.DW, default=[1]),
):
    implements(ConvolutionOpInterface)
    domain(D.n, D.x, D.c, D.kx)
    O[D.n, D.x, D.c] = ReduceFn.max_unsigned[D.kx](TypeFn.cast_unsigned(U, I[D.n, COLUMN, D.c]))


@linalg_structured_op
def pooling_nwc_min(
    I=TensorDef(T1, S.N, WIDTH, S.C),
    K=TensorDef(T2, S.KW, index_dims=[D.kx]),
    O=TensorDef(U, S.N, S.OW, S.C, output=True),
    strides=IndexAttrDef(S.SW, default=[1]),
    dilations=IndexAttrDef(S.DW, default=[1]),
):
    implements(ConvolutionOpInterface)
    domain(D.n, D.x, D.c, D.kx)
    O[D.n, D.x, D.c] = ReduceFn.min_signed[D.kx](signed(U, I[D.n, COLUMN, D.c]))


@linalg_structured_op
def fill(value=ScalarDef(T1), O=TensorDef(U, output=True)):
    implements(FillOpInterface)
    defines(Canonicalizer)
    O[None] = signed(U, value)


@linalg_structured_op
def fill_rng_2d(
    min=ScalarDef(F64), max=ScalarDef(F64), seed=ScalarDef(I32), O=TensorDef(T, S.M, S.N, output=True)
):
    state = seed
    for dim in D.i, D.j:
        state = (signed(I32, index(dim)) + state) * signed(I32, const(1103515245)) + signed(I32, const(12345))
    step = (max - min) * signed(F64, const(2.3283064e-10))
    O[D.i, D.j] = signed(T, (signed(F64, const(2**31 - 1)) + signed(F64, state)) * step + min)
