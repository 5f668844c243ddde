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
            DivUnsigned | MaxUnsigned | MinUnsigned | CastUnsigned => self.expr.cast(unsigned(self.elem)),
            _ => self.expr.cast(self.elem),
        }
    }
}

fn binary_op(function: Function, elem: Elem) -> BinaryOp {
    use Function::*;
    match function {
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
        Function::Reciprocal => 1.0 / operand(0),
        Function::Rsqrt => 1.0 / unary(UnaryOp::Sqrt),
        Function::Square => operand(0) * operand(0),
        Function::Select => operand(0).select(operand(1), operand(2)),
        _ => operand(0).binary(binary_op(function, elem), &operand(1)),
    };
    Typed { expr, elem }
}

pub(super) fn reduce(function: Function, term: &Typed, axes: Vec<Var>) -> Typed {
    Typed { expr: term.read_by(function).reduced_over(binary_op(function, term.elem), axes), elem: term.elem }
}

/// `cast_signed` or `cast_unsigned`.
pub(super) fn convert(function: Function, value: &Typed, to: Elem) -> Typed {
    let (to, is_signed) = (signed(to), function == Function::CastSigned);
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
