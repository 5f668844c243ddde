//! Builds the three steps for one slab of patches: the transform of the input, the products, and the transform back.

use super::plan::WinogradPlan;
use super::transform::{along_each_axis, unscaled};
use super::weights::TransformedWeights;
use kilnc_ir::{BinaryOp, Builder, Elem, Expr, Index, Local, Rewriter, Value, Var, Write};

/// Elements in a cache line.
const LINE: i64 = 16;

/// Some consecutive rows of patches.
pub struct Slab<'a> {
    pub plan: &'a WinogradPlan,
    pub first_row: Index,
    pub rows: Index,
}

/// The shape with room added so that its planes and rows start in different cache sets.
fn staggered(planes: usize, shape: &[Index], row_axis: usize) -> Vec<Index> {
    let mut shape = shape.to_vec();
    if let Some(last) = shape.iter_mut().rfind(|extent| !extent.is(1))
        && last.is_multiple_of(&(4 * LINE).into())
    {
        *last = &*last + LINE;
    }
    if shape[row_axis].is_multiple_of(&2.into()) {
        shape[row_axis] = &shape[row_axis] + 1;
    }
    in_plane(planes, &shape)
}

/// Writes that share their axes, which the scheduler runs as one nest.
fn joint_writes(axes: &[Var], stores: impl Iterator<Item = (Vec<Index>, Expr)>) -> Vec<Write> {
    let current = Local::new(Elem::Bool);
    let write = |(subscripts, value)| Write {
        axes: axes.to_vec(),
        guard: true.into(),
        subscripts,
        current: current.clone(),
        value,
    };
    stores.map(write).collect()
}

fn in_plane(plane: impl Into<Index>, at: &[Index]) -> Vec<Index> {
    [&[plane.into()], at].concat()
}

/// Writes each value to a plane of its own, at the same patch.
fn writes_by_plane(patch: &[Var], values: Vec<Expr>) -> Vec<Write> {
    let at = Var::indices(patch);
    joint_writes(patch, values.into_iter().enumerate().map(|(plane, value)| (in_plane(plane, &at), value)))
}

