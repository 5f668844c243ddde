//! A WAV file as the frames of an input. A library decodes it to values between -1 and 1.

use crate::reading::{self, Parameter, Reading, counted};
use crate::windows::{Frames, Item, Origin, Placement, Target, Windows};
use kilnc_ir::{Elem, Error, Quantization, Result, Scalar};
use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;
use symphonia::core::codecs::audio::AudioDecoder;
use symphonia::core::errors::Error as Fault;
use symphonia::core::formats::FormatReader;
use symphonia::core::io::MediaSourceStream;
use symphonia::default::codecs::PcmDecoder;
use symphonia::default::formats::WavReader;

/// Full scale, in the units of 16-bit PCM.
const PCM_SCALE: f64 = 32768.0;
/// An input with steps wider than this cannot be meant for values between -1 and 1.
const WIDEST_STEP: f32 = 1.0 / 16.0;

fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::new(format!("this is no WAV file that kilnc reads: {cause}"))
        .remedy("save it as PCM, as `ffmpeg -i FILE -c:a pcm_s16le new.wav` does")
}

struct Decoder {
    reader: WavReader<'static>,
    codec: PcmDecoder,
    channels: usize,
    rate: u32,
    sample_bytes: Option<usize>,
    /// A program that writes to a pipe cannot state it.
    stated_length: Option<u64>,
    /// The interleaved samples of the latest packet.
    samples: Vec<f64>,
}

impl Decoder {
    fn open(path: &Path) -> Result<Decoder> {
        let file = File::open(path).map_err(|cause| Error::io("read", path, cause))?;
        let stream = MediaSourceStream::new(Box::new(file), Default::default());
        let reader = WavReader::try_new(stream, Default::default()).map_err(unreadable)?;
        let track = reader.tracks().first();
        let format = track.and_then(|track| track.codec_params.as_ref()?.audio());
        let format = format.ok_or_else(|| unreadable("it has no sound"))?;
        Ok(Decoder {
            codec: PcmDecoder::try_new(format, &Default::default()).map_err(unreadable)?,
            channels: format.channels.as_ref().map_or(1, |channels| channels.count()).max(1),
            rate: format.sample_rate.unwrap_or(0),
            sample_bytes: format.bits_per_sample.map(|bits| bits.div_ceil(8).max(1) as usize),
            stated_length: track.and_then(|track| track.num_frames),
            samples: Vec::new(),
            reader,
        })
    }

    /// False at the end.
    fn advance(&mut self) -> Result<bool> {
        let packet = match self.reader.next_packet() {
            Ok(Some(packet)) => packet,
            Ok(None) => return Ok(false),
            Err(Fault::IoError(cause)) if cause.kind() == ErrorKind::UnexpectedEof => return Ok(false),
            Err(cause) => return Err(unreadable(cause)),
        };
        self.codec.decode(&packet).map_err(unreadable)?.copy_to_vec_interleaved(&mut self.samples);
        // The library miscounts 32 channels or more. No sample is padded to more than twice its size.
        let is_too_long = |bytes: usize| packet.data.len() / bytes > 2 * self.samples.len();
        if !self.samples.is_empty() && self.sample_bytes.is_some_and(is_too_long) {
            return Err(unreadable("its channels do not fill its frames"));
        }
        Ok(!self.samples.is_empty())
    }

    /// The frames that are really there.
    fn length(mut self) -> Result<usize> {
        let mut length = 0;
        while self.advance()? {
            length += self.samples.len() / self.channels;
        }
        match self.stated_length {
            Some(stated) if stated > length as u64 => {
                Err(Error::new(format!("the file is cut short: it has {length} of its {stated} frames"))
                    .remedy("copy it again, or mend it with `ffmpeg -i FILE new.wav`"))
            }
            _ if length == 0 => Err(Error::new("the recording is empty")),
            _ => Ok(length),
        }
    }
}

/// How a value between -1 and 1 becomes an element.
#[derive(Clone, Copy)]
enum Scaling {
    Float { factor: f64 },
    FullRange,
    Quantized(Quantization),
}

