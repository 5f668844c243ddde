//! NonMaxSuppression: for each image and class, the best boxes that do not overlap a better one too much.

use crate::ops::movement::ordering::{Sorter, trusted};
use crate::ops::movement::selection::counted_extent;
use crate::ops::prelude::*;
use kilnc_ir::KernelBuilder;

pub const OPERATORS: &[Operator] = &[op("NonMaxSuppression", non_max_suppression)];

/// The low and the high edge of a box, on each of its two axes.
type Edges = [(Expr, Expr); 2];

fn edges(coordinate: impl Fn(usize) -> Expr, is_centered: bool) -> Edges {
    [0, 1].map(|axis| {
        let first = coordinate(axis);
        let second = coordinate(axis + 2);
        match is_centered {
            true => (&first - &second / 2, &first + &second / 2),
            false => (first.least(&second), first.greatest(&second)),
        }
    })
}

/// Whether the intersection over the union is above the threshold. Empty boxes overlap nothing.
fn overlaps(a: &Edges, b: &Edges, threshold: &Expr) -> Expr {
    let area = |edges: &Edges| (&edges[0].1 - &edges[0].0) * (&edges[1].1 - &edges[1].0);
    let [height, width] = [0, 1].map(|axis| a[axis].1.least(&b[axis].1) - a[axis].0.greatest(&b[axis].0));
    let shared = &height * &width;
    height.above(0).and(width.above(0)).and((&shared / (area(a) + area(b) - &shared)).above(threshold))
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
        let [candidates, order] = [(); 2].map(|()| kernel.scratch(Elem::I32, &shape![&count]));
        kernel.repeat_over(&shape![&images, &classes], |kernel, at| {
            let image = &at[0];
            let class = &at[1];
            let score = |position: &Index| at!(scores[image, class, position]);
            let edges_of = |position: &Index| edges(|n| at!(boxes[image, position, n]), centered == 1);
            let candidate = |n: &Index| trusted(at!(candidates[n]));

            let passed = kernel.local(Expr::zero(Elem::I64));
            kernel.repeat(&count, |kernel, position| {
                let score = score(position);
                kernel.when(
                    least_score.as_ref().map_or(!score.is_nan(), |least| score.above(least)),
                    |kernel| {
                        kernel.store(&candidates, &[trusted(passed.get())], position);
                        kernel.set(&passed, passed.get() + 1);
                    },
                );
            });
            let is_better = |a: &Index, b: &Index| {
                let first = score(&candidate(a));
                let second = score(&candidate(b));
                first.above(&second).or(first.equals(&second).and(a.below(b)))
            };
            let sorter = Sorter { order: &order, precedes: &is_better };
            let passed = trusted(passed.get());
            sorter.sort(kernel, &passed, &passed);

            let first_row = kernel.keep_index(trusted(found.at(&[])));
            let next_row = trusted(found.at(&[]));
            kernel.repeat(&passed, |kernel, rank| {
                kernel.when((&next_row - &first_row).at_least(&limit), KernelBuilder::leave_loop);
                let position = kernel.keep_index(candidate(&sorter.position(rank)));
                let own = edges_of(&position).map(|(low, high)| (kernel.keep(low), kernel.keep(high)));
                let is_kept = kernel.local(true);
                kernel.repeat((&next_row - &first_row).greatest(0), |kernel, earlier| {
                    let better = edges_of(&trusted(at!(selected[&first_row + earlier, 2])));
                    kernel.when(overlaps(&own, &better, &most_overlap), |kernel| {
                        kernel.set(&is_kept, false);
                        kernel.leave_loop();
                    });
                });
                kernel.when(is_kept.get(), |kernel| {
                    for (column, value) in [image, class, &position].into_iter().enumerate() {
                        kernel.store(&selected, &shape![&next_row, column], value);
                    }
                    kernel.store(&found, &[], found.at(&[]) + 1);
                });
            });
        });
        (selected, found)
    });
    let rows = counted_extent(cx, &found, &capacity, 0)?;
    Ok(cx.compute(Elem::I64, &shape![rows, 3], |at| selected.at(at)).into())
}
