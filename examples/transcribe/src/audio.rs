//! From a WAV file to the windows of samples that Whisper takes.

use anyhow::{Result, ensure};
use hound::{SampleFormat, WavReader};
use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Async, FixedAsync, Resampler, SincInterpolationParameters, WindowFunction};
use std::path::Path;

const SAMPLE_RATE: u32 = 16_000;

/// A pause is looked for in blocks of a tenth of a second.
const PAUSE_SAMPLES: usize = SAMPLE_RATE as usize / 10;

/// The mean of the channels at 16 kHz, between -1 and 1.
pub fn read(path: &Path) -> Result<Vec<f32>> {
    let reader = WavReader::open(path)?;
    let spec = reader.spec();
    let rate = spec.sample_rate;
    ensure!((4_000..=384_000).contains(&rate), "its rate of {rate} Hz is not between 4 and 384 kHz");
    let interleaved: Vec<f32> = match spec.sample_format {
        SampleFormat::Float => reader.into_samples().collect::<Result<_, _>>()?,
        SampleFormat::Int => {
            let full_scale = 2f32.powi(i32::from(spec.bits_per_sample) - 1);
            let scaled = |sample: i32| sample as f32 / full_scale;
            reader.into_samples().map(|sample| sample.map(scaled)).collect::<Result<_, _>>()?
        }
    };
    ensure!(interleaved.iter().all(|sample| sample.is_finite()), "it has samples that are not finite");
    let mean = |frame: &[f32]| frame.iter().sum::<f32>() / frame.len() as f32;
    let mono = Vec::from_iter(interleaved.chunks(spec.channels.into()).map(mean));
    if rate == SAMPLE_RATE || mono.is_empty() {
        return Ok(mono);
    }
    resampled(&mono, rate)
}

fn resampled(samples: &[f32], rate: u32) -> Result<Vec<f32>> {
    let ratio = f64::from(SAMPLE_RATE) / f64::from(rate);
    let filter = SincInterpolationParameters::new(256, WindowFunction::BlackmanHarris2);
    let mut resampler = Async::<f32>::new_sinc(ratio, 1.0, &filter, 1024, 1, FixedAsync::Input)?;
    let input = InterleavedSlice::new(samples, 1, samples.len())?;
    Ok(resampler.process_all(&input, samples.len(), None)?.take_data())
}

/// Cuts a recording into pieces of at most `window` samples. To keep words whole, a piece ends in the quietest block
/// of its window's last quarter.
pub fn pieces(mut samples: &[f32], window: usize) -> Vec<&[f32]> {
    let mut pieces = Vec::new();
    while samples.len() > window {
        let energy = |start: usize| samples[start..start + PAUSE_SAMPLES].iter().map(|x| x * x).sum::<f32>();
        let blocks = (window * 3 / 4..=window.saturating_sub(PAUSE_SAMPLES)).step_by(PAUSE_SAMPLES);
        let quietest = blocks.min_by(|&a, &b| energy(a).total_cmp(&energy(b)));
        let (piece, rest) = samples.split_at(quietest.map_or(window, |start| start + PAUSE_SAMPLES / 2));
        pieces.push(piece);
        samples = rest;
    }
    if !samples.is_empty() {
        pieces.push(samples);
    }
    pieces
}
