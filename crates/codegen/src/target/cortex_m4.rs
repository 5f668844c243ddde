//! The Cortex-M4, and the M7 and M33, which have its DSP extension.

use super::costs::IN_ORDER;
use super::thumb::{self, CORTEX_M, MPS2, MPS3, QEMU, SATURATE_I8, SATURATE_I16, SATURATE_U8};
use super::{Costs, Dialect, Emulation, Target, Timing, smlad};

/// A float product is a multiplication and an addition, as `vfma` takes three cycles. A taken branch takes three
/// too, and a load that is not in a group two.
const COSTS: Costs = Costs { float_product: 2.0, step: 6.0, guard: 7.0, tile: 14.0, ..IN_ORDER };

/// The M4 has no instruction that rounds a float, and the library's `rintf` takes dozens. From 2^23 on floats are
/// whole, so adding that rounds.
const ROUND_EVEN: &str = "#if __ARM_ARCH < 8 && defined(__ARM_FP) && __ARM_FP < 8
float size = __builtin_fabsf(a);
return size < 8388608.0f ? __builtin_copysignf((size + 8388608.0f) - 8388608.0f, a) : a;
#else
return __builtin_rintf(a);
#endif";

pub const CORTEX_M4: Target = Target {
    name: "cortex-m4",
    condition: super::condition::THUMB_DSP,
    float_registers: Some(27),
    costs: &COSTS,
    c: Dialect {
        scalars: bodies! {
            fma thumb::FMA;
            round_even ROUND_EVEN;
            saturate_i8 SATURATE_I8;
            saturate_u8 SATURATE_U8;
            saturate_i16 SATURATE_I16;
            mulhigh_add "int32_t sum;\n__asm__(\"smmla %0, %1, %2, %3\" : \"=r\"(sum) : \"r\"(a), \"r\"(b), \"r\"(c));\nreturn sum;";
        },
        ..CORTEX_M.c
    },
    dots: &[smlad::BYTES, smlad::HALFWORDS],
    timing: Some(Timing::M4),
    emulation: Some(Emulation { flags: "-mcpu=cortex-m4 -mfloat-abi=hard", board: Some(MPS2), ..QEMU }),
    ..CORTEX_M
};

/// It takes the M4's choices, as its floating-point unit is of the same small kind.
pub const CORTEX_M33: Target = Target {
    name: "cortex-m33",
    timing: None,
    emulation: Some(Emulation { flags: "-mcpu=cortex-m33 -mfloat-abi=hard", board: Some(MPS3), ..QEMU }),
    ..CORTEX_M4
};

/// It predicts branches and pipelines `vfma`, so every instruction counts alike, and float products are fused.
pub const CORTEX_M7: Target = Target {
    name: "cortex-m7",
    costs: &IN_ORDER,
    has_fma: true,
    fuses_scalars: true,
    timing: None,
    emulation: Some(Emulation { flags: "-mcpu=cortex-m7 -mfloat-abi=hard", board: Some(MPS3), ..QEMU }),
    ..CORTEX_M4
};

pub static WITH_SMALL_TILES: [Target; 3] = [
    Target { dots: smlad::TWO_ROWS, ..CORTEX_M4 },
    Target { dots: smlad::TWO_ROWS, ..CORTEX_M33 },
    Target { dots: smlad::TWO_ROWS, ..CORTEX_M7 },
];
