//! Gives each entry the flags that name its own dimensions and inputs.

use super::Entry;
use crate::model::Model;
use kilnc_nn::Options;
use kilnc_nn::types::{Dim, ValueInfo};
use std::collections::BTreeMap;

fn has_input(model: &Model, name: &str) -> bool {
    model.inputs.iter().any(|input| input.name == name)
}

fn names_dim(ports: &[ValueInfo], name: &str) -> bool {
    let mut dims = ports.iter().filter_map(|port| port.declared.as_ref()?.innermost().1).flatten();
    dims.any(|dim| matches!(dim, Dim::Named(own) if own == name))
}

/// The value that a key of the form `VALUE:AXIS` names.
fn value_in(key: &str) -> Option<&str> {
    key.rsplit_once(':').map(|(value, _)| value)
}

fn has_input_dim(model: &Model, key: &str) -> bool {
    names_dim(&model.inputs, key) || value_in(key).is_some_and(|input| has_input(model, input))
}

fn has_any_dim(model: &Model, key: &str) -> bool {
    let is_inner = value_in(key).is_some_and(|value| model.front_end.has_value(value));
    has_input_dim(model, key) || names_dim(&model.outputs, key) || is_inner
}

/// The flags for the entry at this position. What no entry knows stays with the first, which refuses it by name.
pub fn own_flags(models: &[Entry<&Model>], number: usize, options: &Options) -> Options {
    fn retain<T>(
        flags: &mut BTreeMap<String, T>,
        models: &[Entry<&Model>],
        number: usize,
        knows: fn(&Model, &str) -> bool,
    ) {
        let is_unknown = |key: &str| !models.iter().any(|entry| knows(entry.item, key));
        flags.retain(|key, _| knows(models[number].item, key) || (number == 0 && is_unknown(key)));
    }
    let mut own = options.clone();
    retain(&mut own.input_dims, models, number, has_input_dim);
    retain(&mut own.max_dims, models, number, has_any_dim);
    retain(&mut own.input_values, models, number, has_input);
    retain(&mut own.sequence_element_shapes, models, number, has_input);
    own.separate_dims.retain(|key| {
        let is_unknown = !models.iter().any(|entry| has_input_dim(entry.item, key));
        has_input_dim(models[number].item, key) || (number == 0 && is_unknown)
    });
    own
}
