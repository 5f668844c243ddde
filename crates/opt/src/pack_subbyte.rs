//! Stores constants of 2- and 4-bit elements packed, and unpacks each element where it is loaded.

use kilnc_ir::{Elem, Expr, Index, Program, Rewriter, Tensor, Value};
use std::collections::HashMap;

/// Below this, the code that unpacks takes more room than packing saves.
const FEWEST_ELEMENTS: usize = 64;

pub fn pack_constants(program: &mut Program) {
    let mut packed: HashMap<Value, Value> = HashMap::new();
    let unpacked = |value: &Value, at: &[Index]| {
        let bits = value.elem().bits() as usize;
        let tensor = value.data().filter(|tensor| bits <= 4 && tensor.len() >= FEWEST_ELEMENTS)?;
        let bytes = packed.entry(value.clone()).or_insert_with(|| Value::constant(pack(tensor, bits)));
        let (position, per_byte) = (Index::flatten(at, value.shape()), 8 / bits);
        let shift = Expr::from(&position % per_byte * bits).cast(Elem::U8);
        Some((bytes.at(&[position / per_byte]) >> shift).bitcast(value.elem()))
    };
    let mut rewriter = Rewriter::default().on_load(unpacked);
    program.nodes.iter_mut().for_each(|node| rewriter.node(node));
}

/// The first element of a byte takes its lowest bits.
fn pack(tensor: &Tensor, bits: usize) -> Tensor {
    let byte =
        |run: &[u8]| run.iter().rev().fold(0u8, |byte, element| byte << bits | element & ((1 << bits) - 1));
    Tensor::vector(Elem::U8, tensor.bytes().chunks(8 / bits).map(byte))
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
            pack_constants(&mut program);
            assert_eq!(program.nodes[0].reads()[0].data().unwrap().bytes().len(), bytes);
            assert_eq!(interpret(&program, &[], &[]), Ok(expected));
        }
    }
}
