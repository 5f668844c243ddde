//! TfIdfVectorizer: counts the n-grams of a pool by walking a trie of them from each token.

use super::text::string_vector;
use crate::data::Data;
use crate::ops::movement::ordering::{KeyTable, trusted};
use crate::ops::prelude::*;
use kilnc_ir::{KernelBuilder, MAX_EXTENT};
use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;

pub const OPERATORS: &[Operator] = &[op("TfIdfVectorizer", vectorize)];

/// Each item's last place in the pool, which is what [`KeyTable`] finds for it.
fn token_numbers<T: Hash + Eq>(pool: &[T]) -> Vec<i64> {
    let places: HashMap<&T, i64> = pool.iter().zip(0..).collect();
    pool.iter().map(|token| places[token]).collect()
}

struct Trie {
    /// The keys are `node * tokens + token`. The edge at place `n` leads to node `n + 1`; the root is node 0.
    edges: KeyTable,
    /// For each edge, the output that counts the n-gram which ends with it, or -1.
    columns: Value,
}

fn trie(cx: &Context, tokens: &[i64], columns: &[i64]) -> Result<Trie> {
    let starts = cx.ints("ngram_counts")?;
    let lengths = cx.positive("min_gram_length")?..=cx.positive("max_gram_length")?;
    ensure!(!lengths.is_empty(), "min_gram_length is greater than max_gram_length");
    let mut places = BTreeMap::new();
    let mut keys = Vec::new();
    let mut ends = Vec::new();
    let mut columns = columns.iter();
    for (position, &start) in starts.iter().enumerate() {
        let length = position + 1;
        let end = starts.get(position + 1).copied().unwrap_or(tokens.len() as i64);
        let Some(grams) = tokens.get(start as usize..end as usize).filter(|grams| grams.len() % length == 0)
        else {
            bail!("ngram_counts does not divide the pool into {length}-grams");
        };
        for gram in grams.chunks(length) {
            let Some(&column) = columns.next() else { bail!("ngram_indexes is shorter than the pool") };
            if lengths.contains(&(length as i64)) {
                let node = gram.iter().fold(0, |node, token| {
                    let key = node as i64 * tokens.len() as i64 + token;
                    *places.entry(key).or_insert_with(|| {
                        keys.push(key);
                        ends.push(-1);
                        keys.len()
                    })
                });
                ends[node - 1] = column;
            }
        }
    }
    let edges = KeyTable::new(&Data::Tensor(Tensor::vector(Elem::I64, keys)))?;
    Ok(Trie { edges, columns: Value::constant(Tensor::vector(Elem::I32, ends)) })
}

fn vectorize(cx: &mut Context) -> Result<Outputs> {
    // The input's type picks one.
    cx.ignore(&["pool_int64s", "pool_strings"]);
    let (x, pool, tokens) = match cx.operand(0)? {
        Operand::Tensor(x) => {
            let pool = cx.ints("pool_int64s")?;
            let tokens = token_numbers(&pool);
            (
                cx.map(&x, |token| token.cast(Elem::I64)).into(),
                Data::Tensor(Tensor::vector(Elem::I64, pool)),
                tokens,
            )
        }
        strings => {
            let pool = cx.strings("pool_strings")?;
            (strings, string_vector(pool.clone()), token_numbers(&pool))
        }
    };
    let x = KeyTable::new(&pool)?.places_of(cx, &x)?;
    ensure_shapes!(x.rank() <= 2, "the input has shape {}, and must have [C] or [N, C]", list(x.shape()));
    let x = if x.rank() == 0 { cx.reshape(&x, &shape![1]) } else { x };
    let (count, rows) = x.shape().split_last().expect("the rank is at least 1");
    let columns = cx.ints("ngram_indexes")?;
    let skips = cx.int("max_skip_count")?;
    ensure!(
        columns.iter().all(|column| (0..MAX_EXTENT).contains(column)),
        "an element of ngram_indexes is out of range"
    );
    ensure!(skips >= 0, "max_skip_count is negative");
    let width = columns.iter().max().map_or(0, |last| last + 1);
    let Trie { edges, columns } = trie(cx, &tokens, &columns)?;

    let counts = cx.kernel(|kernel| {
        let counts = kernel.output(Elem::F32, &[rows, &shape![width]].concat());
        let domain = [rows, &shape![count.least(skips.min(MAX_EXTENT) + 1), count]].concat();
        kernel.repeat_over(&domain, |kernel, at| {
            let row = &at[..rows.len()];
            let skip = &at[rows.len()];
            let start = &at[rows.len() + 1];
            let node = kernel.local(Expr::zero(Elem::I64));
            let cursor = kernel.local(start);
            kernel.repeat_while(cursor.get().below(count), |kernel| {
                let token = kernel.keep(x.at(&[row, &[trusted(cursor.get())]].concat()).cast(Elem::I64));
                kernel.when(token.below(0), KernelBuilder::leave_loop);
                let edge = kernel.keep(edges.place_of(&(node.get() * tokens.len() as i64 + token)));
                kernel.when(edge.below(0), KernelBuilder::leave_loop);
                let column = kernel.keep(at!(columns[trusted(edge.clone())]));
                // A single token is the same under every skip, and counts once.
                kernel.when(column.at_least(0).and(node.get().above(0).or(skip.equals(0))), |kernel| {
                    let slot = [row, &[trusted(column)]].concat();
                    kernel.store(&counts, &slot, counts.at(&slot) + 1);
                });
                kernel.set(&node, edge + 1);
                kernel.set(&cursor, cursor.get() + (skip + 1));
            });
        });
        counts
    });
    let mode = cx.choice("mode", &["TF", "IDF", "TFIDF"])?;
    let weights = weights_by_output(cx, width, mode)?;
    let weighted = cx.compute(Elem::F32, counts.shape(), |at| {
        let count = if mode == "IDF" { counts.at(at).least(1) } else { counts.at(at) };
        weights.iter().fold(count, |count, weights| count * weights.at(&at[rows.len()..]))
    });
    Ok(weighted.into())
}

/// The attribute lists the weights in the pool's order.
fn weights_by_output(cx: &Context, width: i64, mode: &str) -> Result<Option<Value>> {
    let Some(weights) = cx.opt_floats("weights").filter(|weights| !weights.is_empty() && mode != "TF") else {
        return Ok(None);
    };
    let columns = cx.ints("ngram_indexes")?;
    ensure!(
        weights.len() == columns.len(),
        "there are {} weights for {} n-grams",
        weights.len(),
        columns.len()
    );
    if width as u64 * 4 > crate::limits::DENSIFIED_BYTES {
        return Err(Error::new(format!("a table of {width} weights is too large"))
            .remedy("number the n-grams without gaps"));
    }
    let mut by_output = vec![1.0; width as usize];
    for (column, weight) in columns.into_iter().zip(weights) {
        by_output[column as usize] = weight;
    }
    Ok(Some(Value::constant(Tensor::vector(Elem::F32, by_output))))
}
