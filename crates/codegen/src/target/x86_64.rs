//! x86-64 with AVX2 and FMA or with AVX-512, each with or without VNNI.

use super::portable::HOST;
use super::{BlockDot, Bodies, Dialect, Dot, Form, Target};
use kilnc_ir::{DotTypes, Elem};

macro_rules! detected {
    ($($feature:tt),*) => {
        || {
            #[cfg(target_arch = "x86_64")]
            return true $(&& is_x86_feature_detected!($feature))*;
            #[cfg(not(target_arch = "x86_64"))]
            return false;
        }
    };
}

/// It saturates where a pair of products passes 16 bits, which weights of seven bits rule out. Adding the pairs
/// takes a multiplication by ones.
const VPMADDUBSW: Dot = Dot {
    name: "vpmaddubsw",
    types: DotTypes { largest_weight: 64.0, ..DotTypes::new(&[Elem::U8], 4) },
    form: Form::Vector { rows: 1, slots: 2.0, spare: 1 },
};

/// Bytes are widened as they are loaded.
const VPMADDWD: Dot = Dot {
    name: "vpmaddwd",
    types: DotTypes { weights: &[Elem::I8, Elem::I16], ..DotTypes::new(&[Elem::I16], 2) },
    form: Form::Vector { rows: 1, slots: 1.35, spare: 1 },
};

const VPDPBUSD: Dot = Dot {
    name: "vpdpbusd",
    types: DotTypes::new(&[Elem::U8], 4),
    form: Form::Vector { rows: 1, slots: 1.0, spare: 0 },
};

/// The weights are the unsigned operand. Sixteen of their products with bytes fit the 16 bits of a pair's sum.
const NIBBLES: BlockDot = BlockDot {
    dot: Dot {
        name: "vpmaddubsw_nibbles",
        types: DotTypes { weights: &[Elem::U4], ..DotTypes::new(&[Elem::I8], 4) },
        ..VPMADDUBSW
    },
    span: Some(32),
};

const UNSIGNED_WEIGHTS: BlockDot = BlockDot {
    dot: Dot {
        name: "vpdpbusd_swapped",
        types: DotTypes { weights: &[Elem::U4, Elem::U8], ..DotTypes::new(&[Elem::I8], 4) },
        ..VPDPBUSD
    },
    span: None,
};

pub const V3: Target = Target {
    name: "x86-64-v3",
    lanes: 8,
    registers: 16,
    dots: &[VPMADDUBSW, VPMADDWD],
    block_dots: &[NIBBLES, BlockDot { dot: VPMADDWD, span: None }],
    c: Dialect {
        intrinsics: "#include <immintrin.h>\n",
        features: "avx2,fma",
        primitives: &[AVX2, BOTH],
        ..HOST.c
    },
    runs_here: detected!("avx2", "fma"),
    ..HOST
};

pub const V3_VNNI: Target = Target {
    name: "x86-64-v3+vnni",
    dots: &[VPDPBUSD],
    block_dots: &[UNSIGNED_WEIGHTS],
    c: Dialect { features: "avx2,fma,avxvnni", ..V3.c },
    runs_here: detected!("avx2", "fma", "avxvnni"),
    ..V3
};

pub const V4: Target = Target {
    name: "x86-64-v4",
    lanes: 16,
    registers: 32,
    caches: Some([32 << 10, 1 << 20]),
    c: Dialect {
        features: "avx2,fma,avx512f,avx512bw,avx512dq,avx512vl",
        primitives: &[AVX512, BOTH],
        ..V3.c
    },
    runs_here: detected!("avx512f", "avx512bw", "avx512dq", "avx512vl"),
    ..V3
};

pub const V4_VNNI: Target = Target {
    name: "x86-64-v4+vnni",
    dots: &[VPDPBUSD],
    block_dots: &[UNSIGNED_WEIGHTS],
    c: Dialect { features: "avx2,fma,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni", ..V4.c },
    runs_here: detected!("avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni"),
    ..V4
};

/// With every register taken, GCC would load a shared operand again for each use: tests/compilers/reloaded_operand.c.
const BOTH: Bodies = bodies! {
    hold_f32 "__asm__(\"\" : \"+v\"(a));\nreturn a;";
    hold_i32 "__asm__(\"\" : \"+v\"(a));\nreturn a;";
};

