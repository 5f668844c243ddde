//! Locality-sensitive hashing, on FarmHash's `Fingerprint64`.

use super::bits::bits_of;
use super::prelude::*;

pub const OPERATORS: &[Operator] = &[any_size("LSH_PROJECTION", "", project)];

/// The enumeration `LSHProjectionType`.
const SPARSE: i64 = 1;
const DENSE: i64 = 2;

/// Each seed gives one bit: the sign of a weighted sum, over the input's rows, of the hash of the seed and the row.
fn project(cx: &mut Context) -> Results {
    let kind = cx.options()?.int("type")?;
    ensure!(kind == SPARSE || kind == DENSE, "the kind of projection {kind} is unknown");
    cx.typed(0, &[Elem::F32])?;
    let seeds = cx.ranked(0, 2..=2)?;
    let x = cx.ranked(1, 1..)?;
    let (rows, row_shape) = x.shape().split_first().expect("the input has an axis");
    let weights = cx.optional(2)?;
    if let Some(weights) = &weights {
        cx.typed(2, &[Elem::F32])?;
        cx.expect_shape(weights, &shape![rows], "the input of weights")?;
    }
    let bits = seeds.shape()[1].as_const().filter(|bits| (1..=32).contains(bits));
    let bits = bits.ok_or_else(|| Error::new("each hash function must have from 1 to 32 seeds"))?;
    let row_length =
        Index::product(row_shape).as_const().filter(|&length| length > 0 && x.elem().bits() >= 8);
    let row_length =
        row_length.ok_or_else(|| Error::new("the rows of input 1 must have a fixed number of bytes"))?;
    let width = x.elem().bytes() as i64;
    let length = 4 + row_length * width;

    let keys_shape = shape![seeds.count(), rows, length];
    cx.check_limits(Elem::U8, &keys_shape)?;
    let keys = cx.compute(Elem::U8, &keys_shape, |at| {
        let of_seed = bits_of(&seeds.at_flat(&at[0])) >> (&at[2] * 8);
        let byte = (&at[2] - 4).greatest(0);
        let of_row = bits_of(&x.at_flat(&at[1] * row_length + &byte / width)) >> (&byte % width * 8);
        at[2].below(4).select(of_seed.cast(Elem::U8), of_row.cast(Elem::U8))
    });
    let hashes = cx.compute(Elem::I64, &keys_shape[..2], |at| {
        let key = Key { byte: &|position| at!(keys[&at[0], &at[1], position]), length };
        key.fingerprint().bitcast(Elem::I64)
    });
    let signs = cx.compute(Elem::I32, &keys_shape[..1], |at| {
        let term = |row: &[Index]| {
            let hash = at!(hashes[&at[0], &row[0]]).cast(Elem::F64);
            weights.iter().fold(hash, |hash, weights| hash * weights.at(row).cast(Elem::F64))
        };
        sum(&shape![rows], term).above(0)
    });
    if kind == DENSE {
        return Ok(vec![signs]);
    }
    // The bits of a function follow its own number, so that no two functions share a result.
    Ok(vec![cx.compute(Elem::I32, &seeds.shape()[..1], |at| {
        let number = Expr::from(&at[0]).cast(Elem::I32);
        (0..bits).fold(number, |signature, bit| (signature << 1) | at!(signs[&at[0] * bits + bit]))
    })])
}

/// FarmHash's three primes.
const PRIMES: [u64; 3] = [0xC3A5_C85C_97CB_3127, 0xB492_B66F_BE98_F273, 0x9AE1_6A3B_2F90_404F];

fn word(value: u64) -> Expr {
    Scalar::from(value).into()
}

fn rotated_right(x: Expr, bits: i32) -> Expr {
    (&x >> bits) | (x << (64 - bits))
}

fn folded(x: Expr) -> Expr {
    &x ^ (&x >> 47)
}

fn merged(first: Expr, second: Expr, factor: &Expr) -> Expr {
    folded((folded((first ^ &second) * factor) ^ second) * factor) * factor
}

/// More than four bytes.
struct Key<'a> {
    byte: &'a dyn Fn(Index) -> Expr,
    length: i64,
}

