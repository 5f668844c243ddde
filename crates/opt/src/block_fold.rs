//! Evaluates elementwise `F32` arithmetic on constants a block at a time, as whole weight tensors need.

use kilnc_ir::{BinaryOp, Compute, Elem, Expr, ExprKind, Index, Scalar, Tensor, Var};

const BLOCK_ELEMENTS: usize = 4096;
/// Shared parts are evaluated once per use, so long expressions are left to the interpreter.
const MOST_OPERATIONS: usize = 16;

enum Source {
    Constant(f32),
    Strided(Cursor),
    Binary(BinaryOp, Box<[Source; 2]>),
}

/// Walks a constant in the row-major order of the result.
struct Cursor {
    tensor: Tensor,
    position: i64,
    /// Extent, stride and present subscript of each axis, innermost first.
    axes: Vec<(i64, i64, i64)>,
}

/// `None` if the node is not of the kind that this handles.
pub fn evaluate(compute: &Compute) -> Option<Vec<Tensor>> {
    let shape: Vec<usize> =
        compute.axes.iter().map(|axis| axis.extent().as_usize()).collect::<Option<_>>()?;
    let count: usize = shape.iter().product();
    let tensor = |result: &Expr| {
        let mut source =
            Source::new(result, &compute.axes).filter(|_| result.all().len() <= MOST_OPERATIONS)?;
        let mut bytes = Vec::with_capacity(count * 4);
        for start in (0..count).step_by(BLOCK_ELEMENTS) {
            let block = source.next_block(BLOCK_ELEMENTS.min(count - start));
            bytes.extend(block.into_iter().flat_map(f32::to_le_bytes));
        }
        Tensor::from_bytes(Elem::F32, shape.clone(), bytes)
    };
    compute.results.iter().map(tensor).collect()
}

impl Source {
    fn new(expr: &Expr, axes: &[Var]) -> Option<Source> {
        match expr.kind() {
            _ if expr.elem() != Elem::F32 => None,
            ExprKind::Const(value) => Some(Source::Constant(value.to_f64() as f32)),
            ExprKind::Load(..) => Cursor::new(expr, axes).map(Source::Strided),
            ExprKind::Cast(inner) => Cursor::new(inner, axes).map(Source::Strided),
            ExprKind::Binary(op, a, b) => {
                Some(Source::Binary(*op, [Source::new(a, axes)?, Source::new(b, axes)?].into()))
            }
            _ => None,
        }
    }

    fn next_block(&mut self, length: usize) -> Vec<f32> {
        match self {
            Source::Constant(value) => vec![*value; length],
            Source::Strided(cursor) => (0..length).map(|_| cursor.next_element()).collect(),
            Source::Binary(op, operands) => {
                let [mut left, right] = operands.each_mut().map(|operand| operand.next_block(length));
                let pairs = left.iter_mut().zip(right);
                match op {
                    BinaryOp::Add => pairs.for_each(|(a, b)| *a += b),
                    BinaryOp::Mul => pairs.for_each(|(a, b)| *a *= b),
                    _ => pairs.for_each(|(a, b)| *a = op.apply(Scalar::from(*a), b.into()).to_f64() as f32),
                }
                left
            }
        }
    }
}

impl Cursor {
    fn new(load: &Expr, axes: &[Var]) -> Option<Cursor> {
        let (value, at) = load.as_load()?;
        let position = Index::flatten(at, value.shape());
        let axis = |axis: &Var| Some((axis.extent().as_const()?, position.stride(axis)?.as_const()?, 0));
        let axes = axes.iter().rev().filter(|axis| !axis.extent().is(1)).map(axis).collect::<Option<_>>()?;
        let is_plain = !position.reads_data() && position.is_within(&value.count());
        is_plain.then_some(Cursor { tensor: value.data()?.clone(), position: position.constant_term(), axes })
    }

    fn next_element(&mut self) -> f32 {
        let element = match self.tensor.elem() {
            Elem::F32 => f32::from_le_bytes(self.tensor.bytes().as_chunks().0[self.position as usize]),
            _ => self.tensor.get(self.position as usize).cast(Elem::F32).to_f64() as f32,
        };
        for (extent, stride, at) in &mut self.axes {
            (*at, self.position) = (*at + 1, self.position + *stride);
            if at < extent {
                break;
            }
            (*at, self.position) = (0, self.position - *stride * *extent);
        }
        element
    }
}
