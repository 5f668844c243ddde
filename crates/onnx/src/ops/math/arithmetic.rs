//! Elementwise arithmetic, comparison, logic and bit operators.

use crate::ops::prelude::*;

pub const OPERATORS: &[Operator] = &[
    op("Abs", |cx| function(cx, UnaryOp::Abs)),
    op("Acos", |cx| function(cx, UnaryOp::Acos)),
    op("Acosh", |cx| function(cx, UnaryOp::Acosh)),
    op("Asin", |cx| function(cx, UnaryOp::Asin)),
    op("Asinh", |cx| function(cx, UnaryOp::Asinh)),
    op("Atan", |cx| function(cx, UnaryOp::Atan)),
    op("Atanh", |cx| function(cx, UnaryOp::Atanh)),
    op("BitwiseNot", |cx| function(cx, UnaryOp::Not)),
    op("Ceil", |cx| function(cx, UnaryOp::Ceil)),
    op("Cos", |cx| function(cx, UnaryOp::Cos)),
    op("Cosh", |cx| function(cx, UnaryOp::Cosh)),
    op("Erf", |cx| unary(cx, |x| real(x).erf())),
    op("Exp", |cx| function(cx, UnaryOp::Exp)),
    op("Expm1", |cx| function(cx, UnaryOp::Expm1)),
    op("Floor", |cx| function(cx, UnaryOp::Floor)),
    op("Log", |cx| function(cx, UnaryOp::Log)),
    op("Log1p", |cx| function(cx, UnaryOp::Log1p)),
    op("Neg", |cx| function(cx, UnaryOp::Neg)),
    op("Not", |cx| function(cx, UnaryOp::Not)),
    op("Reciprocal", |cx| unary(cx, |x| 1.0 / x)),
    op("Round", |cx| function(cx, UnaryOp::RoundEven)),
    op("Sign", |cx| unary(cx, sign)),
    op("Sin", |cx| function(cx, UnaryOp::Sin)),
    op("Sinh", |cx| function(cx, UnaryOp::Sinh)),
    op("Sqrt", |cx| function(cx, UnaryOp::Sqrt)),
    op("Tan", |cx| function(cx, UnaryOp::Tan)),
    op("Tanh", |cx| function(cx, UnaryOp::Tanh)),
    op("IsInf", is_inf),
    op("IsNaN", |cx| Ok(cx.input(0).map(|x| cx.map(&x, |x| x.is_nan()))?.into())),
    op("Add", |cx| binary(cx, |a, b| a + b)),
    op("Sub", |cx| binary(cx, |a, b| a - b)),
    op("Mul", |cx| binary(cx, |a, b| a * b)),
    op("Div", |cx| binary(cx, |a, b| a / b)),
    op("Mod", modulo),
    op("Pow", |cx| binary(cx, power)),
    op("And", |cx| binary(cx, |a, b| a & b)),
    op("Or", |cx| binary(cx, |a, b| a | b)),
    op("Xor", |cx| binary(cx, |a, b| a ^ b)),
    op("BitwiseAnd", |cx| binary(cx, |a, b| a & b)),
    op("BitwiseOr", |cx| binary(cx, |a, b| a | b)),
    op("BitwiseXor", |cx| binary(cx, |a, b| a ^ b)),
    op("BitShift", bit_shift),
    op("Equal", equal),
    op("Greater", |cx| comparison(cx, |a, b| a.above(b))),
    op("GreaterOrEqual", |cx| comparison(cx, |a, b| a.at_least(b))),
    op("Less", |cx| comparison(cx, |a, b| a.below(b))),
    op("LessOrEqual", |cx| comparison(cx, |a, b| a.at_most(b))),
    op("Max", |cx| variadic(cx, BinaryOp::Max, |x| x)),
    op("Min", |cx| variadic(cx, BinaryOp::Min, |x| x)),
    op("Sum", |cx| variadic(cx, BinaryOp::Add, |x| x)),
    op("Mean", mean),
    op("Where", select).moves_strings(),
];

/// A function of the first input's elements, which it sees in their arithmetic type.
pub fn unary(cx: &mut Context, function: impl FnOnce(Expr) -> Expr) -> Result<Outputs> {
    let x = cx.input(0)?;
    Ok(cx.compute(x.elem(), x.shape(), |at| function(x.at(at).widened())).into())
}

/// An integer as a float that holds it; a float in its arithmetic type.
pub fn real(x: Expr) -> Expr {
    if x.elem().is_float() { x.widened() } else { x.cast(Elem::F64) }
}

fn function(cx: &mut Context, op: UnaryOp) -> Result<Outputs> {
    unary(cx, |x| x.unary(op))
}

fn sign(x: Expr) -> Expr {
    let constant = |value| Expr::int(x.elem(), value);
    let otherwise = if x.elem().is_unsigned_int() { x.clone() } else { x.below(0).select(constant(-1), &x) };
    x.above(0).select(constant(1), otherwise)
}

fn is_inf(cx: &mut Context) -> Result<Outputs> {
    let x = cx.input(0)?;
    let negative = cx.flag("detect_negative");
    let positive = cx.flag("detect_positive");
    Ok(cx
        .map(&x, |x| x.equals(f64::NEG_INFINITY).and(negative).or(x.equals(f64::INFINITY).and(positive)))
        .into())
}

