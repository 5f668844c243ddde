//! Prints vector operations, as calls of primitives.

use super::function::FunctionPrinter;
use super::helpers::{Helpers, definition};
use super::literal::{enclosed, scalar_type, stored_type};
use super::primitives::PRIMITIVES;
use super::scalar::is_plain_bound;
use kilnc_ir::{BinaryOp, Elem, Expr, Scalar, UnaryOp};

/// The name in the primitives of the register type that holds `elem`.
pub fn held_as(elem: Elem) -> &'static str {
    if elem == Elem::F32 { "f32" } else { "i32" }
}

impl Helpers {
    pub fn vector_type(&mut self, elem: Elem) -> String {
        self.uses_vectors = true;
        self.lanes_of(if elem == Elem::F32 { elem } else { Elem::I32 })
    }

    fn lanes_of(&mut self, elem: Elem) -> String {
        let bytes = 4 * self.target.lanes;
        self.get(&self.at_level(&format!("{elem}x{}", bytes / elem.bytes())), |helpers, name| {
            match helpers.target.c.vectors {
                Some(types) => format!("typedef {} {name};", types[usize::from(elem != Elem::F32)]),
                None => {
                    format!("typedef {} {name} __attribute__((vector_size({bytes})));", stored_type(elem))
                }
            }
        })
    }

    /// The unsigned type of a lane of a vector that has so many.
    pub fn lane_elem(&self, lanes: usize) -> Elem {
        [Elem::U32, Elem::U16, Elem::U8][(lanes / self.target.lanes).ilog2() as usize]
    }

    /// Integer arithmetic, which wraps in the lanes.
    pub fn wrapping(&mut self, op: BinaryOp, lane: Elem, [a, b]: [String; 2]) -> String {
        let is_bitwise = matches!(op, BinaryOp::And | BinaryOp::Or | BinaryOp::Xor);
        let name = if is_bitwise { format!("{op:?}") } else { format!("{op:?}_{lane}") };
        self.called(&name.to_lowercase(), &[a, b])
    }

    pub fn called(&mut self, primitive: &str, arguments: &[String]) -> String {
        format!("{}({})", self.primitive(primitive), arguments.join(", "))
    }

    /// Lanes past the given ones are zeros.
    pub fn vector_of(&mut self, elem: Elem, mut lanes: Vec<String>) -> String {
        let (vector, lane) = if elem == Elem::F32 { ("F", "float") } else { ("I", "int32_t") };
        let parameters = Vec::from_iter((0..self.target.lanes).map(|n| format!("{lane} a{n}"))).join(", ");
        let body = format!("return ({vector}){{LANES}};");
        lanes.resize(self.target.lanes, "0".into());
        format!(
            "{}({})",
            self.vector_function(&format!("of_{}", held_as(elem)), [vector, &parameters, &body]),
            lanes.join(", ")
        )
    }

    /// Fills in the placeholders of a pattern's text.
    fn expanded(&mut self, text: &str) -> String {
        let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '@';
        let chars: Vec<char> = text.replace('$', &(32 * self.target.lanes).to_string()).chars().collect();
        let expand = |token: &[char]| match String::from_iter(token) {
            token if token == "F" => self.vector_type(Elem::F32),
            token if token == "I" => self.vector_type(Elem::I32),
            token if token == "U" => self.lanes_of(Elem::U32),
            token if token == "H" => self.lanes_of(Elem::U16),
            token if token == "B" => self.lanes_of(Elem::U8),
            token if token == "P" => {
                self.target.c.predicate.map_or_else(|| self.vector_type(Elem::I32), String::from)
            }
            token if token == "LANES" => {
                Vec::from_iter((0..self.target.lanes).map(|n| format!("a{n}"))).join(", ")
            }
            token if token == "N" => self.target.lanes.to_string(),
            token => token.strip_prefix('@').map_or(token.clone(), |name| self.primitive(name)),
        };
        chars.chunk_by(|&a, &b| is_word(a) && is_word(b)).map(expand).collect()
    }

