//! Reads numbers and constant tensors.

use super::tokens::Tokens;
use super::{Parsed, fault, variant};
use crate::{Elem, Scalar, Tensor};

/// A short text can ask for a constant of any size, which must not exhaust the memory.
const MOST_ELEMENTS: usize = 1 << 28;

/// The type of a number that nothing else gives one.
pub fn default_elem(text: &str) -> Elem {
    if text.parse::<bool>().is_ok() {
        Elem::Bool
    } else if text.parse::<i128>().is_ok() {
        Elem::I64
    } else {
        Elem::F32
    }
}

pub fn scalar(text: &str, elem: Elem, line: usize) -> Parsed<Scalar> {
    let value = match (elem, elem.int_range()) {
        (Elem::Bool, _) => text.parse::<bool>().ok().map(Scalar::from),
        (_, Some((least, most))) => {
            let value = text.parse().ok().filter(|value| (least..=most).contains(value));
            value.map(|value| Scalar::from_int(elem, value))
        }
        (Elem::F64, _) => text.parse::<f64>().ok().map(Scalar::from),
        _ => text.parse::<f32>().ok().map(|value| Scalar::from(value).cast(elem)),
    };
    value.map_or_else(|| fault(line, format!("{text} is no {elem}")), Ok)
}

impl Tokens {
    pub fn elem(&mut self) -> Parsed<Elem> {
        let line = self.line();
        let name = self.word()?;
        variant(&Elem::ALL, &name).map_or_else(|| fault(line, format!("there is no type `{name}`")), Ok)
    }

    /// A type, and then `{1, 2, 3}`, a pattern to repeat as in `{1, 2, ...}`, or `random(SEED, LEAST, MOST)`.
    pub fn tensor(&mut self) -> Parsed<Tensor> {
        let line = self.line();
        let elem = self.elem()?;
        self.expect("[")?;
        let shape: Vec<usize> = self.list("]", Tokens::number)?;
        let count = shape.iter().fold(1, |count: usize, &extent| count.saturating_mul(extent));
        if count > MOST_ELEMENTS {
            return fault(line, format!("a constant exceeds the limit of {MOST_ELEMENTS} elements"));
        }
        let elements =
            if self.take("random") { self.random(elem, count)? } else { self.listed(elem, count)? };
        Ok(Tensor::new(elem, &shape, elements))
    }

    fn scalar(&mut self, elem: Elem) -> Parsed<Scalar> {
        let line = self.line();
        scalar(&self.literal()?, elem, line)
    }

    fn listed(&mut self, elem: Elem, count: usize) -> Parsed<Vec<Scalar>> {
        let line = self.line();
        self.expect("{")?;
        let mut elements = Vec::new();
        while self.has_item("}", elements.len())? {
            if (1..=count).contains(&elements.len()) && self.take("...") {
                self.expect("}")?;
                return Ok(elements.into_iter().cycle().take(count).collect());
            }
            elements.push(self.scalar(elem)?);
        }
        if elements.len() != count {
            return fault(line, format!("the shape has {count} elements, and {} are given", elements.len()));
        }
        Ok(elements)
    }

    /// Without bounds, floats lie between -1 and 1, and integers take every value of their type.
    fn random(&mut self, elem: Elem, count: usize) -> Parsed<Vec<Scalar>> {
        let line = self.line();
        self.expect("(")?;
        let mut random = fastrand::Rng::with_seed(self.number()?);
        let mut bounds = if elem.is_float() {
            [Scalar::from(-1.0), Scalar::from(1.0)]
        } else {
            [Scalar::lowest(elem), Scalar::highest(elem)]
        };
        if self.take(",") {
            bounds[0] = self.scalar(elem)?;
            self.expect(",")?;
            bounds[1] = self.scalar(elem)?;
        }
        self.expect(")")?;
        let [least, most] = bounds;
        if least.to_int() > most.to_int() {
            return fault(line, format!("no number lies from {least} to {most}"));
        }
        let draw = |_| {
            if elem.is_float() {
                Scalar::from_float(elem, least.to_f64() + (most.to_f64() - least.to_f64()) * random.f64())
            } else {
                Scalar::from_int(elem, random.i128(least.to_int()..=most.to_int()))
            }
        };
        Ok((0..count).map(draw).collect())
    }
}
