//! Integer dot products on x86-64 and on 64-bit Arm, in intrinsics.

use super::super::helpers::{Helpers, definition};
use super::{as_signed, each, indented};
use crate::lir::Dot;

/// Runs `tile` for each group of columns on as many rows at once as fit, so its weights stay in the cache.
/// Each tile gets `a`, `v` and `to`: its rows, weights and sums.
fn over_tiles(dot: &Dot, kind: &str, source: &str, stride: usize, tile: impl Fn(usize) -> String) -> String {
    let (most, columns) = (dot.tile.rows, dot.tile.columns);
    let mut sizes = vec![most, most / 2, most / 4, 1];
    sizes.retain(|&size| size > 0);
    sizes.dedup();
    let block = |size: &usize| {
        let first = if *size == most { "0".into() } else { format!("rows - rows % {}", 2 * size) };
        format!(
            "for (ptrdiff_t row = {first}; row <= rows - {size}; row += {size}) {{\n    const {kind} *a = {source} + row * {stride};\n    \
             const int8_t *v = w + group * {};\n    int32_t *to = sums + row * {} + group * {columns};\n{}}}\n",
            columns * dot.depth,
            dot.sum_stride,
            indented(&tile(*size))
        )
    };
    let blocks: String = sizes.iter().map(block).collect();
    format!("for (ptrdiff_t group = 0; group < groups; group++) {{\n{}}}", indented(&blocks))
}

/// Rows are widened to 16 bits once, and weights as they are loaded. `vpmaddubsw` would take bytes, but saturates.
pub fn avx2(helpers: &mut Helpers, dot: &Dot) -> String {
    // GCC copies every accumulator on each pass of a loop unless its type has the lanes that are added.
    let sum =
        helpers.get("sums", |_, name| format!("typedef uint32_t {name} __attribute__((vector_size(32)));"));
    let step = helpers.get("add_pair_products", |_, name| {
        let body = format!(
            "#if defined(__AVX512VNNI__) && defined(__AVX512VL__)\nreturn ({sum})_mm256_dpwssd_epi32((__m256i)sum, a, b);\n\
             #elif defined(__AVXVNNI__)\nreturn ({sum})_mm256_dpwssd_avx_epi32((__m256i)sum, a, b);\n\
             #else\nreturn sum + ({sum})_mm256_madd_epi16(a, b);\n#endif"
        );
        definition("KC_VECTOR", &sum, name, &format!("{sum} sum, __m256i a, __m256i b"), &body)
    });
    let pair = helpers.get("splat_pair", |_, name| {
        let body = "int32_t pair;\nmemcpy(&pair, p, sizeof pair);\nreturn _mm256_set1_epi32(pair);";
        definition("KC_VECTOR", "__m256i", name, "const int16_t *p", body)
    });
    let (Dot { depth, row_stride, sum_stride, .. }, registers) = (*dot, dot.tile.columns / 8);
    let (sign, whole) = (if dot.elem.is_unsigned_int() { 'u' } else { 'i' }, depth / 16 * 16);
    let mut widen = String::new();
    if whole > 0 {
        widen += &format!(
            "for (int32_t k = 0; k < {whole}; k += 16) {{\n    \
             _mm256_storeu_si256((__m256i *)(to + k), _mm256_cvtep{sign}8_epi16(_mm_loadu_si128((const __m128i *)(from + k))));\n}}\n"
        );
    }
    let mut done = whole;
    if depth - done >= 8 {
        widen += &format!(
            "_mm_storeu_si128((__m128i *)(to + {done}), _mm_cvtep{sign}8_epi16(_mm_loadl_epi64((const __m128i *)(from + {done}))));\n"
        );
        done += 8;
    }
    widen += &each(depth - done, |n| format!("to[{0}] = from[{0}];\n", done + n));
    let tile = |rows: usize| {
        let all = |text: &dyn Fn(usize, usize) -> String| each(rows, |row| each(registers, |n| text(row, n)));
        let loads = each(registers, |n| {
            format!(
                "    __m256i w{n} = _mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i *)(v + {})));\n",
                16 * n
            )
        });
        let products = all(&|row, n| {
            format!("    s{row}_{n} = {step}(s{row}_{n}, {pair}(a + {} + k), w{n});\n", row * depth)
        });
        all(&|row, n| format!("{sum} s{row}_{n} = {{0}};\n"))
            + &format!(
                "#pragma GCC unroll 2\nfor (ptrdiff_t k = 0; k < {depth}; k += 2, v += {}) {{\n{loads}{products}}}\n",
                16 * registers
            )
            + &all(&|row, n| {
                format!(
                    "_mm256_storeu_si256((__m256i *)(to + {}), (__m256i)s{row}_{n});\n",
                    row * sum_stride + 8 * n
                )
            })
    };
    format!(
        "for (ptrdiff_t row = 0; row < rows; row++) {{\n    const {}int8_t *from = x + row * {row_stride};\n    \
         int16_t *to = staging + row * {depth};\n{}}}\n{}",
        if sign == 'u' { "u" } else { "" },
        indented(&widen),
        over_tiles(dot, "int16_t", "staging", depth, tile)
    )
}

