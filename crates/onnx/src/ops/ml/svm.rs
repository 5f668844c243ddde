//! Support vector machines in LIBSVM's form: a classifier has one machine for each pair of classes.

use super::linear::against_rows;
use super::scores::{Classes, Transform};
use super::{matrix, vector};
use crate::ops::prelude::*;
use kilnc_ir::KernelBuilder;

/// The kernel function of each sample and each support vector.
fn similarities(cx: &mut Context, vectors: usize) -> Result<Value> {
    let supports = matrix(cx, "support_vectors", vectors)?;
    let [gamma, offset, degree] = match cx.opt_floats("kernel_params").as_deref() {
        None | Some([]) => [0.0; 3],
        Some(&[gamma, offset, degree]) => [gamma, offset, degree],
        Some(_) => bail!("attribute 'kernel_params' must hold gamma, coef0 and degree"),
    };
    let product = |x, support| x * support;
    match cx.choice("kernel_type", &["LINEAR", "POLY", "RBF", "SIGMOID"])? {
        "LINEAR" => against_rows(cx, &supports, product, |dot, _| dot),
        "POLY" => against_rows(cx, &supports, product, |dot, _| (dot * gamma + offset).pow(degree)),
        "SIGMOID" => against_rows(cx, &supports, product, |dot, _| (dot * gamma + offset).tanh()),
        _ => against_rows(
            cx,
            &supports,
            |x, support| (&x - &support) * (&x - &support),
            |distance, _| (distance * -gamma).exp(),
        ),
    }
}

/// The first `count` values of an attribute.
fn leading(cx: &Context, attribute: &str, count: usize) -> Result<Value> {
    let values = cx.floats(attribute)?;
    ensure!(values.len() >= count, "attribute '{attribute}' has {} values, and needs {count}", values.len());
    Ok(vector(Elem::F32, values.into_iter().take(count)))
}

/// Without support vectors, the coefficients weigh the features themselves.
fn linear_scores(cx: &mut Context, count: usize) -> Result<Value> {
    cx.ignore(&["kernel_type", "kernel_params", "support_vectors", "prob_a", "prob_b"]);
    let coefficients = matrix(cx, "coefficients", count)?;
    let bias = leading(cx, "rho", 1)?;
    against_rows(cx, &coefficients, |x, weight| x * weight, |total, _| total + at!(bias[0]))
}

pub(super) fn regress(cx: &mut Context) -> Result<Outputs> {
    let mut scores = match cx.int("n_supports")? {
        0 => linear_scores(cx, 1)?,
        _ => {
            let vectors = cx.positive("n_supports")? as usize;
            let similarities = similarities(cx, vectors)?;
            let weights = leading(cx, "coefficients", vectors)?;
            let bias = leading(cx, "rho", 1)?;
            cx.compute(Elem::F32, &shape![&similarities.shape()[0], 1], |at| {
                sum(weights.shape(), |n| at!(similarities[&at[0], &n[0]]) * weights.at(n)) + at!(bias[0])
            })
        }
    };
    if cx.flag("one_class") {
        scores = cx.map(&scores, |score| score.above(0).select(Expr::float(Elem::F32, 1.0), -1));
    }
    Ok(Transform::of(cx)?.apply(cx, &scores, Elem::F32).into())
}

/// The number of the machine that tells two different classes apart.
fn machine(classes: usize, a: &Index, b: &Index) -> Index {
    let first = a.least(b);
    let second = a.greatest(b);
    let number = &first * (Index::from(2 * classes - 3) - &first) / 2 + second - 1;
    number.clamped(0, classes * (classes - 1) / 2 - 1)
}

/// For each sample and machine: positive if it prefers the first of its two classes.
fn decisions(cx: &mut Context, sizes: &[i64]) -> Result<Value> {
    let classes = sizes.len();
    ensure!(
        sizes.iter().all(|size| (0..=kilnc_ir::MAX_EXTENT).contains(size)),
        "a value of vectors_per_class is out of range"
    );
    let vectors = sizes.iter().sum::<i64>() as usize;
    let similarities = similarities(cx, vectors)?;
    let biases = leading(cx, "rho", classes * (classes - 1) / 2)?;
    let weights = leading(cx, "coefficients", (classes - 1) * vectors)?;
    let starts = vector(Elem::I32, (0..=classes).map(|class| sizes[..class].iter().sum::<i64>()));
    let pairs =
        (0..classes as i32).flat_map(|first| (first + 1..classes as i32).map(move |second| (first, second)));
    let (firsts, seconds): (Vec<i32>, Vec<i32>) = pairs.unzip();
    let firsts = vector(Elem::I32, firsts);
    let seconds = vector(Elem::I32, seconds);
    Ok(cx.compute(Elem::F32, &shape![&similarities.shape()[0], biases.count()], |at| {
        let [first, second] =
            [&firsts, &seconds].map(|table| table.at(&at[1..]).to_index().clamped(0, classes - 1));
        // A support vector has one weight against each class but its own.
        let share = |class: &Index, row: Index| {
            let [start, end] = [0, 1].map(|n| at!(starts[class + n]).to_index().clamped(0, vectors));
            sum(&[(end - &start).greatest(0)], |n| {
                let support = (&start + &n[0]).clamped(0, vectors - 1);
                let weight = at!(weights[row.clamped(0, classes - 2) * vectors + &support]);
                weight * at!(similarities[&at[0], support])
            })
        };
        share(&first, &second - 1) + share(&second, first.clone()) + biases.at(&at[1..])
    }))
}