/// The two inputs. Before opset 7, `axis` says where the second one's axes start.
fn operands(cx: &mut Context) -> Result<[Value; 2]> {
    let a = cx.input(0)?;
    let b = cx.input(1)?;
    if !(cx.flag("broadcast") && cx.has("axis")) {
        cx.ignore(&["axis"]);
        return Ok([a, b]);
    }
    let axis = cx.axis("axis", a.rank())?;
    ensure_shapes!(axis + b.rank() <= a.rank(), "B cannot be broadcast to A from axis {axis}");
    let shape = [b.shape(), &vec![1.into(); a.rank() - axis - b.rank()]].concat();
    Ok([a, cx.reshape(&b, &shape)])
}

fn binary(cx: &mut Context, function: impl FnOnce(Expr, Expr) -> Expr) -> Result<Outputs> {
    let operands = operands(cx)?;
    Ok(cx.elementwise(operands[0].elem(), &operands, |x| function(x[0].widened(), x[1].widened()))?.into())
}

fn comparison(cx: &mut Context, compare: fn(&Expr, &Expr) -> Expr) -> Result<Outputs> {
    let operands = operands(cx)?;
    Ok(cx.elementwise(Elem::Bool, &operands, |x| compare(&x[0], &x[1]))?.into())
}

fn equal(cx: &mut Context) -> Result<Outputs> {
    let (Operand::Strings(a), Operand::Strings(b)) = (cx.operand(0)?, cx.operand(1)?) else {
        return comparison(cx, |a, b| a.equals(b));
    };
    let shape = cx.broadcast(&[a.shape(), b.shape()])?;
    let same = cx.compute(Elem::Bool, &shape, |at| {
        let i = stretched(a.shape(), &shape, at);
        let j = stretched(b.shape(), &shape, at);
        let compared = a.lengths.at(&i).to_index().clamped(0, a.width().least(b.width()));
        let same_bytes = reduce(BinaryOp::And, &[compared], |k| a.byte(&i, &k[0]).equals(b.byte(&j, &k[0])));
        a.lengths.at(&i).equals(b.lengths.at(&j)).select(same_bytes, false)
    });
    Ok(same.into())
}

fn modulo(cx: &mut Context) -> Result<Outputs> {
    let truncates = cx.int("fmod")?;
    ensure!(matches!(truncates, 0 | 1), "attribute 'fmod' is {truncates}, and must be 0 or 1");
    binary(cx, |a, b| if truncates == 1 { a % b } else { floor_remainder(&a, &b) })
}

/// The remainder with the sign of the divisor.
pub fn floor_remainder(a: &Expr, b: &Expr) -> Expr {
    if let Some((size, divisor)) = whole_number(a).zip(whole_number(b))
        && a.elem().is_int()
        && divisor.is_nonnegative()
    {
        return Expr::from(size % divisor).cast(a.elem());
    }
    let remainder = a % b;
    let is_natural = |x: &Expr| x.int_range().is_some_and(|(least, _)| least >= 0);
    if is_natural(a) && is_natural(b) {
        return remainder;
    }
    let moved = (remainder.below(0) ^ b.below(0)).select(&remainder + b, &remainder);
    let zero = Expr::zero(a.elem());
    remainder.equals(0).select(b.below(0).select(-&zero, &zero), moved)
}

fn power(base: Expr, exponent: Expr) -> Expr {
    let elem = base.elem();
    match (elem.is_float(), exponent.elem()) {
        (_, same) if same == elem => base.pow(exponent),
        (false, other) if other.is_int() => base.cast(Elem::I64).pow(exponent.cast(Elem::I64)),
        // A small integer converts exactly. A large one must keep its parity, which needs the wider float.
        (true, other)
            if other.is_int() && exponent.as_const().is_some_and(|e| e.to_int().abs() < 1 << 24) =>
        {
            base.pow(exponent.cast(elem))
        }
        _ => base.cast(Elem::F64).pow(exponent.cast(Elem::F64)),
    }
}

fn bit_shift(cx: &mut Context) -> Result<Outputs> {
    let direction = cx.choice("direction", &["LEFT", "RIGHT"])?;
    binary(cx, |a, b| if direction == "LEFT" { a << b } else { a >> b })
}

fn mean(cx: &mut Context) -> Result<Outputs> {
    let count = cx.input_count() as i64;
    variadic(cx, BinaryOp::Add, |total| total / count)
}

fn variadic(cx: &mut Context, op: BinaryOp, finish: impl FnOnce(Expr) -> Expr) -> Result<Outputs> {
    // Later stages recurse over expressions, so none may be as deep as the list of inputs is long.
    const AT_ONCE: usize = 16;
    let elem = cx.input(0)?.elem();
    let mut operands = cx.inputs(0)?;
    let combine = |x: &[Expr]| x[1..].iter().fold(x[0].widened(), |all, next| all.binary(op, next));
    while operands.len() > AT_ONCE {
        let groups = operands.chunks(AT_ONCE).map(|group| cx.elementwise(elem.arithmetic(), group, combine));
        operands = groups.collect::<Result<_>>()?;
    }
    Ok(cx.elementwise(elem, &operands, |x| finish(combine(x)))?.into())
}

fn select(cx: &mut Context) -> Result<Outputs> {
    let elem = cx.input(2)?.elem();
    let operands = cx.inputs(0)?;
    Ok(cx.elementwise(elem, &operands, |x| x[0].select(&x[1], &x[2]))?.into())
}
