//! Finds the layers whose results only shift when the window does.
//!
//! It recognises no operator. A layer's steady rows are those that read steady rows alone, which leaves out whatever
//! padding touches. That they shift is then proved: with the operands shifted, their expressions must be those of
//! the rows further on.

use super::plan::holds;
use crate::rows::{Reach, Rows, covering_writes, loads_in, with_row};
use kilnc_ir::{Builder, Elem, Expr, Index, Machine, Node, Rewriter, Tensor, Value, Var, Write};
use std::collections::HashMap;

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
    /// What the steady rows hold on a window of zeros: one period, which repeats from the first of them on.
    pub at_rest: Value,
}

pub type Slidings = HashMap<Value, Sliding>;

/// A node as writes that together cover its one output.
pub struct SlidingLayer {
    pub output: Value,
    writes: Vec<Write>,
}

impl Sliding {
    pub fn resting_element(&self, at: &[Index]) -> Expr {
        let period = &self.at_rest.shape()[self.axis];
        self.at_rest.at(&with_row(at, self.axis, (&at[self.axis] - self.steady.start) % period))
    }
}

pub fn rewritten(write: &Write, rewriter: &mut Rewriter) -> Write {
    let guard = rewriter.expr(&write.guard);
    let value = rewriter.expr(&write.value);
    Write { guard, value, subscripts: rewriter.indices(&write.subscripts), ..write.clone() }
}

/// A write's rows are `first + step * variable`, for `count` values of the variable. A single row has no variable.
#[derive(Clone, Copy)]
struct WrittenRows<'a> {
    var: Option<&'a Var>,
    first: i64,
    step: i64,
    count: i64,
}

impl WrittenRows<'_> {
    fn of(write: &Write, axis: usize) -> Option<WrittenRows<'_>> {
        let row = &write.subscripts[axis];
        let Some(var) = write.axes.iter().find(|var| row.uses(var)) else {
            return Some(WrittenRows { var: None, first: row.as_const()?, step: 1, count: 1 });
        };
        let step = row.stride(var)?.as_const()?;
        if step <= 0 {
            return None;
        }
        let first = (row - var.index() * step).as_const()?;
        Some(WrittenRows { var: Some(var), first, step, count: var.extent().range().max })
    }

    /// How many of the rows lie before this one.
    fn count_before(&self, row: i64) -> i64 {
        (row - self.first + self.step - 1).div_euclid(self.step).clamp(0, self.count)
    }
}

/// What the loads of sliding operands say about one axis of a layer.
struct Movement {
    /// The longest run of rows that read only steady rows.
    steady: Rows,
    /// The shifts of the layer's rows that may match that of its first moving operand, least first.
    shifts: Vec<i64>,
    operand_shift: i64,
    /// The stride with which that operand is read, if there is one.
    stride: Option<i64>,
}

/// The steps, fewer than `count`, that may move a load by `distance` rows.
fn steps_moving_by(reach: &Reach, distance: i64, count: i64) -> Vec<i64> {
    match reach.stride {
        Some(stride) if stride > 0 && distance % stride == 0 => vec![distance / stride],
        Some(_) => Vec::new(),
        None => {
            // The middle rows are tried, since those at the ends may be clamped.
            let moves = |&steps: &i64| {
                let from = (count - steps) / 2;
                reach.at(from + steps).start - reach.at(from).start == distance
            };
            (1..count).filter(moves).take(MOST_SHIFTS).collect()
        }
    }
}

/// The first of the longest runs of rows that are known to be steady.
fn longest_steady_run(is_steady: &[Option<bool>]) -> Rows {
    let mut longest = 0..0;
    let mut start = 0;
    for run in is_steady.chunk_by(|a, b| a == b) {
        let end = start + run.len() as i64;
        if run[0] == Some(true) && end - start > longest.end - longest.start {
            longest = start..end;
        }
        start = end;
    }
    longest
}

impl SlidingLayer {
    pub fn of(node: &Node) -> Option<SlidingLayer> {
        let writes = covering_writes(node)?;
        let output = node.outputs[0].clone();
        if !node.symbols().is_empty() || output.count().is(0) {
            return None;
        }
        Some(SlidingLayer { output, writes })
    }

    /// The writes of some rows, which then count from 0. Equal extents get the same variables.
    pub fn slab(&self, axis: usize, rows: &Rows, vars: &mut HashMap<i64, Var>) -> Vec<Write> {
        let mut parts = Vec::new();
        for write in &self.writes {
            let Some(written) = WrittenRows::of(write, axis) else { continue };
            let skipped = written.count_before(rows.start);
            let count = written.count_before(rows.end) - skipped;
            if count <= 0 {
                continue;
            }
            let own = vars.entry(count).or_insert_with(|| Var::new(count));
            let mut rewriter = Rewriter::binding(written.var.cloned().as_slice(), &[own.index() + skipped]);
            let mut part = rewritten(write, &mut rewriter);
            for var in &mut part.axes {
                if Some(&*var) == written.var {
                    *var = own.clone();
                }
            }
            part.subscripts[axis] = &part.subscripts[axis] - rows.start;
            parts.push(part);
        }
        parts
    }

