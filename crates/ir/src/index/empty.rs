//! Much of a formula for a size serves only the case that an open dimension is 0, where `n - 1` is a position from
//! the end. Taking that case apart often shows that the plain formula holds there too.

use super::{Atom, Index, Symbol};

/// Longer formulas are left as they are.
const MOST_ATOMS: usize = 200;

impl Index {
    /// Replaces symbols at any depth of index arithmetic.
    pub fn substituted(&self, value_of: &dyn Fn(&Symbol) -> Option<Index>) -> Index {
        self.map_atoms(|atom| match (atom, atom.operands()) {
            (Atom::Symbol(symbol), _) => value_of(symbol),
            (_, Some([a, b])) => Some(atom.with_operands(a.substituted(value_of), b.substituted(value_of))),
            _ => None,
        })
    }

    /// The same size, by the shortest formula that is found.
    pub fn shortened(&self) -> Index {
        let has_cases =
            |index: &Index| index.any_atom(&mut |atom| matches!(atom, Atom::Min(..) | Atom::Max(..)));
        if self.has_more_atoms_than(MOST_ATOMS) || !self.is_known_at_entry() || !has_cases(self) {
            return self.clone();
        }
        let plain = self.shifted(1).shifted(-1);
        let empty = self.possibly_empty();
        let serves = |formula: &Index| {
            formula.symbols().len() < self.symbols().len()
                && empty.iter().all(|dim| formula.where_empty(dim) == self.where_empty(dim))
        };
        [plain.clone(), plain.greatest(0)].into_iter().find(serves).unwrap_or_else(|| self.clone())
    }

    /// Whether this size is negative only where `count` is at most 0.
    pub fn is_nonnegative_or_empty(&self, count: &Index) -> bool {
        let holds = |dim: &Symbol| {
            self.where_empty(dim).is_nonnegative() || count.where_empty(dim).is_at_most(&0.into())
        };
        self.is_known_at_entry()
            && self.shifted(1).is_nonnegative()
            && self.possibly_empty().iter().all(holds)
    }

    fn possibly_empty(&self) -> Vec<Symbol> {
        let mut dims = self.symbols();
        dims.retain(|dim| dim.range().min == 0);
        dims.sort();
        dims.dedup();
        dims
    }

    fn where_empty(&self, dim: &Symbol) -> Index {
        self.substituted(&|symbol| (symbol == dim).then(|| 0.into()))
    }

    fn shifted(&self, offset: i64) -> Index {
        self.substituted(&|dim| (dim.range().min == 0).then(|| dim.index() + offset))
    }
}
