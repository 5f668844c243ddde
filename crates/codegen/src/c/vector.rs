//! Prints vector operations in GNU C.

use super::function::FunctionPrinter;
use super::helpers::{Helpers, definition};
use super::literal::{enclosed, scalar_type, stored_type};
use super::primitives::PRIMITIVES;
use super::scalar::is_plain_bound;
use kilnc_ir::{BinaryOp, Elem, Scalar, UnaryOp};

/// The name in the primitives of the register type that holds `elem`.
fn held_as(elem: Elem) -> &'static str {
    if elem == Elem::F32 { "f32" } else { "i32" }
}

impl Helpers {
    pub fn vector_type(&mut self, elem: Elem) -> String {
        self.uses_vectors = true;
        self.lanes_of(if elem == Elem::F32 { elem } else { Elem::I32 })
    }

    fn lanes_of(&mut self, elem: Elem) -> String {
        let bytes = 4 * self.target.lanes;
        self.get(&format!("{elem}x{}", bytes / elem.bytes()), |_, name| {
            format!("typedef {} {name} __attribute__((vector_size({bytes})));", stored_type(elem))
        })
    }

    /// The unsigned type of a lane of a vector that has so many.
    pub fn lane_elem(&self, lanes: usize) -> Elem {
        [Elem::U32, Elem::U16, Elem::U8][(lanes / self.target.lanes).ilog2() as usize]
    }

    /// Integer arithmetic, which wraps in the lanes.
    pub fn wrapping(&mut self, op: BinaryOp, lane: Elem, [a, b]: [String; 2]) -> String {
        let (kind, sign) = (self.lanes_of(lane), op.sign().unwrap_or_default());
        let body = format!("return (I)(({kind})a {sign} ({kind})b);");
        format!(
            "{}({a}, {b})",
            self.vector_function(&format!("{op:?}_{lane}").to_lowercase(), ["I", "I a, I b", &body])
        )
    }

    /// Fills in the placeholders of a pattern's text.
    fn expanded(&mut self, text: &str) -> String {
        let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '@';
        let chars: Vec<char> = text.chars().collect();
        let expand = |token: &[char]| match String::from_iter(token) {
            token if token == "F" => self.vector_type(Elem::F32),
            token if token == "I" => self.vector_type(Elem::I32),
            token if token == "U" => self.lanes_of(Elem::U32),
            token if token == "H" => self.lanes_of(Elem::U16),
            token if token == "B" => self.lanes_of(Elem::U8),
            token if token == "P" => {
                self.target.c.predicate.map_or_else(|| self.vector_type(Elem::I32), String::from)
            }
            token if token == "N" => self.target.lanes.to_string(),
            token => token.strip_prefix('@').map_or(token.clone(), |name| self.primitive(name)),
        };
        chars.chunk_by(|&a, &b| is_word(a) && is_word(b)).map(expand).collect()
    }

    /// The body is the given one unless the target has its own.
    pub fn vector_function(&mut self, name: &str, [result, parameters, body]: [&str; 3]) -> String {
        let mut own = self.target.c.primitives.iter().copied().flatten();
        let body = own.find(|(other, _)| *other == name).map_or(body, |(_, body)| body);
        self.get(&format!("v{name}"), |helpers, name| {
            let [result, parameters, body] = [result, parameters, body].map(|text| helpers.expanded(text));
            definition("KC_INLINE", &result, name, &parameters, &body)
        })
    }

    pub fn primitive(&mut self, name: &str) -> String {
        let (_, text) =
            PRIMITIVES.iter().find(|(other, _)| *other == name).expect("the primitive is in the table");
        self.vector_function(name, *text)
    }

