//! The C of the routines of [`crate::lir::Routine`]: plain C99, and each target's instruction patterns.
//!
//! Every product and every sum is exact in 32 bits; no instruction that saturates is used.

mod cortex_m;
mod hosts;

use super::helpers::{Helpers, definition};
use super::literal::stored_type;
use crate::Target;
use crate::lir::{Channels, Dot, Routine};

impl Helpers {
    /// The name of the routine's function.
    pub fn routine(&mut self, routine: Routine) -> String {
        let target = if self.is_generic { Target::Portable } else { self.target };
        self.uses_vectors |= target.lanes() > 1;
        match routine {
            Routine::Copy(bytes) => {
                let body = cortex_m::copy(target, bytes).unwrap_or(format!("memcpy(to, from, {bytes});"));
                self.function(&format!("copy_{bytes}"), "void", "void *to, const void *from", &body)
            }
            Routine::Fill(bytes) => {
                let body = cortex_m::fill(target, bytes)
                    .unwrap_or(format!("memset(to, (int)(byte & 255), {bytes});"));
                self.function(&format!("fill_{bytes}"), "void", "void *to, ptrdiff_t byte", &body)
            }
            Routine::Dot(dot) => self.dot(&dot, target),
            Routine::Channels(Channels { elem, taps, count }) => {
                let name = format!("window_{elem}_{taps}x{count}");
                if target == Target::CortexM55 {
                    return cortex_m::helium_window(self, &name, Channels { elem, taps, count });
                }
                let group = Channels::GROUP;
                let body = format!(
                    "for (int32_t n = 0; n < {count}; n++) {{\n    sums[n] = 0;\n    for (int32_t tap = 0; tap < {taps}; tap++) \
                     sums[n] += x[tap * {count} + n] * w[(n / {group} * {taps} + tap) * {group} + n % {group}];\n}}"
                );
                self.function(
                    &name,
                    "void",
                    &format!("const {} *x, const int8_t *w, int32_t *sums", stored_type(elem)),
                    &body,
                )
            }
        }
    }

    fn dot(&mut self, dot: &Dot, target: Target) -> String {
        let Dot { tile, elem, depth, row_stride, sum_stride } = *dot;
        let name = format!("dot_{elem}_{}x{}x{depth}_{row_stride}_{sum_stride}", tile.rows, tile.columns);
        self.get(&name, |helpers, name| {
            let staging =
                dot.staging(helpers.target, 1).map(|(elem, _)| format!("{} *staging, ", stored_type(elem)));
            let parameters = format!(
                "const {} *x, const int8_t *w, int32_t *sums, {}ptrdiff_t rows, ptrdiff_t groups",
                stored_type(elem),
                staging.as_deref().unwrap_or_default()
            );
            let body = match target {
                Target::Portable => {
                    staging.map_or(String::new(), |_| "(void)staging;\n".into()) + &plain(dot)
                }
                Target::CortexM4 => cortex_m::dsp(helpers, dot),
                Target::CortexM55 => cortex_m::helium(helpers, dot),
                Target::X86_64V3 | Target::X86_64V4 => hosts::avx2(helpers, dot),
                Target::Aarch64 => hosts::neon(helpers, dot),
            };
            definition("KC_KERNEL", "void", name, &parameters, &format!("KC_HAS_EFFECT;\n{body}"))
        })
    }
}

/// The text for each number below `count`, joined.
fn each(count: usize, text: impl Fn(usize) -> String) -> String {
    (0..count).map(text).collect()
}

fn indented(text: &str) -> String {
    text.lines().map(|line| format!("    {line}\n")).collect()
}

fn plain(dot: &Dot) -> String {
    let Dot { tile, depth, row_stride, sum_stride, .. } = *dot;
    let (columns, step) = (tile.columns, tile.step);
    let shift = if tile.is_signed_only && dot.elem.is_unsigned_int() { " - 128" } else { "" };
    let zeros = each(columns, |n| format!("        int32_t s{n} = 0;\n"));
    let products = each(columns, |n| format!("                s{n} += a * v[{} + k];\n", n * step));
    let stores = each(columns, |n| format!("        sums[group * {columns} + {n}] = s{n};\n"));
    format!(
        "for (; rows > 0; rows--) {{
    const int8_t *v = w;
    for (ptrdiff_t group = 0; group < groups; group++) {{
{zeros}        for (int32_t start = 0; start < {depth}; start += {step}, v += {}) {{
            for (int32_t k = 0; k < {step}; k++) {{
                int32_t a = x[start + k]{shift};
{products}            }}
        }}
{stores}    }}
    if (rows > 1) x += {row_stride};
    sums += {sum_stride};
}}",
        columns * step
    )
}

/// Statements that copy unsigned rows into the staging array as signed ones, and the rows to use after them.
fn as_signed(dot: &Dot) -> (String, &'static str, usize) {
    let Dot { depth, row_stride, .. } = *dot;
    match dot.elem.is_unsigned_int() {
        false => (String::new(), "x", row_stride),
        true => {
            let copy = format!(
                "for (int32_t k = 0; k < {depth}; k++) staging[row * {depth} + k] = (int8_t)(x[row * {row_stride} + k] - 128);"
            );
            (format!("for (ptrdiff_t row = 0; row < rows; row++) {{\n    {copy}\n}}\n"), "staging", depth)
        }
    }
}
