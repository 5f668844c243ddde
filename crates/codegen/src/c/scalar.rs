//! Prints scalar operations as ISO C99 with the IR's meaning, and so with no undefined behaviour.

use super::helpers::Helpers;
use super::literal::{enclosed, literal, operand, scalar_type};
use kilnc_ir::{BinaryOp, Elem, Minifloat, Scalar, Specials, UnaryOp};

/// The unsigned type in which arithmetic wraps, and which is not promoted to `int`.
fn wrapping_type(elem: Elem) -> &'static str {
    if elem.bytes() == 8 { "uint64_t" } else { "uint32_t" }
}

fn math_suffix(elem: Elem) -> &'static str {
    if elem == Elem::F32 { "f" } else { "" }
}

pub fn math_function(op: UnaryOp, elem: Elem) -> String {
    let name = match op {
        UnaryOp::Abs => "fabs".into(),
        UnaryOp::RoundEven => "rint".into(),
        UnaryOp::RoundAway => "round".into(),
        _ => format!("{op:?}").to_lowercase(),
    };
    name + math_suffix(elem)
}

/// Whether a float limit is the result wherever it compares equal, and only the other operand can be NaN.
pub fn is_plain_bound(op: BinaryOp, bound: Scalar) -> bool {
    let bound = bound.to_f64();
    !bound.is_nan() && (bound != 0.0 || bound.is_sign_negative() == (op == BinaryOp::Min))
}

impl Helpers {
    pub fn unary(&mut self, op: UnaryOp, elem: Elem, a: String) -> String {
        let kind = scalar_type(elem);
        let wrapping = wrapping_type(elem);
        match op {
            UnaryOp::Not if elem == Elem::Bool => format!("!{}", enclosed(a)),
            UnaryOp::Not => format!("({kind})~({wrapping}){}", enclosed(a)),
            UnaryOp::Neg if elem.is_float() => format!("-{}", enclosed(a)),
            UnaryOp::Neg => format!("({kind})(0u - ({wrapping}){})", enclosed(a)),
            UnaryOp::Abs if elem.is_unsigned_int() => a,
            UnaryOp::Abs if elem.is_int() => {
                let body = format!("return a < 0 ? ({kind})(0u - ({wrapping})a) : a;");
                format!("{}({a})", self.function(&format!("abs_{elem}"), kind, &format!("{kind} a"), &body))
            }
            _ if elem == Elem::F32 && self.target.c.has_own_math && op.is_approximated_everywhere() => {
                self.math_routine(&format!("{op:?}").to_lowercase(), 1, [a], |[x]| x.unary(op))
            }
            UnaryOp::RoundEven if elem == Elem::F32 && self.has_own_body("round_even") => {
                format!("{}({a})", self.function("round_even", kind, "float a", ""))
            }
            _ if op.is_costly() && op != UnaryOp::Sqrt => format!("{}({a})", math_function(op, elem)),
            _ => format!("{}({a})", self.builtin(&math_function(op, elem))),
        }
    }

    pub fn scalar_multiply_add(&mut self) -> String {
        // MISRA C forbids a macro that nothing uses, as this would be beside a body of the target's own.
        let has_own_body = self.has_own_body("fma");
        let body =
            if has_own_body { String::new() } else { format!("return {}(a, b, c);", self.builtin("fmaf")) };
        self.function("fma", "float", "float a, float b, float c", &body)
    }

