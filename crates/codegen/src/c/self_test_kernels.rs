//! Prints `NAME_self_test_kernel`, which finds the first kernel that goes wrong.
//!
//! It has a copy of the entry point with probes, so the model's own runs pay nothing for it.

use super::entry_points::EntryPoints;
use super::function::Call;
use super::helpers::Helpers;
use super::literal::{operand, stored_type};
use super::probe::Probe;
use super::self_test::{self, HASH_FACTOR, HASH_START};
use super::self_test_digests::{Digest, Digests, LARGEST_ADDED, Method};
use super::weights::Weights;
use kilnc_ir::{Elem, Scalar, Tensor};
use std::collections::{BTreeSet, HashMap};

/// `calls` starts with those of the main entry.
pub fn definitions(points: &EntryPoints, calls: &[Call], weights: &Weights, helpers: &mut Helpers) -> String {
    let model = &points.options.model_name;
    let golden = &points.options.self_test;
    let entry = &points.entries[0];
    let count = entry.plan.module.kernels.len();
    let digests = Digests::new(entry.plan, golden, points.reports[0].macs_per_pass());
    let methods = Vec::from_iter(digests.methods.iter().flatten().flatten());

    let mut text = String::new();
    let mut body = format!("    int first = {count};\n");
    if !digests.calls.is_empty() && !methods.is_empty() {
        let has_sums = methods.contains(&&Method::Rounded);
        let (probed_calls, notes) = with_probes(points, &calls[..count], &digests);
        text += &tables(&digests, has_sums);
        text += &notes;
        text += &format!("\nstatic {}\n", points.copy_of_main_run("kc_probed", &probed_calls, helpers));
        text += &comparison(count, has_sums);
        body += &self_test::result_arrays(golden);
        let reset = self_test::reset(entry.program, model);
        body += &reset;
        for (number, call) in golden.iter().enumerate().take(digests.calls.len()) {
            body += &format!(
                "    if (first == {count}) {{\n        kc_forget();\n        (void)kc_probed_run({});\n        \
                 first = kc_first_differing({number});\n    }}\n",
                self_test::arguments(number, call)
            );
        }
        body += &reset;
    } else {
        body += "    (void)arena;\n";
    }
    body += &checks_of_constants(&calls[..count], weights);
    text += &format!(
        "int {model}_self_test_kernel_on(void *arena) {{\n{body}    return (first < {count}) ? first : -1;\n}}\n"
    );
    if points.has_private_arena() {
        text += &self_test::on_private_arena(model, "self_test_kernel");
    }
    text
}

/// The calls with their probes, and the functions that those call.
fn with_probes(points: &EntryPoints, calls: &[Call], digests: &Digests) -> (Vec<Call>, String) {
    let mut calls = calls.to_vec();
    let mut functions = BTreeSet::new();
    for (number, kernel) in points.entries[0].plan.module.kernels.iter().enumerate() {
        for ((result, place), method) in kernel.results.iter().zip(&digests.methods[number]) {
            let (name, template) = match method {
                Some(Method::Exact) => ("exact", include_str!("self_test_exact.c")),
                Some(Method::Rounded) => ("rounded", include_str!("self_test_rounded.c")),
                None => continue,
            };
            let elem = result.elem();
            let function = template.replace("@ELEM", &elem.to_string()).replace("@TYPE", stored_type(elem));
            functions.insert(function);
            let opening = format!("kc_note_{name}_{elem}({number}");
            calls[number].probes.push(Probe { result: result.clone(), place: place.clone(), opening });
        }
    }
    let text = Vec::from_iter(functions).join("\n");
    let text = text.replace("@FACTOR", &HASH_FACTOR.to_string());
    (calls, text.replace("@LARGEST", &operand(LARGEST_ADDED.into())))
}

/// The digests that are expected, and room for those that are found.
fn tables(digests: &Digests, has_sums: bool) -> String {
    let count = digests.methods.len();
    let table = |declaration: &str, number: &dyn Fn(&Digest) -> String| {
        let mut text = format!("static const {declaration}[{}][{count}] = {{\n", digests.calls.len());
        for call in &digests.calls {
            let lines = call.chunks(8).map(|line| Vec::from_iter(line.iter().map(number)).join(", "));
            text += &format!("    {{{}}},\n", Vec::from_iter(lines).join(",\n     "));
        }
        text + "};\n"
    };
    let float = |value: f64| operand(Scalar::from_float(Elem::F32, value));
    let mut text = table("uint32_t kc_golden_hashes", &|digest| format!("{}u", digest.hash));
    text += &format!("static uint32_t kc_hashes[{count}];\n");
    if has_sums {
        text += &table("float kc_golden_sums", &|digest| float(digest.sum));
        text += &table("float kc_golden_errors", &|digest| float(digests.allowed(digest)));
        text += &format!("static float kc_sums[{count}];\n");
    }
    text + "\n"
}

/// A kernel that has not run on both sides is passed over: the board may take another arm, as by its instructions.
fn comparison(count: usize, has_sums: bool) -> String {
    let (forget_sum, sum_differs) = match has_sums {
        true => (
            " kc_sums[k] = 0.0f;",
            "\n            || (kc_sums[k] < (kc_golden_sums[call][k] - kc_golden_errors[call][k]))\
             \n            || (kc_sums[k] > (kc_golden_sums[call][k] + kc_golden_errors[call][k]))",
        ),
        false => ("", ""),
    };
    format!(
        "static void kc_forget(void) {{
    for (int k = 0; k < {count}; k++) {{ kc_hashes[k] = {HASH_START}u;{forget_sum} }}
}}

static int kc_first_differing(int call) {{
    int first = {count};
    for (int k = {count} - 1; k >= 0; k--) {{
        const _Bool has_run = (kc_hashes[k] != {HASH_START}u) && (kc_golden_hashes[call][k] != {HASH_START}u);
        const _Bool differs = (kc_hashes[k] != kc_golden_hashes[call][k]){sum_differs};
        if (has_run && differs) {{ first = k; }}
    }}
    return first;
}}

"
    )
}

/// Blames a changed constant on the first kernel that reads it, even if too small a change to show in its result.
fn checks_of_constants(calls: &[Call], weights: &Weights) -> String {
    let mut unchecked: HashMap<&String, &Tensor> =
        self_test::hashable(&weights.embedded).into_iter().map(|(name, tensor)| (name, tensor)).collect();
    let mut text = String::new();
    for (number, call) in calls.iter().enumerate() {
        for name in call.arrays.iter().filter_map(|array| weights.names.get(array)) {
            let Some(tensor) = unchecked.remove(name) else { continue };
            let found = self_test::hash_call(&format!("{HASH_START}u"), name, tensor);
            let expected = self_test::hash(HASH_START, tensor);
            text +=
                &format!("    if ((first > {number}) && ({found} != {expected}u)) {{ first = {number}; }}\n");
        }
    }
    text
}
