//! Rewrites a convolution with three-tap windows as a transform of its input, one product per point of the
//! transform, and a transform back. It runs in bands of rows, so that the steps meet in the cache.
//!
//! On integers it is exact, and is used where the products are of 16-bit words anyway.

mod pattern;
mod transform;
mod weights;

use crate::Options;
use crate::input_guard;
use crate::uses::replace_nodes;
use kilnc_ir::{
    BinaryOp, Builder, Compute, Elem, Expr, Index, Local, Node, Program, Rewriter, Value, Var, Write,
};
use pattern::Convolution;
use transform::{Transform, along_each_axis, unscaled};

/// Smaller convolutions keep the plain form, and with it the plain rounding.
const FEWEST_MACS: f64 = 2e6;
/// Bytes of weights that one core gets from memory in a cycle.
const STREAMED_BYTES_PER_CYCLE: f64 = 4.0;
/// The transforms gain less than a factor of a million, so below this and the largest weight nothing overflows.
const LARGEST_INPUT_SUM: f64 = 1e22;
/// Elements in a cache line.
const LINE: i64 = 16;

struct Plan<'a> {
    compute: &'a Compute,
    conv: Convolution,
    transform: Transform,
}

pub fn rewrite_convolutions(program: &mut Program, options: &Options) {
    replace_nodes(&mut program.nodes, &mut |node| rewritten(&node, options).unwrap_or_else(|| vec![node]));
}

fn rewritten(node: &Node, options: &Options) -> Option<Vec<Node>> {
    let compute = node.as_compute()?;
    let mut plan = Plan { compute, conv: Convolution::find(compute)?, transform: Transform::FourOutputs };
    let lanes = options.lanes as f64;
    let with_four = plan.cycles(lanes);
    plan.transform = Transform::TwoOutputs;
    if plan.conv.is_integer() {
        plan.transform = options.multiplies_words().then_some(Transform::Exact)?;
    } else if with_four < plan.cycles(lanes) {
        plan.transform = Transform::FourOutputs;
    }
    let macs =
        count(&Var::extents(&compute.axes)) * count(&Var::extents(&plan.conv.reduced)) * plan.taps() as f64;
    if macs < FEWEST_MACS || plan.cycles(lanes) > 0.85 * macs / (2.0 * lanes) {
        return None;
    }
    let mut builder = Builder::default();
    builder.set_origins(node.origins.clone());
    let (output, weights) = (&node.outputs[0], weights::transformed(&plan.conv, plan.transform)?);
    let tile_rows = plan.tiles(&plan.conv.windows[0].axis);
    let band = plan.band_rows(&tile_rows, options);
    let is_ordinary = (!plan.conv.is_integer()).then(|| plan.input_is_ordinary(&mut builder));
    let transformed = if band == tile_rows {
        let writes = plan.band(&mut builder, &weights, &0.into(), &band);
        builder.assemble(output.elem(), output.shape(), writes)
    } else {
        let empty = builder.assemble(output.elem(), output.shape(), Vec::new());
        let step = |builder: &mut Builder, step: &Index, carried: &[Value]| {
            let writes = plan.band(builder, &weights, &(step * &band), &band);
            vec![builder.update(&carried[0], writes)]
        };
        builder.repeat(tile_rows / &band, &[empty], step).ok()?.remove(0)
    };
    // The transforms would spread an infinity or a NaN over its whole tile, so then the plain form runs too.
    if let Some(is_ordinary) = is_ordinary {
        input_guard::recompute_unless(&mut builder, is_ordinary, &transformed, compute);
    }
    let mut nodes = builder.into_nodes();
    nodes.last_mut()?.outputs = node.outputs.clone();

    Some(nodes)
}

fn count(extents: &[Index]) -> f64 {
    extents.iter().map(|extent| extent.nominal() as f64).product()
}

