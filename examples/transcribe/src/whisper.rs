//! The generated C behind a safe type. Its three entries share the weights and one arena.

use anyhow::{Context, Result, ensure};
use memmap2::{Mmap, MmapMut};
use std::ffi::c_int;
use std::fs::File;
use std::path::Path;

unsafe extern "C" {
    safe static whisper_window_samples: usize;
    safe static whisper_vocabulary: usize;
    safe fn whisper_arena_bytes() -> usize;
    fn whisper_attach_trusted(bytes: *const u8, size: usize) -> bool;
    fn whisper_reset(arena: *mut u8);
    fn whisper_encode_run(arena: *mut u8, audio: *const f32) -> c_int;
    fn whisper_start_run(arena: *mut u8, token: *const i64, logits: *mut f32) -> c_int;
    fn whisper_step_run(arena: *mut u8, token: *const i64, logits: *mut f32) -> c_int;
}

pub struct Whisper {
    arena: MmapMut,
    logits: Vec<f32>,
}

impl Whisper {
    /// Maps the weights for the rest of the program's life.
    pub fn open(path: &Path) -> Result<Whisper> {
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        // SAFETY: build.sh replaces the file, and never writes into it.
        let weights = Box::leak(Box::new(unsafe { Mmap::map(&file)? }));
        // SAFETY: the mapping is aligned to a page, and is never dropped.
        let is_attached = unsafe { whisper_attach_trusted(weights.as_ptr(), weights.len()) };
        ensure!(is_attached, "{} does not belong to this program; run build.sh again", path.display());

        let mut arena = MmapMut::map_anon(whisper_arena_bytes())?;
        // SAFETY: the arena has its stated size.
        unsafe { whisper_reset(arena.as_mut_ptr()) };
        Ok(Whisper { arena, logits: vec![0.0; whisper_vocabulary] })
    }

    /// How many samples the model hears at once.
    pub fn window_samples(&self) -> usize {
        whisper_window_samples
    }

    /// Listens to at most a window of samples. The encoder's result stays in the arena.
    pub fn encode(&mut self, samples: &[f32]) -> Result<()> {
        let mut padded = samples.to_vec();
        padded.resize(whisper_window_samples, 0.0);
        // SAFETY: the buffers have the header's sizes.
        check(unsafe { whisper_encode_run(self.arena.as_mut_ptr(), padded.as_ptr()) })
    }

    /// Starts the caches anew with the first token of a text.
    pub fn start(&mut self, token: u32) -> Result<()> {
        // SAFETY: the buffers have the header's sizes.
        check(unsafe { whisper_start_run(self.arena.as_mut_ptr(), &token.into(), self.logits.as_mut_ptr()) })
    }

    /// Appends a token to the text.
    pub fn step(&mut self, token: u32) -> Result<()> {
        // SAFETY: the buffers have the header's sizes.
        check(unsafe { whisper_step_run(self.arena.as_mut_ptr(), &token.into(), self.logits.as_mut_ptr()) })
    }

    /// The candidate that is likeliest to come next.
    pub fn likeliest(&self, candidates: &[u32]) -> Result<u32> {
        let mut best = None;
        let mut best_logit = f32::NEG_INFINITY;
        for &token in candidates {
            let logit = *self.logits.get(token as usize).context("a token is not in the model's vocabulary")?;
            if logit > best_logit {
                best = Some(token);
                best_logit = logit;
            }
        }
        best.context("the model gave no token a score")
    }
}

fn check(status: c_int) -> Result<()> {
    ensure!(status == 0, "the model gave status {status}, which whisper.h explains");
    Ok(())
}
