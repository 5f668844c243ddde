//! The vector primitives for every x86-64 processor. A vector is a pair of registers, so that the loops and the packed
//! weights are those of AVX2.

use super::Bodies;

pub const VECTORS: [&str; 2] = ["struct { __m128 h[2]; }", "struct { __m128i h[2]; }"];

pub const INTRINSICS: &str = "#include <immintrin.h>
/* Does the same to each half `h` of a vector. */
#define KC_BOTH(statement) { enum { h = 0 }; statement; } { enum { h = 1 }; statement; }
#define KC_HALVES(type, half) type r; KC_BOTH(r.h[h] = half) return r
";

pub const SSE2: Bodies = bodies! {
    splat_f32 "KC_HALVES(F, _mm_set1_ps(a));";
    splat_i32 "KC_HALVES(I, _mm_set1_epi32(a));";
    splat_u16 "KC_HALVES(I, _mm_set1_epi16((short)a));";
    splat_u8 "KC_HALVES(I, _mm_set1_epi8((char)a));";
    of_f32 "KC_HALVES(F, h ? _mm_setr_ps(a4, a5, a6, a7) : _mm_setr_ps(a0, a1, a2, a3));";
    of_i32 "KC_HALVES(I, h ? _mm_setr_epi32(a4, a5, a6, a7) : _mm_setr_epi32(a0, a1, a2, a3));";
    load_f32 "KC_HALVES(F, _mm_loadu_ps(p + 4 * h));";
    store_f32 "KC_BOTH(_mm_storeu_ps(p + 4 * h, a.h[h]))";
    load_narrow "KC_HALVES(I, _mm_loadu_si128((const __m128i *)p + h));";
    store_narrow "KC_BOTH(_mm_storeu_si128((__m128i *)p + h, a.h[h]))";
    load_i32 "return @load_narrow(p);";
    store_i32 "@store_narrow(p, a);";
    load_i16 "__m128i words = _mm_loadu_si128((const __m128i *)p);\n\
        KC_HALVES(I, _mm_srai_epi32(h ? _mm_unpackhi_epi16(words, words) : _mm_unpacklo_epi16(words, words), 16));";
    store_i16 "a = @shr(@shl(a, 16), 16);\n_mm_storeu_si128((__m128i *)p, _mm_packs_epi32(a.h[0], a.h[1]));";
    load_i8 "__m128i bytes = _mm_loadl_epi64((const __m128i *)p), words = _mm_unpacklo_epi8(bytes, bytes);\n\
        KC_HALVES(I, _mm_srai_epi32(h ? _mm_unpackhi_epi16(words, words) : _mm_unpacklo_epi16(words, words), 24));";
    store_u8 "a = @and(a, @splat_i32(255));\n__m128i words = _mm_packs_epi32(a.h[0], a.h[1]);\n\
        _mm_storel_epi64((__m128i *)p, _mm_packus_epi16(words, words));";
    load_i8_as_i16 "__m128i bytes = _mm_loadu_si128((const __m128i *)p);\n\
        KC_HALVES(I, _mm_srai_epi16(h ? _mm_unpackhi_epi8(bytes, bytes) : _mm_unpacklo_epi8(bytes, bytes), 8));";
    load_u8_as_i16 "return @and(@load_i8_as_i16((const int8_t *)p), @splat_u16(255));";
    load_some_f32 "float padded[N] = {0};\nkc_memcpy(padded, p, sizeof *p * (size_t)count);\nreturn @load_f32(padded);";
    store_some_f32 "float padded[N];\n@store_f32(padded, a);\nkc_memcpy(p, padded, sizeof *p * (size_t)count);";
    as_f32 "KC_HALVES(F, _mm_castsi128_ps(a.h[h]));";
    as_i32 "KC_HALVES(I, _mm_castps_si128(a.h[h]));";
    to_f32 "KC_HALVES(F, _mm_cvtepi32_ps(a.h[h]));";
    truncated "KC_HALVES(I, _mm_cvttps_epi32(a.h[h]));";
    add_f32 "KC_HALVES(F, _mm_add_ps(a.h[h], b.h[h]));";
    sub_f32 "KC_HALVES(F, _mm_sub_ps(a.h[h], b.h[h]));";
    mul_f32 "KC_HALVES(F, _mm_mul_ps(a.h[h], b.h[h]));";
    div_f32 "KC_HALVES(F, _mm_div_ps(a.h[h], b.h[h]));";
    neg "KC_HALVES(F, _mm_xor_ps(a.h[h], _mm_set1_ps(-0.0f)));";
    sqrt "KC_HALVES(F, _mm_sqrt_ps(a.h[h]));";
    at_least "KC_HALVES(F, _mm_max_ps(bound.h[h], a.h[h]));";
    at_most "KC_HALVES(F, _mm_min_ps(bound.h[h], a.h[h]));";
    rectify "KC_HALVES(F, _mm_and_ps(a.h[h], _mm_cmpnle_ps(a.h[h], _mm_setzero_ps())));";
    and "KC_HALVES(I, _mm_and_si128(a.h[h], b.h[h]));";
    or "KC_HALVES(I, _mm_or_si128(a.h[h], b.h[h]));";
    xor "KC_HALVES(I, _mm_xor_si128(a.h[h], b.h[h]));";
    add_u32 "KC_HALVES(I, _mm_add_epi32(a.h[h], b.h[h]));";
    sub_u32 "KC_HALVES(I, _mm_sub_epi32(a.h[h], b.h[h]));";
    mul_u32 "KC_HALVES(I, _mm_unpacklo_epi32(_mm_shuffle_epi32(_mm_mul_epu32(a.h[h], b.h[h]), 8),\n\
        \x20   _mm_shuffle_epi32(_mm_mul_epu32(_mm_srli_epi64(a.h[h], 32), _mm_srli_epi64(b.h[h], 32)), 8)));";
    // The product is unsigned, so a negative factor adds the other to its high half.
    mul_high "I high;\n\
        KC_BOTH(high.h[h] = _mm_unpacklo_epi32(_mm_shuffle_epi32(_mm_mul_epu32(a.h[h], b.h[h]), 13),\n\
        \x20   _mm_shuffle_epi32(_mm_mul_epu32(_mm_srli_epi64(a.h[h], 32), _mm_srli_epi64(b.h[h], 32)), 13)))\n\
        return @sub_u32(high, @add_u32(@and(@shr(a, 31), b), @and(@shr(b, 31), a)));";
    add_u16 "KC_HALVES(I, _mm_add_epi16(a.h[h], b.h[h]));";
    sub_u16 "KC_HALVES(I, _mm_sub_epi16(a.h[h], b.h[h]));";
    mul_u16 "KC_HALVES(I, _mm_mullo_epi16(a.h[h], b.h[h]));";
    add_u8 "KC_HALVES(I, _mm_add_epi8(a.h[h], b.h[h]));";
    sub_u8 "KC_HALVES(I, _mm_sub_epi8(a.h[h], b.h[h]));";
    shl "KC_HALVES(I, _mm_slli_epi32(a.h[h], count));";
    shr "KC_HALVES(I, _mm_srai_epi32(a.h[h], count));";
    shl_each "int32_t x[N], y[N];\n@store_i32(x, a);\n@store_i32(y, b);\n\
        for (int n = 0; n < N; n++) x[n] = (int32_t)((uint32_t)x[n] << y[n]);\nreturn @load_i32(x);";
    shr_each "int32_t x[N], y[N];\n@store_i32(x, a);\n@store_i32(y, b);\n\
        for (int n = 0; n < N; n++) x[n] >>= y[n];\nreturn @load_i32(x);";
    equal_i32 "KC_HALVES(I, _mm_cmpeq_epi32(a.h[h], b.h[h]));";
    less_i32 "KC_HALVES(I, _mm_cmpgt_epi32(b.h[h], a.h[h]));";
    lessequal_i32 "return @not(@less_i32(b, a));";
    equal_f32 "KC_HALVES(I, _mm_castps_si128(_mm_cmpeq_ps(a.h[h], b.h[h])));";
    less_f32 "KC_HALVES(I, _mm_castps_si128(_mm_cmplt_ps(a.h[h], b.h[h])));";
    lessequal_f32 "KC_HALVES(I, _mm_castps_si128(_mm_cmple_ps(a.h[h], b.h[h])));";
    or_lanes_bool "return _mm_movemask_epi8(_mm_or_si128(a.h[0], a.h[1])) != 0;";
    swap_1 "KC_HALVES(F, _mm_shuffle_ps(a.h[h], a.h[h], 0xB1));";
    swap_2 "KC_HALVES(F, _mm_shuffle_ps(a.h[h], a.h[h], 0x4E));";
    after_4_i32 "KC_HALVES(I, h ? b.h[0] : a.h[0]);";
    swap_4 "KC_HALVES(F, a.h[1 - h]);";
    vpmaddwd "KC_HALVES(I, _mm_add_epi32(sum.h[h], _mm_madd_epi16(a.h[h], b.h[h])));";
    vpmaddubsw "return @vpdpbusd(sum, a, b);";
    vpdpbusd "I even = @and(a, @splat_u16(255));\n\
        KC_HALVES(I, _mm_add_epi32(_mm_add_epi32(sum.h[h], _mm_madd_epi16(even.h[h], _mm_srai_epi16(_mm_slli_epi16(b.h[h], 8), 8))),\n\
        \x20   _mm_madd_epi16(_mm_srli_epi16(a.h[h], 8), _mm_srai_epi16(b.h[h], 8))));";
    vpmaddubsw_nibbles "I even = @and(b, @splat_u16(255));\n\
        KC_HALVES(I, _mm_add_epi16(_mm_add_epi16(sum.h[h], _mm_mullo_epi16(even.h[h], _mm_srai_epi16(_mm_slli_epi16(a.h[h], 8), 8))),\n\
        \x20   _mm_mullo_epi16(_mm_srli_epi16(b.h[h], 8), _mm_srai_epi16(a.h[h], 8))));";
    vpmaddubsw_nibbles_result "KC_HALVES(I, _mm_madd_epi16(a.h[h], _mm_set1_epi16(1)));";
};
