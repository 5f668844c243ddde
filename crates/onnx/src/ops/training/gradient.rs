//! Gradient: lowers the part of the graph that gives `y` again, on the node's inputs, and differentiates the
//! IR in reverse. So it serves every operator that lowers to index notation. A `y` of many elements is summed.

use crate::model::{Graph, ValueInfo};
use crate::ops::prelude::*;
use kilnc_ir::{Compute, ExprKind, Node, NodeKind, Rewriter, Update, Var};
use std::collections::{BTreeMap, BTreeSet, HashSet};

pub const OPERATORS: &[Operator] = &[op("Gradient", gradient).domain("ai.onnx.preview.training")];

fn gradient(cx: &mut Context) -> Result<Outputs> {
    if !cx.is_in_main_graph() {
        return Err(Error::new("Gradient is supported only in the main graph, and not of another Gradient")
            .remedy("export the derivative as ordinary nodes"));
    }
    let text = |name: &[u8]| String::from_utf8_lossy(name).into_owned();
    let xs = cx.strings("xs")?;
    let zs = cx.opt_strings("zs").unwrap_or_default();
    let graph = subgraph(
        &cx.model.graph,
        xs.iter().chain(&zs).map(|name| text(name)).collect(),
        text(&cx.bytes("y")?),
    );
    let mut arguments = cx.operands(0)?;
    let mut variables = Vec::new();
    for argument in arguments.iter_mut().take(xs.len()) {
        // A copy that is not known to be constant, so that nothing folds it away.
        let given = argument.tensor()?.clone();
        ensure!(given.elem().is_float(), "only floats can be differentiated by, not {}", given.elem());
        let axes = Var::over(given.shape());
        let variable = Value::new(given.elem(), given.shape());
        let results = vec![given.at(&Var::indices(&axes))];
        cx.push(NodeKind::Compute(Compute { axes, results }), vec![variable.clone()], Vec::new());
        *argument = variable.clone().into();
        variables.push(variable);
    }
    let first = cx.nodes().len();
    let y = cx.lower_graph(&graph, arguments)?[0].tensor()?.clone();
    let forward = cx.nodes()[first..].to_vec();

    let mut pass = Backward { active: variables.iter().cloned().collect(), terms: BTreeMap::new() };
    for node in &forward {
        if node.reads().iter().any(|read| pass.active.contains(read)) {
            pass.active.extend(node.outputs.iter().filter(|output| output.elem().is_float()).cloned());
        }
    }
    let whole = Var::over(y.shape());
    pass.expr(&y.at(&Var::indices(&whole)), Expr::int(y.elem().arithmetic(), 1), &true.into(), &whole)?;
    forward.iter().rev().try_for_each(|node| pass.node(cx, node))?;
    let result = |variable: &Value| {
        let adjoint = pass.adjoint(cx, variable);
        cx.map(&adjoint, |x| x.cast(variable.elem()))
    };
    Ok(variables.iter().map(result).collect::<Vec<_>>().into())
}

/// The nodes that lead from the inputs to the output.
fn subgraph(main: &Graph, inputs: Vec<String>, output: String) -> Graph {
    let mut needed = BTreeSet::from([&output]);
    let mut nodes = Vec::new();
    for node in main.nodes.iter().rev() {
        if node.outputs.iter().any(|name| needed.contains(name) && !inputs.contains(name)) {
            needed.extend(node.reads());
            let mut node = node.clone();
            node.outputs.iter_mut().filter(|name| inputs.contains(name)).for_each(String::clear);
            nodes.push(node);
        }
    }
    nodes.reverse();
    let info = |name: String| ValueInfo { name, declared: None };
    Graph {
        inputs: inputs.into_iter().map(info).collect(),
        outputs: vec![info(output)],
        nodes,
        ..Graph::default()
    }
}

struct Backward {
    /// The float tensors that depend on a variable.
    active: HashSet<Value>,
    /// What has been found to add to each one's adjoint.
    terms: BTreeMap<Value, Vec<Write>>,
}

impl Backward {
    fn adjoint(&mut self, cx: &mut Context, value: &Value) -> Value {
        let zeros = cx.compute(value.elem().arithmetic(), value.shape(), |_| false.into());
        cx.update(&zeros, self.terms.remove(value).unwrap_or_default())
    }

    fn node(&mut self, cx: &mut Context, node: &Node) -> Result<()> {
        for (n, output) in node.outputs.iter().enumerate() {
            if !self.terms.contains_key(output) {
                continue;
            }
            let writes = match &node.kind {
                NodeKind::Compute(compute) => {
                    vec![Write::new(output.shape(), |at| (at.to_vec(), compute.result_at(n, at)))]
                }
                NodeKind::Update(Update { base: None, writes })
                    if !writes.iter().any(Write::is_combining) =>
                {
                    writes.clone()
                }
                _ => {
                    return Err(not_differentiable(
                        node.origins.last().map_or("a node", |origin| &origin.operator),
                    ));
                }
            };
            let adjoint = self.adjoint(cx, output);
            for write in writes {
                self.expr(&write.value, adjoint.at(&write.subscripts), &write.guard, &write.axes)?;
            }
        }
        Ok(())
    }