impl Scaling {
    fn new(input: &Parameter, elem: Elem, are_stored: Option<bool>) -> Result<Scaling> {
        match (input.quantization, are_stored) {
            (_, Some(true)) if elem.is_float() => Ok(Scaling::Float { factor: PCM_SCALE }),
            _ if elem.is_float() => Ok(Scaling::Float { factor: 1.0 }),
            (Some(steps), None) if steps.scale > WIDEST_STEP => Err(Error::new(format!(
                "the input {} has steps of {}, too wide for sound between -1 and 1",
                input.title(),
                steps.scale
            ))
            .remedy("if it takes PCM, give --values stored; if it takes features of the sound, compute those first")),
            (Some(steps), None | Some(false)) => Ok(Scaling::Quantized(steps)),
            _ if (8..=32).contains(&elem.bits()) && elem.is_int() => Ok(Scaling::FullRange),
            _ => Err(Error::new(format!("the input {} has no type for sound", input.title()))),
        }
    }

    fn apply(self, value: f64, elem: Elem) -> Scalar {
        match self {
            Scaling::Float { factor } => Scalar::from_float(elem, value * factor),
            Scaling::Quantized(steps) => reading::quantized(value, steps, elem),
            Scaling::FullRange => {
                let half = 2f64.powi(elem.bits() as i32 - 1);
                let silence = if elem.is_signed_int() { 0.0 } else { half };
                Scalar::from_float(elem, (value * half).round() + silence)
            }
        }
    }

    fn note(self, input: &Parameter, elem: Elem) -> String {
        match self {
            Scaling::Float { factor } => format!("full scale is {} .. {factor}", -factor),
            Scaling::FullRange => format!("full scale is the range of {elem}"),
            Scaling::Quantized(steps) => reading::quantization_note(input.name(), steps, elem),
        }
    }
}

struct Sound {
    decoder: Decoder,
    /// Where the next frame starts among the decoder's samples.
    next: usize,
    channels: Vec<usize>,
    is_mixed: bool,
    scaling: Scaling,
    elem: Elem,
}

impl Frames for Sound {
    fn read(&mut self, items: &mut Vec<Item>) -> Result<()> {
        if self.next >= self.decoder.samples.len() {
            self.next = 0;
            if !self.decoder.advance()? {
                return Err(Error::new("the file changed while it was read"));
            }
        }
        let values = self.channels.iter().map(|channel| self.decoder.samples[self.next + channel]);
        let item = |value| Item::Number(self.scaling.apply(value, self.elem));
        if self.is_mixed {
            items.push(item(values.sum::<f64>() / self.channels.len() as f64));
        } else {
            items.extend(values.map(item));
        }
        self.next += self.decoder.channels;
        Ok(())
    }
}

pub fn sample_rate(path: &Path) -> Result<u32> {
    Ok(Decoder::open(path).map_err(|error| error.at(path.display()))?.rate)
}

pub fn open(path: &Path, input: &Parameter, reading: &Reading) -> Result<Windows> {
    let length = Decoder::open(path)?.length()?;
    let decoder = Decoder::open(path)?;
    let channels = chosen_channels(decoder.channels, &reading.channels)?;
    let placement =
        Placement::of_channels(input, channels.len()).or_else(|| Placement::of_channels(input, 1));
    let (Some(placement), Ok(elem)) = (placement, input.data_type()?.elem()) else {
        return Err(Error::new(format!(
            "the input {} does not take sound of {}",
            input.title(),
            counted(channels.len(), "channel")
        ))
        .remedy(
            "if it takes features of the sound, such as a spectrogram, compute those and save them as .npy",
        ));
    };
    let is_mixed = placement.width < channels.len();
    let scaling = Scaling::new(input, elem, reading.values_are_stored)?;
    let mut notes = vec![format!("{} at {} Hz, not resampled", counted(length, "frame"), decoder.rate)];
    if is_mixed {
        notes.push(format!("{} channels are averaged; --channels chooses among them", channels.len()));
    }
    notes.push(scaling.note(input, elem));

    let target = Target { zero: scaling.apply(0.0, elem), ..Target::new(input, placement)? };
    let sound = Sound { decoder, next: 0, channels, is_mixed, scaling, elem };
    let mut windows = Windows::new(Box::new(sound), length, Origin::Sound, vec![target], reading.hop)?;
    windows.notes.splice(..0, notes);
    Ok(windows)
}

/// Counted from 0, where the user counts from 1.
fn chosen_channels(count: usize, wanted: &[usize]) -> Result<Vec<usize>> {
    if let Some(channel) = wanted.iter().find(|channel| !(1..=count).contains(channel)) {
        return Err(Error::new(format!(
            "it has {}, and none is number {channel}",
            counted(count, "channel")
        ))
        .remedy("--channels counts from 1"));
    }
    Ok(if wanted.is_empty() {
        (0..count).collect()
    } else {
        wanted.iter().map(|channel| channel - 1).collect()
    })
}