impl Slab<'_> {
    /// Adds the slab's nodes, and gives the writes of its part of the output.
    pub fn build(&self, builder: &mut Builder, weights: &TransformedWeights) -> Vec<Write> {
        let plan = self.plan;
        let [input_shape, product_shape] = plan.plane_shapes(&self.rows);
        let inputs = self.transform_input(builder, &input_shape);
        let products = self.multiply(builder, &inputs, weights, &product_shape);

        let patch = Var::over(&product_shape);
        let loads = (0..plan.planes()).map(|plane| products.at(&in_plane(plane, &Var::indices(&patch))));
        let windows = plan.conv.windows.len();
        let sums = along_each_axis(loads.collect(), plan.transform.points(), windows, |line| {
            plan.transform.of_products(line)
        });
        if self.can_write_directly() {
            self.direct_writes(&patch, sums)
        } else {
            self.buffered_writes(builder, &patch, sums)
        }
    }

    /// The position of the rows among the axes of the products.
    fn row_axis(&self) -> usize {
        self.plan.product_position(&self.plan.conv.windows[0].axis)
    }

    /// The extents of the outputs of one patch.
    fn patch_shape(&self) -> Vec<Index> {
        vec![self.plan.transform.outputs().into(); self.plan.conv.windows.len()]
    }

    fn transform_input(&self, builder: &mut Builder, shape: &[Index]) -> Value {
        let WinogradPlan { conv, transform, .. } = self.plan;
        let patch = Var::over(shape);
        let elements = (0..self.plan.planes()).map(|point| self.input_element(&patch, point)).collect();
        let values = along_each_axis(elements, transform.points(), conv.windows.len(), |line| {
            transform.of_inputs(line)
        });
        let shape = staggered(self.plan.planes(), shape, conv.windows[0].subscript);
        builder.assemble(conv.factor_elem(), &shape, writes_by_plane(&patch, values))
    }

    /// One of the elements, or of the padding, that a patch reads. `point` counts them in row-major order.
    fn input_element(&self, patch: &[Var], point: usize) -> Expr {
        let WinogradPlan { conv, transform, .. } = self.plan;
        let offsets = Index::from(point).unflatten(&vec![transform.points().into(); conv.windows.len()]);
        let mut at = Var::indices(patch);
        let row_subscript = conv.windows[0].subscript;
        at[row_subscript] = &at[row_subscript] + &self.first_row;
        let mut guards = Vec::new();
        for (window, offset) in conv.windows.iter().zip(offsets) {
            let position = &at[window.subscript] * transform.outputs() + offset;
            let mut here =
                Rewriter::binding(&[window.axis.clone(), window.tap.clone()], &[position.clone(), 0.into()]);
            // The original guards say nothing past the last position that the output needs.
            let is_needed = position.at_most(window.axis.extent() + 1);
            guards.push(Expr::every(window.guards.iter().map(|guard| here.expr(guard))).and(is_needed));
            at[window.subscript] = position + &window.origin;
        }
        let factor = |value: &Expr| {
            if conv.is_integer() { value.cast(Elem::I16) + conv.offset } else { value.clone() }
        };
        Expr::every(guards).select(factor(&conv.data.at(&at)), factor(&conv.border))
    }

    fn multiply(
        &self,
        builder: &mut Builder,
        inputs: &Value,
        weights: &TransformedWeights,
        shape: &[Index],
    ) -> Value {
        let conv = &self.plan.conv;
        let elem = conv.sum.elem();
        let mut input_at = conv.at.clone();
        for window in &conv.windows {
            input_at[window.subscript] = window.axis.index();
        }
        let write = Write::new(&in_plane(self.plan.planes(), shape), |at| {
            let plane = &at[0];
            let mut here = Rewriter::binding(&self.plan.product_axes(), &at[1..]);
            let guard = here.expr(&Expr::every(conv.guards.clone()));
            let input = inputs.at(&in_plane(plane, &here.indices(&input_at)));
            let weight = weights.value.at(&in_plane(plane, &here.indices(&Var::indices(&weights.axes))));
            let term = guard.select(input.cast(elem), 0) * weight.cast(elem);
            (at.to_vec(), term.reduced_over(BinaryOp::Add, conv.reduced.clone()))
        });
        builder.assemble(elem, &staggered(self.plan.planes(), shape, self.row_axis()), vec![write])
    }

    /// Whether patches fill the output exactly, in its own order, and what follows the sum is short enough to repeat
    /// for each output of a patch.
    fn can_write_directly(&self) -> bool {
        let WinogradPlan { compute, conv, transform } = self.plan;
        let side = Index::from(transform.outputs());
        let is_exact = conv.windows.iter().all(|window| window.axis.extent().is_multiple_of(&side));
        // Rescaling an integer takes some twenty operations.
        let longest = conv.sum.all().len() + if conv.is_integer() { 40 } else { 10 };
        is_exact && compute.results[0].all().len() <= longest && self.plan.product_axes() == compute.axes
    }

    fn direct_writes(&self, patch: &[Var], sums: Vec<Expr>) -> Vec<Write> {
        let store = |(n, sum): (usize, Expr)| {
            let mut at = Var::indices(patch);
            for (window, offset) in
                self.plan.conv.windows.iter().zip(Index::from(n).unflatten(&self.patch_shape()))
            {
                let axis = self.plan.product_position(&window.axis);
                at[axis] = &at[axis] * self.plan.transform.outputs() + offset;
            }
            self.finished(at, sum)
        };
        joint_writes(patch, sums.into_iter().enumerate().map(store))
    }

    /// Goes through a buffer of whole patches, which may overhang the output.
    fn buffered_writes(&self, builder: &mut Builder, patch: &[Var], sums: Vec<Expr>) -> Vec<Write> {
        let conv = &self.plan.conv;
        let side = self.plan.transform.outputs();
        let row_axis = self.row_axis();
        let shape = staggered(sums.len(), &Var::extents(patch), row_axis);
        let buffer = builder.assemble(conv.sum.elem(), &shape, writes_by_plane(patch, sums));
        let mut extents = Var::extents(&self.plan.product_axes());
        extents[row_axis] = (&extents[row_axis] - &self.first_row * side).least(&self.rows * side);
        vec![Write::new(&extents, |at| {
            let mut from = at.to_vec();
            let mut offsets = Vec::new();
            for window in &conv.windows {
                let axis = self.plan.product_position(&window.axis);
                from[axis] = &at[axis] / side;
                offsets.push(&at[axis] % side);
            }
            let plane = Index::flatten(&offsets, &self.patch_shape());
            self.finished(at.to_vec(), buffer.at(&in_plane(plane, &from)))
        })]
    }

    /// The subscripts and the value of the output's element, from its place in the slab and its sum.
    fn finished(&self, mut at: Vec<Index>, sum: Expr) -> (Vec<Index>, Expr) {
        let WinogradPlan { compute, conv, transform } = self.plan;
        let row_axis = self.row_axis();
        at[row_axis] = &at[row_axis] + &self.first_row * transform.outputs();
        let sum = if conv.is_integer() { unscaled(sum, conv.windows.len()) } else { sum };
        let mut here = Rewriter::binding(&self.plan.product_axes(), &at);
        here.set_expr(&conv.sum, sum);
        (here.indices(&Var::indices(&compute.axes)), here.expr(&compute.results[0]))
    }
}
