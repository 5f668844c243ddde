//! Prints `NAME_self_test`, which runs the model on stored inputs, and checks the outputs and the weights.

use super::literal::{operand, stored_type};
use super::weights::print_elements;
use kilnc_ir::{Elem, Program, Scalar, Tensor};

/// What the test returns when the outputs are right, but a constant is not.
const WEIGHTS_DIFFER: i32 = -100;
/// Larger outputs are static, so that the test needs little more stack than a run.
const STACK_OUTPUT_BYTES: usize = 256;
/// Those of the FNV-1a hash, in which any one changed byte shows.
pub const HASH_START: u32 = 2_166_136_261;
pub const HASH_FACTOR: u32 = 16_777_619;

/// One of consecutive calls, with a buffer for each parameter.
#[derive(Clone, Debug)]
pub struct GoldenCall {
    pub dims: Vec<i64>,
    pub inputs: Vec<Tensor>,
    pub outputs: Vec<GoldenOutput>,
}

/// An element passes within `absolute + relative * |expected|`. For integers `relative` does not count.
#[derive(Clone, Debug)]
pub struct GoldenOutput {
    pub expected: Tensor,
    pub relative: f64,
    pub absolute: f64,
}

pub fn manual(model: &str) -> String {
    let prefix = model.to_uppercase();
    format!(
        "/* Runs the model on stored inputs, and leaves any state reset. It returns 0 if all is right, 1 + the number of\n \
         * the first output that differs, minus the status of a run that fails, or the value below. Not reentrant.\n \
         * After a failure, {model}_self_test_kernel gives the first kernel whose result or constants differ, or -1. */\n\
         #define {prefix}_SELF_TEST_WEIGHTS_DIFFER ({WEIGHTS_DIFFER})\n"
    )
}

pub fn declarations(model: &str, has_private_arena: bool) -> String {
    let prefix = model.to_uppercase();
    let mut text =
        format!("int {model}_self_test_on(void *arena);\nint {model}_self_test_kernel_on(void *arena);\n");
    if has_private_arena {
        text += &format!(
            "#ifndef {prefix}_NO_STATIC_ARENA\nint {model}_self_test(void); /* on the private arena */\n\
             int {model}_self_test_kernel(void);\n#endif\n"
        );
    }
    text + "\n"
}

/// `weights` are the arrays in the source, with their names.
pub fn definitions(
    program: &Program,
    model: &str,
    calls: &[GoldenCall],
    weights: &[(String, Tensor)],
    has_private_arena: bool,
) -> String {
    let mut vectors = String::new();
    let mut body = result_arrays(calls);
    let mut elems = Vec::new();
    let mut store = |name: String, tensor: &Tensor| {
        vectors +=
            &format!("static const {} {name}[{}] = {{", stored_type(tensor.elem()), tensor.len().max(1));
        print_elements(&mut vectors, tensor, usize::MAX);
        name
    };
    let reset = reset(program, model);
    body += &reset;
    for (number, call) in calls.iter().enumerate() {
        for (n, input) in call.inputs.iter().enumerate() {
            store(format!("kc_golden{number}_input{n}"), input);
        }
        let run = format!("verdict = -{model}_run({});", arguments(number, call));
        body += &if number == 0 {
            format!("    int {run}\n")
        } else {
            format!("    if (verdict == 0) {{ {run} }}\n")
        };
        for (n, GoldenOutput { expected, relative, absolute }) in call.outputs.iter().enumerate() {
            let elem = expected.elem();
            let golden = store(format!("kc_golden{number}_output{n}"), expected);
            let bounds = match elem.is_float() {
                true => {
                    [*absolute, *relative].map(|bound| operand(Scalar::from_float(elem, bound))).join(", ")
                }
                false => format!("{}u", *absolute as u32),
            };
            let test = format!("kc_differs_{elem}(kc_result{n}, {golden}, {}u, {bounds})", expected.len());
            body += &format!("    if ((verdict == 0) && {test}) {{ verdict = {}; }}\n", n + 1);
            elems.extend((!elems.contains(&elem)).then_some(elem));
        }
    }
    body += &reset;
    let mut helpers: String = elems.into_iter().map(comparison).collect();
    let weights = hashable(weights);
    if !weights.is_empty() {
        helpers += &include_str!("self_test_hash.c").replace("@FACTOR", &HASH_FACTOR.to_string());
        body += &format!("    uint32_t hash = {HASH_START}u;\n");
        for (name, tensor) in &weights {
            body += &format!("    hash = {};\n", hash_call("hash", name, tensor));
        }
        let hash = weights.iter().fold(HASH_START, |start, (_, tensor)| hash(start, tensor));
        body += &format!("    if ((verdict == 0) && (hash != {hash}u)) {{ verdict = {WEIGHTS_DIFFER}; }}\n");
    }
    let mut text = format!(
        "{vectors}\n{helpers}\nint {model}_self_test_on(void *arena) {{\n{body}    return verdict;\n}}\n"
    );
    if has_private_arena {
        text += &on_private_arena(model, "self_test");
    }
    text
}

