//! Assembles the source file: helpers, constants, kernels and the public functions.

use super::entry_points::EntryPoints;
use super::header::{self, banner};
use super::helpers::{Helpers, builtin_macro, level_suffix};
use super::kernels::{Printed, print_kernels};
use super::probe::Probe;
use super::signature::identifiers;
use super::structure::{Structure, hashed, kernel_hash};
use super::weight_file::{self, checksum};
use super::{external, hook, port_scales, self_test, self_test_kernels, weights};
use crate::lir::arrays_in;
use crate::target::Dialect;
use crate::{EntryPoint, Generated, Options, Target};
use kilnc_ir::Value;

pub fn print(entries: &[EntryPoint], options: &Options) -> Generated {
    let modules = || entries.iter().map(|entry| &entry.plan.module);
    let all_kernels = Vec::from_iter(modules().flat_map(|module| &module.kernels));
    let mut helpers = Helpers::new(options.target, options.image_libraries.clone().unwrap_or_default());
    let Printed { definitions: kernels, base_bodies, mut calls } =
        print_kernels(&all_kernels, &mut helpers, options);
    let mut first_kernel = 0;
    for module in modules() {
        for call in &mut calls[first_kernel..][..hook::hooked_kernels(module)] {
            call.is_followed_by_hook = true;
        }
        first_kernel += module.kernels.len();
    }
    if options.trace {
        for (call, kernel) in calls.iter_mut().zip(&entries[0].plan.module.kernels) {
            for (position, (result, place)) in kernel.results.iter().cloned().enumerate() {
                let opening = format!("{}_trace({}, {position}", options.model_name, call.number);
                call.probes.push(Probe { result, place, opening });
            }
        }
    }
    let mut constants: Vec<Value> = calls.iter().flat_map(|call| call.arrays.clone()).collect();
    constants.extend(arrays_in(modules().map(|module| &module.entry)).into_iter().map(|(array, _)| array));
    let of_resets = arrays_in(modules().map(|module| &module.reset));
    let resident = Vec::from_iter(of_resets.into_iter().map(|(array, _)| array));
    let has_levels = all_kernels.iter().any(|kernel| !kernel.levels.is_empty());
    let level_macros = if has_levels { options.target.c.level_macros } else { None };
    let aligned = if options.target.c.is_gnu || level_macros.is_some() { "KC_ALIGNED " } else { "" };
    let mut scale_readers = Vec::new();
    if options.replaceable_weights {
        scale_readers.extend(entries.iter().map(|entry| port_scales::readers(entry.program)));
    }
    constants.extend(scale_readers.iter().flatten().map(|reader| reader.table.clone()));
    let weights = weights::lay_out(&constants, &resident, options, aligned);

    let points = EntryPoints::new(entries, &calls, &weights, options);
    let mut functions = points.functions(&mut helpers, aligned);
    let mut prototypes = points.prototypes();
    for (entry, readers) in entries.iter().zip(&scale_readers) {
        for prefix in points.prefixes(entry) {
            prototypes.extend(readers.iter().map(|reader| reader.head(&prefix) + ";\n"));
            functions.extend(readers.iter().map(|reader| reader.definition(&prefix, &weights.names)));
        }
    }
    let structure = options.replaceable_weights.then(|| {
        let texts = [&points.nameless_text(&mut helpers), &helpers.text(), &kernels, &weights.members];
        let embedded = weights.embedded.iter().map(|(_, tensor)| &tensor.bytes()[..]);
        Structure {
            target: options.target.name.into(),
            hash: texts.iter().map(|text| text.as_bytes()).chain(embedded).fold(0, hashed),
            kernels: calls.iter().map(kernel_hash).collect(),
        }
    });
    let seed = structure.as_ref().map_or_else(|| checksum(0, kernels.as_bytes()), |structure| structure.hash);
    let sealed = weights.file.as_ref().map(|arrays| weight_file::seal(arrays, options, seed, aligned));
    let (file, loader) = sealed.unzip();
    functions.push(loader.unwrap_or_else(|| weight_file::no_loader(&options.model_name)));
    functions.extend(structure.as_ref().map(Structure::comment));
    if !options.self_test.is_empty() {
        let model = &options.model_name;
        let has_private_arena = points.has_private_arena();
        prototypes += &self_test::declarations(model, has_private_arena);
        functions.push(self_test::definitions(
            entries[0].program,
            model,
            &options.self_test,
            &weights.embedded,
            has_private_arena,
        ));
        functions.push(self_test_kernels::definitions(&points, &calls, &weights, &mut helpers));
    }
    functions.push(hook::names_table(&all_kernels, options));
    let header = header::print(&points);
    let mut reports = points.reports;

    let mut prelude = prelude(options, &helpers, level_macros, weights.file.is_some());
    if calls.iter().any(|call| call.is_followed_by_hook || call.has_pieces) {
        prelude += &hook::call_macro(&options.model_name);
    }
    let definitions = helpers.text();
    let base_definitions = helpers.text_of(None);
    // MISRA C forbids a macro that nothing uses.
    for function in ["memcpy", "memset"] {
        let calls_it = |text: &String| text.contains(&format!("kc_{function}("));
        let is_used_by_base = [&base_definitions, &base_bodies].into_iter().chain(&functions).any(calls_it);
        let is_used = is_used_by_base || calls_it(&definitions) || calls_it(&kernels);
        if is_used && !is_used_by_base && level_macros.is_some() {
            prelude += &format!("#if KC_LANES > 1\n#define kc_{function} __builtin_{function}\n#endif\n");
        } else if is_used {
            prelude += &(builtin_macro(function) + "\n");
        }
    }
    if identifiers(&kernels).contains("double") {
        prelude += "#if defined(__SIZEOF_DOUBLE__) && __SIZEOF_DOUBLE__ != 8\n\
                    #error \"This model computes with doubles of 64 bits, and this compiler has none.\"\n#endif\n";
    }
    let parts =
        [prelude, prototypes, external::prototypes(entries), definitions, weights.definitions, kernels];
    let source =
        parts.into_iter().chain(functions).filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n");
    Generated {
        source: super::variants::guarded(source, options.target),
        header,
        data: options.data_file.then(|| {
            let alignment = level_macros.map_or_else(|| alignment_macro(options), String::from);
            format!(
                "{}#include <math.h>\n#include <stdint.h>\n\n{alignment}{}",
                banner(options),
                weights.data
            )
        }),
        weights: file,
        structure,
        report: reports.remove(0),
        further_reports: reports,
    }
}

