//! Det, by Gaussian elimination with partial pivoting.

use crate::ops::movement::ordering::trusted;
use crate::ops::prelude::*;

pub const OPERATORS: &[Operator] = &[op("Det", determinant)];

fn determinant(cx: &mut Context) -> Result<Outputs> {
    let x = cx.ranked(0, 2..)?;
    let (batch, sides) = x.shape().split_at(x.rank() - 2);
    let size = cx.same_extent(&sides[0], &sides[1], "the sides of the matrix")?;
    let wide = x.elem().arithmetic();
    Ok(cx.kernel(|kernel| {
        let determinants = kernel.output(x.elem(), batch);
        let matrix = kernel.scratch(wide, &shape![&size, &size]);
        kernel.repeat_over(batch, |kernel, which| {
            kernel.repeat_over(matrix.shape(), |kernel, at| {
                kernel.store(&matrix, at, x.at(&[which, at].concat()))
            });
            let product = kernel.local(Expr::float(wide, 1.0));
            kernel.repeat(&size, |kernel, step| {
                let remaining = &size - 1 - step;
                let best = kernel.local(step);
                let pivot_row = trusted(best.get());
                kernel.repeat(&remaining, |kernel, below| {
                    let row = step + 1 + below;
                    let is_larger = at!(matrix[&row, step]).abs().above(at!(matrix[&pivot_row, step]).abs());
                    kernel.when(is_larger, |kernel| kernel.set(&best, row));
                });
                kernel.when(!pivot_row.equals(step), |kernel| {
                    kernel.set(&product, -product.get());
                    kernel.repeat(&size, |kernel, column| {
                        let displaced = kernel.keep(at!(matrix[step, column]));
                        kernel.store(&matrix, &shape![step, column], at!(matrix[&pivot_row, column]));
                        kernel.store(&matrix, &shape![&pivot_row, column], displaced);
                    });
                });
                let pivot = kernel.keep(at!(matrix[step, step]));
                kernel.set(&product, product.get() * &pivot);
                kernel.repeat(&remaining, |kernel, below| {
                    let row = step + 1 + below;
                    // Under a pivot of 0 the column is already clear.
                    let leading = at!(matrix[&row, step]);
                    let factor = kernel.keep(pivot.equals(0).select(&leading, &leading / &pivot));
                    kernel.repeat(&remaining, |kernel, right| {
                        let column = step + 1 + right;
                        let reduced = at!(matrix[&row, &column]) - &factor * at!(matrix[step, &column]);
                        kernel.store(&matrix, &shape![&row, column], reduced);
                    });
                });
            });
            kernel.store(&determinants, which, &product);
        });
        determinants.into()
    }))
}