pub(super) fn classify(cx: &mut Context) -> Result<Outputs> {
    let classes = Classes::of(cx, "classlabels_ints")?;
    let transform = Transform::of(cx)?;
    let sizes = cx.opt_ints("vectors_per_class").unwrap_or_default();
    if sizes.iter().all(|&size| size == 0) {
        let scores = linear_scores(cx, classes.count)?;
        return Ok([classes.best(cx, &scores)?, transform.apply(cx, &scores, Elem::F32).into()].into());
    }
    let count = classes.count;
    ensure!(
        count >= 2 && sizes.len() == count,
        "vectors_per_class has {} values for {count} classes",
        sizes.len()
    );
    let decisions = decisions(cx, &sizes)?;
    let votes = cx.compute(Elem::I32, &shape![&decisions.shape()[0], count], |at| {
        sum(&shape![count], |rival| {
            let prefers_first = at!(decisions[&at[0], machine(count, &at[1], &rival[0])]).above(0);
            prefers_first.select(at[1].below(&rival[0]), at[1].above(&rival[0])).cast(Elem::I32)
        })
    });
    let is_filled = |name| cx.opt_floats(name).is_some_and(|values| !values.is_empty());
    let scores = if is_filled("prob_a") || is_filled("prob_b") {
        let probabilities = probabilities(cx, &decisions, count)?;
        transform.apply(cx, &probabilities, Elem::F32)
    } else if count == 2 {
        transform.apply_to_pair(cx, &decisions, false)
    } else {
        transform.apply(cx, &decisions, Elem::F32)
    };
    Ok([classes.best(cx, &votes)?, scores.into()].into())
}

/// Platt's sigmoid gives each machine's probability. The second method of Wu, Lin and Weng (2004) couples
/// them: it minimises `p' Q p` where `p` sums to 1. The limits are LIBSVM's, which decide the digits.
fn probabilities(cx: &mut Context, decisions: &Value, count: usize) -> Result<Value> {
    const MOST_ROUNDS: i64 = 100;
    let machines = count * (count - 1) / 2;
    let classes = shape![count];
    let slopes = leading(cx, "prob_a", machines)?;
    let offsets = leading(cx, "prob_b", machines)?;
    let pairwise = cx.compute(Elem::F32, decisions.shape(), |at| {
        (-(decisions.at(at) * slopes.at(&at[1..]) + offsets.at(&at[1..]))).sigmoid().clamped(1e-7, 1.0 - 1e-7)
    });
    Ok(cx.kernel(|kernel| {
        let p = kernel.output(Elem::F32, &shape![&decisions.shape()[0], count]);
        let q = kernel.scratch(Elem::F32, &shape![count, count]);
        kernel.repeat(&decisions.shape()[0], |kernel, sample| {
            let beats = |a: &Index, b: &Index| {
                let first = at!(pairwise[sample, machine(count, a, b)]);
                a.below(b).select(&first, a.above(b).select(1.0 - first.clone(), 0))
            };
            kernel.repeat_over(q.shape(), |kernel, at| {
                let diagonal = sum(&classes, |rival| beats(&rival[0], &at[0]) * beats(&rival[0], &at[0]));
                kernel.store(
                    &q,
                    at,
                    at[0].equals(&at[1]).select(diagonal, -beats(&at[1], &at[0]) * beats(&at[0], &at[1])),
                );
            });
            kernel
                .repeat(count, |kernel, class| kernel.store(&p, &shape![sample, class], 1.0 / count as f64));
            let gradient = kernel.scratch(Elem::F32, &classes);
            kernel.repeat(MOST_ROUNDS, |kernel, _| {
                kernel.repeat(count, |kernel, row| {
                    kernel.store(
                        &gradient,
                        &shape![row],
                        sum(&classes, |n| at!(q[row, &n[0]]) * at!(p[sample, &n[0]])),
                    );
                });
                let objective = kernel.local(sum(&classes, |n| at!(p[sample, &n[0]]) * gradient.at(n)));
                let error = reduce(BinaryOp::Max, &classes, |n| (gradient.at(n) - &objective).abs());
                kernel.when(error.below(0.005 / count as f64), KernelBuilder::leave_loop);
                kernel.repeat(count, |kernel, class| {
                    let slope = at!(gradient[class]);
                    let curvature = at!(q[class, class]);
                    let step = kernel.keep((objective.get() - &slope) / &curvature);
                    let total = &step + 1;
                    kernel.store(&p, &shape![sample, class], at!(p[sample, class]) + &step);
                    kernel.set(
                        &objective,
                        (objective.get() + &step * (&step * curvature + slope * 2)) / &total / &total,
                    );
                    kernel.repeat(count, |kernel, other| {
                        kernel.store(
                            &gradient,
                            &shape![other],
                            (at!(gradient[other]) + &step * at!(q[class, other])) / &total,
                        );
                        kernel.store(&p, &shape![sample, other], at!(p[sample, other]) / &total);
                    });
                });
            });
        });
        p
    }))
}
