//! Builds Kernel nodes: imperative code for what is no comprehension.

use super::Builder;
use crate::*;

/// An expression is evaluated by each statement that holds it, so one that reads a local or an output sees
/// later changes. Use [`KernelBuilder::keep`] for a value that must not.
#[derive(Default)]
pub struct KernelBuilder {
    block: Vec<Stmt>,
    outputs: Vec<Value>,
    scratch: Vec<Value>,
    defines: Vec<Symbol>,
}

impl Builder {
    /// Adds a kernel, and passes on what `build` returns: usually its outputs and sizes.
    pub fn kernel<T>(&mut self, build: impl FnOnce(&mut KernelBuilder) -> T) -> T {
        let mut kernel = KernelBuilder::default();
        let result = build(&mut kernel);
        let KernelBuilder { block, outputs, scratch, defines } = kernel;
        self.push(NodeKind::Kernel(Kernel { scratch, body: block }), outputs, defines);
        result
    }
}

impl KernelBuilder {
    /// A result, at first all zeros. Its shape cannot use a size that this kernel defines: give it the
    /// capacity, and cut it with a `compute` afterwards.
    pub fn output(&mut self, elem: Elem, shape: &[Index]) -> Value {
        let value = Value::new(elem, shape);
        self.outputs.push(value.clone());
        value
    }

    /// Working memory, at first all zeros.
    pub fn scratch(&mut self, elem: Elem, shape: &[Index]) -> Value {
        let value = Value::new(elem, shape);
        self.scratch.push(value.clone());
        value
    }

    /// A variable for the rest of the block.
    pub fn local(&mut self, initial: impl Into<Expr>) -> Local {
        let initial = initial.into();
        let local = Local::new(initial.elem());
        self.block.push(Stmt::Let(local.clone(), initial));
        local
    }

    /// The value that the expression has now.
    pub fn keep(&mut self, value: impl Into<Expr>) -> Expr {
        self.local(value).get()
    }

    /// The value that the index has now.
    pub fn keep_index(&mut self, index: Index) -> Index {
        match index.reads_data() {
            true => Index::from_atom(Atom::Read(self.keep(&index), index.range())),
            false => index,
        }
    }

    pub fn set(&mut self, local: &Local, value: impl IntoExpr) {
        self.block.push(Stmt::Set(local.clone(), value.into_expr(local.elem()).cast(local.elem())));
    }

    /// Writes an output or scratch element, which must be in bounds. The value is cast.
    pub fn store(&mut self, target: &Value, subscripts: &[Index], value: impl IntoExpr) {
        let value = value.into_expr(target.elem()).cast(target.elem());
        self.block.push(Stmt::Store(target.clone(), subscripts.to_vec(), value));
    }

    /// Runs the body for `0..extent`; the extent is evaluated once.
    pub fn repeat(&mut self, extent: impl Into<Index>, body: impl FnOnce(&mut KernelBuilder, &Index)) {
        let var = Var::new(self.keep_index(extent.into()));
        let body = self.nested(|kernel| body(kernel, &var.index()));
        self.block.push(Stmt::For(var, body));
    }

    /// Runs the body at each point of a domain, in row-major order.
    pub fn repeat_over(&mut self, extents: &[Index], body: impl FnOnce(&mut KernelBuilder, &[Index])) {
        let axes: Vec<Var> = extents.iter().map(|extent| Var::new(self.keep_index(extent.clone()))).collect();
        let body = self.nested(|kernel| body(kernel, &Var::indices(&axes)));
        let nest = axes.into_iter().rev().fold(body, |inner, axis| vec![Stmt::For(axis, inner)]);
        self.block.extend(nest);
    }

    pub fn repeat_while(&mut self, condition: Expr, body: impl FnOnce(&mut KernelBuilder)) {
        let body = self.nested(body);
        self.block.push(Stmt::While(condition, body));
    }

    pub fn when(&mut self, condition: Expr, then: impl FnOnce(&mut KernelBuilder)) {
        self.either(condition, then, |_| {});
    }

    pub fn either(
        &mut self,
        condition: Expr,
        then: impl FnOnce(&mut KernelBuilder),
        otherwise: impl FnOnce(&mut KernelBuilder),
    ) {
        let then = self.nested(then);
        let otherwise = self.nested(otherwise);
        match condition.as_const() {
            Some(known) => self.block.extend(if known.is_true() { then } else { otherwise }),
            None => self.block.push(Stmt::If(condition, then, otherwise)),
        }
    }

    /// Leaves the innermost loop.
    pub fn leave_loop(&mut self) {
        self.block.push(Stmt::Break);
    }

    /// Ends the program with `status` unless the condition holds.
    pub fn require(&mut self, condition: Expr, status: Status) {
        self.when(!condition, |kernel| kernel.block.push(Stmt::Fail(status)));
    }

    /// A size from 0 to `bound` for later nodes; any other value is a fault. Call it outside loops and branches.
    pub fn define(&mut self, size: Index, bound: impl Into<Index>) -> Index {
        let symbol = Symbol::derived(bound);
        self.block.push(Stmt::Define(symbol.clone(), size));
        self.defines.push(symbol.clone());
        symbol.index()
    }

    /// A `U64` that differs each time any tick runs. Hash it with a seed and a position for random numbers.
    pub fn tick(&mut self) -> Expr {
        let local = Local::new(Elem::U64);
        self.block.push(Stmt::Tick(local.clone()));
        local.get()
    }

    /// Decodes the bytes of an image file. Gives an output whose start holds the pixels as dense RGB, and the
    /// height and width. An image past the given room is a fault, as is a format that has no decoder.
    pub fn decode_image(
        &mut self,
        stream: &Value,
        most_height: &Index,
        most_width: &Index,
    ) -> (Value, [Index; 2]) {
        // The copy keeps the stream an ordinary operand, which passes may move or fuse.
        let copy = self.scratch(Elem::U8, &[stream.count() + 1]);
        let sizes = self.scratch(Elem::I64, &[6.into()]);
        let pixels = self.output(Elem::U8, &[(most_height * most_width * 3).greatest(1)]);
        self.repeat_over(stream.shape(), |kernel, at| kernel.store(&copy, at, stream.at(at)));
        for (n, size) in [&stream.count(), most_height, most_width].into_iter().enumerate() {
            self.store(&sizes, &[n.into()], size);
        }
        self.block.push(Stmt::DecodeImage([copy, pixels.clone(), sizes.clone()]));
        self.require(at!(sizes[5]).equals(0), Status::InvalidValue);
        (
            pixels,
            [(3, most_height), (4, most_width)].map(|(n, most)| self.define(at!(sizes[n]).to_index(), most)),
        )
    }

    pub(crate) fn push(&mut self, stmt: Stmt) {
        self.block.push(stmt);
    }

    fn nested(&mut self, build: impl FnOnce(&mut KernelBuilder)) -> Vec<Stmt> {
        let outer = std::mem::take(&mut self.block);
        build(self);
        std::mem::replace(&mut self.block, outer)
    }
}
