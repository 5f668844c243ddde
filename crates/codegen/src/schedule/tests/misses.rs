//! What the report says of a kernel that lacks the target's vectors or dot instructions.

use super::Subject;

fn miss(target: &str, declarations: &str, output: &str) -> Option<String> {
    Subject::new(&format!("{declarations}\n%y: {output}\noutput \"y\" %y"), target, 1).nest().miss
}

#[test]
fn a_scalar_kernel_says_why() {
    let doubles = miss("x86-64-v3", r#"input "x" %x: f64[64]"#, "f64[64] = compute(i < 64) %x[i] + 1");
    assert_eq!(doubles.as_deref(), Some("it is scalar: no vector holds f64"));
    let nested = "f32[64] = compute(i < 64) sum(j < 8: exp(sum(k < 8: %x[i, j, k])))";
    let nested = miss("aarch64", r#"input "x" %x: f32[64, 8, 8]"#, nested);
    assert_eq!(nested.as_deref(), Some("it is scalar: each term of its reduction holds another reduction"));
}

#[test]
fn a_vector_kernel_names_what_goes_lane_by_lane() {
    let transposed =
        miss("x86-64-v3", r#"input "x" %x: f32[64, 64]"#, "f32[64, 64] = compute(i < 64, j < 64) %x[j, i]");
    assert_eq!(transposed.as_deref(), Some("it gathers an operand lane by lane"));
}

#[test]
fn an_integer_product_says_why_no_dot_instruction_takes_it() {
    let product = |target, weights: &str| {
        let declarations = format!(
            "input \"x\" %x: i8[8, 32]\ninput \"v\" %v: i8[32, 16]\n@w = {weights}[32, 16] random(1)"
        );
        let factor = if weights == "u16" { "%v" } else { "@w" };
        miss(
            target,
            &declarations,
            &format!("i32[8, 16] = compute(m < 8, n < 16) sum(k < 32: i32(%x[m, k]) * i32({factor}[k, n]))"),
        )
    };
    assert_eq!(product("aarch64", "i8"), None);
    assert_eq!(
        product("cortex-m4", "i16").as_deref(),
        Some("no dot instruction takes it: its weights are i16")
    );
    assert_eq!(
        product("aarch64", "u16").as_deref(),
        Some("no dot instruction takes it: neither factor is a plain constant")
    );
}

#[test]
fn scalar_code_is_no_miss_where_the_target_has_no_vectors() {
    assert_eq!(miss("cortex-m4", r#"input "x" %x: f32[64]"#, "f32[64] = compute(i < 64) %x[i] + 1"), None);
}
