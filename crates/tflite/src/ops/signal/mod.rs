//! TFLite Micro's signal library. Each operator works along the last axis.

mod buffers;
mod fft;
mod filter_bank;
mod spectrum;

use super::custom::custom_op;
use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    custom_op("SignalDelay", "", buffers::delay).remembering(),
    custom_op("SignalEnergy", "", spectrum::energy),
    custom_op("SignalFftAutoScale", "", spectrum::auto_scale),
    custom_op("SignalFilterBank", "", filter_bank::accumulate),
    custom_op("SignalFilterBankLog", "", filter_bank::logarithm),
    custom_op("SignalFilterBankSpectralSubtraction", "", filter_bank::subtract_noise).remembering(),
    custom_op("SignalFilterBankSquareRoot", "", filter_bank::square_root),
    custom_op("SignalFramer", "", buffers::frames).remembering(),
    custom_op("SignalIrfft", "DFT", fft::inverse),
    custom_op("SignalOverlapAdd", "", buffers::overlap_add).remembering(),
    custom_op("SignalPCAN", "", filter_bank::control_gain),
    custom_op("SignalRfft", "DFT", fft::forward),
    custom_op("SignalStacker", "", buffers::stack).remembering(),
    custom_op("SignalWindow", "", spectrum::window),
];

/// What sizes may be.
const SIZES: std::ops::RangeInclusive<i64> = 1..=1 << 24;

/// An input of one of these types, with its leading axes and its last extent.
fn samples(cx: &mut Context, n: usize, elems: &[Elem]) -> Result<(Value, Vec<Index>, Index)> {
    cx.typed(n, elems)?;
    let x = cx.ranked(n, 1..)?.value;
    let (last, leading) = x.shape().split_last().expect("the rank is checked");
    Ok((x.clone(), leading.to_vec(), last.clone()))
}

/// The subscripts with another last one.
fn along(at: &[Index], last: impl Into<Index>) -> Vec<Index> {
    [&at[..at.len() - 1], &[last.into()]].concat()
}
