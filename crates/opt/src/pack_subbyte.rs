//! Stores constants of 2- and 4-bit elements packed, and unpacks each element where it is loaded.

use crate::Options;
use crate::uses::{as_contraction, reductions_in, replace_nodes};
use kilnc_ir::{Elem, Expr, Index, Program, Rewriter, Tensor, Value};
use std::collections::HashMap;

/// Below this, the code that unpacks takes more room than packing saves.
const FEWEST_ELEMENTS: usize = 64;

pub fn pack_constants(program: &mut Program, options: &Options) {
    let axes = packing_axes(program, options);
    let mut packed: HashMap<Value, Value> = HashMap::new();
    let mut unpacked = |value: &Value, at: &[Index]| {
        let (elem, bits) = (value.elem(), value.elem().bits() as usize);
        let tensor = value.data().filter(|tensor| bits <= 4 && tensor.len() >= FEWEST_ELEMENTS)?;
        let (per_byte, axis) = (8 / bits, axes.get(value).copied().unwrap_or(Some(0))?);
        let along =
            Some(axis).filter(|&axis| axes.contains_key(value) && tensor.shape()[axis] % per_byte == 0);
        let bytes = packed.entry(value.clone()).or_insert_with(|| Value::constant(pack(tensor, along)));
        let (mut at, axis) =
            along.map_or_else(|| (vec![Index::flatten(at, value.shape())], 0), |axis| (at.to_vec(), axis));
        let low_bit = &at[axis] % per_byte * bits;
        at[axis] = &at[axis] / per_byte;
        let byte = bytes.at(&at).cast(Elem::I32);
        // In 32 bits, where vectors have shifts.
        let number = match elem.is_signed_int() {
            true => (byte << (-low_bit + (32 - bits))) >> (32 - bits as i32),
            false => (byte >> low_bit) & ((1 << bits) - 1),
        };
        Some((number, elem))
    };
    replace_nodes(&mut program.nodes, &mut |mut node| {
        let mut rewriter = Rewriter::default();
        // Inner ones first, as a subscript may read another such constant.
        for part in Expr::all_in(node.own_exprs()).iter().rev() {
            let Some((value, at)) = part.as_load().filter(|(value, _)| value.elem().bits() <= 4) else {
                continue;
            };
            let Some((number, elem)) = unpacked(value, &rewriter.indices(at)) else { continue };
            rewriter.set_expr(part, number.cast(Elem::U8).bitcast(elem));
            if elem.is_int() {
                rewriter.set_expr(&part.widened(), number.cast(elem.arithmetic()));
                [Elem::F32, Elem::I32]
                    .into_iter()
                    .for_each(|wide| rewriter.set_expr(&part.cast(wide), number.cast(wide)));
            }
        }
        if node.reads().iter().any(|read| read.elem().bits() <= 4) {
            rewriter.own_parts(&mut node);
        }
        vec![node]
    });
}

/// For the weights of a product, the axis that it sums over: the lanes of a vector then read neighbouring bytes.
/// `None` for those that a target packs for its own dot instruction.
fn packing_axes(program: &mut Program, options: &Options) -> HashMap<Value, Option<usize>> {
    let mut axes = HashMap::new();
    replace_nodes(&mut program.nodes, &mut |node| {
        let sums = Vec::from_iter(node.own_exprs().iter().flat_map(reductions_in));
        for sum in &sums {
            for part in as_contraction(sum).into_iter().flat_map(|(a, b)| [a.all(), b.all()]).flatten() {
                let Some((value, at)) = part.as_load() else { continue };
                let Some(data) = value.data().filter(|data| data.elem().bits() <= 4) else { continue };
                let is_in_blocks = sums.len() == 2 && sum.accumulators[0].local.elem() == Elem::I32;
                let is_plain = sums.len() == 1 && sum.accumulators[0].local.elem() == Elem::I32;
                let dots = if is_in_blocks {
                    &options.block_dots[..]
                } else if is_plain {
                    &options.dots[..]
                } else {
                    &[]
                };
                if dots.iter().any(|dot| dot.is_exact_for(data)) {
                    axes.insert(value.clone(), None);
                } else if let Some(axis) = at.iter().rposition(|at| {
                    sum.axes.iter().any(|axis| at.stride(axis).is_some_and(|step| step.is(1)))
                }) {
                    axes.insert(value.clone(), Some(axis));
                }
            }
        }
        vec![node]
    });
    axes
}

/// Along an axis, or else as one vector. The first element of a byte takes its lowest bits.
fn pack(tensor: &Tensor, axis: Option<usize>) -> Tensor {
    let bits = tensor.elem().bits() as usize;
    let (per_byte, inner) = (8 / bits, axis.map_or(1, |axis| tensor.shape()[axis + 1..].iter().product()));
    let mut bytes = vec![0u8; tensor.len().div_ceil(per_byte)];
    for (packed, rows) in bytes.chunks_mut(inner).zip(tensor.bytes().chunks(inner * per_byte)) {
        for (n, row) in rows.chunks(inner).enumerate() {
            packed
                .iter_mut()
                .zip(row)
                .for_each(|(byte, element)| *byte |= (element & ((1 << bits) - 1)) << (n * bits));
        }
    }
    let mut shape = axis.map_or(vec![bytes.len() * per_byte], |_| tensor.shape().to_vec());
    shape[axis.unwrap_or(0)] /= per_byte;
    Tensor::from_bytes(Elem::U8, shape, bytes).expect("the bytes fill the shape")
}

#[cfg(test)]
mod tests {
    use super::*;
    use kilnc_ir::{Builder, Port, interpret};

    #[test]
    fn packed_constants_are_smaller_and_read_the_same() {
        for (elem, bytes) in [(Elem::I4, 39), (Elem::U2, 20), (Elem::F4E2M1, 39)] {
            let weights = Value::constant(Tensor::new(elem, &[7, 11], (0..77).map(|n| n * 5 % 13 - 6)));
            let mut builder = Builder::default();
            let floats = builder.map(&weights, |element| element.cast(Elem::F32));
            let mut program = builder.finish(Vec::new(), Vec::new(), vec![Port::tensor("y", floats)]);
            let expected = interpret(&program, &[], &[]).unwrap();
            pack_constants(&mut program, &Options::default());
            assert_eq!(program.nodes[0].reads()[0].data().unwrap().bytes().len(), bytes);
            assert_eq!(interpret(&program, &[], &[]), Ok(expected));
        }
    }
}
