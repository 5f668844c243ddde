//! The three tree operators: reading their two encodings into a [`Forest`], and finishing its scores.

use super::forest::{Forest, Link, Split, Test};
use super::scores::{Classes, Transform};
use super::{samples, vector};
use crate::data::Data;
use crate::ops::prelude::*;
use std::collections::{HashMap, HashSet};

/// Numbers that come as a list of floats, as a tensor, or as a tensor under `NAME_as_tensor`. None if absent.
fn reals(cx: &Context, name: &str) -> Result<Vec<f64>> {
    match cx.opt_data(name).or(cx.opt_data(&format!("{name}_as_tensor"))) {
        Some(Data::Tensor(tensor)) => Ok(tensor.iter().map(Scalar::to_f64).collect()),
        Some(_) => bail!("attribute '{name}' must hold numbers"),
        None => Ok(cx.opt_floats(name).unwrap_or_default().into_iter().map(f64::from).collect()),
    }
}

/// One of several attributes that list the same nodes or leaves.
fn column<T>(name: &str, values: Vec<T>, count: usize) -> Result<Vec<T>> {
    ensure!(values.len() == count, "attribute '{name}' has {} values, and must have {count}", values.len());
    Ok(values)
}

fn integers(cx: &Context, name: &str, count: usize) -> Result<Vec<i64>> {
    column(name, cx.opt_ints(name).unwrap_or_default(), count)
}

fn tracks_missing(cx: &Context, count: usize) -> Result<Vec<i64>> {
    const NAME: &str = "nodes_missing_value_tracks_true";
    column(NAME, cx.opt_ints(NAME).filter(|flags| !flags.is_empty()).unwrap_or(vec![0; count]), count)
}

/// The encoding in which nodes and leaves are one list, keyed by tree and node. `prefix` is that of the
/// attributes with the leaves' weights.
fn keyed_forest(cx: &Context, prefix: &str) -> Result<Forest> {
    let modes = cx.strings("nodes_modes")?;
    let count = modes.len();
    let trees = integers(cx, "nodes_treeids", count)?;
    let nodes = integers(cx, "nodes_nodeids", count)?;
    let mut links = HashMap::new();
    let mut forest = Forest::default();
    let mut split_count = 0;
    let mut seen_trees = HashSet::new();
    for (n, mode) in modes.iter().enumerate() {
        let link =
            if mode.as_ref() == b"LEAF" { Link::Leaf(n - split_count) } else { Link::Split(split_count) };
        split_count += usize::from(matches!(link, Link::Split(_)));
        ensure!(
            links.insert((trees[n], nodes[n]), link).is_none(),
            "tree {} has node {} twice",
            trees[n],
            nodes[n]
        );
        // A tree's first node is its root.
        forest.roots.extend(seen_trees.insert(trees[n]).then_some(link));
    }
    let link = |tree: i64, node: i64| {
        links.get(&(tree, node)).copied().ok_or_else(|| Error::new(format!("tree {tree} has no node {node}")))
    };

    let features = integers(cx, "nodes_featureids", count)?;
    let missing = tracks_missing(cx, count)?;
    let thresholds = column("nodes_values", reals(cx, "nodes_values")?, count)?;
    let on_false = integers(cx, "nodes_falsenodeids", count)?;
    let on_true = integers(cx, "nodes_truenodeids", count)?;
    for (n, mode) in modes.iter().enumerate().filter(|(_, mode)| mode.as_ref() != b"LEAF") {
        let Some((_, test)) = Test::MODES.iter().find(|known| known.0.as_bytes() == mode) else {
            bail!("'{}' is not a mode of a node", String::from_utf8_lossy(mode));
        };
        let test = test.or_missing(missing[n] != 0);
        let next = [link(trees[n], on_false[n])?, link(trees[n], on_true[n])?];
        forest.splits.push(Split { feature: features[n], threshold: thresholds[n], test, next });
    }

    forest.leaves = vec![Vec::new(); count - split_count];
    let weights = reals(cx, &format!("{prefix}_weights"))?;
    let of_leaves = |name: &str| integers(cx, &format!("{prefix}_{name}"), weights.len());
    let trees = of_leaves("treeids")?;
    let nodes = of_leaves("nodeids")?;
    let targets = of_leaves("ids")?;
    for (n, &weight) in weights.iter().enumerate() {
        // Old exporters also give weights to inner nodes, where they have no effect.
        if let Link::Leaf(leaf) = link(trees[n], nodes[n])? {
            forest.leaves[leaf].push((targets[n], weight));
        }
    }
    Ok(forest)
}

