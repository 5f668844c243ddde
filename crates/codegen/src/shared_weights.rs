//! Finds the weights that kernels of different kinds read, so that all read one copy.
//!
//! A kernel usually packs its weights for its own tiles. These get the fixed layout instead, which depends only on the
//! logical matrix. Equal arrays are stored once, so nothing more is needed, and a wrong guess here only costs room.

use crate::schedule::PackedTable;
use kilnc_ir::{Contraction, Expr, Index, Node, Program, Rewriter, Tensor, Value};
use std::collections::HashMap;

/// Smaller constants are not worth a layout that may be slower.
const FEWEST_ELEMENTS: usize = 1025;

/// These are lists, since hashing a tensor reads all of it, and comparing two stops at their first difference.
#[derive(Debug, Default)]
pub struct SharedWeights {
    /// Those that products read in the fixed layout, as flat tensors.
    fixed: Vec<Tensor>,
    /// The tables that are also a product's weights, each with its axis that the product takes for columns.
    tables: Vec<(Tensor, usize)>,
}

/// The large constants that one program reads.
#[derive(Default)]
struct Reads {
    all: Vec<Tensor>,
    /// The matrices that it indexes by data, such as embeddings.
    tables: Vec<Tensor>,
    /// The matrices of its float products, each with the axis of its columns.
    matrices: Vec<(Tensor, usize)>,
}

impl SharedWeights {
    pub fn of(programs: &[&Program]) -> SharedWeights {
        let reads = Vec::from_iter(programs.iter().map(|program| Reads::of(program)));
        let mut shared = SharedWeights::default();
        for (number, own) in reads.iter().enumerate() {
            let is_read_earlier =
                |data: &&Tensor| reads[..number].iter().any(|earlier| earlier.all.contains(data));
            shared.fixed.extend(own.all.iter().filter(is_read_earlier).cloned());
        }
        for table in reads.iter().flat_map(|own| &own.tables) {
            for (matrix, column_axis) in reads.iter().flat_map(|own| &own.matrices) {
                let table_axis = if matrix == table {
                    *column_axis
                } else if is_transpose(matrix, table) {
                    1 - column_axis
                } else {
                    continue;
                };
                shared.fixed.push(flat(matrix));
                shared.tables.push((table.clone(), table_axis));
            }
        }
        shared
    }

    pub(crate) fn are_read_by(&self, load: &Expr) -> bool {
        let data = load.as_load().and_then(|(array, _)| array.data());
        data.is_some_and(|data| self.fixed.contains(data))
    }

    /// The program, with its tables looked up in the arrays that their products read.
    pub(crate) fn with_packed_tables(&self, program: &Program) -> Program {
        let mut program = program.clone();
        if self.tables.is_empty() {
            return program;
        }
        let mut packed: HashMap<Value, Option<PackedTable>> = HashMap::new();
        let mut rewriter = Rewriter::default().on_load(|table, at| {
            if !is_lookup(table, at) {
                return None;
            }
            let pack = || {
                let (data, column_axis) = self.tables.iter().find(|(data, _)| table.data() == Some(data))?;
                PackedTable::new(data, *column_axis)
            };
            Some(packed.entry(table.clone()).or_insert_with(pack).as_ref()?.at(at))
        });
        for node in &mut program.nodes {
            rewriter.node(node);
        }
        program
    }
}

impl Reads {
    fn of(program: &Program) -> Reads {
        let mut reads = Reads::default();
        let mut pending: Vec<&Node> = program.nodes.iter().collect();
        while let Some(node) = pending.pop() {
            pending.extend(node.regions().into_iter().flat_map(|region| &region.nodes));
            for part in Expr::all_in(node.own_exprs()) {
                reads.note(&part);
            }
        }
        reads
    }

    fn note(&mut self, part: &Expr) {
        if let Some((value, at)) = part.as_load()
            && let Some(data) = value.data().filter(|data| data.len() >= FEWEST_ELEMENTS)
        {
            self.all.push(flat(data));
            if is_lookup(value, at) && !self.tables.contains(data) {
                self.tables.push(data.clone());
            }
        }
        if let Ok(product) = Contraction::of_sum(part)
            && let ([reduced], Ok(weighted)) = (product.axes, product.weighted())
            && let Some((_, at @ [_, _])) = weighted.weights.as_load()
            && let Some(reduced_axis) = at.iter().position(|subscript| subscript.as_var() == Some(reduced))
            && product.elem().is_float()
        {
            self.matrices.push((weighted.data.clone(), 1 - reduced_axis));
        }
    }
}

fn is_lookup(value: &Value, at: &[Index]) -> bool {
    value.data().is_some() && at.len() == 2 && at.iter().any(Index::reads_data)
}

fn flat(data: &Tensor) -> Tensor {
    data.reshaped(vec![data.len()]).expect("the count is the same")
}

fn is_transpose(matrix: &Tensor, other: &Tensor) -> bool {
    let &[rows, columns] = matrix.shape() else { return false };
    if other.elem() != matrix.elem() || other.shape() != [columns, rows] {
        return false;
    }
    let size = matrix.elem().bytes();
    let mut elements = matrix.bytes().chunks_exact(size).enumerate();
    elements
        .all(|(n, element)| other.bytes()[(n % columns * rows + n / columns) * size..].starts_with(element))
}
