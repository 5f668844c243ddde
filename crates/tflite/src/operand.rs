//! A tensor with what the file says of its quantisation.

use crate::model::Declaration;
use kilnc_ir::{Elem, Expr, Index, Numbers, Quantization, Result, Value, bail, ensure};

#[derive(Clone)]
pub struct Operand<'a> {
    pub value: Value,
    pub declared: &'a Declaration,
}

impl std::ops::Deref for Operand<'_> {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.value
    }
}

impl Operand<'_> {
    pub fn extents(&self) -> Vec<usize> {
        self.static_shape().expect("only an operator that asks for them gets computed sizes")
    }

    pub fn of_fixed_shape(self) -> Result<Self> {
        match self.static_shape() {
            Some(_) => Ok(self),
            None => Err(self.declared.size_is_computed()),
        }
    }

    pub fn is_quantized(&self) -> bool {
        self.declared.is_quantized()
    }

    pub fn affine(&self) -> Result<Affine> {
        self.declared.affine()
    }
}

/// One scale and one zero point.
#[derive(Clone, Copy, PartialEq)]
pub struct Affine {
    pub elem: Elem,
    pub scale: f32,
    pub zero: i32,
}

/// The least and the greatest value.
pub type Limits = (i32, i32);

pub fn limits_of(elem: Elem) -> Limits {
    elem.int_range().map_or((0, 0), |(least, most)| (least as i32, most as i32))
}

impl Affine {
    /// As an `I32`, less the zero point.
    pub fn centred(&self, stored: Expr) -> Expr {
        stored.cast(Elem::I32) - self.zero
    }

    /// The same with a zero point that training changes.
    pub fn centred_by(&self, stored: Expr, numbers: Numbers) -> Expr {
        stored.cast(Elem::I32) - numbers.scalar(self.zero)
    }

    /// The limits of a centred value.
    pub fn range(&self) -> (i64, i64) {
        let (least, most) = limits_of(self.elem);
        (i64::from(least) - i64::from(self.zero), i64::from(most) - i64::from(self.zero))
    }

    /// The stored value of a number of steps from the zero point.
    pub fn saturated(&self, steps: Expr) -> Expr {
        let (least, most) = limits_of(self.elem);
        (steps + self.zero).clamped(least, most).cast(self.elem)
    }

    /// The stored value that is nearest to a real one.
    pub fn nearest(&self, real: f32) -> i32 {
        let (least, most) = limits_of(self.elem);
        ((real / self.scale).round() as i32).saturating_add(self.zero).clamp(least, most)
    }

    /// TFLite Micro combines scales in double precision.
    pub fn wide_scale(&self) -> f64 {
        self.scale.into()
    }

    /// Whether this is the quantisation that a kernel takes for granted. Converters round its scale a little.
    pub fn is_about(&self, scale: f32, zero: i32) -> bool {
        self.zero == zero && (self.scale / scale - 1.0).abs() < 1e-3
    }
}

impl Declaration {
    pub fn is_quantized(&self) -> bool {
        self.elem.is_int() && self.elem.bits() <= 16 && self.scales.scales.iter().any(|&scale| scale != 0.0)
    }

    pub fn extents(&self) -> Vec<Index> {
        self.shape.iter().map(|&extent| extent.into()).collect()
    }

    pub fn affine(&self) -> Result<Affine> {
        ensure!(
            self.scales.scales.len() <= 1,
            "'{}' has a scale for each channel, and must have one",
            self.name
        );
        Ok(self.along(0, 1)?[0])
    }

    /// One for each of the `count` positions of an axis, or one for them all.
    pub fn along(&self, axis: usize, count: usize) -> Result<Vec<Affine>> {
        let name = &self.name;
        let elem = self.elem;
        let given = &self.scales;
        ensure!(
            elem.is_int() && elem.bits() <= 32 && elem != Elem::U32,
            "'{name}' is {elem}, which is no quantised type"
        );
        match given.scales.len() {
            0 if self.blocks.is_some() => bail!("'{name}' has scales in blocks, which this node cannot take"),
            0 => bail!("'{name}' has no scale"),
            1 => {}
            length => ensure!(
                (given.axis, length) == (axis, count),
                "'{name}' has {length} scales along axis {}, and must have one, or {count} along axis {axis}",
                given.axis
            ),
        }
        let (least, most) = limits_of(elem);
        let affine = |n: usize| {
            let scale = given.scales[n];
            let zero = given.zero_points.get(n).or(given.zero_points.first()).copied().unwrap_or(0);
            // A channel of zeros may have the scale 0.
            let is_usable = scale.is_finite() && (scale > 0.0 || (scale == 0.0 && self.data.is_some()));
            ensure!(is_usable, "'{name}' has the scale {scale}, and it must be positive");
            ensure!(
                (least.into()..=most.into()).contains(&zero),
                "the zero point of '{name}' is {zero}, which is no {elem}"
            );
            Ok(Affine { elem, scale, zero: zero as i32 })
        };
        (0..given.scales.len()).map(affine).collect()
    }

    pub fn quantization(&self) -> Option<Quantization> {
        self.affine().ok().map(|affine| Quantization { scale: affine.scale, zero_point: affine.zero.into() })
    }
}
