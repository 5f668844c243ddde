//! Stores constants of 2- and 4-bit elements packed, and unpacks each element where it is loaded.

use crate::Options;
use crate::uses::{reductions_in, replace_nodes, visit_nodes};
use kilnc_ir::{Contraction, Elem, Expr, Index, Node, Program, Rewriter, Tensor, Value};
use std::collections::HashMap;

/// Below this, the code that unpacks takes more room than packing saves.
const FEWEST_ELEMENTS: usize = 64;

/// How the elements of a constant are gathered into bytes.
#[derive(Clone, Copy)]
enum Packing {
    /// The target packs these weights for its own dot instruction.
    LeftToTarget,
    /// Neighbours along this axis share a byte.
    Along(usize),
}

struct Packer {
    /// The packing of the products' weights. Any other constant is packed as one vector.
    packings: HashMap<Value, Packing>,
    packed: HashMap<Value, Value>,
}

pub fn pack_constants(program: &mut Program, options: &Options) {
    let mut packer = Packer { packings: HashMap::new(), packed: HashMap::new() };
    visit_nodes(&program.nodes, &mut |node| packer.choose_for_products(node, options));
    replace_nodes(&mut program.nodes, &mut |mut node| {
        if node.reads().iter().any(is_subbyte) {
            packer.rewrite_loads(&mut node);
        }
        vec![node]
    });
}

fn is_subbyte(value: &Value) -> bool {
    value.elem().bits() <= 4
}

impl Packer {
    /// A product's weights are packed along the axis that it sums over, so that the lanes of a vector read
    /// neighbouring bytes.
    fn choose_for_products(&mut self, node: &Node, options: &Options) {
        let sums = Vec::from_iter(node.own_exprs().iter().flat_map(reductions_in));
        for product in sums.iter().filter_map(|sum| Contraction::of(sum).ok()) {
            // Weights in blocks give an integer sum inside a float one.
            let dots = match (product.elem(), sums.len()) {
                (Elem::I32, 1) => &options.dots[..],
                (Elem::I32, 2) => &options.block_dots[..],
                _ => &[],
            };
            let is_summed =
                |at: &Index| product.axes.iter().any(|axis| at.stride(axis).is_some_and(|step| step.is(1)));
            for part in product.factors().into_iter().flat_map(Expr::all) {
                let Some((value, at)) = part.as_load() else { continue };
                let Some(data) = value.data() else { continue };
                if !is_subbyte(value) {
                    continue;
                }
                if dots.iter().any(|dot| dot.is_exact_for(data)) {
                    self.packings.insert(value.clone(), Packing::LeftToTarget);
                } else if let Some(axis) = at.iter().rposition(is_summed) {
                    self.packings.insert(value.clone(), Packing::Along(axis));
                }
            }
        }
    }

    fn rewrite_loads(&mut self, node: &mut Node) {
        let mut rewriter = Rewriter::default();
        // Inner loads come first, as a subscript may read another such constant.
        for part in Expr::all_in(node.own_exprs()).iter().rev() {
            let Some((value, at)) = part.as_load() else { continue };
            if !is_subbyte(value) {
                continue;
            }
            let Some(number) = self.unpacked(value, rewriter.indices(at)) else { continue };
            let elem = value.elem();
            rewriter.set_expr(part, number.cast(Elem::U8).bitcast(elem));
            if elem.is_int() {
                rewriter.set_expr(&part.widened(), number.cast(elem.arithmetic()));
                for wide in [Elem::F32, Elem::I32] {
                    rewriter.set_expr(&part.cast(wide), number.cast(wide));
                }
            }
        }
        rewriter.own_parts(node);
    }

    /// The bits of an element as an `I32`, in which vectors have shifts. `None` if the tensor stays as it is.
    fn unpacked(&mut self, value: &Value, at: Vec<Index>) -> Option<Expr> {
        let tensor = value.data()?;
        if tensor.len() < FEWEST_ELEMENTS {
            return None;
        }
        let bits = value.elem().bits() as usize;
        let per_byte = 8 / bits;
        let along = match self.packings.get(value) {
            Some(Packing::LeftToTarget) => return None,
            Some(&Packing::Along(axis)) if tensor.shape()[axis] % per_byte == 0 => Some(axis),
            _ => None,
        };
        let bytes = self
            .packed
            .entry(value.clone())
            .or_insert_with(|| Value::constant(pack(tensor, bits, along).derived_from(tensor)));
        let (byte, low_bit) = packed_byte(bytes, bits, along, value.shape(), &at);
        if value.elem().is_signed_int() {
            Some((byte << (-low_bit + (32 - bits))) >> (32 - bits as i32))
        } else {
            Some((byte >> low_bit) & ((1 << bits) - 1))
        }
    }
}

/// The byte that holds an element of a tensor of this shape after [`pack`], as an `I32`, and the element's lowest bit.
pub fn packed_byte(
    bytes: &Value,
    bits: usize,
    along: Option<usize>,
    shape: &[Index],
    at: &[Index],
) -> (Expr, Index) {
    let per_byte = 8 / bits;
    let mut at = if along.is_some() { at.to_vec() } else { vec![Index::flatten(at, shape)] };
    let axis = along.unwrap_or(0);
    let low_bit = &at[axis] % per_byte * bits;
    at[axis] = &at[axis] / per_byte;
    (bytes.at(&at).cast(Elem::I32), low_bit)
}

/// Packs the low bits of each element along an axis, or else as one vector. The first of a byte takes its lowest bits.
pub fn pack(tensor: &Tensor, bits: usize, axis: Option<usize>) -> Tensor {
    let per_byte = 8 / bits;
    let inner = axis.map_or(1, |axis| tensor.shape()[axis + 1..].iter().product());
    let mut bytes = vec![0u8; tensor.len().div_ceil(per_byte)];
    for (packed, rows) in bytes.chunks_mut(inner).zip(tensor.bytes().chunks(inner * per_byte)) {
        for (n, row) in rows.chunks(inner).enumerate() {
            for (byte, element) in packed.iter_mut().zip(row) {
                *byte |= (element & (u8::MAX >> (8 - bits))) << (n * bits);
            }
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
