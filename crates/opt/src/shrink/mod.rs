//! Rewrites that cost a little time and lower the peak of memory, for targets where RAM comes first.

mod in_place;
mod sinking;

use kilnc_ir::Program;

pub fn shrink(program: &mut Program) {
    sinking::sink_into_loops(program);
    in_place::filter_in_place(program);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::liveness::Liveness;
    use kilnc_ir::{Builder, Elem, Port, Tensor, Value, at, interpret, shape, sum, verify};

    /// The peak before and after, once the results are shown to be the same.
    fn peaks(input: &[usize], build: impl Fn(&mut Builder, &Value) -> Value) -> [u64; 2] {
        let data =
            Tensor::new(Elem::F32, input, (0..input.iter().product()).map(|n: usize| (n * 7 % 11) as f32));
        let x = Value::new(Elem::F32, &input.iter().map(|&extent| extent.into()).collect::<Vec<_>>());
        let mut builder = Builder::default();
        let y = build(&mut builder, &x);
        let plain = builder.finish(Vec::new(), vec![Port::tensor("x", x)], vec![Port::tensor("y", y)]);
        let mut shrunk = plain.clone();
        shrink(&mut shrunk);
        verify(&shrunk).unwrap();
        let inputs = [data];
        assert_eq!(interpret(&shrunk, &[], &inputs).unwrap(), interpret(&plain, &[], &inputs).unwrap());
        [plain, shrunk].map(|program| Liveness::of(&program).bytes_before_each().into_iter().max().unwrap())
    }

    #[test]
    fn a_depthwise_filter_becomes_a_loop_over_its_own_operand() {
        let [_, with_ring] = peaks(&[20, 5, 4], |builder, x| {
            let doubled = builder.map(x, |element| element * 2.0);
            let filtered = builder.compute(Elem::F32, x.shape(), |i| {
                sum(&shape![4], |k| {
                    let row = &i[0] + &k[0] - 2;
                    row.within(20).select(at!(doubled[&row, &i[1], &i[2]]), 0.0)
                })
            });
            builder.compute(Elem::F32, &shape![4], |i| {
                sum(&shape![20, 5], |k| at!(filtered[&k[0], &k[1], &i[0]]) * &k[0])
            })
        });
        assert_eq!(with_ring, (20 + 3) * 5 * 4 * 4);
    }

    #[test]
    fn what_a_loop_reads_a_row_at_a_time_is_made_a_row_at_a_time() {
        let [before, after] = peaks(&[9], |builder, x| {
            let gates = builder.compute(Elem::F32, &shape![9, 40], |i| at!(x[&i[0]]) * &i[1]);
            let zeros = builder.compute(Elem::F32, &shape![40], |_| kilnc_ir::Expr::zero(Elem::F32));
            let step = |builder: &mut Builder, t: &kilnc_ir::Index, state: &[Value]| {
                vec![builder.compute(Elem::F32, &shape![40], |i| {
                    state[0].at(i) * 0.5 + at!(gates[-t.clone() + 8, &i[0]])
                })]
            };
            builder.repeat(9, &[zeros], step).unwrap().remove(0)
        });
        assert_eq!([before, after], [10 * 40 * 4, 40 * 4]);
    }
}
