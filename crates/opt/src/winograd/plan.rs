//! Chooses the transform of a convolution and the rows of its slabs, from an estimate of their cycles.

use super::pattern::Convolution;
use super::transform::Transform;
use crate::Options;
use crate::uses::nominal_per_item;
use kilnc_ir::{Compute, Index, Var};

/// Smaller convolutions keep the plain form, and with it the plain rounding.
const FEWEST_MACS: f64 = 2e6;
/// The transformed form must take at most this share of the plain form's cycles.
const LARGEST_SHARE_OF_CYCLES: f64 = 0.85;
/// Bytes of weights that one core gets from memory in a cycle.
const WEIGHT_BYTES_PER_CYCLE: f64 = 4.0;

#[derive(Clone)]
pub struct WinogradPlan {
    pub compute: Compute,
    pub conv: Convolution,
    pub transform: Transform,
}

fn count(extents: &[Index]) -> f64 {
    extents.iter().map(|extent| extent.nominal() as f64).product()
}

impl WinogradPlan {
    /// The plans that beat the plain form.
    pub fn all_for(compute: &Compute, options: &Options) -> Vec<WinogradPlan> {
        let Some(conv) = Convolution::find(compute) else { return Vec::new() };
        let transforms: &[Transform] = if !conv.is_integer() {
            &[Transform::TwoOutputs, Transform::FourOutputs]
        } else if options.multiplies_words() || options.may_lack_byte_dot {
            &[Transform::Exact]
        } else {
            &[]
        };
        let lanes = options.lanes as f64;
        let mut plans = Vec::new();
        for &transform in transforms {
            let plan = WinogradPlan { compute: compute.clone(), conv: conv.clone(), transform };
            let is_faster = plan.cycles(lanes) <= LARGEST_SHARE_OF_CYCLES * plan.plain_cycles(lanes);
            if plan.plain_macs() >= FEWEST_MACS && is_faster {
                plans.push(plan);
            }
        }

        plans
    }

    fn taps(&self) -> usize {
        3usize.pow(self.conv.windows.len() as u32)
    }

    /// The points of the transform, each of which has a product of its own.
    pub fn planes(&self) -> usize {
        self.transform.points().pow(self.conv.windows.len() as u32)
    }

    pub fn patches(&self, axis: &Var) -> Index {
        axis.extent().div_ceil(self.transform.outputs())
    }

    pub fn patch_rows(&self) -> Index {
        self.patches(&self.conv.windows[0].axis)
    }

    /// The extents of one plane of the transformed input and of the products, for so many rows of patches.
    pub fn plane_shapes(&self, rows: &Index) -> [Vec<Index>; 2] {
        let mut inputs = self.conv.data.shape().to_vec();
        let mut products = Var::extents(&self.product_axes());
        for (n, window) in self.conv.windows.iter().enumerate() {
            let patches = if n == 0 { rows.clone() } else { self.patches(&window.axis) };
            products[self.product_position(&window.axis)] = patches.clone();
            inputs[window.subscript] = patches;
        }
        [inputs, products]
    }

    /// The output's axes, with those of the weights last.
    pub fn product_axes(&self) -> Vec<Var> {
        let mut axes = self.compute.axes.clone();
        axes.sort_by_key(|axis| self.conv.weight.uses(axis));
        axes
    }

    pub fn product_position(&self, axis: &Var) -> usize {
        self.product_axes()
            .iter()
            .position(|other| other == axis)
            .expect("a window slides along an output axis")
    }

    /// The cycles that the plan saves over the plain form.
    pub fn saved_cycles(&self, lanes: f64) -> f64 {
        self.plain_cycles(lanes) - self.cycles(lanes)
    }

    /// The bytes that the plan adds to the program's weights. Floats keep their plain weights too, for the inputs
    /// that the transforms cannot take, and so do integers for the processors that multiply bytes.
    pub fn added_bytes(&self, options: &Options) -> f64 {
        if !self.conv.is_integer() || options.may_lack_byte_dot {
            return self.weight_bytes();
        }
        let plain_bytes =
            count(&Var::extents(&self.conv.weight.free_vars())) * self.conv.weight.elem().bytes() as f64;
        self.weight_bytes() - plain_bytes
    }

    fn weight_bytes(&self) -> f64 {
        let filters = count(&Var::extents(&self.conv.weight.free_vars())) / self.taps() as f64;
        filters * (self.planes() * self.conv.factor_elem().bytes()) as f64
    }

    fn plain_macs(&self) -> f64 {
        count(&Var::extents(&self.compute.axes))
            * count(&Var::extents(&self.conv.reduced))
            * self.taps() as f64
    }

    /// A core multiplies two vectors in a cycle.
    fn plain_cycles(&self, lanes: f64) -> f64 {
        self.plain_macs() / (2.0 * lanes)
    }

    fn cycles(&self, lanes: f64) -> f64 {
        let [input_vectors, product_vectors] = self.plane_shapes(&self.patch_rows()).map(|shape| {
            let row =
                shape.iter().rfind(|extent| !extent.is(1)).map_or(1.0, |extent| extent.nominal() as f64);
            count(&shape) / row * (row / lanes).ceil() * self.planes() as f64
        });
        let multiplying = product_vectors * count(&Var::extents(&self.conv.reduced)) / 2.0 * 1.1;
        let fetching = self.weight_bytes() / WEIGHT_BYTES_PER_CYCLE;
        multiplying.max(fetching) + 2.5 * input_vectors + 3.0 * product_vectors
    }

    /// The rows of patches in a slab, whose transforms fill a part of the cache. They divide a fixed number of rows.
    pub fn slab_rows(&self, options: &Options) -> Index {
        let cache = (options.cache_bytes * options.threads) as f64;
        let row_elements: f64 =
            self.plane_shapes(&1.into()).iter().map(|shape| nominal_per_item(shape)).sum();
        let row_bytes = 4.0 * self.planes() as f64 * row_elements;
        // Each slab reads all the weights, so it must be at least as large as they are.
        let wanted = ((0.25 * cache).max(self.weight_bytes()) / row_bytes).ceil() as i64;
        match self.patch_rows().as_const() {
            Some(rows) => (wanted.min(rows)..=rows).find(|slab| rows % slab == 0).unwrap_or(rows).into(),
            None if self.patch_rows().range().max <= wanted => self.patch_rows(),
            None => wanted.max(1).into(),
        }
    }
}