    /// A load of a whole vector, or of its first `count` lanes.
    pub fn vector_load(&mut self, elem: Elem, address: String, count: Option<String>) -> String {
        let Some(count) = count else {
            return format!("{}({address})", self.primitive(&format!("load_{elem}")));
        };
        let (name, kind) = (format!("load_some_{elem}"), stored_type(elem));
        let body = format!(
            "{kind} padded[N] = {{0}};\nmemcpy(padded, p, sizeof *p * (size_t)count);\nreturn @load_{elem}(padded);"
        );
        let helper = match elem {
            Elem::F32 => self.primitive(&name),
            _ => self.vector_function(&name, ["I", &format!("const {kind} *p, int count"), &body]),
        };
        format!("{helper}({address}, {count})")
    }

    pub fn vector_store(
        &mut self,
        elem: Elem,
        address: String,
        value: String,
        count: Option<String>,
    ) -> String {
        let Some(count) = count else {
            return format!("{}({address}, {value})", self.primitive(&format!("store_{elem}")));
        };
        if elem == Elem::I8 {
            return self.vector_store(Elem::U8, format!("(uint8_t *){address}"), value, Some(count));
        }
        let (name, kind) = (format!("store_some_{elem}"), stored_type(elem));
        let body = format!(
            "{kind} padded[N];\n@store_{elem}(padded, a);\nmemcpy(p, padded, sizeof *p * (size_t)count);"
        );
        let helper = match elem {
            Elem::F32 => self.primitive(&name),
            _ => self.vector_function(&name, ["void", &format!("{kind} *p, I a, int count"), &body]),
        };
        format!("{helper}({address}, {value}, {count})")
    }

    pub fn splat(&mut self, elem: Elem, a: String) -> String {
        format!("{}({})", self.primitive(&format!("splat_{}", held_as(elem))), as_lane(elem, a))
    }

    /// The outcome of a comparison, in the form that the target's selects take.
    pub fn predicate(&mut self, op: BinaryOp, elem: Elem, [a, b]: [String; 2]) -> String {
        format!("{}({a}, {b})", self.primitive(&format!("{op:?}_{}", held_as(elem)).to_lowercase()))
    }

    /// Converts between a vector of bools and a predicate, by `mask` or `test`, where the two differ.
    pub fn predicate_as(&mut self, conversion: &str, a: String) -> String {
        if self.target.c.predicate.is_some() { format!("{}({a})", self.primitive(conversion)) } else { a }
    }

    pub fn vector_select(&mut self, elem: Elem, [predicate, a, b]: [String; 3]) -> String {
        format!("{}({predicate}, {a}, {b})", self.primitive(&format!("select_{}", held_as(elem))))
    }

    pub fn vector_unary(&mut self, op: UnaryOp, a: String) -> String {
        let name = format!("{op:?}").to_lowercase();
        let helper = match op {
            UnaryOp::Neg => return format!("-{}", enclosed(a)),
            UnaryOp::Not => return format!("~{}", enclosed(a)),
            _ if op.approximation().is_some() => self.get(&format!("v{name}"), |helpers, name| {
                helpers.math_routine(op, helpers.target.lanes, name)
            }),
            _ => self.primitive(&name),
        };
        format!("{helper}({a})")
    }

    pub fn math_routine(&mut self, op: UnaryOp, lanes: usize, name: &str) -> String {
        let (parameter, body) = crate::lower::routine(op, lanes).expect("the function has a routine");
        let (qualifiers, kind) = if lanes > 1 {
            ("KC_INLINE", self.vector_type(Elem::F32))
        } else {
            ("static inline", "float".into())
        };
        let mut printer = FunctionPrinter::new(self);
        let parameter = printer.local(&parameter.local);
        printer.block(&body);
        format!("{qualifiers} {kind} {name}({kind} {parameter}) {{\n{}}}", printer.text)
    }

