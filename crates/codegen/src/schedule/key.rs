//! The key under which a nest's schedule is stored: a hash of its structure, and of nothing that training changes.

use super::search::Search;
use kilnc_ir::{Expr, Printer};
use sha2::{Digest, Sha256};
use std::fmt::{self, Write};
use std::str::FromStr;

const DIGITS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key(u64);

impl Key {
    pub(super) fn of(search: &Search) -> Key {
        let mut text = String::new();
        describe(search, &mut text).expect("a string takes any text");
        let digest = Sha256::digest(text);
        Key(u64::from_be_bytes(*digest.first_chunk().expect("the digest has 32 bytes")))
    }
}

/// All that decides which schedules fit the nest, and what mostly decides their speed.
fn describe(Search { nest, threads, applicable, .. }: &Search, text: &mut String) -> fmt::Result {
    let mut printer = Printer::default();
    writeln!(text, "{} on {threads} threads", printer.axes(&nest.axes))?;
    if let Some(fold) = &nest.fold {
        let term = fold.guard.select(&fold.term, Expr::zero(fold.term.elem()));
        printer.find_shared(vec![term.clone()]);
        writeln!(text, "{:?} over {} of {}", fold.op, printer.axes(&fold.axes), printer.expr(&term))?;
        for load in fold.loads() {
            let (array, at) = load.as_load().expect("a load");
            // An array may hold other tensors too, so its length is left out.
            writeln!(text, "{} {}", array.elem(), at[0].is_within(&array.shape()[0]))?;
        }
    }
    for store in &nest.stores {
        writeln!(text, "{} at {}", store.array.elem(), printer.index(&store.at))?;
    }
    // The numbers in an epilogue come from training, so only its length counts.
    writeln!(
        text,
        "{} operations",
        nest.stored_parts().iter().filter(|part| part.as_const().is_none()).count()
    )?;
    for microkernel in &applicable.microkernels {
        let layouts = microkernel.layouts();
        writeln!(
            text,
            "{} {}",
            microkernel.name(),
            layouts.iter().filter_map(|one| microkernel.fit(one)).count()
        )?;
    }
    Ok(())
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:0DIGITS$x}", self.0)
    }
}

impl FromStr for Key {
    type Err = String;

    fn from_str(text: &str) -> Result<Key, String> {
        let is_key = text.len() == DIGITS && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        match u64::from_str_radix(text, 16) {
            Ok(key) if is_key => Ok(Key(key)),
            _ => Err(format!("expected a kernel's key of {DIGITS} hexadecimal digits, and found '{text}'")),
        }
    }
}
