use super::library;
use crate::{Arguments, DeclaredOutput, OpError};
use kilnc_ir::{
    BinaryOp, Builder, Elem, ExprKind, Index, Port, Program, Symbol, Tensor, Value, interpret, verify,
};

fn program(
    text: &str,
    dims: &[Symbol],
    inputs: Vec<Value>,
    output: DeclaredOutput,
    attributes: &str,
) -> Result<Program, OpError> {
    let attributes = attributes.split_whitespace().map(|setting| {
        let (name, value) = setting.split_once('=').unwrap();
        (name.to_string(), value.parse().unwrap())
    });
    let arguments = Arguments { inputs, outputs: vec![output], attributes: attributes.collect() };
    let mut builder = Builder::default();
    let outputs = library(text).ops()[0].instantiate(&mut builder, &Default::default(), &arguments)?;
    let ports = |values: Vec<Value>| values.into_iter().map(|value| Port::tensor("port", value)).collect();
    let program = builder.finish(dims.to_vec(), ports(arguments.inputs), ports(outputs));
    verify(&program).unwrap();
    Ok(program)
}

fn run(text: &str, inputs: &[Tensor], elem: Option<Elem>, attributes: &str) -> Result<Vec<f64>, OpError> {
    let value = |tensor: &Tensor| {
        Value::new(tensor.elem(), &tensor.shape().iter().map(|&n| n.into()).collect::<Vec<_>>())
    };
    let output = DeclaredOutput { elem, ..DeclaredOutput::default() };
    let program = program(text, &[], inputs.iter().map(value).collect(), output, attributes)?;
    Ok(interpret(&program, &[], inputs).unwrap()[0].iter().map(|element| element.to_f64()).collect())
}

fn ramp(length: i32) -> Tensor {
    Tensor::vector(Elem::F32, 1..=length)
}

#[test]
fn outputs_get_the_largest_extents_that_fit() {
    for (shape, body, expected) in [
        ("M", "Y[i] = X[i + 1] * X[i]", vec![2.0, 6.0, 12.0, 20.0]),
        ("M", "Y[i] = X[2 * i + 1]", vec![2.0, 4.0]),
        ("M", "Y[i] = X[N - 1 - i * 2]", vec![5.0, 3.0, 1.0]),
        ("M", "Y[i] = X[-i + 1]", vec![2.0, 1.0]),
        ("M", "Y[i] = X[i floordiv 2 + 3]", vec![4.0, 4.0, 5.0, 5.0]),
        ("M", "Y[i] += X[i * S + k] * W[k]", vec![5.0, 14.0]),
        ("N + 1", "Y[i] = X[(i + 3) mod N]", vec![4.0, 5.0, 1.0, 2.0, 3.0, 4.0]),
        ("3", "Y[i] = X[i - i floordiv 2] + cast_signed(T, index(i) * N)", vec![1.0, 7.0, 12.0]),
        ("", "Y[] *= X[k]", vec![120.0]),
    ] {
        let text = format!("op f(X: T[N], W: T[K], out Y: T[{shape}], stride: index[S] = [1]) {{ {body} }}");
        assert_eq!(run(&text, &[ramp(5), ramp(2)], None, "stride=3").unwrap(), expected, "{body}");
    }
}

#[test]
fn an_attribute_may_be_named_reduce() {
    let op =
        |body: &str| format!("op f(X: T[N], out Y: T[], reduce: binary_fn = max_signed) {{ Y[] = {body} }}");
    for (body, by_default, as_sum) in [("reduce reduce[k](X[k])", 4.0, 10.0), ("reduce(X[2], 1.0)", 3.0, 4.0)]
    {
        let parsed = library(&op(body));
        for text in [op(body), parsed.ops()[0].to_string(), parsed.ops()[0].to_yaml().unwrap()] {
            assert_eq!(run(&text, &[ramp(4)], None, "").unwrap(), [by_default], "{text}");
            assert_eq!(run(&text, &[ramp(4)], None, "reduce=add").unwrap(), [as_sum], "{text}");
        }
    }
}