    /// `constant` is the right operand's value, if that is known.
    pub fn binary(
        &mut self,
        op: BinaryOp,
        elem: Elem,
        [a, b]: [String; 2],
        constant: Option<Scalar>,
    ) -> String {
        use BinaryOp::*;
        let kind = scalar_type(elem);
        let wrapping = wrapping_type(elem);
        let bits = elem.bits();
        let sign = op.sign().unwrap_or_default();
        let infix = |sign: &str| format!("{} {sign} {}", enclosed(a.clone()), enclosed(b.clone()));
        let is_positive = constant.is_some_and(|value| value.to_int() > 0);
        let mut name = format!("{op:?}").to_lowercase();
        let body = match op {
            And | Min if elem == Elem::Bool => return infix("&&"),
            Or | Max if elem == Elem::Bool => return infix("||"),
            Xor if elem == Elem::Bool => return infix("!="),
            Equal | Less | LessEqual if elem.is_float() || elem == Elem::I64 || elem == Elem::I32 => {
                return infix(sign);
            }
            // A call hides the operands' ranges, about which compilers would warn.
            Equal | Less | LessEqual => {
                let parameters = format!("{kind} a, {kind} b");
                let helper = self.function(
                    &format!("{name}_{elem}"),
                    "int",
                    &parameters,
                    &format!("return a {sign} b;"),
                );
                return format!("{helper}({a}, {b})");
            }
            Add | Sub | Mul | Div if elem.is_float() => return infix(sign),
            Rem if elem.is_float() => return format!("fmod{}({a}, {b})", math_suffix(elem)),
            Pow if elem.is_float() => return format!("pow{}({a}, {b})", math_suffix(elem)),
            Min if elem.is_float() && !constant.is_some_and(|bound| is_plain_bound(op, bound)) => {
                "return a == 0 && b == 0 ? -(-a - b) : a < b || a != a ? a : b;".into()
            }
            Max if elem.is_float() && !constant.is_some_and(|bound| is_plain_bound(op, bound)) => {
                "return a == 0 && b == 0 ? a + b : a > b || a != a ? a : b;".into()
            }
            Min | Max => {
                name = if op == Min { "at_most" } else { "at_least" }.into();
                format!("return a {}= b ? b : a;", if op == Min { ">" } else { "<" })
            }
            And | Or | Xor => return format!("({kind})({})", infix(sign)),
            Div | Rem if is_positive => return format!("({kind})({})", infix(sign)),
            Add | Sub | Mul => format!("return ({kind})(({wrapping})a {sign} ({wrapping})b);"),
            Div | Rem if elem.is_unsigned_int() => format!("return b == 0 ? 0 : ({kind})(a {sign} b);"),
            Div => format!("return b == 0 ? 0 : b == -1 ? ({kind})(0u - ({wrapping})a) : ({kind})(a / b);"),
            Rem => format!("return b == 0 || b == -1 ? 0 : ({kind})(a % b);"),
            MulHigh => "int64_t product = (int64_t)a * b;\nreturn (int32_t)(product < 0 ? ~(~product >> 32) : product >> 32);".into(),
            Shl => format!("return ({wrapping})b < {bits}u ? ({kind})(({wrapping})a << b) : 0;"),
            Shr if elem.is_unsigned_int() => format!("return b < {bits}u ? ({kind})(a >> b) : 0;"),
            Shr => format!(
                "int count = ({wrapping})b < {bits}u ? (int)b : {};\nreturn ({kind})(a < 0 ? ~(~a >> count) : a >> count);",
                bits - 1
            ),
            Pow => {
                let negative = "if (b < 0) return a == 1 || a == -1 ? (b % 2 ? a : 1) : 0;\n";
                format!(
                    "{wrapping} power = 1, base = ({wrapping})a;\n{}for (; b; b /= 2, base *= base) power *= b % 2 ? base : 1;\nreturn ({kind})power;",
                    if elem.is_signed_int() { negative } else { "" }
                )
            }
        };
        format!(
            "{}({a}, {b})",
            self.function(&format!("{name}_{elem}"), kind, &format!("{kind} a, {kind} b"), &body)
        )
    }

    pub fn cast(&mut self, from: Elem, to: Elem, a: String) -> String {
        let source = scalar_type(from);
        let kind = scalar_type(to);
        let low_bits = |elem: Elem| (1u32 << elem.bits()) - 1;
        let body = match (from.minifloat(), to.minifloat(), to.int_range()) {
            (Some(format), ..) => format!("{}\nreturn value;", self.decoder(format)),
            (_, Some(format), _) => self.encoder(format, kind),
            _ if to == Elem::Bool => "return a != 0;".into(),
            _ if from.is_storage() => {
                let sign = if from.is_signed_int() { low_bits(from) / 2 + 1 } else { 0 };
                format!("return ({kind})(((a & {}) ^ {sign}) - {sign});", low_bits(from))
            }
            _ if to.is_storage() => return format!("({kind})({} & {})", enclosed(a), low_bits(to)),
            (_, _, Some((low, high))) if from.is_float() => {
                let [below, past] = [low, high + 1].map(|bound| operand(Scalar::from_int(from, bound)));
                let [low, high] = [low, high].map(|bound| literal(Scalar::from_int(to, bound)));
                format!("return a != a ? 0 : a <= {below} ? {low} : a >= {past} ? {high} : ({kind})a;")
            }
            _ => return format!("({kind}){}", enclosed(a)),
        };
        format!("{}({a})", self.function(&format!("{from}_to_{to}"), kind, &format!("{source} a"), &body))
    }