    /// How the result slides, or why it does not.
    pub fn sliding(&self, known: &Slidings) -> Result<Sliding, String> {
        let is_constant_or_slides = |value: &Value| value.data().is_some() || known.contains_key(value);
        if !loads_in(&self.writes).iter().all(|(value, _)| is_constant_or_slides(value)) {
            return Err("it also reads a tensor that does not slide".into());
        }
        let mut cause = "its result has no axis that follows the window".to_owned();
        for axis in 0..self.output.rank() {
            let Some(movement) = self.movement_along(axis, known) else { continue };
            match self.sliding_along(axis, movement, known) {
                Ok(sliding) => return Ok(sliding),
                Err(why) => cause = why,
            }
        }
        Err(cause)
    }

    /// `None` if the operands' rows do not follow this axis.
    fn movement_along(&self, axis: usize, known: &Slidings) -> Option<Movement> {
        // A row that reads no sliding operand stays `None`.
        let mut is_steady = vec![None; self.output.shape()[axis].as_usize()?];
        let mut first_moving_load = None;
        for write in &self.writes {
            let written = WrittenRows::of(write, axis)?;
            for (operand, at) in loads_in(std::slice::from_ref(write)) {
                let Some(sliding) = known.get(&operand) else { continue };
                let subscript = &at[sliding.axis];
                let reach = Reach::new(subscript, written.var);
                if reach.stride.is_none() && written.count > MOST_IRREGULAR_ROWS {
                    return None;
                }
                for n in 0..written.count {
                    let row = (written.first + written.step * n) as usize;
                    let is_row_steady = is_steady.get_mut(row)?.get_or_insert(true);
                    *is_row_steady &= holds(&sliding.steady, &reach.at(n));
                }
                let moves = written.var.is_some_and(|var| subscript.uses(var));
                if moves && first_moving_load.is_none() {
                    first_moving_load = Some((reach, written, sliding.shift));
                }
            }
        }
        let (reach, written, operand_shift) = first_moving_load?;
        let steps = steps_moving_by(&reach, operand_shift, written.count);
        Some(Movement {
            steady: longest_steady_run(&is_steady),
            shifts: steps.into_iter().map(|steps| steps * written.step).collect(),
            operand_shift,
            stride: reach.stride,
        })
    }

    /// Proves one of the shifts that the loads suggest, or says why none holds.
    fn sliding_along(&self, axis: usize, movement: Movement, known: &Slidings) -> Result<Sliding, String> {
        let Movement { steady, shifts, operand_shift, stride } = movement;
        if let Some(stride @ 2..) = stride
            && shifts.is_empty()
        {
            return Err(format!(
                "its stride of {stride} does not divide the {operand_shift} new positions of its operand"
            ));
        }
        let keeps_a_row = |shift: i64| shift < steady.end - steady.start;
        if shifts.first().is_some_and(|&least| !keeps_a_row(least)) {
            return Err("each of its positions is new or touches padding".into());
        }
        let is_proved = |&shift: &i64| keeps_a_row(shift) && self.shifts_by(axis, shift, &steady, known);
        if let Some(shift) = shifts.into_iter().find(is_proved)
            && let Some(at_rest) = self.at_rest(axis, shift, &steady, known)
        {
            return Ok(Sliding { axis, shift, steady, at_rest });
        }
        Err("its result depends on the position in the window".into())
    }

    /// Whether, on shifted operands, the steady rows have the very expressions of those `shift` rows further on.
    fn shifts_by(&self, axis: usize, shift: i64, steady: &Rows, known: &Slidings) -> bool {
        let mut vars = HashMap::new();
        let now = self.slab(axis, &(steady.start..steady.end - shift), &mut vars);
        let earlier = self.slab(axis, &(steady.start + shift..steady.end), &mut vars);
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

    /// One period of the steady rows on a window of zeros.
    fn at_rest(&self, axis: usize, shift: i64, steady: &Rows, known: &Slidings) -> Option<Value> {
        let resting = |rows: i64| {
            let mut zeros = Rewriter::default()
                .on_load(|value, at| known.get(value).map(|sliding| sliding.resting_element(at)));
            let slab = self.slab(axis, &(steady.start..steady.start + rows), &mut HashMap::new());
            Vec::from_iter(slab.iter().map(|write| rewritten(write, &mut zeros)))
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

/// The tensor that some writes give, if they read only constants.
pub fn evaluated(elem: Elem, shape: &[Index], writes: Vec<Write>) -> Option<Tensor> {
    let mut builder = Builder::default();
    let mut machine = Machine::default();
    let value = builder.assemble(elem, shape, writes);
    for node in builder.nodes() {
        machine.run_node(node).ok()?;
    }
    machine.tensor(&value).ok()
}
