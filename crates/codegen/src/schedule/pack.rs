//! Lays constants out in the order in which a tile reads them.

use super::nest::Fold;
use kilnc_ir::{Expr, Index, Rewriter, Tensor, Value, Var};

/// The element of a start, a step and a column lies at the sum of their positions.
pub struct Packing<'a> {
    pub starts: &'a [i64],
    /// `None` is a step of zeros.
    pub steps: &'a [Option<i64>],
    pub columns: &'a [i64],
    /// Columns side by side. The last strip is filled up with zeros.
    pub strip: usize,
    /// Steps side by side.
    pub depth: usize,
}

impl Packing<'_> {
    /// A flat array in the order `[start][strip][step / depth][column in the strip][step % depth]`.
    pub fn apply(&self, data: &Tensor) -> Value {
        let bytes = match data.elem().bytes() {
            1 => self.packed::<1>(data),
            2 => self.packed::<2>(data),
            4 => self.packed::<4>(data),
            _ => self.packed::<8>(data),
        };
        let tensor = Tensor::from_bytes(data.elem(), vec![bytes.len() / data.elem().bytes()], bytes);
        Value::constant(tensor.expect("the bytes are whole elements"))
    }

    fn packed<const BYTES: usize>(&self, data: &Tensor) -> Vec<u8> {
        let (source, strips) = (data.bytes().as_chunks::<BYTES>().0, self.columns.chunks(self.strip));
        let mut packed = vec![[0; BYTES]; self.starts.len() * strips.len() * self.steps.len() * self.strip];
        let mut runs = packed.chunks_exact_mut(self.strip * self.depth);
        for (start, strip) in
            self.starts.iter().flat_map(|start| strips.clone().map(move |strip| (start, strip)))
        {
            for (steps, run) in self.steps.chunks(self.depth).zip(&mut runs) {
                for (n, first) in steps.iter().enumerate().filter_map(|(n, step)| Some((n, start + (*step)?)))
                {
                    for (slot, column) in run[n..].iter_mut().step_by(self.depth).zip(strip) {
                        *slot = source[(first + column) as usize];
                    }
                }
            }
        }
        packed.into_flattened()
    }
}

/// Packs nibbles that lie in strips of `steps` runs, so that each byte holds the same place of two runs.
pub fn in_pairs_of_steps(nibbles: &Tensor, steps: usize, run: usize) -> Value {
    let pairs = nibbles.bytes().chunks(steps * run).flat_map(|strip| strip.chunks(2 * run));
    let bytes = pairs.flat_map(|pair| {
        (0..run).map(move |n| (pair[n] & 15 | pair.get(run + n).map_or(0, |high| high << 4)) as i8)
    });
    Value::constant(Tensor::vector(kilnc_ir::Elem::I8, bytes))
}

/// Repacks the constants of the term that use `innermost`, by `order` and then `innermost`, which is padded
/// with zeros to a multiple of `padding`. A constant that uses any other variable is left as it is.
pub fn pack_constants(fold: &mut Fold, order: &[Var], innermost: &Var, padding: usize) {
    let packed = |load: &Expr| {
        let outer: Vec<Var> = order.iter().filter(|axis| load.uses(axis)).cloned().collect();
        let (starts, columns) =
            load.constant_position()?.starts_and_steps(&outer, std::slice::from_ref(innermost))?;
        let strip = columns.len().next_multiple_of(padding);
        let array = Packing { starts: &starts, steps: &[Some(0)], columns: &columns, strip, depth: 1 }
            .apply(load.as_load()?.0.data()?);
        Some(array.at(&[Index::flatten(&Var::indices(&outer), &Var::extents(&outer)) * strip + innermost]))
    };
    let mut rewriter = Rewriter::default();
    for load in fold.term.all().iter().filter(|load| load.as_load().is_some() && load.uses(innermost)) {
        packed(load).into_iter().for_each(|packed| rewriter.set_expr(load, packed));
    }
    fold.term = rewriter.expr(&fold.term);
}
