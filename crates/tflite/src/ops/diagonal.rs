//! Tensors in which two subscripts, or a subscript and an element, decide between two values.

use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    any_size("MATRIX_DIAG", "", from_diagonal),
    any_size("MATRIX_SET_DIAG", "", with_diagonal),
    any_size("ONE_HOT", "OneHot", one_hot),
];

fn from_diagonal(cx: &mut Context) -> Results {
    let diagonal = cx.ranked(0, 1..)?;
    let rank = diagonal.rank();
    let shape = [diagonal.shape(), &diagonal.shape()[rank - 1..]].concat();
    cx.check_limits(diagonal.elem(), &shape)?;
    let mut zero = 0;
    if diagonal.is_quantized() && diagonal.affine()?.zero != 0 {
        if cx.is_exact {
            cx.warn_of_a_quirk_in(
                "LiteRT",
                "fills the matrix with the integer 0, and not with the zero point",
            );
        } else {
            zero = diagonal.affine()?.zero;
        }
    }
    Ok(vec![cx.compute(diagonal.elem(), &shape, |at| {
        at[rank - 1].equals(&at[rank]).select(diagonal.at(&at[..rank]), zero)
    })])
}

fn with_diagonal(cx: &mut Context) -> Results {
    let x = cx.ranked(0, 2..)?;
    let diagonal = cx.typed(1, &[x.elem()])?;
    let (leading, sides) = x.shape().split_at(x.rank() - 2);
    cx.expect_shape(&diagonal, &[leading, &[sides[0].least(&sides[1])]].concat(), "the diagonal")?;
    let write = Write::new(diagonal.shape(), |at| ([at, &at[leading.len()..]].concat(), diagonal.at(at)));
    Ok(vec![cx.update(&x, vec![write])])
}

/// A position outside the new axis sets none of its elements.
fn one_hot(cx: &mut Context) -> Results {
    let positions = cx.typed(0, &[Elem::I32, Elem::I64])?;
    let axis = cx.normal_axis(cx.options()?.int("axis")?, positions.rank() + 1)?;
    let depth = cx.index(1)?;
    let depth = cx.extent(depth, 0, axis)?;
    let elem = cx.output(0)?.elem;
    let on = cx.one(2, &[elem])?;
    let off = cx.one(3, &[elem])?;
    let mut shape = positions.shape().to_vec();
    shape.insert(axis, depth);
    cx.check_limits(elem, &shape)?;
    Ok(vec![cx.compute(elem, &shape, |at| {
        positions.at(&[&at[..axis], &at[axis + 1..]].concat()).equals(&at[axis]).select(on, off)
    })])
}
