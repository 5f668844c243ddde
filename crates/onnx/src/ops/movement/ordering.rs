//! The order of numbers and strings, and the search of a table.

use crate::data::Data;
use crate::ops::prelude::*;
pub use kilnc_nn::{precedes, trusted};
use std::cmp::Ordering;

/// An `I32` that is negative, zero or positive as `a` comes before, with or after `b`.
fn compare_numbers(a: &Expr, b: &Expr) -> Expr {
    precedes(b, a).cast(Elem::I32) - precedes(a, b).cast(Elem::I32)
}

/// The first comparison over a domain that is not zero, else zero.
pub fn lexicographic(extents: &[Index], compare: impl FnOnce(&[Index]) -> Expr) -> Expr {
    let step = |at: &[Index], so_far: &[Expr]| vec![so_far[0].equals(0).select(compare(at), &so_far[0])];
    fold(extents, &[Expr::zero(Elem::I32)], step).remove(0)
}

/// The bytes of one string, as an extent.
pub fn length_of(strings: &StringTensor, at: &[Index]) -> Index {
    strings.lengths.at(at).to_index().clamped(0, strings.width())
}

/// Compares two elements of one type. Strings go by their bytes, which is the order of their code points.
pub fn compare((a, a_at): (&Operand, &[Index]), (b, b_at): (&Operand, &[Index])) -> Expr {
    match (a, b) {
        (Operand::Tensor(a), Operand::Tensor(b)) => compare_numbers(&a.at(a_at), &b.at(b_at)),
        (Operand::Strings(a), Operand::Strings(b)) => {
            let shared = length_of(a, a_at).least(length_of(b, b_at));
            let order = lexicographic(&[shared], |i| {
                a.byte(a_at, &i[0]).cast(Elem::I32) - b.byte(b_at, &i[0]).cast(Elem::I32)
            });
            order.equals(0).select(a.lengths.at(a_at) - b.lengths.at(b_at), &order)
        }
        _ => unreachable!("the caller has checked that both are tensors of one type"),
    }
}

/// A tensor of numbers or strings, each taken from the place in `source` that `place` gives.
pub fn gathered(
    cx: &mut Context,
    source: &Operand,
    shape: &[Index],
    place: impl Fn(&[Index]) -> Vec<Index>,
) -> Result<Operand> {
    let mut gather = |value: &Value, inner: &[Index]| {
        cx.compute(value.elem(), &[shape, inner].concat(), |at| {
            let (outer, inner) = at.split_at(shape.len());
            value.at(&[&place(outer), inner].concat())
        })
    };
    Ok(match source {
        Operand::Strings(strings) => {
            let bytes = gather(&strings.bytes, &shape![strings.width()]);
            StringTensor { bytes, lengths: gather(&strings.lengths, &[]) }.into()
        }
        _ => gather(source.tensor()?, &[]).into(),
    })
}

/// Constant keys, sorted for a binary search. Of equal keys the last counts.
pub struct KeyTable {
    keys: Operand,
    /// `I32`: where each key stood in the list that was given.
    places: Value,
    count: usize,
}

impl KeyTable {
    pub fn new(keys: &Data) -> Result<KeyTable> {
        let sorted = |count: usize, order: &dyn Fn(usize, usize) -> Ordering| {
            let mut places: Vec<usize> = (0..count).rev().collect();
            places.sort_by(|&a, &b| order(a, b));
            places.dedup_by(|a, b| order(*a, *b).is_eq());
            places
        };
        let (keys, places): (Operand, _) = match keys {
            Data::Strings(strings) => {
                let places = sorted(strings.values.len(), &|a, b| strings.values[a].cmp(&strings.values[b]));
                let values: Vec<_> = places.iter().map(|&place| &strings.values[place]).collect();
                (StringTensor::constant(&[values.len()], &values)?.into(), places)
            }
            Data::Tensor(tensor) => {
                let places = sorted(tensor.len(), &|a, b| order_of_scalars(tensor.get(a), tensor.get(b)));
                let values = places.iter().map(|&place| tensor.get(place));
                (Value::constant(Tensor::vector(tensor.elem(), values)).into(), places)
            }
            _ => bail!("keys must be a tensor"),
        };
        let count = places.len();
        let places = Value::constant(Tensor::vector(Elem::I32, places.into_iter().map(|place| place as i32)));
        Ok(KeyTable { keys, places, count })
    }

    /// The place of the key for which `order`, which compares a key with what is sought, gives 0; else -1.
    fn search(&self, order: impl Fn(&Operand, &[Index]) -> Expr) -> Expr {
        let Some(last) = self.count.checked_sub(1) else { return Expr::int(Elem::I32, -1) };
        let steps = i64::from(usize::BITS - last.leading_zeros());
        let subscript = |position: &Expr| [position.to_index().clamped(0, last)];
        let found = fold(&shape![steps], &[Expr::zero(Elem::I32)], |step, low| {
            let probe = (&low[0] + (Expr::int(Elem::I32, 1) << (Index::from(steps - 1) - &step[0])))
                .least(last as i64);
            vec![order(&self.keys, &subscript(&probe)).at_most(0).select(&probe, &low[0])]
        });
        let found = subscript(&found[0]);
        order(&self.keys, &found).equals(0).select(self.places.at(&found), -1)
    }

    /// The place of a number among keys that are numbers of its type, or -1.
    pub fn place_of(&self, number: &Expr) -> Expr {
        self.search(|keys, at| compare_numbers(&keys.tensor().expect("the keys are numbers").at(at), number))
    }

    /// `I32`: the place of each element among the keys, or -1.
    pub fn places_of(&self, cx: &mut Context, elements: &Operand) -> Result<Value> {
        let given = elements.data_type();
        let known = self.keys.data_type();
        ensure!(given == known, "type mismatch: the input holds {given}, and the keys are {known}");
        Ok(cx.compute(Elem::I32, elements.shape()?, |at| {
            self.search(|keys, key| compare((keys, key), (elements, at)))
        }))
    }
}

/// The order that [`precedes`] gives at run time.
fn order_of_scalars(a: Scalar, b: Scalar) -> Ordering {
    if !a.elem().is_float() {
        return a.to_int().cmp(&b.to_int());
    }
    let a = a.to_f64();
    let b = b.to_f64();
    a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
}
