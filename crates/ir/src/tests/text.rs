//! The parser, against the printer and the interpreter.

use crate::*;

const EVERY_CONSTRUCT: &str = include_str!("every_construct.ir");

#[test]
fn every_construct_prints_as_it_was_read() {
    let printed = parse(EVERY_CONSTRUCT).unwrap().to_string();
    for (printed, read) in printed.lines().zip(EVERY_CONSTRUCT.lines()) {
        assert_eq!(printed, read);
    }
    assert_eq!(printed, EVERY_CONSTRUCT);
}

#[test]
fn short_forms_mean_what_they_say() {
    let program = parse(
        r#"input "x" %x: i8[4]
        @w = i8[2, 3] {1, -1, ...}  # a pattern
        %y: i32[2] = compute(n < 2) 1 + 2 * sum(k < 3: (n + k >= 1 ? i32(%x[n + k - 1]) : 10) * i32(@w[n, k]))
        %z: i32[2] = update(%y) { for i < 3, j < 2 { %z[j] = %z[j] - 1 } }
        output "z" %z"#,
    );
    let results = interpret(&program.unwrap(), &[], &[Tensor::vector(Elem::I8, [3, 4, 6, 0])]);
    assert_eq!(results, Ok(vec![Tensor::vector(Elem::I32, [20, -12])]));
}

#[test]
fn a_seeded_constant_keeps_to_its_bounds_and_prints_whole_on_request() {
    let data = |program: &Program| program.output_values()[0].data().unwrap().clone();
    let seeded =
        |seed: u32| parse(&format!("@w = i8[64, 64] random({seed}, -2, 5) output \"w\" @w")).unwrap();
    let weights = data(&seeded(1));
    let values = std::collections::BTreeSet::from_iter(weights.iter().map(Scalar::to_i64));
    assert_eq!(Vec::from_iter(values), Vec::from_iter(-2..=5));
    assert_ne!(weights, data(&seeded(2)));
    assert_eq!(weights, data(&parse(&format!("{:#}", seeded(1))).unwrap()));
}

#[test]
fn an_error_names_its_line() {
    for (text, error) in [
        ("%y: f32[2] = compute(i < 2)\n%z[i]", "line 3: %z is not defined"),
        (
            "%y: f32[2] = compute(i < 2) %x[i] + i",
            "line 2: the operands are f32 and i64, and must have one type",
        ),
        ("%y: f32[2] = compute(i < 2) %x[i, 0]", "line 2: 2 subscripts for a tensor of rank 1"),
        ("%y: f32[2] = compute(i < 2) (%x[i]\n\noutput", "line 4: expected `)`, found `output`"),
        ("@w = i8[2] {1, 200}", "line 2: 200 is no i8"),
        ("@w = i8[3] {1, 2}", "line 2: the shape has 3 elements, and 2 are given"),
        ("@w = i8[99999, 99999] {1, ...}", "line 2: a constant exceeds the limit of 268435456 elements"),
        (
            "%y: f32[] = compute() 1\n%z: f32[3] = compute(i < 2) %x[i]\n%w: f32[] = compute() 1",
            "line 3: an output's shape is not the domain",
        ),
    ] {
        let outcome = parse(&format!("input \"x\" %x: f32[2]\n{text}"));
        assert_eq!(outcome.unwrap_err().to_string(), error);
    }
}

#[test]
fn a_text_without_one_of_its_words_is_read_or_refused_at_a_line_that_it_has() {
    let words: Vec<&str> = EVERY_CONSTRUCT.split_inclusive([' ', '(', '[']).collect();
    for left_out in 0..words.len() {
        let text = words[..left_out].concat() + &words[left_out + 1..].concat();
        if let Err(error) = parse(&text) {
            assert!((1..=text.lines().count()).contains(&error.line), "{error}");
        }
    }
}
