//! Lays constants out in the order in which a tile reads them.

use crate::schedule::nest::{Fold, position_in};
use kilnc_ir::{Elem, Expr, Rewriter, Tensor, Value, Var};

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
        self.apply_with_slack(data, 0)
    }

    /// The same, followed by `slack` zeros.
    pub fn apply_with_slack(&self, data: &Tensor, slack: usize) -> Value {
        let bytes = match data.elem().bytes() {
            1 => self.packed::<1>(data, slack),
            2 => self.packed::<2>(data, slack),
            4 => self.packed::<4>(data, slack),
            _ => self.packed::<8>(data, slack),
        };
        let tensor = Tensor::from_bytes(data.elem(), vec![bytes.len() / data.elem().bytes()], bytes);
        Value::constant(tensor.expect("the bytes are whole elements").derived_from(data))
    }

    fn packed<const BYTES: usize>(&self, data: &Tensor, slack: usize) -> Vec<u8> {
        let source = data.bytes().as_chunks::<BYTES>().0;
        let strips = self.columns.len().div_ceil(self.strip);
        let strip_length = self.steps.len() * self.strip;
        let mut packed = vec![[0; BYTES]; self.starts.len() * strips * strip_length + slack];
        let mut destinations = packed.chunks_exact_mut(strip_length);
        for start in self.starts {
            for (columns, destination) in self.columns.chunks(self.strip).zip(&mut destinations) {
                self.pack_strip(source, *start, columns, destination);
            }
        }
        packed.into_flattened()
    }

    fn pack_strip<T: Copy>(&self, source: &[T], start: i64, columns: &[i64], destination: &mut [T]) {
        let groups = destination.chunks_exact_mut(self.strip * self.depth);
        for (steps, group) in self.steps.chunks(self.depth).zip(groups) {
            for (n, step) in steps.iter().enumerate() {
                let Some(step) = step else { continue };
                for (place, column) in group[n..].iter_mut().step_by(self.depth).zip(columns) {
                    *place = source[(start + step + column) as usize];
                }
            }
        }
    }
}

/// The positions of a constant's elements, as the sums of three lists.
pub struct Positions {
    /// One for each point of the axes outside a tile.
    pub starts: Vec<i64>,
    /// One for each term of the reduction.
    pub steps: Vec<i64>,
    pub columns: Vec<i64>,
}

impl Positions {
    /// `None` unless the load is of a plain constant, and uses no other variables than these.
    pub fn of(load: &Expr, outer: &[Var], reduced: &[Var], column: &Var) -> Option<Positions> {
        let inner = [reduced, std::slice::from_ref(column)].concat();
        let (starts, mut offsets) = load.constant_position()?.starts_and_steps(outer, &inner)?;
        let column_count = column.extent().as_usize()?;
        let steps = offsets.iter().step_by(column_count).copied().collect();
        offsets.truncate(column_count);
        Some(Positions { starts, steps, columns: offsets })
    }
}

/// Joins nibbles that lie in strips of `steps` runs, so that each byte holds the same place of two runs.
pub fn in_pairs_of_steps(nibbles: &Tensor, steps: usize, run: usize, elem: Elem) -> Value {
    let mut bytes = Vec::new();
    for pair in nibbles.bytes().chunks(steps * run).flat_map(|strip| strip.chunks(2 * run)) {
        // A strip with an odd number of steps ends in zeros.
        let (low, high) = pair.split_at(run);
        bytes.extend((0..run).map(|n| low[n] & 15 | high.get(n).map_or(0, |nibble| nibble << 4)));
    }
    Value::constant(
        Tensor::from_bytes(elem, vec![bytes.len()], bytes)
            .expect("each byte is one element")
            .derived_from(nibbles),
    )
}

/// Those of the axes that the expression varies along.
pub fn axes_of(expr: &Expr, axes: &[Var]) -> Vec<Var> {
    axes.iter().filter(|axis| expr.uses(axis)).cloned().collect()
}

/// Repacks the constants of the term that use `innermost`, by `order` and then `innermost`, which is padded
/// with zeros to a multiple of `padding`. A constant that uses any other variable is left as it is.
pub fn pack_constants(fold: &mut Fold, order: &[Var], innermost: &Var, padding: usize) {
    let packed = |load: &Expr| {
        let outer = axes_of(load, order);
        let Positions { starts, columns, .. } = Positions::of(load, &outer, &[], innermost)?;
        let strip = columns.len().next_multiple_of(padding);
        let packing = Packing { starts: &starts, steps: &[Some(0)], columns: &columns, strip, depth: 1 };
        let array = packing.apply(load.as_load()?.0.data()?);
        Some(array.at(&[position_in(&outer) * strip + innermost]))
    };
    let mut rewriter = Rewriter::default();
    for load in fold.loads().iter().filter(|load| load.uses(innermost)) {
        if let Some(packed) = packed(load) {
            rewriter.set_expr(load, packed);
        }
    }
    fold.term = rewriter.expr(&fold.term);
}
