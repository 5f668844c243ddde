//! The vector primitives in the intrinsics of AVX2 and AVX-512, and nothing that MSVC lacks.

use super::Bodies;

/// `$` is the number of bits. The instructions for minimum and maximum give their second operand when either is NaN,
/// or both are zeros.
pub const ANY_WIDTH: Bodies = bodies! {
    // With every register taken, GCC would load a shared operand again for each use: tests/compilers/reloaded_operand.c.
    hold_f32 "#ifdef __GNUC__\n__asm__(\"\" : \"+v\"(a));\n#endif\nreturn a;";
    hold_i32 "#ifdef __GNUC__\n__asm__(\"\" : \"+v\"(a));\n#endif\nreturn a;";
    splat_f32 "return _mm$_set1_ps(a);";
    splat_i32 "return _mm$_set1_epi32(a);";
    splat_u16 "return _mm$_set1_epi16((short)a);";
    splat_u8 "return _mm$_set1_epi8((char)a);";
    of_f32 "return _mm$_setr_ps(LANES);";
    of_i32 "return _mm$_setr_epi32(LANES);";
    load_f32 "return _mm$_loadu_ps(p);";
    store_f32 "_mm$_storeu_ps(p, a);";
    load_narrow "return _mm$_loadu_si$((const I *)p);";
    store_narrow "_mm$_storeu_si$((I *)p, a);";
    load_i32 "return @load_narrow(p);";
    store_i32 "@store_narrow(p, a);";
    as_f32 "return _mm$_castsi$_ps(a);";
    as_i32 "return _mm$_castps_si$(a);";
    to_f32 "return _mm$_cvtepi32_ps(a);";
    truncated "return _mm$_cvttps_epi32(a);";
    add_f32 "return _mm$_add_ps(a, b);";
    sub_f32 "return _mm$_sub_ps(a, b);";
    mul_f32 "return _mm$_mul_ps(a, b);";
    div_f32 "return _mm$_div_ps(a, b);";
    neg "return _mm$_xor_ps(a, _mm$_set1_ps(-0.0f));";
    fma "return _mm$_fmadd_ps(a, b, c);";
    sqrt "return _mm$_sqrt_ps(a);";
    at_least "return _mm$_max_ps(bound, a);";
    at_most "return _mm$_min_ps(bound, a);";
    and "return _mm$_and_si$(a, b);";
    or "return _mm$_or_si$(a, b);";
    xor "return _mm$_xor_si$(a, b);";
    add_u32 "return _mm$_add_epi32(a, b);";
    sub_u32 "return _mm$_sub_epi32(a, b);";
    mul_u32 "return _mm$_mullo_epi32(a, b);";
    add_u16 "return _mm$_add_epi16(a, b);";
    sub_u16 "return _mm$_sub_epi16(a, b);";
    mul_u16 "return _mm$_mullo_epi16(a, b);";
    add_u8 "return _mm$_add_epi8(a, b);";
    sub_u8 "return _mm$_sub_epi8(a, b);";
    shl "return _mm$_slli_epi32(a, count);";
    shr "return _mm$_srai_epi32(a, count);";
    shl_each "return _mm$_sllv_epi32(a, b);";
    shr_each "return _mm$_srav_epi32(a, b);";
    max_i32 "return _mm$_max_epi32(a, b);";
    min_i32 "return _mm$_min_epi32(a, b);";
    swap_1 "return _mm$_shuffle_ps(a, a, 0xB1);";
    swap_2 "return _mm$_shuffle_ps(a, a, 0x4E);";
    vpmaddubsw "return @hold_i32(_mm$_add_epi32(sum, _mm$_madd_epi16(_mm$_maddubs_epi16(a, b), _mm$_set1_epi16(1))));";
    vpmaddubsw_nibbles "return @hold_i32(_mm$_add_epi16(sum, _mm$_maddubs_epi16(b, a)));";
    vpmaddubsw_nibbles_result "return _mm$_madd_epi16(a, _mm$_set1_epi16(1));";
};

