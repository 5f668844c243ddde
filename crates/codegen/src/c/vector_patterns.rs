//! The vector primitives: each has a body in plain GNU C, and perhaps a better one for a target.
//!
//! In the text, `F`, `I` and `U` are the vector types of floats, signed and unsigned integers, `P` is the type
//! of a comparison's outcome, `N` is the number of lanes, and `@name` is another primitive.

use crate::Target;

pub struct Pattern {
    pub name: &'static str,
    pub result: &'static str,
    pub parameters: &'static str,
    generic: &'static str,
    /// AVX2, AVX-512 and NEON; empty where the generic body serves.
    special: [&'static str; 3],
}

impl Pattern {
    pub fn body(&self, target: Target, is_generic: bool) -> &'static str {
        let special = match target {
            _ if is_generic => "",
            Target::X86_64V3 => self.special[0],
            Target::X86_64V4 => self.special[1],
            Target::Aarch64 => self.special[2],
            Target::CortexM55 => HELIUM.iter().find(|row| row.0 == self.name).map_or("", |row| row.1),
            Target::Portable | Target::CortexM4 => "",
        };
        if special.is_empty() { self.generic } else { special }
    }
}

/// GCC 12 miscompiles code with predicates that it can see into, be they from GNU C's comparisons or from
/// intrinsics (tests/compilers/helium_masks.c), and takes a predicated store to write all its lanes
/// (helium_predicated_store.c). So it gets assembly, and clang gets the intrinsic.
macro_rules! predicated {
    ($intrinsic:expr, $assembly:expr) => {
        concat!("#ifdef __clang__\n", $intrinsic, "\n#else\n", $assembly, "\n#endif")
    };
}

/// Helium's own "less" holds for NaN, so all are written as `b` against `a`.
macro_rules! comparison {
    ($condition:literal, $kind:literal, $suffix:literal, $vector:literal) => {
        predicated!(
            concat!("return vcmp", $condition, "q_", $kind, "((", $vector, ")b, (", $vector, ")a);"),
            concat!(
                "P p;\n__asm__(\"vcmp.",
                $suffix,
                " ",
                $condition,
                ", %q1, %q2\" : \"=Up\"(p) : \"w\"(b), \"w\"(a));\nreturn p;"
            )
        )
    };
}

