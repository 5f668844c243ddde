//! NonMaxSuppression: for each image and class, the best boxes that do not overlap a better one too much.

use crate::ops::prelude::*;
use kilnc_nn::suppression::{Contest, Edges, Suppression, between_corners};
use kilnc_nn::trusted;

pub const OPERATORS: &[Operator] = &[op("NonMaxSuppression", non_max_suppression)];

fn edges(coordinate: impl Fn(usize) -> Expr, is_centered: bool) -> Edges {
    if !is_centered {
        return between_corners(coordinate);
    }
    [0, 1].map(|axis| {
        let centre = coordinate(axis);
        let half = coordinate(axis + 2) / 2;
        (&centre - &half, centre + half)
    })
}

fn non_max_suppression(cx: &mut Context) -> Result<Outputs> {
    let boxes = cx.ranked(0, 3..=3)?;
    let scores = cx.ranked(1, 3..=3)?;
    let [images, classes, count] = [0, 1, 2].map(|axis| scores.shape()[axis].clone());
    cx.expect_shape(&boxes, &shape![&images, &count, 4], "input boxes")?;
    let centered = cx.int("center_point_box")?;
    ensure!(centered == 0 || centered == 1, "attribute 'center_point_box' is {centered}, and must be 0 or 1");
    // Exporters write an empty tensor for an input that they leave out.
    let given = [2, 3, 4].map(|n| cx.input(n).is_ok_and(|value| !value.count().is(0)));
    let limit = if given[0] { cx.index(2)?.clamped(0, &count) } else { 0.into() };
    let most_overlap = if given[1] { cx.scalar(3)? } else { Expr::zero(Elem::F32) };
    let least_score = given[2].then(|| cx.scalar(4)).transpose()?;
    let cause = || "iou_threshold must be from 0 to 1".to_string();
    cx.check(most_overlap.at_least(0).and(most_overlap.at_most(1)), Status::InvalidValue, cause)?;

    let capacity = &images * &classes * if limit.is_size() { &limit } else { &count };
    let (selected, found) = cx.kernel(|kernel| {
        let selected = kernel.output(Elem::I64, &shape![&capacity, 3]);
        let found = kernel.output(Elem::I64, &[]);
        let suppression = Suppression::new(kernel, &count);
        kernel.repeat_over(&shape![&images, &classes], |kernel, at| {
            let image = &at[0];
            let class = &at[1];
            let contest = Contest {
                score: &|position| at!(scores[image, class, position]),
                edges: &|position| edges(|n| at!(boxes[image, position, n]), centered == 1),
                is_candidate: &|score| {
                    least_score.as_ref().map_or(!score.is_nan(), |least| score.above(least))
                },
                is_too_close: &|overlap| overlap.above(&most_overlap),
                limit: &limit,
            };
            let kept = suppression.run(kernel, contest);
            kernel.repeat(kept, |kernel, rank| {
                for (column, value) in [image, class, &suppression.kept(rank)].into_iter().enumerate() {
                    kernel.store(&selected, &shape![trusted(found.at(&[])), column], value);
                }
                kernel.store(&found, &[], found.at(&[]) + 1);
            });
        });
        (selected, found)
    });
    let rows = cx.counted_extent(&found, &capacity, 0)?;
    Ok(cx.compute(Elem::I64, &shape![rows, 3], |at| selected.at(at)).into())
}
