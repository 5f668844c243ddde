//! Decision trees as tables, and the kernel that walks them.

use super::vector;
use crate::ops::movement::ordering::trusted;
use crate::ops::prelude::*;

#[derive(Clone, Copy)]
pub(super) enum Link {
    Split(usize),
    Leaf(usize),
}

/// The outcomes of comparing a feature with a threshold for which a split takes its true branch, as bits.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Test(u8);

impl Test {
    const BELOW: u8 = 1;
    const EQUAL: u8 = 2;
    const ABOVE: u8 = 4;
    const MISSING: u8 = 8;

    /// ONNX's modes, in the order in which TreeEnsemble numbers them.
    pub const MODES: [(&str, Test); 6] = [
        ("BRANCH_LEQ", Test(Test::BELOW | Test::EQUAL)),
        ("BRANCH_LT", Test(Test::BELOW)),
        ("BRANCH_GTE", Test(Test::ABOVE | Test::EQUAL)),
        ("BRANCH_GT", Test(Test::ABOVE)),
        ("BRANCH_EQ", Test::EQUALS),
        ("BRANCH_NEQ", Test(Test::BELOW | Test::ABOVE | Test::MISSING)),
    ];
    pub const EQUALS: Test = Test(Test::EQUAL);

    pub fn or_missing(self, tracks_true: bool) -> Test {
        Test(self.0 | if tracks_true { Test::MISSING } else { 0 })
    }

    /// One comparison, where there is one that says the same.
    fn as_comparison(self, value: &Expr, threshold: &Expr) -> Option<Expr> {
        Some(match (self.0 & !Test::MISSING, self.0 & Test::MISSING != 0) {
            (Test::BELOW, false) => value.below(threshold),
            (Test::BELOW, true) => !value.at_least(threshold),
            (bits, false) if bits == Test::BELOW | Test::EQUAL => value.at_most(threshold),
            (bits, true) if bits == Test::BELOW | Test::EQUAL => !value.above(threshold),
            _ => return None,
        })
    }
}

pub(super) struct Split {
    pub feature: i64,
    pub threshold: f64,
    pub test: Test,
    /// Where the false and the true outcome lead.
    pub next: [Link; 2],
}

#[derive(Default)]
pub(super) struct Forest {
    pub roots: Vec<Link>,
    pub splits: Vec<Split>,
    /// The targets that each leaf contributes to, with the weights.
    pub leaves: Vec<Vec<(i64, f64)>>,
}

/// Integers by position: a formula where they follow one, else a table of the narrowest type that holds them.
fn sequence(values: Vec<i64>) -> Box<dyn Fn(&Index) -> Index> {
    let first = values.first().copied().unwrap_or(0);
    let step = values.get(1).map_or(0, |second| second - values[0]);
    let rising = values.iter().zip(0..).take_while(|&(&value, n)| value == first + step * n).count();
    if values.iter().enumerate().all(|(n, &value)| value == values[n % rising]) {
        let repeats = rising < values.len();
        return Box::new(move |at| (if repeats { at % rising } else { at.clone() }) * step + first);
    }
    let holds = |elem: &Elem| {
        elem.int_range()
            .is_some_and(|(low, high)| values.iter().all(|&value| (low..=high).contains(&value.into())))
    };
    let table = vector([Elem::U8, Elem::I16].into_iter().find(holds).unwrap_or(Elem::I32), values);
    Box::new(move |at| at!(table[at]).to_index())
}

impl Forest {
    /// Every link must lead somewhere and no path may return, since the kernel checks neither.
    fn check(&self, cx: &mut Context, features: &Index, targets: i64) -> Result<()> {
        let mut entries = vec![0usize; self.splits.len()];
        for link in self.splits.iter().flat_map(|split| split.next).chain(self.roots.iter().copied()) {
            match link {
                Link::Split(split) => {
                    ensure!(split < self.splits.len(), "a branch leads to the missing node {split}")
                }
                Link::Leaf(leaf) => {
                    ensure!(leaf < self.leaves.len(), "a branch leads to the missing leaf {leaf}")
                }
            }
        }
        let children = |split: usize| {
            self.splits[split]
                .next
                .into_iter()
                .filter_map(|link| if let Link::Split(child) = link { Some(child) } else { None })
        };
        for child in (0..self.splits.len()).flat_map(children) {
            entries[child] += 1;
        }
        let mut free: Vec<usize> = (0..self.splits.len()).filter(|&split| entries[split] == 0).collect();
        while let Some(split) = free.pop() {
            for child in children(split) {
                entries[child] -= 1;
                free.extend((entries[child] == 0).then_some(child));
            }
        }
        ensure!(entries.iter().all(|&count| count == 0), "a tree's branches form a cycle");
        if let Some((target, _)) =
            self.leaves.iter().flatten().find(|(target, _)| !(0..targets).contains(target))
        {
            bail!("a leaf has the target {target}, and there are {targets}");
        }
        let used = || self.splits.iter().map(|split| split.feature);
        for feature in [used().min(), used().max()].into_iter().flatten() {
            let cause = || format!("a node tests feature {feature}, and the input has {features}");
            cx.check(
                Index::from(feature.clamp(-1, kilnc_ir::MAX_EXTENT)).within(features),
                Status::ShapeMismatch,
                cause,
            )?;
        }
        Ok(())
    }

