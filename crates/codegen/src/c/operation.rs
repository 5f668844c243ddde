//! Prints the operations of the loop IR as C expressions.

use super::function::FunctionPrinter;
use super::helpers::Helpers;
use super::literal::{enclosed, operand, scalar_type};
use super::vector::{as_lane, held_as};
use crate::lir::{Access, Op, OpKind};
use kilnc_ir::{BinaryOp, Elem};

impl FunctionPrinter<'_> {
    pub fn element(&mut self, access: &Access) -> String {
        let array = self.arrays[&access.array].clone();
        format!(
            "{}[{}]",
            if array.starts_with('(') { format!("({array})") } else { array },
            self.shareable_index(&access.at)
        )
    }

    pub fn address(&mut self, access: &Access) -> String {
        if access.at.is(0) {
            self.arrays[&access.array].clone()
        } else {
            format!("&{}", self.element(access))
        }
    }

    pub fn partial_count(&mut self, access: &Access, vector: &Op) -> Option<String> {
        let count = self.index(&access.count);
        let count =
            if access.count.as_const().is_some() { count } else { format!("(int){}", enclosed(count)) };
        (!access.count.is(vector.lanes as i64)).then_some(count)
    }

    fn predicate(&mut self, condition: &Op) -> String {
        match &condition.kind {
            OpKind::Binary(op, pair) if op.is_comparison() => {
                let operands = [self.op(&pair[0]), self.op(&pair[1])];
                self.helpers.predicate(*op, pair[0].elem, operands)
            }
            _ => {
                let mask = self.op(condition);
                self.helpers.predicate_as("test", mask)
            }
        }
    }

    /// C may keep the result of float arithmetic in a wider format until it is cast or assigned, as on the x87.
    fn rounded(&mut self, op: &Op) -> String {
        use BinaryOp::{Add, Div, Mul, Sub};
        match op.kind {
            OpKind::Binary(Add | Sub | Mul | Div, _) if op.elem.is_float() && op.lanes == 1 => {
                format!("({})({})", scalar_type(op.elem), self.op(op))
            }
            _ => self.op(op),
        }
    }

    pub fn op(&mut self, op: &Op) -> String {
        if let Some(text) = self.idiom(op) {
            return text;
        }
        let elem = op.elem;
        let is_vector = op.lanes > 1;
        let is_narrow = op.lanes > self.helpers.target.lanes;
        if let OpKind::Select(all) = &op.kind
            && all[0].lanes > 1
        {
            let operands = [self.predicate(&all[0]), self.op(&all[1]), self.op(&all[2])];
            return self.helpers.vector_select(elem, operands);
        }
        self.helpers.uses_floats |=
            op.operands().iter().chain([op]).any(|op| matches!(op.elem, Elem::F32 | Elem::F64));
        // The vector forms of a shift and of a rectifier hold their constant. Clang warns of a helper that is not used.
        let holds_constant = match &op.kind {
            OpKind::Binary(BinaryOp::Max, pair) => pair[1].as_const() == Some(0f32.into()),
            OpKind::Binary(BinaryOp::Shl | BinaryOp::Shr, pair) => pair[1].as_const().is_some(),
            _ => false,
        };
        let printed = op.operands().iter().take(if is_vector && holds_constant { 1 } else { usize::MAX });
        let operands: Vec<String> = printed.map(|operand| self.rounded(operand)).collect();
        let text = |n: usize| operands.get(n).cloned().unwrap_or_default();
        match &op.kind {
            OpKind::Const(value) => operand(*value),
            OpKind::Reg(local) => self.local(local),
            OpKind::Index(index) => format!("(int64_t){}", enclosed(self.index(index))),
            OpKind::NonNegative(index) => self.nonnegative(index),
            OpKind::HasByteDot => self.helpers.target.byte_dot_test.unwrap_or("0").into(),
            OpKind::Load(access) if is_narrow => {
                let is_widened = elem.bytes() < self.helpers.lane_elem(op.lanes).bytes();
                let load = self.helpers.primitive(&if is_widened {
                    format!("load_{elem}_as_i16")
                } else {
                    "load_narrow".into()
                });
                format!("{load}({})", self.address(access))
            }
            OpKind::Binary(BinaryOp::Shr, pair) if is_narrow => {
                let count = pair[1].as_const().expect("narrow lanes are shifted by constants").to_i64();
                self.helpers.called(&format!("shr_{elem}"), &[text(0), count.to_string()])
            }
            OpKind::Binary(binary, _) if is_narrow => {
                self.helpers.wrapping(*binary, self.helpers.lane_elem(op.lanes), [text(0), text(1)])
            }
            OpKind::Cast(_) if is_narrow => text(0),
            OpKind::Splat(_) if is_narrow => {
                let lane = self.helpers.lane_elem(op.lanes);
                format!(
                    "{}(({}){})",
                    self.helpers.primitive(&format!("splat_{lane}")),
                    scalar_type(lane),
                    enclosed(text(0))
                )
            }
            OpKind::Runs(runs) => {
                let addresses: Vec<String> = runs.iter().map(|run| self.address(run)).collect();
                format!(
                    "{}({})",
                    self.helpers.primitive(if runs.len() == 1 { "repeat" } else { "join" }),
                    addresses.join(", ")
                )
            }
            OpKind::Dot(dot, row, all) => {
                let (parameters, row) = match all.len() {
                    3 => ("I sum, I a, I b", String::new()),
                    _ => ("I sum, I a, I low, I high, int row", format!(", {row}")),
                };
                format!(
                    "{}({}{row})",
                    self.helpers.vector_function(dot.name, ["I", parameters, ""]),
                    operands.join(", ")
                )
            }
            OpKind::DotResult(dot, _, all) if all.len() == 1 => {
                format!(
                    "{}({})",
                    self.helpers.vector_function(&format!("{}_result", dot.name), ["I", "I a", ""]),
                    text(0)
                )
            }
            OpKind::DotResult(dot, row, _) => {
                let result = self
                    .helpers
                    .vector_function(&format!("{}_result", dot.name), ["I", "I a, I b, int row", ""]);
                format!("{result}({}, {row})", operands.join(", "))
            }
            OpKind::Load(access) if is_vector => {
                let address = self.address(access);
                let count = self.partial_count(access, op);
                self.helpers.vector_load(elem, address, count)
            }
            OpKind::Load(access) if elem == Elem::Bool => format!("{} != 0", self.element(access)),
            OpKind::Load(access) => self.element(access),
            OpKind::Unary(unary, _) if is_vector => self.helpers.vector_unary(*unary, text(0)),
            OpKind::Unary(unary, _) => self.helpers.unary(*unary, elem, text(0)),
            OpKind::Binary(binary, pair) => {
                let print = if is_vector { Helpers::vector_binary } else { Helpers::binary };
                print(self.helpers, *binary, pair[0].elem, [text(0), text(1)], pair[1].as_const())
            }
            OpKind::MultiplyAdd(_) if is_vector => {
                format!("{}({})", self.helpers.primitive("fma"), operands.join(", "))
            }
            OpKind::MultiplyAdd(_) => {
                let fma = self.helpers.scalar_multiply_add();
                format!("{fma}({})", operands.join(", "))
            }
            OpKind::Select(_) if elem.is_int() && !is_vector => {
                // Arms of different C types would be converted to a common one, with a warning.
                let [then, otherwise] =
                    [1, 2].map(|n| format!("({}){}", scalar_type(elem), enclosed(text(n))));
                format!("{} ? {then} : {otherwise}", enclosed(text(0)))
            }
            OpKind::Select(_) => {
                format!("{} ? {} : {}", enclosed(text(0)), enclosed(text(1)), enclosed(text(2)))
            }
            OpKind::Cast(a) if is_vector => self.helpers.vector_cast(a.elem, elem, text(0)),
            OpKind::Cast(a) => self.helpers.cast(a.elem, elem, text(0)),
            OpKind::Bitcast(a) if is_vector => self.helpers.vector_bitcast(a.elem, elem, text(0)),
            OpKind::Bitcast(a) => self.helpers.bitcast(a.elem, elem, text(0)),
            OpKind::Splat(_) => self.helpers.splat(elem, text(0)),
            OpKind::Gather(_) => {
                self.helpers.vector_of(elem, operands.into_iter().map(|lane| as_lane(elem, lane)).collect())
            }
            OpKind::Lane(_, lane) => {
                let number = self.index(lane);
                self.helpers.lane(elem, text(0), number)
            }
            OpKind::Join(count, _) => {
                self.helpers.called(&format!("after_{count}_{}", held_as(elem)), &operands)
            }
            OpKind::Across(binary, _) => self.helpers.across(*binary, elem, text(0)),
        }
    }
}
