//! Finds how a stored tensor holds a value of the model: its axes may have another order, its bytes the other sign, and
//! its floats more bits.

use kilnc_ir::{Elem, Scalar, Tensor};

/// The greatest distances at which two tensors are one value. Floats differ by rounding, and quantised values also by
/// the steps that earlier layers have moved.
const FLOAT_DISTANCE: f64 = 1e-3;
const NARROW_FLOAT_DISTANCE: f64 = 2e-2;
const INTEGER_DISTANCE: f64 = 0.1;
/// Every order of the axes is tried, so more keep theirs.
const MOST_PERMUTED_AXES: usize = 5;

pub struct StoredForm {
    /// The extent of each of the value's axes, and its stride in the stored tensor.
    axes: Vec<(usize, usize)>,
    /// What brings a stored number to the value's type.
    shift: f64,
    /// The norm of the difference, as a share of the value's.
    pub distance: f64,
}

impl StoredForm {
    /// The form under which `stored` is most like `value`, if it is enough so.
    pub fn find(stored: &Tensor, value: &Tensor) -> Option<StoredForm> {
        let shift = match (stored.elem(), value.elem()) {
            (Elem::I8, Elem::U8) => 128.0,
            (Elem::U8, Elem::I8) => -128.0,
            (from, to) if from.is_float() == to.is_float() => 0.0,
            _ => return None,
        };
        if stored.len() != value.len() || value.is_empty() {
            return None;
        }
        let limit = match value.elem() {
            Elem::F32 | Elem::F64 => FLOAT_DISTANCE,
            elem if elem.is_float() => NARROW_FLOAT_DISTANCE,
            _ => INTEGER_DISTANCE,
        };
        let forms = layouts(value.shape()).into_iter().map(|axes| {
            let form = StoredForm { axes, shift, distance: 0.0 };
            StoredForm { distance: distance(&form.restored(stored, value), value), ..form }
        });
        forms
            .filter(|form| form.distance <= limit)
            .min_by(|one, other| one.distance.total_cmp(&other.distance))
    }

    /// A tensor of this form, in the type and the shape of `value`.
    pub fn restored(&self, stored: &Tensor, value: &Tensor) -> Tensor {
        let element = |mut position: usize| {
            let mut offset = 0;
            for (extent, stride) in self.axes.iter().rev() {
                offset += position % extent * stride;
                position /= extent;
            }
            let number = stored.get(offset);
            if self.shift == 0.0 { number } else { Scalar::from(number.to_f64() + self.shift) }
                .cast(value.elem())
        };
        Tensor::new(value.elem(), value.shape(), (0..value.len()).map(element))
    }
}

/// The extents and strides of the axes longer than 1, for each order in which they can lie. Their own comes first.
fn layouts(shape: &[usize]) -> Vec<Vec<(usize, usize)>> {
    let mut extents = Vec::from_iter(shape.iter().copied().filter(|&extent| extent > 1));
    if extents.len() > MOST_PERMUTED_AXES {
        extents = vec![extents.iter().product()];
    }
    let mut orders: Vec<Vec<usize>> = vec![Vec::new()];
    for axis in 0..extents.len() {
        let mut longer = Vec::new();
        for order in &orders {
            longer.extend((0..=axis).rev().map(|at| [&order[..at], &[axis], &order[at..]].concat()));
        }
        orders = longer;
    }
    let layout = |order: &Vec<usize>| {
        let mut axes = vec![(0, 0); extents.len()];
        let mut stride = 1;
        for &axis in order.iter().rev() {
            axes[axis] = (extents[axis], stride);
            stride *= extents[axis];
        }
        axes
    };
    orders.iter().map(layout).collect()
}

/// Integers are measured from their mean, as their zero point is unknown. NaN if only one has a NaN somewhere.
fn distance(one: &Tensor, value: &Tensor) -> f64 {
    let numbers = || value.iter().map(Scalar::to_f64);
    let centre = if value.elem().is_float() { 0.0 } else { numbers().sum::<f64>() / value.len() as f64 };
    let mut error = 0.0;
    let mut size = 0.0;
    for (got, wanted) in one.iter().map(Scalar::to_f64).zip(numbers()) {
        if got != wanted && !(got.is_nan() && wanted.is_nan()) {
            error += (got - wanted).powi(2);
        }
        if wanted.is_finite() {
            size += (wanted - centre).powi(2);
        }
    }
    if error == 0.0 { 0.0 } else { (error / size).sqrt() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_order_of_equal_axes_and_the_sign_are_found_and_another_value_is_not() {
        let value = Tensor::new(Elem::U8, &[1, 2, 2, 2], [0, 30, 60, 90, 120, 150, 180, 210]);
        let channels_last = [0, 120, 30, 150, 60, 180, 90, 210].map(|byte| byte - 128);
        let stored = Tensor::new(Elem::I8, &[2, 2, 2], channels_last);
        assert_eq!(StoredForm::find(&stored, &value).unwrap().restored(&stored, &value), value);
        let rectified = Tensor::new(Elem::I8, &[2, 2, 2], channels_last.map(|byte| byte.max(0)));
        assert!(StoredForm::find(&rectified, &value).is_none());
    }
}
