//! A chat in the terminal. The model's files lie beside the program.

mod llm;
mod settings;

use anyhow::{Context, Error, Result, ensure};
use llm::Llm;
use settings::{Settings, Turn};
use std::io::{self, Write};
use std::path::Path;
use tokenizers::{DecodeOptions, EncodeOptions, Tokenizer};

const HELP: &str = "/undo takes back a turn, /new starts again, and Ctrl-D ends.";

struct Chat {
    model: Llm,
    settings: Settings,
    tokenizer: Tokenizer,
    turns: Vec<Turn>,
}

fn main() -> Result<()> {
    ensure!(std::env::args_os().len() == 1, "chat takes no arguments; it reads a message from each line");
    let mut chat = Chat::open()?;
    eprint!("{HELP}\n> ");
    for line in io::stdin().lines() {
        match line?.trim() {
            "" => {}
            "/new" => chat.turns.clear(),
            "/undo" => match chat.turns.pop() {
                Some(turn) => eprintln!("Took back: {}", turn.question),
                None => eprintln!("There is no turn to take back."),
            },
            question => chat.answer(question)?,
        }
        eprint!("> ");
    }
    eprintln!();
    Ok(())
}

impl Chat {
    fn open() -> Result<Chat> {
        let program = std::env::current_exe()?;
        let model = Llm::open(&program.with_file_name("llm.bin"))?;
        let path = program.with_file_name("settings.json");
        let settings = Settings::read(&path).with_context(|| cannot_read(&path))?;
        let path = program.with_file_name("tokenizer.json");
        let tokenizer = tokenizers::from_file(&path).map_err(Error::from_boxed).with_context(|| cannot_read(&path))?;
        Ok(Chat { model, settings, tokenizer, turns: Vec::new() })
    }

    /// Prints the reply as it is made, and adds the turn.
    fn answer(&mut self, question: &str) -> Result<()> {
        let prompt = self.settings.prompt(&self.turns, question)?;
        let encoded = self.tokenizer.encode(prompt.as_str(), &EncodeOptions::no_specials()).wait();
        let mut text = encoded.map_err(Error::from_boxed)?[0].ids().to_vec();
        let context = self.model.context();
        if text.len() >= context {
            eprintln!("That does not fit in the context of {context} tokens. {HELP}");
            return Ok(());
        }

        let limit = context.min(text.len() + self.settings.longest_reply);
        let mut stream = self.tokenizer.decode_stream(Vec::new(), DecodeOptions::default());
        let mut reply = String::new();
        let mut output = io::stdout();
        while text.len() < limit {
            let token = self.model.next_token(&text)?;
            if self.settings.end_ids.contains(&token.into()) {
                break;
            }
            text.push(token);
            // A token may end in the middle of a character, and then gives no text yet.
            if let Some(piece) = stream.step(&[token]).map_err(Error::from_boxed)? {
                write!(output, "{piece}")?;
                output.flush()?;
                reply += &piece;
            }
        }
        writeln!(output)?;
        if text.len() == limit {
            eprintln!("The reply was cut short.");
        }
        self.turns.push(Turn { question: question.to_owned(), reply });
        Ok(())
    }
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}
