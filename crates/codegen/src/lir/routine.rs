//! Routines: the inner loops of integer products, which each target has instruction patterns for.

use super::Access;
use crate::Target;
use kilnc_ir::{Elem, Index};

#[derive(Clone)]
pub struct RoutineCall {
    pub routine: Routine,
    /// Each with whether it is written. Only where an access starts matters.
    pub arrays: Vec<(Access, bool)>,
    pub sizes: Vec<Index>,
}

#[derive(Clone, Copy)]
pub enum Routine {
    /// `(to, from)`: this many bytes.
    Copy(usize),
    /// `(to; byte)`: this many bytes.
    Fill(usize),
    /// `(rows, weights, sums, staging; row count, group count)`: the dot product of each row with each column.
    Dot(Dot),
    /// `(window, weights, sums)`: for each channel, the sum over the taps.
    Channels(Channels),
}

/// The window lies as `[tap][channel]`, and the signed weights as `[group][tap][channel]`.
#[derive(Clone, Copy)]
pub struct Channels {
    pub elem: Elem,
    pub taps: usize,
    pub count: usize,
}

impl Channels {
    pub const GROUP: usize = 8;
}

/// Rows of bytes times columns of signed bytes, summed exactly in 32 bits.
#[derive(Clone, Copy)]
pub struct Dot {
    pub tile: DotTile,
    /// Of the rows: `I8` or `U8`.
    pub elem: Elem,
    /// A multiple of the tile's step.
    pub depth: usize,
    pub row_stride: usize,
    /// Between the sums of one row and those of the next.
    pub sum_stride: usize,
}

/// What a target holds in registers. The weights lie as `[group][depth / step][column][step]`.
#[derive(Clone, Copy)]
pub struct DotTile {
    pub rows: usize,
    /// In a group.
    pub columns: usize,
    pub step: usize,
    /// Whether an unsigned row is read as signed, less 128, which the caller must make up for.
    pub is_signed_only: bool,
}

impl DotTile {
    /// `rows` is a typical number of them.
    pub fn of(target: Target, rows: usize, columns: usize, depth: usize) -> DotTile {
        let (rows, columns, step) = match target {
            // C compilers vectorise a dot product whose length is a multiple of their vectors.
            Target::Portable => (1, 4, if depth < 16 { depth } else { depth.next_multiple_of(16) }),
            Target::CortexM4 if rows == 1 => (1, 4, 4),
            Target::CortexM4 => (2, 2, 4),
            // Only the even registers can accumulate.
            Target::CortexM55 if rows == 1 => (1, 4, 16),
            Target::CortexM55 => (3, 2, 16),
            Target::X86_64V3 | Target::X86_64V4 if columns <= 8 => (8, 8, 2),
            Target::X86_64V3 | Target::X86_64V4 if rows == 1 && columns.is_multiple_of(32) => (1, 32, 2),
            Target::X86_64V3 | Target::X86_64V4 => (4, 16, 2),
            Target::Aarch64 => (4, 8, 4),
        };
        DotTile { rows, columns, step, is_signed_only: matches!(target, Target::CortexM55 | Target::Aarch64) }
    }
}

impl Dot {
    /// The type and count of the elements that the routine converts `rows` rows into before it multiplies.
    pub fn staging(&self, target: Target, rows: usize) -> Option<(Elem, usize)> {
        match target {
            Target::CortexM4 => Some((Elem::U32, self.tile.rows * self.depth / 2)),
            Target::X86_64V3 | Target::X86_64V4 => Some((Elem::I16, rows * self.depth)),
            _ if self.tile.is_signed_only && self.elem == Elem::U8 => Some((Elem::I8, rows * self.depth)),
            _ => None,
        }
    }
}
