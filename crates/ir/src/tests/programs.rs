//! Small programs through the builder, the verifier, the text form and the interpreter.

use crate::*;

fn program(builder: Builder, inputs: &[&Value], outputs: &[&Value]) -> Program {
    let ports = |values: &[&Value]| values.iter().map(|&value| Port::tensor("t", value.clone())).collect();
    let program = builder.finish(Vec::new(), ports(inputs), ports(outputs));
    verify(&program).unwrap();
    program
}

fn floats(shape: &[usize], values: &[f32]) -> Tensor {
    Tensor::new(Elem::F32, shape, values.iter().copied())
}

#[test]
fn a_comprehension_infers_its_reduction() {
    let a = Value::new(Elem::F32, &shape![2, 3]);
    let b = Value::new(Elem::F32, &shape![3, 2]);
    let [m, n, k] = [2, 2, 3].map(Var::new);
    let mut builder = Builder::default();
    let c = builder.comprehension(&[m.clone(), n.clone()], BinaryOp::Add, &(at!(a[&m, &k]) * at!(b[&k, &n])));
    let program = program(builder, &[&a, &b], &[&c]);
    let line = "%2: f32[2, 2] = compute(i0 < 2, i1 < 2) sum(i2 < 3: (%0[i0, i2] * %1[i2, i1]))";
    assert_eq!(program.to_string().lines().nth(2), Some(line));
    let counting = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
    let product = interpret(&program, &[], &[floats(&[2, 3], &counting), floats(&[3, 2], &counting)]);
    assert_eq!(product, Ok(vec![floats(&[2, 2], &[22.0, 28.0, 49.0, 64.0])]));
}

#[test]
fn arithmetic_on_shapes_folds() {
    let n = Symbol::open("n", 0, None);
    let mut builder = Builder::default();
    let shape = builder.vector(Elem::I64, &[n.index().into(), Expr::int(Elem::I64, 6)]);
    let count = builder.compute(Elem::I64, &[], |_| reduce(BinaryOp::Mul, &shape![2], |k| shape.at(k)) / 3);
    assert_eq!(count.at(&[]).to_index(), n.index() * 2);
}

#[test]
fn a_kernel_defines_a_size_and_a_loop_stacks_it() {
    let x = Value::new(Elem::F32, &shape![4]);
    let mut builder = Builder::default();
    let positives = sum(&shape![4], |k| x.at(k).above(0.0).cast(Elem::I64));
    let trips = builder.size(positives.to_index(), 3).unwrap();
    let results = builder.repeat(trips, std::slice::from_ref(&x), |b, _, carried| {
        let doubled = b.map(&carried[0], |value| value * 2.0);
        vec![doubled.clone(), b.compute(Elem::F32, &[], |_| at!(doubled[0]))]
    });
    let program = program(builder, &[&x], &[&results.unwrap()[1]]);
    assert_eq!(
        interpret(&program, &[], &[floats(&[4], &[1.0, -1.0, 5.0, 0.0])]),
        Ok(vec![floats(&[2], &[2.0, 4.0])])
    );
    assert_eq!(interpret(&program, &[], &[floats(&[4], &[1.0; 4])]), Err(Status::CapacityExceeded.into()));
}

#[test]
fn an_unguarded_load_and_a_type_clash_are_caught() {
    let x = Value::new(Elem::F32, &shape![2]);
    let mut builder = Builder::default();
    let shifted = builder.compute(Elem::F32, x.shape(), |i| at!(x[&i[0] + 1]));
    let outcome = interpret(&program(builder, &[&x], &[&shifted]), &[], &[floats(&[2], &[1.0, 2.0])]);
    assert_eq!(outcome, Err(RunError::Invalid("subscript 2 leaves axis 0 of [2]".into())));

    let mut builder = Builder::default();
    builder.map(&x, |value| value + Expr::int(Elem::I32, 1));
    let error = verify(&builder.finish(Vec::new(), vec![Port::tensor("x", x)], Vec::new())).unwrap_err();
    assert_eq!(error.to_string(), "expected f32, found i32 in i32(1)");
}
