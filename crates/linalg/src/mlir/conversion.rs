//! Casts and bit casts between element types.

use super::Result;
use super::printer::{Printer, scalar_type};
use kilnc_ir::{Elem, Expr, Scalar};
use std::cmp::Ordering;

/// The bits of the type's counterpart in MLIR.
fn width(elem: Elem) -> u32 {
    if elem == Elem::Bool { 1 } else { elem.bits() }
}

impl Printer<'_> {
    fn convert(&mut self, operation: &str, value: &str, from: Elem, to: Elem) -> Result<String> {
        Ok(self.op(format!("arith.{operation} {value} : {} to {}", scalar_type(from)?, scalar_type(to)?)))
    }

    fn resize(&mut self, value: &str, from: Elem, to: Elem, extension: &str) -> Result<String> {
        match width(from).cmp(&width(to)) {
            Ordering::Equal => Ok(value.to_string()),
            Ordering::Less => self.convert(extension, value, from, to),
            Ordering::Greater => {
                self.convert(if from.is_float() { "truncf" } else { "trunci" }, value, from, to)
            }
        }
    }

    pub fn cast(&mut self, operand: &Expr, to: Elem) -> Result<String> {
        if to == Elem::Bool {
            return self.expr(&!operand.equals(0));
        }
        let value = self.expr(operand)?;
        self.cast_value(&value, operand.elem(), to)
    }

    fn cast_value(&mut self, value: &str, from: Elem, to: Elem) -> Result<String> {
        let is_narrow = |elem: Elem| elem.is_float() && elem.is_storage();
        if (is_narrow(from) || is_narrow(to)) && from != Elem::F32 && to != Elem::F32 {
            let single = self.cast_value(value, from, Elem::F32)?;
            return self.cast_value(&single, Elem::F32, to);
        }
        match (from.is_float(), to.is_float()) {
            (true, true) => self.resize(value, from, to, "extf"),
            (false, false) => {
                self.resize(value, from, to, if from.is_signed_int() { "extsi" } else { "extui" })
            }
            (false, true) => {
                self.convert(if from.is_signed_int() { "sitofp" } else { "uitofp" }, value, from, to)
            }
            (true, false) => self.saturate(value, from, to),
        }
    }

    /// `arith` gives poison for a float that the integer type cannot hold; no such result is selected.
    fn saturate(&mut self, value: &str, from: Elem, to: Elem) -> Result<String> {
        let float = scalar_type(from)?;
        let integer = scalar_type(to)?;
        let (low, high) = to.int_range().expect("the target is an integer");
        let mut result =
            self.convert(if to.is_signed_int() { "fptosi" } else { "fptoui" }, value, from, to)?;
        for (predicate, limit, replacement) in [("ole", low, low), ("oge", high + 1, high), ("uno", 0, 0)] {
            let limit = self.constant(Scalar::from_int(from, limit))?;
            let applies = self.op(format!("arith.cmpf {predicate}, {value}, {limit} : {float}"));
            let replacement = self.constant(Scalar::from_int(to, replacement))?;
            result = self.choose(&applies, &replacement, &result, &integer);
        }
        Ok(result)
    }

    pub fn bitcast(&mut self, operand: &Expr, to: Elem) -> Result<String> {
        let from = operand.elem();
        let container = to.unsigned_container();
        if to == Elem::Bool {
            return self.cast(&operand.bitcast(container), to);
        }
        let value = self.expr(operand)?;
        let bits = match from.is_float() {
            true => self.convert("bitcast", &value, from, container)?,
            false => self.resize(&value, from, container, "extui")?,
        };
        if to.is_float() {
            self.convert("bitcast", &bits, container, to)
        } else {
            self.resize(&bits, container, to, "")
        }
    }
}