    /// Passes the adjoint of an expression, at each point of `axes` where `guard` holds, on to its loads.
    fn expr(&mut self, expr: &Expr, seed: Expr, guard: &Expr, axes: &[Var]) -> Result<()> {
        let is_active = |part: &Expr| part.as_load().is_some_and(|(value, _)| self.active.contains(value));
        if !expr.elem().is_float() || !expr.all().iter().any(is_active) {
            return Ok(());
        }
        let zero = Expr::zero(seed.elem());
        let one = Expr::int(seed.elem(), 1);
        let slopes: Vec<(&Expr, Expr)> = match expr.kind() {
            ExprKind::Load(value, at) => {
                let place = |_: &[Index], sum: Expr| (guard.clone(), at.clone(), sum + &seed);
                let write = Write { axes: axes.to_vec(), ..Write::combining(seed.elem(), &[], place) };
                self.terms.entry(value.clone()).or_default().push(write);
                return Ok(());
            }
            ExprKind::Cast(inner) => {
                return self.expr(inner, seed.cast(inner.elem().arithmetic()), guard, axes);
            }
            ExprKind::Select(condition, then, otherwise) => {
                self.expr(then, seed.clone(), &guard.select(condition, false), axes)?;
                return self.expr(otherwise, seed, &guard.select(!condition, false), axes);
            }
            ExprKind::Reduce(reduction, _) => {
                let (op, term) =
                    reduction.as_simple().ok_or_else(|| not_differentiable("an ordered reduction"))?;
                // The seed may hold the reduction itself, which binds its own variables.
                let fresh = Var::over(&Var::extents(&reduction.axes));
                let renamed = Rewriter::binding(&reduction.axes, &Var::indices(&fresh)).expr(term);
                let share = match op {
                    BinaryOp::Add => one,
                    BinaryOp::Min | BinaryOp::Max => {
                        let ties = term
                            .equals(&renamed)
                            .cast(seed.elem())
                            .reduced_over(BinaryOp::Add, reduction.axes.clone());
                        renamed.equals(expr).select(one / ties, 0)
                    }
                    _ => return Err(not_differentiable("a product over an axis")),
                };
                return self.expr(&renamed, seed * share, guard, &[axes, &fresh].concat());
            }
            ExprKind::Binary(BinaryOp::Add, a, b) => vec![(a, one.clone()), (b, one)],
            ExprKind::Binary(BinaryOp::Sub, a, b) => vec![(a, one.clone()), (b, -one)],
            ExprKind::Binary(BinaryOp::Mul, a, b) => vec![(a, b.clone()), (b, a.clone())],
            ExprKind::Binary(BinaryOp::Div, a, b) => vec![(a, one / b), (b, -expr / b)],
            ExprKind::Binary(BinaryOp::Pow, a, b) => vec![(a, b * a.pow(b - 1)), (b, expr * a.log())],
            ExprKind::Binary(BinaryOp::Min | BinaryOp::Max, a, b) => {
                vec![(a, b.equals(expr).select(&zero, &one)), (b, b.equals(expr).select(one, zero))]
            }
            ExprKind::Unary(op, x) => vec![(x, slope(*op, x, expr)?)],
            _ => return Err(not_differentiable("an operation on bits or remainders")),
        };
        slopes.into_iter().try_for_each(|(operand, slope)| self.expr(operand, &seed * slope, guard, axes))
    }
}

/// The derivative of `y = op(x)`.
fn slope(op: UnaryOp, x: &Expr, y: &Expr) -> Result<Expr> {
    use UnaryOp::*;
    Ok(match op {
        Neg => Expr::int(x.elem(), -1),
        Abs => x.above(0).cast(x.elem()) - x.below(0).cast(x.elem()),
        Floor | Ceil | Trunc | RoundEven | RoundAway => Expr::zero(x.elem()),
        Sqrt => 0.5 / y.clone(),
        Exp | Expm1 => x.exp(),
        Log => 1.0 / x.clone(),
        Log1p => 1.0 / (x + 1),
        Erf => (-(x * x)).exp() * std::f64::consts::FRAC_2_SQRT_PI,
        Sin => x.cos(),
        Cos => -x.sin(),
        Tanh => 1.0 - y * y,
        other => return Err(not_differentiable(&format!("{other:?}"))),
    })
}

fn not_differentiable(what: &str) -> Error {
    Error::new(format!("Gradient cannot differentiate {what}"))
        .remedy("export the backward pass as ordinary nodes")
}
