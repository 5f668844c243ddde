//! What convolutions and dense layers share: sums of products with weights, in each precision.

use super::activation::{QUANTIZED, dequantized};
use super::hybrid;
use super::prelude::*;
use crate::blocks::Blocks;
use crate::fixed_point::Channel;
use kilnc_nn::Tap;

pub struct Layer<'a> {
    pub x: Operand<'a>,
    pub weights: Operand<'a>,
    /// The weights' axis that the output's channels follow.
    pub filter_axis: usize,
    pub bias: Option<Operand<'a>>,
    pub activation: Activation,
    pub habits: Habits,
}

/// Where TFLite's kernels differ from one another.
#[derive(Clone, Copy, Default)]
pub struct Habits {
    /// Whether sums of 16-bit inputs have 64 bits.
    pub has_long_sums: bool,
    /// Whether float inputs to quantised weights get a zero point.
    pub is_asymmetric: bool,
    /// Whether the zero point is taken from each element, and not folded into the bias.
    pub centres_input: bool,
    /// Whether a sum is rescaled in double precision, and so rounded only once.
    pub rescales_in_doubles: bool,
}

/// Whether the sums of 16-bit data have 64 bits. The bias decides, and without one the option does.
pub fn asks_for_long_sums(options: &NodeOptions, bias: Option<&Operand>) -> Result<bool> {
    /// In the enumeration `TensorType`.
    const INT32: i64 = 2;
    let stated = options.int("quantized_bias_type")?;
    Ok(bias.map_or(stated != INT32, |bias| bias.elem() == Elem::I64))
}

/// Makes an element of the result of its sum, its batch and its channel.
type Finish = Box<dyn Fn(Expr, &Index, &Index) -> Expr>;

pub struct Arithmetic {
    x: Value,
    weights: Value,
    filter_axis: usize,
    /// Of the sum.
    elem: Elem,
    /// The input's zero point, for each batch or for all.
    zero: Option<Value>,
    centres_input: bool,
    weight_zeros: Vec<i32>,
    numbers: Numbers,
    pub finish: Finish,
}

impl Arithmetic {
    pub fn input(&self, at: &[Index], is_inside: &Expr) -> Expr {
        let x = self.x.at(at);
        match self.zero.as_ref().map(|zero| zero.at_broadcast(&at[..1])) {
            Some(zero) if self.centres_input => is_inside.select(x.cast(self.elem) - zero.cast(self.elem), 0),
            Some(zero) => is_inside.select(x, zero).cast(self.elem),
            None => is_inside.select(x, 0),
        }
    }

    pub fn weight(&self, at: &[Index]) -> Expr {
        // Symmetric weights need less arithmetic, so that they are symmetric is part of the structure.
        let is_symmetric = self.weight_zeros.iter().all(|&zero| zero == 0);
        let numbers = if is_symmetric { Numbers::InCode } else { self.numbers };
        let zero = trained_by_channel(
            numbers,
            self.weights.elem(),
            self.weight_zeros.iter().copied(),
            &at[self.filter_axis],
        );
        self.weights.at(at).cast(self.elem) - zero.cast(self.elem)
    }

    pub fn term(&self, tap: Tap) -> Expr {
        self.input(&tap.input, &tap.is_inside) * self.weight(&tap.weight)
    }

    pub fn elem(&self) -> Elem {
        self.elem
    }
}