fn prelude(
    options: &Options,
    helpers: &Helpers,
    level_macros: Option<&str>,
    has_weight_file: bool,
) -> String {
    let Dialect { intrinsics, prelude, .. } = options.target.c;
    let mut text = banner(options);
    if has_weight_file {
        text += "#if defined(_MSC_VER) && !defined(_CRT_SECURE_NO_WARNINGS)\n#define _CRT_SECURE_NO_WARNINGS\n#endif\n";
    }
    text += "#include <math.h>\n#include <stddef.h>\n#include <stdint.h>\n#include <string.h>\n";
    let by_macros = options.target.chooses_by_macros();
    text += if helpers.uses_vectors && !by_macros { intrinsics } else { "" };
    if helpers.uses_floats {
        text += include_str!("strict_floats.c");
    }
    let (mut gnu, mut other) = qualifier_macros("", options.target, helpers.uses_vectors && !by_macros);
    let mut for_vectors = String::new();
    for &(number, level) in options.target.levels {
        let (own_gnu, own_other) = qualifier_macros(&level_suffix(number), level, helpers.uses_vectors);
        if by_macros {
            for_vectors += &own_gnu;
        } else {
            gnu += &own_gnu;
            other += &own_other;
        }
    }
    text += "\n/* Kernels stay out of line, which keeps the build quick and the stack small. */\n";
    text += &format!("#if defined(__GNUC__) || defined(__clang__)\n{gnu}#else\n{other}#endif\n");
    text += &alignment_macro(options);
    // tests/compilers/dropped_call.c
    text += "/* GCC may rewrite an address as an offset from null, and then drop the call as one without effect. */\n\
             #if defined(__GNUC__) && !defined(__clang__)\n#define KC_HAS_EFFECT __asm__ __volatile__(\"\" : : : \"memory\")\n\
             #else\n#define KC_HAS_EFFECT (void)0\n#endif\n";
    text += prelude;
    if let Some(macros) = level_macros {
        text += &format!("\n{macros}#if KC_LANES > 1\n{intrinsics}{for_vectors}#endif\n");
    }
    if options.trace {
        let parameters = "int kernel, int result, const void *bytes, size_t size";
        text += &format!("\nvoid {}_trace({parameters});\n", options.model_name);
    }
    if options.profile {
        text += &format!("\nvoid {}_profile(int kernel);\n", options.model_name);
    }
    text
}

/// The definitions of a level's `KC_KERNEL` and `KC_INLINE`: for GNU C, and for other compilers.
fn qualifier_macros(suffix: &str, level: &Target, has_inline: bool) -> (String, String) {
    let suffix = suffix.to_uppercase();
    let features = match level.c.features {
        "" => String::new(),
        features => format!(", target(\"{features}\")"),
    };
    let mut gnu = format!("#define KC_KERNEL{suffix} static __attribute__((noinline{features}))\n");
    let mut other = format!("#define KC_KERNEL{suffix} static\n");
    if has_inline {
        gnu += &format!(
            "#define KC_INLINE{suffix} static inline __attribute__((always_inline, no_instrument_function{features}))\n"
        );
        other += &format!("#define KC_INLINE{suffix} static __forceinline\n");
    }
    (gnu, other)
}

fn alignment_macro(options: &Options) -> String {
    if !options.target.c.is_gnu {
        return String::new();
    }
    let bytes = options.target.align_bytes;
    format!(
        "#ifdef _MSC_VER\n#define KC_ALIGNED __declspec(align({bytes}))\n\
         #else\n#define KC_ALIGNED __attribute__((aligned({bytes})))\n#endif\n"
    )
}
