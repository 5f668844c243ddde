//! TFLite Micro's signal library. Each operator works along the last axis.

mod buffers;
mod fft;
mod filter_bank;
mod spectrum;

use super::prelude::*;

const fn signal(
    name: &'static str,
    counterpart: &'static str,
    lower: fn(&mut Context) -> Results,
) -> Operator {
    Operator { is_custom: true, ..op(name, counterpart, lower) }
}

pub const OPERATORS: &[Operator] = &[
    signal("SignalDelay", "", buffers::delay).remembering(),
    signal("SignalEnergy", "", spectrum::energy),
    signal("SignalFftAutoScale", "", spectrum::auto_scale),
    signal("SignalFilterBank", "", filter_bank::accumulate),
    signal("SignalFilterBankLog", "", filter_bank::logarithm),
    signal("SignalFilterBankSpectralSubtraction", "", filter_bank::subtract_noise).remembering(),
    signal("SignalFilterBankSquareRoot", "", filter_bank::square_root),
    signal("SignalFramer", "", buffers::frames).remembering(),
    signal("SignalIrfft", "DFT", fft::inverse),
    signal("SignalOverlapAdd", "", buffers::overlap_add).remembering(),
    signal("SignalPCAN", "", filter_bank::control_gain),
    signal("SignalRfft", "DFT", fft::forward),
    signal("SignalStacker", "", buffers::stack).remembering(),
    signal("SignalWindow", "", spectrum::window),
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
