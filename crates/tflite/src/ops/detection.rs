//! `TFLite_Detection_PostProcess`, the last node of an SSD detector: it decodes boxes, and suppresses those that overlap.

use super::activation::dequantized;
use super::custom::{attribute, custom_op, has_attribute, real_attribute};
use super::prelude::*;
use kilnc_ir::{KernelBuilder, reduce};
use kilnc_nn::suppression::{Contest, Suppression};
use kilnc_nn::{Sorter, precedes, trusted};

pub const NAME: &str = "TFLite_Detection_PostProcess";

pub const OPERATORS: &[Operator] = &[custom_op(NAME, "", detect)];

const COUNTS: std::ops::RangeInclusive<i64> = 1..=1 << 20;

/// The boxes that the network proposes, and the rules for keeping them.
struct Proposals {
    /// `[boxes, 4]`: the top, the left, the bottom and the right.
    boxes: Value,
    /// `[boxes, classes]`, without the background.
    scores: Value,
    least_score: f32,
    most_overlap: f32,
    most_detections: Index,
}

/// The four outputs, as a kernel fills them in. Rows past the count stay zero.
struct Detections {
    boxes: Value,
    classes: Value,
    scores: Value,
    count: Value,
}

fn real_input(cx: &mut Context, n: usize, rank: usize) -> Result<Value> {
    let input = cx.ranked(n, rank..=rank)?;
    dequantized(cx, &input)
}

/// An encoding has the shift of the centre from the anchor's, and the logarithm of the size over the anchor's.
fn decoded_boxes(cx: &mut Context) -> Result<Value> {
    let encodings = real_input(cx, 0, 3)?;
    let anchors = real_input(cx, 2, 2)?;
    cx.same_extent(&encodings.shape()[0], &1.into(), "the batch and the one that the operator takes")?;
    // Key points may follow the four numbers.
    ensure!(encodings.shape()[2].range().min >= 4, "input 0 must have at least 4 numbers for each box");
    let shape = shape![&encodings.shape()[1], 4];
    cx.expect_shape(&anchors, &shape, "the anchors")?;
    let scales = ["y_scale", "x_scale", "h_scale", "w_scale"].map(|name| real_attribute(cx, name));
    let scales = Value::constant(Tensor::vector(Elem::F32, scales.into_iter().collect::<Result<Vec<_>>>()?));
    let corners = cx.compute(Elem::F32, &shape![&shape[0], 2, 2], |at| {
        let [n, corner, axis] = [&at[0], &at[1], &at[2]];
        let anchor_size = at!(anchors[n, axis + 2]);
        let centre = at!(encodings[0, n, axis]) / at!(scales[axis]) * &anchor_size + at!(anchors[n, axis]);
        let half = (at!(encodings[0, n, axis + 2]) / at!(scales[axis + 2])).exp() * 0.5 * anchor_size;
        corner.equals(0).select(&centre - &half, &centre + &half)
    });
    Ok(cx.reshape(&corners, &shape))
}

fn class_scores(cx: &mut Context, boxes: &Index) -> Result<Value> {
    let all = real_input(cx, 1, 3)?;
    let classes = attribute(cx, "num_classes", COUNTS)?;
    let background = (&all.shape()[2] - classes).as_const().filter(|extra| (0..=1).contains(extra));
    let background = background.ok_or_else(|| {
        Error::new(format!(
            "input 1 has {} scores for each box, and there are {classes} classes",
            all.shape()[2]
        ))
    })?;
    cx.expect_shape(&all, &shape![1, boxes, classes + background], "the scores")?;
    Ok(cx.compute(Elem::F32, &shape![boxes, classes], |at| at!(all[0, &at[0], &at[1] + background])))
}

fn detect(cx: &mut Context) -> Results {
    let boxes = decoded_boxes(cx)?;
    let proposals = Proposals {
        scores: class_scores(cx, &boxes.shape()[0])?,
        boxes,
        least_score: real_attribute(cx, "nms_score_threshold")?,
        most_overlap: real_attribute(cx, "nms_iou_threshold")?,
        most_detections: attribute(cx, "max_detections", COUNTS)?.into(),
    };
    ensure!(
        proposals.most_overlap > 0.0 && proposals.most_overlap <= 1.0,
        "the option 'nms_iou_threshold' must be above 0, and at most 1"
    );
    let rows_each = attribute(cx, "max_classes_per_detection", COUNTS)?;
    let rows = &proposals.most_detections * rows_each;
    cx.check_limits(Elem::F32, &shape![&rows, 4])?;
    let is_regular = has_attribute(cx, "use_regular_nms")? && attribute(cx, "use_regular_nms", 0..=1)? == 1;
    let mut most_per_class = 100;
    if has_attribute(cx, "detections_per_class")? && is_regular {
        most_per_class = attribute(cx, "detections_per_class", COUNTS)?;
    }
    let found = if is_regular {
        cx.kernel(|kernel| proposals.by_class(kernel, &rows, most_per_class))
    } else {
        let best = proposals.best_scores(cx);
        cx.kernel(|kernel| proposals.by_best_class(kernel, &best, &rows, rows_each))
    };
    Ok(vec![found.boxes, found.classes, found.scores, found.count])
}

impl Proposals {
    fn count(&self) -> &Index {
        &self.scores.shape()[0]
    }

    fn classes(&self) -> &Index {
        &self.scores.shape()[1]
    }

