//! Lays constants out in the order in which a tile reads them.

use super::nest::Fold;
use super::tiling::is_packable;
use kilnc_ir::{Expr, Index, Rewriter, Tensor, Value, Var};

/// Repacks the constants of the term that use `innermost`, by `order` and then `innermost`, which is padded
/// with zeros to a multiple of `padding`. A constant that uses any other variable is left as it is.
pub fn pack_constants(fold: &mut Fold, order: &[Var], innermost: &Var, padding: usize) {
    let mut rewriter = Rewriter::default();
    for load in fold.term.all().iter().filter(|load| is_packable(load) && load.uses(innermost)) {
        let axes: Vec<Var> =
            order.iter().chain([innermost]).filter(|axis| load.uses(axis)).cloned().collect();
        if load.free_vars().len() == axes.len()
            && let Some(packed) = packed(load, &axes, padding)
        {
            rewriter.set_expr(load, packed);
        }
    }
    fold.term = rewriter.expr(&fold.term);
}

fn packed(load: &Expr, axes: &[Var], padding: usize) -> Option<Expr> {
    let (array, at) = load.as_load()?;
    let (source, size) = (array.data()?.bytes(), array.elem().bytes());
    let mut extents: Vec<usize> = axes.iter().map(|axis| axis.extent().as_usize()).collect::<Option<_>>()?;
    let strides: Vec<i64> = axes.iter().map(|axis| at[0].stride(axis)?.as_const()).collect::<Option<_>>()?;
    let (length, step) = (extents.pop()?, *strides.last()?);
    let padded = length.next_multiple_of(padding);
    let mut bytes = vec![0; extents.iter().product::<usize>() * padded * size];
    let (mut point, mut first) = (vec![0; extents.len()], at[0].constant_term());
    for run in bytes.chunks_exact_mut(padded * size) {
        let positions = (0..length as i64).map(|n| (first + n * step) as usize);
        if size == 4 {
            let (from, to) = (source.as_chunks::<4>().0, run.as_chunks_mut::<4>().0);
            to.iter_mut().zip(positions).for_each(|(to, position)| *to = from[position]);
        } else {
            let to = run.chunks_exact_mut(size);
            to.zip(positions)
                .for_each(|(to, position)| to.copy_from_slice(&source[position * size..][..size]));
        }
        for axis in (0..extents.len()).rev() {
            point[axis] += 1;
            first += strides[axis];
            if point[axis] < extents[axis] {
                break;
            }
            first -= strides[axis] * point[axis] as i64;
            point[axis] = 0;
        }
    }
    let shape: Vec<Index> = extents.into_iter().chain([padded]).map(Index::from).collect();
    let tensor = Tensor::from_bytes(array.elem(), vec![bytes.len() / size], bytes)?;
    Some(Value::constant(tensor).at(&[Index::flatten(&Var::indices(axes), &shape)]))
}