/// The shape with room added so that its planes and rows start in different cache sets.
fn staggered(planes: usize, shape: &[Index], outer: usize) -> Vec<Index> {
    let mut shape = shape.to_vec();
    if let Some(last) =
        shape.iter_mut().rfind(|extent| !extent.is(1)).filter(|e| e.is_multiple_of(&(4 * LINE).into()))
    {
        *last = &*last + LINE;
    }
    if shape[outer].is_multiple_of(&2.into()) {
        shape[outer] = &shape[outer] + 1;
    }
    [vec![planes.into()], shape].concat()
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

impl Plan<'_> {
    fn taps(&self) -> usize {
        3usize.pow(self.conv.windows.len() as u32)
    }

    fn input_is_ordinary(&self, builder: &mut Builder) -> Expr {
        let rows = self.conv.windows[0].subscript;
        input_guard::is_ordinary(builder, &self.conv.data, rows + 1, LARGEST_INPUT_SUM)
    }

    fn planes(&self) -> usize {
        self.transform.points().pow(self.conv.windows.len() as u32)
    }

    fn tiles(&self, axis: &Var) -> Index {
        axis.extent().div_ceil(self.transform.outputs())
    }

    /// The extents of the transformed input and of the products, with a given number of tile rows.
    fn tiled_shapes(&self, rows: &Index) -> [Vec<Index>; 2] {
        let (mut inputs, axes) = (self.conv.data.shape().to_vec(), self.product_axes());
        let mut products = Var::extents(&axes);
        for (n, window) in self.conv.windows.iter().enumerate() {
            let tiles = if n == 0 { rows.clone() } else { self.tiles(&window.axis) };
            products
                .iter_mut()
                .zip(&axes)
                .filter(|(_, axis)| **axis == window.axis)
                .for_each(|(e, _)| *e = tiles.clone());
            inputs[window.subscript] = tiles;
        }
        [inputs, products]
    }

    /// The output's axes, with those of the weights last.
    fn product_axes(&self) -> Vec<Var> {
        let mut axes = self.compute.axes.clone();
        axes.sort_by_key(|axis| self.conv.weight.uses(axis));
        axes
    }

    fn weight_bytes(&self) -> f64 {
        self.conv.factor_elem().bytes() as f64 * count(&Var::extents(&self.conv.weight.free_vars()))
            / self.taps() as f64
            * self.planes() as f64
    }

    fn cycles(&self, lanes: f64) -> f64 {
        let shapes = self.tiled_shapes(&self.tiles(&self.conv.windows[0].axis));
        let [inputs, products] = shapes.map(|shape| {
            let row =
                shape.iter().rfind(|extent| !extent.is(1)).map_or(1.0, |extent| extent.nominal() as f64);
            count(&shape) / row * (row / lanes).ceil() * self.planes() as f64
        });
        let multiplying = products * count(&Var::extents(&self.conv.reduced)) / 2.0 * 1.1;
        multiplying.max(self.weight_bytes() / STREAMED_BYTES_PER_CYCLE) + 2.5 * inputs + 3.0 * products
    }

    /// The most tile rows, among the divisors of their number, whose transforms fit the cache beside the weights.
    fn band_rows(&self, tile_rows: &Index, options: &Options) -> Index {
        let cache = (options.cache_bytes * options.threads) as f64;
        let row_bytes =
            4.0 * self.planes() as f64 * self.tiled_shapes(&1.into()).iter().map(|s| count(s)).sum::<f64>();
        // Each band reads all the weights, so it must be at least as large as they are.
        let wanted = ((0.25 * cache).max(self.weight_bytes()) / row_bytes).ceil() as i64;
        match tile_rows.as_const() {
            Some(rows) => (wanted.min(rows)..=rows).find(|band| rows % band == 0).unwrap_or(rows).into(),
            None if wanted <= 1 => 1.into(),
            None => tile_rows.clone(),
        }
    }

    /// Adds the nodes for `rows` rows of tiles, and gives the writes of their part of the output.
    fn band(
        &self,
        builder: &mut Builder,
        (weights, weight_axes): &(Value, Vec<Var>),
        first: &Index,
        rows: &Index,
    ) -> Vec<Write> {
        let [input_shape, product_shape] = self.tiled_shapes(rows);
        let (conv, axes) = (&self.conv, self.product_axes());
        let position = |axis: &Var| axes.iter().position(|other| other == axis).unwrap_or_default();
        let writes = self.input_writes(&input_shape, first);
        let inputs = builder.assemble(
            conv.factor_elem(),
            &staggered(self.planes(), &input_shape, conv.windows[0].subscript),
            writes,
        );
        let product = Write::new(&in_plane(self.planes(), &product_shape), |at| {
            let mut from = conv.at.clone();
            conv.windows.iter().for_each(|window| from[window.subscript] = window.axis.index());
            let mut here = Rewriter::binding(&axes, &at[1..]);
            let data = here
                .expr(&Expr::every(conv.guards.clone()))
                .select(inputs.at(&in_plane(&at[0], &here.indices(&from))).cast(conv.sum.elem()), 0);
            let weight = weights.at(&in_plane(&at[0], &here.indices(&Var::indices(weight_axes))));
            (
                at.to_vec(),
                (data * weight.cast(conv.sum.elem())).reduced_over(BinaryOp::Add, conv.reduced.clone()),
            )
        });
        let outer = position(&conv.windows[0].axis);
        let products = builder.assemble(
            conv.sum.elem(),
            &staggered(self.planes(), &product_shape, outer),
            vec![product],
        );

        let (size, tile) = (self.transform.outputs(), Var::over(&product_shape));
        let loads =
            (0..self.planes()).map(|plane| products.at(&in_plane(plane, &Var::indices(&tile)))).collect();
        let sums = along_each_axis(loads, self.transform.points(), conv.windows.len(), |m| {
            self.transform.of_products(m)
        });
        let cube = vec![Index::from(size); conv.windows.len()];
        let finished = |mut at: Vec<Index>, sum: Expr| {
            at[outer] = &at[outer] + first * size;
            let mut here = Rewriter::binding(&axes, &at);
            here.set_expr(&conv.sum, if conv.is_integer() { unscaled(sum, conv.windows.len()) } else { sum });
            (here.indices(&Var::indices(&self.compute.axes)), here.expr(&self.compute.results[0]))
        };
        let is_exact = conv.windows.iter().all(|window| window.axis.extent().is_multiple_of(&size.into()));
        // Rescaling an integer takes some twenty operations.
        let longest = conv.sum.all().len() + if conv.is_integer() { 40 } else { 10 };
        let is_short = self.compute.results[0].all().len() <= longest;
        if is_exact && is_short && axes == self.compute.axes {
            let store = |(n, sum): (usize, Expr)| {
                let mut at = Var::indices(&tile);
                for (window, offset) in conv.windows.iter().zip(Index::from(n).unflatten(&cube)) {
                    at[position(&window.axis)] = &at[position(&window.axis)] * size + offset;
                }
                finished(at, sum)
            };
            return joint_writes(&tile, sums.into_iter().enumerate().map(store));
        }
        // Tiles that overhang the output go through a buffer of whole tiles.
        let shape = staggered(sums.len(), &product_shape, outer);
        let stores = sums.into_iter().enumerate().map(|(n, sum)| (in_plane(n, &Var::indices(&tile)), sum));
        let tiles = builder.assemble(conv.sum.elem(), &shape, joint_writes(&tile, stores));
        let mut extents = Var::extents(&axes);
        extents[outer] = (&extents[outer] - first * size).least(rows * size);
        vec![Write::new(&extents, |at| {
            let (mut from, mut offsets) = (at.to_vec(), Vec::new());
            for axis in conv.windows.iter().map(|window| position(&window.axis)) {
                from[axis] = &at[axis] / size;
                offsets.push(&at[axis] % size);
            }
            finished(at.to_vec(), tiles.at(&in_plane(Index::flatten(&offsets, &cube), &from)))
        })]
    }

    fn input_writes(&self, shape: &[Index], first: &Index) -> Vec<Write> {
        let (conv, tile, points) = (&self.conv, Var::over(shape), self.transform.points());
        let element = |n: usize| {
            let (mut at, mut guards) = (Var::indices(&tile), Vec::new());
            let offsets = Index::from(n).unflatten(&vec![points.into(); conv.windows.len()]);
            for (k, (window, offset)) in conv.windows.iter().zip(offsets).enumerate() {
                let row = if k == 0 { &at[window.subscript] + first } else { at[window.subscript].clone() };
                let position = row * self.transform.outputs() + offset;
                let mut here = Rewriter::binding(
                    &[window.axis.clone(), window.tap.clone()],
                    &[position.clone(), 0.into()],
                );
                // The original guards say nothing past the last position that the output needs.
                let last = position.at_most(window.axis.extent() + 1);
                guards.push(Expr::every(window.guards.iter().map(|guard| here.expr(guard))).and(last));
                at[window.subscript] = position + &window.origin;
            }
            let factor = |value: &Expr| match conv.is_integer() {
                true => value.cast(Elem::I16) + conv.offset,
                false => value.clone(),
            };
            Expr::every(guards).select(factor(&conv.data.at(&at)), factor(&conv.border))
        };
        let values =
            along_each_axis((0..self.planes()).map(element).collect(), points, conv.windows.len(), |x| {
                self.transform.of_inputs(x)
            });
        joint_writes(
            &tile,
            values
                .into_iter()
                .enumerate()
                .map(|(plane, value)| (in_plane(plane, &Var::indices(&tile)), value)),
        )
    }
}
