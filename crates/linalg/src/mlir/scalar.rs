//! Scalar expressions as `arith` and `math` operations.

use super::Result;
use super::printer::{Operand, Printer, scalar_type};
use kilnc_ir::{BinaryOp, Elem, Expr, ExprKind, Reduction, Scalar, UnaryOp, Var};

impl Printer<'_> {
    pub fn known(&self, expr: &Expr) -> Option<&String> {
        self.scopes.iter().rev().find_map(|scope| scope.exprs.get(expr))
    }

    pub fn remember(&mut self, expr: &Expr, name: &str) {
        self.scopes.last_mut().expect("the function is a scope").exprs.insert(expr.clone(), name.to_string());
    }

    pub fn typed(&mut self, expr: &Expr) -> Result<Operand> {
        Ok((self.expr(expr)?, scalar_type(expr.elem())?))
    }

    pub fn expr(&mut self, expr: &Expr) -> Result<String> {
        if let Some(name) = self.known(expr) {
            return Ok(name.clone());
        }
        let name = match expr.kind() {
            ExprKind::Const(value) => return self.constant(*value),
            ExprKind::HasByteDot => return self.constant(false.into()),
            ExprKind::Local(local) => return Ok(self.locals[local].clone()),
            ExprKind::Index(index) => {
                let index = self.index(index)?;
                self.op(format!("arith.index_cast {index} : index to i64"))
            }
            ExprKind::NonNegative(index) => {
                let index = self.index(index)?;
                let zero = self.index_constant(0)?;
                self.on_indices("cmpi sge,", &index, &zero)
            }
            ExprKind::Load(value, at) => {
                let (tensor, ty) = self.tensor(value)?;
                let at = self.index_list(at)?;
                self.op(format!("tensor.extract {tensor}[{at}] : {ty}"))
            }
            ExprKind::Unary(op, operand) => self.unary(*op, operand)?,
            ExprKind::Binary(op, left, right) => self.binary(*op, left, right)?,
            ExprKind::Select(condition, then, otherwise) => self.select(condition, then, otherwise)?,
            ExprKind::Cast(operand) => self.cast(operand, expr.elem())?,
            ExprKind::Bitcast(operand) => self.bitcast(operand, expr.elem())?,
            ExprKind::Reduce(reduction, position) => {
                let initial =
                    reduction.accumulators.iter().map(|accumulator| self.typed(&accumulator.initial));
                let initial = initial.collect::<Result<Vec<_>>>()?;
                self.fold(reduction, &reduction.axes, initial)?.swap_remove(*position).0
            }
        };
        self.remember(expr, &name);
        Ok(name)
    }

    pub fn choose(&mut self, condition: &str, then: &str, otherwise: &str, ty: &str) -> String {
        self.op(format!("arith.select {condition}, {then}, {otherwise} : {ty}"))
    }

    /// Only a load or a loop needs a branch around it; nothing else can fault or take long.
    fn select(&mut self, condition: &Expr, then: &Expr, otherwise: &Expr) -> Result<String> {
        let needs_branch = |part: &Expr| {
            matches!(part.kind(), ExprKind::Load(..) | ExprKind::Reduce(..)) && self.known(part).is_none()
        };
        let is_lazy = Expr::all_in([then.clone(), otherwise.clone()]).iter().any(needs_branch);
        let condition = self.expr(condition)?;
        let ty = scalar_type(then.elem())?;
        if !is_lazy {
            let then = self.expr(then)?;
            let otherwise = self.expr(otherwise)?;
            return Ok(self.choose(&condition, &then, &otherwise, &ty));
        }
        let name = self.op(format!("scf.if {condition} -> {ty} {{"));
        self.region("scf.yield", "} else {", |printer| Ok(vec![printer.typed(then)?]))?;
        self.region("scf.yield", "}", |printer| Ok(vec![printer.typed(otherwise)?]))?;
        Ok(name)
    }

    /// The accumulators after the loops over `axes`, which start from `state`.
    pub fn fold(&mut self, reduction: &Reduction, axes: &[Var], state: Vec<Operand>) -> Result<Vec<Operand>> {
        let Some((axis, inner)) = axes.split_first() else {
            for (accumulator, operand) in reduction.accumulators.iter().zip(state) {
                self.locals.insert(accumulator.local.clone(), operand.0);
            }
            return reduction.accumulators.iter().map(|accumulator| self.typed(&accumulator.next)).collect();
        };
        let extent = self.index(axis.extent())?;
        self.counted_loop(&extent, &state, |printer, counter, state| {
            printer.vars.insert(axis.clone(), counter);
            printer.fold(reduction, inner, state)
        })
    }

    fn unary(&mut self, op: UnaryOp, operand: &Expr) -> Result<String> {
        let elem = operand.elem();
        let (value, ty) = self.typed(operand)?;
        let operation = match op {
            UnaryOp::Neg if elem.is_float() => format!("arith.negf {value}"),
            UnaryOp::Neg => format!("arith.subi {}, {value}", self.constant(Scalar::zero(elem))?),
            UnaryOp::Not => format!("arith.xori {value}, {}", self.constant(Scalar::from_int(elem, -1))?),
            UnaryOp::Abs if elem.is_float() => format!("math.absf {value}"),
            UnaryOp::Abs if elem.is_signed_int() => format!("math.absi {value}"),
            UnaryOp::Abs => return Ok(value),
            UnaryOp::RoundAway => format!("math.round {value}"),
            // `math` has every other one under the same name.
            _ => format!("math.{} {value}", format!("{op:?}").to_lowercase()),
        };
        Ok(self.op(format!("{operation} : {ty}")))
    }

    fn binary(&mut self, op: BinaryOp, left: &Expr, right: &Expr) -> Result<String> {
        use BinaryOp::*;
        let elem = left.elem();
        let (a, ty) = self.typed(left)?;
        let b = self.expr(right)?;
        let [float, signed, unsigned] = match op {
            Div | Rem if !elem.is_float() => return self.divide(op, elem, &a, right),
            Shl | Shr => return self.shift(op, elem, &a, &b),
            MulHigh => return self.expr(&((left.cast(Elem::I64) * right.cast(Elem::I64)) >> 32).cast(elem)),
            Pow if !elem.is_float() => return self.integer_power(left, right),
            Pow => return Ok(self.op(format!("math.powf {a}, {b} : {ty}"))),
            Add => ["addf", "addi", "addi"],
            Sub => ["subf", "subi", "subi"],
            Mul => ["mulf", "muli", "muli"],
            Div => ["divf"; 3],
            Rem => ["remf"; 3],
            Min => ["minimumf", "minsi", "minui"],
            Max => ["maximumf", "maxsi", "maxui"],
            And => ["andi"; 3],
            Or => ["ori"; 3],
            Xor => ["xori"; 3],
            Equal => ["cmpf oeq,", "cmpi eq,", "cmpi eq,"],
            Less => ["cmpf olt,", "cmpi slt,", "cmpi ult,"],
            LessEqual => ["cmpf ole,", "cmpi sle,", "cmpi ule,"],
        };
        let operation = if elem.is_float() {
            float
        } else if elem.is_signed_int() {
            signed
        } else {
            unsigned
        };
        Ok(self.op(format!("arith.{operation} {a}, {b} : {ty}")))
    }

    /// `arith` leaves division by 0, and of the least integer by -1, undefined. Both divide by 1 here.
    fn divide(&mut self, op: BinaryOp, elem: Elem, a: &str, divisor: &Expr) -> Result<String> {
        let (b, ty) = self.typed(divisor)?;
        let name = if op == BinaryOp::Div { "div" } else { "rem" };
        let operation = format!("arith.{name}{}", if elem.is_signed_int() { "si" } else { "ui" });
        if divisor.int_range().is_some_and(|range| range.0 > 0) {
            return Ok(self.op(format!("{operation} {a}, {b} : {ty}")));
        }
        let is_special =
            divisor.at_most(0).and(if elem.is_signed_int() { divisor.at_least(-1) } else { true.into() });
        let is_special = self.expr(&is_special)?;
        let one = self.constant(Scalar::from_int(elem, 1))?;
        let safe = self.choose(&is_special, &one, &b, &ty);
        let result = self.op(format!("{operation} {a}, {safe} : {ty}"));
        // Multiplying by 0 or -1 gives what dividing by them must.
        let special = self.op(format!("arith.muli {result}, {b} : {ty}"));
        Ok(self.choose(&is_special, &special, &result, &ty))
    }

    /// `arith` leaves a count outside the type's width undefined.
    fn shift(&mut self, op: BinaryOp, elem: Elem, a: &str, count: &str) -> Result<String> {
        let ty = scalar_type(elem)?;
        let most = self.constant(Scalar::from_int(elem, (elem.bits() - 1).into()))?;
        let limited = self.op(format!("arith.minui {count}, {most} : {ty}"));
        if op == BinaryOp::Shr && elem.is_signed_int() {
            return Ok(self.op(format!("arith.shrsi {a}, {limited} : {ty}")));
        }
        let shifted = self.op(format!(
            "arith.{} {a}, {limited} : {ty}",
            if op == BinaryOp::Shl { "shli" } else { "shrui" }
        ));
        let fits = self.op(format!("arith.cmpi ule, {count}, {most} : {ty}"));
        let zero = self.constant(Scalar::zero(elem))?;
        Ok(self.choose(&fits, &shifted, &zero, &ty))
    }

    /// By squaring, since `math.ipowi` divides by a base of 0 and takes every exponent as signed.
    fn integer_power(&mut self, base: &Expr, exponent: &Expr) -> Result<String> {
        let elem = base.elem();
        let bits = i64::from(base.elem().bits());
        let power = kilnc_ir::fold(&[bits.into()], &[Expr::int(elem, 1)], |step, so_far| {
            let is_set = ((exponent.abs() >> (-step[0].clone() + (bits - 1))) & 1).equals(1);
            vec![&so_far[0] * &so_far[0] * is_set.select(base, 1)]
        });
        let vanishes = exponent.below(0).and(!base.abs().equals(1));
        self.expr(&vanishes.select(Expr::zero(elem), &power[0]))
    }
}
