//! The key under which a nest's schedule is stored: a hash of its structure, and not of its weights.

use super::nest::Nest;
use kilnc_ir::{Expr, Printer};
use sha2::{Digest, Sha256};
use std::fmt::{self, Write};
use std::str::FromStr;

const DIGITS: usize = 16;
/// Weights past these rule out a dot instruction that would saturate.
const SATURATING_MAGNITUDES: [f64; 2] = [64.0, 127.0];
/// A dot instruction reads fewer elements than this past the end of a run.
const LONGEST_OVERRUN: i64 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key(u64);

impl Key {
    pub(super) fn of(nest: &Nest, threads: usize) -> Key {
        let mut text = String::new();
        describe(nest, threads, &mut text).expect("a string takes any text");
        let digest = Sha256::digest(text);
        Key(u64::from_be_bytes(*digest.first_chunk().expect("the digest has 32 bytes")))
    }
}

/// All that decides which schedules fit the nest, and what mostly decides their speed. It says nothing of the
/// microkernels that there are, so that a new one leaves stored keys as they were.
fn describe(nest: &Nest, threads: usize, text: &mut String) -> fmt::Result {
    let mut printer = Printer::default();
    writeln!(text, "{} on {threads} threads", printer.axes(&nest.axes))?;
    if let Some(fold) = &nest.fold {
        let term = fold.guard.select(&fold.term, Expr::zero(fold.term.elem()));
        printer.find_shared(vec![term.clone()]);
        writeln!(text, "{:?} over {} of {}", fold.op, printer.axes(&fold.axes), printer.expr(&term))?;
        for load in fold.loads() {
            describe_load(&load, text)?;
        }
    }
    for store in &nest.stores {
        writeln!(text, "{} at {}", store.array.elem(), printer.index(&store.at))?;
    }
    // The numbers in an epilogue come from training, so only its length counts.
    let operations = nest.stored_parts().iter().filter(|part| part.as_const().is_none()).count();
    writeln!(text, "{operations} operations")
}

fn describe_load(load: &Expr, text: &mut String) -> fmt::Result {
    let (array, at) = load.as_load().expect("it is a load");
    write!(text, "{} {}", array.elem(), load.constant_position().is_some())?;
    match array.data() {
        Some(weights) if weights.elem().is_int() => {
            let (_, largest) = weights.magnitudes();
            writeln!(text, " {:?}", SATURATING_MAGNITUDES.map(|limit| largest <= limit))
        }
        Some(_) => writeln!(text),
        None => {
            // An array may hold other tensors too, so only the room just after this one counts.
            let room = (0..LONGEST_OVERRUN).take_while(|&more| (&at[0] + more).is_within(&array.shape()[0]));
            writeln!(text, " {}", room.count())
        }
    }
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
