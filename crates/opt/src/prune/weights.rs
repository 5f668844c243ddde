//! The constant factor of a sum of products, slice by slice.

use kilnc_ir::{Contraction, Elem, Expr, ExprKind, Index, Scalar, Tensor, Value, Var};
use std::cell::OnceCell;

pub struct Weights {
    data: Tensor,
    position: Index,
    axes: Vec<Var>,
    largest: OnceCell<f64>,
}

impl Weights {
    /// Matches a sum of an operand times constant weights, and gives the operand with them.
    pub fn of_sum(sum: &Expr) -> Option<(Expr, Weights)> {
        let ExprKind::Reduce(reduction, _) = sum.kind() else { return None };
        let weighted = Contraction::of(reduction).ok()?.weighted().ok()?;
        if !weighted.has_usual_types() {
            return None;
        }
        let weights = Weights {
            data: weighted.data.clone(),
            position: weighted.weights.constant_position()?,
            axes: weighted.weights.free_vars(),
            largest: OnceCell::new(),
        };
        Some((weighted.operand.clone(), weights))
    }

    pub fn elem(&self) -> Elem {
        self.data.elem()
    }

    pub fn uses(&self, axis: &Var) -> bool {
        self.axes.contains(axis)
    }

    /// The greatest magnitude, which is infinite if a weight is not finite.
    pub fn largest(&self) -> f64 {
        *self.largest.get_or_init(|| self.data.magnitudes().1)
    }

    /// Whether all the weights at one value of an axis are zero. In most slices the first weight decides it.
    pub fn are_zero_at(&self, axis: &Var, value: usize) -> bool {
        fn all_zero(data: &Tensor, first: i64, axes: &[(i64, i64)]) -> bool {
            match axes.split_first() {
                None => !data.get(first as usize).is_true(),
                Some((&(extent, stride), inner)) => {
                    (0..extent).all(|n| all_zero(data, first + n * stride, inner))
                }
            }
        }
        let mut first = self.position.constant_term();
        let mut others = Vec::new();
        for term in self.position.terms() {
            match &term.factors[..] {
                [kilnc_ir::Atom::Var(var)] if var == axis => first += term.coefficient * value as i64,
                factors => others.push((factors[0].range().max + 1, term.coefficient)),
            }
        }
        all_zero(&self.data, first, &others)
    }

    /// The sum, plus what the channels of `axis` that have a factor add to it.
    pub fn added_to(&self, sum: &Expr, axis: &Var, factors: &[Option<Scalar>]) -> Expr {
        let ExprKind::Reduce(reduction, _) = sum.kind() else { unreachable!("a sink is a reduction") };
        let (taps, filters): (Vec<Var>, Vec<Var>) = self
            .axes
            .iter()
            .filter(|var| *var != axis)
            .cloned()
            .partition(|var| reduction.axes.contains(var));
        let (starts, steps) = self
            .position
            .starts_and_steps(&filters, &[std::slice::from_ref(axis), &taps].concat())
            .expect("the position of weights has fixed strides");
        let channels = || steps.chunks(steps.len() / factors.len()).zip(factors);
        // Every product and partial sum of integers is exact in 64 bits, and then wraps as the sum would have.
        let total = |start: &i64| {
            let parts =
                channels().filter_map(|(steps, factor)| Some((steps, factor.filter(|x| x.is_true())?)));
            let terms = parts.flat_map(|(steps, x)| {
                steps.iter().map(move |step| (x, self.data.get((start + step) as usize)))
            });
            match sum.elem() {
                Elem::I32 => {
                    Scalar::from(terms.map(|(x, w)| x.to_i64() * w.to_i64()).fold(0, i64::wrapping_add))
                }
                _ => Scalar::from(terms.map(|(x, w)| x.to_f64() * w.to_f64()).sum::<f64>()),
            }
        };
        let shape: Vec<usize> = filters.iter().filter_map(|filter| filter.extent().as_usize()).collect();
        let totals = Tensor::new(sum.elem(), &shape, starts.iter().map(total));
        if totals.iter().all(|total| !total.is_true()) {
            return sum.clone();
        }
        sum + Value::constant(totals).at(&Var::indices(&filters))
    }
}
