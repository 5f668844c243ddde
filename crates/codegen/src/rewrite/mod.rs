//! Rewrites of the IR whose worth depends on the target: for speed where it has caches, else for memory.

mod blocking;
mod depth_first;
mod winograd;

use crate::Options;
use kilnc_ir::{Node, Program, Value};

pub fn rewrite_for_target(program: &mut Program, options: &Options) {
    if options.target.has_caches() {
        kilnc_opt::hold_halves_in_floats(program);
    }
    let outputs = program.output_values();
    rewrite_region(&mut program.nodes, &outputs, options);
    if options.target.has_caches() {
        depth_first::stream_large_layers(program, options);
    } else {
        kilnc_opt::shrink(program);
    }
}

fn rewrite_region(nodes: &mut Vec<Node>, results: &[Value], options: &Options) {
    for mut node in std::mem::take(nodes) {
        for region in node.regions_mut() {
            rewrite_region(&mut region.nodes, &region.results, options);
        }
        let replacement = (options.winograd && options.target.has_caches())
            .then(|| winograd::rewritten(&node, options))
            .flatten();
        nodes.extend(replacement.unwrap_or_else(|| vec![node]));
    }
    blocking::block_chains(nodes, results, options);
}

#[cfg(test)]
mod tests {
    use crate::{Options, Report, Target, generate};
    use kilnc_ir::{Builder, Elem, Port, Tensor, Value, at, shape, sum};

    fn report(input: &[usize], winograd: bool, build: impl Fn(&mut Builder, &Value) -> Value) -> Report {
        let x = Value::new(Elem::F32, &input.iter().map(|&extent| extent.into()).collect::<Vec<_>>());
        let mut builder = Builder::default();
        let y = build(&mut builder, &x);
        let program = builder.finish(Vec::new(), vec![Port::tensor("x", x)], vec![Port::tensor("y", y)]);
        generate(&program, &Options { target: Target::X86_64V3, winograd, ..Options::default() })
            .unwrap()
            .report
    }

    #[test]
    fn winograd_quarters_the_products_unless_it_is_turned_off() {
        let w = Value::constant(Tensor::new(Elem::F32, &[3, 3, 16, 16], (0..2304).map(|n| n as f32)));
        let convolve = |builder: &mut Builder, x: &Value| {
            builder.compute(Elem::F32, &shape![32, 32, 16], |i| {
                sum(&shape![3, 3, 16], |k| {
                    at!(x[&i[0] + &k[0], &i[1] + &k[1], &k[2]]) * at!(w[&k[0], &k[1], &k[2], &i[2]])
                })
            })
        };
        let macs = [false, true].map(|winograd| report(&[34, 34, 16], winograd, convolve).macs());
        assert_eq!(macs, [Some(32 * 32 * 2304), Some(32 * 32 * 2304 / 4)]);
    }

    #[test]
    fn attention_scores_never_exist_whole() {
        let attend = |builder: &mut Builder, x: &Value| {
            let scores = builder.compute(Elem::F32, &shape![8, 128, 128], |i| {
                sum(&shape![16], |k| at!(x[&i[0], &i[1], &k[0]]) * at!(x[&i[0], &i[2], &k[0]])).exp()
            });
            builder.compute(Elem::F32, x.shape(), |i| {
                sum(&shape![128], |k| at!(scores[&i[0], &i[1], &k[0]]) * at!(x[&i[0], &k[0], &i[2]]))
            })
        };
        assert!(report(&[8, 128, 16], true, attend).arena_bytes < Some(2 * 128 * 128 * 4));
    }
}
