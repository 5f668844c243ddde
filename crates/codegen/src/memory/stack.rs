//! A bound on the stack that one run takes.
//!
//! The C compiler lays out the frames, so this allows for all it could keep there: every register that is
//! alive at the busiest point, twice over, an address for every access of a loop, and every vector that can be
//! made ahead of its loop.

use crate::Target;
use crate::lir::{Access, Loop, Module, Op, OpKind, Stmt};
use kilnc_ir::{BinaryOp, Elem, Index, Local, Term, UnaryOp};
use std::collections::{BTreeMap, HashMap, HashSet};

/// The return address, the saved registers and the alignment of one frame, in words.
const FRAME_WORDS: u64 = 20;
/// `memcpy` and the like, or a helper of our own.
const LEAF_BYTES: u64 = 64;
/// What a target's own inner loop saves on the stack, and makes its caller save.
const OVERRIDE_BYTES: u64 = 256;
/// The C library's exponentials and logarithms.
const MATH_BYTES: u64 = 256;
/// The coefficients and limits of a vector routine of our own, which is inlined.
const ROUTINE_CONSTANTS: usize = 16;
/// Helium has no division: both operands and the result may lie on the stack.
const DIVISION_SLOTS: usize = 3;
/// The C library's trigonometric functions, which reduce large arguments with tables on the stack.
const TRIGONOMETRY_BYTES: u64 = 1024;
/// The image libraries keep their state on the heap, and a few blocks on the stack.
const IMAGE_BYTES: u64 = 64 << 10;
/// The strides and loop counts that a kernel may take as parameters, to share its function. Each needs a register.
pub const MOST_SHARED_SIZES: usize = 8;

pub fn stack_bytes(module: &Module, target: &Target, with_levels: bool) -> u64 {
    let word = target.pointer_bytes.unwrap_or(8);
    let kernels = module.kernels.iter().map(|kernel| {
        let (read, set) = sizes_in(&kernel.body);
        let shared = if target.shares_functions() { MOST_SHARED_SIZES as u64 } else { 0 };
        let arguments = kernel.arrays().len() as u64 + read + set + shared;
        let levels = if with_levels { &kernel.levels[..] } else { &[] };
        let frames = levels.iter().map(|level| frame_bytes(&level.body, word, level.target.lanes));
        let frame = frames.fold(frame_bytes(&kernel.body, word, target.lanes), u64::max);
        let has_chooser = !levels.is_empty() && !target.chooses_by_macros();
        let choice = if has_chooser { word * (FRAME_WORDS + arguments) } else { 0 };
        frame + choice + 2 * word * arguments + callee_bytes(&kernel.body)
    });
    let bodies = module.kernels.iter().map(|kernel| &kernel.body).chain([&module.entry]);
    // The entry point keeps the sizes, its parameters, and the addresses that a loop's calls pass.
    let kept = bodies.map(|body| sizes_in(body).1).sum::<u64>()
        + 2 * (module.inputs.len() + module.outputs.len()) as u64
        + addresses_in_loops(module);
    let callers = frame_bytes(&module.entry, word, 1) + word * (kept + FRAME_WORDS);
    (callers + kernels.max().unwrap_or(0).max(callee_bytes(&module.entry))).next_multiple_of(16)
}

/// How many sizes the statements read, and how many they set.
fn sizes_in(body: &[Stmt]) -> (u64, u64) {
    let mut read = HashSet::new();
    let mut set = 0;
    Stmt::visit_all(body, &mut |stmt| {
        read.extend(stmt.indices().into_iter().flat_map(|index| index.symbols()));
        set += u64::from(matches!(stmt, Stmt::SetSize(..)));
    });
    (read.len() as u64, set)
}

fn addresses_in_loops(module: &Module) -> u64 {
    let in_one = |stmt: &Stmt| {
        let mut arrays = HashSet::new();
        Stmt::visit_all(std::slice::from_ref(stmt), &mut |inner| {
            if let Stmt::Call(kernel) = inner {
                arrays.extend(
                    module.kernels[*kernel].arrays().into_iter().filter(|(array, _)| array.data().is_none()),
                );
            }
        });
        arrays.into_iter().map(|(array, _)| array).collect::<HashSet<_>>().len() as u64
    };
    module.entry.iter().filter(|stmt| !stmt.blocks().is_empty()).map(in_one).max().unwrap_or(0)
}

fn callee_bytes(body: &[Stmt]) -> u64 {
    let mut most = LEAF_BYTES;
    Stmt::visit_all(body, &mut |stmt| {
        most = most.max(match stmt {
            Stmt::DecodeImage(_) => IMAGE_BYTES,
            Stmt::Override(_) => OVERRIDE_BYTES,
            _ => 0,
        });
        for op in stmt.ops() {
            most = most.max(match op.kind {
                OpKind::Unary(UnaryOp::Sin | UnaryOp::Cos | UnaryOp::Tan, _) => TRIGONOMETRY_BYTES,
                OpKind::Unary(function, _) if function.is_costly() => MATH_BYTES,
                OpKind::Binary(BinaryOp::Pow | BinaryOp::Rem, _) if op.elem.is_float() => MATH_BYTES,
                _ if op.elem == Elem::F64 => 2 * LEAF_BYTES,
                _ => 0,
            });
        }
    });
    most
}

