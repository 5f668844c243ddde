//! The microkernel of a nest that has no fold: one vector along the innermost axis at a time, or one scalar.

use super::{Allowed, ArrangedStretch, Arrangement, Fit, Microkernel, Setting};
use crate::Target;
use crate::lower::{Emitter, has_narrow_form, has_vector_form, is_vector_elem};
use crate::schedule::cost::Workload;
use crate::schedule::nest::{Nest, Store, is_contiguous};
use crate::schedule::stretches::{self, Stretch};
use crate::schedule::tile::Tile;
use crate::schedule::value::{Lanes, Layout, Schedule, TileSize};
use kilnc_ir::Var;

/// A typical point loads, computes and stores.
const INSTRUCTIONS_PER_POINT: f64 = 4.0;

pub struct Elementwise<'a> {
    pub nest: &'a Nest,
    pub target: &'a Target,
}

impl Elementwise<'_> {
    /// The layout with vectors, or why there is none.
    pub fn vector_layout(&self) -> Result<Layout, String> {
        let lanes = self.target.lanes;
        if lanes == 1 {
            return Err("the target has no vectors".into());
        }
        let Some(axis) = self.nest.axes.last() else {
            return Err("it computes a single element".into());
        };
        for store in &self.nest.stores {
            check_vector_store(store, axis)?;
        }
        if 2 * axis.extent().nominal() < lanes as i64 {
            return Err(format!("its innermost axis has only {} elements", axis.extent()));
        }
        let width = self.narrow_width(axis).unwrap_or(lanes);
        Ok(Layout {
            lanes: Lanes::Columns,
            width,
            column_axis: Some(self.nest.axes.len() - 1),
            ..Layout::SCALAR
        })
    }

    fn layout(&self) -> Layout {
        self.vector_layout().unwrap_or(Layout::SCALAR)
    }

    /// The lanes of a vector of the stores' own narrow type, if the whole nest can be computed in such vectors.
    fn narrow_width(&self, axis: &Var) -> Option<usize> {
        let stores = &self.nest.stores;
        let bytes = stores[0].array.elem().bytes();
        if bytes >= 4 {
            return None;
        }
        let width = 4 * self.target.lanes / bytes;
        let is_alike = |store: &Store| store.array.elem().is_int() && store.array.elem().bytes() == bytes;
        let suits = axis.extent().is_multiple_of(&width.into())
            && stores.iter().all(is_alike)
            && self
                .nest
                .stored_parts()
                .iter()
                .all(|part| has_narrow_form(part, bytes, axis) || !part.uses(axis));
        suits.then_some(width)
    }

    /// Emits the whole nest on the present thread, within the loops of another.
    pub fn emit(&self, emitter: &mut Emitter) {
        let layout = self.layout();
        let axis = layout.column(self.nest);
        let outer =
            Vec::from_iter(layout.other_axes(self.nest).into_iter().map(|n| self.nest.axes[n].clone()));
        let stretches =
            axis.map_or(vec![Stretch::single()], |axis| stretches::columns(axis.extent(), 1, layout.width));
        emitter.repeat_over(&outer, &mut |emitter| {
            for stretch in &stretches {
                let row = Var::new(1);
                let column = Var::new(&stretch.size);
                let nest =
                    axis.map_or(self.nest.clone(), |axis| self.nest.at(axis, stretch.first() + &column));
                let tile = Tile::new(&nest, &row, &column, layout.lanes, layout.width);
                emitter.repeat(&stretch.tile, |emitter| tile.emit(emitter));
            }
        });
    }
}

fn check_vector_store(Store { array, at, value }: &Store, axis: &Var) -> Result<(), String> {
    let only_gathers = value.as_load().is_some_and(|(_, from)| from[0].stride(axis).is_none());
    if !is_vector_elem(array.elem()) {
        Err(format!("no vector holds {}", array.elem()))
    } else if !is_contiguous(at, axis) {
        Err("its results do not lie side by side".into())
    } else if only_gathers {
        Err("it only gathers elements from irregular places".into())
    } else if value.uses(axis) && !has_vector_form(value) {
        Err("its last operation has no vector form".into())
    } else {
        Ok(())
    }
}

impl Microkernel for Elementwise<'_> {
    fn name(&self) -> &'static str {
        "elementwise"
    }

    fn layouts(&self) -> Vec<Layout> {
        vec![self.layout()]
    }

    fn fit(&self, layout: &Layout) -> Option<Fit> {
        if *layout != self.layout() {
            return None;
        }
        Some(Fit {
            workload: Workload::new(self.nest, layout, self.target),
            sizes: vec![TileSize::SINGLE],
            scalar_instructions: INSTRUCTIONS_PER_POINT,
            packs_columns: false,
            prefers_rows_outside: true,
            allows: Allowed::default(),
        })
    }

    fn arrange(&self, setting: &Setting) -> Arrangement {
        let stretches =
            setting.stretches.iter().map(|tiles| ArrangedStretch::plain(tiles.nest.clone())).collect();
        Arrangement { stretches, row_panel: None, own_axes: 0 }
    }

    fn describe(&self, schedule: &Schedule) -> String {
        if schedule.layout.lanes == Lanes::None { "scalar loops".into() } else { "vector loops".into() }
    }

    fn uses_dot(&self) -> bool {
        false
    }
}
