//! Assembles the source file: helpers, constants, kernels and the public functions.

use super::header::{self, arena_members, banner};
use super::helpers::{Helpers, builtin_macro, level_suffix};
use super::kernels::print_kernels;
use super::public::Public;
use super::signature::Signature;
use super::weights::{self, checksum};
use super::{external, self_test};
use crate::lir::arrays_in;
use crate::target::Dialect;
use crate::{Generated, MemoryPlan, Options, Report};
use kilnc_ir::{Elem, Program, Value};

pub fn print(program: &Program, memory: &MemoryPlan, options: &Options) -> Generated {
    let MemoryPlan { module, state, arena: plan, .. } = memory;
    let mut helpers = Helpers::new(options.target, options.image_libraries.clone().unwrap_or_default());
    let (kernels, calls) = print_kernels(&module.kernels, &mut helpers, options);
    let mut constants: Vec<Value> = calls.iter().flat_map(|call| call.arrays.clone()).collect();
    let arrays_of = |block| Vec::from_iter(arrays_in([block]).into_iter().map(|(array, _)| array));
    constants.extend(arrays_of(&module.entry));
    let aligned = if options.target.c.is_gnu { "KC_ALIGNED " } else { "" };
    let seed = checksum(0, kernels.as_bytes());
    let weights = weights::lay_out(&constants, &arrays_of(&module.reset), options, seed, aligned);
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

    let mut prelude = prelude(options, &helpers, weights.file.is_some());
    // MISRA C forbids a macro that nothing uses.
    for function in ["memcpy", "memset"] {
        let call = format!("kc_{function}(");
        if helpers.definitions.iter().chain([&kernels]).chain(&functions).any(|text| text.contains(&call)) {
            prelude += &(builtin_macro(function) + "\n");
        }
    }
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
            let alignment = if aligned.is_empty() { String::new() } else { alignment_macro(options) };
            format!(
                "{}#include <math.h>\n#include <stdint.h>\n\n{alignment}{}",
                banner(options),
                weights.data
            )
        }),
        weights: weights.file,
        report,
    }
}

fn prelude(options: &Options, helpers: &Helpers, has_weight_file: bool) -> String {
    let Dialect { intrinsics, prelude, is_gnu, .. } = options.target.c;
    let mut text = banner(options);
    if has_weight_file {
        text += "#if defined(_MSC_VER) && !defined(_CRT_SECURE_NO_WARNINGS)\n#define _CRT_SECURE_NO_WARNINGS\n#endif\n";
    }
    text += "#include <math.h>\n#include <stddef.h>\n#include <stdint.h>\n#include <string.h>\n";
    text += if helpers.uses_vectors { intrinsics } else { "" };
    if helpers.uses_floats {
        text += include_str!("strict_floats.c");
    }
    let (mut gnu, mut other) = (String::new(), String::new());
    let levels = options.target.levels.iter().map(|&(number, level)| (level_suffix(number), level));
    for (suffix, level) in levels.chain([(String::new(), options.target)]) {
        let (suffix, features) = (suffix.to_uppercase(), level.c.features);
        let features = if features.is_empty() { String::new() } else { format!(", target(\"{features}\")") };
        gnu += &format!("#define KC_KERNEL{suffix} static __attribute__((noinline{features}))\n");
        other += &format!("#define KC_KERNEL{suffix} static\n");
        if helpers.uses_vectors {
            gnu += &format!(
                "#define KC_INLINE{suffix} static inline __attribute__((always_inline, no_instrument_function{features}))\n"
            );
            other += &format!("#define KC_INLINE{suffix} static __forceinline\n");
        }
    }
    text += "\n/* Kernels stay out of line, which keeps the build quick and the stack small. */\n";
    text += &format!("#if defined(__GNUC__) || defined(__clang__)\n{gnu}#else\n{other}#endif\n");
    text += &if is_gnu { alignment_macro(options) } else { String::new() };
    // tests/compilers/dropped_call.c
    text += "/* GCC may rewrite an address as an offset from null, and then drop the call as one without effect. */\n\
             #if defined(__GNUC__) && !defined(__clang__)\n#define KC_HAS_EFFECT __asm__ __volatile__(\"\" : : : \"memory\")\n\
             #else\n#define KC_HAS_EFFECT (void)0\n#endif\n";
    text += prelude;
    if options.profile {
        text += &format!("\nvoid {}_profile(int kernel);\n", options.model_name);
    }
    text
}

fn alignment_macro(options: &Options) -> String {
    let bytes = options.target.align_bytes;
    format!(
        "#ifdef _MSC_VER\n#define KC_ALIGNED __declspec(align({bytes}))\n\
         #else\n#define KC_ALIGNED __attribute__((aligned({bytes})))\n#endif\n"
    )
}