fn frame_bytes(body: &[Stmt], word: u64, lanes: usize) -> u64 {
    let mut frame = Frame { word, lanes, ..Frame::default() };
    let words = frame.walk(body);
    let mut changes: BTreeMap<usize, i64> = BTreeMap::new();
    for &(bytes, first, last) in frame.registers.values() {
        *changes.entry(first).or_default() += bytes as i64;
        *changes.entry(last + 1).or_default() -= bytes as i64;
    }
    let alive = changes.values().scan(0, |alive, change| {
        *alive += change;
        Some(*alive as u64)
    });
    word * (FRAME_WORDS + words)
        + 2 * alive.max().unwrap_or(0)
        + frame.array_bytes
        + vector_bytes(body, word, lanes)
}

/// The vectors that the C compiler may keep on the stack besides those that have a register in the loop IR.
fn vector_bytes(body: &[Stmt], word: u64, lanes: usize) -> u64 {
    let mut constants = HashSet::new();
    let mut routines = HashSet::new();
    let mut most_hoisted = 0;
    let mut own_slots = 0;
    Stmt::visit_all(body, &mut |stmt| {
        own_slots += slots_of(stmt);
        if let Stmt::For(repeat) = stmt {
            most_hoisted = most_hoisted.max(invariant_vectors(repeat));
        }
        for op in stmt.ops().into_iter().filter(|op| op.lanes > 1) {
            constants.extend(op.as_const());
            match op.kind {
                OpKind::Unary(function, _) if function.is_costly() => drop(routines.insert(Some(function))),
                OpKind::Binary(BinaryOp::Pow, _) => drop(routines.insert(None)),
                _ => {}
            }
        }
    });
    let made_ahead = constants.len() + ROUTINE_CONSTANTS * routines.len() + most_hoisted;
    // The vector units of 64-bit processors handle single lanes in registers.
    let through_memory = if word == 4 { own_slots } else { 0 };
    (4 * lanes * (made_ahead + through_memory)) as u64
}

/// The vectors that a loop reads anew in each turn although they do not change. Compilers make those ahead of it.
fn invariant_vectors(repeat: &Loop) -> usize {
    let is_invariant = |op: &Op| {
        let mut varies = false;
        op.visit(&mut |part| varies |= part.indices().iter().any(|index| index.uses(&repeat.var)));
        !varies
    };
    let ops = repeat.body.iter().flat_map(Stmt::ops);
    let vectors = ops.filter(|op| op.lanes > 1 && op.as_const().is_none());
    vectors.filter(|op| matches!(op.kind, OpKind::Splat(_) | OpKind::Load(_)) && is_invariant(op)).count()
}

/// The vectors of a statement that go through memory to be handled lane by lane. GCC gives each a slot of its own.
fn slots_of(stmt: &Stmt) -> usize {
    let of_op = |op: &Op| match &op.kind {
        OpKind::Across(..) => 1,
        _ if op.lanes == 1 => 0,
        OpKind::Unary(function, _) if function.is_costly() => DIVISION_SLOTS,
        OpKind::Binary(BinaryOp::Pow | BinaryOp::Div, _) => DIVISION_SLOTS,
        OpKind::Load(access) if is_padded(access, op) => 1,
        OpKind::Gather(_) => 1,
        _ => 0,
    };
    let of_store = matches!(stmt, Stmt::Store(access, value) if is_padded(access, value));
    usize::from(of_store) + stmt.ops().into_iter().map(of_op).sum::<usize>()
}

/// Whether a short vector of integers may pass through an array of its own.
fn is_padded(access: &Access, vector: &Op) -> bool {
    vector.lanes > 1 && vector.elem != Elem::F32 && !access.count.is(vector.lanes as i64)
}

#[derive(Default)]
struct Frame {
    word: u64,
    lanes: usize,
    position: usize,
    /// The bytes of each register, and the first and last statement at which it is alive.
    registers: HashMap<Local, (u64, usize, usize)>,
    /// The registers in the order of their uses.
    used: Vec<Local>,
    array_bytes: u64,
}

impl Frame {
    /// Gives the most addresses and counters that a point of the block needs.
    fn walk(&mut self, block: &[Stmt]) -> u64 {
        let mut streams: HashSet<&[Term]> = HashSet::new();
        let mut addresses: HashSet<&Index> = HashSet::new();
        let mut deepest = 0;
        for stmt in block {
            self.position += 1;
            let start = self.position;
            let first_use = self.used.len();
            for index in stmt.indices().into_iter().filter(|index| !index.terms().is_empty()) {
                streams.insert(index.terms());
                addresses.insert(index);
            }
            self.used.extend(stmt.registers_read());
            match stmt {
                Stmt::Let(register, _) | Stmt::Tick(register) => {
                    let bytes =
                        (register.local.elem().bytes().max(4) * register.lanes.min(self.lanes)) as u64;
                    self.registers.insert(register.local.clone(), (bytes, start, start));
                }
                Stmt::StackArray(array) => {
                    let bytes = array.count().range().max as u64 * array.elem().bytes() as u64;
                    self.array_bytes += bytes.next_multiple_of(2 * self.word) + 2 * self.word;
                }
                _ => {}
            }
            for inner in stmt.blocks() {
                deepest = deepest.max(self.walk(inner) + 2);
            }
            // What a loop reads from outside stays alive to its end.
            for local in &self.used[first_use..] {
                if let Some((_, _, last)) =
                    self.registers.get_mut(local).filter(|(_, first, _)| *first < start)
                {
                    *last = self.position;
                }
            }
        }
        // A stride that is known only at run time fits no instruction. The C compiler then keeps the partial sums of
        // the address ahead of the loops, in 64 bits.
        let has_open_stride = |terms: &&&[Term]| terms.iter().any(|term| term.factors.len() > 1);
        let partial_sums: usize = streams.iter().filter(has_open_stride).map(|terms| terms.len()).sum();
        (streams.len() + addresses.len()) as u64 + partial_sums as u64 * 8 / self.word + deepest
    }
}
