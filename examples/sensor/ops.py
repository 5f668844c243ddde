"""The operators of the model that ONNX lacks. `sensor.ops` has the same in the op language."""

from kilnc.opdsl import *


@linalg_structured_op
def Biquad(
    X: TensorDef = TensorDef(F32, S.C, S.N),
    coefficients: TensorDef = TensorDef(F32, 5),
    Y: TensorDef = TensorDef(F32, S.C, S.N, output=True),
) -> None:
    """A recursive filter on each channel, from rest."""
    extern("biquad")


@linalg_structured_op
def ZeroCrossings(
    X: TensorDef = TensorDef(T, S.C, S.N), Y: TensorDef = TensorDef(I32, S.C, output=True)
) -> None:
    """How often each channel changes its sign."""
    Y[D.c] += TernaryFn.select((X[D.c, D.t] < 0) != (X[D.c, D.t + 1] < 0), 1, 0)


@linalg_structured_op
def Rms(
    X: TensorDef = TensorDef(T, S.C, S.N),
    Y: TensorDef = TensorDef(T, S.C, output=True),
    floor: ScalarDef = ScalarDef(T, default=0.0),
) -> None:
    """The root of each channel's mean square, plus a floor."""
    energy = LocalDef(T, S.C)
    energy[D.c] += UnaryFn.square(X[D.c, D.t])
    Y[D.c] = UnaryFn.sqrt(energy[D.c] / TypeFn.cast_signed(T, index(S.N)) + floor)
