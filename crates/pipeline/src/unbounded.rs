//! Says what a size that depends on data means for the model's outputs, so that the user can choose its bound.

use crate::model::Model;
use crate::options::Options;
use kilnc_ir::{Error, Program, escape};

/// The model is lowered with each as the bound, and the outputs' capacities are compared.
const TRIAL_BOUNDS: [i64; 2] = [1 << 8, 1 << 9];
const MOST_NOTES: usize = 3;

pub fn explained(error: Error, model: &Model, flags: &kilnc_nn::Options, options: &Options) -> Error {
    let lowered = TRIAL_BOUNDS.map(|bound| {
        let flags = kilnc_nn::Options { max_extent: Some(bound as u64), ..flags.clone() };
        model.front_end.lower(&flags, &options.custom)
    });
    let [Ok(small), Ok(large)] = lowered else { return error };
    growth_notes(&small.program, &large.program).into_iter().take(MOST_NOTES).fold(error, Error::note)
}

fn growth_notes(small: &Program, large: &Program) -> Vec<String> {
    let step = TRIAL_BOUNDS[1] - TRIAL_BOUNDS[0];
    let mut notes = Vec::new();
    for (port, larger) in small.outputs.iter().zip(&large.outputs) {
        for (axis, extents) in port.shape.iter().zip(&larger.shape).enumerate() {
            let (Some(less), Some(more)) = (extents.0.capacity().as_const(), extents.1.capacity().as_const())
            else {
                continue;
            };
            let place = format!("axis {axis} of the output '{}'", escape(&port.name));
            match more - less {
                ..=0 => {}
                growth if growth == step => notes.push(format!("it sets the length of {place}")),
                growth if growth % step == 0 => {
                    notes.push(format!("each that it counts gives {} positions along {place}", growth / step))
                }
                _ => notes.push(format!("{place} grows with it")),
            }
        }
    }
    notes
}
