//! Microkernels: the ways to compute one tile, behind one trait.
//!
//! A microkernel says how tiles may lie on a nest and what they would cost, and emits those of a schedule. It does
//! not choose among them, and knows nothing of the loops around them.

mod assembly;
mod dot_loop;
mod elementwise;
mod fixed_layout;
mod grouped_dot;
mod laid_out_dot;
mod multiply_add;
mod pack;
mod panel;
mod product;
mod vector_dot;

pub use fixed_layout::{PackedTable, PackedWeights};

use super::cost::Workload;
use super::nest::{Fold, Nest, nominal_points};
use super::stretches::Stretch;
use super::tile::Tile;
use super::value::{Interleave, Lanes, Layout, Panel, Schedule, TileSize};
use crate::lower::Emitter;
use crate::target::{Form, Target};
use kilnc_ir::{ExprKind, Var};
use laid_out_dot::LaidOutDot;
use panel::{ColumnPanel, RowPanel};
use product::{NotAProduct, Product};
use vector_dot::{Instruction, VectorDot};

/// A reduction of fewer operations than this is not worth the code of a tile.
const SMALLEST_TILED_WORK: f64 = 48.0;
/// A tile repeats its term for each accumulator, so one of more parts than this is too much code.
const LONGEST_TILED_TERM: usize = 40;
/// The innermost axes that are tried as rows and columns. Those further out are too far apart in memory.
const TILED_AXES: usize = 4;
const MOST_ROWS: usize = 14;
const MOST_REGISTERS: usize = 12;

/// One way to compute the tiles of one nest.
pub trait Microkernel {
    /// Its name in a schedule.
    fn name(&self) -> &'static str;

    /// The layouts that are worth comparing, the preferred one first. Some may not fit.
    fn layouts(&self) -> Vec<Layout>;

    /// What tiles of this layout cost and allow; `None` if they cannot lie so.
    fn fit(&self, layout: &Layout) -> Option<Fit>;

    /// Packs the weights for a schedule that fits, and gives the code of its tiles.
    fn arrange(&self, setting: &Setting) -> Arrangement;

    /// The tile in a few words, for the report.
    fn describe(&self, schedule: &Schedule) -> String;

    /// Whether it has an instruction for products of narrow integers.
    fn uses_dot(&self) -> bool {
        true
    }
}

pub struct Fit {
    pub workload: Workload,
    /// The sizes of tile that fit in the registers, the preferred one first.
    pub sizes: Vec<TileSize>,
    /// About how many instructions one point of the nest would take in scalar code.
    pub scalar_instructions: f64,
    /// Whether the columns of a tile decide how a constant is packed.
    pub packs_columns: bool,
    /// Whether a tile is dear to start, so that a row should pass all columns before the next.
    pub prefers_rows_outside: bool,
    pub allows: Allowed,
}

/// The refinements that a schedule may ask of a microkernel's tiles.
#[derive(Default)]
pub struct Allowed {
    pub prefetch: bool,
    pub shared_window: bool,
    pub unroll: bool,
    /// Besides [`Interleave::None`].
    pub interleaves: Vec<Interleave>,
}

/// What is settled before a microkernel arranges its operands.
pub struct Setting<'a> {
    pub schedule: &'a Schedule,
    /// Runs over the threads, each of which needs working arrays of its own.
    pub thread: &'a Var,
    /// The rows of the largest tile.
    pub most_rows: usize,
    pub stretches: &'a [ColumnStretch],
    /// For a target with a fixed layout.
    pub packed: &'a PackedWeights,
}

/// Tiles of one width side by side, with the nest specialised to them.
pub struct ColumnStretch {
    pub stretch: Stretch,
    /// Counts from a tile's first column.
    pub column: Var,
    pub nest: Nest,
    /// The variables outside a tile, in the order in which the weights are packed.
    pub packing_order: Vec<Var>,
}

pub struct Arrangement {
    /// One for each stretch of the setting.
    pub stretches: Vec<ArrangedStretch>,
    pub row_panel: Option<RowPanel>,
    /// How many of the fold's last axes one instruction sums by itself.
    pub own_axes: usize,
}

/// Emits one tile of an arranged nest.
pub type TileWriter = Box<dyn Fn(&mut Emitter, &Tile)>;

pub struct ArrangedStretch {
    /// It reads the packed weights and the panels.
    pub nest: Nest,
    pub column_panel: Option<ColumnPanel>,
    pub writer: TileWriter,
}

impl ArrangedStretch {
    /// For a nest whose tiles are plain arithmetic.
    fn plain(nest: Nest) -> ArrangedStretch {
        ArrangedStretch { nest, column_panel: None, writer: Box::new(|emitter, tile| tile.emit(emitter)) }
    }
}

/// The microkernels that can compute a nest, and why others cannot.
pub struct Applicable<'a> {
    /// The preferred one first. The last can compute any nest of its kind.
    pub microkernels: Vec<Box<dyn Microkernel + 'a>>,
    /// Why the nest cannot have vectors, where that is so whatever they would cost.
    pub stays_scalar: Option<String>,
    /// Why the dot instruction that came closest does not apply.
    pub no_dot: Option<NotAProduct>,
}

