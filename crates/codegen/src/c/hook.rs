//! Prints what the user's hook needs: the macro that calls it, and the names of the kernels that it is told of.

use super::names::string_literal;
use crate::Options;
use crate::lir::{Kernel, Module, Stmt, arrays_in};
use kilnc_ir::{Status, Value};

/// How many of the kernels, from the first on, are followed by a call of the hook. A run that is stopped must leave
/// the state whole, so none is from the first statement on that writes to it.
pub fn hooked_kernels(module: &Module) -> usize {
    let is_shared_buffer = |array: &Value| module.inputs.contains(array) && module.outputs.contains(array);
    let is_kept = |array: &Value| module.states.contains(array) || is_shared_buffer(array);
    let mut count = 0;
    for outer in &module.entry {
        let mut arrays = arrays_in([&vec![outer.clone()]]);
        let mut kernels = 0;
        Stmt::visit_all(std::slice::from_ref(outer), &mut |stmt| {
            if let Stmt::Call(number) = stmt {
                arrays.extend(module.kernels[*number].arrays());
                kernels += 1;
            }
        });
        if arrays.iter().any(|(array, is_written)| *is_written && is_kept(array)) {
            break;
        }
        count += kernels;
    }
    count
}

/// Defines `KC_HOOK`, which returns from the function that uses it if the hook asks for that.
pub fn call_macro(model: &str) -> String {
    let hook = format!("{}_HOOK", model.to_uppercase());
    let stopped = Status::Stopped as i32;
    format!(
        "\n#ifdef {hook}\nint {hook}(int kernel);\n\
         #define KC_HOOK(kernel) do {{ if ({hook}(kernel) != 0) {{ return {stopped}; }} }} while (0)\n\
         #else\n#define KC_HOOK(kernel) (void)(kernel)\n#endif\n"
    )
}

/// The statements before a piece of a kernel. They call the hook if the piece would put that off for too long.
pub fn before_piece(work: u64, limit: u32) -> [String; 2] {
    let work = work.min(limit.into());
    let room = u64::from(limit) - work;
    [format!("if (done > {room}u) {{ KC_HOOK(kernel); done = 0u; }}"), format!("done += {work}u;")]
}

pub fn declarations(model: &str, kernel_count: usize) -> String {
    let prefix = model.to_uppercase();
    format!(
        "/* Build the source with -D{prefix}_HOOK=f to have your `int f(int kernel)` called after each kernel, or piece of\n \
         * one. A result other than 0 stops the run. With -D{prefix}_KERNEL_NAMES the source defines this table. */\n\
         #define {prefix}_KERNEL_COUNT {kernel_count}\n\
         extern const char *const {model}_kernel_names[];\n\n"
    )
}

pub fn names_table(kernels: &[&Kernel], options: &Options) -> String {
    let model = &options.model_name;
    let array = format!("const char *const {model}_kernel_names[{}]", kernels.len().max(1));
    let mut text = format!("#ifdef {}_KERNEL_NAMES\nextern {array};\n{array} = {{\n", model.to_uppercase());
    for kernel in kernels {
        text += &format!("    {},\n", string_literal(kernel.name(!options.replaceable_weights).as_bytes()));
    }
    if kernels.is_empty() {
        text += "    \"\",\n";
    }
    text + "};\n#endif\n"
}
