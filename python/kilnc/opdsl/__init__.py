"""Operators in index notation, with the names of MLIR's `mlir.dialects.linalg.opdsl.lang`.

@linalg_structured_op
def Distance(A=TensorDef(T, S.N, S.K), B=TensorDef(T, S.M, S.K), C=TensorDef(T, S.N, S.M, output=True)):
    C[D.n, D.m] += UnaryFn.square(A[D.n, D.k] - B[D.m, D.k])

This package only writes a definition down, in kilnc's op language. The `kilnc` command checks and compiles it.
"""

from ._affine import AffineExprDef, D, DimDef, S, SymbolDef
from ._definition import (
    Canonicalizer,
    ContractionOpInterface,
    ConvolutionOpInterface,
    FillOpInterface,
    OpDefinitionDef,
    OpInterfaceDef,
    defines,
    domain,
    extern,
    implements,
)
from ._op import DefinedOpCallable, linalg_structured_op
from ._operands import (
    BinaryFnAttrDef,
    IndexAttrDef,
    LocalDef,
    ScalarDef,
    TensorDef,
    TernaryFnAttrDef,
    TypeFnAttrDef,
    UnaryFnAttrDef,
)
from ._types import F32, F64, I32, I64, TV, T, TypeVar, U, V
from ._values import (
    BinaryFn,
    BinaryFnType,
    ReduceFn,
    ReduceFnType,
    TensorExpression,
    TernaryFn,
    TernaryFnType,
    TypeFn,
    TypeFnType,
    UnaryFn,
    UnaryFnType,
    const,
    index,
)

__all__ = [
    "AffineExprDef",
    "BinaryFn",
    "BinaryFnAttrDef",
    "BinaryFnType",
    "Canonicalizer",
    "ContractionOpInterface",
    "ConvolutionOpInterface",
    "D",
    "DefinedOpCallable",
    "DimDef",
    "F32",
    "F64",
    "FillOpInterface",
    "I32",
    "I64",
    "IndexAttrDef",
    "LocalDef",
    "OpDefinitionDef",
    "OpInterfaceDef",
    "ReduceFn",
    "ReduceFnType",
    "S",
    "ScalarDef",
    "SymbolDef",
    "T",
    "TV",
    "TensorDef",
    "TensorExpression",
    "TernaryFn",
    "TernaryFnAttrDef",
    "TernaryFnType",
    "TypeFn",
    "TypeFnAttrDef",
    "TypeFnType",
    "TypeVar",
    "U",
    "UnaryFn",
    "UnaryFnAttrDef",
    "UnaryFnType",
    "V",
    "const",
    "defines",
    "domain",
    "extern",
    "implements",
    "index",
    "linalg_structured_op",
]
