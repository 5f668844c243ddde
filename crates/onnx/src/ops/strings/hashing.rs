//! MurmurHash3 in its 32-bit form, of strings and of the little-endian bytes of numbers.

use crate::ops::movement::ordering::length_of;
use crate::ops::prelude::*;

pub const OPERATORS: &[Operator] = &[op("MurmurHash3", murmur).domain("com.microsoft")];

fn murmur(cx: &mut Context) -> Result<Outputs> {
    let x = cx.operand(0)?;
    let seed = Expr::int(Elem::U32, cx.int("seed")? & 0xffff_ffff);
    let elem = if cx.int("positive")? == 1 { Elem::U32 } else { Elem::I32 };
    let hashes = match &x {
        Operand::Strings(strings) => cx.compute(elem, strings.shape(), |at| {
            let word = |n: &Index| {
                let bytes = (0..4).map(|k| strings.byte_or_zero(at, &(n * 4 + k)).cast(Elem::U32) << (8 * k));
                bytes.fold(Expr::zero(Elem::U32), |word, byte| word | byte)
            };
            let length = length_of(strings, at);
            let hash =
                fold(&[&length / 4], &[seed], |n, hash| vec![absorbed(&hash[0], word(&n[0]))]).remove(0);
            finished(hash ^ scrambled(word(&(&length / 4))), &length).bitcast(elem)
        }),
        _ => {
            let numbers = x.tensor()?;
            let bytes = x.tensor()?.elem().bytes() as i64;
            cx.map(numbers, |number| {
                let bits = number.bitcast(if bytes == 4 { Elem::U32 } else { Elem::U64 });
                let words = (0..bytes / 4).map(|n| (&bits >> (32 * n)).cast(Elem::U32));
                finished(words.fold(seed, |hash, word| absorbed(&hash, word)), &bytes.into()).bitcast(elem)
            })
        }
    };
    Ok(hashes.into())
}

fn rotated(word: Expr, bits: i32) -> Expr {
    (&word << bits) | (&word >> (32 - bits))
}

fn scrambled(word: Expr) -> Expr {
    rotated(word * 0xcc9e_2d51_i64, 15) * 0x1b87_3593
}

fn absorbed(hash: &Expr, word: Expr) -> Expr {
    rotated(hash ^ scrambled(word), 13) * 5 + 0xe654_6b64_i64
}

fn finished(hash: Expr, length: &Index) -> Expr {
    let folded = |hash: Expr, bits: i32| &hash ^ (&hash >> bits);
    folded(folded(folded(hash ^ length, 16) * 0x85eb_ca6b_i64, 13) * 0xc2b2_ae35_i64, 16)
}
