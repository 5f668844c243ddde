//! ONNX Runtime's Inverse, by Gauss-Jordan elimination with partial pivoting. A singular matrix gives infinities or NaN.

use crate::ops::movement::ordering::trusted;
use crate::ops::prelude::*;

pub const OPERATORS: &[Operator] = &[op("Inverse", inverse).domain("com.microsoft")];

fn inverse(cx: &mut Context) -> Result<Outputs> {
    let x = cx.ranked(0, 2..)?;
    let (batch, sides) = x.shape().split_at(x.rank() - 2);
    let size = cx.same_extent(&sides[0], &sides[1], "the sides of the matrix")?;
    let square = shape![&size, &size];
    let wide = x.elem().arithmetic();
    Ok(cx.kernel(|kernel| {
        // The matrix with the identity to its right.
        let rows = kernel.scratch(wide, &shape![&size, &size * 2]);
        let inverses = kernel.output(x.elem(), &[batch, &square].concat());
        kernel.repeat_over(batch, |kernel, which| {
            kernel.repeat_over(&square, |kernel, at| {
                kernel.store(&rows, at, x.at(&[which, at].concat()));
                kernel.store(&rows, &shape![&at[0], &size + &at[1]], at[0].equals(&at[1]));
            });
            kernel.repeat(&size, |kernel, step| {
                let best = kernel.local(step);
                let pivot_row = trusted(best.get());
                kernel.repeat(&size - 1 - step, |kernel, below| {
                    let row = step + 1 + below;
                    let is_larger = at!(rows[&row, step]).abs().above(at!(rows[&pivot_row, step]).abs());
                    kernel.when(is_larger, |kernel| kernel.set(&best, row));
                });
                let pivot = kernel.keep(at!(rows[&pivot_row, step]));
                kernel.repeat(&size * 2, |kernel, column| {
                    let scaled = kernel.keep(at!(rows[&pivot_row, column]) / &pivot);
                    kernel.store(&rows, &shape![&pivot_row, column], at!(rows[step, column]));
                    kernel.store(&rows, &shape![step, column], scaled);
                });
                kernel.repeat(&size, |kernel, row| {
                    kernel.when(!row.equals(step), |kernel| {
                        let factor = kernel.keep(at!(rows[row, step]));
                        kernel.repeat(&size * 2, |kernel, column| {
                            let reduced = at!(rows[row, column]) - &factor * at!(rows[step, column]);
                            kernel.store(&rows, &shape![row, column], reduced);
                        });
                    });
                });
            });
            kernel.repeat_over(&square, |kernel, at| {
                kernel.store(&inverses, &[which, at].concat(), at!(rows[&at[0], &size + &at[1]]));
            });
        });
        inverses.into()
    }))
}
