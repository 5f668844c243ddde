//! Cuts an axis into runs of equal tiles.

use kilnc_ir::{Expr, Index, Rewriter, Var};

/// The most tiles at the two ends of an axis that get code of their own because a guard cuts through them.
const MOST_BORDER_TILES: usize = 4;

/// Tiles of one size, back to back.
#[derive(Clone)]
pub struct Piece {
    /// Runs over the tiles.
    pub tile: Var,
    pub start: Index,
    pub size: Index,
}

impl Piece {
    fn new(start: impl Into<Index>, count: impl Into<Index>, size: impl Into<Index>) -> Piece {
        Piece { tile: Var::new(count), start: start.into(), size: size.into() }
    }

    pub fn single() -> Piece {
        Piece::new(0, 1, 1)
    }

    /// The first position of the present tile.
    pub fn first(&self) -> Index {
        &self.start + self.tile.index() * &self.size
    }
}

/// Tiles of `registers` registers of `width` each, and then what is left.
pub fn columns(extent: &Index, registers: usize, width: usize) -> Vec<Piece> {
    let size = registers * width;
    let (whole, rest) = (extent / size, extent % size);
    let mut pieces = vec![Piece::new(0, &whole, size)];
    if rest.as_const().is_some() {
        pieces.push(Piece::new(whole * size, rest.least(1), rest));
    } else {
        pieces.push(Piece::new(whole * size, rest / width, width));
        pieces.push(Piece::new(extent / width * width, (extent % width).least(1), extent % width));
    }
    pieces.retain(|piece| piece.tile.extent().range().max > 0);
    pieces
}

/// Tiles of at most `largest` rows. Those that `guards` cut through stand apart, so that the rest need no test.
pub fn rows(axis: &Var, largest: usize, guards: &[Expr]) -> Vec<Piece> {
    let Some(extent) = axis.extent().as_usize() else {
        // A tile of one row takes as long as one of four. So a short rest joins a full tile, to make two of `middle`.
        let (extent, middle) = (axis.extent(), (2 * largest).div_ceil(3));
        let (full, rest) = (extent / largest, extent % largest);
        let is_short = (&rest + largest + 1 - 2 * middle).least(-rest + middle).least(&full).clamped(0, 1);
        let full = if middle < largest { (full - is_short).greatest(0) } else { full };
        let left = (extent - &full * largest).clamped(0, largest + middle - 1);
        let mut pieces = vec![Piece::new(0, &full, largest)];
        pieces.extend((middle < largest).then(|| Piece::new(&full * largest, &left / middle, middle)));
        let singles = (&left % middle).least(extent);
        pieces.push(Piece::new(extent - &singles, singles, 1));
        pieces.retain(|piece| piece.tile.extent().range().max > 0);
        return pieces;
    };
    let is_inside = |start: usize, size: usize| {
        let mut rewriter = Rewriter::binding(std::slice::from_ref(axis), &[Var::new(size).index() + start]);
        guards.iter().all(|guard| rewriter.expr(guard).is(1.0))
    };
    let (mut plain, mut zoned, mut start, mut borders) = (Vec::new(), Vec::new(), 0, 0);
    for (size, count) in balanced(extent, largest) {
        let is_border = |tile: &usize| !is_inside(start + tile * size, size);
        let leading = (0..count).take(MOST_BORDER_TILES + 1).take_while(is_border).count();
        let trailing = (leading..count).rev().take(MOST_BORDER_TILES + 1).take_while(is_border).count();
        zoned.extend((0..leading).map(|tile| Piece::new(start + tile * size, 1, size)));
        if leading + trailing < count {
            zoned.push(Piece::new(start + leading * size, count - leading - trailing, size));
        }
        zoned.extend((count - trailing..count).map(|tile| Piece::new(start + tile * size, 1, size)));
        plain.push(Piece::new(start, count, size));
        (start, borders) = (start + size * count, borders + leading + trailing);
    }
    if borders <= MOST_BORDER_TILES { zoned } else { plain }
}

/// `(size, count)` of tiles of at most `largest` that cover an extent, and differ in size by one at most.
pub fn balanced(extent: usize, largest: usize) -> Vec<(usize, usize)> {
    let tiles = extent.div_ceil(largest).max(1);
    let (size, larger) = (extent / tiles, extent % tiles);
    [(size + 1, larger), (size, tiles - larger)]
        .into_iter()
        .filter(|&(size, count)| size * count > 0)
        .collect()
}