    /// The body is the given one unless the target has its own.
    pub fn vector_function(&mut self, name: &str, [result, parameters, body]: [&str; 3]) -> String {
        self.uses_vectors = true;
        self.get(&self.at_level(&format!("v{name}")), |helpers, c_name| {
            let body = helpers.with_conditional_bodies(name, helpers.own_body(name).unwrap_or(body));
            let [result, parameters, body] = [result, parameters, &body].map(|text| helpers.expanded(text));
            definition(&helpers.qualifier("KC_INLINE"), &result, c_name, &parameters, &body)
        })
    }

    /// Puts the bodies that some processors have for the primitive ahead of the one for all others.
    fn with_conditional_bodies(&self, primitive: &str, otherwise: &str) -> String {
        let mut text = String::new();
        for (condition, bodies) in self.target.c.primitives_if {
            if let Some((_, body)) = bodies.iter().find(|(name, _)| *name == primitive) {
                text += &format!("{} {condition}\n{body}\n", if text.is_empty() { "#if" } else { "#elif" });
            }
        }
        if text.is_empty() { otherwise.into() } else { format!("{text}#else\n{otherwise}\n#endif") }
    }

    fn own_body(&self, primitive: &str) -> Option<&'static str> {
        let mut own = self.target.c.primitives.iter().copied().flatten();
        own.find(|(name, _)| *name == primitive).map(|(_, body)| *body)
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
        let name = format!("load_some_{elem}");
        let kind = stored_type(elem);
        let body = format!(
            "{kind} padded[N] = {{0}};\nkc_memcpy(padded, p, sizeof *p * (size_t)count);\nreturn @load_{elem}(padded);"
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
        let name = format!("store_some_{elem}");
        let kind = stored_type(elem);
        let body = format!(
            "{kind} padded[N];\n@store_{elem}(padded, a);\nkc_memcpy(p, padded, sizeof *p * (size_t)count);"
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
        match op.is_approximated() {
            true => self.math_routine(&format!("v{name}"), self.target.lanes, [a], |[x]| x.unary(op)),
            false => self.called(&name, &[a]),
        }
    }

    /// A call of kilnc's own routine for the operation that `function` applies.
    pub fn math_routine<const N: usize>(
        &mut self,
        name: &str,
        lanes: usize,
        arguments: [String; N],
        function: impl FnOnce([Expr; N]) -> Expr,
    ) -> String {
        let helper = self.get(&self.at_level(name), |helpers, name| {
            let (parameters, body) = crate::lower::routine(function, lanes, helpers.target);
            let (qualifiers, kind) = match lanes {
                1 => ("static inline".into(), "float".into()),
                _ => (helpers.qualifier("KC_INLINE"), helpers.vector_type(Elem::F32)),
            };
            let mut printer = FunctionPrinter::new(helpers);
            let parameters = parameters.map(|one| format!("{kind} {}", printer.local(&one.local))).join(", ");
            printer.block(&body);
            format!("{qualifiers} {kind} {name}({parameters}) {{\n{}}}", printer.text)
        });
        format!("{helper}({})", arguments.join(", "))
    }

    pub fn vector_binary(
        &mut self,
        op: BinaryOp,
        elem: Elem,
        [a, b]: [String; 2],
        constant: Option<Scalar>,
    ) -> String {
        use BinaryOp::*;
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
            Pow => return self.math_routine("vpow", self.target.lanes, [a, b], |[x, y]| x.pow(y)),
            Shl | Shr => match constant {
                Some(count) => {
                    return self.called(&format!("{op:?}").to_lowercase(), &[a, count.to_i64().to_string()]);
                }
                None => format!("{op:?}_each").to_lowercase(),
            },
            And | Or | Xor => format!("{op:?}").to_lowercase(),
            Add | Sub | Mul if elem != Elem::F32 => {
                let wide = self.wrapping(op, Elem::U32, [a, b]);
                return self.vector_cast(Elem::I32, elem, wide);
            }
            _ => format!("{op:?}_f32").to_lowercase(),
        };
        format!("{}({a}, {b})", self.primitive(&name))
    }

