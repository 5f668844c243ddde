//! Greedy decoding, by the rules in the model's `generation_config.json`.

use crate::whisper::Whisper;
use anyhow::{Context, Result};
use serde_json::Value;
use std::path::Path;

pub struct Rules {
    start: u32,
    end: u32,
    /// The tokens that name a language. A model for English alone has none.
    languages: Vec<u32>,
    /// What follows the language in the prompt.
    task: Vec<u32>,
    allowed_first: Vec<u32>,
    allowed_later: Vec<u32>,
    /// The most tokens of a prompt and its text together.
    max_length: usize,
}

impl Rules {
    pub fn read(path: &Path) -> Result<Rules> {
        let config: Value = serde_json::from_slice(&std::fs::read(path)?)?;
        let number = |key: &str| token(&config[key]).with_context(|| format!("it has no {key}"));
        let list = |key: &str| Vec::from_iter(config[key].as_array().into_iter().flatten().filter_map(token));

        let mut languages = Vec::new();
        let mut task = Vec::new();
        if config["is_multilingual"] == true {
            let by_name = config["lang_to_id"].as_object().context("it has no lang_to_id")?;
            languages.extend(by_name.values().filter_map(token));
            task.push(token(&config["task_to_id"]["transcribe"]).context("it has no task_to_id")?);
        }
        task.push(number("no_timestamps_token_id")?);

        // The tokens after the end's are no text, but languages, tasks and times.
        let end = number("eos_token_id")?;
        let never = list("suppress_tokens");
        let never_first = list("begin_suppress_tokens");
        let allowed_later = Vec::from_iter((0..=end).filter(|token| !never.contains(token)));
        let mut allowed_first = allowed_later.clone();
        allowed_first.retain(|token| !never_first.contains(token));

        let start = number("decoder_start_token_id")?;
        let max_length = number("max_length")? as usize;
        Ok(Rules { start, end, languages, task, allowed_first, allowed_later, max_length })
    }

    /// The tokens of what is said in one window of samples.
    pub fn transcribe(&self, model: &mut Whisper, samples: &[f32]) -> Result<Vec<u32>> {
        model.encode(samples)?;
        model.start(self.start)?;
        let mut prompt = self.task.clone();
        if !self.languages.is_empty() {
            prompt.insert(0, model.likeliest(&self.languages)?);
        }
        for &token in &prompt {
            model.step(token)?;
        }

        let mut text = Vec::new();
        let mut token = model.likeliest(&self.allowed_first)?;
        while token != self.end && 1 + prompt.len() + text.len() < self.max_length {
            text.push(token);
            model.step(token)?;
            token = model.likeliest(&self.allowed_later)?;
        }
        Ok(text)
    }
}

fn token(value: &Value) -> Option<u32> {
    value.as_u64()?.try_into().ok()
}
