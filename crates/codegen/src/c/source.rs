//! Assembles the source file: helpers, constants, kernels and the public functions.

use super::function::{Call, FunctionPrinter};
use super::header::{self, arena_members, banner};
use super::helpers::Helpers;
use super::literal::stored_type;
use super::names::{comment_text, words};
use super::public::Public;
use super::signature::{Signature, declaration};
use super::weights::{self, checksum};
use super::{external, self_test};
use crate::lir::{Kernel, Stmt};
use crate::target::Dialect;
use crate::{Generated, MemoryPlan, Options, Report};
use kilnc_ir::{Elem, Program, Value};
use std::collections::HashMap;

pub fn print(program: &Program, memory: &MemoryPlan, options: &Options) -> Generated {
    let MemoryPlan { module, state, arena: plan, .. } = memory;
    let mut helpers = Helpers::new(options.target, options.image_libraries.clone().unwrap_or_default());
    let (kernels, calls) = print_kernels(&module.kernels, &mut helpers, options);
    let mut constants: Vec<Value> = calls.iter().flat_map(|call| call.arrays.clone()).collect();
    let arrays_in = |block: &[Stmt]| {
        let mut arrays = Vec::new();
        Stmt::visit_all(block, &mut |stmt| arrays.extend(stmt.arrays().into_iter().map(|(a, _)| a.clone())));
        arrays
    };
    constants.extend(arrays_in(&module.entry));
    let attribute = format!(" __attribute__((aligned({})))", options.target.align_bytes);
    let aligned = if options.target.c.is_gnu { &attribute } else { "" };
    let seed = checksum(0, kernels.as_bytes());
    let weights = weights::lay_out(&constants, &arrays_in(&module.reset), options, seed, aligned);
    let mut report = Report::new(memory, calls.iter().map(|call| call.function.clone()), options.target);
    (report.embedded_weight_bytes, report.external_weight_bytes) =
        (weights.embedded_bytes, weights.external_bytes);
    let arena_elems: Vec<Elem> = module
        .temporaries
        .iter()
        .map(|lifetime| &lifetime.array)
        .chain(&module.states)
        .map(Value::elem)
        .collect();

    let signature = Signature::for_source(program, options.overlap);
    let mut public =
        Public { program, module, state, plan, model: &options.model_name, signature, helpers: &mut helpers };
    let mut arrays = weights.names;
    arrays.extend(public.state_arrays());
    let mut functions = vec![
        public.sizes(),
        public.run(&calls, arrays.clone(), weights.file.is_some(), &report.buffer_offsets),
    ];
    functions.extend(
        report.arena_bytes.map(|bytes| public.static_arena(&arena_members(&arena_elems, bytes), aligned)),
    );
    functions.extend((!program.states.is_empty()).then(|| public.reset(arrays)));
    functions.extend(report.arena_bytes.map(|_| public.on_static_arena()));
    functions.extend([weights.loader, public.output_shape()]);
    let (model, has_private_arena) = (&options.model_name, report.arena_bytes.is_some());
    let mut prototypes = public.prototypes(has_private_arena);
    if !options.self_test.is_empty() {
        prototypes += &self_test::declarations(model, has_private_arena);
        functions.push(self_test::definitions(
            program,
            model,
            &options.self_test,
            &weights.embedded,
            has_private_arena,
        ));
    }

    let prelude = prelude(options, &helpers, weights.file.is_some());
    let parts = [
        prelude,
        prototypes,
        external::prototypes(program),
        helpers.definitions.iter().map(|text| format!("{text}\n")).collect(),
        weights.definitions,
        kernels,
    ];
    let source =
        parts.into_iter().chain(functions).filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n");
    Generated {
        source,
        header: header::print(program, options, &report, &arena_elems),
        data: options.data_file.then(|| {
            format!("{}#include <math.h>\n#include <stdint.h>\n\n{}", banner(options), weights.data)
        }),
        weights: weights.file,
        report,
    }
}

fn prelude(options: &Options, helpers: &Helpers, has_weight_file: bool) -> String {
    let Dialect { intrinsics, features, prelude, .. } = options.target.c;
    let features = if features.is_empty() { String::new() } else { format!(", target(\"{features}\")") };
    let includes = ["math.h", "stddef.h", "stdint.h", "string.h"]
        .into_iter()
        .chain(has_weight_file.then_some("stdio.h"));
    let mut text = banner(options) + &includes.map(|file| format!("#include <{file}>\n")).collect::<String>();
    text += if helpers.uses_vectors { intrinsics } else { "" };
    if helpers.uses_floats {
        text += include_str!("strict_floats.c");
    }
    text += "\n/* Kernels stay out of line, which keeps the build quick and the stack small. */\n";
    text += &format!(
        "#ifdef __GNUC__\n#define KC_KERNEL static __attribute__((noinline{features}))\n#else\n#define KC_KERNEL static\n#endif\n"
    );
    // tests/compilers/dropped_call.c
    text += "/* GCC may rewrite an address as an offset from null, and then drop the call as one without effect. */\n\
             #if defined(__GNUC__) && !defined(__clang__)\n#define KC_HAS_EFFECT __asm__ __volatile__(\"\" : : : \"memory\")\n\
             #else\n#define KC_HAS_EFFECT (void)0\n#endif\n";
    text += prelude;
    if helpers.uses_vectors {
        text += &format!(
            "#define KC_INLINE static inline __attribute__((always_inline, no_instrument_function{features}))\n"
        );
    }
    if options.profile {
        text += &format!("\nvoid {}_profile(int kernel);\n", options.model_name);
    }
    text
}

