//! Checks a schedule that the search did not make. Whatever passes can be applied, and gives the right result.

use super::{Placed, Search};
use crate::schedule::loop_levels::LoopLevels;
use crate::schedule::microkernel::Allowed;
use crate::schedule::value::{Interleave, LoopLevel, Panel, Schedule};

type Checked = Result<(), String>;

fn ensure(holds: bool, fault: &str) -> Checked {
    if holds { Ok(()) } else { Err(fault.into()) }
}

impl Search<'_> {
    /// Says what about the schedule does not fit the nest.
    pub fn check(&self, schedule: &Schedule) -> Checked {
        let Schedule { microkernel: name, layout, size, .. } = schedule;
        let Some(microkernel) = self.microkernel_named(name) else {
            let known =
                Vec::from_iter(self.applicable.microkernels.iter().map(|microkernel| microkernel.name()));
            return Err(format!("'{name}' cannot compute this kernel; {} can", known.join(" and ")));
        };
        let axis_count = self.nest.axes.len();
        if [layout.row_axis, layout.column_axis].into_iter().flatten().any(|position| position >= axis_count)
        {
            return Err(format!("the kernel has only {axis_count} axes"));
        }
        let shares_axis = layout.row_axis.is_some() && layout.row_axis == layout.column_axis;
        ensure(!shares_axis, "the rows and the columns lie along the same axis")?;
        let Some(Placed { fit, .. }) = Placed::new(microkernel, *layout) else {
            return Err(format!("'{name}' cannot take these axes, lanes and panel"));
        };
        if !fit.sizes.contains(size) {
            return Err(format!(
                "'{name}' has no tile of {} rows by {} registers here",
                size.rows, size.registers
            ));
        }
        self.check_order(schedule)?;
        self.check_panel(schedule)?;
        if let Some(level) = schedule.threads {
            ensure(self.threads > 1, "the kernel runs on one thread")?;
            ensure(schedule.order.contains(&level), "the threads divide a level that the order lacks")?;
        }
        check_refinements(schedule, &fit.allows)
    }

    fn check_order(&self, schedule: &Schedule) -> Checked {
        let other_axes = schedule.layout.other_axes(self.nest).into_iter().map(LoopLevel::Axis);
        let needed = Vec::from_iter(other_axes.chain([LoopLevel::Rows, LoopLevel::Columns]));
        let bands = schedule.order.iter().filter(|level| matches!(level, LoopLevel::Bands(_))).count();
        let has_all = needed.iter().all(|level| schedule.order.contains(level));
        if !has_all || bands > 1 || schedule.order.len() != needed.len() + bands {
            let names = Vec::from_iter(needed.iter().map(LoopLevel::to_string));
            return Err(format!(
                "the order must name each of {} once, and bands once at most",
                names.join(", ")
            ));
        }
        if bands == 1 {
            let divides =
                LoopLevels::of(self.nest, schedule).bands.is_some_and(|bands| bands.band.extent().is_size());
            ensure(divides, "the bands have no level to divide")?;
        }
        Ok(())
    }

    /// A panel is filled where its level starts, so all that it depends on must be outside that.
    fn check_panel(&self, schedule: &Schedule) -> Checked {
        let layout = &schedule.layout;
        match layout.panel {
            Panel::None => Ok(()),
            Panel::Rows => {
                let is_last = schedule.order.ends_with(&[LoopLevel::Rows, LoopLevel::Columns]);
                ensure(is_last, "with a panel of rows, the order must end in rows,columns")
            }
            Panel::Columns => {
                let axes = layout.row(self.nest).zip(layout.column(self.nest));
                let operand =
                    axes.and_then(|(row, column)| self.nest.fold.as_ref()?.column_factor(row, column));
                let operand = operand.expect("a layout with a panel of columns has its operand");
                let is_used = |level: &LoopLevel| matches!(level, LoopLevel::Axis(n) if operand.uses(&self.nest.axes[*n]));
                let is_complete = !schedule.levels_inside(LoopLevel::Columns).iter().any(is_used);
                ensure(is_complete, "an axis of the panel's operand lies inside the columns")
            }
        }
    }
}

fn check_refinements(schedule: &Schedule, allowed: &Allowed) -> Checked {
    let may_interleave =
        schedule.interleave == Interleave::None || allowed.interleaves.contains(&schedule.interleave);
    ensure(may_interleave, "this tile cannot be interleaved so")?;
    ensure(allowed.prefetch || !schedule.prefetches, "this tile cannot prefetch")?;
    ensure(allowed.shared_window || !schedule.shares_window, "no window slides along these rows")?;
    ensure(allowed.unroll || !schedule.unrolls, "this tile cannot be unrolled")
}
