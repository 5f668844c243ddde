//! The generated C behind a safe type, which knows the tokens that its cache holds.

use anyhow::{Context, Result, ensure};
use memmap2::{Mmap, MmapMut};
use std::ffi::c_int;
use std::fs::File;
use std::path::Path;

unsafe extern "C" {
    safe static chat_chunk: usize;
    safe static chat_context: usize;
    safe static chat_vocabulary: usize;
    safe static chat_arena_bytes: usize;
    fn llm_attach_trusted(bytes: *const u8, size: usize) -> bool;
    fn llm_reset(arena: *mut u8);
    fn llm_truncate(arena: *mut u8, length: c_int) -> c_int;
    fn chat_run(
        arena: *mut u8,
        count: c_int,
        total: c_int,
        tokens: *const i64,
        mask: *const i64,
        positions: *const i64,
        logits: *mut f32,
    ) -> c_int;
}

pub struct Llm {
    arena: MmapMut,
    cached: Vec<u32>,
    /// Under `--last` this is one row, however many tokens a call takes.
    logits: Vec<f32>,
}

impl Llm {
    /// Maps the weights for the rest of the program's life.
    pub fn open(path: &Path) -> Result<Llm> {
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        // SAFETY: build.sh replaces the file, and never writes into it.
        let weights = Box::leak(Box::new(unsafe { Mmap::map(&file)? }));
        // SAFETY: the mapping is aligned to a page, and is never dropped.
        let is_attached = unsafe { llm_attach_trusted(weights.as_ptr(), weights.len()) };
        ensure!(is_attached, "{} does not belong to this program; run build.sh again", path.display());

        let mut arena = MmapMut::map_anon(chat_arena_bytes)?;
        // SAFETY: the arena has its stated size.
        unsafe { llm_reset(arena.as_mut_ptr()) };
        Ok(Llm { arena, cached: Vec::new(), logits: vec![0.0; chat_vocabulary] })
    }

    /// How many tokens the cache has room for.
    pub fn context(&self) -> usize {
        chat_context
    }

    /// The likeliest token after `text`. The cache keeps the start that it shares with the text, and is cut back to
    /// that, so a turn that was taken back costs nothing.
    pub fn next_token(&mut self, text: &[u32]) -> Result<u32> {
        // The last token always runs, as that gives the logits.
        let (_, earlier) = text.split_last().context("the prompt has no tokens")?;
        let shared = self.cached.iter().zip(earlier).take_while(|(old, new)| old == new).count();
        // SAFETY: the arena has its stated size.
        check(unsafe { llm_truncate(self.arena.as_mut_ptr(), shared.try_into()?) })?;
        self.cached.truncate(shared);
        for chunk in text[shared..].chunks(chat_chunk) {
            self.append(chunk)?;
        }

        let mut best = 0;
        for (token, &logit) in self.logits.iter().enumerate() {
            if logit > self.logits[best] {
                best = token;
            }
        }
        Ok(best.try_into()?)
    }

    fn append(&mut self, chunk: &[u32]) -> Result<()> {
        let total = self.cached.len() + chunk.len();
        let tokens = Vec::from_iter(chunk.iter().map(|&token| i64::from(token)));
        let mask = vec![1; total];
        let positions = Vec::from_iter(self.cached.len() as i64..total as i64);
        // SAFETY: the buffers have the sizes that the dimensions state.
        check(unsafe {
            chat_run(
                self.arena.as_mut_ptr(),
                chunk.len().try_into()?,
                total.try_into()?,
                tokens.as_ptr(),
                mask.as_ptr(),
                positions.as_ptr(),
                self.logits.as_mut_ptr(),
            )
        })?;
        self.cached.extend(chunk);
        Ok(())
    }
}

fn check(status: c_int) -> Result<()> {
    ensure!(status == 0, "the model gave status {status}, which llm.h explains");
    Ok(())
}