/// The bodies for Helium, by name.
const HELIUM: &[(&str, &str)] = &[
    ("splat_f32", "return (F)vdupq_n_f32(a);"),
    ("splat_i32", "return (I)vdupq_n_s32(a);"),
    ("load_f32", "return (F)vldrwq_f32(p);"),
    ("store_f32", "vstrwq_f32(p, (float32x4_t)a);"),
    ("load_i32", "return (I)vldrwq_s32(p);"),
    ("store_i32", "vstrwq_s32(p, (int32x4_t)a);"),
    // GCC 12 takes the intrinsics that widen or narrow to touch one byte, and reorders other accesses past them:
    // tests/compilers/helium_widening.c.
    (
        "load_i8",
        "I r;\n__asm__(\"vldrb.s32 %q0, [%1]\" : \"=w\"(r) : \"l\"(p), \"m\"(*(const int8_t(*)[4])p));\nreturn r;",
    ),
    (
        "load_u8",
        "I r;\n__asm__(\"vldrb.u32 %q0, [%1]\" : \"=w\"(r) : \"l\"(p), \"m\"(*(const uint8_t(*)[4])p));\nreturn r;",
    ),
    ("store_u8", "__asm__(\"vstrb.32 %q1, [%2]\" : \"=m\"(*(uint8_t(*)[4])p) : \"w\"(a), \"l\"(p));"),
    (
        "load_some_f32",
        predicated!(
            "return (F)vldrwq_z_f32(p, vctp32q((uint32_t)count));",
            "F r;\n__asm__(\"vctp.32 %2\\n\\tvpst\\n\\tvldrwt.32 %q0, [%1]\" : \"=w\"(r) : \"r\"(p), \"r\"(count) : \"p0\", \"memory\");\nreturn r;"
        ),
    ),
    (
        "store_some_f32",
        predicated!(
            "vstrwq_p_f32(p, (float32x4_t)a, vctp32q((uint32_t)count));",
            "__asm__ __volatile__(\"vctp.32 %2\\n\\tvpst\\n\\tvstrwt.32 %q0, [%1]\" : : \"w\"(a), \"r\"(p), \"r\"(count) : \"p0\", \"memory\");"
        ),
    ),
    ("mask", "return @select_i32(p, @splat_i32(-1), @splat_i32(0));"),
    ("test", "return @less_i32(mask, @splat_i32(0));"),
    (
        "select_i32",
        predicated!(
            "return (I)vpselq_s32((int32x4_t)a, (int32x4_t)b, p);",
            "I r;\n__asm__(\"vpsel %q0, %q1, %q2\" : \"=w\"(r) : \"w\"(a), \"w\"(b), \"Up\"(p));\nreturn r;"
        ),
    ),
    ("equal_i32", comparison!("eq", "s32", "i32", "int32x4_t")),
    ("less_i32", comparison!("gt", "s32", "s32", "int32x4_t")),
    ("lessequal_i32", comparison!("ge", "s32", "s32", "int32x4_t")),
    ("equal_f32", comparison!("eq", "f32", "f32", "float32x4_t")),
    ("less_f32", comparison!("gt", "f32", "f32", "float32x4_t")),
    ("lessequal_f32", comparison!("ge", "f32", "f32", "float32x4_t")),
    // The instructions order the zeros, but drop a NaN.
    (
        "max_f32",
        "F r = (F)vmaxnmq_f32((float32x4_t)a, (float32x4_t)b);\nreturn @select_f32(@equal_f32(a, a), @select_f32(@equal_f32(b, b), r, b), a);",
    ),
    (
        "min_f32",
        "F r = (F)vminnmq_f32((float32x4_t)a, (float32x4_t)b);\nreturn @select_f32(@equal_f32(a, a), @select_f32(@equal_f32(b, b), r, b), a);",
    ),
    ("fma", "return (F)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);"),
    ("max_i32", "return (I)vmaxq_s32((int32x4_t)a, (int32x4_t)b);"),
    ("min_i32", "return (I)vminq_s32((int32x4_t)a, (int32x4_t)b);"),
    ("mul_high", "return (I)vmulhq_s32((int32x4_t)a, (int32x4_t)b);"),
    ("roundeven", "return (F)vrndnq_f32((float32x4_t)a);"),
    ("floor", "return (F)vrndmq_f32((float32x4_t)a);"),
    ("ceil", "return (F)vrndpq_f32((float32x4_t)a);"),
    ("trunc", "return (F)vrndq_f32((float32x4_t)a);"),
];

macro_rules! patterns {
    ($($result:literal $name:ident($parameters:literal) $generic:literal $([$avx2:literal, $avx512:literal, $neon:literal])?;)*) => {
        pub const PATTERNS: &[Pattern] = &[$(Pattern {
            name: stringify!($name),
            result: $result,
            parameters: $parameters,
            generic: $generic,
            special: [$([$avx2, $avx512, $neon],)? ["", "", ""]][0],
        }),*];
    };
}