/// For the levels of `x86-64`, which share weights that are packed for VNNI.
pub const WITHOUT_VNNI: Bodies = bodies! {
    vpdpbusd "I even = _mm$_madd_epi16(_mm$_and_si$(a, _mm$_set1_epi16(255)), _mm$_srai_epi16(_mm$_slli_epi16(b, 8), 8));\n\
        I odd = _mm$_madd_epi16(_mm$_srli_epi16(a, 8), _mm$_srai_epi16(b, 8));\n\
        return @hold_i32(_mm$_add_epi32(@hold_i32(_mm$_add_epi32(sum, even)), odd));";
};

pub const VNNI_256: Bodies = bodies! {
    vpdpbusd "return @hold_i32(_mm256_dpbusd_avx_epi32(sum, a, b));";
    vpmaddubsw "return @vpdpbusd(sum, a, b);";
};

pub const VNNI_512: Bodies = bodies! {
    vpdpbusd "return @hold_i32(_mm512_dpbusd_epi32(sum, a, b));";
    vpmaddubsw "return @vpdpbusd(sum, a, b);";
};

/// What every level of x86 does in the same words.
pub const OPAQUE: Bodies = bodies! {
    // Without the hold, GCC gives an accumulator whose lanes are read a home on the stack for all of its loop.
    lane_f32 "float lanes[N];\n@store_f32(lanes, @hold_f32(a));\nreturn lanes[n];";
    lane_i32 "int32_t lanes[N];\n@store_i32(lanes, @hold_i32(a));\nreturn lanes[n];";
    set_lane_f32 "kc_memcpy((char *)a + 4 * n, &value, 4);";
    set_lane_i32 "kc_memcpy((char *)a + 4 * n, &value, 4);";
    mul_u8 "I even = @and(@mul_u16(a, b), @splat_u16(255));\n\
        return @or(even, @mul_u16(@and(a, @splat_u16(0xff00)), @and(@shr(b, 8), @splat_u16(255))));";
    shr_u8 "return @and(@shr(a, count), @splat_u8((uint8_t)(255 >> count)));";
    prefetch "_mm_prefetch((const char *)p, _MM_HINT_T1);";
};

