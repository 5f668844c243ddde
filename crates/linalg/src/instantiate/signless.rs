//! MLIR's arithmetic on signless integers, in terms of the IR's signed and unsigned types.
//!
//! Every integer is held as signed; an unsigned function converts there and back. A bool is MLIR's `i1`,
//! whose true is -1 when read as signed.

use crate::function::Function;
use kilnc_ir::{BinaryOp, Elem, Expr, Scalar, UnaryOp, Var};

const INTEGERS: [(Elem, Elem); 6] = [
    (Elem::I2, Elem::U2),
    (Elem::I4, Elem::U4),
    (Elem::I8, Elem::U8),
    (Elem::I16, Elem::U16),
    (Elem::I32, Elem::U32),
    (Elem::I64, Elem::U64),
];

pub(super) fn signed(elem: Elem) -> Elem {
    INTEGERS.iter().find(|pair| pair.1 == elem).map_or(elem, |pair| pair.0)
}

fn unsigned(elem: Elem) -> Elem {
    INTEGERS.iter().find(|pair| pair.0 == elem).map_or(elem, |pair| pair.1)
}

/// Whether a number as written is a value of the type, read as signed or as unsigned. Floats round.
pub(super) fn holds(elem: Elem, number: Scalar) -> bool {
    let Some(((low, _), (_, high))) = signed(elem).int_range().zip(unsigned(elem).int_range()) else {
        return true;
    };
    number.to_f64().fract() == 0.0 && (low..=high).contains(&number.to_int())
}

/// A value of type `elem`. The expression may be of the wider type that its arithmetic was done in.
pub(super) struct Typed {
    pub expr: Expr,
    pub elem: Elem,
}

impl Typed {
    pub fn loaded(expr: Expr) -> Typed {
        Typed { elem: signed(expr.elem()), expr }.rounded()
    }

    pub fn rounded(self) -> Typed {
        Typed { expr: self.expr.cast(self.elem), elem: self.elem }
    }

    /// The operand as `function` reads it.
    fn read_by(&self, function: Function) -> Expr {
        use Function::*;
        match function {
            _ if !self.elem.is_int() => self.expr.clone(),
            DivUnsigned | MaxUnsigned | MinUnsigned | CastUnsigned | ShiftRightUnsigned | LessUnsigned
            | LessEqualUnsigned | GreaterUnsigned | GreaterEqualUnsigned => {
                self.expr.cast(unsigned(self.elem))
            }
            _ => self.expr.cast(self.elem),
        }
    }
}

fn binary_op(function: Function, elem: Elem) -> BinaryOp {
    use Function::*;
    match function {
        BitAnd => BinaryOp::And,
        BitOr => BinaryOp::Or,
        BitXor => BinaryOp::Xor,
        ShiftLeft => BinaryOp::Shl,
        ShiftRight | ShiftRightUnsigned => BinaryOp::Shr,
        Add | MinSigned | MaxUnsigned if elem == Elem::Bool => BinaryOp::Or,
        _ if elem == Elem::Bool => BinaryOp::And,
        Add => BinaryOp::Add,
        Sub => BinaryOp::Sub,
        Mul => BinaryOp::Mul,
        Div | DivUnsigned => BinaryOp::Div,
        MaxSigned | MaxUnsigned => BinaryOp::Max,
        MinSigned | MinUnsigned => BinaryOp::Min,
        Powf => BinaryOp::Pow,
        _ => unreachable!("{function:?} is not binary"),
    }
}

/// The operands have the number and types that the function takes.
pub(super) fn apply(function: Function, operands: &[Typed]) -> Typed {
    let elem = operands[operands.len() - 1].elem;
    let operand = |position: usize| operands[position].read_by(function);
    let unary = |op| operand(0).unary(op);
    let expr = match function {
        Function::Exp => unary(UnaryOp::Exp),
        Function::Log => unary(UnaryOp::Log),
        Function::Abs => unary(UnaryOp::Abs),
        Function::Ceil => unary(UnaryOp::Ceil),
        Function::Floor => unary(UnaryOp::Floor),
        Function::Negf => unary(UnaryOp::Neg),
        Function::Round => unary(UnaryOp::RoundAway),
        Function::Sqrt => unary(UnaryOp::Sqrt),
        Function::Tanh => unary(UnaryOp::Tanh),
        Function::Erf => unary(UnaryOp::Erf),
        Function::Sin => unary(UnaryOp::Sin),
        Function::Cos => unary(UnaryOp::Cos),
        Function::BitNot => unary(UnaryOp::Not),
        Function::Atan2 => atan2(&operand(0).widened(), &operand(1).widened()),
        Function::Equal => operand(0).equals(operand(1)),
        Function::NotEqual => !operand(0).equals(operand(1)),
        Function::Less | Function::LessUnsigned => operand(0).below(operand(1)),
        Function::LessEqual | Function::LessEqualUnsigned => operand(0).at_most(operand(1)),
        Function::Greater | Function::GreaterUnsigned => operand(1).below(operand(0)),
        Function::GreaterEqual | Function::GreaterEqualUnsigned => operand(1).at_most(operand(0)),
        Function::Reciprocal => 1.0 / operand(0),
        Function::Rsqrt => 1.0 / unary(UnaryOp::Sqrt),
        Function::Square => operand(0) * operand(0),
        Function::Select => operand(0).select(operand(1), operand(2)),
        _ => operand(0).binary(binary_op(function, elem), &operand(1)),
    };
    Typed { expr, elem: if function.is_comparison() { Elem::Bool } else { elem } }
}

/// The angle in the first octant, reflected into place. Zeros and infinities give what C's `atan2` does.
fn atan2(y: &Expr, x: &Expr) -> Expr {
    use std::f64::consts::{FRAC_PI_2, PI};
    let bits = if y.elem() == Elem::F64 { Elem::I64 } else { Elem::I32 };
    let is_negative = |value: &Expr| value.bitcast(bits).below(0);
    let across = x.abs();
    let up = y.abs();
    let diagonal = up.equals(0.0).select(Expr::zero(y.elem()), 1.0);
    let octant =
        across.equals(&up).select(diagonal, across.least(&up) / across.greatest(&up)).unary(UnaryOp::Atan);
    let quadrant = across.below(&up).select(FRAC_PI_2 - octant.clone(), octant);
    let half = is_negative(x).select(PI - quadrant.clone(), quadrant);
    is_negative(y).select(half.unary(UnaryOp::Neg), half)
}

pub(super) fn reduce(function: Function, term: &Typed, axes: Vec<Var>) -> Typed {
    Typed { expr: term.read_by(function).reduced_over(binary_op(function, term.elem), axes), elem: term.elem }
}

/// `cast_signed` or `cast_unsigned`.
pub(super) fn convert(function: Function, value: &Typed, to: Elem) -> Typed {
    let to = signed(to);
    let is_signed = function == Function::CastSigned;
    let source = value.read_by(function);
    let expr = match (value.elem, to) {
        (from, to) if from == to => source,
        (Elem::Bool, _) => source.select(Expr::int(to, if is_signed { -1 } else { 1 }), Expr::zero(to)),
        (_, Elem::Bool) => (source.cast(Elem::I64) & 1).equals(1),
        (from, _) if from.is_float() && !is_signed => source.cast(unsigned(to)),
        _ => source,
    };
    Typed { expr, elem: to }.rounded()
}
