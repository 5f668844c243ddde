//! How GroupQueryAttention's cache holds keys or values: as they are, in signed bytes, or two to a byte.

use crate::ops::prelude::*;

/// Halves of a byte are stored with this added.
const NIBBLE_OFFSET: i32 = 8;

pub struct CacheFormat {
    /// One, or one for each feature of each head. `None` for a cache of floats.
    scales: Option<Value>,
    is_packed: bool,
    /// Of the new entries, `[batch, heads, length, size]`.
    plain: Value,
}

impl CacheFormat {
    /// `attribute` names the kind of quantisation, and `scales` is an input.
    pub fn of(cx: &mut Context, new: &Value, attribute: &str, scales: usize) -> Result<CacheFormat> {
        let bits = cx.opt_int("kv_cache_bit_width");
        let shape = new.shape();
        let count = match cx.choice(attribute, &["NONE", "PER_TENSOR", "PER_CHANNEL"])? {
            "NONE" => return Ok(CacheFormat { scales: None, is_packed: false, plain: new.clone() }),
            "PER_TENSOR" => 1.into(),
            _ => &shape[1] * &shape[3],
        };
        ensure!(matches!(bits, Some(4 | 8)), "a quantised cache needs a 'kv_cache_bit_width' of 4 or 8");
        let name = cx.input_name(scales);
        let scales = cx.input(scales)?;
        cx.same_extent(&scales.count(), &count, &format!("the elements that {name} has and needs"))?;
        Ok(CacheFormat { scales: Some(scales), is_packed: bits == Some(4), plain: new.clone() })
    }

    fn scale(&self, scales: &Value, at: &[Index]) -> Expr {
        scales.at_flat(if scales.count().is(1) { 0.into() } else { &at[1] * &self.plain.shape()[3] + &at[3] })
    }

    /// The new entries as the cache holds them.
    pub fn encoded(&self, cx: &mut Context) -> Value {
        let (Some(scales), x) = (&self.scales, &self.plain) else { return self.plain.clone() };
        let steps = |at: &[Index]| (x.at(at).cast(Elem::F32) * (1.0 / self.scale(scales, at))).round_even();
        if !self.is_packed {
            return cx.compute(Elem::I8, x.shape(), steps);
        }
        cx.compute(Elem::U8, &[&x.shape()[..3], &[x.shape()[3].div_ceil(2)]].concat(), |at| {
            let nibble = |n: i64| {
                let at = [&at[..3], &[&at[3] * 2 + n]].concat();
                x.holds(&at).select(steps(&at).cast(Elem::I32).clamped(-8, 7) + NIBBLE_OFFSET, 0)
            };
            nibble(0) | (nibble(1) << 4)
        })
    }

    pub fn decoded(&self, cx: &mut Context, cache: &Value) -> Value {
        let Some(scales) = &self.scales else { return cache.clone() };
        cx.compute(self.plain.elem(), &[&cache.shape()[..3], &self.plain.shape()[3..]].concat(), |at| {
            let pair = || cache.at(&[&at[..3], &[&at[3] / 2]].concat()).cast(Elem::I32);
            let steps = if self.is_packed {
                ((pair() >> (&at[3] % 2 * 4)) & 15) - NIBBLE_OFFSET
            } else {
                cache.at(at)
            };
            steps.cast(Elem::F32) * self.scale(scales, at)
        })
    }
}