impl Layer<'_> {
    /// The greatest extents of the weights, which are open where both operands of a product are computed.
    fn room(&self) -> Vec<usize> {
        self.weights.shape().iter().map(|extent| extent.capacity().range().max.max(1) as usize).collect()
    }

    fn filters(&self) -> usize {
        self.room()[self.filter_axis]
    }

    /// Of one filter, at most.
    fn terms(&self) -> i64 {
        (self.room().iter().product::<usize>() / self.filters()).min(1 << 28) as i64
    }

    /// `output` is `None` for floats.
    pub fn arithmetic(&self, cx: &mut Context, output: Option<Affine>) -> Result<Arithmetic> {
        let x = &self.x;
        let filters = &self.weights.shape()[self.filter_axis];
        ensure!(!self.weights.count().is(0), "the weights are empty");
        self.bias.iter().try_for_each(|bias| {
            cx.same_extent(&bias.count(), filters, "the bias and the filters").map(drop)
        })?;
        let plain = Arithmetic {
            x: x.value.clone(),
            weights: self.weights.value.clone(),
            filter_axis: self.filter_axis,
            elem: Elem::F32,
            zero: None,
            centres_input: true,
            weight_zeros: Vec::new(),
            numbers: cx.flags.numbers,
            finish: Box::new(|sum, _, _| sum),
        };
        let is_narrow = matches!(self.weights.elem(), Elem::I2 | Elem::I4 | Elem::I8 | Elem::U8 | Elem::I16);
        match output {
            Some(output) if QUANTIZED.contains(&x.elem()) && is_narrow => self.quantized(cx, plain, output),
            None if x.elem() == Elem::F32 && self.bias.iter().all(|bias| bias.elem() == Elem::F32) => {
                self.real(cx, plain)
            }
            _ => bail!("TFLite has no kernel for this mix of types"),
        }
    }

    fn real(&self, cx: &mut Context, mut all: Arithmetic) -> Result<Arithmetic> {
        let bias = self.bias.as_ref().map(|bias| bias.value.clone());
        let activation = self.activation;
        let finish = move |sum: Expr, channel: &Index| {
            activation.apply_fused(bias.iter().fold(sum, |sum, bias| sum + bias.at_flat(channel)))
        };
        if let Some(blocks) = &self.weights.declared.blocks {
            return self.in_blocks(cx, blocks, all, finish);
        }
        if !hybrid::WEIGHT_TYPES.contains(&self.weights.elem()) {
            all.weights =
                if self.weights.elem() == Elem::F32 { all.weights } else { dequantized(cx, &self.weights)? };
            return Ok(Arithmetic { finish: Box::new(move |sum, _, channel| finish(sum, channel)), ..all });
        }
        let affines = self.weights.declared.along(self.filter_axis, self.filters())?;
        all.weights = hybrid::signed_weights(cx, &self.weights)?.value;
        let hybrid::Bytes { bytes: x, scale, zero } =
            hybrid::Bytes::new(cx, &self.x, 1, self.habits.is_asymmetric);
        let weight_zeros = affines.iter().map(|own| own.zero).collect();
        let numbers = all.numbers;
        let finish = move |sum: Expr, batch: &Index, channel: &Index| {
            let own = trained_by_channel(numbers, Elem::F32, affines.iter().map(|own| own.scale), channel);
            finish(sum.cast(Elem::F32) * (scale.at_flat(batch) * own), channel)
        };
        Ok(Arithmetic { x, elem: Elem::I32, zero: Some(zero), weight_zeros, finish: Box::new(finish), ..all })
    }

    /// Each row of the input becomes bytes, as in any hybrid layer. The sum is written in floats, and the pass
    /// `integers` finds the integer sum of each block in it.
    fn in_blocks(
        &self,
        cx: &mut Context,
        blocks: &Blocks,
        all: Arithmetic,
        finish: impl Fn(Expr, &Index) -> Expr + 'static,
    ) -> Result<Arithmetic> {
        let Some(codes) = self.weights.data().filter(|codes| codes.shape().len() == 2) else {
            bail!("only the constant weights of a dense layer can have scales in blocks");
        };
        let weights = blocks.dequantized(cx, &self.weights)?;
        let is_asymmetric = self.habits.is_asymmetric || blocks.is_first_version;
        let rows = hybrid::Bytes::new(cx, &self.x, 1, is_asymmetric);
        let x = cx.compute(Elem::F32, self.x.shape(), |at| {
            rows.bytes.at(at).cast(Elem::F32) * rows.scale.at(&at[..1])
        });
        let weight_sums = is_asymmetric.then(|| Value::constant(blocks.row_sums(codes)));
        let finish = move |mut sum: Expr, row: &Index, channel: &Index| {
            if let Some(weight_sums) = &weight_sums {
                let offset = rows.zero.at_flat(row).cast(Elem::F32) * rows.scale.at_flat(row);
                sum = sum - offset * weight_sums.at_flat(channel);
            }
            finish(sum, channel)
        };
        Ok(Arithmetic { x, weights, finish: Box::new(finish), ..all })
    }

    fn quantized(&self, cx: &mut Context, mut all: Arithmetic, output: Affine) -> Result<Arithmetic> {
        let input = self.x.affine()?;
        let affines = self.weights.declared.along(self.filter_axis, self.filters())?;
        let data = cx.evaluate(&self.weights);
        all.weight_zeros = affines.iter().map(|own| own.zero).collect();
        let numbers = all.numbers;
        all.zero = Some(numbers.table(Tensor::scalar(Scalar::from(input.zero).cast(input.elem))));
        let is_symmetric = all.weight_zeros.iter().all(|&zero| zero == 0);
        all.centres_input = self.habits.centres_input || data.is_none() || !is_symmetric || !cx.is_exact;

        let constant_bias = self.bias.as_ref().map(|bias| cx.evaluate(bias));
        let bias_type = self.bias.as_ref().map_or(Elem::I32, |bias| bias.elem());
        ensure!(bias_type.is_signed_int(), "the bias of a quantised layer cannot be {bias_type}");
        let open_bias = match &self.bias {
            Some(bias) if constant_bias == Some(None) => Some(bias.value.clone()),
            _ => None,
        };
        let totals = self.totals(data.as_ref(), &affines);
        // Filters that nothing known tells apart share one entry, so the work follows the size of the file.
        let count = constant_bias.as_ref().and_then(Option::as_ref).map_or(totals.len(), Tensor::len);
        let mut channels = Vec::new();
        let mut reach = 0;
        for n in 0..count {
            let [above, below] = totals[n % totals.len()];
            let product = input.wide_scale() * affines[n % affines.len()].wide_scale();
            let bias = constant_bias
                .as_ref()
                .and_then(Option::as_ref)
                .map_or(0, |bias| bias.integer(n).clamp(-1 << 47, 1 << 47));
            let (low, high) = input.range();
            let slack = if open_bias.is_some() { 1 << 31 } else { 0 };
            let range =
                (above * low + below * high + bias - slack, above * high + below * low + bias + slack);
            let folded = if all.centres_input { 0 } else { i64::from(input.zero) * (above + below) };
            reach = reach.max((above - below) * (high - low));
            channels.push(Channel {
                multiplier: Multiplier::of(product / output.wide_scale())?,
                bias: bias - folded,
                range,
            });
        }

        if numbers.are_replaceable() {
            // Other weights may have greater sums.
            let (low, high) = input.range();
            let by_type = self.totals(None, &affines).into_iter().map(|[above, below]| (above - below) / 2);
            reach = by_type.max().unwrap_or(0).saturating_mul(high - low) + (high - low) * self.terms();
        }

        let is_long = input.elem == Elem::I16 && self.habits.has_long_sums;
        // The range of 16 bits is twice their greatest size.
        all.elem =
            if is_long && reach / 2 + reach / 65535 >= i32::MAX.into() { Elem::I64 } else { Elem::I32 };
        let destination = Destination::new(cx, output, self.activation);
        let is_exact = cx.is_exact;
        let in_doubles = self.habits.rescales_in_doubles;
        let ratio = |weights: &Affine| input.wide_scale() * weights.wide_scale() / output.wide_scale();
        let ratios = Vec::from_iter(affines.iter().map(ratio));
        let finish = move |sum: Expr, _: &Index, channel: &Index| {
            let sum = sum.cast(if is_long { Elem::I64 } else { Elem::I32 });
            let sum = open_bias
                .iter()
                .fold(sum.clone(), |total, bias| total + bias.at_flat(channel).cast(sum.elem()));
            let table = |elem, part: fn(&Channel) -> i64| {
                trained_by_channel(numbers, elem, channels.iter().map(part), channel).cast(sum.elem())
            };
            let steps = if is_long {
                let product = (&sum + table(Elem::I64, |own| own.bias))
                    * table(Elem::I16, |own| own.multiplier.shortened().0);
                let halves = product >> table(Elem::I8, |own| own.multiplier.shortened().1.max(1) - 1);
                destination.stored(((halves + 1) >> 1).cast(Elem::I32))
            } else if is_exact && in_doubles {
                let scale = trained_by_channel(numbers, Elem::F64, ratios.iter().copied(), channel);
                let steps = (&sum + table(Elem::I32, |own| own.bias)).cast(Elem::F64) * scale;
                destination.stored(steps.unary(UnaryOp::RoundAway))
            } else if is_exact {
                destination.requantized(&sum, channel, &channels)
            } else {
                let scale = trained_by_channel(
                    numbers,
                    Elem::F32,
                    channels.iter().map(|own| own.multiplier.real()),
                    channel,
                );
                let steps = (&sum + table(Elem::I32, |own| own.bias)).cast(Elem::F32) * scale;
                destination.stored(steps.round_even())
            };
            steps.cast(output.elem)
        };
        Ok(Arithmetic { finish: Box::new(finish), ..all })
    }

    /// For each filter, the sum of its positive weights and that of its negative ones; or bounds on those, for each scale.
    fn totals(&self, data: Option<&Tensor>, affines: &[Affine]) -> Vec<[i64; 2]> {
        let shape = self.room();
        let filters = self.filters();
        let run = shape[self.filter_axis + 1..].iter().product::<usize>();
        let Some(data) = data else {
            let terms = self.terms();
            return affines.iter().map(|own| [own.range().1 * terms, own.range().0 * terms]).collect();
        };
        let mut totals = vec![[0; 2]; filters];
        for (start, filter) in (0..data.len()).step_by(run).zip((0..filters).cycle()) {
            let zero = i64::from(affines[filter % affines.len()].zero);
            for weight in (start..start + run).map(|position| data.integer(position) - zero) {
                totals[filter][usize::from(weight < 0)] += weight;
            }
        }
        totals
    }
}

/// The quantisation of the node's output, unless it is a float.
pub fn output_affine(cx: &Context) -> Result<Option<Affine>> {
    let output = cx.output(0)?;
    (!output.elem.is_float()).then(|| output.affine()).transpose()
}
