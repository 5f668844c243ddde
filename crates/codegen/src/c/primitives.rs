//! The vector primitives. Each has a body in GNU C, or one made of other primitives; a target may have a better one.
//! Kernels touch vectors through these alone.
//!
//! In the text, `F`, `I` and `U` are the vector types of floats, signed and unsigned integers, `H` and `B` those of
//! unsigned half words and bytes, and `P` is the type of a comparison's outcome. `N` is the number of lanes, `$` that of
//! bits, and `@name` is another primitive.

macro_rules! primitives {
    ($($result:literal $name:ident($parameters:literal) $body:literal;)*) => {
        /// The name of each, and its result, parameters and body.
        pub const PRIMITIVES: &[(&str, [&str; 3])] = &[$((stringify!($name), [$result, $parameters, $body])),*];
    };
}

primitives! {
    "F" splat_f32("float a") "return a - (F){0};";
    "I" splat_i32("int32_t a") "return a - (I){0};";
    "F" load_f32("const float *p") "F r;\nkc_memcpy(&r, p, sizeof r);\nreturn r;";
    "void" store_f32("float *p, F a") "kc_memcpy(p, &a, sizeof a);";
    "I" load_i32("const int32_t *p") "I r;\nkc_memcpy(&r, p, sizeof r);\nreturn r;";
    "void" store_i32("int32_t *p, I a") "kc_memcpy(p, &a, sizeof a);";
    "I" load_i8("const int8_t *p") "I r;\nfor (int n = 0; n < N; n++) r[n] = p[n];\nreturn r;";
    "I" load_u8("const uint8_t *p") "return @and(@load_i8((const int8_t *)p), @splat_i32(255));";
    "void" store_u8("uint8_t *p, I a") "for (int n = 0; n < N; n++) p[n] = (uint8_t)a[n];";
    "void" store_i8("int8_t *p, I a") "@store_u8((uint8_t *)p, a);";
    "I" load_i16("const int16_t *p") "I r;\nfor (int n = 0; n < N; n++) r[n] = p[n];\nreturn r;";
    "void" store_i16("int16_t *p, I a") "for (int n = 0; n < N; n++) p[n] = (int16_t)a[n];";
    "I" load_u16("const uint16_t *p") "return @and(@load_i16((const int16_t *)p), @splat_i32(65535));";
    "void" store_u16("uint16_t *p, I a") "@store_i16((int16_t *)p, a);";
    "I" load_bool("const uint8_t *p") "return @mask(@less_i32(@splat_i32(0), @load_u8(p)));";
    "void" store_bool("uint8_t *p, I a") "@store_u8(p, @and(a, @splat_i32(1)));";

    "F" load_some_f32("const float *p, int count") "F r = {0};\nfor (int n = 0; n < count; n++) r[n] = p[n];\nreturn r;";
    "void" store_some_f32("float *p, F a, int count") "for (int n = 0; n < count; n++) p[n] = a[n];";

    // The value as it is, in a register.
    "F" hold_f32("F a") "return a;";
    "I" hold_i32("I a") "return a;";
    "float" lane_f32("F a, ptrdiff_t n") "return a[n];";
    "int32_t" lane_i32("I a, ptrdiff_t n") "return a[n];";
    "void" set_lane_f32("F *a, ptrdiff_t n, float value") "(*a)[n] = value;";
    "void" set_lane_i32("I *a, ptrdiff_t n, int32_t value") "(*a)[n] = value;";
    // So many lanes of `b` after as many of `a`. Only targets with wide vectors need them.
    "I" after_4_i32("I a, I b") "";
    "I" after_8_i32("I a, I b") "";
    "F" after_4_f32("F a, F b") "return @as_f32(@after_4_i32(@as_i32(a), @as_i32(b)));";
    "F" after_8_f32("F a, F b") "return @as_f32(@after_8_i32(@as_i32(a), @as_i32(b)));";
    "void" prefetch("const void *p") "__builtin_prefetch(p, 0, 2);";

    "F" as_f32("I a") "return (F)a;";
    "I" as_i32("F a") "return (I)a;";
    "F" to_f32("I a") "return __builtin_convertvector(a, F);";
    // Only for values that fit.
    "I" truncated("F a") "return __builtin_convertvector(a, I);";

    "F" add_f32("F a, F b") "return a + b;";
    "F" sub_f32("F a, F b") "return a - b;";
    "F" mul_f32("F a, F b") "return a * b;";
    "F" div_f32("F a, F b") "return a / b;";
    "I" and("I a, I b") "return a & b;";
    "I" or("I a, I b") "return a | b;";
    "I" xor("I a, I b") "return a ^ b;";
    "I" add_u32("I a, I b") "return (I)((U)a + (U)b);";
    "I" sub_u32("I a, I b") "return (I)((U)a - (U)b);";
    "I" mul_u32("I a, I b") "return (I)((U)a * (U)b);";
    "I" add_u16("I a, I b") "return (I)((H)a + (H)b);";
    "I" sub_u16("I a, I b") "return (I)((H)a - (H)b);";
    "I" mul_u16("I a, I b") "return (I)((H)a * (H)b);";
    "I" add_u8("I a, I b") "return (I)((B)a + (B)b);";
    "I" sub_u8("I a, I b") "return (I)((B)a - (B)b);";
    "I" mul_u8("I a, I b") "return (I)((B)a * (B)b);";
    "F" neg("F a") "return -a;";
    "I" not("I a") "return @xor(a, @splat_i32(-1));";
    "I" shl("I a, int count") "return (I)((U)a << count);";
    "I" shr("I a, int count") "return a >> count;";
    "I" shr_u8("I a, int count") "return (I)((B)a >> count);";
    "I" shl_each("I a, I b") "return (I)((U)a << (U)b);";
    "I" shr_each("I a, I b") "return a >> b;";
    "F" fma("F a, F b, F c") "return @add_f32(@mul_f32(a, b), c);";
    "I" mask("P p") "return p;";
    "P" test("I mask") "return mask;";
    "P" equal_i32("I a, I b") "return a == b;";
    "P" less_i32("I a, I b") "return a < b;";
    "P" lessequal_i32("I a, I b") "return a <= b;";
    "P" equal_f32("F a, F b") "return a == b;";
    "P" less_f32("F a, F b") "return a < b;";
    "P" lessequal_f32("F a, F b") "return a <= b;";
    "I" select_i32("P p, I a, I b") "return @or(@and(p, a), @and(@not(p), b));";
    "F" select_f32("P p, F a, F b") "return @as_f32(@select_i32(p, @as_i32(a), @as_i32(b)));";
    "F" at_least("F a, F bound") "return @select_f32(@lessequal_f32(a, bound), bound, a);";
    "F" at_most("F a, F bound") "return @select_f32(@lessequal_f32(bound, a), bound, a);";
    "F" rectify("F a") "return @at_least(a, @splat_f32(0));";
    // Taken both ways round, the results differ only for NaN and for zeros of two signs.
    "F" max_f32("F a, F b")
        "I is_number = @and(@equal_f32(a, a), @equal_f32(b, b));\n\
         return @as_f32(@or(@and(@as_i32(@at_least(a, b)), @as_i32(@at_least(b, a))), @not(is_number)));";
    "F" min_f32("F a, F b") "return @as_f32(@or(@as_i32(@at_most(a, b)), @as_i32(@at_most(b, a))));";
    "I" max_i32("I a, I b") "return @select_i32(@less_i32(b, a), a, b);";
    "I" min_i32("I a, I b") "return @select_i32(@less_i32(a, b), a, b);";
    "I" mul_high("I a, I b") "for (int n = 0; n < N; n++) a[n] = (int32_t)((int64_t)a[n] * b[n] >> 32);\nreturn a;";
    "F" abs("F a") "return @as_f32(@and(@as_i32(a), @splat_i32(INT32_MAX)));";
    "F" sqrt("F a") "for (int n = 0; n < N; n++) a[n] = __builtin_sqrtf(a[n]);\nreturn a;";
    "F" roundeven("F a") "for (int n = 0; n < N; n++) a[n] = __builtin_rintf(a[n]);\nreturn a;";
    "F" floor("F a") "for (int n = 0; n < N; n++) a[n] = __builtin_floorf(a[n]);\nreturn a;";
    "F" ceil("F a") "for (int n = 0; n < N; n++) a[n] = __builtin_ceilf(a[n]);\nreturn a;";
    "F" trunc("F a") "for (int n = 0; n < N; n++) a[n] = __builtin_truncf(a[n]);\nreturn a;";
    "I" clamp_to_int("F a, float low, float high")
        "a = @at_most(@at_least(@select_f32(@equal_f32(a, a), a, @splat_f32(0)), @splat_f32(low)), @splat_f32(high));\n\
         return @truncated(a);";
    "I" to_i32("F a")
        "return @select_i32(@less_f32(@splat_f32(2147483520.0f), a), @splat_i32(INT32_MAX), @clamp_to_int(a, -2147483648.0f, 2147483520.0f));";

    // Vectors of narrow lanes have the type `I` too. A target whose instructions need it gives the empty body.
    "I" load_narrow("const void *p") "I r;\nkc_memcpy(&r, p, sizeof r);\nreturn r;";
    "void" store_narrow("void *p, I a") "kc_memcpy(p, &a, sizeof a);";
    "I" load_i8_as_i16("const int8_t *p") "H r;\nfor (int n = 0; n < 2 * N; n++) r[n] = (uint16_t)p[n];\nreturn (I)r;";
    "I" load_u8_as_i16("const uint8_t *p") "H r;\nfor (int n = 0; n < 2 * N; n++) r[n] = p[n];\nreturn (I)r;";
    "I" splat_u16("uint16_t a") "return (I)(a - (H){0});";
    "I" splat_u8("uint8_t a") "return (I)(a - (B){0});";
    "I" repeat("const void *p") "int32_t run;\nkc_memcpy(&run, p, sizeof run);\nreturn @splat_i32(run);";
    "I" vpdpbusd("I sum, I a, I b") "";
    "I" join("const int8_t *p, const int8_t *q") "";
}
