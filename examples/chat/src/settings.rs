//! What `write_settings.py` gathered: how the model lays out a conversation, and what ends a reply.

use anyhow::{Context, Result};
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, context};
use serde_json::Value;
use std::path::Path;

pub struct Turn {
    pub question: String,
    pub reply: String,
}

pub struct Settings {
    templates: Environment<'static>,
    pub end_ids: Vec<u64>,
    pub longest_reply: usize,
}

impl Settings {
    pub fn read(path: &Path) -> Result<Settings> {
        let json: Value = serde_json::from_slice(&std::fs::read(path)?)?;
        let text = |key: &str| json[key].as_str().map(String::from).with_context(|| format!("it has no {key}"));

        // Chat templates are written for these two settings of Jinja.
        let mut templates = Environment::new();
        templates.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        templates.add_template_owned("chat", text("template")?)?;
        templates.add_global("bos_token", text("bos_token")?);
        templates.add_global("eos_token", text("eos_token")?);

        let end_ids = json["end_ids"].as_array().context("it has no end_ids")?;
        let longest_reply = json["longest_reply"].as_u64().context("it has no longest_reply")?;
        Ok(Settings {
            templates,
            end_ids: end_ids.iter().filter_map(Value::as_u64).collect(),
            longest_reply: longest_reply.try_into()?,
        })
    }

    /// The text that the model continues with its reply to `question`.
    pub fn prompt(&self, turns: &[Turn], question: &str) -> Result<String> {
        let mut messages = Vec::new();
        for turn in turns {
            messages.push(context!(role => "user", content => turn.question.as_str()));
            messages.push(context!(role => "assistant", content => turn.reply.as_str()));
        }
        messages.push(context!(role => "user", content => question));
        Ok(self.templates.get_template("chat")?.render(context!(messages, add_generation_prompt => true))?)
    }
}
