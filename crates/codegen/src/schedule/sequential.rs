//! Lowers a Kernel node, whose statements run as they are written.

use super::choose::NestReport;
use super::miss;
use crate::Target;
use crate::lir::{self, Access, Op};
use crate::lower::Emitter;
use crate::memory::Places;
use kilnc_ir::{Expr, Index, Kernel, Node, Scalar, Stmt, Value};

/// Nothing says how often a `while` loop runs. Most are searches of a few steps.
const NOMINAL_WHILE_TRIPS: f64 = 4.0;

pub fn emit_kernel(
    emitter: &mut Emitter,
    node: &Node,
    kernel: &Kernel,
    places: &Places,
    target: &Target,
) -> NestReport {
    for value in node.outputs.iter().chain(&kernel.scratch).filter(|value| !value.count().is(0)) {
        let place = places.of(value);
        let zero = Op::constant(Scalar::zero(value.elem()), 1);
        emitter.push(lir::Stmt::Fill(Access::new(&place.array, &place.offset, value.count()), zero));
    }
    let mut flat = node.clone();
    places.flattener().own_parts(&mut flat);
    let mut body = flat.as_statements();
    flatten_stores(&mut body, places);
    emitter.statements(&body);
    NestReport {
        description: if node.has_check() { "check" } else { "sequential" }.into(),
        schedule: None,
        uses_dot: false,
        cycles: operations(&body) * target.costs.arithmetic,
        miss: (target.lanes > 1).then(|| miss::SEQUENTIAL.into()),
        tuning: None,
    }
}

/// Makes the statements write arrays in place of tensors.
fn flatten_stores(block: &mut [Stmt], places: &Places) {
    for stmt in block {
        match stmt {
            Stmt::Store(target, at, _) => {
                let place = places.of(target);
                *at = vec![place.position(at)];
                *target = place.array;
            }
            Stmt::External(call) => {
                for (_, argument) in &mut call.arguments {
                    flatten_vector(&mut argument.vector, &mut argument.start, places);
                }
                flatten_vector(&mut call.result.0, &mut call.result.1, places);
            }
            Stmt::DecodeImage(vectors) => {
                for vector in vectors {
                    let place = places.of(vector);
                    assert!(place.offset.is(0), "a decoder's vector starts its array");
                    *vector = place.array;
                }
            }
            Stmt::For(_, body) | Stmt::While(_, body) => flatten_stores(body, places),
            Stmt::If(_, then, otherwise) => {
                flatten_stores(then, places);
                flatten_stores(otherwise, places);
            }
            _ => {}
        }
    }
}

fn flatten_vector(vector: &mut Value, start: &mut Index, places: &Places) {
    let place = places.of(vector);
    assert!(place.strides[0].is(1) || vector.count().is(1), "a function's vector is dense");
    *vector = place.array;
    *start = place.offset;
}

/// A rough count of what the statements execute, at typical sizes.
fn operations(block: &[Stmt]) -> f64 {
    let size = |expr: &Expr| expr.all().len() as f64;
    let of_one = |stmt: &Stmt| match stmt {
        Stmt::Let(_, value) | Stmt::Set(_, value) | Stmt::Store(_, _, value) => 1.0 + size(value),
        Stmt::For(axis, body) => axis.extent().nominal().max(0) as f64 * (1.0 + operations(body)),
        Stmt::While(condition, body) => NOMINAL_WHILE_TRIPS * (size(condition) + operations(body)),
        Stmt::If(condition, then, otherwise) => {
            size(condition) + (operations(then) + operations(otherwise)) / 2.0
        }
        _ => 1.0,
    };
    block.iter().map(of_one).sum()
}
