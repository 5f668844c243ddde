use crate::{OpError, OpLibrary};

fn error(text: &str) -> OpError {
    OpLibrary::default().add_source("test.ops", text).expect_err(text)
}

/// `^` stands before the place that the error must point at.
#[test]
fn each_check_points_at_its_cause() {
    let body = |body: &str| format!("op f(X: T[N], W: U[K], out Y: T[N]) {{\n\t{body}\n}}");
    let operands = |list: &str| format!("# é\nop f({list}) {{ Y[i] = X[i] }}");
    for (text, message) in [
        (operands("X: T[N], ^X: T[N], out Y: T[N]"), "duplicate operand `X`"),
        (operands("out Y: T[N], ^X: T[N]"), "input `X` comes after output `Y`"),
        (operands("X: T[N], s: index[S] = [1], out ^Y: T[N]"), "output `Y` comes after attribute `s`"),
        (operands("X: T[N], out Y: T[N], ^region: index[S] = [1]"), "`region` is reserved"),
        (operands("X: T[N], out Y: T[N], ^exp: unary_fn = log"), "`exp` is reserved"),
        (operands("X: T[N], out Y: T[N], ^s: index[S, R] = [1]"), "one default for each of its 2 symbols"),
        (operands("X: T[N], out Y: T[N], g: unary_fn = ^add"), "the default must be one of exp"),
        (operands("X: T[N], ^W: T[K] index_dims[i, k], out Y: T[N]"), "rank 1, but its index_dims has 2"),
        (operands("X: ^float[N], out Y: T[N]"), "unknown type `float`"),
        (operands("X: T[N], out Y: T[N], out ^Z: T[N]"), "`Z` is never assigned"),
        (body("Y[i] = X[i * ^S]"), "unknown symbol `S`"),
        (body("Y[i] = ^Z[i]"), "unknown operand `Z`"),
        (body("Y[i] = ^max(X[i], 0)"), "unknown function `max`"),
        (body("Y[i] += X[i] * ^W[k]"), "type clash: expected T, found U"),
        (body("Y[i] = ^index(i)"), "type clash: expected T, found index"),
        (body("Y[i] = cast_signed(T, ^exp(const(1)))"), "`exp` takes floats, not i64"),
        (body("Y[i] = ^cast_signed(V, X[i])"), "unknown type `V`"),
        (body("Y[i] = X[^i + 1]"), "can leave `X`: it goes past the extent `N`"),
        (body("Y[i] = X[^i - 1]"), "can leave `X`: it goes below 0"),
        (body("Y[i] += X[^i + k] * cast_signed(T, W[k])"), "can leave `X`"),
        (body("Y[i] += X[^i * k]"), "multiplies two dimensions"),
        (body("Y[i] = X[^k]"), "neither in the output nor reduced"),
        (body("Y[i] = reduce ^sub[k](X[k])"), "cannot be a reduction"),
        (body("Y[i] = reduce add[^k](X[i])"), "nothing gives the reduced dimension"),
        (body("Y[i] = ^Y[i] + X[i]"), "read before it is complete"),
        (body("Y[^i + 1] = X[i]"), "must be a dimension"),
        (body("Y[i] = ^X[i, i]"), "has rank 1, but is given 2"),
        (body("domain(i) Y[i] += X[^k]"), "not in the domain"),
        (body("Y[i] = ^X[i] < 1"), "expected T, found bool"),
        (body("Y[i] = select(0 < X[i] ^< 1, 1, 0)"), "do not chain"),
        (body("Y[i] = X[^cast_signed(f32, W[i])]"), "a subscript must be an integer"),
        (body("Y[i] = X[^i mod W[i]]"), "divides by a value"),
        (body("local ^Z: T[N] Y[i] = X[i]"), "`Z` is never assigned"),
        (body("extern(g) ^Y[i] = X[i]"), "so it has no statements"),
        ("op f(^X: T[N], out Y: f32[N]) { extern(g) }".to_string(), "cannot take `X` of any type"),
        (body("Y[i] = X[i] ^@"), "unexpected character"),
        ("version ^2".to_string(), "unknown version"),
        ("op f(X: T[N],^".to_string(), "the text ends"),
        ("--- !LinalgOpConfig\nmetadata:\n  ^nam: é".to_string(), "unknown key `nam`"),
    ] {
        let before = text.split('^').next().unwrap();
        let position = (before.split('\n').count(), before.rsplit('\n').next().unwrap().chars().count() + 1);
        let error = error(&text.replace('^', ""));
        assert!(error.message().contains(message), "{error}");
        assert_eq!(error.position(), Some(position), "{error}");
    }
}

#[test]
fn an_error_shows_its_line() {
    let shown = error("\u{FEFF}op f(X: T[N], out Y: T[N]) {\r\n  Y[i] = max(X[i], 0)\r\n}").to_string();
    let expected = "unknown function `max`
 --> test.ops:2:10
  |
2 |   Y[i] = max(X[i], 0)
  |          ^^^
  |
  = help: write max_signed or max_unsigned";
    assert_eq!(shown, expected);
}

#[test]
fn deep_expressions_are_refused() {
    for value in [
        "(".repeat(100_000),
        "X[i] + ".repeat(100_000),
        "-".repeat(100_000),
        "exp(".repeat(100_000),
        "X[".repeat(1000),
    ] {
        assert!(
            error(&format!("op f(X: T[N], out Y: T[N]) {{ Y[i] = {value} }}")).message().contains("too deep")
        );
    }
}