pub const AVX2: Bodies = bodies! {
    load_i16 "return _mm256_cvtepi16_epi32(_mm_loadu_si128((const __m128i *)p));";
    store_i16 "__m256i words = _mm256_shuffle_epi8(a, _mm256_set1_epi64x(0x0d0c090805040100));\n\
        _mm_storeu_si128((__m128i *)p, _mm256_castsi256_si128(_mm256_permute4x64_epi64(words, 8)));";
    load_i8 "return _mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)p));";
    load_u8 "return _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)p));";
    store_u8 "__m256i bytes = _mm256_shuffle_epi8(a, _mm256_set1_epi32(0x0c080400));\n\
        _mm_storel_epi64((__m128i *)p, _mm_unpacklo_epi32(_mm256_castsi256_si128(bytes), _mm256_extracti128_si256(bytes, 1)));";
    load_some_f32 "return _mm256_maskload_ps(p, @less_i32(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), @splat_i32(count)));";
    // A vector that is loaded from a padded copy would wait for the stores that made the copy.
    load_some_i32 "return _mm256_maskload_epi32((const int *)p, @less_i32(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), @splat_i32(count)));";
    load_some_i16 "int64_t low = 0, high = 0;\n\
        kc_memcpy(&low, p, 2 * (size_t)(count < 4 ? count : 4));\n\
        if (count > 4) kc_memcpy(&high, p + 4, 2 * (size_t)(count - 4));\n\
        return _mm256_cvtepi16_epi32(_mm_set_epi64x(high, low));";
    load_some_i8 "int64_t bytes = 0;\nkc_memcpy(&bytes, p, (size_t)count);\nreturn _mm256_cvtepi8_epi32(_mm_cvtsi64_si128(bytes));";
    load_some_u8 "int64_t bytes = 0;\nkc_memcpy(&bytes, p, (size_t)count);\nreturn _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(bytes));";
    store_some_f32 "#ifdef __GNUC__\n\
        if (__builtin_constant_p(count)) kc_memcpy(p, &a, sizeof(float) * (size_t)count);\nelse\n#endif\n\
        _mm256_maskstore_ps(p, @less_i32(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), @splat_i32(count)), a);";
    equal_i32 "return _mm256_cmpeq_epi32(a, b);";
    less_i32 "return _mm256_cmpgt_epi32(b, a);";
    lessequal_i32 "return @not(_mm256_cmpgt_epi32(a, b));";
    equal_f32 "return @as_i32(_mm256_cmp_ps(a, b, _CMP_EQ_OQ));";
    less_f32 "return @as_i32(_mm256_cmp_ps(a, b, _CMP_LT_OQ));";
    lessequal_f32 "return @as_i32(_mm256_cmp_ps(a, b, _CMP_LE_OQ));";
    select_i32 "return _mm256_blendv_epi8(b, a, p);";
    select_f32 "return _mm256_blendv_ps(b, a, @as_f32(p));";
    or_lanes_bool "return _mm256_movemask_epi8(a) != 0;";
    after_4_i32 "return _mm256_inserti128_si256(a, _mm256_castsi256_si128(b), 1);";
    swap_4 "return _mm256_permute2f128_ps(a, a, 1);";
    rectify "return _mm256_and_ps(a, _mm256_cmp_ps(a, _mm256_setzero_ps(), _CMP_NLE_UQ));";
    max_f32
        "return _mm256_or_ps(_mm256_and_ps(_mm256_max_ps(a, b), _mm256_max_ps(b, a)), _mm256_cmp_ps(a, b, _CMP_UNORD_Q));";
    mul_high "__m256i even = _mm256_mul_epi32(a, b);\n\
        __m256i odd = _mm256_mul_epi32(_mm256_shuffle_epi32(a, 0xF5), _mm256_shuffle_epi32(b, 0xF5));\n\
        return _mm256_blend_epi32(_mm256_shuffle_epi32(even, 0xF5), odd, 0xAA);";
    roundeven "return _mm256_round_ps(a, 8);";
    floor "return _mm256_round_ps(a, 9);";
    ceil "return _mm256_round_ps(a, 10);";
    trunc "return _mm256_round_ps(a, 11);";
    load_i8_as_i16 "return _mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i *)p));";
    load_u8_as_i16 "return _mm256_cvtepu8_epi16(_mm_loadu_si128((const __m128i *)p));";
    vpmaddwd "#if defined(__AVX512VNNI__) && defined(__AVX512VL__)\n\
        return @hold_i32(_mm256_dpwssd_epi32(sum, a, b));\n\
        #elif defined(__AVXVNNI__)\n\
        return @hold_i32(_mm256_dpwssd_avx_epi32(sum, a, b));\n\
        #else\n\
        return @hold_i32(_mm256_add_epi32(sum, _mm256_madd_epi16(a, b)));\n\
        #endif";
    vpdpbusd_swapped "return @hold_i32(_mm256_dpbusd_avx_epi32(sum, b, a));";
    vpdpbusd "return @hold_i32(_mm256_dpbusd_avx_epi32(sum, a, b));";
};

