//! Finds the layers whose results only shift when the window does.
//!
//! It recognises no operator. A layer's steady rows are those that read steady rows alone, which leaves out whatever
//! padding touches. That they shift is then proved: with the operands shifted, their expressions must be those of
//! the rows further on.

use kilnc_ir::{
    Builder, Elem, Expr, Index, Machine, Node, NodeKind, Rewriter, Tensor, Update, Value, Var, Write,
};
use std::collections::HashMap;
use std::ops::Range;

pub type Rows = Range<i64>;

/// The longest axis whose rows are looked at one by one, because a subscript is not linear in it.
const MOST_IRREGULAR_ROWS: i64 = 1 << 16;

/// The shifts that are tried for such a subscript.
const MOST_SHIFTS: usize = 8;

/// Steady row `r` of one call is row `r + shift` of the call before, if that is steady too.
#[derive(Clone)]
pub struct Sliding {
    pub axis: usize,
    pub shift: i64,
    pub steady: Rows,
    /// The steady rows on a window of zeros, from the first on and over and over.
    pub at_rest: Value,
}

pub type Slidings = HashMap<Value, Sliding>;

/// A node as writes that together cover its one output.
pub struct Layer {
    pub output: Value,
    writes: Vec<Write>,
}

impl Sliding {
    pub fn resting_element(&self, at: &[Index]) -> Expr {
        let period = &self.at_rest.shape()[self.axis];
        self.at_rest.at(&with_row(at, self.axis, (&at[self.axis] - self.steady.start) % period))
    }
}

pub fn with_row(all: &[Index], axis: usize, row: impl Into<Index>) -> Vec<Index> {
    [&all[..axis], &[row.into()], &all[axis + 1..]].concat()
}

pub fn loads_in(writes: &[Write]) -> Vec<(Value, Vec<Index>)> {
    let roots = writes.iter().flat_map(|write| [write.guard.clone(), write.value.clone()]);
    Expr::all_in(roots)
        .iter()
        .filter_map(Expr::as_load)
        .map(|(value, at)| (value.clone(), at.to_vec()))
        .collect()
}

pub fn rewritten(write: &Write, rewriter: &mut Rewriter) -> Write {
    let (guard, value) = (rewriter.expr(&write.guard), rewriter.expr(&write.value));
    Write { guard, value, subscripts: rewriter.indices(&write.subscripts), ..write.clone() }
}

/// `(variable, step, first)` where a write's rows are `first + step * variable`. A single row has no variable.
fn rows_written(write: &Write, axis: usize) -> Option<(Option<&Var>, i64, i64)> {
    let row = &write.subscripts[axis];
    let Some(var) = write.axes.iter().find(|var| row.uses(var)) else {
        return Some((None, 1, row.as_const()?));
    };
    let step = row.stride(var)?.as_const().filter(|&step| step > 0)?;
    Some((Some(var), step, (row - var.index() * step).as_const()?))
}

impl Layer {
    pub fn of(node: &Node) -> Option<Layer> {
        let [output] = &node.outputs[..] else { return None };
        let writes = match &node.kind {
            NodeKind::Compute(compute) => {
                vec![Write::new(output.shape(), |at| (at.to_vec(), compute.result_at(0, at)))]
            }
            NodeKind::Update(Update { base: None, writes }) if !writes.iter().any(Write::is_combining) => {
                writes.clone()
            }
            _ => return None,
        };
        (node.symbols().is_empty() && !output.count().is(0)).then(|| Layer { output: output.clone(), writes })
    }

    /// The writes of some rows, which then count from 0. Equal extents get the same variables.
    pub fn band(&self, axis: usize, rows: &Rows, vars: &mut HashMap<i64, Var>) -> Vec<Write> {
        let restricted = |write: &Write| {
            let (var, step, first) = rows_written(write, axis)?;
            let count = var.map_or(1, |var| var.extent().range().max);
            let [start, end] =
                [rows.start, rows.end].map(|row| (row - first + step - 1).div_euclid(step).clamp(0, count));
            let own = vars
                .entry(Some(end - start).filter(|&count| count > 0)?)
                .or_insert_with(|| Var::new(end - start));
            let mut part = rewritten(
                write,
                &mut Rewriter::binding(&Vec::from_iter(var.cloned()), &[own.index() + start]),
            );
            part.axes.iter_mut().filter(|axis| Some(&**axis) == var).for_each(|axis| *axis = own.clone());
            part.subscripts[axis] = &part.subscripts[axis] - rows.start;
            Some(part)
        };
        self.writes.iter().filter_map(restricted).collect()
    }

    /// How the result slides, or why it does not.
    pub fn sliding(&self, known: &Slidings) -> Result<Sliding, String> {
        if loads_in(&self.writes)
            .iter()
            .any(|(value, _)| value.data().is_none() && !known.contains_key(value))
        {
            return Err("it also reads a tensor that does not slide".into());
        }
        let mut cause = "its result has no axis that follows the window".to_owned();
        for axis in 0..self.output.rank() {
            match self.sliding_along(axis, known) {
                Some(Ok(sliding)) => return Ok(sliding),
                Some(Err(why)) => cause = why,
                None => {}
            }
        }
        Err(cause)
    }

