//! Stores a constant of few distinct values as short codes and a table of those values, for `--flash-budget`.
//!
//! Each load then unpacks a code and looks it up, which is exact, takes no RAM, and is slow.

use crate::dead::remove_dead;
use crate::pack_subbyte::{pack, packed_byte};
use crate::uses::{Uses, nominal, point_count, reductions_in, replace_nodes, visit_nodes};
use kilnc_ir::{Elem, Expr, Index, Node, Program, Rewriter, Tensor, Value};
use std::collections::{BTreeMap, HashMap};

/// A constant must lose this many bytes, to pay for the code that unpacks it.
const FEWEST_SAVED_BYTES: usize = 256;
/// A code is stored in fields of these widths, each in an array of its own, so that no field crosses a byte.
const FIELD_BITS: [usize; 4] = [8, 4, 2, 1];
const MOST_CODES: usize = 256;

/// A constant with its codes and its table.
pub struct Lookup {
    constant: Value,
    /// The axis at each position of which there is another table, as weights that are scaled by channel need.
    table_axis: Option<usize>,
    table: Value,
    /// The lowest bits of the codes first.
    fields: Vec<Field>,
    /// The axis whose neighbours share a byte, unless the codes are packed as one vector.
    packed_axis: Option<usize>,
    pub saved_bytes: u64,
}

struct Field {
    bits: usize,
    bytes: Value,
}

/// How the nodes read one constant.
#[derive(Default)]
struct Reading {
    loads: f64,
    /// An axis that a reduction steps along.
    summed_axis: Option<usize>,
}

/// The constants that a table makes smaller. Those that save the most for each load that they slow down come first.
pub fn candidates(program: &Program) -> Vec<Lookup> {
    let uses = Uses::of(program);
    let mut readings: BTreeMap<Value, Reading> = BTreeMap::new();
    visit_nodes(&program.nodes, &mut |node| note_readings(node, &mut readings));
    let mut ranked = Vec::new();
    for (constant, reading) in readings {
        if !uses.is_whole(&constant)
            && let Some(lookup) = Lookup::smallest(&constant, reading.summed_axis)
        {
            ranked.push((lookup.saved_bytes as f64 / reading.loads.max(1.0), lookup));
        }
    }
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    ranked.into_iter().map(|(_, lookup)| lookup).collect()
}

fn note_readings(node: &Node, readings: &mut BTreeMap<Value, Reading>) {
    let exprs = node.own_exprs();
    let sums = Vec::from_iter(exprs.iter().flat_map(reductions_in));
    let terms = sums.iter().map(|sum| nominal(&point_count(&sum.axes))).fold(1.0, f64::max);
    let points = node.outputs.first().map_or(1.0, |output| nominal(&output.count()));
    let is_summed =
        |at: &Index| sums.iter().any(|sum| at.as_var().is_some_and(|axis| sum.axes.contains(axis)));
    for (value, at) in Expr::all_in(exprs).iter().filter_map(Expr::as_load) {
        if value.data().is_some() {
            let reading = readings.entry(value.clone()).or_default();
            reading.loads += points * terms;
            reading.summed_axis = at.iter().rposition(is_summed).or(reading.summed_axis);
        }
    }
}

/// The program with each load of these constants going through its table.
pub fn apply(program: &Program, lookups: &[Lookup]) -> Program {
    let by_constant: HashMap<&Value, &Lookup> =
        lookups.iter().map(|lookup| (&lookup.constant, lookup)).collect();
    let mut program = program.clone();
    replace_nodes(&mut program.nodes, &mut |mut node| {
        let looked_up = |value: &Value, at: &[Index]| Some(by_constant.get(value)?.element(at));
        Rewriter::default().on_load(looked_up).own_parts(&mut node);
        vec![node]
    });
    remove_dead(&mut program);
    program
}

/// A tensor as a number for each element, and for each table the elements that those stand for.
struct Coded<'a> {
    table_axis: Option<usize>,
    codes: Vec<u8>,
    tables: Vec<Vec<&'a [u8]>>,
}