/// The instructions for minimum and maximum give their second operand when either is NaN, or both are zeros.
const AVX2: Bodies = bodies! {
    load_f32 "return _mm256_loadu_ps(p);";
    store_f32 "_mm256_storeu_ps(p, a);";
    load_narrow "return (I)_mm256_loadu_si256((const __m256i *)p);";
    store_narrow "_mm256_storeu_si256((__m256i *)p, (__m256i)a);";
    load_i32 "return (I)_mm256_loadu_si256((const __m256i *)p);";
    store_i32 "_mm256_storeu_si256((__m256i *)p, (__m256i)a);";
    load_i16 "return (I)_mm256_cvtepi16_epi32(_mm_loadu_si128((const __m128i *)p));";
    store_i16 "__m256i words = _mm256_shuffle_epi8((__m256i)a, _mm256_set1_epi64x(0x0d0c090805040100));\n\
        _mm_storeu_si128((__m128i *)p, _mm256_castsi256_si128(_mm256_permute4x64_epi64(words, 8)));";
    load_i8 "return (I)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)p));";
    load_u8 "return (I)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)p));";
    store_u8 "__m256i bytes = _mm256_shuffle_epi8((__m256i)a, _mm256_set1_epi32(0x0c080400));\n\
        _mm_storel_epi64((__m128i *)p, _mm_unpacklo_epi32(_mm256_castsi256_si128(bytes), _mm256_extracti128_si256(bytes, 1)));";
    load_some_f32 "return _mm256_maskload_ps(p, (__m256i)((I){0, 1, 2, 3, 4, 5, 6, 7} < count));";
    store_some_f32 "if (__builtin_constant_p(count)) memcpy(p, &a, sizeof(float) * (size_t)count);\n\
        else _mm256_maskstore_ps(p, (__m256i)((I){0, 1, 2, 3, 4, 5, 6, 7} < count), a);";
    fma "return _mm256_fmadd_ps(a, b, c);";
    select_f32 "return _mm256_blendv_ps(b, a, (F)p);";
    at_least "return _mm256_max_ps(bound, a);";
    at_most "return _mm256_min_ps(bound, a);";
    rectify "return _mm256_and_ps(a, _mm256_cmp_ps(a, _mm256_setzero_ps(), _CMP_NLE_UQ));";
    max_f32
        "return _mm256_or_ps(_mm256_and_ps(_mm256_max_ps(a, b), _mm256_max_ps(b, a)), _mm256_cmp_ps(a, b, _CMP_UNORD_Q));";
    max_i32 "return (I)_mm256_max_epi32((__m256i)a, (__m256i)b);";
    min_i32 "return (I)_mm256_min_epi32((__m256i)a, (__m256i)b);";
    mul_high "__m256i even = _mm256_mul_epi32((__m256i)a, (__m256i)b);\n\
        __m256i odd = _mm256_mul_epi32(_mm256_shuffle_epi32((__m256i)a, 0xF5), _mm256_shuffle_epi32((__m256i)b, 0xF5));\n\
        return (I)_mm256_blend_epi32(_mm256_shuffle_epi32(even, 0xF5), odd, 0xAA);";
    sqrt "return _mm256_sqrt_ps(a);";
    roundeven "return _mm256_round_ps(a, 8);";
    floor "return _mm256_round_ps(a, 9);";
    ceil "return _mm256_round_ps(a, 10);";
    trunc "return _mm256_round_ps(a, 11);";
    load_i8_as_i16 "return (I)_mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i *)p));";
    vpmaddwd "#if defined(__AVX512VNNI__) && defined(__AVX512VL__)\n\
        return @hold_i32((I)_mm256_dpwssd_epi32((__m256i)sum, (__m256i)a, (__m256i)b));\n\
        #elif defined(__AVXVNNI__)\n\
        return @hold_i32((I)_mm256_dpwssd_avx_epi32((__m256i)sum, (__m256i)a, (__m256i)b));\n\
        #else\n\
        return @hold_i32((I)_mm256_add_epi32((__m256i)sum, _mm256_madd_epi16((__m256i)a, (__m256i)b)));\n\
        #endif";
    vpmaddubsw "__m256i pairs = _mm256_maddubs_epi16((__m256i)a, (__m256i)b);\n\
        return @hold_i32((I)_mm256_add_epi32((__m256i)sum, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1))));";
    load_u8_as_i16 "return (I)_mm256_cvtepu8_epi16(_mm_loadu_si128((const __m128i *)p));";
    vpmaddubsw_nibbles "return @hold_i32((I)_mm256_add_epi16((__m256i)sum, _mm256_maddubs_epi16((__m256i)b, (__m256i)a)));";
    vpmaddubsw_nibbles_result "return (I)_mm256_madd_epi16((__m256i)a, _mm256_set1_epi16(1));";
    vpdpbusd_swapped "return @hold_i32((I)_mm256_dpbusd_avx_epi32((__m256i)sum, (__m256i)b, (__m256i)a));";
    vpdpbusd "return @hold_i32((I)_mm256_dpbusd_avx_epi32((__m256i)sum, (__m256i)a, (__m256i)b));";
};

