//! Resizing of images, through tables of source positions.

use super::prelude::*;
use kilnc_nn::choose;
use kilnc_nn::movement::{Nearest, resized_to_nearest};

pub const OPERATORS: &[Operator] = &[
    any_size("RESIZE_BILINEAR", "Resize", bilinear),
    any_size("RESIZE_NEAREST_NEIGHBOR", "Resize", nearest),
];

/// The tables are made when compiling, where the sizes are known then.
const LONGEST_SIDE: i64 = 1 << 20;

/// The integer kernels keep ten bits below the point.
const UNIT: i64 = 1 << 10;

struct Axis {
    input: Index,
    output: Index,
    aligns_corners: bool,
    has_half_pixels: bool,
}

/// The two neighbours of each position, and the weight of the second.
struct Neighbours {
    sources: [Nearest; 2],
    share: Value,
}

impl Axis {
    /// What the scale is the quotient of.
    fn spans(&self) -> [Index; 2] {
        let shortening = choose(self.output.above(1).and(self.aligns_corners), 1, 0);
        [&self.input - &shortening, &self.output - shortening]
    }

    /// The place in the input of an output's centre, or of its corner.
    fn place(&self, position: &Index) -> Expr {
        let [from, to] = self.spans().map(|span| Expr::from(span).cast(Elem::F32));
        let centre = if self.has_half_pixels { 0.5 } else { 0.0 };
        (Expr::from(position).cast(Elem::F32) + centre) * (from / to)
    }

    fn table(&self, cx: &mut Context, elem: Elem, entry: impl FnOnce(&Index) -> Expr) -> Value {
        let table = cx.compute(elem, std::slice::from_ref(&self.output), |at| entry(&at[0]));
        cx.folded(table)
    }

    fn sources(&self, cx: &mut Context, source: impl FnOnce(&Index) -> Index) -> Nearest {
        let table = self.table(cx, Elem::I32, |at| source(at).clamped(0, &self.input - 1).into());
        if let Some(known) = table.data()
            && let Some(repeats) = (&self.output / &self.input).greatest(1).as_const()
            && known.iter().zip(0..).all(|(source, position)| source.to_i64() == position / repeats)
        {
            return Nearest::Repeats(repeats);
        }
        Nearest::Table(table)
    }

    fn nearest(&self, cx: &mut Context) -> Nearest {
        // The scale is then exact, whatever the open sizes are.
        let doubled = [1, 2, 4, 8].into_iter().find(|&repeats| self.output == &self.input * repeats);
        match doubled {
            Some(repeats) if !self.aligns_corners => Nearest::Repeats(repeats),
            _ => self.sources(cx, |at| {
                let rounding = if self.aligns_corners { 0.5 } else { 0.0 };
                (self.place(at).cast(Elem::F64) + rounding).floor().to_index()
            }),
        }
    }

    fn float_neighbours(&self, cx: &mut Context) -> Neighbours {
        let place = |at: &Index| self.place(at) - if self.has_half_pixels { 0.5 } else { 0.0 };
        let lower = |at: &Index| place(at).floor().greatest(0);
        Neighbours {
            sources: [
                self.sources(cx, |at| lower(at).to_index()),
                self.sources(cx, |at| place(at).ceil().to_index()),
            ],
            share: self.table(cx, Elem::F32, |at| place(at) - lower(at)),
        }
    }

    fn integer_neighbours(&self, cx: &mut Context, elem: Elem) -> Neighbours {
        let [from, to] = self.spans();
        let step = (from * UNIT + &to / 2) / to;
        let first = if self.has_half_pixels { &step / 2 - UNIT / 2 } else { 0.into() };
        let place = |at: &Index| at * &step + &first;
        let lower = |at: &Index| (place(at) / UNIT).greatest(0);
        Neighbours {
            sources: [self.sources(cx, lower), self.sources(cx, |at| place(at).div_ceil(UNIT))],
            share: self.table(cx, elem, |at| (place(at) - lower(at) * UNIT).into()),
        }
    }
}

impl Neighbours {
    /// The subscript of each, with its weight.
    fn at(&self, position: &Index, extent: &Index) -> [(Index, Expr); 2] {
        let elem = self.share.elem();
        let share = match self.share.data() {
            Some(known) => by_channel(elem, known.iter(), position),
            None => self.share.at(std::slice::from_ref(position)),
        };
        let unit = Expr::int(elem, if elem.is_float() { 1 } else { UNIT });
        let [lower, upper] = self.sources.each_ref().map(|source| source.subscript(position, extent));
        [(lower, unit - &share), (upper, share)]
    }
}

/// The input, its two resized axes, and the shape of the result.
fn axes<'a>(cx: &mut Context<'a>) -> Result<(Operand<'a>, [Axis; 2], Vec<Index>)> {
    let x = cx.ranked(0, 4..=4)?;
    let sizes = cx.index_list(1)?;
    let options = cx.options()?;
    // The first converters repeated input 1 in these.
    cx.ignore(&["new_height", "new_width"]);
    ensure!(sizes.len() == 2, "input 1 must hold a height and a width");
    let mut shape = x.shape().to_vec();
    for (size, axis) in sizes.into_iter().zip(1..) {
        let fits = (&size - 1).within(LONGEST_SIDE).and(shape[axis].above(0));
        cx.check(fits, Status::ShapeMismatch, || {
            format!("an image must have a height and a width from 1 to {LONGEST_SIDE}")
        })?;
        shape[axis] = cx.extent(size, 0, axis)?;
    }
    let aligns_corners = options.flag("align_corners")?;
    let has_half_pixels = options.flag("half_pixel_centers")?;
    let axes = [1, 2].map(|axis| Axis {
        input: x.shape()[axis].clone(),
        output: shape[axis].clone(),
        aligns_corners,
        has_half_pixels,
    });
    cx.check_limits(x.elem(), &shape).map(|()| (x, axes, shape))
}

fn nearest(cx: &mut Context) -> Results {
    let (x, [rows, columns], shape) = axes(cx)?;
    let sources = [(1, rows.nearest(cx)), (2, columns.nearest(cx))];
    Ok(vec![resized_to_nearest(cx, &x, &shape, &sources)])
}

fn bilinear(cx: &mut Context) -> Results {
    let (x, axes, shape) = axes(cx)?;
    let elem = match cx.typed(0, &[Elem::F32, Elem::I8, Elem::U8, Elem::I16])?.elem() {
        Elem::F32 => Elem::F32,
        Elem::I16 => Elem::I64,
        _ => Elem::I32,
    };
    let neighbours = axes.each_ref().map(|axis| {
        if elem.is_float() { axis.float_neighbours(cx) } else { axis.integer_neighbours(cx, elem) }
    });
    let element = |at: &[Index]| {
        let [rows, columns] = [0, 1].map(|n| neighbours[n].at(&at[n + 1], &axes[n].input));
        let along = |row: &Index| {
            columns.clone().map(|(column, share)| at!(x[&at[0], row, column, &at[3]]).cast(elem) * share)
        };
        let [upper, lower] = rows
            .map(|(row, share)| along(&row).into_iter().reduce(|a, b| a + b).expect("there are two") * share);
        let total = upper + lower;
        if elem.is_float() { total } else { (&total + (1 << 19) - total.below(0).cast(elem)) >> 20 }
    };
    Ok(vec![cx.compute(x.elem(), &shape, element)])
}
