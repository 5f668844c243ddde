//! Adds the copies that let a program's results be written one after another, over the values that they replace.

use kilnc_ir::{Builder, Loop, Node, NodeKind, Program};

pub fn stage_replaced_values(program: &mut Program) {
    stage_old_states(program);
    for node in &mut program.nodes {
        stage_swapped_parameters(node);
    }
}

/// Outputs are copied to their buffers last, so one that is another's old state needs a copy of it first.
fn stage_old_states(program: &mut Program) {
    let states = program.updated_pairs();
    let inputs = program.input_values();
    let mut outputs = program.output_values();
    let mut builder = Builder::default();
    for (position, output) in outputs.iter_mut().enumerate() {
        if states.iter().any(|&(from, to)| inputs[from] == *output && to != position) {
            *output = builder.map(output, |element| element);
        }
    }
    program.nodes.extend(builder.into_nodes());
    program.set_output_values(outputs);
}

/// Carried values are updated one after another, so one that takes over another's old value needs a copy of it.
fn stage_swapped_parameters(node: &mut Node) {
    for inner in node.regions_mut().into_iter().flat_map(|region| &mut region.nodes) {
        stage_swapped_parameters(inner);
    }
    let NodeKind::Loop(Loop { parameters, body, .. }) = &mut node.kind else { return };
    let mut builder = Builder::default();
    for (next, parameter) in body.results.iter_mut().zip(&*parameters) {
        if next != parameter && parameters.contains(next) {
            *next = builder.map(next, |element| element);
        }
    }
    body.nodes.extend(builder.into_nodes());
}