    pub fn vector_binary(
        &mut self,
        op: BinaryOp,
        elem: Elem,
        [a, b]: [String; 2],
        constant: Option<Scalar>,
    ) -> String {
        use BinaryOp::*;
        let sign = op.sign().unwrap_or_default();
        let name = match op {
            Min | Max if elem == Elem::Bool => {
                return self.vector_binary(if op == Min { And } else { Or }, elem, [a, b], None);
            }
            Max if elem == Elem::F32 && constant == Some(Scalar::zero(elem)) => {
                return format!("{}({a})", self.primitive("rectify"));
            }
            Min | Max
                if elem == Elem::F32
                    && constant.is_some_and(|bound| bound.is_true() && is_plain_bound(op, bound)) =>
            {
                if op == Min { "at_most" } else { "at_least" }.into()
            }
            Equal | Less | LessEqual => {
                let predicate = self.predicate(op, elem, [a, b]);
                return self.predicate_as("mask", predicate);
            }
            Min | Max => format!("{op:?}_{}", held_as(elem)).to_lowercase(),
            MulHigh => "mul_high".into(),
            // With a plain number, compilers choose the instruction that holds its count.
            Shl | Shr => {
                let (signed, shifted) =
                    (self.vector_type(elem), self.lanes_of(if op == Shl { Elem::U32 } else { Elem::I32 }));
                let count = constant
                    .map_or(format!("({shifted}){}", enclosed(b)), |count| count.to_i64().to_string());
                return format!("({signed})(({shifted}){} {sign} {count})", enclosed(a));
            }
            Add | Sub | Mul if elem != Elem::F32 => {
                let wide = self.wrapping(op, Elem::U32, [a, b]);
                return self.vector_cast(Elem::I32, elem, wide);
            }
            _ => return format!("{} {sign} {}", enclosed(a), enclosed(b)),
        };
        format!("{}({a}, {b})", self.primitive(&name))
    }

    pub fn vector_cast(&mut self, from: Elem, to: Elem, a: String) -> String {
        let a = if from == Elem::Bool { format!("{} & 1", enclosed(a)) } else { a };
        let (least, most) = to.int_range().unwrap_or_default();
        match (from, to) {
            (_, Elem::Bool) => {
                let zero = self.splat(from, "0".into());
                format!("~{}", self.vector_binary(BinaryOp::Equal, from, [a, zero], None))
            }
            (_, Elem::F32) => format!("__builtin_convertvector({a}, {})", self.vector_type(to)),
            (Elem::F32, Elem::I32) => format!("{}({a})", self.primitive("to_i32")),
            (Elem::F32, _) => format!("{}({a}, {least}.0f, {most}.0f)", self.primitive("clamp_to_int")),
            _ if from.int_range().is_some_and(|range| least <= range.0 && range.1 <= most) => a,
            (_, Elem::U8 | Elem::U16) => format!("{} & {most}", enclosed(a)),
            _ => format!("(({} & {}) ^ {2}) - {2}", enclosed(a), most - least, -least),
        }
    }

    /// Combines the lanes by halving, which takes the fewest steps.
    pub fn across(&mut self, op: BinaryOp, elem: Elem, a: String) -> String {
        let name = format!("{op:?}_lanes_{elem}").to_lowercase();
        let helper = self.get(&format!("v{name}"), |helpers, name| {
            let (kind, lanes) = (helpers.vector_type(elem), helpers.target.lanes);
            let mut body = String::new();
            for distance in (0..lanes.ilog2()).rev().map(|bit| 1 << bit) {
                let swapped: Vec<String> = (0..lanes).map(|lane| format!("a[{}]", lane ^ distance)).collect();
                let operands = ["a".into(), format!("({kind}){{{}}}", swapped.join(", "))];
                body += &format!("a = {};\n", helpers.vector_binary(op, elem, operands, None));
            }
            body += &format!("return {};", from_lane(elem, "a[0]".into()));
            definition("KC_INLINE", scalar_type(elem), name, &format!("{kind} a"), &body)
        });
        format!("{helper}({a})")
    }
}

/// A scalar as a vector's lane holds it.
pub fn as_lane(elem: Elem, scalar: String) -> String {
    if elem == Elem::Bool { format!("-{}", enclosed(scalar)) } else { scalar }
}

pub fn from_lane(elem: Elem, lane: String) -> String {
    match elem {
        Elem::F32 | Elem::I32 => lane,
        Elem::Bool => format!("{lane} != 0"),
        _ => format!("({}){lane}", scalar_type(elem)),
    }
}