/// The definitions, with one function for all the kernels that print alike, and the call of each kernel.
fn print_kernels(kernels: &[Kernel], helpers: &mut Helpers, options: &Options) -> (String, Vec<Call>) {
    let (mut definitions, mut calls) = (Vec::new(), Vec::new());
    let mut names: HashMap<(Vec<String>, String), String> = HashMap::new();
    for kernel in kernels {
        let mut arrays = kernel.arrays();
        arrays.sort_by_key(|(array, is_written)| (*is_written, array.data().is_some()));
        let mut printer = FunctionPrinter::new(helpers);
        let mut parameters = Vec::new();
        // An empty array may have the address of another, which GCC warns of.
        let qualifier = if arrays.iter().any(|(array, _)| array.count().is(0)) { "" } else { "restrict " };
        for (n, (array, is_written)) in arrays.iter().enumerate() {
            let name = format!(
                "{}{n}",
                if *is_written {
                    "y"
                } else if array.data().is_some() {
                    "w"
                } else {
                    "x"
                }
            );
            parameters.push(format!(
                "{}{} *{qualifier}{name}",
                if *is_written { "" } else { "const " },
                stored_type(array.elem())
            ));
            printer.arrays.insert(array.clone(), name);
        }
        (printer.defined, printer.declarations) = (Some(Vec::new()), parameters.clone());
        printer.block(&kernel.body);
        let FunctionPrinter { text, new_symbols: sizes, defined, can_fail, inner_loops, .. } = printer;
        let defined = defined.unwrap_or_default();
        parameters.extend((0..sizes.len()).map(|n| format!("ptrdiff_t n{n}")));
        parameters.extend((0..defined.len()).map(|n| format!("ptrdiff_t *size{n}")));
        let function = names.entry((parameters.clone(), text.clone())).or_insert_with(|| {
            inner_loops.iter().for_each(|name| helpers.note_caller(name));
            let operator = kernel
                .origins
                .iter()
                .map(|origin| words(&origin.operator))
                .min_by_key(|name| naming_rank(name));
            let name = format!(
                "kc_{}_{}",
                operator.unwrap_or(if arrays.is_empty() { "sizes" } else { "copy" }.into()),
                definitions.len()
            );
            let head =
                declaration(if can_fail { "KC_KERNEL int" } else { "KC_KERNEL void" }, &name, parameters);
            let ending = if can_fail { "    return 0;\n" } else { "" };
            definitions.push(format!(
                "{}\n/* Schedule: {}. */\n{head} {{\n    KC_HAS_EFFECT;\n{text}{ending}}}\n",
                origins_comment(kernel),
                kernel.description
            ));
            name
        });
        let (comment, function) = (origins_comment(kernel), function.clone());
        let profile_hook = options.profile.then(|| format!("{}_profile", options.model_name));
        let arrays = arrays.into_iter().map(|(array, _)| array).collect();
        calls.push(Call { comment, function, arrays, sizes, defined, can_fail, profile_hook });
    }
    (definitions.join("\n"), calls)
}

/// The lowest names a kernel that computes several nodes.
fn naming_rank(operator: &str) -> u8 {
    let views = [
        "reshape",
        "transpose",
        "squeeze",
        "unsqueeze",
        "flatten",
        "identity",
        "slice",
        "constant",
        "expand",
        "",
    ];
    let is_product = ["conv", "matmul", "gemm"].iter().any(|word| operator.contains(word));
    u8::from(!is_product) + u8::from(views.contains(&operator))
}

fn origins_comment(kernel: &Kernel) -> String {
    let describe = |origin: &std::rc::Rc<kilnc_ir::Origin>| match origin.name.as_str() {
        "" => comment_text(&origin.operator),
        name => format!("{} \"{}\"", comment_text(&origin.operator), comment_text(name)),
    };
    let lines: Vec<String> = kernel.origins.iter().map(describe).collect();
    match lines.join(", ") {
        line if line.is_empty() && kernel.arrays().is_empty() => "/* Picks the rows of this step. */".into(),
        line if line.is_empty() => "/* Moves data between nodes. */".into(),
        line if line.len() < 100 => format!("/* {line} */"),
        _ => format!("/* {} */", lines.join(",\n * ")),
    }
}