impl Key<'_> {
    fn number(&self, start: impl Into<Index>, bytes: i64) -> Expr {
        let start = start.into();
        (0..bytes).fold(word(0), |number, n| number | ((self.byte)(&start + n).cast(Elem::U64) << (8 * n)))
    }

    fn word_at(&self, start: impl Into<Index>) -> Expr {
        self.number(start, 8)
    }

    fn fingerprint(&self) -> Expr {
        let length = self.length;
        let [_, second_prime, third_prime] = PRIMES.map(word);
        let factor = &third_prime + length * 2;
        let from_end = |bytes: i64| self.word_at(length - bytes);
        // Gives a partial sum of four words, and their hash with a salt.
        let mixed = |[a, b, c, d]: [Expr; 4], salt: &Expr| {
            let partial = rotated_right(&a + &b, 43) + rotated_right(c.clone(), 30) + d;
            let hash = merged(partial.clone(), a + rotated_right(b + salt, 18) + c, &factor);
            (partial, hash)
        };
        match length {
            ..8 => merged((self.number(0, 4) << 3) + length, self.number(length - 4, 4), &factor),
            8..=16 => {
                let head = self.word_at(0) + third_prime;
                let first = rotated_right(from_end(8), 37) * &factor + &head;
                merged(first, (rotated_right(head, 25) + from_end(8)) * &factor, &factor)
            }
            17..=64 => {
                let head = self.word_at(0) * if length <= 32 { &second_prime } else { &third_prime };
                let outer =
                    [head.clone(), self.word_at(8), from_end(8) * &factor, from_end(16) * &third_prime];
                let (partial, hash) = mixed(outer, &third_prime);
                if length <= 32 {
                    return hash;
                }
                let inner = [
                    self.word_at(16) * &factor,
                    self.word_at(24),
                    (partial + from_end(32)) * &factor,
                    (hash + from_end(24)) * &factor,
                ];
                mixed(inner, &head).1
            }
            _ => self.of_blocks(),
        }
    }

    /// Takes 32 bytes into two words of the state.
    fn absorbed(&self, start: Index, a: Expr, b: Expr) -> [Expr; 2] {
        let [first, second, third, fourth] = [0, 8, 16, 24].map(|offset| self.word_at(&start + offset));
        let a = a + first;
        let total = &a + second + third;
        [&total + &fourth, rotated_right(b + &a + fourth, 21) + rotated_right(total, 44) + a]
    }

    /// Takes 64 bytes into a state of seven words.
    fn round(&self, state: &[Expr], start: Index, factor: &Expr, weight: i32) -> Vec<Expr> {
        let [x, y, z, v0, v1, w0, w1] = state else { unreachable!("the state has seven words") };
        let word_at = |offset: i64| self.word_at(&start + offset);
        let next_x = (rotated_right(x + y + v0 + word_at(8), 37) * factor) ^ (w1 * weight);
        let next_y = rotated_right(y + v1 + word_at(48), 42) * factor + v0 * weight + word_at(40);
        let next_z = rotated_right(z + w0, 33) * factor;
        let v = self.absorbed(start.clone(), v1 * factor, &next_x + w0);
        let w = self.absorbed(&start + 32, &next_z + w1, &next_y + word_at(16));
        // The first and the third word change places.
        [next_z, next_y, next_x].into_iter().chain(v).chain(w).collect()
    }

    /// Of more than 64 bytes. The last block ends with the key, and may overlap the one before.
    fn of_blocks(&self) -> Expr {
        const SEED: u64 = 81;
        let [first_prime, second_prime, third_prime] = PRIMES.map(word);
        let y = word(SEED) * &second_prime + 113;
        let z = folded(&y * &third_prime + 113) * &third_prime;
        let initial = [word(SEED) * third_prime + self.word_at(0), y, z, word(0), word(0), word(0), word(0)];
        let mut state = fold(&shape![(self.length - 1) / 64], &initial, |block, state| {
            self.round(state, &block[0] * 64, &second_prime, 1)
        });
        let factor = second_prime + ((&state[2] & 255) << 1);
        state[5] = &state[5] + (self.length - 1) % 64;
        state[3] = &state[3] + &state[5];
        state[5] = &state[5] + &state[3];
        let last = self.round(&state, (self.length - 64).into(), &factor, 9);
        let [x, y, z, v0, v1, w0, w1] = <[Expr; 7]>::try_from(last).expect("the state has seven words");
        merged(merged(v0, w0, &factor) + folded(y) * first_prime + z, merged(v1, w1, &factor) + x, &factor)
    }
}