const AVX512: Bodies = bodies! {
    load_f32 "return _mm512_loadu_ps(p);";
    store_f32 "_mm512_storeu_ps(p, a);";
    load_i16 "return (I)_mm512_cvtepi16_epi32(_mm256_loadu_si256((const __m256i *)p));";
    store_i16 "_mm256_storeu_si256((__m256i *)p, _mm512_cvtepi32_epi16((__m512i)a));";
    load_i8 "return (I)_mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *)p));";
    load_u8 "return (I)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)p));";
    store_u8 "_mm_storeu_si128((__m128i *)p, _mm512_cvtepi32_epi8((__m512i)a));";
    load_some_f32 "return _mm512_maskz_loadu_ps((__mmask16)((1u << count) - 1), p);";
    store_some_f32 "_mm512_mask_storeu_ps(p, (__mmask16)((1u << count) - 1), a);";
    load_some_i8 "return (I)_mm512_cvtepi8_epi32(_mm_maskz_loadu_epi8((__mmask16)((1u << count) - 1), p));";
    load_some_u8 "return (I)_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8((__mmask16)((1u << count) - 1), p));";
    store_some_u8 "_mm512_mask_cvtepi32_storeu_epi8(p, (__mmask16)((1u << count) - 1), (__m512i)a);";
    store_some_i16 "_mm512_mask_cvtepi32_storeu_epi16(p, (__mmask16)((1u << count) - 1), (__m512i)a);";
    fma "return _mm512_fmadd_ps(a, b, c);";
    at_least "return _mm512_max_ps(bound, a);";
    at_most "return _mm512_min_ps(bound, a);";
    rectify "return _mm512_maskz_mov_ps(_mm512_cmp_ps_mask(a, _mm512_setzero_ps(), _CMP_NLE_UQ), a);";
    max_f32 "F most = _mm512_and_ps(_mm512_max_ps(a, b), _mm512_max_ps(b, a));\n\
        return _mm512_mask_add_ps(most, _mm512_cmp_ps_mask(a, b, _CMP_UNORD_Q), a, b);";
    max_i32 "return (I)_mm512_max_epi32((__m512i)a, (__m512i)b);";
    min_i32 "return (I)_mm512_min_epi32((__m512i)a, (__m512i)b);";
    mul_high "__m512i even = _mm512_mul_epi32((__m512i)a, (__m512i)b);\n\
        __m512i odd = _mm512_mul_epi32(_mm512_srli_epi64((__m512i)a, 32), _mm512_srli_epi64((__m512i)b, 32));\n\
        return (I)_mm512_mask_blend_epi32(0xAAAA, _mm512_srli_epi64(even, 32), odd);";
    sqrt "return _mm512_sqrt_ps(a);";
    roundeven "return _mm512_roundscale_ps(a, 8);";
    floor "return _mm512_roundscale_ps(a, 9);";
    ceil "return _mm512_roundscale_ps(a, 10);";
    trunc "return _mm512_roundscale_ps(a, 11);";
    load_i8_as_i16 "return (I)_mm512_cvtepi8_epi16(_mm256_loadu_si256((const __m256i *)p));";
    vpmaddwd "#ifdef __AVX512VNNI__\n\
        return @hold_i32((I)_mm512_dpwssd_epi32((__m512i)sum, (__m512i)a, (__m512i)b));\n\
        #else\n\
        return @hold_i32((I)_mm512_add_epi32((__m512i)sum, _mm512_madd_epi16((__m512i)a, (__m512i)b)));\n\
        #endif";
    vpmaddubsw "__m512i pairs = _mm512_maddubs_epi16((__m512i)a, (__m512i)b);\n\
        return @hold_i32((I)_mm512_add_epi32((__m512i)sum, _mm512_madd_epi16(pairs, _mm512_set1_epi16(1))));";
    load_u8_as_i16 "return (I)_mm512_cvtepu8_epi16(_mm256_loadu_si256((const __m256i *)p));";
    vpmaddubsw_nibbles "return @hold_i32((I)_mm512_add_epi16((__m512i)sum, _mm512_maddubs_epi16((__m512i)b, (__m512i)a)));";
    vpmaddubsw_nibbles_result "return (I)_mm512_madd_epi16((__m512i)a, _mm512_set1_epi16(1));";
    vpdpbusd_swapped "return @hold_i32((I)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)b, (__m512i)a));";
    vpdpbusd "return @hold_i32((I)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)a, (__m512i)b));";
};