    fn with_number(&mut self, primitive: &str, a: String, number: i128) -> String {
        let number = self.splat(Elem::I32, number.to_string());
        self.called(primitive, &[a, number])
    }

    pub fn vector_cast(&mut self, from: Elem, to: Elem, a: String) -> String {
        let a = if from == Elem::Bool { self.with_number("and", a, 1) } else { a };
        let (least, most) = to.int_range().unwrap_or_default();
        match (from, to) {
            (_, Elem::Bool) => {
                let zero = self.splat(from, "0".into());
                let is_zero = self.vector_binary(BinaryOp::Equal, from, [a, zero], None);
                self.called("not", &[is_zero])
            }
            (_, Elem::F32) => self.called("to_f32", &[a]),
            (Elem::F32, Elem::I32) => self.called("to_i32", &[a]),
            (Elem::F32, _) => format!("{}({a}, {least}.0f, {most}.0f)", self.primitive("clamp_to_int")),
            _ if from.int_range().is_some_and(|range| least <= range.0 && range.1 <= most) => a,
            (_, Elem::U8 | Elem::U16) => self.with_number("and", a, most),
            _ => [("and", most - least), ("xor", -least), ("sub_u32", -least)]
                .into_iter()
                .fold(a, |a, (primitive, number)| self.with_number(primitive, a, number)),
        }
    }

    pub fn vector_bitcast(&mut self, from: Elem, to: Elem, a: String) -> String {
        if held_as(from) == held_as(to) { a } else { self.called(&format!("as_{}", held_as(to)), &[a]) }
    }

    pub fn lane(&mut self, elem: Elem, vector: String, number: String) -> String {
        let lane = self.called(&format!("lane_{}", held_as(elem)), &[vector, number]);
        match elem {
            Elem::F32 | Elem::I32 => lane,
            Elem::Bool => format!("{lane} != 0"),
            _ => format!("({}){lane}", scalar_type(elem)),
        }
    }

    /// Combines the lanes by halving, which takes the fewest steps.
    pub fn across(&mut self, op: BinaryOp, elem: Elem, a: String) -> String {
        let name = format!("{op:?}_lanes_{elem}").to_lowercase();
        if self.own_body(&name).is_some() {
            return format!("{}({a})", self.vector_function(&name, [scalar_type(elem), "I a", ""]));
        }
        let helper = self.get(&self.at_level(&format!("v{name}")), |helpers, name| {
            let kind = helpers.vector_type(elem);
            let lanes = helpers.target.lanes;
            let mut body = String::new();
            for distance in (0..lanes.ilog2()).rev().map(|bit| 1 << bit) {
                let others =
                    Vec::from_iter((0..lanes).map(|lane| format!("a[{}]", lane ^ distance))).join(", ");
                let swap = helpers.vector_function(
                    &format!("swap_{distance}"),
                    ["F", "F a", &format!("return (F){{{others}}};")],
                );
                let swapped = format!("{swap}({})", helpers.vector_bitcast(elem, Elem::F32, "a".into()));
                let operands = ["a".into(), helpers.vector_bitcast(Elem::F32, elem, swapped)];
                body += &format!("a = {};\n", helpers.vector_binary(op, elem, operands, None));
            }
            body += &format!("return {};", helpers.lane(elem, "a".into(), "0".into()));
            definition(&helpers.qualifier("KC_INLINE"), scalar_type(elem), name, &format!("{kind} a"), &body)
        });
        format!("{helper}({a})")
    }
}

/// A scalar as a vector's lane holds it.
pub fn as_lane(elem: Elem, scalar: String) -> String {
    if elem == Elem::Bool { format!("-{}", enclosed(scalar)) } else { scalar }
}
