//! Non-maximum suppression: the best boxes that do not overlap a better one too much.

use crate::{Sorter, trusted};
use kilnc_ir::{Elem, Expr, Index, KernelBuilder, Value, shape};

/// The low and the high edge of a box, on each of its two axes.
pub type Edges = [(Expr, Expr); 2];

/// The edges of a box whose four coordinates are two opposite corners, in either order.
pub fn between_corners(coordinate: impl Fn(usize) -> Expr) -> Edges {
    [0, 1].map(|axis| {
        let first = coordinate(axis);
        let second = coordinate(axis + 2);
        (first.least(&second), first.greatest(&second))
    })
}

/// The area of the intersection over that of the union. Empty boxes overlap nothing.
pub fn overlap(a: &Edges, b: &Edges) -> Expr {
    let area = |edges: &Edges| (&edges[0].1 - &edges[0].0) * (&edges[1].1 - &edges[1].0);
    let [height, width] = [0, 1].map(|axis| a[axis].1.least(&b[axis].1) - a[axis].0.greatest(&b[axis].0));
    let shared = &height * &width;
    height.above(0).and(width.above(0)).select(&shared / (area(a) + area(b) - &shared), 0)
}

/// One round of suppression, such as that of one class. A box is known by its position.
pub struct Contest<'a> {
    pub score: &'a dyn Fn(&Index) -> Expr,
    pub edges: &'a dyn Fn(&Index) -> Edges,
    /// Whether a score takes part. It must be false for NaN, which has no place in the order.
    pub is_candidate: &'a dyn Fn(Expr) -> Expr,
    /// Whether an [`overlap`] with a better box removes a box.
    pub is_too_close: &'a dyn Fn(Expr) -> Expr,
    /// The most boxes to keep.
    pub limit: &'a Index,
}

/// The working memory for any number of rounds in one kernel.
pub struct Suppression {
    count: Index,
    candidates: Value,
    order: Value,
}

impl Suppression {
    pub fn new(kernel: &mut KernelBuilder, count: &Index) -> Suppression {
        let candidates = kernel.scratch(Elem::I32, &shape![count]);
        let order = kernel.scratch(Elem::I32, &shape![count]);
        Suppression { count: count.clone(), candidates, order }
    }

    /// The position of a box that the last round kept. The best has rank 0, and of equal scores the earlier is better.
    pub fn kept(&self, rank: &Index) -> Index {
        trusted(self.order.at(&shape![rank]))
    }

    /// Gives the number of boxes that are kept.
    pub fn run(&self, kernel: &mut KernelBuilder, contest: Contest) -> Index {
        let candidate = |n: &Index| trusted(self.candidates.at(&shape![n]));
        let passed = kernel.local(Expr::zero(Elem::I64));
        kernel.repeat(&self.count, |kernel, position| {
            kernel.when((contest.is_candidate)((contest.score)(position)), |kernel| {
                kernel.store(&self.candidates, &[trusted(passed.get())], position);
                kernel.set(&passed, passed.get() + 1);
            });
        });
        let is_better = |a: &Index, b: &Index| {
            let first = (contest.score)(&candidate(a));
            let second = (contest.score)(&candidate(b));
            first.above(&second).or(first.equals(&second).and(a.below(b)))
        };
        let sorter = Sorter { order: &self.order, precedes: &is_better };
        let passed = trusted(passed.get());
        sorter.sort(kernel, &passed, &passed);

        let found = kernel.local(Expr::zero(Elem::I64));
        let so_far = trusted(found.get());
        kernel.repeat(&passed, |kernel, rank| {
            kernel.when(so_far.at_least(contest.limit), KernelBuilder::leave_loop);
            let position = kernel.keep_index(candidate(&sorter.position(rank)));
            let own = (contest.edges)(&position).map(|(low, high)| (kernel.keep(low), kernel.keep(high)));
            let is_kept = kernel.local(true);
            kernel.repeat(&so_far, |kernel, earlier| {
                let better = (contest.edges)(&self.kept(earlier));
                kernel.when((contest.is_too_close)(overlap(&own, &better)), |kernel| {
                    kernel.set(&is_kept, false);
                    kernel.leave_loop();
                });
            });
            // The kept boxes take the places in the order that have been read already.
            kernel.when(is_kept.get(), |kernel| {
                kernel.store(&self.order, &shape![&so_far], &position);
                kernel.set(&found, found.get() + 1);
            });
        });
        so_far
    }
}
