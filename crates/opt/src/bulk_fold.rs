//! Evaluates elementwise `F32` arithmetic on constants many elements at a time, as whole weight tensors need.

use kilnc_ir::{BinaryOp, Compute, Elem, Expr, ExprKind, Index, Scalar, Tensor, Var};

const BATCH_ELEMENTS: usize = 4096;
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
    /// The axes of the result, innermost first.
    axes: Vec<CursorAxis>,
}

struct CursorAxis {
    extent: i64,
    stride: i64,
    subscript: i64,
}

/// `None` if the node is not of the kind that this handles.
pub fn evaluate(compute: &Compute) -> Option<Vec<Tensor>> {
    let shape: Vec<usize> =
        compute.axes.iter().map(|axis| axis.extent().as_usize()).collect::<Option<_>>()?;
    let count: usize = shape.iter().product();
    let tensor = |result: &Expr| {
        if result.all().len() > MOST_OPERATIONS {
            return None;
        }
        let mut source = Source::new(result, &compute.axes)?;
        let mut bytes = Vec::with_capacity(count * 4);
        for start in (0..count).step_by(BATCH_ELEMENTS) {
            let batch = source.next_batch(BATCH_ELEMENTS.min(count - start));
            bytes.extend(batch.into_iter().flat_map(f32::to_le_bytes));
        }
        Tensor::from_bytes(Elem::F32, shape.clone(), bytes)
    };
    compute.results.iter().map(tensor).collect()
}

impl Source {
    fn new(expr: &Expr, axes: &[Var]) -> Option<Source> {
        if expr.elem() != Elem::F32 {
            return None;
        }
        match expr.kind() {
            ExprKind::Const(value) => Some(Source::Constant(value.to_f64() as f32)),
            ExprKind::Load(..) => Cursor::new(expr, axes).map(Source::Strided),
            ExprKind::Cast(inner) => Cursor::new(inner, axes).map(Source::Strided),
            ExprKind::Binary(op, a, b) => {
                Some(Source::Binary(*op, [Source::new(a, axes)?, Source::new(b, axes)?].into()))
            }
            _ => None,
        }
    }

    fn next_batch(&mut self, length: usize) -> Vec<f32> {
        match self {
            Source::Constant(value) => vec![*value; length],
            Source::Strided(cursor) => (0..length).map(|_| cursor.next_element()).collect(),
            Source::Binary(op, operands) => {
                let [left, right] = operands.each_mut().map(|operand| operand.next_batch(length));
                let pairs = left.into_iter().zip(right);
                match op {
                    BinaryOp::Add => pairs.map(|(a, b)| a + b).collect(),
                    BinaryOp::Mul => pairs.map(|(a, b)| a * b).collect(),
                    _ => pairs.map(|(a, b)| op.apply(Scalar::from(a), b.into()).to_f64() as f32).collect(),
                }
            }
        }
    }
}

impl Cursor {
    fn new(load: &Expr, result_axes: &[Var]) -> Option<Cursor> {
        let (value, at) = load.as_load()?;
        let position = Index::flatten(at, value.shape());
        if position.reads_data() || !position.is_within(&value.count()) {
            return None;
        }
        let mut axes = Vec::new();
        for axis in result_axes.iter().rev().filter(|axis| !axis.extent().is(1)) {
            let extent = axis.extent().as_const()?;
            let stride = position.stride(axis)?.as_const()?;
            axes.push(CursorAxis { extent, stride, subscript: 0 });
        }
        Some(Cursor { tensor: value.data()?.clone(), position: position.constant_term(), axes })
    }

    fn next_element(&mut self) -> f32 {
        let element = match self.tensor.elem() {
            Elem::F32 => f32::from_le_bytes(self.tensor.bytes().as_chunks().0[self.position as usize]),
            _ => self.tensor.get(self.position as usize).cast(Elem::F32).to_f64() as f32,
        };
        for axis in &mut self.axes {
            axis.subscript += 1;
            self.position += axis.stride;
            if axis.subscript < axis.extent {
                break;
            }
            axis.subscript = 0;
            self.position -= axis.stride * axis.extent;
        }
        element
    }
}
