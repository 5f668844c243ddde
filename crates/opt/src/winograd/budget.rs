//! Chooses the convolutions to transform. Their weights grow up to fourfold, so the program has a budget for that,
//! which goes to the layers that save the most cycles for each byte.

use super::plan::WinogradPlan;
use crate::Options;
use crate::uses::visit_nodes;
use kilnc_ir::{Program, Value};
use std::collections::{HashMap, HashSet};

/// The transformed weights may add this share to the constants. With the padding of packed weights, that keeps them
/// within 1.3 times the model's.
const ADDED_SHARE: f64 = 0.25;
/// A small model may add this much, which matters to no target that has memory to spend.
const LEAST_BUDGET_BYTES: f64 = (3 << 20) as f64;

/// What one way to compute a layer saves and adds, against the plain form.
#[derive(Clone, Copy, Default)]
struct Offer {
    saved_cycles: f64,
    added_bytes: f64,
}

/// The plan for each tensor whose convolution is to be transformed.
pub fn choose_plans(program: &Program, options: &Options) -> HashMap<Value, WinogradPlan> {
    let mut constants = HashSet::new();
    let mut layers = Vec::new();
    visit_nodes(&program.nodes, &mut |node| {
        if node.regions().is_empty() {
            constants.extend(node.reads().into_iter().filter(|read| read.data().is_some()));
        }
        let plans = node.as_compute().map_or(Vec::new(), |compute| WinogradPlan::all_for(compute, options));
        if !plans.is_empty() {
            layers.push((node.outputs[0].clone(), plans));
        }
    });
    let constant_bytes: usize = constants.iter().filter_map(Value::data).map(|data| data.bytes().len()).sum();
    let budget_bytes = (ADDED_SHARE * constant_bytes as f64).max(LEAST_BUDGET_BYTES);
    let offer = |plan: &WinogradPlan| Offer {
        saved_cycles: plan.saved_cycles(options.lanes as f64),
        added_bytes: plan.added_bytes(options),
    };
    let offers: Vec<Vec<Offer>> = layers.iter().map(|(_, plans)| plans.iter().map(offer).collect()).collect();

    let mut chosen = HashMap::new();
    for ((output, mut plans), choice) in layers.into_iter().zip(spend(&offers, budget_bytes)) {
        if let Some(choice) = choice {
            chosen.insert(output, plans.swap_remove(choice));
        }
    }
    chosen
}

/// Takes at most one offer of each layer. It goes through all of them from the most cycles for a byte to the fewest,
/// and a later offer replaces a layer's earlier one if it saves more and the difference still fits.
fn spend(offers: &[Vec<Offer>], mut budget_bytes: f64) -> Vec<Option<usize>> {
    let mut steps = Vec::new();
    for (layer, own) in offers.iter().enumerate() {
        for (n, offer) in own.iter().enumerate() {
            // An offer is worth only what it adds to a smaller one of the same layer.
            let smaller = own.iter().filter(|other| other.added_bytes < offer.added_bytes).copied();
            let worth_over = |base: Offer| {
                (offer.saved_cycles - base.saved_cycles) / (offer.added_bytes - base.added_bytes)
            };
            let worth = smaller.map(worth_over).fold(worth_over(Offer::default()), f64::min);
            steps.push((worth, layer, n));
        }
    }
    steps.sort_by(|a, b| b.0.total_cmp(&a.0));

    let mut choices: Vec<Option<usize>> = vec![None; offers.len()];
    for (_, layer, n) in steps {
        let offer = offers[layer][n];
        let taken = choices[layer].map_or(Offer::default(), |taken| offers[layer][taken]);
        let further_bytes = offer.added_bytes - taken.added_bytes;
        if offer.saved_cycles > taken.saved_cycles && further_bytes <= budget_bytes {
            budget_bytes -= further_bytes;
            choices[layer] = Some(n);
        }
    }
    choices
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_budget_goes_to_the_most_cycles_for_a_byte() {
        let offer = |saved_cycles, added_bytes| Offer { saved_cycles, added_bytes };
        let large_image = vec![offer(700.0, 4.0), offer(500.0, 2.0)];
        let small_image = vec![offer(700.0, 40.0), offer(500.0, 20.0)];
        let offers = [small_image, large_image];
        assert_eq!(spend(&offers, 1.0), [None, None]);
        assert_eq!(spend(&offers, 3.0), [None, Some(1)]);
        assert_eq!(spend(&offers, 23.0), [None, Some(0)]);
        assert_eq!(spend(&offers, 24.0), [Some(1), Some(0)]);
        assert_eq!(spend(&offers, 44.0), [Some(0), Some(0)]);
    }
}
