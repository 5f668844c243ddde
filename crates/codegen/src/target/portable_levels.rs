//! The default target: ISO C99, with bodies in vectors of 128, 256 and 512 bits that the compiler's macros select.
//!
//! A level's number is its lanes. It reads the scalar code's weights, and takes no more of the arena.

use super::portable::{C99, HOST, SCALAR, UNFUSED};
use super::x86_64::{V3, V4, VPMADDWD};
use super::{Bodies, Dialect, Dot, Target, aarch64, wasm};

pub const PORTABLE: Target = Target {
    levels: &[(16, &AVX512), (8, &AVX2), (4, &ANY_128_BITS)],
    c: Dialect {
        level_macros: Some(include_str!("portable_levels.c")),
        intrinsics: concat!(
            include_str!("portable_prelude.c"),
            include_str!("host_prelude.c"),
            include_str!("x86_windows.c")
        ),
        ..C99
    },
    ..SCALAR
};

const AVX512: Target = level_of(V4);
const AVX2: Target = level_of(V3);

const fn level_of(named: Target) -> Target {
    Target {
        dots: &[VPMADDWD],
        // The x32 ABI has these instructions, with pointers of 32 bits.
        pointer_bytes: None,
        has_fixed_layout: true,
        c: Dialect { features: "", ..named.c },
        ..named
    }
}

const IS_NEON: &str = "defined(__AARCH64EL__) && defined(__ARM_NEON)";

/// GNU C's vectors, with a processor's intrinsics where compilers do not find the instruction.
const ANY_128_BITS: Target = Target {
    name: "portable, 128 bits",
    lanes: 4,
    // SSE2 has the fewest, and needs one for each product.
    registers: 15,
    pointer_bytes: None,
    has_fma: false,
    has_fixed_layout: true,
    dots: &[Dot { cost: VPMADDWD.cost, ..wasm::DOT_I16X8 }],
    c: Dialect {
        primitives: &[GENERIC],
        primitives_if: &[
            ("defined(__SSE2__)", SSE2),
            (IS_NEON, NEON),
            (IS_NEON, aarch64::BASE),
            ("defined(__wasm_simd128__)", wasm::PRIMITIVES),
        ],
        scalars: UNFUSED,
        ..HOST.c
    },
    runs_here: || cfg!(any(target_arch = "x86_64", target_arch = "aarch64")),
    ..HOST
};

const GENERIC: Bodies = bodies! {
    // Arithmetic with a scalar would not compile where C evaluates floats in a wider format.
    splat_f32 "return (F){a, a, a, a};";
    dot_i16x8 "I low = @mul_u32(@shr(@shl(a, 16), 16), @shr(@shl(b, 16), 16));\n\
        return @add_u32(sum, @add_u32(low, @mul_u32(@shr(a, 16), @shr(b, 16))));";
};

const NEON: Bodies = bodies! {
    dot_i16x8 "int16x8_t x = (int16x8_t)a, w = (int16x8_t)b;\n\
        return vaddq_s32(sum, vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(w)), vmull_high_s16(x, w)));";
};

const SSE2: Bodies = bodies! {
    load_i16 "__m128i words = _mm_loadl_epi64((const __m128i *)(const void *)p);\n\
        return (I)_mm_unpacklo_epi16(words, words) >> 16;";
    store_i16 "__m128i words = (__m128i)@shr(@shl(a, 16), 16);\n\
        _mm_storel_epi64((__m128i *)(void *)p, _mm_packs_epi32(words, words));";
    load_i8 "int32_t four;\nkc_memcpy(&four, p, 4);\n\
        __m128i bytes = _mm_cvtsi32_si128(four), words = _mm_unpacklo_epi8(bytes, bytes);\n\
        return (I)_mm_unpacklo_epi16(words, words) >> 24;";
    store_u8 "__m128i words = _mm_packs_epi32((__m128i)(a & 255), (__m128i)(a & 255));\n\
        int32_t four = _mm_cvtsi128_si32(_mm_packus_epi16(words, words));\nkc_memcpy(p, &four, 4);";
    load_i8_as_i16 "__m128i bytes = _mm_loadl_epi64((const __m128i *)(const void *)p);\n\
        return (I)_mm_srai_epi16(_mm_unpacklo_epi8(bytes, bytes), 8);";
    load_u8_as_i16 "return (I)_mm_unpacklo_epi8(_mm_loadl_epi64((const __m128i *)(const void *)p), _mm_setzero_si128());";
    sqrt "return _mm_sqrt_ps(a);";
    at_least "return _mm_max_ps(bound, a);";
    at_most "return _mm_min_ps(bound, a);";
    rectify "return _mm_and_ps(a, _mm_cmpnle_ps(a, _mm_setzero_ps()));";
    // The product is unsigned, so a negative factor adds the other to its high half.
    mul_high "__m128i x = (__m128i)a, y = (__m128i)b, even = _mm_mul_epu32(x, y);\n\
        __m128i odd = _mm_mul_epu32(_mm_srli_epi64(x, 32), _mm_srli_epi64(y, 32));\n\
        I high = (I)_mm_unpacklo_epi32(_mm_shuffle_epi32(even, 13), _mm_shuffle_epi32(odd, 13));\n\
        return @sub_u32(high, @add_u32((a >> 31) & b, (b >> 31) & a));";
    // From 2^23 on, every float is an integer.
    roundeven "F size = @abs(a), rounder = @splat_f32(8388608.0f);\n\
        return @select_f32(size < rounder, (F)((I)(size + rounder - rounder) | ((I)a & INT32_MIN)), a);";
    floor "F nearest = @roundeven(a);\nreturn @select_f32(a < nearest, nearest - @splat_f32(1), nearest);";
    ceil "return -@floor(-a);";
    trunc "return (F)((I)@floor(@abs(a)) | ((I)a & INT32_MIN));";
    // The hold keeps GCC from giving each sum a second register.
    dot_i16x8 "sum = @add_u32(sum, (I)_mm_madd_epi16((__m128i)a, (__m128i)b));\n__asm__(\"\" : \"+x\"(sum));\nreturn sum;";
};