    fn score(&self, position: &Index, class: &Index) -> Expr {
        self.scores.at(&shape![position, class])
    }

    fn best_scores(&self, cx: &mut Context) -> Value {
        cx.compute(Elem::F32, &shape![self.count()], |at| {
            reduce(BinaryOp::Max, &shape![self.classes()], |class| self.score(&at[0], &class[0]))
        })
    }

    /// Gives the number of boxes that are kept.
    fn suppress(
        &self,
        kernel: &mut KernelBuilder,
        suppression: &Suppression,
        score: &dyn Fn(&Index) -> Expr,
        limit: &Index,
    ) -> Index {
        let edges = |position: &Index| {
            let edge = |n: usize| self.boxes.at(&shape![position, n]);
            [0, 1].map(|axis| (edge(axis), edge(axis + 2)))
        };
        let is_candidate = |score: Expr| score.at_least(self.least_score);
        let is_too_close = |overlap: Expr| overlap.above(self.most_overlap);
        let contest =
            Contest { score, edges: &edges, is_candidate: &is_candidate, is_too_close: &is_too_close, limit };
        suppression.run(kernel, contest)
    }

    /// The fast form: one round, in which a box has the score of its best class. It then gets a row for each of its best.
    fn by_best_class(
        &self,
        kernel: &mut KernelBuilder,
        best: &Value,
        rows: &Index,
        rows_each: i64,
    ) -> Detections {
        let found = Detections::new(kernel, rows);
        let suppression = Suppression::new(kernel, self.count());
        let listed = self.classes().least(rows_each);
        let order = kernel.scratch(Elem::I32, &shape![&listed]);
        let kept =
            self.suppress(kernel, &suppression, &|position| at!(best[position]), &self.most_detections);
        kernel.repeat(&kept, |kernel, rank| {
            let position = kernel.keep_index(suppression.kept(rank));
            let is_better = |a: &Index, b: &Index| {
                let first = self.score(&position, a);
                let second = self.score(&position, b);
                precedes(&second, &first).or((!precedes(&first, &second)).and(a.below(b)))
            };
            let sorter = Sorter { order: &order, precedes: &is_better };
            sorter.sort(kernel, self.classes(), &listed);
            kernel.repeat(&listed, |kernel, n| {
                found.write(kernel, &(rank * rows_each + n), self, &position, &sorter.position(n));
            });
        });
        kernel.store(&found.count, &shape![0], kept);
        found
    }

    /// The regular form: a round for each class, whose boxes are inserted among the best so far.
    fn by_class(&self, kernel: &mut KernelBuilder, rows: &Index, most_per_class: i64) -> Detections {
        let found = Detections::new(kernel, rows);
        let suppression = Suppression::new(kernel, self.count());
        let most = &self.most_detections;
        // The box and the class of each, best first. The last row takes what drops out.
        let leaders = kernel.scratch(Elem::I32, &shape![most + 1, 2]);
        let leader = |rank: &Index, column: i64| trusted(at!(leaders[rank, column]));
        let count = kernel.local(Expr::zero(Elem::I64));
        kernel.repeat(self.classes(), |kernel, class| {
            let score = |position: &Index| self.score(position, class);
            let kept = self.suppress(kernel, &suppression, &score, &most.least(most_per_class));
            kernel.repeat(&kept, |kernel, rank| {
                let position = kernel.keep_index(suppression.kept(rank));
                let hole = kernel.local(count.get());
                kernel.repeat_while(hole.get().above(0), |kernel| {
                    let above = kernel.keep_index(trusted(hole.get() - 1));
                    // Of equal scores, that of the earlier class stays first.
                    let stays = self.score(&leader(&above, 0), &leader(&above, 1)).at_least(score(&position));
                    kernel.when(stays, KernelBuilder::leave_loop);
                    for column in 0..2 {
                        kernel.store(&leaders, &shape![&above + 1, column], leader(&above, column));
                    }
                    kernel.set(&hole, above);
                });
                kernel.store(&leaders, &shape![trusted(hole.get()), 0], &position);
                kernel.store(&leaders, &shape![trusted(hole.get()), 1], class);
                kernel.set(&count, (count.get() + 1).least(most));
            });
        });
        kernel.repeat(trusted(count.get()), |kernel, rank| {
            found.write(kernel, rank, self, &leader(rank, 0), &leader(rank, 1));
        });
        kernel.store(&found.count, &shape![0], count.get());
        found
    }
}

impl Detections {
    fn new(kernel: &mut KernelBuilder, rows: &Index) -> Detections {
        Detections {
            boxes: kernel.output(Elem::F32, &shape![1, rows, 4]),
            classes: kernel.output(Elem::F32, &shape![1, rows]),
            scores: kernel.output(Elem::F32, &shape![1, rows]),
            count: kernel.output(Elem::F32, &shape![1]),
        }
    }

    fn write(
        &self,
        kernel: &mut KernelBuilder,
        row: &Index,
        from: &Proposals,
        position: &Index,
        class: &Index,
    ) {
        kernel.repeat(4, |kernel, edge| {
            kernel.store(&self.boxes, &shape![0, row, edge], from.boxes.at(&shape![position, edge]));
        });
        kernel.store(&self.classes, &shape![0, row], class);
        kernel.store(&self.scores, &shape![0, row], from.score(position, class));
    }
}
