//! Finds subscripts that leave their tensor whatever sizes the op is given, and dimensions with no extent.
//!
//! Each subscript is tried on sizes that favour it: the axis it runs along is long, every unrelated size is
//! small, and attributes have their defaults. Instantiation checks the actual sizes.

use crate::affine::{Affine, Term};
use crate::error::Result;
use crate::model::{Access, Comprehension, Definition};

const LONG: i64 = 1 << 20;
const SMALL: i64 = 2;

pub(super) fn check(definition: &Definition) -> Result<()> {
    for comprehension in &definition.comprehensions {
        let reads = definition.reads(comprehension);
        for dim in comprehension.reduction.iter().flat_map(|reduction| reduction.dims.iter().flatten()) {
            if !reads.iter().flat_map(Access::dims).any(|used| used == dim.text) {
                let error = dim.span.error(format!("nothing gives the reduced dimension `{dim}` an extent"));
                return Err(error.help("use it in a subscript, or in the index_dims of an input"));
            }
        }
        for access in &reads {
            for (subscript, extent) in axes(definition, access) {
                let trial =
                    Trial { definition, comprehension, reads: &reads, axis_symbol: extent.as_symbol() };
                if let Some(side) = trial.leaves(subscript, extent) {
                    let name = &access.operand;
                    let error = |how: &str| {
                        subscript
                            .span
                            .error(format!("the subscript `{subscript}` can leave `{name}`: it {how}"))
                    };
                    return Err(match side {
                        Side::Start => error("goes below 0"),
                        Side::End => error(&format!("goes past the extent `{extent}`")).help(
                            "give the output a symbol of its own, and its extent is the largest that fits",
                        ),
                    });
                }
            }
        }
    }
    Ok(())
}

/// Each subscript of an access, with the declared extent of its axis.
fn axes<'a>(
    definition: &'a Definition,
    access: &'a Access,
) -> impl Iterator<Item = (&'a Affine, &'a Affine)> {
    access
        .subscripts
        .iter()
        .zip(definition.operand(&access.operand.text).map_or(&[][..], |operand| operand.shape()))
}

enum Side {
    Start,
    End,
}

struct Trial<'a> {
    definition: &'a Definition,
    comprehension: &'a Comprehension,
    reads: &'a [Access],
    axis_symbol: Option<&'a str>,
}

impl Trial<'_> {
    fn leaves(&self, subscript: &Affine, extent: &Affine) -> Option<Side> {
        // With a dimension twice in a subscript, interval arithmetic overstates its range.
        let mut dims: Vec<&str> = subscript.dims().collect();
        dims.sort_unstable();
        if dims.windows(2).any(|pair| pair[0] == pair[1]) {
            return None;
        }
        let (low, high) = subscript.range(&|leaf| match leaf {
            Term::Dim(dim) => Some((0, self.extent_of(dim).unwrap_or(1).max(1) - 1)),
            Term::Symbol(symbol) => self.known_size(symbol).map(|size| (size, size)),
            _ => None,
        })?;
        if low < 0 {
            return Some(Side::Start);
        }
        // A compound extent only introduces symbols.
        let is_exact = !matches!(extent.term, Term::Binary(..));
        (is_exact && high >= self.size(extent)?).then_some(Side::End)
    }

    fn known_size(&self, symbol: &str) -> Option<i64> {
        self.definition.default_of(symbol).or((self.axis_symbol == Some(symbol)).then_some(LONG))
    }

    /// `None` if a symbol in it is left to inference.
    fn size(&self, extent: &Affine) -> Option<i64> {
        let inputs = || self.definition.operands.iter().filter(|operand| operand.is_input());
        let range = extent.range(&|leaf| {
            let Term::Symbol(symbol) = leaf else { return None };
            let is_given = inputs().flat_map(|input| input.shape()).any(|e| e.as_symbol() == Some(symbol));
            self.known_size(symbol).or(is_given.then_some(SMALL)).map(|size| (size, size))
        });
        range.map(|range| range.0)
    }

    fn extent_of(&self, dim: &str) -> Option<i64> {
        let is_dim = |axis: &(&Affine, &Affine)| axis.0.as_dim() == Some(dim);
        if let Some((_, extent)) = axes(self.definition, &self.comprehension.target).find(is_dim) {
            return self.size(extent);
        }
        if self.comprehension.shifted_reads(dim).next().is_some() {
            return None;
        }
        let (_, extent) = self.reads.iter().flat_map(|access| axes(self.definition, access)).find(is_dim)?;
        if matches!(extent.term, Term::Binary(..)) { None } else { self.size(extent) }
    }
}
