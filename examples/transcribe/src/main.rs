//! Prints what is said in a WAV file. The model's files lie beside the program.

mod audio;
mod decoding;
mod whisper;

use anyhow::{Context, Error, Result, bail};
use std::io::Write;
use std::path::{Path, PathBuf};
use tokenizers::DecodeOptions;

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args_os().skip(1).map(PathBuf::from));
    let [recording] = arguments.as_slice() else {
        bail!("usage: transcribe FILE.wav");
    };
    let samples = audio::read(recording).with_context(|| cannot_read(recording))?;

    let program = std::env::current_exe()?;
    let mut model = whisper::Whisper::open(&program.with_file_name("whisper.bin"))?;
    let path = program.with_file_name("generation_config.json");
    let rules = decoding::Rules::read(&path).with_context(|| cannot_read(&path))?;
    let path = program.with_file_name("tokenizer.json");
    let tokenizer = tokenizers::from_file(&path).map_err(Error::from_boxed).with_context(|| cannot_read(&path))?;

    for piece in audio::pieces(&samples, model.window_samples()) {
        let tokens = rules.transcribe(&mut model, piece)?;
        let text = tokenizer.decode(&tokens, &DecodeOptions::default()).map_err(Error::from_boxed)?;
        writeln!(std::io::stdout(), "{}", text.trim())?;
    }
    Ok(())
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}
