//! MediaPipe's layers. Their options are the bytes of one of TFLite's C structures.

use super::custom::custom_op;
use super::prelude::*;
use crate::model::Node;
use kilnc_nn::{Window, WindowAxis, convolve_transposed};

pub const OPERATORS: &[Operator] = &[
    custom_op("Convolution2DTransposeBias", "ConvTranspose", transposed),
    custom_op("MaxPoolingWithArgmax2D", "MaxPool", pool),
    custom_op("MaxUnpooling2D", "MaxUnpool", unpool),
];

pub fn has_structure_for_options(node: &Node) -> bool {
    OPERATORS.iter().any(|operator| operator.name == node.operator)
}

/// The start that the structures share. Each pair is a height and a width.
struct Geometry {
    is_padded: bool,
    strides: [i64; 2],
    /// The fields that follow.
    rest: Vec<i64>,
}

impl Geometry {
    fn of(cx: &Context) -> Result<Geometry> {
        let (words, _) = cx.node().custom_options.as_chunks();
        let fields = Vec::from_iter(words.iter().map(|&word| i64::from(i32::from_le_bytes(word))));
        let [padding @ (1 | 2), across @ (1..), down @ (1..), ref rest @ ..] = fields[..] else {
            bail!("the node's custom options do not start with a padding and two strides");
        };
        Ok(Geometry { is_padded: padding == 1, strides: [down, across], rest: rest.to_vec() })
    }

    /// A pool's filter, and its activation.
    fn filter(&self) -> Result<([i64; 2], Activation)> {
        let [width @ 1..=4096, height @ 1..=4096, activation, ..] = self.rest[..] else {
            bail!("the node's custom options have no filter of up to 4096 by 4096");
        };
        Ok(([height, width], Activation::of_code(activation)?))
    }

    /// Without padding or an output yet.
    fn axis(&self, n: usize, image: &Value, kernel: impl Into<Index>) -> WindowAxis {
        WindowAxis {
            input: image.shape()[n + 1].clone(),
            kernel: kernel.into(),
            stride: self.strides[n],
            dilation: 1,
            before: 0.into(),
            after: 0.into(),
            output: 0.into(),
        }
    }
}

/// An input of floats with a batch, rows, columns and channels.
pub fn image(cx: &mut Context, n: usize) -> Result<Value> {
    cx.typed(n, &[Elem::F32])?;
    Ok(cx.ranked(n, 4..=4)?.value)
}

fn transposed(cx: &mut Context) -> Results {
    let geometry = Geometry::of(cx)?;
    ensure!(
        geometry.rest.first().is_none_or(|&activation| activation == 0),
        "the node cannot have an activation"
    );
    let x = image(cx, 0)?;
    let weights = image(cx, 1)?;
    ensure!(!weights.count().is(0) && !x.count().is(0), "the input or the weights are empty");
    let bias = cx.typed(2, &[Elem::F32])?;
    cx.expect_shape(&bias, &weights.shape()[..1], "the bias")?;
    let stored = &cx.output(0)?.shape;
    let mut axes = Vec::new();
    for n in 0..2 {
        let mut axis = geometry.axis(n, &x, &weights.shape()[n + 1]);
        let last_start = (&axis.input - 1) * axis.stride;
        let reach = &last_start + &axis.kernel;
        // A stride's worth of extents would give this input in a convolution. Only the file says which one is meant.
        let (least, usual) = if geometry.is_padded {
            (&last_start + 1, &last_start + axis.stride)
        } else {
            (reach.clone(), reach.clone())
        };
        let fits = |extent: &Index| {
            (extent - &least).as_const().is_some_and(|extra| (0..axis.stride).contains(&extra))
        };
        axis.output = stored.get(n + 1).map(|&extent| Index::from(extent)).filter(fits).unwrap_or(usual);
        axis.share_padding(&(reach - &axis.output).greatest(0), true);
        axes.push(axis);
    }
    let x = cx.transpose(&x, &[0, 3, 1, 2]);
    let weights = cx.transpose(&weights, &[3, 0, 1, 2]);
    let y = convolve_transposed(cx, [&x, &weights], &Window { axes }, 1, |total, _, filter| {
        total + at!(bias[filter])
    })?;
    Ok(vec![cx.transpose(&y, &[0, 2, 3, 1])])
}

/// The second output is the first greatest element's position in its window. It is a float, with a tenth added.
fn pool(cx: &mut Context) -> Results {
    let geometry = Geometry::of(cx)?;
    let (filter, activation) = geometry.filter()?;
    let x = image(cx, 0)?;
    let mut axes = Vec::new();
    for (n, extent) in filter.into_iter().enumerate() {
        let mut axis = geometry.axis(n, &x, extent);
        if geometry.is_padded {
            axis.pad_to_same(true);
        } else {
            axis.count_windows(cx, false)?;
        }
        axes.push(axis);
    }
    let window = Window { axes };
    let shape = [window.output_shape(&x.shape()[..1]), shape![&x.shape()[3]]].concat();
    Ok(cx.compute_many(&shape, |at| {
        let lowest = Expr::float(Elem::F32, f32::MIN.into());
        let found = fold(&window.kernel(), &[lowest.clone(), int(0)], |tap, so_far| {
            let source = window.source(&at[1..3], tap);
            let element =
                window.holds(&source).select(at!(x[&at[0], &source[0], &source[1], &at[3]]), &lowest);
            let is_greater = element.above(&so_far[0]);
            let position = Expr::from(&tap[0] * filter[1] + &tap[1]).cast(Elem::I32);
            vec![is_greater.select(&element, &so_far[0]), is_greater.select(position, &so_far[1])]
        });
        vec![activation.apply_fused(found[0].clone()), found[1].cast(Elem::F32) + 0.1f32]
    }))
}

/// Puts each element at the position in its window that [`pool`] gave, among zeros.
fn unpool(cx: &mut Context) -> Results {
    let geometry = Geometry::of(cx)?;
    // MediaPipe applies no activation here.
    let (filter, _) = geometry.filter()?;
    let x = image(cx, 0)?;
    let positions = image(cx, 1)?;
    cx.expect_shape(&positions, x.shape(), "the positions")?;
    let shape = shape![&x.shape()[0], &x.shape()[1] * filter[0], &x.shape()[2] * filter[1], &x.shape()[3]];
    cx.check_limits(Elem::F32, &shape)?;
    let zeros = cx.compute(Elem::F32, &shape, |_| Expr::zero(Elem::F32));
    let write = Write::combining(Elem::F32, x.shape(), |at, _| {
        let position = positions.at(at).cast(Elem::I32).to_index();
        let tap = [&position / filter[1], &position % filter[1]];
        let [row, column] = [0, 1].map(|n| {
            let stride = geometry.strides[n];
            let padding = ((&x.shape()[n + 1] - 1) * (stride - filter[n])).greatest(0) / 2;
            &at[n + 1] * stride - padding + &tap[n]
        });
        let target = shape![&at[0], row, column, &at[3]];
        (position.at_least(0).and(zeros.holds(&target)), target, x.at(at))
    });
    Ok(vec![cx.update(&zeros, vec![write])])
}
