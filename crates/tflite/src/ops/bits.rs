//! Operators on the bits of elements.

use super::arithmetic::plain;
use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    any_size("BITCAST", "BitCast", bitcast),
    any_size("BITWISE_XOR", "BitwiseXor", |cx| plain(cx, &INTEGERS, |a, b| a ^ b)),
    any_size("RIGHT_SHIFT", "BitShift", |cx| plain(cx, &INTEGERS, shifted_within_width)),
    any_size("STABLEHLO_SHIFT_LEFT", "BitShift", |cx| plain(cx, &INTEGERS, |a, b| a << b)),
];

const INTEGERS: [Elem; 8] =
    [Elem::I8, Elem::U8, Elem::I16, Elem::U16, Elem::I32, Elem::U32, Elem::I64, Elem::U64];

fn shifted_within_width(x: Expr, count: Expr) -> Expr {
    let most = x.elem().bits() as i32 - 1;
    x >> count.clamped(0, most)
}

/// The bits of an element, as an unsigned integer of its size.
pub fn bits_of(element: &Expr) -> Expr {
    match element.elem() {
        Elem::Bool => element.cast(Elem::U8),
        elem => element.bitcast(elem.unsigned_container()),
    }
}

/// The pieces of a wider element lie along a last axis, with the least significant first.
fn bitcast(cx: &mut Context) -> Results {
    let x = cx.input(0)?;
    let to = cx.output(0)?.elem;
    let from_bits = i64::from(x.elem().bits());
    let to_bits = i64::from(to.bits());
    ensure!(from_bits >= 8 && to_bits >= 8 && to != Elem::Bool, "{} cannot be read as {to}", x.elem());
    let container = to.unsigned_container();
    if from_bits == to_bits {
        return Ok(vec![cx.map(&x, |x| bits_of(&x).bitcast(to))]);
    }
    if from_bits > to_bits {
        let shape = [x.shape(), &shape![from_bits / to_bits]].concat();
        cx.check_limits(to, &shape)?;
        return Ok(vec![cx.compute(to, &shape, |at| {
            (bits_of(&x.at(&at[..x.rank()])) >> (&at[x.rank()] * to_bits)).cast(container).bitcast(to)
        })]);
    }
    let pieces = to_bits / from_bits;
    let Some((last, shape)) = x.shape().split_last() else { bail!("one {} is too small for {to}", x.elem()) };
    cx.same_extent(last, &pieces.into(), "the last axis and the pieces of an element")?;
    Ok(vec![cx.compute(to, shape, |at| {
        let piece = |n: i64| bits_of(&x.at(&[at, &shape![n]].concat())).cast(container) << (n * from_bits);
        (1..pieces).fold(piece(0), |whole, n| whole | piece(n)).bitcast(to)
    })])
}