    pub fn bitcast(&mut self, from: Elem, to: Elem, a: String) -> String {
        let source = scalar_type(from);
        let kind = scalar_type(to);
        if [from, to].iter().any(|elem| matches!(elem, Elem::F32 | Elem::F64)) {
            let body =
                format!("{kind} result;\n(void)kc_memcpy(&result, &a, sizeof result);\nreturn result;");
            return format!(
                "{}({a})",
                self.function(&format!("{from}_bits_as_{to}"), kind, &format!("{source} a"), &body)
            );
        }
        match from.bits().min(to.bits()) {
            _ if to == Elem::Bool => self.cast(Elem::U8, to, format!("(uint8_t){}", enclosed(a))),
            bits @ ..8 => format!("({kind})({} & {})", enclosed(a), (1 << bits) - 1),
            _ => format!("({kind}){}", enclosed(a)),
        }
    }

    /// Statements that set `value` from the code `a`.
    fn decoder(&mut self, format: Minifloat) -> String {
        let from_bits =
            |helpers: &mut Helpers, bits: &str| helpers.bitcast(Elem::U32, Elem::F32, bits.into());
        if format.specials == Specials::PowerOfTwo {
            return format!(
                "float value = a == 255 ? NAN : {};",
                from_bits(self, "a ? (uint32_t)a << 23 : 0x400000u")
            );
        }
        let sign = format.sign_bit();
        let shift = 23 - format.mantissa_bits;
        let normal = from_bits(self, &format!("(magnitude << {shift}) + {:#x}u", (127 - format.bias) << 23));
        let step = operand(format.decode(1).into());
        let special = match format.specials {
            Specials::Ieee => {
                format!("magnitude == {} ? INFINITY : magnitude > {0} ? NAN : ", format.overflow_code())
            }
            Specials::NanAllOnes => format!("magnitude == {} ? NAN : ", format.nan_code()),
            Specials::NanNegativeZero => format!("a == {sign} ? NAN : "),
            _ => String::new(),
        };
        format!(
            "uint32_t magnitude = a & {}u;\nfloat value = {special}magnitude < {} ? (float)magnitude * {step} : {normal};\nif (a & {sign}) value = -value;",
            sign - 1,
            1 << format.mantissa_bits,
        )
    }

    /// Statements that return the code of the float `a`, as [`Minifloat::encode`] does.
    fn encoder(&mut self, format: Minifloat, kind: &str) -> String {
        let start = format!(
            "uint32_t raw = {}, bits = raw & 0x7fffffffu;",
            self.bitcast(Elem::F32, Elem::U32, "a".into())
        );
        if format.specials == Specials::PowerOfTwo {
            return format!(
                "{start}\nreturn bits <= 0x400000u ? 0 : bits >= 0x7f400000u ? 255 : (uint8_t)((bits + 0x400000u) >> 23);"
            );
        }
        let mantissa = format.mantissa_bits;
        let rebias = 127 - format.bias;
        let unsigned_zero =
            if format.specials == Specials::NanNegativeZero { "if (code == 0) return 0;\n" } else { "" };
        format!(
            "{start}\nuint32_t sign = raw >> 31 ? {sign} : 0, code = (bits & 0x7fffffu) | (bits >> 23 ? 0x800000u : 0);\n\
             int exponent = (bits >> 23 ? (int)(bits >> 23) : 1) - {rebias};\n\
             int dropped = exponent > 0 ? {kept} : {kept} + 1 - exponent;\n\
             if (a != a) return ({kind})(sign | {nan});\n\
             if (dropped > 25) dropped = 25;\n\
             code = (code + ((uint32_t)1 << (dropped - 1)) - 1 + ((code >> dropped) & 1)) >> dropped;\n\
             if (exponent > 1) code += (uint32_t)(exponent - 1) << {mantissa};\n\
             {unsigned_zero}return ({kind})(sign | (code > {largest} ? {overflow} : code));",
            sign = format.sign_bit(),
            kept = 23 - mantissa,
            nan = format.nan_code(),
            largest = format.largest_code(),
            overflow = format.overflow_code(),
        )
    }
}