    /// `None` if the operands' rows do not follow this axis.
    fn sliding_along(&self, axis: usize, known: &Slidings) -> Option<Result<Sliding, String>> {
        let (mut is_steady, mut lead) = (vec![None; self.output.shape()[axis].as_usize()?], None);
        for write in &self.writes {
            let (var, step, first) = rows_written(write, axis)?;
            for (operand, at) in loads_in(std::slice::from_ref(write)) {
                let Some(sliding) = known.get(&operand) else { continue };
                let (row, count) = (&at[sliding.axis], var.map_or(1, |var| var.extent().range().max));
                let reader = Reader::new(row, var)
                    .filter(|reader| reader.stride.is_some() || count <= MOST_IRREGULAR_ROWS)?;
                for n in 0..count {
                    let reach = reader.reach(n);
                    let is_inside = sliding.steady.start <= reach.start && reach.end <= sliding.steady.end;
                    *is_steady.get_mut((first + step * n) as usize)?.get_or_insert(true) &= is_inside;
                }
                if var.is_some_and(|var| row.uses(var)) {
                    lead.get_or_insert((reader, step, sliding.shift, count));
                }
            }
        }
        let ((reader, step, operand_shift, count), mut steady, mut start) = (lead?, 0..0, 0);
        for run in is_steady.chunk_by(|a, b| a == b) {
            let end = start + run.len() as i64;
            if run[0] == Some(true) && end - start > steady.end - steady.start {
                steady = start..end;
            }
            start = end;
        }

        let shifts =
            Vec::from_iter(reader.shifts(operand_shift, count).into_iter().map(|shift| shift * step));
        if let (Some(stride @ 2..), []) = (reader.stride, &shifts[..]) {
            return Some(Err(format!(
                "its stride of {stride} does not divide the {operand_shift} new positions of its operand"
            )));
        } else if !shifts.is_empty() && shifts.iter().all(|&shift| steady.end - steady.start <= shift) {
            return Some(Err("each of its positions is new or touches padding".into()));
        }
        let mut shifts = shifts.into_iter().filter(|&shift| steady.end - steady.start > shift);
        let shift = shifts.find(|&shift| self.shifts_by(axis, shift, &steady, known));
        let sliding = shift.and_then(|shift| {
            Some(Sliding { at_rest: self.at_rest(axis, shift, &steady, known)?, axis, shift, steady })
        });
        Some(sliding.ok_or_else(|| "its result depends on the position in the window".into()))
    }

    fn shifts_by(&self, axis: usize, shift: i64, steady: &Rows, known: &Slidings) -> bool {
        let mut vars = HashMap::new();
        let now = self.band(axis, &(steady.start..steady.end - shift), &mut vars);
        let earlier = self.band(axis, &(steady.start + shift..steady.end), &mut vars);
        let mut shifted = Rewriter::default().on_load(|value, at| {
            known
                .get(value)
                .map(|Sliding { axis, shift, .. }| value.at(&with_row(at, *axis, &at[*axis] + *shift)))
        });
        let is_same = |(now, earlier): (&Write, &Write)| {
            let now = rewritten(now, &mut shifted);
            (&now.axes, &now.guard, &now.subscripts, &now.value)
                == (&earlier.axes, &earlier.guard, &earlier.subscripts, &earlier.value)
        };
        now.len() == earlier.len() && now.iter().zip(&earlier).all(is_same)
    }

    fn at_rest(&self, axis: usize, shift: i64, steady: &Rows, known: &Slidings) -> Option<Value> {
        let resting = |rows: i64| {
            let mut zeros = Rewriter::default()
                .on_load(|value, at| known.get(value).map(|sliding| sliding.resting_element(at)));
            let band = self.band(axis, &(steady.start..steady.start + rows), &mut HashMap::new());
            Vec::from_iter(band.iter().map(|write| rewritten(write, &mut zeros)))
        };
        let is_uniform = |write: &Write| {
            let row = write.subscripts[axis].as_var().filter(|row| row.extent().is(shift));
            row.is_some_and(|row| !write.value.uses(row) && !write.guard.uses(row))
        };
        let period = if resting(shift).iter().all(is_uniform) { 1 } else { shift };
        evaluated(self.output.elem(), &with_row(self.output.shape(), axis, period), resting(period))
            .map(Value::constant)
    }
}

/// Writes that read only constants.
pub fn evaluated(elem: Elem, shape: &[Index], writes: Vec<Write>) -> Option<Tensor> {
    let (mut builder, mut machine) = (Builder::default(), Machine::default());
    let value = builder.assemble(elem, shape, writes);
    builder.nodes().iter().try_for_each(|node| machine.run_node(node)).ok()?;
    machine.tensor(&value).ok()
}

/// A subscript of an operand's rows, as one variable steps.
struct Reader {
    row: Index,
    var: Vec<Var>,
    stride: Option<i64>,
    first_reach: Rows,
}

impl Reader {
    fn new(row: &Index, var: Option<&Var>) -> Option<Reader> {
        let stride = var.map_or(Some(0), |var| row.stride(var)?.as_const());
        let var = Vec::from_iter(var.cloned());
        let first = Rewriter::at_origin(&var).index(row).range();
        Some(Reader { row: row.clone(), var, stride, first_reach: first.min..first.max.checked_add(1)? })
    }

    fn at(&self, n: i64) -> Index {
        Rewriter::binding(&self.var, &[n.into()]).index(&self.row)
    }

    fn reach(&self, n: i64) -> Rows {
        match self.stride {
            Some(stride) => self.first_reach.start + n * stride..self.first_reach.end + n * stride,
            None => {
                let range = self.at(n).range();
                range.min..range.max.saturating_add(1)
            }
        }
    }

    /// The steps of the variable, among `count`, that may move the subscript by `distance`.
    fn shifts(&self, distance: i64, count: i64) -> Vec<i64> {
        match self.stride {
            Some(stride) => Vec::from_iter((stride > 0 && distance % stride == 0).then(|| distance / stride)),
            None => {
                let moves = |&shift: &i64| {
                    let from = (count - shift) / 2;
                    self.reach(from + shift).start - self.reach(from).start == distance
                };
                (1..count).filter(moves).take(MOST_SHIFTS).collect()
            }
        }
    }
}