#[test]
fn integers_are_signless() {
    let bytes = [Tensor::vector(Elem::U8, [200, 7])];
    for (value, elem, expected) in [
        ("= reduce max_signed(cast_signed(U, X[k]))", Elem::I32, 7.0),
        ("= reduce max_signed(cast_unsigned(U, X[k]))", Elem::F32, 200.0),
        ("= reduce max_unsigned(cast_signed(U, X[k]))", Elem::I16, -56.0),
        ("= reduce min_unsigned(cast_signed(U, X[k]))", Elem::I8, 7.0),
        ("= cast_signed(U, X[0] / X[1])", Elem::I32, -8.0),
        ("= cast_signed(U, div_unsigned(X[0], X[1]))", Elem::I32, 28.0),
        ("= cast_signed(U, cast_signed(bool, X[1]))", Elem::I32, -1.0),
        ("= cast_unsigned(U, cast_signed(bool, X[0]))", Elem::I32, 0.0),
        ("= cast_unsigned(U, const(200.7))", Elem::I8, -56.0),
        ("= round(cast_signed(U, X[1]) - 4.5)", Elem::F16, 3.0),
    ] {
        let text = format!("op f(X: T[N], out Y: U[]) {{ Y[] {value} }}");
        assert_eq!(run(&text, &bytes, Some(elem), "").unwrap(), [expected], "{value}");
    }
}

#[test]
fn later_comprehensions_read_earlier_outputs() {
    let text = "op f(X: T[N], gain: T, out Y: T[N], out total: T[], g: binary_fn = add) {
        total[] = reduce g(X[k])
        Y[i] = gain * X[i] - total[]
    }";
    assert_eq!(run(text, &[ramp(3)], None, "gain=2").unwrap(), [-4.0, -2.0, 0.0]);
    assert_eq!(run(text, &[ramp(3), Tensor::scalar(1f32)], None, "g=max_signed").unwrap(), [-2.0, -1.0, 0.0]);
}

#[test]
fn unsuitable_arguments_are_refused() {
    let text = "op f(X: T[N], W: T[N], out Y: T[N], shift: index[S] = [0], g: binary_fn = add) {
        Y[i] = reduce g(X[i + S] * W[k] * 0.5)
    }";
    let ints = Tensor::vector(Elem::I32, [1, 2, 3]);
    for (inputs, attributes, message) in [
        (vec![ramp(3)], "", "has 2 inputs (X, W), but is given 1"),
        (vec![ramp(3), ramp(4)], "", "axis 0 of `W` is 4, but must be 3"),
        (vec![ramp(3), Tensor::scalar(1f32)], "", "`W` has rank 0, but must have rank 1"),
        (vec![ramp(3), ints.clone()], "", "`W` is i32, but must be f32"),
        (vec![ints.clone(), ints], "", "0.5 is not a value of i32"),
        (vec![ramp(3), ramp(3)], "shift=1", "it runs from 1 to 3, and axis 0 has extent 3"),
        (vec![ramp(3), ramp(3)], "shift=1,1", "expected 1 values, found 2"),
        (vec![ramp(3), ramp(3)], "shift=9000000000", "larger than any extent"),
        (vec![ramp(3), ramp(3)], "g=exp", "not one of the binary functions"),
        (vec![ramp(3), ramp(3)], "g=sub", "cannot be a reduction"),
        (vec![ramp(3), ramp(3)], "shif=1", "has no attribute `shif`"),
    ] {
        let error = run(text, &inputs, None, attributes).unwrap_err();
        assert!(error.message().contains(message), "{error}");
    }
}

#[test]
fn open_extents_are_checked_at_run_time() {
    let size = Symbol::open("n", 1, None);
    let output = DeclaredOutput { shape: Some(vec![Some(2.into())]), ..DeclaredOutput::default() };
    let input = Value::new(Elem::F32, &[size.index()]);
    let program =
        program("op f(X: T[N], out Y: T[M]) { Y[i] = X[2 * i] }", &[size], vec![input], output, "").unwrap();
    assert_eq!(interpret(&program, &[3], &[ramp(3)]).unwrap(), [Tensor::vector(Elem::F32, [1, 3])]);
    assert!(interpret(&program, &[2], &[ramp(2)]).unwrap_err().to_string().contains("out of range"));
}

