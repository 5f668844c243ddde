//! Operators that rest on the order of values.

use super::prelude::*;
use kilnc_ir::KernelBuilder;
use kilnc_nn::suppression::{between_corners, overlap};
use kilnc_nn::trusted;

pub const OPERATORS: &[Operator] = &[
    any_size("BUCKETIZE", "", bucketize),
    any_size("NON_MAX_SUPPRESSION_V4", "NonMaxSuppression", |cx| suppress(cx, false)),
    any_size("NON_MAX_SUPPRESSION_V5", "NonMaxSuppression", |cx| suppress(cx, true)),
    any_size("TOPK_V2", "TopK", top_k),
];

fn top_k(cx: &mut Context) -> Results {
    cx.typed(0, &[Elem::F32, Elem::I8, Elem::U8, Elem::I16, Elem::I32, Elem::I64])?;
    let x = cx.ranked(0, 1..)?;
    let axis = x.rank() - 1;
    let count = &x.shape()[axis];
    let k = cx.index(1)?;
    let cause = || format!("k is {k}, and must be from 0 to {count}");
    cx.check(k.within(count + 1), Status::InvalidValue, cause)?;
    let k = cx.extent_up_to(k, &count.capacity(), 0, axis)?;
    let position_type = cx.output(1)?.elem;
    ensure!(position_type.is_signed_int(), "the positions cannot be {position_type}");
    Ok(kilnc_nn::top_k(cx, &x, axis, &k, true, position_type).into())
}

/// The number of boundaries that each element has reached.
fn bucketize(cx: &mut Context) -> Results {
    let x = cx.typed(0, &[Elem::F32, Elem::F64, Elem::I32, Elem::I64])?;
    let boundaries = cx.options()?.floats("boundaries")?;
    ensure!(boundaries.is_sorted(), "the boundaries are not in order");
    let count = boundaries.len() as i64;
    let steps = i64::from(i64::BITS - count.leading_zeros());
    let boundaries = Value::constant(Tensor::vector(Elem::F32, boundaries));
    let compared_as = if x.elem() == Elem::F64 { Elem::F64 } else { Elem::F32 };
    Ok(vec![cx.compute(Elem::I32, x.shape(), |at| {
        let halving = fold(&shape![steps], &[int(0)], |step, reached| {
            let probe = (&reached[0] + (int(1) << (Index::from(steps - 1) - &step[0]))).least(count);
            let boundary = at!(boundaries[(probe.to_index() - 1).clamped(0, count - 1)]).cast(compared_as);
            vec![x.at(at).cast(compared_as).below(boundary).select(&reached[0], &probe)]
        });
        halving[0].clone()
    })])
}

/// Each turn takes the best box that is left, and removes or fades those that it overlaps. That includes the box
/// itself, so one without area is taken again and again, as in LiteRT. Unused places of the results hold zeros.
fn suppress(cx: &mut Context, is_soft: bool) -> Results {
    let boxes = cx.typed(0, &[Elem::F32])?;
    let scores = cx.typed(1, &[Elem::F32])?;
    let count = cx.ranked(1, 1..=1)?.count();
    cx.expect_shape(&boxes, &shape![&count, 4], "the input of boxes")?;
    let limit = cx.index(2)?;
    let limit = cx.extent(limit, 0, 0)?;
    let most_overlap = cx.one(3, &[Elem::F32])?;
    let least_score = cx.one(4, &[Elem::F32])?;
    let sigma = if is_soft { cx.one(5, &[Elem::F32])? } else { Expr::zero(Elem::F32) };
    cx.check(sigma.at_least(0), Status::InvalidValue, || "soft_nms_sigma is negative".into())?;
    let edges = |position: &Index| between_corners(|n| at!(boxes[position, n]));

    Ok(cx.kernel(|kernel| {
        let positions = kernel.output(Elem::I32, &shape![&limit]);
        let final_scores = is_soft.then(|| kernel.output(Elem::F32, &shape![&limit]));
        let found = kernel.output(Elem::I32, &[]);
        // The boxes that are left, in their first order, and their scores so far.
        let candidates = kernel.scratch(Elem::I32, &shape![&count]);
        let faded = kernel.scratch(Elem::F32, &shape![&count]);
        let left = kernel.local(Expr::zero(Elem::I64));
        let retain = |kernel: &mut KernelBuilder, position: &Index, score: Expr| {
            kernel.when(score.above(&least_score), |kernel| {
                kernel.store(&candidates, &[trusted(left.get())], position);
                kernel.store(&faded, &[trusted(left.get())], score);
                kernel.set(&left, left.get() + 1);
            });
        };
        kernel.repeat(&count, |kernel, position| retain(kernel, position, at!(scores[position])));

        kernel.repeat(limit.least(trusted(left.get())), |kernel, rank| {
            let remaining = kernel.keep_index(trusted(left.get()));
            kernel.when(remaining.equals(0), KernelBuilder::leave_loop);
            let best_so_far = kernel.local(Expr::zero(Elem::I64));
            let best = trusted(best_so_far.get());
            kernel.repeat(&remaining, |kernel, n| {
                kernel.when(at!(faded[n]).above(at!(faded[&best])), |kernel| kernel.set(&best_so_far, n));
            });
            let winner = kernel.keep_index(trusted(at!(candidates[&best])));
            kernel.store(&positions, &shape![rank], &winner);
            if let Some(final_scores) = &final_scores {
                kernel.store(final_scores, &shape![rank], at!(faded[&best]));
            }
            kernel.store(&found, &[], rank + 1);

            let own = edges(&winner).map(|(low, high)| (kernel.keep(low), kernel.keep(high)));
            kernel.set(&left, 0);
            kernel.repeat(&remaining, |kernel, n| {
                let position = kernel.keep_index(trusted(at!(candidates[n])));
                let shared = kernel.keep(overlap(&edges(&position), &own));
                let score = at!(faded[n]);
                let fading = (-0.5 / &sigma * &shared * &shared).exp();
                let score = kernel.keep(sigma.above(0).select(&score * fading, &score));
                kernel.when(!shared.at_least(&most_overlap), |kernel| retain(kernel, &position, score));
            });
        });
        [positions].into_iter().chain(final_scores).chain([found]).collect()
    }))
}
