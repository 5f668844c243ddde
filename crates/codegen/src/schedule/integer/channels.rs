//! Depthwise sums on Helium, where the lanes are channels and nothing is shared between them.
//!
//! Helium's widening loads reach only 127 bytes from one of eight registers, which starves compiled code.
//! So each pixel's window is copied into a dense panel, and a routine streams through that.

use super::super::loops::emit_nest;
use super::super::nest::Nest;
use super::super::tiling::is_packable;
use super::call;
use super::panel::{self, Operand};
use crate::Target;
use crate::lir::{Channels, Routine};
use crate::lower::Emitter;
use kilnc_ir::{BinaryOp, Elem, Expr, ExprKind, Index, Rewriter, Tensor, Value, Var};

const MOST_CHANNELS: usize = 64;
const PANEL_BYTES: usize = 640;

/// Emits the nest, if it sums `(byte - zero point) * constant byte` with both running along its last axis.
pub fn emit(emitter: &mut Emitter, nest: &Nest, target: Target) -> Option<String> {
    let fold = nest.fold.as_ref().filter(|fold| target == Target::CortexM55 && fold.op == BinaryOp::Add)?;
    let (centred, weights) = fold.term.as_binary(BinaryOp::Mul).filter(|_| fold.term.elem() == Elem::I32)?;
    let (widened, zero_point) = match centred.as_binary(BinaryOp::Sub) {
        Some((widened, zero_point)) => (widened, zero_point.as_const()?.to_i64()),
        None => (centred, 0),
    };
    let (ExprKind::Cast(bytes), ExprKind::Cast(weights)) = (widened.kind(), weights.kind()) else {
        return None;
    };
    let ((channel, pixels), (_, from), (array, at)) =
        (nest.axes.split_last()?, bytes.as_load()?, weights.as_load()?);
    let (elem, count, taps) =
        (bytes.elem(), channel.extent().as_usize()?, Index::product(&Var::extents(&fold.axes)).as_usize()?);
    let (lowest, highest) = elem.int_range().filter(|_| matches!(elem, Elem::I8 | Elem::U8))?;
    let fits = weights.elem() == Elem::I8
        && is_packable(weights)
        && weights.free_vars().iter().all(|var| var == channel || fold.axes.contains(var))
        && from[0].stride(channel)?.is(1)
        && !fold.guard.uses(channel)
        && (lowest..=highest).contains(&zero_point.into());
    let sizes = (Channels::GROUP..=MOST_CHANNELS).step_by(Channels::GROUP);
    let size = sizes.filter(|size| fits && count % size == 0 && size * taps <= PANEL_BYTES).last()?;

    let (source, (starts, steps)) =
        (array.data()?, at[0].starts_and_steps(std::slice::from_ref(channel), &fold.axes)?);
    let steps = &steps;
    let weight = |start: &i64, step: &i64| source.get((start + step) as usize);
    let groups = starts.chunks(Channels::GROUP);
    let packed = groups.flat_map(|group| {
        steps.iter().flat_map(move |step| group.iter().map(move |start| weight(start, step)))
    });
    let packed = Value::constant(Tensor::vector(Elem::I8, packed));
    let correction =
        |start: &i64| -zero_point * steps.iter().map(|step| weight(start, step).to_i64()).sum::<i64>();
    let corrections = Value::constant(Tensor::vector(Elem::I32, starts.iter().map(correction)));

    let (block, lane) = (Var::new(count / size), Var::new(size));
    let (window, sums) = (Value::new(elem, &[(taps * size).into()]), Value::new(Elem::I32, &[size.into()]));
    let own = block.index() * size + &lane;
    let mut rewriter = Rewriter::binding(std::slice::from_ref(channel), std::slice::from_ref(&own));
    let sum = sums.at(&[lane.index()]);
    rewriter.set_local(&fold.result, if zero_point == 0 { sum } else { sum + corrections.at(&[own]) });
    let axes = [&fold.axes[..], std::slice::from_ref(&lane)].concat();
    let operand = Operand {
        guard: fold.guard.clone(),
        element: rewriter.expr(bytes),
        padding: Expr::int(elem, zero_point),
    };
    let finish = Nest::new(vec![lane], Nest { fold: None, ..nest.clone() }.rewritten(&mut rewriter).stores);
    emitter.repeat_over(&[pixels, std::slice::from_ref(&block)].concat(), &mut |emitter| {
        panel::fill(emitter, &operand, &axes, &window, &0.into(), target);
        let arrays = [
            (&window, 0.into(), false),
            (&packed, block.index() * (size * taps), false),
            (&sums, 0.into(), true),
        ];
        call(emitter, Routine::Channels(Channels { elem, taps, count: size }), &arrays, &[]);
        emit_nest(emitter, &finish, target, 1);
    });
    Some(format!("integer windows of {size} channels"))
}