    /// The leaves that differ, and the number among those of each leaf. Pure leaves are most of a forest.
    fn distinct_leaves(&self, combine: BinaryOp) -> (Vec<Vec<(i64, f64)>>, Vec<usize>) {
        let mut distinct = Vec::new();
        let mut known = std::collections::HashMap::new();
        let mut number = |leaf: &Vec<(i64, f64)>| {
            let bits = Vec::from_iter(leaf.iter().map(|&(target, weight)| (target, weight.to_bits())));
            *known.entry(bits).or_insert_with(|| {
                distinct.push(leaf.clone());
                distinct.len() - 1
            })
        };
        let numbers = self.leaves.iter().map(&mut number).collect();
        // Zeros add nothing, but leaving a few out would cost a table of the others' targets.
        let weights = || distinct.iter().flatten().map(|entry| entry.1);
        if combine == BinaryOp::Add
            && 2 * weights().filter(|&weight| weight == 0.0).count() >= weights().count()
        {
            for leaf in distinct.iter_mut() {
                leaf.retain(|entry| entry.1 != 0.0);
            }
        }
        (distinct, numbers)
    }

    /// `[samples, targets]`: the weights of the leaves that each sample reaches, combined by `Add`, `Min` or
    /// `Max`. A target that no leaf names gets 0. The type is `F64` for such an input, else `F32`.
    pub fn scores(&self, cx: &mut Context, x: &Value, targets: i64, combine: BinaryOp) -> Result<Value> {
        self.check(cx, &x.shape()[1], targets)?;
        let real = if x.elem() == Elem::F64 { Elem::F64 } else { Elem::F32 };
        let count = self.splits.len();
        let (leaves, numbers) = self.distinct_leaves(combine);
        // A leaf's number is stored complemented, and so is negative.
        let code = |link: Link| match link {
            Link::Split(split) => split as i64,
            Link::Leaf(leaf) => !(numbers[leaf] as i64),
        };
        let roots = sequence(self.roots.iter().copied().map(code).collect());
        let next = sequence(self.splits.iter().flat_map(|split| split.next.map(code)).collect());
        let features = sequence(self.splits.iter().map(|split| split.feature).collect());
        let thresholds = vector(real, self.splits.iter().map(|split| split.threshold));
        let tests = vector(Elem::U8, self.splits.iter().map(|split| split.test.0));
        let is_uniform = |first: &&Split| {
            self.splits.iter().all(|split| split.test == first.test && !split.threshold.is_nan())
        };
        let common_test = self.splits.first().filter(is_uniform).map(|split| split.test);

        let entries = || leaves.iter().flatten();
        let entry_targets = sequence(entries().map(|entry| entry.0).collect());
        let weights = vector(real, entries().map(|entry| entry.1));
        let ends =
            leaves.iter().scan(0, |end, leaf| Some(*end + leaf.len() as i64).inspect(|next| *end = *next));
        let starts = sequence([0].into_iter().chain(ends).collect());
        let shape = shape![&x.shape()[0], targets];
        Ok(cx.kernel(|kernel| {
            let scores = kernel.output(real, &shape);
            let is_scored = (combine != BinaryOp::Add).then(|| kernel.scratch(Elem::Bool, &shape));
            // Trees are the outer loop, so that one tree's nodes stay in cache for the whole batch.
            kernel.repeat_over(&shape![self.roots.len(), &shape[0]], |kernel, at| {
                let link = kernel.local(Expr::from(roots(&at[0])).cast(Elem::I32));
                let sample = &at[1];
                kernel.repeat_while(link.get().at_least(0).and(count > 0), |kernel| {
                    let split = trusted(link.get());
                    let value = at!(x[sample, features(&split)]).cast(real);
                    let threshold = at!(thresholds[&split]);
                    let is_true = common_test
                        .and_then(|test| test.as_comparison(&value, &threshold))
                        .unwrap_or_else(|| {
                            let bit = |bit: u8| Expr::from(Scalar::from(bit));
                            let ordered = value.below(&threshold).select(
                                bit(Test::BELOW),
                                value.above(&threshold).select(bit(Test::ABOVE), 0),
                            );
                            let outcome = value
                                .equals(&threshold)
                                .select(bit(Test::EQUAL), value.is_nan().select(bit(Test::MISSING), ordered));
                            (at!(tests[&split]) & outcome).above(0)
                        });
                    kernel.set(&link, next(&(split * 2 + is_true.cast(Elem::I64).to_index())));
                });
                let leaf = trusted(!link.get());
                let [start, end] = [0, 1].map(|n| starts(&(&leaf + n)));
                kernel.repeat((end - &start).greatest(0), |kernel, n| {
                    let entry = &start + n;
                    let slot = shape![sample, entry_targets(&entry)];
                    let weight = at!(weights[&entry]);
                    let combined = scores.at(&slot).binary(combine, &weight);
                    kernel.store(
                        &scores,
                        &slot,
                        is_scored
                            .iter()
                            .fold(combined, |combined, flags| flags.at(&slot).select(combined, &weight)),
                    );
                    for flags in is_scored.iter() {
                        kernel.store(flags, &slot, true);
                    }
                });
            });
            scores
        }))
    }
}