patterns! {
    "F" splat_f32("float a") "return a - (F){0};";
    "I" splat_i32("int32_t a") "return a - (I){0};";
    "F" load_f32("const float *p") "F r;\nmemcpy(&r, p, sizeof r);\nreturn r;"
        ["return _mm256_loadu_ps(p);", "return _mm512_loadu_ps(p);", "return vld1q_f32(p);"];
    "void" store_f32("float *p, F a") "memcpy(p, &a, sizeof a);"
        ["_mm256_storeu_ps(p, a);", "_mm512_storeu_ps(p, a);", "vst1q_f32(p, a);"];
    "I" load_i32("const int32_t *p") "I r;\nmemcpy(&r, p, sizeof r);\nreturn r;"
        ["return (I)_mm256_loadu_si256((const __m256i *)p);", "", ""];
    "void" store_i32("int32_t *p, I a") "memcpy(p, &a, sizeof a);"
        ["_mm256_storeu_si256((__m256i *)p, (__m256i)a);", "", ""];
    "I" load_i8("const int8_t *p") "I r;\nfor (int n = 0; n < N; n++) r[n] = p[n];\nreturn r;"
        ["return (I)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)p));",
         "return (I)_mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *)p));",
         "uint32_t word;\nmemcpy(&word, p, 4);\nreturn vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(word))));"];
    "I" load_u8("const uint8_t *p") "return @load_i8((const int8_t *)p) & 255;"
        ["return (I)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)p));",
         "return (I)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)p));", ""];
    "void" store_u8("uint8_t *p, I a") "for (int n = 0; n < N; n++) p[n] = (uint8_t)a[n];"
        ["__m256i low = (__m256i)(a & 255);\n\
          __m128i words = _mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1));\n\
          _mm_storel_epi64((__m128i *)p, _mm_packus_epi16(words, words));",
         "_mm_storeu_si128((__m128i *)p, _mm512_cvtepi32_epi8((__m512i)a));",
         "int16x4_t words = vmovn_s32(a);\nint8x8_t bytes = vmovn_s16(vcombine_s16(words, words));\nmemcpy(p, &bytes, 4);"];
    "void" store_i8("int8_t *p, I a") "@store_u8((uint8_t *)p, a);";
    "I" load_bool("const uint8_t *p") "return @mask(@less_i32(@splat_i32(0), @load_u8(p)));";
    "void" store_bool("uint8_t *p, I a") "@store_u8(p, a & 1);";

    "F" load_some_f32("const float *p, int count") "F r = {0};\nfor (int n = 0; n < count; n++) r[n] = p[n];\nreturn r;"
        ["return _mm256_maskload_ps(p, (__m256i)((I){0, 1, 2, 3, 4, 5, 6, 7} < count));",
         "return _mm512_maskz_loadu_ps((__mmask16)((1u << count) - 1), p);", ""];
    "void" store_some_f32("float *p, F a, int count") "for (int n = 0; n < count; n++) p[n] = a[n];"
        ["if (__builtin_constant_p(count)) memcpy(p, &a, sizeof(float) * (size_t)count);\n\
          else _mm256_maskstore_ps(p, (__m256i)((I){0, 1, 2, 3, 4, 5, 6, 7} < count), a);",
         "_mm512_mask_storeu_ps(p, (__mmask16)((1u << count) - 1), a);", ""];

    // With every register taken, GCC would load a shared operand again for each use:
    // tests/compilers/reloaded_operand.c.
    "F" hold("F a") "return a;"
        ["__asm__(\"\" : \"+v\"(a));\nreturn a;", "__asm__(\"\" : \"+v\"(a));\nreturn a;", ""];
    "F" fma("F a, F b, F c") "return a * b + c;"
        ["return _mm256_fmadd_ps(a, b, c);", "return _mm512_fmadd_ps(a, b, c);", "return vfmaq_f32(c, a, b);"];
    "I" mask("P p") "return p;";
    "P" test("I mask") "return mask;";
    "P" equal_i32("I a, I b") "return a == b;";
    "P" less_i32("I a, I b") "return a < b;";
    "P" lessequal_i32("I a, I b") "return a <= b;";
    "P" equal_f32("F a, F b") "return a == b;";
    "P" less_f32("F a, F b") "return a < b;";
    "P" lessequal_f32("F a, F b") "return a <= b;";
    "I" select_i32("P p, I a, I b") "return (p & a) | (~p & b);";
    "F" select_f32("P p, F a, F b") "return (F)@select_i32(p, (I)a, (I)b);"
        ["return _mm256_blendv_ps(b, a, (F)p);", "", ""];
    // The x86 instructions give their second operand when either is NaN, or both are zeros.
    "F" at_least("F a, F bound") "return @select_f32(@lessequal_f32(a, bound), bound, a);"
        ["return _mm256_max_ps(bound, a);", "return _mm512_max_ps(bound, a);", "return vmaxq_f32(a, bound);"];
    "F" at_most("F a, F bound") "return @select_f32(@lessequal_f32(bound, a), bound, a);"
        ["return _mm256_min_ps(bound, a);", "return _mm512_min_ps(bound, a);", "return vminq_f32(a, bound);"];
    "F" rectify("F a") "return @at_least(a, @splat_f32(0));"
        ["return _mm256_and_ps(a, _mm256_cmp_ps(a, _mm256_setzero_ps(), _CMP_NLE_UQ));",
         "return _mm512_maskz_mov_ps(_mm512_cmp_ps_mask(a, _mm512_setzero_ps(), _CMP_NLE_UQ), a);", ""];
    // Taken both ways round, the results differ only for NaN and for zeros of two signs.
    "F" max_f32("F a, F b") "return (F)(((I)@at_least(a, b) & (I)@at_least(b, a)) | (a != a) | (b != b));"
        ["return _mm256_or_ps(_mm256_and_ps(_mm256_max_ps(a, b), _mm256_max_ps(b, a)), _mm256_cmp_ps(a, b, _CMP_UNORD_Q));",
         "return _mm512_mask_add_ps(_mm512_range_ps(a, b, 5), _mm512_cmp_ps_mask(a, b, _CMP_UNORD_Q), a, b);",
         "return vmaxq_f32(a, b);"];
    "F" min_f32("F a, F b") "return (F)((I)@at_most(a, b) | (I)@at_most(b, a));" ["", "", "return vminq_f32(a, b);"];
    "I" max_i32("I a, I b") "return @select_i32(a > b, a, b);"
        ["return (I)_mm256_max_epi32((__m256i)a, (__m256i)b);", "return (I)_mm512_max_epi32((__m512i)a, (__m512i)b);",
         "return vmaxq_s32(a, b);"];
    "I" min_i32("I a, I b") "return @select_i32(a < b, a, b);"
        ["return (I)_mm256_min_epi32((__m256i)a, (__m256i)b);", "return (I)_mm512_min_epi32((__m512i)a, (__m512i)b);",
         "return vminq_s32(a, b);"];
    "I" mul_high("I a, I b") "for (int n = 0; n < N; n++) a[n] = (int32_t)((int64_t)a[n] * b[n] >> 32);\nreturn a;";
    "F" abs("F a") "return (F)((I)a & 0x7fffffff);";
    "F" sqrt("F a") "for (int n = 0; n < N; n++) a[n] = sqrtf(a[n]);\nreturn a;"
        ["return _mm256_sqrt_ps(a);", "return _mm512_sqrt_ps(a);", "return vsqrtq_f32(a);"];
    "F" roundeven("F a") "for (int n = 0; n < N; n++) a[n] = rintf(a[n]);\nreturn a;"
        ["return _mm256_round_ps(a, 8);", "return _mm512_roundscale_ps(a, 8);", "return vrndnq_f32(a);"];
    "F" floor("F a") "for (int n = 0; n < N; n++) a[n] = floorf(a[n]);\nreturn a;"
        ["return _mm256_round_ps(a, 9);", "return _mm512_roundscale_ps(a, 9);", "return vrndmq_f32(a);"];
    "F" ceil("F a") "for (int n = 0; n < N; n++) a[n] = ceilf(a[n]);\nreturn a;"
        ["return _mm256_round_ps(a, 10);", "return _mm512_roundscale_ps(a, 10);", "return vrndpq_f32(a);"];
    "F" trunc("F a") "for (int n = 0; n < N; n++) a[n] = truncf(a[n]);\nreturn a;"
        ["return _mm256_round_ps(a, 11);", "return _mm512_roundscale_ps(a, 11);", "return vrndq_f32(a);"];
    "I" clamp_to_int("F a, float low, float high")
        "a = @at_most(@at_least(@select_f32(@equal_f32(a, a), a, @splat_f32(0)), @splat_f32(low)), @splat_f32(high));\n\
         return __builtin_convertvector(a, I);";
    "I" to_i32("F a")
        "return @select_i32(@less_f32(@splat_f32(2147483520.0f), a), @splat_i32(INT32_MAX), @clamp_to_int(a, -2147483648.0f, 2147483520.0f));";
}
