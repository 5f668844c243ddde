//! Convolutions, plain and transposed.

use crate::{Channels, Checks, Result, Window, WindowAxis};
use kilnc_ir::{Expr, Index, Value, shape, sum};

pub struct Convolution {
    pub window: Window,
    /// Of the input, the weights and the result. The weights have their filters in the place of the batch.
    pub channels: Channels,
    pub filters: Index,
    /// The channels that one filter reads.
    pub depth: Index,
    pub groups: i64,
}

/// The subscripts of one product.
pub struct Tap {
    pub input: Vec<Index>,
    /// Whether those lie in the input, and not in its padding.
    pub is_inside: Expr,
    pub weight: Vec<Index>,
}

impl Convolution {
    pub fn shape(&self, batch: &Index) -> Vec<Index> {
        self.channels.join(batch, &self.filters, &self.window.output_shape(&[]))
    }

    /// The sum of `term` over the taps of one element of the result.
    pub fn sum(&self, at: &[Index], term: impl FnOnce(Tap) -> Expr) -> Expr {
        let (batch, filter, pixel) = self.channels.split(at);
        let first =
            if self.groups == 1 { 0.into() } else { filter / (&self.filters / self.groups) * &self.depth };
        sum(&self.channels.join(filter, &self.depth, &self.window.kernel())[1..], |k| {
            let weight = [&shape![filter], k].concat();
            let (_, channel, tap) = self.channels.split(&weight);
            let source = self.window.source(pixel, tap);
            let input = self.channels.join(batch, &(first + channel), &source);
            term(Tap { input, is_inside: self.window.holds(&source), weight })
        })
    }
}

/// Channels come first, and the weights are `[channels, filters of a group, kernel...]`. The window's `output` is
/// the larger side. `finish` gets each sum, its batch and its filter.
///
/// Output position `block * stride + phase` takes the taps `phase + step * stride` from the inputs
/// `block - step`. So each phase is a plain convolution, and no product with an inserted zero is computed.
pub fn convolve_transposed(
    cx: &mut impl Checks,
    [x, w]: [&Value; 2],
    window: &Window,
    groups: i64,
    finish: impl FnOnce(Expr, &Index, &Index) -> Expr,
) -> Result<Value> {
    let depth = cx.same_extent(&x.shape()[1], &w.shape()[0], "the channels of input and weights")? / groups;
    let per_group = &w.shape()[1];
    let filters = &w.shape()[1] * groups;
    let axes = &window.axes;
    let rank = window.axes.len();

    let steps: Vec<Index> = axes.iter().map(|axis| axis.span().div_ceil(axis.stride)).collect();
    let spread = axes.iter().zip(&steps).map(|(axis, steps)| steps * axis.stride);
    let spread: Vec<Index> = w.shape()[..2].iter().cloned().chain(spread).collect();
    let weights = match spread == w.shape() {
        true => w.clone(),
        false => cx.compute(w.elem(), &spread, |at| {
            let taps = axes.iter().zip(&at[2..]);
            let source: Vec<Index> =
                at[..2].iter().cloned().chain(taps.clone().map(|(a, k)| k / a.dilation)).collect();
            let is_tap = Expr::every(taps.map(|(axis, k)| (k % axis.dilation).equals(0)));
            is_tap.and(w.holds(&source)).select(w.at(&source), 0)
        }),
    };

    let leading = shape![&x.shape()[0], &filters];
    let blocks = axes.iter().map(|axis| (&axis.before % axis.stride + &axis.output).div_ceil(axis.stride));
    let phased_shape: Vec<Index> =
        leading.iter().cloned().chain(blocks).chain(axes.iter().map(|a| a.stride.into())).collect();
    cx.check_limits(w.elem(), &spread)?;
    cx.check_limits(x.elem(), &phased_shape)?;
    // A tap that lies outside the input or between the weights takes no part, even beside an infinity.
    let has_finite_weights = w.elem().is_int() || cx.evaluate(w).is_some_and(|weights| weights.is_finite());
    let phased = cx
        .compute_many(&phased_shape, |at| {
            let (block, phase) = at[2..].split_at(rank);
            let total = sum(&[shape![&depth], steps].concat(), |k| {
                let channel = &at[1] / per_group * &depth + &k[0];
                let source: Vec<Index> =
                    (0..rank).map(|n| &block[n] + &axes[n].before / axes[n].stride - &k[n + 1]).collect();
                let tap: Vec<Index> = (0..rank).map(|n| &phase[n] + &k[n + 1] * axes[n].stride).collect();
                let is_tap = |(axis, k): (&WindowAxis, &Index)| {
                    k.below(axis.span()).and((k % axis.dilation).equals(0))
                };
                let takes_part = window.holds(&source).and(Expr::every(axes.iter().zip(&tap).map(is_tap)));
                // The input may be stored in fewer bits than its products take.
                let input =
                    x.at(&[&shape![&at[0], &channel], &source[..]].concat()).cast(w.elem().arithmetic());
                let weight = weights.at(&[shape![channel, &at[1] % per_group], tap].concat());
                match has_finite_weights {
                    true => takes_part.select(input, 0) * weight,
                    false => takes_part.select(input * weight, 0),
                }
            });
            vec![finish(total, &at[0], &at[1])]
        })
        .remove(0);
    let y = cx.compute(phased.elem(), &window.output_shape(&leading), |at| {
        let positions =
            axes.iter().zip(&at[2..]).map(|(axis, at)| (at + &axis.before % axis.stride, axis.stride));
        let (block, phase): (Vec<_>, Vec<_>) =
            positions.map(|(at, stride)| (&at / stride, &at % stride)).unzip();
        phased.at(&[&at[..2], &block, &phase].concat())
    });
    Ok(y)
}
