//! The geometry of a window that slides over the spatial axes, as in convolutions and pools.

use crate::{Checks, Result};
use kilnc_ir::{BinaryOp, Expr, Index, Scalar, Status, Value, reduce};

/// Where the channels lie. The batch comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channels {
    First,
    Last,
}

impl Channels {
    /// The batch, the channel and the spatial part of a shape or of subscripts.
    pub fn split(self, all: &[Index]) -> (&Index, &Index, &[Index]) {
        match self {
            Channels::First => (&all[0], &all[1], &all[2..]),
            Channels::Last => (&all[0], &all[all.len() - 1], &all[1..all.len() - 1]),
        }
    }

    pub fn join(self, batch: &Index, channel: &Index, spatial: &[Index]) -> Vec<Index> {
        let mut all = Vec::from_iter([batch].into_iter().chain(spatial).cloned());
        all.insert(if self == Channels::First { 1 } else { all.len() }, channel.clone());
        all
    }
}

#[derive(Clone)]
pub struct WindowAxis {
    pub input: Index,
    pub kernel: Index,
    pub stride: i64,
    pub dilation: i64,
    /// Padding.
    pub before: Index,
    pub after: Index,
    pub output: Index,
}

pub struct Window {
    pub axes: Vec<WindowAxis>,
}

impl WindowAxis {
    /// The positions from the first tap to the last.
    pub fn span(&self) -> Index {
        (&self.kernel - 1) * self.dilation + 1
    }

    /// The position in the input of one tap of one window; it may lie in the padding.
    pub fn source(&self, output: &Index, tap: &Index) -> Index {
        output * self.stride + tap * self.dilation - &self.before
    }

    /// Pads so that there is an output for every stride of the input.
    pub fn pad_to_same(&mut self, odd_goes_last: bool) {
        self.output = self.input.div_ceil(self.stride);
        self.share_padding(
            &((&self.output - 1) * self.stride + self.span() - &self.input).greatest(0),
            odd_goes_last,
        );
    }

    /// Works out the output from the padding. With `rounds_up`, the last window may overhang it.
    pub fn count_windows(&mut self, cx: &mut impl Checks, rounds_up: bool) -> Result<()> {
        let padded = &self.input + &self.before + &self.after;
        let slack = &padded - self.span();
        self.output = match rounds_up {
            // No window starts in the padding at the end.
            true => {
                (slack.div_ceil(self.stride) + 1).least((&self.input + &self.before).div_ceil(self.stride))
            }
            false => slack / self.stride + 1,
        };
        cx.check(self.output.above(0), Status::ShapeMismatch, || {
            format!(
                "the kernel spans {} positions, and is larger than the padded input's {padded}",
                self.span()
            )
        })
    }

    /// Splits padding between the sides.
    pub fn share_padding(&mut self, total: &Index, odd_goes_last: bool) {
        self.before = if odd_goes_last { total / 2 } else { total - total / 2 };
        self.after = total - &self.before;
    }
}

impl Window {
    pub fn kernel(&self) -> Vec<Index> {
        self.axes.iter().map(|axis| axis.kernel.clone()).collect()
    }

    /// The shape of the result, behind its leading axes.
    pub fn output_shape(&self, leading: &[Index]) -> Vec<Index> {
        leading.iter().chain(self.axes.iter().map(|axis| &axis.output)).cloned().collect()
    }

    /// The spatial subscripts of one tap of one window.
    pub fn source(&self, output: &[Index], tap: &[Index]) -> Vec<Index> {
        self.axes.iter().zip(output).zip(tap).map(|((axis, output), tap)| axis.source(output, tap)).collect()
    }

    /// Whether spatial subscripts lie in the input, and not in its padding.
    pub fn holds(&self, source: &[Index]) -> Expr {
        Expr::every(self.axes.iter().zip(source).map(|(axis, at)| at.within(&axis.input)))
    }

    /// One tap of `x[leading, ...]`, in its arithmetic type; `fill` in the padding.
    pub fn read(&self, x: &Value, leading: &[Index], output: &[Index], tap: &[Index], fill: Scalar) -> Expr {
        let source = self.source(output, tap);
        self.holds(&source).select(x.at(&[leading, &source].concat()).widened(), fill)
    }

    /// Combines `term` of each element that the window at a point of the result covers.
    pub fn pool(
        &self,
        op: BinaryOp,
        x: &Value,
        channels: Channels,
        at: &[Index],
        term: impl Fn(Expr) -> Expr,
    ) -> Expr {
        let (batch, channel, pixel) = channels.split(at);
        reduce(op, &self.kernel(), |tap| {
            let source = self.source(pixel, tap);
            let inside = term(x.at(&channels.join(batch, channel, &source)).widened());
            let nothing = op.identity(inside.elem()).expect("a pool's operator has an identity");
            self.holds(&source).select(inside, nothing)
        })
    }

    /// How many taps of a window lie in the input, or in it and its padding; at least 1.
    pub fn taps_inside(&self, pixel: &[Index], counts_padding: bool) -> Index {
        let taps = |(axis, at): (&WindowAxis, &Index)| {
            let start = axis.source(at, &0.into());
            let (low, high) = match counts_padding {
                true => (-axis.before.clone(), &axis.input + &axis.after),
                false => (0.into(), axis.input.clone()),
            };
            let below = |limit: Index| (limit - &start).div_ceil(axis.dilation);
            (below(high).least(&axis.kernel) - below(low).greatest(0)).greatest(1)
        };
        Index::product(&Vec::from_iter(self.axes.iter().zip(pixel).map(taps)))
    }
}
