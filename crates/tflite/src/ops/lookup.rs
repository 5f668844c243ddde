//! Rows of a table that are found by their keys, or that a sparse tensor names.

use super::prelude::*;

pub const OPERATORS: &[Operator] =
    &[any_size("EMBEDDING_LOOKUP_SPARSE", "", look_up), any_size("HASHTABLE_LOOKUP", "", search_table)];

/// The enumeration `CombinerType`.
const SUM: i64 = 0;
const MEAN: i64 = 1;
const ROOT_OF_SQUARES: i64 = 2;

/// Each entry has a row, a place in the sparse tensor and a weight. Those whose places differ only on the last axis
/// are a bag, which gives one result.
fn look_up(cx: &mut Context) -> Results {
    let combiner = cx.options()?.int("combiner")?;
    ensure!([SUM, MEAN, ROOT_OF_SQUARES].contains(&combiner), "the combiner {combiner} is unknown");
    let rows = cx.typed(0, &[Elem::I32])?;
    let places = cx.typed(1, &[Elem::I32])?;
    let weights = cx.typed(3, &[Elem::F32])?;
    cx.typed(4, &[Elem::F32])?;
    let table = cx.ranked(4, 2..)?;
    let entries = cx.ranked(0, 1..=1)?.count();
    let rank = cx.input(2)?.count().as_usize().filter(|rank| (1..=kilnc_nn::limits::RANK).contains(rank));
    let rank = rank.ok_or_else(|| Error::new("input 2 must hold a shape of a fixed rank"))?;
    cx.expect_shape(&places, &shape![&entries, rank], "the input of places")?;
    cx.expect_shape(&weights, &shape![&entries], "the input of weights")?;
    let mut bags = Vec::new();
    for (axis, extent) in cx.indices(2, rank)?.into_iter().take(rank - 1).enumerate() {
        bags.push(cx.extent(extent, 0, axis)?);
    }
    let (row_count, row_shape) = table.shape().split_first().expect("the table has two axes or more");
    let shape = [&bags, row_shape].concat();
    cx.check_limits(Elem::F32, &shape)?;

    let row = |entry: &Index| at!(rows[entry]).to_index();
    let bag = |entry: &Index| Vec::from_iter((0..bags.len()).map(|axis| at!(places[entry, axis]).to_index()));
    let is_valid = |entry: &Index| {
        let in_bags = bag(entry).into_iter().zip(&bags).map(|(at, extent)| at.within(extent));
        Expr::every(in_bags).and(row(entry).within(row_count))
    };
    cx.check_all(
        &shape![&entries],
        |at| is_valid(&at[0]),
        Status::IndexOutOfRange,
        || "a row or a place is out of range".into(),
    )?;
    // Adds a term for each entry, and each point of `inner`, to the entry's bag.
    let mut totals = |inner: &[Index], term: &dyn Fn(&Index, &[Index]) -> Expr| {
        let zeros = cx.compute(Elem::F32, &[&bags, inner].concat(), |_| Expr::zero(Elem::F32));
        let write = Write::combining(Elem::F32, &[&shape![&entries], inner].concat(), |at, total| {
            (is_valid(&at[0]), [&bag(&at[0]), &at[1..]].concat(), total + term(&at[0], &at[1..]))
        });
        cx.update(&zeros, vec![write])
    };
    let sums = totals(row_shape, &|entry, at| {
        table.at(&[&[row(entry).clamped(0, row_count - 1)], at].concat()) * at!(weights[entry])
    });
    if combiner == SUM {
        return Ok(vec![sums]);
    }
    let members = totals(&[], &|_, _| Expr::float(Elem::F32, 1.0));
    let divisors = totals(&[], &|entry, _| match combiner {
        MEAN => at!(weights[entry]),
        _ => at!(weights[entry]) * at!(weights[entry]),
    });
    Ok(vec![cx.compute(Elem::F32, &shape, |at| {
        let bag = &at[..bags.len()];
        let divisor = if combiner == MEAN { divisors.at(bag) } else { divisors.at(bag).sqrt() };
        members.at(bag).above(0).select(sums.at(at) / divisor, 0)
    })])
}

/// Gives the row of values for each key that is sought, or zeros, and whether it was found. The keys are in order.
fn search_table(cx: &mut Context) -> Results {
    let sought = cx.typed(0, &[Elem::I32])?;
    let keys = cx.typed(1, &[Elem::I32])?;
    let values = cx.ranked(2, 1..)?;
    cx.ranked(0, 1..=1)?;
    let count = &values.shape()[0];
    cx.expect_shape(&keys, &shape![count], "the input of keys")?;
    let steps = i64::from(i64::BITS - count.range().max.leading_zeros());
    // The number of keys that are less than the one sought.
    let rows = cx.map(&sought, |key| {
        let halving = fold(&shape![steps], &[Expr::zero(Elem::I64)], |step, passed| {
            let probe = &passed[0] + (Expr::int(Elem::I64, 1) << (Index::from(steps - 1) - &step[0]));
            let last = [probe.to_index() - 1];
            vec![keys.holds(&last).select(keys.at(&last).below(&key), false).select(&probe, &passed[0])]
        });
        halving[0].clone()
    });
    let row = |n: &Index| at!(rows[n]).to_index();
    let is_found = |n: &Index| row(n).within(count).select(at!(keys[row(n)]).equals(at!(sought[n])), false);
    let hits = cx.compute(Elem::U8, sought.shape(), |at| is_found(&at[0]));
    let shape = [sought.shape(), &values.shape()[1..]].concat();
    cx.check_limits(values.elem(), &shape)?;
    let found = cx.compute(values.elem(), &shape, |at| {
        let source = [&[row(&at[0])], &at[1..]].concat();
        hits.at(&at[..1]).above(0).and(values.holds(&source)).select(values.at(&source), 0)
    });
    Ok(vec![found, hits])
}
