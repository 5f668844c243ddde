//! Turns one Compute, Update or Kernel node into loop nests, and those into loop IR.

use super::choose::{NestReport, Running, Source, emit_nest};
use super::hook_pieces::{self, PointWork};
use super::microkernel::PackedWeights;
use super::nest::{Nest, Store, nominal_points};
use super::sequential;
use crate::lir;
use crate::lower::Emitter;
use crate::memory::Places;
use crate::{Options, Target};
use kilnc_ir::{BinaryOp, Error, Expr, ExprKind, Index, Node, NodeKind, Rewriter, Update, Value, Var, Write};
use std::rc::Rc;

/// Each pair of writes that share a nest is compared, and each write is code in its body.
const MOST_JOINED_WRITES: usize = 64;

pub struct Scheduled {
    pub body: Vec<lir::Stmt>,
    pub nests: Vec<NestReport>,
    pub macs: Index,
    packed: Rc<PackedWeights>,
}

impl Scheduled {
    /// The cost model's estimate for one call.
    pub fn cycles(&self) -> f64 {
        self.nests.iter().map(|nest| nest.cycles).sum()
    }
}

pub fn schedule(node: &Node, places: &Places, options: &Options) -> Result<Scheduled, Error> {
    Scheduler::new(places, options, options.target, None).run(node)
}

/// Schedules the node again for a level of the target, so that it reads the same weights if it can.
pub fn schedule_level(
    node: &Node,
    places: &Places,
    options: &Options,
    level: &'static Target,
    narrow: &Scheduled,
) -> Result<Scheduled, Error> {
    let scheduler = Scheduler::new(places, options, level, Some(&narrow.nests));
    Scheduler { packed: narrow.packed.clone(), ..scheduler }.run(node)
}

struct Scheduler<'a> {
    places: &'a Places,
    options: &'a Options,
    target: &'static Target,
    /// The same nests on the narrower level, in order.
    narrow: Option<&'a [NestReport]>,
    nests: Vec<NestReport>,
    packed: Rc<PackedWeights>,
    /// The first schedule of the user's that did not fit.
    fault: Option<Error>,
}

/// An element of a tensor, and its new value.
struct Assignment<'a> {
    tensor: &'a Value,
    at: &'a [Index],
    value: &'a Expr,
}

impl<'a> Scheduler<'a> {
    fn new(
        places: &'a Places,
        options: &'a Options,
        target: &'static Target,
        narrow: Option<&'a [NestReport]>,
    ) -> Self {
        Scheduler { places, options, target, narrow, nests: Vec::new(), packed: Rc::default(), fault: None }
    }

    fn run(mut self, node: &Node) -> Result<Scheduled, Error> {
        let mut emitter = Emitter::for_target(self.target);
        let macs = match &node.kind {
            NodeKind::Compute(compute) => {
                let at = Var::indices(&compute.axes);
                let results = node.outputs.iter().zip(&compute.results);
                let assignments = results.map(|(tensor, value)| Assignment { tensor, at: &at, value });
                self.nest(&mut emitter, &compute.axes, assignments.collect(), self.once());
                count_macs(&compute.axes, &compute.results)
            }
            NodeKind::Update(update) => self.update(&mut emitter, &node.outputs[0], update),
            NodeKind::Kernel(kernel) => {
                self.nests.push(sequential::emit_kernel(
                    &mut emitter,
                    node,
                    kernel,
                    self.places,
                    self.target,
                ));
                0.into()
            }
            NodeKind::If(_) | NodeKind::Loop(_) => unreachable!("the entry point holds the control flow"),
        };
        if let Some(fault) = self.fault {
            return Err(fault);
        }
        let mut body = emitter.finish();
        if let Some(limit) = self.options.hook_every {
            hook_pieces::drop_if_short(&mut body, limit);
        }
        lir::remove_unused(&mut body);
        Ok(Scheduled { body, nests: self.nests, macs, packed: self.packed })
    }

    fn once(&self) -> Running {
        Running { threads: self.options.threads, times: 1.0, most_tile_points: None }
    }

    /// Gives the multiply-accumulates of the usual path.
    fn update(&mut self, emitter: &mut Emitter, output: &Value, update: &Update) -> Index {
        let copy = update.base.iter().map(|base| Write::new(base.shape(), |at| (at.to_vec(), base.at(at))));
        let writes: Vec<Write> = copy.chain(update.writes.iter().cloned()).collect();
        for alike in writes.chunk_by(|a, b| a.axes == b.axes) {
            if are_independent(alike) {
                let assign = |write| Assignment::of(output, write);
                self.nest(emitter, &alike[0].axes, alike.iter().map(assign).collect(), self.once());
            } else {
                for write in alike {
                    self.write(emitter, output, write);
                }
            }
        }
        let usual = writes.iter().filter(|write| !is_exception(write));
        usual.fold(Index::from(0), |sum, write| {
            sum + count_macs(&write.axes, std::slice::from_ref(&write.value))
        })
    }

    /// An axis with a subscript to itself cannot collide with itself, so only the others run in order.
    fn write(&mut self, emitter: &mut Emitter, output: &Value, write: &Write) {
        let is_box = write.axes.iter().all(|axis| axis.extent().is_size());
        let is_free = |axis: &Var| is_box && owns_subscript(write, axis) && !write.guard.uses(axis);
        let (free, ordered): (Vec<Var>, Vec<Var>) = write.axes.iter().cloned().partition(is_free);
        let mut with_current = Rewriter::default();
        with_current.set_local(&write.current, output.at(&write.subscripts));
        let value = with_current.expr(&write.value);
        let guard = self.places.flattener().expr(&write.guard);
        let runs_once = ordered.iter().all(|axis| axis.extent().range().max <= 1);
        let running = Running {
            threads: if runs_once { self.options.threads } else { 1 },
            times: if is_exception(write) { 0.0 } else { nominal_points(&ordered).max(0.0) },
            most_tile_points: None,
        };
        emitter.repeat_over(&ordered, &mut |emitter| {
            let assignment = Assignment { value: &value, ..Assignment::of(output, write) };
            emitter.when(&guard, |emitter| self.nest(emitter, &free, vec![assignment], running));
        });
    }

