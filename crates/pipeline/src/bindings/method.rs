//! Writes the method that calls one entry point.

use kilnc_codegen::{BufferParameter, Formula, RunFunction};

/// The declarations of the C functions, and the method. `arena_bytes` is `None` where a dimension has no bound.
pub fn of(function: &RunFunction, model: &str, arena_bytes: Option<u64>) -> (String, String) {
    let own_prefix = if function.name.is_main { None } else { function.name.prefix(model) };
    let (symbol, method) = match &own_prefix {
        Some(prefix) => (format!("{prefix}_run"), format!("run{}", prefix[model.len()..].to_lowercase())),
        None => (format!("{model}_run"), "run".to_owned()),
    };
    let for_dims = |text: fn(&String) -> String| String::from_iter(function.dims.iter().map(text));
    let for_buffers =
        |text: fn(&BufferParameter) -> String| String::from_iter(function.buffers.iter().map(text));

    let c_dims = for_dims(|dim| format!(", {dim}: core::ffi::c_int"));
    let c_buffers = for_buffers(|buffer| {
        format!(
            ", {}: *{} {}",
            buffer.name,
            if buffer.is_input { "const" } else { "mut" },
            element_type(buffer)
        )
    });
    let mut declarations =
        format!("    fn {symbol}(arena: *mut u8{c_dims}{c_buffers}) -> core::ffi::c_int;\n");

    let dims = for_dims(|dim| format!(", {dim}"));
    let mut body = for_dims(|dim| {
        format!("        let {dim} = core::ffi::c_int::try_from({dim}).map_err(|_| Error::DimOutOfRange)?;\n")
    });
    if arena_bytes.is_some() {
        body += "        let bytes = ARENA_BYTES;\n";
    } else {
        declarations +=
            &format!("    fn {model}_arena_bytes({}) -> usize;\n", c_dims.trim_start_matches(", "));
        body += &format!(
            "        // SAFETY: it only computes a number.\n        \
             let bytes = unsafe {{ {model}_arena_bytes({}) }};\n        \
             if bytes == usize::MAX {{\n            return Err(Error::DimOutOfRange);\n        }}\n",
            dims.trim_start_matches(", ")
        );
    }
    body += &for_buffers(length_check);

    let parameters = for_dims(|dim| format!("        {dim}: usize,\n")) + &for_buffers(parameter);
    let pointers = for_buffers(|buffer| match (&buffer.shape, buffer.is_input) {
        (Some(_), true) => format!(", core::ptr::from_ref({}).cast()", buffer.name),
        (Some(_), false) => format!(", core::ptr::from_mut({}).cast()", buffer.name),
        (None, true) => format!(", {}.as_ptr()", buffer.name),
        (None, false) => format!(", {}.as_mut_ptr()", buffer.name),
    });
    let method = format!(
        "\n    /// Calls `{symbol}`. Its parameters are the open dimensions, the inputs and the outputs.\n    \
         pub fn {method}(\n        &mut self,\n{parameters}    ) -> Result<(), Error> {{\n\
         {body}        let arena = self.prepared(bytes);\n        \
         // SAFETY: the arena and each buffer have their sizes, and no two overlap.\n        \
         outcome(unsafe {{ {symbol}(arena{dims}{pointers}) }})\n    }}\n"
    );
    (declarations, method)
}

fn element_type(buffer: &BufferParameter) -> String {
    match buffer.element_type {
        "float" => "f32".into(),
        "double" => "f64".into(),
        "bool" if buffer.is_input => "bool".into(),
        // The unused part of an output may get any byte, which no `bool` may hold.
        "bool" => "u8".into(),
        integer => integer.trim_end_matches("_t").replace("uint", "u").replace("int", "i"),
    }
}

fn parameter(buffer: &BufferParameter) -> String {
    let element = element_type(buffer);
    let kind = match &buffer.shape {
        Some(shape) => shape.iter().rfold(element, |inner, extent| format!("[{inner}; {extent}]")),
        None => format!("[{element}]"),
    };
    format!("        {}: &{}{kind},\n", buffer.name, if buffer.is_input { "" } else { "mut " })
}

/// An input must be of its very size, and an output may be longer.
fn length_check(buffer: &BufferParameter) -> String {
    if buffer.shape.is_some() {
        return String::new();
    }
    let misfit = if buffer.is_input { "!=" } else { "<" };
    format!(
        "        if Size::of({}.len()) {misfit} {} {{\n            return Err(Error::WrongLength);\n        }}\n",
        buffer.name,
        expression(&buffer.count)
    )
}

fn expression(formula: &Formula) -> String {
    let chained = |parts: &[Formula], method: &str| {
        parts.iter().map(expression).reduce(|all, part| format!("{all}.{method}({part})")).unwrap_or_default()
    };
    match formula {
        Formula::Number(number) => format!("Size({number})"),
        Formula::Dim(name) => format!("Size({name}.into())"),
        Formula::Sum(terms) => chained(terms, "plus"),
        Formula::Product(factors) => chained(factors, "times"),
        Formula::Call(function, operands) => chained(&operands[..], function),
    }
}
