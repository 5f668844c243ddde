//! ImageDecoder. A stream that cannot be decoded gives an image of no rows and no columns.

use crate::ops::prelude::*;

pub const OPERATORS: &[Operator] = &[op("ImageDecoder", decode)];

fn decode(cx: &mut Context) -> Result<Outputs> {
    let stream = cx.ranked(0, 1..=1)?;
    let format = cx.choice("pixel_format", &["RGB", "BGR", "Grayscale"])?;
    let room = shape![cx.capacity(0, 0)?, cx.capacity(0, 1)?, 3];
    cx.check_limits(Elem::U8, &room)?;
    let (pixels, [height, width]) = cx.kernel(|kernel| kernel.decode_image(&stream, &room[0], &room[1]));
    let shape = shape![height, &width, if format == "Grayscale" { 1 } else { 3 }];
    let image = cx.compute(Elem::U8, &shape, |at| {
        let channel = |channel: Index| at!(pixels[(&at[0] * &width + &at[1]) * 3 + channel]);
        match format {
            "RGB" => channel(at[2].clone()),
            "BGR" => channel(Index::from(2) - &at[2]),
            // The weights of ITU-R BT.601, in sixteen bits.
            _ => {
                let weighted = [19595, 38470, 7471]
                    .into_iter()
                    .enumerate()
                    .map(|(n, weight)| channel(n.into()).cast(Elem::U32) * weight);
                weighted.fold(Expr::int(Elem::U32, 1 << 15), |total, term| total + term) >> 16
            }
        }
    });
    Ok(image.into())
}