    fn nest(
        &mut self,
        emitter: &mut Emitter,
        axes: &[Var],
        assignments: Vec<Assignment>,
        mut running: Running,
    ) {
        let stores = self.flattened(assignments);
        if stores.is_empty() || axes.iter().any(|axis| axis.extent().range().max <= 0) {
            return;
        }
        let source = match self.narrow {
            Some(narrow) => Source::Narrow(&narrow[self.nests.len()]),
            // A path that does not usually run cannot be timed.
            None if running.times == 0.0 => Source::CostModel,
            None => Source::Options(self.options),
        };
        let mut nest = Nest::new(axes.to_vec(), stores);
        if let Some(fold) = &mut nest.fold {
            let shared = self.options.shared_weights.as_deref();
            let is_shared = |load: &Expr| shared.is_some_and(|shared| shared.are_read_by(load));
            fold.has_fixed_layout =
                self.target.has_fixed_layout || fold.packable_loads().iter().any(is_shared);
        }
        let mut promised_limit = None;
        if let Some(limit) = self.options.hook_every {
            let work = PointWork::of(&nest);
            emitter.point_work = Some(work.amount);
            emitter.largest_piece = 0;
            if work.multiplies {
                promised_limit = Some(limit);
                running.most_tile_points = Some(u64::from(limit) / work.amount);
            }
        }
        let emitted = emit_nest(emitter, &nest, source, self.target, running, &self.packed);
        if let Some(limit) = promised_limit
            && emitter.largest_piece > limit.into()
        {
            self.fault.get_or_insert(hook_pieces::too_long(emitter.largest_piece, limit));
        }
        match emitted {
            Ok(report) => self.nests.push(NestReport { cycles: report.cycles * running.times, ..report }),
            Err(fault) => {
                self.fault.get_or_insert(fault);
            }
        }
    }

    fn flattened(&self, assignments: Vec<Assignment>) -> Vec<Store> {
        let mut flattener = self.places.flattener();
        let mut stores = Vec::new();
        for Assignment { tensor, at, value } in assignments {
            let place = self.places.of(tensor);
            let at = place.position(&flattener.indices(at));
            let value = flattener.expr(value);
            // The element is already there when the two tensors share their memory.
            if value != place.array.at(std::slice::from_ref(&at)) {
                stores.push(Store { array: place.array, at, value });
            }
        }
        stores
    }
}

impl<'a> Assignment<'a> {
    fn of(tensor: &'a Value, write: &'a Write) -> Assignment<'a> {
        Assignment { tensor, at: &write.subscripts, value: &write.value }
    }
}

/// A write that one flag in memory turns on or off as a whole is the path for exceptions.
fn is_exception(write: &Write) -> bool {
    let reads_memory = write.guard.all().iter().any(|part| part.as_load().is_some());
    reads_memory && write.guard.free_vars().is_empty()
}

/// Whether some subscript moves with this axis and with no other.
fn owns_subscript(write: &Write, axis: &Var) -> bool {
    write.subscripts.iter().any(|at| {
        let is_alone = write.axes.iter().all(|other| other == axis || !at.uses(other));
        let stride = at.stride(axis).and_then(|stride| stride.as_const());
        is_alone && stride.is_some_and(|stride| stride != 0)
    })
}

/// Whether several writes over the same axes never meet, so that one nest can share their work.
fn are_independent(writes: &[Write]) -> bool {
    if !(2..=MOST_JOINED_WRITES).contains(&writes.len()) || writes[0].axes.is_empty() {
        return false;
    }
    let is_plain = |write: &Write| {
        let is_free =
            |axis: &Var| axis.extent().is_size() && (axis.extent().is(1) || owns_subscript(write, axis));
        write.guard.is(1.0) && !write.is_combining() && write.axes.iter().all(is_free)
    };
    let are_apart =
        |a: &Write, b: &Write| a.subscripts.iter().zip(&b.subscripts).any(|(a, b)| never_meet(a, b));
    writes
        .iter()
        .enumerate()
        .all(|(n, write)| is_plain(write) && writes[..n].iter().all(|earlier| are_apart(write, earlier)))
}

/// Whether two subscripts step alike, and lie less than one step apart.
fn never_meet(a: &Index, b: &Index) -> bool {
    let Some(gap) = (a - b).as_const() else { return false };
    let step = a.terms().iter().map(|term| term.coefficient.abs()).min().unwrap_or(i64::MAX);
    gap != 0 && gap.abs() < step && a.terms().iter().all(|term| term.coefficient % step == 0)
}

fn count_macs(axes: &[Var], results: &[Expr]) -> Index {
    let mut per_point = Index::from(0);
    for part in Expr::all_in(results.iter().cloned()) {
        if let ExprKind::Reduce(reduction, _) = part.kind()
            && let Some((BinaryOp::Add, term)) = reduction.as_simple()
            && term.all().iter().any(|part| part.as_binary(BinaryOp::Mul).is_some())
        {
            per_point = per_point + Index::product(reduction.axes.iter().map(Var::extent));
        }
    }
    per_point * Index::product(axes.iter().map(Var::extent))
}