impl<'a> Coded<'a> {
    /// Elements are compared by their bits, so zeros keep their signs. `None` if a table would be too long.
    fn of(tensor: &'a Tensor, table_axis: Option<usize>) -> Option<Coded<'a>> {
        let shape = tensor.shape();
        let count = table_axis.map_or(1, |axis| shape[axis]);
        let run: usize = table_axis.map_or(1, |axis| shape[axis + 1..].iter().product());
        let mut tables = vec![Vec::new(); count];
        let mut known: HashMap<(usize, &[u8]), usize> = HashMap::new();
        let mut codes = Vec::new();
        for (position, element) in tensor.bytes().chunks(tensor.elem().bytes()).enumerate() {
            let table = position / run % count;
            let code = *known.entry((table, element)).or_insert_with(|| {
                tables[table].push(element);
                tables[table].len() - 1
            });
            if code >= MOST_CODES {
                return None;
            }
            codes.push(code as u8);
        }
        Some(Coded { table_axis, codes, tables })
    }

    fn bits(&self) -> usize {
        let longest = self.tables.iter().map(Vec::len).max().unwrap_or(0);
        longest.next_power_of_two().ilog2().max(1) as usize
    }

    fn bytes(&self, elem: Elem) -> usize {
        (self.codes.len() * self.bits()).div_ceil(8) + (self.tables.len() << self.bits()) * elem.bytes()
    }

    /// Each table has an entry for every code that its bits can hold, so no lookup needs a check.
    fn table(&self, elem: Elem) -> Tensor {
        let entries = 1 << self.bits();
        let mut bytes = Vec::new();
        for table in &self.tables {
            bytes.extend(table.iter().cycle().take(entries).copied().flatten());
        }
        Tensor::from_bytes(elem, vec![self.tables.len(), entries], bytes).expect("the bytes fill the shape")
    }
}

impl Lookup {
    fn smallest(constant: &Value, summed_axis: Option<usize>) -> Option<Lookup> {
        let tensor = constant.data()?;
        let elem = tensor.elem();
        // Narrower elements are packed already.
        if elem.bits() < 8 || tensor.bytes().len() <= FEWEST_SAVED_BYTES {
            return None;
        }
        let long_axes = (0..tensor.shape().len()).filter(|&axis| tensor.shape()[axis] > 1);
        let table_axes = [None].into_iter().chain(long_axes.map(Some));
        let coded =
            table_axes.filter_map(|axis| Coded::of(tensor, axis)).min_by_key(|coded| coded.bytes(elem))?;
        let saved_bytes = tensor.bytes().len().saturating_sub(coded.bytes(elem));
        if saved_bytes < FEWEST_SAVED_BYTES {
            return None;
        }

        let widths = Vec::from_iter(FIELD_BITS.into_iter().filter(|width| coded.bits() & width != 0));
        let most_per_byte = 8 / widths.last()?;
        let packed_axis = summed_axis.filter(|&axis| tensor.shape()[axis].is_multiple_of(most_per_byte));
        let mut fields = Vec::new();
        let mut lower_bits = 0;
        for bits in widths {
            let shifted = Vec::from_iter(coded.codes.iter().map(|code| code >> lower_bits));
            let codes = Tensor::from_bytes(Elem::U8, tensor.shape().to_vec(), shifted)?;
            fields.push(Field { bits, bytes: Value::constant(pack(&codes, bits, packed_axis)) });
            lower_bits += bits;
        }
        Some(Lookup {
            constant: constant.clone(),
            table_axis: coded.table_axis,
            table: Value::constant(coded.table(elem)),
            fields,
            packed_axis,
            saved_bytes: saved_bytes as u64,
        })
    }

    fn element(&self, at: &[Index]) -> Expr {
        let mut code = Expr::zero(Elem::I32);
        let mut lower_bits = 0;
        for Field { bits, bytes } in &self.fields {
            let (byte, low_bit) = packed_byte(bytes, *bits, self.packed_axis, self.constant.shape(), at);
            code = code + (((byte >> low_bit) & ((1 << bits) - 1)) << lower_bits);
            lower_bits += *bits as i32;
        }
        let table = self.table_axis.map_or(0.into(), |axis| at[axis].clone());
        self.table.at(&[table, code.to_index().clamped(0, (1 << lower_bits) - 1)])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use kilnc_ir::{Builder, Port, interpret, shape, sum, verify};

    /// The bytes of a product's constants with tables, once its results are shown to be the same.
    fn packed_bytes(elem: Elem, terms: usize, weight: impl Fn(usize, usize) -> i64) -> usize {
        let values = (0..64 * terms).map(|n| weight(n / terms, n % terms));
        let weights = Value::constant(Tensor::new(elem, &[64, terms], values));
        let x = Value::new(Elem::F32, &shape![terms]);
        let mut builder = Builder::default();
        let y = builder.compute(Elem::F32, &shape![64], |i| {
            sum(&shape![terms], |k| x.at(k) * weights.at(&[i[0].clone(), k[0].clone()]).cast(Elem::F32))
        });
        let plain = builder.finish(Vec::new(), vec![Port::tensor("x", x)], vec![Port::tensor("y", y)]);
        let packed = apply(&plain, &candidates(&plain));
        verify(&packed).unwrap();
        let inputs = [Tensor::vector(Elem::F32, (0..terms).map(|n| n as f32 + 1.0))];
        assert_eq!(interpret(&packed, &[], &inputs).unwrap(), interpret(&plain, &[], &inputs).unwrap());
        packed.nodes[0].reads().iter().filter_map(Value::data).map(|data| data.bytes().len()).sum()
    }

    #[test]
    fn codes_of_every_width_read_the_same_and_take_only_their_bits() {
        for terms in [56, 57] {
            for bits in 1..=8 {
                let weight = |row: usize, term: usize| ((row * 37 + term * 11) % (1 << bits)) as i64 - 100;
                assert_eq!(packed_bytes(Elem::F32, terms, weight), 8 * terms * bits + (4 << bits), "{bits}");
            }
        }
    }

    #[test]
    fn weights_that_are_scaled_by_channel_get_a_table_for_each() {
        assert_eq!(packed_bytes(Elem::I8, 64, |row, term| (term % 4 * row) as i64 - 90), 64 * (16 + 4));
    }

    #[test]
    fn weights_of_many_values_stay_as_they_are() {
        assert_eq!(
            packed_bytes(Elem::I8, 64, |row, term| ((row * 37 + term * 11) % 256) as i64 - 128),
            64 * 64
        );
    }
}
