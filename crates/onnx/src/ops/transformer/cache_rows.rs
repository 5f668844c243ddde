//! Where the tokens of each sequence lie in GroupQueryAttention's cache. A cache that slides is extended by the new
//! entries like any other, and then cut back to its capacity.

use crate::ops::prelude::*;

pub struct CacheRows {
    /// The number of tokens of each sequence after this call, less one.
    last: Value,
    /// How many of the new entries of each are not padding, where that is given.
    valid: Option<Value>,
    /// For a cache that slides, how many of the oldest entries go when it is full.
    evicted_at_once: Option<Index>,
    batch: Index,
    length: Index,
    /// The rows of the cache that is given.
    cached: Index,
    /// The rows that attention reads.
    pub room: Index,
}

impl CacheRows {
    /// For `length` new entries in each of `batch` sequences, of which none is longer than `total`.
    pub fn new(cx: &mut Context, batch: &Index, length: &Index, total: &Index) -> Result<CacheRows> {
        let last = cx.input(5)?;
        let valid = cx.optional(16)?;
        cx.same_extent(&last.count(), batch, "the batch and seqlens_k")?;
        valid.iter().try_for_each(|valid| cx.expect_shape(valid, &shape![batch], "query_seqlens"))?;
        ensure!(cx.has_input(3) == cx.has_input(4), "past_key and past_value must be given together");
        let cached = if cx.has_input(3) { cx.ranked(3, 4..=4)?.shape()[2].clone() } else { 0.into() };
        let (room, evicted_at_once) = if cx.flag("sliding_window_cache") {
            let window = cx.positive("local_window_size")?;
            cx.check(cached.at_least(window), Status::ShapeMismatch, || {
                "the cache is shorter than the window".into()
            })?;
            (&cached + length, Some((&cached - window + 1).greatest(1)))
        } else {
            (cx.extent_up_to(total.greatest(&cached), &(&cached + length), 1, 2)?, None)
        };
        let rows = CacheRows {
            last,
            valid,
            evicted_at_once,
            batch: batch.clone(),
            length: length.clone(),
            cached,
            room,
        };
        let fits = |at: &[Index]| {
            let row = &at[0];
            let tokens = rows.tokens(&at[0]);
            let is_counted = |valid: &Value| at!(valid[row]).to_index().within(tokens.least(length) + 1);
            (&tokens - 1)
                .within(total)
                .and(rows.start(row).at_most(&rows.cached))
                .and((rows.start(row) + length).at_most(&rows.room))
                .and(Expr::every(rows.valid.iter().map(is_counted)))
        };
        cx.check_all(&shape![batch], fits, Status::IndexOutOfRange, || {
            "seqlens_k does not suit the cache".into()
        })?;
        Ok(rows)
    }

    fn tokens(&self, row: &Index) -> Index {
        self.last.at_flat(row).to_index() + 1
    }

    fn fresh(&self, row: &Index) -> Index {
        self.valid
            .as_ref()
            .map_or(self.length.clone(), |valid| at!(valid[row]).to_index().clamped(0, &self.length))
    }

    /// The tokens of a sequence before this call.
    fn earlier(&self, row: &Index) -> Index {
        (self.tokens(row) - self.fresh(row)).greatest(0)
    }

    /// How many of so many tokens have left the cache.
    fn evicted(&self, tokens: &Index) -> Index {
        self.evicted_at_once
            .iter()
            .fold(0.into(), |_, step| (tokens - &self.cached).greatest(0).div_ceil(step) * step)
    }

    /// The position in its sequence of the token in row 0.
    pub fn origin(&self, row: &Index) -> Index {
        self.evicted(&self.earlier(row))
    }

    /// The row of the first new entry.
    pub fn start(&self, row: &Index) -> Index {
        match self.evicted_at_once {
            Some(_) => (self.earlier(row) - self.origin(row)).clamped(0, &self.cached),
            None => self.earlier(row),
        }
    }

    /// The row after the last token.
    pub fn end(&self, row: &Index) -> Index {
        self.tokens(row) - self.origin(row)
    }

    /// The position in its sequence of a new entry. Padding takes one that is sure to be in the tables.
    pub fn position(&self, row: &Index, step: &Index) -> Index {
        let position = self.earlier(row) + step;
        if self.valid.is_some() { position.least(self.tokens(row) - 1) } else { position }
    }

    /// The rows at the end that some sequence leaves empty.
    pub fn unused(&self, cx: &mut Context) -> Result<Index> {
        let least = |of: &dyn Fn(&Index) -> Index| {
            reduce(BinaryOp::Min, &shape![&self.batch], |at| of(&at[0]).into()).to_index()
        };
        let used = match self.valid {
            Some(_) => least(&|row| self.end(row)),
            None => least(&|row| self.start(row)) + &self.length,
        };
        cx.bounded((&self.room - used).clamped(0, &self.room), &self.room)
    }

    /// The cache in input `n`, with the new entries. It is copied first and whole, which is the form that lets a state
    /// grow in place.
    pub fn extended(&self, cx: &mut Context, n: usize, new: &Value, unused: &Index) -> Result<Value> {
        let past = cx.optional(n)?;
        let name = cx.input_name(n);
        let shape = |extent: &Index| shape![&self.batch, &new.shape()[1], extent, &new.shape()[3]];
        if let Some(past) = &past {
            ensure!(
                past.elem() == new.elem(),
                "{name} has type {}, and must have {}",
                past.elem(),
                new.elem()
            );
            cx.expect_shape(past, &shape(&self.cached), &name)?;
        }
        let copy = past.map(|past| Write::new(&shape(&self.cached), |at| (at.to_vec(), past.at(at))));
        let added = Write::new(&shape(&self.length), |i| {
            (shape![&i[0], &i[1], self.start(&i[0]) + &i[2], &i[3]], new.at(i))
        });
        let cleared = Write::combining(new.elem(), &shape(unused), |i, _| {
            let place = &self.room - unused + &i[2];
            (
                place.at_least(self.start(&i[0]) + self.fresh(&i[0])),
                shape![&i[0], &i[1], place, &i[3]],
                Expr::zero(new.elem()),
            )
        });
        Ok(cx.assemble(new.elem(), &shape(&self.room), copy.into_iter().chain([added, cleared]).collect()))
    }

    /// What the next call gets of an extended cache.
    pub fn kept(&self, cx: &mut Context, cache: Value) -> Value {
        if self.evicted_at_once.is_none() {
            return cache;
        }
        cx.compute(
            cache.elem(),
            &shape![&self.batch, &cache.shape()[1], &self.cached, &cache.shape()[3]],
            |i| {
                let source = shape![
                    &i[0],
                    &i[1],
                    &i[2] + self.evicted(&self.tokens(&i[0])) - self.origin(&i[0]),
                    &i[3]
                ];
                cache.holds(&source).select(cache.at(&source), 0)
            },
        )
    }
}