/// By `sdot` where the compiler may use it. Otherwise a sum is held as two halves, which are added at the end.
pub fn neon(helpers: &mut Helpers, dot: &Dot) -> String {
    helpers.get("quad_sums", |_, _| {
        "#ifdef __ARM_FEATURE_DOTPROD
typedef int32x4_t kc_quads;
KC_VECTOR kc_quads kc_no_quads(void) { return vdupq_n_s32(0); }
KC_VECTOR kc_quads kc_add_quads(kc_quads sum, int8x16_t a, int8x16_t b) { return vdotq_s32(sum, a, b); }
KC_VECTOR int32x4_t kc_quad_sums(kc_quads sum) { return sum; }
#else
typedef struct { int32x4_t low, high; } kc_quads;
KC_VECTOR kc_quads kc_no_quads(void) { return (kc_quads){vdupq_n_s32(0), vdupq_n_s32(0)}; }
KC_VECTOR kc_quads kc_add_quads(kc_quads sum, int8x16_t a, int8x16_t b) {
    return (kc_quads){vpadalq_s16(sum.low, vmull_s8(vget_low_s8(a), vget_low_s8(b))), vpadalq_s16(sum.high, vmull_high_s8(a, b))};
}
KC_VECTOR int32x4_t kc_quad_sums(kc_quads sum) { return vpaddq_s32(sum.low, sum.high); }
#endif
KC_VECTOR int8x16_t kc_splat_quad(const int8_t *p) {
    int32_t quad;
    memcpy(&quad, p, sizeof quad);
    return vreinterpretq_s8_s32(vdupq_n_s32(quad));
}"
        .into()
    });
    let ((staged, source, stride), registers) = (as_signed(dot), dot.tile.columns / 4);
    let tile = |rows: usize| {
        let all = |text: &dyn Fn(usize, usize) -> String| each(rows, |row| each(registers, |n| text(row, n)));
        let loads = each(registers, |n| format!("    int8x16_t w{n} = vld1q_s8(v + {});\n", 16 * n));
        let products = all(&|row, n| {
            format!(
                "    s{row}_{n} = kc_add_quads(s{row}_{n}, kc_splat_quad(a + {} + k), w{n});\n",
                row * stride
            )
        });
        all(&|row, n| format!("kc_quads s{row}_{n} = kc_no_quads();\n"))
            + &format!(
                "for (ptrdiff_t k = 0; k < {}; k += 4, v += {}) {{\n{loads}{products}}}\n",
                dot.depth,
                16 * registers
            )
            + &all(&|row, n| {
                format!("vst1q_s32(to + {}, kc_quad_sums(s{row}_{n}));\n", row * dot.sum_stride + 4 * n)
            })
    };
    staged + &over_tiles(dot, "int8_t", source, stride, tile)
}
