//! Rounding floats to integers, for vector units that have no instruction for it.

use super::Bodies;

pub const BY_ADDITION: Bodies = bodies! {
    // From 2^23 on, every float is an integer.
    roundeven "F size = @abs(a), rounder = @splat_f32(8388608.0f);\n\
        I rounded = @as_i32(@sub_f32(@add_f32(size, rounder), rounder));\n\
        return @select_f32(@less_f32(size, rounder), @as_f32(@or(rounded, @and(@as_i32(a), @splat_i32(INT32_MIN)))), a);";
    floor "F nearest = @roundeven(a);\nreturn @select_f32(@less_f32(a, nearest), @sub_f32(nearest, @splat_f32(1)), nearest);";
    ceil "return @neg(@floor(@neg(a)));";
    trunc "return @as_f32(@or(@as_i32(@floor(@abs(a))), @and(@as_i32(a), @splat_i32(INT32_MIN))));";
};
