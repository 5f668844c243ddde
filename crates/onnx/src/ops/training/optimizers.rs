//! One step of a training optimiser. Each takes a rate, a step count, and groups of tensors: the parameters,
//! their gradients, and its own state.

use crate::ops::prelude::*;

const TRAINING: &str = "ai.onnx.preview.training";

pub const OPERATORS: &[Operator] = &[
    op("Adagrad", adagrad).domain(TRAINING),
    op("Adam", adam).domain(TRAINING),
    op("Momentum", momentum).domain(TRAINING),
];

/// The operands of one parameter's update, all of the parameter's type.
struct Step<'a> {
    rate: Expr,
    count: Expr,
    parameter: &'a Expr,
    /// With the term of the norm added.
    gradient: Expr,
    state: &'a [Expr],
}

/// `update` gives the next parameter, then the next state.
fn optimize(cx: &mut Context, state_count: usize, update: impl Fn(Step) -> Vec<Expr>) -> Result<Outputs> {
    let rate = cx.scalar(0)?;
    let count = cx.scalar(1)?;
    let tensors = cx.inputs(2)?;
    let norm = cx.float("norm_coefficient")?;
    let groups = state_count + 2;
    let parameters = tensors.len() / (state_count + 2);
    ensure!(
        parameters > 0 && tensors.len() % groups == 0,
        "the {} tensors do not form {groups} equal groups",
        tensors.len()
    );
    let mut updated = Vec::new();
    for first in 0..parameters {
        let own: Vec<&Value> = tensors[first..].iter().step_by(parameters).collect();
        let shape = cx.broadcast(&own.iter().map(|tensor| tensor.shape()).collect::<Vec<_>>())?;
        let elem = own[0].elem();
        updated.push(cx.compute_many(&shape, |at| {
            let values: Vec<Expr> =
                own.iter().map(|tensor| broadcast_at(tensor, &shape, at).cast(elem)).collect();
            let gradient = &values[0] * norm + &values[1];
            update(Step {
                rate: rate.cast(elem),
                count: count.cast(elem),
                parameter: &values[0],
                gradient,
                state: &values[2..],
            })
        }));
    }
    let by_group =
        (0..=state_count).flat_map(|group| updated.iter().map(move |results| results[group].clone()));
    Ok(by_group.collect::<Vec<_>>().into())
}

fn adagrad(cx: &mut Context) -> Result<Outputs> {
    let decay = cx.float("decay_factor")?;
    let epsilon = cx.float("epsilon")?;
    optimize(cx, 1, |Step { rate, count, parameter, gradient, state }| {
        let squares = &state[0] + &gradient * &gradient;
        vec![parameter - rate / (count * decay + 1) * gradient / (squares.sqrt() + epsilon), squares]
    })
}

fn adam(cx: &mut Context) -> Result<Outputs> {
    let alpha = f64::from(cx.float("alpha")?);
    let beta = f64::from(cx.float("beta")?);
    let epsilon = cx.float("epsilon")?;
    let shrinkage = f64::from(cx.float("norm_coefficient_post")?);
    optimize(cx, 2, |Step { rate, count, parameter, gradient, state }| {
        let mean = &state[0] * alpha + &gradient * (1.0 - alpha);
        let squares = &state[1] * beta + &gradient * &gradient * (1.0 - beta);
        let bias = |factor| 1.0 - Expr::float(count.elem(), factor).pow(&count);
        let rate = count.above(0).select(&rate * bias(beta).sqrt() / bias(alpha), &rate);
        vec![(parameter - rate * (&mean / (squares.sqrt() + epsilon))) * (1.0 - shrinkage), mean, squares]
    })
}

fn momentum(cx: &mut Context) -> Result<Outputs> {
    let alpha = cx.float("alpha")?;
    let beta = cx.float("beta")?;
    let is_nesterov = cx.choice("mode", &["standard", "nesterov"])? == "nesterov";
    optimize(cx, 1, |Step { rate, count, parameter, gradient, state }| {
        let velocity = &state[0] * alpha + count.above(0).select(&gradient * beta, &gradient);
        let direction = if is_nesterov { gradient + &velocity * alpha } else { velocity.clone() };
        vec![parameter - rate * direction, velocity]
    })
}