#[test]
fn a_contraction_is_a_plain_sum_of_products() {
    let text = "op f(A: T[M, K], B: T[K, N], out C: U[M, N]) {
        C[m, n] += cast_signed(U, A[m, k]) * cast_signed(U, B[k, n])
    }";
    let matrix = || Value::new(Elem::F32, &[Index::from(64), Index::from(64)]);
    let program = program(text, &[], vec![matrix(), matrix()], DeclaredOutput::default(), "").unwrap();
    let [node] = &program.nodes[..] else { panic!("expected one node") };
    let ExprKind::Reduce(reduction, _) = node.as_compute().unwrap().results[0].kind() else {
        panic!("no reduction")
    };
    let (op, term) = reduction.as_simple().unwrap();
    let (a, b) = term.as_binary(BinaryOp::Mul).unwrap();
    assert!(op == BinaryOp::Add && a.as_load().is_some() && b.as_load().is_some());
}

#[test]
fn comparisons_bits_and_lookups() {
    let inputs = [Tensor::vector(Elem::I8, [-128, -3, 0, 5]), Tensor::vector(Elem::I8, [3, 0, 2, 1])];
    for (value, expected) in [
        ("abs(X[i])", [-128, 3, 0, 5]),
        ("X[i] >> 1", [-64, -2, 0, 2]),
        ("shift_right_unsigned(X[i], 1)", [64, 126, 0, 2]),
        ("1 << W[i] + 5", [0, 32, -128, 64]),
        ("X[i] & 6 ^ 1 | ~W[i] & 8", [9, 13, 9, 13]),
        ("select(X[i] < W[i], 1, 0)", [1, 1, 1, 0]),
        ("select(less_unsigned(X[i], W[i]), 1, 0)", [0, 0, 1, 0]),
        ("cast_unsigned(T, (X[i] >= 0) & ~(W[i] == 2) | (X[i] <= -128))", [1, 0, 0, 1]),
        ("select((X[i] > 0) != (2 > 1), 1, 0)", [1, 1, 1, 0]),
        ("X[W[i]]", [5, -128, 0, -3]),
        ("X[(W[i] + i) mod N]", [5, -3, -128, -128]),
        ("X[W[W[i]] >> 1]", [-128, -3, -3, -128]),
        ("select(X[i] == 0, W[X[i]], 9)", [9, 9, 3, 9]),
    ] {
        let text = format!("op f(X: T[N], W: T[N], out Y: T[N]) {{ Y[i] = {value} }}");
        let printed = library(&text).ops()[0].to_string();
        for text in [text, printed] {
            assert_eq!(run(&text, &inputs, None, "").unwrap(), expected.map(f64::from), "{text}");
        }
    }
}

#[test]
fn local_tensors_defaults_and_shifted_reductions() {
    let text = "op f(X: T[N], out Y: T[], gain: T = 0.5, lag: index[L] = dense<1> : vector<1xi64>) {
        local sum: T[]
        sum[] += X[t] * X[t + L]
        Y[] = gain * sum[] + sin(0) * cos(X[0])
    }";
    let printed = library(text).ops()[0].to_string();
    for text in [text, &printed] {
        assert_eq!(run(text, &[ramp(4)], None, "").unwrap(), [10.0]);
        assert_eq!(run(text, &[ramp(4)], None, "gain=2 lag=dense<2>:vector<1xi64>").unwrap(), [22.0]);
        assert_eq!(run(text, &[ramp(4)], None, "lag=9").unwrap(), [0.0]);
    }
}

#[test]
fn newer_words_stay_free_as_names() {
    let text =
        "op extern(k: T, less: T[N], out local: T[N], sin: unary_fn = negf) { local[k] = sin(less[k]) * k }";
    assert_eq!(run(text, &[Tensor::scalar(2f32), ramp(2)], None, "").unwrap(), [-2.0, -4.0]);
}
