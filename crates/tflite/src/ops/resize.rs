//! Resizing of images, through tables of source positions.

use super::prelude::*;

pub const OPERATORS: &[Operator] =
    &[op("RESIZE_BILINEAR", "Resize", bilinear), op("RESIZE_NEAREST_NEIGHBOR", "Resize", nearest)];

/// The tables are made when compiling.
const LONGEST_SIDE: i64 = 1 << 20;

struct Axis {
    input: i64,
    output: i64,
    aligns_corners: bool,
    has_half_pixels: bool,
}

impl Axis {
    /// What the scale is the quotient of.
    fn spans(&self) -> (i64, i64) {
        let shortening = i64::from(self.aligns_corners && self.output > 1);
        (self.input - shortening, self.output - shortening)
    }

    /// The place in the input of an output's centre, or of its corner.
    fn place(&self, position: i64) -> f32 {
        (position as f32 + if self.has_half_pixels { 0.5 } else { 0.0 })
            * (self.spans().0 as f32 / self.spans().1 as f32)
    }

    fn table<T: Into<Scalar>>(&self, elem: Elem, at: &Index, entry: impl Fn(i64) -> T) -> Expr {
        by_channel(elem, (0..self.output).map(entry), at)
    }

    fn subscript(&self, at: &Index, source: impl Fn(i64) -> i64) -> Index {
        let source = |n: i64| source(n).clamp(0, self.input - 1);
        let repeats = (self.output / self.input).max(1);
        match (0..self.output).all(|n| source(n) == n / repeats) {
            true => at / repeats,
            false => self.table(Elem::I32, at, source).to_index().clamped(0, self.input - 1),
        }
    }

    /// The two neighbours, each with its weight: a float, or an integer with ten bits below the point.
    fn neighbours(&self, at: &Index, elem: Elem) -> [(Index, Expr); 2] {
        let step = ((self.spans().0 << 10) + self.spans().1 / 2) / self.spans().1;
        let unit = if elem.is_float() { 1.0 } else { 1024.0 };
        let centre = f64::from(u8::from(self.has_half_pixels));
        let place = |n: i64| match elem.is_float() {
            true => f64::from(self.place(n) - centre as f32 / 2.0),
            false => ((n * step) as f64 + centre * (step / 2 - 512) as f64) / unit,
        };
        let lower = |n: i64| place(n).floor().max(0.0);
        let share = self.table(elem, at, |n| (place(n) - lower(n)) * unit);
        [
            (self.subscript(at, |n| lower(n) as i64), unit - share.clone()),
            (self.subscript(at, |n| place(n).ceil() as i64), share),
        ]
    }
}

/// The input, its two resized axes, and the shape of the result.
fn axes<'a>(cx: &mut Context<'a>) -> Result<(Operand<'a>, [Axis; 2], Vec<Index>)> {
    let x = cx.ranked(0, 4..=4)?;
    let sizes = cx.integers(1)?;
    let options = cx.options()?;
    // The first converters repeated input 1 in these.
    cx.ignore(&["new_height", "new_width"]);
    let is_fit = sizes.len() == 2 && sizes.iter().all(|size| (1..=LONGEST_SIDE).contains(size));
    ensure!(is_fit && !x.count().is(0), "an image must have a height and a width from 1 to {LONGEST_SIDE}");
    let aligns_corners = options.flag("align_corners")?;
    let has_half_pixels = options.flag("half_pixel_centers")?;
    let axes = [0, 1].map(|n| Axis {
        input: x.extents()[n + 1] as i64,
        output: sizes[n],
        aligns_corners,
        has_half_pixels,
    });
    let shape = shape![&x.shape()[0], sizes[0], sizes[1], &x.shape()[3]];
    cx.check_limits(x.elem(), &shape).map(|()| (x, axes, shape))
}

fn nearest(cx: &mut Context) -> Results {
    let (x, axes, shape) = axes(cx)?;
    let source = |axis: &Axis, at: &Index| {
        axis.subscript(at, |n| if axis.aligns_corners { axis.place(n).round() } else { axis.place(n) } as i64)
    };
    Ok(vec![cx.compute(
        x.elem(),
        &shape,
        |at| at!(x[&at[0], source(&axes[0], &at[1]), source(&axes[1], &at[2]), &at[3]]),
    )])
}

fn bilinear(cx: &mut Context) -> Results {
    let (x, axes, shape) = axes(cx)?;
    let elem = match cx.typed(0, &[Elem::F32, Elem::I8, Elem::U8, Elem::I16])?.elem() {
        Elem::F32 => Elem::F32,
        Elem::I16 => Elem::I64,
        _ => Elem::I32,
    };
    let element = |at: &[Index]| {
        let [rows, columns] = [0, 1].map(|n| axes[n].neighbours(&at[n + 1], elem));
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
