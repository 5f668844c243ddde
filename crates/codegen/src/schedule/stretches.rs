//! Cuts an axis into stretches of equal tiles.

use kilnc_ir::{Expr, Index, Rewriter, Var};

/// The most tiles at the two ends of an axis that get code of their own because a guard cuts through them.
const MOST_BORDER_TILES: usize = 4;

/// Tiles of one size, back to back.
#[derive(Clone)]
pub struct Stretch {
    /// Runs over the tiles.
    pub tile: Var,
    pub start: Index,
    pub size: Index,
}

impl Stretch {
    fn new(start: impl Into<Index>, count: impl Into<Index>, size: impl Into<Index>) -> Stretch {
        Stretch { tile: Var::new(count), start: start.into(), size: size.into() }
    }

    pub fn single() -> Stretch {
        Stretch::new(0, 1, 1)
    }

    /// The first position of the present tile.
    pub fn first(&self) -> Index {
        &self.start + self.tile.index() * &self.size
    }
}

/// Tiles of `registers` registers of `width` each, and then what is left.
pub fn columns(extent: &Index, registers: usize, width: usize) -> Vec<Stretch> {
    let size = registers * width;
    let full_tiles = extent / size;
    let rest = extent % size;
    let mut stretches = vec![Stretch::new(0, &full_tiles, size)];
    if rest.as_const().is_some() {
        stretches.push(Stretch::new(full_tiles * size, rest.least(1), rest));
    } else {
        // The registers of a tile are fixed in the code, so an open rest goes one register at a time.
        stretches.push(Stretch::new(full_tiles * size, rest / width, width));
        stretches.push(Stretch::new(extent / width * width, (extent % width).least(1), extent % width));
    }
    without_empty(stretches)
}

/// Tiles of at most `largest` rows. Those that `guards` cut through stand apart, so that the rest need no test.
pub fn rows(axis: &Var, largest: usize, guards: &[Expr]) -> Vec<Stretch> {
    let Some(extent) = axis.extent().as_usize() else {
        return open_rows(axis.extent(), largest);
    };
    let is_inside = |start: usize, size: usize| {
        let mut rewriter = Rewriter::binding(std::slice::from_ref(axis), &[Var::new(size).index() + start]);
        guards.iter().all(|guard| rewriter.expr(guard).is(1.0))
    };
    let mut plain = Vec::new();
    let mut with_borders_apart = Vec::new();
    let mut border_tiles = 0;
    let mut start = 0;
    for (size, count) in balanced(extent, largest) {
        let is_border = |tile: &usize| !is_inside(start + tile * size, size);
        let alone = |tile: usize| Stretch::new(start + tile * size, 1, size);
        let leading = (0..count).take(MOST_BORDER_TILES + 1).take_while(is_border).count();
        let trailing = (leading..count).rev().take(MOST_BORDER_TILES + 1).take_while(is_border).count();
        with_borders_apart.extend((0..leading).map(alone));
        if leading + trailing < count {
            with_borders_apart.push(Stretch::new(start + leading * size, count - leading - trailing, size));
        }
        with_borders_apart.extend((count - trailing..count).map(alone));
        plain.push(Stretch::new(start, count, size));
        border_tiles += leading + trailing;
        start += size * count;
    }
    if border_tiles <= MOST_BORDER_TILES { with_borders_apart } else { plain }
}

/// Full tiles, then tiles of a middle size, then single rows.
///
/// A tile of one row takes as long as one of four. So a short rest joins a full tile, to make two of the middle size.
fn open_rows(extent: &Index, largest: usize) -> Vec<Stretch> {
    let middle = (2 * largest).div_ceil(3);
    let has_middle = middle < largest;
    let mut full_tiles = extent / largest;
    if has_middle {
        let rest = extent % largest;
        // Each of the three is positive where its condition holds.
        let fills_two = &rest + largest + 1 - 2 * middle;
        let is_below_middle = -rest + middle;
        let joins = fills_two.least(is_below_middle).least(&full_tiles).clamped(0, 1);
        full_tiles = (full_tiles - joins).greatest(0);
    }
    let left = (extent - &full_tiles * largest).clamped(0, largest + middle - 1);
    let mut stretches = vec![Stretch::new(0, &full_tiles, largest)];
    if has_middle {
        stretches.push(Stretch::new(&full_tiles * largest, &left / middle, middle));
    }
    let singles = (&left % middle).least(extent);
    stretches.push(Stretch::new(extent - &singles, singles, 1));
    without_empty(stretches)
}

fn without_empty(mut stretches: Vec<Stretch>) -> Vec<Stretch> {
    stretches.retain(|stretch| stretch.tile.extent().range().max > 0);
    stretches
}

/// `(size, count)` of tiles of at most `largest` that cover an extent, and differ in size by one at most.
pub fn balanced(extent: usize, largest: usize) -> Vec<(usize, usize)> {
    let tiles = extent.div_ceil(largest).max(1);
    let size = extent / tiles;
    let larger_tiles = extent % tiles;
    let kinds = [(size + 1, larger_tiles), (size, tiles - larger_tiles)];
    kinds.into_iter().filter(|&(size, count)| size * count > 0).collect()
}
