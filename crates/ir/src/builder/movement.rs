//! The data movements that many operators are made of. The caller has checked axes and shapes.

use super::Builder;
use crate::{Elem, Expr, Index, Value, Write};

impl Builder {
    /// The same elements in row-major order; the element counts must be equal when the program runs.
    pub fn reshape(&mut self, value: &Value, shape: &[Index]) -> Value {
        let fixed: Option<Vec<usize>> = shape.iter().map(Index::as_usize).collect();
        match value.data().zip(fixed).and_then(|(tensor, shape)| tensor.reshaped(shape)) {
            _ if value.shape() == shape => value.clone(),
            Some(tensor) => Value::constant(tensor),
            None => self
                .compute(value.elem(), shape, |at| value.at(&reshaped_subscripts(at, shape, value.shape()))),
        }
    }

    /// Axis `n` of the result is axis `permutation[n]` of the value.
    pub fn transpose(&mut self, value: &Value, permutation: &[usize]) -> Value {
        if permutation.is_sorted() {
            return value.clone();
        }
        let shape: Vec<Index> = permutation.iter().map(|&axis| value.shape()[axis].clone()).collect();
        self.compute(value.elem(), &shape, |at| {
            let mut source = at.to_vec();
            for (&axis, at) in permutation.iter().zip(at) {
                source[axis] = at.clone();
            }
            value.at(&source)
        })
    }

    /// Joins one or more tensors that agree on every other axis.
    pub fn concat(&mut self, parts: &[Value], axis: usize) -> Value {
        if let [only] = parts {
            return only.clone();
        }
        let mut shape = parts[0].shape().to_vec();
        let mut start = Index::from(0);
        let mut writes = Vec::new();
        for part in parts {
            let mut extents = shape.clone();
            extents[axis] = part.shape()[axis].clone();
            writes.push(Write::new(&extents, |at| {
                let mut target = at.to_vec();
                target[axis] = &at[axis] + &start;
                (target, part.at(at))
            }));
            start = start + &extents[axis];
        }
        shape[axis] = start;
        self.assemble(parts[0].elem(), &shape, writes)
    }

    /// A vector of the given elements, such as a shape.
    pub fn vector(&mut self, elem: Elem, elements: &[Expr]) -> Value {
        let write = |(n, element): (usize, &Expr)| Write::new(&[], |_| (vec![n.into()], element.clone()));
        self.assemble(elem, &[elements.len().into()], elements.iter().enumerate().map(write).collect())
    }
}

/// Matches runs of axes with equal products, so that only the axes that really merge or split need a division.
fn reshaped_subscripts(at: &[Index], from: &[Index], to: &[Index]) -> Vec<Index> {
    let mut subscripts = Vec::new();
    let mut start = 0;
    for end in 1..=from.len() {
        let count = Index::product(&from[start..end]);
        let done = subscripts.len();
        if let Some(stop) = (done..=to.len()).find(|&stop| Index::product(&to[done..stop]) == count)
            && stop < to.len()
        {
            subscripts.extend(Index::flatten(&at[start..end], &from[start..end]).unflatten(&to[done..stop]));
            start = end;
        }
    }
    let rest = Index::flatten(&at[start..], &from[start..]).unflatten(&to[subscripts.len()..]);
    [subscripts, rest].concat()
}