pub const AVX512: Bodies = bodies! {
    load_i16 "return _mm512_cvtepi16_epi32(_mm256_loadu_si256((const __m256i *)p));";
    store_i16 "_mm256_storeu_si256((__m256i *)p, _mm512_cvtepi32_epi16(a));";
    load_i8 "return _mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *)p));";
    load_u8 "return _mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)p));";
    store_u8 "_mm_storeu_si128((__m128i *)p, _mm512_cvtepi32_epi8(a));";
    load_some_f32 "return _mm512_maskz_loadu_ps((__mmask16)((1u << count) - 1), p);";
    store_some_f32 "_mm512_mask_storeu_ps(p, (__mmask16)((1u << count) - 1), a);";
    load_some_i8 "return _mm512_cvtepi8_epi32(_mm_maskz_loadu_epi8((__mmask16)((1u << count) - 1), p));";
    load_some_u8 "return _mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8((__mmask16)((1u << count) - 1), p));";
    load_some_i16 "return _mm512_cvtepi16_epi32(_mm256_maskz_loadu_epi16((__mmask16)((1u << count) - 1), p));";
    load_some_i32 "return _mm512_maskz_loadu_epi32((__mmask16)((1u << count) - 1), p);";
    store_some_i32 "_mm512_mask_storeu_epi32(p, (__mmask16)((1u << count) - 1), a);";
    store_some_u8 "_mm512_mask_cvtepi32_storeu_epi8(p, (__mmask16)((1u << count) - 1), a);";
    store_some_i16 "_mm512_mask_cvtepi32_storeu_epi16(p, (__mmask16)((1u << count) - 1), a);";
    mask "return _mm512_maskz_mov_epi32(p, _mm512_set1_epi32(-1));";
    test "return _mm512_test_epi32_mask(mask, mask);";
    equal_i32 "return _mm512_cmpeq_epi32_mask(a, b);";
    less_i32 "return _mm512_cmpgt_epi32_mask(b, a);";
    lessequal_i32 "return (P)~_mm512_cmpgt_epi32_mask(a, b);";
    equal_f32 "return _mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ);";
    less_f32 "return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ);";
    lessequal_f32 "return _mm512_cmp_ps_mask(a, b, _CMP_LE_OQ);";
    select_i32 "return _mm512_mask_blend_epi32(p, b, a);";
    select_f32 "return _mm512_mask_blend_ps(p, b, a);";
    or_lanes_bool "return @test(a) != 0;";
    after_4_i32 "return _mm512_inserti32x4(a, _mm512_castsi512_si128(b), 1);";
    after_8_i32 "return _mm512_inserti64x4(a, _mm512_castsi512_si256(b), 1);";
    swap_4 "return _mm512_shuffle_f32x4(a, a, 0xB1);";
    swap_8 "return _mm512_shuffle_f32x4(a, a, 0x4E);";
    rectify "return _mm512_maskz_mov_ps(_mm512_cmp_ps_mask(a, _mm512_setzero_ps(), _CMP_NLE_UQ), a);";
    max_f32 "F most = _mm512_and_ps(_mm512_max_ps(a, b), _mm512_max_ps(b, a));\n\
        return _mm512_mask_add_ps(most, _mm512_cmp_ps_mask(a, b, _CMP_UNORD_Q), a, b);";
    mul_high "__m512i even = _mm512_mul_epi32(a, b);\n\
        __m512i odd = _mm512_mul_epi32(_mm512_srli_epi64(a, 32), _mm512_srli_epi64(b, 32));\n\
        return _mm512_mask_blend_epi32(0xAAAA, _mm512_srli_epi64(even, 32), odd);";
    roundeven "return _mm512_roundscale_ps(a, 8);";
    floor "return _mm512_roundscale_ps(a, 9);";
    ceil "return _mm512_roundscale_ps(a, 10);";
    trunc "return _mm512_roundscale_ps(a, 11);";
    load_i8_as_i16 "return _mm512_cvtepi8_epi16(_mm256_loadu_si256((const __m256i *)p));";
    load_u8_as_i16 "return _mm512_cvtepu8_epi16(_mm256_loadu_si256((const __m256i *)p));";
    vpmaddwd "#ifdef __AVX512VNNI__\n\
        return @hold_i32(_mm512_dpwssd_epi32(sum, a, b));\n\
        #else\n\
        return @hold_i32(_mm512_add_epi32(sum, _mm512_madd_epi16(a, b)));\n\
        #endif";
    vpdpbusd_swapped "return @hold_i32(_mm512_dpbusd_epi32(sum, b, a));";
    vpdpbusd "return @hold_i32(_mm512_dpbusd_epi32(sum, a, b));";
};