/// TreeEnsemble's encoding, in which splits and leaves are separate lists.
fn listed_forest(cx: &Context) -> Result<Forest> {
    const MEMBER: usize = 6;
    let modes = reals(cx, "nodes_modes")?;
    let weights = reals(cx, "leaf_weights")?;
    let count = modes.len();
    let leaves = integers(cx, "leaf_targetids", weights.len())?
        .into_iter()
        .zip(weights)
        .map(|entry| vec![entry])
        .collect();
    let split = |node: i64| {
        Link::Split(usize::try_from(node).ok().filter(|&node| node < count).unwrap_or(usize::MAX))
    };
    let links = |side: &str| -> Result<Vec<Link>> {
        let nodes = integers(cx, &format!("nodes_{side}nodeids"), count)?;
        let are_leaves = integers(cx, &format!("nodes_{side}leafs"), count)?;
        Ok(nodes
            .into_iter()
            .zip(are_leaves)
            .map(|(node, is_leaf)| if is_leaf != 0 { Link::Leaf(node as usize) } else { split(node) })
            .collect())
    };
    let on_false = links("false")?;
    let on_true = links("true")?;
    let features = integers(cx, "nodes_featureids", count)?;
    let thresholds = column("nodes_splits", reals(cx, "nodes_splits")?, count)?;
    let missing = tracks_missing(cx, count)?;
    let members = reals(cx, "membership_values")?;
    let mut sets = members.split(|value| value.is_nan());

    let mut splits = Vec::new();
    let mut chained = Vec::new();
    for (n, &mode) in modes.iter().enumerate() {
        let feature = features[n];
        let mut threshold = thresholds[n];
        let mut next = [on_false[n], on_true[n]];
        let test = match Test::MODES.get(mode as usize) {
            Some((_, test)) => *test,
            // Membership of a set is a chain of tests for equality.
            None if mode as usize == MEMBER => {
                let Some(set) = sets.next() else { bail!("membership_values has too few sets") };
                threshold = set.first().copied().unwrap_or(f64::NAN);
                for &member in set.iter().skip(1) {
                    chained.push(Split { feature, threshold: member, test: Test::EQUALS, next });
                    next[0] = Link::Split(count + chained.len() - 1);
                }
                Test::EQUALS
            }
            None => bail!("{mode} is not a mode of a node"),
        };
        splits.push(Split { feature, threshold, test: test.or_missing(missing[n] != 0), next });
    }
    splits.append(&mut chained);
    Ok(Forest { roots: cx.ints("tree_roots")?.into_iter().map(split).collect(), splits, leaves })
}

/// The forest's scores under one of ONNX's aggregate functions, plus the base values.
fn aggregated(
    cx: &mut Context,
    forest: &Forest,
    targets: i64,
    function: &str,
    base: Vec<f64>,
) -> Result<Value> {
    // Hints for laying out the trees.
    cx.ignore(&["nodes_hitrates", "nodes_hitrates_as_tensor"]);
    let combine = match function {
        "MIN" => BinaryOp::Min,
        "MAX" => BinaryOp::Max,
        _ => BinaryOp::Add,
    };
    let x = samples(cx)?;
    let mut scores = forest.scores(cx, &x, targets, combine)?;
    if function == "AVERAGE" {
        scores = cx.map(&scores, |total| total / forest.roots.len() as f64);
    }
    if base.is_empty() {
        return Ok(scores);
    }
    ensure!(
        base.len() == 1 || base.len() as i64 == targets,
        "there are {} base values for {targets} targets",
        base.len()
    );
    let base = vector(scores.elem(), base);
    Ok(cx.compute(scores.elem(), scores.shape(), |at| scores.at(at) + base.at(&at[1..])))
}

pub(super) fn ensemble(cx: &mut Context) -> Result<Outputs> {
    let forest = listed_forest(cx)?;
    let function = cx.int("aggregate_function")?;
    let Some(function) = ["AVERAGE", "SUM", "MIN", "MAX"].get(function as usize) else {
        bail!("attribute 'aggregate_function' is out of range: {function}");
    };
    let scores = aggregated(cx, &forest, target_count(cx, &forest)?, function, Vec::new())?;
    let elem = cx.input(0)?.elem();
    Ok(Transform::of(cx)?.apply(cx, &scores, elem).into())
}

fn target_count(cx: &Context, forest: &Forest) -> Result<i64> {
    let last = forest.leaves.iter().flatten().map(|entry| entry.0).max().unwrap_or(0);
    if cx.has("n_targets") {
        cx.positive("n_targets")
    } else {
        Ok(last.clamp(0, kilnc_ir::MAX_EXTENT - 1) + 1)
    }
}

pub(super) fn regress(cx: &mut Context) -> Result<Outputs> {
    let mut forest = keyed_forest(cx, "target")?;
    let function = cx.choice("aggregate_function", &["SUM", "AVERAGE", "MIN", "MAX"])?;
    let targets = target_count(cx, &forest)?;
    if targets == 1 {
        // skl2onnx lists a leaf once for each class when it exports decision paths, and means it once.
        for weights in forest.leaves.iter_mut() {
            weights.truncate(1);
        }
    }
    let scores = aggregated(cx, &forest, targets, function, reals(cx, "base_values")?)?;
    Ok(Transform::of(cx)?.apply(cx, &scores, Elem::F32).into())
}

pub(super) fn classify(cx: &mut Context) -> Result<Outputs> {
    let mut forest = keyed_forest(cx, "class")?;
    let mut base = reals(cx, "base_values")?;
    let classes = Classes::of(cx, "classlabels_int64s")?;
    let transform = Transform::of(cx)?;
    let scored: HashSet<i64> = forest.leaves.iter().flatten().map(|entry| entry.0).collect();
    if classes.count != 2 || scored.len() != 1 || !scored.is_subset(&HashSet::from([0, 1])) {
        let scores = aggregated(cx, &forest, classes.count as i64, "SUM", base)?;
        return Ok([classes.best(cx, &scores)?, transform.apply(cx, &scores, Elem::F32).into()].into());
    }
    // A binary classifier scores only the second class, whichever number its leaves carry. With no
    // negative weight and no transform, the score is that class's probability; otherwise it is a margin.
    for entry in forest.leaves.iter_mut().flatten() {
        entry.0 = 0;
    }
    base.drain(..base.len().saturating_sub(1));
    let has_no_negative = forest.leaves.iter().flatten().all(|entry| entry.1 >= 0.0);
    let is_probability = has_no_negative && matches!(transform, Transform::None | Transform::Probit);
    let scores = aggregated(cx, &forest, 1, "SUM", base)?;
    let is_second = |sample: &Index| at!(scores[sample, 0]).above(if is_probability { 0.5 } else { 0.0 });
    let labels = classes.label(cx, &scores.shape()[0], is_second)?;
    Ok([labels, transform.apply_to_pair(cx, &scores, is_probability).into()].into())
}