pub fn applicable<'a>(nest: &'a Nest, target: &'static Target) -> Applicable<'a> {
    let Some(fold) = &nest.fold else {
        let elementwise = elementwise::Elementwise { nest, target };
        let stays_scalar = elementwise.vector_layout().err();
        return Applicable { microkernels: vec![Box::new(elementwise)], stays_scalar, no_dot: None };
    };
    let obstacle = obstacle_to_tiles(nest, fold);
    let mut microkernels: Vec<Box<dyn Microkernel>> = Vec::new();
    let mut no_dot: Option<NotAProduct> = None;
    for dot in target.dots {
        // An instruction may be listed once for each type of operand, and the first that applies is the best.
        if microkernels.iter().any(|earlier| earlier.name() == dot.name) {
            continue;
        }
        if let Form::Grouped { narrow_terms } = dot.form {
            if let Some(grouped) = grouped_dot::GroupedDot::of(nest, fold, dot, narrow_terms, target) {
                microkernels.push(Box::new(grouped));
            }
        } else if let Form::Vector { rows, spare_registers } = dot.form
            && let Some(laid_out) =
                LaidOutDot::of(nest, fold, Instruction { dot, rows, spare_registers }, target)
        {
            microkernels.push(Box::new(laid_out));
        } else if obstacle.is_none() {
            match Product::of(fold, dot) {
                Ok(product) => microkernels.push(for_product(nest, product, target)),
                Err(reason) if no_dot.is_some_and(|known| known.rank() >= reason.rank()) => {}
                Err(reason) => no_dot = Some(reason),
            }
        }
    }
    microkernels.push(Box::new(multiply_add::MultiplyAdd {
        nest,
        fold,
        target,
        has_tiles: obstacle.is_none(),
    }));
    Applicable { microkernels, stays_scalar: obstacle.map(String::from), no_dot }
}

fn for_product<'a>(nest: &'a Nest, product: Product, target: &'static Target) -> Box<dyn Microkernel + 'a> {
    match product.dot.form {
        Form::Vector { rows, spare_registers } => {
            let instruction = Instruction { dot: product.dot, rows, spare_registers };
            Box::new(VectorDot { nest, product, target, instruction })
        }
        Form::Loop { columns } => Box::new(dot_loop::DotLoop { nest, product, target, columns }),
        Form::Assembly { inner_loop, .. } | Form::Channels { inner_loop, .. } => {
            Box::new(assembly::Assembly { nest, product, target, inner_loop })
        }
        Form::Grouped { .. } => unreachable!("weights in blocks are matched apart"),
    }
}

fn obstacle_to_tiles(nest: &Nest, fold: &Fold) -> Option<&'static str> {
    let parts = fold.term.all();
    if nominal_points(&nest.axes) * nominal_points(&fold.axes) < SMALLEST_TILED_WORK {
        Some("it is too small for a tile")
    } else if parts.iter().any(|part| matches!(part.kind(), ExprKind::Reduce(..))) {
        Some("each term of its reduction holds another reduction")
    } else if parts.len() > LONGEST_TILED_TERM {
        Some("the term of its reduction is too long for a tile")
    } else {
        None
    }
}

/// The layouts with each pair of the innermost axes as columns and rows, the innermost first.
fn layouts_over_axes(nest: &Nest, lanes: Lanes, target: &Target) -> Vec<Layout> {
    let width = if lanes == Lanes::None { 1 } else { target.lanes };
    let innermost = (0..nest.axes.len()).rev().take(TILED_AXES);
    let choices: Vec<Option<usize>> = innermost.map(Some).chain([None]).collect();
    let mut layouts = Vec::new();
    for &column_axis in &choices {
        for &row_axis in &choices {
            if row_axis.is_none() || row_axis != column_axis {
                layouts.push(Layout { lanes, width, row_axis, column_axis, panel: Panel::None });
            }
        }
    }
    layouts
}

/// What limits the size of a tile whose accumulators and operands the C compiler keeps in registers.
struct RegisterFile {
    available: usize,
    /// The registers that a sliding window holds, in a tile of several rows.
    window: Option<usize>,
    /// The accumulators of every row but a nest's last come in multiples of this.
    multiple: usize,
    is_scalar: bool,
}

impl RegisterFile {
    /// The sizes that fit, the smallest first.
    fn sizes(&self, workload: &Workload) -> Vec<TileSize> {
        let mut sizes = Vec::new();
        for registers in 1..=workload.registers.min(MOST_REGISTERS) {
            let covers_row = registers == workload.registers;
            // C compilers turn scalar tiles into vectors when their width is a power of two.
            let is_regular = !self.is_scalar || registers.is_power_of_two();
            let can_repeat = is_regular && registers.is_multiple_of(self.multiple);
            if !covers_row && !can_repeat {
                continue;
            }
            for rows in 1..=workload.rows.min(MOST_ROWS) {
                let operands = match self.window {
                    Some(held) if rows > 1 => held,
                    _ => rows.min(registers),
                };
                let accumulators = rows.next_multiple_of(workload.granule.rows) * registers;
                if accumulators + operands < self.available {
                    sizes.push(TileSize { rows, registers });
                }
            }
        }
        sizes
    }
}

/// Packed columns are filled up with zeros to a multiple of this.
fn packed_multiple(layout: &Layout, target: &Target) -> usize {
    if layout.lanes == Lanes::Columns { layout.width.max(target.strip_multiple) } else { 1 }
}

/// Whether the strips of weights can be interleaved in a call with one row: there must be no loop but theirs.
fn can_interleave_strips(nest: &Nest, fold: &Fold, layout: &Layout) -> bool {
    let has_fixed_columns = layout.column(nest).is_some_and(|axis| axis.extent().as_const().is_some());
    let may_have_one_row = layout.row(nest).is_none_or(|axis| !axis.extent().equals(1).is(0.0));
    layout.lanes == Lanes::Columns
        && has_fixed_columns
        && may_have_one_row
        && fold.guard.is(1.0)
        && layout.other_axes(nest).is_empty()
}