pub fn on_private_arena(model: &str, function: &str) -> String {
    let guard = format!("#ifndef {}_NO_STATIC_ARENA", model.to_uppercase());
    format!(
        "\n{guard}\nint {model}_{function}(void) {{\n    return {model}_{function}_on(&kc_arena);\n}}\n#endif\n"
    )
}

/// Declares room for the outputs of any of the calls.
pub fn result_arrays(calls: &[GoldenCall]) -> String {
    let room = |n: usize| calls.iter().map(|call| call.outputs[n].expected.len()).fold(1, usize::max);
    let outputs = Vec::from_iter(calls[0].outputs.iter().map(|output| output.expected.elem()).enumerate());
    let bytes: usize = outputs.iter().map(|(n, elem)| room(*n) * elem.bytes()).sum();
    let storage = if bytes > STACK_OUTPUT_BYTES { "static " } else { "" };
    let declare = |&(n, elem): &(usize, Elem)| {
        format!("    {storage}{} kc_result{n}[{}];\n", stored_type(elem), room(n))
    };
    outputs.iter().map(declare).collect()
}

pub fn reset(program: &Program, model: &str) -> String {
    if program.states.is_empty() { String::new() } else { format!("    {model}_reset(arena);\n") }
}

/// Those of the run that makes the call with this number.
pub fn arguments(number: usize, call: &GoldenCall) -> String {
    let mut arguments = vec!["arena".to_owned()];
    arguments.extend(call.dims.iter().map(i64::to_string));
    for (n, input) in call.inputs.iter().enumerate() {
        let cast = if input.elem() == Elem::Bool { "(const _Bool *)" } else { "" };
        arguments.push(format!("{cast}kc_golden{number}_input{n}"));
    }
    for (n, output) in call.outputs.iter().enumerate() {
        let cast = if output.expected.elem() == Elem::Bool { "(_Bool *)" } else { "" };
        arguments.push(format!("{cast}kc_result{n}"));
    }
    arguments.join(", ")
}

/// The arrays whose bytes are known. A NaN's payload is the C compiler's to choose.
pub fn hashable(weights: &[(String, Tensor)]) -> Vec<&(String, Tensor)> {
    let has_known_bytes =
        |tensor: &Tensor| tensor.elem().is_storage() || !tensor.iter().any(|value| value.to_f64().is_nan());
    weights.iter().filter(|(_, tensor)| has_known_bytes(tensor)).collect()
}

pub fn hash(start: u32, tensor: &Tensor) -> u32 {
    tensor.bytes().iter().fold(start, |hash, &byte| (hash ^ u32::from(byte)).wrapping_mul(HASH_FACTOR))
}

/// The C that computes [`hash`] of the array with this name.
pub fn hash_call(start: &str, name: &str, tensor: &Tensor) -> String {
    format!("kc_hash({start}, {name}, {}u, {}u)", tensor.bytes().len(), tensor.elem().bytes())
}

fn comparison(elem: Elem) -> String {
    let ty = stored_type(elem);
    let (bounds, is_close) = if elem.is_float() {
        let within = format!(
            "(isfinite(b) && (((a > b) ? (a - b) : (b - a)) <= (absolute + (relative * ((b < ({ty})0) ? -b : b)))))"
        );
        (format!("{ty} absolute, {ty} relative"), format!("(a == b) || (isnan(a) && isnan(b)) || {within}"))
    } else {
        (
            "uint32_t steps".into(),
            "((a > b) ? ((uint64_t)a - (uint64_t)b) : ((uint64_t)b - (uint64_t)a)) <= steps".into(),
        )
    };
    format!(
        "static _Bool kc_differs_{elem}(const {ty} *got, const {ty} *expected, size_t count, {bounds}) {{
    size_t differing = 0;
    for (size_t i = 0; i < count; i++) {{
        const {ty} a = got[i];
        const {ty} b = expected[i];
        if (!({is_close})) {{ differing++; }}
    }}
    return differing > 0u;
}}
"
    )
}
